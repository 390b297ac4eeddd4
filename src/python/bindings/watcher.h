#pragma once

// The Monitor behind matcheck.torch.watch.

#include <nanobind/stl/tuple.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

#include <chrono>
#include <cstddef>
#include <memory>
#include <optional>
#include <string_view>
#include <tuple>
#include <unordered_map>
#include <utility>
#include <vector>

#include "matcheck/runtime/detail/monitor_state.h"
#include "python/bindings/copied_calls.h"
#include "python/bindings/interrupt.h"
#include "python/bindings/keywords.h"
#include "python/bindings/operands.h"
#include "python/bindings/single_queries.h"
#include "python/bindings/step_sampler.h"
#include "python/bindings/torch_tensors.h"

namespace matcheck::python {

/// Prepared weights that Python has already named, so that later calls can do without it.
struct KnownWeights {
  Layer layer;
  OperationKind kind;
  View weights;
  /// The parameter and its version, or None if it has no version.
  nb::object parameter;
  nb::object version;
  std::vector<Prepared> probes;
  /// PyTorch's setting for f32 products, or None for another dtype, and what it allows.
  nb::object precision;
  std::optional<Arithmetic> arithmetic;
  std::size_t turn = 0;

  [[nodiscard]] bool is_unchanged() const {
    return parameter.is_none() || attribute(parameter, torch_names().version).equal(version);
  }
};

using KnownCall = LinearCall<KnownWeights>;

inline std::optional<Arithmetic> arithmetic_of(nb::handle presets) {
  std::optional<Arithmetic> arithmetic;
  if (!presets.is_none()) Keywords::convert("arithmetic", presets, arithmetic);
  return arithmetic;
}

/// Requires the GIL.
class Watcher {
 public:
  explicit Watcher(MonitorOptions options) : monitor(std::move(options)) {
    raise_unless_ok(monitor.status());
    steps.emplace(monitor);
  }

  bool takes(Layer layer, double work, bool is_wanted) {
    monitor.count_work(layer, work);
    return steps->takes(layer, is_wanted);
  }

  /// A Failure, or None.
  nb::object check(Layer layer, const Operation& operation, const TensorView& output,
                   const std::optional<Arithmetic>& arithmetic, Context& context) {
    const Inspection inspection = without_gil([&] {
      return detail::MonitorAccess::check_taken(monitor, layer, operation, output, arithmetic,
                                                /*uses_layer_weights=*/false, context);
    });
    return inspection.failed() ? to_python(inspection) : nb::none();
  }

  /// The model may change the tensors with its next operator, so the check is sent at once.
  nb::object queue(Layer layer, const Prepared& weights,
                   const std::tuple<const View&, const View*, const View&>& operands,
                   nb::handle presets, Context& context) {
    const auto& [input, bias, output] = operands;
    // One module may have several weights. The GIL is kept, so no other thread is using these.
    layer.detail_state->probes = {weights.weights};
    const Inspection inspection =
        detail::MonitorAccess::enqueue_taken(monitor, layer, input.tensor, output.tensor,
                                             arithmetic_of(presets), context, tensor_of(bias));
    static_cast<void>(monitor.submit(context));  // The Monitor counts an error itself.
    return inspection.failed() ? to_python(inspection) : nb::none();
  }

  /// Whether to intercept this thread's products until `end_step`. With `may_wait`, failures need
  /// not be announced until then.
  bool begin_step(bool may_wait) {
    check_copies();
    waiting_watcher() = may_wait ? this : nullptr;
    return steps->begin(seconds, attention_work);
  }
  void end_step() {
    if (waiting_watcher() == this) waiting_watcher() = nullptr;
    check_copies();
    steps->end(seconds, attention_work);
  }

  /// Samples a call, and checks it now or later.
  void check_known(KnownCall call) {
    const Shape& input = call.input.shape;
    SingleQueries::last_product() = {call.weights->layer.detail_state,
                                     input.rank() == 3 && input[1] == 1};
    const double work = detail::multiply_adds(input, call.output.shape);
    if (!takes(call.weights->layer, work, true)) return;
    if (waiting_watcher() != this || is_draining_ || copies_.is_full() || !Copies::can_copy(call)) {
      check_copies();
      timed([&] { check_now(call); });
      return;
    }
    copies_.add(std::move(call));
    if (copies_.is_full()) check_copies();
  }

