#pragma once

#include "matcheck/args/check_args.h"
#include "matcheck/args/detail/executorch_rules.h"
#include "matcheck/args/detail/input_rules.h"
#include "matcheck/args/detail/output_rules.h"

namespace matcheck::inline MATCHECK_MODE {

MATCHECK_API Result<Shape> output_shape(const Operation& operation, ArgRules rules) noexcept {
  const detail::Call call(operation);
  return rules == ArgRules::kExecuTorch ? detail::check_executorch_inputs(call)
                                        : detail::check_inputs(call);
}

MATCHECK_API Status check_args(const Operation& operation, const TensorView& output,
                               ArgRules rules) noexcept {
  const detail::Call call(operation);
  if (rules == ArgRules::kExecuTorch) return detail::check_executorch_args(call, output);
  return detail::check_call(call, output, nullptr);
}

MATCHECK_API Status check_args(const Operation& operation, const QuantizedView& output) noexcept {
  const detail::QuantizedState& state = output.detail_state();
  return detail::check_call(detail::Call(operation), state.as_decoded(), &state);
}

}  // namespace matcheck::inline MATCHECK_MODE
