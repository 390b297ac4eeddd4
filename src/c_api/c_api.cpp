#include "matcheck/c_api.h"

#include <new>

#include "c_api/answers.h"
#include "c_api/arguments.h"
#include "matcheck/args/check_args.h"
#include "matcheck/compare/asum.h"
#include "matcheck/runtime/detail/names.h"
#include "matcheck/verify/diagnosis.h"

namespace mc = matcheck;
using mc::detail::answer;
using mc::detail::answer_with;
using mc::detail::BorrowedContext;
using mc::detail::CArguments;

namespace {

template <class Options>
Options probe_of(const mc::VerifyOptions& all) noexcept {
  return {.groups = all.groups, .seed = all.seed};
}

/// Calls `check` with the output as a view, plain or quantised.
template <class Check>
auto with_output(const mc::Operand& output, const Check& check) noexcept {
  const mc::detail::OperandState& state = output.detail_state();
  return state.quantized ? check(mc::QuantizedView(*state.quantized)) : check(state.tensor);
}

/// The names are literals, and so end in a null.
template <class Enum>
const char* name_if_known(Enum value) noexcept {
  return value == Enum{} ? "" : mc::detail::kNames<Enum>[static_cast<std::size_t>(value)].data();
}

void enter(const mc::Diagnosis& found, matcheck_diagnosis& diagnosis) {
  diagnosis.cause = name_if_known(found.cause);
  diagnosis.place = name_if_known(found.place);
  diagnosis.preset = found.preset.empty() ? "" : found.preset.data();
  diagnosis.wrong_elements = found.wrong_elements;
  to_string(found).copy(diagnosis.text, sizeof(diagnosis.text) - 1);
}

}  // namespace

matcheck_context* matcheck_context_create() { return new (std::nothrow) matcheck_context; }

void matcheck_context_destroy(matcheck_context* context) { delete context; }

matcheck_verdict matcheck_prepare(int32_t kind, const matcheck_tensor* tensor,
                                  const matcheck_options* options, matcheck_context* context,
                                  matcheck_weights** weights, matcheck_report* report) {
  CArguments arguments("matcheck_prepare");
  if (!arguments.is_given("weights", weights)) return answer(arguments.status(), report);
  const mc::OperationKind own = arguments.kind(kind);
  arguments.require(own < mc::OperationKind::kConvolution,
                    "kind is {}; expected a matrix product, or matcheck_prepare_convolution",
                    name_of(own));
  const mc::Operand matrix = arguments.operand("tensor", tensor);
  const auto probe = probe_of<mc::PrepareOptions>(arguments.options(options));
  return answer_with(weights, arguments.status(), report, [&] {
    BorrowedContext borrowed(context);
    return own == mc::OperationKind::kLinear ? prepare_linear(matrix, probe, borrowed.get())
                                             : prepare_mm(matrix, probe, borrowed.get());
  });
}

matcheck_verdict matcheck_prepare_convolution(const matcheck_tensor* tensor,
                                              const matcheck_convolution* convolution,
                                              const matcheck_options* options,
                                              matcheck_context* context, matcheck_weights** weights,
                                              matcheck_report* report) {
  CArguments arguments("matcheck_prepare_convolution");
  const mc::Operand weight = arguments.operand("tensor", tensor);
  const mc::ConvolutionOptions layout = arguments.options(convolution);
  const auto probe = probe_of<mc::PrepareOptions>(arguments.options(options));
  return answer_with(weights, arguments.status(), report, [&] {
    return prepare_convolution(weight, layout, probe, BorrowedContext(context).get());
  });
}

void matcheck_weights_detach(matcheck_weights* weights) {
  if (weights != nullptr) weights->weights.detach();
}

void matcheck_weights_destroy(matcheck_weights* weights) { delete weights; }

matcheck_verdict matcheck_verify(const matcheck_operation* operation, const matcheck_tensor* output,
                                 const matcheck_options* options, matcheck_context* context,
                                 matcheck_report* report) {
  CArguments arguments("matcheck_verify");
  const mc::Operation product = arguments.operation(operation);
  const mc::Operand c = arguments.operand("output", output);
  const mc::VerifyOptions settings = arguments.options(options);
  if (!arguments.status().ok()) return answer(arguments.status(), report);
  const auto check = [&](const auto& view) {
    return verify(product, view, settings, BorrowedContext(context).get());
  };
  return answer(with_output(c, check), report);
}

