#pragma once

// The argument rules of any operation.

#include "matcheck/args/detail/attention_rules.h"
#include "matcheck/args/detail/convolution_rules.h"
#include "matcheck/args/detail/epilogue_rules.h"
#include "matcheck/args/detail/output_rules.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// Checks all that can be known without data or an output, and returns the output's shape.
inline Result<Shape> operation_shape(const Call& call) noexcept {
  Result<Shape> shape = call.kind == OperationKind::kAttention     ? attention_shape(call)
                        : call.kind == OperationKind::kConvolution ? convolution_shape(call)
                                                                   : check_inputs(call);
  if (shape) MATCHECK_TRY(check_epilogue_inputs(call, *shape));
  return shape;
}

/// With `quantized`, `output` is its as_decoded().
inline Status check_operation(const Call& call, const TensorView& output,
                              const QuantizedState* quantized) noexcept {
  MATCHECK_TRY(
      call.kind == OperationKind::kAttention     ? check_attention_args(call, output, quantized)
      : call.kind == OperationKind::kConvolution ? check_convolution_args(call, output, quantized)
                                                 : check_call(call, output, quantized));
  MATCHECK_TRY(check_epilogue_inputs(call, output.shape));
  return check_epilogue_output(call, output, quantized);
}

/// For what takes only the six plain products.
inline Status check_is_plain(std::string_view function, const Call& call) noexcept {
  if (call.details == nullptr) return {};
  return failure(StatusCode::kUnsupported, function,
                 "the operation is {}{}; expected mm, bmm, matmul, addmm, baddbmm or linear alone",
                 call.has_epilogue() ? "a scaled or activated " : "", call.name);
}

}  // namespace matcheck::detail::inline MATCHECK_MODE
