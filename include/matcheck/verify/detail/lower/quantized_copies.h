#pragma once

// Only the host decodes quantised tensors, so those on a device are copied when they must be read.

#include <array>
#include <string_view>

#include "matcheck/args/detail/quantized_rules.h"
#include "matcheck/backend/detail/queue.h"
#include "matcheck/core/config.h"
#include "matcheck/verify/detail/lower/problem.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// Points `tensor` to a host copy of `memory`, which holds it.
inline void move_to_host(TensorView& tensor, const TensorView& memory, std::string_view name,
                         std::string_view reason, Queue& queue) noexcept {
  if (is_empty(memory.shape)) return;
  const ByteRange range = *byte_range(memory);
  TensorView bytes = view(memory.data, DType::kU8, {range.end - range.begin}, {}, memory.device);
  bytes.offset_bytes = range.begin;
  tensor.data = queue.session()->download(name, bytes, reason, queue.stream());
  tensor.offset_bytes -= range.begin;
  tensor.device = {};
}

inline constexpr std::string_view kComplexOnHost =
    "complex numbers, which only the host multiplies";

/// The same for `x`, a matrix of the complex `tensor`.
inline void read_on_host(Matrix& x, TensorView tensor, Queue& queue) noexcept {
  if (queue.session() == nullptr) return;
  const std::int64_t within = x.offset_bytes - tensor.offset_bytes;
  move_to_host(tensor, TensorView(tensor), "a complex tensor", kComplexOnHost, queue);
  x.base = tensor.data;
  x.offset_bytes = tensor.offset_bytes + within;
  x.is_on_host = true;
}

/// The matrices refer to this object, and the copies last as long as the queue. A failure shows in
/// the queue's status.
class QuantizedCopies {
 public:
  MATCHECK_RARE void read_on_host(Problem& problem, Queue& queue, bool has_b = true) noexcept {
    read_on_host(problem.a.first, states_[0], queue);
    if (has_b) read_on_host(problem.b.first, states_[1], queue);
    read_on_host(problem.c.first, states_[2], queue);
  }

 private:
  static void read_on_host(Matrix& x, OptionalQuantized& state, Queue& queue) noexcept {
    if (!x.is_quantized() || queue.session() == nullptr) return;
    x.is_on_host = true;
    if (x.quantized().codes.tensor.device.kind == DeviceKind::kCpu) return;
    x.bind(&state.emplace(x.quantized()));
    move_to_host(state->codes.tensor, footprint(*state), queue);
    Quantization& parts = state->quantization;
    for (QuantizedPart* const part : {&parts.scales, &parts.zero_points, &parts.offsets}) {
      if (!part->is_constant) move_to_host(part->tensor, footprint({.codes = *part}), queue);
    }
  }

  static void move_to_host(TensorView& tensor, const TensorView& memory, Queue& queue) noexcept {
    detail::move_to_host(tensor, memory, "a quantised tensor",
                         "quantised values, which only the host decodes", queue);
  }

  std::array<OptionalQuantized, 3> states_;
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
