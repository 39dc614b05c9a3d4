#include "fpn.h"

#include <cmath>

#include "resize.h"

namespace shuffleformer {
namespace {

constexpr int kNeckWidth = 256, kHeadWidth = 128;
constexpr float kBatchNormEpsilon = 1e-5f;

// A branch's convolution with the batch norm after it. Each unit is four modules: those two, ReLU and upsampling.
FloatConvolution fetch_unit(const Lowering& lowering, const std::string& branch, int unit) {
  const int inputs = unit ? kHeadWidth : kNeckWidth;
  const std::string norm = branch + std::to_string(4 * unit + 1);
  Tensor weight = lowering.fetch(branch + std::to_string(4 * unit) + ".weight", size_t(kHeadWidth) * inputs * 9);
  std::vector<float> gain = lowering.copy(norm + ".weight", kHeadWidth),
                     bias = lowering.copy(norm + ".bias", kHeadWidth);
  Tensor mean = lowering.fetch(norm + ".running_mean", kHeadWidth);
  Tensor variance = lowering.fetch(norm + ".running_var", kHeadWidth);
  for (int i = 0; i < kHeadWidth; i++) {
    gain[i] /= std::sqrt(variance.get()[i] + kBatchNormEpsilon);
    bias[i] -= gain[i] * mean.get()[i];
  }
  return {weight, inputs, kHeadWidth, 3, 1, bias, gain};
}

}  // namespace

Fpn::Level Fpn::lower_level(const Lowering& lowering, int index, int width) {
  const std::string number = std::to_string(index);
  FloatConvolution lateral = fetch_convolution(lowering, "neck.laterals." + number, width, kNeckWidth, 1);
  FloatConvolution output = fetch_convolution(lowering, "neck.outputs." + number, kNeckWidth, kNeckWidth, 3);
  Level level{Norm(lowering, "norms." + number, width),
              Convolution(lateral, lowering.kernels.int16, lowering),
              Winograd(output, lowering),
              {}};
  for (int unit = 0; unit < std::max(index, 1); unit++) {
    level.branch.emplace_back(fetch_unit(lowering, "head.branches." + number + ".", unit), lowering);
  }
  return level;
}

Fpn::Fpn(const Lowering& lowering, const std::vector<int>& widths, int classes)
    : kernels_(&lowering.kernels),
      classifier_(fetch_convolution(lowering, "head.classifier", kHeadWidth, classes, 1), kernels_->int16, lowering) {
  for (size_t i = 0; i < widths.size(); i++) levels_.push_back(lower_level(lowering, int(i), widths[i]));
}

void Fpn::relu(const Map& map, Team team) const {
  team.share(map.rows(), [&](size_t row) { kernels_->relu(map.row(row), map.width * map.channels); });
}

// From the coarsest level down, so that only two of the pyramid's sums exist at a time.
Map Fpn::run(const std::vector<Map>& levels, Workspace& workspace, Team team) const {
  const Map total = levels[0].with_channels(kHeadWidth).in(workspace.total);
  int turn = 0;
  auto other_buffer = [&]() -> Buffer& { return workspace.steps[turn ^= 1]; };
  Map coarser{};
  for (size_t i = levels.size(); i-- > 0;) {
    const Level& level = levels_[i];
    Map x = levels[i].in(other_buffer());
    level.norm.run(levels[i], x, team);
    Map sum = convolve(level.lateral, x, workspace.sums[i % 2], team);
    if (coarser.values) add_nearest(*kernels_, coarser, sum, team);

    x = convolve(level.output, sum, other_buffer(), team);
    for (const Winograd& unit : level.branch) {
      x = convolve(unit, x, other_buffer(), team);
      relu(x, team);
      Map doubled{x.images, 2 * x.height, 2 * x.width, x.channels};
      bool last = &unit == &level.branch.back();
      if (i == 0 || (last && doubled.height == total.height && doubled.width == total.width)) break;
      doubled = doubled.in(other_buffer());
      resize_bilinear(*kernels_, x, doubled, false, team);
      x = doubled;
    }
    resize_bilinear(*kernels_, x, total, coarser.values != nullptr, team);
    coarser = sum;
  }
  return convolve(classifier_, total, other_buffer(), team);
}

}  // namespace shuffleformer
