#pragma once

// What follows from the description of a valid quantised tensor, without reading it.

#include <cstdint>

#include "matcheck/core/detail/float_format.h"
#include "matcheck/core/quantized_view.h"

namespace matcheck::detail {

constexpr bool has_nibbles(const QuantizedPart& part) noexcept {
  return part.type && part.type != CodeType::kF8E8M0;
}

/// How many codes along an axis share one entry of a part.
constexpr std::int64_t block_extent(const QuantizedState& state, const QuantizedPart& part,
                                    int axis) noexcept {
  const std::int64_t extent = std::max<std::int64_t>(state.shape()[axis], 1);
  const Shape& entries = part.tensor.shape;
  if (entries.rank() != state.shape().rank() || entries[axis] <= 1) return extent;
  const Shape& block = state.quantization.block;
  return block.rank() > 0 ? block[axis] : extent / entries[axis];
}

/// The values that codes can take, before zero point and scale.
struct CodeRange {
  double lowest;
  double highest;
  /// The smallest distance between two of them.
  double step;
  /// The largest relative error of rounding to one; 0 for integers.
  double unit;
};

constexpr CodeRange range_of(const QuantizedPart& codes) noexcept {
  if (codes.type == CodeType::kI4) return {-8, 7, 1, 0};
  if (codes.type == CodeType::kU4) return {0, 15, 1, 0};
  if (codes.type == CodeType::kF4E2M1) return {-6, 6, 0.5, 0.25};
  if (codes.tensor.dtype == DType::kI8) return {-128, 127, 1, 0};
  if (codes.tensor.dtype == DType::kU8) return {0, 255, 1, 0};
  const FloatFormat format = format_of(codes.tensor.dtype);
  return {-format.max_finite, format.max_finite, 2 * format.unit() * format.min_normal(),
          format.unit()};
}

constexpr bool has_integer_codes(const QuantizedState& state) noexcept {
  return !state.format && range_of(state.codes).unit == 0;
}

/// Whether all values are integers: codes less their zero points.
constexpr bool has_integer_values(const QuantizedState& state) noexcept {
  const Quantization& parts = state.quantization;
  const QuantizedPart& zero = parts.zero_points;
  const bool has_whole_zero =
      zero.is_constant ? -0x1p16 <= zero.constant && zero.constant <= 0x1p16 &&
                             zero.constant == static_cast<int>(zero.constant)
                       : is_integer(zero.tensor.dtype) && zero.type != CodeType::kF4E2M1 &&
                             zero.type != CodeType::kF8E8M0;
  return has_integer_codes(state) && has_whole_zero && parts.scales.is_constant &&
         parts.scales.constant == 1 && parts.offsets.is_constant && parts.offsets.constant == 0;
}

/// Whether a kernel may sum large parts of the values separately, and cancel them afterwards.
constexpr bool has_offsets(const QuantizedState& state) noexcept {
  if (state.format) return state.format->has_offsets;
  const auto is_zero = [](const QuantizedPart& part) {
    return part.is_constant && part.constant == 0;
  };
  return !is_zero(state.quantization.zero_points) || !is_zero(state.quantization.offsets);
}

}  // namespace matcheck::detail
