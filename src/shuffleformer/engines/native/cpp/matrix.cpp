#include "matrix.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "team.h"

namespace shuffleformer {
namespace {

// In independent sums, which a compiler may put in one vector.
float dot(const float* a, const float* b, int count) {
  float sums[kAlign] = {};
  int i = 0;
  for (; i + kAlign <= count; i += kAlign) {
    for (int lane = 0; lane < kAlign; lane++) sums[lane] += a[i + lane] * b[i + lane];
  }
  return std::inner_product(a + i, a + count, b + i, std::accumulate(sums, sums + kAlign, 0.f));
}

// Takes the tokens' zero out of 8-bit weights, and returns the sum that cancels it in their products.
int32_t make_signed(uint8_t* values, int depth, int zero) {
  int32_t sum = 0;
  for (int i = 0; i < depth; i++) {
    values[i] = uint8_t(values[i] - zero);
    sum += int8_t(values[i]);
  }
  return -zero * sum;
}

// The factors that keep a row's length through its rotation.
std::vector<float> rotation_units(int depth) {
  std::vector<float> units;
  for (int run = kMostRotated; run > 0; run /= 2) {
    while (int(units.size()) + run * kAlign <= depth)
      units.insert(units.end(), run * kAlign, 1 / std::sqrt(float(run)));
  }
  return units;
}

}  // namespace

std::vector<float> Lowering::copy(const std::string& name, size_t count) const {
  Tensor tensor = fetch(name, count);
  return {tensor.get(), tensor.get() + count};
}

std::vector<float> balance_of(const FloatMatrix& source, const Arithmetic& arithmetic) {
  if (arithmetic.bytes > 1) return {};
  std::vector<float> lengths(round_up(source.depth, kAlign));
  for (int output = 0; output < source.outputs; output++) {
    const float* row = source.values + output * source.stride;
    for (int i = 0; i < source.depth; i++) lengths[i] += row[i] * row[i];
  }
  for (int i = 0; i < source.depth; i++) {
    lengths[i] = std::sqrt(lengths[i]) * (source.input_gain ? std::abs(source.input_gain[i]) : 1);
  }
  float longest = *std::max_element(lengths.begin(), lengths.end());
  for (float& length : lengths) length = longest > 0 ? std::max(length / longest, 1e-6f) : 1;
  return lengths;
}

Matrix::Matrix(const FloatMatrix& source, const Arithmetic& arithmetic, const Lowering& lowering)
    : arithmetic_(&arithmetic), depth_(round_up(source.depth, kAlign)) {
  const int words = round_up(depth_, arithmetic.group) * arithmetic.bytes / 4,
            outputs = round_up(source.outputs, kAlign);
  const Kernels& kernels = lowering.kernels;
  const int width = outputs % kernels.wide_panel_width ? kernels.panel_width : kernels.wide_panel_width;
  const size_t panel_bytes = size_t(words + 3) * width * 4, panels = divide_up(outputs, width);
  uint8_t* bytes = lowering.arena.take(panels * panel_bytes);
  panels_ = {bytes, panel_bytes, width, words, outputs, bytes + panels * panel_bytes};

  std::vector<float> units = rotation_units(depth_), gains(depth_, 1), row(depth_);
  if (source.input_gain) std::copy_n(source.input_gain, source.depth, gains.begin());
  balance_ = source.balance ? *source.balance : balance_of(source, arithmetic);
  for (size_t i = 0; i < balance_.size(); i++) gains[i] /= balance_[i], balance_[i] *= units[i];

  std::vector<uint8_t> column(size_t(words + 3) * 4);
  for (int output = 0; output < int(panels) * width; output++) {
    std::fill(column.begin(), column.end(), uint8_t(0));
    if (output < source.outputs) {
      const float* weights = source.values + output * source.stride;
      std::transform(weights, weights + source.depth, gains.begin(), row.begin(), std::multiplies<>());
      std::fill(row.begin() + source.depth, row.end(), 0.f);
      float gain = source.output_gain ? source.output_gain[output] : 1, bias = source.bias ? source.bias[output] : 0;
      if (source.input_shift) bias += gain * dot(weights, source.input_shift, source.depth);
      float step;
      arithmetic.quantise(row.data(), 0, 1, depth_, units.data(), {column.data(), &step});
      int32_t correction;
      std::memcpy(&correction, &column[words * 4], sizeof correction);
      if (arithmetic.zero) correction = make_signed(column.data(), depth_, arithmetic.zero);
      struct {
        float scale, bias;
        int32_t start;
      } footer{step * gain, bias, correction};
      std::memcpy(&column[words * 4], &footer, sizeof footer);
    }
    uint8_t* place = bytes + output / width * panel_bytes + output % width * 4;
    const uint8_t* word = column.data();
    for (int i = 0, stride = width * 4; i < words + 3; i++) std::memcpy(place + i * stride, word + i * 4, 4);
  }
}

Panels Matrix::panels_of(Part part) const {
  const int count = int(divide_up(outputs(), panels_.width));
  const int first = count * part.index / part.count, end = count * (part.index + 1) / part.count;
  Panels some = panels_;
  some.bytes += first * some.panel_bytes;
  some.outputs = std::min(end * some.width, outputs()) - first * some.width;
  return some;
}

void Matrix::multiply(Rows rows, int count, float* out, size_t stride, Ending ending, Part part,
                      const Matrix* next) const {
  Panels some = panels_of(part);
  if (next) some.next = next->panels_of(part).bytes;
  const size_t first = size_t(some.bytes - panels_.bytes) / some.panel_bytes * some.width;
  arithmetic_->multiply(rows, count, some, out + first, stride, ending);
}

int slice_depth(int depth, int most) { return round_up(int(divide_up(depth, divide_up(depth, most))), 4 * kAlign); }

}  // namespace shuffleformer
