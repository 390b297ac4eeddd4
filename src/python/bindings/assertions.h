#pragma once

#include <nanobind/stl/pair.h>

#include <concepts>
#include <string>
#include <utility>

#include "matcheck/testing/detail/assertions.h"
#include "python/bindings/interrupt.h"
#include "python/bindings/keywords.h"
#include "python/bindings/operands.h"

namespace matcheck::python {

/// Whether the output passes, and then a warning that may be empty, or else why it does not.
template <class Output>
std::pair<bool, std::string> assess(const Operation& operation, const Output& output,
                                    const nb::dict& given, Context& context) {
  VerifyOptions options;
  bool diagnoses = false;
  Keywords(given).read_verify(options).read("diagnose", diagnoses).refuse_others();
  const Report report = without_gil([&] { return verify(operation, output, options, context); });
  raise_unless_ok(report.status);
  return {report.ok(), without_gil([&] {
            if (report.ok()) return detail::warn_of_regular_operands(operation, context);
            if constexpr (std::same_as<Output, TensorView>) {
              if (diagnoses) return detail::explain(report, operation, output, context);
            }
            return to_string(report);
          })};
}

inline void bind_assertions(nb::module_& module) {
  module.def(
      "assess", [](const Product& x, nb::handle output, const nb::dict& given, Context& context) {
        if (nb::isinstance<Quantized>(output))
          return assess(x.operation, nb::cast<const Quantized&>(output).view, given, context);
        return assess(x.operation, *tensor_of(output), given, context);
      });
}

}  // namespace matcheck::python
