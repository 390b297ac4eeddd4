#pragma once

#include <cuda_runtime_api.h>

#include <string_view>

#include "device/runtime.h"

namespace matcheck::detail {

inline Status cuda_status(std::string_view function, cudaError_t code) {
  if (code == cudaSuccess) return {};
  cudaGetLastError();  // The caller's next launch must not inherit our error.
  return vendor_failure(function, code, cudaGetErrorString(code),
                        code == cudaErrorMemoryAllocation);
}

#define MATCHECK_CUDA(function, ...) cuda_status(#function, function(__VA_ARGS__))

}  // namespace matcheck::detail
