#pragma once

// Arrays that read like numbers: each operation on them records an operator in their Program. One
// on constants is worked out at once, as is one that a constant makes trivial.

#include <bit>
#include <cmath>
#include <concepts>
#include <cstdint>
#include <limits>
#include <span>
#include <type_traits>
#include <vector>

#include "ascend/program.h"

namespace matcheck::detail::cann {

template <class T>
struct Value : Array {
  static constexpr DType kDType = DTypeOf<T>::value;

  Value() noexcept = default;
  template <class Number>
  requires std::is_arithmetic_v<Number> Value(Number number)
  noexcept : constant(static_cast<T>(number)) {}
  explicit Value(const Array& array) noexcept : Array(array) {}

  [[nodiscard]] bool is_constant() const noexcept { return program == nullptr; }
  [[nodiscard]] bool is(T number) const noexcept { return is_constant() && constant == number; }

  /// As an operand, for which a constant goes to the device.
  [[nodiscard]] Array in(Program& owner) const {
    if (!is_constant()) return *this;
    if constexpr (std::is_floating_point_v<T>) {
      return owner.number(kDType, std::bit_cast<std::int32_t>(constant));
    } else {
      return owner.number(kDType, constant);
    }
  }

  explicit operator bool() const requires std::same_as<T, bool> {
    if (!is_constant()) program->note_branch();
    return constant;
  }

  T constant = {};
};

using Real = Value<float>;
using Integer = Value<std::int64_t>;
using Flag = Value<bool>;

Flag operator!(const Flag& x);
Flag operator&&(const Flag& x, const Flag& y);
Flag operator||(const Flag& x, const Flag& y);

Real operator+(const Real& x, const Real& y);
Real operator-(const Real& x, const Real& y);
/// A constant 0 gives 0 even for a NaN, so a NaN must have another way into a verdict.
Real operator*(const Real& x, const Real& y);
Real operator/(const Real& x, const Real& y);
Flag operator>(const Real& x, const Real& y);
Flag operator>=(const Real& x, const Real& y);
Flag operator==(const Real& x, const Real& y);
inline Flag operator<(const Real& x, const Real& y) { return y > x; }
inline Flag operator<=(const Real& x, const Real& y) { return y >= x; }
inline Flag operator!=(const Real& x, const Real& y) { return !(x == y); }
inline Real& operator+=(Real& x, const Real& y) { return x = x + y; }

/// Division is only for integers that are not negative.
Integer operator+(const Integer& x, const Integer& y);
Integer operator-(const Integer& x, const Integer& y);
Integer operator*(const Integer& x, const Integer& y);
Integer operator/(const Integer& x, const Integer& y);
Integer operator%(const Integer& x, const Integer& y);
Flag operator==(const Integer& x, const Integer& y);

Real to_real(const Flag& x);
Real to_real(const Integer& x);
Integer to_integer(const Real& x);
/// From floats of any width.
inline Real widened(const Array& x) { return Real(x.program->cast(x, DType::kF32)); }

Real choose(const Flag& condition, const Real& if_so, const Real& if_not);
/// CANN leaves open what these make of a NaN.
Real larger(const Real& x, const Real& y);
Real smaller(const Real& x, const Real& y);
Real fabs(const Real& x);
Real sqrt(const Real& x);
Flag is_finite(const Real& x);
/// The largest that does not exceed a positive normal `x`.
Real power_of_two_below(const Real& x);

/// The axis stays, with the extent 1.
Real sum_along(const Real& x, int axis);
Real largest_along(const Real& x, int axis);

/// Lays values of `count` elements each, or constants, side by side as [values, count].
template <class T>
Value<T> stacked(Program& program, std::span<const Value<T>> values, std::int64_t count) {
  const Array all = program.temporary(Value<T>::kDType, {values.size(), count});
  std::vector<T> constants;
  for (const Value<T>& value : values) constants.push_back(value.constant);
  program.write(all,
                split(program.constants(all.dtype, std::as_bytes(std::span(constants))), 0, 1));
  for (std::int64_t index = 0; const Value<T>& value : values) {
    const Array line = cut(all, 0, index++, 1);
    if (!value.is_constant())
      program.write(line, program.reshaped(value, {1, element_count(value.shape)}));
  }
  return Value<T>(all);
}

}  // namespace matcheck::detail::cann
