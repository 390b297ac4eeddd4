// Checks on a stream that is being captured, and their replay.

#include "ascend/fixture.h"
#include "device/runtime.h"

namespace matcheck::test {
namespace {

class AscendGraph : public OnStandIn {
 protected:
  template <class Body>
  std::shared_ptr<void> capture(const Body& body) {
    EXPECT_EQ(aclmdlRICaptureBegin(stream.get(), ACL_MODEL_RI_CAPTURE_MODE_GLOBAL), 0);
    body();
    void* graph = nullptr;
    EXPECT_EQ(aclmdlRICaptureEnd(stream.get(), &graph), 0);
    return {graph, aclmdlRIDestroy};
  }

  void launch(const std::shared_ptr<void>& graph) {
    EXPECT_EQ(aclmdlRIExecuteAsync(graph.get(), stream.get()), 0);
  }

  std::shared_ptr<void> stream = new_stream();
  Result<Context> context = ascend_context({.stream = stream.get()});
  Product product = place(inputs, c);
};

TEST_F(AscendGraph, QueuedChecksJudgeEachLaunch) {
  const Result<PreparedWeights> weights = prepare_mm(product.b, {}, suite.context());
  const TensorView reference = trial.place(c);
  const MutableView total = trial.place(Tensor(DType::kF32, 1, 1), {1});
  std::optional<Pending<Report>> prepared;
  std::optional<Pending<Report>> unprepared;
  std::optional<Pending<CompareReport>> compared;
  // The context is new, so it allocates its workspace during the capture.
  const std::shared_ptr<void> graph = capture([&] {
    prepared.emplace(enqueue_verify(product.operation(*weights), product.c, {}, *context));
    unprepared.emplace(enqueue_verify(product.operation(product.b), product.c, {}, *context));
    compared.emplace(enqueue_compare(product.c, reference, {}, *context));
    EXPECT_THAT(asum_into(product.c, total, *context), is_ok());
  });
  EXPECT_THAT(collect(*prepared), testing::Not(passes()));
  EXPECT_THAT(collect(*compared), testing::Not(passes()));

  Tensor wrong = c;
  wrong.set(2, 5, 900);
  for (const Tensor* const output : {&c, &wrong, &c}) {
    const Verdict verdict = output == &c ? Verdict::kPass : Verdict::kFail;
    trial.overwrite(product.c, *output);
    launch(graph);
    EXPECT_THAT(collect(*prepared), has_verdict(verdict));
    EXPECT_THAT(collect(*unprepared), has_verdict(verdict));
    EXPECT_THAT(collect(*compared), has_verdict(verdict));
    EXPECT_NEAR(*asum(total, *context), *asum(output->view()), 1e-3);
  }
}

TEST_F(AscendGraph, EachLaunchOfAMonitorTakesTheNextRowsAndKeepsItsSuspects) {
  const Inputs tall = make_inputs(DType::kBF16, {64, 48, 200}, Data::kNormal, random);
  const Tensor right = multiply(tall, DType::kBF16);
  Tensor wrong = right;
  wrong.add(37, 150, right.rms());
  const Product layer_call = place(tall, right);
  Monitor monitor({.verify = {.row_share = 0.25}});
  const Layer layer = *monitor.add_mm("layer", layer_call.b, *context);
  const std::int64_t waits = panel().waits;
  const std::shared_ptr<void> graph = capture([&] {
    EXPECT_TRUE(monitor.enqueue(layer, layer_call.a, layer_call.c, *context).queued);
    EXPECT_THAT(monitor.submit(*context), is_ok());
  });
  EXPECT_EQ(panel().waits, waits);

  // The second round finds a ring that has been emptied.
  for (const int round : {1, 2}) {
    trial.overwrite(layer_call.c, wrong);
    for (int turn = 0; turn < 4; ++turn) launch(graph);
    ASSERT_EQ(aclrtSynchronizeStream(stream.get()), 0);
    trial.overwrite(layer_call.c, right);
    launch(graph);
    const std::vector<Inspection> found = monitor.collect(*context);
    ASSERT_EQ(found.size(), 1);
    expect_one_finding(found[0].report, {37, 150});
    EXPECT_EQ(monitor.counters()[0].checked, 5 * round);
    EXPECT_EQ(monitor.counters()[0].failed, round);
  }
}

TEST_F(AscendGraph, CallsThatWaitAreRefusedAndAddNothingToTheGraph) {
  const auto is_refused_in_capture = is_refused(StatusCode::kUnsupported, "being captured");
  const std::shared_ptr<void> graph = capture([&] {
    EXPECT_THAT(check(product, Mode::kOneShot, {}, *context), errs(is_refused_in_capture));
    EXPECT_THAT(prepare_mm(product.b, {}, *context).status(), is_refused_in_capture);
    EXPECT_THAT(compare(product.c, product.c, {}, *context), errs(is_refused_in_capture));
    EXPECT_THAT(asum(product.c, *context).status(), is_refused_in_capture);
    EXPECT_THAT(ascend_context({.stream = stream.get()}).status(), is_refused_in_capture);
  });
  const std::int64_t moved = panel().bytes_moved;
  launch(graph);
  ASSERT_EQ(aclrtSynchronizeStream(stream.get()), 0);
  EXPECT_EQ(panel().bytes_moved, moved);
  EXPECT_THAT(check(product, Mode::kOneShot, {}, *context), passes());
}

TEST_F(AscendGraph, CollectingDuringTheCaptureIsRefused) {
  capture([&] {
    Pending<Report> pending = enqueue_verify(product.operation(product.b), product.c, {}, *context);
    EXPECT_THAT(collect(pending), errs(is_refused(StatusCode::kUnsupported, "being captured")));
  });
}

TEST_F(AscendGraph, AnotherStreamMayCheckMeanwhileAndTheThreadKeepsItsMode) {
  capture([&] { EXPECT_THAT(check(product, Mode::kPrepared, {}, suite.context()), passes()); });
  aclmdlRICaptureMode mode = ACL_MODEL_RI_CAPTURE_MODE_GLOBAL;
  ASSERT_EQ(aclmdlRICaptureThreadExchangeMode(&mode), 0);
  EXPECT_EQ(mode, ACL_MODEL_RI_CAPTURE_MODE_GLOBAL);
}

TEST_F(AscendGraph, AGraphThatWouldSaturateIsRefusedACheck) {
  panel().saturates = true;
  capture([&] {
    EXPECT_THAT(enqueue_verify(product.operation(product.b), product.c, {}, *context).status(),
                is_refused(StatusCode::kUnsupported, "saturation mode"));
  });
}

TEST_F(AscendGraph, AChipWithoutGraphsStillChecks) {
  panel().has_graphs = false;
  Result<Context> plain = ascend_context({.stream = stream.get()});
  ASSERT_THAT(plain.status(), is_ok());
  EXPECT_THAT(check(product, Mode::kQueued, {}, *plain), passes());
}

TEST_F(AscendGraph, AnEventHasPassedOnceTheStreamHasAndNeverInAGraph) {
  detail::Runtime& runtime = *detail::runtime_of(*context);
  const MutableView total = trial.place(Tensor(DType::kF32, 1, 1), {1});
  detail::Handle event;
  ASSERT_THAT(asum_into(product.c, total, *context), is_ok());
  ASSERT_THAT(runtime.record(event), is_ok());
  const std::int64_t waits = panel().waits;
  EXPECT_FALSE(*runtime.has_passed(event));
  EXPECT_EQ(panel().waits, waits);
  ASSERT_EQ(aclrtSynchronizeStream(stream.get()), 0);
  EXPECT_TRUE(*runtime.has_passed(event));

  const std::shared_ptr<void> graph = capture([&] { EXPECT_THAT(runtime.record(event), is_ok()); });
  launch(graph);
  EXPECT_THAT(runtime.wait(event), is_ok());
  EXPECT_FALSE(*runtime.has_passed(event));
}

TEST_F(AscendGraph, TheStandInSeesWhatACaptureForbids) {
  capture([&] {
    void* memory = nullptr;
    float pageable = 0;
    EXPECT_NE(aclrtSynchronizeStream(stream.get()), 0);
    EXPECT_NE(aclrtMalloc(&memory, 64, ACL_MEM_MALLOC_HUGE_FIRST), 0);
    EXPECT_NE(
        aclrtMemcpyAsync(&pageable, 4, product.c.data, 4, ACL_MEMCPY_DEVICE_TO_HOST, stream.get()),
        0);
  });
  EXPECT_NE(aclmdlRICaptureBegin(nullptr, ACL_MODEL_RI_CAPTURE_MODE_GLOBAL), 0);
  EXPECT_EQ(std::exchange(panel().violations, {}).size(), 4);
}

}  // namespace
}  // namespace matcheck::test
