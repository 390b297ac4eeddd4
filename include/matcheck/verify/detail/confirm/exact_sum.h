#pragma once

// One element's dot product in twice double precision, with its partial sums in many orders.

#include <algorithm>
#include <array>
#include <climits>
#include <cmath>
#include <cstddef>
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

class ExactSum {
 public:
  /// `terms` is scratch as long as the factors. Nothing comes back if a factor is not finite.
  static std::optional<ExactSum> of(std::span<const double> a, std::span<const double> b,
                                    std::span<double> terms, const Precision& precision) noexcept {
    if (!std::all_of(a.begin(), a.end(), is_finite) ||
        !std::all_of(b.begin(), b.end(), is_finite)) {
      return std::nullopt;
    }
    ExactSum sum(terms);
    sum.add_terms(a, b, precision);
    // Inside this range the squares of the terms that matter are normal numbers.
    const bool in_range = is_within(sum.profile_.terms, 0x1p400) && sum.profile_.terms > 0x1p-400;
    if (!in_range && precision.product.input == DType::kF64) {
      sum.profile_ = {.exponent = largest_exponent(a, b)};
      sum.add_terms(a, b, precision);
    }
    sum.include_forward_and_reversed();
    return sum;
  }

  /// The sum is this times 2^profile().exponent.
  [[nodiscard]] double value() const noexcept { return value_; }
  /// The worst of the orders included so far.
  [[nodiscard]] const SumProfile& profile() const noexcept { return profile_; }

  /// Includes the order that deals terms in turn onto `count` partial sums and then adds those up.
  void include_lanes(std::size_t count) noexcept {
    if (count >= terms_.size()) return;
    std::array<double, kMaxLanes> lanes = {};
    Walk walk;
    for (std::size_t start = 0; start < terms_.size(); start += count) {
      for (std::size_t lane = 0; lane < std::min(count, terms_.size() - start); ++lane) {
        walk.visit(lanes[lane] += terms_[start + lane]);
      }
    }
    double total = 0;
    for (std::size_t lane = 0; lane < count; ++lane) walk.visit(total += lanes[lane]);
    include(walk);
  }

 private:
  struct Walk {
    void visit(double partial) noexcept {
      partials += std::abs(partial);
      peak = std::max(peak, std::abs(partial));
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

  void add_terms(std::span<const double> a, std::span<const double> b,
                 const Precision& precision) noexcept {
    // Products of narrower factors are exact in a double.
    const bool products_round = precision.product.input == DType::kF64;
    // A kernel may scale a factor by alpha first, and that product may underflow.
    const double alpha = std::abs(precision.product.scalars.alpha);
    const double scaling_underflows_below =
        precision.scales_product()
            ? precision.accumulator_underflow / precision.accumulator_unit / alpha
            : 0;
    const double lost_below = std::max(precision.flushed_below, scaling_underflows_below);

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
      if (std::min(std::abs(a[k]), std::abs(b[k])) < lost_below) profile_.lost += std::abs(term);
    }
    value_ = total.value();
    profile_.peak = std::sqrt(squares);
  }

  void include_forward_and_reversed() noexcept {
    Walk forward;
    Walk reversed;
    double head = 0;
    double tail = 0;
    for (std::size_t k = 0; k < terms_.size(); ++k) {
      forward.visit(head += terms_[k]);
      reversed.visit(tail += terms_[terms_.size() - 1 - k]);
    }
    include(forward);
    include(reversed);
  }

  void include(const Walk& walk) noexcept {
    profile_.partials = std::max(profile_.partials, walk.partials);
    profile_.peak = std::max(profile_.peak, walk.peak);
  }

  std::span<double> terms_;
  double value_ = 0;
  SumProfile profile_;
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