  void check_copies() {
    drain_copies([&](const KnownCall& call) {
      if (call.weights->is_unchanged()) return check_now(call);
      detail::MonitorAccess::skip(monitor, call.weights->layer);
    });
  }

  [[nodiscard]] std::shared_ptr<KnownWeights> find_known(const void* address,
                                                         OperationKind kind) const {
    const auto place = known_.find({address, kind});
    return place == known_.end() ? nullptr : place->second;
  }
  void make_known(KnownWeights known) {
    const Key key = {known.weights.tensor.data, known.kind};
    known_[key] = std::make_shared<KnownWeights>(std::move(known));
  }
  /// The weights may have changed already, so the calls that wait can no longer be judged.
  void forget_known() {
    drain_copies(
        [&](const KnownCall& call) { detail::MonitorAccess::skip(monitor, call.weights->layer); });
    std::exchange(known_, {});
  }

  Monitor monitor;
  std::optional<StepSampler> steps;
  SingleQueries single_queries;
  nb::object on_failure = nb::none();
  /// Python adds its own.
  double seconds = 0;
  /// Multiply-adds, since the Monitor does not tell attention's rows from others.
  double attention_work = 0;
  double recomputed_attention_work = 0;

 private:
  using Key = std::pair<const void*, OperationKind>;
  struct AddressHash {
    std::size_t operator()(const Key& key) const noexcept {
      return std::hash<const void*>()(key.first);
    }
  };

  using Copies = CopiedCalls<KnownWeights>;

  static const Watcher*& waiting_watcher() {
    thread_local const Watcher* watcher = nullptr;
    return watcher;
  }

  template <class Work>
  void timed(const Work& work) {
    const auto start = std::chrono::steady_clock::now();
    work();
    seconds += std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }

  void check_now(const KnownCall& call) {
    KnownWeights& known = *call.weights;
    const PreparedWeights& weights = known.probes[known.turn++ % known.probes.size()].weights;
    const Operation operation({known.kind, call.input, weights, call.bias, {}});
    const nb::object failure =
        check(known.layer, operation, call.output, known.arithmetic, host_context());
    if (!failure.is_none() && !on_failure.is_none()) on_failure(failure);
  }

  /// A check lets other threads run, which must leave the copies alone meanwhile.
  template <class Visit>
  void drain_copies(const Visit& visit) {
    if (copies_.is_empty() || std::exchange(is_draining_, true)) return;
    const std::unique_ptr<bool, void (*)(bool*)> reset(&is_draining_, [](bool* x) { *x = false; });
    timed([&] { copies_.drain(visit); });
  }

  static Context& host_context() {
    thread_local Context context;
    return context;
  }

