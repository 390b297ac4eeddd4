// grouped_mm, scaled and activated products, and mixed dtypes.

#include <algorithm>
#include <array>
#include <cmath>
#include <complex>
#include <tuple>

#include "conformance/trial.h"

namespace matcheck::test {
namespace {

struct Composites : Trial {
  static constexpr Size kSize = {24, 64, 130};

  /// `c` passes, and fails in one element once that is changed.
  Report expect_sharp(const Operation& operation, Tensor c, Index row, Index column) {
    const Report report = verify(operation, place(c), {}, context());
    require_verdict(report, Verdict::kPass);
    c.add(row, column, 2 * c.rms());
    require_findings(verify(operation, place(c), {}, context()), element(row, column));
    return report;
  }

  void experts_take_their_own_rows() {
    constexpr std::array<Index, 4> kEnds = {7, 7, 8, 21};
    const Tensor a = normal_tensor(types.input, kSize.m, kSize.k, random);
    const Tensor b = normal_tensor(types.input, 4 * kSize.k, kSize.n, random);
    Tensor c = Tensor(types.output, kSize.m, kSize.n).fill_with(3);
    for (Index expert = 3; expert >= 0; --expert) {
      Tensor own(types.input, kSize.k, kSize.n);
      own.fill([&](Index k, Index j) { return b.get(expert * kSize.k + k, j); });
      const Tensor product = multiply({a, own}, types.output);
      const Index end = kEnds.at(static_cast<std::size_t>(expert));
      c.fill([&](Index i, Index j) { return (i < end ? product : c).get(i, j); });
    }
    Tensor offsets(DType::kI32, 1, 4);
    offsets.fill([&](Index, Index expert) { return kEnds.at(static_cast<std::size_t>(expert)); });
    const TensorView experts = place(b, {4, kSize.k, kSize.n});
    const Result<PreparedWeights> prepared = prepare_mm(experts, {}, context());
    for (const Operand& weights : {Operand(experts), Operand(*prepared)}) {
      for (const Index row : {0, 7, 20})
        static_cast<void>(
            expect_sharp(grouped_mm(place(a), weights, place(offsets, {4})), c, row, 77));
    }
    offsets.set(0, 2, 6);
    require_refusal(
        verify(grouped_mm(place(a), experts, place(offsets, {4})), place(c), {}, context()).status,
        StatusCode::kInvalidArgument, "offsets[2] is 6");
  }

  void factors_keep_the_screen() {
    Inputs inputs = make_inputs(types.input, kSize, Data::kNormal, random);
    inputs.bias = normal_tensor(types.output, 1, kSize.n, random);
    Tensor rows(DType::kF32, kSize.m, 1);
    Tensor columns(DType::kF32, 1, kSize.n);
    rows.fill([](Index i, Index) { return static_cast<double>(i - 12) / 7; });
    columns.fill([](Index, Index j) { return 3 + std::sin(static_cast<double>(j)); });
    const Tensor product = multiply(inputs, DType::kF32);
    Tensor c(types.output, kSize.m, kSize.n);
    c.fill(
        [&](Index i, Index j) { return product.get(i, j) * rows.get(i, 0) * columns.get(0, j); });
    const Operation plain =
        addmm(place(*inputs.bias), place(inputs.a), *prepare_mm(place(inputs.b), {}, context()));
    const Report report =
        expect_sharp(scaled(scaled(plain, place(rows)), place(columns, {kSize.n})), c, 5, 77);
    require(report.suspect_rows == 0 && report.recomputed_elements == 0, "no suspect", report);
  }

  void activations_are_recomputed() {
    const Inputs inputs = make_inputs(types.input, kSize, Data::kNormal, random);
    const Tensor product = multiply(inputs, types.output);
    const Operation plain = mm(place(inputs.a), place(inputs.b));
    Tensor c = product;
    c.fill(
        [&](Index i, Index j) { return product.get(i, j) / (1 + std::exp(-product.get(i, j))); });
    const Report report = expect_sharp(activated(plain, Activation::kSilu), c, 5, 77);
    require(report.recomputed_elements == kSize.m * kSize.n, "every element", report);
    for (const Activation other : {Activation::kRelu, Activation::kGelu, Activation::kGeluTanh})
      require_verdict(verify(activated(plain, other), place(c), {}, context()), Verdict::kFail);
    c.set(5, 77, kNan);
    require_findings(verify(activated(plain, Activation::kSilu), place(c), {}, context()),
                     element(5, 77));
  }

  void three_floats_mix() {
    for (const DType other : {DType::kF32, DType::kF16, DType::kBF16}) {
      const Inputs inputs = {normal_tensor(types.input, kSize.m, kSize.k, random),
                             normal_tensor(other, kSize.k, kSize.n, random),
                             normal_tensor(DType::kF32, 1, kSize.n, random)};
      Tensor c = multiply(inputs, DType::kF16);
      expect_correct(inputs, c);
      c.add(5, 77, 4 * c.rms());
      expect_wrong(inputs, c, element(5, 77));
    }
  }

