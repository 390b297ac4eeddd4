#pragma once

// Rounds as the kernels do whose shortcuts are replayed.

#include <bit>
#include <cstdint>

#include "matcheck/core/config.h"
#include "matcheck/core/detail/float_format.h"
#include "matcheck/core/detail/strict_math.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// Two doubles in one vector register, which every processor has.
using DoublePair = double __attribute__((vector_size(16)));

[[nodiscard]] inline DoublePair opaque(DoublePair pair) noexcept {
#if defined(__x86_64__)
  asm("" : "+x"(pair));
#elif defined(__aarch64__)
  asm("" : "+w"(pair));
#else
  asm("" : "+m"(pair));
#endif
  return pair;
}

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

  /// The two usual directions without a visit to the integer registers, which would double the time
  /// of a running sum. To nearest is Veltkamp's splitting, whose ties go to even.
  struct ToNearest {
    /// Beyond this the product may overflow.
    static constexpr double kLargest = 0x1p970;

    template <class Doubles>
    [[nodiscard]] Doubles operator()(Doubles value) const noexcept {
      const Doubles scaled = opaque(opaque(value) * splitter);
      return opaque(scaled - opaque(scaled - value));
    }

    double splitter;
  };
  struct TowardZero {
    [[nodiscard]] DoublePair operator()(DoublePair values) const noexcept {
      using Bits = std::uint64_t __attribute__((vector_size(16)));
      return std::bit_cast<DoublePair>(std::bit_cast<Bits>(values) & kept);
    }
    [[nodiscard]] double operator()(double value) const noexcept {
      return opaque((*this)(DoublePair{value, value}))[0];
    }

    std::uint64_t kept;
  };

  [[nodiscard]] ToNearest to_nearest() const noexcept { return {power_of_two(53 - bits) + 1}; }
  [[nodiscard]] TowardZero toward_zero() const noexcept { return {masks().kept}; }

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
