#include "cuda/probe_kernels.h"

namespace matcheck::test::probes {
namespace {

/// The layouts are CUTLASS's for SM80_16x8x8_F32TF32TF32F32_TN, which count down the columns of a,
/// of b's transpose and of d. The emulation has them in the PTX manual's form.
__global__ void multiply(const float* a, const float* b, float* d) {
  const unsigned warp = threadIdx.x / 32;
  const unsigned t = threadIdx.x % 4;
  const unsigned g = threadIdx.x % 32 / 4;
  const auto row_major = [&](unsigned index) { return warp * 128 + index % 16 * 8 + index / 16; };
  const auto d_index = [&](unsigned i) { return row_major(32 * t + g + i % 2 * 16 + i / 2 * 8); };
  unsigned left[4];
  unsigned right[2];
  float sums[4];
  for (unsigned i = 0; i < 4; ++i) {
    left[i] = __float_as_uint(a[row_major(16 * t + g + i % 2 * 8 + i / 2 * 64)]);
    sums[i] = d[d_index(i)];
  }
  for (unsigned i = 0; i < 2; ++i) right[i] = __float_as_uint(b[warp * 64 + 8 * t + g + 32 * i]);
  mma_tf32(sums, left, right);
  for (unsigned i = 0; i < 4; ++i) d[d_index(i)] = sums[i];
}

__global__ void pass_on(float* const* out, bool has_barrier) {
  __shared__ float numbers[128];
  numbers[threadIdx.x] = static_cast<float>(threadIdx.x);
  if (has_barrier) __syncthreads();
  (*out)[blockIdx.x * blockDim.x + threadIdx.x] = numbers[(threadIdx.x + 1) % blockDim.x];
}

__global__ void sum_warp(float* out) {
  auto sum = static_cast<float>(threadIdx.x);
  for (int bit = 16; bit > 0; bit /= 2) sum += __shfl_xor_sync(0xffffffff, sum, bit);
  out[threadIdx.x] = sum;
}

__global__ void diverge(Divergence how) {
  if (how == Divergence::kEarlyReturn && threadIdx.x >= 32) return;
  if (how == Divergence::kHalfWarpMma && threadIdx.x < 16) {
    float d[4] = {};
    mma_tf32(d, {0, 0, 0, 0}, {0, 0});
  }
  if (how == Divergence::kTwoBarriers && threadIdx.x >= 32) {
    __syncthreads();
    return;
  }
  __syncthreads();
}

__global__ void load_vector(const char* from, float* out) {
  const float4 loaded = *reinterpret_cast<const float4*>(from);
  *out = loaded.x + loaded.w;
}

}  // namespace

const void* const kMultiply = KERNEL_ADDRESS(multiply);
const void* const kPassOn = KERNEL_ADDRESS(pass_on);
const void* const kSumWarp = KERNEL_ADDRESS(sum_warp);
const void* const kDiverge = KERNEL_ADDRESS(diverge);
const void* const kLoadVector = KERNEL_ADDRESS(load_vector);

}  // namespace matcheck::test::probes
