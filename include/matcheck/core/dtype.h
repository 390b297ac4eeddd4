#pragma once

#include <array>
#include <complex>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>

namespace matcheck {

/// The type of a tensor's elements.
enum class DType : std::uint8_t {
  kF64,
  kF32,
  kF16,
  kBF16,
  kF8E4M3FN,
  kF8E5M2,
  kI8,
  kU8,
  kI16,
  kI32,
  kI64,
  kBool,
  kComplex64,
  kComplex128,
  /// AMD's fp8: no infinity, no negative zero, and one NaN in its place.
  kF8E4M3FNUZ,
  kF8E5M2FNUZ,
};

/// Bit patterns of the narrow floats, for callers who have no such types of their own.
struct Float16 {
  std::uint16_t bits;
};
struct BFloat16 {
  std::uint16_t bits;
};
struct Float8E4M3FN {
  std::uint8_t bits;
};
struct Float8E5M2 {
  std::uint8_t bits;
};

namespace detail {

enum class Category : std::uint8_t { kInvalid, kFloat, kInteger, kBool, kComplex };

struct DTypeFacts {
  std::string_view name;
  int size_bytes;
  Category category;
};

/// In the order of the enumerators.
inline constexpr std::array<DTypeFacts, 16> kDTypeFacts = {{
    {"f64", 8, Category::kFloat},
    {"f32", 4, Category::kFloat},
    {"f16", 2, Category::kFloat},
    {"bf16", 2, Category::kFloat},
    {"e4m3fn", 1, Category::kFloat},
    {"e5m2", 1, Category::kFloat},
    {"i8", 1, Category::kInteger},
    {"u8", 1, Category::kInteger},
    {"i16", 2, Category::kInteger},
    {"i32", 4, Category::kInteger},
    {"i64", 8, Category::kInteger},
    {"bool", 1, Category::kBool},
    {"complex64", 8, Category::kComplex},
    {"complex128", 16, Category::kComplex},
    {"e4m3fnuz", 1, Category::kFloat},
    {"e5m2fnuz", 1, Category::kFloat},
}};

constexpr DTypeFacts facts_of(DType dtype) noexcept {
  const auto index = static_cast<std::size_t>(dtype);
  return index < kDTypeFacts.size() ? kDTypeFacts[index]
                                    : DTypeFacts{"unknown", 0, Category::kInvalid};
}

constexpr bool is_float(DType dtype) noexcept {
  return facts_of(dtype).category == Category::kFloat;
}
constexpr bool is_integer(DType dtype) noexcept {
  return facts_of(dtype).category == Category::kInteger;
}
constexpr bool is_complex(DType dtype) noexcept {
  return facts_of(dtype).category == Category::kComplex;
}
/// The dtype of the real and imaginary parts; any other dtype is its own.
constexpr DType part_dtype(DType dtype) noexcept {
  if (!is_complex(dtype)) return dtype;
  return dtype == DType::kComplex64 ? DType::kF32 : DType::kF64;
}
constexpr bool is_fp8(DType dtype) noexcept {
  return is_float(dtype) && facts_of(dtype).size_bytes == 1;
}
/// Products may have these in any mix.
constexpr bool is_mixable(DType dtype) noexcept {
  return dtype == DType::kF32 || dtype == DType::kF16 || dtype == DType::kBF16;
}
constexpr bool is_int8(DType dtype) noexcept { return dtype == DType::kI8 || dtype == DType::kU8; }

}  // namespace detail

constexpr std::string_view name_of(DType dtype) noexcept { return detail::facts_of(dtype).name; }
constexpr int size_bytes(DType dtype) noexcept { return detail::facts_of(dtype).size_bytes; }

/// Maps an element type to its DType. Specialise it to pass your own half type to `view`:
///
///     template <> struct matcheck::DTypeOf<MyHalf> : matcheck::DTypeIs<matcheck::DType::kF16> {};
template <class T>
struct DTypeOf;

template <DType kValue>
using DTypeIs = std::integral_constant<DType, kValue>;

// clang-format off
template <> struct DTypeOf<double> : DTypeIs<DType::kF64> {};
template <> struct DTypeOf<float> : DTypeIs<DType::kF32> {};
template <> struct DTypeOf<Float16> : DTypeIs<DType::kF16> {};
template <> struct DTypeOf<BFloat16> : DTypeIs<DType::kBF16> {};
template <> struct DTypeOf<Float8E4M3FN> : DTypeIs<DType::kF8E4M3FN> {};
template <> struct DTypeOf<Float8E5M2> : DTypeIs<DType::kF8E5M2> {};
template <> struct DTypeOf<std::int8_t> : DTypeIs<DType::kI8> {};
template <> struct DTypeOf<std::uint8_t> : DTypeIs<DType::kU8> {};
template <> struct DTypeOf<std::int16_t> : DTypeIs<DType::kI16> {};
template <> struct DTypeOf<std::int32_t> : DTypeIs<DType::kI32> {};
template <std::signed_integral T> requires(sizeof(T) == 8)
struct DTypeOf<T> : DTypeIs<DType::kI64> {};
template <> struct DTypeOf<bool> : DTypeIs<DType::kBool> {};
template <> struct DTypeOf<std::complex<float>> : DTypeIs<DType::kComplex64> {};
template <> struct DTypeOf<std::complex<double>> : DTypeIs<DType::kComplex128> {};
#if defined(__FLT16_MAX__) && (defined(__clang__) || defined(__x86_64__) || __GNUC__ >= 13)
template <> struct DTypeOf<_Float16> : DTypeIs<DType::kF16> {};
#endif
// clang-format on

}  // namespace matcheck
