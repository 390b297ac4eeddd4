#pragma once

// The rules for `scaled` and `activated`.

#include "matcheck/args/detail/output_rules.h"

namespace matcheck::detail::inline MATCHECK_MODE {

inline Status check_epilogue_inputs(const Call& call, const Shape& output) noexcept {
  if (!call.has_epilogue()) return {};
  const EpilogueSteps& steps = call.details->epilogue;
  if (steps.count > EpilogueSteps::kMost) {
    return failure(StatusCode::kUnsupported, call.name,
                   "it is scaled or activated {} times; expected at most {}", steps.count,
                   EpilogueSteps::kMost);
  }
  if (call.kind == OperationKind::kAttention) {
    return failure(StatusCode::kUnsupported, call.name,
                   "it is scaled or activated; expected that only of a product or a convolution");
  }
  for (const EpilogueStep& step : steps) {
    if (!step.factors) {
      if (step.activation <= Activation::kSilu) continue;
      return invalid("activated", "activation is {}; expected an Activation enumerator",
                     static_cast<int>(step.activation));
    }
    const Argument factors = {"factors", *step.factors};
    MATCHECK_TRY(check_layout("scaled", factors));
    MATCHECK_TRY(check_device("scaled", factors, call.a.tensor.device));
    if (!is_float(factors.tensor.dtype)) {
      return invalid("scaled", "{} has dtype {}; expected a float", factors,
                     name_of(factors.tensor.dtype));
    }
    MATCHECK_TRY(check_broadcast("scaled", factors, output));
  }
  return {};
}

/// Requires an output that the operation itself may have.
inline Status check_epilogue_output(const Call& call, const TensorView& output,
                                    const QuantizedState* quantized) noexcept {
  if (!call.has_epilogue()) return {};
  if (!is_float(output.dtype)) {
    return invalid(call.name, "{} is scaled or activated; expected a float",
                   Argument{"output", output});
  }
  for (const EpilogueStep& step : call.details->epilogue) {
    if (!step.factors) continue;
    const Argument factors = {"factors", *step.factors};
    MATCHECK_TRY(check_memory("scaled", factors));
    MATCHECK_TRY(check_are_separate(
        "scaled", {"output", quantized != nullptr ? footprint(*quantized) : output}, factors));
  }
  return {};
}

}  // namespace matcheck::detail::inline MATCHECK_MODE
