#include <array>
#include <cmath>
#include <limits>
#include <thread>
#include <vector>

#include "matcheck/runtime/monitor.h"
#include "support/attention_case.h"
#include "support/checks.h"

namespace matcheck::test {
namespace {

class AttentionCheck : public OnBothBackends {
 protected:
  static constexpr double kInf = std::numeric_limits<double>::infinity();
  static constexpr double kNotANumber = std::numeric_limits<double>::quiet_NaN();

  Report check(const AttentionCase& inputs, const Tensor& output,
               const VerifyOptions& options = {}) {
    return verify(inputs.operation(), AttentionCase::heads_of(output, inputs.heads), options,
                  context);
  }
  /// Adds `hidden` to the keys from `first` on.
  static Tensor padding(Index keys, Index first, double hidden) {
    return Tensor(DType::kF32, 1, keys).fill([&](Index, Index key) {
      return key < first ? 0 : hidden;
    });
  }
};
MATCHECK_RUN_ON_BOTH_BACKENDS(AttentionCheck);

TEST_P(AttentionCheck, FindsOneWrongElementInAnyDtypeAndLayout) {
  const std::array<AttentionOptions, 4> variants = {{
      {},
      {.is_causal = true, .scale = -0.3, .softcap = 2},
      {.is_causal = true, .causal_align = CausalAlign::kBottomRight, .window = std::pair(30, -1)},
      {.window = std::pair(std::numeric_limits<Index>::max(), Index{2})},
  }};
  for (const DType dtype : {DType::kF64, DType::kF32, DType::kF16, DType::kBF16}) {
    for (const Layout layout : {Layout::kRowMajor, Layout::kColumnMajor, Layout::kPaddedUnaligned,
                                Layout::kReversedSparse}) {
      AttentionCase inputs(dtype, {}, random, layout);
      if (layout != Layout::kRowMajor) inputs.mask = normal_tensor(dtype, 9, 70, random, 1, layout);
      if (layout == Layout::kColumnMajor) inputs.sinks = normal_tensor(dtype, 1, 4, random, 3);
      for (const AttentionOptions& options : variants) {
        inputs.options = options;
        Tensor output = inputs.attend(dtype, dtype == DType::kF64 ? dtype : DType::kF32)
                            .converted(dtype, layout);
        const Report report = check(inputs, output);
        ASSERT_THAT(report, passes());
        EXPECT_LT(report.detectable_error, dtype == DType::kBF16 ? 0.1 : 0.02);
        output.add(2 * 9 + 7, 11, 1.5 * report.detectable_error);
        expect_one_finding(check(inputs, output), {2, 7, 11});
      }
    }
  }
}

TEST_P(AttentionCheck, TheReportDescribesTheCheck) {
  const AttentionCase inputs(DType::kF32, {}, random);
  const Tensor output = inputs.attend(DType::kF32);
  const Report report = check(inputs, output);
  EXPECT_EQ(report.operation, OperationKind::kAttention);
  EXPECT_EQ(report.shape, (Shape{4, 9, 12}));
  EXPECT_NEAR(report.output_rms, output.rms(), 1e-12);
  EXPECT_THAT(report.detectable_error / report.output_rms,
              testing::AllOf(testing::Gt(1e-6), testing::Lt(1e-3)));
  EXPECT_THAT(report.margin, testing::AllOf(testing::Gt(0.5), testing::Lt(1)));
  EXPECT_EQ(report.recomputed_elements, 4 * 9 * 12);
  EXPECT_EQ(report.checked_share, 1);
  EXPECT_GT(check(inputs, output, {.bound = Bound::kWorstCase}).detectable_error,
            report.detectable_error);
}

TEST_P(AttentionCheck, NanAndInfinityInTheOutputFail) {
  AttentionCase inputs(DType::kBF16, {}, random);
  inputs.mask = padding(70, 50, -kInf);
  for (const double value : {kNotANumber, kInf, -kInf}) {
    Tensor output = inputs.attend(DType::kBF16);
    output.set(35, 0, value);
    expect_one_finding(check(inputs, output), {3, 8, 0});
  }
}

TEST_P(AttentionCheck, ARowWithNoVisibleKeyIsZeroOrNan) {
  AttentionCase inputs(DType::kF32, {.queries = 9, .keys = 6}, random);
  inputs.options = {.is_causal = true, .causal_align = CausalAlign::kBottomRight};
  Tensor output = inputs.attend(DType::kF32);
  ASSERT_TRUE(std::isnan(output.get(2, 0)));
  output.set(1, 4, 0);
  EXPECT_THAT(check(inputs, output), passes());
  output.set(2, 4, 1e-20);
  expect_one_finding(check(inputs, output), {0, 2, 4});
}

TEST_P(AttentionCheck, ARowUnderAFiniteMaskIsZeroOrAnyMeanOfTheValues) {
  AttentionCase inputs(DType::kF32, {}, random);
  Tensor output = inputs.attend(DType::kF32);
  for (const double hidden : {-1e9, double{std::numeric_limits<float>::lowest()}}) {
    inputs.mask = padding(70, 0, hidden);
    EXPECT_THAT(check(inputs, output), passes());
    Tensor other = Tensor(output).fill_with(0);
    EXPECT_THAT(check(inputs, other), passes());
    // Only the lowest number can overflow to -inf, and so leave a kernel with no key.
    other.fill_with(kNotANumber);
    EXPECT_EQ(check(inputs, other).verdict,
              hidden == -1e9 ? Verdict::kInconclusive : Verdict::kPass);
    other.fill_with(0).set(0, 1, 100);
    expect_one_finding(check(inputs, other), {0, 0, 1});
  }
}

TEST_P(AttentionCheck, NonFiniteInputsGiveADoubtWhereTheyAreSeen) {
  AttentionCase clean(DType::kF32, {}, random);
  clean.options.is_causal = true;
  clean.mask = padding(70, 70, 0);
  clean.sinks = normal_tensor(DType::kF32, 1, 4, random);
  const Tensor output = clean.attend(DType::kF32);
  for (const double value : {kNotANumber, kInf}) {
    const auto expect_doubt_at = [&](const Shape& index, const auto& spoil) {
      AttentionCase inputs = clean;
      spoil(inputs);
      for (const Tensor& result : {output, inputs.attend(DType::kF32)}) {
        const Report report = check(inputs, result);
        EXPECT_THAT(report, is_in_doubt(Doubt::kNonFiniteInput));
        EXPECT_EQ(report.doubt_index, index);
      }
    };
    expect_doubt_at({1, 3, 0}, [&](AttentionCase& x) { x.query.set(9 + 3, 5, value); });
    expect_doubt_at({2, 4, 0}, [&](AttentionCase& x) { x.key.set(70 + 4, 5, value); });
    expect_doubt_at({0, 6, 5}, [&](AttentionCase& x) { x.value.set(6, 5, value); });
    expect_doubt_at({0, 2, 0}, [&](AttentionCase& x) { x.mask->set(0, 2, value); });
    expect_doubt_at({3, 0, 0}, [&](AttentionCase& x) { x.sinks->set(0, 3, value); });
  }
}

TEST_P(AttentionCheck, GarbageInHiddenValuesExcusesOnlyNanInItsColumn) {
  AttentionCase inputs(DType::kF16, {}, random);
  inputs.options.is_causal = true;
  inputs.value.set(69, 3, kNotANumber);
  Tensor output = inputs.attend(DType::kF16);
  EXPECT_THAT(check(inputs, output), passes());
  output.set(1, 3, kNotANumber);
  EXPECT_THAT(check(inputs, output), is_in_doubt(Doubt::kNonFiniteInput));
  output.set(1, 4, kNotANumber);
  expect_one_finding(check(inputs, output), {0, 1, 4});
}

TEST_P(AttentionCheck, ScoresThatAKernelCannotHoldGiveADoubt) {
  AttentionCase inputs(DType::kF16, {}, random);
  inputs.query.set(0, 0, 400);
  inputs.key.set(0, 0, 400);
  Tensor output = inputs.attend(DType::kF16);
  EXPECT_THAT(check(inputs, output), passes());
  output.set(0, 0, kNotANumber);
  EXPECT_THAT(check(inputs, output), fails());
  EXPECT_THAT(check(inputs, output, {.arithmetic = Arithmetic::rounded_scores()}),
              is_in_doubt(Doubt::kPossibleOverflow));
}

TEST_P(AttentionCheck, HugeAndTinyValuesAreJudgedLikeOthers) {
  for (const auto& [dtype, scale] :
       {std::pair(DType::kF32, 1e30), std::pair(DType::kF32, 1e-30), std::pair(DType::kBF16, 1e30),
        std::pair(DType::kBF16, 1e-30), std::pair(DType::kF64, 1e200),
        std::pair(DType::kF64, 1e-200)}) {
    AttentionCase inputs(dtype, {}, random);
    inputs.value = normal_tensor(dtype, 140, 12, random, scale);
    Tensor output = inputs.attend(dtype);
    EXPECT_THAT(check(inputs, output), passes());
    output.add(0, 1, scale / 10);
    expect_one_finding(check(inputs, output), {0, 0, 1});
  }
}

TEST_P(AttentionCheck, AnF16AccumulatorMustBeDeclaredAndLimitsTheKeys) {
  const VerifyOptions declared = {.arithmetic = Arithmetic::fp16_accumulate()};
  AttentionCase inputs(DType::kF16, {.queries = 2, .keys = 300}, random);
  inputs.value.fill([&](Index i, Index j) { return inputs.value.get(i, j) + 2; });
  Tensor output = inputs.attend(DType::kF32, DType::kF16);
  EXPECT_THAT(check(inputs, output), fails());
  EXPECT_THAT(check(inputs, output, declared), passes());
  output.set(1, 1, 0);
  expect_one_finding(check(inputs, output, declared), {0, 1, 1});

  const AttentionCase longer(DType::kF16, {.queries = 1, .keys = 1600}, random);
  EXPECT_THAT(check(longer, longer.attend(DType::kF32, DType::kF16), declared),
              is_in_doubt(Doubt::kCoarseAccumulator));
}

TEST_P(AttentionCheck, QueriesOfNoWidthGiveTheMeanOfTheValues) {
  const std::array<float, 2> values = {1, 2};
  const TensorView empty = view(nullptr, DType::kF32, {2, 0});
  const Operation operation = attention(empty, empty, view(values.data(), {2, 1}));
  const std::array<float, 2> output = {1.5, 1};
  expect_one_finding(verify(operation, view(output.data(), {2, 1}), {}, context), {1, 0});
}

TEST_P(AttentionCheck, LimitsEndTheCheckWithoutAPass) {
  const AttentionCase inputs(DType::kF32, {}, random);
  Tensor output = inputs.attend(DType::kF32);
  EXPECT_THAT(check(inputs, output, {.max_recomputed_elements = 432}), passes());
  const Report cut = check(inputs, output, {.max_recomputed_elements = 431});
  EXPECT_THAT(cut, is_in_doubt(Doubt::kUnconfirmedSuspect));
  EXPECT_EQ(cut.recomputed_elements, 420);
  EXPECT_THAT(to_string(cut), has_all("max_recomputed_elements", "[3, 8, 0]"));

  const Report stopped = check(inputs, output.fill_with(7), {.max_findings = 15});
  EXPECT_EQ(stopped.finding_count, 15);
  EXPECT_TRUE(stopped.stopped_early);
  EXPECT_EQ(stopped.recomputed_elements, 24);
}

TEST_P(AttentionCheck, ConsecutiveSeedsTakeEveryRowOnce) {
  AttentionCase inputs(DType::kF32, {.queries = 16}, random);
  inputs.options.is_causal = true;
  Tensor output = inputs.attend(DType::kF32);
  for (Index row = 0; row < output.rows(); ++row) output.add(row, 0, 1);
  std::vector<int> visits(64);
  for (std::uint64_t seed = 0; seed < 8; ++seed) {
    const Report report = check(inputs, output, {.seed = seed, .row_share = 0.125});
    EXPECT_EQ(report.checked_share, 0.125);
    for (const Finding& finding : report.findings)
      ++visits[static_cast<std::size_t>(finding.index[0] * 16 + finding.index[1])];
  }
  EXPECT_THAT(visits, testing::Each(1));
}

TEST_P(AttentionCheck, ThreadsDoNotChangeTheReport) {
  const AttentionCase inputs(DType::kF16, {.heads = 40, .key_heads = 40, .queries = 3, .keys = 20},
                             random);
  Tensor output = inputs.attend(DType::kF16);
  output.add(100, 2, 1);
  output.add(7, 3, 1);
  const Report serial = check(inputs, output);
  const auto runner = [](std::int64_t count, Task task) {
    std::vector<std::jthread> threads;
    for (std::int64_t index = count; index-- > 0;) threads.emplace_back(task, index);
  };
  context = Context({.parallel_for = runner, .cpu_backend = GetParam()});
  const Report parallel = check(inputs, output);
  EXPECT_EQ(serial.finding_count, 2);
  EXPECT_EQ(to_string(parallel), to_string(serial));
  EXPECT_EQ(parallel.output_rms, serial.output_rms);
  EXPECT_EQ(parallel.detectable_error, serial.detectable_error);
}

TEST_P(AttentionCheck, MemoryIsAtMostLinearInTheKeysAndItsLackIsAnError) {
  const auto scratch_at = [&](Index keys) {
    const AttentionCase inputs(DType::kF32,
                               {.heads = 1, .key_heads = 1, .queries = keys, .keys = keys}, random);
    context = Context({.cpu_backend = GetParam()});
    EXPECT_THAT(check(inputs, Tensor(inputs.value), {.row_share = 0.001}), fails());
    return context.scratch_bytes();
  };
  EXPECT_LE(scratch_at(2000), 10 * scratch_at(200));

  CountingAllocator counter = {.allowed = 0};
  context = Context({.allocator = counter.allocator()});
  const AttentionCase inputs(DType::kF32, {}, random);
  EXPECT_THAT(check(inputs, inputs.attend(DType::kF32)),
              errs(is_refused(StatusCode::kOutOfMemory)));
}

TEST_P(AttentionCheck, WorksInTheMatcherAndUnderAMonitor) {
  const AttentionCase inputs(DType::kF32, {}, random);
  Tensor output = inputs.attend(DType::kF32);
  const TensorView result = AttentionCase::heads_of(output, 4);
  Monitor monitor;
  const Layer layer = *monitor.add("attention");
  EXPECT_THAT(result, IsResultOf(inputs.operation()));
  EXPECT_THAT(monitor.check(layer, inputs.operation(), result, context).report, passes());
  output.add(0, 0, 1);
  EXPECT_THAT(result, testing::Not(IsResultOf(inputs.operation())));
  EXPECT_THAT(monitor.check(layer, inputs.operation(), result, context).report, fails());
}

}  // namespace
}  // namespace matcheck::test
