#include <algorithm>
#include <cmath>
#include <numeric>
#include <string>
#include <vector>

#include "integrations/ggml_runner.h"

// libggml-cpu exports this, and no header declares it.
ggml_backend_buffer_type_t ggml_backend_cpu_repack_buffer_type();

namespace matcheck::test {
namespace {

float& element(ggml_tensor& tensor, Index position) {
  return static_cast<float*>(tensor.data)[position];
}

/// A block of a transformer as wide as Llama 3.2 1B, with grouped attention over a cache.
class Transformer : public GgmlRunner, public testing::WithParamInterface<ggml_type> {
 protected:
  static constexpr Index kWidth = 2048;
  static constexpr Index kHead = 64;
  static constexpr Index kHeads = 32;
  static constexpr Index kCacheHeads = 8;
  static constexpr Index kCached = 32;
  static constexpr Index kHidden = 4096;

  ggml_tensor* block(ggml_tensor* x) {
    ggml_context* const g = graph();
    const Index tokens = x->ne[1];
    ggml_tensor* const normed = ggml_rms_norm(g, x, 1e-5F);
    ggml_tensor* const heads = ggml_permute(
        g, ggml_reshape_3d(g, ggml_mul_mat(g, query, normed), kHead, kHeads, tokens), 0, 2, 1, 3);
    ggml_tensor* const scores =
        ggml_soft_max(g, ggml_scale(g, ggml_set_name(ggml_mul_mat(g, keys, heads), "kq"), 0.125F));
    ggml_tensor* const mixed =
        ggml_permute(g, ggml_set_name(ggml_mul_mat(g, values, scores), "kqv"), 0, 2, 1, 3);
    ggml_tensor* const fresh =
        ggml_add(g, ggml_mul_mat(g, key, normed), ggml_mul_mat(g, value, normed));
    x = ggml_add(g, ggml_add(g, x, fresh),
                 ggml_mul_mat(g, out, ggml_cont_2d(g, mixed, kWidth, tokens)));
    ggml_tensor* const renormed = ggml_rms_norm(g, x, 1e-5F);
    ggml_tensor* const hidden =
        ggml_mul(g, ggml_silu(g, ggml_mul_mat(g, gate, renormed)), ggml_mul_mat(g, up, renormed));
    return ggml_add(g, x, ggml_mul_mat(g, down, hidden));
  }

