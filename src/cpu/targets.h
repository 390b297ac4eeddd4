#pragma once

// The SIMD targets that kernels are built for. Include it before Highway.

// Later x86 targets add nothing that the kernels use, and each costs 20 s to compile. SVE and RVV
// forbid arrays of vectors, so machines with SVE use NEON.
#ifndef HWY_DISABLED_TARGETS
#define HWY_DISABLED_TARGETS \
  (~(HWY_AVX3 | HWY_AVX2 | HWY_SSE4 | HWY_NEON | HWY_EMU128 | HWY_SCALAR))
#endif
