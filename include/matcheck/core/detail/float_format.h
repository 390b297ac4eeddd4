#pragma once

#include <cstdint>
#include <limits>

#include "matcheck/core/dtype.h"

namespace matcheck::detail {

/// 2^exponent, for exponents in the normal range of a double.
constexpr double power_of_two(int exponent) noexcept {
  return __builtin_bit_cast(double, static_cast<std::uint64_t>(exponent + 1023) << 52U);
}

/// The layout and limits of a binary floating-point type.
struct FloatFormat {
  int exponent_bits;
  int fraction_bits;
  /// False for e4m3fn, whose top exponent holds ordinary numbers and one NaN.
  bool has_infinity;
  double max_finite;
  /// The bits of a negative zero are the one NaN, and the exponent's bias is one more.
  bool is_fnuz = false;

  [[nodiscard]] constexpr int exponent_bias() const noexcept {
    return (1 << (exponent_bits - 1)) - (is_fnuz ? 0 : 1);
  }
  /// The largest relative error of rounding to nearest.
  [[nodiscard]] constexpr double unit() const noexcept { return power_of_two(-fraction_bits - 1); }
  [[nodiscard]] constexpr double min_normal() const noexcept {
    return power_of_two(1 - exponent_bias());
  }
};

/// Requires is_float(dtype).
constexpr FloatFormat format_of(DType dtype) noexcept {
  switch (dtype) {
    case DType::kF32:
      return {8, 23, true, 0x1.fffffep127};
    case DType::kF16:
      return {5, 10, true, 65504};
    case DType::kBF16:
      return {8, 7, true, 0x1.fep127};
    case DType::kF8E4M3FN:
      return {4, 3, false, 448};
    case DType::kF8E5M2:
      return {5, 2, true, 57344};
    case DType::kF8E4M3FNUZ:
      return {4, 3, false, 240, true};
    case DType::kF8E5M2FNUZ:
      return {5, 2, false, 57344, true};
    default:
      return {11, 52, true, std::numeric_limits<double>::max()};
  }
}

/// Whether every value of the float dtype `of` is one of `in` too.
constexpr bool holds_exactly(DType in, DType of) noexcept {
  const FloatFormat wide = format_of(in);
  const FloatFormat narrow = format_of(of);
  return wide.fraction_bits >= narrow.fraction_bits && wide.max_finite >= narrow.max_finite &&
         wide.min_normal() * wide.unit() <= narrow.min_normal() * narrow.unit();
}

}  // namespace matcheck::detail
