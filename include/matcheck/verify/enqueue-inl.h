#pragma once

#include <algorithm>
#include <array>
#include <new>
#include <utility>

#include "matcheck/core/detail/float_environment.h"
#include "matcheck/core/detail/scratch.h"
#include "matcheck/verify/detail/lowered_call.h"
#include "matcheck/verify/detail/ring_check.h"
#include "matcheck/verify/detail/screen/device_screen.h"
#include "matcheck/verify/enqueue.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// The start of a pending check's block. Whether the tensors will still be there is known only when
/// it is collected, so the device tests the rows for both cases.
struct DeferredCheck {
  enum Test : std::uint8_t { kWithoutTensors, kWithTensors, kTests };

  [[nodiscard]] LedgerEntry entry(Test test) const noexcept {
    return LedgerEntry::read(entries.data() + test * LedgerEntry::kBytes, job.dtype);
  }

  std::string_view call;
  Plan plan;
  VerifyOptions options;
  ContextOptions context;
  /// Those of the prepared weights, or else undamped.
  Coefficients coefficients;
  ScreenJob job;
  /// `verify` would recompute every element.
  bool is_small;
  OptionalQuantized quantized_b;
  std::array<std::byte, kTests* LedgerEntry::kBytes> entries = {};
};

/// Gives the tests their memory, and returns where their entries are.
inline Matrix keep_test_results(ScreenJob& job, Queue& queue) noexcept {
  const Problem& problem = job.problem;
  const std::int64_t row_bytes =
      (problem.geometry.k + 2 * problem.geometry.n) * size_bytes(job.dtype);
  const std::int64_t capacity = std::min(std::clamp<std::int64_t>((1 << 21) / row_bytes, 16, 256),
                                         job.part.products * job.part.rows);
  Matrix entries;
  const auto divide = [&](DeviceArena arena) {
    entries = arena.take(Matrix::dense(DType::kU8, DeferredCheck::kTests, LedgerEntry::kBytes));
    job.tests[DeferredCheck::kWithoutTensors].entry = entries.take_rows(0, 1);
    job.tests[DeferredCheck::kWithoutTensors].ring =
        Ring(arena, problem, capacity, /*copies=*/true);
    job.tests[DeferredCheck::kWithTensors].entry = entries.take_rows(1, 1);
    if (job.keeps_derived) {
      job.kept = arena.take(
          Matrix::dense(DType::kU8, job.shares_b() ? 1 : job.part.products, job.derived_bytes()));
    }
    return arena.used_bytes();
  };
  divide(DeviceArena(queue.session()->keep(divide({}), queue.stream())));
  return entries;
}

inline Status enqueue_check(const Operation& operation, const TensorView& tensor,
                            const VerifyOptions& options, Context& context,
                            PendingState<Report>& state) noexcept {
  const DefaultFloatEnvironment environment;
  const Call call(operation);
  LoweredCall lowered;
  MATCHECK_TRY(lowered.lower(call, tensor, nullptr, options, context, environment.caller_flushes(),
                             state.report));
  const Plan& plan = *lowered.plan;
  const Problem& problem = lowered.problem;
  Queue& queue = *lowered.queue;
  const Check check = lowered.check(call, options, state.report);
  MATCHECK_TRY(defer(call.name, lowered.why_not_queued(options), queue));
  if (!Pipeline::has_elements_to_judge(plan, tensor.shape))
    return check_in_panels(check, queue, context, state.report);

  const PreparedChecksums* const prepared = prepared_checksums(call.weights, problem.geometry.k);
  DeferredCheck* home = nullptr;
  Coefficients coefficients;
  Result<SharedBlock> block = divide_new_block(call.name, context, [&](Arena& arena) {
    home = arena.take<DeferredCheck>(1);
    coefficients = prepared != nullptr ? prepared->coefficients
                                       : Coefficients(arena, problem.geometry.n, plan.probe);
  });
  if (!block) return block.status();
  if (prepared == nullptr) choose_coefficients(coefficients, problem.b.first, {});
  DeferredCheck& deferred = *new (home) DeferredCheck{
      call.name,
      plan,
      options,
      context.options(),
      coefficients,
      make_screen_job(plan, problem, check.choice, prepared, &coefficients),
      !chooses_screen(check),
      call.weights.quantized};
  ScreenJob& job = deferred.job;
  job.keeps_derived = prepared == nullptr;
  job.test_count = DeferredCheck::kTests;
  for (const auto test : {DeferredCheck::kWithoutTensors, DeferredCheck::kWithTensors}) {
    job.tests[test].rules =
        screen_rules(plan, problem, &coefficients, test == DeferredCheck::kWithTensors);
  }
  const Matrix entries = keep_test_results(job, queue);
  queue.session()->retain(call.weights.resident);
  queue.session()->screen({&job, 1}, queue.stream());
  queue.fetch_bytes(entries, deferred.entries.data());
  queue.session()->submit(queue.stream());
  MATCHECK_TRY(queue.status());
  // The description of quantised weights ends with the call.
  if (call.quantized_b() != nullptr) job.problem.b.first.bind(&*deferred.quantized_b);
  plan.describe(state.report);
  state.block = *std::move(block);
  state.checksums = call.weights.checksums;
  state.queue = std::move(queue);
  return {};
}

