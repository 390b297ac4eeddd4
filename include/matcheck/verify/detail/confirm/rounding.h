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
    std::uint64_t added = 0;
    if (direction == Direction::kNearest) added = (low + (pattern >> dropped & 1U)) / 2;
    if (direction == Direction::kTiesAway) added = (low + 1) / 2;
    if (direction == Direction::kDown && is_negative(value)) added = low;
    return is_nan(value) ? value : std::bit_cast<double>((pattern + added) & ~low);
  }

  int bits = 53;
  Direction direction = Direction::kNearest;
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
