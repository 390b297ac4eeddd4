// A Monitor whose checks are queued on a device.

#include <string>
#include <vector>

#include "conformance/trial.h"

namespace matcheck::test {
namespace {

struct Monitors : Trial {
  /// A layer with buffers that each of its calls reuses.
  struct Site {
    Layer layer;
    Inputs inputs;
    Product placed;
  };

  Site add_site(Monitor& monitor, const std::string& name, Size size, bool has_bias = false) {
    Inputs inputs = make_inputs(types.input, size, Data::kNormal, random);
    if (has_bias) inputs.bias = normal_tensor(types.output, 1, size.n, random);
    const Product placed = {
        place(inputs.a),
        place(inputs.b),
        place(Tensor(types.output, size.m, size.n)),
        has_bias ? std::optional<TensorView>(place(*inputs.bias, {size.n})) : std::nullopt,
        {}};
    const Result<Layer> layer = monitor.add_mm(name, placed.b, context());
    require_ok(layer.status());
    return {*layer, inputs, placed};
  }

  /// Runs the layer on new activations, with `error` times the rms added in a region.
  void run(Monitor& monitor, Site& site, const Region& region = {}, double error = 2) {
    Tensor& a = site.inputs.a;
    a = normal_tensor(types.input, a.rows(), a.columns(), random);
    Tensor c = multiply(site.inputs, types.output);
    const double size = error * c.rms();
    if (region) c.fill([&](Index i, Index j) { return c.get(i, j) + (region(i, j) ? size : 0); });
    overwrite(site.placed.a, a);
    overwrite(site.placed.c, c);
    const Inspection seen =
        monitor.enqueue(site.layer, site.placed.a, site.placed.c, context(), site.placed.bias);
    require(seen.queued && !seen.skipped && !seen.report.ok(), "a queued call", seen);
  }
  void run_and_submit(Monitor& monitor, Site& site, const Region& region = {}) {
    run(monitor, site, region);
    require_ok(monitor.submit(context()));
  }

  void require_counts(const Monitor& monitor, std::size_t layer, Index checked, Index failed,
                      Index inconclusive = 0) {
    const LayerCounters x = monitor.counters().at(layer);
    require(x.checked == checked && x.failed == failed && x.inconclusive == inconclusive &&
                x.errors == 0,
            "other counts than " + monitor.to_json());
  }
  /// Returns the one call that did not pass.
  Inspection only_one(const std::vector<Inspection>& found) {
    require(found.size() == 1, "one call that did not pass, not " + std::to_string(found.size()));
    return found.empty() ? Inspection() : found.front();
  }

  void an_element_is_named_after_its_buffers_were_reused() {
    int announced = 0;
    Monitor monitor({.on_failure = [&](const Inspection&) { ++announced; }});
    std::vector sites = {add_site(monitor, "up", {1, 64, 200}),
                         add_site(monitor, "down", {9, 200, 72}, /*has_bias=*/true),
                         add_site(monitor, "head", {70, 40, 100})};
    for (int step = 0; step < 3; ++step) {
      for (Site& site : sites)
        run(monitor, site, step == 1 && &site == &sites[1] ? element(6, 50) : Region());
      require_ok(monitor.submit(context()));
    }
    require_counts(monitor, 1, 0, 0);
    const Inspection found = only_one(monitor.collect(context()));
    require_findings(found.report, element(6, 50));
    require(found.layer == "down" && found.report.shape == Shape{9, 72} && announced == 1 &&
                found.triage.culprit == Culprit::kComputation,
            "the layer, the shape and the culprit", found);
    require(monitor.collect(context()).empty(), "a failure to be told once");
    for (std::size_t layer = 0; layer < 3; ++layer)
      require_counts(monitor, layer, 3, layer == 1 ? 1 : 0);
    const double margin = monitor.counters()[0].worst_margin;
    require(0 < margin && margin < 1, "the margin of the passes");
  }

