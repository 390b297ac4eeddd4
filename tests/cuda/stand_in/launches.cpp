#include "cuda/stand_in/launches.h"

#include <climits>
#include <map>

#include "cuda/stand_in/blocks.h"
#include "cuda/stand_in/memory.h"
#include "cuda/stand_in/streams.h"

namespace cuda_stand_in {
namespace {

struct Kernel {
  Binder bind;
  std::array<bool, kDevices> is_loaded = {};
};

/// Kernels register while static objects are initialised.
std::map<const void*, Kernel>& kernels() {
  static std::map<const void*, Kernel> instance;
  return instance;
}

/// Loading is lazy, and may wait for the device.
const Kernel* load(const void* address) {
  if (!kernels().contains(address)) {
    violation(cudaErrorInvalidDeviceFunction, "the address did not come from KERNEL_ADDRESS");
    return nullptr;
  }
  Kernel& kernel = kernels().at(address);
  if (!std::exchange(kernel.is_loaded.at(static_cast<std::size_t>(bind_device())), true))
    ++panel().waits;
  return &kernel;
}

}  // namespace

void add_kernel(const void* address, Binder bind) {
  kernels().try_emplace(address, Kernel{std::move(bind)});
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): NVIDIA's are in camel case.
extern "C" {

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* address) {
  return call(__func__, [&] {
    *attributes = {};
    attributes->maxThreadsPerBlock = kMostThreads;
    attributes->binaryVersion = attributes->ptxVersion = 10 * panel().generation;
    return load(address) != nullptr ? cudaSuccess : cudaErrorInvalidDeviceFunction;
  });
}

cudaError_t cudaLaunchKernel(const void* address, dim3 grid, dim3 block, void** arguments,
                             std::size_t shared_bytes, cudaStream_t stream) {
  return call(__func__, [&] {
    const Kernel* const kernel = load(address);
    if (kernel == nullptr) return cudaErrorInvalidDeviceFunction;
    if (grid.x == 0 || grid.x > INT_MAX || block.x == 0 || block.x > kMostThreads)
      return violation(cudaErrorInvalidConfiguration, "there are no or too many blocks or threads");
    if (grid.y != 1 || grid.z != 1 || block.y != 1 || block.z != 1 || shared_bytes != 0)
      return violation(cudaErrorNotSupported,
                       "only one axis and static shared memory are modelled");
    return enqueue(stream, [=, device = bind_device(), thread = kernel->bind(arguments)] {
      ++panel().launches;
      panel().blocks += grid.x;
      expose_device_memory(device);
      const std::string fault = run_grid(grid.x, block.x, thread);
      return fault.empty() ? cudaSuccess : violation(cudaErrorLaunchFailure, fault);
    });
  });
}

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

}  // namespace cuda_stand_in
