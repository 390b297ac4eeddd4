#pragma once

// The measure of coverage: half of what torch.utils.flop_counter counts.

#include <algorithm>

#include "matcheck/args/detail/call.h"

namespace matcheck::detail {

/// The product of the extents from axis `first` up to `end`, of a shape that nothing has validated.
inline double extent_product(const Shape& shape, int first, int end) noexcept {
  double product = 1;
  for (int axis = std::max(first, 0); axis < std::min(end, kMaxRank); ++axis)
    product *= static_cast<double>(std::max<std::int64_t>(shape[axis], 0));
  return product;
}

/// Of a plain product with this first factor.
inline double multiply_adds(const Shape& a, const Shape& output) noexcept {
  return extent_product(output, 0, output.rank()) * extent_product(a, a.rank() - 1, a.rank());
}

/// Masks, padding and unused rows of grouped_mm take nothing away.
inline double multiply_adds(const Call& call, const Shape& output) noexcept {
  const auto all = [](const Shape& shape) { return extent_product(shape, 0, shape.rank()); };
  const auto from_end = [](const Shape& shape, int place) {
    return extent_product(shape, shape.rank() - place, shape.rank() - place + 1);
  };
  const Shape& a = call.a.tensor.shape;
  const Shape& b = call.b.tensor.shape;
  if (call.kind == OperationKind::kAttention) {
    return extent_product(output, 0, output.rank() - 1) * from_end(b, 2) *
           (from_end(a, 1) + from_end(output, 1));
  }
  if (call.kind == OperationKind::kConvolution)
    return all(call.details->convolution.transposed ? a : output) * extent_product(b, 1, b.rank());
  return multiply_adds(a, output);
}

inline double multiply_adds(const Operation& operation, const Shape& output) noexcept {
  return multiply_adds(Call(operation), output);
}

}  // namespace matcheck::detail
