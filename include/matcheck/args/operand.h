#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

#include "matcheck/core/detail/memory.h"
#include "matcheck/core/detail/sparse_optional.h"
#include "matcheck/core/quantized_view.h"
#include "matcheck/core/tensor_view.h"

namespace matcheck {
namespace detail {

enum class Preparation : std::uint8_t {
  kNone,
  kForMm,
  kForLinear,
  kForExperts,
  kForConvolution,
  kFailed
};

using OptionalQuantized = SparseOptional<QuantizedState>;

struct OperandState {
  TensorView tensor = {};
  Preparation preparation = Preparation::kNone;
  /// The tensor's memory may be gone; its shape, dtype and device still hold.
  bool detached = false;
  bool is_conjugate = false;
  /// The options that a convolution's weight was prepared with.
  bool is_prepared_transposed = false;
  std::int32_t prepared_groups = 0;
  SharedBlock checksums = {};
  /// Which of their matrices a check is at, if the weights are several.
  std::int64_t part = 0;
  /// The copy of the checksums on a device, which for quantised weights need not be the tensor's.
  std::shared_ptr<const void> resident = {};
  Device resident_device = {};
  std::shared_ptr<const void> owner = {};
  /// If set, `tensor` is its as_decoded().
  OptionalQuantized quantized = {};
};

}  // namespace detail

/// A factor of a product. Views, quantised views, Viewable types and PreparedWeights convert to
/// one.
class Operand {
 public:
  Operand(const TensorView& tensor) noexcept {
    state_.tensor = tensor;  // NOLINT(*-prefer-member-initializer): braces would clear a kilobyte.
  }
  Operand(const QuantizedView& tensor) noexcept
      : state_{.tensor = tensor.detail_state().as_decoded(), .quantized = tensor.detail_state()} {}
  template <Viewable T>
  Operand(const T& tensor) : Operand(view(tensor)) {}
  explicit Operand(detail::OperandState state) noexcept : state_(std::move(state)) {}

  /// For the library's own use.
  [[nodiscard]] const detail::OperandState& detail_state() const noexcept { return state_; }

 private:
  detail::OperandState state_;
};

/// The complex conjugate of a factor, without a copy. A real tensor is its own.
[[nodiscard]] inline Operand conjugated(const TensorView& tensor) noexcept {
  return Operand(detail::OperandState{.tensor = tensor, .is_conjugate = true});
}

namespace detail {

/// Whether a factor is plain 8-bit numbers, which may stand for codes with a scale of 1.
inline bool is_bare_codes(const OperandState& x) noexcept {
  return x.preparation == Preparation::kNone && !x.quantized &&
         (is_int8(x.tensor.dtype) || is_fp8(x.tensor.dtype));
}

[[gnu::noinline]] inline void take_as_codes(Operand& x) noexcept {
  if (is_bare_codes(x.detail_state())) x = quantized(x.detail_state().tensor);
}

}  // namespace detail

}  // namespace matcheck
