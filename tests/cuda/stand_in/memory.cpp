#include "cuda/stand_in/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <map>

#include "cuda/stand_in/streams.h"

namespace cuda_stand_in {
namespace {

/// All that cudaMalloc promises.
constexpr std::size_t kAlignmentBytes = 256;
const auto kPageBytes = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));

std::size_t round_up(std::size_t bytes, std::size_t unit) {
  return (bytes + unit - 1) / unit * unit;
}

/// It ends as close to an unmapped page as its alignment allows.
struct Allocation {
  [[nodiscard]] std::size_t mapped_bytes() const { return round_up(bytes, kPageBytes); }
  [[nodiscard]] unsigned char* pages_end() const { return pages + mapped_bytes(); }
  [[nodiscard]] unsigned char* data() const {
    return pages_end() - round_up(bytes, kAlignmentBytes);
  }

  void expose(bool wanted) {
    if (type == cudaMemoryTypeHost || wanted == is_exposed) return;
    mprotect(pages, mapped_bytes(), wanted ? PROT_READ | PROT_WRITE : PROT_NONE);
    is_exposed = wanted;
  }

  unsigned char* pages;
  std::size_t bytes;
  cudaMemoryType type;
  int device;
  /// Tells it from a later one at the same address.
  std::int64_t birth;
  bool is_exposed = true;
};

std::map<const void*, Allocation> allocations;

Allocation* allocation_at(const void* pointer) {
  auto after = allocations.upper_bound(pointer);
  if (after == allocations.begin()) return nullptr;
  Allocation& found = (--after)->second;
  return std::less<>()(pointer, found.data() + found.bytes) ? &found : nullptr;
}

cudaError_t allocate(void** pointer, std::size_t bytes, cudaMemoryType type) {
  if (const cudaError_t error = check_unsafe_call(); error != cudaSuccess) return error;
  *pointer = nullptr;
  if (bytes == 0) return cudaSuccess;
  Allocation made = {nullptr, bytes, type, bind_device(), panel().calls};
  void* const pages = mmap(nullptr, made.mapped_bytes() + kPageBytes, PROT_NONE,
                           MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) return cudaErrorMemoryAllocation;
  made.pages = static_cast<unsigned char*>(pages);
  if (mprotect(pages, made.mapped_bytes(), PROT_READ | PROT_WRITE) != 0) {
    munmap(pages, made.mapped_bytes() + kPageBytes);
    return cudaErrorMemoryAllocation;
  }
  std::memset(pages, kPoison, made.mapped_bytes());
  made.expose(false);
  allocations.emplace(*pointer = made.data(), made);
  ++panel().live_objects;
  return cudaSuccess;
}

cudaError_t release(void* pointer, cudaMemoryType type) {
  if (const cudaError_t error = check_unsafe_call(); error != cudaSuccess) return error;
  bind_device();
  if (pointer == nullptr) return cudaSuccess;
  Allocation* const found = allocation_at(pointer);
  if (found == nullptr || found->data() != pointer || found->type != type)
    return violation(cudaErrorInvalidValue, "this is no live allocation of that kind");
  ++panel().waits;
  finish_device(found->device);
  found->expose(true);
  const auto is_poison = [](unsigned char byte) { return byte == kPoison; };
  if (!std::all_of(found->pages, found->data(), is_poison) ||
      !std::all_of(found->data() + found->bytes, found->pages_end(), is_poison)) {
    violation(cudaErrorIllegalAddress, "something wrote outside the allocation");
  }
  munmap(found->pages, found->mapped_bytes() + kPageBytes);
  allocations.erase(pointer);
  --panel().live_objects;
  return cudaSuccess;
}

/// One end of a copy, as it was when the copy was queued.
struct CopyEnd {
  CopyEnd(const void* address, std::size_t bytes) : pointer(address) {
    const Allocation* const found = allocation_at(pointer);
    if (found == nullptr) return;
    type = found->type;
    birth = found->birth;
    fits = allocation_at(static_cast<const char*>(pointer) + bytes - 1) == found;
  }

