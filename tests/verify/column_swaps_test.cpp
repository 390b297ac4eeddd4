// All rows share their coefficients, so a swap of two whole columns is the screen's hardest fault.

#include <cmath>
#include <cstdint>
#include <utility>

#include "support/checks.h"
#include "support/swaps.h"

namespace matcheck::test {
namespace {

class ColumnSwaps : public testing::TestWithParam<DType> {};
INSTANTIATE_TEST_SUITE_P(FullSize, ColumnSwaps,
                         testing::Values(DType::kBF16, DType::kF16, DType::kF32),
                         testing::PrintToStringParamName());

TEST_P(ColumnSwaps, APowerOfTwoApartAreCaughtFrom256RowsOn) {
  EXPECT_EQ(SwapTrial(GetParam(), {256, 128, 4096}, base_seed())
                .count_missed(/*is_prepared=*/true, Distance::kPowerOfTwo, 500),
            0);
}

TEST_P(ColumnSwaps, AtAnyDistanceAreCaughtByAnUnpreparedCheck) {
  for (const Index rows : {8, 256}) {
    EXPECT_EQ(SwapTrial(GetParam(), {rows, 128, 4096}, base_seed())
                  .count_missed(/*is_prepared=*/false, Distance::kAny, 300),
              0)
        << rows;
  }
}

TEST(IntegerColumnSwaps, AreCaughtBecauseAllCoefficientsOfAGroupDiffer) {
  // Each element of the product is the number of its column.
  for (const auto& [k, n] : {std::pair<Index, Index>{2, 4096}, {4096, 4096}}) {
    Inputs inputs = {Tensor(DType::kI8, 1, k).fill_with(0), Tensor(DType::kI8, k, n).fill_with(1)};
    inputs.a.set(0, 0, 1);
    inputs.a.set(0, 1, 64);
    for (Index j = 0; j < n; ++j) {
      inputs.b.set(0, j, static_cast<double>(j % 64));
      inputs.b.set(1, j, std::floor(static_cast<double>(j) / 64));
    }
    Tensor c = Tensor(DType::kI32, 1, n).fill([](Index, Index j) { return j; });
    PreparedWeights weights = *prepare_mm(inputs.b.view());
    weights.detach();
    const Operation operation = inputs.operation(weights);
    Context context;
    ASSERT_THAT(verify(operation, c.view(), {}, context), passes());
    for (Index other = 5; other < n; other += 8) {
      for (const Index column : {Index{2085}, Index{5}, n - 3}) {
        if (other == column) continue;
        std::swap(c.data<std::int32_t>()[column], c.data<std::int32_t>()[other]);
        ASSERT_THAT(verify(operation, c.view(), {}, context), fails())
            << column << " and " << other;
        std::swap(c.data<std::int32_t>()[column], c.data<std::int32_t>()[other]);
      }
    }
  }
}

}  // namespace
}  // namespace matcheck::test
