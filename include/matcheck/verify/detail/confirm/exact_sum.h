#pragma once

// One element's dot product in twice double precision, with its partial sums in many orders.

#include <algorithm>
#include <array>
#include <climits>
#include <cmath>
#include <cstddef>
#include <numeric>
#include <optional>
#include <span>

#include "matcheck/core/config.h"
#include "matcheck/core/detail/strict_math.h"
#include "matcheck/verify/detail/bounds/element_bound.h"

namespace matcheck::detail::inline MATCHECK_MODE {

inline constexpr std::size_t kMaxLanes = 256;

/// The lane counts that kernels deal terms onto: 2 to 64, 128 and 256. Powers of two and their
/// triples come first, because the search ends at the first order that clears an element.
inline constexpr std::array<std::size_t, 65> kLaneCounts = [] {
  std::array<std::size_t, 65> counts = {2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 128, kMaxLanes};
  auto* end = std::find(counts.begin(), counts.end(), 0);
  for (std::size_t lanes = 2; lanes <= 64; ++lanes) {
    if (std::find(counts.begin(), end, lanes) == end) *end++ = lanes;
  }
  return counts;
}();

/// SumProfile::taps, for the larger of the forward and the reversed order.
inline double tap_sums(std::span<const double> terms, std::size_t taps) noexcept {
  const std::size_t channels = terms.size() / taps;
  const double total = std::reduce(terms.begin(), terms.end());
  double parts = 0;
  double before = 0;
  double forward = 0;
  double reversed = 0;
  for (std::size_t tap = 0; tap < taps; ++tap) {
    const std::span<const double> run = terms.subspan(tap * channels, channels);
    // Adding zero rounds nothing.
    if (std::all_of(run.begin(), run.end(), [](double term) { return term == 0; })) continue;
    const double part = std::reduce(run.begin(), run.end());
    parts += std::abs(part);
    reversed += std::abs(total - before);
    forward += std::abs(before += part);
  }
  return parts + std::max(forward, reversed);
}

class ExactSum {
 public:
  /// The first factor is `a` times 2^a_exponent. `terms` is scratch as long as the factors, and `b`
  /// is overwritten. Nothing comes back if a factor is not finite.
  static std::optional<ExactSum> of(std::span<const double> a, int a_exponent, std::span<double> b,
                                    std::span<double> terms, const Precision& precision) noexcept {
    if (!std::all_of(a.begin(), a.end(), is_finite) ||
        !std::all_of(b.begin(), b.end(), is_finite)) {
      return std::nullopt;
    }
    ExactSum sum(terms);
    sum.add_terms(a, a_exponent, b, precision);
    // Inside this range the squares of the terms that matter are normal numbers.
    const bool in_range = is_within(sum.profile_.terms, 0x1p400) && sum.profile_.terms > 0x1p-400;
    if (!in_range && precision.product.input == DType::kF64) {
      sum.profile_ = {.exponent = largest_exponent(a, b)};
      sum.add_terms(a, a_exponent, b, precision);
    }
    sum.profile_.exponent += a_exponent;
    if (terms.empty()) return sum;
    sum.measure_ordinary_reach(b);
    sum.include_forward_and_reversed();
    sum.include_runs(static_cast<std::size_t>(precision.run_length));
    sum.include_taps(static_cast<std::size_t>(precision.product.convolution.taps));
    return sum;
  }

  /// The sum is this times 2^profile().exponent.
  [[nodiscard]] double value() const noexcept { return value_; }
  /// The worst of the orders included so far.
  [[nodiscard]] const SumProfile& profile() const noexcept { return profile_; }

  /// Includes the order that deals terms in turn onto `count` partial sums and then adds those up.
  void include_lanes(std::size_t count) noexcept {
    if (count >= terms_.size()) return;
    std::array<Lane, kMaxLanes> lanes = {};
    Walk walk;
    for (std::size_t start = 0; start < terms_.size(); start += count) {
      for (std::size_t lane = 0; lane < std::min(count, terms_.size() - start); ++lane) {
        walk.visit(lanes[lane].add(terms_[start + lane], ordinary_reach_));
      }
    }
    Lane total;
    for (std::size_t lane = 0; lane < count; ++lane)
      walk.visit(total.add(lanes[lane].sum, ordinary_reach_));
    include(walk);
  }

 private:
  /// One running sum.
  struct Lane {
    /// Returns the size of the partial sum. A blocked kernel may have started again from zero at
    /// any earlier term, so the distance from each earlier sum counts too, less `ordinary_reach`.
    double add(double term, double ordinary_reach) noexcept {
      sum += term;
      lowest = std::min(lowest, sum);
      highest = std::max(highest, sum);
      return std::max(std::abs(sum), std::max(sum - lowest, highest - sum) - ordinary_reach);
    }
    double sum = 0;
    double lowest = 0;
    double highest = 0;
  };

