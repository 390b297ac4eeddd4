#pragma once

// What every form of `verify` does before and after it judges.

#include "matcheck/args/detail/call.h"
#include "matcheck/backend/detail/select_backend.h"
#include "matcheck/core/config.h"
#include "matcheck/core/detail/float_environment.h"
#include "matcheck/verify/detail/bounds/precision.h"
#include "matcheck/verify/detail/report/report_builder.h"
#include "matcheck/verify/detail/sum/checksums.h"

namespace matcheck::detail::inline MATCHECK_MODE {

inline Queue open_queue(const Call& call, const Context& context, const Argument* output) noexcept {
  return open_queue(call.name, context,
                    {&call.a, &call.b, call.reads_bias() ? &*call.bias : nullptr, output});
}

/// Why a check on a device cannot be queued whole; empty if it can. The screen does not read
/// prepared weights, so their layout is no unsupported_reason.
inline std::string_view find_unsupported_reason(const Call& call, const Argument& output,
                                                const VerifyOptions& options,
                                                const Queue& queue) noexcept {
  if (options.depth == Depth::kExhaustive) return "Depth::kExhaustive";
  return find_unsupported_reason(queue, JobKind::kProduct,
                                 {&call.a, call.weights().checksums ? nullptr : &call.b,
                                  call.reads_bias() ? &*call.bias : nullptr, &output});
}

/// Fills in how the check is run, and returns its precision.
inline Precision start_report(const ProductFacts& product, const ProbeOptions& probe,
                              const VerifyOptions& options, DeviceKind device, const Queue& queue,
                              const DefaultFloatEnvironment& environment, Report& report) noexcept {
  report.arithmetic =
      options.arithmetic.value_or(default_arithmetic(device, product.input, product.output));
  report.bound = options.bound;
  report.seed = probe.seed;
  report.groups = probe.groups;
  report.backend = queue.backend().name();
  return resolve_precision(product, report.arithmetic, report.bound,
                           device == DeviceKind::kCpu && environment.caller_flushes());
}

inline bool has_elements_to_judge(const Precision& precision, const Report& report) noexcept {
  const Scalars scalars = precision.product.scalars;
  return !is_empty(report.shape) && is_finite(scalars.alpha) && is_finite(scalars.beta);
}

/// Calls `judge(builder)`, which returns a Status, unless there is nothing to judge.
template <class Judge>
Status conclude_report(const Precision& precision, std::int64_t max_findings, const Queue& queue,
                       Report& report, const Judge& judge) noexcept {
  MATCHECK_TRY(queue.status());
  ReportBuilder builder(report, max_findings);
  if (has_elements_to_judge(precision, report)) {
    if (precision.is_too_coarse()) builder.add_doubt(Doubt::kCoarseAccumulator, 0);
    MATCHECK_TRY(judge(builder));
  } else if (!is_empty(report.shape)) {
    builder.add_doubt(Doubt::kNonFiniteInput, 0);
  }
  report.transfers = queue.transfers();
  builder.conclude();
  return {};
}

}  // namespace matcheck::detail::inline MATCHECK_MODE
