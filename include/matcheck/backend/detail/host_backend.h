#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string_view>

#include "matcheck/backend/detail/backend.h"
#include "matcheck/backend/detail/host_tasks.h"
#include "matcheck/backend/detail/quantized_jobs.h"
#include "matcheck/core/config.h"
#include "matcheck/core/detail/decode.h"
#include "matcheck/core/detail/encode.h"
#include "matcheck/core/detail/strict_math.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// Serial kernels for host memory. `project` and `apply` multiply the tensor by `scale` first, and
/// write sums of squares where the jobs ask for norms.
struct HostKernels {
  std::string_view (*name)();
  DType (*sum_dtype)(DType);
  int (*recompute_lanes)(const Matrix& b);
  void (*project)(const ProjectJob&, double scale);
  void (*apply)(const ApplyJob&, double scale);
  void (*recompute)(const RecomputeJob&, int lanes);
  void (*difference)(const RowDifferenceJob&);
  void (*magnitudes)(const MagnitudeJob&);
  void (*fetch)(const Matrix&, double* values);
};

/// The sums of squares that a type holds accurately, and the factors that bring any other row of
/// finite numbers there. The window leaves 2^46 above the smallest normal square of a float, so
/// elements whose squares underflow are below 2^-23 of the norm.
struct SquareRange {
  double lowest;
  double highest;
  double enlarge;
  double shrink;

  static constexpr SquareRange of(DType sum_dtype) noexcept {
    return sum_dtype == DType::kF32 ? SquareRange{0x1p-80, 0x1p120, 0x1p100, 0x1p-80}
                                    : SquareRange{0x1p-800, 0x1p1000, 0x1p900, 0x1p-900};
  }

  [[nodiscard]] double scale_for(double squares) const noexcept {
    if (!is_within(squares, highest)) return shrink;
    return squares < lowest ? enlarge : 1;
  }
};

/// What all host backends share: division into tasks, and rows whose squares leave the range. It
/// has no state, so all threads use one.
class HostBackend final : public Backend {
 public:
  constexpr explicit HostBackend(const HostKernels& kernels) noexcept : kernels_(kernels) {}

  [[nodiscard]] std::string_view name() const noexcept override { return kernels_.name(); }
  [[nodiscard]] DType sum_dtype(DType dtype) const noexcept override {
    return kernels_.sum_dtype(dtype);
  }
  [[nodiscard]] int recompute_lanes(const Matrix& b) const noexcept override {
    return kernels_.recompute_lanes(b.is_quantized() ? b.take_columns(0, 1) : b);
  }

  MATCHECK_PASSING_PATH void project(const ProjectJob& job, Stream& stream) noexcept override {
    if (job.x.is_quantized()) return QuantizedJobs(*this, stream).project(job);
    const std::int64_t groups = job.groups;
    reduce_rows(
        job.x, stream,
        [&](std::int64_t first, std::int64_t count, double scale) {
          kernels_.project({job.x.take_rows(first, count), job.coefficients, job.groups,
                            job.sums + first * groups, job.norms + first * groups},
                           scale);
        },
        [&](std::int64_t row) {
          double largest = 0;
          for (std::int64_t g = 0; g < groups; ++g) {
            largest = max_magnitude(largest, job.norms[row * groups + g]);
          }
          return largest;
        },
        [&](std::int64_t first, std::int64_t count, double unscale) {
          unscale_sums(job.sums + first * groups, count * groups, unscale);
          unscale_squares(job.norms + first * groups, count * groups, unscale);
        });
  }

  MATCHECK_PASSING_PATH void apply(const ApplyJob& job, Stream& stream) noexcept override {
    if (job.a.is_quantized()) return QuantizedJobs(*this, stream).apply(job);
    const std::int64_t groups = job.table.groups;
    reduce_rows(
        job.a, stream,
        [&](std::int64_t first, std::int64_t count, double scale) {
          kernels_.apply({job.a.take_rows(first, count), job.table, job.sums + first * groups,
                          job.term_norms + first, job.row_norms + first},
                         scale);
        },
        [&](std::int64_t row) { return job.row_norms[row]; },
        [&](std::int64_t first, std::int64_t count, double unscale) {
          unscale_sums(job.sums + first * groups, count * groups, unscale);
          unscale_squares(job.term_norms + first, count, unscale);
          unscale_squares(job.row_norms + first, count, unscale);
        });
  }

