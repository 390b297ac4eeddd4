#pragma once

// Errors in last places of an output, for kernels that compute in T, which is float or double.

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>

#include "matcheck/core/config.h"
#include "matcheck/core/detail/float_format.h"
#include "matcheck/core/detail/strict_math.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// The most that one element adds to a bias. A result that cancels to nearly zero errs by any
/// number of its own last places, and one such would decide a plain mean.
inline constexpr double kMostBiasPlaces = 8;

/// A last place is 1 / `per_power` of the power of two below a value, once that value is held
/// between `lowest` and `highest`. For integers all three are 1.
template <class T>
struct LastPlace {
  explicit LastPlace(DType output) noexcept {
    if (!is_float(part_dtype(output))) return;
    const FloatFormat format = format_of(part_dtype(output));
    lowest = static_cast<T>(std::max<double>(format.min_normal(), std::numeric_limits<T>::min()));
    highest = 1 / std::numeric_limits<T>::min();  // So that its inverse is a normal number.
    per_power = static_cast<T>(power_of_two(format.fraction_bits));
  }

  /// By how many last places the size `output` falls short of the size `reference`.
  [[nodiscard]] double shrinkage(double output, double reference) const noexcept {
    const double smaller = std::clamp<double>(std::min(output, reference), lowest, highest);
    const auto power = std::bit_cast<double>(magnitude_bits(smaller) & kInfinityBits);
    const double most = kMostBiasPlaces / per_power;
    const double held = std::clamp(opaque(reference - output), -most * power, most * power);
    return opaque(held / power) * per_power;
  }

  T lowest = 1;
  T highest = 1;
  T per_power = 1;
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
