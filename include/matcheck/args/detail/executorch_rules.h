#pragma once

// ExecuTorch's argument checks, no more and no less: they look at ranks, dtypes and the summed
// extent, and never at the bias's shape, the output's extents, strides, data or devices.

#include "matcheck/args/detail/input_rules.h"
#include "matcheck/core/config.h"

namespace matcheck::detail::inline MATCHECK_MODE {

inline Status check_has_dtype_of(std::string_view call, const Argument& argument,
                                 const Argument& model) noexcept {
  if (argument.tensor.dtype == model.tensor.dtype) return {};
  return invalid(call, "{} has dtype {}; expected {}, like {}", argument,
                 name_of(argument.tensor.dtype), name_of(model.tensor.dtype), model);
}

inline Result<Shape> check_executorch_inputs(const Call& call) noexcept {
  const OperationKind kind = call.kind;
  if (kind == OperationKind::kMatmul || kind == OperationKind::kBaddbmm) {
    return failure(StatusCode::kUnsupported, call.name,
                   "ExecuTorch has no rule for it; expected mm, bmm, addmm or linear");
  }
  if (call.has_quantized_factor()) {
    return failure(StatusCode::kUnsupported, call.name,
                   "ExecuTorch has no rule for quantised factors; expected plain views");
  }
  MATCHECK_TRY(check_preparation(call));
  MATCHECK_TRY(check_layout(call.name, call.a));
  MATCHECK_TRY(check_layout(call.name, call.b));
  if (call.is_linear()) {
    MATCHECK_TRY(check_rank(call.name, call.a, 2, kMaxRank));
    MATCHECK_TRY(check_rank(call.name, call.b, 2, 2));
  } else {
    MATCHECK_TRY(check_ranks(call));
  }
  MATCHECK_TRY(check_has_dtype_of(call.name, call.b, call.a));
  if (kind == OperationKind::kAddmm)
    MATCHECK_TRY(check_has_dtype_of(call.name, *call.bias, call.a));
  return product_shape(call);
}

inline Status check_executorch_args(const Call& call, const TensorView& tensor) noexcept {
  const Argument output = {"output", tensor};
  const int rank = call.a.tensor.shape.rank();
  MATCHECK_TRY(check_executorch_inputs(call).status());
  MATCHECK_TRY(check_layout(call.name, output));
  MATCHECK_TRY(check_rank(call.name, output, rank, rank));
  return check_has_dtype_of(call.name, output, call.a);
}

}  // namespace matcheck::detail::inline MATCHECK_MODE
