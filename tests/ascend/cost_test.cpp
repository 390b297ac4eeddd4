// What a check costs, as the stand-in counts it. These are the figures in docs/ascend.md.

#include <iostream>

#include "ascend/fixture.h"

namespace matcheck::test {
namespace {

class AscendCost : public OnStandIn {
 protected:
  struct Setting {
    DType dtype = DType::kBF16;
    /// One column of B is so large that it is damped.
    bool has_outlier = false;
    bool is_prepared = true;
    int groups = 4;
    Layout layout = Layout::kRowMajor;
  };
  struct Cost {
    /// For each element of A and of C.
    double bytes;
    std::int64_t operators;
  };

  /// The operators do not depend on the data, so A and C are zeros.
  Cost cost_of(Size size, const Setting& setting) {
    const auto zeros = [&](Index rows, Index columns) {
      const std::vector<std::byte> bytes(
          static_cast<std::size_t>(rows * columns * size_bytes(setting.dtype)));
      const void* const memory = buffers.emplace_back(target->allocate(bytes.size())).get();
      target->write(memory, 0, bytes);
      return view(memory, setting.dtype, {rows, columns},
                  setting.layout == Layout::kRowMajor ? Shape{columns, 1} : Shape{1, rows},
                  target->device());
    };
    Tensor b(setting.dtype, size.k, size.n);
    b.fill([&](Index, Index j) { return j == 0 && setting.has_outlier ? 100 : 1; });
    Result<Context> context = ascend_context();
    Operand weights = trial.place(b);
    if (setting.is_prepared) weights = *prepare_mm(weights, {.groups = setting.groups}, *context);
    const Operation product = mm(zeros(size.m, size.k), weights);
    const TensorView output = zeros(size.m, size.n);
    const stand_in::Panel before = panel();
    const Report report = verify(product, output, {}, *context);
    EXPECT_THAT(report, passes());
    EXPECT_LE(report.transfers.bytes_to_host, 1024);
    buffers.clear();
    const Cost cost = {static_cast<double>(panel().bytes_moved - before.bytes_moved) /
                           static_cast<double>(size.m * (size.k + size.n)),
                       panel().operators - before.operators};
    std::cout << size.m << " x " << size.k << " x " << size.n << ", " << name_of(setting.dtype)
              << ": " << cost.bytes << " bytes for each element, " << cost.operators
              << " operators, " << report.transfers.bytes_to_host << " bytes to the host\n";
    return cost;
  }

  /// In each, one tensor has all but 0.4% of the elements and bears the whole cost of the verdict.
  static constexpr Size kLargeA = {4096, 4096, 16};
  static constexpr Size kLargeC = {4096, 16, 4096};

  std::vector<std::shared_ptr<void>> buffers;
};

TEST_F(AscendCost, TheMatrixRecipeMovesAtMostSixBytesForEachElementOfA) {
  EXPECT_LE(cost_of(kLargeA, {}).bytes, 6);
  EXPECT_LE(cost_of(kLargeA, {.dtype = DType::kF16}).bytes, 6);
  EXPECT_LE(cost_of(kLargeA, {.layout = Layout::kColumnMajor}).bytes, 6);
}

TEST_F(AscendCost, AndOfC) {
  EXPECT_LE(cost_of(kLargeC, {}).bytes, 6);
  EXPECT_LE(cost_of(kLargeC, {.dtype = DType::kF16, .has_outlier = true}).bytes, 6);
  EXPECT_LE(cost_of({4096, 16, 4095}, {.layout = Layout::kColumnMajor}).bytes, 6);
}

TEST_F(AscendCost, LayingOutTheChecksumsWeighsMoreWithFewerRows) {
  EXPECT_LE(cost_of({1024, 1024, 1024}, {}).bytes, 6.6);
  EXPECT_LE(cost_of({64, 1024, 1024}, {}).bytes, 18);
  EXPECT_LE(cost_of({1, 1024, 1024}, {}).bytes, 250);
}

TEST_F(AscendCost, TheVectorRecipeSumsAllGroupsWithoutACopy) {
  panel().wide_output_of_bf16 = stand_in::WideOutput::kRefused;
  for (const int groups : {4, 8}) {
    EXPECT_NEAR(cost_of({256, 1, 4096}, {.groups = groups}).bytes, 23, 1);
  }
  EXPECT_LE(cost_of({512, 2048, 1}, {}).bytes, 64);
}

TEST_F(AscendCost, SoDoesTheProjectionOfWeights) {
  const TensorView b = trial.place(Tensor(DType::kBF16, 256, 1024).fill_with(1));
  const auto bytes_for = [&](int groups) {
    const std::int64_t before = panel().bytes_moved;
    EXPECT_THAT(prepare_mm(b, {.groups = groups}, suite.context()).status(), is_ok());
    return static_cast<double>(panel().bytes_moved - before);
  };
  // A copy of each group's view would add 16 bytes for each element, and only to the second.
  EXPECT_NEAR(bytes_for(8), bytes_for(1), 256 * 1024);
}

TEST_F(AscendCost, TheOperatorsDoNotGrowWithTheRowsOrTheGroups) {
  const std::int64_t operators = cost_of({64, 128, 256}, {}).operators;
  EXPECT_LE(operators, 330);
  EXPECT_EQ(cost_of({5000, 128, 256}, {}).operators, operators);
  EXPECT_EQ(cost_of({64, 128, 256}, {.groups = 16}).operators, operators);
  EXPECT_LE(cost_of({1, 128, 256}, {}).operators, 280);
  EXPECT_LE(cost_of({1024, 1024, 1024}, {.is_prepared = false}).operators, 500);
}

}  // namespace
}  // namespace matcheck::test
