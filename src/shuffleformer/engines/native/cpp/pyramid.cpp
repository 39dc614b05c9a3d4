#include "pyramid.h"

#include "resize.h"

namespace shuffleformer {

Pyramid::Unit::Unit(const Lowering& lowering, const std::string& name, int width)
    : convolution(fetch_convolution(lowering, name + ".conv", width, width, 3), lowering),
      norm(lowering, name + ".norm", width) {}

Pyramid::Pyramid(const Lowering& lowering, const std::vector<int>& widths, int width, int head_units, int outputs)
    : kernels_(&lowering.kernels),
      classifier_(fetch_convolution(lowering, "head.classifier", width, outputs, 1), kernels_->int16, lowering) {
  for (size_t i = 0; i < widths.size(); i++) {
    const std::string number = std::to_string(i);
    FloatConvolution lateral = fetch_convolution(lowering, "pyramid.laterals." + number, widths[i], width, 1);
    levels_.push_back({Norm(lowering, "norms." + number, widths[i]), Convolution(lateral, kernels_->int16, lowering),
                       Unit(lowering, "pyramid.units." + number, width)});
  }
  for (int i = 0; i < head_units; i++) head_.emplace_back(lowering, "head.units." + std::to_string(i), width);
}

void Pyramid::add_unit(const Unit& unit, const Map& x, Workspace& workspace, Team team) const {
  const Map convolved = convolve(unit.convolution, x, workspace.steps[0], team), change = x.in(workspace.steps[1]);
  unit.norm.run(convolved, change, team);
  team.share(x.rows(), [&](size_t row) {
    kernels_->relu(change.row(row), x.width * x.channels);
    kernels_->blend(change.row(row), change.row(row), 0, size_t(x.width) * x.channels, x.row(row), true);
  });
}

Map Pyramid::run_level(size_t index, const Map& input, const Map& coarser, Workspace& workspace, Team team) const {
  const Level& level = levels_[index];
  const Map normalised = input.in(workspace.steps[0]);
  level.norm.run(input, normalised, team);
  const Map sum = convolve(level.lateral, normalised, workspace.sums[index % 2], team);
  if (coarser.values) resize_bilinear(*kernels_, coarser, sum, true, team);
  add_unit(level.unit, sum, workspace, team);
  return sum;
}

// It changes `level`.
Map Pyramid::run_head(const Map& level, Workspace& workspace, Team team) const {
  for (const Unit& unit : head_) add_unit(unit, level, workspace, team);
  return convolve(classifier_, level, workspace.steps[0], team);
}

Map Pyramid::run_finest(const std::vector<Map>& levels, Workspace& workspace, Team team) const {
  Map sum{};
  for (size_t i = levels.size(); i-- > 0;) sum = run_level(i, levels[i], sum, workspace, team);
  return run_head(sum, workspace, team);
}

void Pyramid::run_all(const std::vector<Map>& levels, const Map& places, Workspace& workspace, Team team) const {
  Map sum{};
  size_t first = places.area();
  for (size_t i = levels.size(); i-- > 0;) {
    sum = run_level(i, levels[i], sum, workspace, team);
    const Map copy = sum.in(workspace.head);
    std::copy_n(sum.values, sum.size(), copy.values);
    const Map padded = run_head(copy, workspace, team);
    first -= sum.area();
    for (size_t token = 0; token < sum.tokens(); token++) {
      float* out = places.token(token / sum.area() * places.area() + first + token % sum.area());
      std::copy_n(padded.token(token), places.channels, out);
    }
  }
}

}  // namespace shuffleformer
