// What the operations beyond a plain product offer besides `verify`.

#include <algorithm>

#include "support/checks.h"
#include "support/quantized.h"

namespace matcheck::test {
namespace {

class Composite : public testing::Test {
 protected:
  Random random{base_seed() + 640};
  Inputs inputs = make_inputs(DType::kF32, {12, 48, 80}, Data::kNormal, random);
  Tensor c = multiply(inputs, DType::kF32);
  std::vector<std::int64_t> ends = {12};
  TensorView experts = inputs.b.reshaped({1, 48, 80});
  Operation grouped = grouped_mm(inputs.a.view(), experts, view_of(ends));
  Context context;
};

TEST_F(Composite, TheMatcherTakesEachAndAQuantisedOutput) {
  EXPECT_THAT(c.view(), IsResultOf(grouped));
  const Operation rectified = activated(grouped, Activation::kRelu);
  EXPECT_THAT(c.view(), testing::Not(IsResultOf(rectified)));
  c.fill([&](Index i, Index j) { return std::max(c.get(i, j), 0.0); });
  EXPECT_THAT(c.view(), IsResultOf(rectified));
  Quantized codes(c, all_schemes().front(), /*headroom=*/1.1);
  EXPECT_THAT(codes.view(), IsResultOf(rectified));
  codes.set(3, 4, c.get(3, 4) + 5);
  testing::StringMatchResultListener said;
  EXPECT_FALSE(testing::ExplainMatchResult(IsResultOf(rectified), codes.view(), &said));
  EXPECT_THAT(said.str(), has_all("grouped_mm", "[3, 4]"));
}

TEST_F(Composite, AMonitorLendsItsPreparedWeights) {
  Monitor monitor;
  const Layer layer = *monitor.add_mm("experts", experts, context);
  const Layer weightless = *monitor.add("unprepared");
  EXPECT_THAT(monitor.check(layer, grouped, c.view(), context).report, passes());
  inputs.b.add(5, 3, 9);
  c = multiply(inputs, DType::kF32);
  EXPECT_THAT(monitor.check(weightless, grouped, c.view(), context).report, passes());
  const Inspection seen = monitor.check(layer, grouped, c.view(), context);
  expect_one_finding(seen.report, {0, 5, 3}, FindingKind::kOperandChanged);
  EXPECT_EQ(seen.triage.culprit, Culprit::kWeights);
}

TEST_F(Composite, WhatTakesOnlyPlainProductsSaysSo) {
  const auto is_unsupported = is_refused(StatusCode::kUnsupported, "grouped_mm");
  EXPECT_THAT(expect(grouped).status(), is_unsupported);
  EXPECT_THAT(output_shape(grouped, ArgRules::kExecuTorch).status(), is_unsupported);
  c.add(3, 4, 9);
  EXPECT_THAT(diagnose(verify(grouped, c.view()), grouped, c.view()).status, is_unsupported);
}

TEST_F(Composite, APassAllocatesNothingOnceTheContextIsWarm) {
  CountingAllocator counter;
  Context counted({.allocator = counter.allocator()});
  const Tensor ones = Tensor(DType::kF32, 1, 80).fill_with(1);
  const Operation operation = scaled(grouped, ones.view());
  EXPECT_THAT(verify(operation, c.view(), {}, counted), passes());
  counter.allowed = counter.requests;
  EXPECT_THAT(verify(operation, c.view(), {}, counted), passes());
}

}  // namespace
}  // namespace matcheck::test
