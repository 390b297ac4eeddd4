// An exhaustive check fails rounded inputs that every single element's allowance covers.

#include "support/checks.h"
#include "support/lookalikes.h"

namespace matcheck::test {
namespace {

class LongPositiveSums : public testing::TestWithParam<Index> {};
INSTANTIATE_TEST_SUITE_P(Short, LongPositiveSums, testing::Values(4096));
INSTANTIATE_TEST_SUITE_P(FullSize, LongPositiveSums, testing::Values(65536));

TEST_P(LongPositiveSums, FailWithUndeclaredTf32) {
  Random random(base_seed() + 71);
  const Inputs inputs = make_inputs(DType::kF32, {16, GetParam(), 24}, Data::kPositive, random);
  const Operation operation = inputs.operation();
  const VerifyOptions exhaustive = {.depth = Depth::kExhaustive};
  EXPECT_THAT(verify(operation, multiply_with_openblas(inputs, DType::kF32).view(), exhaustive),
              passes());
  for (const bool truncates : {false, true}) {
    const Tensor c = multiply_with_openblas(rounded_to_tf32(inputs, truncates), DType::kF32);
    const Report report = verify(operation, c.view(), exhaustive);
    ASSERT_THAT(report, fails());
    EXPECT_TRUE(truncates || report.findings[0].kind == FindingKind::kRoundedInputs);
    EXPECT_THAT(to_string(diagnose(report, operation, c.view())),
                has_all("cause: inputs rounded to 11", truncates ? "toward zero" : "to nearest"));
    EXPECT_THAT(verify(operation, c.view(),
                       {.arithmetic = Arithmetic::tf32(), .depth = Depth::kExhaustive}),
                passes());
  }
}

void expect_only_tf32_to_fail(const Inputs& inputs, ModelKernel kernel) {
  const Operation operation = inputs.operation();
  const VerifyOptions exhaustive = {.depth = Depth::kExhaustive};
  EXPECT_THAT(verify(operation, multiply(inputs, DType::kF32, kernel).view(), exhaustive),
              passes());
  kernel.input_bits = 11;
  const Tensor c = multiply(inputs, DType::kF32, kernel);
  const Report report = verify(operation, c.view(), exhaustive);
  ASSERT_THAT(report, fails());
  const Finding& finding = report.findings[0];
  EXPECT_EQ(finding.got, c.get(finding.index[0], finding.index[1]));
  EXPECT_THAT(to_string(diagnose(report, operation, c.view())),
              has_all("cause: inputs rounded to 11 significant bits, to nearest"));
}

// The sum's own errors are larger than those of TF32, and so few elements show no pattern.
TEST_P(LongPositiveSums, FailWithUndeclaredTf32InOneSum) {
  Random random(base_seed() + 76);
  expect_only_tf32_to_fail(make_inputs(DType::kF32, {8, GetParam(), 8}, Data::kPositive, random),
                           {});
}

TEST_P(LongPositiveSums, FailWithUndeclaredTf32InAFewSums) {
  Random random(base_seed() + 79);
  const Inputs inputs = make_inputs(DType::kF32, {8, GetParam(), 16}, Data::kPositive, random);
  expect_only_tf32_to_fail(inputs, {.order = Order::kLanes, .ways = 2});
  expect_only_tf32_to_fail(inputs, {.order = Order::kSplitK, .ways = 2, .promotes = true});
}

// Their own errors cover the pattern, yet take only about 15 different values.
TEST_P(LongPositiveSums, FailWithUndeclaredTf32InEightLanes) {
  Random random(83);
  expect_only_tf32_to_fail(make_inputs(DType::kF32, {8, GetParam(), 8}, Data::kPositive, random),
                           {.order = Order::kLanes, .ways = 8});
}

// A report from a file or from Python lacks the rounding, and one of some rows says nothing of the
// others.
TEST(RoundedInputs, AreDiagnosedAlikeWhateverTheReportKnows) {
  Random random(base_seed() + 81);
  const Inputs inputs = make_inputs(DType::kF32, {32, 4096, 24}, Data::kPositive, random);
  const Operation operation = inputs.operation();
  Tensor c = multiply_with_openblas(rounded_to_tf32(inputs), DType::kF32);
  Report report = verify(operation, c.view(), {.depth = Depth::kExhaustive});
  ASSERT_EQ(report.detail_rounding.bits, 11);
  const std::string text = to_string(diagnose(report, operation, c.view()));
  EXPECT_THAT(text, has_all("cause: inputs rounded to 11 significant bits, to nearest"));
  report.detail_rounding = {};
  EXPECT_EQ(to_string(diagnose(report, operation, c.view())), text);

  report = verify(operation, c.view(), {.depth = Depth::kExhaustive, .row_share = 0.9});
  report.detail_rounding = {11, false};
  report.verdict = Verdict::kFail;
  EXPECT_EQ(to_string(diagnose(report, operation, c.view())), text);
  c.add(5, 5, 100);
  EXPECT_EQ(diagnose(report, operation, c.view()).place, Place::kSingleElement);
}

TEST(RoundedInputs, AreFoundInAHundredElementsUnderALargeBias) {
  Random random(base_seed() + 80);
  int failures = 0;
  for (int product = 0; product < 40; ++product) {
    Inputs inputs = make_inputs(DType::kF32, {10, 2048, 10}, Data::kPositive, random);
    inputs.bias = normal_tensor(DType::kF32, 1, 10, random, 512);
    const Tensor c = multiply(inputs, DType::kF32, {.order = Order::kLanes, .input_bits = 11});
    failures += verify(inputs.operation(), c.view(), {.depth = Depth::kExhaustive}).ok() ? 0 : 1;
  }
  EXPECT_GE(failures, 39);
}

TEST(RoundedInputs, AreFoundInOneSumWhateverItsDirectionAndEpilogue) {
  Random random(base_seed() + 78);
  Inputs inputs = make_inputs(DType::kF32, {1, 32768, 64}, Data::kPositive, random);
  expect_only_tf32_to_fail(inputs, {.order = Order::kReversed, .fuses = false});
  inputs.bias = normal_tensor(DType::kF32, 1, 64, random, 100);
  expect_only_tf32_to_fail(inputs, {.epilogue = Epilogue::kBiasFirst});
  inputs.scalars = {0.3, -2};
  expect_only_tf32_to_fail(inputs, {});
}

// Starting from a huge bias, the sum loses all of the noise, as TF32 does in any order.
TEST(RoundedInputs, AreNotTakenForAnotherOrderThatGivesTheSameResult) {
  Random random(base_seed() + 77);
  constexpr Index kDepth = 4096;
  Inputs inputs = {Tensor(DType::kF32, 8, kDepth), Tensor(DType::kF32, kDepth, 8),
                   Tensor(DType::kF32, 1, 1).fill_with(0x1p20)};
  const auto nearly_whole = [&](Index line) {
    return static_cast<double>(1 + random.below(7)) *
           (1 + 0x1p-15 * static_cast<double>(line + 1) * random.uniform());
  };
  inputs.a.fill([&](Index i, Index) { return nearly_whole(i); });
  inputs.b.fill([&](Index, Index j) { return nearly_whole(j); });
  const Tensor c = multiply(inputs, DType::kF32, {.epilogue = Epilogue::kBiasFirst});
  ASSERT_EQ(c.get(3, 4), multiply(inputs, DType::kF32, {.input_bits = 11}).get(3, 4));
  EXPECT_THAT(verify(inputs.operation(), c.view(), {.depth = Depth::kExhaustive}), passes());
}

TEST(RoundedInputs, AreFoundInThinProductsAndBesideAnExactFactor) {
  Random random(base_seed() + 72);
  for (const Size size : {Size{1, 4096, 200}, {200, 4096, 1}, {12, 4096, 12}}) {
    Inputs inputs = make_inputs(DType::kF32, size, Data::kPositive, random);
    if (size.m == size.n) inputs.b = inputs.b.converted(DType::kBF16).converted(DType::kF32);
    const Tensor c = multiply_with_openblas(rounded_to_tf32(inputs), DType::kF32);
    const Report report = verify(inputs.operation(), c.view(), {.depth = Depth::kExhaustive});
    ASSERT_THAT(report, fails()) << size.m;
    const Finding& finding = report.findings[0];
    EXPECT_EQ(finding.got, c.get(finding.index[0], finding.index[1]));
    EXPECT_THAT(to_string(report), has_all("inputs rounded to fewer bits"));
  }
}

TEST(RoundedInputs, FewerBitsThanDeclaredFail) {
  Random random(base_seed() + 73);
  const Inputs inputs = make_inputs(DType::kF32, {16, 1024, 16}, Data::kPositive, random);
  EXPECT_THAT(verify(inputs.operation(), multiply(inputs, DType::kF32, {.input_bits = 8}).view(),
                     {.arithmetic = Arithmetic::tf32(), .depth = Depth::kExhaustive}),
              fails());
}

// Each addition to 6,000 rounds a term of [0.5, 1) to 11 bits, exactly as TF32 would.
TEST(RoundedInputs, AreNotTakenForAnAccumulatorThatDropsTheSameBits) {
  Random random(base_seed() + 74);
  Inputs inputs = {Tensor(DType::kF32, 32, 512), Tensor(DType::kF32, 512, 32),
                   Tensor(DType::kF32, 1, 1).fill_with(6000)};
  inputs.a.fill([&](Index, Index) { return 0.5 + random.uniform() / 2; });
  inputs.b.fill([&](Index, Index) { return random.below(2); });
  const Tensor c = multiply(inputs, DType::kF32, {.epilogue = Epilogue::kBiasFirst});
  EXPECT_THAT(verify(inputs.operation(), c.view(), {.depth = Depth::kExhaustive}), passes());
}

// On numbers of 10 bits with a little noise, rounding to 12 bits or to 11 gives the same.
TEST(RoundedInputs, ADeclaredRoundingIsNotTakenForACoarserOne) {
  Random random(base_seed() + 77);
  Inputs inputs = {Tensor(DType::kF32, 32, 128), Tensor(DType::kF32, 128, 32)};
  const auto nearly_round = [&](Index, Index) {
    const double noise = (random.uniform() - 0.5) * 0x1.8p-12;
    return round_to(1 + random.uniform(), DType::kF32, 10, false) + noise;
  };
  for (int product = 0; product < 5; ++product) {
    inputs.a.fill(nearly_round);
    inputs.b.fill(nearly_round);
    EXPECT_THAT(verify(inputs.operation(), multiply(inputs, DType::kF32, {.input_bits = 12}).view(),
                       {.arithmetic = Arithmetic{.input_bits = 12}, .depth = Depth::kExhaustive}),
                passes());
  }
}

// Each of the six products loses to this accumulator what it would with factors cut to 8 bits.
TEST(RoundedInputs, ADeclaredTruncatingSumOfFewValuesIsNotTakenForThem) {
  Random random(79);
  const auto few = [&](Index, Index) {
    return random.pick({0.138346016, 0.739572346, 0.863091648});
  };
  Inputs inputs = {Tensor(DType::kF32, 48, 1024), Tensor(DType::kF32, 1024, 2),
                   Tensor(DType::kF32, 1, 1).fill_with(113771)};
  inputs.a.fill(few);
  inputs.b.fill(few);
  const Tensor c =
      multiply(inputs, DType::kF32, {.epilogue = Epilogue::kBiasFirst, .truncates = true});
  EXPECT_THAT(verify(inputs.operation(), c.view(),
                     {.arithmetic = Arithmetic{.truncates = true}, .depth = Depth::kExhaustive}),
              passes());
}

// Every row of B drops the same bits, so the errors of any sum may resemble a replay's.
TEST(RoundedInputs, AreNotFoundInARamp) {
  constexpr Index kDepth = 1024;
  constexpr Index kColumns = 128;
  Random random(base_seed() + 76);
  Inputs inputs = {Tensor(DType::kF32, 1, kDepth), Tensor(DType::kF32, kDepth, kColumns)};
  inputs.b.fill(
      [](Index k, Index j) { return static_cast<double>(k * kColumns + j) / (kDepth * kColumns); });
  for (int product = 0; product < 30; ++product) {
    inputs.a.fill([&](Index, Index) { return random.uniform(); });
    inputs.bias = normal_tensor(DType::kF32, 1, kColumns, random, 2.5e6);
    const Tensor c = multiply(inputs, DType::kF32, {.epilogue = Epilogue::kBiasFirst});
    EXPECT_THAT(verify(inputs.operation(), c.view(), {.depth = Depth::kExhaustive}), passes());
  }
}

TEST(RoundedInputs, AreNotFoundInCorrectProductsThatLookLikeThem) {
  Random random(base_seed() + 75);
  for (int product = 0; product < 150; ++product) {
    const Lookalike x = make_lookalike(product % 50 == 0 ? 4096 : 128, random);
    EXPECT_THAT(verify(x.inputs.operation(), x.c.view(),
                       {.arithmetic = x.arithmetic, .depth = Depth::kExhaustive}),
                passes())
        << x.description;
  }
}

}  // namespace
}  // namespace matcheck::test
