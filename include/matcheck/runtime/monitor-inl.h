#pragma once

#include <cstdint>
#include <new>
#include <string>
#include <utility>
#include <vector>

#include "matcheck/runtime/detail/device_ledger.h"
#include "matcheck/runtime/detail/json.h"
#include "matcheck/runtime/detail/monitor_state.h"
#include "matcheck/runtime/monitor.h"
#include "matcheck/verify/verify-inl.h"

namespace matcheck::detail::inline MATCHECK_MODE {

inline Status check_monitor_options(const MonitorOptions& options) noexcept {
  constexpr int kMaxProbes = 64;
  constexpr int kMaxRingRows = 4096;
  MATCHECK_TRY(check_options(kMonitorCall, options.verify, /*has_operands=*/true));
  if (options.probes < 1 || options.probes > kMaxProbes) {
    return invalid(kMonitorCall, "probes is {}; expected 1 to {}", options.probes, kMaxProbes);
  }
  if (!is_within(options.rate, 1) || options.rate < 0) {
    return invalid(kMonitorCall, "rate is {}; expected 0 to 1", NumberText{options.rate});
  }
  if (const double budget = options.overhead_budget.value_or(1);
      !is_within(budget, 1) || budget <= 0) {
    return invalid(kMonitorCall, "overhead_budget is {}; expected a share above 0, up to 1",
                   NumberText{budget});
  }
  if (options.checks_after_failure < 0) {
    return invalid(kMonitorCall, "checks_after_failure is {}; expected 0 or more",
                   options.checks_after_failure);
  }
  if (options.ring_rows < 1 || options.ring_rows > kMaxRingRows) {
    return invalid(kMonitorCall, "ring_rows is {}; expected 1 to {}", options.ring_rows,
                   kMaxRingRows);
  }
  return {};
}

/// `prepare(options)` returns one probe.
template <class Prepare>
Result<Layer> add_layer(MonitorState& monitor, std::string_view name,
                        const std::optional<TensorView>& bias, const Prepare& prepare) {
  MATCHECK_TRY(monitor.status);
  const VerifyOptions& verify = monitor.options.verify;
  PrepareOptions options = {
      .groups = verify.groups, .seed = verify.seed, .probe = verify.probe, .bias = bias};
  std::vector<PreparedWeights> probes;
  for (int probe = 0; probe < monitor.options.probes; ++probe, ++options.seed) {
    Result<PreparedWeights> prepared = prepare(options);
    if (!prepared) return prepared.status();
    probes.push_back(*std::move(prepared));
  }
  LayerState& layer = monitor.find_or_add(name);
  layer.probes = std::move(probes);
  return Layer{&layer};
}

inline bool owns(const MonitorState& monitor, Layer layer) noexcept {
  return layer.detail_state != nullptr && layer.detail_state->monitor == &monitor;
}

inline Inspection refuse_foreign_layer() noexcept {
  return {
      .skipped = false,
      .report = {.status = invalid(kMonitorCall,
                                   "the layer is not one of its own; expected a successful add")}};
}

inline Inspection skip(LayerState& layer) noexcept {
  layer.skipped.fetch_add(1, std::memory_order_relaxed);
  return {.layer = layer.name};
}

/// Counts a layer's checks, if anything depends on that.
inline std::uint64_t next_turn(const MonitorState& monitor, LayerState& layer) noexcept {
  const bool takes_turns = layer.probes.size() > 1 || monitor.options.verify.row_share < 1;
  return takes_turns ? layer.turns.fetch_add(1, std::memory_order_relaxed) : 0;
}

inline const PreparedWeights& weights_of(const LayerState& layer, std::uint64_t turn) noexcept {
  static const PreparedWeights no_weights;
  const std::size_t probes = layer.probes.size();
  return probes == 0 ? no_weights : layer.probes[probes > 1 ? turn % probes : 0];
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

/// It has one return, so that the report is built in its final place.
template <class Check>
Inspection inspect_layer(MonitorState& monitor, LayerState& layer, const Check& check,
                         const std::function<void()>& rerun) {
  const std::uint64_t turn = next_turn(monitor, layer);
  const PreparedWeights& weights = weights_of(layer, turn);
  VerifyOptions options = monitor.options.verify;
  if (options.row_share < 1) options.seed += turn;
  const double start = monitor.options.overhead_budget ? monitor.now() : 0;
  // Braces would clear the report first, and an assignment would copy it.
  Inspection inspection;
  inspection.layer = layer.name;
  inspection.skipped = false;
  new (&inspection.report) Report(check(weights, options));
  monitor.count(layer, inspection.report);
  if (inspection.report.checked_share < 1 && inspection.report.status.ok())
    layer.unchecked += unchecked_part(inspection.report.checked_share);
  if (monitor.options.overhead_budget) monitor.charge(layer, start);
  if (inspection.failed()) {
    // The same probe and rows judge the second run, since others might miss the same error.
    const auto run_again = [&] {
      rerun();
      return check(weights, options);
    };
    inspection.triage = rerun ? triage(inspection.report, run_again) : triage(inspection.report);
    if (monitor.options.on_failure) monitor.options.on_failure(inspection);
  }
  return inspection;
}

/// Notes a call on a device. One without elements is judged at once.
inline Status enqueue_layer(MonitorState& monitor, LayerState& layer, const Operand& input,
                            const TensorView& output, const std::optional<TensorView>& bias,
                            Context& context, Inspection& inspection) {
  const DefaultFloatEnvironment environment;
  const PreparedWeights& weights = weights_of(layer, next_turn(monitor, layer));
  const Call call = call_of(input, weights, bias);
  const VerifyOptions& options = monitor.options.verify;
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

inline std::vector<Inspection> announce(const MonitorState& monitor,
                                        std::vector<Inspection> found) {
  for (const Inspection& inspection : found) {
    if (inspection.failed() && monitor.options.on_failure) monitor.options.on_failure(inspection);
  }
  return found;
}

}  // namespace matcheck::detail::inline MATCHECK_MODE

namespace matcheck::inline MATCHECK_MODE {

MATCHECK_API Monitor::Monitor(MonitorOptions options)
    : state_(std::make_unique<detail::MonitorState>()) {
  state_->status = detail::check_monitor_options(options);
  state_->options = std::move(options);
}

MATCHECK_API Monitor::~Monitor() = default;

MATCHECK_API const Status& Monitor::status() const noexcept { return state_->status; }
MATCHECK_API const MonitorOptions& Monitor::options() const noexcept { return state_->options; }

MATCHECK_API Result<Layer> Monitor::add_linear(std::string_view name, const Operand& weight,
                                               Context& context,
                                               const std::optional<TensorView>& bias) {
  return detail::add_layer(*state_, name, bias, [&](const PrepareOptions& preparing) {
    return prepare_linear(weight, preparing, context);
  });
}

MATCHECK_API Result<Layer> Monitor::add_mm(std::string_view name, const Operand& b,
                                           Context& context,
                                           const std::optional<TensorView>& bias) {
  return detail::add_layer(*state_, name, bias, [&](const PrepareOptions& preparing) {
    return prepare_mm(b, preparing, context);
  });
}

MATCHECK_API Result<Layer> Monitor::add_convolution(std::string_view name, const Operand& weight,
                                                    const ConvolutionOptions& options,
                                                    Context& context,
                                                    const std::optional<TensorView>& bias) {
  return detail::add_layer(*state_, name, bias, [&](const PrepareOptions& preparing) {
    return prepare_convolution(weight, options, preparing, context);
  });
}

MATCHECK_API Result<Layer> Monitor::add(std::string_view name) {
  MATCHECK_TRY(state_->status);
  return Layer{&state_->find_or_add(name)};
}

MATCHECK_API Layer Monitor::find(std::string_view name) const {
  const std::lock_guard lock(state_->mutex);
  const auto known = state_->by_name.find(name);
  return {known == state_->by_name.end() ? nullptr : known->second};
}

MATCHECK_API void Monitor::detach(Layer layer) {
  if (!detail::owns(*state_, layer)) return;
  for (PreparedWeights& weights : layer.detail_state->probes) weights.detach();
}

MATCHECK_API Inspection Monitor::check(Layer layer, const Operand& input, const TensorView& output,
                                       Context& context, const LayerCall& call) {
  const auto check_product = [&](const PreparedWeights& weights, const VerifyOptions& options) {
    if (weights.detail_state().quantized && detail::is_bare_codes(input.detail_state())) {
      const Operand codes = quantized(input.detail_state().tensor);
      return detail::verify_call(detail::call_of(codes, weights, call.bias), output, nullptr,
                                 options, context);
    }
    return detail::verify_call(detail::call_of(input, weights, call.bias), output, nullptr, options,
                               context);
  };
  return inspect(layer, check_product, call.rerun);
}

MATCHECK_API Inspection Monitor::check(Layer layer, const Operation& operation,
                                       const TensorView& output, Context& context,
                                       const std::function<void()>& rerun) {
  const auto check_operation = [&](const PreparedWeights& weights, const VerifyOptions& options) {
    const detail::OperationState& state = operation.detail_state();
    const detail::OperandState& own = weights.detail_state();
    return detail::verify_call(
        {state.kind, state.a.detail_state(), own.checksums ? own : state.b.detail_state(),
         state.bias, state.scalars, state.details ? &*state.details : nullptr},
        output, nullptr, options, context);
  };
  return inspect(layer, check_operation, rerun);
}

MATCHECK_API Inspection Monitor::run(Layer handle, const void* check,
                                     Report (*call)(const void*, const PreparedWeights&,
                                                    const VerifyOptions&),
                                     const std::function<void()>& rerun) {
  if (!detail::owns(*state_, handle)) return detail::refuse_foreign_layer();
  detail::LayerState& layer = *handle.detail_state;
  if (!state_->samples(layer)) return detail::skip(layer);
  const auto run_check = [&](const PreparedWeights& weights, const VerifyOptions& options) {
    return call(check, weights, options);
  };
  return detail::inspect_layer(*state_, layer, run_check, rerun);
}

MATCHECK_API Inspection Monitor::enqueue(Layer layer, const Operand& input,
                                         const TensorView& output, Context& context,
                                         const std::optional<TensorView>& bias) {
  if (output.device.kind == DeviceKind::kCpu)
    return check(layer, input, output, context, {.bias = bias});
  detail::MonitorState& monitor = *state_;
  if (!detail::owns(monitor, layer)) return detail::refuse_foreign_layer();
  detail::LayerState& state = *layer.detail_state;
  // A graph would leave a skipped layer out of every launch.
  if (!monitor.samples(state) && !detail::is_capturing(context)) return detail::skip(state);
  const double start = monitor.options.overhead_budget ? monitor.now() : 0;
  Inspection inspection = {.layer = state.name, .skipped = false};
  const Status status =
      detail::enqueue_layer(monitor, state, input, output, bias, context, inspection);
  if (!status.ok()) inspection.report = {.status = status};
  if (!inspection.queued) monitor.count(state, inspection.report);
  if (monitor.options.overhead_budget) monitor.charge(state, start);
  return inspection;
}

MATCHECK_API Status Monitor::submit(Context& context) {
  detail::DeviceLedger* const ledger = detail::DeviceLedger::of(*state_, context, false);
  return ledger != nullptr ? ledger->submit(context) : Status();
}

MATCHECK_API std::vector<Inspection> Monitor::poll(Context& context) {
  detail::DeviceLedger* const ledger = detail::DeviceLedger::of(*state_, context, false);
  if (ledger == nullptr) return {};
  return detail::announce(*state_, ledger->poll(context));
}

MATCHECK_API std::vector<Inspection> Monitor::collect(Context& context) {
  detail::DeviceLedger* const ledger = detail::DeviceLedger::of(*state_, context, false);
  if (ledger == nullptr) return {};
  return detail::announce(*state_, ledger->collect(context));
}

MATCHECK_API std::vector<LayerCounters> Monitor::counters() const {
  const std::lock_guard lock(state_->mutex);
  std::vector<LayerCounters> all;
  for (const detail::LayerState& layer : state_->layers) {
    const double unchecked = static_cast<double>(layer.unchecked) / detail::kWholeCall;
    const std::int64_t checked = layer.checked;
    all.push_back({layer.name, checked, layer.skipped, layer.failed, layer.inconclusive,
                   layer.errors, layer.last_error, layer.worst_margin,
                   1 - unchecked / static_cast<double>(std::max<std::int64_t>(checked, 1)),
                   layer.dropped_rows});
  }
  return all;
}

MATCHECK_API std::string Monitor::to_json() const {
  std::string json = R"({"layers": [)";
  std::string_view separator;
  for (const LayerCounters& layer : counters()) {
    json +=
        fmt::format(R"({}{{"name": {}, "checked": {}, "skipped": {}, "failed": {}, )"
                    R"("inconclusive": {}, "errors": {}, "last_error": {}, "worst_margin": {})",
                    std::exchange(separator, ", "), detail::json_string(layer.name), layer.checked,
                    layer.skipped, layer.failed, layer.inconclusive, layer.errors,
                    detail::json_string(layer.last_error), detail::NumberText{layer.worst_margin});
    if (layer.checked_share < 1)
      json += fmt::format(R"(, "checked_share": {})", detail::NumberText{layer.checked_share});
    if (layer.dropped_rows > 0) json += fmt::format(R"(, "dropped_rows": {})", layer.dropped_rows);
    json += "}";
  }
  return json + "]}";
}

MATCHECK_API std::string to_string(const Inspection& inspection) {
  const std::string head = "layer " + detail::json_string(inspection.layer);
  if (inspection.skipped) return head + ": skipped";
  if (inspection.queued) return head + ": queued";
  if (!inspection.failed()) return head + ": " + to_string(inspection.report);
  return fmt::format("{}, culprit {}, recurrence {}: {}", head, name_of(inspection.triage.culprit),
                     name_of(inspection.triage.recurrence), to_string(inspection.report));
}

}  // namespace matcheck::inline MATCHECK_MODE
