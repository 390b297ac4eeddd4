#pragma once

#include <optional>
#include <string_view>

#include "matcheck/args/detail/output_rules.h"
#include "matcheck/core/detail/float_environment.h"
#include "matcheck/core/detail/scratch.h"
#include "matcheck/verify/detail/lowered_call.h"
#include "matcheck/verify/detail/pipeline.h"
#include "matcheck/verify/detail/sum/expectation_state.h"
#include "matcheck/verify/verify.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// Encoding B costs as much as recomputing about four rows with it, or 512 elements of a narrow
/// output. Below that, recomputing everything is sharper and takes microseconds. In a long batch
/// those add up, and the screen is the faster from about 64 elements a product.
inline bool chooses_screen(const Operands& operands, const Plan& plan,
                           const VerifyOptions& options) noexcept {
  const Problem& problem = operands.problem;
  const Geometry& geometry = problem.geometry;
  const std::int64_t elements = problem.batch_count() * geometry.m * geometry.n;
  if (elements > options.max_recomputed_elements) return true;
  if (options.depth == Depth::kExhaustive) return false;
  if (operands.prepared != nullptr || plan.probe.probe == Probe::kRowSum) return true;
  const std::int64_t rows_per_b = geometry.m * problem.products_per_b();
  return geometry.k > 0 && rows_per_b > 4 &&
         rows_per_b * geometry.n > (elements > 1 << 16 ? 64 : 512);
}

inline Status check_operands(const Call& call, LoweredCall& lowered, const VerifyOptions& options,
                             Context& context, Report& report) noexcept {
  const Problem& problem = lowered.problem;
  const Plan& plan = *lowered.plan;
  Queue& queue = *lowered.queue;
  Operands operands(problem, call.weights);
  const bool is_on_host = queue.session() == nullptr;
  const bool is_queued = !is_on_host && lowered.unsupported_reason.empty();
  const bool has_work = Pipeline::has_elements_to_judge(plan, report.shape);
  const bool screens = has_work && (is_queued || chooses_screen(operands, plan, options));
  const bool can_read_b = is_on_host && operands.has_b() && problem.geometry.k > 0 &&
                          options.max_recomputed_elements >= problem.geometry.n;
  const bool sums_whole_rows =
      screens && can_read_b && operands.prepared == nullptr &&
      needs_whole_rows(plan, problem.geometry.m * problem.products_per_b());
  const bool takes_masks = screens && can_read_b && problem.bias &&
                           is_float(problem.c.first.dtype) && !problem.c.first.is_quantized();
  Summer summer(problem, operands.prepared, plan.probe, call.scalars,
                is_queued ? Summer::Mode::kQueued : Summer::Mode::kPanels, sums_whole_rows);
  MaskedRows::Scratch masks;
  if (has_work) {
    MATCHECK_TRY(divide_scratch(call.name, context, [&](Arena& arena) {
      if (screens) summer.divide_results(arena);
      if (screens) summer.divide_scratch(arena);
      operands.divide(arena, plan.probe.groups);
      if (takes_masks) masks = MaskedRows::Scratch(arena, problem, plan.probe.groups);
      if (problem.is_quantized())
        queue.stream().tiles = TileScratch(arena, problem.geometry.k, plan.probe.groups);
    }));
  }
  if (is_queued && screens) {
    if (!(summer.sum_all(queue) && queue.finish())) return queue.status();
    if (!operands.has_b() && has_unmeasured_row(summer.store())) {
      // Such a row cannot be recomputed, but sums that are made on the way may download it.
      lowered.unsupported_reason = "values out of the device's range";
      return check_operands(call, lowered, options, context, report);
    }
  }
  Pipeline pipeline(plan, options,
                    {&operands, is_queued ? nullptr : &summer, takes_masks ? &masks : nullptr},
                    queue, report);
  return pipeline.run(screens ? &summer.store() : nullptr, [&](const Panel& panel) {
    return is_queued ? complete_queued_sums(summer.store(), panel)
                     : summer.sum(panel, queue, takes_masks);
  });
}

/// With `quantized`, `output` is its as_decoded().
MATCHECK_PASSING_PATH inline Report verify_call(const Call& call, const TensorView& output,
                                                const QuantizedState* quantized,
                                                const VerifyOptions& options,
                                                Context& context) noexcept {
  const DefaultFloatEnvironment environment;
  Report report;
  LoweredCall lowered;
  const auto succeeds = [&](const Status& status) {
    if (!status.ok()) report.status = status;
    return status.ok();
  };
  if (succeeds(lowered.lower(call, output, quantized, options, context,
                             environment.caller_flushes(), report))) {
    succeeds(check_operands(call, lowered, options, context, report));
  }
  return report;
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
  MATCHECK_TRY(check_work(call, static_cast<double>(element_count(tensor.shape))));

  report.shape = tensor.shape;
  ProductFacts product = state.product;
  product.output = tensor.dtype;
  Queue queue = open_queue(call, context, {&output});
  const Plan plan(product, state.geometry.n, state.probe, options, tensor.device.kind,
                  queue.backend(), environment.caller_flushes());
  SumStore store = state.sums;
  MATCHECK_TRY(divide_scratch(call, context, [&](Arena& arena) {
    store.output = OutputSums(arena, store.panel_products * store.panel_rows, state.probe.groups,
                              /*is_quantized=*/false);
  }));
  const BatchedMatrix c = as_output(tensor, state.geometry);
  return Pipeline(plan, options, {}, queue, report).run(&store, [&](const Panel& panel) {
    sum_output(store, panel, c, state.geometry.batch, queue);
    return true;
  });
}

}  // namespace matcheck::detail::inline MATCHECK_MODE

namespace matcheck::inline MATCHECK_MODE {

MATCHECK_API Report verify(const Operation& operation, const TensorView& output,
                           const VerifyOptions& options, Context& context) noexcept {
  return detail::verify_call(detail::Call(operation), output, nullptr, options, context);
}

MATCHECK_API Report verify(const Operation& operation, const TensorView& output,
                           const VerifyOptions& options) noexcept {
  Context context;
  return verify(operation, output, options, context);
}

MATCHECK_API Report verify(const Operation& operation, const QuantizedView& output,
                           const VerifyOptions& options, Context& context) noexcept {
  const detail::QuantizedState& state = output.detail_state();
  return detail::verify_call(detail::Call(operation), state.as_decoded(), &state, options, context);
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
