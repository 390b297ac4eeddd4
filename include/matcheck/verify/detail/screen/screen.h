#pragma once

// Decides from its checksums whether a row is clear or must be looked at.

#include <algorithm>
#include <cmath>
#include <limits>

#include "matcheck/core/config.h"
#include "matcheck/verify/detail/bounds/element_bound.h"
#include "matcheck/verify/detail/bounds/noise_model.h"
#include "matcheck/verify/detail/report/report_builder.h"
#include "matcheck/verify/detail/sum/row_sums.h"

namespace matcheck::detail::inline MATCHECK_MODE {

class Screen {
 public:
  /// Where a false suspect would end as kInconclusive. Outputs that all lie just above a power of
  /// two are 1.36 times noisier than the model, which leaves 5.9 sigma.
  static constexpr double kFinalSigmas = 8;

  Screen(const Precision& precision, CheckerRoundoff own, const Coefficients& coefficients,
         bool can_recompute) noexcept
      : precision_(precision),
        bound_(precision),
        noise_(precision, own, coefficients.groups[0].count, !can_recompute),
        sigmas_(can_recompute ? kSuspectSigmas : kFinalSigmas) {}

  /// Enters the row in the builder and returns true if all its groups are clear. `noise_gain`
  /// widens the model for a kernel that was measured to be noisier.
  [[nodiscard]] bool clears(const RowSums& row, double noise_gain,
                            ReportBuilder& builder) noexcept {
    if (!is_finite(row.signal()) || !is_finite(row.a_norm())) return false;
    if (precision_.is_exact()) return clears_exactly(row, builder);

    const Coefficients& coefficients = row.coefficients;
    const RowPeaks peaks = peaks_of(row);
    const SizeUnit unit(std::max(std::max(peaks.signal, peaks.output),
                                 std::max(peaks.bias, std::max(peaks.offsets, peaks.steps))));
    const double blind = can_product_show(row) ? kBlindShare * row.signal() : kLargest;
    const double sigmas = sigmas_ * noise_gain;
    double used_share = 0;
    double detectable = 0;
    for (int g = 0; g < coefficients.used_groups(); ++g) {
      const double threshold = sigmas * noise_.sigma(row.sizes(g, precision_.depth()), unit);
      const double residual = row.residual(g);
      if (threshold > blind) return false;
      // A changed element also changes how our own sum rounds.
      const double needed =
          (threshold + residual + sigmas_ * noise_.projection_noise() * row.output_norm(g)) /
          coefficients.groups[g].smallest;
      if (!is_within(residual, threshold)) {
        // If the row proves right, an error that cancels this residual could have cleared it.
        if (is_finite(needed)) builder.add_detection_limit(needed);
        return false;
      }
      // Branches on these would be mispredicted, which costs more than the divisions.
      used_share = std::max(used_share, residual / std::max(threshold, kSmallest));
      detectable = std::max(detectable, needed);
    }
    // An error adds to the output's norm, and so raises its own threshold by up to this share.
    const double own_share = std::min(sigmas * relative_noise_, kBlindShare);
    builder.add_pass(used_share, detectable / (1 - own_share));
    if (worst_.raise_to(peaks)) builder.add_detection_limit(estimate_confirmation_limit(row));
    add_output(row, builder);
    return true;
  }

  /// Whether exactly one group is beyond the model's threshold, as after one wrong element.
  [[nodiscard]] bool has_lone_excess(const RowSums& row) const noexcept {
    int count = 0;
    for (int g = 0; g < row.coefficients.used_groups(); ++g) {
      const double threshold = sigmas_ * noise_.sigma(row.sizes(g, precision_.depth()));
      count += is_within(row.residual(g), threshold) ? 0 : 1;
    }
    return count == 1;
  }

  /// The noise that the model expects of one element of the row.
  [[nodiscard]] double element_sigma(const RowSums& row, double expected, double bias,
                                     double step) const noexcept {
    const double product = std::abs(expected - bias);
    const double terms = row.terms() / row.coefficients.groups[0].norm;
    const double offsets =
        row.offset_terms(0, precision_.depth()) / row.coefficients.groups[0].norm;
    return noise_.sigma(
        {terms, std::abs(expected), product, std::abs(bias), product, 1, offsets, step});
  }

 private:
  /// One normal row in three million then has a suspect among 8 groups, while an error of 0.35 rms
  /// in bf16, at 8.3 sigma or more, is still caught over 99 times in 100.
  static constexpr double kSuspectSigmas = 5.5;
  /// A test with a threshold above this share of the signal is blind: it would pass a zero product
  /// more than one time in four. It is the loosest value that lets e5m2 outputs, at 0.29, through.
  static constexpr double kBlindShare = 1.0 / 3;
  /// The largest element of a row, in multiples of its rms. A normal row of 4096 reaches 3.7.
  static constexpr double kPeakToRms = 4;

