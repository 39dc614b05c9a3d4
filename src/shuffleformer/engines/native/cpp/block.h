// One block of the backbone: x += mixer(norm(x)), then x += mlp(norm(x)).
#pragma once

#include "mixer.h"

namespace shuffleformer {

class Block {
 public:
  Block(const Lowering& lowering, const Arithmetic& arithmetic, const std::string& name, int width, int mixer_size,
        bool layer_scale);
  void run(const Map& stream, Team team) const;

 private:
  // The hidden layer is made and used a slice at a time, so that it stays in the cache.
  struct Slice {
    Matrix up, down;
  };

  void quantise(const Map& stream, size_t first, int count, Rows rows) const;
  void expand(const Slice& slice, Rows rows, int count, Rows hidden_rows, const Matrix& next) const;
  void share_tokens(const Map& stream, Team team) const;
  void share_weights(const Map& stream, Team team) const;

  const Kernels* kernels_;
  Mixer mixer_;
  std::vector<Slice> slices_;
};

}  // namespace shuffleformer
