// A program of its own, in which ggml's dot product sums in f16 as with AVX512-FP16.

#include <array>

#include "integrations/ggml_runner.h"

extern "C" void ggml_vec_dot_f16(int k, float* sum, std::size_t, const ggml_fp16_t* x, std::size_t,
                                 const ggml_fp16_t* y, std::size_t, int) {
  const auto rounded = [](float value) { return ggml_fp16_to_fp32(ggml_fp32_to_fp16(value)); };
  const auto term = [&](std::size_t i) {
    return ggml_fp16_to_fp32(x[i]) * ggml_fp16_to_fp32(y[i]);
  };
  std::array<float, 128> lanes = {};
  const auto count = static_cast<std::size_t>(k);
  const std::size_t whole = count / lanes.size() * lanes.size();
  for (std::size_t i = 0; i < whole; ++i)
    lanes[i % lanes.size()] = rounded(lanes[i % lanes.size()] + term(i));
  for (std::size_t half = lanes.size() / 2; half > 0; half /= 2) {
    for (std::size_t i = 0; i < half; ++i) lanes[i] = rounded(lanes[i] + lanes[i + half]);
  }
  double total = lanes[0];
  for (std::size_t i = whole; i < count; ++i) total += term(i);
  *sum = static_cast<float>(total);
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

TEST_F(HalfAccumulator, AttentionPassesAtAnyLength) {
  for (const Index width : {64, 128, 192}) {
    ggml_tensor* const key = input({width, 4096, 1}, GGML_TYPE_F16);
    ggml_tensor* const value = input({64, 4096, 1}, GGML_TYPE_F16);
    ggml_tensor* const query = input({width, 1, 1});
    run(ggml_flash_attn_ext(graph(), query, key, value, nullptr, 0.5F, 0, 0), 10,
        [&] { fill(query); });
  }
  expect_all_passed(30);
}

}  // namespace
}  // namespace matcheck::test
