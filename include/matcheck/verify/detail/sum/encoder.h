#pragma once

// Derives the checksums of a matrix B from its elements.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <numeric>
#include <optional>
#include <span>

#include "matcheck/backend/detail/host_backend.h"
#include "matcheck/backend/detail/queue.h"
#include "matcheck/core/config.h"
#include "matcheck/core/detail/strict_math.h"
#include "matcheck/verify/detail/lower/problem.h"
#include "matcheck/verify/detail/sum/coefficients.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// Writes the largest offset of each row; `spare` is as long. Quantised tensors are read on the
/// host, where no job needs waiting for.
MATCHECK_RARE inline void find_offsets(Queue& queue, const Matrix& x, double* offsets,
                                       double* spare) noexcept {
  if (has_offsets(x)) return queue.magnitudes({x.showing(Aspect::kOffsets), spare, offsets});
  std::fill_n(offsets, x.rows, 0.0);
}

/// A row of the bias, whose huge entries are damped like huge columns.
struct BiasHint {
  Matrix row;
  /// Puts an entry in the units of a column norm of B.
  double factor;
  /// An entry at or below this is a mask, and is left out of the sums instead.
  double mask_ceiling;
};

/// The checksums of one B while it is encoded and used, with what its columns gave on the way.
struct Encoding : Checksums {
  Encoding() noexcept = default;
  Encoding(Arena& arena, const Checksums& checksums, bool has_factors) noexcept
      : Checksums(checksums) {
    const std::int64_t k = table.depth;
    const std::int64_t n = coefficients.columns;
    // Memory feeds about this many threads, and each needs lines of its own.
    constexpr std::int64_t kMostTasks = 8;
    columns.line_bytes = round_up(n, Matrix::kLinePadding) * size_bytes(DType::kF64);
    columns.tasks = std::clamp<std::int64_t>(k * n / kTaskElements, 1, kMostTasks);
    columns.lines = arena.take<std::byte>(columns.tasks * ColumnSums::kLines, columns.line_bytes);
    columns.factor_stride = round_up(k, Matrix::kLinePadding);
    if (has_factors)
      columns.factors = factors =
          arena.take<float>(ColumnSums::kFactorLines, columns.factor_stride);
  }

  /// After encoding, line 0 of `columns` holds their norms, and each other line a row of A * B.
  [[nodiscard]] const double* line(int index) const noexcept { return columns.line<double>(index); }

  ColumnSums columns;
  /// The rows of A whose products are summed beside the checksums, and their values.
  std::array<std::int64_t, ColumnSums::kFactorLines> factor_rows = {};
  float* factors = nullptr;
};

/// Methods return false if the queue failed.
class Encoder {
 public:
  /// For `count` matrices at once.
  struct Scratch {
    Scratch() noexcept = default;
    Scratch(Arena& arena, std::int64_t k, std::int64_t n, int groups,
            std::int64_t count = 1) noexcept
        : sums(arena.take<double>(count * k, groups)),
          norms(arena.take<double>(count * k, groups)),
          sizes(arena.take<double>(n)),
          spare(arena.take<double>(n)),
          ones(arena.take<float>(round_up(k, kCoefficientPadding))) {}

    double* sums = nullptr;
    double* norms = nullptr;
    double* sizes = nullptr;
    double* spare = nullptr;
    float* ones = nullptr;
  };

  Encoder(Queue& queue, const Scratch& scratch) noexcept : queue_(queue), scratch_(scratch) {}

  /// Encodes a batch of matrices in one pass, and reads one again only if it has outlier columns.
  /// `hint_for(index, hint)` may set the hint of each, and returns false if the queue failed.
  template <class HintFor>
  [[nodiscard]] bool encode(const Matrix& b, const Batch& batch, Encoding* encodings,
                            const HintFor& hint_for) noexcept {
    const bool sums_columns = queue_.backend().host_kernels() != nullptr && !is_integer(b.dtype);
    for (Encoding& encoding : std::span(encodings, static_cast<std::size_t>(batch.count))) {
      // Undamped coefficients are the same for every matrix, so those of the last one may stay.
      if (encoding.coefficients.smallest < 1) choose_coefficients(encoding.coefficients, b, {});
      const ColumnSums& columns = encoding.columns;
      std::memset(
          columns.lines, 0,
          static_cast<std::size_t>(columns.tasks * ColumnSums::kLines * columns.line_bytes));
    }
    ProjectJob job = projection(b, encodings->coefficients);
    job.batch = batch;
    if (sums_columns) job.columns = encodings->columns;
    queue_.project(job);
    if (!queue_.finish()) return false;

    for (std::int64_t index = 0; index < batch.count; ++index) {
      ProjectJob one = job.take_matrix(index);
      one.columns = {};
      Encoding& encoding = encodings[index];
      std::optional<BiasHint> hint;
      if (!is_integer(b.dtype) && !(measure_columns(one.x, encoding) && hint_for(index, hint) &&
                                    damp_outliers(one, hint, encoding))) {
        return false;
      }
      measure_offsets(one.x, encoding.coefficients);
      store_table(one, encoding);
    }
    return true;
  }

  /// The job that gives the sums and norms of a table, in the scratch memory.
  [[nodiscard]] ProjectJob projection(const Matrix& b,
                                      const Coefficients& coefficients) const noexcept {
    return {b, coefficients.values, coefficients.options.groups, scratch_.sums, scratch_.norms};
  }

  /// Makes the table from a finished projection.
  static void store_table(const ProjectJob& job, Checksums& checksums) noexcept {
    measure_table(job, checksums.coefficients);
    const ChecksumTable& table = checksums.table;
    const double scale = checksums.coefficients.table_scale;
    return table.dtype == DType::kF64 ? write_table_as<double>(job, scale, table)
                                      : write_table_as<float>(job, scale, table);
  }

