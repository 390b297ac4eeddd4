// The OpenCL C meaning of the words in src/kernels/. The build joins the files into one string.

#ifdef MATCHECK_F64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
typedef double real;
#define REAL_FROM_BITS(bits) as_double((ulong)(bits))
#define BITS_OF_REAL(value) as_ulong(value)
#else
typedef float real;
#define REAL_FROM_BITS(bits) as_float((uint)(bits))
#define BITS_OF_REAL(value) ((ulong)as_uint(value))
#endif

typedef uchar u8;
typedef long i64;
typedef ulong u64;

#define GLOBAL __global
#define LOCAL __local
#define SHARED __local
#define INLINE static inline
#define OUTLINE static __attribute__((noinline))
// PoCL puts barriers of its own into a kernel's loops, and then copies all that follows each one
// under a condition. Version 3.1 gets such copies wrong. It leaves a function alone that is not
// inlined, has no barrier and does not ask for THREAD or GROUP. That must not be static: the
// address of a SHARED array would be folded into it, and all work-groups would then use one array.
#define PHASE __attribute__((noinline))
#define UNROLL _Pragma("unroll")
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE)
#define BARRIER_FOR_ALL_MEMORY() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#define THREAD ((int)get_local_id(0))
#define GROUP ((i64)get_group_id(0))
#define FLOAT_FROM_BITS(bits) as_float((uint)(bits))
#define BITS_OF_FLOAT(value) ((ulong)as_uint(value))
#define KERNEL(name)                                                             \
  __kernel __attribute__((reqd_work_group_size(64, 1, 1))) void matcheck_##name( \
      __global const u8* x_base, __global const u8* y_base, __global u8* out_base, Launch launch)

// Memory has no addresses here, so the kernels that take tasks also take kBuffers buffers. Their
// numbers are octal.
#define EIGHT(X, high) \
  X(high##0) X(high##1) X(high##2) X(high##3) X(high##4) X(high##5) X(high##6) X(high##7)
#define EACH_BUFFER(X) \
  EIGHT(X, 00)         \
  EIGHT(X, 01) EIGHT(X, 02) EIGHT(X, 03) EIGHT(X, 04) EIGHT(X, 05) EIGHT(X, 06) EIGHT(X, 07)
#define BUFFER_PARAMETER(number) , __global u8* buffer##number
#define STORE_BUFFER(number) table[number] = buffer##number;
typedef GLOBAL u8* LOCAL const* Buffers;
#define DECLARE_BUFFERS(name)        \
  GLOBAL u8* SHARED table[kBuffers]; \
  if (THREAD == 0) {                 \
    EACH_BUFFER(STORE_BUFFER)        \
  }                                  \
  BARRIER();                         \
  const Buffers name = table
#define ADDRESS(buffers, place) ((buffers)[(place).buffer] + (place).offset)
#define TASK_KERNEL(name)                                                          \
  __kernel __attribute__((reqd_work_group_size(64, 1, 1))) void matcheck_##name(   \
      __global const u8* x_base, __global const u8* y_base, __global u8* out_base, \
      Launch launch EACH_BUFFER(BUFFER_PARAMETER))
#define STREAMING_TASK_KERNEL(name) TASK_KERNEL(name)

/// vload_half is core OpenCL, and needs no cl_khr_fp16.
INLINE float float_from_half(uint bits) {
  const ushort stored = (ushort)bits;
  return vload_half(0, (const __private half*)&stored);
}
