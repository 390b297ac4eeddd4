#include <thread>
#include <vector>

#include "convolution/case.h"
#include "support/checks.h"

namespace matcheck::test::convolutions {
namespace {

class Convolutions : public OnBothBackends {
 protected:
  /// Unprepared, prepared and exhaustive.
  std::vector<Report> check_in_all_ways(const Case& inputs, const Array& output,
                                        const VerifyOptions& options = {}) {
    const Result<PreparedWeights> weights =
        prepare_convolution(inputs.weight.view(), inputs.options, {}, context);
    VerifyOptions exhaustive = options;
    exhaustive.depth = Depth::kExhaustive;
    return {verify(inputs.operation(), output.view(), options, context),
            verify(inputs.operation(*weights), output.view(), options, context),
            verify(inputs.operation(), output.view(), exhaustive, context)};
  }

  /// The output passes, and no longer with an error in one element.
  void expect_only_right_output_to_pass(const Case& inputs, Array output,
                                        const VerifyOptions& options = {}) {
    EXPECT_THAT(check_in_all_ways(inputs, output, options), testing::Each(passes()));
    const Shape index =
        detail::unravel(random.below(detail::element_count(output.shape())), output.shape());
    output.add(index, 1);
    for (const Report& report : check_in_all_ways(inputs, output, options)) {
      expect_one_finding(report, index);
      EXPECT_EQ(report.shape, output.shape());
    }
  }
};
MATCHECK_RUN_ON_BOTH_BACKENDS(Convolutions);

TEST_P(Convolutions, OneDnnPassesAndAWrongElementIsNamed) {
  int kernels = 0;
  for (int trial = 0; trial < 45; ++trial) {
    SCOPED_TRACE(trial);
    const Case inputs =
        random_case(random.pick({DType::kF32, DType::kBF16, DType::kI8}), random, 2);
    const auto format = static_cast<Format>(trial % 2);
    const std::optional<Array> output = convolve_with_onednn(inputs, format);
    if (!output) continue;
    // oneDNN 2.6 leaves terms out of some transposed convolutions of bytes.
    if (inputs.options.transposed && output->storage().dtype() == DType::kI32 &&
        output->storage().bytes() != convolve_plainly(inputs, format).storage().bytes()) {
      EXPECT_THAT(check_in_all_ways(inputs, *output), testing::Each(fails()));
      expect_only_right_output_to_pass(inputs, convolve_plainly(inputs, format));
      continue;
    }
    expect_only_right_output_to_pass(inputs, *output);
    ++kernels;
  }
  EXPECT_GT(kernels, 10);
}

TEST_P(Convolutions, OneDnnsWinogradKernelsPass) {
  // It has F(2, 3) for few images, and F(4, 3) for more.
  for (const int images : {1, 8}) {
    const Case inputs =
        make_case(DType::kF32, {images, 32, 14, 14}, {32, 32, 3, 3}, {.padding = {1}}, random);
    const auto output = convolve_with_onednn(inputs, Format::kChannelsLast, /*uses_winograd=*/true);
    if (!output) GTEST_SKIP() << "oneDNN has no such kernel here";
    expect_only_right_output_to_pass(inputs, *output, {.arithmetic = Arithmetic::winograd()});
  }
}

TEST_P(Convolutions, TakeAnyStridesAndDtypes) {
  for (int trial = 0; trial < 30; ++trial) {
    SCOPED_TRACE(trial);
    const Case inputs =
        random_case(random.pick({DType::kF64, DType::kF32, DType::kF16, DType::kI8}), random, 3);
    expect_only_right_output_to_pass(inputs,
                                     convolve_plainly(inputs, static_cast<Format>(trial % 3)));
  }
}

// Wrong sums would still pass, once their rows had been recomputed.
TEST_P(Convolutions, ScreenOverlappingPatchesWithoutSuspects) {
  for (const Format format : {Format::kChannelsFirst, Format::kChannelsLast}) {
    for (const ConvolutionOptions& options : std::initializer_list<ConvolutionOptions>{
             {.padding = {1}}, {.stride = {2}}, {.dilation = {2, 1}}, {.transposed = true}}) {
      const Case inputs =
          make_case(DType::kF32, {2, 16, 15, 17}, {16, 16, 3, 3}, options, random, format);
      const Array output = convolve_with_onednn(inputs, format).value();
      EXPECT_EQ(verify(inputs.operation(), output.view(), {}, context).suspect_rows, 0);
      expect_only_right_output_to_pass(inputs, output);
    }
  }
}

TEST_P(Convolutions, TakeFiltersLongerThanATile) {
  for (const DType dtype : {DType::kF32, DType::kF64}) {
    const Case inputs = make_case(dtype, {1, 24'000, 3}, {2, 24'000, 3}, {.padding = {1}}, random);
    expect_only_right_output_to_pass(inputs, convolve_plainly(inputs, Format::kChannelsFirst));
  }
}

// modular/modular#6712
TEST_P(Convolutions, FindPaddingThatReadsOutsideTheInput) {
  const Case inputs = make_case(DType::kF32, {1, 1, 16}, {1, 1, 8}, {.padding = {7}}, random);
  Array output = convolve_plainly(inputs, Format::kChannelsFirst);
  output.add({0, 0, 6}, inputs.weight.get({0, 0, 0}));
  output.add({0, 0, 16}, inputs.weight.get({0, 0, 7}));
  for (const Report& report : check_in_all_ways(inputs, output)) {
    ASSERT_EQ(report.finding_count, 2);
    EXPECT_EQ(report.findings[0].index, Shape({0, 0, 6}));
    EXPECT_EQ(report.findings[1].index, Shape({0, 0, 16}));
  }
}

// pytorch/pytorch#19912
TEST_P(Convolutions, FindAGroupThatIsLeftAtZero) {
  Case inputs = make_case(DType::kF32, {1, 4, 1, 1}, {16, 2, 1, 1}, {.groups = 2}, random);
  inputs.input.fill([](const Shape& index) { return index[1] == 3 ? 1.0 : 0.0; });
  inputs.weight.fill([](const Shape&) { return 1.0; });
  inputs.bias.reset();
  for (const Report& report :
       check_in_all_ways(inputs, inputs.make_output(Format::kChannelsFirst))) {
    ASSERT_EQ(report.finding_count, 8);
    EXPECT_EQ(report.findings[0].index, Shape({0, 8, 0, 0}));
    EXPECT_EQ(report.findings[7].index, Shape({0, 15, 0, 0}));
    EXPECT_EQ(report.findings[7].expected, 1);
  }
}

TEST_P(Convolutions, NameChangedWeights) {
  for (const Index groups : {2, 8}) {
    Case inputs =
        make_case(DType::kF32, {1, 8, 9, 9}, {8, 8 / groups, 2, 3}, {.groups = groups}, random);
    const Result<PreparedWeights> weights =
        prepare_convolution(inputs.weight.view(), inputs.options, {.groups = 4}, context);
    inputs.weight.add({6, 0, 1, 2}, 1);
    const Array output = convolve_plainly(inputs, Format::kChannelsFirst);
    expect_one_finding(verify(inputs.operation(*weights), output.view(), {}, context), {6, 0, 1, 2},
                       FindingKind::kOperandChanged);
  }
}

TEST_P(Convolutions, DoNotDependOnThreads) {
  const auto three_threads = [](Index count, Task task) {
    std::vector<std::jthread> threads;
    for (const Index first : {0, 1, 2}) {
      threads.emplace_back([=] {
        for (Index index = first; index < count; index += 3) task(index);
      });
    }
  };
  Context threaded({.parallel_for = three_threads, .cpu_backend = GetParam()});
  const Case inputs =
      make_case(DType::kF32, {1, 32, 50, 50}, {24, 32, 3, 3}, {.padding = {1}}, random);
  Array output = convolve_with_onednn(inputs, Format::kChannelsFirst).value();
  for (const double error : {0.0, 1.0}) {
    output.add({0, 20, 47, 3}, error);
    const Report serial = verify(inputs.operation(), output.view(), {}, context);
    const Report parallel = verify(inputs.operation(), output.view(), {}, threaded);
    EXPECT_EQ(serial.ok(), error == 0);
    EXPECT_EQ(to_string(parallel), to_string(serial));
    EXPECT_EQ(parallel.margin, serial.margin);
  }
}

TEST_P(Convolutions, NeedNoMoreMemoryForMorePixels) {
  const auto scratch_bytes = [&](Index length) {
    const Case inputs = make_case(DType::kF32, {1, 4, length}, {8, 4, 5}, {.padding = {2}}, random);
    const Array output = convolve_with_onednn(inputs, Format::kChannelsFirst).value();
    EXPECT_THAT(verify(inputs.operation(), output.view(), {}, context), passes());
    return context.scratch_bytes();
  };
  const std::size_t bytes = scratch_bytes(5'000);
  EXPECT_EQ(scratch_bytes(50'000), bytes);
}

TEST_P(Convolutions, WorkInMatchersAndMonitors) {
  const Case inputs = make_case(DType::kF32, {2, 6, 9, 9}, {6, 10, 3, 3},
                                {.stride = {2}, .groups = 2, .transposed = true}, random);
  Array output = convolve_plainly(inputs, Format::kChannelsLast);
  Monitor monitor;
  const Result<Layer> layer = monitor.add_convolution("up", inputs.weight.view(), inputs.options,
                                                      context, inputs.bias->view());
  EXPECT_THAT(output.view(), IsResultOf(inputs.operation()));
  EXPECT_THAT(monitor.check(*layer, inputs.operation(), output.view(), context).report, passes());
  output.add({1, 13, 18, 0}, 1);
  EXPECT_THAT(output.view(), testing::Not(IsResultOf(inputs.operation())));
  expect_one_finding(monitor.check(*layer, inputs.operation(), output.view(), context).report,
                     {1, 13, 18, 0});
}

}  // namespace
}  // namespace matcheck::test::convolutions
