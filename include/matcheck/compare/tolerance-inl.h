#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "matcheck/args/detail/output_rules.h"
#include "matcheck/backend/detail/select_backend.h"
#include "matcheck/compare/detail/rows.h"
#include "matcheck/compare/detail/tolerance_rules.h"
#include "matcheck/compare/detail/worst_row.h"
#include "matcheck/compare/tolerance.h"
#include "matcheck/core/detail/decode.h"
#include "matcheck/core/detail/encode.h"
#include "matcheck/core/detail/float_environment.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// Calls `visit(position, value of x, address in other)` in row-major order, while it returns true.
template <class Visit>
void for_each_value(const TensorView& x, const TensorView& other, const Visit& visit) noexcept {
  if (is_empty(x.shape)) return;
  const RowPair pair(x, other);
  for (std::int64_t row = 0; row < pair.rows(); ++row) {
    const Matrix source = pair.take_rows(pair.first, row, 1);
    const Matrix target = pair.take_rows(pair.second, row, 1);
    for (std::int64_t column = 0; column < pair.columns(); ++column) {
      if (!visit(row * pair.columns() + column, read_number(x.dtype, source.at(0, column)).real,
                 target.at(0, column))) {
        return;
      }
    }
  }
}

inline Status check_host_floats(std::string_view call, const Argument& argument) noexcept {
  MATCHECK_TRY(check_view(call, argument));
  MATCHECK_TRY(check_is_on_host(call, argument));
  if (is_float(argument.tensor.dtype)) return {};
  return invalid(call, "{} has dtype {}; expected a float", argument,
                 name_of(argument.tensor.dtype));
}

MATCHECK_API Result<double> measure_rounding(std::string_view call, const TensorView& x,
                                             DType narrow, const Progress& progress) noexcept {
  const DefaultFloatEnvironment environment;
  const Argument argument = {"x", x};
  MATCHECK_TRY(check_host_floats(call, argument));
  if (!is_float(narrow)) return invalid(call, "narrow is {}; expected a float", name_of(narrow));
  MATCHECK_TRY(check_work(call, static_cast<double>(element_count(x.shape))));
  RunningNorm errors;
  RunningNorm values;
  Status status;
  for_each_value(x, x, [&](std::int64_t position, double value, const std::byte*) {
    if (position % kTaskElements == 0 && progress.is_interrupted()) {
      status = interruption();
      return false;
    }
    const double rounded = round_to_float(narrow, value);
    if (!is_finite(rounded) && !is_same(rounded, value)) {
      status = invalid(call, "{} holds {} at {}; expected values within the range of {}, up to {}",
                       argument, NumberText{value}, ShapeText{unravel(position, x.shape)},
                       name_of(narrow), NumberText{format_of(narrow).max_finite});
      return false;
    }
    if (is_finite(value)) errors.add(rounded - value);
    values.add(value);
    return true;
  });
  if (!status.ok()) return status;
  return relative_to(errors.rms(), values.rms());
}

}  // namespace matcheck::detail::inline MATCHECK_MODE

namespace matcheck::inline MATCHECK_MODE {

MATCHECK_API Result<double> rounding_error(const TensorView& x, DType narrow) noexcept {
  return detail::measure_rounding("rounding_error", x, narrow);
}

MATCHECK_API Status round_through(const TensorView& x, DType narrow,
                                  const MutableView& rounded) noexcept {
  constexpr std::string_view kCall = "round_through";
  const detail::DefaultFloatEnvironment environment;
  const detail::Argument target = {"rounded", rounded};
  MATCHECK_TRY(detail::measure_rounding(kCall, x, narrow).status());
  MATCHECK_TRY(detail::check_host_floats(kCall, target));
  const bool holds_values = rounded.dtype == x.dtype || rounded.dtype == narrow ||
                            size_bytes(rounded.dtype) > size_bytes(narrow);
  if (rounded.shape != x.shape || !holds_values) {
    return detail::invalid(kCall, "{} does not fit; expected shape {} and a dtype that holds {}",
                           target, detail::ShapeText{x.shape}, name_of(narrow));
  }
  MATCHECK_TRY(detail::check_is_writable(kCall, target));
  if (!detail::is_same_tensor(x, rounded)) {
    MATCHECK_TRY(detail::check_are_separate(kCall, target, {"x", x}));
  }
  detail::for_each_value(x, rounded, [&](std::int64_t, double value, const std::byte* address) {
    detail::encode(rounded.dtype, detail::round_to_float(narrow, value),
                   const_cast<std::byte*>(address));
    return true;
  });
  return {};
}

MATCHECK_API Result<double> query_precision_bound(double err, double factor, double floor,
                                                  double cap, double slack) noexcept {
  constexpr std::string_view kCall = "query_precision_bound";
  const bool has_cap = detail::is_finite(cap) || detail::is_nan(cap) || detail::is_negative(cap);
  MATCHECK_TRY(detail::check_tolerance(kCall, "err", err));
  MATCHECK_TRY(detail::check_tolerance(kCall, "factor", factor));
  MATCHECK_TRY(detail::check_tolerance(kCall, "floor", floor));
  if (has_cap) MATCHECK_TRY(detail::check_tolerance(kCall, "cap", cap));
  MATCHECK_TRY(detail::check_tolerance(kCall, "slack", slack));
  const double bound = std::max(floor, detail::opaque(factor * err) + slack);
  return has_cap ? std::min(cap, bound) : bound;
}

}  // namespace matcheck::inline MATCHECK_MODE
