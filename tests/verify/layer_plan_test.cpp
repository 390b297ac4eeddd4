// Prepared weights keep the plan of their first call. No later call may notice.

#include <array>
#include <cstddef>

#include "support/checks.h"

namespace matcheck::test {
namespace {

class LayerPlans : public testing::Test {
 protected:
  /// Mostly what the layer's usual call has, and sometimes anything near it.
  TensorView vary(TensorView x) {
    if (!random.one_in(3)) return x;
    const int last = x.shape.rank() - 1;
    switch (random.below(10)) {
      case 0:
        return view(x.data, random.pick({DType::kF16, DType::kF64, DType::kI32}), x.shape);
      case 1:
        x.shape[static_cast<int>(random.below(last + 1))] += random.pick<Index>({-1, 1, -100});
        return view(x.data, x.dtype, x.shape);
      case 2:
        x.strides[static_cast<int>(random.below(last + 1))] = random.pick<Index>({0, 2});
        return x;
      case 3:
        x.data = random.pick<const void*>(
            {nullptr, inputs.a.address(), inputs.b.address(), c.address(0, 3), c.address()});
        return x;
      case 4:
        x.device.kind = DeviceKind::kCuda;
        return x;
      case 5:
        x.offset_bytes = 4;
        return x;
      case 6:
        return view(x.data, x.dtype, {x.shape[last]});
      case 7:
        return view(x.data, x.dtype, {0, x.shape[last]});
      default:
        return view(x.data, x.dtype, {2, 2, x.shape[last]});
    }
  }

  VerifyOptions vary_options() {
    return random.pick<VerifyOptions>({{},
                                       {},
                                       {},
                                       {},
                                       {.arithmetic = Arithmetic::tf32()},
                                       {.bound = Bound::kWorstCase},
                                       {.depth = Depth::kExhaustive},
                                       {.groups = 3},
                                       {.max_findings = 0},
                                       {.max_recomputed_elements = 0}});
  }

  Random random{base_seed() + 61};
  /// Far larger than the views of them, so that no variation reads beyond.
  Inputs inputs = make_inputs(DType::kF32, {40, 24, 24}, Data::kNormal, random);
  Tensor c = multiply(inputs, DType::kF32);
};

TEST_F(LayerPlans, GiveTheReportsAndRefusalsOfAFirstCall) {
  const Tensor zeros = Tensor(DType::kF32, 40, 24).fill_with(0);
  const TensorView usual_a = inputs.a.reshaped({4, 24});
  const TensorView usual_c = c.reshaped({4, 24});
  std::array<int, 4> verdicts = {};
  for (int trial = 0; trial < 3000; ++trial) {
    const Index kind = random.below(4);
    const auto operation = [&](const PreparedWeights& weights, const TensorView& a,
                               const TensorView& bias, Scalars scalars) {
      return kind == 0   ? mm(a, weights)
             : kind == 1 ? matmul(a, weights)
             : kind == 2 ? addmm(bias, a, weights, scalars)
                         : linear(a, weights, bias);
    };
    const auto prepare = [&] {
      return kind == 3 ? *prepare_linear(inputs.b.transposed()) : *prepare_mm(inputs.b.view());
    };
    PreparedWeights used = prepare();
    PreparedWeights fresh = prepare();
    ASSERT_THAT(verify(operation(used, usual_a, zeros.reshaped({24}), {}), usual_c), passes());
    if (random.one_in(8)) {
      used.detach();
      fresh.detach();
    }

    const TensorView a = vary(usual_a);
    const TensorView output = vary(usual_c);
    const TensorView bias = vary(zeros.reshaped({24}));
    const auto scalars = random.pick<Scalars>({{}, {}, {}, {2, 1}, {0, 1}, {1, 0}});
    const VerifyOptions options = vary_options();
    const Report report = verify(operation(used, a, bias, scalars), output, options);
    ASSERT_EQ(to_string(report),
              to_string(verify(operation(fresh, a, bias, scalars), output, options)))
        << trial;
    ++verdicts.at(static_cast<std::size_t>(report.verdict));
  }
  for (const Verdict verdict : {Verdict::kPass, Verdict::kFail, Verdict::kError}) {
    EXPECT_GT(verdicts.at(static_cast<std::size_t>(verdict)), 100);
  }
}

}  // namespace
}  // namespace matcheck::test
