#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "matcheck/core/config.h"
#include "matcheck/core/detail/float_format.h"
#include "matcheck/core/detail/strict_math.h"
#include "matcheck/core/dtype.h"
#include "matcheck/core/number.h"

namespace matcheck::detail::inline MATCHECK_MODE {

template <class T>
[[nodiscard]] T read_unaligned(const std::byte* address) noexcept {
  T value;
  std::memcpy(&value, address, sizeof(T));
  return value;
}

template <DType kType>
[[nodiscard]] double decode_narrow_float(std::uint32_t bits) noexcept {
  constexpr FloatFormat kFormat = format_of(kType);
  constexpr int kMagnitudeBits = kFormat.exponent_bits + kFormat.fraction_bits;
  constexpr std::uint32_t kAllOnes = (1U << kMagnitudeBits) - 1;
  constexpr std::uint32_t kOne = 1U << kFormat.fraction_bits;
  constexpr std::uint32_t kFirstSpecial = kFormat.has_infinity ? kAllOnes + 1 - kOne : kAllOnes;
  constexpr std::uint64_t kRebias = std::uint64_t{1023 - kFormat.exponent_bias()} << 52U;

  const std::uint32_t magnitude = bits & kAllOnes;
  std::uint64_t wide = (std::uint64_t{magnitude} << (52 - kFormat.fraction_bits)) + kRebias;
  if (kFormat.is_fnuz && bits == kAllOnes + 1) return std::bit_cast<double>(kNanBits);
  if (magnitude < kOne) {
    wide = std::bit_cast<std::uint64_t>(magnitude * (kFormat.min_normal() / kOne));
  } else if (!kFormat.is_fnuz && magnitude >= kFirstSpecial) {
    wide = kFormat.has_infinity && magnitude == kFirstSpecial ? kInfinityBits : kNanBits;
  }
  return std::bit_cast<double>(wide | std::uint64_t{bits >> kMagnitudeBits} << 63U);
}

/// The exact value of one element.
template <DType kType>
[[nodiscard]] double decode(const std::byte* address) noexcept {
  if constexpr (kType == DType::kF64) {
    return read_unaligned<double>(address);
  } else if constexpr (kType == DType::kF32) {
    return static_cast<double>(read_unaligned<float>(address));
  } else if constexpr (kType == DType::kI8) {
    return read_unaligned<std::int8_t>(address);
  } else if constexpr (kType == DType::kU8) {
    return read_unaligned<std::uint8_t>(address);
  } else if constexpr (kType == DType::kI32) {
    return read_unaligned<std::int32_t>(address);
  } else if constexpr (size_bytes(kType) == 2) {
    return decode_narrow_float<kType>(read_unaligned<std::uint16_t>(address));
  } else {
    return decode_narrow_float<kType>(read_unaligned<std::uint8_t>(address));
  }
}

/// Whether a product can have operands or an output of this dtype.
constexpr bool is_product_dtype(DType dtype) noexcept {
  return is_float(dtype) || is_int8(dtype) || dtype == DType::kI32;
}

/// Calls `body(DTypeIs<dtype>{})`. Requires is_product_dtype(dtype).
template <class Body>
[[gnu::always_inline]] inline void with_dtype(DType dtype, const Body& body) noexcept {
  switch (dtype) {
    case DType::kF64:
      return body(DTypeIs<DType::kF64>{});
    case DType::kF32:
      return body(DTypeIs<DType::kF32>{});
    case DType::kF16:
      return body(DTypeIs<DType::kF16>{});
    case DType::kBF16:
      return body(DTypeIs<DType::kBF16>{});
    case DType::kF8E4M3FN:
      return body(DTypeIs<DType::kF8E4M3FN>{});
    case DType::kF8E5M2:
      return body(DTypeIs<DType::kF8E5M2>{});
    case DType::kF8E4M3FNUZ:
      return body(DTypeIs<DType::kF8E4M3FNUZ>{});
    case DType::kF8E5M2FNUZ:
      return body(DTypeIs<DType::kF8E5M2FNUZ>{});
    case DType::kI8:
      return body(DTypeIs<DType::kI8>{});
    case DType::kU8:
      return body(DTypeIs<DType::kU8>{});
    case DType::kI32:
      return body(DTypeIs<DType::kI32>{});
    default:
      return;
  }
}

/// Reads an element of any dtype. It is for rare paths: loops should use `with_dtype`.
[[nodiscard]] inline Number read_number(DType dtype, const std::byte* address) noexcept {
  const auto integer = [](std::int64_t value) {
    return Number{.real = static_cast<double>(value), .integer = value};
  };
  if (dtype == DType::kBool) return integer(*address == std::byte{0} ? 0 : 1);
  if (dtype == DType::kI16) return integer(read_unaligned<std::int16_t>(address));
  if (dtype == DType::kI64) return integer(read_unaligned<std::int64_t>(address));
  Number number;
  with_dtype(part_dtype(dtype), [&](auto type) {
    number.real = decode<type()>(address);
    if (is_complex(dtype)) number.imag = decode<type()>(address + size_bytes(type));
  });
  return is_integer(dtype) ? integer(static_cast<std::int64_t>(number.real)) : number;
}

}  // namespace matcheck::detail::inline MATCHECK_MODE
