#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "matcheck/args/detail/call.h"
#include "matcheck/compare/compare.h"
#include "matcheck/testing/detail/assertions.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// Whether two views of one shape agree within a rounding. Most differ in their first corner.
inline bool look_alike(const TensorView& left, const TensorView& right, Context& context) noexcept {
  const auto corner = [](TensorView x) {
    const int rank = x.shape.rank();
    for (int axis = 0; axis < rank; ++axis)
      x.shape[axis] = std::min<std::int64_t>(x.shape[axis], axis < rank - 2 ? 1 : 8);
    return x;
  };
  const CompareOptions options = {.rtol = default_tolerance(left.dtype)};
  return compare(corner(left), corner(right), options, context).ok() &&
         compare(left, right, options, context).ok();
}

/// Why the matrices along the last two axes read the same in the other order; empty if they do not.
inline std::string_view regularity_of(const TensorView& x, Context& context) noexcept {
  const int row = x.shape.rank() - 2;
  const int column = row + 1;
  // A vector has only one order.
  if (row < 0 || is_empty(x.shape) || x.shape[row] == 1 || x.shape[column] == 1 ||
      x.nz_strip_columns != 0) {
    return "";
  }
  const auto reads_alike_with = [&](std::int64_t row_stride, std::int64_t column_stride) {
    TensorView other = x;
    other.strides[row] = row_stride;
    other.strides[column] = column_stride;
    return look_alike(other, x, context);
  };
  if (reads_alike_with(0, 0)) return "is constant";
  if (x.shape[row] == x.shape[column])
    return reads_alike_with(x.strides[column], x.strides[row]) ? "is symmetric" : "";
  const bool is_row_major = x.strides[row] == x.shape[column] && x.strides[column] == 1;
  const bool is_column_major = x.strides[row] == 1 && x.strides[column] == x.shape[row];
  const bool repeats = is_row_major ? reads_alike_with(1, x.shape[row])
                                    : is_column_major && reads_alike_with(x.shape[column], 1);
  return repeats ? "is the same by rows as by columns" : "";
}

MATCHECK_API std::string warn_of_regular_operands(const Operation& operation, Context& context) {
  const Call call(operation);
  std::string found;
  const auto examine = [&](std::string_view name, const TensorView& tensor) {
    const std::string_view reason = regularity_of(tensor, context);
    if (!reason.empty())
      found += fmt::format("{}{} {}", found.empty() ? "" : " and ", name, reason);
  };
  for (const auto& [name, operand] :
       {std::pair{call.a.name, &call.input}, {call.b.name, &call.weights}}) {
    if (operand->detached) continue;
    if (!operand->quantized) {
      examine(name, operand->tensor);
    } else if (!operand->quantized->format && !has_nibbles(operand->quantized->codes)) {
      examine(name, operand->quantized->codes.tensor);
    }
  }
  if (call.kind == OperationKind::kAttention) examine("value", call.details->third);
  if (found.empty()) return "";
  return fmt::format(
      "{}: {}, which is too regular to show a transposition; test on random operands too",
      call.name, found);
}

MATCHECK_API std::string explain(const Report& report, const Operation& operation,
                                 const TensorView& output, Context& context) {
  const Diagnosis diagnosis = diagnose(report, operation, output, context);
  if (!has_something_to_say(diagnosis)) return to_string(report);
  return to_string(diagnosis) + "\n" + to_string(report);
}

}  // namespace matcheck::detail::inline MATCHECK_MODE
