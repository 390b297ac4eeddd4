#pragma once

// How cudaLaunchKernel finds a kernel that the host's compiler has compiled.

#include <cstddef>
#include <functional>
#include <utility>

namespace cuda_stand_in {

/// Copies a launch's arguments, and returns what each of its threads runs.
using Binder = std::function<std::function<void()>(void** arguments)>;

void add_kernel(const void* address, Binder bind);

/// Returns the address to launch it by.
template <class... Parameters>
const void* register_kernel(void (*kernel)(Parameters...)) {
  const auto* const address = reinterpret_cast<const void*>(kernel);
  [&]<std::size_t... kIndex>(std::index_sequence<kIndex...>) {
    add_kernel(address, [kernel]([[maybe_unused]] void** arguments) {
      return std::bind_front(kernel, *static_cast<const Parameters*>(arguments[kIndex])...);
    });
  }
  (std::index_sequence_for<Parameters...>());
  return address;
}

}  // namespace cuda_stand_in
