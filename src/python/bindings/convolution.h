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

/// From an integer, or a sequence of them.
inline Shape spacing_of(const char* key, nb::handle value) {
  if (std::int64_t one = 0; nb::try_cast(value, one)) return {one};
  if (std::vector<std::int64_t> each; nb::try_cast(value, each)) return each;
  throw nb::type_error((std::string(key) + " is " + nb::repr(value).c_str() +
                        "; expected an integer, or one for each spatial axis")
                           .c_str());
}

/// From a matcheck._options.ConvolutionOptions.
inline ConvolutionOptions convolution_options(const nb::tuple& given) {
  ConvolutionOptions options = {.stride = spacing_of("stride", given[0]),
                                .padding = spacing_of("padding", given[1]),
                                .dilation = spacing_of("dilation", given[2]),
                                .output_padding = spacing_of("output_padding", given[4])};
  Keywords::convert("transposed", given[3], options.transposed);
  Keywords::convert("groups", given[5], options.groups);
  return options;
}

inline void bind_convolution(nb::module_& module) {
  module.def("make_convolution", [](const nb::tuple& operands, const nb::tuple& given) {
    return Product{convolution(*tensor_of(operands[0]), operand_of(operands[1]),
                               tensor_of(operands[2]), convolution_options(given)),
                   operands};
  });
  module.def(
      "prepare_convolution",
      [](nb::handle weight, const nb::tuple& layout, const View* bias, const nb::dict& given,
         Context& context) {
        const Operand operand = operand_of(weight);
        const ConvolutionOptions convolution = convolution_options(layout);
        const PrepareOptions options = prepare_options(tensor_of(bias), given);
        return Prepared{value_of(without_gil([&] {
                          return prepare_convolution(operand, convolution, options, context);
                        })),
                        nb::borrow(weight)};
      },
      nb::arg("weight"), nb::arg("layout"), nb::arg("bias").none(), nb::arg("options"),
      nb::arg("context"));
}

}  // namespace matcheck::python
