#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "matcheck/core/config.h"
#include "matcheck/core/detail/text.h"
#include "matcheck/testing/detail/assertions.h"
#include "matcheck/testing/detail/guarded_tensor.h"

namespace matcheck::detail::inline MATCHECK_MODE {

inline constexpr std::array<std::string_view, 6> kLayoutNames = {
    "row-major", "column-major", "padded row-major", "padded column-major", "strided", "reversed"};
inline constexpr std::array<std::string_view, 3> kBiasNames = {"column", "row", "element"};
inline constexpr std::array<std::string_view, 7> kDefectNames = {
    "has no defect",
    "computes wrong values",
    "leaves elements of the output unwritten",
    "reads the old contents of the output",
    "reads outside an input",
    "writes outside the output",
    "writes to an input"};

template <class Enum, std::size_t kCount>
std::string_view name_in(const std::array<std::string_view, kCount>& names, Enum value) noexcept {
  const auto index = static_cast<std::size_t>(value);
  return index < kCount ? names[index] : "unknown";
}

inline std::string describe_attention_case(const SweepCase& setup) {
  const AttentionOptions& options = setup.attention;
  std::string text = fmt::format("heads {}, key heads {}, queries {}, keys {}, width {}",
                                 setup.key_heads * setup.heads_per_key, setup.key_heads, setup.m,
                                 setup.n, setup.k);
  if (setup.value_width != 0) text += fmt::format(", value width {}", setup.value_width);
  if (options.is_causal) text += ", causal";
  if (setup.mask_kind != SweepMask::kNone) {
    text += setup.mask_kind == SweepMask::kBoolean ? ", a boolean mask" : ", an additive mask";
    text += setup.bias_kind == SweepBias::kPerColumn ? " per key" : " per score";
  }
  if (options.window)
    text += fmt::format(", window ({}, {})", options.window->first, options.window->second);
  if (options.scale) text += fmt::format(", scale {}", NumberText{*options.scale});
  if (options.softcap) text += fmt::format(", softcap {}", NumberText{*options.softcap});
  return setup.has_sinks ? text + ", sinks" : text;
}

inline std::string describe_convolution_case(const SweepCase& setup) {
  const ConvolutionOptions& options = setup.convolution;
  std::string text =
      fmt::format("channels {} to {}, image {}, taps {}", options.groups * setup.k,
                  options.groups * setup.n, ShapeText{setup.image}, ShapeText{setup.taps});
  const auto add_unless_all = [&](std::int64_t plain, std::string_view name, const Shape& values) {
    if (std::count(values.begin(), values.end(), plain) < values.rank())
      text += fmt::format(", {} {}", name, ShapeText{values});
  };
  add_unless_all(1, "stride", options.stride);
  add_unless_all(0, "padding", options.padding);
  add_unless_all(1, "dilation", options.dilation);
  add_unless_all(0, "output padding", options.output_padding);
  if (options.groups != 1) text += fmt::format(", groups {}", options.groups);
  if (options.transposed) text += ", transposed";
  return setup.has_bias ? text + ", a bias" : text;
}

inline std::string describe_case(const SweepCase& setup) {
  const bool is_attention = setup.key_heads > 0;
  const bool is_convolution = setup.taps.rank() > 0;
  const auto layout = [&](SweepLayout value) {
    if (!is_column_major(value) || !(is_attention || is_convolution))
      return std::string(name_in(kLayoutNames, value));
    return std::string(is_contiguous(value) ? "" : "padded ") +
           (is_attention ? "token-major" : "channels-last");
  };
  std::string text = setup.batch == 1 ? "" : fmt::format("batch {}, ", setup.batch);
  text += is_attention     ? describe_attention_case(setup)
          : is_convolution ? describe_convolution_case(setup)
                           : fmt::format("m {}, n {}, k {}", setup.m, setup.n, setup.k);
  text += fmt::format("; a {}, b {}{}, c {}; {} data", layout(setup.a_layout),
                      layout(setup.b_layout), setup.shares_b ? " with batch stride 0" : "",
                      layout(setup.c_layout), name_of(setup.data));
  if (setup.scalars != Scalars{}) {
    text += fmt::format("; alpha {}, beta {}", NumberText{setup.scalars.alpha},
                        NumberText{setup.scalars.beta});
  }
  if (setup.bias_kind != SweepBias::kPerColumn && !is_attention) {
    text += fmt::format("; a bias per {}", name_in(kBiasNames, setup.bias_kind));
  }
  return text + fmt::format("; case seed {}", setup.seed);
}

inline std::string describe_sweep(const SweepReport& report) {
  std::string text = fmt::format("{}: sweep with seed {}: ", name_of(report.verdict), report.seed);
  const std::string diagnosis = to_string(report.diagnosis);
  if (report.verdict == Verdict::kFail) {
    text += fmt::format("the kernel {}", name_in(kDefectNames, report.defect));
    if (report.diagnosis.cause != Cause::kUnknown)
      text += "; " + diagnosis.substr(0, diagnosis.find('\n'));
    text += "\nsmallest case: " + describe_case(report.smallest);
  } else {
    text += fmt::format("cases passed {}, declined {}, inconclusive {}", report.passed_cases,
                        report.declined_cases, report.inconclusive_cases);
    if (report.inconclusive_cases == 0) return text;
    text += "\nfirst inconclusive case: " + describe_case(report.smallest);
  }
  if (!report.report.ok()) text += '\n' + to_string(report.report);
  if (!has_something_to_say(report.diagnosis)) return text;
  return text + fmt::format("\ndiagnosis of {}:\n  {}", describe_case(report.diagnosed), diagnosis);
}

}  // namespace matcheck::detail::inline MATCHECK_MODE
