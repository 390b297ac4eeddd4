#pragma once

// Turns the library's refusals into Python's exceptions.

#include <nanobind/nanobind.h>

#include <string>
#include <utility>

#include "matcheck/core/status.h"

namespace matcheck::python {

namespace nb = nanobind;

/// Requires the GIL.
inline void raise_unless_ok(const Status& status) {
  if (status.ok()) return;
  PyObject* const type = status.code() == StatusCode::kOutOfMemory   ? PyExc_MemoryError
                         : status.code() == StatusCode::kDeviceError ? PyExc_RuntimeError
                                                                     : PyExc_ValueError;
  PyErr_SetString(type, std::string(status.message()).c_str());
  throw nb::python_error();
}

template <class T>
T value_of(Result<T> result) {
  raise_unless_ok(result.status());
  return *std::move(result);
}

}  // namespace matcheck::python
