// What only a stand-in can show: failures at every call, leaks, waits, contexts and launches.

#include <thread>

#include "conformance/failing_calls.h"
#include "cuda/fixture.h"
#include "device/runtime.h"
#include "matcheck/verify/detail/screen/screen_job.h"

namespace matcheck::test {
namespace {

class Cuda : public CudaEmulation {
 protected:
  /// For tests that make thousands of contexts, each of which would try the tensor cores.
  static void use_old_gpu() { panel().generation = 7; }

  /// Runs `call(context)`, which returns a verdict and a status, once for each call that it makes
  /// to CUDA, with that one failing. It does so from our device and from the other.
  template <class Call>
  void fail_each_call(Verdict verdict, const Call& call) {
    for (const int current : {0, kDevice}) {
      EXPECT_CUDA(cudaSetDevice(current));
      const std::int64_t live = panel().live_objects;
      int errors = 0;
      for (std::int64_t index = 0; !HasFailure(); ++index) {
        panel().failed_function.clear();
        panel().failing_call = panel().calls + index;
        const auto [got, status] = [&] {
          Result<Context> context = make_context();
          return context ? call(*context) : std::pair(Verdict::kError, context.status());
        }();
        panel().failing_call = -1;
        SCOPED_TRACE(panel().failed_function + ", call " + std::to_string(index));
        expect_thread_as_it_was(current);
        EXPECT_CUDA(cudaStreamSynchronize(stream));
        EXPECT_EQ(panel().live_objects, live);
        EXPECT_THAT(panel().violations, testing::IsEmpty());
        if (got == Verdict::kError) {
          ++errors;
          EXPECT_EQ(status.code(), StatusCode::kDeviceError);
          EXPECT_THAT(to_string(status), has_all(panel().failed_function, "injected failure"));
          continue;
        }
        EXPECT_EQ(got, verdict);
        if (panel().failed_function.empty()) break;
        // Only cleaning up, or asking a second time, may fail without an error.
        EXPECT_THAT(panel().failed_function,
                    testing::ContainsRegex("Destroy|Free|Release|Synchronize|Query|IsCapturing|"
                                           "GetDevice|CtxPush|CtxPop|CaptureMode"));
      }
      EXPECT_GT(errors, 10);
    }
  }

