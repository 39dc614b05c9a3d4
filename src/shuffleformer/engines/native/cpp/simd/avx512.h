// AVX-512 F, BW, DQ and VL. WITH_VNNI adds its dot products, FOR_ZEN leaves Int16 to avx512_zen.h, and FOR_AMX
// leaves both precisions to amx.h.
#pragma once

// GCC 12 takes the intrinsics' own undefined vectors for mistakes.
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#include <immintrin.h>
#pragma GCC diagnostic pop
#else
#include <immintrin.h>
#endif

#include "common.h"

namespace shuffleformer {
namespace {

constexpr int kLanes = 16;
using Floats = __m512;
using Words = __m512i;

INLINE Floats load(const float* at) { return _mm512_loadu_ps(at); }
INLINE void store(float* at, Floats x) { _mm512_storeu_ps(at, x); }
INLINE Floats splat(float x) { return _mm512_set1_ps(x); }
INLINE Floats add(Floats a, Floats b) { return _mm512_add_ps(a, b); }
INLINE Floats sub(Floats a, Floats b) { return _mm512_sub_ps(a, b); }
INLINE Floats mul(Floats a, Floats b) { return _mm512_mul_ps(a, b); }
INLINE Floats fnma(Floats a, Floats b, Floats c) { return _mm512_fnmadd_ps(a, b, c); }
INLINE Floats fma(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
INLINE Floats min(Floats a, Floats b) { return _mm512_min_ps(a, b); }
INLINE Floats max(Floats a, Floats b) { return _mm512_max_ps(a, b); }
INLINE Floats abs(Floats a) { return _mm512_abs_ps(a); }
INLINE Floats max_abs(Floats a, Floats b) { return _mm512_range_ps(a, b, 0b1011); }
INLINE float total(Floats x) { return _mm512_reduce_add_ps(x); }

// As unsigned integers, NaN is above every magnitude.
INLINE float largest(Floats x) {
  const uint32_t bits = _mm512_reduce_max_epu32(_mm512_castps_si512(x));
  return _mm_cvtss_f32(_mm_castsi128_ps(_mm_cvtsi32_si128(int(bits))));
}

// 32 floats, looked up by the lowest bits of each lane.
#define HAS_LOOKUP
INLINE Floats look_up(const float* table, Floats indices) {
  return _mm512_permutex2var_ps(load(table), _mm512_castps_si512(indices), load(table + kLanes));
}

// Between -limit and limit.
INLINE Floats clamp(Floats x, Floats limit) { return _mm512_range_ps(x, limit, 0b0010); }

INLINE void prefetch(uintptr_t address) { _mm_prefetch(reinterpret_cast<const char*>(address), _MM_HINT_T1); }
INLINE void prefetch_near(uintptr_t address) { _mm_prefetch(reinterpret_cast<const char*>(address), _MM_HINT_T0); }
INLINE Words load_words(const uint8_t* at) { return _mm512_loadu_si512(at); }
INLINE void store_words(uint8_t* at, Words x) { _mm512_storeu_si512(at, x); }
INLINE Words splat_word(const uint8_t* at) { return _mm512_set1_epi32(read_word(at)); }

INLINE void store_cells(uint8_t* at, Floats x) {
  const Words whole = _mm512_cvtps_epi32(x);
  _mm512_storeu_si512(at, _mm512_packs_epi32(whole, whole));
}

// These two shuffles are part of the load.
template <int Half>
INLINE Words load_cells(const uint8_t* at) {
  const Floats words = _mm512_loadu_ps(at);
  return _mm512_castps_si512(Half ? _mm512_movehdup_ps(words) : _mm512_moveldup_ps(words));
}

template <int Place>
INLINE Floats load_place(const float* at) {
  const Floats x = load(at);
  return _mm512_shuffle_ps(x, x, Place * 0x55);
}

// Adding 1.5 × 2²³ rounds a float into its own lowest bits.
INLINE Words round_to_words(Floats low, Floats high, Floats inverse) {
  auto rounded = [&](Floats x) { return _mm512_castps_si512(fma(x, inverse, splat(3 << 22))); };
  return _mm512_mask_blend_epi16(0xaaaaaaaa, rounded(low), _mm512_slli_epi32(rounded(high), 16));
}

struct WordSums : Unpaired {
#ifdef FOR_ZEN
  static constexpr int kRows = 7;  // it multiplies one vector a cycle, so a low tile's extra loads cost nothing
#else
  static constexpr int kRows = 14, kWideRows = 7, kSingles = 4;
#endif
  using Sums = Words;
  static INLINE Sums start(const uint8_t* at) { return load_words(at); }
  static INLINE Floats finish(Sums sums) { return _mm512_cvtepi32_ps(sums); }
};

struct Shorts : WordSums {
  static INLINE void dot(Sums& sums, Words tokens, Words weights) {
#if defined(WITH_VNNI) && defined(SUMS_IN_ASSEMBLY)
    asm volatile("vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(tokens), "v"(weights));
#elif defined(WITH_VNNI)
    sums = _mm512_dpwssd_epi32(sums, tokens, weights);
#elif defined(SUMS_IN_ASSEMBLY)
    Words product;
    asm volatile("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0" : "+v"(sums), "=&v"(product) : "v"(tokens), "v"(weights));
#else
    sums = _mm512_add_epi32(sums, _mm512_madd_epi16(tokens, weights));
#endif
  }
};

// Integers that are rounded a whole vector of words at a time.
template <int Bytes, int Zero>
struct Interleaved : Shorts {
  static constexpr int kBytes = Bytes, kZero = Zero;
  static constexpr bool kInterleaves = true;

  // Adding 1.5 × 2²³ rounds a float into its own lowest bits, from where one instruction moves it into its word.
  static INLINE Words words_of(const float* x, Floats inverse) {
    auto rounded = [&](int i) {
      return _mm512_castps_si512(fma(load(x + i * kLanes), inverse, splat((3 << 22) + Zero)));
    };
    constexpr uint64_t kFirst = 0x1111111111111111 * ((1 << Bytes) - 1);
    Words words = rounded(0), next = rounded(1);
    words = _mm512_mask_alignr_epi8(words, kFirst << Bytes, next, next, 16 - Bytes);
    if constexpr (Bytes == 1) {
      next = rounded(2), words = _mm512_mask_alignr_epi8(words, kFirst << 2, next, next, 14);
      next = rounded(3), words = _mm512_mask_alignr_epi8(words, kFirst << 3, next, next, 13);
    }
    return words;
  }

  static INLINE void round_words(const float* x, Floats inverse, uint8_t* out) {
    _mm512_storeu_si512(out, words_of(x, inverse));
  }
};

#if !defined(FOR_ZEN) && !defined(FOR_AMX)
struct Int16 : Interleaved<2, 0> {
  static INLINE void round(Floats x, uint8_t* out) {
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(out), _mm512_cvtepi32_epi16(_mm512_cvtps_epi32(x)));
  }
};
#endif

#if defined(WITH_VNNI) && !defined(FOR_AMX)
constexpr bool kHasInt8 = true;

struct Int8 : Interleaved<1, 128> {
  static INLINE void round(Floats x, uint8_t* out) {
    _mm_storeu_si128(reinterpret_cast<__m128i*>(out), _mm512_cvtepi32_epi8(_mm512_cvtps_epi32(x)));
  }

  static INLINE void dot(Sums& sums, Words tokens, Words weights) {
#ifdef SUMS_IN_ASSEMBLY
    asm volatile("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(tokens), "v"(weights));
#else
    sums = _mm512_dpbusd_epi32(sums, tokens, weights);
#endif
  }
};
#elif !defined(FOR_AMX)
constexpr bool kHasInt8 = false;
using Int8 = Int16;
#endif

}  // namespace
}  // namespace shuffleformer
