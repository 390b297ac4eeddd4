// Seeded random shapes, layouts, data and kernels. Each passes, and fails once it holds a NaN.

#include <algorithm>

#include "conformance/trial.h"
#include "support/random_case.h"

namespace matcheck::test {
namespace {

struct RandomProducts : Trial {
  void any_order_of_summation() {
    for (const Data data : kAllData) {
      Case made = random_case(types, data, 300'000, /*any_layout=*/random.one_in(2), random);
      note = made.description + " " + std::string(name_of(data));
      may_stay_undecided =
          size_bytes(types.output) == 1 || made.inputs.bias || data != Data::kNormal;
      const ModelKernel kernel = random_kernel(random);
      const Layout layout = random.pick(kAllLayouts);
      const Tensor c = without_overflow(
          made.inputs, [&] { return multiply(made.inputs, types.output, kernel, layout); });
      expect_correct(made.inputs, c, made.options);
    }
  }

  void non_finite_output_fails_wherever_it_lies() {
    const Inputs inputs = make_inputs(types.input, {9, 35, 67}, Data::kNormal, random);
    for (const Layout layout : kAllLayouts) {
      Tensor c = multiply(inputs, types.output, {}, layout);
      const auto row = random.pick<Index>({0, 3, 8});
      const auto column = random.pick<Index>({0, 37, 66});
      c.set(row, column, random.pick({kNan, kInfinity, -kInfinity}));
      expect_wrong(inputs, c, element(row, column));
    }
  }

  void non_finite_input_is_inconclusive() {
    Inputs inputs = make_inputs(types.input, {9, 35, 67}, Data::kNormal, random);
    inputs.bias = Tensor(types.output, 1, 67).fill_with(0);
    for (Tensor* input : {&inputs.a, &inputs.b, &*inputs.bias}) {
      const double before = input->get(0, 34);
      input->set(0, 34, random.pick({kNan, kInfinity}));
      expect_doubt(inputs, multiply(inputs, types.output), Doubt::kNonFiniteInput);
      input->set(0, 34, before);
    }
  }

  void default_arithmetic_allows_the_devices_shortcuts() {
    const Inputs inputs = make_inputs(types.input, {12, 256, 70}, Data::kPositive, random);
    const Arithmetic allowed =
        default_arithmetic(suite.target().device().kind, types.input, types.output);
    const ModelKernel kernel = {
        .order = Order::kSplitK,
        .accumulator_bits = allowed.accumulator_bits == 0 ? 53 : allowed.accumulator_bits,
        .truncates = allowed.truncates,
        .partials = allowed.reduced_partials ? std::optional(types.input) : std::nullopt,
        .flushes = allowed.flush_to_zero,
        .promotes = allowed.accumulator_run != 0};
    const Tensor c = multiply(inputs, types.output, kernel);
    require_verdict(verify(mm(place(inputs.a), place(inputs.b)), place(c), {}, context()),
                    Verdict::kPass);
  }
};

constexpr std::array kRandomProducts = {
    MATCHECK_CASE(RandomProducts, any_order_of_summation),
    MATCHECK_CASE(RandomProducts, default_arithmetic_allows_the_devices_shortcuts),
};
constexpr std::array kFloatProducts = {
    MATCHECK_CASE(RandomProducts, non_finite_output_fails_wherever_it_lies),
    MATCHECK_CASE(RandomProducts, non_finite_input_is_inconclusive),
};

}  // namespace

void run_random_products(Suite& suite) {
  std::uint64_t seed = suite.options().seed;
  for (const Types types : kAllTypes) {
    suite.run(kRandomProducts, {.types = types, .seed = ++seed});
    if (!types.is_exact()) suite.run(kFloatProducts, {.types = types, .seed = seed});
  }
}

}  // namespace matcheck::test
