#pragma once

// Lets the host's compiler compile a .cu file. The build puts it before the file's first line.

#include <cuda_fp16.h>
#include <cuda_runtime_api.h>
#include <math.h>

#include <bit>

#include "cuda/stand_in/blocks.h"
#include "cuda/stand_in/launches.h"
#include "cuda/stand_in/mma.h"

#undef __shared__
#undef __forceinline__
#undef __launch_bounds__
// The section is poisoned before each block. GCC before 14 ignores it inside a template.
#define __shared__ static __attribute__((section("cuda_shared"), used))
#define __forceinline__ inline
#define __noinline__ __attribute__((noinline))
#define __launch_bounds__(...)
#define KERNEL_ADDRESS(...) ::cuda_stand_in::register_kernel(__VA_ARGS__)

inline const uint3& threadIdx = cuda_stand_in::position.thread;
inline const uint3& blockIdx = cuda_stand_in::position.block;
inline const dim3& blockDim = cuda_stand_in::position.threads;
inline const dim3& gridDim = cuda_stand_in::position.blocks;

using cuda_stand_in::mma_tf32;

inline void __syncthreads(cuda_stand_in::Place place = {}) { cuda_stand_in::meet_block(place); }

/// Only whole warps are modelled, so the mask must name all lanes.
template <class T>
T __shfl_sync(unsigned mask, T value, int from_lane, cuda_stand_in::Place place = {}) {
  struct Lane {
    T value;
    unsigned from;
    T result;
  };
  if (mask != 0xffffffff) __builtin_trap();
  Lane own = {value, static_cast<unsigned>(from_lane) % cuda_stand_in::kWarpThreads, value};
  const auto exchange = [](std::span<void* const, cuda_stand_in::kWarpThreads> lanes) {
    for (void* const operands : lanes) {
      Lane& lane = *static_cast<Lane*>(operands);
      lane.result = static_cast<const Lane*>(lanes[lane.from])->value;
    }
  };
  cuda_stand_in::meet_warp(place, exchange, &own);
  return own.result;
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int lane_bits, cuda_stand_in::Place place = {}) {
  return __shfl_sync(mask, value, static_cast<int>(threadIdx.x) ^ lane_bits, place);
}

// One fiber runs at a time.
inline void __threadfence() {}
template <class T>
T atomicAdd(T* address, T value) {
  return std::exchange(*address, *address + value);
}

inline float __uint_as_float(unsigned bits) { return std::bit_cast<float>(bits); }
inline unsigned __float_as_uint(float value) { return std::bit_cast<unsigned>(value); }
inline double __longlong_as_double(long long bits) { return std::bit_cast<double>(bits); }
inline long long __double_as_longlong(double value) { return std::bit_cast<long long>(value); }
