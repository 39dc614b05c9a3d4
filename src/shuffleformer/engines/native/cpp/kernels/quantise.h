// From floats to integers, one row at a time. Tokens and weights go through the same functions.
#pragma once

namespace shuffleformer {
namespace {

// By Cauchy-Schwarz, rows of this length cannot overflow a 32-bit sum: it is sqrt(2^31), less room for rounding.
constexpr float kLength = 46300;
// Keeps a row of zeros from dividing by zero, and the product of two steps from being subnormal.
constexpr float kLeastStep = 1e-18f;

template <class Integers>
INLINE void round_row(const float* x, int depth, Floats inverse, uint8_t* out) {
  int i = 0;
  if constexpr (Integers::kPairs) {
    typename Integers::Sums products{};
    for (const int paired = 2 * paired_words<Integers>(depth / 2); i < paired; i += 2 * kLanes) {
      Integers::round_pairs(x + i, inverse, out + 2 * i, products);
    }
    const int32_t correction = Integers::minus_total(products);
    memcpy(out + 2 * depth, &correction, sizeof correction);
  }
  if constexpr (Integers::kInterleaves) {
    for (constexpr int kCount = 4 / Integers::kBytes * kLanes; i + kCount <= depth; i += kCount) {
      Integers::round_words(x + i, inverse, out + i * Integers::kBytes);
    }
  }
  for (; i < depth; i += kLanes) {
    Integers::round(fma(load(x + i), inverse, splat(Integers::kZero)), out + i * Integers::kBytes);
  }
}

// Balances `Size` × kAlign features, and applies Hadamard's matrix across them. That leaves products as they
// are, because weights get the same, but spreads each large feature over `Size` smaller ones.
template <int Size>
INLINE void rotate(float* x, const float* balance, Floats& peak, Floats& sum) {
  for (int lane = 0; lane < kAlign; lane += kLanes) {
    Floats values[Size];
    UNROLL
    for (int i = 0; i < Size; i += 2) {
      const int at = i * kAlign + lane;
      const Floats first = values[i] = mul(load(x + at), load(balance + at));
      if constexpr (Size > 1) {
        const Floats second = load(x + at + kAlign), factor = load(balance + at + kAlign);
        values[i] = fma(second, factor, first), values[i + 1] = fnma(second, factor, first);
      }
    }
    UNROLL
    for (int bit = 1; bit < 4; bit++) {
      UNROLL
      for (int i = 0; i < Size; i++) {
        int partner = i | 1 << bit;
        if (partner == i || partner >= Size) continue;
        Floats first = values[i];
        values[i] = add(first, values[partner]), values[partner] = sub(first, values[partner]);
      }
    }
    UNROLL
    for (int i = 0; i < Size; i++) store(x + i * kAlign + lane, values[i]);
    sum = add(sum, values[0]);
    UNROLL
    for (int half = Size / 2; half > 0; half /= 2) {
      UNROLL
      for (int i = 0; i < half; i++) values[i] = max_abs(values[i], values[i + half]);
    }
    peak = max_abs(peak, values[0]);
  }
}

// The largest rotations that fit, then ones half as large, and so on.
template <int Size>
INLINE void rotate_row(float* x, const float* balance, int depth, Floats& peak, Floats& sum) {
  int i = 0;
  for (; i + Size * kAlign <= depth; i += Size * kAlign) rotate<Size>(x + i, balance + i, peak, sum);
  if constexpr (Size > 1) rotate_row<Size / 2>(x + i, balance + i, depth - i, peak, sum);
}

// Each lane's share of a row. 8 bits need no squares, and have a peak of NaN instead if the row is not finite.
struct Extent {
  Floats peak, squares;
};

// Adding zero times a sum makes a value NaN if that sum is not finite.
template <class Integers>
INLINE Extent measure_row(float* x, int depth, [[maybe_unused]] const float* balance) {
  Floats sum = splat(0), peak = splat(0);
  if constexpr (Integers::kBytes == 1) {
    rotate_row<kMostRotated>(x, balance, depth, peak, sum);
    return {fma(sum, splat(0), peak), splat(0)};
  } else {
    Floats sums[4] = {sum, sum, sum, sum};  // one would keep the pipes waiting
    int i = 0;
    for (; i + 4 * kLanes <= depth; i += 4 * kLanes) {
      Floats values[4];
      UNROLL
      for (int j = 0; j < 4; j++) values[j] = load(x + i + j * kLanes), sums[j] = fma(values[j], values[j], sums[j]);
      peak = max(peak, max(max_abs(values[0], values[1]), max_abs(values[2], values[3])));
    }
    for (; i < depth; i += kLanes) sums[0] = fma(load(x + i), load(x + i), sums[0]), peak = max_abs(peak, load(x + i));
    return {peak, add(add(sums[0], sums[1]), add(sums[2], sums[3]))};
  }
}

template <class Integers>
INLINE float step_of_shorts(float peak, float squares) {
  const float by_length = sqrtf(squares) * (1 / kLength), by_peak = peak * (1.f / (Integers::kPairs ? 16383 : 32767));
  return (by_peak > by_length ? by_peak : by_length) + (kLeastStep + 0 * by_length);
}

template <class Integers>
INLINE float step_of(const Extent& extent) {
  if constexpr (Integers::kBytes == 1) return largest(extent.peak) * (1.f / 127) + kLeastStep;
  // The digits' sums are kept apart, so no length can overflow them.
  if constexpr (Integers::kDigits)
    return largest(extent.peak) * (1.f / (127 * 257)) + (kLeastStep + 0 * total(extent.squares));
  return step_of_shorts<Integers>(largest(extent.peak), total(extent.squares));
}

// A step is a long chain of shuffles, sums and roots, so those of all the rows go side by side.
template <class Integers>
void quantise(float* x, size_t stride, int count, int depth, const float* balance, Rows out) {
  Extent extents[kTogether];
  float inverses[kTogether];
  for (int row = 0; row < count; row++) extents[row] = measure_row<Integers>(x + row * stride, depth, balance);
  for (int row = 0; row < count; row++) inverses[row] = 1 / (out.steps[row] = step_of<Integers>(extents[row]));
  for (int row = 0; row < count; row++) {
    uint8_t* values = out.values + row * kRowBytes;
    if constexpr (Integers::kDigits) {
      Integers::round_digits(x + row * stride, depth, splat(inverses[row]), values);
    } else {
      round_row<Integers>(x + row * stride, depth, splat(inverses[row]), values);
    }
  }
}

}  // namespace
}  // namespace shuffleformer
