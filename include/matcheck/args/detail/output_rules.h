#pragma once

// The rules for the tensor that receives a product.

#include <optional>
#include <string_view>

#include "matcheck/args/detail/call.h"
#include "matcheck/args/detail/input_rules.h"
#include "matcheck/args/detail/output_spec.h"
#include "matcheck/args/detail/overlap.h"
#include "matcheck/args/detail/view_rules.h"
#include "matcheck/core/config.h"

namespace matcheck::detail::inline MATCHECK_MODE {

inline OutputSpec output_spec(const Call& call, const Shape& shape) noexcept {
  return {.kind = call.kind,
          .shape = shape,
          .a_dtype = call.a.tensor.dtype,
          .b_dtype = call.b.tensor.dtype,
          .bias_dtype = call.bias ? std::optional(call.bias->tensor.dtype) : std::nullopt,
          .device = call.a.tensor.device,
          .has_quantized_factor = call.has_quantized_factor()};
}

inline Status check_output_dtype(const OutputSpec& spec, const Argument& output) noexcept {
  const std::string_view call = name_of(spec.kind);
  const DType dtype = output.tensor.dtype;
  if (spec.has_quantized_factor && spec.bias_dtype == DType::kI32) {
    return invalid(call, "bias has dtype i32; expected floats beside {}", output);
  }
  if (spec.has_quantized_factor && dtype == DType::kI32) {
    return invalid(call,
                   "{} is exact; expected f32, f16 or bf16, or integer codes and zero points with "
                   "no scales or offsets",
                   output);
  }
  if (spec.has_quantized_factor) return check_fits_quantized(call, output);
  if (!can_store_product(spec.a_dtype, spec.b_dtype, dtype)) {
    const bool can_widen = is_float(spec.a_dtype) && spec.a_dtype != DType::kF64;
    return invalid(call, "{} has dtype {}; expected {}{} for inputs of {} and {}", output,
                   name_of(dtype), name_of(is_int8(spec.a_dtype) ? DType::kI32 : spec.a_dtype),
                   is_mixable(spec.a_dtype) ? " or another float of 16 bits or more"
                   : can_widen              ? " or a wider float"
                                            : "",
                   name_of(spec.a_dtype), name_of(spec.b_dtype));
  }
  if (spec.bias_dtype && spec.bias_dtype != spec.a_dtype && spec.bias_dtype != dtype &&
      !(is_mixable(*spec.bias_dtype) && is_mixable(dtype))) {
    return invalid(call, "bias has dtype {}; expected {}, like the inputs, or the dtype of {}",
                   name_of(*spec.bias_dtype), name_of(spec.a_dtype), output);
  }
  return {};
}

inline Status check_is_writable(std::string_view call, const Argument& output) noexcept {
  if (!overlaps_itself(output.tensor)) return {};
  return invalid(call, "{} overlaps itself with strides {}; expected one address per element",
                 output, ShapeText{output.tensor.strides});
}

inline Status check_are_separate(std::string_view call, const Argument& output,
                                 const Argument& input) noexcept {
  if (!share_memory(input.tensor, output.tensor)) return {};
  return invalid(call, "{} overlaps {}; expected separate memory", output, input);
}

inline Status check_output(const OutputSpec& spec, const TensorView& tensor) noexcept {
  const std::string_view call = name_of(spec.kind);
  const Argument output = {"output", tensor};
  MATCHECK_TRY(check_view(call, output));
  MATCHECK_TRY(check_device(call, output, spec.device));
  if (tensor.shape != spec.shape) {
    return invalid(call, "{} has the wrong shape; expected {}", output, ShapeText{spec.shape});
  }
  MATCHECK_TRY(check_output_dtype(spec, output));
  return check_is_writable(call, output);
}

/// Requires an output that passed check_output.
inline Status check_output_is_separate(const Call& call, const TensorView& output) noexcept {
  const auto check_against = [&](const Argument& input, const QuantizedState* quantized) {
    if (quantized == nullptr) return check_are_separate(call.name, {"output", output}, input);
    return check_are_separate(call.name, {"output", output}, {input.name, footprint(*quantized)});
  };
  MATCHECK_TRY(check_against(call.a, call.quantized_a()));
  if (!call.weights.detached) MATCHECK_TRY(check_against(call.b, call.quantized_b()));
  if (!call.bias || is_same_tensor(call.bias->tensor, output)) return {};
  return check_against(*call.bias, nullptr);
}

inline Status check_quantized_output(const Call& call, const Shape& shape,
                                     const QuantizedState& output) noexcept {
  if (output.format) {
    return invalid(call.name, "output has a foreign format; expected codes with known scales");
  }
  MATCHECK_TRY(check_quantized_layout(call.name, "output", output));
  MATCHECK_TRY(check_quantized_memory(call.name, "output", output));
  if (is_integer(call.input_dtype()) || call.input_dtype() == DType::kF64) {
    return invalid(call.name,
                   "{} has a quantised output; expected floats up to f32, or quantized()", call.a);
  }
  MATCHECK_TRY(check_output(output_spec(call, shape), output.as_decoded()));
  MATCHECK_TRY(check_is_writable(call.name, {"output", output.codes.tensor}));
  return check_output_is_separate(call, footprint(output));
}

/// The rules that remain once the inputs have given the output's shape, or an error.
inline Status check_memory_and_output(const Call& call, const Result<Shape>& shape,
                                      const TensorView& output,
                                      const QuantizedState* quantized) noexcept {
  if (!shape) return shape.status();
  MATCHECK_TRY(check_input_memory(call));
  if (quantized != nullptr) return check_quantized_output(call, *shape, *quantized);
  OutputSpec spec = output_spec(call, *shape);
  if (output.dtype == DType::kI32 && call.has_integer_factors()) {
    MATCHECK_TRY(check_integer_scalars(call));
    spec.a_dtype = spec.b_dtype = DType::kI32;
    spec.has_quantized_factor = false;
  }
  MATCHECK_TRY(check_output(spec, output));
  return check_output_is_separate(call, output);
}

/// All of PyTorch's rules. With `quantized`, `output` is its as_decoded().
inline Status check_call(const Call& call, const TensorView& output,
                         const QuantizedState* quantized) noexcept {
  return check_memory_and_output(call, check_inputs(call), output, quantized);
}

}  // namespace matcheck::detail::inline MATCHECK_MODE
