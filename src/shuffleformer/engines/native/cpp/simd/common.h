// Each header in this folder gives the kernels the same small vocabulary:
//
//   Floats, kLanes   a vector, with load, store, splat, add, sub, mul, fma, min, max, abs, max_abs and total
//   fnma(a, b, c)    c - a b
//   largest          of a vector of magnitudes; NaN if any of them is
//   Words            a vector of 32-bit words, each holding two 16-bit or four 8-bit integers
//   Shorts           plain products of 16-bit integers, for the mixer
//   store_cells      rounds every four floats to two words of them, and writes those twice
//   load_cells<H>    word H of every such two, in all four places
//   load_place<P>    float P of every four, in all four places
//   round_to_words   two vectors times a third, as the low and the high 16 bits of each word
//   Int16, Int8      how to round floats to such integers, and how to multiply and sum them
//
// All of it has internal linkage, and kernels use no template of the standard library. Otherwise the linker could
// hand one instruction set's copy of a function to a processor that lacks it.
#pragma once

#include <math.h>
#include <string.h>

#include "../kernels.h"

#if defined(__GNUC__) || defined(__clang__)
#define INLINE inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 32")
#else
#define INLINE __forceinline
#define UNROLL
#endif

// GCC copies a tile's sums from register to register around the intrinsics, and then runs out of registers.
// The statements are volatile to keep them in their order.
#if defined(__GNUC__) && !defined(__clang__)
#define SUMS_IN_ASSEMBLY
#endif

namespace shuffleformer {
namespace {

// Defaults for Int16 and Int8. One step of a product takes `kPairs` pairs of words and `kSingles` single ones, up to
// four.
//
// A pair trades half of its multiplications for additions, which more of a core's pipes can do (Winograd, 1968):
//
//   a0 w0 + a1 w1 = (a0 + w1) (a1 + w0) - a0 a1 - w0 w1
//
// The last two terms are summed once for a token and once for an output. The result is exact: integers have 15 bits
// so that their sums fit 16, and whatever wraps around in 32 bits on the way cancels.
struct Unpaired {
  static constexpr int kPairs = 0, kSingles = 2;
  // A tile is `kRows` tokens by two vectors of outputs. Unless this is zero, it can also be this many by three.
  static constexpr int kWideRows = 0;
  // Whether `round_words` fills a whole vector at once, each word from the same lane of neighbouring vectors.
  static constexpr bool kInterleaves = false;
  // Whether 16 bits are multiplied as two bytes, which `round_digits` writes.
  static constexpr bool kDigits = false;
  static constexpr int kGroup = kAlign;  // features that are multiplied at once
};

// How many of a row's first words are multiplied in pairs. Beside single words, they fill whole vectors.
template <class Integers>
constexpr int paired_words(int words) {
  if (Integers::kSingles == 0) return words;
  return words / (kAlign / 2 * (2 * Integers::kPairs + Integers::kSingles)) * kAlign * Integers::kPairs;
}

// Ends a run of such statements. Without it, GCC keeps a second copy of each sum for the code that follows.
template <class Sums>
INLINE void settle([[maybe_unused]] Sums& sums) {
#if defined(SUMS_IN_ASSEMBLY) && defined(__AVX2__)
  if constexpr (sizeof sums >= 32) asm volatile("" : "+v"(sums));
#endif
}

// The same address, but the compiler reads it again.
INLINE const uint8_t* unrecognised(const uint8_t* at) {
#if defined(__GNUC__) || defined(__clang__)
  asm volatile("" : "+r"(at));
#endif
  return at;
}

INLINE int32_t read_word(const uint8_t* at) {
  int32_t word;
  memcpy(&word, at, sizeof word);
  return word;
}

}  // namespace
}  // namespace shuffleformer
