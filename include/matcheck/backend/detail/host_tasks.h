#pragma once

// How host jobs are divided among borrowed threads. Tasks depend on the shape alone, which keeps
// results independent of the thread count.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <numeric>

#include "matcheck/backend/detail/backend.h"
#include "matcheck/backend/detail/split_rows.h"
#include "matcheck/core/config.h"
#include "matcheck/core/detail/float_environment.h"
#include "matcheck/core/detail/strict_math.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// The most rows that a kernel is given at once. Column-major data is read in runs this long;
/// shorter ones defeat the hardware prefetcher.
inline constexpr std::int64_t kMaxKernelRows = 1024;

/// Differences do so little with each element that they need longer runs still.
inline constexpr std::int64_t kMaxDifferenceRows = 4096;

/// With tasks of this size a pool's overhead vanishes, and a second pass hits the cache.
inline constexpr std::int64_t kTaskElements = 1 << 18;

inline std::int64_t rows_per_task(const Matrix& x) noexcept {
  if (x.has_contiguous_columns()) return kMaxKernelRows;
  return std::min(round_up(kTaskElements / (x.columns + 1) + 1, 16), kMaxKernelRows);
}

/// Calls `body(first, count)` on ranges that cover [0, total), unless the stream is interrupted.
template <class Body>
void in_tasks(std::int64_t total, std::int64_t per_task, const Stream& stream,
              const Body& body) noexcept {
  if (total <= per_task) return stream.is_interrupted() ? void() : body(0, total);
  const auto task = [&](std::int64_t index) {
    if (stream.is_interrupted()) return;
    const DefaultFloatEnvironment environment;  // A borrowed thread has modes of its own.
    body(index * per_task, std::min(per_task, total - index * per_task));
  };
  stream.parallel_for(ceil_div(total, per_task), Task(&task));
}

/// Calls `run(one, stream)` for each matrix of a job's batch. Small ones share a task.
template <class Job, class Run>
MATCHECK_RARE void for_each_matrix(const Job& job, const Matrix& x, Stream& stream,
                                   const Run& run) noexcept {
  const std::int64_t per_task = x.is_in_memory() ? kTaskElements / (x.rows * x.columns + 1) : 0;
  in_tasks(job.batch.count, per_task > 0 ? per_task : job.batch.count, stream,
           [&](std::int64_t first, std::int64_t count) {
             Stream serial = {.progress = stream.progress};
             for (std::int64_t index = first; index < first + count; ++index) {
               run(job.take_matrix(index), per_task > 0 ? serial : stream);
             }
           });
}

inline void run_difference(const DifferenceJob& job, void (*kernel)(const RowDifferenceJob&),
                           const Stream& stream) noexcept {
  for_each_row_job(job, [&](const RowDifferenceJob& all) {
    const bool by_column = all.output.has_contiguous_columns();
    in_tasks(all.output.rows, by_column ? kMaxDifferenceRows : rows_per_task(all.output), stream,
             [&](std::int64_t first, std::int64_t count) { kernel(all.take_rows(first, count)); });
  });
}

/// The sum of |x|, from a kernel that sums rows.
inline double run_absolute_sum(const Matrix& x, void (*kernel)(const MagnitudeJob&),
                               const Stream& stream) noexcept {
  // The tasks' sums lie on the stack, so their number is capped.
  constexpr std::int64_t kMaxTasks = 256;
  constexpr std::int64_t kRowsAtOnce = 64;
  const std::int64_t per_task = std::max(rows_per_task(x), ceil_div(x.rows, kMaxTasks));
  std::array<double, kMaxTasks> parts;
  std::fill_n(parts.begin(), ceil_div(x.rows, per_task), 0.0);
  in_tasks(x.rows, per_task, stream, [&](std::int64_t first, std::int64_t count) {
    std::array<double, kRowsAtOnce> sums;
    std::array<double, kRowsAtOnce> maxima;
    double part = 0;
    for (std::int64_t done = 0; done < count && !stream.is_interrupted(); done += kRowsAtOnce) {
      const std::int64_t rows = std::min(kRowsAtOnce, count - done);
      kernel({x.take_rows(first + done, rows), sums.data(), maxima.data()});
      part += std::accumulate(sums.begin(), sums.begin() + rows, 0.0);
    }
    parts[static_cast<std::size_t>(first / per_task)] = part;
  });
  return std::accumulate(parts.begin(), parts.begin() + ceil_div(x.rows, per_task), 0.0);
}

}  // namespace matcheck::detail::inline MATCHECK_MODE