  /// Each entry keeps its weights alive, so no other tensor gets their address.
  std::unordered_map<Key, std::shared_ptr<KnownWeights>, AddressHash> known_;
  Copies copies_;
  bool is_draining_ = false;
};

inline nb::tuple failures_among(const std::vector<Inspection>& inspections) {
  nb::list failures;
  for (const Inspection& inspection : inspections) {
    if (inspection.failed()) failures.append(to_python(inspection));
  }
  return nb::tuple(failures);
}

inline void bind_watcher(nb::module_& module) {
  using Access = detail::MonitorAccess;
  const nb::class_<Layer> layer_class(module, "Layer");
  module.def("make_watcher", [](const nb::dict& given) {
    return std::make_unique<Watcher>(monitor_options(given));
  });
  module.def("is_decoding", SingleQueries::is_decoding);
  module.def("stop_skipping", StepSampler::stop_skipping);
  nb::class_<Watcher>(module, "Watcher")
      .def_rw("seconds", &Watcher::seconds)
      .def_rw("attention_work", &Watcher::attention_work)
      .def_rw("recomputed_attention_work", &Watcher::recomputed_attention_work)
      .def_rw("on_failure", &Watcher::on_failure, "handler"_a.none())
      .def_prop_ro("seed", [](const Watcher& self) { return self.monitor.options().verify.seed; })
      .def("add",
           [](Watcher& self, std::string_view name) { return value_of(self.monitor.add(name)); })
      .def("groups_for",
           [](const Watcher& self, std::int64_t columns, const View& weights) {
             return Access::groups_for(self.monitor, columns, weights.tensor.dtype);
           })
      .def("begin_step", &Watcher::begin_step)
      .def("end_step", &Watcher::end_step)
      .def("check_copies", &Watcher::check_copies)
      .def("is_turn_of_single_query",
           [](Watcher& self, Layer layer) { return self.single_queries.take_turn(layer); })
      .def("takes", &Watcher::takes)
      .def("charge", [](Watcher& self, Layer layer,
                        double seconds) { Access::charge(self.monitor, layer, seconds); })
      .def("leave_unchecked",
           [](Watcher& self, Layer layer, double work, std::string_view reason) {
             self.monitor.count_work(layer, work, reason);
           })
      .def("fail_for_changed_weights",
           [](Watcher& self, Layer layer, std::vector<std::int64_t> index) {
             index.push_back(0);
             Report report = {.verdict = Verdict::kFail, .finding_count = 1, .margin = -1};
             report.findings.push_back({FindingKind::kOperandChanged, Shape(index)});
             Access::count(self.monitor, layer, report);
             return to_python(Inspection{layer.detail_state->name, false, report, triage(report)});
           })
      .def("refuse",
           [](Watcher& self, Layer layer, std::string_view reason) {
             Access::count(self.monitor, layer, {.status = {StatusCode::kUnsupported, reason}});
           })
      .def(
          "check",
          [](Watcher& self, Layer layer, const Product& product, const View& output,
             nb::handle presets, double row_share, Context& context) {
            const auto share = [&](std::optional<double> rows) {
              if (row_share != self.monitor.options().verify.row_share)
                raise_unless_ok(Access::configure(self.monitor, layer, {.row_share = rows}));
            };
            share(row_share);
            nb::object failure = self.check(layer, product.operation, output.tensor,
                                            arithmetic_of(presets), context);
            share(std::nullopt);
            return failure;
          },
          "layer"_a, "product"_a, "output"_a, "presets"_a.none(), "row_share"_a, "context"_a)
      .def("queue", &Watcher::queue, "layer"_a, "weights"_a, "operands"_a, "presets"_a.none(),
           "context"_a)
      .def("poll", [](Watcher& self,
                      Context& context) { return failures_among(self.monitor.poll(context)); })
      .def("collect",
           [](Watcher& self, Context& context) {
             return failures_among(without_gil([&] { return self.monitor.collect(context); }));
           })
      .def(
          "make_known",
          [](Watcher& self, Layer layer, std::string_view kind, const View& weights,
             nb::handle parameter, std::vector<Prepared> probes, nb::object precision,
             nb::handle presets) {
            self.make_known({.layer = layer,
                             .kind = named<OperationKind>("the operation", kind),
                             .weights = weights,
                             .parameter = nb::borrow(parameter),
                             .version = parameter.is_none()
                                            ? nb::none()
                                            : attribute(parameter, torch_names().version),
                             .probes = std::move(probes),
                             .precision = std::move(precision),
                             .arithmetic = arithmetic_of(presets)});
          },
          "layer"_a, "kind"_a, "weights"_a, "parameter"_a.none(), "probes"_a, "precision"_a.none(),
          "presets"_a.none())
      .def("forget_known", &Watcher::forget_known)
      .def("coverage", [](const Watcher& self) { return self.monitor.totals().coverage; })
      .def("counters",
           [](const Watcher& self) {
             return tuple_of(self.monitor.counters(),
                             [](const LayerCounters& x) { return to_python(x); });
           })
      .def("to_json", [](const Watcher& self) { return self.monitor.to_json(); });
}

}  // namespace matcheck::python
