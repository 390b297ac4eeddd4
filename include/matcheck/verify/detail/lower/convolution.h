#pragma once

// A convolution as one product for each group: its rows are patches, its columns output channels,
// and its terms run over taps and, within each, over input channels.

#include <algorithm>
#include <bit>
#include <cstdint>
#include <optional>
#include <string_view>

#include "matcheck/args/detail/convolution_rules.h"
#include "matcheck/backend/detail/patches.h"
#include "matcheck/verify/detail/lower/problem.h"
#include "matcheck/verify/detail/lower/quantized_copies.h"
#include "matcheck/verify/options.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// Turns the axes [images, channels, spatial...] of a convolution's tensor, whose first may be
/// absent, into the products' [groups, images, spatial..., channels of a group].
class ProductOrder {
 public:
  constexpr ProductOrder(const Shape& shape, int dimensions, std::int64_t groups) noexcept
      : shape_(shape), channel_axis_(shape.rank() - dimensions - 1), groups_(groups) {}

  /// For a tensor that broadcasts to the shape. Axes along which it does keep the extent 1.
  [[nodiscard]] constexpr TensorView of(const TensorView& tensor) const noexcept {
    TensorView ordered = tensor;
    ordered.shape = ordered.strides = {};
    const int missing = shape_.rank() - tensor.shape.rank();
    const auto extent_of = [&](int axis) {
      return axis < missing ? 1 : tensor.shape[axis - missing];
    };
    const auto add = [&](int axis, std::int64_t extent, std::int64_t step = 1) {
      // The strides of an empty tensor are never validated.
      const bool moves = extent > 1 && !is_empty(tensor.shape);
      ordered.shape.push_back(extent);
      ordered.strides.push_back(moves ? step * tensor.strides[axis - missing] : 0);
    };
    const std::int64_t groups = extent_of(channel_axis_) == 1 ? 1 : groups_;
    const std::int64_t channels = extent_of(channel_axis_) / groups;
    add(channel_axis_, groups, channels);
    add(0, extent_of(channel_axis_ - 1));
    for (int axis = channel_axis_ + 1; axis < shape_.rank(); ++axis) add(axis, extent_of(axis));
    add(channel_axis_, channels);
    return ordered;
  }

  /// For a vector with a value for each channel.
  [[nodiscard]] constexpr TensorView of_channels(TensorView vector) const noexcept {
    for (int axis = channel_axis_ + 1; axis < shape_.rank(); ++axis) {
      vector.shape.push_back(1);
      vector.strides.push_back(0);
    }
    return of(vector);
  }

  /// The other way, for an index.
  [[nodiscard]] constexpr Shape restore(const Shape& index) const noexcept {
    const int last = index.rank() - 1;
    Shape restored;
    if (channel_axis_ > 0) restored.push_back(index[1]);
    restored.push_back(index[0] * (shape_[channel_axis_] / groups_) + index[last]);
    for (int axis = 2; axis < last; ++axis) restored.push_back(index[axis]);
    return restored;
  }

 private:
  Shape shape_;
  int channel_axis_;
  std::int64_t groups_;
};

/// For a valid convolution whose output has this shape.
inline ProductOrder product_order(const Call& call, const Shape& output) noexcept {
  return {output, call.b.tensor.shape.rank() - 2, call.details->convolution.groups};
}

/// Each checksum costs time in every row. One over 512 columns is as sharp as the default for a
/// product of 4,096, which wide floats can afford. In 16 bits, errors must stand out from fewer.
inline int default_checksums(std::int64_t columns, const TensorView& weight) noexcept {
  const std::int64_t columns_each = size_bytes(weight.dtype) > 2 ? 512 : 16;
  const auto wanted =
      std::clamp<std::int64_t>(columns / columns_each, 1, default_groups(weight.device.kind));
  return static_cast<int>(std::bit_floor(static_cast<unsigned>(wanted)));
}

/// Spatial axis `axis` of `dimensions`.
constexpr PatchAxis& axis_of(Patches& patches, int axis, int dimensions) noexcept {
  return axis == dimensions - 1 ? patches.x : axis == dimensions - 2 ? patches.y : patches.z;
}

/// Each image of a tensor in the products' order as one patch.
constexpr Patches whole_images(const TensorView& ordered) noexcept {
  const int last = ordered.shape.rank() - 1;
  const std::int64_t item_bytes = size_bytes(ordered.dtype);
  Patches patches = {.tensor = ordered,
                     .group_stride_bytes = ordered.strides[0] * item_bytes,
                     .images = ordered.shape[1],
                     .image_stride_bytes = ordered.strides[1] * item_bytes,
                     .channels = ordered.shape[last],
                     .channel_stride_bytes = ordered.strides[last] * item_bytes};
  if (is_empty(ordered.shape)) patches.tensor.offset_bytes = 0;
  for (int axis = 2; axis < last; ++axis) {
    axis_of(patches, axis - 2, last - 2) = {.inputs = ordered.shape[axis],
                                            .stride_bytes = ordered.strides[axis] * item_bytes,
                                            .taps = ordered.shape[axis]};
  }
  return patches;
}

/// A row for each output channel.
constexpr Patches filters_of(const TensorView& weight, const ConvolutionOptions& options) noexcept {
  // The groups divide the first axis, so that takes the place of the channels.
  TensorView turned = weight;
  std::swap(turned.shape[0], turned.shape[1]);
  std::swap(turned.strides[0], turned.strides[1]);
  const int last = weight.shape.rank();
  TensorView ordered = ProductOrder(turned.shape, last - 2, options.groups).of(turned);
  if (!options.transposed) {
    std::swap(ordered.shape[1], ordered.shape[last]);
    std::swap(ordered.strides[1], ordered.strides[last]);
  }
  return whole_images(ordered);
}

