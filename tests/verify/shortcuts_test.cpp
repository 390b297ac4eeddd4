// Orders of summation and declared shortcuts that are hard to allow for without hiding faults.

#include "support/checks.h"

namespace matcheck::test {
namespace {

constexpr VerifyOptions kCudaDefault = {
    .arithmetic = default_arithmetic(DeviceKind::kCuda, DType::kBF16, DType::kBF16)};

TEST(BlockedOrders, MayStartAgainBetweenTwoHugeTermsThatCancel) {
  for (const Index second : {320, 330, 600}) {
    Inputs inputs = {Tensor(DType::kF32, 16, 640).fill_with(1), Tensor(DType::kF32, 640, 40)};
    inputs.b.fill([&](Index k, Index) { return k == 308 ? -0x1p24 : k == second ? 0x1p24 : 1; });
    expect_correct(inputs, multiply_with_openblas(inputs, DType::kF32));
    for (const Index ways : {2, 3, 5}) {
      expect_correct(inputs,
                     multiply(inputs, DType::kF32, {.order = Order::kSplitK, .ways = ways}));
    }
    expect_wrong(inputs, Tensor(DType::kF32, 16, 40).fill_with(5000), anywhere);
  }
}

TEST(SixteenBitParts, PassHoweverManyThereAre) {
  Random random(base_seed() + 51);
  for (const Data data :
       {Data::kNormal, Data::kPositive, Data::kConstant, Data::kOutlierChannels}) {
    for (const Index ways : {2, 16, 128}) {
      const Inputs inputs =
          make_inputs(random.pick({DType::kBF16, DType::kF16}), {5, 2048, 120}, data, random);
      const DType dtype = inputs.a.dtype();
      const Tensor c = multiply(inputs, dtype,
                                {.order = Order::kSplitK,
                                 .ways = ways,
                                 .truncates = true,
                                 .partials = dtype,
                                 .adds_in_partials = true});
      for (const Bound bound : {Bound::kRunning, Bound::kWorstCase}) {
        SCOPED_TRACE(testing::Message()
                     << name_of(data) << ", " << dtype << ", " << ways << " parts");
        expect_correct(inputs, c, {.arithmetic = kCudaDefault.arithmetic, .bound = bound});
      }
    }
  }
}

TEST(SixteenBitParts, PassInTilesThatTheSamplesMiss) {
  Random random(base_seed() + 52);
  const Inputs inputs = make_inputs(DType::kBF16, {24, 2048, 200}, Data::kNormal, random);
  const Tensor split = multiply(
      inputs, DType::kBF16,
      {.order = Order::kSplitK, .ways = 16, .partials = DType::kBF16, .adds_in_partials = true});
  Tensor c = multiply(inputs, DType::kBF16);
  c.fill([&](Index i, Index j) { return (i / 8 == 1 && j >= 64 ? split : c).get(i, j); });
  expect_correct(inputs, c, kCudaDefault);
}

class CudaDefault : public testing::TestWithParam<Index> {};
INSTANTIATE_TEST_SUITE_P(FullSize, CudaDefault, testing::Values(1, 16));

TEST_P(CudaDefault, CatchesHalfAnRmsInBf16) {
  Random random(53);
  const Inputs inputs = make_inputs(DType::kBF16, {GetParam(), 4096, 4096}, Data::kNormal, random,
                                    Layout::kRowMajor, Layout::kColumnMajor);
  Tensor c = multiply_with_openblas(inputs, DType::kBF16);
  const double rms = c.rms();
  const Operation operation = inputs.operation(*prepare_mm(inputs.b.view()));
  Context context;
  EXPECT_LT(verify(operation, c.view(), kCudaDefault, context).detectable_error / rms, 1);
  int caught = 0;
  for (int trial = 0; trial < 200; ++trial) {
    const Index row = random.below(c.rows());
    const Index column = random.below(c.columns());
    const double right = c.get(row, column);
    c.add(row, column, random.sign() * 0.5 * rms);
    const Report report = verify(operation, c.view(), kCudaDefault, context);
    caught += report.finding_count == 1 && report.findings[0].index == Shape{row, column} ? 1 : 0;
    c.set(row, column, right);
  }
  EXPECT_GE(caught, 198);
}

TEST(PromotedFp8Sums, PassUnderTheirPresetWhichStillSeesATenthMissing) {
  Random random(base_seed() + 54);
  for (const Data data : {Data::kNormal, Data::kPositive}) {
    const Inputs inputs = make_inputs(DType::kF8E4M3FN, {8, 4096, 128}, data, random);
    Tensor c = multiply(inputs, DType::kF32,
                        {.order = Order::kSplitK,
                         .ways = 32,
                         .accumulator_bits = 14,
                         .truncates = true,
                         .promotes = true});
    const VerifyOptions promoted = {.arithmetic = *parse_arithmetic("tensor_core_fp8_promoted")};
    expect_wrong(inputs, c, anywhere);
    expect_correct(inputs, c, promoted);
    c.fill([&](Index i, Index j) { return 0.9 * c.get(i, j); });
    expect_wrong(inputs, c, anywhere, promoted);
  }
}

TEST(PromotedFp8Sums, AreCudasDefaultAndFastAccumulationMustBeDeclared) {
  Random random(base_seed() + 57);
  const VerifyOptions on_cuda = {
      .arithmetic = default_arithmetic(DeviceKind::kCuda, DType::kF8E4M3FN, DType::kBF16)};
  const ModelKernel fast = {.accumulator_bits = 14, .truncates = true};
  for (const Index k : {4096, 8192}) {
    const Inputs inputs = make_inputs(DType::kF8E4M3FN, {8, k, 64}, Data::kPositive, random);
    Tensor c = multiply(inputs, DType::kBF16,
                        {.order = Order::kSplitK,
                         .ways = k / 128,
                         .accumulator_bits = 14,
                         .truncates = true,
                         .promotes = true});
    expect_correct(inputs, c, on_cuda);
    c.fill([&](Index i, Index j) { return 0.9 * c.get(i, j); });
    expect_wrong(inputs, c, anywhere, on_cuda);
    c = multiply(inputs, DType::kBF16, fast);
    expect_wrong(inputs, c, anywhere, on_cuda);
    EXPECT_THAT(check(inputs, c, Mode::kExhaustive, {.arithmetic = Arithmetic::tensor_core_fp8()}),
                testing::Not(fails()));
  }
}

/// Casts the operands and the result of an f32 product to f16, which overflows or saturates.
Tensor multiply_in_f16(Inputs inputs, bool saturates) {
  const auto cast = [&](Tensor& x) {
    const double largest = saturates ? 65504 : kInfinity;
    x.fill([&](Index i, Index j) {
      return round_to(std::clamp(x.get(i, j), -largest, largest), DType::kF16);
    });
  };
  cast(inputs.a);
  cast(inputs.b);
  if (inputs.bias) cast(*inputs.bias);
  Tensor c = multiply(inputs, DType::kF32);
  cast(c);
  return c;
}

constexpr VerifyOptions kInF16 = {.arithmetic = Arithmetic::fp16()};

TEST(ProductsDoneInF16, PassUnderTheirPresetAtEveryScaleInRange) {
  Random random(base_seed() + 58);
  EXPECT_EQ(*parse_arithmetic("ieee+fp16"), Arithmetic::fp16());
  for (const Index k : {1, 200}) {
    for (const auto& scales : {std::pair{1.0, 1.0},
                               {1e-6, 1e3},
                               {1e3, 1e-7},
                               {1e-3, 1e-3},
                               {4e-8, 4e-8},
                               {1e-12, 1.0}}) {
      Inputs inputs = make_inputs(DType::kF32, {9, k, 70}, Data::kNormal, random);
      inputs.a.fill([&](Index i, Index j) { return scales.first * inputs.a.get(i, j); });
      inputs.b.fill([&](Index i, Index j) { return scales.second * inputs.b.get(i, j); });
      SCOPED_TRACE(testing::Message()
                   << k << " terms of " << scales.first << " x " << scales.second);
      expect_correct(inputs, multiply_in_f16(inputs, false), kInF16);
      inputs.bias = normal_tensor(DType::kF32, 1, 70, random);
      expect_correct(inputs, multiply_in_f16(inputs, false), kInF16);
    }
  }
}

TEST(ProductsDoneInF16, StillShowAFault) {
  Random random(base_seed() + 59);
  Inputs inputs = make_inputs(DType::kF32, {9, 200, 70}, Data::kNormal, random);
  Tensor c = multiply_in_f16(inputs, false);
  expect_wrong(inputs, c, anywhere);
  const Result<PreparedWeights> weights = prepare_mm(inputs.b.view());
  for (const double wrong : {c.get(4, 9) + c.rms(), 1e9, kInfinity, kNan}) {
    Tensor spoiled = c;
    spoiled.set(4, 9, wrong);
    expect_wrong(
        inputs, spoiled, [](Index i, Index j) { return i == 4 && j == 9; }, kInF16);
  }
  inputs.b.set(3, 2, 1e6);
  expect_one_finding(
      verify(inputs.operation(*weights), multiply_in_f16(inputs, true).view(), kInF16), {3, 2},
      FindingKind::kOperandChanged);
}

TEST(ProductsDoneInF16, NeverFailForValuesBeyondItsRange) {
  Random random(base_seed() + 60);
  const Inputs plain = make_inputs(DType::kF32, {9, 40, 70}, Data::kNormal, random);
  std::vector<Inputs> cases(4, plain);
  cases[0].a.set(5, 17, 1e6);
  cases[0].b.fill([&](Index i, Index j) { return 1e-4 * plain.b.get(i, j); });
  cases[1].b.set(17, 5, -1e6);
  cases[1].a.fill([&](Index i, Index j) { return 1e-4 * plain.a.get(i, j); });
  cases[2].a.set(5, 17, 6e4);  // Only the results are too large.
  cases[3].bias = Tensor(DType::kF32, 1, 70).fill_with(-1e9);
  for (std::size_t index = 0; index < cases.size(); ++index) {
    for (const bool saturates : {false, true}) {
      for (const Mode mode : kAllModes) {
        const Report report =
            check(cases[index], multiply_in_f16(cases[index], saturates), mode, kInF16);
        EXPECT_TRUE(report.verdict == Verdict::kInconclusive ||
                    (report.ok() && !saturates && index >= 2))
            << index << ", " << saturates << ", " << mode << ": " << to_string(report);
      }
    }
  }
}

TEST(InputsCutToBf16, PassUnderTheirPresetAndNoNarrowerOne) {
  Random random(base_seed() + 55);
  const Inputs inputs = make_inputs(DType::kF32, {9, 200, 120}, Data::kNormal, random);
  for (const bool truncates : {false, true}) {
    const Tensor c =
        multiply(inputs, DType::kF32, {.input_bits = 8, .truncates_inputs = truncates});
    expect_correct(inputs, c, {.arithmetic = *parse_arithmetic("bf16")});
    if (truncates) {
      EXPECT_THAT(check(inputs, c, Mode::kExhaustive, {.arithmetic = Arithmetic::tf32()}), fails());
    }
  }
}

TEST(CoarseArithmetic, NeverPassesAnOutputOfZeros) {
  Random random(base_seed() + 56);
  const Inputs inputs = make_inputs(DType::kF32, {8, 65536, 16}, Data::kNormal, random);
  const Tensor right = multiply_with_openblas(inputs, DType::kF32);
  const Tensor zeros = Tensor(right).fill_with(0);
  for (const Arithmetic& arithmetic : {Arithmetic::bf16(), Arithmetic{.input_bits = 3}}) {
    EXPECT_THAT(check(inputs, right, Mode::kExhaustive, {.arithmetic = arithmetic}), passes());
    for (const Mode mode : kAllModes) {
      EXPECT_THAT(check(inputs, zeros, mode, {.arithmetic = arithmetic}), testing::Not(passes()))
          << mode;
    }
  }
}

}  // namespace
}  // namespace matcheck::test
