#pragma once

#include <new>
#include <utility>

#include "matcheck/core/detail/scratch.h"
#include "matcheck/verify/detail/check_frame.h"
#include "matcheck/verify/detail/lower/call_rules.h"
#include "matcheck/verify/detail/queued_check.h"
#include "matcheck/verify/enqueue.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// The start of a pending check's block.
struct DeferredCheck {
  QueuedSums sums;
  Precision precision;
  VerifyOptions options;
};

inline Status enqueue_check(const Operation& operation, const TensorView& tensor,
                            const VerifyOptions& options, Context& context,
                            PendingState<Report>& state) noexcept {
  const DefaultFloatEnvironment environment;
  const Call call(operation);
  const Argument output = {"output", tensor};
  Report& report = state.report;
  report.operation = operation.kind();
  Result<Problem> problem = lower_checked(operation, tensor, options, context);
  if (!problem) return problem.status();
  fold_batches_into_rows(*problem);
  report.shape = tensor.shape;
  Queue queue = open_queue(call, context, &output);
  MATCHECK_TRY(queue.status());
  MATCHECK_TRY(check_can_defer(call.name, find_unsupported_reason(call, output, options, queue)));
  const ProbeOptions probe = probe_for(call.weights(), options, tensor.device.kind);
  const Precision precision = start_report(product_facts(call, *problem), probe, options,
                                           tensor.device.kind, queue, environment, report);
  if (!has_elements_to_judge(precision, report)) {
    return conclude_report(precision, 1, queue, report, [](ReportBuilder&) { return Status(); });
  }

  QueuedSums sums(*problem, prepared_checksums(call.weights(), problem->geometry.k), probe);
  DeferredCheck* home = nullptr;
  Result<SharedBlock> block = divide_new_block(call.name, context, [&](Arena& arena) {
    home = arena.take<DeferredCheck>(1);
    sums.divide(arena);
  });
  if (!block) return block.status();
  Session& session = *queue.session();
  session.defer();
  session.retain(call.weights().resident);
  sums.enqueue(*problem, queue);
  session.submit(queue.stream());
  MATCHECK_TRY(queue.status());
  new (home) DeferredCheck{sums, precision, options};
  state.block = *std::move(block);
  state.checksums = call.weights().checksums;
  state.queue = std::move(queue);
  return {};
}

inline Report collect_check(PendingState<Report>& state, bool can_recompute) noexcept {
  if (!state.queue) return state.report;
  const DefaultFloatEnvironment environment;
  const auto& check = state.block.front<DeferredCheck>();
  Queue& queue = *state.queue;
  Report report = state.report;
  report.status = conclude_report(
      check.precision, check.options.max_findings, queue, report, [&](ReportBuilder& builder) {
        if (!queue.finish()) return queue.status();
        QueuedSums sums = check.sums;
        QueuedCheck(sums, check.precision,
                    checker_roundoff(queue.backend(), check.precision.product), builder)
            .run(can_recompute);
        return Status();
      });
  return report;
}

}  // namespace matcheck::detail::inline MATCHECK_MODE

namespace matcheck::inline MATCHECK_MODE {

MATCHECK_API Pending<Report> enqueue_verify(const Operation& operation, const TensorView& output,
                                            const VerifyOptions& options,
                                            Context& context) noexcept {
  detail::PendingState<Report> state;
  if (output.device.kind == DeviceKind::kCpu) {
    state.report = verify(operation, output, options, context);
  } else {
    state.report.status = detail::enqueue_check(operation, output, options, context, state);
  }
  return Pending(std::move(state));
}

MATCHECK_API Report collect(Pending<Report>& pending) noexcept {
  return detail::collect_check(pending.detail_state(), /*can_recompute=*/false);
}

MATCHECK_API Report collect(Pending<Report>& pending, const Operation& operation,
                            const TensorView& output, Context& context) noexcept {
  detail::PendingState<Report>& state = pending.detail_state();
  if (!state.queue) return state.report;
  const Status fits = detail::check_report_is_about("collect", state.report, operation, output);
  if (!fits.ok()) return {.status = fits};
  const bool has_operands = !operation.detail_state().b.detail_state().detached;
  const Report report = detail::collect_check(state, has_operands);
  if (!has_operands || report.suspect_rows == 0) return report;
  // Suspects are rare, so screening once more costs little and keeps one path to confirmation.
  return verify(operation, output, state.block.front<detail::DeferredCheck>().options, context);
}

}  // namespace matcheck::inline MATCHECK_MODE
