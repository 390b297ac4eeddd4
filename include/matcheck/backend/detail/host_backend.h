#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <numeric>
#include <string_view>

#include "matcheck/backend/detail/backend.h"
#include "matcheck/backend/detail/host_tasks.h"
#include "matcheck/backend/detail/square_range.h"
#include "matcheck/backend/detail/tiled_jobs.h"
#include "matcheck/core/config.h"
#include "matcheck/core/detail/decode.h"
#include "matcheck/core/detail/encode.h"
#include "matcheck/core/detail/strict_math.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// What all host backends share: division into tasks, and rows whose squares leave the range. It
/// has no state, so all threads use one.
class HostBackend final : public Backend {
 public:
  constexpr explicit HostBackend(const HostKernels& kernels) noexcept : kernels_(kernels) {}

  [[nodiscard]] std::string_view name() const noexcept override { return kernels_.name(); }
  [[nodiscard]] DType sum_dtype(DType dtype) const noexcept override {
    return kernels_.sums_in_f64 ? DType::kF64 : narrowest_sum_dtype(dtype);
  }
  [[nodiscard]] const HostKernels* host_kernels() const noexcept override { return &kernels_; }

  MATCHECK_PASSING_PATH void project(const ProjectJob& job, Stream& stream) noexcept override {
    if (is_one_task(job.batch, job.x)) [[likely]]
      return project_rows(job);
    for_each_matrix(job, job.x, stream,
                    [&](const ProjectJob& one, Stream& own) { project_one(one, own); });
  }

  MATCHECK_PASSING_PATH void apply(const ApplyJob& job, Stream& stream) noexcept override {
    if (is_one_task(job.batch, job.a)) [[likely]]
      return apply_rows(job);
    for_each_matrix(job, job.a, stream,
                    [&](const ApplyJob& one, Stream& own) { apply_one(one, own); });
  }

  void recompute(const RecomputeJob& job, Stream& stream) noexcept override {
    if (!job.b.is_in_memory()) return TiledJobs(*this, stream).recompute(job);
    // A few rows wait for memory, so they read B in long runs. Many need their sums in the cache.
    const std::int64_t wanted = job.b.has_contiguous_rows() && job.a_rows < 8 ? 960 : 96;
    // An interruption waits for a task, which this many terms keep under a tenth of a second.
    constexpr std::int64_t kMostTerms = 1 << 27;
    const std::int64_t task_columns =
        std::clamp<std::int64_t>(kMostTerms / (job.a_rows * job.b.rows + 1), 1, wanted);
    in_tasks(job.b.columns, task_columns, stream, [&](std::int64_t first, std::int64_t count) {
      kernels_.recompute(job.with_columns(job.b.take_columns(first, count), first));
    });
  }

  void difference(const DifferenceJob& job, Stream& stream) noexcept override {
    run_difference(job, kernels_.difference, stream);
  }

  void magnitudes(const MagnitudeJob& job, Stream& stream) noexcept override {
    if (!job.x.is_in_memory()) return TiledJobs(*this, stream).magnitudes(job);
    in_tasks(job.x.rows, rows_per_task(job.x), stream, [&](std::int64_t first, std::int64_t count) {
      kernels_.magnitudes({job.x.take_rows(first, count), job.sums + first, job.maxima + first});
    });
  }

  void add_to_total(const Matrix& x, Stream& stream) noexcept override {
    split_long_rows(x, [&](const Matrix& piece) {
      stream.total += run_absolute_sum(piece, kernels_.magnitudes, stream);
    });
  }

  void fetch_total(double* total, Stream& stream) noexcept override { *total = stream.total; }

  void store_total(const Matrix& result, Stream& stream) noexcept override {
    encode(result.dtype, stream.total, const_cast<std::byte*>(result.at(0, 0)));
  }

  void fetch(const Matrix& x, double* values, Stream& stream) noexcept override {
    if (!x.is_in_memory()) return TiledJobs(*this, stream).fetch(x, values);
    kernels_.fetch(x, values);
  }

  void fetch_bytes(const Matrix& x, std::byte* bytes, Stream& stream) noexcept override {
    if (!x.is_in_memory()) return TiledJobs(*this, stream).fetch_bytes(x, bytes);
    switch (size_bytes(x.dtype)) {
      case 1:
        return copy_elements<1>(x, bytes);
      case 2:
        return copy_elements<2>(x, bytes);
      case 4:
        return copy_elements<4>(x, bytes);
      case 8:
        return copy_elements<8>(x, bytes);
      default:
        return copy_elements<16>(x, bytes);
    }
  }

  [[nodiscard]] bool finish(Stream& /*stream*/) noexcept override { return true; }

 private:
  template <std::size_t kItemBytes>
  static void copy_elements(const Matrix& x, std::byte* bytes) noexcept {
    // Wide matrices of few rows are what gets fetched, so this order reads each line once.
    for (std::int64_t column = 0; column < x.columns; ++column) {
      for (std::int64_t row = 0; row < x.rows; ++row) {
        std::memcpy(bytes + (row * x.columns + column) * std::int64_t{kItemBytes},
                    x.at(row, column), kItemBytes);
      }
    }
  }

