#include <sys/mman.h>

#include <cstddef>
#include <memory>
#include <vector>

#include "support/checks.h"

namespace matcheck::test {
namespace {

class MoreThan2To31Elements : public testing::TestWithParam<DType> {};
INSTANTIATE_TEST_SUITE_P(FullSize, MoreThan2To31Elements, testing::Values(DType::kBF16));

TEST_P(MoreThan2To31Elements, AreAllRead) {
  constexpr Index kColumns = 1 << 15;
  constexpr Index kRows = (1 << 16) + 3;
  constexpr std::size_t kBytes = 2 * kRows * kColumns;
  // Pages that are never written are all one page of zeros, so this takes next to no memory.
  void* const zeros = mmap(nullptr, kBytes, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  ASSERT_NE(zeros, MAP_FAILED);
  const std::shared_ptr<void> owner(zeros, [](void* memory) { munmap(memory, kBytes); });
  const MutableView c = mutable_view(zeros, GetParam(), {kRows, kColumns});
  ASSERT_TRUE(fault::fill(c, {{kRows - 2, 5}}, 3).ok());

  Tensor zero_column(GetParam(), kRows, 1);
  Tensor ones(GetParam(), 1, kColumns);
  expect_one_finding(verify(mm(zero_column.fill_with(0).view(), ones.fill_with(1).view()), c),
                     {kRows - 2, 5});
  EXPECT_EQ(*asum(c), 3);
  const CompareReport report = compare(c, view(zeros, GetParam(), c.shape, {0, 1}));
  ASSERT_TRUE(report.worst_element);
  EXPECT_EQ(report.worst_element->index, Shape({kRows - 2, 5}));
}

TEST(WorkLimit, RefusesACallThatWouldReadMoreThan2To38Elements) {
  const float one = 1;
  const auto ones = [&](Index rows, Index columns) {
    return view(&one, DType::kF32, {rows, columns}, {0, 0});
  };
  const auto is_too_much = is_refused(StatusCode::kUnsupported, "2^38");
  const Index side = Index{1} << 20;
  std::vector<float> row(side);
  const TensorView c = view(row.data(), {1, side});
  EXPECT_THAT(verify(mm(ones(1, side), ones(side, side)), c), errs(is_too_much));
  EXPECT_THAT(expect(mm(ones(side, side), ones(side, 1))).status(), is_too_much);
  EXPECT_THAT(prepare_mm(ones(side, side)).status(), is_too_much);
  EXPECT_THAT(compare(ones(side, side), ones(side, side)), errs(is_too_much));
  EXPECT_THAT(asum(ones(side, side)).status(), is_too_much);
  EXPECT_THAT(rounding_error(ones(side, side), DType::kF16).status(), is_too_much);
  EXPECT_THAT(torch_npu_checksum(ones(1, side), ones(side, side), c,
                                 [](const MutableView&) { return true; }),
              errs(is_too_much));
  // An exhaustive check reads B once for every few rows.
  EXPECT_THAT(verify(mm(ones(1024, 1 << 25), ones(1 << 25, 1024)), view(row.data(), {1024, 1024}),
                     {.depth = Depth::kExhaustive}),
              errs(is_too_much));
}

}  // namespace
}  // namespace matcheck::test
