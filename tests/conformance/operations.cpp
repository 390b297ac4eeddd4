// Batches, linear layers, changed weights, large shapes and the torch_npu rule.

#include <cmath>

#include "conformance/trial.h"

namespace matcheck::test {
namespace {

struct Operations : Trial {
  [[nodiscard]] static Tensor with_error(Tensor c, Index row, Index column, double share = 4) {
    c.add(row, column, std::round(share * c.rms()));
    return c;
  }

  void each_batch_has_its_own_weights() {
    constexpr Index kBatch = 3;
    Tensor a(types.input, kBatch * 7, 50);
    Tensor b(types.input, kBatch * 50, 90);
    Tensor c(types.output, kBatch * 7, 90);
    Tensor bias = normal_tensor(types.output, 7, 1, random, 3);
    for (Index batch = 0; batch < kBatch; ++batch) {
      Inputs inputs = make_inputs(types.input, {7, 50, 90}, Data::kNormal, random);
      inputs.bias = bias;
      inputs.scalars = {2, -1};
      const Tensor product = multiply(inputs, types.output);
      const auto insert = [&](Tensor& whole, const Tensor& part) {
        whole.fill([&](Index i, Index j) {
          return i / part.rows() < batch ? whole.get(i, j) : part.get(i % part.rows(), j);
        });
      };
      insert(a, inputs.a);
      insert(b, inputs.b);
      insert(c, product);
    }
    const Operation operation =
        baddbmm(place(bias), place(a, {kBatch, 7, 50}), place(b, {kBatch, 50, 90}), {2, -1});
    require_verdict(verify(operation, place(c, {kBatch, 7, 90}), {}, context()), Verdict::kPass);
    const Report report =
        verify(operation, place(with_error(c, 2 * 7 + 4, 61), {kBatch, 7, 90}), {}, context());
    require(report.finding_count == 1 && report.findings[0].index == Shape{2, 4, 61},
            "one finding, at [2, 4, 61]", report);
  }

  void linear_layer_with_weights_that_change() {
    Inputs inputs = make_inputs(types.input, {6, 96, 130}, Data::kNormal, random, Layout::kRowMajor,
                                Layout::kColumnMajor);
    inputs.bias = normal_tensor(types.output, 1, 130, random);
    const TensorView weight = place(inputs.b, {130, 96});
    const Result<PreparedWeights> prepared = prepare_linear(weight, {}, context());
    require_ok(prepared.status());
    const Operation layer =
        linear(place(inputs.a, {2, 3, 96}), *prepared, place(*inputs.bias, {130}));
    const auto run = [&] {
      return verify(layer, place(multiply(inputs, types.output), {2, 3, 130}), {}, context());
    };
    require_verdict(run(), Verdict::kPass);

    inputs.b.set(40, 1, types.is_exact() ? inputs.b.get(40, 1) + 128 : 96);
    overwrite(weight, inputs.b);
    require_findings(run(), element(1, 40), FindingKind::kOperandChanged);
  }

  void more_rows_than_one_launch_takes() {
    const Inputs inputs = make_inputs(types.input, {33'000, 5, 9}, Data::kNormal, random);
    const Tensor c = with_error(multiply(inputs, types.output), 32'999, 7);
    for (const Mode mode : {Mode::kOneShot, Mode::kPrepared}) {
      require_findings(check(inputs, c, mode), element(32'999, 7));
    }
  }

  void torch_npu_rule_clears_only_faults_that_repeat() {
    if (types.is_exact()) return suite.leave_out();
    const Inputs inputs = make_inputs(types.input, {6, 40, 256}, Data::kNormal, random);
    const Tensor right = multiply(inputs, types.output);
    const Tensor wrong = with_error(right, 4, 9, 30);
    const auto run = [&](const Tensor& first, const Tensor& second) {
      return torch_npu_checksum(
          place(inputs.a), place(inputs.b), place(first),
          [&](const MutableView& scratch) { overwrite(scratch, second); }, context());
    };
    const TorchNpuReport clean = run(right, wrong);
    require(clean.ok() && clean.flagged_rows == 0, "no flagged row", clean);
    const TorchNpuReport transient = run(wrong, right);
    require(transient.verdict == Verdict::kFail && transient.flagged_rows == 1 &&
                transient.flagged_row == Shape{4} && transient.changed_rows == 1,
            "row 4 to be flagged and to change", transient);
    const TorchNpuReport repeated = run(wrong, wrong);
    require(repeated.ok() && repeated.flagged_rows == 1, "a flagged row that is cleared", repeated);
    Tensor spoilt = right;
    spoilt.set(2, 2, kNan);
    require_verdict(run(spoilt, spoilt), Verdict::kInconclusive);
  }
};

constexpr std::array kOperations = {
    MATCHECK_CASE(Operations, each_batch_has_its_own_weights),
    MATCHECK_CASE(Operations, linear_layer_with_weights_that_change),
    MATCHECK_CASE(Operations, more_rows_than_one_launch_takes),
    MATCHECK_CASE(Operations, torch_npu_rule_clears_only_faults_that_repeat),
};

}  // namespace

void run_operations(Suite& suite) {
  for (const Types types : {Types{DType::kF64, DType::kF64}, Types{DType::kF32, DType::kF32},
                            Types{DType::kF16, DType::kF16}, Types{DType::kBF16, DType::kBF16},
                            Types{DType::kF8E4M3FN, DType::kF32}, Types{DType::kI8, DType::kI32}}) {
    suite.run(kOperations, {.types = types, .seed = 14});
  }
}

}  // namespace matcheck::test