  void recompute(const RecomputeJob& job, Stream& stream) noexcept override {
    const int lanes = recompute_lanes(job.b);
    if (job.b.is_quantized()) {
      return QuantizedJobs(*this, stream).recompute(job, [&](const RecomputeJob& part) {
        kernels_.recompute(part, lanes);
      });
    }
    const std::int64_t task_columns = job.b.has_contiguous_rows() ? 1024 : 64;
    in_tasks(job.b.columns, task_columns, stream.parallel_for,
             [&](std::int64_t first, std::int64_t count) {
               kernels_.recompute(
                   {job.a, job.a_rows, job.b.take_columns(first, count), job.result_stride,
                    job.sums + first, job.term_sums + first, job.partial_sums + first},
                   lanes);
             });
  }

  void difference(const DifferenceJob& job, Stream& stream) noexcept override {
    run_difference(job, kernels_.difference, stream.parallel_for);
  }

  void magnitudes(const MagnitudeJob& job, Stream& stream) noexcept override {
    if (job.x.is_quantized()) return QuantizedJobs(*this, stream).magnitudes(job);
    in_tasks(job.x.rows, rows_per_task(job.x), stream.parallel_for,
             [&](std::int64_t first, std::int64_t count) {
               kernels_.magnitudes(
                   {job.x.take_rows(first, count), job.sums + first, job.maxima + first});
             });
  }

  void add_to_total(const Matrix& x, Stream& stream) noexcept override {
    split_long_rows(x, [&](const Matrix& piece) {
      stream.total += run_absolute_sum(piece, kernels_.magnitudes, stream.parallel_for);
    });
  }

  void fetch_total(double* total, Stream& stream) noexcept override { *total = stream.total; }

  void store_total(const Matrix& result, Stream& stream) noexcept override {
    encode(result.dtype, stream.total, const_cast<std::byte*>(result.at(0, 0)));
  }

  void fetch(const Matrix& x, double* values, Stream& stream) noexcept override {
    if (x.is_quantized()) return QuantizedJobs(*this, stream).fetch(x, values);
    kernels_.fetch(x, values);
  }

  void fetch_bytes(const Matrix& x, std::byte* bytes, Stream& stream) noexcept override {
    if (x.is_quantized()) {
      return QuantizedJobs(*this, stream).fetch(x, reinterpret_cast<float*>(bytes));
    }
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

  /// Runs `reduce` on every row, and again with a scale on each run of rows out of range.
  template <class Reduce, class Squares, class Unscale>
  void reduce_rows(const Matrix& x, Stream& stream, const Reduce& reduce, const Squares& squares,
                   const Unscale& unscale) const noexcept {
    const SquareRange range = SquareRange::of(sum_dtype(x.dtype));
    in_tasks(x.rows, rows_per_task(x), stream.parallel_for,
             [&](std::int64_t first, std::int64_t count) {
               reduce(first, count, 1.0);
               for (std::int64_t row = first, end = first; row < first + count; row = end) {
                 const double scale = range.scale_for(squares(end++));
                 while (end < first + count && range.scale_for(squares(end)) == scale) ++end;
                 if (scale != 1) reduce(row, end - row, scale);
                 unscale(row, end - row, opaque(1 / scale));
               }
             });
  }

  static void unscale_sums(double* sums, std::int64_t count, double unscale) noexcept {
    if (unscale == 1) return;
    for (std::int64_t index = 0; index < count; ++index) sums[index] *= unscale;
  }

  static void unscale_squares(double* squares, std::int64_t count, double unscale) noexcept {
    for (std::int64_t index = 0; index < count; ++index) {
      squares[index] = std::sqrt(squares[index]) * unscale;
    }
  }

  HostKernels kernels_;
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