  struct Walk {
    void visit(double size) noexcept {
      partials += size;
      peak = std::max(peak, size);
    }
    double partials = 0;
    double peak = 0;
  };

  explicit ExactSum(std::span<double> terms) noexcept : terms_(terms) {}

  static int largest_exponent(std::span<const double> a, std::span<const double> b) noexcept {
    int largest = INT_MIN;
    for (std::size_t k = 0; k < a.size(); ++k) {
      if (a[k] != 0 && b[k] != 0) largest = std::max(largest, std::ilogb(a[k]) + std::ilogb(b[k]));
    }
    return largest == INT_MIN ? 0 : largest;
  }

  /// Flushing takes a whole term. A factor that underflows when it is scaled loses some places.
  static double lost_share(double a, double b, const Precision& p) noexcept {
    if (std::abs(a) < p.a_flushed_below || std::abs(b) < p.b_flushed_below) return 1;
    return std::min(1.0, opaque(p.scaling_loss / std::min(std::abs(a), std::abs(b))));
  }

  void add_terms(std::span<const double> a, int a_exponent, std::span<const double> b,
                 const Precision& precision) noexcept {
    // Products of narrower factors are exact in a double.
    const bool products_round = precision.product.input == DType::kF64;
    CompensatedSum total;
    double squares = 0;
    for (std::size_t k = 0; k < a.size(); ++k) {
      double left = a[k];
      double right = b[k];
      if (profile_.exponent != 0 && left != 0 && right != 0) {
        int exponent = 0;
        left = std::frexp(left, &exponent);
        right = std::ldexp(right, exponent - profile_.exponent);
      }
      const double term = opaque(left * right);
      total.add(term, products_round ? std::fma(left, right, opaque(-term)) : 0);
      terms_[k] = term;
      profile_.terms += std::abs(term);
      squares += term * term;
      if (term != 0 && precision.may_lose_factors())
        profile_.lost +=
            std::abs(term) * lost_share(scaled_product(1, a[k], a_exponent), b[k], precision);
    }
    value_ = total.value();
    profile_.peak = std::sqrt(squares);
  }

  /// Blocks of ordinary terms have no larger errors than one long sum, so the distances that such
  /// terms cover must not widen the bound. A random walk's range is about 1.6 deviations of its
  /// end, and the median of a product of normal values is 0.37 of their deviation.
  void measure_ordinary_reach(std::span<double> spare) noexcept {
    constexpr double kMediansInReach = 4;
    std::transform(terms_.begin(), terms_.end(), spare.begin(),
                   [](double x) { return std::abs(x); });
    const auto median = spare.begin() + std::ssize(spare) / 2;
    std::nth_element(spare.begin(), median, spare.end());
    ordinary_reach_ = kMediansInReach * std::sqrt(static_cast<double>(spare.size())) * *median;
  }

  void include_forward_and_reversed() noexcept {
    // A random walk's mean height stays under 3 norms of its terms on all but one element in 10^7.
    const double random_height = 3 * profile_.peak;
    Walk forward;
    Walk reversed;
    Lane head;
    Lane tail;
    for (std::size_t k = 0; k < terms_.size(); ++k) {
      forward.visit(head.add(terms_[k], ordinary_reach_));
      reversed.visit(tail.add(terms_[terms_.size() - 1 - k], ordinary_reach_));
    }
    include(forward);
    include(reversed);
    profile_.trend =
        std::max(0.0, profile_.partials / static_cast<double>(terms_.size()) - random_height);
  }

  void include_runs(std::size_t length) noexcept {
    for (std::size_t start = 0; length > 0 && start < terms_.size(); start += length) {
      Lane run;
      for (const double term : terms_.subspan(start, std::min(length, terms_.size() - start)))
        run.add(term, 0);
      profile_.runs += static_cast<double>(length) * (run.highest - run.lowest);
    }
  }

  /// A convolution's terms come tap by tap. Kernels also go channel by channel, or sum each tap
  /// apart and add those parts forward or reversed.
  void include_taps(std::size_t taps) noexcept {
    if (taps == 0) return;
    const std::size_t channels = terms_.size() / taps;
    Walk by_channel;
    Lane lane;
    for (std::size_t channel = 0; channel < channels; ++channel) {
      for (std::size_t k = channel; k < terms_.size(); k += channels)
        by_channel.visit(lane.add(terms_[k], ordinary_reach_));
    }
    include(by_channel);
    profile_.taps = tap_sums(terms_, taps);
  }

  void include(const Walk& walk) noexcept {
    profile_.partials = std::max(profile_.partials, walk.partials);
    profile_.peak = std::max(profile_.peak, walk.peak);
  }

  std::span<double> terms_;
  double value_ = 0;
  double ordinary_reach_ = 0;
  SumProfile profile_;
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
