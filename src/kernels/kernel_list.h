#pragma once

// The host's view of the kernels that CUDA and OpenCL share. nvcc compiles this too.

#include <cstdint>

namespace matcheck::detail::kernels {

using i64 = std::int64_t;
using u64 = std::uint64_t;
#include "kernels/launch.h"

/// Calls `X(name)` for each kernel, in the order of Kernel.
#define MATCHECK_FOR_EACH_KERNEL(X) \
  X(sum)                            \
  X(damp)                           \
  X(tabulate)                       \
  X(weigh)                          \
  X(judge) X(book) X(project) X(apply) X(dots) X(magnitudes) X(difference) X(gather) X(store)

enum class Kernel : int {
  /// These take tasks.
  kSum,
  kDamp,
  kTabulate,
  kWeigh,
  kJudge,
  kBook,
  kProject,
  kApply,
  kDots,
  kMagnitudes,
  kDifference,
  kGather,
  kStore
};

/// The function to give to cudaLaunchKernel. Only matcheck::cuda has it.
const void* cuda_function(Kernel kernel, bool is_f64);
/// kSum in f32, which also takes the passes that use tensor cores.
const void* cuda_tensor_core_sum();

}  // namespace matcheck::detail::kernels
