#include <string>
#include <utility>

#include "support/attention_case.h"
#include "support/checks.h"

namespace matcheck::test {
namespace {

class AttentionCauses : public testing::TestWithParam<DType> {
 protected:
  Diagnosis of(const Tensor& output) {
    const TensorView heads = AttentionCase::heads_of(output, asked.heads);
    const Report report = verify(asked.operation(), heads);
    EXPECT_THAT(report, fails());
    return diagnose(report, asked.operation(), heads);
  }
  Diagnosis of(const AttentionCase& done) { return of(done.attend(GetParam(), DType::kF32)); }

  Random random{base_seed() + 81};
  AttentionCase asked{GetParam(), {.queries = 5, .keys = 6, .width = 16}, random};
};
INSTANTIATE_TEST_SUITE_P(Types, AttentionCauses, testing::Values(DType::kF32, DType::kBF16),
                         [](const auto& test) { return std::string(name_of(test.param)); });

TEST_P(AttentionCauses, AMisalignedMask) {
  asked.options = {.is_causal = true, .causal_align = CausalAlign::kBottomRight};
  AttentionCase done = asked;
  done.options.causal_align = CausalAlign::kTopLeft;
  const Diagnosis diagnosis = of(done);
  EXPECT_EQ(diagnosis.cause, Cause::kMisalignedMask);
  EXPECT_THAT(to_string(diagnosis),
              testing::StartsWith(
                  "cause: a misaligned mask: it starts at the top left, not the bottom right\n"));
}

TEST_P(AttentionCauses, LeadTheExplanationOfAFailedAssertion) {
  AttentionCase done = asked;
  done.options.scale = 1;
  const Tensor output = done.attend(GetParam(), DType::kF32);
  testing::StringMatchResultListener listener;
  EXPECT_FALSE(ExplainMatchResult(IsResultOf(asked.operation()),
                                  AttentionCase::heads_of(output, asked.heads), &listener));
  EXPECT_THAT(listener.str(), testing::StartsWith("cause: a wrong scale"));
}

TEST_P(AttentionCauses, AWindowOrAPaddingMaskThatIsOffByOne) {
  asked.options = {.is_causal = true, .window = std::pair(1, -1)};
  AttentionCase done = asked;
  done.options.window = std::pair(2, -1);
  EXPECT_THAT(to_string(of(done)), has_all("a shifted mask", "keys begin 1 key too early"));

  const auto padding = [](Index keys) {
    return Tensor(DType::kF32, 1, 6).fill([&](Index, Index key) {
      return key < keys ? 0 : -kInfinity;
    });
  };
  asked.options = done.options = {};
  asked.mask = padding(3);
  done.mask = padding(4);
  EXPECT_THAT(to_string(of(done)), has_all("a shifted mask", "1 key too late"));
}

TEST_P(AttentionCauses, AWrongScale) {
  asked.sinks = normal_tensor(DType::kF32, 1, 4, random);
  for (const double scale : {1.0, 1.0 / 16, 0.3}) {
    AttentionCase done = asked;
    done.options.scale = scale;
    const Diagnosis diagnosis = of(done);
    EXPECT_EQ(diagnosis.cause, Cause::kWrongScale);
    EXPECT_NEAR(diagnosis.scale, scale, scale / 50);
  }
}

TEST_P(AttentionCauses, WrongHeadGrouping) {
  AttentionCase done = asked;
  done.key_heads = 4;
  for (Tensor* const x : {&done.key, &done.value}) {
    *x = Tensor(x->dtype(), 24, x->columns()).fill([&](Index i, Index j) {
      return x->get(i % 12, j);
    });
  }
  const Diagnosis diagnosis = of(done);
  EXPECT_THAT(to_string(diagnosis), has_all("read key and value head h mod 2, not h / 2"));
  EXPECT_EQ(diagnosis.first, (Shape{1, 0, 0}));
  EXPECT_EQ(diagnosis.last, (Shape{2, 4, 11}));
}

TEST_P(AttentionCauses, OneWrongElementHasAPlaceAndNoCause) {
  Tensor output = asked.attend(GetParam());
  output.add(7, 3, 0.5);
  const Diagnosis diagnosis = of(output);
  EXPECT_EQ(diagnosis.cause, Cause::kUnknown);
  EXPECT_EQ(diagnosis.place, matcheck::Place::kSingleElement);
  EXPECT_EQ(diagnosis.first, (Shape{1, 2, 3}));
}

}  // namespace
}  // namespace matcheck::test
