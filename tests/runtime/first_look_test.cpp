#include <cmath>
#include <optional>

#include "matcheck/runtime/detail/monitor_access.h"
#include "support/checks.h"

namespace matcheck::test {
namespace {

using detail::MonitorAccess;

/// A linear layer and one row of its output.
struct LookedAt {
  LookedAt(DType dtype, Index k, Index n, Data data, Random& random,
           const MonitorOptions& options = {})
      : inputs(make_inputs(dtype, {1, k, n}, data, random)),
        y(multiply(inputs, DType::kF32)),
        monitor(options) {
    const TensorView b = inputs.b.view();
    layer = *monitor.add_linear("layer", view(b.data, dtype, {n, k}, {b.strides[1], b.strides[0]}),
                                context);
  }

  Report check() { return monitor.check(layer, inputs.a.view(), y.view(), context).report; }

  [[nodiscard]] std::optional<double> look() const {
    const TensorView a = inputs.a.view();
    return MonitorAccess::first_look(
        {*MonitorAccess::checksums_of(layer).start, a.data, a.dtype, y.view().data},
        monitor.options().verify, context);
  }

  Inputs inputs;
  Tensor y;
  Monitor monitor;
  Context context;
  Layer layer;
};

TEST(FirstLook, PassesOnlyWhatThePipelineDoesAndWithItsMargin) {
  Random random{base_seed() + 620};
  int passed = 0;
  int failed = 0;
  for (const DType dtype : {DType::kF32, DType::kF16, DType::kBF16}) {
    for (const Data data : {Data::kNormal, Data::kPositive, Data::kConstant, Data::kSparse,
                            Data::kOutlierChannels, Data::kTiny, Data::kHuge}) {
      for (const int groups : {1, 2, 8, 64}) {
        LookedAt row(dtype, 75 + groups, 200 - groups, data, random,
                     {.verify = {.groups = groups}});
        EXPECT_EQ(row.look(), std::nullopt);
        const double right = row.y.get(0, 3);
        for (const double factor :
             {1.0, 1 + 1e-6, 1 + 1e-5, 1.0001, 1.01, 0.0, -1.0, kNan, kInfinity}) {
          row.y.set(0, 3, factor * right);
          const Report report = row.check();
          const std::optional<double> margin = row.look();
          failed += report.verdict == Verdict::kFail ? 1 : 0;
          if (!margin) continue;
          ++passed;
          EXPECT_THAT(report, passes());
          EXPECT_EQ(report.suspect_rows + report.recomputed_elements, 0);
          EXPECT_NEAR(*margin, report.margin, 1e-12);
        }
      }
    }
  }
  // Nearly all 84 right rows pass, and all 168 that are not finite fail.
  EXPECT_GE(passed, 70);
  EXPECT_GE(failed, 168);
}

TEST(FirstLook, LeavesAnInputThatIsNotFiniteToThePipeline) {
  Random random{base_seed() + 621};
  LookedAt row(DType::kF32, 64, 80, Data::kNormal, random);
  EXPECT_THAT(row.check(), passes());
  EXPECT_NE(row.look(), std::nullopt);
  for (const double value : {kNan, kInfinity}) {
    row.inputs.a.set(0, 9, value);
    EXPECT_EQ(row.look(), std::nullopt);
  }
}

TEST(FirstLook, LeavesChecksThatRecomputeOrCannotToThePipeline) {
  Random random{base_seed() + 622};
  for (const VerifyOptions& options :
       {VerifyOptions{.depth = Depth::kExhaustive}, VerifyOptions{.max_recomputed_elements = 0},
        VerifyOptions{.arithmetic = Arithmetic::reduced_split_k()}}) {
    LookedAt row(DType::kF16, 64, 80, Data::kNormal, random, {.verify = options});
    EXPECT_THAT(row.check(), passes());
    EXPECT_EQ(row.look(), std::nullopt);
  }
  LookedAt narrow(DType::kF32, 64, 16, Data::kNormal, random);
  EXPECT_THAT(narrow.check(), passes());
  EXPECT_EQ(narrow.look(), std::nullopt);

  narrow.monitor.detach(narrow.layer);
  EXPECT_EQ(MonitorAccess::checksums_of(narrow.layer).start, nullptr);
  const LookedAt rotating(DType::kF32, 64, 80, Data::kNormal, random, {.probes = 2});
  EXPECT_EQ(MonitorAccess::checksums_of(rotating.layer).start, nullptr);
}

}  // namespace
}  // namespace matcheck::test
