// The CUDA meaning of the words in src/kernels/, which it compiles for f32 and for f64.
//
// The tests also compile this file for the host, with their own meaning of what is under
// __CUDACC__.

#include <cuda_fp16.h>

#include "kernels/kernel_list.h"

#define GLOBAL
#define LOCAL
#define SHARED __shared__
#define INLINE static __device__ __forceinline__
#define OUTLINE static __device__ __noinline__
#define PHASE INLINE
#define UNROLL _Pragma("unroll")
#define BARRIER() __syncthreads()
#define BARRIER_FOR_ALL_MEMORY() __syncthreads()
#define THREAD ((int)threadIdx.x)
#define GROUP ((i64)blockIdx.x)
#define FLOAT_FROM_BITS(bits) __uint_as_float((unsigned int)(bits))
#define BITS_OF_FLOAT(value) ((u64)__float_as_uint(value))
#define BOUNDED_KERNEL(name, ...)                                        \
  static __global__ __launch_bounds__(__VA_ARGS__) void matcheck_##name( \
      const u8* x_base, const u8* y_base, u8* out_base, const Launch launch)
#define KERNEL(name) BOUNDED_KERNEL(name, kThreads)
#define TASK_KERNEL(name) KERNEL(name)
// Six blocks on a multiprocessor, with four loads of 16 bytes in each thread, have 24 KiB in
// flight; 3 TB/s for 600 ns are 14 KiB for each of an H100's 132. With more, the loops would spill.
#define STREAMING_TASK_KERNEL(name) BOUNDED_KERNEL(name, kThreads, sizeof(real) == 4 ? 6 : 1)
#define DECLARE_BUFFERS(name) const Buffers name = out_base
#define ADDRESS(buffers, place) ((buffers) + (place).offset)
#define FUNCTION(name) KERNEL_ADDRESS(matcheck_##name),

namespace matcheck::detail::kernels {

using u8 = unsigned char;
/// A place's offset is its address, counted from a null `out_base`. nvcc knows a kernel's argument
/// for global memory, and would otherwise use the slower loads for memory of any kind.
using Buffers = u8*;

INLINE float float_from_half(unsigned int bits) {
  return __half2float(__ushort_as_half((unsigned short)bits));
}

#ifdef __CUDACC__
/// What cudaLaunchKernel takes.
#define KERNEL_ADDRESS(...) reinterpret_cast<const void*>(__VA_ARGS__)

/// d += a b on the matrix unit, for a of 16 x 8 and b of 8 x 8: the bits of floats, of which the
/// low 13 are ignored. All lanes of a warp call it together, and lane 4 g + t holds
///
///     a(g, t)   a(g + 8, t)    a(g, t + 4)    a(g + 8, t + 4)
///     b(t, g)   b(t + 4, g)
///     d(g, 2t)  d(g, 2t + 1)   d(g + 8, 2t)   d(g + 8, 2t + 1)
///
/// Code for a GPU older than compute capability 8.0 gives NaN, which no check takes for a pass.
__device__ __forceinline__ void mma_tf32(float (&d)[4], const unsigned (&a)[4],
                                         const unsigned (&b)[2]) {
#if __CUDA_ARCH__ >= 800
  asm volatile(
      "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
#else
  d[0] = d[1] = d[2] = d[3] = __uint_as_float(0x7fc00000);
#endif
}
#endif

namespace in_f32 {
using real = float;
#define REAL_FROM_BITS(bits) FLOAT_FROM_BITS(bits)
#define BITS_OF_REAL(value) BITS_OF_FLOAT(value)
#include "kernels/all.h"
// This builds on them.
#include "cuda/tensor_core_tiles.h"
#undef REAL_FROM_BITS
#undef BITS_OF_REAL
const void* const kFunctions[] = {MATCHECK_FOR_EACH_KERNEL(FUNCTION)};
const void* const kTensorCoreSum = KERNEL_ADDRESS(matcheck_sum_with_tensor_cores);
}  // namespace in_f32

namespace in_f64 {
using real = double;
#define REAL_FROM_BITS(bits) __longlong_as_double((long long)(bits))
#define BITS_OF_REAL(value) ((u64)__double_as_longlong(value))
#include "kernels/all.h"
const void* const kFunctions[] = {MATCHECK_FOR_EACH_KERNEL(FUNCTION)};
}  // namespace in_f64

const void* cuda_function(Kernel kernel, bool is_f64) {
  return (is_f64 ? in_f64::kFunctions : in_f32::kFunctions)[static_cast<int>(kernel)];
}

const void* cuda_tensor_core_sum() { return in_f32::kTensorCoreSum; }

}  // namespace matcheck::detail::kernels
