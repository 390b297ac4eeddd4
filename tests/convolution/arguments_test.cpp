// What PyTorch refuses too is compared with it in tests/python/.

#include <array>
#include <limits>

#include "support/checks.h"

namespace matcheck::test::convolutions {
namespace {

/// One element, repeated by strides of 0.
TensorView repeated(const Shape& shape, DType dtype = DType::kF32) {
  static constexpr std::array<double, 2> kZero = {};
  Shape strides = shape;
  for (int axis = 0; axis < shape.rank(); ++axis) strides[axis] = 0;
  return view(kZero.data(), dtype, shape, strides);
}

Status status_of(const Shape& input, const Shape& weight, const ConvolutionOptions& options) {
  return output_shape(convolution(repeated(input), repeated(weight), {}, options)).status();
}

TEST(ConvolutionArguments, GiveTheShape) {
  const ConvolutionOptions options = {
      .stride = {2, 1}, .padding = {1}, .dilation = {1, 2}, .groups = 2};
  EXPECT_EQ(*output_shape(convolution(repeated({4, 9, 9}), repeated({6, 2, 3, 3}), {}, options)),
            Shape({6, 5, 7}));
  EXPECT_EQ(*output_shape(convolution(repeated({0, 4, 5}), repeated({4, 3, 3}), {},
                                      {.stride = {2}, .transposed = true, .output_padding = {1}})),
            Shape({0, 3, 12}));
}

TEST(ConvolutionArguments, AreNamedInErrors) {
  EXPECT_THAT(status_of({1, 4, 8}, {6, 3, 3}, {}), is_invalid("input", "4 channels"));
  EXPECT_THAT(status_of({1, 4, 2}, {6, 4, 3}, {}), is_invalid("input", "padding", "at least 3"));
  EXPECT_THAT(status_of({1, 4, 8}, {6, 4, 3}, {.stride = {}}), is_invalid("stride has 0 values"));
  EXPECT_THAT(status_of({1, 4, 8}, {4, 4, 3}, {.padding = {5}, .transposed = true}),
              is_invalid("padding is"));
}

TEST(ConvolutionArguments, CannotOverflow) {
  constexpr Index kMost = std::numeric_limits<Index>::max();
  constexpr Index kLong = Index{1} << 50;
  EXPECT_THAT(status_of({1, 1, 8}, {1, 1, 3}, {.padding = {kMost}}), is_invalid("padding is"));
  EXPECT_THAT(status_of({1, 1, 8}, {0, 1, 3}, {.groups = kMost}), is_invalid("groups is"));
  EXPECT_THAT(status_of({1, 1, 8}, {1, 1, kLong}, {.dilation = {1 << 30}}),
              is_invalid("overflows"));
  EXPECT_THAT(status_of({1, 1, kLong}, {1, 1, 1}, {.stride = {1 << 30}, .transposed = true}),
              is_invalid("overflows"));
  EXPECT_THAT(status_of({1, 1, 1, 1, 1}, {1, 1, 1, 1, 1}, {.padding = {1 << 30}}),
              is_invalid("the output", "overflows"));
}

TEST(ConvolutionArguments, OfAbsurdSizeAreRefusedAtOnce) {
  const std::vector<float> output(1025);
  const auto too_much = is_refused(StatusCode::kUnsupported, "2^38");
  constexpr Index kTaps = Index{1} << 30;
  EXPECT_THAT(verify(convolution(repeated({1, 1, kTaps + 1024}), repeated({1, 1, kTaps})),
                     view(output.data(), {1, 1, 1025})),
              errs(too_much));
  const TensorView weight = repeated({1, kTaps, kTaps});
  EXPECT_THAT(verify(convolution(weight, weight), view(output.data(), {1, 1, 1})), errs(too_much));
  EXPECT_THAT(prepare_convolution(weight).status(), too_much);
}

TEST(ConvolutionArguments, WithoutElementsPassWhateverTheirStrides) {
  constexpr Index kMost = std::numeric_limits<Index>::max();
  const Shape strides = {kMost, kMost, kMost};
  const TensorView input = view(nullptr, DType::kF32, {0, 4, Index{1} << 50}, strides);
  const TensorView output = view(nullptr, DType::kF32, {0, 4, Index{1} << 50}, strides);
  EXPECT_THAT(
      verify(convolution(input, repeated({4, 2, 3}), {}, {.padding = {1}, .groups = 2}), output),
      passes());
}

TEST(ConvolutionArguments, MustBeRealAndPlain) {
  const std::array<float, 2> output = {};
  const TensorView complex = repeated({1, 1, 1}, DType::kComplex64);
  EXPECT_THAT(
      verify(convolution(complex, complex), view(output.data(), DType::kComplex64, {1, 1, 1})),
      errs(is_refused(StatusCode::kUnsupported, "weight", "complex")));
  EXPECT_THAT(prepare_convolution(quantized(repeated({1, 1, 1}, DType::kI8), {})).status(),
              is_refused(StatusCode::kUnsupported, "weight", "quantised"));
}

}  // namespace
}  // namespace matcheck::test::convolutions
