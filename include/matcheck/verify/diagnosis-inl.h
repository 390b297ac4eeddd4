#pragma once

#include <string>

#include "matcheck/core/detail/float_environment.h"
#include "matcheck/core/detail/scratch.h"
#include "matcheck/verify/detail/diagnose/diagnosis_text.h"
#include "matcheck/verify/detail/diagnose/preset_guess.h"
#include "matcheck/verify/detail/lower/call_rules.h"
#include "matcheck/verify/detail/lower/quantized_copies.h"
#include "matcheck/verify/diagnosis.h"
#include "matcheck/verify/verify.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// Fills in the diagnosis, except for an arithmetic: for that it leaves guesses.
inline Status examine(const Report& report, const Call& call, const Argument& output,
                      Problem problem, Context& context, Diagnosis& diagnosis,
                      PresetGuess& guess) noexcept {
  const DefaultFloatEnvironment environment;
  const Precision precision = resolve_precision(
      product_facts(call, problem), report.arithmetic, report.bound,
      output.tensor.device.kind == DeviceKind::kCpu && environment.caller_flushes());
  ConfirmScratch scratch;
  TileScratch tiles;
  double* misfits = nullptr;
  MATCHECK_TRY(divide_scratch("diagnose", context, [&](Arena& arena) {
    scratch = ConfirmScratch(arena, problem);
    if (problem.is_quantized()) tiles = TileScratch(arena, problem.geometry.k, 1);
    misfits = arena.take<double>(problem.geometry.k);
  }));
  Queue queue = open_queue(call.name, context, output.tensor.device,
                           {call.plain_a(), call.plain_b(), call.read_bias(), &output});
  QuantizedCopies copies;
  copies.read_on_host(problem, queue);
  MATCHECK_TRY(queue.status());
  queue.stream().tiles = tiles;
  Report unused;
  ReportBuilder builder(unused, 1);
  Confirmer confirmer(queue, ElementBound(precision), scratch, builder);

  ErrorScan scan(problem, confirmer.element_judge(), diagnosis);
  if (!scan.run(confirmer) || diagnosis.wrong_elements == 0) return queue.status();
  diagnosis.terms = problem.geometry.k;
  const bool has_mistake =
      KnownBugMatcher(problem, precision, scan.wrong(), scratch, misfits, queue).find(diagnosis);
  if (!has_mistake && !precision.is_exact()) {
    guess = PresetGuess(problem, precision, report.arithmetic, scan.any(), scratch, queue);
  }
  return queue.status();
}

inline Status diagnose_failure(const Report& report, const Operation& operation,
                               const TensorView& output, Context& context,
                               Diagnosis& diagnosis) noexcept {
  const Call call(operation);
  MATCHECK_TRY(check_is_plain("diagnose", call));
  VerifyOptions options = {.arithmetic = report.arithmetic,
                           .bound = report.bound,
                           .depth = Depth::kExhaustive,
                           .max_findings = 1};
  if (call.weights.detached) {
    return invalid("diagnose", "{} is detached; expected the operands, to recompute with", call.b);
  }
  Problem problem;
  MATCHECK_TRY(lower_checked(call, output, options, context, problem));
  MATCHECK_TRY(check_report_is_about("diagnose", report, operation, output));
  diagnosis.shape = output.shape;
  if (is_empty(output.shape)) return {};
  PresetGuess guess;
  MATCHECK_TRY(examine(report, call, {"output", output}, problem, context, diagnosis, guess));

  for (const PresetGuess::Candidate& candidate : guess.candidates()) {
    options.arithmetic = candidate.arithmetic;
    const Report retried = verify(operation, output, options, context);
    MATCHECK_TRY(retried.status);
    if (!retried.ok()) continue;
    diagnosis.cause = Cause::kArithmetic;
    diagnosis.preset = candidate.name;
    break;
  }
  return {};
}

}  // namespace matcheck::detail::inline MATCHECK_MODE

namespace matcheck::inline MATCHECK_MODE {

MATCHECK_API Diagnosis diagnose(const Report& report, const Operation& operation,
                                const TensorView& output, Context& context) noexcept {
  if (report.verdict != Verdict::kFail) return {.status = report.status};
  Diagnosis diagnosis;
  const Status status = detail::diagnose_failure(report, operation, output, context, diagnosis);
  return status.ok() ? diagnosis : Diagnosis{.status = status};
}

MATCHECK_API Diagnosis diagnose(const Report& report, const Operation& operation,
                                const TensorView& output) noexcept {
  Context context;
  return diagnose(report, operation, output, context);
}

MATCHECK_API std::string to_string(const Diagnosis& diagnosis) {
  return diagnosis.status.ok() ? detail::describe_diagnosis(diagnosis)
                               : detail::describe_error(diagnosis.status);
}

}  // namespace matcheck::inline MATCHECK_MODE
