// The two functions that Highway's dispatch calls; the rest of Highway is headers. With them a
// wheel needs no libhwy.so, which some systems have no static form of. A copy of that in the wheel
// could displace the newer one that another library of the process needs.

// clang-format off
#include "cpu/targets.h"
#include <hwy/targets.h>
// clang-format on

#include <cstdint>

#if HWY_ARCH_X86
#include <cpuid.h>
#elif HWY_ARCH_ARM_A64 && defined(__linux__)
#include <sys/auxv.h>
#endif

namespace {

#if HWY_ARCH_X86
/// Clang 14's __builtin_cpu_supports does not know it.
bool has_f16c() {
  unsigned unused = 0;
  unsigned features = 0;
  return __get_cpuid(1, &unused, &unused, &features, &unused) != 0 && (features & bit_F16C) != 0;
}

/// The extensions of each target in cpu/targets.h are those of its HWY_TARGET_STR. The builtin also
/// asks whether the system saves the wider registers.
std::int64_t detected_targets() {
  __builtin_cpu_init();
  const bool sse4 = __builtin_cpu_supports("sse4.2") && __builtin_cpu_supports("pclmul") &&
                    __builtin_cpu_supports("aes");
  const bool avx2 = sse4 && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                    __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2") && has_f16c();
  const bool avx512 = avx2 && __builtin_cpu_supports("avx512f") &&
                      __builtin_cpu_supports("avx512cd") && __builtin_cpu_supports("avx512vl") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw");
  return (sse4 ? HWY_SSE4 : 0) | (avx2 ? HWY_AVX2 : 0) | (avx512 ? HWY_AVX3 : 0);
}
#elif HWY_ARCH_ARM_A64 && defined(__linux__)
std::int64_t detected_targets() { return (getauxval(AT_HWCAP) & HWCAP_AES) != 0 ? HWY_NEON : 0; }
#else
std::int64_t detected_targets() { return 0; }
#endif

}  // namespace

std::int64_t hwy::SupportedTargets() { return detected_targets() | HWY_STATIC_TARGET; }

hwy::ChosenTarget& hwy::GetChosenTarget() {
  static ChosenTarget chosen;
  return chosen;
}
