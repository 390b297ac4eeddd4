// PyTorch's rules for shapes and dtypes, through output_shape and check_args.

#include <array>
#include <cstddef>
#include <optional>
#include <vector>

#include "support/checks.h"

namespace matcheck::test {
namespace {

using testing::StrEq;

/// Hands out views of separate memory. Their elements are never read.
class Arguments : public testing::Test {
 protected:
  TensorView of(const Shape& shape, DType dtype = DType::kF32) {
    return view(blocks_.emplace_back(8192).data(), dtype, shape);
  }

  void expect_shape(const Operation& operation, const Shape& expected) {
    const Result<Shape> shape = output_shape(operation);
    ASSERT_TRUE(shape.ok()) << shape.status();
    EXPECT_EQ(*shape, expected);
    EXPECT_TRUE(check_args(operation, of(expected)).ok());
  }

 private:
  std::vector<std::vector<std::byte>> blocks_;
};

TEST_F(Arguments, MmAndBmmNeedExactRanksAndDoNotBroadcast) {
  expect_shape(mm(of({2, 3}), of({3, 4})), {2, 4});
  expect_shape(bmm(of({5, 2, 3}), of({5, 3, 4})), {5, 2, 4});
  EXPECT_THAT(output_shape(mm(of({3}), of({3, 4}))).status(), is_invalid("mm: a f32[3]", "rank 2"));
  EXPECT_THAT(output_shape(mm(of({2, 3}), of({1, 3, 4}))).status(), is_invalid("b f32", "rank 2"));
  EXPECT_THAT(output_shape(bmm(of({2, 3}), of({3, 4}))).status(), is_invalid("bmm: a", "rank 3"));
  EXPECT_THAT(output_shape(bmm(of({5, 2, 3}), of({1, 3, 4}))).status(),
              is_invalid("b f32[1, 3, 4]", "batch extent 1", "expected 5"));
}

TEST_F(Arguments, MatmulBroadcastsBatchesAndTakesVectors) {
  expect_shape(matmul(of({3}), of({3})), {});
  expect_shape(matmul(of({3}), of({3, 4})), {4});
  expect_shape(matmul(of({2, 3}), of({3})), {2});
  expect_shape(matmul(of({3}), of({5, 3, 4})), {5, 4});
  expect_shape(matmul(of({5, 2, 3}), of({3})), {5, 2});
  expect_shape(matmul(of({6, 1, 2, 3}), of({5, 3, 4})), {6, 5, 2, 4});
  expect_shape(matmul(of({0, 2, 3}), of({1, 3, 4})), {0, 2, 4});
  expect_shape(matmul(of({2, 1, 1, 1, 1, 1, 2, 3}), of({2, 3, 4})), {2, 1, 1, 1, 1, 2, 2, 4});
  EXPECT_THAT(output_shape(matmul(of({}), of({3}))).status(), is_invalid("matmul: a", "rank 0"));
  EXPECT_THAT(output_shape(matmul(of({2, 2, 3}), of({0, 3, 4}))).status(), is_invalid("2 or 1"));
}

TEST_F(Arguments, LinearTakesAVectorButNoScalar) {
  expect_shape(linear(of({3}), of({4, 3}), of({4})), {4});
  expect_shape(linear(of({5, 2, 3}), of({4, 3})), {5, 2, 4});
  expect_shape(linear(of({2, 3}), of({3})), {2});
  EXPECT_THAT(output_shape(linear(of({}), of({4, 1}))).status(),
              is_invalid("linear: input f32[]", "rank 0"));
  EXPECT_THAT(output_shape(linear(of({2, 3}), of({3, 4}))).status(),
              is_invalid("weight f32[3, 4]", "axis 1", "expected 3"));
  EXPECT_THAT(output_shape(linear(of({2, 3}), of({1, 4, 3}))).status(), is_invalid("rank 1 to 2"));
}

TEST_F(Arguments, ABiasBroadcastsButNeverEnlargesTheOutput) {
  for (const Shape& bias : {Shape{}, Shape{1}, Shape{4}, Shape{1, 4}, Shape{2, 1}, Shape{2, 4}}) {
    expect_shape(addmm(of(bias), of({2, 3}), of({3, 4})), {2, 4});
    expect_shape(linear(of({2, 3}), of({4, 3}), of(bias)), {2, 4});
    expect_shape(baddbmm(of(bias), of({5, 2, 3}), of({5, 3, 4})), {5, 2, 4});
  }
  for (const Shape& bias : {Shape{2}, Shape{0}, Shape{3, 4}, Shape{1, 2, 4}}) {
    EXPECT_THAT(output_shape(addmm(of(bias), of({2, 3}), of({3, 4}), {.beta = 0})).status(),
                is_invalid("addmm: bias", "[2, 4]"));
  }
  EXPECT_THAT(output_shape(addmm(of({2, 4}), of({1, 3}), of({3, 4}))).status(), is_invalid("bias"));
}

TEST_F(Arguments, TheOutputMayBeWiderOrAnotherOfThreeFloats) {
  for (const Types types : kAllTypes) {
    const Operation operation = mm(of({2, 3}, types.input), of({3, 4}, types.input));
    EXPECT_TRUE(check_args(operation, of({2, 4}, types.output)).ok()) << types;
  }
  EXPECT_THAT(check_args(mm(of({2, 3}), of({3, 4})), of({2, 4}, DType::kF16)), is_ok());
  for (const Types types : {Types{DType::kF64, DType::kF32}, Types{DType::kF16, DType::kF8E5M2},
                            Types{DType::kI8, DType::kF32}, Types{DType::kF16, DType::kI32}}) {
    const Operation operation = mm(of({2, 3}, types.input), of({3, 4}, types.input));
    EXPECT_THAT(check_args(operation, of({2, 4}, types.output)), is_invalid("output", "dtype"));
  }
}

TEST_F(Arguments, FactorsDifferOnlyAmongTheByteTypesAndThreeFloats) {
  const auto status = [&](DType a, DType b) {
    return output_shape(mm(of({2, 3}, a), of({3, 4}, b))).status();
  };
  EXPECT_TRUE(status(DType::kU8, DType::kI8).ok());
  EXPECT_TRUE(status(DType::kF8E4M3FN, DType::kF8E5M2).ok());
  EXPECT_TRUE(status(DType::kComplex64, DType::kComplex64).ok());
  EXPECT_TRUE(status(DType::kF32, DType::kF16).ok());
  EXPECT_THAT(status(DType::kF32, DType::kF64), is_invalid("b f64[3, 4]", "expected f32"));
  EXPECT_THAT(status(DType::kBool, DType::kBool), is_invalid("a bool"));
}

TEST_F(Arguments, MixedPrecisionAndEmptyCallsGetEveryCheck) {
  const TensorView a = of({2, 3}, DType::kF16);
  const TensorView b = of({3, 4}, DType::kF16);
  EXPECT_THAT(check_args(mm(a, of({5, 4}, DType::kF16)), of({2, 4})), is_invalid("extent 5"));
  EXPECT_THAT(check_args(mm(a, b), of({4, 2})), is_invalid("output f32[4, 2]", "[2, 4]"));
  EXPECT_THAT(check_args(addmm(of({3}), a, b), of({2, 4})), is_invalid("bias"));
  EXPECT_THAT(check_args(addmm(of({4}, DType::kF64), a, b), of({2, 4})), is_invalid("bias", "f64"));

  EXPECT_THAT(check_args(mm(of({0, 3}), of({5, 4})), of({0, 4})), is_invalid("extent 5"));
  EXPECT_THAT(check_args(mm(of({0, 3}, DType::kF64), b), of({0, 4})), is_invalid("dtype f16"));
  EXPECT_THAT(check_args(mm(of({0, 3}), of({3, 4})), of({0, 5})), is_invalid("[0, 4]"));
  EXPECT_THAT(check_args(addmm(of({3}), of({0, 0}), of({0, 4})), of({0, 4})), is_invalid("bias"));
}

TEST_F(Arguments, AMessageNamesTheOperationTheArgumentAndTheExpectation) {
  EXPECT_THAT(to_string(check_args(mm(of({2, 3}), of({5, 4})), of({2, 4}))),
              StrEq("mm: b f32[5, 4] has extent 5 on axis 0; expected 3, the last extent of a "
                    "f32[2, 3]"));
}

TEST_F(Arguments, ShapesNeedNoDataAndWorkOnAnyDevice) {
  const Device gpu = {DeviceKind::kCuda, 1};
  const auto unallocated = [&](const Shape& shape) {
    return view(nullptr, DType::kBF16, shape, {}, gpu);
  };
  EXPECT_EQ(*output_shape(mm(unallocated({2, 3}), unallocated({3, 4}))), Shape({2, 4}));
}

TEST_F(Arguments, ExtentsMayHaveAnyIntegerType) {
  const std::size_t m = 2;
  const std::array<int, 2> extents = {3, 4};
  expect_shape(mm(of({m, std::int16_t{3}}), of(extents)), std::vector<unsigned>{2, 4});
}

}  // namespace
}  // namespace matcheck::test
