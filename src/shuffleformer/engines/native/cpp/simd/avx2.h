// AVX2 with FMA. WITH_VNNI adds AVX-VNNI's dot products.
#pragma once

#include <immintrin.h>

#include "common.h"

namespace shuffleformer {
namespace {

constexpr int kLanes = 8;
using Floats = __m256;
using Words = __m256i;

INLINE Floats load(const float* at) { return _mm256_loadu_ps(at); }
INLINE void store(float* at, Floats x) { _mm256_storeu_ps(at, x); }
INLINE Floats splat(float x) { return _mm256_set1_ps(x); }
INLINE Floats add(Floats a, Floats b) { return _mm256_add_ps(a, b); }
INLINE Floats sub(Floats a, Floats b) { return _mm256_sub_ps(a, b); }
INLINE Floats mul(Floats a, Floats b) { return _mm256_mul_ps(a, b); }
INLINE Floats fnma(Floats a, Floats b, Floats c) { return _mm256_fnmadd_ps(a, b, c); }
INLINE Floats fma(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
INLINE Floats min(Floats a, Floats b) { return _mm256_min_ps(a, b); }
INLINE Floats max(Floats a, Floats b) { return _mm256_max_ps(a, b); }
INLINE Floats abs(Floats a) { return _mm256_andnot_ps(splat(-0.f), a); }
INLINE Floats max_abs(Floats a, Floats b) { return max(abs(a), abs(b)); }

INLINE float total(Floats x) {
  __m128 half = _mm_add_ps(_mm256_castps256_ps128(x), _mm256_extractf128_ps(x, 1));
  half = _mm_add_ps(half, _mm_movehl_ps(half, half));
  return _mm_cvtss_f32(_mm_add_ss(half, _mm_movehdup_ps(half)));
}

// As unsigned integers, NaN is above every magnitude.
INLINE float largest(Floats x) {
  const Words bits = _mm256_castps_si256(x);
  __m128i half = _mm_max_epu32(_mm256_castsi256_si128(bits), _mm256_extracti128_si256(bits, 1));
  half = _mm_max_epu32(half, _mm_unpackhi_epi64(half, half));
  return _mm_cvtss_f32(_mm_castsi128_ps(_mm_max_epu32(half, _mm_srli_epi64(half, 32))));
}

INLINE void prefetch(uintptr_t address) { _mm_prefetch(reinterpret_cast<const char*>(address), _MM_HINT_T1); }
INLINE void prefetch_near(uintptr_t address) { _mm_prefetch(reinterpret_cast<const char*>(address), _MM_HINT_T0); }
INLINE Words load_words(const uint8_t* at) { return _mm256_loadu_si256(reinterpret_cast<const Words*>(at)); }
INLINE void store_words(uint8_t* at, Words x) { _mm256_storeu_si256(reinterpret_cast<Words*>(at), x); }
INLINE Words splat_word(const uint8_t* at) { return _mm256_set1_epi32(read_word(at)); }

INLINE __m128i round_to_shorts(Floats x) {
  Words whole = _mm256_cvtps_epi32(x);
  return _mm_packs_epi32(_mm256_castsi256_si128(whole), _mm256_extracti128_si256(whole, 1));
}

INLINE void store_cells(uint8_t* at, Floats x) {
  const Words whole = _mm256_cvtps_epi32(x);
  _mm256_storeu_si256(reinterpret_cast<Words*>(at), _mm256_packs_epi32(whole, whole));
}

// These two shuffles are part of the load.
template <int Half>
INLINE Words load_cells(const uint8_t* at) {
  const Floats words = _mm256_loadu_ps(reinterpret_cast<const float*>(at));
  return _mm256_castps_si256(Half ? _mm256_movehdup_ps(words) : _mm256_moveldup_ps(words));
}

template <int Place>
INLINE Floats load_place(const float* at) {
  return _mm256_permute_ps(load(at), Place * 0x55);
}

// Adding 1.5 × 2²³ rounds a float into its own lowest bits.
INLINE Words round_to_words(Floats low, Floats high, Floats inverse) {
  auto rounded = [&](Floats x) { return _mm256_castps_si256(fma(x, inverse, splat(3 << 22))); };
  return _mm256_blend_epi16(rounded(low), _mm256_slli_si256(rounded(high), 2), 0b10101010);
}

struct WordSums : Unpaired {
  using Sums = Words;
  static INLINE Sums start(const uint8_t* at) { return load_words(at); }
  static INLINE Floats finish(Sums sums) { return _mm256_cvtepi32_ps(sums); }
};

// AVX-512 has the same instructions in another encoding, which lets tests run these kernels without AVX-VNNI.
#ifdef __AVX512VNNI__
#define VNNI_ENCODING ""
#define VNNI(name) _mm256_##name##_epi32
#else
#define VNNI_ENCODING "%{vex%} "
#define VNNI(name) _mm256_##name##_avx_epi32
#endif

struct Shorts : WordSums {
  static INLINE void dot(Sums& sums, Words tokens, Words weights) {
#if defined(WITH_VNNI) && defined(SUMS_IN_ASSEMBLY)
    asm volatile(VNNI_ENCODING "vpdpwssd %2, %1, %0" : "+x"(sums) : "x"(tokens), "x"(weights));
#elif defined(WITH_VNNI)
    sums = VNNI(dpwssd)(sums, tokens, weights);
#elif defined(SUMS_IN_ASSEMBLY)
    Words product;
    asm volatile("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0" : "+x"(sums), "=&x"(product) : "x"(tokens), "x"(weights));
#else
    sums = _mm256_add_epi32(sums, _mm256_madd_epi16(tokens, weights));
#endif
  }
};

#ifdef WITH_VNNI
constexpr bool kHasInt8 = true;

struct Int16 : Shorts {
  static constexpr int kBytes = 2, kZero = 0, kRows = 6;

  static INLINE void round(Floats x, uint8_t* out) {
    _mm_storeu_si128(reinterpret_cast<__m128i*>(out), round_to_shorts(x));
  }
};

struct Int8 : WordSums {
  static constexpr int kBytes = 1, kZero = 128, kRows = 6;

  static INLINE void round(Floats x, uint8_t* out) {
    __m128i shorts = round_to_shorts(x);
    _mm_storel_epi64(reinterpret_cast<__m128i*>(out), _mm_packus_epi16(shorts, shorts));
  }

  static INLINE void dot(Sums& sums, Words tokens, Words weights) {
#ifdef SUMS_IN_ASSEMBLY
    asm volatile(VNNI_ENCODING "vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(tokens), "x"(weights));
#else
    sums = VNNI(dpbusd)(sums, tokens, weights);
#endif
  }
};
#else
constexpr bool kHasInt8 = false;

// A pair takes as many instructions as its two words would, but only one of the four needs a pipe that multiplies.
struct Int16 : WordSums {
  static constexpr int kPairs = 1, kSingles = 0;
  static constexpr int kBytes = 2, kZero = 0, kRows = 4;

  static INLINE void round(Floats x, uint8_t* out) {
    _mm_storeu_si128(reinterpret_cast<__m128i*>(out), round_to_shorts(x));
  }

  // Rounds two vectors into one, in an order of its own, and adds its a0 a1 to every other lane of `products`.
  static INLINE void round_pairs(const float* x, Floats inverse, uint8_t* out, Sums& products) {
    const Words shorts = round_to_words(load(x), load(x + kLanes), inverse);
    store_words(out, shorts);
    products = _mm256_add_epi32(products, _mm256_madd_epi16(shorts, _mm256_srli_epi64(shorts, 32)));
  }

  static INLINE int32_t minus_total(Sums sums) {
    __m128i half = _mm_add_epi32(_mm256_castsi256_si128(sums), _mm256_extracti128_si256(sums, 1));
    half = _mm_add_epi32(half, _mm_unpackhi_epi64(half, half));
    return _mm_cvtsi128_si32(_mm_sub_epi32(_mm_setzero_si128(), half));
  }

  // Two words of one token, by a panel's left and right vectors for the first word, then for the second.
  static INLINE void dot_pair(Sums& left, Sums& right, const uint8_t* token, const Words (&weights)[4]) {
    Words first = splat_word(token), second = splat_word(token + 4);
#ifdef SUMS_IN_ASSEMBLY
    Words a, b;
    asm volatile(
        "vpaddw %8, %2, %4; vpaddw %6, %3, %5; vpaddw %9, %2, %2; vpaddw %7, %3, %3;"
        "vpmaddwd %4, %5, %4; vpmaddwd %2, %3, %2; vpaddd %4, %0, %0; vpaddd %2, %1, %1"
        : "+x"(left), "+x"(right), "+&x"(first), "+&x"(second), "=&x"(a), "=&x"(b)
        : "x"(weights[0]), "x"(weights[1]), "x"(weights[2]), "x"(weights[3]));
#else
    auto product = [&](int side) {
      return _mm256_madd_epi16(_mm256_add_epi16(first, weights[2 + side]), _mm256_add_epi16(second, weights[side]));
    };
    left = _mm256_add_epi32(left, product(0)), right = _mm256_add_epi32(right, product(1));
#endif
  }

  static INLINE Sums correct(Sums sums, const uint8_t* word) { return _mm256_add_epi32(sums, splat_word(word)); }
};

using Int8 = Int16;
#endif

}  // namespace
}  // namespace shuffleformer
