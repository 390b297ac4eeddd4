#pragma once

// Enumerators to and from their names in Python.

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>

#include "matcheck/matcheck.h"
#include "matcheck/runtime/detail/names.h"
#include "python/bindings/errors.h"

namespace matcheck::python {

using detail::kNames;
using detail::library_names;

template <class Enum>
std::string_view python_name(Enum value) {
  return kNames<Enum>.at(static_cast<std::size_t>(value));
}

template <class Enum>
Enum named(std::string_view what, std::string_view name) {
  const auto& known = kNames<Enum>;
  const auto* const match = std::find(known.begin(), known.end(), name);
  if (match != known.end()) return static_cast<Enum>(match - known.begin());
  std::string message = std::string(what) + " is " +
                        nb::repr(nb::str(name.data(), name.size())).c_str() + "; expected one of";
  for (const std::string_view each : known) {
    message += (each == known.front() ? " " : ", ") + std::string(each);
  }
  throw nb::builtin_exception(std::is_same_v<Enum, DType> ? nb::exception_type::type_error
                                                          : nb::exception_type::value_error,
                              message.c_str());
}

}  // namespace matcheck::python