/// The host judges each copy of a suspect row as it would with detached weights.
MATCHECK_RARE inline Status judge_kept_rows(const PendingState<Report>& state, std::int64_t held,
                                            Report& report) noexcept {
  const auto& check = state.block.front<DeferredCheck>();
  const ScreenJob& job = check.job;
  Context context(check.context);
  Queue device = state.queue->sibling(check.call, check.context.allocator);
  Queue host(cpu_backend(check.context.cpu_backend), {});
  RingCopy rows;
  MATCHECK_TRY(rows.download(check.call, job.problem,
                             job.tests[DeferredCheck::kWithoutTensors].ring, held, device,
                             context));
  OperandState weights = {.detached = true, .checksums = state.checksums};
  for (std::int64_t index = 0, product = -1;
       index < held && report.finding_count < check.options.max_findings; ++index) {
    const RingSlot slot = rows.slot(index);
    const std::int64_t wanted = job.shares_b() ? 0 : slot.chosen_product;
    if (job.keeps_derived && std::exchange(product, wanted) != wanted) {
      MATCHECK_TRY(
          adopt_derived(check.call, job, check.coefficients, product, device, context, weights));
    }
    if (weights.checksums) {
      MATCHECK_TRY(rows.judge(index, index + 1, check.call, weights, check.plan, check.options,
                              host, context, report));
    } else {
      ReportBuilder(report, 1).add_doubt(Doubt::kUnconfirmedSuspect,
                                         slot.row * job.problem.geometry.n);
    }
  }
  report.transfers = device.transfers();
  return {};
}

inline Status collect_test(PendingState<Report>& state, DeferredCheck::Test test,
                           Report& report) noexcept {
  const DefaultFloatEnvironment environment;
  const auto& check = state.block.front<DeferredCheck>();
  if (!state.queue->finish()) return state.queue->status();
  const LedgerEntry entry = check.entry(test);
  const bool has_tensors = test == DeferredCheck::kWithTensors;
  ReportBuilder builder(report, check.options.max_findings);
  if (entry.counts.calls == -1) {
    // The check is in a graph that has not been launched.
    builder.add_doubt(Doubt::kUnconfirmedSuspect, 0);
  } else {
    MATCHECK_TRY(entry.check_covers(check.call, check.job.part.products * check.job.part.rows,
                                    check.job.tests[test].ring.capacity()));
    conclude_device_screen(check.plan, check.job.problem.geometry.n, &check.coefficients,
                           has_tensors, entry.totals, builder);
    if (!has_tensors && entry.counts.held > 0)
      MATCHECK_TRY(judge_kept_rows(state, entry.counts.held, report));
    if (entry.counts.suspect_rows > entry.counts.held)
      builder.add_doubt(Doubt::kUnconfirmedSuspect, 0);
    report.suspect_rows = entry.counts.suspect_rows;
  }
  report.transfers.bytes_to_host += state.queue->transfers().bytes_to_host;
  builder.conclude();
  return {};
}

inline Report collect_check(PendingState<Report>& state, DeferredCheck::Test test) noexcept {
  Report report = state.report;
  if (!state.queue) return report;
  report.status = collect_test(state, test, report);
  if (!report.status.ok()) report.verdict = Verdict::kError;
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
  return detail::collect_check(pending.detail_state(), detail::DeferredCheck::kWithoutTensors);
}

MATCHECK_API Report collect(Pending<Report>& pending, const Operation& operation,
                            const TensorView& output, Context& context) noexcept {
  detail::PendingState<Report>& state = pending.detail_state();
  if (!state.queue) return state.report;
  const Status fits = detail::check_report_is_about("collect", state.report, operation, output);
  if (!fits.ok()) return {.status = fits};
  const auto& check = state.block.front<detail::DeferredCheck>();
  if (operation.detail_state().b.detail_state().detached ||
      check.options.max_recomputed_elements < check.job.problem.geometry.n) {
    return collect(pending);
  }
  const Report report = detail::collect_check(state, detail::DeferredCheck::kWithTensors);
  if (!report.status.ok() || (report.suspect_rows == 0 && !check.is_small)) return report;
  // Suspects are rare, so screening once more costs little and keeps one path to confirmation.
  return verify(operation, output, check.options, context);
}

}  // namespace matcheck::inline MATCHECK_MODE