  /// The tensors hold the two parts of each number side by side.
  void complex_factors_may_be_conjugated() {
    if (types.input != DType::kF32) return suite.leave_out();
    const Tensor a = normal_tensor(DType::kF32, kSize.m, 2 * kSize.k, random);
    const Tensor b = normal_tensor(DType::kF32, kSize.k, 2 * kSize.n, random);
    const auto placed = [&](const Tensor& parts) {
      TensorView numbers = place(parts, {parts.rows(), parts.columns() / 2});
      numbers.dtype = DType::kComplex64;
      return numbers;
    };
    for (const bool is_of_a : {true, false}) {
      Tensor c(DType::kF32, kSize.m, 2 * kSize.n);
      c.fill([&](Index i, Index j) {
        std::complex<double> sum;
        for (Index k = 0; k < kSize.k; ++k) {
          const std::complex x(a.get(i, 2 * k), a.get(i, 2 * k + 1));
          const std::complex y(b.get(k, j / 2 * 2), b.get(k, j / 2 * 2 + 1));
          sum += is_of_a ? std::conj(x) * y : x * std::conj(y);
        }
        return j % 2 == 0 ? sum.real() : sum.imag();
      });
      const Operand left = is_of_a ? conjugated(placed(a)) : placed(a);
      const Operand right = is_of_a ? placed(b) : conjugated(placed(b));
      for (const Operand& weights : {right, Operand(*prepare_mm(right, {}, context()))})
        require_verdict(verify(mm(left, weights), placed(c), {}, context()), Verdict::kPass);
      require_verdict(verify(mm(placed(a), placed(b)), placed(c), {}, context()), Verdict::kFail);
      c.add(5, 2 * 77 + 1, 1);
      require_findings(verify(mm(left, right), placed(c), {}, context()), element(5, 77));
    }
  }

  void zero_points_may_have_an_exact_output() {
    if (types.input != DType::kF32) return suite.leave_out();
    const Inputs codes = make_inputs(DType::kU8, kSize, Data::kNormal, random);
    Inputs values = {codes.a.converted(DType::kI8), codes.b};
    values.a.fill([&](Index i, Index k) { return codes.a.get(i, k) - 128; });
    Tensor c = multiply(values, DType::kI32);
    const Operation operation = mm(quantized(place(codes.a), {.zero_points = 128}), place(codes.b));
    require_verdict(verify(operation, place(c), {}, context()), Verdict::kPass);
    c.add(5, 77, 1);
    require_findings(verify(operation, place(c), {}, context()), element(5, 77));
  }

  void every_fnuz_code_is_decoded() {
    for (const auto& [dtype, fraction_bits, bias] :
         {std::tuple(DType::kF8E4M3FNUZ, 3, 8), {DType::kF8E5M2FNUZ, 2, 16}}) {
      Tensor codes(DType::kU8, 256, 1);
      codes.fill([](Index code, Index) { return code == 128 ? 0 : code; });
      Tensor values(DType::kF32, 256, 1);
      for (Index code = 0; code < 256; ++code) {
        const int exponent = static_cast<int>(code % 128) >> fraction_bits;
        const Index steps = code % (1 << fraction_bits) + (exponent > 0 ? 1 << fraction_bits : 0);
        values.set(code, 0,
                   std::ldexp(static_cast<double>(code < 128 ? steps : -steps),
                              std::max(exponent, 1) - bias - fraction_bits));
      }
      TensorView a = place(codes);
      TensorView one = place(Tensor(DType::kU8, 1, 1).fill_with(bias << fraction_bits));
      a.dtype = one.dtype = dtype;
      const TensorView c = place(values);
      require_verdict(verify(mm(a, one), c, {.depth = Depth::kExhaustive}, context()),
                      Verdict::kPass);
      codes.set(128, 0, 128);
      overwrite(a, codes);
      require_verdict(verify(mm(a, one), c, {}, context()), Verdict::kInconclusive);
    }
  }
};

constexpr std::array kComposites = {
    MATCHECK_CASE(Composites, experts_take_their_own_rows),
    MATCHECK_CASE(Composites, factors_keep_the_screen),
    MATCHECK_CASE(Composites, activations_are_recomputed),
    MATCHECK_CASE(Composites, three_floats_mix),
    MATCHECK_CASE(Composites, complex_factors_may_be_conjugated),
    MATCHECK_CASE(Composites, zero_points_may_have_an_exact_output),
    MATCHECK_CASE(Composites, every_fnuz_code_is_decoded),
};

}  // namespace

void run_composites(Suite& suite) {
  for (const DType dtype : {DType::kF32, DType::kBF16})
    suite.run(kComposites, {.types = Types{dtype, dtype}, .seed = 20});
}

}  // namespace matcheck::test
