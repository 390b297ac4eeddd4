#pragma once

// Small kernels that show what the emulation does. Each is an address for cudaLaunchKernel.

namespace matcheck::test::probes {

/// (const float* a, const float* b, float* d): each warp adds its own row-major product of 16 x 8
/// and 8 x 8 to d.
extern const void* const kMultiply;
/// (float* const* out, bool has_barrier): each thread writes what its neighbour left in shared
/// memory, which is that thread's number.
extern const void* const kPassOn;
/// (float* out): each thread writes the sum of its warp's thread numbers.
extern const void* const kSumWarp;
/// (Divergence how)
extern const void* const kDiverge;
/// (const char* from, float* out): loads 16 bytes at once.
extern const void* const kLoadVector;

enum class Divergence { kNone, kEarlyReturn, kTwoBarriers, kHalfWarpMma };

}  // namespace matcheck::test::probes
