// Kernels that compute with less range or precision than they were declared to.

#include <cmath>

#include "conformance/trial.h"

namespace matcheck::test {
namespace {

struct WrongArithmetic : Trial {
  void last_of_many_terms_dropped() {
    const Inputs inputs = make_inputs(DType::kF32, {m, 1025, 96}, Data::kNormal, random);
    Inputs misread = inputs;
    for (Index i = 0; i < m; ++i) misread.a.set(i, 1024, 0);
    expect_wrong(inputs, multiply(misread, DType::kF32), anywhere, kIeee);
  }

  void byte_pairs_saturate_at_int16() {
    const Inputs inputs = {Tensor(DType::kU8, m, 2).fill_with(255),
                           Tensor(DType::kI8, 2, 64).fill_with(127)};
    expect_correct(inputs, Tensor(DType::kI32, m, 64).fill_with(64770));
    expect_wrong(inputs, Tensor(DType::kI32, m, 64).fill_with(32767), anywhere);
  }

  void fp16_accumulator_overflows() {
    const Inputs inputs = {Tensor(DType::kF16, m, 128).fill_with(50),
                           Tensor(DType::kF16, 128, 64).fill_with(50)};
    const Tensor c = multiply(inputs, DType::kF32, {.accumulator = DType::kF16});
    require(c.get(0, 0) == kInfinity, "the kernel overflows");
    expect_wrong(inputs, c, anywhere);
    expect_doubt(inputs, c, Doubt::kPossibleOverflow,
                 {.arithmetic = Arithmetic::fp16_accumulate()});
  }

  void tf32_fails_until_declared() {
    may_miss_below = 0.002;
    for (const Index k : {16, 256, 4096, 16384}) {
      const Inputs inputs = make_inputs(DType::kF32, {m, k, 256}, Data::kNormal, random);
      const Tensor c = multiply(rounded_to_tf32(inputs), DType::kF32);
      expect_wrong(inputs, c, anywhere, kIeee);
      expect_correct(inputs, c, {.arithmetic = Arithmetic::tf32()});
    }
  }

  void sixteen_bit_split_k_parts_fail_until_declared() {
    may_miss_below = 0.02;
    for (const Types pair : {Types{DType::kBF16, DType::kF32}, Types{DType::kBF16, DType::kBF16},
                             Types{DType::kF16, DType::kF32}, Types{DType::kF16, DType::kF16}}) {
      const Inputs inputs = make_inputs(pair.input, {m, 1024, 128}, Data::kNormal, random);
      const Tensor c =
          multiply(inputs, pair.output, {.order = Order::kSplitK, .partials = pair.input});
      expect_wrong(inputs, c, anywhere, kIeee);
      expect_correct(inputs, c, {.arithmetic = Arithmetic::reduced_split_k()});
    }
  }

  void doubles_computed_in_single_precision() {
    const Inputs inputs = make_inputs(DType::kF64, {m, 300, 64}, Data::kNormal, random);
    expect_wrong(inputs, multiply(inputs, DType::kF64, {.accumulator = DType::kF32}), anywhere);
  }

  void declared_shortcuts_still_leave_real_faults_visible() {
    const Inputs inputs = make_inputs(DType::kF16, {m, 128, 64}, Data::kNormal, random);
    Tensor c = multiply(inputs, DType::kF32);
    c.add(0, 37, 4 * c.rms());
    for (const Arithmetic& arithmetic :
         {Arithmetic::tensor_core(), Arithmetic::tensor_core_fp8(), Arithmetic::reduced_split_k(),
          Arithmetic::fp16_accumulate()}) {
      expect_wrong(inputs, c, element(0, 37), {.arithmetic = arithmetic});
    }
  }
};

constexpr std::array kWrongArithmetic = {
    MATCHECK_CASE(WrongArithmetic, last_of_many_terms_dropped),
    MATCHECK_CASE(WrongArithmetic, byte_pairs_saturate_at_int16),
    MATCHECK_CASE(WrongArithmetic, fp16_accumulator_overflows),
    MATCHECK_CASE(WrongArithmetic, tf32_fails_until_declared),
    MATCHECK_CASE(WrongArithmetic, sixteen_bit_split_k_parts_fail_until_declared),
    MATCHECK_CASE(WrongArithmetic, doubles_computed_in_single_precision),
    MATCHECK_CASE(WrongArithmetic, declared_shortcuts_still_leave_real_faults_visible),
};

}  // namespace

void run_wrong_arithmetic(Suite& suite) {
  for (const Index m : {1, 12}) suite.run(kWrongArithmetic, {.m = m, .seed = 12});
}

}  // namespace matcheck::test
