#pragma once

#include <optional>
#include <string_view>

#include "matcheck/args/operation.h"
#include "matcheck/core/detail/quantized_layout.h"
#include "matcheck/core/detail/text.h"

namespace matcheck::detail {

/// An operation's arguments, under the names that messages use for them.
struct Call {
  Call(OperationKind operation_kind, const OperandState& a_operand, const OperandState& b_operand,
       const std::optional<TensorView>& bias_tensor, Scalars factors,
       const OperationDetails* operation_details = nullptr) noexcept
      : kind(operation_kind),
        scalars(factors),
        input(a_operand),
        weights(b_operand),
        details(operation_details),
        name(name_of(kind)),
        a{kind == OperationKind::kAttention ? "query"
          : has_weight()                    ? "input"
                                            : "a",
          input.tensor},
        b{kind == OperationKind::kAttention ? "key"
          : has_weight()                    ? "weight"
                                            : "b",
          weights.tensor} {
    if (bias_tensor)
      bias.emplace(
          Argument{kind == OperationKind::kAttention ? "attn_mask" : "bias", *bias_tensor});
  }
  explicit Call(const OperationState& state) noexcept
      : Call(state.kind, state.a.detail_state(), state.b.detail_state(), state.bias, state.scalars,
             state.details ? &*state.details : nullptr) {}
  explicit Call(const Operation& operation) noexcept : Call(operation.detail_state()) {}

  [[nodiscard]] bool is_linear() const noexcept { return kind == OperationKind::kLinear; }
  [[nodiscard]] bool has_weight() const noexcept {
    return is_linear() || kind == OperationKind::kConvolution;
  }
  [[nodiscard]] bool has_epilogue() const noexcept {
    return details != nullptr && details->epilogue.count > 0;
  }
  [[nodiscard]] bool reads_bias() const noexcept { return bias && scalars.beta != 0; }
  /// Null unless the bias is read.
  [[nodiscard]] const Argument* read_bias() const noexcept {
    return reads_bias() ? &*bias : nullptr;
  }
  /// Null for a plain factor.
  [[nodiscard]] const QuantizedState* quantized_a() const noexcept {
    return input.quantized ? &*input.quantized : nullptr;
  }
  [[nodiscard]] const QuantizedState* quantized_b() const noexcept {
    return weights.quantized ? &*weights.quantized : nullptr;
  }
  /// Null for a quantised factor.
  [[nodiscard]] const Argument* plain_a() const noexcept { return input.quantized ? nullptr : &a; }
  [[nodiscard]] const Argument* plain_b() const noexcept {
    return weights.quantized ? nullptr : &b;
  }
  [[nodiscard]] bool has_quantized_factor() const noexcept {
    return quantized_a() != nullptr || quantized_b() != nullptr;
  }
  /// Whether quantised factors are multiplied as integers. The rules say whether they may be.
  [[nodiscard]] bool is_exact_on_codes(DType output) const noexcept {
    return output == DType::kI32 && has_quantized_factor();
  }
  /// Whether quantised factors may have an exact i32 output. Requires valid factors.
  [[nodiscard]] bool has_integer_factors() const noexcept {
    return quantized_a() != nullptr && quantized_b() != nullptr &&
           has_integer_values(*quantized_a()) && has_integer_values(*quantized_b());
  }
  /// The dtype that sets the product's precision: that of a plain factor, if there is one, and f32
  /// for a mix, which a kernel widens.
  [[nodiscard]] DType input_dtype() const noexcept {
    if (quantized_a() != nullptr) return b.tensor.dtype;
    const bool is_mix =
        quantized_b() == nullptr && a.tensor.dtype != b.tensor.dtype && is_mixable(a.tensor.dtype);
    return is_mix ? DType::kF32 : part_dtype(a.tensor.dtype);
  }
  [[nodiscard]] int summed_axis_of_b() const noexcept {
    const int rank = b.tensor.shape.rank();
    return rank == 1 || is_linear() ? rank - 1 : rank - 2;
  }

  OperationKind kind;
  Scalars scalars;
  const OperandState& input;
  const OperandState& weights;
  /// Null for a plain product.
  const OperationDetails* details;
  std::string_view name;
  Argument a;
  Argument b;
  std::optional<Argument> bias;
};

}  // namespace matcheck::detail
