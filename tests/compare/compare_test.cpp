// `compare` against the relative-L2 rule written plainly, and its reports and errors.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <string>
#include <vector>

#include "support/checks.h"

namespace matcheck::test {
namespace {

struct PlainRule {
  PlainRule(const Tensor& output, const Tensor& reference, double row_floor) {
    std::vector<long double> errors;
    std::vector<long double> norms;
    long double error_squares = 0;
    long double squares = 0;
    long double mean = 0;
    for (Index i = 0; i < output.rows(); ++i) {
      long double row_errors = 0;
      long double row_squares = 0;
      for (Index j = 0; j < output.columns(); ++j) {
        const long double expected = reference.get(i, j);
        const long double error = output.get(i, j) - expected;
        row_errors += error * error;
        row_squares += expected * expected;
        differing += error != 0 ? 1 : 0;
        largest = std::max(largest, static_cast<double>(std::abs(error)));
      }
      errors.push_back(std::sqrt(row_errors));
      norms.push_back(std::sqrt(row_squares));
      error_squares += row_errors;
      squares += row_squares;
      mean += norms.back() / static_cast<long double>(output.rows());
    }
    overall = static_cast<double>(std::sqrt(error_squares) / std::max(std::sqrt(squares), 1e-12L));
    for (std::size_t i = 0; i < errors.size(); ++i) {
      rows.push_back(
          static_cast<double>(errors[i] / std::max({norms[i], row_floor * mean, 1e-12L})));
    }
    worst_row = *std::max_element(rows.begin(), rows.end());
  }

