// The tensor-core kernel's own source, on a matrix unit that truncates.

#include <cmath>

#include "cuda/fixture.h"
#include "cuda/known_answer.h"
#include "device/screen_launches.h"
#include "device/workspace.h"

namespace matcheck::test {
namespace {

using detail::kernels::kTensorCoreDepth;

class CudaTensorCores : public CudaEmulation {
 protected:
  /// A correct product must pass with no suspect, and a wrong element must be named. Returns the
  /// backend's name, and whether the checks used the matrix unit.
  std::pair<std::string, bool> check_both_ways(Context& context, DType dtype, Size size,
                                               Layout layout = Layout::kRowMajor) {
    const Inputs operands = make_inputs(dtype, size, Data::kNormal, random, layout);
    Tensor output = multiply(operands, DType::kF32);
    Product product = {
        trial.place(operands.a), trial.place(operands.b), trial.place(output), {}, {}};
    const std::int64_t mmas = panel().mmas;
    const Report right = check(product, Mode::kPrepared, {}, context);
    EXPECT_THAT(right, passes());
    EXPECT_EQ(right.suspect_rows, 0);
    output.add(size.m - 1, 37, 0.01 * output.rms());
    trial.overwrite(product.c, output);
    trial.require_findings(check(product, Mode::kPrepared, {}, context), element(size.m - 1, 37));
    EXPECT_EQ(log.str(), "");
    return {std::string(right.backend), panel().mmas > mmas};
  }

  /// The rms error of the pass's checksums, in roundings of the norm of their terms. Its other
  /// lines must be within what a sequential sum of positive terms can lose.
  double checksum_noise(DType dtype, Size size, Data data) {
    const auto groups = static_cast<int>(size.n);
    const Tensor a = make_inputs(dtype, size, data, random).a;
    Tensor table = make_inputs(DType::kF32, {groups + 1, size.k, 1}, data, random).a;
    detail::ApplyOperands operands(dtype, size.m, size.k, groups);
    for (Index k = 0; k < size.k; ++k) {
      table.set(groups, k, std::abs(table.get(groups, k)));
      for (Index row = 0; row < size.m; ++row) operands.set_a(row, k, a.get(row, k));
      for (Index line = 0; line <= groups; ++line) operands.set_table(line, k, table.get(line, k));
    }
    auto& runtime = static_cast<detail::KernelRuntime&>(*detail::runtime_of(suite.context()));
    detail::Workspace workspace(runtime, {}, 0);
    const std::int64_t mmas = panel().mmas;
    const Result<std::vector<float>> got = detail::run_apply_pass(runtime, operands, workspace);
    EXPECT_THAT(got.status(), is_ok());
    EXPECT_GT(panel().mmas, mmas);

    double squared_errors = 0;
    auto next = got->begin();
    for (Index row = 0; row < size.m; ++row) {
      const auto sum_of = [&](const auto& term) {
        double sum = 0;
        for (Index k = 0; k < size.k; ++k) sum += term(a.get(row, k), k);
        return sum;
      };
      for (int g = 0; g < groups; ++g) {
        const double exact = sum_of([&](double x, Index k) { return x * table.get(g, k); });
        const double squares =
            sum_of([&](double x, Index k) { return std::pow(x * table.get(g, k), 2); });
        // The partial sums of terms of one sign grow to the result, and those of others to the
        // norm.
        squared_errors += std::pow((*next++ - exact) / 0x1p-24, 2) /
                          (data == Data::kPositive ? exact * exact : squares);
      }
      for (const double exact :
           {sum_of([&](double x, Index k) { return x * x * table.get(groups, k); }),
            sum_of([](double x, Index) { return x * x; }),
            sum_of([](double x, Index) { return std::abs(x) * detail::kSizeScale; })}) {
        EXPECT_NEAR(*next++, exact, static_cast<double>(size.k) * 0x1p-24 * exact);
      }
    }
    return std::sqrt(squared_errors / static_cast<double>(size.m * groups));
  }

