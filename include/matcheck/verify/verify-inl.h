#pragma once

#include <optional>
#include <string_view>

#include "matcheck/args/detail/output_rules.h"
#include "matcheck/core/detail/float_environment.h"
#include "matcheck/core/detail/scratch.h"
#include "matcheck/verify/detail/composite_check.h"
#include "matcheck/verify/detail/device_check.h"
#include "matcheck/verify/detail/factor_range.h"
#include "matcheck/verify/detail/lowered_call.h"
#include "matcheck/verify/detail/rounded_inputs_check.h"
#include "matcheck/verify/detail/sum/expectation_state.h"
#include "matcheck/verify/verify.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// With `quantized`, `output` is its as_decoded().
MATCHECK_PASSING_PATH inline Report verify_call(const Call& call, const TensorView& output,
                                                const QuantizedState* quantized,
                                                const VerifyOptions& options,
                                                Context& context) noexcept {
  const DefaultFloatEnvironment environment;
  Report report;
  LoweredCall lowered;
  const auto succeeds = [&](const Status& status) {
    if (status.ok()) return true;
    report.status = status;
    report.verdict = Verdict::kError;
    return false;
  };
  if (is_composite(call, output)) [[unlikely]] {
    succeeds(check_composite(
        {call, output, quantized, options, context, environment.caller_flushes(), report}));
  } else if (succeeds(lowered.lower(call, output, quantized, options, context,
                                    environment.caller_flushes(), report))) {
    const Check check = lowered.check(call, options, report);
    Queue& queue = *lowered.queue;
    succeeds(queue.session() == nullptr
                 ? check_in_panels(check, queue, context, report)
                 : check_on_device(check, lowered.problem, lowered.unsupported_reason, queue,
                                   context, report));
    if (options.depth == Depth::kExhaustive && report.ok())
      succeeds(check_for_rounded_inputs(check, queue, context, report));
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
  product.converts_bias =
      state.output.bias_dtype && converts_bias(*state.output.bias_dtype, tensor.dtype);
  Queue queue = open_queue(call, context, {&output});
  const Plan plan(product, state.geometry.n, state.probe, options, tensor.device.kind,
                  queue.backend(), environment.caller_flushes());
  SumStore store = state.sums;
  MATCHECK_TRY(divide_scratch(call, context, [&](Arena& arena) {
    store.output = OutputSums(arena, store.panel_products * store.panel_rows, state.probe.groups,
                              /*is_quantized=*/false);
  }));
  const BatchedMatrix c = as_output(tensor, state.geometry);
  const RowChoice choice = choose_rows(store.products, store.m, options, /*scatter=*/false);
  report.checked_share = share_of(choice);
  MATCHECK_TRY(
      Pipeline(plan, options, {}, queue, report).run(choice, &store, [&](const Panel& panel) {
        sum_output(store, panel, c, state.geometry.batch, queue);
        return true;
      }));
  if (may_be_overflow_of_factor(plan, report) && may_have_factor_beyond_f16(store))
    blame_overflow(report);
  return {};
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
