#include "support/quantized.h"

#include <array>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <vector>

#include "support/checks.h"

namespace matcheck::test {
namespace {

using testing::Not;

Tensor transposed_copy(const Tensor& x) {
  Tensor result(x.dtype(), x.columns(), x.rows());
  result.fill([&](Index i, Index j) { return x.get(j, i); });
  return result;
}

/// x * transpose(w), as a kernel does that first decodes to the dtype of x.
Tensor multiply_decoded(const Tensor& x, const Quantized& w, DType output) {
  return multiply({x, transposed_copy(w.decoded(x.dtype()))}, output);
}

/// The reports of the four ways to check with the operands at hand.
template <class Output>
std::vector<Report> check_every_way(const Operand& x, const Quantized& w, const Output& y) {
  Context reference({.cpu_backend = CpuBackend::kReference});
  return {verify(linear(x, w.view()), y), verify(linear(x, *prepare_linear(w.view())), y),
          verify(mm(x, *prepare_mm(w.transposed(), {.groups = 512}, reference)), y, {}, reference),
          verify(mm(x, w.transposed()), y, {.depth = Depth::kExhaustive})};
}

class QuantizedWeights : public testing::TestWithParam<int> {
 protected:
  const Scheme& scheme = all_schemes()[static_cast<std::size_t>(GetParam())];
  Random random{base_seed() + 500 + static_cast<std::uint64_t>(GetParam())};
};
INSTANTIATE_TEST_SUITE_P(Each, QuantizedWeights,
                         testing::Range(0, static_cast<int>(all_schemes().size())),
                         [](const auto& test) { return all_schemes()[test.index].name; });

TEST_P(QuantizedWeights, CorrectKernelsPassOnEveryKindOfData) {
  for (const Data data : kAllData) {
    if (data == Data::kTiny || data == Data::kHuge) continue;  // Scales exist to avoid these.
    for (const DType dtype : {DType::kF32, DType::kBF16, DType::kF16}) {
      const Size size = {1 + random.below(9), 1 + random.below(600), 1 + random.below(300)};
      SCOPED_TRACE(testing::Message() << name_of(data) << ' ' << name_of(dtype) << ' ' << size.k);
      const Inputs inputs = make_inputs(dtype, size, data, random);
      const Quantized w(transposed_copy(inputs.b), scheme);
      PreparedWeights detached = *prepare_linear(w.view());
      detached.detach();
      const Result<Expectation> expected = expect(linear(inputs.a.view(), w.view()));
      for (const Tensor& y :
           {multiply_decoded(inputs.a, w, dtype), multiply_by_blocks(inputs.a, w, dtype)}) {
        EXPECT_THAT(check_every_way(inputs.a.view(), w, y.view()), testing::Each(passes()));
        EXPECT_THAT(verify(linear(inputs.a.view(), detached), y.view()), Not(fails()));
        EXPECT_THAT(verify(*expected, y.view()), Not(fails()));
      }
    }
  }
}

TEST_P(QuantizedWeights, AnErrorOfTheStatedSizeIsFoundWithFewSuspects) {
  const Quantized w(normal_tensor(DType::kF32, 600, 512, random), scheme);
  for (const DType dtype : {DType::kF32, DType::kBF16}) {
    const Tensor x = normal_tensor(dtype, 12, 512, random);
    Tensor y = multiply_decoded(x, w, dtype);
    const Report right = verify(linear(x.view(), *prepare_linear(w.view())), y.view());
    EXPECT_THAT(right, passes());
    EXPECT_EQ(right.suspect_rows, 0);
    EXPECT_LT(right.detectable_error / y.rms(), dtype == DType::kF32 ? 0.02 : 0.4);
    y.add(7, 431, 1.1 * right.detectable_error);
    for (const Report& report : check_every_way(x.view(), w, y.view()))
      expect_one_finding(report, {7, 431});
  }
}

TEST_P(QuantizedWeights, AChangedCodeIsBlamedOnTheWeights) {
  Quantized w(normal_tensor(DType::kF32, 70, 300, random), scheme);
  const PreparedWeights prepared = *prepare_linear(w.view());
  Tensor x = normal_tensor(DType::kF32, 1, 300, random);
  x.set(0, 299, 1);
  w.set(13, 299, w.value(13, 299) > 0 ? -9 : 9);
  expect_one_finding(
      verify(linear(x.view(), prepared), multiply_by_blocks(x, w, DType::kF32).view()),
      {13 % 8, 299}, FindingKind::kOperandChanged);
}

TEST_P(QuantizedWeights, ServeAsActivationsAndAsARequantisedOutput) {
  const Quantized x(normal_tensor(DType::kF32, 9, 200, random), scheme);
  const Quantized w(normal_tensor(DType::kF32, 130, 200, random), scheme_named("u8_channel"));
  const Tensor y = multiply_by_blocks(x.decoded(DType::kF32), w, DType::kF32);
  EXPECT_THAT(check_every_way(x.view(), w, y.view()), testing::Each(passes()));
  for (const double headroom : {1.0, 0.4}) {
    Quantized stored(y, scheme, headroom);
    EXPECT_THAT(check_every_way(x.view(), w, stored.view()), testing::Each(passes()));
    // The largest element of a row, at the wrong end of the range, is no clamping.
    Index largest = 0;
    for (Index j = 0; j < y.columns(); ++j) largest = y.get(5, j) > y.get(5, largest) ? j : largest;
    stored.set(5, largest, -1e30);
    for (const Report& report : check_every_way(x.view(), w, stored.view()))
      expect_one_finding(report, {5, largest});
  }
}

class QuantizedProducts : public testing::Test {
 protected:
  Random random{base_seed() + 520};
};

TEST_F(QuantizedProducts, AZeroPointThatCancelsCompletelyIsNoFalseAlarm) {
  Tensor values = normal_tensor(DType::kF32, 40, 700, random);
  for (Index k = 0; k < values.columns(); ++k) values.set(39, k, 0);
  const Quantized w(values, scheme_named("u8_tensor"));
  Tensor x(DType::kF32, 6, 700);
  x.fill([](Index row, Index) { return 0.1 * static_cast<double>(row + 1); });
  const Tensor y = multiply_by_blocks(x, w, DType::kF32);
  ASSERT_NE(y.get(0, 39), 0);
  EXPECT_THAT(check_every_way(x.view(), w, y.view()), testing::Each(passes()));
  PreparedWeights detached = *prepare_linear(w.view());
  detached.detach();
  EXPECT_THAT(verify(linear(x.view(), detached), y.view()), Not(fails()));
}

TEST_F(QuantizedProducts, KernelBugsAreFound) {
  const Tensor values = normal_tensor(DType::kF32, 64, 256, random);
  const Tensor x = normal_tensor(DType::kBF16, 1, 256, random);
  const Quantized w(values, scheme_named("u4_group"));
  const PreparedWeights prepared = *prepare_linear(w.view());
  const auto check_decoding = [&](const auto& value) {
    Tensor decoded(DType::kBF16, 256, 64);
    decoded.fill([&](Index k, Index n) { return value(n, k); });
    return verify(linear(x.view(), prepared), multiply({x, decoded}, DType::kBF16).view());
  };
  EXPECT_THAT(check_decoding([&](Index n, Index k) { return w.value(n, k); }), passes());
  EXPECT_THAT(check_decoding([&](Index n, Index k) { return w.value(n, k ^ 1); }), fails());
  EXPECT_THAT(check_decoding([&](Index n, Index k) { return w.value(n, k) + w.scale(n, k); }),
              fails());
  EXPECT_THAT(check_decoding(
                  [&](Index n, Index k) { return w.code(n, k) * w.scale(n, 0) + w.shift(n, k); }),
              fails());
}

TEST_F(QuantizedProducts, ARequantisationThatTruncatesFails) {
  const Inputs inputs = make_inputs(DType::kBF16, {8, 64, 128}, Data::kNormal, random);
  const Tensor y = multiply(inputs, DType::kF32);
  Quantized stored(y, scheme_named("i8_tensor"), 1.1);
  const PreparedWeights prepared = *prepare_mm(inputs.b.view());
  const Report right = verify(inputs.operation(prepared), stored.view());
  EXPECT_THAT(right, passes());
  EXPECT_EQ(right.suspect_rows, 0);
  for (Index i = 0; i < y.rows() * y.columns(); ++i) {
    stored.set(i / 128, i % 128, y.get(i / 128, i % 128) - stored.scale(0, 0) / 2);
  }
  EXPECT_THAT(verify(inputs.operation(prepared), stored.view()), fails());
}

TEST_F(QuantizedProducts, Mxfp4DecodesEveryCodeAndScale) {
  // Two rows of 40: the codes 0 to 15 over and over, and an incomplete second block.
  std::array<std::uint8_t, 40> codes = {};
  for (unsigned i = 0; i < codes.size(); ++i)
    codes[i] = static_cast<std::uint8_t>(2 * i % 16 | (2 * i + 1) % 16 << 4U);
  std::array<std::uint8_t, 4> scales = {127, 130, 100, 126};
  const std::array magnitudes = {0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0};
  Tensor identity(DType::kF32, 40, 40);
  identity.fill([](Index i, Index j) { return i == j ? 1 : 0; });
  Tensor y(DType::kF32, 40, 2);
  y.fill([&](Index k, Index n) {
    const auto code = static_cast<std::size_t>(n * 40 + k) % 16;
    return std::ldexp((code < 8 ? 1 : -1) * magnitudes[code % 8],
                      scales[static_cast<std::size_t>(2 * n + k / 32)] - 127);
  });
  const Operation product = linear(identity.view(), mxfp4(codes.data(), scales.data(), {2, 40}));
  EXPECT_THAT(verify(product, y.view()), passes());
  ++scales[3];
  EXPECT_THAT(verify(product, y.view()), fails());
  scales[3] = 255;
  EXPECT_THAT(verify(product, y.view()), is_in_doubt(Doubt::kNonFiniteInput));
}

/// Blocks of a float and 12 signed bytes.
struct ToyBlock {
  float scale;
  std::array<std::int8_t, 12> codes;
};
constexpr BlockFormat kToyFormat = {
    12, sizeof(ToyBlock), [](const void* blocks, float* values, Index count, const void*) {
      for (Index i = 0; i < count; ++i) {
        const ToyBlock& block = static_cast<const ToyBlock*>(blocks)[i / 12];
        values[i] = block.scale * static_cast<float>(block.codes[static_cast<std::size_t>(i % 12)]);
      }
    }};

TEST_F(QuantizedProducts, AForeignFormatIsDecodedByTilesInBothLayoutsAndInBatches) {
  constexpr Index kSide = 1200;
  std::vector<ToyBlock> blocks(kSide * kSide / 12);
  for (ToyBlock& block : blocks) {
    block.scale = static_cast<float>(1 + random.below(9)) / 7;
    for (std::int8_t& code : block.codes) code = static_cast<std::int8_t>(random.below(200) - 100);
  }
  Tensor values(DType::kF32, kSide, kSide);
  kToyFormat.decode(blocks.data(), values.data<float>(), kSide * kSide, nullptr);
  const QuantizedView w = block_view(blocks.data(), kToyFormat, {kSide, kSide});
  const Tensor x = normal_tensor(DType::kF32, 2, kSide, random);
  Tensor y = multiply({x, values}, DType::kF32);
  Context context;
  const PreparedWeights for_mm = *prepare_mm(w, {}, context);
  EXPECT_LT(context.scratch_bytes() + for_mm.size_bytes(), blocks.size() * sizeof(ToyBlock) / 2);
  EXPECT_THAT(verify(mm(x.view(), for_mm), y.view()), passes());
  EXPECT_THAT(verify(linear(x.view(), *prepare_linear(w)),
                     multiply({x, transposed_copy(values)}, DType::kF32).view()),
              passes());

  const QuantizedView twice =
      block_view(blocks.data(), kToyFormat, {2, kSide, kSide}, {0, kSide / 12 * sizeof(ToyBlock)});
  const Operation batched = bmm(x.reshaped({2, 1, kSide}), twice);
  EXPECT_THAT(verify(batched, y.reshaped({2, 1, kSide})), passes());
  y.add(1, 1199, y.rms());
  const Report report = verify(batched, y.reshaped({2, 1, kSide}));
  expect_one_finding(report, {1, 0, 1199});
  EXPECT_EQ(diagnose(report, batched, y.reshaped({2, 1, kSide})).wrong_elements, 1);
}

TEST_F(QuantizedProducts, PreparedDataIsUnderOnePercentOfSixteenBitWeights) {
  const std::array<std::uint32_t, 1> zero = {};
  const auto repeated = [&](DType dtype) { return view(zero.data(), dtype, {4096, 4096}, {0, 0}); };
  for (const Operand& w : {Operand(repeated(DType::kF32)), Operand(repeated(DType::kBF16)),
                           Operand(quantized(repeated(DType::kI8)))}) {
    EXPECT_THAT(prepare_linear(w)->size_bytes(),
                testing::AllOf(testing::Gt(0), testing::Le(4096 * 4096 * 2 / 100)));
  }
}

TEST_F(QuantizedProducts, BadDescriptionsAreRefused) {
  Tensor x = normal_tensor(DType::kF32, 2, 24, random);
  const Tensor y(DType::kF32, 2, 6);
  const Tensor codes(DType::kI8, 6, 24);
  const auto check = [&](const QuantizedView& w) {
    EXPECT_FALSE(prepare_linear(w).ok());
    return verify(linear(x.view(), w), y.view());
  };
  EXPECT_THAT(check(quantized(codes.view(), {.scales = x.reshaped({6})})),
              errs(is_invalid("weight", "scales", "rank")));
  EXPECT_THAT(check(quantized(codes.view(), {.zero_points = x.reshaped({6, 5})})),
              errs(is_invalid("zero_points")));
  EXPECT_THAT(check(quantized(codes.view(), {.scales = x.reshaped({6, 2}), .block = {1, 5}})),
              errs(is_invalid("each block")));
  EXPECT_THAT(check(quantized(codes.view(), {.block = {1, 0}})), errs(is_invalid("block is")));
  EXPECT_THAT(check(quantized(codes.view(), {.scales = view(nullptr, DType::kF16, {6, 1})})),
              errs(is_invalid("scales", "null")));
  EXPECT_THAT(check(quantized(x.reshaped({6, 24}))), errs(is_invalid("cannot be codes")));
  EXPECT_THAT(check(quantized(1.0)), errs(is_invalid("cannot be codes")));
  EXPECT_THAT(check(mxfp4(nullptr, codes.address(), {6, 24})), errs(is_invalid("codes", "null")));
  EXPECT_THAT(check(mxfp4(codes.address(), codes.address(), {-6, 24})),
              errs(is_invalid("negative")));
  EXPECT_THAT(check(block_view(codes.address(), {}, {6, 24})), errs(is_invalid("decode")));
  EXPECT_THAT(check(block_view(codes.address(), kToyFormat, {6, 20})),
              errs(is_invalid("whole blocks")));
  EXPECT_THAT(check(quantized(view(codes.address(), DType::kI8, {6, 24}, {}, {DeviceKind::kCuda}))),
              errs(is_invalid("weight", "is on device")));

  const QuantizedView w = quantized(codes.view());
  EXPECT_THAT(verify(linear(Tensor(DType::kF64, 2, 24).view(), w), y.view()),
              errs(is_invalid("input", "quantised")));
  EXPECT_THAT(verify(linear(x.view(), w), Tensor(DType::kI32, 2, 6).view()),
              errs(is_invalid("output")));
  EXPECT_THAT(verify(linear(x.view(), w), view(codes.address(), DType::kF32, {2, 6})),
              errs(is_invalid("overlaps")));
  EXPECT_THAT(verify(linear(x.view(), w), quantized(codes.reshaped({2, 6}))),
              errs(is_invalid("overlaps")));
  EXPECT_THAT(verify(linear(x.view(), w), quantized(view(y.address(), DType::kI8, {6, 2}))),
              errs(is_invalid("shape")));
}

}  // namespace
}  // namespace matcheck::test
