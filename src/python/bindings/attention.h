#pragma once

#include <nanobind/stl/pair.h>

#include "python/bindings/keywords.h"
#include "python/bindings/operands.h"

namespace matcheck::python {

inline AttentionOptions attention_options(const nb::dict& given) {
  AttentionOptions options;
  Keywords(given)
      .read("is_causal", options.is_causal)
      .read("causal_align", options.causal_align)
      .read("scale", options.scale)
      .read("window", options.window)
      .read("softcap", options.softcap)
      .refuse_others();
  return options;
}

inline void bind_attention(nb::module_& module) {
  const auto make = [](const nb::tuple& views, const nb::dict& given) {
    AttentionOptions options = attention_options(given);
    options.sinks = tensor_of(views[4]);
    return Product{attention(*tensor_of(views[0]), *tensor_of(views[1]), *tensor_of(views[2]),
                             tensor_of(views[3]), options),
                   views};
  };
  module.def("make_attention", make);
}

}  // namespace matcheck::python
