// Attention masks as the bias.

#include <array>
#include <cmath>
#include <string>

#include "support/checks.h"

namespace matcheck::test {
namespace {

struct Mask {
  std::string name;
  Index rows;
  Region hides;
};

class Masks : public testing::TestWithParam<DType> {
 protected:
  static constexpr Size kSize = {70, 40, 150};

  Inputs masked(const Mask& mask, double value) {
    Inputs inputs = make_inputs(GetParam(), kSize, Data::kNormal, random, Layout::kRowMajor,
                                random.pick(kAllLayouts));
    inputs.scalars.alpha = random.pick({1.0, 0.125});
    const double noise = random.pick({0.0, 1.0});
    inputs.bias = Tensor(GetParam(), mask.rows, kSize.n,
                         random.pick({Layout::kRowMajor, Layout::kColumnMajor}));
    inputs.bias->fill(
        [&](Index i, Index j) { return mask.hides(i, j) ? value : noise * random.normal(); });
    return inputs;
  }

  /// Each hides the element [3, 149] and shows [3, 2].
  const std::array<Mask, 4> masks = {{
      {"causal", kSize.m, [](Index i, Index j) { return j > i; }},
      {"window", kSize.m, [](Index i, Index j) { return j > i || j < i - 9; }},
      {"padding", 1, [](Index, Index j) { return j >= 100; }},
      {"a whole row", kSize.m, [](Index i, Index j) { return i == 5 || j > 140; }},
  }};
  const std::array<double, 2> values = {-kInfinity, GetParam() == DType::kF16 ? -60'000 : -1e9};
  Random random{base_seed() + 41};
};
INSTANTIATE_TEST_SUITE_P(Types, Masks,
                         testing::Values(DType::kF64, DType::kF32, DType::kF16, DType::kBF16),
                         testing::PrintToStringParamName());

TEST_P(Masks, PassWithoutRecomputing) {
  for (const Mask& mask : masks) {
    for (const double value : values) {
      SCOPED_TRACE(mask.name + " " + std::to_string(value));
      const Inputs inputs = masked(mask, value);
      const Tensor c = multiply(inputs, GetParam(),
                                {.epilogue = random.pick({Epilogue::kBiasLast, Epilogue::kBiasFirst,
                                                          Epilogue::kRoundTwice})});
      for (const Mode mode : kModesWithOperands) {
        const Report report = check(inputs, c, mode);
        EXPECT_THAT(report, passes()) << mode;
        EXPECT_LE(report.suspect_rows, 2) << mode;
        EXPECT_TRUE(std::isfinite(value) || report.detectable_error < 2) << mode << ": " << report;
      }
      for (const Mode mode : kModesWithoutOperands)
        EXPECT_THAT(check(inputs, c, mode), testing::Not(fails()));
    }
  }
}

TEST_P(Masks, FailWhereTheyLeakOrHideTooMuch) {
  const double lowest = -detail::format_of(GetParam()).max_finite;
  for (const Mask& mask : masks) {
    for (const double value : {values[0], values[1], lowest}) {
      SCOPED_TRACE(mask.name + " " + std::to_string(value));
      const Inputs inputs = masked(mask, value);
      const Tensor right = multiply(inputs, GetParam());
      for (const auto& [column, got] : {std::pair<Index, double>{149, 0.25},
                                        {149, kNan},
                                        {149, kInfinity},
                                        {2, value},
                                        {2, right.get(3, 2) + 6}}) {
        Tensor c = right;
        c.set(3, column, got);
        const Index wrong_column = column;
        expect_wrong(inputs, c, [=](Index i, Index j) { return i == 3 && j == wrong_column; });
        if (std::isfinite(value)) continue;
        for (const Mode mode : kModesWithoutOperands)
          EXPECT_THAT(check(inputs, c, mode), testing::Not(passes()));
      }
    }
  }
}

TEST_P(Masks, ThatChangeInEveryRowAreStillJudged) {
  const Inputs inputs = masked(
      {"random", kSize.m, [&](Index, Index j) { return j != 2 && random.one_in(2); }}, -kInfinity);
  Tensor c = multiply(inputs, GetParam());
  for (const Mode mode : kModesWithOperands) EXPECT_THAT(check(inputs, c, mode), passes());
  c.add(60, 2, 6);
  expect_wrong(inputs, c, [](Index i, Index j) { return i == 60 && j == 2; });
}

TEST_P(Masks, DoNotHideChangedWeights) {
  Inputs inputs = masked(masks[0], -kInfinity);
  const PreparedWeights weights = *prepare_mm(inputs.b.view());
  inputs.b.add(7, 2, 8);
  expect_one_finding(verify(inputs.operation(weights), multiply(inputs, GetParam()).view()), {7, 2},
                     FindingKind::kOperandChanged);
}

}  // namespace
}  // namespace matcheck::test
