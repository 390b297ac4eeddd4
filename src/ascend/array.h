#pragma once

// A strided view of a buffer of a Program. Nothing here moves data.

#include <cstdint>
#include <utility>

#include "matcheck/core/tensor_view.h"

namespace matcheck::detail::cann {

class Program;

/// An axis of extent 1 broadcasts. Without a program it has no axes, and stands for a constant.
struct Array {
  [[nodiscard]] std::int64_t extent(int axis) const noexcept {
    return axis < shape.rank() ? shape[axis] : 1;
  }

  /// Whether the elements lie in row-major order, with no gaps.
  [[nodiscard]] bool is_dense() const noexcept {
    const Shape dense = row_major_strides(shape);
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (shape[axis] > 1 && strides[axis] != dense[axis]) return false;
    }
    return true;
  }

  Program* program = nullptr;
  int buffer = 0;
  DType dtype = DType::kF32;
  /// In elements, like the strides.
  std::int64_t offset = 0;
  Shape shape = {};
  Shape strides = {};
};

/// Leaves an axis that broadcasts as it is.
template <class View>
View cut(View x, int axis, std::int64_t first, std::int64_t count, std::int64_t step = 1) {
  if (x.extent(axis) == 1) return x;
  x.offset += first * x.strides[axis];
  x.shape[axis] = count;
  x.strides[axis] *= step;
  return x;
}

template <class View>
View swapped(View x, int axis, int other) {
  std::swap(x.shape[axis], x.shape[other]);
  std::swap(x.strides[axis], x.strides[other]);
  return x;
}

/// Divides an axis in two. The second has the extent `inner`, which must divide the axis.
template <class View>
View split(const View& x, int axis, std::int64_t inner) {
  View result = x;
  result.shape = result.strides = {};
  for (int old = 0; old < x.shape.rank(); ++old) {
    if (old == axis) {
      result.shape.push_back(x.shape[old] / inner);
      result.strides.push_back(x.strides[old] * inner);
    }
    result.shape.push_back(old == axis ? inner : x.shape[old]);
    result.strides.push_back(x.strides[old]);
  }
  return result;
}

/// Keeps only the first element along the axis.
template <class View>
View without_axis(const View& x, int axis) {
  View result = x;
  result.shape = result.strides = {};
  for (int old = 0; old < x.shape.rank(); ++old) {
    if (old == axis) continue;
    result.shape.push_back(x.shape[old]);
    result.strides.push_back(x.strides[old]);
  }
  return result;
}

/// Repeats the elements, with the axes aligned at the end.
template <class View>
View expanded(const View& x, const Shape& shape) {
  View result = x;
  result.shape = shape;
  result.strides = {};
  for (int old = x.shape.rank() - shape.rank(); old < x.shape.rank(); ++old)
    result.strides.push_back(old < 0 || x.shape[old] == 1 ? 0 : x.strides[old]);
  return result;
}

}  // namespace matcheck::detail::cann
