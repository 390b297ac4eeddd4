#pragma once

// Runs a sweep around a Python function. Cases cross over as dicts of SweepCase's fields.

#include <nanobind/stl/pair.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "matcheck/testing/detail/assertions.h"
#include "python/bindings/attention.h"
#include "python/bindings/convolution.h"
#include "python/bindings/records.h"

namespace matcheck::detail {

template <>
inline constexpr auto kNames<SweepLayout> = names("row_major", "column_major", "padded_row_major",
                                                  "padded_column_major", "strided", "reversed");
template <>
inline constexpr auto kNames<SweepBias> = names("per_column", "per_row", "per_element");
template <>
inline constexpr auto kNames<SweepMask> = names("none", "boolean", "additive");
template <>
inline constexpr auto kNames<SweepFeature> = names("causal", "boolean_mask", "additive_mask",
                                                   "grouped_heads", "scale", "value_width",
                                                   "window", "softcap", "sinks", "bias", "stride",
                                                   "padding", "dilation", "groups");
template <>
inline constexpr auto kNames<DataKind> = library_names<DataKind::kHuge>();
template <>
inline constexpr auto kNames<Defect> = names("none", "wrong_values", "unwritten_output",
                                             "reads_output", "reads_outside_input",
                                             "writes_outside_output", "writes_to_input");

}  // namespace matcheck::detail