  static void expect_thread_as_it_was(int device) {
    EXPECT_CUDA(cudaGetLastError());
    int current = -1;
    EXPECT_CUDA(cudaGetDevice(&current));
    EXPECT_EQ(current, device);
    cudaStreamCaptureMode mode = cudaStreamCaptureModeGlobal;
    EXPECT_CUDA(cudaThreadExchangeStreamCaptureMode(&mode));
    EXPECT_EQ(mode, cudaStreamCaptureModeGlobal);
  }
};

TEST_F(Cuda, TryingTheTensorCoresGivesTheVendorsErrorAndLeaksNothingWhicheverCallFails) {
  fail_each_call(Verdict::kPass, [](Context& context) {
    EXPECT_EQ(detail::runtime_of(context)->name(), "cuda");
    return std::pair(Verdict::kPass, Status());
  });
}

TEST_F(Cuda, VerifyGivesTheVendorsErrorAndLeaksNothingWhicheverCallFails) {
  use_old_gpu();
  Tensor wrong = c;
  wrong.set(2, 5, kNan);
  for (const Mode mode :
       {Mode::kOneShot, Mode::kPrepared, Mode::kExpected, Mode::kQueuedPrepared, Mode::kVouched}) {
    for (const bool is_right : {true, false}) {
      SCOPED_TRACE(mode);
      const Product product = place_product(is_right ? c : wrong);
      fail_each_call(is_right ? Verdict::kPass : Verdict::kFail, [&](Context& context) {
        return outcome(check(product, mode, {.groups = 2}, context));
      });
    }
  }
}

TEST_F(Cuda, SoDoesAMonitor) {
  Tensor wrong = c;
  wrong.set(2, 5, 900);
  const Product product = place_product(wrong);
  fail_each_call(Verdict::kFail, [&](Context& context) {
    Monitor monitor;
    const Result<Layer> layer = monitor.add_mm("layer", product.b, context);
    if (!layer) return std::pair(Verdict::kError, layer.status());
    const Inspection noted = monitor.enqueue(*layer, product.a, product.c, context);
    if (!noted.queued) return outcome(noted.report);
    std::vector<Inspection> found = monitor.poll(context);
    if (found.empty()) found = monitor.collect(context);
    const LayerCounters counted = monitor.counters()[0];
    EXPECT_GT(counted.failed + counted.errors, 0);
    return found.empty() ? std::pair(Verdict::kPass, Status()) : outcome(found[0].report);
  });
}

TEST_F(Cuda, ALedgerThatContradictsItselfIsAnError) {
  const detail::LedgerEntry right = {{1, 1, 3, 0, 2}, {3, 7, 0, {}, 0, 0, 0, 0, 0, 0, 0}};
  EXPECT_THAT(right.check_covers("mm", 10, 2), is_ok());
  const auto is_corrupt = is_refused(StatusCode::kDeviceError, "contradict");
  EXPECT_THAT(right.check_covers("mm", 11, 2), is_corrupt);
  EXPECT_THAT(right.check_covers("mm", 10, 3), is_corrupt);
  EXPECT_THAT(right.check_follows("mm", {2, 0, 0, 0, 0}, 2), is_corrupt);
  EXPECT_THAT(detail::LedgerEntry().check_covers("mm", 10, 2), is_corrupt);
}

TEST_F(Cuda, SoDoTheOtherChecks) {
  use_old_gpu();
  Tensor wrong = c;
  wrong.set(2, 5, 900);
  const Product product = place_product(wrong);
  fail_other_checks(trial, product, c,
                    [&](Verdict verdict, const auto& call) { fail_each_call(verdict, call); });
}

TEST_F(Cuda, AContextServesAgainAfterAnyFailure) {
  use_old_gpu();
  const Product product = place_product(c);
  panel().failure = cudaErrorMemoryAllocation;
  for (std::int64_t index = 0; index == 0 || !panel().failed_function.empty(); ++index) {
    Result<Context> context = make_context();
    panel().failed_function.clear();
    panel().failing_call = panel().calls + index;
    const Report report = check(product, Mode::kQueuedPrepared, {}, *context);
    panel().failing_call = -1;
    EXPECT_TRUE(report.ok() || report.status.code() == StatusCode::kOutOfMemory) << report;
    ASSERT_THAT(check(product, Mode::kQueuedPrepared, {}, *context), passes()) << index;
  }
}

TEST_F(Cuda, AMissingDeviceAndForeignMemoryAreNamed) {
  EXPECT_THAT(to_string(cuda_context({.device = 2}).status()), has_all("invalid device ordinal"));
  Result<Context> context = cuda_context({.device = 0});
  TensorView mislabelled = trial.place(c);
  mislabelled.device.index = 0;
  EXPECT_THAT(asum(mislabelled, *context).status(), is_invalid("not in the memory of cuda:0"));
}

TEST_F(Cuda, QueuedWorkWaitsForNothingAndStaysOnTheCallersStream) {
  const Product product = place_product(c);
  const MutableView total = trial.place(Tensor(DType::kF32, 1, 1), {1});
  Result<Context> context = make_context();
  const cuda_stand_in::Panel before = panel();
  Pending<Report> verified = enqueue_verify(product.operation(product.b), product.c, {}, *context);
  Pending<CompareReport> compared = enqueue_compare(product.c, product.c, {}, *context);
  EXPECT_THAT(asum_into(product.c, total, *context), is_ok());
  EXPECT_EQ(panel().waits, before.waits);
  EXPECT_CUDA(cudaStreamSynchronize(nullptr));
  EXPECT_EQ(panel().launches, before.launches);
  EXPECT_THAT(collect(verified), passes());
  EXPECT_THAT(collect(compared), passes());
}

TEST_F(Cuda, AThreadGetsNoContextOnADeviceThatItNeverUsed) {
  const Product product = place_product(c);
  panel().has_context[0] = false;
  std::thread([&] {
    {
      Result<Context> context = make_context();
      EXPECT_THAT(check(product, Mode::kQueuedPrepared, {}, *context), passes());
    }
    expect_thread_as_it_was(0);
  }).join();
  EXPECT_FALSE(panel().has_context[0]);
  std::thread([] { EXPECT_CUDA(cudaSetDevice(0)); }).join();
  EXPECT_TRUE(panel().has_context[0]);
}

/// These are the figures in docs/devices.md. Overlapping rows spare the memory.
TEST_F(Cuda, LargeComparisonsAndSumsOfAnyShapeFillTheDeviceInFewLaunches) {
  struct Case {
    Index rows;
    Index columns;
    Index segments;
  };
  for (const auto& [rows, columns, segments] :
       {Case{8192, 8192, 8192}, Case{1, 1 << 23, 2048}, Case{32, 128'256, 1024}}) {
    SCOPED_TRACE(rows);
    const Tensor ones = Tensor(DType::kBF16, 1, 8 * rows + columns).fill_with(1);
    const TensorView x = trial.place(ones, {rows, columns}, {8, 1});
    cuda_stand_in::Panel before = panel();
    const CompareReport report = compare(x, x, {}, suite.context());
    EXPECT_THAT(report, passes());
    EXPECT_EQ(panel().launches - before.launches, 1);
    EXPECT_EQ(panel().copies - before.copies, 1);
    EXPECT_EQ(panel().blocks - before.blocks, segments);
    EXPECT_EQ(report.transfers.bytes_to_host, 32 * segments);

    before = panel();
    EXPECT_EQ(*asum(x, suite.context()), static_cast<double>(rows * columns));
    EXPECT_EQ(panel().launches - before.launches, 2);
    EXPECT_EQ(panel().copies - before.copies, 1);
    EXPECT_GT(panel().blocks - before.blocks, 2000);
  }
}

TEST_F(Cuda, NonFiniteElementsAreCountedWithoutADownload) {
  Tensor expected = normal_tensor(DType::kBF16, 2, 3000, random);
  expected.set(0, 1500, kInfinity);
  Tensor output = expected;
  for (const Index column : {7, 512, 2055}) output.set(1, column, kNan);
  const CompareReport report =
      compare(trial.place(output), trial.place(expected), {}, suite.context());
  EXPECT_EQ(report.non_finite_elements, 3);
  EXPECT_EQ(report.transfers.download_reason, "");
}

TEST_F(Cuda, ASumBeyondTheRangeOfF32IsKept) {
  const Tensor huge = Tensor(DType::kBF16, 1, 5000).fill_with(-0x1p127);
  EXPECT_EQ(*asum(trial.place(huge), suite.context()), 5000 * 0x1p127);
}

TEST_F(Cuda, AnEventHasPassedOnlyOnceTheDeviceGotThere) {
  Result<Context> context = make_context();
  detail::Runtime& runtime = *detail::runtime_of(*context);
  detail::Handle event;
  ASSERT_THAT(runtime.record(event), is_ok());
  const std::int64_t waits = panel().waits;
  EXPECT_THAT(runtime.has_passed(event).status(), is_ok());
  EXPECT_FALSE(*runtime.has_passed(event));
  EXPECT_CUDA(cudaGetLastError());
  cuda_stand_in::let_devices_catch_up();
  EXPECT_TRUE(*runtime.has_passed(event));
  EXPECT_EQ(panel().waits, waits);

  panel().failing_call = panel().calls + 2;
  EXPECT_THAT(to_string(runtime.has_passed(event).status()), has_all("cudaEventQuery", "injected"));

  cudaGraph_t graph = nullptr;
  EXPECT_CUDA(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  EXPECT_TRUE(*runtime.has_passed(event));
  EXPECT_THAT(runtime.record(event), is_ok());
  EXPECT_FALSE(*runtime.has_passed(event));
  EXPECT_CUDA(cudaStreamEndCapture(stream, &graph));
  EXPECT_CUDA(cudaGraphDestroy(graph));
}

}  // namespace
}  // namespace matcheck::test
