// The promised sensitivity at full size, swapped columns, and how far undeclared TF32 is seen.

#include "study.h"
#include "support/sensitivity.h"
#include "support/swaps.h"

namespace matcheck::test {

void study_promises(const StudyPlan& plan) {
  constexpr int kTrials = 1000;
  const Table table(plan, "promises",
                    "Single errors caught, in %: prepared, K = N = 4096, normal data",
                    {"dtype", "groups", "error / rms", "caught", "at half that size"});
  for (const DType dtype : kNarrowDTypes) {
    SensitivityTrial trial(dtype, 64);
    for (const int groups : {8, 64}) {
      const double share = promised_sensitivity(dtype, groups);
      table.add(name_of(dtype), groups, share,
                percent(trial.count_caught(groups, share, kTrials), kTrials),
                percent(trial.count_caught(groups, share / 2, kTrials), kTrials));
    }
  }
}

void study_column_swaps(const StudyPlan& plan) {
  const int pairs = plan.is_quick ? 10 : 2000;
  const Table table(
      plan, "swaps",
      "Swaps of two columns of one group caught, in %: 256 x 1024 x 4096, normal data",
      {"dtype", "prepared, a power of two apart", "prepared, any distance",
       "unprepared, any distance"});
  for (const DType dtype : {DType::kF32, DType::kF16, DType::kBF16, DType::kI8}) {
    SwapTrial trial(dtype, {plan.is_quick ? 8 : 256, 1024, 4096}, 7);
    const auto caught = [&](bool is_prepared, Distance distance) {
      return fmt::format("{:.2f}",
                         percent(pairs - trial.count_missed(is_prepared, distance, pairs), pairs));
    };
    const std::array shares = {caught(true, Distance::kPowerOfTwo), caught(true, Distance::kAny),
                               caught(false, Distance::kAny)};
    table.add(name_of(dtype), shares[0], shares[1], shares[2]);
  }
}

void study_tf32_reach(const StudyPlan& plan) {
  constexpr int kProducts = 10;
  const Table table(plan, "tf32", "Undeclared TF32 caught, in %: prepared, M = 1, N = 1024",
                    {"K", "normal", "positive"});
  Random random(3);
  for (const Index k : {64, 256, 1024, 4096, 16384, 32768, 65536}) {
    if (plan.is_quick && k > 1024) break;
    const auto caught_on = [&](Data data) {
      const Inputs inputs = make_inputs(DType::kF32, {kProducts, k, 1024}, data, random);
      const Tensor c = multiply_with_openblas(rounded_to_tf32(inputs), DType::kF32);
      const auto weights = prepare_mm(inputs.b.view());
      int caught = 0;
      for (Index row = 0; row < kProducts; ++row) {
        caught +=
            verify(mm(inputs.a.row(row), *weights), c.row(row)).verdict == Verdict::kFail ? 1 : 0;
      }
      return percent(caught, kProducts);
    };
    const double normal = caught_on(Data::kNormal);
    table.add(k, normal, caught_on(Data::kPositive));
  }
}

}  // namespace matcheck::test
