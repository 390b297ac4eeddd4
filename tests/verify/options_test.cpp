#include <string>

#include "support/checks.h"

namespace matcheck::test {
namespace {

using testing::HasSubstr;

class Options : public testing::Test {
 protected:
  Random random{21};
  Inputs inputs = make_inputs(DType::kF32, {12, 1024, 200}, Data::kNormal, random);
  Tensor c = multiply_with_openblas(inputs, DType::kF32);
};

TEST_F(Options, TheClassicRowSumFindsAnErrorButMissesASwap) {
  const VerifyOptions row_sum = {.probe = Probe::kRowSum};
  const double first = c.get(3, 10);
  c.set(3, 10, c.get(3, 18));
  expect_one_finding(check(inputs, c, Mode::kOneShot, row_sum), {3, 10});
  c.set(3, 18, first);
  const Report missed = check(inputs, c, Mode::kOneShot, row_sum);
  EXPECT_THAT(missed, passes());
  EXPECT_EQ(missed.groups, 1);
  EXPECT_EQ(check(inputs, c, Mode::kOneShot).finding_count, 2);
}

TEST_F(Options, TheWorstCaseBoundIsLooserButStillABound) {
  const auto allowed_under = [&](Bound bound) {
    const Report report = check(inputs, c, Mode::kExhaustive, {.bound = bound});
    expect_one_finding(report, {0, 0});
    return report.findings[0].allowed;
  };
  double magnitudes = 0;
  for (Index k = 0; k < 1024; ++k) magnitudes += std::abs(inputs.a.get(0, k) * inputs.b.get(k, 0));
  c.add(0, 0, 1);
  EXPECT_NEAR(allowed_under(Bound::kWorstCase) / (1024 * 0x1p-24 * magnitudes), 1, 0.01);
  EXPECT_LT(allowed_under(Bound::kRunning), allowed_under(Bound::kWorstCase) / 5);
}

TEST_F(Options, ExhaustiveDepthSeesErrorsBelowTheScreen) {
  inputs = make_inputs(DType::kBF16, {12, 64, 2048}, Data::kNormal, random);
  c = multiply(inputs, DType::kBF16);
  c.add(5, 1000, 0.03 * c.rms());
  EXPECT_THAT(check(inputs, c, Mode::kPrepared), passes());
  const Report report = check(inputs, c, Mode::kExhaustive);
  expect_one_finding(report, {5, 1000});
  EXPECT_EQ(report.recomputed_elements, 12 * 2048);
}

TEST_F(Options, MoreGroupsSeeSmallerErrors) {
  inputs = make_inputs(DType::kBF16, {2, 64, 4096}, Data::kNormal, random);
  c = multiply(inputs, DType::kBF16);
  double previous = kInfinity;
  for (const int groups : {1, 8, 64, 512}) {
    const Report report = check(inputs, c, Mode::kPrepared, {.groups = groups});
    EXPECT_LT(report.detectable_error, previous / 1.5) << report;
    previous = report.detectable_error;
  }
}

TEST_F(Options, TheCheckStopsAtMaxFindings) {
  c.fill_with(1);
  const Report report = check(inputs, c, Mode::kPrepared, {.max_findings = 20});
  EXPECT_EQ(report.finding_count, 20);
  EXPECT_EQ(report.findings.size(), Findings::kCapacity);
  EXPECT_TRUE(report.stopped_early);
  const Report complete = check(inputs, c, Mode::kPrepared, {.max_findings = 10000});
  EXPECT_EQ(complete.finding_count, 12 * 200);
  EXPECT_FALSE(complete.stopped_early);
}

TEST_F(Options, RowsBeyondTheBudgetAreJudgedByChecksum) {
  for (const Mode mode : kModesWithOperands) {
    SCOPED_TRACE(mode);
    Tensor damaged = c;
    const Report screened = check(inputs, damaged, mode, {.max_recomputed_elements = 0});
    EXPECT_EQ(screened.verdict,
              mode == Mode::kExhaustive ? Verdict::kInconclusive : Verdict::kPass);
    EXPECT_THAT(
        to_string(screened),
        testing::HasSubstr(mode == Mode::kExhaustive ? "an exhaustive check needs" : "caught"));
    damaged.add(7, 33, 0.05);
    EXPECT_THAT(check(inputs, damaged, mode, {.max_recomputed_elements = 199}),
                is_in_doubt(Doubt::kUnconfirmedSuspect));
    damaged.add(9, 33, 1000);
    const Report report = check(inputs, damaged, mode, {.max_recomputed_elements = 399});
    ASSERT_EQ(report.finding_count, 2) << report;
    EXPECT_EQ(report.findings[0].kind, FindingKind::kElement);
    EXPECT_EQ(report.findings[1].kind, FindingKind::kChecksum);
    EXPECT_EQ(report.recomputed_elements, 200);
  }
}

TEST_F(Options, AWrongSampleBeyondTheBudgetIsNoPass) {
  inputs = make_inputs(DType::kBF16, {12, 64, 2048}, Data::kNormal, random);
  // Its bias hides row 0 from the checksums, so that row uses up the budget.
  inputs.bias = Tensor(DType::kBF16, 12, 2048).fill_with(0);
  inputs.bias->set(0, 0, 3800);
  inputs.a.fill([&](Index i, Index k) { return (i == 0 ? 0.01 : 1) * inputs.a.get(i, k); });
  const Tensor right = multiply(inputs, DType::kBF16);
  c = right;
  c.add(11, 2047, 0.25);
  EXPECT_THAT(check(inputs, right, Mode::kPrepared, {.max_recomputed_elements = 2048}), passes());
  EXPECT_THAT(check(inputs, c, Mode::kPrepared, {.max_recomputed_elements = 2048}),
              is_in_doubt(Doubt::kUnconfirmedSuspect));
}

TEST(Presets, CombineByNameOrByAddition) {
  const Arithmetic both = Arithmetic::tf32() + Arithmetic::reduced_split_k();
  EXPECT_EQ(both, Arithmetic({.input_bits = 11, .truncates = true, .reduced_partials = true}));
  EXPECT_EQ(*parse_arithmetic("tf32+reduced_split_k"), both);
  EXPECT_EQ(*parse_arithmetic("reduced_split_k + ieee + tf32"), both);
  EXPECT_EQ(*parse_arithmetic("hf32"), Arithmetic::hf32());
  EXPECT_EQ(*parse_arithmetic("tensor_core"), Arithmetic::tensor_core());
  EXPECT_EQ(*parse_arithmetic("tensor_core_fp8"), Arithmetic::tensor_core_fp8());
  EXPECT_EQ(*parse_arithmetic("fp16_accumulate"), Arithmetic::fp16_accumulate());
}

TEST(Presets, UnknownNamesAreEchoedAsPlainText) {
  for (const char* const text : {"", "tf32+", "TF32"}) {
    EXPECT_THAT(parse_arithmetic(text).status(), is_invalid("unknown preset", "tensor_core"));
  }
  const std::string message = to_string(parse_arithmetic("\x1b[2J\n").status());
  EXPECT_THAT(message, HasSubstr(R"("\x1b[2J\n")"));
  EXPECT_THAT(parse_arithmetic(std::string(1000, '\x01')).status(), is_invalid("joined by +"));
}

}  // namespace
}  // namespace matcheck::test
