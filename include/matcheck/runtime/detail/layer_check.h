#pragma once

// What a Monitor does with a call that it has sampled.

#include <cstdint>
#include <functional>
#include <new>
#include <optional>

#include "matcheck/runtime/detail/device_ledger.h"
#include "matcheck/runtime/detail/monitor_state.h"
#include "matcheck/runtime/detail/multiply_adds.h"
#include "matcheck/verify/verify-inl.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// Counts a layer's checks, if anything depends on that.
inline std::uint64_t next_turn(LayerState& layer) noexcept {
  const bool takes_turns = layer.probes.size() > 1 || layer.options.row_share < 1;
  return takes_turns ? layer.turns.fetch_add(1, std::memory_order_relaxed) : 0;
}

inline const PreparedWeights& weights_of_nothing() noexcept {
  static const PreparedWeights none;
  return none;
}

inline const PreparedWeights& weights_of(const LayerState& layer, std::uint64_t turn) noexcept {
  const std::size_t probes = layer.probes.size();
  return probes == 0 ? weights_of_nothing() : layer.probes[probes > 1 ? turn % probes : 0];
}

/// Lowering treats matmul with a bias as it does linear, whatever the input's rank.
inline Call call_of(const Operand& input, const PreparedWeights& weights,
                    const std::optional<TensorView>& bias) noexcept {
  static const Operand unprepared = PreparedWeights();
  return {weights.detail_state().preparation == Preparation::kForLinear ? OperationKind::kLinear
                                                                        : OperationKind::kMatmul,
          input.detail_state(),
          weights.detail_state().checksums ? weights.detail_state() : unprepared.detail_state(),
          bias,
          {}};
}

/// The layer's weights, if it has some, stand in for the operation's.
inline Call call_of(const Operation& operation, const PreparedWeights& weights) noexcept {
  const OperationState& state = operation.detail_state();
  const OperandState& own = weights.detail_state();
  return {state.kind, state.a.detail_state(), own.checksums ? own : state.b.detail_state(),
          state.bias, state.scalars,          state.details ? &*state.details : nullptr};
}

inline double work_of(const Operand& input, const TensorView& output) noexcept {
  return multiply_adds(input.detail_state().tensor.shape, output.shape);
}

inline VerifyOptions options_of(const LayerState& layer,
                                const std::optional<Arithmetic>& usual_arithmetic) noexcept {
  VerifyOptions options = layer.options;
  if (!options.arithmetic) options.arithmetic = usual_arithmetic;
  return options;
}

/// Checks a call of `work` multiply-adds that was sampled. `save(inspection, weights, options)`
/// keeps the evidence of a failure. It has one return, so that the report is built in its final
/// place.
template <class Check, class Save>
Inspection inspect_layer(MonitorState& monitor, LayerState& layer, VerifyOptions options,
                         double work, const Check& check, const Save& save,
                         const std::function<void()>& rerun) {
  const std::uint64_t turn = next_turn(layer);
  const PreparedWeights& weights = weights_of(layer, turn);
  if (options.row_share < 1) options.seed += turn;
  const double start = monitor.now();
  // Braces would clear the report first, and an assignment would copy it.
  Inspection inspection;
  inspection.layer = layer.name;
  inspection.skipped = false;
  new (&inspection.report) Report(check(weights, options));
  layer.sampled_work.fetch_add(work, std::memory_order_relaxed);
  monitor.count(layer, inspection.report, 1, work);
  if (inspection.report.checked_share < 1 && inspection.report.status.ok())
    layer.unchecked += unchecked_part(inspection.report.checked_share);
  monitor.charge(layer, start);
  if (inspection.failed()) {
    inspection.triage = triage(inspection.report);
    save(inspection, weights, options);
  }
  if (inspection.failed() && rerun) {
    if (monitor.options.before_rerun) monitor.options.before_rerun(inspection);
    // The same probe and rows judge the second run, since others might miss the same error.
    inspection.triage = triage(inspection.report, [&] {
      rerun();
      return check(weights, options);
    });
  }
  monitor.announce(inspection);
  return inspection;
}

/// `call_with(weights)` returns the Call, given the layer's weights.
template <class CallWith>
Inspection inspect_call(MonitorState& monitor, LayerState& layer,
                        const VerifyOptions& layer_options, const CallWith& call_with,
                        const TensorView& output, Context& context,
                        const std::function<void()>& rerun) {
  const auto check = [&](const PreparedWeights& weights, const VerifyOptions& options) {
    return verify_call(call_with(weights), output, nullptr, options, context);
  };
  const auto save = [&](Inspection& inspection, const PreparedWeights& weights,
                        const VerifyOptions& options) {
    save_evidence(inspection, {call_with(weights), output, options}, monitor.options,
                  monitor.evidence, context);
  };
  return inspect_layer(monitor, layer, layer_options,
                       multiply_adds(call_with(weights_of(layer, 0)), output.shape), check, save,
                       rerun);
}

inline Inspection check_product(MonitorState& monitor, LayerState& layer,
                                const VerifyOptions& options, const Operand& input,
                                const TensorView& output, const std::optional<TensorView>& bias,
                                Context& context, const std::function<void()>& rerun) {
  SparseOptional<Operand> codes;
  if (weights_of(layer, 0).detail_state().quantized && is_bare_codes(input.detail_state()))
    codes.emplace(quantized(input.detail_state().tensor));
  const auto call_with = [&](const PreparedWeights& weights) {
    return call_of(codes ? *codes : input, weights, bias);
  };
  return inspect_call(monitor, layer, options, call_with, output, context, rerun);
}

/// Notes a call on a device. One without elements is judged at once.
inline Status enqueue_layer(MonitorState& monitor, LayerState& layer, const VerifyOptions& options,
                            const Operand& input, const TensorView& output,
                            const std::optional<TensorView>& bias, Context& context,
                            Inspection& inspection) {
  const DefaultFloatEnvironment environment;
  const PreparedWeights& weights = weights_of(layer, next_turn(layer));
  const Call call = call_of(input, weights, bias);
  Report report;
  LoweredCall lowered;
  MATCHECK_TRY(
      lowered.lower(call, output, nullptr, options, context, environment.caller_flushes(), report));
  MATCHECK_TRY(defer(call.name, lowered.why_not_queued(options), *lowered.queue));
  const Check check = lowered.check(call, options, report);
  if (!Pipeline::has_elements_to_judge(*lowered.plan, output.shape)) {
    inspection.report = report;
    return check_in_panels(check, *lowered.queue, context, inspection.report);
  }
  DeviceLedger::of(monitor, context, /*creates=*/true)
      ->enqueue(layer, weights, call, lowered, check, output, context);
  inspection.queued = true;
  return {};
}

inline bool is_capturing(const Context& context) noexcept {
  const std::shared_ptr<Accelerator>& device = ContextAccess::accelerator(context);
  return device &&
         open_queue(kMonitorCall, context, device->device(), {}).session()->is_capturing();
}

}  // namespace matcheck::detail::inline MATCHECK_MODE
