// The matrix product on AMX, where one instruction multiplies 16 tokens by 16 outputs over a group of 64 bytes.
//
// Registers 0 to 3 hold the sums of 32 tokens by a panel, 4 and 5 hold tokens, and 6 and 7 weights.
#pragma once

namespace shuffleformer {
namespace {

constexpr int kTileRows = TileBytes::kRows, kTileBytes = TileBytes::kGroup, kPanelWidth = 2 * kLanes;
static_assert(kTileRows - 1 <= kSpareRows, "a tile is loaded whole, even for one token");

constexpr int kWordBytes = 4 * kPanelWidth;          // what a panel holds for each word of a token
constexpr int kGroupBytes = kTileRows * kWordBytes;  // and for each group

struct alignas(64) TileShapes {
  uint8_t palette = 1, reserved[15] = {};
  uint16_t bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
  uint8_t rows[16] = {16, 16, 16, 16, 16, 16, 16, 16};
};
constexpr TileShapes kTileShapes;

// Other libraries in the process set other shapes, so no call relies on the one before.
struct TilesInUse {
  INLINE TilesInUse() { _tile_loadconfig(&kTileShapes); }
  INLINE ~TilesInUse() { _tile_release(); }
};

using BlockSums = int32_t[2 * kTileRows][kPanelWidth];

INLINE void clear_sums() {
  _tile_zero(0);
  _tile_zero(1);
  _tile_zero(2);
  _tile_zero(3);
}

INLINE void add_group(const uint8_t* tokens, const uint8_t* weights, bool tall) {
  _tile_stream_loadd(4, tokens, kRowBytes);
  _tile_loadd(6, weights, kWordBytes);
  _tile_dpbssd(0, 4, 6);
  _tile_loadd(7, weights + kTileBytes, kWordBytes);
  _tile_dpbssd(1, 4, 7);
  if (!tall) return;
  _tile_stream_loadd(5, tokens + kTileRows * kRowBytes, kRowBytes);
  _tile_dpbssd(2, 5, 6);
  _tile_dpbssd(3, 5, 7);
}

INLINE void store_sums(BlockSums& sums, bool tall) {
  _tile_stored(0, &sums[0][0], kWordBytes);
  _tile_stored(1, &sums[0][kLanes], kWordBytes);
  if (!tall) return;
  _tile_stored(2, &sums[kTileRows][0], kWordBytes);
  _tile_stored(3, &sums[kTileRows][kLanes], kWordBytes);
}

// A block's sums on their way to the output. Vectors write them, a few rows at a time, while the tiles do the next.
template <class Integers>
struct Finished {
  const BlockSums* sums;
  const float *scales, *steps;
  float* out;
  int row, rows;
  bool half;  // the last panel may hold only one vector of outputs

  template <Ending End>
  INLINE void write_vector(int column) const {
    Floats sum = _mm512_cvtepi32_ps(_mm512_load_si512(&sums[0][row][column]));
    if constexpr (Integers::kDigits) {
      sum = fma(sum, splat(256), _mm512_cvtepi32_ps(_mm512_load_si512(&sums[1][row][column])));
    }
    const Floats step = splat(steps[row] * (Integers::kDigits ? 256 : 1));
    const Floats y = fma(sum, mul(load(scales + column), step), load(scales + kPanelWidth + column));
    write_output<End>(out + column, y);
  }

  template <Ending End>
  INLINE void write(int most, size_t stride) {
    for (; most > 0 && row < rows; most--, row++, out += stride) {
      write_vector<End>(0);
      if (!half) write_vector<End>(kLanes);
    }
  }
};

// Two digits take three products: high by high, and each high by the other's low. Low by low is left out, which
// costs about as much as rounding does.
template <class Integers, Ending End>
void multiply_panels(Rows rows, int count, Panels weights, float* out, size_t out_stride) {
  constexpr int kBytes = Integers::kBytes;
  const TilesInUse in_use;
  alignas(64) BlockSums sums[2][kBytes];
  Finished<Integers> finished{};
  const int groups = weights.words * 4 / kTileBytes, products = groups / kBytes * (2 * kBytes - 1);
  const int blocks = (count + 2 * kTileRows - 1) / (2 * kTileRows);
  const int rows_each = (2 * kTileRows + products - 1) / products;
  const int lines_each = int(weights.panel_bytes / 64) / (blocks * products) + 1;
  const uint8_t* panel = weights.bytes;
  for (int column = 0, turn = 0; column < weights.outputs; column += kPanelWidth, panel += weights.panel_bytes) {
    const bool last = column + kPanelWidth >= weights.outputs;
    uintptr_t ahead = reinterpret_cast<uintptr_t>(last ? weights.next : panel + weights.panel_bytes);
    for (int row = 0; row < count; row += 2 * kTileRows, turn ^= 1) {
      const uint8_t* tokens = rows.values + row * kRowBytes;
      const bool tall = count - row > kTileRows;
      for (int low = 0; low < kBytes; low++) {
        clear_sums();
        for (int group = 0; group < groups; group += kBytes - low) {
          add_group(tokens + group * kTileBytes, panel + (group ^ low) * kGroupBytes, tall);
          for (int line = 0; line < lines_each; line++, ahead += 64) prefetch(ahead);
          finished.template write<End>(rows_each, out_stride);
        }
        store_sums(sums[turn][low], tall);
      }
      finished = {sums[turn],
                  reinterpret_cast<const float*>(panel + groups * kGroupBytes),
                  rows.steps + row,
                  out + row * out_stride + column,
                  0,
                  count - row < 2 * kTileRows ? count - row : 2 * kTileRows,
                  column + kLanes == weights.outputs};
    }
  }
  finished.template write<End>(2 * kTileRows, out_stride);
}

template <class Integers>
void multiply(Rows rows, int count, Panels weights, float* out, size_t out_stride, Ending ending) {
  if (ending == Ending::kGelu) return multiply_panels<Integers, Ending::kGelu>(rows, count, weights, out, out_stride);
  if (ending == Ending::kAdd) return multiply_panels<Integers, Ending::kAdd>(rows, count, weights, out, out_stride);
  multiply_panels<Integers, Ending::kWrite>(rows, count, weights, out, out_stride);
}

template <class Integers>
double exercise(int rounds) {
  const TilesInUse in_use;
  for (int round = 0; round < rounds; round++) {
    _tile_dpbssd(0, 4, 6);
    _tile_dpbssd(1, 4, 7);
    _tile_dpbssd(2, 5, 6);
    _tile_dpbssd(3, 5, 7);
  }
  return double(rounds) * 2 * kTileRows * kPanelWidth * kTileBytes / (2 * Integers::kBytes - 1);
}

}  // namespace
}  // namespace shuffleformer
