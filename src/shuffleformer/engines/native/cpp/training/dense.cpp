// The layers that are matrix products.
#include <algorithm>

#include "../convolution.h"
#include "layers.h"

namespace shuffleformer::training {
namespace {

// The weights' gradients are summed over this many tokens at a time, whose hidden values stay in the cache.
constexpr int kTokensAtOnce = 512;

// Each caller's, kept so that a step does not ask the system for fresh pages.
struct Workspace {
  Factor first, second, tokens;
  Buffer values, gradients;
};

Workspace& workspace() {
  static thread_local Workspace space;
  return space;
}

template <class Task>
void share_chunks(size_t tokens, Team team, const Task& task) {
  const Chunks chunks(tokens, kAlign, kChunk, team.size());
  team.share(chunks.count(), [&](size_t chunk) { task(chunks.first(chunk), chunks.size(chunk)); });
}

// Of y = x weight' + bias, from some of the tokens. It writes both gradients, or adds to them.
void learn(const Kernels& kernels, Operand x, Operand y_gradient, float* weight, float* bias, bool add, Team team) {
  Factor& tokens = workspace().tokens;
  if (!add) std::fill_n(bias, y_gradient.depth, 0.f);
  tokens.assign(kernels, x.transposed(), nullptr, team);
  tokens.multiply(y_gradient.transposed(), weight, x.depth, add, team, bias);
}

// Adds each patch to the place that it was gathered from. Patches overlap, so threads share out the channels.
void scatter_patches(const Convolution& layer, size_t first, Operand patches, const Map& out, Team team) {
  const Map y = layer.output_shape();
  const int size = layer.size, part = round_up(int(divide_up(out.channels, team.size())), kAlign);
  team.share(divide_up(out.channels, part), [&](size_t task) {
    const int channel = int(task) * part, count = std::min(part, out.channels - channel);
    for (int i = 0; i < patches.rows; i++) {
      const size_t row = (first + i) / y.width, image = row / y.height;
      const int top = int(row % y.height) * layer.stride - size / 2;
      const int left = int((first + i) % y.width) * layer.stride - size / 2;
      for (int down = std::max(-top, 0); down < std::min(size, out.height - top); down++) {
        for (int across = std::max(-left, 0); across < std::min(size, out.width - left); across++) {
          const float* from = patches.values + i * patches.stride + (down * size + across) * out.channels + channel;
          float* to = out.token((image * out.height + (top + down)) * out.width + (left + across)) + channel;
          std::transform(from, from + count, to, to, std::plus<>());
        }
      }
    }
  });
}

}  // namespace

void Ffn::forward(const float* up_bias, const float* down_bias, float* before, float* y, Team team) const {
  Workspace& space = workspace();
  const size_t stride = hidden + kAlign;  // rows a power of two apart would share their cache sets
  space.first.assign(kernels, {up, size_t(width), hidden, width}, up_bias, team);
  space.second.assign(kernels, {down, size_t(hidden), width, hidden}, down_bias, team);
  share_chunks(tokens, team, [&](size_t first, int count) {
    float* activations = workspace().values.hold<float>(count * stride);
    float* sums = before ? before + first * hidden : activations;
    const size_t sums_stride = before ? hidden : stride;
    space.first.multiply({x + first * width, size_t(width), count, width}, sums, sums_stride);
    for (int row = 0; row < count; row++)
      kernels.activate(sums + row * sums_stride, hidden, activations + row * stride, nullptr);
    space.second.multiply({activations, stride, count, hidden}, y + first * width, width);
  });
}

void Ffn::backward(const float* before, const float* y_gradient, const Gradients& out, Team team) const {
  Workspace& space = workspace();
  const size_t stride = hidden + kAlign;
  float* activations = space.values.hold<float>(kTokensAtOnce * stride);
  float* gradients = space.gradients.hold<float>(kTokensAtOnce * stride);
  space.second.assign(kernels, Operand{down, size_t(hidden), width, hidden}.transposed(), nullptr, team);
  if (out.x) space.first.assign(kernels, Operand{up, size_t(width), hidden, width}.transposed(), nullptr, team);
  for (size_t start = 0; start < size_t(tokens); start += kTokensAtOnce) {
    const int some = std::min(kTokensAtOnce, tokens - int(start));
    const Operand hidden_gradients{gradients, stride, some, hidden};
    const Operand output_gradients{y_gradient + start * width, size_t(width), some, width};
    share_chunks(some, team, [&](size_t first, int count) {
      space.second.multiply(output_gradients.some_rows(int(first), count), gradients + first * stride, stride);
      for (size_t row = first; row < first + count; row++) {
        kernels.activate(before + (start + row) * hidden, hidden, activations + row * stride, gradients + row * stride);
      }
      if (out.x)
        space.first.multiply(hidden_gradients.some_rows(int(first), count), out.x + (start + first) * width, width);
    });
    if (!out.up) continue;
    const Operand inputs{x + start * width, size_t(width), some, width};
    learn(kernels, inputs, hidden_gradients, out.up, out.up_bias, start > 0, team);
    learn(kernels, {activations, stride, some, hidden}, output_gradients, out.down, out.down_bias, start > 0, team);
  }
}

void Convolution::forward(const float* bias, float* y, Team team) const {
  Factor& weights = workspace().first;
  const Map shape = output_shape();
  const size_t length = depth();
  weights.assign(kernels, {weight, length, outputs, depth()}, bias, team);
  share_chunks(shape.tokens(), team, [&](size_t first, int count) {
    float* patches = workspace().values.hold<float>(count * length);
    gather_patches(x, shape, size, stride, first, count, 0, depth(), patches);
    weights.multiply({patches, length, count, depth()}, y + first * outputs, outputs);
  });
}

void Convolution::backward(const float* y_gradient, const Gradients& out, Team team) const {
  Workspace& space = workspace();
  const Map shape = output_shape(), x_gradient{x.images, x.height, x.width, x.channels, out.x};
  const size_t length = depth();
  float* values = space.values.hold<float>(kTokensAtOnce * length);
  if (out.x) {
    space.first.assign(kernels, Operand{weight, length, outputs, depth()}.transposed(), nullptr, team);
    team.share(x.rows(), [&](size_t row) { std::fill(x_gradient.row(row), x_gradient.row(row + 1), 0.f); });
  }
  for (size_t start = 0; start < shape.tokens(); start += kTokensAtOnce) {
    const int some = int(std::min(size_t(kTokensAtOnce), shape.tokens() - start));
    const Operand gradients{y_gradient + start * outputs, size_t(outputs), some, outputs};
    const Operand patches{values, length, some, depth()};
    if (out.x) {
      space.first.multiply(gradients, values, length, false, team);
      scatter_patches(*this, start, patches, x_gradient, team);
    }
    if (!out.weight) continue;
    share_chunks(some, team, [&](size_t first, int count) {
      gather_patches(x, shape, size, stride, start + first, count, 0, depth(), values + first * length);
    });
    learn(kernels, patches, gradients, out.weight, out.bias, start > 0, team);
  }
}

}  // namespace shuffleformer::training