  static constexpr double kLargest = std::numeric_limits<double>::max();
  static constexpr double kSmallest = std::numeric_limits<double>::denorm_min();

  /// The largest sizes among the groups of one row, or of several.
  struct RowPeaks {
    /// Returns whether any grew.
    bool raise_to(const RowPeaks& other) noexcept {
      bool has_grown = false;
      for (double RowPeaks::*size : {&RowPeaks::terms, &RowPeaks::signal, &RowPeaks::output,
                                     &RowPeaks::bias, &RowPeaks::offsets, &RowPeaks::steps}) {
        has_grown = has_grown || other.*size > this->*size;
        this->*size = std::max(this->*size, other.*size);
      }
      return has_grown;
    }

    double terms = 0;
    double signal = 0;
    double output = 0;
    double bias = 0;
    double offsets = 0;
    double steps = 0;
  };

  [[nodiscard]] RowPeaks peaks_of(const RowSums& row) const noexcept {
    RowPeaks peaks = {row.terms(), row.signal()};
    const int groups = row.coefficients.used_groups();
    for (int g = 0; g < groups; ++g) {
      peaks.output = std::max(peaks.output, row.output_norm(g));
      peaks.bias = std::max(peaks.bias, row.bias_norm(g));
    }
    const QuantizedFacts& quantized = precision_.product.quantized;
    for (int g = 0; (quantized.offset_roundings > 0 || quantized.has_output) && g < groups; ++g) {
      peaks.offsets = std::max(peaks.offsets, row.offset_terms(g, precision_.depth()));
      peaks.steps = std::max(peaks.steps, row.step_norm(g));
    }
    return peaks;
  }

  /// False if rounding in C hides the product anyway, so that recomputing would learn nothing.
  [[nodiscard]] bool can_product_show(const RowSums& row) const noexcept {
    const double hidden = precision_.output_unit * row.smallest_bias() + precision_.underflow;
    return kPeakToRms * row.signal() > hidden * row.coefficients.groups[0].norm;
  }

  [[nodiscard]] bool clears_exactly(const RowSums& row, ReportBuilder& builder) const noexcept {
    for (int g = 0; g < row.coefficients.used_groups(); ++g) {
      if (row.residual(g) != 0 || !row.has_exact_sums(g, precision_.depth())) return false;
    }
    builder.add_pass(0, 1);
    add_output(row, builder);
    return true;
  }

  /// The allowance of the largest element in the rows so far, taking its partial sums for a random
  /// walk: their mean height stays under 3 norms of the terms on all but one element in 10^7.
  [[nodiscard]] double estimate_confirmation_limit(const RowSums& row) const noexcept {
    constexpr double kWalkHeight = 3;
    const Coefficients& coefficients = row.coefficients;
    double smallest_weight = 1;
    for (int g = 0; g < coefficients.used_groups(); ++g) {
      smallest_weight = std::min(smallest_weight, coefficients.groups[g].smallest);
    }
    const double per_element = 1 / (coefficients.groups[0].norm * smallest_weight);
    const double peak_share = std::min(kPeakToRms * per_element, 1 / smallest_weight);
    const double terms = worst_.terms * per_element;
    const double product = worst_.signal * per_element;
    const double k = precision_.depth();
    double offsets = 0;
    for (int g = 0; precision_.offset_error > 0 && g < coefficients.used_groups(); ++g) {
      offsets = std::max(offsets, row.column_offset_terms(g, peak_share, k));
    }
    // The profile is in the output's units, and the bound applies alpha itself.
    const double unscale = k > 0 ? 1 / std::abs(precision_.product.scalars.alpha) : 0;
    const SumProfile profile = {.terms = std::sqrt(k) * terms * unscale,
                                .partials = k * (kWalkHeight * terms + product) * unscale,
                                .peak = kPeakToRms * product * unscale};
    return bound_
        .allowance(profile,
                   {worst_.output * peak_share, kPeakToRms * product, worst_.bias * peak_share,
                    std::sqrt(k) * offsets, worst_.steps * peak_share})
        .total();
  }

  static void add_output(const RowSums& row, ReportBuilder& builder) noexcept {
    const Coefficients& coefficients = row.coefficients;
    const double share = 1.0 / coefficients.used_groups();
    double mean = 0;
    for (int g = 0; g < coefficients.used_groups(); ++g) mean += share * row.output_norm(g);
    builder.add_output(mean / coefficients.groups[0].norm,
                       static_cast<double>(coefficients.columns));
  }

  const Precision& precision_;
  ElementBound bound_;
  NoiseModel noise_;
  double sigmas_;
  /// It starts below zero, so that the first row raises it.
  RowPeaks worst_ = {.terms = -1};
  double relative_noise_ = noise_.sigma({0, 1, 1, 0, 0, 0});
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
