#pragma once

// The rules of a difference in T, which is float or double, for kernels that compare in that type.

#include <algorithm>
#include <limits>

#include "matcheck/backend/detail/jobs.h"

namespace matcheck::detail {

template <class T>
struct ToleranceBand {
  /// A test in T rounds three times, so it is certain only this far from the tolerance.
  static constexpr double kDoubt = 8 * std::numeric_limits<T>::epsilon();

  /// With `factor` 1 - kDoubt, an element within the tolerances is surely inside.
  explicit ToleranceBand(const DifferenceRules& rules, double factor = 1 - kDoubt) noexcept
      : has_tolerance(rules.has_tolerance()),
        rtol(tolerance(rules.rtol, factor)),
        atol(tolerance(rules.atol, factor)),
        output_mask(mask(rules, rules.output_mask)),
        reference_mask(mask(rules, rules.reference_mask)) {}

  static T tolerance(double value, double factor) noexcept {
    using Limits = std::numeric_limits<T>;
    if (value == 0 || (value < Limits::min() && factor < 1)) return 0;
    return static_cast<T>(std::clamp<double>(value * factor, Limits::min(), Limits::max()));
  }
  static T mask(const DifferenceRules& rules, double value) noexcept {
    return rules.has_mask ? static_cast<T>(value) : std::numeric_limits<T>::infinity();
  }

  bool has_tolerance;
  T rtol;
  T atol;
  T output_mask;
  T reference_mask;
};

}  // namespace matcheck::detail
