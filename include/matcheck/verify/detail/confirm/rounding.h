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
  [[nodiscard]] double operator()(double value) const noexcept {
    const auto pattern = std::bit_cast<std::uint64_t>(value);
    const auto dropped = static_cast<unsigned>(53 - bits);
    const std::uint64_t low = (std::uint64_t{1} << dropped) - 1;
    // Without branches on the value, so that a loop works out the rest once.
    const bool is_nearest = direction == Direction::kNearest;
    const std::uint64_t always = is_nearest                          ? low / 2
                                 : direction == Direction::kTiesAway ? (low + 1) / 2
                                                                     : 0;
    const std::uint64_t if_odd = is_nearest ? low & 1U : 0;
    const std::uint64_t if_negative = direction == Direction::kDown ? low : 0;
    const std::uint64_t added =
        always + (pattern >> dropped & if_odd) + (pattern >> 63U) * if_negative;
    return is_nan(value) ? value : std::bit_cast<double>((pattern + added) & ~low);
  }

  int bits = 53;
  Direction direction = Direction::kNearest;
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
