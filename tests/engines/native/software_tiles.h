// AMX's instructions in software, for tiles of 16 rows by 64 bytes. Included ahead of the `amx` kernels, they let a
// processor without AMX test those, and let the sanitizers see what the tiles read and write.
#pragma once

// GCC 12 takes the intrinsics' own undefined vectors for mistakes.
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif

#include <immintrin.h>
#include <stdint.h>
#include <string.h>

namespace {

thread_local __m512i software_tiles[8][16];

void load_tile(int tile, const void* from, size_t stride) {
  for (int row = 0; row < 16; row++)
    memcpy(&software_tiles[tile][row], static_cast<const char*>(from) + row * stride, 64);
}

void store_tile(int tile, void* to, size_t stride) {
  for (int row = 0; row < 16; row++) memcpy(static_cast<char*>(to) + row * stride, &software_tiles[tile][row], 64);
}

// Each sum gains the products of four signed bytes from every word of its row with four from its column.
__attribute__((no_sanitize("address", "thread", "undefined"))) void multiply_tiles(int sums, int left, int right) {
  auto even = [](__m512i bytes) { return _mm512_srai_epi16(_mm512_slli_epi16(bytes, 8), 8); };
  auto odd = [](__m512i bytes) { return _mm512_srai_epi16(bytes, 8); };
  for (int row = 0; row < 16; row++) {
    __m512i& sum = software_tiles[sums][row];
    for (int word = 0; word < 16; word++) {
      const __m512i a = _mm512_permutexvar_epi32(_mm512_set1_epi32(word), software_tiles[left][row]);
      const __m512i b = software_tiles[right][word];
      sum = _mm512_dpwssd_epi32(_mm512_dpwssd_epi32(sum, even(a), even(b)), odd(a), odd(b));
    }
  }
}

}  // namespace

#undef _tile_zero
#undef _tile_loadd
#undef _tile_stream_loadd
#undef _tile_stored
#undef _tile_dpbssd
#define _tile_loadconfig(shapes) static_cast<void>(shapes)
#define _tile_release() memset(software_tiles, 0x55, sizeof software_tiles)
#define _tile_zero(tile) memset(software_tiles[tile], 0, sizeof software_tiles[tile])
#define _tile_loadd load_tile
#define _tile_stream_loadd load_tile
#define _tile_stored store_tile
#define _tile_dpbssd multiply_tiles
