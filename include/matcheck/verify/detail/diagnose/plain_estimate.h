#pragma once

// ElementJudge::estimate_allowance with its coefficients worked out once. Where most elements are
// wrong, that would be most of a diagnosis.

#include <algorithm>
#include <cmath>

#include "matcheck/core/config.h"
#include "matcheck/verify/detail/bounds/element_bound.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// For floats that have no parts, runs, offsets, steps or exponent.
class PlainEstimate {
 public:
  explicit PlainEstimate(const ElementBound& bound) noexcept {
    const Precision& p = bound.precision();
    const SampleRules rules = bound.sample_rules();
    const SummationUnits& units = rules.summation;
    const double growth = 1 + p.output_unit * (1 + p.product_roundings());
    const double gain = std::abs(rules.alpha) * growth * (1 + units.outside);
    floor_ = rules.underflow;
    per_result_ = rules.result_unit;
    per_product_ = rules.product_unit * growth;
    per_bias_ = (rules.bias_unit + rules.summed_bias_unit) * growth;
    per_partial_ = gain * units.partials;
    per_term_ = gain * (units.terms + units.outside + (p.scales_product() ? units.partials : 0));
    most_per_term_ = gain * (units.worst + units.outside);
    depth_ = rules.depth;
    per_root_depth_ = 1 / std::sqrt(std::max(depth_, 1.0));
  }

  /// `sum`, `terms` and `partials` are before alpha, and the sizes after it.
  [[nodiscard]] double operator()(double sum, double terms, double partials,
                                  const ElementSizes& sizes) const noexcept {
    // As in ElementBound.
    constexpr double kPeakRoundings = 8;
    const double height = usual_height(sum, terms, per_root_depth_);
    const double running = per_partial_ * (std::max(4 * partials, depth_ * height) +
                                           kPeakRoundings * std::min(terms, 2 * height)) +
                           per_term_ * terms;
    return std::min(running, most_per_term_ * terms) +
           (floor_ + per_result_ * sizes.result +
            (per_product_ * sizes.product + per_bias_ * sizes.bias));
  }

  /// No correct element's allowance is less.
  [[nodiscard]] double least(double result, double partials) const noexcept {
    return per_result_ * result + per_partial_ * partials;
  }

 private:
  double floor_;
  double per_result_;
  double per_product_;
  double per_bias_;
  double per_partial_;
  double per_term_;
  double most_per_term_;
  double depth_;
  double per_root_depth_;
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
