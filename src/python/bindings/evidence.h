#pragma once

// Replays an evidence file.

#include <nanobind/stl/filesystem.h>

#include <filesystem>
#include <optional>

#include "matcheck/runtime/detail/evidence.h"
#include "python/bindings/interrupt.h"
#include "python/bindings/records.h"

namespace matcheck::python {

inline void bind_evidence(nb::module_& module) {
  nb::class_<detail::Evidence>(module, "Evidence")
      .def_ro("layer", &detail::Evidence::layer)
      .def_ro("recorded", &detail::Evidence::recorded)
      .def_prop_ro("rows",
                   [](const detail::Evidence& x) {
                     return tuple_of(x.rows, [](std::int64_t row) { return row; });
                   })
      .def_prop_ro("elements",
                   [](const detail::Evidence& x) { return detail::element_count(x.output.shape); })
      .def("replay", [](const detail::Evidence& x, Context& context) {
        const Report report = without_gil([&] { return detail::replay(x, context); });
        if (report.verdict != Verdict::kFail ||
            x.operation->detail_state().b.detail_state().detached)
          return to_python(report);
        const Diagnosis diagnosis =
            without_gil([&] { return diagnose(report, *x.operation, x.output, context); });
        // Only attention and plain real products have one.
        if (diagnosis.status.code() == StatusCode::kUnsupported) return to_python(report);
        return to_python(report, diagnosis);
      });
  module.def("read_evidence", [](const std::filesystem::path& path, Context& context) {
    return value_of(without_gil([&] { return detail::read_evidence(path.string(), context); }));
  });
}

}  // namespace matcheck::python
