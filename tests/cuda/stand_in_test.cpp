// The emulation computes what it should, and notices what it claims to.

#include <cmath>
#include <cstdlib>
#include <thread>
#include <vector>

#include "cuda/fixture.h"
#include "cuda/probe_kernels.h"

namespace matcheck::test {
namespace {

class CudaStandIn : public CudaEmulation {
 protected:
  template <class T>
  T* upload(const std::vector<T>& values) {
    void* const memory = buffers.emplace_back(target->allocate(values.size() * sizeof(T))).get();
    target->write(memory, 0, std::as_bytes(std::span(values)));
    return static_cast<T*>(memory);
  }
  std::vector<float> download(const void* memory, std::size_t count) {
    std::vector<float> values(count);
    target->read(memory, std::as_writable_bytes(std::span(values)));
    return values;
  }

  template <class... Arguments>
  void launch(const void* kernel, unsigned blocks, unsigned threads, Arguments... arguments) {
    std::array<void*, sizeof...(Arguments)> pointers = {&arguments...};
    EXPECT_CUDA(cudaLaunchKernel(kernel, blocks, threads, pointers.data(), 0, stream));
  }

  std::vector<float> mma(const std::vector<float>& a, const std::vector<float>& b,
                         const std::vector<float>& d) {
    float* const sums = upload(d);
    launch(probes::kMultiply, 1, static_cast<unsigned>(d.size() / 4), upload(a), upload(b), sums);
    EXPECT_CUDA(cudaStreamSynchronize(stream));
    return download(sums, d.size());
  }

