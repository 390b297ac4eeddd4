#include <algorithm>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "c_api/answers.h"
#include "c_api/arguments.h"
#include "matcheck/runtime/detail/json.h"
#include "matcheck/runtime/detail/monitor_access.h"
#include "matcheck/runtime/detail/monitor_state.h"

namespace matcheck::detail {
namespace {

static_assert(MATCHECK_CULPRIT_COMPUTATION == static_cast<int>(Culprit::kComputation));
static_assert(MATCHECK_REPEATABLE == static_cast<int>(Recurrence::kRepeatable));

Layer layer_of(matcheck_layer* layer) noexcept { return {reinterpret_cast<LayerState*>(layer)}; }

std::function<void(const Inspection&)> calling(matcheck_callback callback, void* state) {
  if (callback == nullptr) return {};
  return [=](const Inspection& seen) {
    matcheck_report report = MATCHECK_REPORT_INIT;
    answer(seen.report, &report);
    const std::string layer(seen.layer);
    const matcheck_inspection inspection = {sizeof(matcheck_inspection),
                                            layer.c_str(),
                                            &report,
                                            static_cast<std::int32_t>(seen.triage.culprit),
                                            static_cast<std::int32_t>(seen.triage.recurrence),
                                            seen.evidence.c_str(),
                                            seen.evidence_error.c_str()};
    callback(&inspection, state);
  };
}

MonitorOptions monitor_options(const matcheck_monitor_options* given, CArguments& arguments) {
  if (given == nullptr) return {};
  const matcheck_monitor_options x = arguments.read("options", given);
  const auto on_problem = calling(x.on_problem, x.state);
  return {
      .verify = arguments.options(x.verify),
      .probes = x.probes,
      .rate = x.rate,
      .overhead_budget = x.overhead_budget != 0 ? std::optional(x.overhead_budget) : std::nullopt,
      .checks_after_failure = x.checks_after_failure,
      .on_failure = on_problem,
      .ring_rows = x.ring_rows,
      .evidence_directory = x.evidence_directory != nullptr ? x.evidence_directory : "",
      .max_evidence_files = x.max_evidence_files,
      .max_evidence_bytes = x.max_evidence_bytes,
      .on_inconclusive = on_problem,
      .on_error = on_problem,
      .before_rerun = calling(x.before_rerun, x.state)};
}

std::int32_t outcome_of(const Inspection& inspection, matcheck_report* report) noexcept {
  if (!inspection.skipped && !inspection.queued) return answer(inspection.report, report);
  if (answer(Status(), report) != MATCHECK_PASS) return MATCHECK_ERROR;
  const std::int32_t outcome = inspection.skipped ? MATCHECK_SKIPPED : MATCHECK_QUEUED;
  if (report != nullptr) report->verdict = outcome;
  return outcome;
}

/// A call that C's structs fail to describe is an error like any other, to count and to announce.
std::int32_t refuse(Monitor& monitor, Layer layer, const Status& status, matcheck_report* report) {
  MonitorAccess::refuse(monitor, layer, status);
  return answer(status, report);
}

std::size_t copy_text(const std::string& text, char* buffer, std::size_t size) noexcept {
  if (buffer != nullptr && size > 0) buffer[text.copy(buffer, size - 1)] = '\0';
  return text.size();
}

}  // namespace
}  // namespace matcheck::detail

namespace mc = matcheck;
using mc::detail::answer;
using mc::detail::BorrowedContext;
using mc::detail::CArguments;
using mc::detail::layer_of;
using mc::detail::refuse;

matcheck_verdict matcheck_monitor_create(const matcheck_monitor_options* options,
                                         matcheck_monitor** monitor, matcheck_report* report) {
  CArguments arguments("matcheck_monitor_create");
  const mc::MonitorOptions settings = mc::detail::monitor_options(options, arguments);
  using Made = mc::Result<std::unique_ptr<mc::Monitor>>;
  return mc::detail::answer_with(monitor, arguments.status(), report, [&] {
    auto made = std::make_unique<mc::Monitor>(settings);
    return made->status().ok() ? Made(std::move(made)) : Made(made->status());
  });
}

void matcheck_monitor_destroy(matcheck_monitor* monitor) { delete monitor; }

matcheck_verdict matcheck_monitor_add(matcheck_monitor* monitor, const char* name,
                                      const matcheck_operation* operation,
                                      matcheck_context* context, matcheck_layer** layer,
                                      matcheck_report* report) {
  CArguments arguments("matcheck_monitor_add");
  if (!arguments.is_given("layer", layer)) return answer(arguments.status(), report);
  *layer = nullptr;
  if (!arguments.is_given("monitor", monitor) || !arguments.is_given("name", name))
    return answer(arguments.status(), report);
  mc::Monitor& own = *monitor->monitor;
  const auto add = [&]() -> mc::Result<mc::Layer> {
    if (operation == nullptr) return own.add(name);
    const matcheck_operation x = arguments.read("operation", operation);
    const mc::OperationKind kind = arguments.kind(x.kind);
    if (kind == mc::OperationKind::kAttention) return own.add(name);
    const mc::Operand weights = arguments.operand("b", x.b);
    const mc::ConvolutionOptions layout = arguments.options(x.convolution);
    std::optional<mc::TensorView> bias = arguments.optional_tensor("bias", x.bias);
    // Only a bias that all rows share tells anything about the layer.
    if (bias && bias->shape.rank() != 1) bias.reset();
    MATCHECK_TRY(arguments.status());
    // A batch of matrices would be prepared as experts, which these operations do not take.
    const bool takes_batch = kind == mc::OperationKind::kBmm ||
                             kind == mc::OperationKind::kBaddbmm ||
                             kind == mc::OperationKind::kMatmul;
    if (takes_batch && x.b->rank > 2) return own.add(name);
    BorrowedContext borrowed(context);
    return kind == mc::OperationKind::kConvolution
               ? own.add_convolution(name, weights, layout, borrowed.get(), bias)
           : kind == mc::OperationKind::kLinear
               ? own.add_linear(name, weights, borrowed.get(), bias)
               : own.add_mm(name, weights, borrowed.get(), bias);
  };
  const mc::Result<mc::Layer> added = add();
  if (answer(added.status(), report) != MATCHECK_PASS) return MATCHECK_ERROR;
  *layer = reinterpret_cast<matcheck_layer*>(added->detail_state);
  return MATCHECK_PASS;
}

