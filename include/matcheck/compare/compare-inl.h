#pragma once

#include <bit>
#include <new>
#include <optional>
#include <string_view>
#include <utility>

#include "matcheck/compare/compare.h"
#include "matcheck/compare/detail/compare_rules.h"
#include "matcheck/core/detail/float_environment.h"
#include "matcheck/core/detail/scratch.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// Requires tensors with elements, whose shapes and dtypes fit.
inline Status compare_values(std::string_view call, const Argument& output,
                             const Argument& reference, Context& context,
                             CompareReport& report) noexcept {
  Comparison comparison({output.tensor, reference.tensor}, difference_rules(report),
                        given_options(report), output.tensor.device, /*is_deferred=*/false);
  MATCHECK_TRY(divide_scratch(call, context, [&](Arena& arena) { comparison.divide(arena); }));
  Queue queue = open_queue(call, context, {&output, &reference});
  const std::optional<Measurement> measured = comparison.measure(queue);
  if (!measured) return queue.status();
  judge_measurement(*measured, report);
  if (measured->worst_segment) {
    report.worst_element =
        comparison.locate(queue, segment_to_show(*measured, report), report.shape);
    if (!report.worst_element) report.verdict = Verdict::kError;
  }
  report.transfers = queue.transfers();
  return queue.status();
}

inline Status enqueue_comparison(const Argument& output, const Argument& reference,
                                 Context& context, PendingState<CompareReport>& state) noexcept {
  constexpr std::string_view kCall = "compare";
  Queue queue = open_queue(kCall, context, {&output, &reference});
  MATCHECK_TRY(queue.status());
  MATCHECK_TRY(defer(
      kCall, find_unsupported_reason(queue, JobKind::kDifference, {&output, &reference}), queue));
  Comparison comparison({output.tensor, reference.tensor}, difference_rules(state.report),
                        given_options(state.report), output.tensor.device, /*is_deferred=*/true);
  Comparison* home = nullptr;
  Result<SharedBlock> block = divide_new_block(kCall, context, [&](Arena& arena) {
    home = arena.take<Comparison>(1);
    comparison.divide(arena);
  });
  if (!block) return block.status();
  comparison.enqueue(queue);
  queue.session()->submit(queue.stream());
  MATCHECK_TRY(queue.status());
  new (home) Comparison(comparison);
  state.block = *std::move(block);
  state.queue = std::move(queue);
  return {};
}

}  // namespace matcheck::detail::inline MATCHECK_MODE

namespace matcheck::inline MATCHECK_MODE {

MATCHECK_API CompareReport compare(const TensorView& output, const TensorView& reference,
                                   const CompareOptions& options, Context& context) noexcept {
  const detail::DefaultFloatEnvironment environment;
  CompareReport report = detail::start_report(output, reference, options);
  report.status = detail::check_comparison(output, reference, context, report);
  if (!report.status.ok() || report.verdict != Verdict::kError) return report;
  report.status = detail::compare_values("compare", {"output", output}, {"reference", reference},
                                         context, report);
  return report;
}

MATCHECK_API Pending<CompareReport> enqueue_compare(const TensorView& output,
                                                    const TensorView& reference,
                                                    const CompareOptions& options,
                                                    Context& context) noexcept {
  if (output.device.kind == DeviceKind::kCpu) {
    return Pending<CompareReport>({compare(output, reference, options, context)});
  }
  const detail::DefaultFloatEnvironment environment;
  detail::PendingState<CompareReport> state = {detail::start_report(output, reference, options)};
  Status& status = state.report.status;
  status = detail::check_comparison(output, reference, context, state.report);
  if (status.ok() && state.report.verdict == Verdict::kError) {
    status =
        detail::enqueue_comparison({"output", output}, {"reference", reference}, context, state);
  }
  return Pending(std::move(state));
}

MATCHECK_API CompareReport collect(Pending<CompareReport>& pending) noexcept {
  detail::PendingState<CompareReport>& state = pending.detail_state();
  CompareReport report = state.report;
  if (!state.queue) return report;
  const detail::DefaultFloatEnvironment environment;
  detail::Comparison comparison = state.block.front<detail::Comparison>();
  const std::optional<detail::Measurement> measured = comparison.measure(*state.queue);
  if (measured) detail::judge_measurement(*measured, report);
  report.status = state.queue->status();
  report.transfers = state.queue->transfers();
  return report;
}

MATCHECK_API CompareReport collect(Pending<CompareReport>& pending, const TensorView& output,
                                   const TensorView& reference, Context& context) noexcept {
  const CompareReport report = collect(pending);
  const bool is_final = !pending.detail_state().queue || report.ok() || !report.status.ok();
  return is_final ? report : compare(output, reference, detail::given_options(report), context);
}

MATCHECK_API CompareReport compare(const TensorView& output, const TensorView& reference,
                                   const CompareOptions& options) noexcept {
  Context context;
  return compare(output, reference, options, context);
}

MATCHECK_API Result<double> relative_l2(const TensorView& output, const TensorView& reference,
                                        Context& context) noexcept {
  constexpr std::string_view kCall = "relative_l2";
  const detail::DefaultFloatEnvironment environment;
  MATCHECK_TRY(detail::check_compared_views(kCall, output, reference, context));
  if (output.shape != reference.shape || !detail::are_of_one_kind(output.dtype, reference.dtype)) {
    return detail::invalid(kCall, "{} does not fit {}; expected one shape and one kind of dtype",
                           detail::Argument{"reference", reference},
                           detail::Argument{"output", output});
  }
  CompareReport report = detail::start_report(output, reference, {.tol = 0});
  if (detail::is_empty(output.shape)) return 0.0;
  MATCHECK_TRY(
      detail::compare_values(kCall, {"output", output}, {"reference", reference}, context, report));
  return report.non_finite_elements > 0 ? std::bit_cast<double>(detail::kInfinityBits)
                                        : report.relative_error;
}

MATCHECK_API Result<double> relative_l2(const TensorView& output,
                                        const TensorView& reference) noexcept {
  Context context;
  return relative_l2(output, reference, context);
}

}  // namespace matcheck::inline MATCHECK_MODE
