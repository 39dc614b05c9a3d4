// What an instruction set provides. kernels/ is compiled once for each, and everything else only once.
#pragma once

#include <cstddef>
#include <cstdint>

namespace shuffleformer {

// Every width is a multiple of this, the most lanes that a vector has.
constexpr int kAlign = 16;

// The most features in one quantised row. Deeper products are cut into slices.
constexpr int kMaxDepth = 1024;

// Quantised rows lie this many bytes apart. As a constant it lets a tile reach all its rows from one register, and
// the odd number of cache lines spreads them over the cache's sets.
constexpr size_t kRowBytes = 2 * kMaxDepth + 64;

// A product may read this many rows past its last, and then drops their sums.
constexpr int kSpareRows = 15;

// Rows to quantise at once: enough to overlap their waits, and few enough for the first-level cache.
constexpr int kTogether = 8;

// An 8-bit row is rotated in runs of this many times kAlign features, and what is left in runs half as long, and so on.
constexpr int kMostRotated = 16;

// The most columns that are quantised in one call.
constexpr int kMostColumns = 128;

// Tokens as integers. A row times its step gives the features back.
struct Rows {
  uint8_t* values;
  float* steps;
};

// A layer's weights, as panels of `width` outputs. A panel holds, for each 32-bit word of a row, that
// word of each output; then each output's float scale, float bias, and the int32 that its sum starts from.
struct Panels {
  const uint8_t* bytes;
  size_t panel_bytes;
  int width;
  int words;
  int outputs;
  const uint8_t* next;  // the panel that will be needed after these, which is fetched meanwhile
};

// What a product does with its result: writes it, adds it to the output, or writes its GELU.
enum class Ending { kWrite, kAdd, kGelu };

// One precision's half of an instruction set.
struct Arithmetic {
  int bytes;      // of one integer
  int zero;       // the byte that stands for a token's zero, where the instruction wants one side unsigned
  int tile_rows;  // tokens that are multiplied at once
  int group;      // features that are; weights are padded to that with zeros, and tokens with anything

  // Writes up to kTogether rows of x as integers, each maybe with a correction to its products in the next word. A step
  // is NaN if its row is not finite. For 8 bits, x is first multiplied by `balance` and rotated, in place, which also
  // lengthens a run of n × kAlign features by the root of n.
  void (*quantise)(float* x, size_t stride, int count, int depth, const float* balance, Rows out);
  // rows × weights + bias.
  void (*multiply)(Rows rows, int count, Panels weights, float* out, size_t out_stride, Ending ending);
  // Runs the innermost loop on the first-level cache alone, and returns how many multiply-adds that was.
  double (*exercise)(int rounds);
};

// A shuffle mixer for alpha = 2, in 16 bits. Four channels of a token are a cell of 2×2 places in the shuffled map, and
// a word is one row of a cell. For every kAlign channels, `bytes` has each one's word for each cell in each row of the
// kernel; then each one's float scale, float bias, and the int32 that its sum starts from.
struct Taps {
  const uint8_t* bytes;
  int size;
};

// Some rows of a batch of maps, which may go on from one image into the next. Their neighbours lie around them.
struct Band {
  const float* values;
  int first, rows;  // the first is counted within its image
  int height, width, channels;
};

struct Kernels {
  const char* name;
  int panel_width;
  int wide_panel_width;  // faster, where it divides the outputs
  Arithmetic int16;
  Arithmetic int8;  // `multiply` is null where 8 bits would be no faster than 16

  // Layer norm of `count` tokens. Without `gain` and `shift` it has no affine part.
  void (*normalise)(const float* x, int count, int width, const float* gain, const float* shift, float* out);
  // The same, rounded to the mixer's cells, which take as many bytes as the floats.
  void (*normalise_to_cells)(const float* x, int count, int width, const float* gain, const float* shift, uint8_t* out);
  // Adds the mixer's output to `count` tokens of one row. For each row of cells that the kernel reaches, `window`
  // has the leftmost token that the first of them needs.
  void (*mix)(const Taps& taps, const uint8_t* const* window, int width, int count, float* stream);
  void (*relu)(float* x, int count);
  // out = a + share × (b - a), or adds that to `out`. Any count is allowed.
  void (*blend)(const float* a, const float* b, float share, size_t count, float* out, bool add);
  // Transforms four tokens, each `first` + sign × `second`, into four rows of `out`.
  void (*unfold)(const float* const* first, const float* const* second, float sign, int width, float* out);
  // Transforms four rows of `products` into two tokens, times the sign, or adds that to them.
  void (*fold)(const float* products, float sign, bool add, int width, float* left, float* right);

  // The rest is for training.

  // Writes GELU of x, and multiplies `gradient` by its derivative unless that is null.
  void (*activate)(const float* x, int count, float* out, float* gradient);
  // Of 32-bit words. The strides are in bytes.
  void (*transpose)(const void* from, size_t from_stride, int rows, int columns, void* to, size_t to_stride);
  // Fills 16-bit panels, without biases, from a matrix with a column for each output, and adds each column's sum to
  // `sums` unless that is null. It is null for an instruction set that cannot train.
  void (*quantise_columns)(const float* x, size_t stride, int depth, Panels out, float* sums);
  // A 3×3 convolution within cells of four channels. `weight` is 3 × 3 × 4 places in a cell × channels.
  void (*convolve_cells)(const Band& x, const float* weight, const float* bias, float* out);
  // Writes its weight's gradient, then its bias's.
  void (*correlate_cells)(const Band& x, const float* y_gradient, float* out);
  // Writes the gradient of a layer norm's input unless `out` is null. Adds the gain's, then the shift's, to `sums`.
  void (*normalise_backward)(const float* x, const float* y_gradient, int count, int width, const float* gain,
                             float* out, float* sums);
};

}  // namespace shuffleformer
