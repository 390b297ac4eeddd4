#pragma once

// A device returns plain sums and sums of squares, a line of them for each quantity. These
// functions turn one row's values into the results that its job promises. They return false if the
// host must compute the row again, because its squares overflowed or underflowed on the device, or
// because the device's rounding may have changed a count.

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "device/runtime.h"
#include "matcheck/backend/detail/host_backend.h"

namespace matcheck::detail {

/// One row's results, in the host copy of a computation's lines.
class RowResults {
 public:
  RowResults(const Matrix& lines, std::int64_t row) noexcept : lines_(lines), row_(row) {}

  double operator[](std::int64_t line) const noexcept {
    const std::byte* const address = lines_.at(line, row_);
    return lines_.dtype == DType::kF64 ? decode<DType::kF64>(address)
                                       : decode<DType::kF32>(address);
  }
  [[nodiscard]] bool is_in_range(double squares) const noexcept {
    return SquareRange::of(lines_.dtype).scale_for(squares) == 1;
  }

 private:
  const Matrix& lines_;
  std::int64_t row_;
};

/// `size` is the row's sum of absolute values. Where the squares are out of range, it tells a row
/// of zeros and a row with a NaN or an infinity, which need no second look, from one of finite
/// numbers.
inline bool read_projection(const RowResults& row, int groups, double* sums,
                            double* norms) noexcept {
  const ProjectLines layout(groups);
  double size = 0;
  for (std::int64_t band = 0; band < layout.bands; ++band) size += row[layout.sizes + band];
  double largest_sum = 0;
  double largest_squares = 0;
  for (int g = 0; g < groups; ++g) {
    sums[g] = row[g];
    norms[g] = std::sqrt(row[layout.squares + g]);
    largest_sum = max_magnitude(largest_sum, sums[g]);
    largest_squares = max_magnitude(largest_squares, row[layout.squares + g]);
  }
  if (row.is_in_range(largest_squares) || (size == 0 && largest_sum == 0)) return true;
  // The row holds a NaN or an infinity, so it will not clear whatever its other norms are.
  return !is_finite(size);
}

/// Rows of zeros and rows with a NaN or an infinity are measured, though out of range.
inline bool read_application(const RowResults& row, int groups, double* sums, double& term_norm,
                             double& row_norm) noexcept {
  double largest_sum = 0;
  for (int g = 0; g < groups; ++g) largest_sum = max_magnitude(largest_sum, sums[g] = row[g]);
  const double terms = row[groups + kTermSquares];
  const double squares = row[groups + kRowSquares];
  const double size = row[groups + kRowSize];
  term_norm = std::sqrt(terms);
  row_norm = std::sqrt(squares);
  if (!is_finite(size) || (size == 0 && largest_sum == 0)) return true;
  return row.is_in_range(squares) &&
         (row.is_in_range(terms) || is_nan(terms) || (terms == 0 && largest_sum == 0));
}

/// A device counts the elements outside a slightly narrower and a slightly wider tolerance. Only
/// if the counts agree can its own rounding have made no difference.
inline bool read_difference(const RowResults& row, const DifferenceRules& rules,
                            Difference& result) noexcept {
  const bool is_zero = row[kPeak] == 0 && row[kReferenceSquares] == 0;
  const bool are_equal =
      row[kLargestError] == 0 && row[kErrorSquares] == 0 && row[kMaybeOutside] == row[kNonFinite];
  const auto count = [&](DifferenceLine line) {
    return is_within(row[line], 0x1p53) ? static_cast<std::int64_t>(row[line]) : 0;
  };
  if (!(is_zero || row.is_in_range(row[kReferenceSquares])) ||
      !(are_equal || row.is_in_range(row[kErrorSquares])) ||
      (rules.has_tolerance() && row[kMaybeOutside] != row[kSurelyOutside])) {
    result = {.norm = kUnmeasured, .outside = count(kNonFinite), .non_finite = count(kNonFinite)};
    return false;
  }
  result = {std::sqrt(row[kErrorSquares]),
            std::sqrt(row[kReferenceSquares]),
            row[kLargestError],
            row[rules.has_tolerance() ? kLargestOutside : kLargestError],
            count(kMaybeOutside),
            count(kNonFinite),
            row[kPeak],
            {row[kBiasPlaces], row[kBiasCount]}};
  return true;
}

}  // namespace matcheck::detail