  void polling_finds_what_the_device_has_finished() {
    Monitor monitor;
    Site site = add_site(monitor, "layer", {4, 64, 200});
    // Writing to the target waits for the stream.
    const auto poll_twice = [&] {
      require(monitor.poll(context()).empty(), "nothing from a copy that began before the call");
      overwrite(site.placed.a, site.inputs.a);
      std::vector<Inspection> found = monitor.poll(context());
      overwrite(site.placed.a, site.inputs.a);
      return found;
    };
    run(monitor, site);
    require(poll_twice().empty(), "a pass");
    require_counts(monitor, 0, 1, 0);
    run(monitor, site, element(2, 9));
    require_findings(only_one(poll_twice()).report, element(2, 9));
    run(monitor, site);
    require(monitor.collect(context()).empty(), "a pass after the failure");
    require_counts(monitor, 0, 3, 1);
  }

  void calls_of_one_layer_keep_their_shapes() {
    Monitor monitor;
    Site site = add_site(monitor, "layer", {12, 64, 200});
    run(monitor, site, element(7, 9));
    const auto reshaped = [](TensorView x, Index batch, Index rows) {
      x.shape = {batch, rows, x.shape[1]};
      x.strides = {rows * x.shape[2], x.shape[2], 1};
      return x;
    };
    for (const Index rows : {3, 2, 0}) {
      monitor.enqueue(site.layer, reshaped(site.placed.a, 3, rows),
                      reshaped(site.placed.c, 3, rows), context());
    }
    const std::vector<Inspection> found = monitor.collect(context());
    require(found.size() == 2 && found[0].report.findings[0].index == Shape{7, 9} &&
                found[1].report.findings[0].index == Shape{2, 1, 9},
            "the element in the two calls that reach it");
    require_counts(monitor, 0, 4, 2);
  }

  void a_full_ring_is_counted_and_never_passes() {
    Monitor monitor({.ring_rows = 2});
    Site site = add_site(monitor, "layer", {6, 64, 200});
    run_and_submit(monitor, site, [](Index i, Index j) { return i < 3 && j == 9; });
    run_and_submit(monitor, site);
    run_and_submit(monitor, site, element(5, 0));
    run_and_submit(monitor, site, element(4, 1));
    const std::vector<Inspection> found = monitor.collect(context());
    require(found.size() == 2 && found[0].report.finding_count == 2 &&
                found[0].report.suspect_rows == 3 && found[1].report.doubt == Doubt::kFullRing &&
                found[1].report.verdict == Verdict::kInconclusive,
            "two rows of the first call, and a doubt about the last two calls");
    require_counts(monitor, 0, 4, 1, 2);
    require(monitor.counters()[0].dropped_rows == 3 &&
                monitor.to_json().find(R"("dropped_rows": 3)") != std::string::npos,
            "three dropped rows");
    run_and_submit(monitor, site, element(4, 1));
    require_findings(only_one(monitor.collect(context())).report, element(4, 1));
  }

  void all_rows_get_their_turn() {
    Monitor monitor({.verify = {.row_share = 0.125}});
    Site site = add_site(monitor, "layer", {32, 64, 200});
    for (int call = 0; call < 8; ++call) run_and_submit(monitor, site, element(13, 9));
    const Inspection found = only_one(monitor.collect(context()));
    require_findings(found.report, element(13, 9));
    require(found.report.checked_share == 0.125 && monitor.counters()[0].checked_share == 0.125,
            "an eighth of the rows");
    require_counts(monitor, 0, 8, 1);
  }

  void changed_weights_are_blamed() {
    Monitor monitor;
    Site site = add_site(monitor, "layer", {3, 64, 200});
    site.inputs.b.set(40, 1, 96);
    overwrite(site.placed.b, site.inputs.b);
    run(monitor, site);
    const Inspection found = only_one(monitor.collect(context()));
    require_findings(found.report, element(40, 1), FindingKind::kOperandChanged);
    require(found.triage.culprit == Culprit::kWeights, "the weights to be blamed", found);
  }

  void weights_may_go_before_the_ledger_is_read() {
    for (const bool is_replaced : {false, true}) {
      // Checksums alone cannot fail a product that may have 16-bit parts.
      Monitor monitor({.verify = kIeee});
      Site site = add_site(monitor, "layer", {3, 64, 200});
      run(monitor, site, element(1, 9), 50);
      require_ok(monitor.submit(context()));
      if (!is_replaced) monitor.detach(site.layer);
      overwrite(site.placed.b, Tensor(site.inputs.b).fill_with(kNan));
      if (is_replaced) site = add_site(monitor, "layer", {3, 64, 200});
      run(monitor, site);
      require_findings(
          only_one(monitor.collect(context())).report, [](Index i, Index) { return i == 1; },
          FindingKind::kChecksum);
      require_counts(monitor, 0, 2, 1);
    }
  }

