#pragma once

// What a comparison demands of its arguments, and what passes.

#include <string_view>

#include "matcheck/args/detail/view_rules.h"
#include "matcheck/backend/detail/select_backend.h"
#include "matcheck/compare/detail/comparison.h"
#include "matcheck/compare/detail/tolerance_rules.h"
#include "matcheck/core/detail/encode.h"

namespace matcheck::detail::inline MATCHECK_MODE {

inline Status check_compared_views(std::string_view call, const TensorView& output,
                                   const TensorView& reference, const Context& context) noexcept {
  MATCHECK_TRY(check_view(call, {"output", output}));
  MATCHECK_TRY(check_view(call, {"reference", reference}));
  MATCHECK_TRY(check_device(call, {"reference", reference}, output.device));
  // Tensors of different shapes are not read.
  if (output.shape == reference.shape) {
    MATCHECK_TRY(check_work(call, 2 * static_cast<double>(element_count(output.shape))));
  }
  return check_has_backend(call, {"output", output}, context);
}

constexpr bool are_of_one_kind(DType left, DType right) noexcept {
  return facts_of(left).category == facts_of(right).category;
}

inline DifferenceRules difference_rules(const CompareReport& report) noexcept {
  const CompareOptions& options = report.options;
  const auto mask_in = [mask = options.mask_value.value_or(0)](DType dtype) {
    return is_float(part_dtype(dtype)) ? round_to_float(part_dtype(dtype), mask) : mask;
  };
  return {options.rtol.value_or(0), options.atol.value_or(0), options.mask_value.has_value(),
          mask_in(report.dtype), mask_in(report.reference_dtype)};
}

inline Mismatch first_mismatch(const CompareReport& report) noexcept {
  const CompareOptions& options = report.options;
  if (report.non_finite_elements > 0) return Mismatch::kNonFinite;
  if (options.tol) {
    // A relative error can underflow; a tolerance of 0 still means equal.
    const bool breaks_equality =
        *options.tol == 0 && !options.rtol && !options.atol && report.differing_elements > 0;
    if (!is_within(report.relative_error, *options.tol) || breaks_equality) {
      return Mismatch::kOverall;
    }
    if (!is_within(report.smallest_tol, *options.tol)) return Mismatch::kRow;
  }
  const bool tests_elements = options.rtol || options.atol;
  return tests_elements && report.differing_elements > 0 ? Mismatch::kElement : Mismatch::kNone;
}

inline CompareReport start_report(const TensorView& output, const TensorView& reference,
                                  const CompareOptions& options) noexcept {
  return {.shape = output.shape,
          .dtype = output.dtype,
          .reference_shape = reference.shape,
          .reference_dtype = reference.dtype,
          .options = options};
}

/// Checks the call, and gives the verdict if it needs no values.
inline Status check_comparison(const TensorView& output, const TensorView& reference,
                               const Context& context, CompareReport& report) noexcept {
  CompareOptions& options = report.options;
  MATCHECK_TRY(check_compare_options("compare", options));
  MATCHECK_TRY(check_compared_views("compare", output, reference, context));
  if (!options.tol && !options.rtol && !options.atol) options.tol = default_tolerance(output.dtype);

  const bool is_wider = are_of_one_kind(output.dtype, reference.dtype) &&
                        size_bytes(reference.dtype) > size_bytes(output.dtype);
  if (output.shape != reference.shape) {
    report.mismatch = Mismatch::kShape;
  } else if (output.dtype != reference.dtype && !(options.allow_wider_reference && is_wider)) {
    report.mismatch = Mismatch::kDType;
  }
  if (report.mismatch != Mismatch::kNone) {
    report.verdict = Verdict::kFail;
  } else if (is_empty(output.shape)) {
    report.verdict = Verdict::kPass;
  }
  return {};
}

inline void judge_measurement(const Measurement& measured, CompareReport& report) noexcept {
  if (!measured.is_complete && measured.non_finite == 0) {
    report.verdict = Verdict::kInconclusive;
    return;
  }
  report.relative_error = measured.relative_error;
  report.worst_row_error = measured.row_error;
  report.worst_row = unravel(measured.row, without_last_axis(report.shape));
  report.smallest_tol =
      max_magnitude(measured.relative_error, measured.row_error / report.options.row_factor);
  report.differing_elements = measured.outside;
  report.non_finite_elements = measured.non_finite;
  report.mismatch = first_mismatch(report);
  report.verdict = report.mismatch == Mismatch::kNone ? Verdict::kPass : Verdict::kFail;
}

}  // namespace matcheck::detail::inline MATCHECK_MODE
