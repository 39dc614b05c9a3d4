// A whole ShuffleFormer: the backbone, and a classifier, a feature pyramid or nothing after it.
#pragma once

#include <optional>

#include "block.h"
#include "fpn.h"
#include "pyramid.h"

namespace shuffleformer {

struct StageLayout {
  std::string name;
  int width, depth;
};

// What follows the backbone. layout.py has the same numbers.
enum class Head { kPooled, kSemanticFpn, kPyramidSegmenter, kPyramidDetector };

// A detector leaves out the finest level, and gives a box after each place's logits.
constexpr int kSkippedLevels = 1, kBoxValues = 4;

struct Layout {
  int channels;
  std::vector<StageLayout> stages;
  int mixer_size;
  bool layer_scale;
  std::string last_norm;  // empty if there is none
  int classes;            // 0 without a head
  Head head;
  int pyramid_width = 0, head_units = 0;

  bool segments() const { return head == Head::kSemanticFpn || head == Head::kPyramidSegmenter; }
};

// Where a run's results go. A map without values is not wanted.
struct Outputs {
  std::vector<Map> levels;  // each stage's output
  Map last_map;             // the last level, after the final norm
  Map pooled;               // its mean, as one token an image
  Map logits;  // one token an image; a segmenter's are resized to this map's size; a detector's are a column
};

// Immutable once made, so any number of threads may run it at once.
class Network {
 public:
  Network(const Layout& layout, const Kernels& kernels, int bits, const decltype(Lowering::fetch)& fetch);

  Network(const Network&) = delete;

  const Layout& layout() const { return layout_; }
  // With no values; a segmenter's logits at stride 4.
  Outputs output_shapes(const Map& images) const;
  void run(const Map& images, const Outputs& outputs, int threads) const;

 private:
  struct Stage {
    Convolution embed;
    std::vector<Block> blocks;
  };
  struct Workspace;

  void run_group(const Map& images, const Outputs& outputs, int first, int count, Team team) const;
  void run_dense_head(const Outputs& outputs, Workspace& workspace, Team team) const;
  void classify(const Map& level, const Outputs& outputs, Workspace& workspace, Team team) const;

  Layout layout_;
  const Kernels* kernels_;
  Arena arena_;
  std::vector<Stage> stages_;
  std::optional<Norm> last_norm_;
  std::optional<Convolution> classifier_;
  std::optional<Fpn> fpn_;
  std::optional<Pyramid> pyramid_;
};

}  // namespace shuffleformer