  /// False if the memory has been freed since.
  [[nodiscard]] bool expose() const {
    if (type == cudaMemoryTypeUnregistered) return true;
    Allocation* const found = allocation_at(pointer);
    if (found == nullptr || found->birth != birth) return false;
    found->expose(true);
    return true;
  }

  const void* pointer;
  cudaMemoryType type = cudaMemoryTypeUnregistered;
  std::int64_t birth = 0;
  bool fits = true;
};

cudaMemcpyKind direction_of(const CopyEnd& to, const CopyEnd& from) {
  if (from.type == cudaMemoryTypeDevice)
    return to.type == cudaMemoryTypeDevice ? cudaMemcpyDeviceToDevice : cudaMemcpyDeviceToHost;
  return to.type == cudaMemoryTypeDevice ? cudaMemcpyHostToDevice : cudaMemcpyHostToHost;
}

}  // namespace

void expose_device_memory(int device) {
  for (auto& [pointer, allocation] : allocations) allocation.expose(allocation.device == device);
}

void hide_device_memory() { expose_device_memory(-1); }

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): NVIDIA's are in camel case.
extern "C" {

cudaError_t cudaMalloc(void** pointer, std::size_t bytes) {
  return call(__func__, [&] { return allocate(pointer, bytes, cudaMemoryTypeDevice); });
}

cudaError_t cudaMallocHost(void** pointer, std::size_t bytes) {
  return call(__func__, [&] { return allocate(pointer, bytes, cudaMemoryTypeHost); });
}

cudaError_t cudaFree(void* pointer) {
  return undoing_call(__func__, [&] { return release(pointer, cudaMemoryTypeDevice); });
}

cudaError_t cudaFreeHost(void* pointer) {
  return undoing_call(__func__, [&] { return release(pointer, cudaMemoryTypeHost); });
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
  return call(__func__, [&] {
    bind_device();
    const Allocation* const found = allocation_at(pointer);
    *attributes = {};
    attributes->type = found != nullptr ? found->type : cudaMemoryTypeUnregistered;
    attributes->device = found != nullptr ? found->device : cudaInvalidDeviceId;
    return cudaSuccess;
  });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return call(__func__, [&] {
    if (bytes == 0) return cudaSuccess;
    const CopyEnd target(to, bytes);
    const CopyEnd source(from, bytes);
    if (!target.fits || !source.fits)
      return violation(cudaErrorInvalidValue, "the copy leaves its allocation");
    if (kind != cudaMemcpyDefault && kind != direction_of(target, source))
      return violation(cudaErrorInvalidMemcpyDirection, "the pointers are not of this direction");
    // With pageable memory the manual promises neither that the call waits nor that it does not.
    if (target.type == cudaMemoryTypeUnregistered || source.type == cudaMemoryTypeUnregistered) {
      if (is_capturing(stream)) violation(cudaErrorInvalidValue, "a graph keeps pageable memory");
      ++panel().waits;
    }
    return enqueue(stream, [=] {
      if (!target.expose() || !source.expose())
        return violation(cudaErrorIllegalAddress, "a queued copy uses freed memory");
      ++panel().copies;
      std::memcpy(to, from, bytes);
      return cudaSuccess;
    });
  });
}

cudaError_t cudaMemsetAsync(void* to, int value, std::size_t bytes, cudaStream_t stream) {
  return call(__func__, [&] {
    if (bytes == 0) return cudaSuccess;
    const CopyEnd target(to, bytes);
    if (target.type != cudaMemoryTypeDevice || !target.fits)
      return violation(cudaErrorInvalidValue, "the bytes are not in one device allocation");
    return enqueue(stream, [=] {
      if (!target.expose()) return violation(cudaErrorIllegalAddress, "it fills freed memory");
      std::memset(to, value, bytes);
      return cudaSuccess;
    });
  });
}

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

}  // namespace cuda_stand_in
