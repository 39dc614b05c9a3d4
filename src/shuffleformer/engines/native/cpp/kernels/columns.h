// Quantising a matrix that lies by columns. That is how a panel lies too, so nothing needs transposing.
#pragma once

#include "quantise.h"

namespace shuffleformer {
namespace {

// The two features that `round_row` puts into a word.
struct WordOrder {
  int low, high;
};

template <class Integers>
INLINE WordOrder features_of(int word, int words) {
  const int interleaved = Integers::kPairs         ? paired_words<Integers>(words)
                          : Integers::kInterleaves ? words / kLanes * kLanes
                                                   : 0;
  const int low = word / kLanes * kLanes + word;
  return word < interleaved ? WordOrder{low, low + kLanes} : WordOrder{2 * word, 2 * word + 1};
}

template <class Integers>
void quantise_columns(const float* x, size_t stride, int depth, Panels panels, float* totals) {
  constexpr int kAhead = 16;  // lines to fetch early, since no processor foresees so long a stride
  alignas(64) static const float zeros[kMostColumns] = {};
  alignas(64) float peaks[kMostColumns] = {}, squares[kMostColumns] = {}, sums[kMostColumns] = {};
  const int count = panels.outputs;
  auto line = [&](int feature) { return feature < depth ? x + feature * stride : zeros; };
  for (int first = 0; first < depth; first += 4) {
    const float* lines[] = {line(first), line(first + 1), line(first + 2), line(first + 3)};
    for (int i = 0; i < count; i += kLanes) {
      Floats peak = load(peaks + i), square = load(squares + i), sum = load(sums + i);
      UNROLL
      for (const float* values : lines) {
        if (i % kAlign == 0) prefetch(reinterpret_cast<uintptr_t>(values + i) + 4 * kAhead * stride);
        const Floats value = load(values + i);
        peak = max(peak, abs(value)), square = fma(value, value, square), sum = add(sum, value);
      }
      store(peaks + i, peak), store(squares + i, square), store(sums + i, sum);
    }
  }
  alignas(64) float steps[kMostColumns], inverses[kMostColumns];
  for (int i = 0; i < count; i++) inverses[i] = 1 / (steps[i] = step_of_shorts<Integers>(peaks[i], squares[i]));
  for (int i = 0; totals && i < count; i++) totals[i] += sums[i];

  const size_t word_bytes = 4 * size_t(panels.width);
  uint8_t* places[kMostColumns / kLanes];
  for (int i = 0; i < count; i += kLanes)
    places[i / kLanes] =
        const_cast<uint8_t*>(panels.bytes) + i / panels.width * panels.panel_bytes + i % panels.width * 4;
  alignas(64) uint32_t products[kMostColumns] = {};
  for (int word = 0; word < panels.words; word += 2) {
    const WordOrder even = features_of<Integers>(word, panels.words),
                    odd = features_of<Integers>(word + 1, panels.words);
    const float* lines[] = {line(even.low), line(even.high), line(odd.low), line(odd.high)};
    for (int i = 0; i < count; i += kLanes) {
      const Floats inverse = load(inverses + i);
      const Words first = round_to_words(load(lines[0] + i), load(lines[1] + i), inverse);
      const Words second = round_to_words(load(lines[2] + i), load(lines[3] + i), inverse);
      uint8_t* out = places[i / kLanes] + word * word_bytes;
      store_words(out, first), store_words(out + word_bytes, second);
      if constexpr (Integers::kPairs) {
        if (word >= paired_words<Integers>(panels.words)) continue;
        uint8_t* product = reinterpret_cast<uint8_t*>(products + i);
        typename Integers::Sums sum = Integers::start(product);
        Shorts::dot(sum, first, second);
        store_words(product, sum);
      }
    }
  }
  for (int i = 0; i < count; i++) products[i] = 0 - products[i];
  for (int i = 0; i < count; i += kLanes) {
    uint8_t* footer = places[i / kLanes] + panels.words * word_bytes;
    memcpy(footer, steps + i, 4 * kLanes);
    memset(footer + word_bytes, 0, 4 * kLanes);
    memcpy(footer + 2 * word_bytes, products + i, 4 * kLanes);
  }
}

}  // namespace
}  // namespace shuffleformer