  void a_layer_can_be_prepared_again_and_again() {
    Monitor monitor({.probes = 2});
    for (Index round = 0; round < 3; ++round) {
      Site site = add_site(monitor, "layer", {3, 64, 200});
      run_and_submit(monitor, site);
      run_and_submit(monitor, site, element(round, 9));
      require_findings(only_one(monitor.collect(context())).report, element(round, 9));
    }
    require_counts(monitor, 0, 6, 3);
  }

  void a_non_finite_input_is_inconclusive() {
    Monitor monitor;
    Site site = add_site(monitor, "layer", {3, 64, 200});
    site.inputs.a.set(2, 5, kNan);
    overwrite(site.placed.a, site.inputs.a);
    overwrite(site.placed.c, multiply(site.inputs, types.output));
    monitor.enqueue(site.layer, site.placed.a, site.placed.c, context());
    const Report report = only_one(monitor.collect(context())).report;
    require(report.doubt == Doubt::kNonFiniteInput && report.doubt_index[0] == 2,
            "a doubt about row 2", report);
    require_counts(monitor, 0, 1, 0, 1);
  }

  void unsampled_and_invalid_calls_are_counted_at_once() {
    Monitor monitor({.rate = 0.5});
    const Site site = add_site(monitor, "layer", {3, 64, 200});
    for (int call = 0; call < 8; ++call) {
      const Inspection seen = monitor.enqueue(site.layer, site.placed.c, site.placed.c, context());
      if (!seen.skipped)
        require_refusal(seen.report.status, StatusCode::kInvalidArgument, "extent");
    }
    const LayerCounters counted = monitor.counters()[0];
    require(counted.skipped >= 3 && counted.errors >= 3 && counted.skipped + counted.errors == 8 &&
                counted.checked == 0,
            "about four of each in " + monitor.to_json());
    require_refusal(monitor.enqueue({}, site.placed.a, site.placed.c, context()).report.status,
                    StatusCode::kInvalidArgument, "not one of its own");
  }

  void a_small_workspace_is_an_error_that_is_counted() {
    Monitor monitor;
    Site site = add_site(monitor, "layer", {3, 64, 200});
    const std::shared_ptr<void> workspace = suite.target().allocate(64);
    Result<Context> cramped = suite.target().make_context(workspace.get(), 64);
    monitor.enqueue(site.layer, site.placed.a, site.placed.c, *cramped);
    require_refusal(monitor.submit(*cramped), StatusCode::kOutOfMemory, "workspace");
    require_refusal(only_one(monitor.collect(*cramped)).report.status, StatusCode::kOutOfMemory,
                    "workspace");
    run(monitor, site);
    require(monitor.collect(context()).empty(), "a pass with another context");
    const LayerCounters counted = monitor.counters()[0];
    require(counted.errors == 1 && counted.checked == 1, "an error and a pass");
  }
};

constexpr std::array kMonitors = {
    MATCHECK_CASE(Monitors, an_element_is_named_after_its_buffers_were_reused),
    MATCHECK_CASE(Monitors, polling_finds_what_the_device_has_finished),
    MATCHECK_CASE(Monitors, calls_of_one_layer_keep_their_shapes),
    MATCHECK_CASE(Monitors, a_full_ring_is_counted_and_never_passes),
    MATCHECK_CASE(Monitors, all_rows_get_their_turn),
    MATCHECK_CASE(Monitors, changed_weights_are_blamed),
    MATCHECK_CASE(Monitors, weights_may_go_before_the_ledger_is_read),
    MATCHECK_CASE(Monitors, a_layer_can_be_prepared_again_and_again),
    MATCHECK_CASE(Monitors, a_non_finite_input_is_inconclusive),
    MATCHECK_CASE(Monitors, unsampled_and_invalid_calls_are_counted_at_once),
    MATCHECK_CASE(Monitors, a_small_workspace_is_an_error_that_is_counted),
};

}  // namespace

void run_monitors(Suite& suite) {
  if (suite.target().device().kind == DeviceKind::kCpu) return;
  for (const DType dtype : {DType::kF32, DType::kBF16})
    suite.run(kMonitors, {.types = Types{dtype, dtype}, .seed = 19, .needs_screen = true});
}

}  // namespace matcheck::test
