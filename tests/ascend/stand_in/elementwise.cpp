// Operators that work element by element. CANN would promote mixed dtypes with a hidden copy, so
// these refuse them.

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

#include "executors.h"

namespace stand_in {
namespace {

using Whole = std::int64_t;

void demand_broadcast(const Tensors& inputs, const Tensor* out) {
  const Extents& shape = known(out).shape;
  Extents joined(shape.size(), 1);
  for (const Tensor* const tensor : inputs) {
    const Extents& input = known(tensor).shape;
    demand(input.size() <= shape.size(), "the output must have the inputs' rank");
    std::transform(input.rbegin(), input.rend(), joined.rbegin(), joined.rbegin(),
                   [](auto extent, auto other) {
                     demand(extent == other || extent == 1 || other == 1,
                            "the inputs must broadcast");
                     return std::max(extent, other);
                   });
  }
  demand(joined == shape, "the output must have the broadcast shape");
}

template <class T, class Map>
Computation map_of(const Tensor* x, const Tensor* out, Map map) {
  demand(known(x).shape == known(out).shape, "the shapes must be equal");
  return [input = known(x), result = known(out), map] {
    std::vector<T> values = load<T>(input, input.shape);
    std::transform(values.begin(), values.end(), values.begin(), map);
    store(values, result);
  };
}

template <class T, class Map>
Computation unary(int dtype, const Tensor* x, const Tensor* out, Map map) {
  demand(known(x).dtype == dtype && known(out).dtype == dtype, "the stand-in lacks this dtype");
  return map_of<T>(x, out, map);
}

template <class T, class Combine>
Computation binary(int dtype, const Tensor* x, const Tensor* y, const Tensor* out,
                   Combine combine) {
  constexpr bool kIsTest = std::is_same_v<decltype(combine(T(), T())), bool>;
  demand(known(x).dtype == dtype && known(y).dtype == dtype &&
             known(out).dtype == (kIsTest ? kBool : dtype),
         "narrower or mixed types would round");
  demand_broadcast({x, y}, out);
  return [left = known(x), right = known(y), result = known(out), combine] {
    std::vector<T> values = load<T>(left, result.shape);
    std::transform(values.begin(), values.end(), load<T>(right, result.shape).begin(),
                   values.begin(), combine);
    store(values, result);
  };
}

template <class Combine>
Computation arithmetic(const Tensor* x, const Tensor* y, const Tensor* out, Combine combine) {
  return known(x).dtype == kInt64 ? binary<Whole>(kInt64, x, y, out, combine)
                                  : binary<float>(kFloat, x, y, out, combine);
}

/// x + sign * alpha * y.
Computation scaled_sum(const Tensor* x, const Tensor* y, const Scalar* alpha, int sign,
                       const Tensor* out) {
  const Scalar factor = descriptors().scalars.get(alpha);
  demand(factor.is_integer || known(x).dtype == kFloat, "alpha must convert to the tensors' dtype");
  return arithmetic(x, y, out, [value = sign * factor.value](auto left, auto right) {
    return left + static_cast<decltype(left)>(value) * right;
  });
}

/// Whether a NaN carries is not documented, so here it depends on the shape.
Computation extreme(const Tensor* x, const Tensor* y, const Tensor* out, bool is_maximum) {
  const bool carries = count_of(known(out).shape) % 2 == 0;
  return binary<float>(kFloat, x, y, out, [=](float left, float right) {
    if (std::isnan(left) || std::isnan(right)) return carries ? NAN : std::fmax(left, right);
    return (left > right) == is_maximum ? left : right;
  });
}

Whole floor_quotient(Whole x, Whole y) {
  demand(x >= 0 && y > 0, "the stand-in divides no negative integers, and none by 0");
  return x / y;
}

template <class T>
Computation choice(const Tensor* condition, const Tensor* x, const Tensor* y, const Tensor* out) {
  return [flags = known(condition), left = known(x), right = known(y), result = known(out)] {
    std::vector<T> values = load<T>(left, result.shape);
    const std::vector<T> others = load<T>(right, result.shape);
    const std::vector<T> keeps = load<T>(flags, result.shape);
    for (std::size_t index = 0; index < values.size(); ++index)
      values[index] = keeps[index] != 0 ? values[index] : others[index];
    store(values, result);
  };
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, bugprone-macro-parentheses): Huawei chooses the names.
extern "C" {

#define MATCHECK_UNARY(name, ...)                                                    \
  int name##GetWorkspaceSize(const Tensor* x, Tensor* out, std::uint64_t* bytes,     \
                             Executor** executor) {                                  \
    return plan(__func__, {x}, {out}, bytes, executor, [&] { return __VA_ARGS__; }); \
  }                                                                                  \
  MATCHECK_SECOND_PHASE(name)
#define MATCHECK_BINARY(name, ...)                                                                \
  int name##GetWorkspaceSize(const Tensor* x, const Tensor* y, Tensor* out, std::uint64_t* bytes, \
                             Executor** executor) {                                               \
    return plan(__func__, {x, y}, {out}, bytes, executor, [&] { return __VA_ARGS__; });           \
  }                                                                                               \
  MATCHECK_SECOND_PHASE(name)
#define MATCHECK_SCALED_SUM(name, sign)                                                          \
  int name##GetWorkspaceSize(const Tensor* x, const Tensor* y, const Scalar* alpha, Tensor* out, \
                             std::uint64_t* bytes, Executor** executor) {                        \
    return plan(__func__, {x, y}, {out}, bytes, executor,                                        \
                [&] { return scaled_sum(x, y, alpha, sign, out); });                             \
  }                                                                                              \
  MATCHECK_SECOND_PHASE(name)

