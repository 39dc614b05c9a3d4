// The layers that look only at a token and its neighbours.
#include <algorithm>

#include "layers.h"

namespace shuffleformer::training {
namespace {

constexpr int kTaps = 3 * 3 * 4;

// Runs of whole rows. They do not depend on the team, so neither does the order of any sum.
Chunks bands_of(const Map& x) {
  constexpr size_t kLeastTokens = 64, kMostBands = 64;
  return {x.rows(), 1, int(std::max(divide_up(kLeastTokens, x.width), divide_up(x.rows(), kMostBands))), 1};
}

template <class Task>
void share_bands(const Map& x, Team team, const Task& task) {
  const Chunks bands = bands_of(x);
  team.share(bands.count(), [&](size_t band) { task(bands.first(band), bands.size(band)); });
}

// Each band's task writes its own gradients: `count` for each channel's weights, then the biases'. This adds them up.
template <class Task>
void sum_bands(const Map& x, int count, const Gradients& out, Team team, const Task& task) {
  static thread_local Buffer buffer;
  const Chunks bands = bands_of(x);
  const size_t width = x.channels, size = (count + 1) * width;
  float* sums = buffer.hold<float>(bands.count() * size);
  team.share(bands.count(), [&](size_t band) { task(bands.first(band), bands.size(band), sums + band * size); });
  if (!out.weight) return;
  team.share(count + 1, [&](size_t line) {
    float* to = line < size_t(count) ? out.weight + line * width : out.bias;
    std::fill_n(to, width, 0.f);
    for (size_t band = 0; band < bands.count(); band++)
      std::transform(to, to + width, sums + band * size + line * width, to, std::plus<>());
  });
}

Band band_of(const Map& x, const float* values, size_t row, int count) {
  return {values + row * x.width * x.channels, int(row % x.height), count, x.height, x.width, x.channels};
}

void convolve(const Mixer& mixer, const float* from, const float* weight, const float* bias, float* to, Team team) {
  const Map& x = mixer.x;
  share_bands(x, team, [&](size_t row, int count) {
    mixer.kernels.convolve_cells(band_of(x, from, row, count), weight, bias, to + row * x.width * x.channels);
  });
}

}  // namespace

void Mixer::forward(const float* bias, float* y, Team team) const { convolve(*this, x.values, weight, bias, y, team); }

// The input's gradient is the same convolution, turned by half a circle and with each cell's inputs as its outputs.
void Mixer::backward(const float* y_gradient, const Gradients& out, Team team) const {
  const int width = x.channels;
  if (out.x) {
    std::vector<float> turned(size_t(kTaps + 1) * width);
    for (int tap = 0; tap < kTaps; tap++) {
      const float* opposite = weight + (8 - tap / 4) * 4 * width + tap % 4;
      for (int i = 0; i < width; i++) turned[tap * width + i] = opposite[i % 4 * width + i / 4 * 4];
    }
    convolve(*this, y_gradient, turned.data(), &turned[kTaps * width], out.x, team);
  }
  if (!out.weight) return;
  sum_bands(x, kTaps, out, team, [&](size_t row, int count, float* sums) {
    kernels.correlate_cells(band_of(x, x.values, row, count), y_gradient + row * x.width * width, sums);
  });
}

void Norm::forward(const float* bias, float* y, Team team) const {
  share_bands(x, team, [&](size_t row, int count) {
    kernels.normalise(x.row(row), count * x.width, x.channels, weight, bias, y + row * x.width * x.channels);
  });
}

void Norm::backward(const float* y_gradient, const Gradients& out, Team team) const {
  sum_bands(x, 1, out, team, [&](size_t row, int count, float* sums) {
    const size_t first = row * x.width * x.channels;
    std::fill_n(sums, 2 * x.channels, 0.f);
    kernels.normalise_backward(x.row(row), y_gradient + first, count * x.width, x.channels, weight,
                               out.x ? out.x + first : nullptr, sums);
  });
}

}  // namespace shuffleformer::training
