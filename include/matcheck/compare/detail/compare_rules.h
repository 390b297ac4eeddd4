#pragma once

// What a comparison demands of its arguments, and what passes.

#include <algorithm>
#include <bit>
#include <cstdint>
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

/// A verdict on the bias takes every element. For a mere figure, that would double the time.
inline std::int64_t bias_step(const CompareReport& report) noexcept {
  // The mean of so many roundings errs by 0.001 last places.
  constexpr std::int64_t kLeastSample = 1 << 16;
  constexpr std::int64_t kLongestStep = 32;
  if (report.options.max_bias_ulps) return 1;
  const auto step =
      std::clamp<std::int64_t>(element_count(report.shape) / kLeastSample, 1, kLongestStep);
  return static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(step)));
}

inline DifferenceRules difference_rules(const CompareReport& report) noexcept {
  const CompareOptions& options = report.options;
  const auto mask_in = [mask = options.mask_value.value_or(0)](DType dtype) {
    return is_float(part_dtype(dtype)) ? round_to_float(part_dtype(dtype), mask) : mask;
  };
  return {.rtol = options.rtol.value_or(0),
          .atol = options.atol.value_or(0),
          .has_mask = options.mask_value.has_value(),
          .output_mask = mask_in(report.dtype),
          .reference_mask = mask_in(report.reference_dtype),
          .bias_step = bias_step(report)};
}

inline Mismatch first_mismatch(const CompareReport& report, bool has_far_element) noexcept {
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
  if (has_far_element || (tests_elements && report.differing_elements > 0))
    return Mismatch::kElement;
  const bool is_biased =
      options.max_bias_ulps && !is_within(report.bias_ulps, *options.max_bias_ulps);
  return is_biased ? Mismatch::kBias : Mismatch::kNone;
}

inline CompareReport start_report(const TensorView& output, const TensorView& reference,
                                  const CompareOptions& options) noexcept {
  return {.shape = output.shape,
          .dtype = output.dtype,
          .reference_shape = reference.shape,
          .reference_dtype = reference.dtype,
          .options = options};
}

/// The options as the caller gave them.
inline CompareOptions given_options(const CompareReport& report) noexcept {
  CompareOptions options = report.options;
  if (report.allowed_element_error) options.tol.reset();
  return options;
}

/// Where the element lies that the report shows. Requires tensors that differ.
inline std::int64_t segment_to_show(const Measurement& measured,
                                    const CompareReport& report) noexcept {
  if (report.mismatch == Mismatch::kRow) return measured.row_segment;
  const bool is_far = report.mismatch == Mismatch::kElement && measured.far;
  return is_far ? *measured.far->segment : *measured.worst_segment;
}

/// Checks the call, and gives the verdict if it needs no values.
inline Status check_comparison(const TensorView& output, const TensorView& reference,
                               const Context& context, CompareReport& report) noexcept {
  CompareOptions& options = report.options;
  MATCHECK_TRY(check_compare_options("compare", options));
  MATCHECK_TRY(check_compared_views("compare", output, reference, context));
  if (!sets_tolerance(options)) {
    options.tol = default_tolerance(output.dtype);
    report.allowed_element_error = 0;
  }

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
  if (measured.bias.count > 0) report.bias_ulps = measured.bias.places / measured.bias.count;
  if (measured.far) report.allowed_element_error = measured.far->allowed;
  report.mismatch = first_mismatch(report, measured.far && measured.far->segment);
  report.verdict = report.mismatch == Mismatch::kNone ? Verdict::kPass : Verdict::kFail;
}

}  // namespace matcheck::detail::inline MATCHECK_MODE
