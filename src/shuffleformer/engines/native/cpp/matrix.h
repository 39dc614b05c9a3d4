// A layer's weights as integers, and the way there from the stored floats.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "kernels.h"
#include "memory.h"

namespace shuffleformer {

using Tensor = std::shared_ptr<const float>;

// What layers are made with. They fetch one tensor at a time, and keep none.
struct Lowering {
  const Kernels& kernels;
  Arena& arena;
  // The tensor of that state_dict name, which must have that many values.
  std::function<Tensor(const std::string& name, size_t count)> fetch;

  std::vector<float> copy(const std::string& name, size_t count) const;
};

// A rectangle of float weights, an output to a row: y = output_gain × W (x × input_gain + input_shift) + bias.
struct FloatMatrix {
  const float* values;
  size_t stride;
  int outputs, depth;
  const float* bias = nullptr;
  const float* output_gain = nullptr;
  const float* input_gain = nullptr;
  const float* input_shift = nullptr;
  const std::vector<float>* balance = nullptr;  // instead of its own
};

// A trained network has a few huge channels that its weights all but ignore. With 8 bits they would take the whole
// range, so each input is multiplied by the length of its weights, and the weights are divided by it. These are the
// factors; 16 bits need none.
std::vector<float> balance_of(const FloatMatrix& source, const Arithmetic& arithmetic);

// One of `count` nearly equal parts of a matrix's outputs.
struct Part {
  int index = 0, count = 1;
};

// Its depth and outputs are padded with zeros to multiples of kAlign.
class Matrix {
 public:
  Matrix(const FloatMatrix& source, const Arithmetic& arithmetic, const Lowering& lowering);

  int depth() const { return depth_; }
  int outputs() const { return panels_.outputs; }
  int tile_rows() const { return arithmetic_->tile_rows; }

  // Makes up to kTogether rows of `x` into rows that this matrix can multiply. It may overwrite `x`.
  void quantise(float* x, size_t stride, int count, Rows rows) const {
    arithmetic_->quantise(x, stride, count, depth_, balance_.data(), rows);
  }

  // Meanwhile it fetches the start of the same part of `next`, or else of the matrix that was made after it.
  void multiply(Rows rows, int count, float* out, size_t stride, Ending ending, Part part = {},
                const Matrix* next = nullptr) const;

 private:
  Panels panels_of(Part part) const;

  const Arithmetic* arithmetic_;
  int depth_;
  Panels panels_;
  std::vector<float> balance_;
};

// Room for quantised rows.
class RowBuffer {
 public:
  Rows hold(size_t count) {
    return {values_.hold<uint8_t>((count + kSpareRows) * kRowBytes), steps_.hold<float>(count)};
  }

 private:
  Buffer values_, steps_;
};

inline Rows rows_from(Rows rows, size_t first) { return {rows.values + first * kRowBytes, rows.steps + first}; }

// The depth of nearly equal slices, none above `most`.
int slice_depth(int depth, int most);

}  // namespace shuffleformer
