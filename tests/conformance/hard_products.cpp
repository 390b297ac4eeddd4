// Correct products that other checkers have raised false alarms on.

#include <cmath>
#include <cstddef>
#include <vector>

#include "conformance/trial.h"

namespace matcheck::test {
namespace {

struct HardProducts : Trial {
  void expect_every_kernel_passes(const Inputs& inputs, DType output) {
    for (const LibraryKernel kernel : suite.options().library_kernels) {
      expect_correct(inputs, kernel(inputs, output));
    }
    for (const Order order : {Order::kForward, Order::kPairwise, Order::kLanes, Order::kSplitK}) {
      expect_correct(inputs, multiply(inputs, output, {.order = order}));
    }
  }

  void deep_rows_that_nearly_cancel() {
    for (const DType dtype : {DType::kF32, DType::kF16, DType::kBF16}) {
      expect_every_kernel_passes(make_inputs(dtype, {m, 16384, 9}, Data::kCancelling, random),
                                 dtype);
    }
  }

  void doubles_whose_row_sum_loses_an_element() {
    may_miss_below = 0x1p-52;
    Inputs inputs = {Tensor(DType::kF64, m, 1).fill_with(1), Tensor(DType::kF64, 1, 3)};
    inputs.b.fill([](Index, Index j) { return j == 1 ? 1 : 0x1p53 * static_cast<double>(1 - j); });
    Tensor c = multiply(inputs, DType::kF64);
    expect_correct(inputs, c);
    expect_correct(inputs, c, {.probe = Probe::kRowSum});
    c.set(0, 1, 0);
    expect_wrong(inputs, c, element(0, 1));
  }

  void integer_row_sum_beyond_int32() {
    const Inputs inputs = {Tensor(DType::kI8, m, 4096).fill_with(127),
                           Tensor(DType::kI8, 4096, 128).fill_with(127)};
    const Tensor c = Tensor(DType::kI32, m, 128).fill_with(4096 * 127 * 127);
    expect_correct(inputs, c);
    expect_correct(inputs, c, {.probe = Probe::kRowSum});
  }

  void values_whose_squares_underflow() {
    const Inputs inputs = {normal_tensor(DType::kF32, m, 100, random, 1e-24),
                           normal_tensor(DType::kF32, 100, 70, random)};
    // Only a check that waits can download these rows.
    require_verdict(check(inputs, multiply(inputs, DType::kF32), Mode::kDetached), Verdict::kPass);
    may_stay_undecided = !is_on_host();
    expect_every_kernel_passes(inputs, DType::kF32);
    expect_wrong(inputs, Tensor(DType::kF32, m, 70).fill_with(0), anywhere, kIeee);
  }

  void constant_matrices() {
    for (const DType dtype : {DType::kF64, DType::kF32, DType::kBF16}) {
      expect_every_kernel_passes(make_inputs(dtype, {m, 2048, 70}, Data::kConstant, random), dtype);
    }
  }

  void terms_that_grow_in_each_lane_but_not_in_total() {
    may_stay_undecided = true;
    for (const std::vector<double>& terms :
         {std::vector{0.1, 0.2, 0.4, -0.7}, std::vector{0.1, 0.2, -0.3}}) {
      for (const Layout layout : {Layout::kRowMajor, Layout::kColumnMajor}) {
        Inputs inputs = {Tensor(DType::kF32, m, 6144).fill_with(1),
                         Tensor(DType::kF32, 6144, 20, layout)};
        inputs.b.fill(
            [&](Index k, Index) { return terms[static_cast<std::size_t>(k) % terms.size()]; });
        expect_every_kernel_passes(inputs, DType::kF32);
        expect_correct(inputs, multiply(inputs, DType::kF32, {.order = Order::kLanes, .ways = 48}));
      }
    }
  }

  void huge_bias_added_first() {
    Inputs inputs = make_inputs(DType::kF32, {m, 1024, 70}, Data::kNormal, random);
    inputs.bias = normal_tensor(DType::kF32, 1, 70, random, 32 * 1e4);
    expect_correct(inputs, multiply(inputs, DType::kF32, {.epilogue = Epilogue::kBiasFirst}),
                   kIeee);
  }

  void fp16_output_rightly_overflows() {
    may_stay_undecided = true;
    Inputs inputs = {Tensor(DType::kF16, m, 64).fill_with(50), Tensor(DType::kF16, 64, 70)};
    inputs.b.fill([](Index, Index j) { return j % 3 == 0 ? 1 : j % 3 == 1 ? 50 : -50; });
    Tensor c = multiply(inputs, DType::kF16);
    require(c.get(0, 2) == -kInfinity, "the kernel overflows");
    expect_correct(inputs, c);
    // Partial sums in f16, which CUDA's default allows, could overflow to any of these.
    Arithmetic wide_sums =
        default_arithmetic(suite.target().device().kind, DType::kF16, DType::kF16);
    wide_sums.reduced_partials = false;
    for (const double wrong : {kInfinity, kNan, -65504.0}) {
      c.set(0, 2, wrong);
      expect_wrong(inputs, c, element(0, 2), {.arithmetic = wide_sums});
      require(!check(inputs, c, Mode::kOneShot).ok(), "no pass under the default arithmetic");
    }
  }

  void product_rounded_before_a_bias_that_cancels_it() {
    for (const DType dtype : {DType::kF32, DType::kF16, DType::kBF16}) {
      Inputs inputs = make_inputs(dtype, {m, 256, 70}, Data::kPositive, random);
      inputs.bias = Tensor(dtype, 1, 70).fill_with(-64);
      expect_correct(inputs, multiply(inputs, dtype, {.epilogue = Epilogue::kRoundTwice}));
    }
  }
};

constexpr std::array kHardProducts = {
    MATCHECK_CASE(HardProducts, deep_rows_that_nearly_cancel),
    MATCHECK_CASE(HardProducts, doubles_whose_row_sum_loses_an_element),
    MATCHECK_CASE(HardProducts, integer_row_sum_beyond_int32),
    MATCHECK_CASE(HardProducts, values_whose_squares_underflow),
    MATCHECK_CASE(HardProducts, constant_matrices),
    MATCHECK_CASE(HardProducts, terms_that_grow_in_each_lane_but_not_in_total),
    MATCHECK_CASE(HardProducts, huge_bias_added_first),
    MATCHECK_CASE(HardProducts, fp16_output_rightly_overflows),
    MATCHECK_CASE(HardProducts, product_rounded_before_a_bias_that_cancels_it),
};

}  // namespace

void run_hard_products(Suite& suite) {
  for (const Index m : {1, 9}) suite.run(kHardProducts, {.m = m, .seed = 13});
}

}  // namespace matcheck::test
