#pragma once

// Descriptions of the products that can be checked. They compute nothing and borrow their tensors.
// Arguments, broadcasting and the rules for 1-D operands are PyTorch's.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>

#include "matcheck/args/operand.h"
#include "matcheck/args/operation_options.h"
#include "matcheck/core/tensor_view.h"

namespace matcheck {

enum class OperationKind : std::uint8_t {
  kMm,
  kBmm,
  kMatmul,
  kAddmm,
  kBaddbmm,
  kLinear,
  kGroupedMm,
  kConvolution,
  kAttention
};

constexpr std::string_view name_of(OperationKind kind) noexcept {
  switch (kind) {
    case OperationKind::kMm:
      return "mm";
    case OperationKind::kBmm:
      return "bmm";
    case OperationKind::kMatmul:
      return "matmul";
    case OperationKind::kAddmm:
      return "addmm";
    case OperationKind::kBaddbmm:
      return "baddbmm";
    case OperationKind::kLinear:
      return "linear";
    case OperationKind::kGroupedMm:
      return "grouped_mm";
    case OperationKind::kConvolution:
      return "convolution";
    case OperationKind::kAttention:
      return "attention";
  }
  return "unknown";
}

/// The factors in `alpha * a * b + beta * bias`. A factor of 0 leaves its tensors unread.
struct Scalars {
  double alpha = 1;
  double beta = 1;

  friend constexpr bool operator==(Scalars, Scalars) noexcept = default;
};

namespace detail {

struct EpilogueStep {
  /// Without them, the step is the activation.
  std::optional<TensorView> factors = std::nullopt;
  Activation activation = Activation::kRelu;
};

/// What is done to an operation's result, in order.
struct EpilogueSteps {
  /// Factors for rows and for columns, an activation, and a gate.
  static constexpr std::size_t kMost = 4;

  /// Steps past kMost are counted but not kept, and every check refuses them.
  void push_back(const EpilogueStep& step) noexcept {
    if (count < kMost) steps[count] = step;
    ++count;
  }
  [[nodiscard]] const EpilogueStep* begin() const noexcept { return steps.data(); }
  [[nodiscard]] const EpilogueStep* end() const noexcept {
    return steps.data() + std::min(count, kMost);
  }

  std::array<EpilogueStep, kMost> steps = {};
  std::size_t count = 0;
};

/// What the plain products lack.
struct OperationDetails {
  /// The offsets of grouped_mm, or the values of attention.
  TensorView third = {};
  AttentionOptions attention = {};
  ConvolutionOptions convolution = {};
  EpilogueSteps epilogue = {};
};

/// For attention, the factors are the queries and the keys, and the bias is the mask.
struct OperationState {
  OperationKind kind;
  Operand a;
  Operand b;
  std::optional<TensorView> bias = std::nullopt;
  Scalars scalars = {};
  SparseOptional<OperationDetails> details = {};
};

}  // namespace detail

/// What a kernel was asked to compute. Make one with the functions below.
class [[nodiscard]] Operation {
 public:
  explicit Operation(detail::OperationState state) noexcept : state_(std::move(state)) {
    if (state_.b.detail_state().quantized) detail::take_as_codes(state_.a);
    if (state_.a.detail_state().quantized) detail::take_as_codes(state_.b);
  }

  [[nodiscard]] OperationKind kind() const noexcept { return state_.kind; }

  /// For the library's own use.
  [[nodiscard]] const detail::OperationState& detail_state() const noexcept { return state_; }

 private:
  detail::OperationState state_;
};

/// [m, k] x [k, n]. `b` may come from prepare_mm.
inline Operation mm(Operand a, Operand b) noexcept {
  return Operation({OperationKind::kMm, std::move(a), std::move(b)});
}

/// [batch, m, k] x [batch, k, n].
inline Operation bmm(Operand a, Operand b) noexcept {
  return Operation({OperationKind::kBmm, std::move(a), std::move(b)});
}

/// Any ranks from 1: batch axes broadcast, and a 1-D operand is a vector. `b` may come from
/// prepare_mm.
inline Operation matmul(Operand a, Operand b) noexcept {
  return Operation({OperationKind::kMatmul, std::move(a), std::move(b)});
}

/// alpha * mm(a, b) + beta * bias, where the bias broadcasts to the output.
inline Operation addmm(const TensorView& bias, Operand a, Operand b,
                       Scalars scalars = {}) noexcept {
  return Operation({OperationKind::kAddmm, std::move(a), std::move(b), bias, scalars});
}

/// alpha * bmm(a, b) + beta * bias, where the bias broadcasts to the output.
inline Operation baddbmm(const TensorView& bias, Operand a, Operand b,
                         Scalars scalars = {}) noexcept {
  return Operation({OperationKind::kBaddbmm, std::move(a), std::move(b), bias, scalars});
}

/// [..., k] x transpose([n, k]) + bias. `weight` may come from prepare_linear.
inline Operation linear(Operand input, Operand weight,
                        const std::optional<TensorView>& bias = std::nullopt) noexcept {
  return Operation({OperationKind::kLinear, std::move(input), std::move(weight), bias});
}

/// [m, k] x [experts, k, n]. `offsets`, of i32 or i64, holds the end of each expert's rows of `a`.
/// Later rows of the output are not judged. `b` may come from prepare_mm.
inline Operation grouped_mm(Operand a, Operand b, const TensorView& offsets) noexcept {
  return Operation({.kind = OperationKind::kGroupedMm,
                    .a = std::move(a),
                    .b = std::move(b),
                    .details = detail::OperationDetails{.third = offsets}});
}

/// In 1 to 3 dimensions, with PyTorch's order of axes and any strides. `weight` may come from
/// prepare_convolution.
inline Operation convolution(const TensorView& input, Operand weight,
                             const std::optional<TensorView>& bias = std::nullopt,
                             const ConvolutionOptions& options = {}) noexcept {
  return Operation({.kind = OperationKind::kConvolution,
                    .a = input,
                    .b = std::move(weight),
                    .bias = bias,
                    .details = detail::OperationDetails{.convolution = options}});
}

/// PyTorch's scaled_dot_product_attention. There may be fewer heads of keys than of queries.
inline Operation attention(const TensorView& query, const TensorView& key, const TensorView& value,
                           const std::optional<TensorView>& attn_mask = std::nullopt,
                           const AttentionOptions& options = {}) noexcept {
  return Operation({.kind = OperationKind::kAttention,
                    .a = query,
                    .b = key,
                    .bias = attn_mask,
                    .details = detail::OperationDetails{.third = value, .attention = options}});
}

namespace detail {

inline Operation followed_by(const Operation& operation, const EpilogueStep& step) noexcept {
  OperationState state = operation.detail_state();
  // Integers are scaled as floats.
  if (is_int8(state.a.detail_state().tensor.dtype) && is_bare_codes(state.b.detail_state()) &&
      state.kind < OperationKind::kConvolution) {
    take_as_codes(state.a);
  }
  (state.details ? *state.details : state.details.emplace()).epilogue.push_back(step);
  return Operation(std::move(state));
}

}  // namespace detail

/// The result times float factors that broadcast to it, such as [m, 1] or [n].
inline Operation scaled(const Operation& operation, const TensorView& factors) noexcept {
  return detail::followed_by(operation, {.factors = factors});
}

/// A function of the result. No checksum survives it, so its check recomputes the rows.
inline Operation activated(const Operation& operation, Activation activation) noexcept {
  return detail::followed_by(operation, {.activation = activation});
}

}  // namespace matcheck
