#include "network.h"

#include <stdexcept>

#include "processor.h"
#include "resize.h"

namespace shuffleformer {
namespace {

// Images run together, up to this many pixels, so that the late stages' few tokens share the reading of the weights.
constexpr size_t kGroupPixels = 2 * 224 * 224;
// Threads take images of their own only up to this size; beyond it, that would multiply the memory for no gain.
constexpr size_t kOwnImagePixels = 384 * 384;
// A thread keeps its workspace for the next call, unless it served more pixels than this.
constexpr size_t kKeptPixels = 1024 * 1024;

void check(const Layout& layout) {
  bool valid = layout.channels > 0 && !layout.stages.empty() && layout.mixer_size % 2 == 1 && layout.classes >= 0;
  for (const StageLayout& stage : layout.stages) {
    valid = valid && stage.width > 0 && stage.width % kAlign == 0 && stage.width <= kMaxDepth;
  }
  if (layout.head != Head::kPooled) valid = valid && layout.classes > 0 && layout.stages.size() > kSkippedLevels;
  if (layout.head == Head::kPyramidSegmenter || layout.head == Head::kPyramidDetector) {
    const int width = layout.pyramid_width;
    valid = valid && width > 0 && width % kAlign == 0 && width <= kMaxDepth;
  }
  if (!valid) throw std::invalid_argument("the layout is not a network's");
}

}  // namespace

struct Network::Workspace {
  std::vector<Buffer> levels;
  Buffer last_map, pooled, logits;
  Fpn::Workspace fpn;
  Pyramid::Workspace pyramid;
};

Network::Network(const Layout& layout, const Kernels& kernels, int bits, const decltype(Lowering::fetch)& fetch)
    : layout_(layout), kernels_(&kernels) {
  check(layout);
  const Lowering lowering{kernels, arena_, fetch};
  const Arithmetic& arithmetic = arithmetic_of(kernels, bits);
  std::vector<int> widths;
  for (const auto& [name, width, depth] : layout.stages) {
    const std::string embed = name + ".embed";
    FloatConvolution source = widths.empty() ? fetch_convolution(lowering, embed, layout.channels, width, 7, 4)
                                             : fetch_convolution(lowering, embed, widths.back(), width, 3, 2);
    // In 8 bits the stem would cause twice the error of all other layers together.
    Stage stage{Convolution(source, widths.empty() ? kernels.int16 : arithmetic, lowering), {}};
    source.weight.reset();
    for (int i = 0; i < depth; i++) {
      std::string block = name + ".blocks." + std::to_string(i);
      stage.blocks.emplace_back(lowering, arithmetic, block, width, layout.mixer_size, layout.layer_scale);
    }
    stages_.push_back(std::move(stage));
    widths.push_back(width);
  }
  if (!layout.last_norm.empty()) last_norm_.emplace(lowering, layout.last_norm, widths.back());
  if (layout.head == Head::kSemanticFpn) {
    fpn_.emplace(lowering, widths, layout.classes);
  } else if (layout.head == Head::kPyramidSegmenter) {
    pyramid_.emplace(lowering, widths, layout.pyramid_width, layout.head_units, layout.classes);
  } else if (layout.head == Head::kPyramidDetector) {
    widths.erase(widths.begin(), widths.begin() + kSkippedLevels);
    pyramid_.emplace(lowering, widths, layout.pyramid_width, layout.head_units, layout.classes + kBoxValues);
  } else if (layout.classes) {
    classifier_.emplace(fetch_convolution(lowering, "head.fc", widths.back(), layout.classes, 1), kernels.int16,
                        lowering);
  }
}

Outputs Network::output_shapes(const Map& images) const {
  Outputs shapes;
  Map level = images;
  for (const Stage& stage : stages_) shapes.levels.push_back(level = stage.embed.output_shape(level));
  shapes.last_map = level;
  shapes.pooled = {images.images, 1, 1, level.channels};
  shapes.logits = (layout_.segments() ? shapes.levels[0] : shapes.pooled).with_channels(layout_.classes);
  if (layout_.head == Head::kPyramidDetector) {
    shapes.logits = {images.images, 0, 1, layout_.classes + kBoxValues};
    for (size_t i = kSkippedLevels; i < stages_.size(); i++) shapes.logits.height += int(shapes.levels[i].area());
  }
  return shapes;
}

void Network::classify(const Map& level, const Outputs& outputs, Workspace& workspace, Team team) const {
  const Map last_map = outputs.last_map.values ? outputs.last_map : outputs.last_map.in(workspace.last_map);
  if (last_norm_) {
    last_norm_->run(level, last_map, team);
  } else {
    std::copy_n(level.values, level.size(), last_map.values);
  }

  const Map pooled = outputs.pooled.values ? outputs.pooled : outputs.pooled.in(workspace.pooled);
  for (int image = 0; image < level.images; image++) {
    std::vector<double> sums(level.channels);
    for (size_t token = image * level.area(); token < (image + 1) * level.area(); token++) {
      for (int i = 0; i < level.channels; i++) sums[i] += last_map.token(token)[i];
    }
    for (int i = 0; i < level.channels; i++) pooled.token(image)[i] = float(sums[i] / double(level.area()));
  }

  if (!classifier_ || !outputs.logits.values) return;
  const Map padded = classifier_->output_shape(pooled).in(workspace.logits);
  classifier_->run(pooled, padded, team);
  for (int image = 0; image < level.images; image++) {
    std::copy_n(padded.token(image), layout_.classes, outputs.logits.token(image));
  }
}

void Network::run_dense_head(const Outputs& outputs, Workspace& workspace, Team team) const {
  const std::vector<Map>& levels = outputs.levels;
  if (layout_.segments()) {
    Map coarse = fpn_ ? fpn_->run(levels, workspace.fpn, team) : pyramid_->run_finest(levels, workspace.pyramid, team);
    resize_bilinear(*kernels_, coarse, outputs.logits, false, team);
  } else {
    pyramid_->run_all({levels.begin() + kSkippedLevels, levels.end()}, outputs.logits, workspace.pyramid, team);
  }
}

void Network::run_group(const Map& images, const Outputs& all, int first, int count, Team team) const {
  static thread_local Workspace kept;
  Workspace passing;
  Workspace& workspace = count * images.area() <= kKeptPixels ? kept : passing;
  workspace.levels.resize(stages_.size());

  Outputs outputs{{}, all.last_map.part(first, count), all.pooled.part(first, count), all.logits.part(first, count)};
  Map input = images.part(first, count);
  for (size_t i = 0; i < stages_.size(); i++) {
    Map stream = all.levels[i].part(first, count);
    if (!stream.values) stream = stream.in(workspace.levels[i]);
    stages_[i].embed.run(input, stream, team);
    for (const Block& block : stages_[i].blocks) block.run(stream, team);
    outputs.levels.push_back(input = stream);
  }
  classify(input, outputs, workspace, team);
  if (layout_.head != Head::kPooled && outputs.logits.values) run_dense_head(outputs, workspace, team);
}

// Threads that have images of their own never wait for each other. What does not divide among them, they run together.
void Network::run(const Map& images, const Outputs& outputs, int threads) const {
  const Team team(threads), alone(1);
  const size_t most = std::max<size_t>(kGroupPixels / images.area(), 1);
  const size_t each = images.area() <= kOwnImagePixels ? images.images / threads : 0;
  const size_t groups = divide_up(each, most);
  team.share(groups * threads, [&](size_t task) {
    size_t group = task % groups, first = each * group / groups, end = each * (group + 1) / groups;
    run_group(images, outputs, int(task / groups * each + first), int(end - first), alone);
  });
  for (size_t first = each * threads; first < size_t(images.images); first += most) {
    run_group(images, outputs, int(first), int(std::min(most, images.images - first)), team);
  }
}

}  // namespace shuffleformer
