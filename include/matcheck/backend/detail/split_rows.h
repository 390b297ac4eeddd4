#pragma once

// Cuts jobs on long rows into matrices of many short ones, which threads and devices can share.

#include <algorithm>
#include <cstdint>

#include "matcheck/backend/detail/jobs.h"

namespace matcheck::detail {

/// Calls `run(part)` with RowDifferenceJobs that cover the job.
template <class Run>
void for_each_row_job(const DifferenceJob& job, const Run& run) noexcept {
  const std::int64_t columns = job.output.columns;
  const std::int64_t segments = job.segments();
  // Whichever of the rows and the segments are more numerous become the kernel's rows.
  const bool folds_rows = job.output.rows < segments && !job.output.has_contiguous_columns();
  const std::int64_t folded = folds_rows ? columns / job.segment_columns : 0;
  for (std::int64_t row = 0; folded > 0 && row < job.output.rows; ++row) {
    run(RowDifferenceJob{job.output.fold_row(row, job.segment_columns),
                         job.reference.fold_row(row, job.segment_columns), job.rules,
                         job.results + row * segments, 1});
  }
  for (std::int64_t segment = folded; segment < segments; ++segment) {
    const std::int64_t first = segment * job.segment_columns;
    const std::int64_t count = std::min(job.segment_columns, columns - first);
    run(RowDifferenceJob{job.output.take_columns(first, count),
                         job.reference.take_columns(first, count), job.rules, job.results + segment,
                         segments});
  }
}

/// Calls `run(piece)` with matrices that hold each element of `x` once.
template <class Run>
void split_long_rows(const Matrix& x, const Run& run) noexcept {
  constexpr std::int64_t kFewRows = 64;
  constexpr std::int64_t kFoldedColumns = 16384;
  if (x.rows >= kFewRows || x.columns < 4 * kFoldedColumns) return run(x);
  for (std::int64_t row = 0; row < x.rows; ++row) run(x.fold_row(row, kFoldedColumns));
  const std::int64_t rest = x.columns % kFoldedColumns;
  if (rest > 0) run(x.take_columns(x.columns - rest, rest));
}

}  // namespace matcheck::detail
