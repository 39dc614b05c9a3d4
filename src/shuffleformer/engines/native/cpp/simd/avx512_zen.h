// AVX-512 with VNNI, for Zen. Of its four vector pipes only two multiply, so pairs alone would leave those a third
// idle, and single words alone would leave the other two idle. One of each keeps all four busy.
#pragma once

#define WITH_VNNI
#define FOR_ZEN
#include "avx512.h"

namespace shuffleformer {
namespace {

struct Int16 : Shorts {
  static constexpr int kPairs = 1, kSingles = 1;
  static constexpr int kBytes = 2, kZero = 0;

  static INLINE void round(Floats x, uint8_t* out) {
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(out), _mm512_cvtepi32_epi16(_mm512_cvtps_epi32(x)));
  }

  // Rounds two vectors into one, in an order of its own, and adds its a0 a1 to every other lane of `products`.
  static INLINE void round_pairs(const float* x, Floats inverse, uint8_t* out, Sums& products) {
    const Words shorts = Interleaved<2, 0>::words_of(x, inverse);
    _mm512_storeu_si512(out, shorts);
    products = _mm512_add_epi32(products, _mm512_madd_epi16(shorts, _mm512_srli_epi64(shorts, 32)));
  }

  static INLINE int32_t minus_total(Sums sums) {
    __m256i half = _mm256_add_epi32(_mm512_castsi512_si256(sums), _mm512_extracti64x4_epi64(sums, 1));
    __m128i quarter = _mm_add_epi32(_mm256_castsi256_si128(half), _mm256_extracti128_si256(half, 1));
    quarter = _mm_add_epi32(quarter, _mm_unpackhi_epi64(quarter, quarter));
    return _mm_cvtsi128_si32(_mm_sub_epi32(_mm_setzero_si128(), quarter));
  }

  // Two words of one token, by a panel's left and right vectors for the first word, then for the second.
  static INLINE void dot_pair(Sums& left, Sums& right, const uint8_t* token, const Words (&weights)[4]) {
    Words first = splat_word(token), second = splat_word(token + 4);
#ifdef SUMS_IN_ASSEMBLY
    Words a, b;
    asm volatile(
        "vpaddw %8, %2, %4; vpaddw %6, %3, %5; vpaddw %9, %2, %2; vpaddw %7, %3, %3;"
        "vpdpwssd %4, %5, %0; vpdpwssd %2, %3, %1"
        : "+v"(left), "+v"(right), "+&v"(first), "+&v"(second), "=&v"(a), "=&v"(b)
        : "v"(weights[0]), "v"(weights[1]), "v"(weights[2]), "v"(weights[3]));
#else
    left = _mm512_dpwssd_epi32(left, _mm512_add_epi16(first, weights[2]), _mm512_add_epi16(second, weights[0]));
    right = _mm512_dpwssd_epi32(right, _mm512_add_epi16(first, weights[3]), _mm512_add_epi16(second, weights[1]));
#endif
  }

  static INLINE Sums correct(Sums sums, const uint8_t* word) { return _mm512_add_epi32(sums, splat_word(word)); }
};

}  // namespace
}  // namespace shuffleformer
