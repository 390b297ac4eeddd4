#include <cmath>
#include <vector>

#include "support/checks.h"

namespace matcheck::test {
namespace {

class AttentionArgs : public testing::Test {
 protected:
  static TensorView shaped(const Shape& shape, DType dtype = DType::kF32) {
    return view(nullptr, dtype, shape);
  }
  static Status status_of(const Shape& query, const Shape& key, const Shape& value) {
    return output_shape(attention(shaped(query), shaped(key), shaped(value))).status();
  }
  [[nodiscard]] Status status_with(const AttentionOptions& options,
                                   const std::optional<TensorView>& mask = std::nullopt) const {
    return output_shape(attention(input, input, input, mask, options)).status();
  }

  std::vector<float> inputs = std::vector<float>(160);
  std::vector<float> outputs = std::vector<float>(160);
  TensorView input = view(inputs.data(), {4, 5, 8});
  TensorView output = view(outputs.data(), {4, 5, 8});
};

TEST_F(AttentionArgs, TheShapeNeedsNoData) {
  EXPECT_EQ(
      *output_shape(attention(shaped({2, 1, 8, 5, 16}), shaped({3, 2, 7, 16}), shaped({4, 7, 9}))),
      (Shape{2, 3, 8, 5, 9}));
  EXPECT_EQ(*output_shape(attention(shaped({5, 16}), shaped({0, 7, 16}), shaped({7, 9}))),
            (Shape{0, 5, 9}));
}

TEST_F(AttentionArgs, BadShapesNameTheArgument) {
  EXPECT_THAT(status_of({8}, {7, 8}, {7, 8}), is_invalid("query f32[8] has rank 1"));
  EXPECT_THAT(status_of({5, 8}, {7, 9}, {7, 8}), is_invalid("key f32[7, 9] has width 9"));
  EXPECT_THAT(status_of({5, 8}, {7, 8}, {6, 8}), is_invalid("value f32[6, 8] has 6 rows"));
  EXPECT_THAT(status_of({4, 5, 8}, {2, 7, 8}, {3, 7, 8}), is_invalid("value", "has 3 heads"));
  EXPECT_THAT(status_of({4, 5, 8}, {0, 7, 8}, {7, 8}), is_invalid("key", "has 0 heads"));
  EXPECT_THAT(status_of({4, 1, 5, 8}, {2, 1, 7, 8}, {7, 8}), is_invalid("key", "batch axis 0"));
  EXPECT_THAT(status_of({5, 8}, {-7, 8}, {7, 8}), is_invalid("key", "negative"));
  EXPECT_THAT(status_of({1L << 40, 1}, {1, 1}, {1, 1L << 40}), is_invalid("query", "2^60"));
  EXPECT_THAT(status_with({}, shaped({5, 4})), is_invalid("attn_mask", "[4, 5, 5]"));
  EXPECT_THAT(status_with({}, shaped({1, 4, 5, 5})), is_invalid("attn_mask", "[4, 5, 5]"));
  EXPECT_THAT(status_with({.sinks = shaped({2})}), is_invalid("sinks f32[2]", "[4]"));
}

TEST_F(AttentionArgs, BadOptionsAndDtypesNameTheArgument) {
  EXPECT_THAT(status_with({.scale = std::nan("")}), is_invalid("scale is nan"));
  EXPECT_THAT(status_with({.softcap = 0}), is_invalid("softcap is 0"));
  EXPECT_THAT(status_with({.window = std::pair(3, -2)}), is_invalid("window is (3, -2)"));
  EXPECT_THAT(status_with({.causal_align = CausalAlign{2}}), is_invalid("causal_align is 2"));
  EXPECT_THAT(status_with({}, shaped({5, 5}, DType::kI32)), is_invalid("attn_mask i32", "bool"));
  EXPECT_THAT(output_shape(attention(input, input, shaped({5, 8}, DType::kBool))).status(),
              is_invalid("value bool"));
}

TEST_F(AttentionArgs, TheOutputMustFitAndStandApart) {
  const Operation operation = attention(input, input, input);
  EXPECT_THAT(check_args(operation, output), is_ok());
  EXPECT_THAT(check_args(operation, view(outputs.data(), {4, 8, 5})),
              is_invalid("output", "[4, 5, 8]"));
  EXPECT_THAT(check_args(operation, view(outputs.data(), DType::kI32, {4, 5, 8})),
              is_invalid("output i32"));
  EXPECT_THAT(check_args(attention(input, input, output), output), is_invalid("overlaps value"));
  EXPECT_THAT(verify(attention(input, input, input, shaped({5, 5})), output),
              errs(is_invalid("attn_mask", "null data")));
}

TEST_F(AttentionArgs, WorkThatStridesOfZeroMakeHugeIsRefused) {
  for (const Index keys : {Index{1} << 31, Index{1} << 40}) {
    const TensorView many = view(inputs.data(), {keys, 8}, {0, 1});
    const Operation operation = attention(input, many, many);
    EXPECT_THAT(verify(operation, output, {.depth = Depth::kExhaustive}),
                errs(is_refused(StatusCode::kUnsupported)));
  }
}

}  // namespace
}  // namespace matcheck::test
