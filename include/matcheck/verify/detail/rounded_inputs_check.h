#pragma once

// The last test of an exhaustive check, once every element has passed on its own.

#include <cstdint>
#include <optional>

#include "matcheck/backend/detail/select_backend.h"
#include "matcheck/core/config.h"
#include "matcheck/core/detail/scratch.h"
#include "matcheck/verify/detail/confirm/input_fingerprint.h"
#include "matcheck/verify/detail/panel_check.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// Fails a report that passed if its errors are those of rounded factors. A kernel treats all of
/// its products alike, so the first run of chosen rows stands for the rest.
MATCHECK_RARE inline Status check_for_rounded_inputs(const Check& check, Queue& queue,
                                                     Context& context, Report& report) noexcept {
  const Problem& problem = check.problem;
  const Precision& precision = check.plan.precision();
  if (is_empty(report.shape) || !InputFingerprint::applies(problem, precision)) return {};
  InputFingerprint fingerprint(precision, queue, cpu_backend(context.options().cpu_backend));
  MATCHECK_TRY(divide_scratch(check.call, context,
                              [&](Arena& arena) { fingerprint.divide(arena, problem.geometry); }));
  std::optional<InputFingerprint::Match> match;
  static_cast<void>(for_each_run(check.choice, [&](std::int64_t product, const Spread& rows) {
    match = fingerprint.find(rows.rows_of(problem.block(product)));
    return false;
  }));
  report.transfers = queue.transfers();
  if (!match) return queue.status();
  report.findings.push_back({FindingKind::kRoundedInputs, unravel(match->position, report.shape),
                             match->got, match->expected});
  report.finding_count = 1;
  report.detail_rounding = {static_cast<std::uint8_t>(match->rounding.bits),
                            match->rounding.direction == Direction::kTowardZero};
  report.verdict = Verdict::kFail;
  report.margin = -1;
  return queue.status();
}

}  // namespace matcheck::detail::inline MATCHECK_MODE
