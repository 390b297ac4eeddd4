// A program of its own, in which ggml's dot product sums in f16 as with AVX512-FP16 or Arm's FP16.

#include <array>
#include <numeric>

#include "integrations/ggml_runner.h"

extern "C" void ggml_vec_dot_f16(int k, float* sum, std::size_t, const ggml_fp16_t* x, std::size_t,
                                 const ggml_fp16_t* y, std::size_t, int) {
  std::array<float, 32> lanes = {};
  for (int i = 0; i < k; ++i) {
    float& lane = lanes[static_cast<std::size_t>(i) % lanes.size()];
    lane = ggml_fp16_to_fp32(
        ggml_fp32_to_fp16(lane + ggml_fp16_to_fp32(x[i]) * ggml_fp16_to_fp32(y[i])));
  }
  *sum = std::accumulate(lanes.begin(), lanes.end(), 0.0F);
}

namespace matcheck::test {
namespace {

using HalfAccumulator = GgmlRunner;

TEST_F(HalfAccumulator, RaisesNoFalseAlarmAndShowsAFault) {
  ggml_tensor* const weights = make("weights", GGML_TYPE_F16, {576, 192});
  ggml_tensor* const token = input({576, 1});
  run(ggml_mul_mat(graph(), weights, token), 300, [&] { fill(token); });
  expect_all_passed(300);

  damage = [&](ggml_tensor& node) {
    std::vector<ggml_fp16_t> converted(576);
    ggml_fp32_to_fp16_row(static_cast<float*>(token->data), converted.data(), 576);
    EXPECT_THAT(verify(linear(view(converted.data(), DType::kF16, {576}),
                              view(weights->data, DType::kF16, {192, 576})),
                       view(node.data, DType::kF32, {192})),
                fails())
        << "the kernel above is not in use";
    static_cast<float*>(node.data)[7] += 10;
  };
  run(ggml_mul_mat(graph(), weights, token));
  ASSERT_EQ(failures.size(), 1);
  expect_one_finding(failures[0].report, {0, 7});
}

}  // namespace
}  // namespace matcheck::test
