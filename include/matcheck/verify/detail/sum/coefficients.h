#pragma once

// Chooses the coefficient of each column.

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

#include "matcheck/core/config.h"
#include "matcheck/core/detail/float_format.h"
#include "matcheck/core/detail/random.h"
#include "matcheck/core/detail/strict_math.h"
#include "matcheck/verify/detail/sum/checksums.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// How much to tone down columns that would drown the others in their group.
class Damping {
 public:
  Damping() noexcept = default;

  /// `sizes` holds each column's expected magnitude and must outlive this; `scratch` is as long.
  /// Small columns are not boosted, since that would magnify the rounding of their bias.
  Damping(const double* sizes, double* scratch, std::int64_t count) noexcept {
    double* const end = std::copy_if(sizes, sizes + count, scratch,
                                     [](double size) { return is_finite(size) && size > 0; });
    if (end == scratch) return;
    const auto [least, most] = std::minmax_element(scratch, end);
    const double largest = *most;
    if (largest <= damping_ceiling(*least)) return;
    double* const median = scratch + (end - scratch - 1) / 2;
    std::nth_element(scratch, median, end);
    ceiling_ = damping_ceiling(*median);
    if (largest > ceiling_) sizes_ = sizes;
  }

  [[nodiscard]] bool has_outliers() const noexcept { return sizes_ != nullptr; }

  [[nodiscard]] double factor(std::int64_t column) const noexcept {
    if (sizes_ == nullptr || is_nan(sizes_[column]) || sizes_[column] <= ceiling_) return 1;
    return damping_factor(sizes_[column], ceiling_, kSmallestCoefficient);
  }

 private:
  const double* sizes_ = nullptr;
  double ceiling_ = 0;
};

/// The magnitudes within a group. They all differ, since two columns with one coefficient could
/// change places unseen.
class Magnitudes {
 public:
  /// `depth` is the k that integer sums should stay exact for.
  Magnitudes(bool is_integer, std::int64_t depth, std::int64_t group_columns) noexcept {
    const auto bits_to_count = [](std::int64_t count) {
      return static_cast<int>(
          std::bit_width(static_cast<std::uint64_t>(std::max<std::int64_t>(count, 1) - 1)));
    };
    if (!is_integer) {
      rank_bits_ = bits_to_count(ceil_div(group_columns, kClasses));
      return;
    }
    // A double has 52 bits, less 17 for a product of two bytes and a coefficient, less the terms'.
    const int always_exact = std::clamp(52 - 17 - bits_to_count(depth * group_columns + 1), 2, 16);
    constexpr int kFloatFractionBits = 23;
    integer_bits_ = std::clamp(bits_to_count(group_columns), always_exact, kFloatFractionBits);
    rank_bits_ = std::clamp(bits_to_count(group_columns), integer_bits_ - 2, integer_bits_);
  }

  [[nodiscard]] int integer_bits() const noexcept { return integer_bits_; }
  /// No two magnitudes of a group of floats are closer.
  [[nodiscard]] double smallest_gap() const noexcept {
    return (1 - kJitter) * kClassWidth * power_of_two(-rank_bits_);
  }

  /// `key` is random bits of the group, and `random` those of the column.
  [[nodiscard]] double at(std::int64_t position, std::uint64_t key,
                          std::uint64_t random) const noexcept {
    if (integer_bits_ > 0) return 1.25 - rank(position, key) * power_of_two(-integer_bits_);
    const double jitter = kJitter * static_cast<double>(random & 0xffffU) * 0x1p-16;
    return 1 + kClassStep * static_cast<double>(position % kClasses) +
           kClassWidth * power_of_two(-rank_bits_) * (rank(position / kClasses, key) + jitter);
  }

 private:
  /// Layout bugs move columns by powers of two, which are never multiples of 3. Such a pair is then
  /// 0.095 apart, and in bf16 at N = 4096 one row in 15 shows its swap.
  static constexpr std::int64_t kClasses = 3;
  static constexpr double kClassStep = 0.125;
  static constexpr double kClassWidth = 0.03;
  static_assert(1 + (kClasses - 1) * kClassStep + kClassWidth <= kLargestCoefficient);
  /// Keeps the magnitudes off a grid, on which a few equal errors could cancel exactly.
  static constexpr double kJitter = 0.25;

  /// A seeded permutation of the numbers of `rank_bits_` bits: each step can be undone.
  [[nodiscard]] double rank(std::int64_t index, std::uint64_t key) const noexcept {
    const std::uint64_t mask = (std::uint64_t{1} << rank_bits_) - 1;
    std::uint64_t x = (static_cast<std::uint64_t>(index) * (key | 1U) + (key >> 40U)) & mask;
    x ^= x >> (rank_bits_ / 2 + 1);
    return static_cast<double>((x * (key >> 20U | 1U)) & mask);
  }

  int integer_bits_ = 0;
  int rank_bits_ = 0;
};

/// Sets all that follows from the values.
inline void measure_coefficients(Coefficients& coefficients) noexcept {
  coefficients.smallest = 2;
  coefficients.largest_norm = 0;
  double squares = 0;
  const int groups = coefficients.options.groups;
  for (int g = 0; g < groups; ++g) {
    GroupCoefficients group = {.smallest = 2};
    for (std::int64_t column = g; column < coefficients.columns; column += groups) {
      const auto value = static_cast<double>(coefficients.values[column]);
      group.count += 1;
      group.sum += value;
      group.norm += value * value;
      group.smallest = std::min(group.smallest, std::abs(value));
    }
    squares += group.norm;
    group.norm = std::sqrt(group.norm);
    coefficients.groups[g] = group;
    coefficients.smallest = std::min(coefficients.smallest, group.smallest);
    coefficients.largest_norm = std::max(coefficients.largest_norm, group.norm);
  }
  coefficients.norm = std::sqrt(squares);
}

/// Gives each column a random sign and a magnitude near 1, times its damping. The sign makes
/// correlated rounding errors add up like independent ones; the magnitude keeps equal or swapped
/// errors from cancelling.
inline void choose_coefficients(Coefficients& coefficients, const Matrix& b,
                                const Damping& damping) noexcept {
  // Shards may differ in depth, and must agree on the coefficients.
  constexpr std::int64_t kShardedDepth = 1 << 16;
  const ProbeOptions& options = coefficients.options;
  const std::int64_t n = coefficients.columns;
  const Magnitudes magnitudes(is_integer(b.dtype),
                              options.probe == Probe::kSharded ? kShardedDepth : b.rows,
                              ceil_div(n, options.groups));
  const std::uint64_t column_seed = random_bits(options.seed, 0);
  const std::uint64_t group_seed = random_bits(options.seed, 1);
  coefficients.bits = magnitudes.integer_bits();
  for (int g = 0; g < options.groups; ++g) {
    const std::uint64_t key = random_bits(group_seed, static_cast<std::uint64_t>(g));
    for (std::int64_t column = g, position = 0; column < n; column += options.groups, ++position) {
      const std::uint64_t random = random_bits(column_seed, static_cast<std::uint64_t>(column));
      const double sign = 1 - 2 * static_cast<double>(random >> 63U);
      coefficients.values[column] =
          options.probe == Probe::kRowSum
              ? 1
              : static_cast<float>(sign * magnitudes.at(position, key, random) *
                                   damping.factor(column));
    }
  }
  measure_coefficients(coefficients);
  std::fill(coefficients.values + n, coefficients.values + round_up(n, kCoefficientPadding), 0.0F);
}

}  // namespace matcheck::detail::inline MATCHECK_MODE
