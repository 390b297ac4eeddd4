#pragma once

// Views and operations that keep the Python objects behind their memory alive.

#include <nanobind/ndarray.h>
#include <nanobind/stl/vector.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "matcheck/adapters/detail/dlpack_codes.h"
#include "matcheck/core/detail/quantized_layout.h"
#include "python/bindings/names.h"

namespace matcheck::python {

struct View {
  TensorView tensor;
  nb::object owner = {};
  nb::ndarray<nb::ro> exported = {};
};

inline View view_address(nb::object owner, std::uintptr_t address, std::string_view dtype,
                         const std::vector<std::int64_t>& shape,
                         const std::vector<std::int64_t>& strides, std::string_view device,
                         int index, int nz_strip_columns) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  TensorView tensor = view(reinterpret_cast<const void*>(address), named<DType>("the dtype", dtype),
                           shape, strides, {named<DeviceKind>("the device", device), index});
  tensor.nz_strip_columns = nz_strip_columns;
  return {tensor, std::move(owner)};
}

inline View view_dlpack(const nb::ndarray<nb::ro>& array) {
  const nb::dlpack::dtype type = array.dtype();
  const std::optional<DType> dtype = detail::dtype_of_dlpack(type.code, type.bits, type.lanes);
  if (!dtype) {
    throw nb::type_error(("the DLPack dtype has code " + std::to_string(type.code) + " and " +
                          std::to_string(type.bits) + " bits; expected one that matcheck knows")
                             .c_str());
  }
  const std::optional<DeviceKind> kind = detail::device_of_dlpack(array.device_type());
  if (!kind || kind == DeviceKind::kOpenCl) {
    throw nb::value_error(("the DLPack device type is " + std::to_string(array.device_type()) +
                           "; expected CPU, CUDA or Ascend")
                              .c_str());
  }
  return {view(array.data(), *dtype, std::span(array.shape_ptr(), array.ndim()),
               std::span(array.stride_ptr(), array.ndim()),
               {*kind, kind == DeviceKind::kCpu ? 0 : array.device_id()}),
          nb::object(), array};
}

inline std::optional<TensorView> tensor_of(const View* view) {
  return view == nullptr ? std::nullopt : std::optional(view->tensor);
}

inline nb::tuple device_of(const TensorView& tensor) {
  return nb::make_tuple(python_name(tensor.device.kind), tensor.device.index);
}

struct Quantized {
  QuantizedView view;
  nb::tuple owners;
};

struct Prepared {
  PreparedWeights weights;
  /// None once detached.
  nb::object source;
};

struct Product {
  Operation operation;
  nb::tuple owners;
};

inline Operand operand_of(nb::handle factor) {
  if (nb::isinstance<Prepared>(factor)) return nb::cast<const Prepared&>(factor).weights;
  if (nb::isinstance<Quantized>(factor)) return nb::cast<const Quantized&>(factor).view;
  return nb::cast<const View&>(factor).tensor;
}

inline std::optional<TensorView> tensor_of(nb::handle view) {
  return tensor_of(view.is_none() ? nullptr : nb::cast<const View*>(view));
}

inline Product make_product(std::string_view kind, nb::handle a, nb::handle b, nb::handle bias,
                            double alpha, double beta) {
  const auto plain = named<OperationKind>("the operation", kind);
  if (plain > OperationKind::kLinear)
    throw nb::value_error("the operation has more arguments; expected it from its own function");
  return {Operation({plain, operand_of(a), operand_of(b), tensor_of(bias), {alpha, beta}}),
          nb::make_tuple(a, b, bias)};
}

}  // namespace matcheck::python
