#pragma once

// The argument rules of convolution, which are PyTorch's.

#include <algorithm>
#include <cstdint>
#include <string_view>

#include "matcheck/args/detail/output_rules.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// The limit on strides, paddings and dilations, which keeps products of two in range.
inline constexpr std::int64_t kLargestSpacing = (std::int64_t{1} << 31) - 1;

/// An option's value on a spatial axis.
constexpr std::int64_t on_axis(const Shape& values, int axis) noexcept {
  return values[values.rank() == 1 ? 0 : axis];
}

/// The extents of a valid weight, whichever way it is stored.
struct FilterShape {
  constexpr FilterShape(const Shape& weight, const ConvolutionOptions& options) noexcept
      : groups(options.groups),
        inputs(options.transposed ? weight[0] / groups : weight[1]),
        outputs(options.transposed ? weight[1] : weight[0] / groups) {
    for (int axis = 2; axis < weight.rank(); ++axis) taps.push_back(weight[axis]);
  }

  /// The terms of one output.
  [[nodiscard]] constexpr std::int64_t depth() const noexcept {
    return element_count(taps) * inputs;
  }

  std::int64_t groups;
  /// The channels of one group.
  std::int64_t inputs;
  std::int64_t outputs;
  Shape taps;
};

/// Requires a valid layout.
inline Status check_filter(std::string_view call, const Argument& weight, const OperandState& state,
                           const ConvolutionOptions& options) noexcept {
  if (state.quantized || weight.tensor.nz_strip_columns != 0) {
    return failure(StatusCode::kUnsupported, call,
                   "{} is quantised or packed; expected a plain view", weight);
  }
  MATCHECK_TRY(check_rank(call, weight, 3, 5));
  const Shape& shape = weight.tensor.shape;
  if (options.groups < 1 || options.groups > kLargestSpacing)
    return invalid(call, "groups is {}; expected 1 to 2^31 - 1", options.groups);
  if (shape[0] % options.groups != 0) {
    return invalid(call, "groups is {}; expected a divisor of the first extent of {}",
                   options.groups, weight);
  }
  if (std::find(shape.begin() + 2, shape.end(), 0) != shape.end())
    return invalid(call, "{} has an empty kernel; expected extents of 1 or more", weight);
  if (has_countable_elements({options.groups, shape[1]})) return {};
  return invalid(call, "groups is {}; expected at most 2^60 channels in all with {}",
                 options.groups, weight);
}

inline Status check_spacing(const Call& call, std::string_view name, const Shape& values,
                            std::int64_t lowest) noexcept {
  const int dimensions = call.b.tensor.shape.rank() - 2;
  if (values.rank() != 1 && values.rank() != dimensions) {
    return invalid(call.name,
                   "{} has {} values; expected one, or one for each of the {} spatial "
                   "axes of {}",
                   name, values.rank(), dimensions, call.b);
  }
  const auto fits = [&](std::int64_t x) { return lowest <= x && x <= kLargestSpacing; };
  if (std::all_of(values.begin(), values.end(), fits)) return {};
  return invalid(call.name, "{} is {}; expected values from {} to 2^31 - 1", name,
                 ShapeText{values}, lowest);
}

