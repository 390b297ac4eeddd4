#pragma once

// Settles the rows that a screen could not clear.

#include <algorithm>
#include <cstdint>
#include <utility>

#include "matcheck/backend/detail/queue.h"
#include "matcheck/core/config.h"
#include "matcheck/verify/detail/confirm/checksum_judge.h"
#include "matcheck/verify/detail/confirm/confirmer.h"
#include "matcheck/verify/detail/lower/plan.h"
#include "matcheck/verify/detail/screen/screen.h"
#include "matcheck/verify/detail/sum/encoder.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// Every element of such a row is in doubt, so recomputing it would only cost time. The norm of a
/// row of finite doubles can also be infinite.
inline bool has_non_finite_a(const Precision& precision, const RowSums& sums) noexcept {
  return precision.product.input == DType::kF64 ? is_nan(sums.a_norm()) : !is_finite(sums.a_norm());
}

/// Methods that return bool return false if the queue failed, unless their name asks a question.
class Suspects {
 public:
  Suspects(Plan& plan, const Precision& precision, Queue& queue, ReportBuilder& builder) noexcept
      : plan_(plan),
        queue_(queue),
        builder_(builder),
        judge_(precision),
        confirmer_(queue, judge_, plan.confirm, builder),
        budget_(plan.options.max_recomputed_elements) {}

  [[nodiscard]] Confirmer& confirmer() noexcept { return confirmer_; }
  [[nodiscard]] bool is_done() const noexcept { return weights_changed_ || builder_.is_done(); }
  [[nodiscard]] bool can_recompute() const noexcept { return affordable_rows() > 0; }

  /// Recomputes runs of suspect rows while B and the budget last, and leaves the rest to
  /// `judge_by_checksum(row)`.
  template <class JudgeByChecksum>
  [[nodiscard]] bool settle(const Block& panel, const bool* is_suspect,
                            const JudgeByChecksum& judge_by_checksum) noexcept {
    const bool* const last = is_suspect + panel.c.rows;
    builder_.report().suspect_rows += std::count(is_suspect, last, true);
    for (const bool* run = std::find(is_suspect, last, true); run != last && !is_done();) {
      const std::int64_t row = run - is_suspect;
      // The first row goes alone: if it is wrong all over, it fills the report at an eighth of a
      // tile's cost.
      const std::int64_t wanted =
          builder_.report().recomputed_elements == 0 ? 1 : std::find(run, last, false) - run;
      const std::int64_t rows = std::min(wanted, affordable_rows());
      if (rows == 0) {
        judge_by_checksum(row);
      } else if (!confirm(panel.take_rows(row, rows))) {
        return false;
      }
      run = std::find(run + std::max<std::int64_t>(rows, 1), last, true);
    }
    return true;
  }

  MATCHECK_RARE [[nodiscard]] bool confirm(const Block& block) noexcept {
    if (plan_.prepared != nullptr && !std::exchange(weights_compared_, true) &&
        !compare_weights(block.b)) {
      return false;
    }
    budget_ -= block.c.rows * block.c.columns;
    return weights_changed_ || confirmer_.confirm(block);
  }

 private:
  [[nodiscard]] std::int64_t affordable_rows() const noexcept {
    return plan_.has_b() ? budget_ / plan_.problem.geometry.n : 0;
  }

  /// Recomputing with changed weights would confirm the kernel's result and hide the corruption.
  [[nodiscard]] bool compare_weights(const Matrix& b) noexcept {
    const Checksums& prepared = *plan_.prepared;
    Backend& maker = prepared.host_backend != nullptr ? *prepared.host_backend : queue_.backend();
    // A device that has changed its way of summing, as on entering saturation mode, cannot tell.
    if (maker.name() != prepared.backend_name) return true;
    const bool is_linear = plan_.weights.preparation == Preparation::kForLinear;
    Backend& chosen = queue_.switch_to(maker);
    const bool finished =
        Encoder(queue_, plan_.encode)
            .compare(b, prepared, [&](std::int64_t k, int g, double got, double expected) {
              weights_changed_ = true;
              builder_.add_finding({FindingKind::kOperandChanged,
                                    is_linear ? Shape{g, k} : Shape{k, g}, got, expected});
            });
    queue_.switch_to(chosen);
    return finished;
  }

  Plan& plan_;
  Queue& queue_;
  ReportBuilder& builder_;
  ElementJudge judge_;
  Confirmer confirmer_;
  std::int64_t budget_;
  bool weights_compared_ = false;
  bool weights_changed_ = false;
};

/// The verdict on a suspect row that cannot be recomputed.
inline void judge_without_operands(const Precision& precision, CheckerRoundoff own,
                                   const RowSums& sums, std::int64_t position,
                                   ReportBuilder& builder) noexcept {
  if (!Screen(precision, own, sums.coefficients, /*can_recompute=*/false)
           .clears(sums, 1, builder)) {
    ChecksumJudge(precision, own).judge(sums, position, builder);
  }
}

}  // namespace matcheck::detail::inline MATCHECK_MODE
