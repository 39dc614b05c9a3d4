// What a backward pass needs beside the products.
#pragma once

#include "pointwise.h"

namespace shuffleformer {
namespace {

// GELU is ReLU less |x| times the normal distribution's tail, whose eighth root is this polynomial: within 2e-6.
// Inference's 2e-4 errs alike in thousands of hidden values, and would put some gradients out by 1%.
constexpr float kExactLimit = 5.5f;
constexpr float kExactRoot[] = {-1.90944853e-04f, 1.93964774e-03f,  -1.10817692e-03f,
                                -3.17216060e-02f, -9.14909949e-02f, 9.17003452e-01f};

void activate(const float* x, int count, float* out, float* gradient) {
  for (int i = 0; i < count; i += kLanes) {
    const Floats value = load(x + i), distance = min(splat(kExactLimit), abs(value));
    Floats root = splat(kExactRoot[0]);
    UNROLL
    for (int term = 1; term < 6; term++) root = fma(root, distance, splat(kExactRoot[term]));
    const Floats square = mul(root, root), seventh = mul(mul(square, square), mul(square, root));
    store(out + i, fnma(mul(distance, root), seventh, max(splat(0), value)));
    if (!gradient) continue;
    // The derivative of distance × root⁸ is root⁷ times this.
    Floats factor = splat(41 * kExactRoot[0]);
    UNROLL
    for (int term = 1; term < 6; term++) factor = fma(factor, distance, splat(float(41 - 8 * term) * kExactRoot[term]));
    const Floats sign = max(splat(-1), min(splat(1), mul(value, splat(1e20f))));
    const Floats slope = fma(sign, fnma(seventh, factor, splat(0.5f)), splat(0.5f));
    store(gradient + i, mul(load(gradient + i), slope));
  }
}

// The statistics are found again, as `normalise` finds them: the token has to be read anyway.
void normalise_backward(const float* x, const float* y_gradient, int count, int width, const float* gain, float* out,
                        float* sums) {
  const float share = 1 / float(width);
  for (size_t at = 0; at < size_t(count) * width; at += width) {
    const Floats origin = splat(x[at]);
    Floats values = splat(0), squares = values, gradients = values, products = values;
    for (int i = 0; i < width; i += kLanes) {
      const Floats value = sub(load(x + at + i), origin), gradient = mul(load(y_gradient + at + i), load(gain + i));
      values = add(values, value), squares = fma(value, value, squares);
      gradients = add(gradients, gradient), products = fma(gradient, value, products);
    }
    const float mean = total(values) * share, variance = total(squares) * share - mean * mean;
    const float inverse = 1 / sqrtf(variance + kEpsilon) + 0 * variance, drift = total(gradients) * share;
    const Floats scale = splat(inverse), centre = splat(x[at] + mean);
    const Floats along = splat((total(products) * share - mean * drift) * inverse);
    for (int i = 0; i < width; i += kLanes) {
      const Floats normed = mul(sub(load(x + at + i), centre), scale), gradient = load(y_gradient + at + i);
      store(sums + i, fma(gradient, normed, load(sums + i)));
      store(sums + width + i, add(gradient, load(sums + width + i)));
      if (out) store(out + at + i, mul(fnma(normed, along, fma(gradient, load(gain + i), splat(-drift))), scale));
    }
  }
}

#ifdef __AVX2__
// Eight words each of four rows, and the same of the four rows below, become halves of eight columns.
INLINE void transpose_square(const uint8_t* from, size_t from_stride, uint8_t* to, size_t to_stride) {
  UNROLL
  for (int half = 0; half < 2; half++) {
    __m256 rows[4];
    UNROLL
    for (int i = 0; i < 4; i++) {
      auto words = [&](int row) {
        return _mm_loadu_ps(reinterpret_cast<const float*>(from + row * from_stride) + 4 * half);
      };
      rows[i] = _mm256_insertf128_ps(_mm256_castps128_ps256(words(i)), words(i + 4), 1);
    }
    const __m256 low[] = {_mm256_unpacklo_ps(rows[0], rows[1]), _mm256_unpacklo_ps(rows[2], rows[3])};
    const __m256 high[] = {_mm256_unpackhi_ps(rows[0], rows[1]), _mm256_unpackhi_ps(rows[2], rows[3])};
    auto put_column = [&](int i, __m256 x) {
      _mm256_storeu_ps(reinterpret_cast<float*>(to + (4 * half + i) * to_stride), x);
    };
    put_column(0, _mm256_shuffle_ps(low[0], low[1], 0x44)), put_column(1, _mm256_shuffle_ps(low[0], low[1], 0xee));
    put_column(2, _mm256_shuffle_ps(high[0], high[1], 0x44)), put_column(3, _mm256_shuffle_ps(high[0], high[1], 0xee));
  }
}
#else
INLINE void transpose_square(const uint8_t* from, size_t from_stride, uint8_t* to, size_t to_stride) {
  for (int i = 0; i < 64; i++) memcpy(to + i / 8 * to_stride + i % 8 * 4, from + i % 8 * from_stride + i / 8 * 4, 4);
}
#endif

void transpose(const void* source, size_t from_stride, int rows, int columns, void* target, size_t to_stride) {
  const uint8_t* from = static_cast<const uint8_t*>(source);
  uint8_t* to = static_cast<uint8_t*>(target);
  for (int row = 0; row < rows; row += 8) {
    for (int column = 0; column < columns; column += 8) {
      const uint8_t* corner = from + row * from_stride + 4 * column;
      uint8_t* out = to + column * to_stride + 4 * row;
      if (row + 8 <= rows && column + 8 <= columns) {
        transpose_square(corner, from_stride, out, to_stride);
        continue;
      }
      for (int i = 0; i < 8 && row + i < rows; i++) {
        for (int j = 0; j < 8 && column + j < columns; j++)
          memcpy(out + j * to_stride + 4 * i, corner + i * from_stride + 4 * j, 4);
      }
    }
  }
}

}  // namespace
}  // namespace shuffleformer
