// What only a stand-in can show of a Monitor: waits, launches, copies and graphs.

#include <string>
#include <vector>

#include "cuda/fixture.h"

namespace matcheck::test {
namespace {

class CudaMonitor : public CudaEmulation {
 protected:
  void add_layers(Monitor& monitor, int count) {
    for (int index = 0; index < count; ++index)
      layers.push_back(*monitor.add_mm(std::to_string(index), product.b, *context));
  }
  void step(Monitor& monitor) {
    for (const Layer layer : layers)
      EXPECT_TRUE(monitor.enqueue(layer, product.a, product.c, *context).queued);
    EXPECT_THAT(monitor.submit(*context), is_ok());
  }

  template <class Body>
  std::shared_ptr<CUgraphExec_st> capture(const Body& body) {
    EXPECT_CUDA(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    body();
    cudaGraph_t graph = nullptr;
    EXPECT_CUDA(cudaStreamEndCapture(stream, &graph));
    cudaGraphExec_t executable = nullptr;
    EXPECT_CUDA(cudaGraphInstantiateWithFlags(&executable, graph, 0));
    EXPECT_CUDA(cudaGraphDestroy(graph));
    return {executable, cudaGraphExecDestroy};
  }
  void launch(const std::shared_ptr<CUgraphExec_st>& graph, const Tensor& output) {
    trial.overwrite(product.c, output);
    EXPECT_CUDA(cudaGraphLaunch(graph.get(), stream));
    EXPECT_CUDA(cudaStreamSynchronize(stream));
  }
  [[nodiscard]] Tensor wrong() const {
    Tensor output = c;
    output.set(2, 5, 900);
    return output;
  }

  Product product = place_product(c);
  std::optional<Context> context;
  std::vector<Layer> layers;

  void SetUp() override {
    CudaEmulation::SetUp();
    context = *make_context();
  }
  void TearDown() override {
    context.reset();
    CudaEmulation::TearDown();
  }
};

TEST_F(CudaMonitor, NeverWaitsAndTakesNoMoreMemoryAsItGoes) {
  Monitor monitor;
  add_layers(monitor, 3);
  const std::int64_t waits = panel().waits;
  std::int64_t live = 0;
  for (int round = 0; round < 12; ++round) {
    step(monitor);
    EXPECT_THAT(monitor.poll(*context), testing::IsEmpty());
    // The host runs two steps ahead.
    if (round % 2 == 1) cuda_stand_in::let_devices_catch_up();
    if (round == 5) live = panel().live_objects;
  }
  EXPECT_EQ(panel().waits, waits);
  EXPECT_EQ(panel().live_objects, live);
  EXPECT_EQ(monitor.counters()[2].checked, 9);
  EXPECT_THAT(monitor.collect(*context), testing::IsEmpty());
  EXPECT_EQ(monitor.counters()[2].checked, 12);
}

TEST_F(CudaMonitor, ManyProductsTakeAsManyLaunchesAsOne) {
  std::vector<std::pair<std::int64_t, std::int64_t>> work;
  for (const int count : {1, 300}) {
    Monitor monitor;
    layers.clear();
    add_layers(monitor, count);
    step(monitor);
    EXPECT_THAT(monitor.collect(*context), testing::IsEmpty());
    const cuda_stand_in::Panel before = panel();
    step(monitor);
    cuda_stand_in::let_devices_catch_up();
    work.emplace_back(panel().launches - before.launches, panel().copies - before.copies);
    EXPECT_THAT(monitor.collect(*context), testing::IsEmpty());
    EXPECT_EQ(monitor.counters().back().checked, 2);
  }
  EXPECT_EQ(work[0], work[1]);
  EXPECT_LE(work[0].first, 5);
}

TEST_F(CudaMonitor, AGraphIsJudgedAtEachLaunchWhateverTheRate) {
  Monitor monitor({.rate = 0});
  add_layers(monitor, 2);
  const auto graph = capture([&] {
    step(monitor);
    EXPECT_THAT(monitor.poll(*context), testing::IsEmpty());
  });
  EXPECT_THAT(monitor.collect(*context), testing::IsEmpty());
  EXPECT_EQ(monitor.counters()[0].checked, 0);
  for (int round = 1; round <= 2; ++round) {
    for (const Tensor& output : {c, wrong(), c}) launch(graph, output);
    const std::vector<Inspection> found = monitor.collect(*context);
    ASSERT_EQ(found.size(), 2);
    expect_one_finding(found[1].report, {2, 5});
    EXPECT_EQ(monitor.counters()[1].checked, 3 * round);
    EXPECT_EQ(monitor.counters()[1].failed, round);
  }
}

TEST_F(CudaMonitor, EachLaunchOfAGraphTakesTheNextRows) {
  Monitor monitor({.verify = {.row_share = 1.0 / 3}});
  add_layers(monitor, 1);
  const auto graph = capture([&] { step(monitor); });
  for (int round = 0; round < 6; ++round) launch(graph, wrong());
  EXPECT_EQ(monitor.collect(*context).size(), 2);
  EXPECT_NEAR(monitor.counters()[0].checked_share, 1.0 / 3, 1e-6);
}

TEST_F(CudaMonitor, CollectingDuringACaptureIsRefusedAndLosesNothing) {
  Monitor monitor;
  add_layers(monitor, 1);
  step(monitor);
  EXPECT_THAT(monitor.poll(*context), testing::IsEmpty());
  const auto graph = capture([&] {
    step(monitor);
    const std::vector<Inspection> found = monitor.collect(*context);
    ASSERT_EQ(found.size(), 1);
    EXPECT_THAT(found[0].report, errs(is_refused(StatusCode::kUnsupported, "being captured")));
  });
  launch(graph, c);
  EXPECT_THAT(monitor.collect(*context), testing::IsEmpty());
  EXPECT_EQ(monitor.counters()[0].checked, 2);
}

}  // namespace
}  // namespace matcheck::test
