#pragma once

#include <cstdint>
#include <string>

#include "matcheck/testing/detail/shrinker.h"
#include "matcheck/testing/detail/sweep_text.h"
#include "matcheck/testing/sweep.h"

namespace matcheck::detail::inline MATCHECK_MODE {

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
    if (score <= best_score || !has_something_to_say(diagnosis)) continue;
    best_score = score;
    report.diagnosis = diagnosis;
    report.diagnosed = setup;
  }
}

}  // namespace matcheck::detail::inline MATCHECK_MODE

namespace matcheck::inline MATCHECK_MODE {

MATCHECK_API SweepReport sweep(KernelRef<KernelCall> kernel, const SweepOptions& options) {
  SweepReport report = {.status = detail::check_sweep_options(options), .seed = options.seed};
  if (!report.status.ok()) return report;
  const SweepOptions usable = detail::narrowed_for_packing(options);
  detail::Trial trial(kernel, usable);
  for (std::int64_t number = 0; number < options.cases && report.status.ok(); ++number) {
    const SweepCase setup = detail::CaseDrawer(usable, number).draw();
    detail::add_outcome(setup, trial.judge(setup), report);
    if (report.verdict != Verdict::kFail) continue;
    detail::shrink_and_diagnose(trial, usable, report);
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
