#pragma once

#include <algorithm>
#include <string_view>

#include "matcheck/args/detail/output_rules.h"
#include "matcheck/core/detail/scratch.h"
#include "matcheck/verify/detail/check_frame.h"
#include "matcheck/verify/detail/expectation_check.h"
#include "matcheck/verify/detail/lower/call_rules.h"
#include "matcheck/verify/detail/product_check.h"
#include "matcheck/verify/detail/queued_check.h"
#include "matcheck/verify/verify.h"

namespace matcheck::detail::inline MATCHECK_MODE {

inline Status check_in_panels(std::string_view call, Plan& plan, const Precision& precision,
                              Queue& queue, Context& context, ReportBuilder& builder) noexcept {
  MATCHECK_TRY(divide_scratch(call, context, [&](Arena& arena) { plan.divide(arena); }));
  queue.stream().tiles = plan.tiles;
  return ProductCheck(plan, precision, queue, builder).run() ? Status() : queue.status();
}

MATCHECK_RARE inline Status check_on_device(std::string_view call, Plan& plan,
                                            const Precision& precision, Queue& queue,
                                            Context& context, ReportBuilder& builder) noexcept {
  QueuedSums sums(plan.problem, plan.prepared, plan.probe);
  bool* is_suspect = nullptr;
  MATCHECK_TRY(divide_scratch(call, context, [&](Arena& arena) {
    plan.divide_for_confirmation(arena);
    sums.divide(arena);
    is_suspect = arena.take<bool>(plan.problem.geometry.m);
  }));
  sums.enqueue(plan.problem, queue);
  Suspects suspects(plan, precision, queue, builder);
  const bool has_finished =
      queue.finish() &&
      QueuedCheck(sums, precision, checker_roundoff(queue.backend(), precision.product), builder)
          .run(plan.problem, suspects, is_suspect);
  return has_finished ? Status() : queue.status();
}

MATCHECK_PASSING_PATH inline Status verify_operation(const Operation& operation,
                                                     const TensorView& tensor,
                                                     const QuantizedView* quantized,
                                                     const VerifyOptions& options, Context& context,
                                                     Report& report) noexcept {
  const DefaultFloatEnvironment environment;
  const Call call(operation);
  const Argument output = {"output", tensor};
  report.operation = operation.kind();
  Result<Problem> problem = lower_checked(operation, tensor, options, context, quantized);
  if (!problem) return problem.status();
  fold_batches_into_rows(*problem);

  report.shape = tensor.shape;
  Plan plan(*problem, call.weights(), options, tensor.device.kind);
  Queue queue = open_queue(call, context, &output);
  const Precision precision = start_report(product_facts(call, *problem), plan.probe, options,
                                           tensor.device.kind, queue, environment, report);
  return conclude_report(
      precision, options.max_findings, queue, report, [&](ReportBuilder& builder) {
        const bool is_queued = queue.session() != nullptr &&
                               find_unsupported_reason(call, output, options, queue).empty();
        return is_queued ? check_on_device(call.name, plan, precision, queue, context, builder)
                         : check_in_panels(call.name, plan, precision, queue, context, builder);
      });
}

inline Status verify_expectation(const Expectation& expectation, const TensorView& tensor,
                                 const VerifyOptions& options, Context& context,
                                 Report& report) noexcept {
  if (!expectation.detail_state()) {
    return invalid("verify",
                   "expectation comes from a failed expect call or was moved from; "
                   "expected a successful expect");
  }
  const DefaultFloatEnvironment environment;
  const auto& state = expectation.detail_state().front<ExpectationState>();
  const std::string_view call = name_of(state.output.kind);
  const Argument output = {"output", tensor};
  report.operation = state.output.kind;
  MATCHECK_TRY(check_output(state.output, tensor));
  MATCHECK_TRY(check_output_is_supported(call, tensor));
  MATCHECK_TRY(check_has_backend(call, output, context));
  MATCHECK_TRY(check_options(call, options, /*has_operands=*/false));

  report.shape = tensor.shape;
  ProductFacts product = state.product;
  product.output = tensor.dtype;
  Queue queue = open_queue(call, context, {&output});
  const Precision precision =
      start_report(product, state.probe, options, tensor.device.kind, queue, environment, report);
  return conclude_report(
      precision, options.max_findings, queue, report, [&](ReportBuilder& builder) {
        const std::int64_t panel_rows = std::min(state.geometry.m, OutputSums::kPanelRows);
        OutputSums scratch;
        MATCHECK_TRY(divide_scratch(call, context, [&](Arena& arena) {
          scratch = OutputSums(arena, panel_rows, state.probe.groups);
        }));
        return check_against_expectation(state, tensor, precision, scratch, queue, builder)
                   ? Status()
                   : queue.status();
      });
}

}  // namespace matcheck::detail::inline MATCHECK_MODE

namespace matcheck::inline MATCHECK_MODE {

MATCHECK_API Report verify(const Operation& operation, const TensorView& output,
                           const VerifyOptions& options, Context& context) noexcept {
  Report report;
  report.status = detail::verify_operation(operation, output, nullptr, options, context, report);
  return report;
}

MATCHECK_API Report verify(const Operation& operation, const TensorView& output,
                           const VerifyOptions& options) noexcept {
  Context context;
  return verify(operation, output, options, context);
}

MATCHECK_API Report verify(const Operation& operation, const QuantizedView& output,
                           const VerifyOptions& options, Context& context) noexcept {
  Report report;
  report.status = detail::verify_operation(operation, output.detail_state().as_decoded(), &output,
                                           options, context, report);
  return report;
}

MATCHECK_API Report verify(const Operation& operation, const QuantizedView& output,
                           const VerifyOptions& options) noexcept {
  Context context;
  return verify(operation, output, options, context);
}

MATCHECK_API Report verify(const Expectation& expectation, const TensorView& output,
                           const VerifyOptions& options, Context& context) noexcept {
  Report report;
  report.status = detail::verify_expectation(expectation, output, options, context, report);
  return report;
}

MATCHECK_API Report verify(const Expectation& expectation, const TensorView& output,
                           const VerifyOptions& options) noexcept {
  Context context;
  return verify(expectation, output, options, context);
}

}  // namespace matcheck::inline MATCHECK_MODE
