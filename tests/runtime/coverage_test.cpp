#include <vector>

#include "matcheck/runtime/detail/monitor_access.h"
#include "support/checks.h"

namespace matcheck::test {
namespace {

using detail::MonitorAccess;

class Coverage : public testing::Test {
 protected:
  static constexpr double kWork = 8 * 96 * 80;

  Random random{base_seed() + 610};
  Inputs inputs = make_inputs(DType::kF32, {8, 96, 80}, Data::kNormal, random);
  Tensor y = multiply(inputs, DType::kF32);
  Context context;
};

TEST_F(Coverage, MultiplyAddsAreHalfOfPyTorchsFlops) {
  const auto of = [](const Shape& shape) { return view(nullptr, DType::kF32, shape); };
  using detail::multiply_adds;
  EXPECT_EQ(multiply_adds(matmul(of({2, 1, 3, 5}), of({4, 5, 7})), {2, 4, 3, 7}), 840);
  EXPECT_EQ(multiply_adds(matmul(of({5}), of({5})), {}), 5);
  EXPECT_EQ(multiply_adds(grouped_mm(of({6, 5}), of({3, 5, 7}), of({3})), {6, 7}), 210);
  EXPECT_EQ(
      multiply_adds(attention(of({2, 4, 3, 8}), of({2, 1, 5, 8}), of({2, 1, 5, 6})), {2, 4, 3, 6}),
      2 * 4 * 3 * 5 * (8 + 6));
  EXPECT_EQ(multiply_adds(convolution(of({2, 4, 9}), of({6, 2, 3}), {}, {.groups = 2}), {2, 6, 7}),
            504);
  EXPECT_EQ(multiply_adds(convolution(of({2, 4, 9}), of({4, 5, 3}), {}, {.transposed = true}),
                          {2, 5, 11}),
            1080);
  EXPECT_EQ(multiply_adds(mm(of({-1, -1}), of({})), {-1, 2}), 0);
}

TEST_F(Coverage, CountsSkippedCallsAndWorkWithoutACheck) {
  double time = 0;
  Monitor monitor({.rate = 0.5, .clock = [&] { return ++time; }});
  EXPECT_EQ(monitor.totals().coverage, 0);
  const Layer layer = *monitor.add_mm("layer", inputs.b.view(), context);
  for (int call = 0; call < 2; ++call) {
    monitor.check(layer, inputs.a.view(), y.view(), context);
    monitor.check(layer, inputs.operation(), y.view(), context);
    monitor.enqueue(layer, inputs.a.view(), y.view(), context);
  }
  EXPECT_EQ(monitor.totals().coverage, 1);
  monitor.count_work(*monitor.add("scan"), kWork, "no check for scans");
  monitor.count_work(monitor.find("scan"), kWork, "no check for FFTs");
  const MonitorTotals totals = monitor.totals();
  EXPECT_THAT((std::vector{totals.checked, totals.skipped, totals.failed, totals.errors}),
              testing::ElementsAre(4, 2, 0, 0));
  EXPECT_EQ(totals.multiply_adds, 8 * kWork);
  EXPECT_EQ(totals.coverage, 0.75);
  // A tick for the preparation, and one for each check.
  EXPECT_EQ(totals.seconds, 5);
  EXPECT_EQ(monitor.counters()[1].unchecked_reason, "no check for FFTs");

  monitor.count_work(monitor.find("scan"), kNan);
  EXPECT_THAT(monitor.counters()[1].last_error, has_all("multiply_adds is nan"));
  EXPECT_EQ(monitor.totals().coverage, 0.75);
}

TEST_F(Coverage, ErrorsLowerItAtAnyRateAndDoubtsDoNot) {
  Monitor monitor;
  const Layer layer = *monitor.add_mm("layer", inputs.b.view(), context);
  inputs.a.set(0, 0, kNan);
  monitor.check(layer, inputs.a.view(), y.view(), context);
  EXPECT_THAT(monitor.counters()[0].inconclusive_reason, has_all("NaN"));
  EXPECT_EQ(monitor.totals().coverage, 1);
  monitor.check(layer, inputs.a.view(), view(nullptr, DType::kF32, {8, 80}), context);
  EXPECT_EQ(monitor.counters()[0].unchecked_multiply_adds, kWork);

  Monitor sampling({.rate = 0.1});
  const Layer weightless = *sampling.add("weightless");
  for (int call = 0; call < 20; ++call)
    sampling.check(weightless, inputs.a.view(), y.view(), context);
  EXPECT_EQ(sampling.totals().unchecked_multiply_adds, 20 * kWork);
}

TEST_F(Coverage, IntegrationsTakeTheStepsOneByOne) {
  Monitor monitor({.rate = 0, .checks_after_failure = 0});
  const Layer layer = *monitor.add("layer");
  EXPECT_THAT(MonitorAccess::configure(monitor, layer, {.groups = 3}), is_invalid("groups"));
  EXPECT_THAT(MonitorAccess::configure(monitor, layer, {.row_share = 0.25, .groups = 2}), is_ok());
  const Tensor other = normal_tensor(DType::kF32, 96, 80, random);
  ASSERT_TRUE(monitor.add_mm("layer", other.view(), context));
  EXPECT_FALSE(MonitorAccess::takes_call(monitor, layer));
  MonitorAccess::skip(monitor, layer, 4);
  const auto check = [&](bool uses_layer_weights) {
    return MonitorAccess::check_taken(monitor, layer, inputs.operation(), y.view(),
                                      Arithmetic::tf32(), uses_layer_weights, context)
        .report;
  };
  EXPECT_THAT(check(false), passes());
  const Report wrong = check(true);
  EXPECT_THAT(wrong, fails());
  EXPECT_EQ(wrong.groups, 2);
  EXPECT_EQ(wrong.checked_share, 0.25);
  EXPECT_EQ(wrong.arithmetic, Arithmetic::tf32());
  EXPECT_EQ(monitor.totals().skipped, 5);
  EXPECT_EQ(monitor.totals().multiply_adds, 0);

  Monitor strict({.verify = {.arithmetic = Arithmetic(), .groups = 16}});
  const Layer own = *strict.add_mm("layer", inputs.b.view(), context);
  EXPECT_EQ(MonitorAccess::enqueue_taken(strict, own, inputs.a.view(), y.view(), Arithmetic::tf32(),
                                         context)
                .report.arithmetic,
            Arithmetic());
  EXPECT_EQ(MonitorAccess::groups_for(strict, 576, DType::kF32), 16);
  EXPECT_EQ(MonitorAccess::groups_for(monitor, 576, DType::kF32), 1);
  EXPECT_EQ(MonitorAccess::groups_for(monitor, 576, DType::kBF16), 8);
}

}  // namespace
}  // namespace matcheck::test
