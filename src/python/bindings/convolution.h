#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "python/bindings/errors.h"
#include "python/bindings/interrupt.h"
#include "python/bindings/keywords.h"
#include "python/bindings/operands.h"

namespace matcheck::python {

/// Reads an integer, or a sequence of them.
inline void read_spacing(const nb::dict& given, const char* key, Shape& field) {
  const nb::object value = given.attr("pop")(key, nb::none());
  if (value.is_none()) return;
  std::vector<std::int64_t> values(1);
  if (!nb::try_cast(value, values[0]) && !nb::try_cast(value, values)) {
    throw nb::type_error((std::string(key) + " is " + nb::repr(value).c_str() +
                          "; expected an integer, or one for each spatial axis")
                             .c_str());
  }
  field = values;
}

/// Empties the dict.
inline ConvolutionOptions convolution_options(const nb::dict& given) {
  ConvolutionOptions options;
  read_spacing(given, "stride", options.stride);
  read_spacing(given, "padding", options.padding);
  read_spacing(given, "dilation", options.dilation);
  read_spacing(given, "output_padding", options.output_padding);
  Keywords(given)
      .read("groups", options.groups)
      .read("transposed", options.transposed)
      .refuse_others();
  return options;
}

inline void bind_convolution(nb::module_& module) {
  module.def("make_convolution", [](const nb::tuple& operands, const nb::dict& given) {
    return Product{convolution(*tensor_of(operands[0]), operand_of(operands[1]),
                               tensor_of(operands[2]), convolution_options(given)),
                   operands};
  });
  module.def(
      "prepare_convolution",
      [](nb::handle weight, const nb::dict& layout, const View* bias, const nb::dict& given,
         Context& context) {
        const Operand operand = operand_of(weight);
        const ConvolutionOptions convolution = convolution_options(layout);
        PrepareOptions options = {.bias = tensor_of(bias)};
        Keywords(given)
            .read_probe(options)
            .read("activation_rms", options.activation_rms)
            .refuse_others();
        return Prepared{value_of(without_gil([&] {
                          return prepare_convolution(operand, convolution, options, context);
                        })),
                        nb::borrow(weight)};
      },
      nb::arg("weight"), nb::arg("layout"), nb::arg("bias").none(), nb::arg("options"),
      nb::arg("context"));
}

}  // namespace matcheck::python
