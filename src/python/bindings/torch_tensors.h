#pragma once

// Reads PyTorch's CPU tensors and modules without its headers, so that one wheel serves any
// release.

#include <nanobind/ndarray.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "matcheck/adapters/detail/dlpack_codes.h"
#include "matcheck/core/tensor_view.h"
#include "python/bindings/records.h"

namespace matcheck::python {

struct TorchNames {
  static PyObject* name(const char* text) { return PyUnicode_InternFromString(text); }

  PyObject* is_neg = name("is_neg");
  PyObject* version = name("_version");
  PyObject* raw_repr = name("raw_repr");

  PyObject* call_impl = name("_call_impl");
  PyObject* forward = name("forward");
  PyObject* linear = name("linear");
  PyObject* parameters = name("_parameters");
  PyObject* weight = name("weight");
  PyObject* bias = name("bias");
  std::array<PyObject*, 2> hooks = {name("_forward_pre_hooks"), name("_forward_hooks")};
};

inline const TorchNames& torch_names() {
  static const TorchNames names;
  return names;
}

inline nb::object owned(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

inline nb::object attribute(nb::handle object, PyObject* name) {
  return owned(PyObject_GetAttr(object.ptr(), name));
}

inline nb::object call_method(nb::handle object, PyObject* name) {
  return owned(PyObject_CallMethodNoArgs(object.ptr(), name));
}

/// DLPack's table of C functions for one library's tensors, as far as version 1.3 has it.
struct DlpackExchange {
  /// Empty unless the tensor is a dense one on the CPU, with memory of its own.
  [[nodiscard]] std::optional<TensorView> view_of(nb::handle tensor) const {
    nb::dlpack::dltensor raw;
    if (borrow(tensor.ptr(), &raw) != 0) {
      PyErr_Clear();
      return std::nullopt;
    }
    const std::optional<DType> dtype =
        detail::dtype_of_dlpack(raw.dtype.code, raw.dtype.bits, raw.dtype.lanes);
    if (!dtype || raw.data == nullptr || raw.ndim < 1 || raw.ndim > kMaxRank ||
        raw.device.device_type != nb::device::cpu::value)
      return std::nullopt;
    const auto rank = static_cast<std::size_t>(raw.ndim);
    return view(static_cast<const std::byte*>(raw.data) + raw.byte_offset, *dtype,
                std::span<const std::int64_t>(raw.shape, rank),
                std::span<const std::int64_t>(raw.strides, rank));
  }

  std::uint32_t major_version;
  std::uint32_t minor_version;
  std::array<void*, 4> unused;
  int (*borrow)(void* tensor, nb::dlpack::dltensor* result);
};

}  // namespace matcheck::python
