#pragma once

// The course of a check whose operands are at hand: screen, sample, confirm.

#include <algorithm>
#include <cstdint>

#include "matcheck/backend/detail/queue.h"
#include "matcheck/core/config.h"
#include "matcheck/verify/detail/confirm/suspects.h"
#include "matcheck/verify/detail/lower/plan.h"
#include "matcheck/verify/detail/screen/sampler.h"
#include "matcheck/verify/detail/sum/expected_sums.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// Methods that return bool return false if the queue failed.
class ProductCheck {
 public:
  ProductCheck(Plan& plan, const Precision& precision, Queue& queue,
               ReportBuilder& builder) noexcept
      : plan_(plan),
        precision_(precision),
        queue_(queue),
        builder_(builder),
        suspects_(plan, precision, queue, builder) {}

  [[nodiscard]] bool run() noexcept {
    const Problem& problem = plan_.problem;
    const std::int64_t products_per_b = problem.products_per_b();
    for (std::int64_t batch = 0; batch < problem.batch_count() && !is_done(); ++batch) {
      const Block block = problem.block(batch);
      if (!plan_.screens) {
        if (!suspects_.confirm(block)) return false;
        continue;
      }
      if (plan_.prepared == nullptr && batch % products_per_b == 0 &&
          !Encoder(queue_, plan_.encode)
               .encode_once(block, precision_.product.scalars, plan_.own_checksums)) {
        return false;
      }
      for (std::int64_t row = 0; row < block.c.rows && !is_done(); row += OutputSums::kPanelRows) {
        const std::int64_t rows = std::min(OutputSums::kPanelRows, block.c.rows - row);
        if (!check_panel(block.take_rows(row, rows))) return false;
        queue_.count_judged(rows * block.c.columns);
      }
    }
    return true;
  }

 private:
  [[nodiscard]] bool is_done() const noexcept { return suspects_.is_done(); }

  [[nodiscard]] RowSums sums_of(std::int64_t row) const noexcept {
    return {plan_.checksums().coefficients, plan_.forecast, plan_.output, row,
            precision_.product.scalars};
  }

  [[nodiscard]] bool check_panel(const Block& panel) noexcept {
    const Checksums& checksums = plan_.checksums();
    plan_.output.project(queue_, panel.c, checksums.coefficients);
    if (!make_forecast(queue_, panel, checksums, plan_.bias_row, plan_.forecast)) return false;

    const CheckerRoundoff own = checker_roundoff(queue_.backend(), precision_.product);
    const bool can_recompute = suspects_.can_recompute();
    Screen screen(precision_, own, checksums.coefficients, can_recompute);
    // Samples show what the output's own rounding hides from a checksum. Where that is no coarser
    // than the sum's, they are needed only to measure the noise of a row that does not clear.
    // Where they cover every column, they make the check exhaustive at no cost.
    const bool samples_first = !can_recompute || precision_.has_coarse_output() ||
                               checksums.sentinels.count == panel.c.columns;
    std::int64_t cleared = 0;
    if (!samples_first) {
      while (cleared < panel.c.rows && screen.clears(sums_of(cleared), 1, builder_)) ++cleared;
      if (cleared == panel.c.rows) return true;
    }
    return check_with_samples(panel, cleared, !samples_first, screen, own);
  }

  /// Goes on from the first `cleared` rows, after which the screen `has_stopped` or never started.
  MATCHECK_RARE [[nodiscard]] bool check_with_samples(const Block& panel, std::int64_t cleared,
                                                      bool has_stopped, Screen& screen,
                                                      CheckerRoundoff own) noexcept {
    const Checksums& checksums = plan_.checksums();
    const bool can_recompute = suspects_.can_recompute();
    std::fill_n(plan_.is_suspect, panel.c.rows, false);
    Sampler sampler(suspects_.confirmer(), screen, checksums, precision_, can_recompute);
    if (!take_samples(panel, sampler, can_recompute)) return false;
    const auto settle = [&](std::int64_t first, std::int64_t rows) {
      return suspects_.settle(panel.take_rows(first, rows), plan_.is_suspect + first,
                              [&](std::int64_t row) {
                                judge_without_operands(precision_, own, sums_of(first + row),
                                                       panel.position(first + row, 0), builder_);
                              });
    };
    // Without its one excess this row would have passed unsampled, at the narrow threshold that
    // such a pass states. So noise may excuse it, and others, only once it has proved right.
    const bool is_lone = has_stopped && screen.has_lone_excess(sums_of(cleared));
    if (is_lone) {
      plan_.is_suspect[cleared] = true;
      if (!settle(cleared, 1)) return false;
      plan_.is_suspect[cleared] = false;
    }
    const bool trusts_noise = can_recompute && builder_.report().finding_count == 0;
    const double noise_gain = trusts_noise ? sampler.noise_gain() : 1;
    for (std::int64_t row = cleared; row < panel.c.rows; ++row) {
      if (plan_.is_suspect[row]) continue;
      const RowSums sums = sums_of(row);
      if (screen.clears(sums, noise_gain, builder_) || (is_lone && row == cleared)) continue;
      if (has_non_finite_a(precision_, sums)) {
        builder_.add_doubt(Doubt::kNonFiniteInput, panel.position(row, 0));
      } else {
        plan_.is_suspect[row] = true;
      }
    }
    return settle(0, panel.c.rows);
  }

  [[nodiscard]] bool take_samples(const Block& panel, Sampler& sampler,
                                  bool can_recompute) noexcept {
    if (plan_.checksums().sentinels.count == 0) return true;
    const std::int64_t count = Sampler::rows_to_sample(panel.c.rows);
    for (std::int64_t sample = 0; sample < count; ++sample) {
      const std::int64_t row = Sampler::row_of(sample, count, panel.c.rows);
      if (!sampler.sample(panel.take_rows(row, 1), sums_of(row))) return false;
      if (sampler.saw_wrong_element() && can_recompute) {
        plan_.is_suspect[row] = true;  // B itself decides, and tells changed weights apart.
      } else {
        sampler.record();
      }
    }
    return true;
  }

  Plan& plan_;
  const Precision& precision_;
  Queue& queue_;
  ReportBuilder& builder_;
  Suspects suspects_;
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
