#pragma once

// Finds, in one pass, an element whose error the norm of a long row hides.
//
// A rounding error follows the size of what was rounded, which after cancellation is not the size
// of the result. So an element is measured against the largest value that it might have had: the
// peak of its own row or, since an outlier column may cancel just there, the peak that rows usually
// have for their norm. For that, no row counts as smaller than the usual one.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>

#include "matcheck/compare/detail/worst_row.h"
#include "matcheck/compare/options.h"
#include "matcheck/core/config.h"

namespace matcheck::detail::inline MATCHECK_MODE {

struct FarElement {
  double allowed = 0;
  /// Unset if no element is far off.
  std::optional<std::int64_t> segment = std::nullopt;
};

class FarElementSearch {
 public:
  /// `scale` is that of DifferenceRules. As with WorstRow, a second search is told the usual norm.
  FarElementSearch(DType output, std::int64_t columns, const CompareOptions& options, double scale,
                   std::optional<double> usual_norm) noexcept
      : error_per_peak_(kTolsPerPeak * default_tolerance(output) *
                        std::max(1.0, options.row_factor / CompareOptions().row_factor)),
        // Last places do not shrink below the smallest normal number.
        least_peak_(
            is_float(part_dtype(output)) ? format_of(part_dtype(output)).min_normal() * scale : 0),
        least_peak_per_norm_(
            std::min(1.0, kLeastPeakInRms / std::sqrt(static_cast<double>(columns)))),
        suspects_(usual_norm) {}

  /// `row.error` is that of the row's worst element.
  void add(const RowError& row, double peak) noexcept {
    peak = std::max(peak, least_peak_per_norm_ * row.norm);
    if (row.norm > 0) {
      peaks_per_norm_ += relative_to(peak, row.norm);
      ++rows_;
    }
    if (row.error > limit_for(peak)) suspects_.add(row);
  }

  [[nodiscard]] bool is_complete() const noexcept { return suspects_.is_complete(); }

  [[nodiscard]] FarElement finish(double usual_norm) const noexcept {
    const double peak_per_norm = peaks_per_norm_ / std::max(1.0, static_cast<double>(rows_));
    const RowError row = suspects_.under(usual_norm);
    const double allowed = limit_for(peak_per_norm * std::max(row.norm, usual_norm));
    if (row.error > allowed) return {allowed, row.segment};
    return {limit_for(peak_per_norm * usual_norm)};
  }

 private:
  /// A row's peak counts as at least two rms, so the limit is 8 or more times the standard
  /// deviation of any normal noise that `tol` admits; one element in 10^15 gets that far. Normal
  /// rows of 4,096 peak at 3.8 rms, which makes the limit 0.12 rms in bf16.
  static constexpr double kTolsPerPeak = 4;
  static constexpr double kLeastPeakInRms = 2;

  [[nodiscard]] double limit_for(double peak) const noexcept {
    return error_per_peak_ * std::max(peak, least_peak_);
  }

  double error_per_peak_;
  double least_peak_;
  double least_peak_per_norm_;
  /// Summed over the rows that are not zero.
  double peaks_per_norm_ = 0;
  std::int64_t rows_ = 0;
  /// The rows that their own peak does not excuse.
  WorstRow suspects_;
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
