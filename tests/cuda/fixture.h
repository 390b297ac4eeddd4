#pragma once

#include <sstream>
#include <utility>

#include "conformance/trial.h"
#include "cuda/stand_in/stand_in.h"
#include "matcheck/backend/cuda.h"
#include "support/checks.h"

namespace matcheck::test {

using cuda_stand_in::panel;

#define EXPECT_CUDA(call) EXPECT_EQ(call, cudaSuccess)

/// A small product, the means to place it on device 1, and a stream there. Device 1 is current. A
/// test fails if it breaks a rule of the stand-in, or leaves an error for the caller to find.
class CudaEmulation : public testing::Test {
 protected:
  static constexpr int kDevice = 1;

  void SetUp() override { EXPECT_CUDA(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking)); }
  void TearDown() override {
    panel().failing_call = -1;
    panel().failure = cudaErrorUnknown;
    panel().has_wrong_mma = false;
    panel().generation = cuda_stand_in::Panel().generation;
    EXPECT_CUDA(cudaGetLastError());
    EXPECT_CUDA(cudaStreamDestroy(stream));
    EXPECT_THAT(std::exchange(panel().violations, {}), testing::IsEmpty());
  }

  static void expect_violation(const std::string& part) {
    EXPECT_THAT(std::exchange(panel().violations, {}), testing::Contains(testing::HasSubstr(part)));
    cudaGetLastError();
  }

  [[nodiscard]] Result<Context> make_context() const { return cuda_context({kDevice, stream}); }
  Product place_product(const Tensor& output) {
    return {trial.place(inputs.a), trial.place(inputs.b), trial.place(output), {}, {}};
  }

  std::unique_ptr<Target> target = make_cuda_target({.device = kDevice});
  std::ostringstream log;
  Suite suite{*target, log};
  Trial trial{suite, {}};
  Random random{41};
  Inputs inputs = make_inputs(DType::kF16, {3, 8, 6}, Data::kNormal, random);
  Tensor c = multiply(inputs, DType::kF16);
  cudaStream_t stream = nullptr;
};

}  // namespace matcheck::test