matcheck_verdict matcheck_diagnose(const matcheck_operation* operation,
                                   const matcheck_tensor* output, const matcheck_options* options,
                                   matcheck_context* context, matcheck_diagnosis* diagnosis,
                                   matcheck_report* report) {
  if (diagnosis == nullptr || diagnosis->struct_size < sizeof(matcheck_diagnosis)) {
    return answer({mc::StatusCode::kInvalidArgument,
                   "matcheck_diagnose: diagnosis is null or too small; expected one from "
                   "MATCHECK_DIAGNOSIS_INIT"},
                  report);
  }
  *diagnosis = {diagnosis->struct_size, "", "", "", 0, {}};
  CArguments arguments("matcheck_diagnose");
  const mc::Operation product = arguments.operation(operation);
  const mc::TensorView c = arguments.tensor("output", output);
  const mc::VerifyOptions settings = arguments.options(options);
  if (!arguments.status().ok()) return answer(arguments.status(), report);
  BorrowedContext borrowed(context);
  const mc::Report result = verify(product, c, settings, borrowed.get());
  if (result.verdict != mc::Verdict::kFail) return answer(result, report);
  const mc::Diagnosis found = diagnose(result, product, c, borrowed.get());
  if (found.status.ok()) enter(found, *diagnosis);
  return answer(result, report);
}

matcheck_verdict matcheck_expect(const matcheck_operation* operation,
                                 const matcheck_options* options, matcheck_context* context,
                                 matcheck_expectation** expectation, matcheck_report* report) {
  CArguments arguments("matcheck_expect");
  const mc::Operation product = arguments.operation(operation);
  const auto probe = probe_of<mc::ExpectOptions>(arguments.options(options));
  return answer_with(expectation, arguments.status(), report,
                     [&] { return expect(product, probe, BorrowedContext(context).get()); });
}

matcheck_verdict matcheck_verify_expectation(const matcheck_expectation* expectation,
                                             const matcheck_tensor* output,
                                             const matcheck_options* options,
                                             matcheck_context* context, matcheck_report* report) {
  CArguments arguments("matcheck_verify_expectation");
  arguments.is_given("expectation", expectation);
  const mc::TensorView c = arguments.tensor("output", output);
  const mc::VerifyOptions settings = arguments.options(options);
  if (expectation == nullptr || !arguments.status().ok()) return answer(arguments.status(), report);
  return answer(verify(expectation->expectation, c, settings, BorrowedContext(context).get()),
                report);
}

void matcheck_expectation_destroy(matcheck_expectation* expectation) { delete expectation; }

matcheck_verdict matcheck_check_args(const matcheck_operation* operation,
                                     const matcheck_tensor* output, matcheck_report* report) {
  CArguments arguments("matcheck_check_args");
  const mc::Operation product = arguments.operation(operation);
  const mc::Operand c = arguments.operand("output", output);
  if (!arguments.status().ok()) return answer(arguments.status(), report);
  return answer(with_output(c, [&](const auto& view) { return check_args(product, view); }),
                report);
}

matcheck_verdict matcheck_compare(const matcheck_tensor* output, const matcheck_tensor* reference,
                                  const matcheck_compare_options* options,
                                  matcheck_context* context, matcheck_report* report) {
  CArguments arguments("matcheck_compare");
  const mc::TensorView got = arguments.tensor("output", output);
  const mc::TensorView expected = arguments.tensor("reference", reference);
  const mc::CompareOptions settings = arguments.options(options);
  if (!arguments.status().ok()) return answer(arguments.status(), report);

  const mc::CompareReport result = compare(got, expected, settings, BorrowedContext(context).get());
  return answer(result, report, [&](matcheck_report& filled) {
    filled.relative_error = result.relative_error;
    filled.smallest_tol = result.smallest_tol;
    if (filled.struct_size >= sizeof(matcheck_report)) filled.bias_ulps = result.bias_ulps;
    if (result.ok() || !result.worst_element) return;
    const mc::ComparedElement& worst = *result.worst_element;
    filled.finding_count = 1;
    filled.findings[0] = mc::detail::to_c(
        {mc::FindingKind::kElement, worst.index, worst.got.real, worst.expected.real});
  });
}

matcheck_verdict matcheck_asum(const matcheck_tensor* x, matcheck_context* context, double* sum,
                               matcheck_report* report) {
  CArguments arguments("matcheck_asum");
  const mc::TensorView values = arguments.tensor("x", x);
  arguments.require(sum != nullptr, "sum is null; expected a pointer");
  if (sum == nullptr || !arguments.status().ok()) return answer(arguments.status(), report);

  const mc::Result<double> result = asum(values, BorrowedContext(context).get());
  if (answer(result.status(), report) != MATCHECK_PASS) return MATCHECK_ERROR;
  *sum = *result;
  return MATCHECK_PASS;
}
