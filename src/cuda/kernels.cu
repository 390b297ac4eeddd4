// The CUDA meaning of the words in src/kernels/, which it compiles for f32 and for f64.

#include <cuda_fp16.h>

#include "kernels/kernel_list.h"

#define GLOBAL
#define LOCAL
#define SHARED __shared__
#define INLINE static __device__ __forceinline__
#define OUTLINE static __device__ __noinline__
#define UNROLL _Pragma("unroll")
#define BARRIER() __syncthreads()
#define BARRIER_FOR_ALL_MEMORY() __syncthreads()
#define THREAD ((int)threadIdx.x)
#define GROUP ((i64)blockIdx.x)
#define FLOAT_FROM_BITS(bits) __uint_as_float((unsigned int)(bits))
#define BITS_OF_FLOAT(value) ((u64)__float_as_uint(value))
#define KERNEL(name)                                                  \
  static __global__ __launch_bounds__(kThreads) void matcheck_##name( \
      const u8* x_base, const u8* y_base, u8* out_base, const Launch launch)
#define TASK_KERNEL(name) KERNEL(name)
#define BUFFER_PARAMETERS int
#define BUFFERS 0
#define ADDRESS(place) ((u8*)(place).offset)
#define FUNCTION(name) reinterpret_cast<const void*>(matcheck_##name),

namespace matcheck::detail::kernels {

using u8 = unsigned char;

INLINE float float_from_half(unsigned int bits) {
  return __half2float(__ushort_as_half((unsigned short)bits));
}

namespace in_f32 {
using real = float;
#define REAL_FROM_BITS(bits) FLOAT_FROM_BITS(bits)
#define BITS_OF_REAL(value) BITS_OF_FLOAT(value)
#include "kernels/all.h"
#undef REAL_FROM_BITS
#undef BITS_OF_REAL
const void* const kFunctions[] = {MATCHECK_FOR_EACH_KERNEL(FUNCTION)};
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

}  // namespace matcheck::detail::kernels
