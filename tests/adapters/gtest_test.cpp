#include <gtest/gtest-spi.h>

#include <iostream>
#include <sstream>
#include <string>

#include "support/checks.h"

namespace matcheck::test {
namespace {

/// The message that a user sees.
template <class Matcher>
std::string failure_of(const TensorView& c, const Matcher& matcher) {
  testing::TestPartResultArray results;
  {
    const testing::ScopedFakeTestPartResultReporter reporter(&results);
    EXPECT_THAT(c, matcher);
  }
  return results.size() == 0 ? "" : results.GetTestPartResult(0).message();
}

class Matchers : public testing::Test {
 protected:
  Random random{39};
  Inputs inputs = make_inputs(DType::kBF16, {20, 48, 2048}, Data::kNormal, random);
  Tensor c = multiply(inputs, DType::kBF16);
};

TEST_F(Matchers, IsResultOfExplainsAFailureWithItsDiagnosis) {
  EXPECT_THAT(c.view(), IsResultOf(inputs.operation()));
  Inputs misread = inputs;
  ASSERT_THAT(fault::fill(misread.a.writable(), {{0, 32}, {20, 16}}, 0), is_ok());
  EXPECT_THAT(
      failure_of(multiply(misread, DType::kBF16).view(), IsResultOf(inputs.operation())),
      has_all("is the result of mm on bf16[20, 48] and bf16[48, 2048]", "Actual: bf16[20, 2048]",
              "element [0, ", "only the first 32 of 48 terms", "####"));
  EXPECT_THAT(failure_of(c.transposed(), IsResultOf(inputs.operation())),
              has_all("error: mm: output"));
}

TEST_F(Matchers, TheExplanationStartsWithTheCause) {
  ASSERT_THAT(fault::scale(c.writable(), fault::all_of(c.view()), 2), is_ok());
  testing::StringMatchResultListener listener;
  EXPECT_FALSE(ExplainMatchResult(IsResultOf(inputs.operation()), c.view(), &listener));
  const Diagnosis diagnosis =
      diagnose(verify(inputs.operation(), c.view()), inputs.operation(), c.view());
  EXPECT_EQ(diagnosis.cause, Cause::kUniformScale);
  EXPECT_THAT(listener.str(), testing::StartsWith(to_string(diagnosis)));
}

TEST_F(Matchers, IsResultOfWarnsOfOperandsThatHideATransposition) {
  const auto warning_of = [&](const MatchOptions& options) {
    const Tensor product = multiply(inputs, DType::kBF16);
    std::ostringstream written;
    std::streambuf* const original = std::cerr.rdbuf(written.rdbuf());
    EXPECT_THAT(product.view(), IsResultOf(inputs.operation(), options));
    std::cerr.rdbuf(original);
    return written.str();
  };
  EXPECT_EQ(warning_of({}), "");
  inputs.b.fill([](Index, Index) { return 1; });
  EXPECT_THAT(warning_of({}), has_all("warning: mm: b is constant", "to show a transposition"));
  EXPECT_EQ(warning_of({.warns = false}), "");
}

TEST_F(Matchers, IsResultOfIsExhaustiveUnlessToldOtherwise) {
  c.add(7, 7, 0.02 * c.rms());
  const auto with = [&](const MatchOptions& options) {
    return IsResultOf(inputs.operation(), options);
  };
  EXPECT_THAT(c.view(), testing::Not(with({})));
  EXPECT_THAT(c.view(), testing::Not(with({.arithmetic = Arithmetic::tensor_core()})));
  EXPECT_THAT(c.view(), with({.depth = Depth::kScreen}));
}

TEST_F(Matchers, AnInconclusiveCheckDoesNotMatch) {
  inputs.a.set(0, 0, kNan);
  EXPECT_THAT(failure_of(c.view(), IsResultOf(inputs.operation())), has_all("inconclusive"));
}

TEST_F(Matchers, IsCloseToShowsTheWorstElement) {
  Tensor output = c;
  EXPECT_THAT(output.writable(), IsCloseTo(c.view()));
  output.set(3, 9, 1000);
  EXPECT_THAT(failure_of(output.view(), IsCloseTo(c.view())),
              has_all("close to the reference", "[3, 9]: got 1000"));
  EXPECT_THAT(output.view(), IsCloseTo(c.view(), {.tol = 2}));
  EXPECT_THAT(failure_of(c.view(), IsCloseTo(c.view(), {.tol = kNan})), has_all("tol is nan"));
}

}  // namespace
}  // namespace matcheck::test