  static bool is_one_task(const Batch& batch, const Matrix& x) noexcept {
    return batch.count == 1 && x.is_in_memory() && (x.rows == 1 || x.rows <= rows_per_task(x));
  }

  void project_one(const ProjectJob& job, Stream& stream) noexcept {
    if (!job.x.is_in_memory()) return TiledJobs(*this, stream).project(job);
    const std::int64_t at_once = rows_per_task(job.x);
    if (job.x.rows <= at_once) return project_rows(job);
    // Each task has column sums of its own, so with those there are few tasks, and long.
    const bool sums_columns = job.columns.lines != nullptr;
    const std::int64_t per_task =
        sums_columns ? round_up(ceil_div(job.x.rows, job.columns.tasks), at_once) : at_once;
    in_tasks(job.x.rows, per_task, stream, [&](std::int64_t first, std::int64_t count) {
      for (std::int64_t done = 0; done < count && !stream.is_interrupted(); done += at_once) {
        ProjectJob part = job.take_rows(first + done, std::min(at_once, count - done));
        part.columns.lines = advanced_by_bytes(
            job.columns.lines, first / per_task * ColumnSums::kLines * job.columns.line_bytes);
        project_rows(part);
      }
    });
  }

  void apply_one(const ApplyJob& job, Stream& stream) noexcept {
    if (!job.a.is_in_memory()) return TiledJobs(*this, stream).apply(job);
    const std::int64_t per_task = rows_per_task(job.a);
    if (job.a.rows <= per_task) return apply_rows(job);
    in_tasks(job.a.rows, per_task, stream, [&](std::int64_t first, std::int64_t count) {
      apply_rows(job.take_rows(first, count));
    });
  }

  /// Takes the roots of the squares, up to the first row that is out of range.
  void project_rows(const ProjectJob& job) const noexcept {
    kernels_.project(job, 1);
    for (std::int64_t row = 0; row < job.x.rows; ++row) {
      if (scale_for(job, row) != 1) [[unlikely]]
        return project_scaled(job.take_rows(row, job.x.rows - row));
      take_roots(job.norms + row * job.groups, job.groups);
    }
  }

  MATCHECK_RARE void project_scaled(ProjectJob job) const noexcept {
    job.columns = {};
    for_each_scale(job, job.x.rows, [&](const ProjectJob& run, double scale) {
      if (scale != 1) kernels_.project(run, scale);
      take_roots(run.norms, run.x.rows * run.groups);
      if (scale != 1) unscale({run.sums, run.norms}, run.x.rows * run.groups, scale);
    });
  }

  void apply_rows(const ApplyJob& job) const noexcept {
    kernels_.apply(job, 1);
    for (std::int64_t row = 0; row < job.a.rows; ++row) {
      if (scale_for(job, row) != 1) [[unlikely]]
        return apply_scaled(job.take_rows(row, job.a.rows - row));
      job.term_norms[row] = std::sqrt(job.term_norms[row]);
      job.row_norms[row] = std::sqrt(job.row_norms[row]);
    }
  }

  MATCHECK_RARE void apply_scaled(const ApplyJob& job) const noexcept {
    for_each_scale(job, job.a.rows, [&](const ApplyJob& run, double scale) {
      if (scale != 1) kernels_.apply(run, scale);
      take_roots(run.term_norms, run.a.rows);
      take_roots(run.row_norms, run.a.rows);
      if (scale == 1) return;
      unscale({run.sums}, run.a.rows * run.table.groups, scale);
      unscale({run.term_norms, run.row_norms}, run.a.rows, scale);
    });
  }

  [[nodiscard]] double scale_for(const ProjectJob& job, std::int64_t row) const noexcept {
    const double* const squares = job.norms + row * job.groups;
    return SquareRange::of(sum_dtype(job.x.dtype))
        .scale_for(std::reduce(squares, squares + job.groups));
  }
  [[nodiscard]] double scale_for(const ApplyJob& job, std::int64_t row) const noexcept {
    return SquareRange::of(sum_dtype(job.a.dtype)).scale_for(job.row_norms[row]);
  }

  /// Calls `visit(run, scale)` for each run of rows that one scale brings into range.
  template <class Job, class Visit>
  void for_each_scale(const Job& job, std::int64_t rows, const Visit& visit) const noexcept {
    for (std::int64_t row = 0, end = 0; row < rows; row = end) {
      const double scale = scale_for(job, end++);
      while (end < rows && scale_for(job, end) == scale) ++end;
      visit(job.take_rows(row, end - row), scale);
    }
  }

  static void take_roots(double* squares, std::int64_t count) noexcept {
    std::transform(squares, squares + count, squares, [](double x) { return std::sqrt(x); });
  }

  static void unscale(std::initializer_list<double*> arrays, std::int64_t count,
                      double scale) noexcept {
    const double inverse = opaque(1 / scale);
    for (double* const values : arrays) {
      for (std::int64_t index = 0; index < count; ++index) values[index] *= inverse;
    }
  }

  HostKernels kernels_;
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
