#pragma once

// The verdict on a suspect row that cannot be recomputed. Unlike the screen's, this threshold is a
// worst case for every summation order, so a correct kernel never exceeds it.

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "matcheck/core/config.h"
#include "matcheck/verify/detail/lower/plan.h"
#include "matcheck/verify/detail/report/report_builder.h"
#include "matcheck/verify/detail/sum/row_sums.h"

namespace matcheck::detail::inline MATCHECK_MODE {

class ChecksumJudge {
 public:
  ChecksumJudge(const Plan& plan, const ProductSums& sums, std::int64_t row) noexcept
      : bound_(plan.bound), precision_(plan.precision()), own_(plan.own), sums_(sums), row_(row) {}

  /// Enters findings, or else a doubt.
  void judge(ReportBuilder& builder) const noexcept {
    const std::int64_t position = sums_.position(row_);
    bool has_finding = false;
    Doubt doubt = Doubt::kUnconfirmedSuspect;
    const Norms norms = bound_norms();
    for (int g = 0; g < sums_.coefficients.used_groups(); ++g) {
      const double allowed = threshold(g, norms);
      if (const Doubt reason = find_doubt(g, norms); reason != Doubt::kNone) {
        doubt = reason;
      } else if (!is_finite(sums_.output_norm(row_, g)) ||
                 (norms.has_finite_output && is_finite(allowed) &&
                  !is_within(sums_.residual(row_, g), allowed))) {
        builder.add_finding({FindingKind::kChecksum, builder.index_of(position + g),
                             sums_.got(row_, g), sums_.wanted(row_, g), allowed});
        has_finding = true;
      }
    }
    if (!has_finding) builder.add_doubt(doubt, position);
  }

 private:
  /// Upper bounds on L2 norms over any one group of the row.
  struct Norms {
    /// Of each column's sum of |terms|.
    double terms;
    double output;
    double bias;
    /// Beside a NaN or an infinity every finite square counts as dropped, so the row's finite
    /// groups then prove nothing.
    bool has_finite_output = true;
  };

  [[nodiscard]] Norms bound_norms() const noexcept {
    // A backend may drop squares below 2^-46 of the row's largest sum of squares. Taking every norm
    // as the row's largest covers that, except for the terms, which are scaled with A alone.
    constexpr double kDroppedShare = 0x1p-23;
    const Coefficients& coefficients = sums_.coefficients;
    const double root_k = std::sqrt(precision_.depth());
    const double alpha = std::abs(precision_.product.scalars.alpha);
    const double dropped = opaque(root_k * kDroppedShare * sums_.a_norm(row_)) *
                           opaque(alpha * coefficients.table_scale);
    Norms norms = {root_k * (sums_.terms(row_) + dropped), 0, 0};
    for (int g = 0; g < coefficients.used_groups(); ++g) {
      norms.output = max_magnitude(norms.output, sums_.output_norm(row_, g));
      norms.bias = max_magnitude(norms.bias, sums_.bias_norm(row_, g));
    }
    // The norms were themselves summed with rounding.
    const double count = coefficients.groups[0].count;
    const double slack =
        1 + gamma(precision_.depth() + count + 4, std::max(own_.inputs, own_.output));
    return {slack * norms.terms, is_finite(norms.output) ? slack * norms.output : 0,
            slack * norms.bias, is_finite(norms.output)};
  }

  /// Why the group's checksum proves nothing, if so.
  [[nodiscard]] Doubt find_doubt(int g, const Norms& norms) const noexcept {
    const Precision& p = precision_;
    if (!is_finite(sums_.terms(row_)) || !is_finite(sums_.a_norm(row_)) ||
        !is_finite(sums_.a_offset(row_)) || !is_finite(sums_.wanted(row_, g)) ||
        !is_finite(norms.bias)) {
      return Doubt::kNonFiniteInput;
    }
    if (p.is_exact() && !sums_.has_exact_sums(row_, g)) return Doubt::kUnconfirmedSuspect;
    // Clamping may have moved an element by any amount.
    if (p.product.quantized.has_output) return Doubt::kUnconfirmedSuspect;

    // Twice the largest exact value leaves room for any rounding that is not too coarse to judge.
    const double alpha = std::abs(p.product.scalars.alpha);
    const double transformed =
        p.transform_gain > 0
            ? p.transform_gain * (std::sqrt(p.depth()) * sums_.offset_terms(row_) + norms.bias)
            : 0;
    const double unscaled_terms = norms.terms / (0 < alpha && alpha < 1 ? alpha : 1) + transformed;
    const double largest_element = (p.is_exact() ? 1 : 2) * (unscaled_terms + norms.bias) /
                                   sums_.coefficients.groups[g].smallest;
    const bool sum_may_overflow = !is_within(largest_element, p.largest_sum);
    const bool output_may_overflow = !is_within(largest_element, p.largest_output);
    bool explains = false;
    if (is_finite(sums_.output_norm(row_, g))) {
      // Wrapping, truncation and saturation overflow to finite values.
      explains = ((p.is_exact() || p.truncates) && sum_may_overflow) ||
                 (is_fp8(p.product.output) && output_may_overflow &&
                  sums_.output_norm(row_, g) >=
                      p.largest_output * sums_.coefficients.groups[g].smallest / 2);
    } else {
      const bool overflows_to_nan = !format_of(p.product.output).has_infinity;
      explains = sum_may_overflow ||
                 (output_may_overflow && (overflows_to_nan || !is_nan(sums_.output_norm(row_, g))));
    }
    return explains ? Doubt::kPossibleOverflow : Doubt::kNone;
  }

  /// The sum of |coefficient| * allowance over the group, by Cauchy-Schwarz, plus our own rounding.
  [[nodiscard]] double threshold(int g, const Norms& norms) const noexcept {
    const Precision& p = precision_;
    if (p.is_exact()) return 0;
    const GroupCoefficients& group = sums_.coefficients.groups[g];
    const double alpha = std::abs(p.product.scalars.alpha);
    const double root_k = std::sqrt(p.depth());

    const double lost = alpha * root_k *
                        p.most_lost(sums_.a_norm(row_) * group.norm, sums_.coefficients.table_norm);
    const SumProfile profile = {.terms = alpha > 0 ? norms.terms / alpha : 0};
    const Allowance allowance = bound_.allowance(
        profile,
        {norms.output, norms.output + norms.bias, norms.bias, root_k * sums_.offset_terms(row_)},
        Bound::kWorstCase);
    // The sizes came from the computed output, which may be short by the error itself.
    const double shortfall = 1 - p.output_unit * (2 + p.product_roundings());
    const double kernel = (allowance.total() + lost + group.norm * p.underflow) / shortfall;

    const double own = gamma(p.depth() + group.count + 6, own_.inputs) * norms.terms +
                       gamma(group.count + 4, own_.output) * (norms.output + norms.bias);
    return std::sqrt(group.count) * (kernel + own);
  }

  const ElementBound& bound_;
  const Precision& precision_;
  CheckerRoundoff own_;
  const ProductSums& sums_;
  std::int64_t row_;
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