  double overall;
  double worst_row;
  std::vector<double> rows;
  double largest = 0;
  Index differing = 0;
};

class Compare : public OnBothBackends {
 protected:
  void expect_plain_rule(const Tensor& output, const Tensor& reference, CompareOptions options) {
    const PlainRule rule(output, reference, options.row_floor);
    const CompareReport report = compare(output.view(), reference.view(), options, context);
    SCOPED_TRACE(report);
    EXPECT_NEAR(report.relative_error, rule.overall, 1e-5 * rule.overall);
    EXPECT_NEAR(report.worst_row_error, rule.worst_row, 1e-5 * rule.worst_row);
    EXPECT_GE(rule.rows.at(static_cast<std::size_t>(report.worst_row[0])), 0.9999 * rule.worst_row);
    EXPECT_EQ(report.differing_elements, rule.differing);
    EXPECT_EQ(report.mismatch, rule.overall > *options.tol ? Mismatch::kOverall
                               : rule.worst_row > options.row_factor * *options.tol
                                   ? Mismatch::kRow
                                   : Mismatch::kNone);
    ASSERT_EQ(report.worst_element.has_value(), rule.differing > 0);
    if (rule.differing == 0) return;

    const auto& [index, got, expected] = *report.worst_element;
    EXPECT_EQ(got.real, output.get(index[0], index[1]));
    EXPECT_EQ(expected.real, reference.get(index[0], index[1]));
    if (report.mismatch == Mismatch::kRow) {
      EXPECT_EQ(index[0], report.worst_row[0]);
    } else {
      EXPECT_NEAR(std::abs(got.real - expected.real), rule.largest, 1e-6 * rule.largest);
    }
    options.tol = report.smallest_tol;
    EXPECT_THAT(compare(output.view(), reference.view(), options, context), passes());
    options.tol = std::nextafter(report.smallest_tol, 0);
    EXPECT_THAT(compare(output.view(), reference.view(), options, context), fails());
  }
};
MATCHECK_RUN_ON_BOTH_BACKENDS(Compare);

TEST_P(Compare, AgreesWithThePlainRuleOnOrdinaryData) {
  constexpr std::array<Index, 10> kExtents = {1, 2, 3, 7, 15, 16, 17, 33, 64, 130};
  std::array<int, 2> verdicts = {};
  for (int trial = 0; trial < 400 && !HasFailure(); ++trial) {
    const DType dtype = random.pick({DType::kF64, DType::kF32, DType::kF32, DType::kF16,
                                     DType::kBF16, DType::kF8E4M3FN, DType::kF8E5M2});
    const Index rows = random.pick(kExtents);
    const Index columns =
        random.one_in(15) ? 4096 * (1 + random.below(3)) + random.below(2) : random.pick(kExtents);
    const Layout layout = random.pick(kAllLayouts);
    Tensor reference(dtype, columns > 130 ? 1 + rows % 5 : rows, columns, layout);
    reference.fill(
        [&](Index i, Index) { return (1 + std::abs(random.normal())) * (i % 5 == 3 ? 0.03 : 1); });
    Tensor output =
        reference.converted(dtype, random.one_in(2) ? layout : random.pick(kAllLayouts));
    const double noise = random.pick({0.0, 1e-3, 1e-2});
    const Index bad_row = random.below(2 * rows);
    output.fill([&](Index i, Index j) {
      return reference.get(i, j) + random.normal() * noise * (i == bad_row ? 20 : 1);
    });
    const CompareOptions options = {.tol = random.pick({1.1e-3, 1.1e-2, 5.1e-2}),
                                    .row_factor = random.pick({5.0, 5.0, 1.5}),
                                    .row_floor = random.pick({0.1, 0.1, 0.0, 1.0})};
    expect_plain_rule(output, reference, options);
    ++verdicts.at(compare(output.view(), reference.view(), options).ok() ? 1 : 0);
  }
  EXPECT_THAT(verdicts, testing::Each(testing::Gt(50)));
}

TEST_P(Compare, FindsTheWorstOfManyRowsInBoundedMemory) {
  // Errors grow while relative errors shrink, so no row can be ruled out before the floor is known.
  Tensor reference(DType::kF64, 100'000, 1);
  reference.fill([](Index i, Index) { return i + 1; });
  Tensor output = reference;
  output.fill([](Index i, Index) { return static_cast<double>(i + 1) + std::sqrt(i + 1) / 100; });
  expect_plain_rule(output, reference, {.tol = 1e-3});
  output.fill([&](Index i, Index) { return reference.get(i, 0) + random.normal(); });
  expect_plain_rule(output, reference, {.tol = 1e-3});
  EXPECT_LT(context.scratch_bytes(), 1 << 20);
}

TEST_P(Compare, NamesARowAndAnElementByAllTheirAxes) {
  const Tensor reference = Tensor(DType::kF32, Index{2} * 3 * 40, 5).fill_with(1);
  Tensor output = reference;
  output.set(1 * 120 + 2 * 40 + 17, 3, 1.25);
  for (const bool is_permuted : {false, true}) {
    const Shape shape = is_permuted ? Shape{40, 2, 1, 3, 5} : Shape{2, 3, 40, 5};
    const Shape strides = is_permuted ? Shape{5, 600, 77, 200, 1} : Shape{};
    const CompareReport report =
        compare(output.reshaped(shape, strides), reference.reshaped(shape, strides), {.tol = 1e-2},
                context);
    EXPECT_EQ(report.mismatch, Mismatch::kRow);
    EXPECT_EQ(report.worst_row, (is_permuted ? Shape{17, 1, 0, 2} : Shape{1, 2, 17}));
    EXPECT_EQ(report.worst_element->index,
              (is_permuted ? Shape{17, 1, 0, 2, 3} : Shape{1, 2, 17, 3}));
  }
}

TEST(CompareReports, GiveTheCountTheWorstIndexAndBothValues) {
  const std::vector<float> reference = {3, 4, 0, 0, 5, 12};
  const std::vector<float> output = {3, 4.5, 0, 0, 5, 14};
  EXPECT_EQ(to_string(compare(view(output.data(), {3, 2}), view(reference.data(), {3, 2}),
                              {.tol = 0.01})),
            "fail: compare f32[3, 2]: the relative error exceeds tol 0.01\n"
            "  relative error 0.148, worst row [2] 0.154; the smallest tol that passes is 0.149\n"
            "  2 of 6 elements differ; the worst is [2, 1]: got 14, expected 12");
  EXPECT_EQ(to_string(compare(view_of(output), view_of(output))),
            "pass: compare f32[6]: equal to the reference");
  EXPECT_THAT(CompareReport(), has_verdict(Verdict::kError));
}

TEST(CompareReports, AnotherShapeOrDTypeIsAWrongOutput) {
  const Tensor x = Tensor(DType::kF16, 2, 3).fill_with(1);
  const CompareReport shape = compare(x.view(), x.reshaped({3, 2}));
  EXPECT_THAT(shape, fails());
  EXPECT_THAT(to_string(shape), has_all("f16[2, 3]", "[3, 2]"));
  EXPECT_EQ(compare(x.view(), x.reshaped({6})).mismatch, Mismatch::kShape);
  EXPECT_EQ(compare(x.view(), x.converted(DType::kF32).view()).mismatch, Mismatch::kDType);
  for (const DType other : {DType::kBF16, DType::kF8E5M2, DType::kI32}) {
    EXPECT_EQ(
        compare(x.view(), x.converted(other).view(), {.allow_wider_reference = true}).mismatch,
        Mismatch::kDType);
  }
}

TEST_P(Compare, TheDefaultToleranceAdmitsRoundingAndLittleMore) {
  const Tensor exact = normal_tensor(DType::kF64, 50, 70, random);
  for (const DType dtype : {DType::kF32, DType::kF16, DType::kBF16, DType::kF8E4M3FN}) {
    Tensor output = exact.converted(dtype);
    const CompareOptions wider = {.allow_wider_reference = true};
    EXPECT_THAT(compare(output.view(), exact.view(), wider, context), passes());
    ASSERT_THAT(fault::scale(output.writable(), fault::all_of(output.view()),
                             1 + 2 * default_tolerance(dtype)),
                is_ok());
    EXPECT_THAT(compare(output.view(), exact.view(), wider, context), fails());
  }
  const Inputs inputs = make_inputs(DType::kF32, {4, 16384, 16}, Data::kNormal, random);
  const Tensor c = multiply_with_openblas(inputs, DType::kF32);
  EXPECT_THAT(multiply(inputs, DType::kF32).view(), IsCloseTo(c.view()));
  EXPECT_THAT(multiply(rounded_to_tf32(inputs), DType::kF32).view(),
              testing::Not(IsCloseTo(c.view())));
}

TEST_P(Compare, FailsOneElementThatIsAQuarterOfTheRmsOff) {
  const Tensor plain = normal_tensor(DType::kBF16, 8, 4096, random);
  for (const double scale : {1e-30, 1.0, 1e30}) {
    Tensor reference = plain;
    reference.fill([&](Index i, Index j) { return plain.get(i, j) * scale; });
    Tensor output = reference;
    output.add(5, 77, 0.25 * scale);
    const CompareReport report = compare(output.view(), reference.view(), {}, context);
    EXPECT_EQ(report.mismatch, Mismatch::kElement);
    EXPECT_EQ(report.worst_element->index, (Shape{5, 77}));
    EXPECT_NEAR(*report.allowed_element_error / scale, 0.12, 0.02);
    EXPECT_THAT(to_string(report), has_all("an element is far off", "[5, 77]"));
    const CompareOptions with_tol = {.tol = default_tolerance(DType::kBF16)};
    EXPECT_THAT(compare(output.view(), reference.view(), with_tol, context), passes());
  }
}

TEST_P(Compare, AHugeRowHidesAFarElementUnlessTheScaleIsTheMedian) {
  Tensor reference = normal_tensor(DType::kBF16, 40, 1024, random);
  reference.set(0, 9, 1e5);
  Tensor output = reference;
  output.add(0, 9, 512);  // One last place.
  const CompareOptions median = {.row_scale = RowScale::kMedian};
  EXPECT_THAT(compare(output.view(), reference.view(), median, context), passes());
  output.add(5, 77, 0.25);
  EXPECT_THAT(compare(output.view(), reference.view(), {}, context), passes());
  const CompareReport report = compare(output.view(), reference.view(), median, context);
  EXPECT_THAT(report, fails());
  EXPECT_EQ(report.worst_element->index, (Shape{5, 77}));
}

TEST_P(Compare, AnOutlierColumnThatCancelsInOneRowIsNotFarOff) {
  Tensor reference = normal_tensor(DType::kBF16, 16, 4096, random);
  for (Index row = 1; row < 16; ++row) reference.set(row, 9, 100);
  Tensor output = reference;
  output.add(0, 9, 0.5);  // A last place of 100.
  EXPECT_THAT(compare(output.view(), reference.view(), {}, context), passes());
}

TEST_P(Compare, TheBiasTellsCuttingFromRounding) {
  const Tensor exact = normal_tensor(DType::kF32, 64, 512, random);
  const Tensor rounded = exact.converted(DType::kBF16);
  Tensor cut = rounded;
  cut.fill([&](Index i, Index j) { return round_to(exact.get(i, j), DType::kBF16, 8, true); });
  const CompareReport unbounded = compare(cut.view(), rounded.view(), {}, context);
  EXPECT_THAT(unbounded, passes());
  EXPECT_NEAR(unbounded.bias_ulps, 0.5, 0.02);
  EXPECT_THAT(to_string(unbounded), has_all("toward zero, as if results were cut"));

  const CompareOptions bounded = {.allow_wider_reference = true, .max_bias_ulps = 0.1};
  EXPECT_EQ(compare(cut.view(), exact.view(), bounded, context).mismatch, Mismatch::kBias);
  const CompareReport away = compare(rounded.view(), cut.view(), bounded, context);
  EXPECT_EQ(away.mismatch, Mismatch::kBias);
  EXPECT_NEAR(away.bias_ulps, -0.5, 0.02);
  const CompareReport fair = compare(rounded.view(), exact.view(), bounded, context);
  EXPECT_THAT(fair, passes());
  EXPECT_NEAR(fair.bias_ulps, 0, 0.01);
}

TEST_P(Compare, NoiseIsNeverCalledABias) {
  for (int trial = 0; trial < 300; ++trial) {
    const Tensor reference = normal_tensor(DType::kF32, 1, 1 + random.below(400), random);
    const double noise = random.pick({1e-7, 1e-6, 1e-5});
    Tensor output = reference;
    output.fill([&](Index i, Index j) { return reference.get(i, j) + noise * random.normal(); });
    ASSERT_THAT(to_string(compare(output.view(), reference.view(), {}, context)),
                testing::Not(has_all("bias")));
  }
}

TEST(CompareErrors, BadOptionsAndViewsNeverPass) {
  const std::vector<float> x = {1, 2};
  const auto with = [&](const CompareOptions& options) {
    return compare(view_of(x), view_of(x), options);
  };
  for (const double bad : {kNan, -1e-9, kInfinity, -kInfinity}) {
    EXPECT_THAT(with({.tol = bad}), errs(is_invalid("compare: tol is")));
    EXPECT_THAT(with({.rtol = bad}), errs(is_invalid("rtol is")));
    EXPECT_THAT(with({.atol = bad}), errs(is_invalid("atol is")));
    EXPECT_THAT(with({.row_factor = bad}), errs(is_invalid("row_factor is")));
    EXPECT_THAT(with({.max_bias_ulps = bad}), errs(is_invalid("max_bias_ulps is")));
    EXPECT_THAT(with({.row_floor = bad}), errs(is_invalid("row_floor is")));
  }
  EXPECT_THAT(with({.row_factor = 0}), errs(is_invalid("row_factor is 0")));
  EXPECT_THAT(with({.mask_value = kNan}), errs(is_invalid("mask_value")));
  EXPECT_THAT(compare(view(nullptr, DType::kF32, {2}), view_of(x)),
              errs(is_invalid("output", "null")));
  EXPECT_THAT(compare(view_of(x), view(x.data(), {-2})), errs(is_invalid("reference", "negative")));
  EXPECT_THAT(compare(view_of(x), view(x.data(), {2}, {}, {DeviceKind::kCuda})),
              errs(is_invalid("cuda:0")));
  EXPECT_THAT(relative_l2(view_of(x), view(x.data(), {1})).status(),
              is_invalid("relative_l2", "f32[1]"));

  CountingAllocator none = {.allowed = 0};
  Context context({.allocator = none.allocator()});
  EXPECT_THAT(compare(view_of(x), view_of(x), {}, context),
              errs(is_refused(StatusCode::kOutOfMemory, "compare")));
}

TEST(CompareThreads, ChangeNothingAndAReusedContextAllocatesNothing) {
  const auto backwards = [](std::int64_t count, Task task) {
    while (count-- > 0) task(count);
  };
  Random random(32);
  const Tensor output = normal_tensor(DType::kF32, 300, 5000, random);
  const Tensor reference = normal_tensor(DType::kF32, 300, 5000, random);
  CountingAllocator memory = {.allowed = 1};
  Context context({.parallel_for = backwards, .allocator = memory.allocator()});
  for (const Shape& shape : {Shape{300, 5000}, Shape{1'500'000}}) {
    const CompareReport serial = compare(output.reshaped(shape), reference.reshaped(shape));
    const CompareReport shuffled =
        compare(output.reshaped(shape), reference.reshaped(shape), {}, context);
    EXPECT_EQ(to_string(shuffled), to_string(serial));
    EXPECT_EQ(shuffled.relative_error, serial.relative_error);
    EXPECT_EQ(*asum(output.reshaped(shape), context), *asum(output.reshaped(shape)));
  }
}

}  // namespace
}  // namespace matcheck::test
