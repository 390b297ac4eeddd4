#include <cmath>
#include <limits>

#include "integrations/ggml_runner.h"

namespace matcheck::test {
namespace {

/// f32 queries over an f16 cache with grouped heads, a causal mask, a softcap and sinks.
class FlashAttention : public GgmlRunner {
 protected:
  static constexpr Index kKeys = 256;
  static constexpr Index kHeads = 4;
  static constexpr Index kWidth = 64;
  static constexpr float kScale = 0.02F;

  /// ggml's axes are innermost first.
  static TensorView view_of(const ggml_tensor* x) {
    const DType dtype = x->type == GGML_TYPE_F16 ? DType::kF16 : DType::kF32;
    return view(x->data, dtype, {x->ne[2], x->ne[1], x->ne[0]});
  }

  void attend(Index queries) {
    query = input({kWidth, queries, kHeads});
    mask = input({kKeys, queries}, GGML_TYPE_F16);
    for (Index at = 0; at < queries * kKeys; ++at) {
      const bool is_visible = at % kKeys <= kKeys - queries + at / kKeys;
      static_cast<ggml_fp16_t*>(mask->data)[at] =
          ggml_fp32_to_fp16(is_visible ? 0 : -std::numeric_limits<float>::infinity());
    }
    ggml_tensor* const result =
        ggml_flash_attn_ext(graph(), query, key, value, mask, kScale, 0, 30);
    ggml_flash_attn_ext_add_sinks(result, sinks);
    // The result must outlast the scheduler's buffers.
    output = input({kWidth, kHeads, queries});
    run(ggml_cpy(graph(), result, output));
  }

  [[nodiscard]] Report check(const Arithmetic& arithmetic, bool has_sinks = true) const {
    AttentionOptions options = {.scale = kScale, .softcap = 30};
    if (has_sinks) options.sinks = view(sinks->data, DType::kF32, {kHeads});
    // The result has its heads inside its rows.
    return verify(attention(view_of(query), view_of(key), view_of(value), view_of(mask), options),
                  view(output->data, DType::kF32, {kHeads, query->ne[1], kWidth},
                       {kWidth, kHeads * kWidth, 1}),
                  {.arithmetic = arithmetic});
  }

  ggml_tensor* key = input({kWidth, kKeys, 2}, GGML_TYPE_F16);
  ggml_tensor* value = input({kWidth, kKeys, 2}, GGML_TYPE_F16);
  ggml_tensor* sinks = input({kHeads});
  ggml_tensor* query = nullptr;
  ggml_tensor* mask = nullptr;
  ggml_tensor* output = nullptr;
};

TEST_F(FlashAttention, PassesWithItsAccumulatorDeclared) {
  static_cast<float*>(sinks->data)[0] = 8;
  for (const Index queries : {1, 7, 128}) {
    attend(queries);
    EXPECT_THAT(check(Arithmetic::fp16_accumulate()), passes());
    EXPECT_THAT(check(Arithmetic::fp16_accumulate(), /*has_sinks=*/false), fails());
  }
}

TEST_F(FlashAttention, IsCheckedAsANodeAndItsRowsTakeTurns) {
  for (const Index queries : {1, 7, 128}) attend(queries);
  expect_all_passed(3);
  EXPECT_EQ(checker.monitor().totals().coverage, 1);

  damage = [](ggml_tensor& node) { static_cast<float*>(node.data)[2 * kWidth + 9] += 1; };
  for (Index turn = 0; turn < kHeads; ++turn) attend(1);
  ASSERT_EQ(failures.size(), 1);
  expect_one_finding(failures[0].report, {0, 2, 0, 9});
}

TEST_F(FlashAttention, AlibiIsCountedAsUnchecked) {
  run(ggml_flash_attn_ext(graph(), input({kWidth, 1, kHeads}), key, value,
                          input({kKeys, 1}, GGML_TYPE_F16), kScale, /*max_bias=*/8, 0));
  EXPECT_EQ(products, 0);
  EXPECT_EQ(checker.monitor().totals().unchecked_multiply_adds, kHeads * kKeys * 2 * kWidth);
  EXPECT_THAT(checker.monitor().counters().at(0).unchecked_reason, has_all("ALiBi"));
}

}  // namespace
}  // namespace matcheck::test