  ggml_tensor* query = make("attn_q", GetParam(), {kWidth, kWidth});
  ggml_tensor* key = make("attn_k", GetParam(), {kWidth, kHead* kCacheHeads});
  ggml_tensor* value = make("attn_v", GetParam(), {kWidth, kHead* kCacheHeads});
  ggml_tensor* out = make("attn_output", GetParam(), {kWidth, kWidth});
  ggml_tensor* gate = make("ffn_gate", GetParam(), {kWidth, kHidden});
  ggml_tensor* up = make("ffn_up", GetParam(), {kWidth, kHidden});
  ggml_tensor* down = make("ffn_down", GetParam(), {kHidden, kWidth});
  ggml_tensor* keys = input({kHead, kCached, kCacheHeads}, GGML_TYPE_F16);
  ggml_tensor* values = input({kCached, kHead, kCacheHeads}, GGML_TYPE_F16);
};
INSTANTIATE_TEST_SUITE_P(Each, Transformer,
                         testing::Values(GGML_TYPE_F16, GGML_TYPE_Q8_0, GGML_TYPE_Q4_0,
                                         GGML_TYPE_Q4_K),
                         [](const auto& test) { return ggml_type_name(test.param); });

TEST_P(Transformer, CorrectNodesPassAndFaultsAreAttributed) {
  ggml_tensor* const token = input({kWidth, 1});
  run(block(input({kWidth, 9})));
  run(block(token), 280, [&] { fill(token); });
  EXPECT_GE(products, 2500);
  expect_all_passed(products);

  // The output's rms is about 1. Minima that cancel widen the allowance, as docs/bounds.md derives.
  damage = [&](ggml_tensor& node) {
    if (node.src[0] == up) element(node, 1234) += GetParam() == GGML_TYPE_Q4_K ? 0.01F : 0.002F;
  };
  run(block(token));
  ASSERT_EQ(failures.size(), 1);
  EXPECT_EQ(failures[0].layer, "ffn_up");
  EXPECT_EQ(failures[0].triage.culprit, Culprit::kComputation);
  expect_one_finding(failures[0].report, {0, 1234});

  damage = [](ggml_tensor&) {};
  // Codes in the middle of one row, behind the scales that blocks start with.
  auto* const codes = static_cast<std::uint8_t*>(out->data) + 77 * out->nb[1] + out->nb[1] / 2;
  for (std::size_t byte = GetParam() == GGML_TYPE_Q4_K ? 16 : 2, end = byte + 16; byte < end;
       ++byte)
    codes[byte] ^= 0x18;
  run(block(token));
  ASSERT_EQ(failures.size(), 2);
  EXPECT_EQ(failures[1].layer, "attn_output");
  EXPECT_EQ(failures[1].triage.culprit, Culprit::kWeights);
  EXPECT_EQ(failures[1].report.findings[0].index[0], 77 % failures[1].report.groups);
  EXPECT_NEAR(static_cast<double>(failures[1].report.findings[0].index[1]), kWidth / 2.0 + 16, 16);
}

using Ggml = GgmlRunner;

TEST_F(Ggml, EveryTypeOfWeightsPassesAndShowsAFault) {
  int types = 0;
  for (int code = 0; code < GGML_TYPE_COUNT; ++code) {
    const auto type = static_cast<ggml_type>(code);
    if (ggml_get_type_traits_cpu(type)->vec_dot == nullptr) continue;
    SCOPED_TRACE(ggml_type_name(type));
    ggml_tensor* const weights = make(ggml_type_name(type), type, {512, 40});
    ggml_tensor* const one_hot = input({512, 512});
    for (Index i = 0; i < ggml_nelements(one_hot); ++i) element(*one_hot, i) = i % 513 == 0 ? 3 : 0;
    for (ggml_tensor* x : {input({512, 1}), input({512, 40}), one_hot})
      run(ggml_mul_mat(graph(), weights, x));
    expect_all_passed(products);
    damage = [](ggml_tensor& node) { element(node, (node.ne[1] - 1) * 40 + 5) += 0.2F; };
    run(ggml_mul_mat(graph(), weights, input({512, 2})));
    ASSERT_EQ(failures.size(), 1);
    expect_one_finding(std::exchange(failures, {})[0].report, {1, 5});
    run(ggml_mul_mat(graph(), weights, input({512, 1})));
    ASSERT_EQ(failures.size(), 1);
    expect_one_finding(std::exchange(failures, {})[0].report, {0, 5});
    damage = [](ggml_tensor&) {};
    ++types;
  }
  EXPECT_GE(types, 25);
}

TEST_F(Ggml, WideQuantisedWeightsShowAnErrorBelowTheRoundingOfTheirActivations) {
  constexpr Index kSide = 4096;
  ggml_tensor* const weights = make("weights", GGML_TYPE_Q4_0, {kSide, kSide});
  run(ggml_mul_mat(graph(), weights, input({kSide, 1})));
  expect_all_passed(1);
  for (Index column = 7; column < kSide; column += 203) {
    damage = [&](ggml_tensor& node) {
      const auto* const row = static_cast<const float*>(node.data);
      const double squares = std::inner_product(row, row + kSide, row, 0.0);
      element(node, column) += static_cast<float>(0.002 * std::sqrt(squares / kSide));
    };
    run(ggml_mul_mat(graph(), weights, input({kSide, 1})));
    ASSERT_EQ(failures.size(), 1);
    EXPECT_EQ(failures[0].report.groups, 2);
    expect_one_finding(std::exchange(failures, {})[0].report, {0, column});
  }
}

TEST_F(Ggml, OurDecodersGiveTheValuesOfGgmls) {
  for (const ggml_type type : {GGML_TYPE_Q8_0, GGML_TYPE_Q4_0}) {
    constexpr Index kValues = 1 << 16;
    std::vector<std::uint8_t> blocks(ggml_row_size(type, kValues));
    for (std::uint8_t& byte : blocks) byte = static_cast<std::uint8_t>(random.below(256));
    std::vector<float> ours(kValues);
    std::vector<float> theirs(kValues);
    detail::ggml_decoder(type)(blocks.data(), ours.data(), kValues);
    ggml_get_type_traits(type)->to_float(blocks.data(), theirs.data(), kValues);
    const auto is_same = [](float x, float y) {
      return x == y || (std::isnan(x) && std::isnan(y));
    };
    EXPECT_TRUE(std::equal(ours.begin(), ours.end(), theirs.begin(), is_same)) << type;
  }
}

TEST_F(Ggml, ActivationsHalfwayBetweenCodesPass) {
  ggml_tensor* const x = input({256, 3});
  for (Index i = 0; i < ggml_nelements(x); ++i)
    element(*x, i) = i % 32 == 0 ? 127 : static_cast<float>(random.below(200) - 100) + 0.5F;
  run(ggml_mul_mat(graph(), make("weights", GGML_TYPE_Q8_0, {256, 40}), x));
  expect_all_passed(1);
}

TEST_F(Ggml, WeightsBroadcastInGroupsAlongBothOuterAxes) {
  for (const auto usage : {GGML_BACKEND_BUFFER_USAGE_WEIGHTS, GGML_BACKEND_BUFFER_USAGE_ANY}) {
    run(ggml_mul_mat(graph(), make("stack", GGML_TYPE_Q8_0, {64, 30, 2, 3}, usage),
                     input({64, 5, 6, 6})));
  }
  run(ggml_mul_mat(graph(), make("half", GGML_TYPE_F16, {64, 30}), input({64, 5}, GGML_TYPE_F16)));
  expect_all_passed(13);
  damage = [](ggml_tensor& node) { element(node, ggml_nelements(&node) - 1) += 1; };
  run(ggml_mul_mat(graph(), make("stack", GGML_TYPE_F32, {64, 30, 2, 3}), input({64, 5, 6, 6})));
  ASSERT_EQ(failures.size(), 1);
  EXPECT_EQ(failures[0].layer, "stack#2[5]");
  expect_one_finding(failures[0].report, {1, 2, 4, 29});
}

TEST_F(Ggml, ExpertsAreCheckedAndNamed) {
  ggml_tensor* const ids = input({2, 3}, GGML_TYPE_I32);
  const std::array<std::int32_t, 6> routes = {0, 3, 3, 1, 2, 0};
  ggml_backend_tensor_set(ids, routes.data(), 0, sizeof(routes));
  ggml_tensor* const experts = make("experts", GGML_TYPE_Q4_K, {256, 48, 4});
  for (const Index inputs : {1, 2})
    run(ggml_mul_mat_id(graph(), experts, input({256, inputs, 3}), ids));
  expect_all_passed(12);
  damage = [](ggml_tensor& node) { element(node, 3 * 48 + 7) = std::nanf(""); };
  run(ggml_mul_mat_id(graph(), experts, input({256, 1, 3}), ids));
  ASSERT_EQ(failures.size(), 1);
  EXPECT_EQ(failures[0].layer, "experts[1]");
  expect_one_finding(failures[0].report, {0, 7});
}

TEST_F(Ggml, ABackendThatLeavesActivationsUnconvertedPasses) {
  ggml_tensor* const weights = make("weights", GGML_TYPE_Q4_0, {256, 40});
  const auto as_blas_does = [&](ggml_tensor& node) {
    Inputs inputs = {Tensor(DType::kF32, node.ne[1], 256),
                     Tensor(DType::kF32, 256, 40, Layout::kColumnMajor)};
    ggml_backend_tensor_get(node.src[1], inputs.a.address(), 0, ggml_nbytes(node.src[1]));
    ggml_get_type_traits(weights->type)
        ->to_float(weights->data, inputs.b.data<float>(), ggml_nelements(weights));
    ggml_backend_tensor_set(&node, multiply(inputs, DType::kF32).address(), 0, ggml_nbytes(&node));
  };
  for (int round = 0; round < 4; ++round) {
    damage = [&](ggml_tensor& node) {
      if (round % 3 != 0) as_blas_does(node);
    };
    run(ggml_mul_mat(graph(), weights, input({256, 33})));
  }
  expect_all_passed(4);
}

TEST_F(Ggml, WeightsThatChangeOnPurposeAreForgotten) {
  ggml_tensor* const weights = make("weights", GGML_TYPE_Q8_0, {64, 40});
  for (int round = 0; round < 2; ++round) {
    run(ggml_mul_mat(graph(), weights, input({64, 1})));
    fill(weights);
    checker.forget_weights();
  }
  expect_all_passed(2);
  EXPECT_EQ(checker.monitor().counters().size(), 1);
}

TEST_F(Ggml, TheBudgetPaysForSplittingTheGraph) {
  // The clock stands still during a check, and gives the budget 0.1 microseconds a call.
  double time = 0;
  GgmlMonitor budgeted({.overhead_budget = 0.01, .clock = [&] { return time; }});
  damage = [&](ggml_tensor& node) {
    for (int call = 0; call < 1000; ++call, time += 1e-5) {
      if (GgmlMonitor::callback(&node, /*is_asking=*/true, &budgeted))
        GgmlMonitor::callback(&node, /*is_asking=*/false, &budgeted);
    }
  };
  run(ggml_mul_mat(graph(), make("weights", GGML_TYPE_Q8_0, {64, 40}), input({64, 1})));
  const MonitorTotals totals = budgeted.monitor().totals();
  EXPECT_NEAR(static_cast<double>(totals.checked), 49, 2);
  EXPECT_EQ(totals.failed + totals.errors, 0);
  EXPECT_EQ(totals.seconds, 0);
}

TEST_F(Ggml, ANodeThatCannotBeReadIsCountedAndNamed) {
  ggml_tensor* const node =
      ggml_mul_mat(graph(), make("packed", GGML_TYPE_F32, {64, 8}), input({64, 1}));
  const ggml_backend_buffer_ptr repacked(
      ggml_backend_buft_alloc_buffer(ggml_backend_cpu_repack_buffer_type(), 4096));
  ggml_backend_buffer_set_usage(repacked.get(), GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
  node->src[0]->buffer = repacked.get();
  EXPECT_TRUE(GgmlMonitor::callback(node, /*is_asking=*/false, &checker));
  const LayerCounters layer = checker.monitor().counters().at(0);
  EXPECT_EQ(layer.name, "packed");
  EXPECT_EQ(layer.checked, 0);
  EXPECT_EQ(layer.errors, 1);
  EXPECT_THAT(layer.last_error, has_all("CPU_REPACK"));
}

}  // namespace
}  // namespace matcheck::test
