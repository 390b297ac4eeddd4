// What the backend does while the caller captures a graph.

#include <optional>
#include <thread>

#include "cuda/fixture.h"

namespace matcheck::test {
namespace {

class CudaCapture : public CudaEmulation,
                    public testing::WithParamInterface<cudaStreamCaptureMode> {
 protected:
  /// The number of nodes that `body` adds to a capture, which must stay valid.
  template <class Body>
  std::size_t capture(cudaStream_t captured, const Body& body) {
    EXPECT_CUDA(cudaStreamBeginCapture(captured, GetParam()));
    body();
    cudaGraph_t ended = nullptr;
    EXPECT_CUDA(cudaStreamEndCapture(captured, &ended));
    graph = {ended, cudaGraphDestroy};
    std::size_t nodes = 0;
    EXPECT_CUDA(cudaGraphGetNodes(ended, nullptr, &nodes));
    return nodes;
  }

  void launch_graph() {
    cudaGraphExec_t executable = nullptr;
    EXPECT_CUDA(cudaGraphInstantiateWithFlags(&executable, graph.get(), 0));
    EXPECT_CUDA(cudaGraphLaunch(executable, stream));
    EXPECT_CUDA(cudaGraphExecDestroy(executable));
  }

  Product product = place_product(c);
  std::shared_ptr<CUgraph_st> graph;
};

INSTANTIATE_TEST_SUITE_P(Modes, CudaCapture,
                         testing::Values(cudaStreamCaptureModeGlobal,
                                         cudaStreamCaptureModeThreadLocal,
                                         cudaStreamCaptureModeRelaxed));

TEST_P(CudaCapture, WaitingCallsAreRefusedAndAddNothing) {
  Result<Context> context = make_context();
  const Result<PreparedWeights> weights = prepare_mm(product.b, {}, *context);
  const auto is_refusal = is_refused(StatusCode::kUnsupported, "being captured");
  const auto wait_in_every_way = [&] {
    for (const Mode mode : {Mode::kOneShot, Mode::kPrepared, Mode::kExhaustive, Mode::kExpected})
      EXPECT_THAT(check(product, mode, {}, *context).status, is_refusal) << mode;
    EXPECT_THAT(verify(product.operation(*weights), product.c, {}, *context).status, is_refusal);
    EXPECT_THAT(compare(product.c, product.c, {}, *context).status, is_refusal);
    EXPECT_THAT(asum(product.c, *context).status(), is_refusal);
  };
  EXPECT_EQ(capture(stream, wait_in_every_way), 0);
  EXPECT_THAT(check(product, Mode::kPrepared, {}, *context), passes());
}

TEST_P(CudaCapture, QueuedCallsJudgeEachLaunch) {
  Result<Context> context = make_context();
  const TensorView right = trial.place(c);
  const MutableView total = trial.place(Tensor(DType::kF64, 1, 1), {1});
  std::optional<Pending<Report>> verified;
  std::optional<Pending<CompareReport>> compared;
  const auto enqueue_all = [&] {
    verified = enqueue_verify(product.operation(product.b), product.c, {}, *context);
    compared = enqueue_compare(product.c, right, {}, *context);
    EXPECT_THAT(asum_into(product.c, total, *context), is_ok());
  };
  EXPECT_GT(capture(stream, enqueue_all), 0);
  Tensor wrong = c;
  wrong.set(2, 5, 900);
  for (const bool is_right : {true, false, true}) {
    trial.overwrite(product.c, is_right ? c : wrong);
    launch_graph();
    EXPECT_EQ(collect(*verified).verdict, is_right ? Verdict::kPass : Verdict::kFail);
    EXPECT_EQ(collect(*compared).verdict, is_right ? Verdict::kPass : Verdict::kFail);
    EXPECT_FLOAT_EQ(static_cast<float>(*asum(total, *context)),
                    static_cast<float>(*asum((is_right ? c : wrong).view())));
  }
}

TEST_P(CudaCapture, CollectingTooEarlyIsRefused) {
  Result<Context> context = make_context();
  capture(stream, [&] {
    Pending<CompareReport> pending = enqueue_compare(product.c, product.c, {}, *context);
    EXPECT_THAT(collect(pending).status, is_refused(StatusCode::kUnsupported, "being captured"));
  });
}

TEST_P(CudaCapture, AnyThreadMayDestroyOurObjectsMeanwhile) {
  for (const bool is_own_thread : {true, false}) {
    const std::int64_t live = panel().live_objects;
    std::optional context = make_context();
    std::optional weights = prepare_mm(product.b, {}, **context);
    std::optional pending = enqueue_verify(product.operation(**weights), product.c, {}, **context);
    const auto destroy = [&] {
      pending.reset();
      weights.reset();
      context.reset();
    };
    EXPECT_EQ(capture(stream, [&] { is_own_thread ? destroy() : std::thread(destroy).join(); }), 0);
    graph.reset();
    EXPECT_EQ(panel().live_objects, live);
  }
}

TEST_P(CudaCapture, AnotherStreamCanBeCheckedMeanwhile) {
  const auto check_elsewhere = [&] {
    EXPECT_THAT(check(product, Mode::kPrepared, {}, suite.context()), passes());
  };
  EXPECT_EQ(capture(stream, check_elsewhere), 0);
}

TEST_P(CudaCapture, TheLegacyStreamIsRefusedWhileABlockingStreamIsCaptured) {
  cudaStream_t blocking = nullptr;
  EXPECT_CUDA(cudaStreamCreateWithFlags(&blocking, cudaStreamDefault));
  std::optional context = cuda_context({.device = kDevice});
  EXPECT_THAT(check(product, Mode::kOneShot, {}, **context), passes());
  const auto use_legacy_stream = [&] {
    for (const Mode mode : {Mode::kOneShot, Mode::kQueued})
      EXPECT_THAT(to_string(check(product, mode, {}, **context).status), has_all("legacy stream"));
    context.reset();
  };
  EXPECT_EQ(capture(blocking, use_legacy_stream), 0);
  EXPECT_CUDA(cudaStreamDestroy(blocking));
}

}  // namespace
}  // namespace matcheck::test
