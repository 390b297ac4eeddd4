#pragma once

// Carries an element of a product and its allowance through `scaled` and `activated`.
// docs/operations.md derives it.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>

#include "matcheck/args/detail/overlap.h"
#include "matcheck/core/detail/decode.h"
#include "matcheck/verify/detail/bounds/activations.h"
#include "matcheck/verify/detail/bounds/precision.h"

namespace matcheck::detail {

/// Positions count the elements of `shape` in row-major order.
struct Epilogue {
  /// The factors are in host memory, and broadcast to `shape`.
  EpilogueSteps steps;
  Shape shape;
};

inline namespace MATCHECK_MODE {

inline double factor_at(const TensorView& factors, const Shape& shape,
                        std::int64_t position) noexcept {
  std::int64_t offset = 0;
  for (int axis = shape.rank() - 1; position != 0; --axis) {
    offset += position % shape[axis] * broadcast_stride(factors, axis, shape.rank());
    position /= shape[axis];
  }
  return read_number(factors.dtype, static_cast<const std::byte*>(factors.data) +
                                        (factors.offset_bytes + offset * size_bytes(factors.dtype)))
      .real;
}

struct Carried {
  double value;
  /// What the product's error can have become, and what the steps themselves may add.
  double spread;
  double own = 0;
  /// No change of the product moves the result more than this many times as far.
  double slope = 1;
  /// The largest value that a kernel may have stored before the last step.
  double peak = 0;
  bool has_finite_factors = true;
};

/// A kernel may store the value after any step, in the output's dtype.
inline Carried carry(const Epilogue& epilogue, std::int64_t position, double product, double reach,
                     const Precision& p) noexcept {
  const double unit = format_of(p.product.output == DType::kF64 ? DType::kF64 : DType::kF32).unit();
  Carried x = {.value = product, .spread = reach};
  for (const EpilogueStep& step : epilogue.steps) {
    const double reached = std::abs(x.value) + x.spread + x.own;
    x.peak = max_magnitude(x.peak, reached);
    if (step.factors) {
      const double factor = factor_at(*step.factors, epilogue.shape, position);
      const double size = std::abs(factor);
      x.has_finite_factors = x.has_finite_factors && is_finite(factor);
      x.value = opaque(x.value * factor);
      x.spread *= size;
      x.own *= size;
      x.slope *= size;
      if (!holds_exactly(p.product.output, step.factors->dtype))
        x.own += reached * opaque(p.output_unit * size + p.stored_underflow);
    } else if (is_finite(x.value) && is_finite(x.spread + x.own)) {
      const double y = activate(step.activation, x.value);
      const double before = x.spread + x.own;
      const double gain =
          before == 0 ? 0 : reach_of_activation(step.activation, x.value, y, before) / before;
      x.spread *= gain;
      x.own = x.own * gain + unit * own_roundings_of(step.activation, x.value, y);
      x.slope *= kSteepestActivation;
      x.value = y;
      // It returns its argument or zero, and so rounds nothing.
      if (step.activation == Activation::kRelu && !p.product.quantized.has_output) continue;
    }
    x.own += p.output_unit * (std::abs(x.value) + x.spread + x.own) + p.stored_underflow;
  }
  return x;
}

}  // namespace MATCHECK_MODE

}  // namespace matcheck::detail
