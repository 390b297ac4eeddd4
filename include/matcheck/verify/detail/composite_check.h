#pragma once

// Sends each operation that is more than one plain product to its lowering.

#include "matcheck/verify/detail/attention_check.h"
#include "matcheck/verify/detail/complex_check.h"
#include "matcheck/verify/detail/convolution_check.h"
#include "matcheck/verify/detail/grouped_check.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// Whether `verify` needs more than the pipeline's first stage to lower a call.
inline bool is_composite(const Call& call, const TensorView& output) noexcept {
  return call.details != nullptr || output.dtype == DType::kComplex64 ||
         output.dtype == DType::kComplex128 || call.is_exact_on_codes(output.dtype);
}

/// Prepared checksums are no use after an activation, nor for an exact product of quantised
/// factors.
inline Status check_can_recompute(const CompositeCall& composite) noexcept {
  const Call& call = composite.call;
  const bool is_activated =
      call.has_epilogue() &&
      std::any_of(call.details->epilogue.begin(), call.details->epilogue.end(),
                  [](const EpilogueStep& step) { return !step.factors; });
  const bool is_exact = call.is_exact_on_codes(composite.output.dtype);
  if (call.weights.detached && (is_activated || is_exact)) {
    return invalid(call.name, "{} is detached; expected the weights, which {} needs", call.b,
                   is_activated ? "an activation" : "an exact output");
  }
  if (!is_activated) return {};
  // As for an exhaustive check: a read of the weights for every few rows.
  const Shape& b = call.b.tensor.shape;
  const double depth = b.rank() == 0 ? 0 : static_cast<double>(b[call.summed_axis_of_b()]);
  return check_work(call.name, composite.options.row_share * depth / kRecomputedRows *
                                   static_cast<double>(element_count(composite.output.shape)));
}

inline Status check_one_part(const CompositeCall& composite) noexcept {
  LoweredCall lowered;
  MATCHECK_TRY(lowered.lower(composite.call, composite.output, composite.quantized,
                             composite.options, composite.context, composite.caller_flushes,
                             composite.report));
  PartsCheck parts(composite, *lowered.plan, *lowered.queue, lowered.unsupported_reason);
  MATCHECK_TRY(parts.check(lowered.problem, 0, 0));
  return parts.conclude();
}

MATCHECK_RARE inline Status check_composite(const CompositeCall& composite) noexcept {
  const Call& call = composite.call;
  composite.report.operation = call.kind;
  MATCHECK_TRY(check_operation(call, composite.output, composite.quantized));
  MATCHECK_TRY(check_options(call.name, composite.options, !call.weights.detached));
  MATCHECK_TRY(check_has_backend(call.name, call.a, composite.context));
  composite.report.shape = composite.output.shape;
  MATCHECK_TRY(check_can_recompute(composite));
  if (call.kind == OperationKind::kAttention) return check_attention(composite);
  if (call.kind == OperationKind::kConvolution) return check_convolution(composite);
  if (call.kind == OperationKind::kGroupedMm) return check_grouped_mm(composite);
  if (is_complex(composite.output.dtype)) return ComplexCheck(composite).run();
  return check_one_part(composite);
}

}  // namespace matcheck::detail::inline MATCHECK_MODE
