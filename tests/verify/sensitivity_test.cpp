// What a check catches.

#include "support/sensitivity.h"

#include "support/checks.h"

namespace matcheck::test {
namespace {

class Sensitivity : public testing::TestWithParam<DType> {};

TEST_P(Sensitivity, PromisedErrorsAreCaught) {
  SensitivityTrial trial(GetParam(), 16);
  for (const int groups : {8, 64}) {
    EXPECT_GE(trial.count_caught(groups, promised_sensitivity(GetParam(), groups), 200), 198);
  }
  // For f32 the limit is set by the worst order of an element's terms, which normal data lack.
  const double stated = trial.stated_sensitivity(8);
  EXPECT_LT(stated, GetParam() == DType::kF32 ? 0.025 : 1.5 * promised_sensitivity(GetParam(), 8));
  EXPECT_EQ(trial.count_caught(8, 1.05 * stated, 50), 50);
}

INSTANTIATE_TEST_SUITE_P(FullSize, Sensitivity,
                         testing::Values(DType::kF32, DType::kBF16, DType::kF16),
                         testing::PrintToStringParamName());

// Constant data is noisier than the model, but only a row that does not clear gets that measured.
TEST(StatedSensitivityOfOneRow, HoldsWhereAnErrorAloneLeadsToSampling) {
  Random random(base_seed() + 15);
  for (Index k = 8; k < 200; ++k) {
    const Inputs inputs = make_inputs(DType::kF32, {1, k, 200}, Data::kConstant, random);
    const Operation operation = inputs.operation(*prepare_mm(inputs.b.view()));
    Tensor c = multiply(inputs, DType::kF32);
    c.add(0, random.below(200), 1.2 * verify(operation, c.view()).detectable_error);
    EXPECT_THAT(verify(operation, c.view()), fails()) << k;
  }
}

}  // namespace
}  // namespace matcheck::test
