#pragma once

// One element as a kernel with less precision computes it.

#include <algorithm>
#include <array>
#include <climits>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>

#include "matcheck/core/config.h"
#include "matcheck/core/detail/encode.h"
#include "matcheck/verify/detail/confirm/rounding.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// How a value is stored. The default keeps a double.
struct Storage {
  static Storage in(DType dtype, Direction direction = Direction::kNearest) noexcept {
    const FloatFormat format = format_of(dtype);
    return {{format.fraction_bits + 1, direction}, dtype, format.min_normal(), format.max_finite};
  }

  [[nodiscard]] bool rounds() const noexcept { return rounding.bits < 53; }

  [[nodiscard]] double operator()(double value) const noexcept {
    const double size = std::abs(value);
    if (size >= smallest && size <= largest) [[likely]]
      return rounding(value);
    return flushes && size < smallest ? 0 : round_to_float(dtype, value);
  }

  Rounding rounding = {};
  /// Its range of normal numbers.
  DType dtype = DType::kF64;
  double smallest = 0;
  double largest = format_of(DType::kF64).max_finite;
  bool flushes = false;
};

struct Shortcut {
  enum class Order : std::uint8_t {
    /// Runs of `count` terms are summed exactly, stored as parts and added to the total.
    kRuns,
    /// The same from the last term on, with runs of one.
    kReversed,
    /// `count` runs, of which the first are one term longer.
    kEvenRuns,
    /// Terms are dealt in turn onto `count` totals, which are then added.
    kLanes,
    /// A tensor core: `count` terms and the total are cut at the last place of the largest.
    kAligned,
  };

  /// Before alpha. The sum begins at `start`.
  [[nodiscard]] double sum(std::span<const double> a, std::span<const double> b,
                           double start) const noexcept {
    if (promoted_every == 0) return sum_in_order(a, b, start);
    for (std::size_t first = 0; first < a.size(); first += promoted_every) {
      const std::size_t length = std::min(promoted_every, a.size() - first);
      start += sum_in_order(a.subspan(first, length), b.subspan(first, length), 0);
    }
    return start;
  }

  [[nodiscard]] bool rounds_factors() const noexcept { return left.rounds() || right.rounds(); }

  Storage left = {};
  Storage right = {};
  Storage part = {};
  Storage total = {};
  Order order = Order::kRuns;
  std::size_t count = SIZE_MAX / 2;
  /// If not 0, the total moves to a wide one after this many terms.
  std::size_t promoted_every = 0;
  bool starts_from_bias = false;

 private:
  static constexpr std::size_t kMostLanes = 64;

  [[nodiscard]] double run(std::span<const double> a, std::span<const double> b, std::size_t first,
                           std::size_t length) const noexcept {
    const std::size_t end = std::min(a.size(), first + length);
    double exact = 0;
    if (rounds_factors()) {
      // Copies stay in registers.
      const Storage of_a = left;
      const Storage of_b = right;
      for (std::size_t k = first; k < end; ++k) exact += of_a(a[k]) * of_b(b[k]);
    } else {
      for (std::size_t k = first; k < end; ++k) exact += a[k] * b[k];
    }
    return part.rounds() ? part(exact) : exact;
  }

  [[nodiscard]] double sum_in_order(std::span<const double> a, std::span<const double> b,
                                    double sum) const noexcept {
    const std::size_t depth = a.size();
    switch (order) {
      case Order::kRuns:
        for (std::size_t k = 0; k < depth; k += count) sum = total(sum + run(a, b, k, count));
        return sum;
      case Order::kReversed:
        for (std::size_t k = depth; k-- > 0;) sum = total(sum + run(a, b, k, 1));
        return sum;
      case Order::kEvenRuns:
        for (std::size_t index = 0, k = 0; index < count; ++index) {
          const std::size_t length = depth / count + (index < depth % count ? 1 : 0);
          sum = total(sum + run(a, b, k, length));
          k += length;
        }
        return sum;
      case Order::kLanes:
        return sum_in_lanes(a, b, sum);
      case Order::kAligned:
        break;
    }
    for (std::size_t k = 0; k < depth; k += count) {
      const std::size_t length = std::min(count, depth - k);
      sum = add_aligned(a.subspan(k, length), b.subspan(k, length), sum);
    }
    return sum;
  }

  [[nodiscard]] double sum_in_lanes(std::span<const double> a, std::span<const double> b,
                                    double sum) const noexcept {
    std::array<double, kMostLanes> lanes = {};
    for (std::size_t first = 0; first < a.size(); first += count) {
      for (std::size_t lane = 0; lane < std::min(count, a.size() - first); ++lane)
        lanes[lane] = total(lanes[lane] + a[first + lane] * b[first + lane]);
    }
    for (std::size_t lane = 0; lane < count; ++lane) sum = part(sum + lanes[lane]);
    return sum;
  }

  /// A product's exponent is the sum of its factors', as if their fractions were 1.
  [[nodiscard]] double add_aligned(std::span<const double> a, std::span<const double> b,
                                   double sum) const noexcept {
    const Rounding leading_bit = {1, Direction::kTowardZero};
    double largest = std::abs(leading_bit(sum));
    for (std::size_t k = 0; k < a.size(); ++k)
      largest = std::max(largest, std::abs(leading_bit(a[k]) * leading_bit(b[k])));
    const double per_place = power_of_two(total.rounding.bits - 1) / largest;
    if (largest == 0 || !is_finite(largest) || !is_finite(per_place)) return sum;
    const auto places = [&](double x) {
      return is_finite(x) ? static_cast<std::int64_t>(x * per_place) : 0;
    };
    std::int64_t all = places(sum);
    for (std::size_t k = 0; k < a.size(); ++k) all += places(a[k] * b[k]);
    return total(static_cast<double>(all) / per_place);
  }
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