int32_t matcheck_monitor_check(matcheck_monitor* monitor, matcheck_layer* layer,
                               const matcheck_operation* operation, const matcheck_tensor* output,
                               void (*rerun)(void* state), void* state, matcheck_context* context,
                               matcheck_report* report) {
  CArguments arguments("matcheck_monitor_check");
  if (!arguments.is_given("monitor", monitor)) return answer(arguments.status(), report);
  mc::Monitor& own = *monitor->monitor;
  if (!arguments.is_given("layer", layer)) return refuse(own, {}, arguments.status(), report);
  const std::vector<mc::PreparedWeights>& probes = layer_of(layer).detail_state->probes;
  const mc::Operation product =
      arguments.operation(operation, probes.empty() ? nullptr : probes.data());
  const mc::TensorView c = arguments.tensor("output", output);
  if (!arguments.status().ok()) return refuse(own, layer_of(layer), arguments.status(), report);
  std::function<void()> again;
  if (rerun != nullptr) again = [=] { rerun(state); };
  return mc::detail::outcome_of(
      own.check(layer_of(layer), product, c, BorrowedContext(context).get(), again), report);
}

int32_t matcheck_monitor_enqueue(matcheck_monitor* monitor, matcheck_layer* layer,
                                 const matcheck_tensor* input, const matcheck_tensor* bias,
                                 const matcheck_tensor* output, matcheck_context* context,
                                 matcheck_report* report) {
  CArguments arguments("matcheck_monitor_enqueue");
  const mc::Operand a = arguments.operand("input", input);
  const std::optional<mc::TensorView> added = arguments.optional_tensor("bias", bias);
  const mc::TensorView c = arguments.tensor("output", output);
  if (!arguments.is_given("monitor", monitor)) return answer(arguments.status(), report);
  mc::Monitor& own = *monitor->monitor;
  if (!arguments.status().ok()) return refuse(own, layer_of(layer), arguments.status(), report);
  return mc::detail::outcome_of(
      own.enqueue(layer_of(layer), a, c, BorrowedContext(context).get(), added), report);
}

matcheck_verdict matcheck_monitor_submit(matcheck_monitor* monitor, matcheck_context* context,
                                         matcheck_report* report) {
  CArguments arguments("matcheck_monitor_submit");
  if (!arguments.is_given("monitor", monitor)) return answer(arguments.status(), report);
  return answer(monitor->monitor->submit(BorrowedContext(context).get()), report);
}

matcheck_verdict matcheck_monitor_poll(matcheck_monitor* monitor, int32_t waits,
                                       matcheck_context* context, matcheck_report* report) {
  CArguments arguments("matcheck_monitor_poll");
  if (!arguments.is_given("monitor", monitor)) return answer(arguments.status(), report);
  BorrowedContext borrowed(context);
  const std::vector<mc::Inspection> found = waits != 0 ? monitor->monitor->collect(borrowed.get())
                                                       : monitor->monitor->poll(borrowed.get());
  if (found.empty()) return answer(mc::Status(), report);
  const auto failure =
      std::find_if(found.begin(), found.end(), std::mem_fn(&mc::Inspection::failed));
  return answer((failure != found.end() ? *failure : found.front()).report, report);
}

void matcheck_monitor_count_work(matcheck_monitor* monitor, matcheck_layer* layer,
                                 double multiply_adds, const char* unchecked_reason) {
  if (monitor == nullptr) return;
  monitor->monitor->count_work(layer_of(layer), multiply_adds,
                               unchecked_reason != nullptr ? unchecked_reason : "");
}

matcheck_verdict matcheck_monitor_totals(const matcheck_monitor* monitor, matcheck_totals* totals,
                                         matcheck_report* report) {
  CArguments arguments("matcheck_monitor_totals");
  arguments.read("totals", totals);
  if (!arguments.is_given("monitor", monitor) || totals == nullptr || !arguments.status().ok())
    return answer(arguments.status(), report);
  const mc::MonitorTotals x = monitor->monitor->totals();
  *totals = {sizeof(*totals), x.checked, x.skipped,       x.failed,
             x.inconclusive,  x.errors,  x.multiply_adds, x.unchecked_multiply_adds,
             x.coverage,      x.seconds};
  return answer(mc::Status(), report);
}

size_t matcheck_monitor_to_json(const matcheck_monitor* monitor, char* buffer, size_t size) {
  if (monitor == nullptr) return mc::detail::copy_text("", buffer, size);
  std::vector<mc::LayerCounters> layers = monitor->monitor->counters();
  for (mc::LayerCounters& layer : layers)
    layer.last_error = mc::detail::in_terms_of_c(layer.last_error);
  return mc::detail::copy_text(mc::detail::json_text(layers), buffer, size);
}

size_t matcheck_monitor_to_prometheus(const matcheck_monitor* monitor, char* buffer, size_t size) {
  return mc::detail::copy_text(monitor != nullptr ? monitor->monitor->to_prometheus() : "", buffer,
                               size);
}