namespace matcheck::python {

inline std::optional<SweepQuantization> sweep_quantization(nb::handle given) {
  if (given.is_none()) return std::nullopt;
  SweepQuantization scheme;
  Keywords(nb::cast<nb::dict>(given))
      .read("block_lines", scheme.block_lines)
      .read("block_k", scheme.block_k)
      .read("has_zero_points", scheme.has_zero_points)
      .read("packed", scheme.packed)
      .read("scale_dtype", scheme.scale_dtype)
      .refuse_others();
  return scheme;
}

inline SweepOptions sweep_options(const nb::dict& given) {
  SweepOptions options;
  options.a_quantization = sweep_quantization(given.attr("pop")("a_quantization", nb::none()));
  options.b_quantization = sweep_quantization(given.attr("pop")("b_quantization", nb::none()));
  Keywords(given)
      .read("operation", options.operation)
      .read("input_dtype", options.input_dtype)
      .read("b_dtype", options.b_dtype)
      .read("output_dtype", options.output_dtype)
      .read("arithmetic", options.arithmetic)
      .read("a_layouts", options.a_layouts)
      .read("b_layouts", options.b_layouts)
      .read("c_layouts", options.c_layouts)
      .read("data", options.data)
      .read("scalars", options.scalars)
      .read("biases", options.biases)
      .read("max_extent", options.max_extent)
      .read("m_multiple", options.m_multiple)
      .read("n_multiple", options.n_multiple)
      .read("k_multiple", options.k_multiple)
      .read("includes_empty", options.includes_empty)
      .read("cases", options.cases)
      .read("seed", options.seed)
      .read("features", options.features)
      .read("causal_align", options.causal_align)
      .read("spatial_axes", options.spatial_axes)
      .read("transposed", options.transposed)
      .refuse_others();
  return options;
}

/// Calls `visit(name, field)` for the fields that Python's SweepCase has too.
template <class Case, class Visit>
void for_each_field(Case& x, const Visit& visit) {
  visit("batch", x.batch);
  visit("m", x.m);
  visit("n", x.n);
  visit("k", x.k);
  visit("a_layout", x.a_layout);
  visit("b_layout", x.b_layout);
  visit("c_layout", x.c_layout);
  visit("shares_b", x.shares_b);
  visit("data", x.data);
  visit("alpha", x.scalars.alpha);
  visit("beta", x.scalars.beta);
  visit("bias_kind", x.bias_kind);
  visit("seed", x.seed);
  visit("key_heads", x.key_heads);
  visit("heads_per_key", x.heads_per_key);
  visit("value_width", x.value_width);
  visit("mask_kind", x.mask_kind);
  visit("has_sinks", x.has_sinks);
  visit("image", x.image);
  visit("taps", x.taps);
  visit("has_bias", x.has_bias);
}

inline SweepCase sweep_case_of(const nb::dict& fields, OperationKind operation) {
  SweepCase setup;
  Keywords keywords(fields);
  for_each_field(setup, [&](const char* name, auto& field) { keywords.read(name, field); });
  const auto options = nb::cast<nb::dict>(fields["options"]);
  if (operation == OperationKind::kAttention) {
    setup.attention = attention_options(options);
  } else if (operation == OperationKind::kConvolution) {
    const nb::object type = nb::module_::import_("matcheck._options").attr("ConvolutionOptions");
    setup.convolution = convolution_options(nb::tuple(type(**options)));
  } else {
    Keywords(options).refuse_others();
  }
  return setup;
}

/// Those that are set, so that a function that lacks the others can take them.
inline nb::dict operation_keywords(const SweepCase& x) {
  nb::dict keywords;
  const AttentionOptions& attention = x.attention;
  if (attention.is_causal) keywords["is_causal"] = true;
  if (attention.causal_align != CausalAlign::kTopLeft)
    keywords["causal_align"] = python_name(attention.causal_align);
  if (attention.scale) keywords["scale"] = *attention.scale;
  if (attention.window) keywords["window"] = *attention.window;
  if (attention.softcap) keywords["softcap"] = *attention.softcap;
  if (x.taps.rank() == 0) return keywords;
  const ConvolutionOptions& convolution = x.convolution;
  keywords["stride"] = to_python(convolution.stride);
  keywords["padding"] = to_python(convolution.padding);
  keywords["dilation"] = to_python(convolution.dilation);
  keywords["groups"] = convolution.groups;
  if (convolution.transposed) keywords["output_padding"] = to_python(convolution.output_padding);
  return keywords;
}

inline nb::dict fields_of(const SweepCase& setup) {
  nb::dict fields;
  for_each_field(setup, [&]<class Field>(const char* name, const Field& field) {
    if constexpr (std::is_enum_v<Field>) {
      fields[name] = python_name(field);
    } else if constexpr (std::is_same_v<Field, Shape>) {
      fields[name] = to_python(field);
    } else {
      fields[name] = field;
    }
  });
  fields["options"] = operation_keywords(setup);
  return fields;
}

/// For each tensor: what keeps it alive, and its address, dtype, shape and strides.
inline nb::dict tensors_of(const KernelCall& call) {
  using Memory = std::shared_ptr<void>;
  const nb::capsule owner(new Memory(call.detail_memory),
                          [](void* memory) noexcept { delete static_cast<Memory*>(memory); });
  nb::dict tensors;
  const auto add = [&](const char* name, const std::optional<TensorView>& x) {
    if (!x) return;
    tensors[name] =
        nb::make_tuple(owner, reinterpret_cast<std::uintptr_t>(x->data), python_name(x->dtype),
                       to_python(x->shape), to_python(x->strides));
  };
  add("a", call.a);
  add("b", call.b);
  add("bias", call.bias);
  add("c", call.c);
  add("a_scales", call.a_scales);
  add("a_zero_points", call.a_zero_points);
  add("b_scales", call.b_scales);
  add("b_zero_points", call.b_zero_points);
  add("value", call.value);
  add("mask", call.mask);
  add("sinks", call.attention.sinks);
  return tensors;
}

inline nb::object to_python(const SweepReport& x) {
  raise_unless_ok(x.status);
  const auto case_if = [](bool is_set, const SweepCase& setup) {
    return is_set ? record("SweepCase", **fields_of(setup)) : nb::none();
  };
  const bool has_case = x.verdict == Verdict::kFail || x.inconclusive_cases > 0;
  const bool has_diagnosis = detail::has_something_to_say(x.diagnosis);
  return record("SweepReport", "verdict"_a = to_python(x.verdict), "text"_a = to_string(x),
                "transfers"_a = to_python(Transfers()), "seed"_a = x.seed,
                "passed_cases"_a = x.passed_cases, "declined_cases"_a = x.declined_cases,
                "inconclusive_cases"_a = x.inconclusive_cases, "defect"_a = name_if_known(x.defect),
                "smallest"_a = case_if(has_case, x.smallest),
                "report"_a = has_case ? to_python(x.report) : nb::none(),
                "diagnosis"_a = has_diagnosis ? to_python(x.diagnosis) : nb::none(),
                "diagnosed"_a = case_if(has_diagnosis, x.diagnosed));
}

inline void bind_sweep(nb::module_& module) {
  const auto run = [](const nb::callable& kernel, nb::handle fields, const nb::dict& given) {
    const SweepOptions options = sweep_options(given);
    const auto call_kernel = [&](const KernelCall& call) {
      return nb::cast<bool>(kernel(fields_of(call), tensors_of(call)));
    };
    if (fields.is_none()) return to_python(sweep(call_kernel, options));
    SweepCase setup = sweep_case_of(nb::cast<nb::dict>(fields), options.operation);
    setup.convolution.transposed = options.transposed;
    return to_python(sweep_case(call_kernel, setup, options));
  };
  module.def("sweep", run, "kernel"_a, "case"_a.none(), "options"_a);
}

}  // namespace matcheck::python
