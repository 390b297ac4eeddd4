#pragma once

#include <new>
#include <utility>

#include "matcheck/core/detail/float_environment.h"
#include "matcheck/core/detail/scratch.h"
#include "matcheck/verify/detail/lowered_call.h"
#include "matcheck/verify/detail/pipeline.h"
#include "matcheck/verify/enqueue.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// The start of a pending check's block.
struct DeferredCheck {
  SumStore sums;
  Plan plan;
  VerifyOptions options;
};

inline Status enqueue_check(const Operation& operation, const TensorView& tensor,
                            const VerifyOptions& options, Context& context,
                            PendingState<Report>& state) noexcept {
  const DefaultFloatEnvironment environment;
  const Call call(operation);
  LoweredCall lowered;
  MATCHECK_TRY(lowered.lower(call, tensor, nullptr, options, context, environment.caller_flushes(),
                             state.report));
  const Plan& plan = *lowered.plan;
  Queue& queue = *lowered.queue;
  MATCHECK_TRY(defer(call.name, lowered.unsupported_reason, queue));
  if (!Pipeline::has_elements_to_judge(plan, tensor.shape)) {
    return Pipeline(plan, options, {}, queue, state.report).run(nullptr, [](const Panel&) {
      return true;
    });
  }

  const Problem& problem = lowered.problem;
  Summer summer(problem, prepared_checksums(call.weights, problem.geometry.k), plan.probe,
                call.scalars, Summer::Mode::kQueued);
  DeferredCheck* home = nullptr;
  Result<SharedBlock> block = divide_new_block(call.name, context, [&](Arena& arena) {
    home = arena.take<DeferredCheck>(1);
    summer.divide_results(arena);
  });
  if (!block) return block.status();
  queue.session()->retain(call.weights.resident);
  if (summer.sum_all(queue)) queue.session()->submit(queue.stream());
  MATCHECK_TRY(queue.status());
  new (home) DeferredCheck{summer.store(), plan, options};
  state.block = *std::move(block);
  state.checksums = call.weights.checksums;
  state.queue = std::move(queue);
  return {};
}

inline Report collect_check(PendingState<Report>& state, bool defers_suspects) noexcept {
  if (!state.queue) return state.report;
  const DefaultFloatEnvironment environment;
  const auto& check = state.block.front<DeferredCheck>();
  Queue& queue = *state.queue;
  Report report = state.report;
  report.status =
      Pipeline(check.plan, check.options, {.defers_suspects = defers_suspects}, queue, report)
          .run(&check.sums, [&](const Panel& panel) {
            return queue.finish() && complete_queued_sums(check.sums, panel);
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
  return detail::collect_check(pending.detail_state(), /*defers_suspects=*/false);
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
