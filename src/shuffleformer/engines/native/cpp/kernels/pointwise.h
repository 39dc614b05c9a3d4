// Norms, ReLU and blending.
#pragma once

namespace shuffleformer {
namespace {

constexpr float kEpsilon = 1e-5f;

INLINE void put(float* out, Floats x) { store(out, x); }
INLINE void put(uint8_t* out, Floats x) { store_cells(out, x); }

// Each step waits for the sum before it, so several tokens go together.
template <int Tokens, class Out>
void normalise(const float* x, int count, int width, const float* gain, const float* shift, Out* out) {
  constexpr int kEach = sizeof(float) / sizeof(Out);
  const float share = 1 / float(width);
  for (; count >= Tokens; count -= Tokens, x += Tokens * width, out += Tokens * width * kEach) {
    // Both sums are taken around a token's first value. That is within √width deviations of its mean, so little
    // cancels.
    Floats origins[Tokens], sums[Tokens], squares[Tokens];
    UNROLL
    for (int token = 0; token < Tokens; token++)
      origins[token] = splat(x[token * width]), sums[token] = squares[token] = splat(0);
    for (int i = 0; i < width; i += kLanes) {
      UNROLL
      for (int token = 0; token < Tokens; token++) {
        const Floats value = sub(load(x + token * width + i), origins[token]);
        sums[token] = add(sums[token], value), squares[token] = fma(value, value, squares[token]);
      }
    }
    Floats inverses[Tokens], offsets[Tokens];
    UNROLL
    for (int token = 0; token < Tokens; token++) {
      const float mean = total(sums[token]) * share, variance = total(squares[token]) * share - mean * mean;
      const float inverse = 1 / sqrtf(variance + kEpsilon) + 0 * variance;  // NaN, not zero, after an overflow
      inverses[token] = splat(inverse), offsets[token] = splat(-(x[token * width] + mean) * inverse);
    }
    for (int i = 0; i < width; i += kLanes) {
      const Floats gains = gain ? load(gain + i) : splat(1), shifts = gain ? load(shift + i) : splat(0);
      UNROLL
      for (int token = 0; token < Tokens; token++) {
        Floats normed = fma(load(x + token * width + i), inverses[token], offsets[token]);
        put(out + (token * width + i) * kEach, gain ? fma(normed, gains, shifts) : normed);
      }
    }
  }
  if constexpr (Tokens > 1) normalise<Tokens / 2>(x, count, width, gain, shift, out);
}

void relu(float* x, int count) {
  for (int i = 0; i < count; i += kLanes) store(x + i, max(splat(0), load(x + i)));
}

void blend(const float* a, const float* b, float share, size_t count, float* out, bool adding) {
  size_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    Floats y = fma(sub(load(b + i), load(a + i)), splat(share), load(a + i));
    store(out + i, adding ? add(y, load(out + i)) : y);
  }
  for (; i < count; i++) out[i] = a[i] + share * (b[i] - a[i]) + (adding ? out[i] : 0);
}

}  // namespace
}  // namespace shuffleformer
