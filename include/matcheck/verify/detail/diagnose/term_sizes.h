#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>

#include "matcheck/core/config.h"
#include "matcheck/verify/detail/confirm/shortcut.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// Of one element.
struct TermSizes {
  /// Also writes the K + 1 `Factors::sums_before`. Requires a float dtype and a term.
  static TermSizes of(const Factors& x, DType input, double* sums_before) noexcept {
    const double least_normal = format_of(input).min_normal();
    constexpr double kLeastNormalF16 = format_of(DType::kF16).min_normal();
    const double least = std::max(least_normal, kLeastNormalF16);
    TermSizes sizes;
    double sum = *sums_before = 0;
    double squares = 0;
    double partial_squares = 0;
    const double first = x.a[0] * x.b[0];
    std::size_t like_first = 0;
    double lowest = 0;
    double highest = 0;
    sizes.count = x.size();
    for (std::size_t k = 0; k < x.size(); ++k) {
      const double term = x.a[k] * x.b[k];
      sums_before[k + 1] = sum += term;
      sizes.terms += std::abs(term);
      sizes.partials += std::abs(sum);
      squares += term * term;
      partial_squares += sum * sum;
      like_first += term == first ? 1 : 0;
      lowest = std::min(lowest, sum);
      highest = std::max(highest, sum);
      const double smaller = std::min(std::abs(x.a[k]), std::abs(x.b[k]));
      if (smaller >= least) continue;
      sizes.count -= term == 0 ? 1 : 0;
      sizes.below_f16 += std::abs(term);
      if (smaller < least_normal) sizes.subnormal += std::abs(term);
    }
    sizes.sum = std::abs(sum);
    sizes.norm = std::sqrt(squares);
    sizes.rms_height = std::sqrt(partial_squares / static_cast<double>(x.size()));
    sizes.height = std::max({highest, -lowest, highest - sum, sum - lowest});
    // Random products of 16 bits meet a given one less than once in 2,000, and 3 random walks in
    // 1,000 end this near zero.
    const bool cancels = is_within(256 * sum, sizes.norm);
    sizes.is_regular = cancels || like_first > 1 + x.size() / 256;
    // A random walk's mean height is half its norm, under 3 norms in all but one in 10^7, and over
    // a sixth in all but a few in 100.
    const double mean = sizes.partials / static_cast<double>(x.size());
    sizes.is_random_walk =
        !cancels && is_within(mean, 3 * sizes.norm) && is_within(sizes.norm, 6 * mean);
    return sizes;
  }

  /// The terms that are not zero.
  std::size_t count = 0;
  /// The sums of |terms|, and of |partial sums| in order.
  double terms = 0;
  double partials = 0;
  /// The size of the sum, and the L2 norm of the terms.
  double sum = 0;
  double norm = 0;
  /// The largest partial sum, forward or reversed.
  double height = 0;
  /// Forward.
  double rms_height = 0;
  bool is_random_walk = false;
  /// The terms are constant or periodic, or they cancel.
  bool is_regular = false;
  /// The part of `terms` with a factor that is subnormal in its own dtype, and in that or f16.
  double subnormal = 0;
  double below_f16 = 0;
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
