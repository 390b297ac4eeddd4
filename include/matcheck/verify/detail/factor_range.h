#pragma once

// A kernel that casts its factors to f16 turns a larger one into infinity or into 65504, however
// small the terms are. The bounds see only the terms, so a failure is weighed against that here.

#include <algorithm>
#include <array>
#include <cstdint>

#include "matcheck/core/config.h"
#include "matcheck/verify/detail/confirm/suspects.h"
#include "matcheck/verify/detail/lower/plan.h"
#include "matcheck/verify/detail/sum/sum_store.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// Changed weights are found by comparing bits, which no arithmetic explains.
inline bool may_be_overflow_of_factor(const Plan& plan, const Report& report) noexcept {
  return plan.precision().casts_to_f16 && report.verdict == Verdict::kFail &&
         std::none_of(report.findings.begin(), report.findings.end(), [](const Finding& finding) {
           return finding.kind == FindingKind::kOperandChanged;
         });
}

inline bool exceeds_f16(double size) noexcept {
  return is_finite(size) && size > format_of(DType::kF16).max_finite;
}

/// Lines with a NaN or an infinity do not count: they cause doubts, and no findings.
inline bool has_line_beyond_f16(const Matrix& lines, Queue& queue) noexcept {
  constexpr std::int64_t kLinesAtOnce = 256;
  std::array<double, kLinesAtOnce> sums = {};
  std::array<double, kLinesAtOnce> maxima = {};
  for (std::int64_t first = 0; first < lines.rows && lines.columns > 0; first += kLinesAtOnce) {
    const std::int64_t count = std::min(kLinesAtOnce, lines.rows - first);
    queue.magnitudes({lines.take_rows(first, count), sums.data(), maxima.data()});
    if (!queue.finish()) return false;
    for (std::size_t line = 0; line < static_cast<std::size_t>(count); ++line) {
      if (is_finite(sums[line]) && exceeds_f16(maxima[line])) return true;
    }
  }
  return false;
}

/// `detached` stands for a B that cannot be read, and is otherwise null.
MATCHECK_RARE inline bool has_factor_beyond_f16(const Problem& problem,
                                                const Coefficients* detached,
                                                Queue& queue) noexcept {
  if (detached != nullptr && exceeds_f16(detached->column_norm)) return true;
  for (std::int64_t product = 0; product < problem.batch_count(); ++product) {
    const Block block = problem.block(product);
    const bool has_new_b = detached == nullptr && product % problem.products_per_b() == 0;
    if (has_line_beyond_f16(block.a, queue) ||
        (has_new_b && has_line_beyond_f16(block.b.transposed(), queue))) {
      return true;
    }
  }
  return false;
}

/// Without the operands, the norms of their lines stand for the largest elements. Requires a store
/// that keeps all expected sums.
MATCHECK_RARE inline bool may_have_factor_beyond_f16(const SumStore& store) noexcept {
  return !store.for_each_panel([&](const Panel& panel) {
    for (std::int64_t index = 0; index < panel.products; ++index) {
      const double* const row_norms = store.expected_of(panel, index).row_norms;
      if (exceeds_f16(store.coefficients_of(panel, index).column_norm) ||
          std::any_of(row_norms, row_norms + panel.rows, exceeds_f16)) {
        return false;
      }
    }
    return true;
  });
}

/// Turns a failure into a doubt at its first finding.
inline void blame_overflow(Report& report) noexcept {
  report.verdict = Verdict::kInconclusive;
  report.doubt = Doubt::kPossibleOverflow;
  report.doubt_index = report.findings[0].index;
  report.findings = {};
  report.finding_count = 0;
  report.stopped_early = false;
  report.margin = 0;
}

/// For a concluded report.
inline Status excuse_overflow_of_factor(const Operands& operands, const Plan& plan, Queue& queue,
                                        Report& report) noexcept {
  if (!may_be_overflow_of_factor(plan, report)) [[likely]]
    return {};
  if (has_factor_beyond_f16(operands.problem,
                            operands.has_b() ? nullptr : &operands.prepared->coefficients, queue))
    blame_overflow(report);
  report.transfers = queue.transfers();
  if (!queue.status().ok()) report.verdict = Verdict::kError;
  return queue.status();
}

}  // namespace matcheck::detail::inline MATCHECK_MODE
