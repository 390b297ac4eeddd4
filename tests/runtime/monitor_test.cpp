#include <atomic>
#include <cmath>
#include <string>
#include <thread>
#include <vector>

#include "support/checks.h"

namespace matcheck::test {
namespace {

using testing::Field;

class Monitoring : public testing::Test {
 protected:
  Layer add(Monitor& monitor, std::string_view name = "layer") {
    const Result<Layer> layer = monitor.add_mm(name, inputs.b.view(), context);
    EXPECT_THAT(layer.status(), is_ok());
    return *layer;
  }
  Inspection check(Monitor& monitor, Layer layer, const LayerCall& call = {}) {
    return monitor.check(layer, inputs.a.view(), y.view(), context, call);
  }
  void run_kernel() {
    const Tensor right = multiply(inputs, y.dtype());
    y.fill([&](Index row, Index column) { return right.get(row, column); });
  }

  Random random{base_seed() + 600};
  Inputs inputs = make_inputs(DType::kF32, {1, 96, 80}, Data::kNormal, random);
  Tensor y = multiply(inputs, DType::kF32);
  Context context;
};

TEST_F(Monitoring, CountsEachOutcomeAndCallsTheHandlerOnlyOnFailures) {
  std::vector<std::string> messages;
  Monitor monitor(
      {.on_failure = [&](const Inspection& seen) { messages.push_back(to_string(seen)); }});
  add(monitor, "idle");
  const Layer layer = add(monitor, "busy");
  EXPECT_THAT(check(monitor, layer).report, passes());
  EXPECT_THAT(monitor.check(layer, y.view(), y.view(), context).report, errs(is_invalid("extent")));
  y.set(0, 3, kNan);
  EXPECT_TRUE(check(monitor, monitor.find("busy")).failed());
  inputs.a.set(0, 0, kNan);
  EXPECT_THAT(check(monitor, layer).report, is_in_doubt(Doubt::kNonFiniteInput));

  EXPECT_THAT(messages, testing::ElementsAre(has_all("\"busy\"", "culprit computation", "[0, 3]")));
  const std::vector<LayerCounters> counters = monitor.counters();
  ASSERT_EQ(counters.size(), 2);
  EXPECT_EQ(counters[0].checked, 0);
  const LayerCounters& busy = counters[1];
  EXPECT_THAT(
      (std::vector{busy.checked, busy.skipped, busy.failed, busy.inconclusive, busy.errors}),
      testing::ElementsAre(3, 0, 1, 1, 1));
  EXPECT_THAT(busy.last_error, has_all("extent"));
  EXPECT_LT(busy.worst_margin, 0);
}

TEST_F(Monitoring, TakesABiasWithEitherLayoutAndAnyRank) {
  inputs.bias = normal_tensor(DType::kF32, 1, 80, random);
  run_kernel();
  Monitor monitor;
  for (const Layer layer :
       {add(monitor), *monitor.add_linear("turned", inputs.b.transposed(), context)}) {
    const auto check_with = [&](const LayerCall& call) {
      return monitor
          .check(layer, inputs.a.reshaped({1, 1, 96}), y.reshaped({1, 1, 80}), context, call)
          .report;
    };
    EXPECT_THAT(check_with({.bias = inputs.bias->reshaped({80})}), passes());
    EXPECT_THAT(check_with({}), fails());
  }
}

TEST_F(Monitoring, ARateIsMetAndFallsInStepWithNoPeriod) {
  Monitor monitor({.rate = 0.25});
  const Layer layer = add(monitor);
  std::array<int, 4> checks_by_phase = {};
  for (std::size_t call = 0; call < 1000; ++call) {
    const Inspection inspection = check(monitor, layer);
    EXPECT_NE(inspection.skipped, inspection.report.ok());
    checks_by_phase[call % 4] += inspection.skipped ? 0 : 1;
  }
  EXPECT_THAT(checks_by_phase, testing::Each(testing::AllOf(testing::Gt(58), testing::Lt(67))));
  EXPECT_NEAR(static_cast<double>(monitor.counters()[0].skipped), 750, 2);
}

TEST_F(Monitoring, ABudgetIsSharedEvenlyAmongLayers) {
  double time = 0;
  Monitor monitor({.overhead_budget = 0.02, .clock = [&] { return time; }});
  const std::array layers = {add(monitor, "cheap"), add(monitor, "dear")};
  std::array<double, 2> spent = {};
  for (std::size_t call = 0; call < 40'000; ++call) {
    time += 1;
    monitor.inspect(layers[call % 2], [&](const PreparedWeights&) {
      const double cost = call % 2 == 0 ? 0.5 : 4;
      time += cost;
      spent[call % 2] += cost;
      return Report{.verdict = Verdict::kPass};
    });
  }
  EXPECT_THAT(spent, testing::Each(testing::DoubleNear(0.01 * time, 0.0005 * time)));
}

TEST_F(Monitoring, AFailureMakesItCheckEveryLayerForAWhile) {
  Monitor monitor({.rate = 1e-9, .checks_after_failure = 5});
  const Layer first = add(monitor, "first");
  const Layer second = add(monitor, "second");
  EXPECT_FALSE(check(monitor, second).skipped);
  EXPECT_TRUE(check(monitor, second).skipped);
  y.add(0, 0, 1);
  EXPECT_TRUE(check(monitor, first).failed());
  run_kernel();
  for (int call = 0; call < 8; ++call) EXPECT_EQ(check(monitor, second).skipped, call >= 5);
}

TEST_F(Monitoring, RotatingProbesCatchWhatOneMisses) {
  // Two errors in one group that cancel under the first probe's weights.
  const PreparedWeights first = *prepare_mm(inputs.b.view());
  const double right = y.get(0, 9);
  y.add(0, 1, 1);
  bool is_missed = false;
  for (double error = -1.3; error < 1.3 && !is_missed; error += 2e-5) {
    if (std::abs(error) < 0.7) continue;
    y.set(0, 9, right + error);
    is_missed = verify(inputs.operation(first), y.view(), {.max_findings = 1}, context).ok();
  }
  ASSERT_TRUE(is_missed);
  for (const int probes : {1, 3}) {
    Monitor monitor({.probes = probes});
    const Layer layer = add(monitor);
    for (int call = 0; call < 6; ++call)
      EXPECT_EQ(check(monitor, layer).failed(), call % probes != 0);
  }
}

TEST_F(Monitoring, TriageTellsTransientFromRepeatableAndWeightsFromComputation) {
  Monitor monitor;
  const Layer layer = add(monitor);
  const auto is = [](Recurrence recurrence, Culprit culprit) {
    return testing::AllOf(Field(&Triage::recurrence, recurrence), Field(&Triage::culprit, culprit));
  };
  int reruns = 0;
  const LayerCall repair = {.rerun = [&] {
    ++reruns;
    run_kernel();
  }};
  EXPECT_THAT(check(monitor, layer, repair).triage, is(Recurrence::kUnknown, Culprit::kUnknown));
  EXPECT_EQ(reruns, 0);

  y.add(0, 5, 1);
  EXPECT_THAT(check(monitor, layer).triage, is(Recurrence::kUnknown, Culprit::kComputation));
  EXPECT_THAT(check(monitor, layer, {.rerun = [] {}}).triage,
              is(Recurrence::kRepeatable, Culprit::kComputation));
  EXPECT_THAT(check(monitor, layer, repair).triage,
              is(Recurrence::kTransient, Culprit::kComputation));
  EXPECT_THAT(check(monitor, layer).report, passes());

  inputs.b.add(7, 7, 1000);
  run_kernel();
  EXPECT_THAT(check(monitor, layer, repair).triage, is(Recurrence::kRepeatable, Culprit::kWeights));
  monitor.detach(layer);
  EXPECT_THAT(check(monitor, layer, repair).triage, is(Recurrence::kRepeatable, Culprit::kUnknown));
  EXPECT_EQ(add(monitor).detail_state, layer.detail_state);
  EXPECT_THAT(check(monitor, layer).report, passes());
}

TEST_F(Monitoring, AllRowsGetTheirTurnAndTheShareIsCounted) {
  inputs = make_inputs(DType::kF32, {20, 96, 80}, Data::kNormal, random);
  y = multiply(inputs, DType::kF32);
  for (Index row = 0; row < 20; ++row) y.add(row, 3, 50);
  Monitor monitor({.verify = {.row_share = 0.25}, .probes = 2});
  const Layer prepared = add(monitor);
  const Layer weightless = *monitor.add("own check");
  const auto own_check = [&](const PreparedWeights&, const VerifyOptions& options) {
    return verify(inputs.operation(), y.view(), options, context);
  };
  std::vector<int> times(20);
  for (int call = 0; call < 4; ++call) {
    for (const Inspection& seen :
         {check(monitor, prepared), monitor.inspect(weightless, own_check)}) {
      for (const Finding& finding : seen.report.findings)
        ++times[static_cast<std::size_t>(finding.index[0])];
    }
  }
  EXPECT_THAT(times, testing::Each(2));
  EXPECT_THAT(monitor.counters(), testing::Each(Field(&LayerCounters::checked_share, 0.25)));
  EXPECT_THAT(monitor.to_json(), has_all(R"("checked_share": 0.25})"));
}

TEST_F(Monitoring, HostTensorsAreCheckedWhenTheyAreQueued) {
  Monitor monitor;
  const Layer layer = add(monitor);
  y.add(0, 3, 50);
  const Inspection seen = monitor.enqueue(layer, inputs.a.view(), y.view(), context);
  EXPECT_FALSE(seen.queued);
  expect_one_finding(seen.report, {0, 3});
  EXPECT_THAT(monitor.submit(context), is_ok());
  EXPECT_THAT(monitor.poll(context), testing::IsEmpty());
  EXPECT_THAT(monitor.collect(context), testing::IsEmpty());
  EXPECT_EQ(monitor.counters()[0].failed, 1);
}

TEST_F(Monitoring, JsonKeepsNamesAsText) {
  Monitor monitor;
  EXPECT_EQ(monitor.to_json(), R"({"layers": []})");
  using namespace std::string_view_literals;
  add(monitor, "a\"b\\\n\0\x1b[2J\x7f\xc2\x9b \xc3\xa9\xf0\x9f\x98\x80 \xff\xed\xa0\x80\xe2\x82"sv);
  EXPECT_EQ(monitor.to_json(),
            R"({"layers": [{"name": "a\"b\\\u000a\u0000\u001b[2J\u007f\u009b )"
            "\xc3\xa9\xf0\x9f\x98\x80"
            R"( \ufffd\ufffd\ufffd\ufffd\ufffd\ufffd", "checked": 0, "skipped": 0, "failed": 0, )"
            R"("inconclusive": 0, "errors": 0, "last_error": "", "worst_margin": 1}]})");
  y.set(0, 0, kInfinity);
  check(monitor, add(monitor));
  EXPECT_THAT(monitor.to_json(), has_all(R"("worst_margin": -1.79769e+308}]})"));
}

TEST_F(Monitoring, DoubtsAndErrorsReachTheirOwnCallbacks) {
  std::vector<std::string> heard;
  const auto note = [&](const char* what) {
    return [&heard, what](const Inspection& seen) { heard.push_back(what + to_string(seen)); };
  };
  Monitor monitor({.on_failure = note("failure "),
                   .on_inconclusive = note("doubt "),
                   .on_error = note("error "),
                   .before_rerun = note("rerun ")});
  const Layer layer = add(monitor);
  check(monitor, layer);
  monitor.check(layer, y.view(), y.view(), context);
  check(monitor, Layer());
  inputs.a.set(0, 0, kNan);
  check(monitor, layer, {.rerun = [] {}});
  EXPECT_THAT(heard, testing::ElementsAre(has_all("error layer", "extent"),
                                          has_all("error layer", "not one of its own"),
                                          has_all("doubt layer", "NaN")));
}

TEST_F(Monitoring, PrometheusTextKeepsNamesAsTextAndApart) {
  Monitor monitor({.clock = [] { return 0.0; }});
  check(monitor, add(monitor, "a\"} 1\n\\ \xc3\xa9\xff"));
  monitor.count_work(add(monitor, "\xfe"), 96 * 80, "no check");
  EXPECT_THAT(monitor.to_prometheus(),
              has_all("# TYPE matcheck_checked_total counter\n"
                      "matcheck_checked_total{layer=\"a\\\"} 1\\n\\\\ \u00e9\ufffdff\"} 1\n"
                      "matcheck_checked_total{layer=\"\ufffdfe\"} 0\n",
                      "\nmatcheck_coverage_ratio 0.5\n", "\nmatcheck_seconds_total 0\n",
                      "\nmatcheck_unchecked_multiply_adds{layer=\"\ufffdfe\"} 7680\n"));
}

TEST_F(Monitoring, AReportHasAJsonForm) {
  EXPECT_THAT(to_json(verify(inputs.operation(), y.view())),
              has_all(R"({"verdict":"pass",)", R"("findings":[])", R"("doubt":null)"));
  y.set(0, 3, -kInfinity);
  EXPECT_THAT(to_json(verify(inputs.operation(), y.view())),
              has_all(R"("findings":[{"kind":"element","index":[0,3],"got":"-inf",)",
                      R"("shape":[1,80])", R"("bound":"running")"));
  EXPECT_EQ(to_json(Report{.status = {StatusCode::kUnsupported, "\"\x1b\xc2\x9b\xff"}}),
            R"({"verdict":"error","text":"error: \"\u001b\u009b\ufffd"})");
}

