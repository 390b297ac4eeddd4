#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "matcheck/runtime/detail/json.h"
#include "matcheck/runtime/detail/layer_check.h"
#include "matcheck/runtime/detail/monitor_access.h"
#include "matcheck/runtime/detail/monitor_state.h"
#include "matcheck/runtime/detail/prometheus.h"
#include "matcheck/runtime/monitor.h"
#include "matcheck/verify/detail/first_look.h"
#include "matcheck/verify/report-inl.h"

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
  if (options.max_evidence_files < 0 || options.max_evidence_bytes < 0) {
    return invalid(kMonitorCall,
                   "max_evidence_files is {} and max_evidence_bytes is {}; expected 0 or more",
                   options.max_evidence_files, options.max_evidence_bytes);
  }
  return {};
}

/// `prepare(options)` returns one probe.
template <class Prepare>
Result<Layer> add_layer(MonitorState& monitor, std::string_view name,
                        const std::optional<TensorView>& bias, const Prepare& prepare) {
  MATCHECK_TRY(monitor.status);
  const LayerState* const known = monitor.find(name);
  const VerifyOptions& verify = known != nullptr ? known->options : monitor.options.verify;
  PrepareOptions options = {
      .groups = verify.groups, .seed = verify.seed, .probe = verify.probe, .bias = bias};
  std::vector<PreparedWeights> probes;
  for (int probe = 0; probe < monitor.options.probes; ++probe, ++options.seed) {
    Result<PreparedWeights> prepared = monitor.timed([&] { return prepare(options); });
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

inline Status foreign_layer() noexcept {
  return invalid(kMonitorCall, "the layer is not one of its own; expected a successful add");
}

inline Inspection refuse_foreign_layer(Monitor& monitor) {
  return MonitorAccess::refuse(monitor, {}, foreign_layer());
}

inline Inspection skipped(Layer layer) noexcept {
  // Braces would clear the report.
  Inspection inspection;
  inspection.layer = layer.detail_state->name;
  return inspection;
}

inline std::vector<Inspection> announce(const MonitorState& monitor,
                                        std::vector<Inspection> found) {
  for (const Inspection& inspection : found) monitor.announce(inspection);
  return found;
}

MATCHECK_API Status MonitorAccess::configure(Monitor& monitor, Layer layer,
                                             const LayerOptions& options) {
  if (!owns(*monitor.state_, layer)) return foreign_layer();
  VerifyOptions verify = monitor.options().verify;
  if (options.row_share) verify.row_share = *options.row_share;
  if (options.groups) verify.groups = options.groups;
  MATCHECK_TRY(check_options(kMonitorCall, verify, /*has_operands=*/true));
  layer.detail_state->options = verify;
  return {};
}

MATCHECK_API int MonitorAccess::groups_for(const Monitor& monitor, std::int64_t columns,
                                           DType output, Device device) noexcept {
  return monitor.options().verify.groups.value_or(
      default_checksums(columns, {.dtype = output, .device = device}));
}

MATCHECK_API bool MonitorAccess::takes_call(Monitor& monitor, Layer layer) {
  if (!owns(*monitor.state_, layer) || monitor.state_->samples(*layer.detail_state)) return true;
  skip(monitor, layer);
  return false;
}

MATCHECK_API Inspection MonitorAccess::refuse(Monitor& monitor, Layer layer, const Status& status) {
  Inspection inspection = {.skipped = false, .report = {.status = status}};
  if (owns(*monitor.state_, layer)) {
    inspection.layer = layer.detail_state->name;
    monitor.state_->count(*layer.detail_state, inspection.report);
  }
  monitor.state_->announce(inspection);
  return inspection;
}

MATCHECK_API void MonitorAccess::count(Monitor& monitor, Layer layer, const Report& report) {
  monitor.state_->count(*layer.detail_state, report);
}

MATCHECK_API void MonitorAccess::charge(Monitor& monitor, Layer layer, double seconds) {
  monitor.state_->charge(*layer.detail_state, monitor.state_->now() - seconds);
}

MATCHECK_API bool MonitorAccess::follows_failure(const Monitor& monitor) noexcept {
  return monitor.state_->forced_checks > 0;
}

MATCHECK_API void MonitorAccess::skip(Monitor& monitor, Layer layer, std::int64_t calls) noexcept {
  if (owns(*monitor.state_, layer))
    layer.detail_state->skipped.fetch_add(calls, std::memory_order_relaxed);
}

MATCHECK_API Report MonitorAccess::verify_product(const Operand& input,
                                                  const PreparedWeights& weights,
                                                  const TensorView& output,
                                                  const VerifyOptions& options,
                                                  Context& context) noexcept {
  return verify_call(call_of(input, weights, std::nullopt), output, nullptr, options, context);
}

MATCHECK_API ChecksumBytes MonitorAccess::checksums_of(Layer layer) noexcept {
  const std::vector<PreparedWeights>& probes = layer.detail_state->probes;
  if (probes.size() != 1 || probes[0].detail_state().detached) return {};
  const PreparedChecksums* const start = prepared_checksums(probes[0].detail_state(), 1);
  if (start->host_backend == nullptr) return {};
  const std::byte* const end =
      static_cast<const std::byte*>(start->table.values) + start->table.bytes();
  return {start, static_cast<std::size_t>(end - reinterpret_cast<const std::byte*>(start))};
}

MATCHECK_API std::optional<double> MonitorAccess::first_look(const SingleRow& row,
                                                             const VerifyOptions& options,
                                                             const Context& context) noexcept {
  Matrix a = Matrix::dense(row.input_dtype, 1, row.checksums.table.depth);
  Matrix c = Matrix::dense(DType::kF32, 1, row.checksums.coefficients.columns);
  a.base = row.input;
  c.base = row.output;
  return margin_at_first_look(row.checksums, a, c, options, context);
}

MATCHECK_API Inspection MonitorAccess::check_taken(
    Monitor& monitor, Layer layer, const Operation& operation, const TensorView& output,
    const std::optional<Arithmetic>& usual_arithmetic, bool uses_layer_weights, Context& context,
    const std::function<void()>& rerun) {
  if (!owns(*monitor.state_, layer)) return refuse_foreign_layer(monitor);
  LayerState& state = *layer.detail_state;
  const auto call_with = [&](const PreparedWeights& weights) {
    return call_of(operation, uses_layer_weights ? weights : weights_of_nothing());
  };
  return inspect_call(*monitor.state_, state, options_of(state, usual_arithmetic), call_with,
                      output, context, rerun);
}

MATCHECK_API Inspection MonitorAccess::enqueue_taken(
    Monitor& monitor, Layer layer, const Operand& input, const TensorView& output,
    const std::optional<Arithmetic>& usual_arithmetic, Context& context,
    const std::optional<TensorView>& bias) {
  MonitorState& shared = *monitor.state_;
  if (!owns(shared, layer)) return refuse_foreign_layer(monitor);
  LayerState& state = *layer.detail_state;
  const VerifyOptions options = options_of(state, usual_arithmetic);
  if (output.device.kind == DeviceKind::kCpu)
    return check_product(shared, state, options, input, output, bias, context, {});
  const double start = shared.now();
  const double work = work_of(input, output);
  state.sampled_work.fetch_add(work, std::memory_order_relaxed);
  Inspection inspection = {.layer = state.name, .skipped = false};
  const Status status =
      enqueue_layer(shared, state, options, input, output, bias, context, inspection);
  if (!status.ok()) inspection.report = {.status = status};
  if (!inspection.queued) shared.count(state, inspection.report, 1, work);
  shared.charge(state, start);
  shared.announce(inspection);
  return inspection;
}

}  // namespace matcheck::detail::inline MATCHECK_MODE

namespace matcheck::inline MATCHECK_MODE {

MATCHECK_API Monitor::Monitor(MonitorOptions options)
    : state_(std::make_unique<detail::MonitorState>()) {
  state_->status = detail::check_monitor_options(options);
  if (state_->status.ok() && !options.evidence_directory.empty())
    state_->status = detail::open_evidence_directory(options.evidence_directory, state_->evidence);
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

MATCHECK_API Layer Monitor::find(std::string_view name) const { return {state_->find(name)}; }

MATCHECK_API void Monitor::detach(Layer layer) {
  if (!detail::owns(*state_, layer)) return;
  for (PreparedWeights& weights : layer.detail_state->probes) weights.detach();
}

MATCHECK_API Inspection Monitor::check(Layer layer, const Operand& input, const TensorView& output,
                                       Context& context, const LayerCall& call) {
  if (!detail::owns(*state_, layer)) return detail::refuse_foreign_layer(*this);
  count_work(layer, detail::work_of(input, output));
  if (!detail::MonitorAccess::takes_call(*this, layer)) return detail::skipped(layer);
  detail::LayerState& state = *layer.detail_state;
  return detail::check_product(*state_, state, state.options, input, output, call.bias, context,
                               call.rerun);
}

MATCHECK_API Inspection Monitor::check(Layer layer, const Operation& operation,
                                       const TensorView& output, Context& context,
                                       const std::function<void()>& rerun) {
  if (!detail::owns(*state_, layer)) return detail::refuse_foreign_layer(*this);
  const PreparedWeights& weights = detail::weights_of(*layer.detail_state, 0);
  count_work(layer, detail::multiply_adds(detail::call_of(operation, weights), output.shape));
  if (!detail::MonitorAccess::takes_call(*this, layer)) return detail::skipped(layer);
  return detail::MonitorAccess::check_taken(*this, layer, operation, output, std::nullopt,
                                            /*uses_layer_weights=*/true, context, rerun);
}

MATCHECK_API Inspection Monitor::run(Layer handle, const void* check,
                                     Report (*call)(const void*, const PreparedWeights&,
                                                    const VerifyOptions&),
                                     const std::function<void()>& rerun) {
  if (!detail::owns(*state_, handle)) return detail::refuse_foreign_layer(*this);
  if (!detail::MonitorAccess::takes_call(*this, handle)) return detail::skipped(handle);
  detail::LayerState& layer = *handle.detail_state;
  const auto run_check = [&](const PreparedWeights& weights, const VerifyOptions& options) {
    return call(check, weights, options);
  };
  const auto save = [&](Inspection& inspection, const PreparedWeights&, const VerifyOptions&) {
    if (!state_->evidence.directory.empty())
      inspection.evidence_error = "inspect does not see the tensors; expected check or enqueue";
  };
  return detail::inspect_layer(*state_, layer, layer.options, /*work=*/0, run_check, save, rerun);
}

MATCHECK_API Inspection Monitor::enqueue(Layer layer, const Operand& input,
                                         const TensorView& output, Context& context,
                                         const std::optional<TensorView>& bias) {
  if (!detail::owns(*state_, layer)) return detail::refuse_foreign_layer(*this);
  count_work(layer, detail::work_of(input, output));
  // A graph would leave a skipped layer out of every launch.
  if (!state_->samples(*layer.detail_state) &&
      (output.device.kind == DeviceKind::kCpu || !detail::is_capturing(context))) {
    detail::MonitorAccess::skip(*this, layer);
    return detail::skipped(layer);
  }
  return detail::MonitorAccess::enqueue_taken(*this, layer, input, output, std::nullopt, context,
                                              bias);
}

MATCHECK_API Status Monitor::submit(Context& context) {
  detail::DeviceLedger* const ledger = detail::DeviceLedger::of(*state_, context, false);
  return ledger != nullptr ? state_->timed([&] { return ledger->submit(context); }) : Status();
}

MATCHECK_API std::vector<Inspection> Monitor::poll(Context& context) {
  detail::DeviceLedger* const ledger = detail::DeviceLedger::of(*state_, context, false);
  if (ledger == nullptr) return {};
  return detail::announce(*state_, state_->timed([&] { return ledger->poll(context); }));
}

MATCHECK_API std::vector<Inspection> Monitor::collect(Context& context) {
  detail::DeviceLedger* const ledger = detail::DeviceLedger::of(*state_, context, false);
  if (ledger == nullptr) return {};
  return detail::announce(*state_, state_->timed([&] { return ledger->collect(context); }));
}

MATCHECK_API void Monitor::count_work(Layer layer, double multiply_adds,
                                      std::string_view unchecked_reason) {
  if (!detail::owns(*state_, layer)) return;
  detail::LayerState& state = *layer.detail_state;
  if (!detail::is_finite(multiply_adds) || multiply_adds < 0) [[unlikely]] {
    detail::MonitorAccess::refuse(
        *this, layer,
        detail::invalid(detail::kMonitorCall, "multiply_adds is {}; expected 0 or more",
                        detail::NumberText{multiply_adds}));
    return;
  }
  state.work.fetch_add(multiply_adds, std::memory_order_relaxed);
  if (unchecked_reason.empty()) return;
  state.work_without_check.fetch_add(multiply_adds, std::memory_order_relaxed);
  const std::size_t hash = std::hash<std::string_view>()(unchecked_reason);
  if (state.reason_hash.load(std::memory_order_relaxed) == hash) return;
  const std::lock_guard lock(state_->mutex);
  state.unchecked_reason = unchecked_reason;
  state.reason_hash = hash;
}

MATCHECK_API MonitorTotals Monitor::totals() const {
  const std::lock_guard lock(state_->mutex);
  MonitorTotals sum = {.seconds = state_->other_seconds};
  for (const detail::LayerState& layer : state_->layers) {
    sum.checked += layer.checked;
    sum.skipped += layer.skipped;
    sum.failed += layer.failed;
    sum.inconclusive += layer.inconclusive;
    sum.errors += layer.errors;
    sum.unchecked_multiply_adds += layer.unchecked_work();
    sum.multiply_adds += layer.work;
    sum.seconds += layer.seconds;
  }
  if (sum.multiply_adds > 0)
    sum.coverage = std::max(1 - sum.unchecked_multiply_adds / sum.multiply_adds, 0.0);
  return sum;
}

MATCHECK_API std::vector<LayerCounters> Monitor::counters() const {
  const std::lock_guard lock(state_->mutex);
  std::vector<LayerCounters> all;
  for (const detail::LayerState& layer : state_->layers) {
    const double unchecked = static_cast<double>(layer.unchecked) / detail::kWholeCall;
    const std::int64_t checked = layer.checked;
    all.push_back(
        {layer.name, checked, layer.skipped, layer.failed, layer.inconclusive, layer.errors,
         layer.last_error, layer.worst_margin,
         1 - unchecked / static_cast<double>(std::max<std::int64_t>(checked, 1)),
         layer.dropped_rows, layer.work, layer.unchecked_work(), layer.unchecked_reason,
         layer.last_inconclusive ? detail::describe_doubt(*layer.last_inconclusive) : ""});
  }
  return all;
}

MATCHECK_API std::string Monitor::to_json() const { return detail::json_text(counters()); }

MATCHECK_API std::string Monitor::to_prometheus() const {
  return detail::prometheus_text(counters(), totals());
}

MATCHECK_API std::string to_string(const Inspection& inspection) {
  const std::string head = "layer " + detail::json_string(inspection.layer);
  if (inspection.skipped) return head + ": skipped";
  if (inspection.queued) return head + ": queued";
  if (!inspection.failed()) return head + ": " + to_string(inspection.report);
  const std::string evidence =
      !inspection.evidence.empty() ? "\n  evidence: " + detail::json_string(inspection.evidence)
      : !inspection.evidence_error.empty() ? "\n  no evidence: " + inspection.evidence_error
                                           : "";
  return fmt::format("{}, culprit {}, recurrence {}: {}{}", head,
                     name_of(inspection.triage.culprit), name_of(inspection.triage.recurrence),
                     to_string(inspection.report), evidence);
}

}  // namespace matcheck::inline MATCHECK_MODE
