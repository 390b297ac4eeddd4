#pragma once

// Runs a host backend's jobs on a quantised matrix, one decoded tile at a time.

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "matcheck/backend/detail/backend.h"
#include "matcheck/backend/detail/dequantize.h"
#include "matcheck/core/config.h"

namespace matcheck::detail::inline MATCHECK_MODE {

class QuantizedJobs {
 public:
  /// The stream must have its `tiles`.
  QuantizedJobs(Backend& backend, Stream& stream) noexcept
      : backend_(backend),
        kernels_(*backend.host_kernels()),
        stream_(stream),
        tiles_(stream.tiles) {}

  MATCHECK_RARE void project(const ProjectJob& job) const noexcept {
    std::fill_n(job.sums, job.x.rows * job.groups, 0.0);
    std::fill_n(job.norms, job.x.rows * job.groups, 0.0);
    for_each_tile(job.x, job.groups,
                  [&](const Matrix& tile, std::int64_t row, std::int64_t column) {
                    ProjectJob part = {tile, job.coefficients + column, job.groups, tiles_.sums,
                                       tiles_.norms};
                    part.columns = job.take_rows(row, tile.rows).columns;
                    part.columns.tasks = 1;
                    part.columns.lines = advanced_by_bytes(
                        part.columns.lines, column * size_bytes(backend_.sum_dtype(tile.dtype)));
                    backend_.project(part, stream_);
                    for (std::int64_t slot = 0; slot < tile.rows * job.groups; ++slot) {
                      job.sums[row * job.groups + slot] += tiles_.sums[slot];
                      // The square of a float always fits a double.
                      job.norms[row * job.groups + slot] += tiles_.norms[slot] * tiles_.norms[slot];
                    }
                  });
    std::transform(job.norms, job.norms + job.x.rows * job.groups, job.norms,
                   [](double squares) { return std::sqrt(squares); });
  }

  void magnitudes(const MagnitudeJob& job) const noexcept {
    std::fill_n(job.sums, job.x.rows, 0.0);
    std::fill_n(job.maxima, job.x.rows, 0.0);
    if (job.x.aspect == Aspect::kOffsets && !job.x.quantized().format &&
        job.x.has_contiguous_rows()) {
      // Only the largest offset is ever used, and finding it needs no more than the blocks.
      for (std::int64_t row = 0; row < job.x.rows && !stream_.is_interrupted(); ++row) {
        job.maxima[row] = largest_offset(job.x, row, kernels_);
      }
      return;
    }
    for_each_tile(job.x, 1, [&](const Matrix& tile, std::int64_t first, std::int64_t /*column*/) {
      backend_.magnitudes({tile, tiles_.sums, tiles_.norms}, stream_);
      for (std::int64_t row = 0; row < tile.rows; ++row) {
        job.sums[first + row] += tiles_.sums[row];
        job.maxima[first + row] = max_magnitude(job.maxima[first + row], tiles_.norms[row]);
      }
    });
  }

  MATCHECK_RARE void apply(const ApplyJob& job) const noexcept {
    for_each_band(job.a, [&](const Matrix& band, std::int64_t row) {
      ApplyJob part = job.with_results_from(row);
      part.a = band;
      backend_.apply(part, stream_);
    });
  }

  void recompute(const RecomputeJob& job) const noexcept {
    for_each_band(job.b.transposed(), [&](const Matrix& band, std::int64_t column) {
      kernels_.recompute(job.with_columns(band.transposed(), column));
    });
  }

  template <class T>
  void fetch(const Matrix& x, T* values) const noexcept {
    for_each_tile(x, 1, [&](const Matrix& tile, std::int64_t first_row, std::int64_t first_column) {
      for (std::int64_t row = 0; row < tile.rows; ++row) {
        T* const line = values + (first_row + row) * x.columns + first_column;
        for (std::int64_t column = 0; column < tile.columns; ++column) {
          line[column] = read_unaligned<float>(tile.at(row, column));
        }
      }
    });
  }

 private:
  /// Calls `visit(tile, row, column)`. Tiles start at multiples of `groups` columns.
  template <class Visit>
  void for_each_tile(const Matrix& x, int groups, const Visit& visit) const noexcept {
    const std::int64_t rows =
        x.has_contiguous_rows() ? TileScratch::kLines : TileScratch::rows_for(groups);
    const std::int64_t columns = TileScratch::kValues / rows;
    for (std::int64_t column = 0; column < x.columns; column += columns) {
      const Matrix strip = x.take_columns(column, std::min(columns, x.columns - column));
      for (std::int64_t row = 0; row < x.rows && !stream_.is_interrupted(); row += rows) {
        const Matrix tile = strip.take_rows(row, std::min(rows, x.rows - row));
        visit(dequantize(tile, kernels_, tiles_.values), row, column);
      }
    }
  }

  /// Calls `visit(band, row)` for bands of whole rows, each of which has k elements.
  template <class Visit>
  void for_each_band(const Matrix& x, const Visit& visit) const noexcept {
    const std::int64_t rows = std::max<std::int64_t>(TileScratch::kValues / (x.columns + 1), 1);
    for (std::int64_t row = 0; row < x.rows && !stream_.is_interrupted(); row += rows) {
      visit(dequantize(x.take_rows(row, std::min(rows, x.rows - row)), kernels_, tiles_.values),
            row);
    }
  }

  Backend& backend_;
  const HostKernels& kernels_;
  Stream& stream_;
  const TileScratch& tiles_;
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
