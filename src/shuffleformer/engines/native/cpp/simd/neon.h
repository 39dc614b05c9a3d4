// 64-bit Arm. WITH_DOTPROD adds Armv8.2's 8-bit dot product.
#pragma once

#include <arm_neon.h>

#include "common.h"

namespace shuffleformer {
namespace {

constexpr int kLanes = 4;
using Floats = float32x4_t;
using Words = int32x4_t;

INLINE Floats load(const float* at) { return vld1q_f32(at); }
INLINE void store(float* at, Floats x) { vst1q_f32(at, x); }
INLINE Floats splat(float x) { return vdupq_n_f32(x); }
INLINE Floats add(Floats a, Floats b) { return vaddq_f32(a, b); }
INLINE Floats sub(Floats a, Floats b) { return vsubq_f32(a, b); }
INLINE Floats mul(Floats a, Floats b) { return vmulq_f32(a, b); }
INLINE Floats fnma(Floats a, Floats b, Floats c) { return vfmsq_f32(c, a, b); }
INLINE Floats fma(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }
INLINE Floats min(Floats a, Floats b) { return vminq_f32(a, b); }
INLINE Floats max(Floats a, Floats b) { return vmaxq_f32(a, b); }
INLINE Floats abs(Floats a) { return vabsq_f32(a); }
INLINE Floats max_abs(Floats a, Floats b) { return max(abs(a), abs(b)); }
INLINE float total(Floats x) { return vaddvq_f32(x); }
INLINE float largest(Floats x) { return vmaxvq_f32(x); }

INLINE void prefetch([[maybe_unused]] uintptr_t address) {
#if defined(__GNUC__) || defined(__clang__)
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
#endif
}

INLINE void prefetch_near(uintptr_t) {}
INLINE Words load_words(const uint8_t* at) { return vreinterpretq_s32_u8(vld1q_u8(at)); }
INLINE void store_words(uint8_t* at, Words x) { vst1q_u8(at, vreinterpretq_u8_s32(x)); }
INLINE Words splat_word(const uint8_t* at) { return vdupq_n_s32(read_word(at)); }
INLINE int16x4_t round_to_shorts(Floats x) { return vqmovn_s32(vcvtnq_s32_f32(x)); }

INLINE void store_cells(uint8_t* at, Floats x) {
  const int16x4_t shorts = round_to_shorts(x);
  vst1q_u8(at, vreinterpretq_u8_s16(vcombine_s16(shorts, shorts)));
}

template <int Half>
INLINE Words load_cells(const uint8_t* at) {
  return splat_word(at + 4 * Half);
}

template <int Place>
INLINE Floats load_place(const float* at) {
  return splat(at[Place]);
}

INLINE Words round_to_words(Floats low, Floats high, Floats inverse) {
  auto rounded = [&](Floats x) { return vreinterpretq_s16_s32(vcvtnq_s32_f32(mul(x, inverse))); };
  return vreinterpretq_s32_s16(vtrn1q_s16(rounded(low), rounded(high)));
}

struct Int16 : Unpaired {
  static constexpr int kBytes = 2, kZero = 0, kRows = 6;

  // No instruction adds neighbouring products, so each output keeps two sums until the end.
  struct Sums {
    Words low, high;
  };

  static INLINE void round(Floats x, uint8_t* out) { vst1_u8(out, vreinterpret_u8_s16(round_to_shorts(x))); }

  static INLINE Sums start(const uint8_t* at) {
    return {vzip1q_s32(load_words(at), vdupq_n_s32(0)), vzip2q_s32(load_words(at), vdupq_n_s32(0))};
  }

  static INLINE void dot(Sums& sums, Words tokens, Words weights) {
    int16x8_t a = vreinterpretq_s16_s32(tokens), b = vreinterpretq_s16_s32(weights);
    sums.low = vmlal_s16(sums.low, vget_low_s16(a), vget_low_s16(b));
    sums.high = vmlal_high_s16(sums.high, a, b);
  }

  static INLINE Floats finish(Sums sums) { return vcvtq_f32_s32(vpaddq_s32(sums.low, sums.high)); }
};

using Shorts = Int16;

#ifdef WITH_DOTPROD
constexpr bool kHasInt8 = true;

struct Int8 : Unpaired {
  static constexpr int kBytes = 1, kZero = 0, kRows = 12;
  using Sums = Words;

  static INLINE void round(Floats x, uint8_t* out) {
    int16x4_t shorts = round_to_shorts(x);
    int32_t word = vget_lane_s32(vreinterpret_s32_s8(vqmovn_s16(vcombine_s16(shorts, shorts))), 0);
    memcpy(out, &word, sizeof word);
  }

  static INLINE Sums start(const uint8_t* at) { return load_words(at); }

  static INLINE void dot(Sums& sums, Words tokens, Words weights) {
    sums = vdotq_s32(sums, vreinterpretq_s8_s32(tokens), vreinterpretq_s8_s32(weights));
  }

  static INLINE Floats finish(Sums sums) { return vcvtq_f32_s32(sums); }
};
#else
constexpr bool kHasInt8 = false;
using Int8 = Int16;
#endif

}  // namespace
}  // namespace shuffleformer
