// Products of two float matrices, in 16-bit integers. Training needs them, since there both sides change every step.
#pragma once

#include "../map.h"
#include "../matrix.h"

namespace shuffleformer::training {

// One side of a product, which sums along the depth. It owns nothing.
struct Operand {
  const float* values;
  size_t stride;
  int rows, depth;
  bool by_columns = false;  // then the stride leads along the depth, and the rows are a multiple of kAlign

  Operand transposed() const { return {values, stride, depth, rows, !by_columns}; }
  Operand some_rows(int first, int count) const {
    return {values + first * (by_columns ? 1 : stride), stride, count, depth, by_columns};
  }
};

// The right side, with a row for each output, as integers. Its rows must be a multiple of kAlign.
class Factor {
 public:
  // It keeps its memory from one call to the next. Only a source that lies by rows may have a bias.
  void assign(const Kernels& kernels, Operand source, const float* bias, Team team);

  // Writes left × the transpose of this, plus the bias, or adds that to `out`. `left` has at most kChunk rows.
  // If it lies by columns, the sum of each of its rows is added to `sums`, unless that is null.
  void multiply(Operand left, float* out, size_t stride, bool add = false, float* sums = nullptr) const;
  // The same for any number of rows. No result depends on the size of the team.
  void multiply(Operand left, float* out, size_t stride, bool add, Team team, float* sums = nullptr) const;

 private:
  const Kernels* kernels_ = nullptr;
  int slice_depth_ = 0;
  std::vector<Panels> slices_;
  Buffer bytes_;
};

}  // namespace shuffleformer::training
