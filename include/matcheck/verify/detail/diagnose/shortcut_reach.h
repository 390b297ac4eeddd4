#pragma once

// How far each shortcut can move one sum, so that most need no replay. A reach that is too short
// costs a name, and never gives one. The errors of a random walk are independent, and get 3
// deviations: a replay need only halve an error, which makes that 6. Other data may repeat one
// error with every term.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <span>

#include "matcheck/core/config.h"
#include "matcheck/verify/detail/diagnose/error_scan.h"
#include "matcheck/verify/detail/diagnose/term_sizes.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// For factors that move by up to `unit`, in any direction.
inline double reach_of_moved_factors(const TermSizes& sizes, double unit) noexcept {
  return unit * (2 + unit) * sizes.terms;
}

/// For factors that are rounded to nearest or cut. A cut also shrinks the sum, and otherwise their
/// errors deviate by less than `unit` norms. Toward -inf they add up beside a factor of one sign.
inline double reach_of_rounded_factors(const TermSizes& sizes, double unit) noexcept {
  const double moved = sizes.is_random_walk ? sizes.sum + 1.5 * sizes.norm : sizes.terms;
  return unit * (2 + unit) * std::min(moved, sizes.terms);
}

/// Which way the large errors point, from their products. One of a third of the worst is large.
struct Lean {
  /// Requires a wrong element.
  static Lean of(std::span<const SampledElement> wrong) noexcept {
    Lean lean;
    const double least = wrong.front().error() / 3;
    for (const SampledElement& x : wrong) {
      if (!is_within(least, x.error())) continue;
      ++(is_negative(x.got - x.expected) == is_negative(x.product()) ? lean.outward : lean.inward);
    }
    return lean;
  }

  /// Any drift is then under half of the worst error.
  [[nodiscard]] bool is_both_ways() const noexcept { return outward > 0 && inward > 0; }
  /// The errors of a random walk that is cut correlate with its end by -0.87 or more, so about 1
  /// large error in 25 points outward.
  [[nodiscard]] bool is_unlike_cuts() const noexcept {
    return outward >= 4 && 2 * outward >= inward;
  }

  int outward = 0;
  int inward = 0;
};

/// For sums that keep their total or their parts in one dtype.
class NarrowReach {
 public:
  /// `bias` is its size before alpha.
  NarrowReach(const TermSizes& sizes, std::size_t depth, DType dtype, double bias,
              Lean lean) noexcept
      : sizes_(sizes),
        depth_(depth),
        unit_(format_of(dtype).unit()),
        smallest_(format_of(dtype).min_normal()),
        bias_(bias),
        at_end_(2 * unit_ * (sizes.sum + bias)),
        has_independent_errors_(sizes.is_random_walk || (lean.is_both_ways() && !sizes.is_regular)),
        has_grown_(lean.outward > 0 && bias == 0 && !sizes.is_random_walk &&
                   is_within(sizes.terms, (1 + 0x1p-20) * sizes.sum)),
        may_be_cut_(!has_grown_ && !(sizes.is_random_walk && bias == 0 && lean.is_unlike_cuts())) {}

  /// Of parts that are added in a wide type. The squares of a random walk's parts add up to about
  /// those of its terms, and seldom to 4 times as much.
  [[nodiscard]] double of_parts(std::size_t count) const noexcept {
    const double all = sizes_.is_random_walk ? std::sqrt(3.0 * 4) * sizes_.norm : sizes_.terms;
    return unit_ * (std::min(all, sizes_.terms) + static_cast<double>(count) * smallest_) + at_end_;
  }

  /// Of `count` parts in order or reversed. `are_even` if they meet all of the forward walk alike.
  [[nodiscard]] double of_runs(std::size_t count, bool are_even) const noexcept {
    // Fewer may all end near the peak.
    constexpr std::size_t kManyRuns = 32;
    const double height = are_even && count >= kManyRuns ? sizes_.rms_height : sizes_.height;
    return of_roundings(static_cast<double>(count), height + bias_) + of_parts(count);
  }

  [[nodiscard]] double of_dealt_tiles(std::size_t count) const noexcept {
    return of_roundings(static_cast<double>(count), height_in_any_order()) + of_parts(count);
  }

  /// A lane's partial sums have half of its squares on average. Over four lanes or more, twice that
  /// is rare.
  [[nodiscard]] double of_lanes(std::size_t lanes) const noexcept {
    const auto count = static_cast<double>(lanes);
    const double size =
        sizes_.is_random_walk ? sizes_.norm / std::sqrt(count) : sizes_.terms / count;
    return of_roundings(terms(), size) + of_roundings(count, height_in_any_order()) + at_end_;
  }

  /// Each loses up to a last place, and they add up while the sum keeps its sign.
  [[nodiscard]] double of_cuts(std::size_t count) const noexcept {
    if (!may_be_cut_) return 0;
    return 2 * unit_ * static_cast<double>(count) * (sizes_.partials / terms() + smallest_) +
           2 * unit_ * sizes_.sum + at_end_;
  }

 private:
  [[nodiscard]] double terms() const noexcept { return static_cast<double>(depth_); }

  /// A random walk seldom rises beyond 3 norms.
  [[nodiscard]] double height_in_any_order() const noexcept {
    return sizes_.is_random_walk ? std::min(sizes_.terms, 3 * sizes_.norm) : sizes_.terms;
  }

  /// Of `count` values with an rms of `size`. Each error deviates by at most unit / sqrt(3).
  [[nodiscard]] double of_roundings(double count, double size) const noexcept {
    const double units = has_independent_errors_ ? std::min(count, std::sqrt(3 * count)) : count;
    // Terms of one sign that round up soon leave the sum stuck, a third too large at most.
    const double most =
        has_grown_ && !has_independent_errors_ ? sizes_.terms / 4 : sizes_.terms + bias_;
    return std::min(unit_ * units * size, most) + unit_ * count * smallest_;
  }

  const TermSizes& sizes_;
  std::size_t depth_;
  double unit_;
  double smallest_;
  double bias_;
  /// The scaling and the bias may be rounded like the sum.
  double at_end_;
  bool has_independent_errors_;
  /// The terms have one sign, and some result is well beyond their sum.
  bool has_grown_;
  bool may_be_cut_;
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
