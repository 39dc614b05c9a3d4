// The matrix product: nearly all of a network's time.
#pragma once

namespace shuffleformer {
namespace {

constexpr int kVectorBytes = 4 * kLanes;

template <class Integers>
constexpr int kStepWords = 2 * Integers::kPairs + Integers::kSingles;

template <class Integers>
constexpr int kFetches = kStepWords<Integers> / 2;

// What the tiles of one panel share.
struct Pass {
  const uint8_t* panel;
  int words;
  size_t out_stride;
  Ending ending;
  bool half;  // the last panel may hold only one vector of outputs
  // Between them, the tiles fetch the next panel from memory, each a little with every step.
  uintptr_t ahead;
  size_t ahead_step;
};

// The sums of `Height` tokens by `Width` vectors of outputs, which stay in registers.
template <class Integers, int Height, int Width>
struct Tile {
  static constexpr int kWordBytes = Width * kVectorBytes;  // what a panel holds for each word of a token

  // A place along the depth, in the first token and in the panel.
  struct Place {
    const uint8_t *tokens, *weights;
    INLINE Place after(int words) const { return {tokens + 4 * words, weights + words * kWordBytes}; }
  };

  typename Integers::Sums sums[Height][Width];

  INLINE void start(const uint8_t* starts) {
    UNROLL
    for (int i = 0; i < Height * Width; i++)
      sums[i / Width][i % Width] = Integers::start(starts + i % Width * kVectorBytes);
  }

  template <int Count>
  static INLINE void load_weights(Place place, Words (&weights)[Count]) {
    UNROLL
    for (int i = 0; i < Count; i++) weights[i] = load_words(place.weights + i * kVectorBytes);
  }

  INLINE void add_row(int row, Place word, const Words (&weights)[Width]) {
    const Words token = splat_word(word.tokens + row * kRowBytes);
    UNROLL
    for (int column = 0; column < Width; column++) Integers::dot(sums[row][column], token, weights[column]);
  }

  INLINE void add_word(Place word) {
    Words weights[Width];
    load_weights(word, weights);
    UNROLL
    for (int row = 0; row < Height; row++) add_row(row, word, weights);
  }

  INLINE void add_step(Place pair, Place single) {
    if constexpr (Integers::kPairs == 0) {
      UNROLL
      for (int word = 0; word < Integers::kSingles; word++) add_word(single.after(word));
    } else {
      Words pair_weights[2 * Width];
      [[maybe_unused]] Words single_weights[Width];
      load_weights(pair, pair_weights);
      if constexpr (Integers::kSingles) load_weights(single, single_weights);
      UNROLL
      for (int row = 0; row < Height; row++) {
        Integers::dot_pair(sums[row][0], sums[row][1], pair.tokens + row * kRowBytes, pair_weights);
        // Another row, whose sums are not waiting for that pair.
        if constexpr (Integers::kSingles) add_row((row + Height / 2) % Height, single, single_weights);
      }
    }
  }

  INLINE void finish() {
    UNROLL
    for (int i = 0; i < Height * Width; i++) settle(sums[i / Width][i % Width]);
  }