TEST_F(Monitoring, BadOptionsAndHandlesAreErrors) {
  for (const MonitorOptions& options : std::vector<MonitorOptions>{{.verify = {.groups = 3}},
                                                                   {.probes = 0},
                                                                   {.rate = kNan},
                                                                   {.rate = -1},
                                                                   {.overhead_budget = 0},
                                                                   {.checks_after_failure = -1},
                                                                   {.verify = {.row_share = 0}},
                                                                   {.ring_rows = 0}}) {
    Monitor monitor(options);
    EXPECT_THAT(monitor.status(), is_invalid("Monitor"));
    const Result<Layer> layer = monitor.add_mm("layer", inputs.b.view(), context);
    EXPECT_THAT(layer.status(), is_invalid("Monitor"));
    EXPECT_THAT(check(monitor, *layer).report, errs(is_invalid("layer")));
  }
  Monitor monitor;
  Monitor other;
  EXPECT_THAT(check(monitor, add(other)).report, errs(is_invalid("layer")));
  EXPECT_THAT(check(monitor, monitor.find("unknown")).report, errs(is_invalid("layer")));
  EXPECT_THAT(check(monitor, *monitor.add("weightless")).report, errs(is_invalid("prepare")));
  const Layer layer = add(monitor);
  EXPECT_FALSE(monitor.add_mm("layer", y.reshaped({80}), context).ok());
  EXPECT_THAT(check(monitor, layer).report, passes());
}

