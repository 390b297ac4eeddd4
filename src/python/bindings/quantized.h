#pragma once

// Makes a QuantizedView from the parts that matcheck._quantized hands over.

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>

#include <tuple>

#include "python/bindings/operands.h"

namespace matcheck::python {

/// Makes the extents and strides of integers count the 4-bit codes in them.
inline void count_nibbles(TensorView& tensor, bool is_packed) {
  const std::int64_t nibbles = std::int64_t{2} * size_bytes(tensor.dtype);
  // An axis of extent 1 may have any stride, so it is the last resort.
  const int rank = std::min(tensor.shape.rank(), kMaxRank);
  int along = rank > 0 && tensor.shape[rank - 1] <= 1 ? rank - 1 : -1;
  for (int axis = 0; axis < rank; ++axis) {
    if (tensor.strides[axis] == 1 && tensor.shape[axis] > 1) along = axis;
    tensor.strides[axis] *= nibbles;
  }
  if (!is_packed) return;
  if (along < 0 || !detail::is_integer(tensor.dtype))
    throw nb::value_error("the codes cannot be packed; expected integers with a contiguous axis");
  tensor.shape[along] *= nibbles;
  tensor.strides[along] = 1;
}

/// From a number, or from a view with its code type and whether that is packed.
inline QuantizedPart part_of(nb::handle given, NibbleOrder order = NibbleOrder::kLowFirst) {
  if (nb::isinstance<nb::float_>(given)) return nb::cast<double>(given);
  const auto [memory, type, is_packed] =
      nb::cast<std::tuple<const View*, std::optional<std::string_view>, bool>>(given);
  QuantizedPart part = memory->tensor;
  if (!type) return part;
  part.type = named<CodeType>("the code type", *type);
  if (is_packed) part.order = order;
  if (detail::has_nibbles(part)) count_nibbles(part.tensor, is_packed);
  if (detail::has_nibbles(part) || detail::is_int8(part.tensor.dtype))
    part.tensor.dtype = DType::kU8;
  return part;
}

inline void bind_quantized(nb::module_& module) {
  nb::class_<Quantized>(module, "Quantized").def_prop_ro("device", [](const Quantized& x) {
    return device_of(x.view.detail_state().codes.tensor);
  });
  module.def("make_quantized", [](nb::handle codes, nb::handle scales, nb::handle zero_points,
                                  nb::handle offsets, const std::vector<std::int64_t>& block,
                                  bool is_high_first) {
    return Quantized{
        quantized(part_of(codes, is_high_first ? NibbleOrder::kHighFirst : NibbleOrder::kLowFirst),
                  {part_of(scales), part_of(zero_points), part_of(offsets), block}),
        nb::make_tuple(codes, scales, zero_points, offsets)};
  });
}

}  // namespace matcheck::python
