// AVX-512 with Intel's tile registers, which multiply signed bytes. kernels/multiply_amx.h has their products.
#pragma once

#define WITH_VNNI
#define FOR_AMX
#include "avx512.h"

namespace shuffleformer {
namespace {

struct TileBytes : Unpaired {
  static constexpr int kRows = 16, kZero = 0, kGroup = 64;
  static constexpr bool kInterleaves = true;

  static INLINE void store_bytes(Words x, uint8_t* out) {
    _mm_storeu_si128(reinterpret_cast<__m128i*>(out), _mm512_cvtepi32_epi8(x));
  }
};

constexpr bool kHasInt8 = true;

struct Int8 : TileBytes {
  static constexpr int kBytes = 1;

  static INLINE void round_words(const float* x, Floats inverse, uint8_t* out) {
    Interleaved<1, 0>::round_words(x, inverse, out);
  }
  static INLINE void round(Floats x, uint8_t* out) { store_bytes(_mm512_cvtps_epi32(x), out); }
};

// An integer is two signed digits, 256 × high + low. A group of features has all its high digits, then all its low
// ones.
struct Int16 : TileBytes {
  static constexpr int kBytes = 2;
  static constexpr bool kDigits = true;

  // Adding 128 makes the upper byte the high digit, and flips the low one's sign bit.
  static INLINE void round_digits(const float* x, int depth, Floats inverse, uint8_t* out) {
    constexpr uint64_t kEven = 0x5555555555555555;
    int i = 0;
    for (; i + kGroup <= depth; i += kGroup, out += 2 * kGroup) {
      const Words first = Interleaved<2, 128>::words_of(x + i, inverse);
      const Words second = Interleaved<2, 128>::words_of(x + i + 2 * kLanes, inverse);
      const Words low = _mm512_mask_alignr_epi8(first, ~kEven, second, second, 15);
      _mm512_storeu_si512(out, _mm512_mask_alignr_epi8(second, kEven, first, first, 1));
      _mm512_storeu_si512(out + kGroup, _mm512_xor_si512(low, _mm512_set1_epi8(-128)));
    }
    for (; i < depth; i += kLanes, out += kLanes) {
      const Words whole = _mm512_cvtps_epi32(mul(load(x + i), inverse));
      store_bytes(_mm512_srai_epi32(_mm512_add_epi32(whole, _mm512_set1_epi32(128)), 8), out);
      store_bytes(whole, out + kGroup);
    }
  }
};

}  // namespace
}  // namespace shuffleformer
