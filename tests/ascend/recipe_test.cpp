// The choice between the matrix and the vector recipe, and the ways in which they divide a job.

#include "ascend/ascend_runtime.h"
#include "ascend/fixture.h"
#include "ascend/values.h"

namespace matcheck::test {
namespace {

using stand_in::WideOutput;

class AscendRecipe : public OnStandIn {
 protected:
  /// Returns the backend's name.
  std::string expect_both_verdicts(DType dtype, Context& context) {
    const Inputs tall = make_inputs(dtype, {40, 96, 200}, Data::kNormal, random);
    Tensor output = multiply(tall, dtype);
    const Report clean = check(place(tall, output), Mode::kPrepared, {}, context);
    EXPECT_THAT(clean, passes());
    EXPECT_EQ(clean.suspect_rows, 0);
    EXPECT_THAT(clean.transfers.download_reason, testing::IsEmpty());
    output.add(17, 33, output.rms() / 2);
    expect_one_finding(check(place(tall, output), Mode::kPrepared, {}, context), {17, 33});
    return std::string(clean.backend);
  }

  /// Checks a product of matrices that lie one below the other, and then spoils its last one.
  void expect_batch_verdicts(DType dtype, const Shape& batch, Size size, Index last_weights) {
    const Index count = detail::element_count(batch);
    const Index weights = count / last_weights;
    const Tensor a = normal_tensor(dtype, count * size.m, size.k, random);
    const Tensor b = normal_tensor(dtype, weights * size.k, size.n, random);
    Tensor output(dtype, count * size.m, size.n);
    output.fill([&](Index i, Index j) {
      double sum = 0;
      for (Index k = 0; k < size.k; ++k)
        sum += a.get(i, k) * b.get(i / size.m / last_weights * size.k + k, j);
      return sum;
    });
    const Operation product =
        matmul(trial.place(a, {batch[0], batch[1], size.m, size.k}),
               trial.place(b, {batch[0], batch[1] / last_weights, size.k, size.n}));
    const auto verify_output = [&] {
      // Swapping the batch's axes in memory keeps them from being folded into rows.
      Tensor turned(dtype, count * size.m, size.n);
      turned.fill([&](Index i, Index j) {
        const Index place = i / size.m;
        return output.get((place % batch[0] * batch[1] + place / batch[0]) * size.m + i % size.m,
                          j);
      });
      const Index matrix = size.m * size.n;
      return verify(product,
                    trial.place(turned, {batch[0], batch[1], size.m, size.n},
                                {matrix, batch[0] * matrix, size.n, 1}),
                    {}, suite.context());
    };
    const Report clean = verify_output();
    EXPECT_THAT(clean, passes());
    EXPECT_LE(clean.transfers.bytes_to_host, 1024);
    output.add((count - 1) * size.m + 5, 7, 2 * output.rms());
    expect_one_finding(verify_output(), {batch[0] - 1, batch[1] - 1, 5, 7});
  }
};

TEST_F(AscendRecipe, AReleaseWithoutF32SumsFallsBackVisibly) {
  using enum WideOutput;
  for (const auto& [bf16, f16, name] : {std::tuple{kExact, kExact, "ascend"},
                                        {kRefused, kExact, "ascend, vector recipe for bf16"},
                                        {kRoundedFirst, kExact, "ascend, vector recipe for bf16"},
                                        {kExact, kRoundedFirst, "ascend, vector recipe for f16"},
                                        {kRefused, kRefused, "ascend, vector recipe"}}) {
    panel().wide_output_of_bf16 = bf16;
    panel().wide_output_of_f16 = f16;
    Result<Context> context = ascend_context();
    ASSERT_THAT(context.status(), is_ok());
    EXPECT_EQ(expect_both_verdicts(DType::kBF16, *context), name);
    EXPECT_EQ(expect_both_verdicts(DType::kF16, *context), name);
  }
}

TEST_F(AscendRecipe, SoDoesAMatrixUnitThatIsWrongFromTheStart) {
  panel().matrix_unit_error = 100;
  Result<Context> context = ascend_context();
  EXPECT_EQ(expect_both_verdicts(DType::kBF16, *context), "ascend, vector recipe");
}

TEST_F(AscendRecipe, OneThatGoesWrongLaterOnlyMakesASuspect) {
  const Inputs tall = make_inputs(DType::kBF16, {40, 96, 200}, Data::kNormal, random);
  const Product product = place(tall, multiply(tall, DType::kBF16));
  panel().matrix_unit_error = 100;
  const Report report = check(product, Mode::kPrepared, {}, suite.context());
  EXPECT_THAT(report, passes());
  EXPECT_EQ(report.suspect_rows, 1);
}

TEST_F(AscendRecipe, AnExhaustiveCheckDoesNotRepeatTheMatrixUnitsFault) {
  const Inputs tall = make_inputs(DType::kBF16, {40, 96, 200}, Data::kNormal, random);
  Tensor output = multiply(tall, DType::kBF16);
  panel().matrix_unit_error = 100;
  output.add(0, 0, panel().matrix_unit_error);
  expect_one_finding(check(place(tall, output), Mode::kExhaustive, {}, suite.context()), {0, 0});
}

TEST_F(AscendRecipe, ARuleThatBranchesOnTheDataIsRefused) {
  namespace cann = detail::cann;
  struct : detail::Sender {
    Result<detail::Address> send(std::span<const std::byte> /*bytes*/) override {
      return detail::Address();
    }
  } sender;
  auto& runtime = static_cast<detail::AscendRuntime&>(*detail::runtime_of(suite.context()));
  detail::Workspace workspace(runtime, {}, 0);
  cann::Operators ops(runtime.api(), nullptr, workspace);
  cann::Program program;
  const cann::Real data(program.count_to(DType::kF32, 3));
  EXPECT_TRUE(static_cast<bool>(0 * data < 1));
  EXPECT_THAT(program.run(ops, sender), is_ok());
  static_cast<void>(static_cast<bool>(data < 1));
  EXPECT_THAT(program.run(ops, sender), is_refused(StatusCode::kUnsupported, "branches"));
}

TEST_F(AscendRecipe, BatchesMayLieUnevenlyAndShareSomeWeights) {
  expect_batch_verdicts(DType::kBF16, {2, 3}, {9, 20, 70}, /*last_weights=*/3);
  expect_batch_verdicts(DType::kF32, {3, 2}, {9, 20, 70}, /*last_weights=*/1);
}

TEST_F(AscendRecipe, LargeProductsOfABatchEachGoToTheMatrixUnit) {
  const std::int64_t before = panel().matrix_products;
  expect_batch_verdicts(DType::kF16, {2, 1}, {128, 2, 2048}, /*last_weights=*/1);
  EXPECT_EQ(panel().matrix_products - before, 2 * 2);
}

TEST_F(AscendRecipe, TheVectorRecipeJoinsItsBlocks) {
  // The output is a little more than one temporary holds.
  expect_batch_verdicts(DType::kF32, {2, 1}, {258, 1, 8192}, /*last_weights=*/1);
}

}  // namespace
}  // namespace matcheck::test
