#pragma once

#include <nanobind/stl/array.h>

#include <array>
#include <cstdint>
#include <vector>

#include "matcheck/testing/faults.h"
#include "python/bindings/operands.h"

namespace matcheck::python {

/// The package has made sure that the memory may be written.
inline MutableView writable(const View& x) {
  MutableView result;
  static_cast<TensorView&>(result) = x.tensor;
  return result;
}

template <class Given, class Value>
void bind_fault(nb::module_& module, const char* name,
                Status (*plant)(const MutableView&, const fault::Region&, Value) noexcept) {
  module.def(name, [plant](const View& x, const std::array<std::vector<std::int64_t>, 3>& region,
                           const Given& value) {
    raise_unless_ok(plant(writable(x), {region[0], region[1], region[2]}, value));
  });
}

inline void bind_faults(nb::module_& module) {
  bind_fault<double>(module, "fault_fill", fault::fill);
  bind_fault<double>(module, "fault_add", fault::add);
  bind_fault<double>(module, "fault_scale", fault::scale);
  bind_fault<int>(module, "fault_flip_bit", fault::flip_bit);
  bind_fault<std::vector<std::int64_t>>(module, "fault_swap", fault::swap);
}

}  // namespace matcheck::python
