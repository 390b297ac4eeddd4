#pragma once

#include "matcheck/args/check_args.h"
#include "matcheck/args/detail/executorch_rules.h"
#include "matcheck/args/detail/operation_rules.h"

namespace matcheck::inline MATCHECK_MODE {

MATCHECK_API Result<Shape> output_shape(const Operation& operation, ArgRules rules) noexcept {
  const detail::Call call(operation);
  if (rules != ArgRules::kExecuTorch) return detail::operation_shape(call);
  MATCHECK_TRY(detail::check_is_plain("ExecuTorch's rules", call));
  return detail::check_executorch_inputs(call);
}

MATCHECK_API Status check_args(const Operation& operation, const TensorView& output,
                               ArgRules rules) noexcept {
  const detail::Call call(operation);
  if (rules != ArgRules::kExecuTorch) return detail::check_operation(call, output, nullptr);
  MATCHECK_TRY(detail::check_is_plain("ExecuTorch's rules", call));
  return detail::check_executorch_args(call, output);
}

MATCHECK_API Status check_args(const Operation& operation, const QuantizedView& output) noexcept {
  const detail::QuantizedState& state = output.detail_state();
  return detail::check_operation(detail::Call(operation), state.as_decoded(), &state);
}

}  // namespace matcheck::inline MATCHECK_MODE
