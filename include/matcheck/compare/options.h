#pragma once

#include <cstdint>
#include <optional>

#include "matcheck/core/detail/float_format.h"
#include "matcheck/core/dtype.h"

namespace matcheck {

/// The usual norm of a row, which CompareOptions::row_floor is a share of.
enum class RowScale : std::uint8_t {
  kMean,
  /// The lower median of the rows that are not zero, which a few huge rows cannot raise. Beyond
  /// 4,096 such rows it is that of a fixed random sample.
  kMedian,
};

/// With |x| for the L2 norm, a comparison fails if
///
///     |output - reference| > tol * |reference|
///
/// or if, along the last axis, some row has
///
///     |output row - reference row| > row_factor * tol * max(|reference row|, row_floor * scale)
///
/// With none of `tol`, `rtol` and `atol`, it also fails if one element is far off: by more than
/// 4 * tol times the largest value that its row has, or that rows usually have.
struct CompareOptions {
  /// Unset, it is default_tolerance(output dtype), unless `rtol` or `atol` is set: that test then
  /// stands alone.
  std::optional<double> tol = std::nullopt;
  double row_factor = 5;
  double row_floor = 0.1;
  RowScale row_scale = RowScale::kMean;

  /// If either is set, each element must have |output - reference| <= atol + rtol * |reference|.
  std::optional<double> rtol = std::nullopt;
  std::optional<double> atol = std::nullopt;

  /// A value such as -1e9 that marks masked positions. Where the reference holds it, so must the
  /// output, and it leaves the norms. It is rounded to each tensor's dtype. Infinities need no
  /// declaring.
  std::optional<double> mask_value = std::nullopt;
  /// Admits a reference of the output's kind (float, integer or complex) with more bytes.
  bool allow_wider_reference = false;

  /// If set, |CompareReport::bias_ulps| may not exceed it. Rounding gives about 0 and cutting 0.5.
  /// By chance, n rounded elements have a bias of about 0.3 / sqrt(n).
  std::optional<double> max_bias_ulps = std::nullopt;
};

/// Twice the dtype's rounding unit, by which two roundings of nearly one value can differ, plus 512
/// units of the f32 or f64 that kernels compute in. A sequential sum of 65,536 random terms errs by
/// about 80 of those, and TF32 inputs by 5,000. Integers and booleans must be equal.
constexpr double default_tolerance(DType dtype) noexcept {
  const DType part = detail::part_dtype(dtype);
  if (!detail::is_float(part)) return 0;
  const DType computed_in = part == DType::kF64 ? DType::kF64 : DType::kF32;
  return 2 * detail::format_of(part).unit() + 512 * detail::format_of(computed_in).unit();
}

}  // namespace matcheck
