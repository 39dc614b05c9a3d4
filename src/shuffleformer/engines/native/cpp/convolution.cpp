#include "convolution.h"

#include <cstring>

namespace shuffleformer {
namespace {

constexpr int kPatchSlice = 512;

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

// Features `first` to `first + count` of the patch under an output token.
void Convolution::gather(const Map& input, const Map& output, size_t token, int first, int count, float* patch) const {
  const size_t row = token / output.width, image = row / output.height;
  const int top = int(row - image * output.height) * stride_ - size_ / 2;
  const int left = int(token - row * output.width) * stride_ - size_ / 2;
  const int line = size_ * input.channels, inside_from = std::max(-left, 0) * input.channels;
  const int inside_to = std::min(size_, input.width - left) * input.channels;
  int filled = 0;
  for (int y = std::max(-top, 0); y < std::min(size_, input.height - top); y++) {
    int from = std::max(y * line + inside_from, first), to = std::min(y * line + inside_to, first + count);
    if (from >= to) continue;
    const float* source = input.row(image * input.height + (top + y));
    std::fill(patch + filled, patch + (from - first), 0.f);
    std::copy_n(source + (ptrdiff_t(left) * input.channels + from - y * line), to - from, patch + (from - first));
    filled = to - first;
  }
  std::fill(patch + filled, patch + count, 0.f);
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
        for (int i = 0; i < some; i++) gather(input, output, first + row + i, feature, depth, patches + i * depth);
        slice.quantise(patches, depth, some, rows_from(rows, row));
      }
      slice.multiply(rows, count, output.token(first), output.channels, feature > 0, int(task % parts), parts);
      feature += slice.depth();
    }
  });
}

}  // namespace shuffleformer
