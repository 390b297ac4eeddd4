#pragma once

#include <string>

#include "matcheck/args/detail/operation_rules.h"
#include "matcheck/core/detail/float_environment.h"
#include "matcheck/verify/detail/diagnose/attention_diagnosis.h"
#include "matcheck/verify/detail/diagnose/diagnosis_text.h"
#include "matcheck/verify/detail/diagnose/product_diagnosis.h"
#include "matcheck/verify/diagnosis.h"
#include "matcheck/verify/verify.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// With `quantized`, `output` is its as_decoded().
inline Status diagnose_failure(const Report& report, const Operation& operation,
                               const TensorView& output, const QuantizedState* quantized,
                               Context& context, Diagnosis& diagnosis) noexcept {
  const DefaultFloatEnvironment environment;
  const Call call(operation);
  const VerifyOptions options = {
      .arithmetic = report.arithmetic, .bound = report.bound, .depth = Depth::kExhaustive};
  const bool is_attention = call.kind == OperationKind::kAttention;
  Problem problem;
  if (is_attention) {
    MATCHECK_TRY(check_operation(call, output, quantized));
    MATCHECK_TRY(check_options(call.name, options, /*has_operands=*/true));
    MATCHECK_TRY(check_has_backend(call.name, call.a, context));
  } else {
    MATCHECK_TRY(check_is_plain("diagnose", call));
    if (call.weights.detached) {
      return invalid("diagnose", "{} is detached; expected the operands, to recompute with",
                     call.b);
    }
    MATCHECK_TRY(lower_checked(call, output, options, context, problem, quantized));
  }
  MATCHECK_TRY(check_report_is_about("diagnose", report, operation, output));
  diagnosis.shape = output.shape;
  if (is_empty(output.shape)) return {};
  const bool flushes = environment.caller_flushes();
  return is_attention ? diagnose_attention(report, call, output, flushes, context, diagnosis)
                      : diagnose_product(report, call, {"output", output}, problem, flushes,
                                         context, diagnosis);
}

inline Diagnosis diagnose_call(const Report& report, const Operation& operation,
                               const TensorView& output, const QuantizedState* quantized,
                               Context& context) noexcept {
  if (report.verdict != Verdict::kFail) return {.status = report.status};
  Diagnosis diagnosis;
  const Status status = diagnose_failure(report, operation, output, quantized, context, diagnosis);
  return status.ok() ? diagnosis : Diagnosis{.status = status};
}

}  // namespace matcheck::detail::inline MATCHECK_MODE

namespace matcheck::inline MATCHECK_MODE {

MATCHECK_API Diagnosis diagnose(const Report& report, const Operation& operation,
                                const TensorView& output, Context& context) noexcept {
  return detail::diagnose_call(report, operation, output, nullptr, context);
}

MATCHECK_API Diagnosis diagnose(const Report& report, const Operation& operation,
                                const TensorView& output) noexcept {
  Context context;
  return diagnose(report, operation, output, context);
}

MATCHECK_API Diagnosis diagnose(const Report& report, const Operation& operation,
                                const QuantizedView& output, Context& context) noexcept {
  const detail::QuantizedState& state = output.detail_state();
  return detail::diagnose_call(report, operation, state.as_decoded(), &state, context);
}

MATCHECK_API Diagnosis diagnose(const Report& report, const Operation& operation,
                                const QuantizedView& output) noexcept {
  Context context;
  return diagnose(report, operation, output, context);
}

MATCHECK_API std::string to_string(const Diagnosis& diagnosis) {
  return diagnosis.status.ok() ? detail::describe_diagnosis(diagnosis)
                               : detail::describe_error(diagnosis.status);
}

}  // namespace matcheck::inline MATCHECK_MODE
