#pragma once

// The reverse of decode.h. It needs the default rounding mode.

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "matcheck/core/config.h"
#include "matcheck/core/detail/float_format.h"
#include "matcheck/core/detail/strict_math.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// The exponent that `format` gives a finite value. Subnormals share the smallest normal one.
inline int exponent_in(const FloatFormat& format, double value) noexcept {
  return std::max(static_cast<int>(magnitude_bits(value) >> 52U) - 1023,
                  1 - format.exponent_bias());
}

/// Rounds to nearest even. Overflow gives infinity, or NaN in a type that has none.
/// Requires is_float(dtype).
[[nodiscard]] inline double round_to_float(DType dtype, double value) noexcept {
  if (dtype == DType::kF64 || is_nan(value)) return value;
  const FloatFormat format = format_of(dtype);
  if (is_finite(value)) {
    const double last_place = power_of_two(exponent_in(format, value) - format.fraction_bits);
    const double rounded = opaque(std::nearbyint(opaque(value / last_place))) * last_place;
    if (is_within(rounded, format.max_finite)) return rounded;
  }
  const std::uint64_t sign = is_negative(value) ? std::uint64_t{1} << 63U : 0;
  return std::bit_cast<double>(sign | (format.has_infinity ? kInfinityBits : kNanBits));
}

/// Requires a float dtype.
[[nodiscard]] inline std::uint64_t float_bits(DType dtype, double value) noexcept {
  if (dtype == DType::kF64) return std::bit_cast<std::uint64_t>(value);
  const FloatFormat format = format_of(dtype);
  const double rounded = round_to_float(dtype, value);
  const std::uint64_t one = std::uint64_t{1} << format.fraction_bits;
  const std::uint64_t sign_bit = one << format.exponent_bits;
  if (is_nan(rounded)) return format.is_fnuz ? sign_bit : sign_bit - 1;
  if (format.is_fnuz && magnitude_bits(rounded) == 0) return 0;
  const std::uint64_t sign = is_negative(rounded) ? sign_bit : 0;
  if (!is_finite(rounded)) return sign | (sign_bit - one);
  const int exponent = exponent_in(format, rounded);
  // A normal number's leading 1 carries into the exponent field.
  const double steps = std::abs(rounded) * power_of_two(format.fraction_bits - exponent);
  return sign | (static_cast<std::uint64_t>(exponent + format.exponent_bias() - 1) * one +
                 static_cast<std::uint64_t>(steps));
}

/// Stores the low bytes of `bits` as one element of a real dtype.
inline void write_bits(DType dtype, std::uint64_t bits, std::byte* address) noexcept {
  static_assert(std::endian::native == std::endian::little);
  std::memcpy(address, &bits, static_cast<std::size_t>(size_bytes(dtype)));
}

/// Stores the nearest value of a float or integer dtype. Integers wrap, and must fit an i64.
inline void encode(DType dtype, double value, std::byte* address) noexcept {
  write_bits(
      dtype,
      is_float(dtype) ? float_bits(dtype, value) : static_cast<std::uint64_t>(std::llround(value)),
      address);
}

}  // namespace matcheck::detail::inline MATCHECK_MODE
