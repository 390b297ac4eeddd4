// Attention: the host's verdicts on every device, from copies of no more than it needs.

#include <cmath>
#include <limits>

#include "conformance/trial.h"
#include "support/attention_case.h"

namespace matcheck::test {
namespace {

struct Attention : Trial {
  Report check(const AttentionCase& inputs, const Tensor& output, VerifyOptions options = {}) {
    const AttentionCase::Viewer placed = [&](const Tensor& x, const Shape& shape,
                                             const Shape& strides) {
      return TensorView(place(x, shape, strides));
    };
    options.arithmetic = Arithmetic::ieee();
    return verify(inputs.operation(placed), AttentionCase::heads_of(output, inputs.heads, placed),
                  options, context());
  }

  void attention_is_judged_as_on_the_host() {
    AttentionCase inputs(types.input, {.queries = 70, .keys = 150}, random, Layout::kColumnMajor);
    inputs.options = {.is_causal = true, .causal_align = CausalAlign::kBottomRight};
    inputs.sinks = normal_tensor(DType::kF32, 1, inputs.heads, random);
    inputs.mask = normal_tensor(types.input, 70, 150, random);
    Tensor output = inputs.attend(types.output);
    Context on_host({.cpu_backend = context().options().cpu_backend});
    const Report host =
        verify(inputs.operation(), AttentionCase::heads_of(output, inputs.heads), {}, on_host);
    const Report report = check(inputs, output);
    require(report.ok() && report.detectable_error == host.detectable_error,
            "the host's pass and limit", report);
    output.add(3 * 70 + 66, 5, 0.5);
    const Report wrong = check(inputs, output);
    require(wrong.finding_count == 1 && wrong.findings[0].index == Shape{3, 66, 5},
            "one finding, at [3, 66, 5]", wrong);
  }

  void attention_reads_a_boolean_mask() {
    AttentionCase inputs(types.input, {.heads = 1, .key_heads = 1}, random);
    inputs.options.window = std::pair(2, 5);
    const Tensor flags =
        Tensor(DType::kU8, 9, 70, Layout::kColumnMajor).fill([](Index row, Index key) {
          return row - 2 <= key && key <= row + 5;
        });
    TensorView mask = place(flags);
    mask.dtype = DType::kBool;
    const Operation operation =
        attention(place(inputs.query), place(inputs.key), place(inputs.value), mask);
    require_verdict(verify(operation, place(inputs.attend(types.output)), {}, context()),
                    Verdict::kPass);
    inputs.options.window = std::pair(2, 6);
    require_verdict(verify(operation, place(inputs.attend(types.output)), {}, context()),
                    Verdict::kFail);
  }

  void attention_moves_only_what_its_rows_see() {
    AttentionCase inputs(types.input, {.heads = 2, .queries = 16, .keys = 2048}, random);
    inputs.mask = Tensor(DType::kF32, 1, 2048).fill([](Index, Index key) {
      return key < 100 ? 0 : -std::numeric_limits<double>::infinity();
    });
    Tensor output = inputs.attend(types.output);
    const Report report = check(inputs, output, {.row_share = 1.0 / 32});
    require_verdict(report, Verdict::kPass);
    // One row with its mask, and the two tiles of 64 keys that it sees.
    const Index widths = inputs.query.columns() + inputs.value.columns();
    const Index needed =
        is_on_host() ? 0 : 4 * Index{2048} + (128 + 1) * widths * size_bytes(types.input);
    require(report.transfers.bytes_to_host == needed &&
                report.transfers.download_reason.empty() == is_on_host(),
            std::to_string(needed) + " bytes on the host, with a reason", report);

    output.set(20, 3, std::nan(""));
    require_verdict(check(inputs, output), Verdict::kFail);
    inputs.value.set(2048 + 2000, 3, std::nan(""));
    require_verdict(check(inputs, output), Verdict::kInconclusive);
  }
};

}  // namespace

void run_attention(Suite& suite) {
  constexpr std::array kCases = {MATCHECK_CASE(Attention, attention_is_judged_as_on_the_host),
                                 MATCHECK_CASE(Attention, attention_reads_a_boolean_mask),
                                 MATCHECK_CASE(Attention, attention_moves_only_what_its_rows_see)};
  for (const DType dtype : {DType::kF32, DType::kBF16})
    suite.run(kCases, {.types = Types{dtype, dtype}});
}

}  // namespace matcheck::test
