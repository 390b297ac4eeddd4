#pragma once

// What every function of the stand-in does around its own work.

#include <functional>
#include <string_view>

#include "cuda/stand_in/stand_in.h"

namespace cuda_stand_in {

using Body = std::function<cudaError_t()>;

/// Runs `body` under the one lock, unless this call is to fail. An error becomes the thread's last.
cudaError_t call(std::string_view function, const Body& body);
/// The same, but `body` runs even if the call is to fail.
cudaError_t undoing_call(std::string_view function, const Body& body);
/// For the driver's functions, which leave the thread's last error alone.
cudaError_t driver_call(std::string_view function, bool is_undoing, const Body& body);
void locked(const std::function<void()>& body);

/// Notes that the call under way broke a rule, and returns `code`.
cudaError_t violation(cudaError_t code, std::string_view rule);

/// The device of the thread's context. A thread that has none gets one, as in the real runtime.
int bind_device();

}  // namespace cuda_stand_in