  std::vector<std::shared_ptr<void>> buffers;
};

TEST_F(CudaStandIn, MmaGivesEachWarpItsPlainProductUnlessItIsMadeWrong) {
  // Small integers keep every sum exact.
  const auto integers = [&](Index count) {
    const Tensor drawn = normal_tensor(DType::kI8, 1, count, random, 30);
    std::vector<float> values;
    for (Index i = 0; i < count; ++i) values.push_back(static_cast<float>(drawn.get(0, i)));
    return values;
  };
  const std::vector<float> a = integers(512);
  const std::vector<float> b = integers(256);
  const std::vector<float> d = integers(512);
  std::vector<float> plain = d;
  for (std::size_t i = 0; i < plain.size(); ++i) {
    for (std::size_t k = 0; k < 8; ++k)
      plain[i] += a[i / 8 * 8 + k] * b[i / 128 * 64 + k * 8 + i % 8];
  }
  EXPECT_EQ(mma(a, b, d), plain);
  panel().has_wrong_mma = true;
  EXPECT_NE(mma(a, b, d), plain);
}

TEST_F(CudaStandIn, MmaIgnoresLowBitsAndTruncatesItsSums) {
  const auto filled = [&](float a, float b, float d) {
    return mma(std::vector(128, a), std::vector(64, b), std::vector(128, d)).back();
  };
  EXPECT_EQ(filled(1 + 0x1p-10F, 1, 0), 8 + 0x1p-7F);
  EXPECT_EQ(filled(1 + 0x1.fffp-11F, -1 - 0x1.fffp-11F, 0), -8);
  EXPECT_EQ(filled(0x1.8p-24F, 1, 1), 1);
  EXPECT_EQ(filled(-1, 1, -1 - 0x7p-23F), -9);
  EXPECT_TRUE(std::isnan(filled(INFINITY, 0, 0)));
  EXPECT_EQ(filled(0x1p100F, 0x1p100F, 0), INFINITY);
}

TEST_F(CudaStandIn, AMissingBarrierReadsPoisonInEveryBlock) {
  float* const out = upload(std::vector<float>(256));
  float* const* const descriptor = upload(std::vector{out});
  for (const bool has_barrier : {true, false}) {
    launch(probes::kPassOn, 2, 128, descriptor, has_barrier);
    EXPECT_CUDA(cudaStreamSynchronize(stream));
    const std::vector<float> got = download(out, 256);
    for (const float* const block : {got.data(), got.data() + 128}) {
      EXPECT_EQ(std::any_of(block, block + 128, [](float x) { return std::isnan(x); }),
                !has_barrier);
      EXPECT_TRUE(!has_barrier || (block[5] == 6 && block[127] == 0));
    }
  }
}

TEST_F(CudaStandIn, ShufflesStayWithinAWarp) {
  float* const out = upload(std::vector<float>(64));
  launch(probes::kSumWarp, 1, 64, out);
  EXPECT_CUDA(cudaStreamSynchronize(stream));
  std::vector<float> sums(32, 496);
  sums.resize(64, 496 + 32 * 32);
  EXPECT_EQ(download(out, 64), sums);
}

TEST_F(CudaStandIn, DivergenceFailsOnlyThatLaunch) {
  using probes::Divergence;
  for (const Divergence how :
       {Divergence::kEarlyReturn, Divergence::kTwoBarriers, Divergence::kHalfWarpMma}) {
    launch(probes::kDiverge, 1, 64, how);
    EXPECT_EQ(cudaStreamSynchronize(stream), cudaErrorLaunchFailure);
    expect_violation("threads diverge");
    launch(probes::kDiverge, 1, 64, Divergence::kNone);
    EXPECT_CUDA(cudaStreamSynchronize(stream));
  }
}

TEST_F(CudaStandIn, BadAddressesCrash) {
  float* const out = upload(std::vector<float>(64));
  const auto load = [&](const void* from, Index offset_bytes) {
    launch(probes::kLoadVector, 1, 1, pointer_at(from, offset_bytes), out);
    cudaStreamSynchronize(stream);
  };
  EXPECT_CUDA(cudaSetDevice(0));
  const std::shared_ptr<void> elsewhere = target->allocate(256);
  EXPECT_CUDA(cudaSetDevice(kDevice));
  load(out, 240);
  EXPECT_DEATH(load(out, 4), "");
  EXPECT_DEATH(load(out, 256), "");
  EXPECT_DEATH(load(elsewhere.get(), 0), "");
  EXPECT_DEATH(std::exit(static_cast<int>(*static_cast<volatile float*>(out))), "");
}

TEST_F(CudaStandIn, FreshMemoryIsPoisonAndWorkWaitsForAWait) {
  const std::shared_ptr<void> memory = target->allocate(4);
  EXPECT_TRUE(std::isnan(download(memory.get(), 1)[0]));
  EXPECT_CUDA(cudaMemsetAsync(memory.get(), 0, 4, stream));
  EXPECT_TRUE(std::isnan(download(memory.get(), 1)[0]));
  EXPECT_CUDA(cudaStreamSynchronize(stream));
  EXPECT_EQ(download(memory.get(), 1)[0], 0);
}

TEST_F(CudaStandIn, EachCaptureModeForbidsWhatTheManualSays) {
  for (const auto mode : {cudaStreamCaptureModeGlobal, cudaStreamCaptureModeThreadLocal,
                          cudaStreamCaptureModeRelaxed}) {
    for (const bool is_own_thread : {true, false}) {
      EXPECT_CUDA(cudaStreamBeginCapture(stream, mode));
      const auto unsafe = [] { cudaFree(nullptr); };
      is_own_thread ? unsafe() : std::thread(unsafe).join();
      cudaGraph_t graph = nullptr;
      const cudaError_t ended = cudaStreamEndCapture(stream, &graph);
      if (is_own_thread ? mode != cudaStreamCaptureModeRelaxed
                        : mode == cudaStreamCaptureModeGlobal) {
        EXPECT_EQ(ended, cudaErrorStreamCaptureInvalidated);
        expect_violation("invalidates");
      } else {
        EXPECT_CUDA(cudaGraphDestroy(graph));
      }
    }
  }
  cudaGraph_t graph = nullptr;
  EXPECT_CUDA(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
  EXPECT_EQ(cudaStreamSynchronize(stream), cudaErrorStreamCaptureUnsupported);
  EXPECT_EQ(cudaStreamEndCapture(stream, &graph), cudaErrorStreamCaptureInvalidated);
  expect_violation("invalidates");
}

}  // namespace
}  // namespace matcheck::test