  static constexpr Size kSize = {37, 328, 200};
};

TEST_F(CudaTensorCores, TakeAlignedRowsOf16BitsAndNoOthers) {
  Result<Context> context = make_context();
  const auto used = testing::Pair("cuda", true);
  const auto unused = testing::Pair("cuda", false);
  EXPECT_THAT(check_both_ways(*context, DType::kBF16, kSize), used);
  EXPECT_THAT(check_both_ways(*context, DType::kF16, kSize), used);
  EXPECT_THAT(check_both_ways(*context, DType::kF32, kSize), unused);
  EXPECT_THAT(check_both_ways(*context, DType::kF16, kSize, Layout::kPaddedUnaligned), unused);
  EXPECT_THAT(check_both_ways(*context, DType::kF16, kSize, Layout::kColumnMajor), unused);
  EXPECT_THAT(check_both_ways(*context, DType::kF16, {99, kTensorCoreDepth - 8, 200}), unused);
}

/// The sizes have each kind of tail, one band of groups or several, and one tile or several.
TEST_F(CudaTensorCores, AreNoNoisierThanTheSequentialSumsOfTheNoiseModel) {
  for (const Size size : {Size{5, kTensorCoreDepth, 8}, Size{16, 257, 4}, Size{17, 300, 16},
                          Size{70, 391, 1}, Size{33, 1000, 2}}) {
    // Rounding to nearest errs by sqrt(0.18) of the partial sum, whose mean square is half the
    // terms' squared norm, or a third of the squared result.
    const double variance = 0.18 * static_cast<double>(size.k);
    for (const DType dtype : {DType::kBF16, DType::kF16}) {
      SCOPED_TRACE(testing::Message() << name_of(dtype) << ", K = " << size.k);
      EXPECT_LT(checksum_noise(dtype, size, Data::kNormal), std::sqrt(variance / 2));
      EXPECT_LT(checksum_noise(dtype, size, Data::kPositive), std::sqrt(variance / 3));
    }
  }
}

TEST_F(CudaTensorCores, ThatGetTheKnownAnswerWrongAreLeftOutAndNamed) {
  panel().has_wrong_mma = true;
  Result<Context> context = make_context();
  EXPECT_THAT(check_both_ways(*context, DType::kBF16, kSize),
              testing::Pair(has_all("without tensor cores", "known answer wrong"), false));
}

TEST_F(CudaTensorCores, AreLeftOutOnAnOldGpu) {
  panel().generation = 7;
  const std::int64_t mmas = panel().mmas;
  Result<Context> context = make_context();
  EXPECT_EQ(panel().mmas, mmas);
  EXPECT_THAT(check_both_ways(*context, DType::kBF16, kSize),
              testing::Pair(has_all("without tensor cores", "capability 8.0"), false));
}

TEST_F(CudaTensorCores, ThatGoWrongLaterMakeSuspectsButNoFalseAlarm) {
  Result<Context> context = make_context();
  inputs = make_inputs(DType::kBF16, kSize, Data::kNormal, random);
  const Product product = place_product(multiply(inputs, DType::kBF16));
  panel().has_wrong_mma = true;
  const Report report = check(product, Mode::kPrepared, {}, *context);
  EXPECT_THAT(report, passes());
  EXPECT_EQ(report.suspect_rows, kSize.m);
}

TEST_F(CudaTensorCores, AreTriedWithoutTouchingTheCallersCapture) {
  EXPECT_CUDA(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  Result<Context> context = make_context();
  cudaGraph_t graph = nullptr;
  EXPECT_CUDA(cudaStreamEndCapture(stream, &graph));
  std::size_t nodes = 1;
  EXPECT_CUDA(cudaGraphGetNodes(graph, nullptr, &nodes));
  EXPECT_EQ(nodes, 0);
  EXPECT_CUDA(cudaGraphDestroy(graph));
  ASSERT_THAT(context.status(), is_ok());
  EXPECT_THAT(check_both_ways(*context, DType::kBF16, kSize), testing::Pair("cuda", true));
}

}  // namespace
}  // namespace matcheck::test
