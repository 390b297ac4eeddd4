#pragma once

// Turns the library's reports into the dataclasses of matcheck._reports.

#include <nanobind/stl/complex.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <complex>
#include <filesystem>
#include <optional>
#include <utility>

#include "matcheck/runtime/monitor.h"
#include "python/bindings/names.h"

namespace matcheck::python {

using nb::literals::operator""_a;

/// Makes an object once and never frees it. A guarded static could deadlock with the GIL.
template <class Make>
nb::object kept(const Make& make) {
  static PyObject* object = nullptr;
  if (object == nullptr) object = make().release().ptr();
  return nb::borrow(object);
}

inline nb::object reports_module() {
  return kept([] { return nb::module_::import_("matcheck._reports"); });
}

template <class... Fields>
nb::object record(const char* type, Fields&&... fields) {
  return reports_module().attr(type)(std::forward<Fields>(fields)...);
}

template <class Range, class Convert>
nb::tuple tuple_of(const Range& items, const Convert& convert) {
  nb::list list;
  for (const auto& item : items) list.append(convert(item));
  return nb::tuple(list);
}

inline nb::tuple to_python(const Shape& shape) {
  return tuple_of(shape, [](std::int64_t extent) { return extent; });
}

inline nb::object to_python(Verdict verdict) { return record("Verdict", python_name(verdict)); }

/// None for the enumerator that means "none" or "unknown", which comes first.
template <class Enum>
std::optional<std::string_view> name_if_known(Enum value) {
  return value == Enum{} ? std::nullopt : std::optional(python_name(value));
}

inline nb::object to_python(const Transfers& transfers) {
  return record("Transfers", transfers.bytes_to_host, transfers.download_reason);
}

inline nb::object to_python(const Arithmetic& x) {
  if (x == Arithmetic()) return kept([] { return record("Arithmetic"); });
  return record(
      "Arithmetic", "input_bits"_a = x.input_bits,
      "accumulator"_a = x.accumulator ? nb::cast(python_name(*x.accumulator)) : nb::none(),
      "accumulator_bits"_a = x.accumulator_bits, "truncates"_a = x.truncates,
      "reduced_partials"_a = x.reduced_partials, "flush_to_zero"_a = x.flush_to_zero,
      "accumulator_run"_a = x.accumulator_run, "casts_to_f16"_a = x.casts_to_f16,
      "rounds_scores"_a = x.rounds_scores, "rounds_taps"_a = x.rounds_taps,
      "uses_winograd"_a = x.uses_winograd);
}

inline nb::object to_python(const Diagnosis& x) {
  raise_unless_ok(x.status);
  const auto only_for = [&](Cause cause, const auto& value) {
    return x.cause == cause ? nb::cast(value) : nb::none();
  };
  const auto unless_empty = [](std::string_view text) {
    return text.empty() ? std::nullopt : std::optional(text);
  };
  const bool has_scale = x.cause == Cause::kUniformScale || x.cause == Cause::kWrongScale;
  const nb::tuple cells = tuple_of(std::span(x.map.cells).first(x.map.rows), [&](const auto& row) {
    return std::string_view(row.data(), x.map.columns);
  });
  return record("Diagnosis", "place"_a = name_if_known(x.place), "cause"_a = name_if_known(x.cause),
                "wrong_elements"_a = x.wrong_elements, "zero_elements"_a = x.zero_elements,
                "nan_elements"_a = x.nan_elements, "first"_a = to_python(x.first),
                "last"_a = to_python(x.last), "map"_a = cells,
                "cell_shape"_a = nb::make_tuple(x.map.cell_rows, x.map.cell_columns),
                "bit"_a = only_for(Cause::kBitFlip, x.bit),
                "summed_terms"_a = only_for(Cause::kDroppedKTail, x.summed_terms),
                "scale"_a = has_scale ? nb::cast(x.scale) : nb::none(),
                "preset"_a = unless_empty(x.preset),
                "explanation"_a = unless_empty(x.explanation.data()));
}

inline nb::object to_python(const Report& x, const std::optional<Diagnosis>& diagnosis = {}) {
  raise_unless_ok(x.status);
  const nb::tuple findings = tuple_of(x.findings, [](const Finding& finding) {
    return record("Finding", python_name(finding.kind), to_python(finding.index), finding.got,
                  finding.expected, finding.allowed);
  });
  return record("Report", "verdict"_a = to_python(x.verdict),
                "text"_a = to_string(x) + (diagnosis ? "\n" + to_string(*diagnosis) : ""),
                "transfers"_a = to_python(x.transfers), "operation"_a = python_name(x.operation),
                "shape"_a = to_python(x.shape), "findings"_a = findings,
                "finding_count"_a = x.finding_count, "stopped_early"_a = x.stopped_early,
                "doubt"_a = name_if_known(x.doubt), "doubt_index"_a = to_python(x.doubt_index),
                "detectable_error"_a = x.detectable_error, "output_rms"_a = x.output_rms,
                "margin"_a = x.margin, "arithmetic"_a = to_python(x.arithmetic),
                "bound"_a = python_name(x.bound), "seed"_a = x.seed, "groups"_a = x.groups,
                "backend"_a = x.backend, "suspect_rows"_a = x.suspect_rows,
                "recomputed_elements"_a = x.recomputed_elements,
                "diagnosis"_a = diagnosis ? to_python(*diagnosis) : nb::none(),
                "checked_share"_a = x.checked_share);
}

inline nb::object to_python(const Number& number, DType dtype) {
  if (detail::is_complex(dtype)) return nb::cast(std::complex(number.real, number.imag));
  return detail::is_float(dtype) ? nb::cast(number.real) : nb::cast(number.integer);
}

inline nb::object to_python(const CompareReport& x) {
  raise_unless_ok(x.status);
  nb::object worst = nb::none();
  if (x.worst_element) {
    worst = record("ComparedElement", to_python(x.worst_element->index),
                   to_python(x.worst_element->got, x.dtype),
                   to_python(x.worst_element->expected, x.reference_dtype));
  }
  return record("CompareReport", "verdict"_a = to_python(x.verdict), "text"_a = to_string(x),
                "transfers"_a = to_python(x.transfers), "mismatch"_a = name_if_known(x.mismatch),
                "shape"_a = to_python(x.shape), "dtype"_a = python_name(x.dtype),
                "reference_shape"_a = to_python(x.reference_shape),
                "reference_dtype"_a = python_name(x.reference_dtype), "tol"_a = x.options.tol,
                "relative_error"_a = x.relative_error, "worst_row_error"_a = x.worst_row_error,
                "worst_row"_a = to_python(x.worst_row), "smallest_tol"_a = x.smallest_tol,
                "worst_element"_a = worst, "differing_elements"_a = x.differing_elements,
                "non_finite_elements"_a = x.non_finite_elements, "bias_ulps"_a = x.bias_ulps,
                "allowed_element_error"_a = x.allowed_element_error);
}

inline nb::object to_python(const TorchNpuReport& x) {
  raise_unless_ok(x.status);
  return record("TorchNpuReport", "verdict"_a = to_python(x.verdict), "text"_a = to_string(x),
                "transfers"_a = to_python(x.transfers), "flagged_rows"_a = x.flagged_rows,
                "flagged_row"_a = to_python(x.flagged_row), "error"_a = x.error,
                "limit"_a = x.limit, "changed_rows"_a = x.changed_rows,
                "non_finite_rows"_a = x.non_finite_rows);
}

inline nb::object to_python(const Inspection& failure) {
  return record(
      "Failure", failure.layer, name_if_known(failure.triage.culprit), to_python(failure.report),
      failure.evidence.empty() ? nb::none() : nb::cast(std::filesystem::path(failure.evidence)),
      failure.evidence_error);
}

inline nb::object to_python(const LayerCounters& x) {
  return record("LayerCounters", x.name, x.checked, x.skipped, x.failed, x.inconclusive, x.errors,
                x.last_error, x.worst_margin, x.checked_share, x.multiply_adds,
                x.unchecked_multiply_adds, x.unchecked_reason, x.inconclusive_reason);
}

}  // namespace matcheck::python
