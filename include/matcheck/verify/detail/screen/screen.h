#pragma once

// Applies the row test to the rows of one product, and says what a pass of them means.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>

#include "matcheck/core/config.h"
#include "matcheck/verify/detail/bounds/portable_rules.h"
#include "matcheck/verify/detail/lower/plan.h"
#include "matcheck/verify/detail/report/report_builder.h"
#include "matcheck/verify/detail/sum/row_sums.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// One normal row in three million then has a suspect among 8 groups, while an error of 0.35 rms in
/// bf16, at 8.3 sigma or more, is still caught over 99 times in 100.
inline constexpr double kSuspectSigmas = 5.5;
/// Where a false suspect would end as kInconclusive. Outputs that all lie just above a power of two
/// are 1.36 times noisier than the model, which leaves 5.9 sigma.
inline constexpr double kFinalSigmas = 8;

/// A test with a threshold above this share of the signal is blind: it would pass a zero product
/// more than one time in four. It is the loosest value that lets e5m2 outputs, at 0.29, through.
inline constexpr double kBlindShare = 1.0 / 3;
/// The largest element of a row, in multiples of its rms. A normal row of 4096 reaches 3.7.
inline constexpr double kPeakToRms = 4;

inline ScreenParameters screen_parameters(const Plan& plan, const Coefficients& coefficients,
                                          double beta, const NoiseModel& noise,
                                          double sigmas) noexcept {
  const Precision& p = plan.precision();
  const double norm = coefficients.largest_norm;
  return {.variance = noise.variance(),
          .underflow = norm * noise.underflow(),
          .sigmas = sigmas,
          .blind_share = kBlindShare,
          .hidden_share = p.output_unit * norm / kPeakToRms,
          .hidden_floor = opaque(p.underflow * norm) / kPeakToRms,
          .product_scale = opaque(p.product.scalars.alpha * coefficients.table_scale),
          .beta = beta};
}

inline RowVerdict test_row(const ScreenParameters& parameters, const ProductSums& sums,
                           std::int64_t row) noexcept {
  if (!sums.is_measured(row) || !is_finite(sums.a_norm(row))) return {};
  const RowSums row_sums = sums.row_sums(row);
  return screen_row(&parameters, &row_sums);
}

class Screen {
 public:
  Screen(const Plan& plan, const ProductSums& sums, const NoiseModel& noise, double sigmas,
         ReportBuilder& builder) noexcept
      : plan_(plan),
        sums_(sums),
        builder_(builder),
        own_share_(sigmas * noise.relative()),
        own_noise_(sigmas * noise.projection_noise()),
        parameters_(screen_parameters(plan, sums.coefficients, sums.beta(), noise, sigmas)) {}

  [[nodiscard]] RowVerdict test(std::int64_t row) const noexcept {
    return test_row(parameters_, sums_, row);
  }

  /// Returns whether the row may pass and all its groups are clear, and then counts it as passed.
  [[nodiscard]] bool clears(std::int64_t row, bool may_pass = true) noexcept {
    const RowVerdict verdict = test(row);
    if (plan_.precision().is_exact()) {
      if (!is_exactly_right(row)) return false;
    } else {
      if (verdict.is_valid == 0) return false;
      add_valid_row(&maxima_, &verdict, own_noise_);
      if (verdict.excesses > 0 || !may_pass) return false;
      add_cleared_row(&maxima_, &verdict, sums_.a_norm(row));
      a_offset_ = std::max(a_offset_, sums_.a_offset(row));
    }
    output_.add(verdict.row_norm);
    ++cleared_rows_;
    return true;
  }

  /// Takes over the rows that a device has screened. The coefficients must be the least favourable
  /// of any of its products.
  void adopt(const ScreenTotals& totals) noexcept {
    maxima_ = totals.rows;
    own_share_ = totals.own_share;
    output_.add(std::sqrt(totals.output_squares / output_scale()) * sums_.coefficients.norm);
    cleared_rows_ = std::llround(totals.cleared);
  }