  template <Ending End>
  INLINE void write(const Pass& pass, const float* steps, const float* scales, float* out) const {
    const size_t stride = pass.out_stride;
    const bool half = Width == 2 && kLanes == kAlign && pass.half;
    UNROLL
    for (int row = 0; row < Height; row++, out += stride) {
      const Floats step = splat(steps[row]);
      UNROLL
      for (int i = 0; i < Width * kLanes; i += kLanes) {
        if (half && i > 0) break;
        const Floats bias = load(scales + Width * kLanes + i);
        const Floats y = fma(Integers::finish(sums[row][i / kLanes]), mul(load(scales + i), step), bias);
        write_output<End>(out + i, y);
      }
    }
  }
};

template <class Integers, int Height, int Width>
void multiply_tile(Pass& pass, const uint8_t* tokens, const float* steps, float* out) {
  Tile<Integers, Height, Width> tile;
  const uint8_t* footer = pass.panel + pass.words * tile.kWordBytes;
  tile.start(footer + 2 * tile.kWordBytes);

  uintptr_t ahead = pass.ahead;
  const size_t ahead_step = pass.ahead_step;
  typename decltype(tile)::Place pair{tokens, pass.panel}, single = pair.after(paired_words<Integers>(pass.words));
  const uint8_t* const last_pair = single.weights;
  while (Integers::kPairs ? pair.weights != last_pair : single.weights != footer) {
    UNROLL
    for (int i = 0; i < kFetches<Integers>; i++) prefetch(ahead + i * ahead_step);
    tile.add_step(pair, single);
    ahead += kFetches<Integers> * ahead_step;
    pair = pair.after(2 * Integers::kPairs), single = single.after(Integers::kSingles);
  }
  if constexpr (Integers::kPairs && Integers::kSingles) {
    for (; single.weights != footer; single = single.after(1)) tile.add_word(single);
  }
  tile.finish();
  // The next tile's first loads would otherwise queue behind this one's stores.
  UNROLL
  for (int row = Height; row < 2 * Height; row++) prefetch_near(reinterpret_cast<uintptr_t>(tokens) + row * kRowBytes);
  pass.ahead = ahead;

  if constexpr (Integers::kPairs) {
    UNROLL
    for (int row = 0; row < Height; row++) {
      for (auto& sums : tile.sums[row]) sums = Integers::correct(sums, tokens + 4 * pass.words + row * kRowBytes);
    }
  }
  const float* scales = reinterpret_cast<const float*>(footer);
  if (pass.ending == Ending::kGelu) return tile.template write<Ending::kGelu>(pass, steps, scales, out);
  if (pass.ending == Ending::kAdd) return tile.template write<Ending::kAdd>(pass, steps, scales, out);
  tile.template write<Ending::kWrite>(pass, steps, scales, out);
}

// The tallest tiles that fit, then ones half as tall, and so on.
template <class Integers, int Height, int Width>
INLINE void multiply_panel(Pass& pass, Rows rows, int row, int count, float* out) {
  for (; row + Height <= count; row += Height) {
    multiply_tile<Integers, Height, Width>(pass, rows.values + row * kRowBytes, rows.steps + row,
                                           out + row * pass.out_stride);
  }
  if constexpr (Height > 1) multiply_panel<Integers, Height / 2, Width>(pass, rows, row, count, out);
}

template <class Integers, int Height, int Width>
INLINE void multiply_panels(Rows rows, int count, Panels weights, float* out, size_t out_stride, Ending ending) {
  int tiles = (count + Height - 1) / Height;
  size_t ahead_step = kStepWords<Integers> * Width * kVectorBytes / kFetches<Integers> / tiles + 1;
  const uint8_t* panel = weights.bytes;
  for (int column = 0; column < weights.outputs; column += Width * kLanes, panel += weights.panel_bytes) {
    bool half = column + kLanes == weights.outputs;
    const bool last = column + Width * kLanes >= weights.outputs;
    const uintptr_t next = reinterpret_cast<uintptr_t>(last ? weights.next : panel + weights.panel_bytes);
    Pass pass{panel, weights.words, out_stride, ending, half, next, ahead_step};
    multiply_panel<Integers, Height, Width>(pass, rows, 0, count, out + column);
  }
}

template <class Integers>
void multiply(Rows rows, int count, Panels weights, float* out, size_t out_stride, Ending ending) {
  if constexpr (Integers::kWideRows > 0) {
    if (weights.width == 3 * kLanes) {
      return multiply_panels<Integers, Integers::kWideRows, 3>(rows, count, weights, out, out_stride, ending);
    }
  }
  multiply_panels<Integers, Integers::kRows, 2>(rows, count, weights, out, out_stride, ending);
}

template <class Integers>
double exercise(int rounds) {
  constexpr int kHeight = Integers::kWideRows ? Integers::kWideRows : Integers::kRows,
                kWidth = Integers::kWideRows ? 3 : 2;
  alignas(64) static const uint8_t zeros[kHeight * kRowBytes] = {};
  const uint8_t* volatile source = zeros;  // so that the compiler can neither merge the sums nor work them out
  Tile<Integers, kHeight, kWidth> tile;
  UNROLL
  for (int i = 0; i < kHeight * kWidth; i++) tile.sums[i / kWidth][i % kWidth] = Integers::start(source);
  for (int round = 0; round < rounds; round++) {
    const typename decltype(tile)::Place place{source, source};
    tile.add_step(place, place.after(2));
  }
  tile.finish();
  Floats nothing = splat(0);
  UNROLL
  for (int i = 0; i < kHeight * kWidth; i++)
    nothing = add(nothing, Integers::finish(tile.sums[i / kWidth][i % kWidth]));
  return double(rounds) * kHeight * kStepWords<Integers> * tile.kWordBytes / Integers::kBytes + total(nothing);
}

}  // namespace
}  // namespace shuffleformer
