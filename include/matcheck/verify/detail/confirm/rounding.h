#pragma once

// Rounds as the kernels do whose shortcuts are replayed.

#include <bit>
#include <cstdint>

#include "matcheck/core/config.h"
#include "matcheck/core/detail/strict_math.h"

namespace matcheck::detail::inline MATCHECK_MODE {

enum class Direction : std::uint8_t { kNearest, kTowardZero, kTiesAway, kDown };

/// A rounding to fewer significant bits, in the range of a double.
struct Rounding {
  /// What a loop needs of it, worked out once. It has no branches, so compilers vectorise it.
  struct Masks {
    /// Not for NaN.
    [[nodiscard]] double operator()(double value) const noexcept {
      const auto pattern = std::bit_cast<std::uint64_t>(value);
      const std::uint64_t by_sign = (0 - (pattern >> 63U)) & if_negative;
      return std::bit_cast<double>((pattern + always + (pattern >> dropped & if_odd) + by_sign) &
                                   kept);
    }

    unsigned dropped;
    std::uint64_t kept;
    /// These are added before the low bits are dropped.
    std::uint64_t always;
    std::uint64_t if_odd;
    std::uint64_t if_negative;
  };

  [[nodiscard]] Masks masks() const noexcept {
    const auto dropped = static_cast<unsigned>(53 - bits);
    const std::uint64_t low = (std::uint64_t{1} << dropped) - 1;
    const bool is_nearest = direction == Direction::kNearest;
    return {.dropped = dropped,
            .kept = ~low,
            .always = is_nearest                          ? low / 2
                      : direction == Direction::kTiesAway ? (low + 1) / 2
                                                          : 0,
            .if_odd = is_nearest ? low & 1U : 0,
            .if_negative = direction == Direction::kDown ? low : 0};
  }

  [[nodiscard]] double operator()(double value) const noexcept {
    return is_nan(value) ? value : masks()(value);
  }

  int bits = 53;
  Direction direction = Direction::kNearest;
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
