#include "convolution.h"

namespace shuffleformer {
namespace {

constexpr int kPatchSlice = 512;

// `count` values of a row from `start` on, with zeros beyond either end.
void copy_padded(const float* row, ptrdiff_t length, ptrdiff_t start, int count, float* out) {
  if (start < 0 || start + count > length) {
    const ptrdiff_t from = std::max<ptrdiff_t>(start, 0), to = std::min(start + count, length);
    std::fill_n(out, count, 0.f);
    if (from < to) std::copy(row + from, row + to, out + (from - start));
  } else {
    std::copy_n(row + start, count, out);
  }
}

}  // namespace

FloatConvolution fetch_convolution(const Lowering& lowering, const std::string& name, int inputs, int outputs, int size,
                                   int stride) {
  Tensor weight = lowering.fetch(name + ".weight", size_t(outputs) * inputs * size * size);
  return {weight, inputs, outputs, size, stride, lowering.copy(name + ".bias", outputs), {}};
}

Convolution::Convolution(const FloatConvolution& source, const Arithmetic& arithmetic, const Lowering& lowering)
    : size_(source.size), stride_(source.stride) {
  const int taps = size_ * size_, depth = taps * source.inputs, step = slice_depth(depth, kPatchSlice);
  std::vector<float> slice(size_t(source.outputs) * step);
  std::vector<int> places(step);
  for (int first = 0; first < depth; first += step) {
    // A patch has its channels last, and PyTorch's weights have them first.
    int count = std::min(step, depth - first);
    for (int i = 0; i < count; i++) places[i] = (first + i) % source.inputs * taps + (first + i) / source.inputs;
    for (size_t output = 0; output < size_t(source.outputs); output++) {
      const float* weights = source.weight.get() + output * depth;
      for (int i = 0; i < count; i++) slice[output * step + i] = weights[places[i]];
    }
    FloatMatrix matrix{slice.data(), size_t(step), source.outputs, count};
    matrix.bias = first == 0 ? source.bias.data() : nullptr;
    matrix.output_gain = source.gain.empty() ? nullptr : source.gain.data();
    slices_.emplace_back(matrix, arithmetic, lowering);
  }
}

Map Convolution::output_shape(const Map& input) const {
  return {input.images, (input.height - 1) / stride_ + 1, (input.width - 1) / stride_ + 1, slices_[0].outputs()};
}

void gather_patches(const Map& input, const Map& output, int size, int stride, size_t token, int count, int first,
                    int depth, float* patches) {
  const int line = size * input.channels, last = std::min(first + depth, size * line);
  const ptrdiff_t row_length = ptrdiff_t(input.width) * input.channels;
  for (int i = 1; i <= count && last < first + depth; i++) std::fill_n(patches + i * depth - kAlign, kAlign, 0.f);
  for (int run; count > 0; token += run, count -= run, patches += run * depth) {
    const size_t row = token / output.width, image = row / output.height;
    const int column = int(token - row * output.width), top = int(row - image * output.height) * stride - size / 2;
    run = std::min(count, output.width - column);
    for (int y = first / line; y * line < last; y++) {
      const int from = std::max(y * line, first), length = std::min((y + 1) * line, last) - from;
      const bool inside = top + y >= 0 && top + y < input.height;
      const float* source = input.row(image * input.height + (inside ? top + y : 0));
      ptrdiff_t start = ptrdiff_t(column * stride - size / 2) * input.channels + from - y * line;
      for (int i = 0; i < run; i++, start += stride * input.channels) {
        copy_padded(source, inside ? row_length : 0, start, length, patches + i * depth + (from - first));
      }
    }
  }
}

void Convolution::run(const Map& input, const Map& output, Team team) const {
  const bool few = too_few_to_share(output.tokens(), team);
  const Chunks chunks(output.tokens(), slices_[0].tile_rows(), kChunk, few ? 1 : team.size());
  const int parts = few ? int(divide_up(team.size(), chunks.count())) : 1;
  team.share(chunks.count() * parts, [&](size_t task) {
    static thread_local RowBuffer buffer;
    const size_t first = chunks.first(task / parts);
    const int count = chunks.size(task / parts);
    Rows rows = buffer.hold(count);
    alignas(64) float patches[kTogether * kPatchSlice];
    int feature = 0;
    for (const Matrix& slice : slices_) {
      for (int row = 0; row < count; row += kTogether) {
        const int some = std::min(kTogether, count - row), depth = slice.depth();
        gather_patches(input, output, size_, stride_, first + row, some, feature, depth, patches);
        slice.quantise(patches, depth, some, rows_from(rows, row));
      }
      const Matrix* next = &slice == &slices_.back() ? nullptr : &slice + 1;
      const Ending ending = feature == 0 ? Ending::kWrite : Ending::kAdd;
      slice.multiply(rows, count, output.token(first), output.channels, ending, {int(task % parts), parts}, next);
      feature += slice.depth();
    }
  });
}

}  // namespace shuffleformer
