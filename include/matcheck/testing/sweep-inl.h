#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>

#include "matcheck/testing/detail/sweep_cases.h"
#include "matcheck/testing/detail/sweep_text.h"
#include "matcheck/testing/sweep.h"

namespace matcheck::detail::inline MATCHECK_MODE {

inline constexpr std::string_view kSweepCall = "sweep";
inline constexpr std::int64_t kMaxSweepExtent = 65537;

inline Status check_range(std::string_view name, std::int64_t value, std::int64_t lowest,
                          std::int64_t highest) noexcept {
  if (lowest <= value && value <= highest) return {};
  return invalid(kSweepCall, "{} is {}; expected {} to {}", name, value, lowest, highest);
}

/// The dtypes, the arithmetic and the scalars are tried on an empty product.
inline Status check_sweep_product(const SweepOptions& options, Scalars scalars) noexcept {
  if (options.operation == OperationKind::kMatmul || options.operation > OperationKind::kLinear) {
    return invalid(kSweepCall, "operation is matmul; expected mm, bmm, addmm, baddbmm or linear");
  }
  const TensorView output = view(nullptr, output_dtype_of(options), {0, 0});
  const Operation product =
      addmm(output, view(nullptr, options.input_dtype, {0, 0}),
            view(nullptr, options.b_dtype.value_or(options.input_dtype), {0, 0}), scalars);
  return in_call(kSweepCall, verify(product, output, {.arithmetic = options.arithmetic}).status);
}

inline Status check_sweep_options(const SweepOptions& options) noexcept {
  if (options.a_layouts.empty() || options.b_layouts.empty() || options.c_layouts.empty() ||
      options.data.empty() || options.scalars.empty() || options.biases.empty()) {
    return invalid(
        kSweepCall,
        "a list of layouts, data, scalars or biases is empty; expected a choice in each");
  }
  for (const Scalars scalars : options.scalars) MATCHECK_TRY(check_sweep_product(options, scalars));
  MATCHECK_TRY(check_range("cases", options.cases, 1, INT32_MAX));
  MATCHECK_TRY(check_range("max_extent", options.max_extent, 1, kMaxSweepExtent));
  const std::int64_t largest_multiple = std::min<std::int64_t>(options.max_extent, 1024);
  MATCHECK_TRY(check_range("m_multiple", options.m_multiple, 1, largest_multiple));
  MATCHECK_TRY(check_range("n_multiple", options.n_multiple, 1, largest_multiple));
  return check_range("k_multiple", options.k_multiple, 1, largest_multiple);
}

inline Status check_sweep_case(const SweepCase& setup, const SweepOptions& options) noexcept {
  MATCHECK_TRY(check_sweep_product(options, setup.scalars));
  const bool is_batched = has_batch_axis(options.operation);
  MATCHECK_TRY(check_range("batch", setup.batch, is_batched ? 0 : 1, is_batched ? 1024 : 1));
  MATCHECK_TRY(check_range("m", setup.m, 0, kMaxSweepExtent));
  MATCHECK_TRY(check_range("n", setup.n, 0, kMaxSweepExtent));
  MATCHECK_TRY(check_range("k", setup.k, 0, kMaxSweepExtent));
  if (!has_scalars(options.operation) && setup.scalars != Scalars{}) {
    return invalid(kSweepCall, "{} takes no scalars; expected 1 and 1", name_of(options.operation));
  }
  const std::int64_t largest = std::max({setup.m * setup.n, setup.m * setup.k, setup.k * setup.n});
  return check_range("the number of elements in a tensor", setup.batch * largest, 0, 1 << 26);
}

/// Enters one case in the report.
inline void add_outcome(const SweepCase& setup, const Outcome& outcome, SweepReport& report) {
  const Verdict verdict = outcome.defect != Defect::kNone ? Verdict::kFail : outcome.report.verdict;
  if (outcome.is_declined) {
    ++report.declined_cases;
  } else if (verdict == Verdict::kPass) {
    ++report.passed_cases;
  } else if (verdict == Verdict::kError) {
    report.status = outcome.report.status;
  } else if (verdict == Verdict::kFail || report.inconclusive_cases++ == 0) {
    report.defect = outcome.defect;
    report.smallest = report.diagnosed = setup;
    report.report = outcome.report;
  }
  const bool is_clear = report.passed_cases > 0 && report.inconclusive_cases == 0;
  report.verdict = !report.status.ok()              ? Verdict::kError
                   : report.defect != Defect::kNone ? Verdict::kFail
                   : is_clear                       ? Verdict::kPass
                                                    : Verdict::kInconclusive;
}

inline void shrink_and_diagnose(Trial& trial, const SweepOptions& options, SweepReport& report) {
  Shrinker shrinker(trial, options, report.smallest, {false, report.defect, report.report});
  shrinker.simplify();
  const SweepCase original = shrinker.best();
  for (bool has_changed = true; has_changed;) {
    has_changed = shrinker.shorten();
    has_changed |= shrinker.simplify();
  }
  report.smallest = shrinker.best();
  report.report = shrinker.outcome().report;
  if (report.defect != Defect::kWrongValues && report.defect != Defect::kUnwrittenOutput) return;

  int best_score = -1;
  for (const SweepCase& setup : cases_to_diagnose(report.smallest, original, options)) {
    if (trial.judge(setup).defect != report.defect) continue;
    const Diagnosis diagnosis = trial.explain(setup, report.defect);
    // A few wrong elements lie in some place by chance, so only a cause beats a larger case.
    const int score = diagnosis.cause != Cause::kUnknown ? 1 : 0;
    if (score <= best_score || diagnosis.wrong_elements == 0) continue;
    best_score = score;
    report.diagnosis = diagnosis;
    report.diagnosed = setup;
  }
}

}  // namespace matcheck::detail::inline MATCHECK_MODE

namespace matcheck::inline MATCHECK_MODE {

MATCHECK_API SweepReport sweep(KernelRef<KernelCall> kernel, const SweepOptions& options) {
  SweepReport report = {.status = detail::check_sweep_options(options), .seed = options.seed};
  detail::Trial trial(kernel, options);
  for (std::int64_t number = 0; number < options.cases && report.status.ok(); ++number) {
    const SweepCase setup = detail::draw_case(options, number);
    detail::add_outcome(setup, trial.judge(setup), report);
    if (report.verdict != Verdict::kFail) continue;
    detail::shrink_and_diagnose(trial, options, report);
    break;
  }
  return report;
}

MATCHECK_API SweepReport sweep_case(KernelRef<KernelCall> kernel, const SweepCase& setup,
                                    const SweepOptions& options) {
  SweepReport report = {.status = detail::check_sweep_case(setup, options), .seed = options.seed};
  if (!report.status.ok()) return report;
  detail::Trial trial(kernel, options);
  detail::add_outcome(setup, trial.judge(setup), report);
  if (report.defect == Defect::kWrongValues || report.defect == Defect::kUnwrittenOutput) {
    report.diagnosis = trial.explain(setup, report.defect);
  }
  return report;
}

MATCHECK_API std::string to_string(const SweepCase& setup) { return detail::describe_case(setup); }

MATCHECK_API std::string to_string(const SweepReport& report) {
  return report.verdict == Verdict::kError ? detail::describe_error(report.status)
                                           : detail::describe_sweep(report);
}

}  // namespace matcheck::inline MATCHECK_MODE
