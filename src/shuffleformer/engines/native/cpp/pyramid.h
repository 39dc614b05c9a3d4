// The narrow feature pyramid, and the head on its finest level or on all of them.
#pragma once

#include "norm.h"
#include "winograd.h"

namespace shuffleformer {

class Pyramid {
 public:
  struct Workspace {
    Buffer sums[2], steps[2], head;
  };

  // `widths` are those of the levels that it takes, the finest first.
  Pyramid(const Lowering& lowering, const std::vector<int>& widths, int width, int head_units, int outputs);

  // The head's result on the finest level, which lies in the workspace with its channels padded.
  Map run_finest(const std::vector<Map>& levels, Workspace& workspace, Team team) const;
  // Its results on all levels. Each image of `places` gets the tokens of one level after those of the other.
  void run_all(const std::vector<Map>& levels, const Map& places, Workspace& workspace, Team team) const;

 private:
  struct Unit {
    Unit(const Lowering& lowering, const std::string& name, int width);
    Winograd convolution;
    Norm norm;
  };
  struct Level {
    Norm norm;
    Convolution lateral;
    Unit unit;
  };

  void add_unit(const Unit& unit, const Map& x, Workspace& workspace, Team team) const;
  Map run_level(size_t index, const Map& input, const Map& coarser, Workspace& workspace, Team team) const;
  Map run_head(const Map& level, Workspace& workspace, Team team) const;

  const Kernels* kernels_;
  std::vector<Level> levels_;
  std::vector<Unit> head_;
  Convolution classifier_;
};

}  // namespace shuffleformer
