#pragma once

#include <algorithm>
#include <cmath>
#include <string>

#include "matcheck/backend/detail/last_place.h"
#include "matcheck/compare/report.h"
#include "matcheck/core/detail/text.h"

namespace matcheck::detail::inline MATCHECK_MODE {

inline std::string describe_number(const Number& number, DType dtype) {
  if (!is_float(dtype) && !is_complex(dtype)) return fmt::format("{}", number.integer);
  // Nine digits tell any two floats apart; fmt finds the fewest that do so for a double.
  const auto part = [&](double value) {
    return part_dtype(dtype) == DType::kF64 && is_finite(value)
               ? fmt::format("{}", value)
               : fmt::format("{}", NumberText{value, 9});
  };
  if (!is_complex(dtype)) return part(number.real);
  return fmt::format("({}, {})", part(number.real), part(number.imag));
}

/// Rounded up to three digits, so that the printed tolerance passes.
inline NumberText passing_tolerance_text(double tolerance) noexcept {
  if (!is_finite(tolerance) || tolerance < 1e-300 || tolerance > 1e300) return {tolerance, 17};
  const double step = std::pow(10.0, std::floor(std::log10(tolerance)) - 2);
  return {std::ceil(opaque(tolerance / step) * (1 + 1e-12)) * step, 3};
}

inline std::string describe_mismatch(const CompareReport& report) {
  const CompareOptions& options = report.options;
  const NumberText tol = {options.tol.value_or(0), 3};
  const std::string element_test =
      fmt::format("rtol {} and atol {}", NumberText{options.rtol.value_or(0), 3},
                  NumberText{options.atol.value_or(0), 3});
  switch (report.mismatch) {
    case Mismatch::kShape:
      return fmt::format("the reference has shape {}", ShapeText{report.reference_shape});
    case Mismatch::kDType:
      return fmt::format("the reference has dtype {}{}", name_of(report.reference_dtype),
                         options.allow_wider_reference
                             ? ", which is not a wider one of that kind"
                             : "; a wider one needs allow_wider_reference");
    case Mismatch::kNonFinite:
      return fmt::format("NaN, or an infinity on one side only, in {} element{}",
                         report.non_finite_elements, report.non_finite_elements == 1 ? "" : "s");
    case Mismatch::kOverall:
      return fmt::format("the relative error exceeds tol {}", tol);
    case Mismatch::kRow:
      return fmt::format("the error of row {} exceeds {} x tol {}", ShapeText{report.worst_row},
                         NumberText{options.row_factor}, tol);
    case Mismatch::kElement:
      if (!report.allowed_element_error) return "elements lie outside " + element_test;
      return fmt::format("an element is far off, by more than {}",
                         NumberText{*report.allowed_element_error, 3});
    case Mismatch::kBias:
      return fmt::format("the bias exceeds max_bias_ulps {}",
                         NumberText{options.max_bias_ulps.value_or(0), 3});
    case Mismatch::kNone:
      break;
  }
  if (report.verdict == Verdict::kInconclusive) {
    return "the device could not measure some rows; collect with the tensors present";
  }
  if (report.worst_row_error == 0 && report.differing_elements == 0)
    return "equal to the reference";
  return options.tol ? fmt::format("within tol {}", tol) : "within " + element_test;
}

/// Silent where the bias could be chance, or where errors are too large to count in last places.
inline std::string describe_bias(const CompareReport& report) {
  constexpr double kNotable = 0.1;
  const DType part = part_dtype(report.dtype);
  const double units = is_float(part) ? report.relative_error / format_of(part).unit() : 0;
  // Elements below the rms err by more of their own last places than the whole does.
  const double spread = std::clamp(2 * units, 0.5, kMostBiasPlaces);
  const double size = std::abs(report.bias_ulps);
  const auto stands_out_among = [&](std::int64_t count) {
    const double chance = spread / std::sqrt(static_cast<double>(std::max<std::int64_t>(count, 1)));
    return std::max(kNotable, 5 * chance) < size && size < 2 &&
           report.relative_error <= 2 * default_tolerance(report.dtype);
  };
  // Cutting errs by less than a last place, which is at most 2 units.
  const bool looks_cut = stands_out_among(report.differing_elements) && is_float(part) &&
                         units < 2 && std::abs(report.bias_ulps - 0.5) < kNotable / 2;
  // A row's elements may all share one error, as those of a softmax share that of its sum.
  const std::int64_t rows = element_count(without_last_axis(report.shape));
  if (!looks_cut && !stands_out_among(std::min(rows, report.differing_elements)) &&
      !report.options.max_bias_ulps)
    return "";
  return fmt::format("\n  bias {} last places {} zero{}", NumberText{size, 3},
                     report.bias_ulps < 0 ? "away from" : "toward",
                     looks_cut ? ", as if results were cut instead of rounded" : "");
}

inline std::string describe_errors(const CompareReport& report) {
  std::string text =
      fmt::format("\n  relative error {}, worst row {} {}", NumberText{report.relative_error, 3},
                  ShapeText{report.worst_row}, NumberText{report.worst_row_error, 3});
  if (report.non_finite_elements > 0) {
    text += ", both without those elements";
  } else if (is_finite(report.smallest_tol)) {
    text += fmt::format("; the smallest tol that passes is {}",
                        passing_tolerance_text(report.smallest_tol));
  } else {
    text += "; no tol passes where the reference is zero, but atol can";
  }
  const bool tests_elements = report.options.rtol || report.options.atol;
  text += fmt::format("\n  {} of {} elements {}", report.differing_elements,
                      element_count(report.shape),
                      tests_elements ? "are outside rtol and atol" : "differ");
  if (!report.worst_element) return text;
  const auto& [index, got, expected] = *report.worst_element;
  return text + fmt::format("; the worst is {}: got {}, expected {}", ShapeText{index},
                            describe_number(got, report.dtype),
                            describe_number(expected, report.reference_dtype));
}

}  // namespace matcheck::detail::inline MATCHECK_MODE

namespace matcheck::inline MATCHECK_MODE {

MATCHECK_API std::string to_string(const CompareReport& report) {
  if (report.verdict == Verdict::kError) return detail::describe_error(report.status);
  return fmt::format("{}: compare {}{}: {}{}{}", name_of(report.verdict), name_of(report.dtype),
                     detail::ShapeText{report.shape}, detail::describe_mismatch(report),
                     report.worst_row_error > 0 || report.differing_elements > 0
                         ? detail::describe_errors(report) + detail::describe_bias(report)
                         : "",
                     detail::describe_transfers(report.transfers));
}

}  // namespace matcheck::inline MATCHECK_MODE