TEST_F(Monitoring, ThreadsCheckAddAndReadAtOnce) {
  constexpr int kThreads = 6;
  constexpr int kCalls = 400;
  std::atomic<int> handled = 0;
  Monitor monitor({.probes = 2,
                   .rate = 0.5,
                   .overhead_budget = 1,
                   .checks_after_failure = 20,
                   .on_failure = [&](const Inspection&) { ++handled; }});
  const Layer shared = add(monitor, "shared");
  Tensor wrong = y;
  wrong.add(0, 2, 1);
  std::vector<std::jthread> threads;
  threads.reserve(kThreads);
  for (int thread = 0; thread < kThreads; ++thread) {
    threads.emplace_back([&, thread] {
      Context own_context;
      const Layer own = *monitor.add_mm(std::to_string(thread), inputs.b.view(), own_context);
      for (int call = 0; call < kCalls; ++call) {
        const bool is_wrong = call % 50 == 0;
        for (const Layer layer : {shared, own}) {
          const Inspection seen =
              monitor.check(layer, inputs.a.view(), (is_wrong ? wrong : y).view(), own_context);
          EXPECT_TRUE(seen.skipped || seen.failed() == is_wrong);
        }
        if (is_wrong) {
          EXPECT_THAT(monitor.to_json(), has_all("shared"));
        }
      }
    });
  }
  threads.clear();
  std::int64_t calls = 0;
  std::int64_t failures = 0;
  for (const LayerCounters& layer : monitor.counters()) {
    calls += layer.checked + layer.skipped;
    failures += layer.failed;
  }
  EXPECT_EQ(calls, 2 * kThreads * kCalls);
  EXPECT_EQ(failures, handled);
  EXPECT_GE(failures, kThreads);
}

}  // namespace
}  // namespace matcheck::test