  /// Enters the cleared rows in the builder. A suspect would have been judged by `bound`; without
  /// one it could not have passed.
  void conclude(const ElementBound* bound) const noexcept {
    const Coefficients& coefficients = sums_.coefficients;
    const double own_share = std::min(own_share_, kBlindShare);
    // Among subnormal doubles, each of these steps may round by a whole place.
    const double reach = maxima_.reach + 4 * std::numeric_limits<double>::denorm_min();
    const double noticed = reach / (coefficients.smallest * (1 - own_share));
    builder_.add_detection_limit(plan_.precision().is_exact() ? 1 : noticed);
    if (cleared_rows_ == 0) return;
    builder_.add_pass(std::sqrt(maxima_.squared_share_of_threshold));
    const auto rows = static_cast<double>(cleared_rows_);
    builder_.add_output(output_.rms(rows) / coefficients.norm,
                        rows * static_cast<double>(coefficients.columns));
    if (bound == nullptr || plan_.precision().is_exact()) return;
    const WorstElement worst = worst_element();
    const double allowed = bound->largest_allowance(worst.profile, worst.sizes);
    // The element's own error may point the other way. That of rounded factors scatters. The rest
    // comes near its allowance only in an element that dominates its group, and so its residual.
    const double scattered = bound->for_rounded_factors(worst.profile);
    const double own =
        std::max(opaque(allowed - scattered) / 2, maxima_.residual / coefficients.smallest);
    builder_.add_detection_limit(allowed + std::min(noticed, own));
  }

 private:
  struct WorstElement {
    SumProfile profile;
    ElementSizes sizes;
  };

  MATCHECK_RARE [[nodiscard]] bool is_exactly_right(std::int64_t row) const noexcept {
    for (int g = 0; g < sums_.coefficients.used_groups(); ++g) {
      if (sums_.residual(row, g) != 0 || !sums_.has_exact_sums(row, g)) return false;
    }
    return sums_.is_measured(row);
  }

  /// Checksums cannot tell how one element's terms are ordered, so this assumes the worst: by
  /// Cauchy-Schwarz, their absolute sum is at most the norm of the row times that of the column.
  [[nodiscard]] WorstElement worst_element() const noexcept {
    const Precision& p = plan_.precision();
    const Coefficients& coefficients = sums_.coefficients;
    const double root_k = std::sqrt(p.depth());
    const double a_norm = maxima_.a_norm;
    const double b_norm = coefficients.column_norm;
    SumProfile profile;
    if (!is_within(a_norm * b_norm, 0x1p900) || a_norm * b_norm < 0x1p-900) [[unlikely]] {
      profile.exponent = a_norm == 0 || b_norm == 0 || !is_finite(b_norm)
                             ? 0
                             : std::ilogb(a_norm) + std::ilogb(b_norm);
      const int of_a = profile.exponent == 0 ? 0 : std::ilogb(a_norm);
      profile.terms = std::ldexp(a_norm, -of_a) * std::ldexp(b_norm, of_a - profile.exponent);
      profile.lost = root_k * std::ldexp(p.most_lost(a_norm, b_norm) +
                                             std::numeric_limits<double>::denorm_min(),
                                         -profile.exponent);
    } else {
      profile.terms = a_norm * b_norm;
      profile.lost = root_k * p.most_lost(a_norm, b_norm);
    }
    const double per_coefficient = 1 / coefficients.smallest;
    const double bias = maxima_.bias_norm * per_coefficient;
    const double product =
        std::min(scaled_product(std::abs(sums_.scalars.alpha), profile.terms, profile.exponent),
                 maxima_.output_norm * per_coefficient + bias);
    return {profile,
            {std::min(maxima_.output_norm * per_coefficient, product + bias), product, bias,
             root_k * sums_.offset_terms(a_norm, a_offset_, b_norm, coefficients.largest_offset),
             maxima_.step_norm * per_coefficient}};
  }

  const Plan& plan_;
  const ProductSums& sums_;
  ReportBuilder& builder_;
  /// An error adds to the output's norm, and so raises its own threshold by up to this share.
  double own_share_;
  double own_noise_;
  ScreenParameters parameters_;

  RowMaxima maxima_ = {};
  double a_offset_ = 0;
  RunningNorm output_;
  std::int64_t cleared_rows_ = 0;
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
