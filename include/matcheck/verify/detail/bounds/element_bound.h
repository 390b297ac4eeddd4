#pragma once

// How far a correct kernel's element may lie from the exact value. docs/bounds.md derives it.

#include <algorithm>
#include <cmath>

#include "matcheck/core/config.h"
#include "matcheck/verify/detail/bounds/portable_rules.h"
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
  /// Over the runs of a promoted accumulator: each one's length times the range of its partial
  /// sums.
  double runs = 0;
  /// How far the mean partial sum lies beyond the reach of a random walk.
  double trend = 0;
  /// Over the taps of a convolution: the sum of |their parts| and of |the running sums of those|.
  double taps = 0;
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
  void raise_to(const ElementSizes& other) noexcept {
    result = std::max(result, other.result);
    product = std::max(product, other.product);
    bias = std::max(bias, other.bias);
    offset_terms = std::max(offset_terms, other.offset_terms);
    step = std::max(step, other.step);
  }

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
  /// The part of `summation` that comes from rounding the terms and their sums.
  double rounding = 0;

  [[nodiscard]] double total() const noexcept { return storage + summation; }
};

class ElementBound {
 public:
  explicit ElementBound(const Precision& precision) noexcept : precision_(precision) {
    const Precision& p = precision_;
    const double k = p.depth();
    const double u = p.accumulator_unit;
    // K roundings reach a term. Five more: alpha's conversion and use, the addition of the bias,
    // and two in our own reference value.
    const double in_runs = gamma(p.run_length + 2, p.run_unit);
    const double worst =
        (gamma(k + 5, u) * (1 + in_runs) + in_runs) * (1 + p.input_unit) + p.input_unit;
    // Each rank's part is rounded once, and then in up to shards - 1 additions.
    const double shards = p.product.shards;
    const double reduction_unit = shards > 1 ? gamma(shards, p.output_unit) : 0;
    // A kernel that starts from the bias rounds it with every term.
    // One with transforms may add it before the last of them.
    const double bias_roundings = (k > 0 ? k + 2 : 0) + (p.scales_bias() ? 2 : 0) +
                                  (p.transform_gain > 0 ? 2 * TransformErrors::kRoundings : 0);
    // Each tap's part is rounded once, and then in the additions after it.
    if (p.tap_unit > 0)
      taps_unit_ = std::expm1(p.product.convolution.live_taps * std::log1p(p.tap_unit));
    bias_unit_ = gamma(bias_roundings, u) + reduction_unit + taps_unit_;
    const bool is_running = p.bound == Bound::kRunning;
    units_ = {.partials = is_running ? u : 0,
              .terms = is_running ? u + p.run_unit + p.input_unit : worst,
              .worst = worst,
              .outside = p.decoding_error + reduction_unit};
    set_parts(p.most_parts() + 1);
  }

  [[nodiscard]] const Precision& precision() const noexcept { return precision_; }

  /// Allows for no more than `roundings` of each term in the 16-bit parts of a split sum.
  void set_parts(double roundings) noexcept {
    const double unit = precision_.partial_unit;
    // Unlike gamma, (1 + u)^n - 1 holds for every n.
    parts_unit_ = unit == 0 ? 0 : std::expm1(roundings * std::log1p(unit));
  }

  [[nodiscard]] Allowance allowance(const SumProfile& sum,
                                    const ElementSizes& sizes) const noexcept {
    return allowance(sum, sizes, precision_.bound);
  }

  [[nodiscard]] Allowance allowance(const SumProfile& sum, const ElementSizes& sizes,
                                    Bound bound) const noexcept {
    const Precision& p = precision_;
    const double alpha = std::abs(p.product.scalars.alpha);
    double error = units_.worst * sum.terms;
    double in_parts = parts_unit_ * (sum.terms + error);
    double bias_in_parts = parts_unit_;
    if (bound == Bound::kRunning) {
      error = std::min(error, running_error(sum));
      if (parts_unit_ > 0) in_parts = std::min(in_parts, running_error_in_parts(sum));
      bias_in_parts = std::min(parts_unit_, kMeanRoundingsInParts * p.partial_unit);
    }
    error += in_parts;
    if (taps_unit_ > 0) {
      const double in_taps = taps_unit_ * sum.terms;
      error +=
          taps_unit_ * error + (bound == Bound::kRunning
                                    ? std::min(in_taps, p.tap_unit * (1 + taps_unit_) * sum.taps)
                                    : in_taps);
    }
    error += units_.outside * (sum.terms + error);
    const double rounding = scaled_product(alpha, error, sum.exponent);
    const double lost = sum.lost == 0 ? 0 : scaled_product(alpha, sum.lost, sum.exponent);
    const double summation = rounding + lost + (bias_unit_ + bias_in_parts) * sizes.bias +
                             p.offset_error * sizes.offset_terms;

    const double early_storage = opaque(p.output_unit * sizes.product) * p.product_roundings() +
                                 (p.scales_bias() ? opaque(p.output_unit * sizes.bias) : 0);
    // A later rounding acts on the computed value, which already holds the earlier errors.
    const double growth = 1 + p.output_unit * (1 + p.product_roundings());
    return {.storage = opaque(p.output_unit * sizes.result) + early_storage * growth + p.underflow +
                       kRequantizationSteps * sizes.step,
            .summation = summation * growth,
            .rounding = rounding * growth};
  }

