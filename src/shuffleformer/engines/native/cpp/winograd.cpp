#include "winograd.h"

#include <numeric>

namespace shuffleformer {
namespace {

constexpr float kWeightTransform[4][3] = {{1, 0, 0}, {0.5f, 0.5f, 0.5f}, {0.5f, -0.5f, 0.5f}, {0, 0, 1}};

// A row of the transformed tile: input row `first` + sign × row `second`, and its shares of the two output rows.
struct TileRow {
  int index, first, second;
  float sign, shares[2];
};

// Row 1 leads, because it reaches both output rows: it stores them, and the others add.
constexpr TileRow kTileRows[4] = {
    {1, 1, 2, 1, {1, 1}}, {0, 0, 2, -1, {1, 0}}, {2, 2, 1, -1, {1, -1}}, {3, 1, 3, -1, {0, -1}}};

constexpr int kTileChunk = 56;

// Tiles are counted through all the images.
struct Tile {
  Tile(const Map& map, size_t index) {
    size_t across = divide_up(map.width, 2), down = divide_up(map.height, 2);
    image = index / across / down, top = int(index / across % down) * 2, left = int(index % across) * 2;
  }

  template <class Pointer>
  Pointer token(const Map& map, int row, int column, Pointer outside) const {
    int y = top + row, x = left + column;
    if (y < 0 || y >= map.height || x < 0 || x >= map.width) return outside;
    return map.token((image * map.height + y) * map.width + x);
  }

  size_t image;
  int top, left;
};

}  // namespace

Winograd::Winograd(const FloatConvolution& source, const Lowering& lowering) : kernels_(&lowering.kernels) {
  std::vector<float> weights(size_t(source.outputs) * source.inputs);
  for (const TileRow& row : kTileRows) {
    for (int column = 0; column < 4; column++) {
      float shares[9];
      for (int i = 0; i < 9; i++) shares[i] = kWeightTransform[row.index][i / 3] * kWeightTransform[column][i % 3];
      const float* taps = source.weight.get();
      for (size_t i = 0; i < weights.size(); i++)
        weights[i] = std::inner_product(shares, shares + 9, taps + 9 * i, 0.f);
      FloatMatrix matrix{weights.data(), size_t(source.inputs), source.outputs, source.inputs};
      matrix.bias = row.index == 1 && column == 1 ? source.bias.data() : nullptr;  // which all four outputs add
      matrix.output_gain = source.gain.empty() ? nullptr : source.gain.data();
      matrices_.emplace_back(matrix, kernels_->int16, lowering);
    }
  }
}

void Winograd::run_tiles(const Map& input, const Map& output, size_t first, int count) const {
  alignas(64) static const float zeros[kMaxDepth] = {};
  alignas(64) float unfolded[4 * kMaxDepth], discarded[kMaxDepth] = {};
  static thread_local RowBuffer row_buffer;
  static thread_local Buffer product_buffer;
  const size_t stride = 4 * output.channels + kAlign;
  const Rows rows = row_buffer.hold(4 * count);
  float* products = product_buffer.hold<float>(count * stride);
  std::vector<Tile> tiles;
  for (int i = 0; i < count; i++) tiles.emplace_back(input, first + i);

  const Matrix* matrices = matrices_.data();
  for (const TileRow& row : kTileRows) {
    for (int i = 0; i < count; i++) {
      const float *upper[4], *lower[4];
      for (int column = 0; column < 4; column++) {
        upper[column] = tiles[i].token<const float*>(input, row.first - 1, column - 1, zeros);
        lower[column] = tiles[i].token<const float*>(input, row.second - 1, column - 1, zeros);
      }
      kernels_->unfold(upper, lower, row.sign, input.channels, unfolded);
      for (int column = 0; column < 4; column++) {
        matrices[column].quantise(unfolded + column * input.channels, 0, 1, rows_from(rows, column * count + i));
      }
    }
    for (int column = 0; column < 4; column++, matrices++) {
      matrices->multiply(rows_from(rows, column * count), count, products + column * output.channels, stride,
                         Ending::kWrite);
    }
    for (int i = 0; i < count; i++) {
      for (int y = 0; y < 2; y++) {
        if (row.shares[y] == 0) continue;
        kernels_->fold(products + i * stride, row.shares[y], &row != kTileRows, output.channels,
                       tiles[i].token<float*>(output, y, 0, discarded),
                       tiles[i].token<float*>(output, y, 1, discarded));
      }
    }
  }
}

void Winograd::run(const Map& input, const Map& output, Team team) const {
  const size_t tiles = input.images * divide_up(input.height, 2) * divide_up(input.width, 2);
  const Chunks chunks(tiles, matrices_[0].tile_rows(), kTileChunk, team.size());
  team.share(chunks.count(), [&](size_t chunk) { run_tiles(input, output, chunks.first(chunk), chunks.size(chunk)); });
}

}  // namespace shuffleformer
