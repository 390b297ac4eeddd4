#pragma once

// Chooses the weight of each column.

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

/// The fraction bits that weights may have while an integer checksum stays exact in a double: 52,
/// less 17 for a weighted product of two bytes, less the logarithm of the number of terms.
inline int exact_weight_bits(std::int64_t k, std::int64_t group_columns) noexcept {
  const auto terms = static_cast<std::uint64_t>(k * group_columns);
  return std::clamp(52 - 17 - static_cast<int>(std::bit_width(terms)), 2, 16);
}

/// How much to tone down columns that would drown the others in their group.
class Damping {
 public:
  Damping() noexcept = default;

  /// `sizes` holds each column's expected magnitude and must outlive this; `scratch` is as long.
  /// Small columns are not boosted, since that would magnify the rounding of their bias.
  Damping(const double* sizes, double* scratch, std::int64_t count) noexcept {
    // Up to twice the median a column costs its group little, and ordinary data stays untouched.
    constexpr double kToleratedRatio = 2;
    double* const end = std::copy_if(sizes, sizes + count, scratch,
                                     [](double size) { return is_finite(size) && size > 0; });
    if (end == scratch) return;
    double* const median = scratch + (end - scratch - 1) / 2;
    std::nth_element(scratch, median, end);
    ceiling_ = kToleratedRatio * *median;
    if (*std::max_element(median, end) > ceiling_) sizes_ = sizes;
  }

  [[nodiscard]] bool has_outliers() const noexcept { return sizes_ != nullptr; }

  [[nodiscard]] double factor(std::int64_t column) const noexcept {
    if (sizes_ == nullptr || is_nan(sizes_[column]) || sizes_[column] <= ceiling_) return 1;
    return std::max(ceiling_ / sizes_[column], kSmallestCoefficient);
  }

 private:
  const double* sizes_ = nullptr;
  double ceiling_ = 0;
};

/// Gives each column a random sign and a magnitude in [1, 1.25), times its damping. The sign makes
/// correlated rounding errors add up like independent ones; the magnitude keeps equal or swapped
/// errors from cancelling.
inline void choose_weights(Coefficients& coefficients, const Matrix& b,
                           const Damping& damping) noexcept {
  if (is_integer(b.dtype)) {
    // Shards may differ in depth, and must agree on the weights.
    constexpr std::int64_t kShardedDepth = 1 << 16;
    const bool is_sharded = coefficients.options.probe == Probe::kSharded;
    coefficients.bits = exact_weight_bits(is_sharded ? kShardedDepth : b.rows,
                                          ceil_div(b.columns, coefficients.options.groups));
  }
  const int bits = coefficients.bits > 0 ? coefficients.bits : 23;
  const std::int64_t groups = coefficients.options.groups;
  const std::uint64_t seed = random_bits(coefficients.options.seed, 0);
  std::fill_n(coefficients.groups, groups, GroupCoefficients{.smallest = 2});

  for (std::int64_t column = 0; column < coefficients.columns; ++column) {
    float weight = 1;
    if (coefficients.options.probe != Probe::kRowSum) {
      const std::uint64_t random = random_bits(seed, static_cast<std::uint64_t>(column));
      const auto steps = static_cast<std::int64_t>(random & ((1U << (bits - 2)) - 1));
      const double magnitude = 1 + static_cast<double>(steps) * power_of_two(-bits);
      const double sign = std::copysign(1.0, std::bit_cast<double>(random & (1ULL << 63U)));
      weight = static_cast<float>(sign * magnitude * damping.factor(column));
    }
    coefficients.weights[column] = weight;

    GroupCoefficients& group = coefficients.groups[column & (groups - 1)];
    const auto value = static_cast<double>(weight);
    group.count += 1;
    group.sum += value;
    group.norm += value * value;
    group.smallest = std::min(group.smallest, std::abs(value));
  }
  std::fill(coefficients.weights + coefficients.columns,
            coefficients.weights + round_up(coefficients.columns, kCoefficientPadding), 0.0F);
  for (std::int64_t g = 0; g < groups; ++g) {
    coefficients.groups[g].norm = std::sqrt(coefficients.groups[g].norm);
  }
}

}  // namespace matcheck::detail::inline MATCHECK_MODE
