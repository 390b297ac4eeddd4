#pragma once

// The course of a check on a device: every row's sums are queued at once, and judged later.

#include <cmath>
#include <cstdint>

#include "matcheck/core/config.h"
#include "matcheck/verify/detail/confirm/suspects.h"
#include "matcheck/verify/detail/queued_sums.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// Its methods need a queue that has finished.
class QueuedCheck {
 public:
  QueuedCheck(QueuedSums& sums, const Precision& precision, CheckerRoundoff own,
              ReportBuilder& builder) noexcept
      : sums_(sums),
        precision_(precision),
        own_(own),
        builder_(builder),
        bound_(precision),
        summation_noise_(without_storage(precision), {own.inputs, 0}, 1, /*allows_drift=*/false),
        drifting_noise_(without_storage(precision), {own.inputs, 0}, 1, /*allows_drift=*/true) {}

  /// With the operands at hand. `is_suspect` is scratch for one batch's rows. Returns false if the
  /// queue failed.
  [[nodiscard]] bool run(const Problem& problem, Suspects& suspects, bool* is_suspect) noexcept {
    const std::int64_t m = sums_.geometry().m;
    for (std::int64_t batch = 0; batch < sums_.batches() && !suspects.is_done(); ++batch) {
      screen_batch(batch, suspects.can_recompute(), [&](std::int64_t row, bool is_clear) {
        is_suspect[row - batch * m] = !is_clear;
      });
      if (!suspects.settle(problem.block(batch), is_suspect,
                           [&](std::int64_t row) { judge_by_checksum(batch * m + row); })) {
        return false;
      }
    }
    return true;
  }

  /// Without the operands. With `can_recompute`, suspects are only counted, for the caller to
  /// confirm; otherwise they are judged by checksum.
  void run(bool can_recompute) noexcept {
    for (std::int64_t batch = 0; batch < sums_.batches() && !builder_.is_done(); ++batch) {
      screen_batch(batch, can_recompute, [&](std::int64_t row, bool is_clear) {
        if (is_clear) return;
        ++builder_.report().suspect_rows;
        if (!can_recompute) judge_by_checksum(row);
      });
    }
  }

 private:
  static Precision without_storage(Precision precision) noexcept {
    precision.output_unit = 0;
    return precision;
  }

  [[nodiscard]] RowSums sums_of(std::int64_t row) const noexcept {
    return sums_.row_sums(row, precision_.product.scalars);
  }

  template <class Visit>
  void screen_batch(std::int64_t batch, bool can_recompute, const Visit& visit) noexcept {
    sums_.open_batch(batch);
    Screen screen(precision_, own_, sums_.coefficients(), can_recompute);
    const Geometry& geometry = sums_.geometry();
    for (std::int64_t row = batch * geometry.m; row < (batch + 1) * geometry.m; ++row) {
      const RowSums sums = sums_of(row);
      if (has_non_finite_a(precision_, sums)) {
        builder_.add_doubt(Doubt::kNonFiniteInput, row * geometry.n);
        visit(row, true);
      } else {
        visit(row, sums_.is_measured(row) && are_samples_clear(row, can_recompute) &&
                       screen.clears(sums, 1, builder_));
      }
    }
  }

  [[nodiscard]] ElementSizes sizes_of(const QueuedSums::Sample& sample) const noexcept {
    const Scalars scalars = precision_.product.scalars;
    return {std::abs(expected(sample)), std::abs(scalars.alpha * sample.dot.sum),
            std::abs(scalars.beta * sample.bias)};
  }
  [[nodiscard]] double expected(const QueuedSums::Sample& sample) const noexcept {
    const Scalars scalars = precision_.product.scalars;
    return opaque(scalars.alpha * sample.dot.sum) + opaque(scalars.beta * sample.bias);
  }

  /// A device sums a sentinel no more precisely than the kernel did, so the test is statistical.
  /// But unlike a checksum, one element's storage error has a hard limit, which shows slight
  /// excesses.
  [[nodiscard]] bool are_samples_clear(std::int64_t row, bool can_recompute) const noexcept {
    const NoiseModel& noise = can_recompute ? summation_noise_ : drifting_noise_;
    bool is_clear = true;
    sums_.for_each_sample(row, [&](const QueuedSums::Sample& sample) {
      if (!sample.dot.is_measured) return;
      const ElementSizes sizes = sizes_of(sample);
      const double terms = std::abs(precision_.product.scalars.alpha) * sample.dot.term_norm;
      const double sigma =
          noise.sigma({terms, sizes.result, sizes.product, sizes.bias, sizes.product, 1});
      const double limit = bound_.allowance({}, sizes).storage + Screen::kFinalSigmas * sigma;
      is_clear = is_clear && is_within(sample.got - expected(sample), limit);
    });
    return is_clear;
  }

  /// Enters a finding for each sentinel beyond the worst case of the kernel's and our own sums.
  void judge_samples(std::int64_t row) const noexcept {
    const Precision& p = precision_;
    const double alpha = std::abs(p.product.scalars.alpha);
    sums_.for_each_sample(row, [&](const QueuedSums::Sample& sample) {
      const double own = gamma(p.depth() + 2, own_.inputs) * sample.dot.terms;
      const ElementSizes sizes = sizes_of(sample);
      const double most = alpha * (sample.dot.terms + own) + sizes.bias;
      // Overflow, and what flushing loses, are the business of the checksums' judge.
      const bool is_ordinary = is_finite(sample.got) && p.flushed_below < 0x1p-100 &&
                               is_within(2 * std::max(most, sample.dot.terms),
                                         std::min(p.largest_sum, p.largest_output));
      if (!sample.dot.is_measured || !is_ordinary) return;
      const double lost =
          sums_of(row).a_norm() + sums_.coefficients().table_norm / kSmallestCoefficient;
      const SumProfile profile = {.terms = sample.dot.terms + 2 * own,
                                  .lost = std::sqrt(p.depth()) * p.flushed_below * lost};
      const double allowed =
          bound_.allowance(profile, sizes, Bound::kWorstCase).total() + 2 * alpha * own;
      if (!is_finite(allowed) || is_within(sample.got - expected(sample), allowed)) return;
      builder_.add_finding({FindingKind::kElement,
                            builder_.index_of(row * sums_.geometry().n + sample.column), sample.got,
                            expected(sample), allowed});
    });
  }

  void judge_by_checksum(std::int64_t row) const noexcept {
    const std::int64_t position = row * sums_.geometry().n;
    if (!sums_.is_measured(row)) return builder_.add_doubt(Doubt::kUnconfirmedSuspect, position);
    const std::int64_t findings = builder_.report().finding_count;
    judge_samples(row);
    if (builder_.report().finding_count > findings) return;
    judge_without_operands(precision_, own_, sums_of(row), position, builder_);
    if (builder_.report().finding_count == findings && !are_samples_clear(row, false)) {
      builder_.add_doubt(Doubt::kUnconfirmedSuspect, position);
    }
  }

  QueuedSums& sums_;
  const Precision& precision_;
  CheckerRoundoff own_;
  ReportBuilder& builder_;
  ElementBound bound_;
  NoiseModel summation_noise_;
  NoiseModel drifting_noise_;
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
