#pragma once

// What makes a tolerance valid. One that no error can exceed would be a check that cannot fail.

#include <optional>
#include <string_view>

#include "matcheck/compare/options.h"
#include "matcheck/core/config.h"
#include "matcheck/core/detail/text.h"

namespace matcheck::detail::inline MATCHECK_MODE {

inline Status check_tolerance(std::string_view call, std::string_view name,
                              std::optional<double> value) noexcept {
  if (!value || (is_finite(*value) && *value >= 0)) return {};
  return invalid(call, "{} is {}; expected a finite number, 0 or more", name, NumberText{*value});
}

inline Status check_compare_options(std::string_view call, const CompareOptions& options) noexcept {
  MATCHECK_TRY(check_tolerance(call, "tol", options.tol));
  MATCHECK_TRY(check_tolerance(call, "rtol", options.rtol));
  MATCHECK_TRY(check_tolerance(call, "atol", options.atol));
  MATCHECK_TRY(check_tolerance(call, "row_floor", options.row_floor));
  MATCHECK_TRY(check_tolerance(call, "max_bias_ulps", options.max_bias_ulps));
  if (!is_finite(options.row_factor) || options.row_factor <= 0) {
    return invalid(call, "row_factor is {}; expected a finite number above 0",
                   NumberText{options.row_factor});
  }
  if (options.row_scale != RowScale::kMean && options.row_scale != RowScale::kMedian) {
    return invalid(call, "row_scale is {}; expected a RowScale enumerator",
                   static_cast<int>(options.row_scale));
  }
  if (options.mask_value && is_nan(*options.mask_value)) {
    return invalid(call, "mask_value is nan; expected a number, since NaN never passes");
  }
  return {};
}

}  // namespace matcheck::detail::inline MATCHECK_MODE
