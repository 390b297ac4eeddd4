#pragma once

// Tensors are stored row-major. The order in which their axes lay is kept beside them, since a
// diagnosis of a transposed operand depends on it.

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>
#include <numeric>
#include <span>

#include "matcheck/core/tensor_view.h"

namespace matcheck::detail::evidence {

/// A broadcast axis is stored once.
inline Shape stored_shape(const TensorView& tensor) noexcept {
  Shape shape = tensor.shape;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (tensor.strides[axis] == 0) shape[axis] = std::min<std::int64_t>(shape[axis], 1);
  }
  return shape;
}

inline Shape all_axes(int rank) noexcept {
  Shape axes;
  for (int axis = 0; axis < rank; ++axis) axes.push_back(axis);
  return axes;
}

/// From the outermost to the innermost.
inline Shape axis_order(const TensorView& tensor) {
  Shape order = all_axes(tensor.shape.rank());
  const auto step = [&](std::int64_t axis) {
    return std::abs(tensor.strides[static_cast<int>(axis)]);
  };
  std::stable_sort(&order[0], &order[0] + order.rank(),
                   [&](std::int64_t left, std::int64_t right) { return step(left) > step(right); });
  return order;
}

inline Shape dense_strides(const Shape& shape, const Shape& order) noexcept {
  Shape strides = shape;
  std::int64_t step = 1;
  for (int place = order.rank() - 1; place >= 0; --place) {
    const auto axis = static_cast<int>(order[place]);
    strides[axis] = step;
    step *= shape[axis];
  }
  return strides;
}

/// Elements along the last axis, counted from a tensor's first.
struct Run {
  std::int64_t first;
  std::int64_t count;
  std::int64_t step;
};

/// Calls `visit(run)` for all elements in row-major order, at most `most` at a time.
template <class Visit>
void for_each_run(const Shape& shape, const Shape& strides, std::int64_t most, const Visit& visit) {
  if (is_empty(shape)) return;
  const Shape lines = without_last_axis(shape);
  const std::int64_t length = shape.rank() > 0 ? shape[lines.rank()] : 1;
  const std::int64_t step = shape.rank() > 0 ? strides[lines.rank()] : 1;
  const std::int64_t line_count = element_count(lines);
  for (std::int64_t line = 0; line < line_count; ++line) {
    const Shape index = unravel(line, lines);
    const std::int64_t first =
        std::inner_product(index.begin(), index.end(), strides.begin(), std::int64_t{0});
    for (std::int64_t done = 0; done < length; done += most)
      visit(Run{first + done * step, std::min(most, length - done), step});
  }
}

}  // namespace matcheck::detail::evidence
