#pragma once

#include "python/bindings/interrupt.h"
#include "python/bindings/keywords.h"
#include "python/bindings/operands.h"

namespace matcheck::python {

inline void bind_convolution(nb::module_& /*module*/) {}

}  // namespace matcheck::python