/// `output` is in the products' order. `margin` is that of PatchAxis, in outputs.
inline Patches patches_of(const Call& call, const Shape& output, std::int64_t margin) noexcept {
  const ConvolutionOptions& options = call.details->convolution;
  const int dimensions = call.b.tensor.shape.rank() - 2;
  Patches patches = whole_images(product_order(call, call.a.tensor.shape).of(call.a.tensor));
  for (int index = 0; index < dimensions; ++index) {
    const std::int64_t stride = on_axis(options.stride, index);
    const std::int64_t padding = on_axis(options.padding, index);
    const std::int64_t dilation = on_axis(options.dilation, index);
    PatchAxis& axis = axis_of(patches, index, dimensions);
    axis.outputs = output[2 + index];
    axis.taps = call.b.tensor.shape[2 + index];
    (options.transposed ? axis.divisor : axis.step) = stride;
    axis.tap_step = options.transposed ? -dilation : dilation;
    axis.origin = options.transposed ? padding : -padding;
    axis.margin = margin * std::max(axis.step, dilation);
  }
  return patches;
}

/// The stride from each column to the next, if all patches lie within the input and have one.
inline std::optional<std::int64_t> even_column_stride(const Patches& patches) noexcept {
  std::int64_t stride_bytes = patches.channel_stride_bytes;
  std::int64_t columns = patches.channels;
  for (const PatchAxis& axis : {patches.x, patches.y, patches.z}) {
    if (axis.origin != 0 || axis.divisor != 1 || axis.margin != 0 ||
        (axis.taps > 1 && axis.tap_step < 0) ||
        axis.reach(axis.outputs - 1, axis.taps - 1) >= axis.inputs) {
      return std::nullopt;
    }
    if (axis.taps == 1) continue;
    if (columns == 1) stride_bytes = axis.tap_step * axis.stride_bytes;
    if (axis.tap_step * axis.stride_bytes != columns * stride_bytes) return std::nullopt;
    columns *= axis.taps;
  }
  return columns == 1 ? size_bytes(patches.tensor.dtype) : stride_bytes;
}

/// The patches as matrices whose batch axes and rows have the extents `rows`: groups, images and
/// any spatial axes. Without `column_stride_bytes` they are gathered, and must outlive the result.
inline BatchedMatrix patch_matrices(const Patches& patches, const Shape& rows,
                                    std::optional<std::int64_t> column_stride_bytes) noexcept {
  const TensorView& tensor = patches.tensor;
  const int last = rows.rank() - 1;
  Matrix first = Matrix::dense(tensor.dtype, rows[last], patches.columns());
  Shape strides = row_major_strides(rows);
  if (column_stride_bytes || first.columns == 0) {
    first.base = tensor.data;
    first.offset_bytes = tensor.offset_bytes;
    first.column_stride_bytes = column_stride_bytes.value_or(0);
    strides[0] = patches.group_stride_bytes;
    strides[1] = patches.image_stride_bytes;
    int axis = last;
    for (const PatchAxis& spatial : {patches.x, patches.y, patches.z}) {
      if (axis > 1) strides[axis--] = spatial.outputs > 1 ? spatial.step * spatial.stride_bytes : 0;
    }
  } else {
    first.bind(patches);
    for (int axis = 0; axis <= last; ++axis) strides[axis] *= first.row_stride_bytes;
  }
  first.row_stride_bytes = strides[last];
  return {first, without_last_axis(strides)};
}

/// The weights as [k, n], with the groups as their batch. Requires at most 2^38 of them.
inline BatchedMatrix filter_matrices(const Patches& filters, const FilterShape& shape) noexcept {
  BatchedMatrix b =
      patch_matrices(filters, {shape.groups, shape.outputs}, even_column_stride(filters));
  b.first = b.first.transposed();
  return b;
}

/// The index into the weight tensor of an element of a group's B.
inline Shape weight_index(const FilterShape& shape, bool is_transposed, std::int64_t group,
                          std::int64_t k, std::int64_t column) noexcept {
  const std::int64_t channel = k % shape.inputs;
  Shape index = is_transposed ? Shape{group * shape.inputs + channel, column}
                              : Shape{group * shape.outputs + column, channel};
  for (const std::int64_t tap : unravel(k / shape.inputs, shape.taps)) index.push_back(tap);
  return index;
}

inline constexpr std::string_view kGatheredOnHost =
    "a convolution's patches, which only the host gathers";

/// If `x` gathers `patches` from a device, points those to a host copy that lasts as long as the
/// queue. A failure shows in the queue's status.
inline void read_on_host(Patches& patches, Matrix& x, Queue& queue) noexcept {
  if (x.source != Source::kPatches || queue.session() == nullptr) return;
  x.is_on_host = true;
  move_to_host(patches.tensor, TensorView(patches.tensor), "a convolution's tensor",
               kGatheredOnHost, queue);
}

/// Requires a weight that passed check_filter.
inline Status check_is_real(std::string_view call, const Argument& weight) noexcept {
  if (!is_complex(weight.tensor.dtype)) return {};
  return failure(StatusCode::kUnsupported, call, "{} is complex; expected real numbers", weight);
}

}  // namespace matcheck::detail::inline MATCHECK_MODE