  /// Whether the sum of |terms| is more than a small part of a long sum's allowance.
  [[nodiscard]] bool depends_on_terms() const noexcept {
    const Precision& p = precision_;
    return p.bound == Bound::kWorstCase ||
           p.input_unit + p.run_unit + p.partial_unit + units_.outside > 0;
  }

  /// A few operations that never give more than `allowance().summation`.
  [[nodiscard]] double least_summation(double terms, double partials) const noexcept {
    return std::abs(precision_.product.scalars.alpha) * least_allowance(&units_, terms, partials);
  }

  /// No more than `allowance` gives, in the form that devices take. It lacks the noise model.
  [[nodiscard]] SampleRules sample_rules() const noexcept {
    const Precision& p = precision_;
    SampleRules rules = {};
    rules.alpha = p.product.scalars.alpha;
    rules.beta = p.product.has_bias ? p.product.scalars.beta : 0;
    rules.depth = p.depth();
    rules.result_unit = p.output_unit;
    rules.product_unit = p.output_unit * p.product_roundings();
    rules.bias_unit = p.scales_bias() ? p.output_unit : 0;
    rules.underflow = p.underflow;
    rules.summation = units_;
    rules.summed_bias_unit = bias_unit_;
    rules.offset_unit = p.offset_error;
    rules.parts_of_peak = kPeakRoundingsInParts * p.partial_unit;
    rules.parts_of_terms = parts_unit_;
    return rules;
  }

  /// No element gets more whose sum of |terms|, losses and sizes are at most these. `sum` needs
  /// only those two and the exponent: no partial sum exceeds the sum of |terms|.
  [[nodiscard]] double largest_allowance(SumProfile sum, const ElementSizes& sizes) const noexcept {
    sum.partials = 2 * precision_.depth() * sum.terms;
    sum.runs = precision_.run_length * sum.terms;
    sum.peak = sum.trend = sum.terms;
    sum.taps = precision_.product.convolution.live_taps * sum.terms;
    sum.lost = std::min(sum.lost, sum.terms);
    // An element may be cleared by a plain sum of doubles, whose own error counts beside f64's.
    const double own = precision_.product.output == DType::kF64 ? 2 : 1;
    // An error of exactly the allowance still passes, and the norms behind `sum` were rounded.
    constexpr double kJustBeyond = 1 + 1.0 / 64;
    // A scaled element may have each further rounding, and be allowed it again.
    const double scaling = 2 * precision_.product.scaled_roundings * precision_.output_unit;
    return kJustBeyond * own * (allowance(sum, sizes).total() + scaling * sizes.result);
  }

  /// The part of an allowance that is for rounding or decoding each term's factors.
  [[nodiscard]] double for_rounded_factors(const SumProfile& sum) const noexcept {
    const Precision& p = precision_;
    return scaled_product(std::abs(p.product.scalars.alpha),
                          (p.input_unit + p.decoding_error) * sum.terms, sum.exponent);
  }

 private:
  /// Covers the additions that join blocks and lanes, the scaling by alpha, and our own rounding:
  /// each errs by a unit of a value near the peak.
  static constexpr double kPeakRoundings = 8;
  /// The errors of 256 parts of a random walk have a deviation of 7 roundings of a typical partial
  /// sum; these two make that 6 sigma.
  static constexpr double kMeanRoundingsInParts = 24;
  static constexpr double kPeakRoundingsInParts = 12;
  /// Nearly equal parts repeat one error, of up to half a last place: 0.72 units on average. This
  /// is for 128 of them. Twice as many would pass a sum that lacks a third of its terms.
  static constexpr double kTrendRoundingsInParts = 0.72 * 128;

  [[nodiscard]] double running_error(const SumProfile& sum) const noexcept {
    const Precision& p = precision_;
    const double terms = (p.scales_product() ? 2 : 1) * sum.terms;
    return p.accumulator_unit * opaque(sum.partials + terms + kPeakRoundings * sum.peak) +
           p.run_unit * opaque(sum.runs + terms) + p.input_unit * sum.terms;
  }

  [[nodiscard]] double running_error_in_parts(const SumProfile& sum) const noexcept {
    const double mean = std::min(sum.partials / precision_.depth(), sum.peak);
    return precision_.partial_unit *
           std::max(kMeanRoundingsInParts * mean + kPeakRoundingsInParts * sum.peak,
                    kTrendRoundingsInParts * sum.trend + 2 * sum.peak);
  }

  Precision precision_;
  SummationUnits units_;
  double parts_unit_ = 0;
  double taps_unit_ = 0;
  double bias_unit_;
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
