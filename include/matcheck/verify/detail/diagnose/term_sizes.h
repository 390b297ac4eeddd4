#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>

#include "matcheck/core/config.h"
#include "matcheck/verify/detail/confirm/shortcut.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// They limit how far each shortcut can move one element, so that most need no replay.
struct TermSizes {
  /// Also writes the K + 1 `Factors::sums_before`. Requires a float dtype.
  static TermSizes of(const Factors& x, DType input, double* sums_before) noexcept {
    const double least_normal = format_of(input).min_normal();
    constexpr double kLeastNormalF16 = format_of(DType::kF16).min_normal();
    TermSizes sizes;
    double sum = *sums_before = 0;
    for (std::size_t k = 0; k < x.size(); ++k) {
      const double term = x.a[k] * x.b[k];
      sums_before[k + 1] = sum += term;
      sizes.count += term != 0 ? 1 : 0;
      sizes.terms += std::abs(term);
      sizes.partials += std::abs(sum);
      const double smaller = std::min(std::abs(x.a[k]), std::abs(x.b[k]));
      if (smaller >= kLeastNormalF16 && smaller >= least_normal) continue;
      sizes.below_f16 += std::abs(term);
      if (smaller < least_normal) sizes.subnormal += std::abs(term);
    }
    return sizes;
  }

  /// The terms that are not zero.
  std::size_t count = 0;
  /// The sums of |terms|, and of |partial sums| in order.
  double terms = 0;
  double partials = 0;
  /// The part of `terms` with a factor that is subnormal in its own dtype, and in that or f16.
  double subnormal = 0;
  double below_f16 = 0;
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
