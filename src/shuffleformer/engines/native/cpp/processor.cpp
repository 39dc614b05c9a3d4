#include "processor.h"

#include <algorithm>
#include <chrono>
#include <numeric>
#include <stdexcept>

#include "team.h"

#if defined(HAS_avx2) && defined(_MSC_VER)
#include <intrin.h>
#elif defined(HAS_avx2)
#include <cpuid.h>
#elif defined(__linux__)
#include <sys/auxv.h>
#elif defined(__APPLE__)
#include <sys/sysctl.h>
#endif

#ifdef HAS_amx
#include <sys/syscall.h>
#include <unistd.h>
#endif

namespace shuffleformer {

// The build defines HAS_name for each of these that the compiler could make.
extern const Kernels portable, avx2, avx_vnni, avx512, avx512_vnni, avx512_zen, amx, neon, neon_dotprod;

namespace {

#ifdef HAS_avx2
struct Leaf {
  uint32_t a, b, c, d;
};

Leaf cpuid(int leaf, int subleaf) {
#ifdef _MSC_VER
  int words[4];
  __cpuidex(words, leaf, subleaf);
  return {uint32_t(words[0]), uint32_t(words[1]), uint32_t(words[2]), uint32_t(words[3])};
#else
  Leaf result;
  __cpuid_count(leaf, subleaf, result.a, result.b, result.c, result.d);
  return result;
#endif
}

// Which registers the operating system saves when it switches threads.
uint32_t saved_registers() {
#ifdef _MSC_VER
  return uint32_t(_xgetbv(0));
#else
  uint32_t low, high;
  asm volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  return low;
#endif
}

template <class... Bits>
bool has(uint32_t word, Bits... bits) {
  return ((word >> bits & 1) && ...);
}

#ifdef SOFTWARE_TILES
bool may_use_tiles() { return true; }
#elif defined(HAS_amx)
// Linux saves the tiles only for a process that has asked, and refuses if its signal stacks are too small for them.
bool may_use_tiles() {
  enum { kTile = 24, kTileInt8 = 25 };  // leaf 7, d
  enum { kRequestPermission = 0x1023, kTileData = 18 };
  return has(cpuid(7, 0).d, kTile, kTileInt8) && syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
}
#endif

void add_vector_kernels(std::vector<const Kernels*>& usable) {
  enum { kFma = 12, kXgetbv = 27, kAvx = 28 };                    // leaf 1, c
  enum { kAvx2 = 5, kF = 16, kDq = 17, kBw = 30, kVl = 31 };      // leaf 7, b
  enum { kVnni = 11, kAvxVnni = 4 };                              // leaf 7, c; and its subleaf 1, a
  enum { kXmm = 1, kYmm = 2, kMasks = 5, kZmm = 6, kZmm16 = 7 };  // saved registers
  if (cpuid(0, 0).a < 7 || !has(cpuid(1, 0).c, kFma, kXgetbv, kAvx)) return;
  Leaf features = cpuid(7, 0);
  if (!has(features.b, kAvx2) || !has(saved_registers(), kXmm, kYmm)) return;
  [[maybe_unused]] bool wide = has(features.b, kF, kDq, kBw, kVl) && has(saved_registers(), kMasks, kZmm, kZmm16);
#ifdef HAS_amx
  if (wide && has(features.c, kVnni) && may_use_tiles()) usable.push_back(&amx);
#endif
#ifdef HAS_avx512_vnni
  if (wide && has(features.c, kVnni)) usable.push_back(&avx512_vnni);
#endif
#ifdef HAS_avx512_zen
  constexpr uint32_t kAmd = 0x68747541;  // "Auth", of AuthenticAMD
  if (wide && has(features.c, kVnni)) usable.insert(cpuid(0, 0).b == kAmd ? usable.begin() : usable.end(), &avx512_zen);
#endif
#if defined(HAS_avx_vnni) && defined(AVX_VNNI_AS_AVX512)
  if (wide && has(features.c, kVnni)) usable.push_back(&avx_vnni);
#elif defined(HAS_avx_vnni)
  if (features.a >= 1 && has(cpuid(7, 1).a, kAvxVnni)) usable.push_back(&avx_vnni);
#endif
#ifdef HAS_avx512
  if (wide) usable.push_back(&avx512);
#endif
  usable.push_back(&avx2);
}

#elif defined(HAS_neon)
[[maybe_unused]] bool has_dot_product() {
#if defined(__linux__)
  return getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
#elif defined(__APPLE__)
  int present = 0;
  size_t size = sizeof present;
  return sysctlbyname("hw.optional.arm.FEAT_DotProd", &present, &size, nullptr, 0) == 0 && present;
#else
  return false;
#endif
}

void add_vector_kernels(std::vector<const Kernels*>& usable) {
#ifdef HAS_neon_dotprod
  if (has_dot_product()) usable.push_back(&neon_dotprod);
#endif
  usable.push_back(&neon);
}

#else
void add_vector_kernels(std::vector<const Kernels*>&) {}
#endif

}  // namespace

std::vector<const Kernels*> usable_kernels() {
  std::vector<const Kernels*> usable;
  add_vector_kernels(usable);
  usable.push_back(&portable);
  return usable;
}

const Kernels& kernels_named(const std::string& name) {
  for (const Kernels* kernels : usable_kernels()) {
    if (name == kernels->name) return *kernels;
  }
  throw std::invalid_argument("this processor cannot run " + name);
}

const Arithmetic& arithmetic_of(const Kernels& kernels, int bits) {
  return bits == 8 && kernels.int8.multiply ? kernels.int8 : kernels.int16;
}

double multiply_peak(const Arithmetic& arithmetic, int threads, double seconds) {
  using Clock = std::chrono::steady_clock;
  auto since = [](Clock::time_point start) { return std::chrono::duration<double>(Clock::now() - start).count(); };
  std::vector<double> done(size_t(threads) * 32);
  double best = 0;
  Clock::time_point first = Clock::now();
  do {
    Clock::time_point start = Clock::now();
    Team(threads).share(done.size(), [&](size_t task) { done[task] = arithmetic.exercise(10000); });
    best = std::max(best, std::accumulate(done.begin(), done.end(), 0.0) / since(start));
  } while (since(first) < seconds);
  return best;
}

}  // namespace shuffleformer
