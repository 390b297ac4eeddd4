#pragma once

// Sends each operation that is more than one plain product to its lowering.

#include "matcheck/verify/detail/attention_check.h"
#include "matcheck/verify/detail/convolution_check.h"
#include "matcheck/verify/detail/grouped_check.h"

namespace matcheck::detail::inline MATCHECK_MODE {

MATCHECK_RARE inline Status check_composite(const CompositeCall& composite) noexcept {
  const Call& call = composite.call;
  composite.report.operation = call.kind;
  MATCHECK_TRY(check_operation(call, composite.output, composite.quantized));
  MATCHECK_TRY(check_options(call.name, composite.options, !call.weights.detached));
  MATCHECK_TRY(check_has_backend(call.name, call.a, composite.context));
  composite.report.shape = composite.output.shape;
  if (call.has_epilogue()) return check_is_plain("verify", call);
  if (call.kind == OperationKind::kAttention) return check_attention(composite);
  if (call.kind == OperationKind::kConvolution) return check_convolution(composite);
  return check_grouped_mm(composite);
}

}  // namespace matcheck::detail::inline MATCHECK_MODE
