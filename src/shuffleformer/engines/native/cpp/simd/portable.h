// Plain C++: the oracle for the other instruction sets, and what runs on any other processor.
#pragma once

#include "common.h"

// These sums do not stay in registers anyway, and unrolled they take longest of all to compile.
#undef UNROLL
#define UNROLL

namespace shuffleformer {
namespace {

constexpr int kLanes = 4;
constexpr bool kHasInt8 = true;

struct Floats {
  float lane[kLanes];
};

struct Words {
  uint8_t bytes[4 * kLanes];
};

template <class Function>
INLINE Floats each(Function value) {
  return {{value(0), value(1), value(2), value(3)}};
}

// clang-format off
INLINE Floats load(const float* at) { return each([&](int i) { return at[i]; }); }
INLINE Floats splat(float x) { return {{x, x, x, x}}; }
INLINE Floats add(Floats a, Floats b) { return each([&](int i) { return a.lane[i] + b.lane[i]; }); }
INLINE Floats sub(Floats a, Floats b) { return each([&](int i) { return a.lane[i] - b.lane[i]; }); }
INLINE Floats mul(Floats a, Floats b) { return each([&](int i) { return a.lane[i] * b.lane[i]; }); }
INLINE Floats min(Floats a, Floats b) { return each([&](int i) { return (a.lane[i] < b.lane[i] ? a : b).lane[i]; }); }
INLINE Floats max(Floats a, Floats b) { return each([&](int i) { return (a.lane[i] > b.lane[i] ? a : b).lane[i]; }); }
INLINE Floats abs(Floats a) { return each([&](int i) { return fabsf(a.lane[i]); }); }
// clang-format on
INLINE Floats fma(Floats a, Floats b, Floats c) { return add(mul(a, b), c); }
INLINE Floats fnma(Floats a, Floats b, Floats c) { return sub(c, mul(a, b)); }
INLINE Floats max_abs(Floats a, Floats b) { return max(abs(a), abs(b)); }
INLINE void store(float* at, Floats x) { memcpy(at, x.lane, sizeof x); }
INLINE float total(Floats x) { return (x.lane[0] + x.lane[1]) + (x.lane[2] + x.lane[3]); }

INLINE float largest(Floats x) {
  const float sum = total(x);
  return sum != sum ? sum : fmaxf(fmaxf(x.lane[0], x.lane[1]), fmaxf(x.lane[2], x.lane[3]));
}

INLINE void prefetch(uintptr_t) {}

INLINE void prefetch_near(uintptr_t) {}
INLINE Words load_words(const uint8_t* at) {
  Words words;
  memcpy(&words, at, sizeof words);
  return words;
}

INLINE void store_words(uint8_t* at, Words x) { memcpy(at, &x, sizeof x); }

INLINE Words splat_word(const uint8_t* at) {
  Words words;
  for (int i = 0; i < kLanes; i++) memcpy(words.bytes + 4 * i, at, 4);
  return words;
}

template <class Integer>
struct Plain : Unpaired {
  static constexpr int kBytes = sizeof(Integer), kZero = 0, kRows = 2, kPerWord = 4 / kBytes;

  struct Sums {
    int32_t lane[kLanes];
  };

  static INLINE void round(Floats x, uint8_t* out) {
    for (int i = 0; i < kLanes; i++) {
      Integer value = fabsf(x.lane[i]) < 32768 ? Integer(x.lane[i] + copysignf(0.5f, x.lane[i])) : Integer(0);
      memcpy(out + i * kBytes, &value, kBytes);
    }
  }

  static INLINE Sums start(const uint8_t* at) {
    Sums sums;
    memcpy(&sums, at, sizeof sums);
    return sums;
  }

  static INLINE void dot(Sums& sums, Words tokens, Words weights) {
    Integer a[kLanes * kPerWord], b[kLanes * kPerWord];
    memcpy(a, &tokens, sizeof a);
    memcpy(b, &weights, sizeof b);
    for (int i = 0; i < kLanes * kPerWord; i++) sums.lane[i / kPerWord] += a[i] * b[i];
  }

  static INLINE Floats finish(Sums sums) {
    return each([&](int i) { return float(sums.lane[i]); });
  }
};

using Int16 = Plain<int16_t>;
using Int8 = Plain<int8_t>;
using Shorts = Int16;

INLINE void store_cells(uint8_t* at, Floats x) { Int16::round(x, at), Int16::round(x, at + 8); }

template <int Half>
INLINE Words load_cells(const uint8_t* at) {
  return splat_word(at + 4 * Half);
}

template <int Place>
INLINE Floats load_place(const float* at) {
  return splat(at[Place]);
}

INLINE Words round_to_words(Floats low, Floats high, Floats inverse) {
  uint8_t shorts[2][2 * kLanes];
  Int16::round(mul(low, inverse), shorts[0]), Int16::round(mul(high, inverse), shorts[1]);
  Words words;
  for (int i = 0; i < 2 * kLanes; i++) memcpy(words.bytes + 2 * i, shorts[i % 2] + i / 2 * 2, 2);
  return words;
}

}  // namespace
}  // namespace shuffleformer
