#include "product.h"

#include <algorithm>
#include <cstring>

namespace shuffleformer::training {
namespace {

constexpr int kProductSlice = 512;
constexpr int kStrip = 96;  // outputs that are packed together: whole panels of any width
static_assert(kStrip <= kMostColumns && kChunk <= kMostColumns);

Operand slice_of(Operand source, int first, int most) {
  source.values += first * (source.by_columns ? source.stride : 1);
  source.depth = std::min(most, source.depth - first);
  return source;
}

// Of a slice that lies by rows. They are padded with zeros to a multiple of kAlign.
void quantise_rows(const Kernels& kernels, Operand source, Rows out) {
  alignas(64) float copies[kTogether * kProductSlice];
  const int padded = round_up(source.depth, kAlign);
  for (int row = 0; row < source.rows; row += kTogether) {
    const int count = std::min(kTogether, source.rows - row);
    float* x = const_cast<float*>(source.some_rows(row, count).values);  // 16 bits only read it
    size_t stride = source.stride;
    if (source.depth < padded) {
      for (int i = 0; i < count; i++)
        std::fill_n(std::copy_n(x + i * stride, source.depth, copies + i * padded), padded - source.depth, 0.f);
      x = copies, stride = padded;
    }
    kernels.int16.quantise(x, stride, count, padded, nullptr, rows_from(out, row));
  }
}

// Of a slice that lies by columns: one wide panel, transposed.
void quantise_columns(const Kernels& kernels, Operand source, int words, Rows out, float* sums) {
  static thread_local Buffer buffer;
  const size_t word_bytes = 4 * size_t(source.rows);
  uint8_t* panel = buffer.hold<uint8_t>((words + 3) * word_bytes);
  const uint8_t* footer = panel + words * word_bytes;
  kernels.quantise_columns(source.values, source.stride, source.depth,
                           {panel, 0, source.rows, words, source.rows, nullptr}, sums);
  kernels.transpose(panel, word_bytes, words, source.rows, out.values, kRowBytes);
  kernels.transpose(footer + 2 * word_bytes, word_bytes, 1, source.rows, out.values + 4 * words, kRowBytes);
  std::memcpy(out.steps, footer, word_bytes);
}

// One panel, from a slice that lies by rows.
void pack_rows(const Kernels& kernels, Operand source, const float* bias, const Panels& panels, uint8_t* out) {
  static thread_local RowBuffer buffer;
  const Rows rows = buffer.hold(panels.width);
  // The correction after a row's words, where the arithmetic has none.
  for (int i = 0; i < source.rows; i++) std::memset(rows.values + i * kRowBytes + 4 * panels.words, 0, 4);
  quantise_rows(kernels, source, rows);
  const size_t word_bytes = 4 * size_t(panels.width);
  uint8_t* footer = out + panels.words * word_bytes;
  kernels.transpose(rows.values, kRowBytes, source.rows, panels.words, out, word_bytes);
  std::memset(footer, 0, 2 * word_bytes);
  std::memcpy(footer, rows.steps, 4 * source.rows);
  if (bias) std::memcpy(footer + word_bytes, bias, 4 * source.rows);
  kernels.transpose(rows.values + 4 * panels.words, kRowBytes, source.rows, 1, footer + 2 * word_bytes, word_bytes);
}

}  // namespace

void Factor::assign(const Kernels& kernels, Operand source, const float* bias, Team team) {
  kernels_ = &kernels, slice_depth_ = slice_depth(source.depth, kProductSlice);
  const int width = source.rows % kernels.wide_panel_width ? kernels.panel_width : kernels.wide_panel_width;
  const size_t panels = divide_up(source.rows, width);
  size_t size = 0;
  slices_.clear();
  for (int first = 0; first < source.depth; first += slice_depth_) {
    const int words = round_up(std::min(slice_depth_, source.depth - first), kAlign) / 2;
    slices_.push_back({nullptr, size_t(words + 3) * width * 4, width, words, source.rows, nullptr});
    size += panels * slices_.back().panel_bytes;
  }
  const uint8_t* bytes = bytes_.hold<uint8_t>(size);
  for (Panels& slice : slices_) slice.bytes = bytes, slice.next = bytes += panels * slice.panel_bytes;

  const int strip = source.by_columns ? kStrip : width;
  const size_t strips = divide_up(source.rows, strip);
  team.share(slices_.size() * strips, [&](size_t task) {
    // Neighbouring tasks read neighbouring memory.
    const int slice = int(source.by_columns ? task / strips : task % slices_.size());
    const int first = int(source.by_columns ? task % strips : task / slices_.size()) * strip;
    Panels out = slices_[slice];
    out.bytes += first / width * out.panel_bytes, out.outputs = std::min(strip, source.rows - first);
    const Operand part = slice_of(source.some_rows(first, out.outputs), slice * slice_depth_, slice_depth_);
    if (source.by_columns) return kernels.quantise_columns(part.values, part.stride, part.depth, out, nullptr);
    pack_rows(kernels, part, bias && slice == 0 ? bias + first : nullptr, out, const_cast<uint8_t*>(out.bytes));
  });
}

void Factor::multiply(Operand left, float* out, size_t stride, bool add, float* sums) const {
  static thread_local RowBuffer buffer;
  const Rows rows = buffer.hold(left.rows);
  for (size_t slice = 0; slice < slices_.size(); slice++) {
    const Operand part = slice_of(left, int(slice) * slice_depth_, slice_depth_);
    if (left.by_columns) {
      quantise_columns(*kernels_, part, slices_[slice].words, rows, sums);
    } else {
      quantise_rows(*kernels_, part, rows);
    }
    kernels_->int16.multiply(rows, left.rows, slices_[slice], out, stride,
                             add || slice ? Ending::kAdd : Ending::kWrite);
  }
}

void Factor::multiply(Operand left, float* out, size_t stride, bool add, Team team, float* sums) const {
  const Chunks chunks(left.rows, kAlign, kChunk, team.size());
  team.share(chunks.count(), [&](size_t chunk) {
    const size_t first = chunks.first(chunk);
    multiply(left.some_rows(int(first), chunks.size(chunk)), out + first * stride, stride, add,
             sums ? sums + first : nullptr);
  });
}

}  // namespace shuffleformer::training