/// The output's extent on a spatial axis.
inline Result<std::int64_t> convolved_extent(const Call& call, int axis, std::int64_t inputs,
                                             std::int64_t taps) noexcept {
  const ConvolutionOptions& options = call.details->convolution;
  const std::int64_t stride = on_axis(options.stride, axis);
  const std::int64_t padding = on_axis(options.padding, axis);
  const std::int64_t dilation = on_axis(options.dilation, axis);
  const std::int64_t extra = on_axis(options.output_padding, axis);
  if (!options.transposed && extra != 0) {
    return invalid(call.name, "output_padding is {}; expected 0 unless transposed is set",
                   ShapeText{options.output_padding});
  }
  if (extra >= std::max(stride, dilation)) {
    return invalid(call.name, "output_padding is {}; expected less than stride {} or dilation {}",
                   ShapeText{options.output_padding}, ShapeText{options.stride},
                   ShapeText{options.dilation});
  }
  if (!has_countable_elements({taps, dilation}) ||
      (options.transposed && !has_countable_elements({inputs, stride}))) {
    return invalid(call.name, "stride {} or dilation {} overflows; expected extents up to 2^60",
                   ShapeText{options.stride}, ShapeText{options.dilation});
  }
  const std::int64_t span = (taps - 1) * dilation + 1;
  if (options.transposed) {
    const std::int64_t whole = (inputs - 1) * stride + span + extra;
    if (whole > 2 * padding) return whole - 2 * padding;
    return invalid(call.name,
                   "padding is {}; expected less than half of the {} outputs on spatial axis {}",
                   ShapeText{options.padding}, whole, axis);
  }
  if (inputs + 2 * padding >= span) return (inputs + 2 * padding - span) / stride + 1;
  return invalid(call.name,
                 "{} with padding {} has {} elements on spatial axis {}; expected at least {}, "
                 "the span of {} with dilation {}",
                 call.a, ShapeText{options.padding}, inputs + 2 * padding, axis, span, call.b,
                 ShapeText{options.dilation});
}

inline Status check_convolution_tensors(const Call& call) noexcept {
  const ConvolutionOptions& options = call.details->convolution;
  const OperandState& weights = call.weights;
  MATCHECK_TRY(check_preparation(call));
  for (const Argument* const argument : {&call.a, &call.b, call.read_bias()}) {
    if (argument == nullptr) continue;
    MATCHECK_TRY(check_layout(call.name, *argument));
    MATCHECK_TRY(check_device(call.name, *argument, call.a.tensor.device));
  }
  MATCHECK_TRY(check_filter(call.name, call.b, weights, options));
  if (weights.checksums && (weights.prepared_groups != options.groups ||
                            weights.is_prepared_transposed != options.transposed)) {
    return invalid(call.name,
                   "{} is prepared with groups = {} and transposed = {}; expected the "
                   "same here",
                   call.b, weights.prepared_groups,
                   std::string_view(weights.is_prepared_transposed ? "true" : "false"));
  }
  const int rank = call.b.tensor.shape.rank();
  MATCHECK_TRY(check_rank(call.name, call.a, rank - 1, rank));
  return check_dtypes(call);
}

inline Result<Shape> convolution_shape(const Call& call) noexcept {
  const ConvolutionOptions& options = call.details->convolution;
  MATCHECK_TRY(check_convolution_tensors(call));
  MATCHECK_TRY(check_spacing(call, "stride", options.stride, 1));
  MATCHECK_TRY(check_spacing(call, "padding", options.padding, 0));
  MATCHECK_TRY(check_spacing(call, "dilation", options.dilation, 1));
  MATCHECK_TRY(check_spacing(call, "output_padding", options.output_padding, 0));

  const FilterShape filter(call.b.tensor.shape, options);
  Shape shape = call.a.tensor.shape;
  const int channel_axis = shape.rank() - filter.taps.rank() - 1;
  if (shape[channel_axis] != filter.groups * filter.inputs) {
    return invalid(call.name, "{} has {} channels; expected {}, for {} with groups = {}", call.a,
                   shape[channel_axis], filter.groups * filter.inputs, call.b, filter.groups);
  }
  shape[channel_axis] = filter.groups * filter.outputs;
  if (call.bias && call.bias->tensor.shape != Shape{shape[channel_axis]}) {
    return invalid(call.name, "{} has the wrong shape; expected [{}], the output's channels",
                   *call.bias, shape[channel_axis]);
  }
  for (int axis = 0; axis < filter.taps.rank(); ++axis) {
    std::int64_t& extent = shape[channel_axis + 1 + axis];
    const Result<std::int64_t> outputs = convolved_extent(call, axis, extent, filter.taps[axis]);
    if (!outputs) return outputs.status();
    extent = *outputs;
  }
  if (has_countable_elements(shape)) return shape;
  return invalid(call.name, "the output {} overflows; expected at most 2^60 elements",
                 ShapeText{shape});
}

inline Status check_convolution_args(const Call& call, const TensorView& output,
                                     const QuantizedState* quantized) noexcept {
  return check_memory_and_output(call, convolution_shape(call), output, quantized);
}

}  // namespace matcheck::detail::inline MATCHECK_MODE
