#pragma once

// Fills the library's option structs from keyword arguments, so that defaults exist only there.

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>

#include <filesystem>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>

#include "matcheck/runtime/monitor.h"
#include "python/bindings/names.h"

namespace matcheck::python {

/// Empties the dict that it reads. None keeps a field's default.
class Keywords {
 public:
  explicit Keywords(nb::dict given) : given_(std::move(given)) {}

  template <class Field>
  Keywords& read(const char* key, Field& field) {
    const nb::object value = given_.attr("pop")(key, nb::none());
    if (!value.is_none()) convert(key, value, field);
    return *this;
  }

  template <class Options>
  Keywords& read_probe(Options& options) {
    return read("groups", options.groups).read("seed", options.seed).read("probe", options.probe);
  }

  Keywords& read_verify(VerifyOptions& options) {
    return read_probe(options)
        .read("arithmetic", options.arithmetic)
        .read("bound", options.bound)
        .read("depth", options.depth)
        .read("max_findings", options.max_findings)
        .read("max_recomputed_elements", options.max_recomputed_elements)
        .read("row_share", options.row_share);
  }

  void refuse_others() const {
    auto first = given_.begin();
    if (first == given_.end()) return;
    const std::string key = nb::repr((*first).first).c_str();
    throw nb::type_error(("unexpected keyword argument " + key).c_str());
  }

  template <class Field>
  static void convert(const char* key, nb::handle value, std::optional<Field>& field) {
    convert(key, value, field.emplace());
  }

  template <class Field>
  static void convert(const char* key, nb::handle value, std::vector<Field>& fields) {
    if (nb::isinstance<nb::str>(value) || !nb::hasattr(value, "__iter__"))
      refuse(key, value, "a list");
    fields.clear();
    for (const nb::handle item : value) convert(key, item, fields.emplace_back());
  }

  static void convert(const char* key, nb::handle value, Shape& field) {
    std::vector<std::int64_t> extents;
    convert(key, value, extents);
    field = extents;
  }

  static void convert(const char* key, nb::handle value, Scalars& field) {
    std::vector<double> pair;
    convert(key, value, pair);
    if (pair.size() != 2) refuse(key, value, "alpha and beta");
    field = {pair[0], pair[1]};
  }

  /// Presets by name, or a dataclass with the fields.
  static void convert(const char* key, nb::handle value, Arithmetic& field) {
    if (!nb::hasattr(value, "input_bits")) {
      field = value_of(parse_arithmetic(cast<std::string_view>(key, value)));
      return;
    }
    Keywords(nb::cast<nb::dict>(value.attr("__dict__").attr("copy")()))
        .read("input_bits", field.input_bits)
        .read("accumulator", field.accumulator)
        .read("accumulator_bits", field.accumulator_bits)
        .read("truncates", field.truncates)
        .read("reduced_partials", field.reduced_partials)
        .read("flush_to_zero", field.flush_to_zero)
        .read("accumulator_run", field.accumulator_run)
        .read("casts_to_f16", field.casts_to_f16)
        .read("rounds_scores", field.rounds_scores)
        .read("rounds_taps", field.rounds_taps)
        .read("uses_winograd", field.uses_winograd);
  }

  template <class Field>
  static void convert(const char* key, nb::handle value, Field& field) {
    if constexpr (std::is_enum_v<Field>) {
      field = named<Field>(key, cast<std::string_view>(key, value));
    } else {
      field = cast<Field>(key, value);
    }
  }

 private:
  [[noreturn]] static void refuse(const char* key, nb::handle value, const char* expected) {
    throw nb::type_error(
        (std::string(key) + " is " + nb::repr(value).c_str() + "; expected " + expected).c_str());
  }

  template <class T>
  static T cast(const char* key, nb::handle value) {
    if (T result = {}; nb::try_cast(value, result)) return result;
    const char* const expected = std::is_same_v<T, bool>       ? "True or False"
                                 : std::is_unsigned_v<T>       ? "an integer from 0 to 2**64 - 1"
                                 : std::is_integral_v<T>       ? "an integer within range"
                                 : std::is_floating_point_v<T> ? "a number"
                                 : std::is_same_v<T, std::filesystem::path> ? "a path"
                                 : std::is_same_v<T, std::pair<std::int64_t, std::int64_t>>
                                     ? "a pair of integers"
                                     : "a string";
    refuse(key, value, expected);
  }

  nb::dict given_;
};

inline PrepareOptions prepare_options(const std::optional<TensorView>& bias,
                                      const nb::dict& given) {
  PrepareOptions options = {.bias = bias};
  Keywords(given)
      .read_probe(options)
      .read("activation_rms", options.activation_rms)
      .refuse_others();
  return options;
}

inline CompareOptions compare_options(const nb::dict& given) {
  CompareOptions options;
  Keywords(given)
      .read("tol", options.tol)
      .read("row_factor", options.row_factor)
      .read("row_floor", options.row_floor)
      .read("row_scale", options.row_scale)
      .read("rtol", options.rtol)
      .read("atol", options.atol)
      .read("mask_value", options.mask_value)
      .read("allow_wider_reference", options.allow_wider_reference)
      .read("max_bias_ulps", options.max_bias_ulps)
      .refuse_others();
  return options;
}

inline MonitorOptions monitor_options(const nb::dict& given) {
  MonitorOptions options;
  std::optional<std::filesystem::path> directory;
  Keywords(given)
      .read_verify(options.verify)
      .read("probes", options.probes)
      .read("rate", options.rate)
      .read("overhead_budget", options.overhead_budget)
      .read("checks_after_failure", options.checks_after_failure)
      .read("evidence_directory", directory)
      .read("max_evidence_files", options.max_evidence_files)
      .read("max_evidence_bytes", options.max_evidence_bytes)
      .refuse_others();
  // As in pathlib, an empty path is the current folder.
  if (directory) options.evidence_directory = directory->empty() ? "." : directory->string();
  return options;
}

}  // namespace matcheck::python
