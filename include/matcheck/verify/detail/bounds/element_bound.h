#pragma once

// How far a correct kernel's element may lie from the exact value. docs/bounds.md derives it.

#include <algorithm>
#include <cmath>

#include "matcheck/core/config.h"
#include "matcheck/verify/detail/bounds/precision.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// Magnitudes from the sum of one element's terms a[k] * b[k], before alpha. The bound grows with
/// each, so lower estimates give a bound that can clear an element, but not fail it.
struct SumProfile {
  /// The sum of |terms|.
  double terms = 0;
  /// The sum of |partial sums|.
  double partials = 0;
  /// The largest partial sum, or the L2 norm of the terms if that is larger.
  double peak = 0;
  /// What flushed or underflowing factors may lose.
  double lost = 0;
  /// The magnitudes are these times 2^exponent, which lets f64 sums leave the range of a double.
  int exponent = 0;
};

/// A fixed-point requantisation rounds twice, by up to a quarter of a step and then by half.
inline constexpr double kRequantizationSteps = 0.75;

/// factor * value * 2^exponent, without overflow or underflow on the way.
inline double scaled_product(double factor, double value, int exponent) noexcept {
  if (exponent == 0) return factor * opaque(value);
  int factor_exponent = 0;
  const double fraction = std::frexp(factor, &factor_exponent);
  return std::ldexp(fraction * value, exponent + factor_exponent);
}

/// The absolute values of an element's result and of its two parts, after alpha and beta.
struct ElementSizes {
  double result = 0;
  double product = 0;
  double bias = 0;
  /// An upper bound on the sum of |terms| that offsets add and take away again.
  double offset_terms = 0;
  /// The distance between the values of a requantised output.
  double step = 0;
};

struct Allowance {
  /// For storing in the output type. Correct results use all of it as a matter of course.
  double storage = 0;
  /// For the sum. Correct results seldom come near it.
  double summation = 0;

  [[nodiscard]] double total() const noexcept { return storage + summation; }
};

class ElementBound {
 public:
  explicit ElementBound(const Precision& precision) noexcept
      : precision_(precision),
        alpha_(std::abs(precision.product.scalars.alpha)),
        term_roundings_(precision.scales_product() ? 2 : 1),
        inverse_depth_(1 / std::max(precision.depth(), 1.0)) {
    const double k = precision.depth();
    const double u = precision.accumulator_unit;
    // K roundings reach a term. Five more: alpha's conversion and use, the addition of the bias,
    // and two in our own reference value.
    worst_case_unit_ = gamma(k + 5, u) * (1 + precision.input_unit) + precision.input_unit +
                       gamma(kSplitParts + 1, precision.partial_unit);
    // A kernel that starts from the bias rounds it with every term.
    const double bias_roundings = (k > 0 ? k + 2 : 0) + (precision.scales_bias() ? 2 : 0);
    bias_unit_ = gamma(bias_roundings, u) + gamma(kSplitParts + 1, precision.partial_unit);
    // Each rank's part is rounded once, and then in up to shards - 1 additions.
    const double shards = precision.product.shards;
    const double reduction_unit = shards > 1 ? gamma(shards, precision.output_unit) : 0;
    bias_unit_ += reduction_unit;
    outside_unit_ = precision.decoding_error + reduction_unit;
  }

  [[nodiscard]] Allowance allowance(const SumProfile& sum,
                                    const ElementSizes& sizes) const noexcept {
    return allowance(sum, sizes, precision_.bound);
  }

  [[nodiscard]] Allowance allowance(const SumProfile& sum, const ElementSizes& sizes,
                                    Bound bound) const noexcept {
    const Precision& p = precision_;
    double error = worst_case_unit_ * sum.terms;
    if (bound == Bound::kRunning) error = std::min(error, running_error(sum));
    error += outside_unit_ * (sum.terms + error);
    const double summation = scaled_product(alpha_, error + sum.lost, sum.exponent) +
                             bias_unit_ * sizes.bias + p.offset_error * sizes.offset_terms;

    const double early_storage = opaque(p.output_unit * sizes.product) * p.product_roundings() +
                                 (p.scales_bias() ? opaque(p.output_unit * sizes.bias) : 0);
    // A later rounding acts on the computed value, which already holds the earlier errors.
    const double growth = 1 + p.output_unit * (1 + p.product_roundings());
    return {.storage = opaque(p.output_unit * sizes.result) + early_storage * growth + p.underflow +
                       kRequantizationSteps * sizes.step,
            .summation = summation * growth};
  }

 private:
  /// Covers the additions that join blocks and lanes, the scaling by alpha, and our own rounding:
  /// each errs by a unit of a value near the peak.
  static constexpr double kPeakRoundings = 8;

  [[nodiscard]] double running_error(const SumProfile& sum) const noexcept {
    const Precision& p = precision_;
    const double joins = kPeakRoundings * sum.peak;
    return p.accumulator_unit * opaque(sum.partials + term_roundings_ * sum.terms + joins) +
           p.input_unit * sum.terms +
           p.partial_unit * opaque(kSplitParts * inverse_depth_ * sum.partials + joins);
  }

  const Precision& precision_;
  double alpha_;
  double term_roundings_;
  double inverse_depth_;
  double worst_case_unit_;
  double bias_unit_;
  /// Of a term, from what happens before and after the sum.
  double outside_unit_;
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
