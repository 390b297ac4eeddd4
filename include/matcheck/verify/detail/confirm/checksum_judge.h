#pragma once

// The verdict on a suspect row that cannot be recomputed. Unlike the screen's, this threshold is a
// worst case for every summation order, so a correct kernel never exceeds it.

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "matcheck/core/config.h"
#include "matcheck/verify/detail/bounds/element_bound.h"
#include "matcheck/verify/detail/report/report_builder.h"
#include "matcheck/verify/detail/sum/row_sums.h"

namespace matcheck::detail::inline MATCHECK_MODE {

class ChecksumJudge {
 public:
  ChecksumJudge(const Precision& precision, CheckerRoundoff own) noexcept
      : precision_(precision), bound_(precision), own_(own) {}

  /// Enters findings, or else a doubt. `position` is that of the row's first element.
  void judge(const RowSums& row, std::int64_t position, ReportBuilder& builder) const noexcept {
    bool has_finding = false;
    Doubt doubt = Doubt::kUnconfirmedSuspect;
    const Sums sums = bound_sums(row);
    for (int g = 0; g < row.coefficients.used_groups(); ++g) {
      const double allowed = threshold(row, g, sums);
      if (const Doubt unsupported_reason = find_unsupported_reason(row, g, sums);
          unsupported_reason != Doubt::kNone) {
        doubt = unsupported_reason;
      } else if (!is_finite(row.output_norm(g)) || (sums.has_finite_output && is_finite(allowed) &&
                                                    !is_within(row.residual(g), allowed))) {
        builder.add_finding({FindingKind::kChecksum, builder.index_of(position + g), row.got(g),
                             row.expected(g), allowed});
        has_finding = true;
      }
    }
    if (!has_finding) builder.add_doubt(doubt, position);
  }

 private:
  /// Upper bounds on L2 norms over any one group of the row.
  struct Sums {
    /// Of each column's sum of |terms|.
    double terms;
    double output;
    double bias;
    /// Beside a NaN or an infinity every finite square counts as dropped, so the row's finite
    /// groups then prove nothing.
    bool has_finite_output = true;
  };

  [[nodiscard]] Sums bound_sums(const RowSums& row) const noexcept {
    // A backend may drop squares below 2^-46 of the row's largest sum of squares. Taking every norm
    // as the row's largest covers that, except for the terms, which are scaled with A alone.
    constexpr double kDroppedShare = 0x1p-23;
    const Coefficients& coefficients = row.coefficients;
    const double root_k = std::sqrt(precision_.depth());
    const double alpha = std::abs(precision_.product.scalars.alpha);
    const double dropped =
        opaque(root_k * kDroppedShare * row.a_norm()) * opaque(alpha * coefficients.table_scale);
    Sums sums = {root_k * (row.terms() + dropped), 0, 0};
    for (int g = 0; g < coefficients.used_groups(); ++g) {
      sums.output = max_magnitude(sums.output, row.output_norm(g));
      sums.bias = max_magnitude(sums.bias, row.bias_norm(g));
    }
    // The norms were themselves summed with rounding.
    const double count = coefficients.groups[0].count;
    const double slack =
        1 + gamma(precision_.depth() + count + 4, std::max(own_.inputs, own_.output));
    return {slack * sums.terms, is_finite(sums.output) ? slack * sums.output : 0, slack * sums.bias,
            is_finite(sums.output)};
  }

  /// Why the group's checksum proves nothing, if so.
  [[nodiscard]] Doubt find_unsupported_reason(const RowSums& row, int g,
                                              const Sums& sums) const noexcept {
    const Precision& p = precision_;
    if (!is_finite(row.signal()) || !is_finite(row.a_norm()) || !is_finite(row.expected(g)) ||
        !is_finite(sums.bias)) {
      return Doubt::kNonFiniteInput;
    }
    if (p.is_exact() && !row.has_exact_sums(g, p.depth())) return Doubt::kUnconfirmedSuspect;
    // Clamping may have moved an element by any amount.
    if (p.product.quantized.has_output) return Doubt::kUnconfirmedSuspect;

    // Twice the largest exact value leaves room for any rounding that is not too coarse to judge.
    const double alpha = std::abs(p.product.scalars.alpha);
    const double unscaled_terms = sums.terms / (0 < alpha && alpha < 1 ? alpha : 1);
    const double largest_element =
        (p.is_exact() ? 1 : 2) * (unscaled_terms + sums.bias) / row.coefficients.groups[g].smallest;
    const bool sum_may_overflow = !is_within(largest_element, p.largest_sum);
    const bool output_may_overflow = !is_within(largest_element, p.largest_output);
    bool explains = false;
    if (is_finite(row.output_norm(g))) {
      // Wrapping, truncation and saturation overflow to finite values.
      explains = ((p.is_exact() || p.truncates) && sum_may_overflow) ||
                 (is_fp8(p.product.output) && output_may_overflow &&
                  row.output_norm(g) >= p.largest_output * row.coefficients.groups[g].smallest / 2);
    } else {
      const bool overflows_to_nan = !format_of(p.product.output).has_infinity;
      explains = sum_may_overflow ||
                 (output_may_overflow && (overflows_to_nan || !is_nan(row.output_norm(g))));
    }
    return explains ? Doubt::kPossibleOverflow : Doubt::kNone;
  }

  /// The sum of |weight| * allowance over the group, by Cauchy-Schwarz, plus our own rounding.
  [[nodiscard]] double threshold(const RowSums& row, int g, const Sums& sums) const noexcept {
    const Precision& p = precision_;
    if (p.is_exact()) return 0;
    const GroupCoefficients& group = row.coefficients.groups[g];
    const double alpha = std::abs(p.product.scalars.alpha);
    const double root_k = std::sqrt(p.depth());

    // A flushed or underflowing factor loses less than `lost_factor` times the other factor.
    const double lost_factor =
        alpha * p.flushed_below + (p.scales_product() ? p.accumulator_underflow : 0);
    const double lost = opaque(lost_factor * row.a_norm()) * root_k * group.norm +
                        opaque(lost_factor * row.coefficients.table_norm) * root_k;
    const SumProfile profile = {.terms = alpha > 0 ? sums.terms / alpha : 0};
    const Allowance allowance = bound_.allowance(
        profile,
        {sums.output, sums.output + sums.bias, sums.bias, root_k * row.offset_terms(g, p.depth())},
        Bound::kWorstCase);
    // The sizes came from the computed output, which may be short by the error itself.
    const double shortfall = 1 - p.output_unit * (2 + p.product_roundings());
    const double kernel = (allowance.total() + lost + group.norm * p.underflow) / shortfall;

    const double own = gamma(p.depth() + group.count + 6, own_.inputs) * sums.terms +
                       gamma(group.count + 4, own_.output) * (sums.output + sums.bias);
    return std::sqrt(group.count) * (kernel + own);
  }

  const Precision& precision_;
  ElementBound bound_;
  CheckerRoundoff own_;
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