MATCHECK_UNARY(aclnnAbs, unary<float>(kFloat, x, out, [](float value) { return std::abs(value); }))
MATCHECK_UNARY(aclnnSqrt,
               unary<float>(kFloat, x, out, [](float value) { return std::sqrt(value); }))
MATCHECK_UNARY(aclnnLogicalNot, unary<Whole>(kBool, x, out, std::logical_not()))
MATCHECK_SCALED_SUM(aclnnAdd, 1)
MATCHECK_SCALED_SUM(aclnnSub, -1)
MATCHECK_BINARY(aclnnMul, arithmetic(x, y, out, std::multiplies()))
MATCHECK_BINARY(aclnnDiv, binary<float>(kFloat, x, y, out, std::divides()))
MATCHECK_BINARY(aclnnFloorDivide, binary<Whole>(kInt64, x, y, out, floor_quotient))
MATCHECK_BINARY(aclnnMaximum, extreme(x, y, out, true))
MATCHECK_BINARY(aclnnMinimum, extreme(x, y, out, false))
MATCHECK_BINARY(aclnnBitwiseAndTensor, binary<Whole>(kInt32, x, y, out, std::bit_and()))
MATCHECK_BINARY(aclnnGtTensor, binary<float>(kFloat, x, y, out, std::greater()))
MATCHECK_BINARY(aclnnGeTensor, binary<float>(kFloat, x, y, out, std::greater_equal()))
MATCHECK_BINARY(aclnnEqTensor, binary<float>(kFloat, x, y, out, std::equal_to()))
MATCHECK_BINARY(aclnnLogicalAnd, binary<Whole>(kBool, x, y, out, std::logical_and()))
MATCHECK_BINARY(aclnnLogicalOr, binary<Whole>(kBool, x, y, out, std::logical_or()))

int aclnnCastGetWorkspaceSize(const Tensor* x, int dtype, Tensor* out, std::uint64_t* bytes,
                              Executor** executor) {
  return plan(__func__, {x}, {out}, bytes, executor, [&] {
    demand(known(out).dtype == dtype, "the output must have the dtype");
    return known(x).dtype == kInt64 ? map_of<Whole>(x, out, std::identity())
                                    : map_of<float>(x, out, std::identity());
  });
}
MATCHECK_SECOND_PHASE(aclnnCast)

int aclnnSWhereGetWorkspaceSize(const Tensor* condition, const Tensor* x, const Tensor* y,
                                Tensor* out, std::uint64_t* bytes, Executor** executor) {
  return plan(__func__, {condition, x, y}, {out}, bytes, executor, [&] {
    const int dtype = known(out).dtype;
    demand(known(condition).dtype == kBool && known(x).dtype == dtype && known(y).dtype == dtype,
           "the condition must be bool, and the other dtypes equal");
    demand_broadcast({condition, x, y}, out);
    return dtype == kInt64 ? choice<Whole>(condition, x, y, out)
                           : choice<float>(condition, x, y, out);
  });
}
MATCHECK_SECOND_PHASE(aclnnSWhere)

int aclnnArangeGetWorkspaceSize(const Scalar* start, const Scalar* end, const Scalar* step,
                                Tensor* out, std::uint64_t* bytes, Executor** executor) {
  return plan(__func__, {}, {out}, bytes, executor, [&]() -> Computation {
    const auto value = [](const Scalar* x) {
      return static_cast<Whole>(descriptors().scalars.get(x).value);
    };
    demand(value(start) == 0 && value(step) == 1 && known(out).shape == Extents{value(end)},
           "the stand-in counts from 0 by 1, into a line of that length");
    return [result = known(out)] {
      std::vector<Whole> values(static_cast<std::size_t>(result.shape[0]));
      std::iota(values.begin(), values.end(), 0);
      store(values, result);
    };
  });
}
MATCHECK_SECOND_PHASE(aclnnArange)

}  // extern "C"
// NOLINTEND(readability-identifier-naming, bugprone-macro-parentheses)

}  // namespace stand_in