 private:
  /// Leaves the doubles that `Encoding::line` promises.
  [[nodiscard]] bool measure_columns(const Matrix& b, Encoding& encoding) noexcept {
    const ColumnSums& columns = encoding.columns;
    const DType dtype = queue_.backend().sum_dtype(b.dtype);
    for (int line = 0; line < (columns.factors == nullptr ? 1 : ColumnSums::kLines); ++line) {
      dtype == DType::kF64 ? join_tasks<double>(columns, line, b.columns)
                           : join_tasks<float>(columns, line, b.columns);
    }
    auto* const norms = columns.line<double>(0);
    const double squares = largest_of(norms, b.columns);
    if (SquareRange::of(dtype).scale_for(squares) == 1) {
      std::transform(norms, norms + b.columns, norms, [](double x) { return std::sqrt(x); });
    } else {
      // A device has summed nothing, or the squares are out of range.
      std::fill_n(scratch_.ones, round_up(b.rows, kCoefficientPadding), 1.0F);
      queue_.project({b.transposed(), scratch_.ones, 1, scratch_.spare, norms});
      if (!queue_.finish()) return false;
    }
    encoding.coefficients.column_norm = largest_of(norms, b.columns);
    return true;
  }

  template <class T>
  void join_tasks(const ColumnSums& columns, int line, std::int64_t n) const noexcept {
    std::copy_n(columns.line<T>(line), n, scratch_.spare);
    for (std::int64_t task = 1; task < columns.tasks; ++task) {
      const T* const part = columns.line<T>(task * ColumnSums::kLines + line);
      for (std::int64_t column = 0; column < n; ++column)
        scratch_.spare[column] += static_cast<double>(part[column]);
    }
    std::memcpy(columns.line<std::byte>(line), scratch_.spare,
                static_cast<std::size_t>(n) * sizeof(double));
  }

  static double largest_of(const double* values, std::int64_t count) noexcept {
    return std::accumulate(values, values + count, 0.0, max_magnitude);
  }

  /// Repeats the job with other coefficients, if some column needs them.
  [[nodiscard]] bool damp_outliers(const ProjectJob& job, const std::optional<BiasHint>& hint,
                                   Encoding& encoding) noexcept {
    if (encoding.coefficients.options.probe != Probe::kRandom || job.x.rows == 0) return true;
    const double* sizes = encoding.line(0);
    if (hint) {
      queue_.fetch(hint->row, scratch_.sizes);
      if (!queue_.finish()) return false;
      std::transform(sizes, sizes + job.x.columns, scratch_.sizes, scratch_.sizes,
                     [&](double norm, double bias) {
                       return size_with_bias(norm, bias, hint->factor, hint->mask_ceiling);
                     });
      sizes = scratch_.sizes;
    }
    const Damping damping(sizes, scratch_.spare, job.x.columns);
    if (!damping.has_outliers()) return true;
    choose_coefficients(encoding.coefficients, job.x, damping);
    queue_.project(job);
    return queue_.finish();
  }

  void measure_offsets(const Matrix& b, Coefficients& coefficients) noexcept {
    if (!has_offsets(b)) return;
    find_offsets(queue_, b.transposed(), scratch_.sizes, scratch_.spare);
    coefficients.largest_offset = largest_of(scratch_.sizes, b.columns);
    coefficients.offset_norm = 0;
    for (int g = 0; g < coefficients.used_groups(); ++g) {
      double squares = 0;  // Those of floats fit a double.
      for (std::int64_t column = g; column < b.columns; column += coefficients.options.groups) {
        const double offset =
            static_cast<double>(coefficients.values[column]) * scratch_.sizes[column];
        squares += offset * offset;
      }
      coefficients.offset_norm = max_magnitude(coefficients.offset_norm, std::sqrt(squares));
    }
  }

  static void measure_table(const ProjectJob& job, Coefficients& coefficients) noexcept {
    RunningNorm norms;
    RunningNorm sums;
    for (std::int64_t k = 0; k < job.x.rows; ++k) {
      norms.add(largest_of(job.norms + k * job.groups, job.groups));
      if (coefficients.bits > 0) sums.add(largest_of(job.sums + k * job.groups, job.groups));
    }
    // The clamp keeps both the scale and its inverse normal numbers.
    coefficients.table_scale = power_of_two(
        norms.largest() > 0 ? std::clamp(std::ilogb(norms.largest()), -1022, 1022) : 0);
    coefficients.table_norm = norms.rms();
    coefficients.checksum_norm = sums.rms();
  }

  template <class Stored>
  static void write_table_as(const ProjectJob& job, double scale,
                             const ChecksumTable& table) noexcept {
    const double inverse_scale = opaque(1 / scale);
    auto* const values = static_cast<Stored*>(table.values);
    std::memset(values, 0, static_cast<std::size_t>(table.bytes()));
    for (std::int64_t k = 0; k < table.depth; ++k) {
      const auto norm =
          static_cast<Stored>(largest_of(job.norms + k * job.groups, job.groups) * inverse_scale);
      for (int first = 0; first < job.groups; first += ChecksumTable::kBandGroups) {
        Stored* const lines = values + table.sum_position(first, k);
        for (int line = 0; line < table.band_groups(); ++line) {
          lines[line * ChecksumTable::kBlockDepth] =
              static_cast<Stored>(job.sums[k * job.groups + first + line] * inverse_scale);
        }
        lines[-ChecksumTable::kBlockDepth] = norm;
      }
    }
  }

  Queue& queue_;
  const Scratch& scratch_;
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
