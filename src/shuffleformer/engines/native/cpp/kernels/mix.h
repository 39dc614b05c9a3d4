// The shuffle mixer. Nothing is shuffled: a place in the shuffled map is a neighbouring token and one of every four
// of its channels.
#pragma once

namespace shuffleformer {
namespace {

constexpr int kStrip = kLanes == 8 ? 4 : 7;  // tokens at once; AVX2 has half the registers
constexpr int kTapBytes = 4 * kAlign;

// One row of the kernel. `cells` is the leftmost token that it reaches, and `Half` the row within that token's cells.
template <int Tokens, int Length, int Half>
INLINE void mix_row(const uint8_t* cells, ptrdiff_t stride, const uint8_t* taps, int words,
                    Shorts::Sums (&sums)[Tokens]) {
  cells = unrecognised(cells);  // a shuffle is free only as part of its own load
  auto add_word = [&](int word) {
    const Words weights = load_words(taps + word * kTapBytes);
    UNROLL
    for (int token = 0; token < Tokens; token++)
      Shorts::dot(sums[token], load_cells<Half>(cells + (token + word) * stride), weights);
  };
  if constexpr (Length > 0) {
    UNROLL
    for (int word = 0; word < Length; word++) add_word(word);
  } else {
    for (int word = 0; word < words; word++) add_word(word);
  }
}

// `Size` is the kernel's, or 0 if that is only known at run time.
template <int Tokens, int Size>
void mix_strip(const Taps& mixer, const uint8_t* const* window, ptrdiff_t offset, ptrdiff_t width, float* stream) {
  constexpr int kWords = (Size + 1) / 2;
  const int size = Size ? Size : mixer.size, first = size / 2 % 2, words = (size + 1) / 2;
  for (int channel = 0; channel < width; channel += kLanes) {
    const uint8_t* taps = mixer.bytes + channel / kAlign * (size * words + 3) * kTapBytes + channel % kAlign * 4;
    const uint8_t* footer = taps + size * words * kTapBytes;
    Shorts::Sums sums[Tokens];
    UNROLL
    for (auto& sum : sums) sum = Shorts::start(footer + 2 * kTapBytes);
    auto add_row = [&](int row) {
      const uint8_t* cells = window[(row + first) / 2] + 4 * (offset + channel);
      if ((row + first) % 2) {
        mix_row<Tokens, kWords, 1>(cells, 4 * width, taps + row * words * kTapBytes, words, sums);
      } else {
        mix_row<Tokens, kWords, 0>(cells, 4 * width, taps + row * words * kTapBytes, words, sums);
      }
    };
    if constexpr (Size > 0) {
      UNROLL
      for (int row = 0; row < Size; row++) add_row(row);
    } else {
      for (int row = 0; row < size; row++) add_row(row);
    }
    UNROLL
    for (auto& sum : sums) settle(sum);
    const float* scales = reinterpret_cast<const float*>(footer);
    const Floats scale = load(scales), bias = load(scales + kAlign);
    UNROLL
    for (int token = 0; token < Tokens; token++) {
      float* out = stream + offset + token * width + channel;
      store(out, add(load(out), fma(Shorts::finish(sums[token]), scale, bias)));
    }
  }
}

template <int Tokens>
INLINE void mix_from(int token, const Taps& mixer, const uint8_t* const* window, int width, int count, float* stream) {
  for (; token + Tokens <= count; token += Tokens) {
    (mixer.size == 5 ? mix_strip<Tokens, 5> : mix_strip<Tokens, 0>)(mixer, window, token * width, width, stream);
  }
  if constexpr (Tokens > 1) mix_from<Tokens / 2>(token, mixer, window, width, count, stream);
}

void mix(const Taps& mixer, const uint8_t* const* window, int width, int count, float* stream) {
  mix_from<kStrip>(0, mixer, window, width, count, stream);
}

}  // namespace
}  // namespace shuffleformer
