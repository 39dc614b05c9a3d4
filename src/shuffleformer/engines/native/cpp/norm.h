// Layer norm over each token's channels.
#pragma once

#include "map.h"
#include "matrix.h"

namespace shuffleformer {

class Norm {
 public:
  Norm(const Lowering& lowering, const std::string& name, int width)
      : kernels_(&lowering.kernels),
        gain_(lowering.copy(name + ".weight", width)),
        shift_(lowering.copy(name + ".bias", width)) {}

  void run(const Map& input, const Map& output, Team team) const {
    team.share(input.rows(), [&](size_t row) {
      kernels_->normalise(input.row(row), input.width, int(gain_.size()), gain_.data(), shift_.data(), output.row(row));
    });
  }

 private:
  const Kernels* kernels_;
  std::vector<float> gain_, shift_;
};

}  // namespace shuffleformer
