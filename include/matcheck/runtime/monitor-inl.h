#pragma once

#include <cstdint>
#include <new>
#include <string>
#include <utility>
#include <vector>

#include "matcheck/runtime/detail/json.h"
#include "matcheck/runtime/detail/monitor_state.h"
#include "matcheck/runtime/monitor.h"
#include "matcheck/verify/verify-inl.h"

namespace matcheck::detail::inline MATCHECK_MODE {

inline constexpr std::string_view kMonitorCall = "Monitor";

inline Status check_monitor_options(const MonitorOptions& options) noexcept {
  constexpr int kMaxProbes = 64;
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
  return {};
}

inline Result<Layer> add_layer(MonitorState& monitor, std::string_view name, bool is_linear,
                               const Operand& weights, const std::optional<TensorView>& bias,
                               Context& context) {
  MATCHECK_TRY(monitor.status);
  const VerifyOptions& verify = monitor.options.verify;
  PrepareOptions options = {
      .groups = verify.groups, .seed = verify.seed, .probe = verify.probe, .bias = bias};
  std::vector<PreparedWeights> probes;
  for (int probe = 0; probe < monitor.options.probes; ++probe, ++options.seed) {
    Result<PreparedWeights> prepared = is_linear ? prepare_linear(weights, options, context)
                                                 : prepare_mm(weights, options, context);
    if (!prepared) return prepared.status();
    probes.push_back(*std::move(prepared));
  }
  LayerState& layer = monitor.find_or_add(name);
  layer.probes = std::move(probes);
  layer.is_linear = is_linear;
  return Layer{&layer};
}

/// It has one return, so that the report is built in its final place.
template <class Check>
Inspection inspect_layer(MonitorState& monitor, LayerState& layer, const Check& check,
                         const std::function<void()>& rerun) {
  static const PreparedWeights no_weights;
  const std::size_t probes = layer.probes.size();
  const std::size_t turn =
      probes > 1 ? layer.turns.fetch_add(1, std::memory_order_relaxed) % probes : 0;
  const PreparedWeights& weights = probes == 0 ? no_weights : layer.probes[turn];
  const double start = monitor.options.overhead_budget ? monitor.now() : 0;
  // Braces would clear the report first, and an assignment would copy it.
  Inspection inspection;
  inspection.layer = layer.name;
  inspection.skipped = false;
  new (&inspection.report) Report(check(weights));
  monitor.count(layer, inspection.report);
  if (monitor.options.overhead_budget) monitor.charge(layer, start);
  if (inspection.failed()) {
    // The same probe judges the second run, since another might miss the same error.
    const auto run_again = [&] {
      rerun();
      return check(weights);
    };
    inspection.triage = rerun ? triage(inspection.report, run_again) : triage(inspection.report);
    if (monitor.options.on_failure) monitor.options.on_failure(inspection);
  }
  return inspection;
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
  return detail::add_layer(*state_, name, /*is_linear=*/true, weight, bias, context);
}

MATCHECK_API Result<Layer> Monitor::add_mm(std::string_view name, const Operand& b,
                                           Context& context,
                                           const std::optional<TensorView>& bias) {
  return detail::add_layer(*state_, name, /*is_linear=*/false, b, bias, context);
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
  if (layer.detail_state == nullptr || layer.detail_state->monitor != state_.get()) return;
  for (PreparedWeights& weights : layer.detail_state->probes) weights.detach();
}

MATCHECK_API Inspection Monitor::check(Layer layer, const Operand& input, const TensorView& output,
                                       Context& context, const LayerCall& call) {
  const auto check_product = [&](const PreparedWeights& weights) {
    const bool is_linear = layer.detail_state->is_linear;
    // Lowering treats matmul with a bias as it does linear, whatever the input's rank.
    static const Operand unprepared = PreparedWeights();
    const detail::Call product(
        is_linear ? OperationKind::kLinear : OperationKind::kMatmul, input.detail_state(),
        weights.detail_state().checksums ? weights.detail_state() : unprepared.detail_state(),
        call.bias, {});
    return detail::verify_call(product, output, nullptr, state_->options.verify, context);
  };
  return inspect(layer, check_product, call.rerun);
}

MATCHECK_API Inspection Monitor::run(Layer handle, const void* check,
                                     Report (*call)(const void*, const PreparedWeights&),
                                     const std::function<void()>& rerun) {
  detail::MonitorState& monitor = *state_;
  if (handle.detail_state == nullptr || handle.detail_state->monitor != &monitor) {
    return {.skipped = false,
            .report = {.status = detail::invalid(
                           detail::kMonitorCall,
                           "the layer is not one of its own; expected a successful add")}};
  }
  detail::LayerState& layer = *handle.detail_state;
  if (monitor.samples(layer))
    return detail::inspect_layer(
        monitor, layer, [&](const PreparedWeights& weights) { return call(check, weights); },
        rerun);
  layer.skipped.fetch_add(1, std::memory_order_relaxed);
  return {.layer = layer.name};
}

MATCHECK_API std::vector<LayerCounters> Monitor::counters() const {
  const std::lock_guard lock(state_->mutex);
  std::vector<LayerCounters> all;
  for (const detail::LayerState& layer : state_->layers) {
    all.push_back({layer.name, layer.checked, layer.skipped, layer.failed, layer.inconclusive,
                   layer.errors, layer.last_error, layer.worst_margin});
  }
  return all;
}

MATCHECK_API std::string Monitor::to_json() const {
  std::string json = R"({"layers": [)";
  std::string_view separator;
  for (const LayerCounters& layer : counters()) {
    json +=
        fmt::format(R"({}{{"name": {}, "checked": {}, "skipped": {}, "failed": {}, )"
                    R"("inconclusive": {}, "errors": {}, "last_error": {}, "worst_margin": {}}})",
                    std::exchange(separator, ", "), detail::json_string(layer.name), layer.checked,
                    layer.skipped, layer.failed, layer.inconclusive, layer.errors,
                    detail::json_string(layer.last_error), detail::NumberText{layer.worst_margin});
  }
  return json + "]}";
}

MATCHECK_API std::string to_string(const Inspection& inspection) {
  const std::string head = "layer " + detail::json_string(inspection.layer);
  if (inspection.skipped) return head + ": skipped";
  if (!inspection.failed()) return head + ": " + to_string(inspection.report);
  return fmt::format("{}, culprit {}, recurrence {}: {}", head, name_of(inspection.triage.culprit),
                     name_of(inspection.triage.recurrence), to_string(inspection.report));
}

}  // namespace matcheck::inline MATCHECK_MODE
