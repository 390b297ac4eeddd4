#pragma once

#include <initializer_list>
#include <string_view>

#include "matcheck/backend/detail/queue.h"
#include "matcheck/backend/detail/reference_backend.h"
#include "matcheck/core/config.h"
#include "matcheck/core/context.h"
#include "matcheck/core/detail/text.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// As kFastest, for checks that run between kernels of integers. On Intel's processors, arithmetic
/// on 512 bits of floats would lower the clock for those, which costs more than it saves.
inline constexpr CpuBackend kSparesClock{2};

#ifdef MATCHECK_HAS_HIGHWAY
/// The backend for the best SIMD target of this machine.
Backend& simd_backend() noexcept;
Backend& clock_sparing_backend() noexcept;
#endif

inline Backend& cpu_backend([[maybe_unused]] CpuBackend choice) noexcept {
#ifdef MATCHECK_HAS_HIGHWAY
  if (choice == CpuBackend::kFastest) return simd_backend();
  if (choice == kSparesClock) return clock_sparing_backend();
#endif
  return reference_backend;
}

inline Status check_has_backend(std::string_view call, const Argument& argument,
                                const Context& context) noexcept {
  const Device device = argument.tensor.device;
  const std::shared_ptr<Accelerator>& accelerator = ContextAccess::accelerator(context);
  if (device.kind == DeviceKind::kCpu || (accelerator && accelerator->device() == device))
    return {};
  return failure(StatusCode::kUnsupported, call,
                 "{} is on device {}:{}, which the context does not serve; expected a context from "
                 "{}_context for that device",
                 argument, name_of(device.kind), device.index, name_of(device.kind));
}

/// Stride 0 makes any size cheap to ask for. Reading this many elements takes a minute or so.
inline Status check_work(std::string_view call, double elements) noexcept {
  if (elements <= 0x1p38) return {};
  return failure(StatusCode::kUnsupported, call,
                 "the call would read {} elements; expected at most 2^38", NumberText{elements, 3});
}

/// Requires valid tensors on one device that passed check_has_backend. Null data is skipped. A
/// failure shows in the queue's status.
inline Queue open_queue(std::string_view call, const Context& context, Device device,
                        std::initializer_list<const Argument*> tensors) noexcept {
  const ContextOptions& options = context.options();
  if (device.kind == DeviceKind::kCpu) {
    return {cpu_backend(options.cpu_backend), options.parallel_for,
            &ContextAccess::progress(context)};
  }
  Queue queue(ContextAccess::accelerator(context), call, options.allocator, options.parallel_for,
              &ContextAccess::progress(context));
  for (const Argument* argument : tensors) {
    if (argument == nullptr || argument->tensor.data == nullptr) continue;
    queue.session()->admit(argument->name, argument->tensor, queue.stream());
  }
  return queue;
}

/// On the device of the first tensor.
inline Queue open_queue(std::string_view call, const Context& context,
                        std::initializer_list<const Argument*> tensors) noexcept {
  return open_queue(call, context, (*tensors.begin())->tensor.device, tensors);
}

/// Why the device cannot read all of the tensors; empty if it can.
inline std::string_view find_unsupported_reason(
    const Queue& queue, JobKind kind, std::initializer_list<const Argument*> tensors) noexcept {
  for (const Argument* argument : tensors) {
    if (argument == nullptr) continue;
    const std::string_view reason = queue.session()->unsupported_reason(argument->tensor, kind);
    if (!reason.empty()) return reason;
  }
  return {};
}

/// A queued check may outlive the context, so it lets go of the context's progress.
inline Status defer(std::string_view call, std::string_view reason, Queue& queue) noexcept {
  if (reason.empty()) {
    queue.stream().progress = nullptr;
    queue.session()->defer();
    return {};
  }
  return failure(StatusCode::kUnsupported, call,
                 "this check cannot be queued, because of {}; expected the synchronous call",
                 reason);
}

}  // namespace matcheck::detail::inline MATCHECK_MODE
