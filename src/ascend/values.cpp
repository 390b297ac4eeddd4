#include "ascend/values.h"

#include <algorithm>
#include <functional>

namespace matcheck::detail::cann {
namespace {

/// `fold` is what `op` does to two constants.
template <class Out, class T, class Op, class Fold>
Out combined(Op op, const Value<T>& x, const Value<T>& y, const Fold& fold) {
  if (x.is_constant() && y.is_constant()) return fold(x.constant, y.constant);
  Program& program = x.is_constant() ? *y.program : *x.program;
  if constexpr (std::is_same_v<Op, Program::Scaled>) {
    return Out(program.map(op, x.in(program), y.in(program)));
  } else {
    return Out(program.map(op, Out::kDType, x.in(program), y.in(program)));
  }
}

template <class T>
Value<T> sum_of(const Value<T>& x, const Value<T>& y) {
  if (x.is(0) || y.is(0)) return x.is(0) ? y : x;
  return combined<Value<T>>(&Api::aclnnAdd, x, y, std::plus());
}

template <class T>
Value<T> difference_of(const Value<T>& x, const Value<T>& y) {
  return y.is(0) ? x : combined<Value<T>>(&Api::aclnnSub, x, y, std::minus());
}

template <class T>
Value<T> product_of(const Value<T>& x, const Value<T>& y) {
  if (x.is(0) || y.is(1)) return x;
  if (y.is(0) || x.is(1)) return y;
  return combined<Value<T>>(&Api::aclnnMul, x, y, std::multiplies());
}

template <class Out, class T>
Out converted(const Value<T>& x) {
  return x.is_constant() ? Out(x.constant) : Out(x.program->cast(x, Out::kDType));
}

Real reduced(Program::Reduction kind, const Real& x, int axis) {
  return x.extent(axis) == 1 ? x : Real(x.program->reduce(kind, x, axis));
}

}  // namespace

Flag operator!(const Flag& x) {
  return x.is_constant() ? Flag(!x.constant) : Flag(x.program->map(&Api::aclnnLogicalNot, x));
}

Flag operator&&(const Flag& x, const Flag& y) {
  if (x.is(false) || y.is(true)) return x;
  if (y.is(false) || x.is(true)) return y;
  return combined<Flag>(&Api::aclnnLogicalAnd, x, y, std::logical_and());
}

Flag operator||(const Flag& x, const Flag& y) {
  if (x.is(true) || y.is(false)) return x;
  if (y.is(true) || x.is(false)) return y;
  return combined<Flag>(&Api::aclnnLogicalOr, x, y, std::logical_or());
}

Real operator+(const Real& x, const Real& y) { return sum_of(x, y); }
Real operator-(const Real& x, const Real& y) { return difference_of(x, y); }
Real operator*(const Real& x, const Real& y) { return product_of(x, y); }
Real operator/(const Real& x, const Real& y) {
  return y.is(1) ? x : combined<Real>(&Api::aclnnDiv, x, y, std::divides());
}
Flag operator>(const Real& x, const Real& y) {
  return combined<Flag>(&Api::aclnnGtTensor, x, y, std::greater());
}
Flag operator>=(const Real& x, const Real& y) {
  return combined<Flag>(&Api::aclnnGeTensor, x, y, std::greater_equal());
}
Flag operator==(const Real& x, const Real& y) {
  return combined<Flag>(&Api::aclnnEqTensor, x, y, std::equal_to());
}

Integer operator+(const Integer& x, const Integer& y) { return sum_of(x, y); }
Integer operator-(const Integer& x, const Integer& y) { return difference_of(x, y); }
Integer operator*(const Integer& x, const Integer& y) { return product_of(x, y); }
Integer operator/(const Integer& x, const Integer& y) {
  return y.is(1) ? x : combined<Integer>(&Api::aclnnFloorDivide, x, y, std::divides());
}
Integer operator%(const Integer& x, const Integer& y) { return x - x / y * y; }
Flag operator==(const Integer& x, const Integer& y) {
  return combined<Flag>(&Api::aclnnEqTensor, x, y, std::equal_to());
}

Real to_real(const Flag& x) { return converted<Real>(x); }
Real to_real(const Integer& x) { return converted<Real>(x); }
Integer to_integer(const Real& x) { return converted<Integer>(x); }

Real choose(const Flag& condition, const Real& if_so, const Real& if_not) {
  if (condition.is_constant()) return condition.constant ? if_so : if_not;
  if (if_so.is_constant() && if_not.is(if_so.constant)) return if_so;
  Program& program = *condition.program;
  return Real(program.where(condition, if_so.in(program), if_not.in(program)));
}

Real larger(const Real& x, const Real& y) {
  return combined<Real>(&Api::aclnnMaximum, x, y,
                        [](float left, float right) { return std::max(left, right); });
}

Real smaller(const Real& x, const Real& y) {
  return combined<Real>(&Api::aclnnMinimum, x, y,
                        [](float left, float right) { return std::min(left, right); });
}

Real fabs(const Real& x) {
  return x.is_constant() ? Real(std::abs(x.constant)) : Real(x.program->map(&Api::aclnnAbs, x));
}

Real sqrt(const Real& x) {
  return x.is_constant() ? Real(std::sqrt(x.constant)) : Real(x.program->map(&Api::aclnnSqrt, x));
}

Flag is_finite(const Real& x) { return fabs(x) <= std::numeric_limits<float>::max(); }

Real power_of_two_below(const Real& x) {
  constexpr std::int32_t kExponentBits = 0x7f800000;
  if (x.is_constant())
    return std::bit_cast<float>(std::bit_cast<std::int32_t>(x.constant) & kExponentBits);
  Array bits = x;
  bits.dtype = DType::kI32;
  bits = x.program->map(&Api::aclnnBitwiseAndTensor, bits.dtype, bits,
                        x.program->number(bits.dtype, kExponentBits));
  bits.dtype = DType::kF32;
  return Real(bits);
}

Real sum_along(const Real& x, int axis) { return reduced(Program::Reduction::kSum, x, axis); }
Real largest_along(const Real& x, int axis) { return reduced(Program::Reduction::kMax, x, axis); }

}  // namespace matcheck::detail::cann
