#pragma once

// Runs a host backend's jobs on a matrix that is not in memory, one decoded or gathered tile at a
// time.

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>

#include "matcheck/backend/detail/backend.h"
#include "matcheck/backend/detail/complex_parts.h"
#include "matcheck/backend/detail/dequantize.h"
#include "matcheck/backend/detail/host_tasks.h"
#include "matcheck/backend/detail/patch_phases.h"
#include "matcheck/backend/detail/patch_surroundings.h"
#include "matcheck/backend/detail/square_range.h"
#include "matcheck/core/config.h"

namespace matcheck::detail::inline MATCHECK_MODE {

class TiledJobs {
 public:
  /// The stream must have its `tiles`.
  TiledJobs(Backend& backend, Stream& stream) noexcept
      : backend_(backend),
        kernels_(*backend.host_kernels()),
        stream_(stream),
        tiles_(stream.tiles) {}

  MATCHECK_RARE void project(const ProjectJob& job) const noexcept {
    std::fill_n(job.sums, job.x.rows * job.groups, 0.0);
    std::fill_n(job.norms, job.x.rows * job.groups, 0.0);
    if (job.x.has_contiguous_rows()) {
      project_along_rows(job);
    } else {
      for (std::int64_t row = 0; row < job.x.rows; row += kMaxKernelRows) {
        const ProjectJob band = job.take_rows(row, std::min(kMaxKernelRows, job.x.rows - row));
        for (int g = 0; g < job.groups && g < job.x.columns; ++g) project_group(band, g);
      }
    }
    if (job.x.dtype == DType::kF64) return;
    std::transform(job.norms, job.norms + job.x.rows * job.groups, job.norms,
                   [](double squares) { return std::sqrt(squares); });
  }

  void magnitudes(const MagnitudeJob& job) const noexcept {
    std::fill_n(job.sums, job.x.rows, 0.0);
    std::fill_n(job.maxima, job.x.rows, 0.0);
    if (job.x.aspect == Aspect::kOffsets && job.x.source == Source::kPatches)
      return find_largest_nearby(job.x, kernels_, job.maxima);
    if (job.x.aspect == Aspect::kOffsets && !job.x.quantized().format &&
        job.x.has_contiguous_rows()) {
      // Only the largest offset is ever used, and finding it needs no more than the blocks.
      for (std::int64_t row = 0; row < job.x.rows && !stream_.is_interrupted(); ++row) {
        job.maxima[row] = largest_offset(job.x, row, kernels_);
      }
      return;
    }
    for_each_tile(job.x, [&](const Matrix& tile, std::int64_t first, std::int64_t /*column*/) {
      backend_.magnitudes({tile, tiles_.sums, tiles_.norms}, stream_);
      for (std::int64_t row = 0; row < tile.rows; ++row) {
        job.sums[first + row] += tiles_.sums[row];
        job.maxima[first + row] = max_magnitude(job.maxima[first + row], tiles_.norms[row]);
      }
    });
  }

  MATCHECK_RARE void apply(const ApplyJob& job) const noexcept {
    if (job.a.source == Source::kPatches && tiles_.shifts != nullptr &&
        (apply_to_phases(job, /*spans_lines=*/true) || apply_to_phases(job, /*spans_lines=*/false)))
      return;
    for_each_band(job.a, [&](const Matrix& band, std::int64_t row) {
      ApplyJob part = job.with_results_from(row);
      part.a = band;
      apply_serially(part);
    });
  }

  void recompute(const RecomputeJob& job) const noexcept {
    for_each_band(job.b.transposed(), [&](const Matrix& band, std::int64_t column) {
      kernels_.recompute(job.with_columns(band.transposed(), column));
    });
  }

  void fetch(const Matrix& x, double* values) const noexcept {
    for_each_tile(x, [&](const Matrix& tile, std::int64_t first, std::int64_t column) {
      for (std::int64_t row = 0; row < tile.rows; ++row)
        kernels_.fetch(tile.take_rows(row, 1), values + (first + row) * x.columns + column);
    });
  }

  void fetch_bytes(const Matrix& x, std::byte* bytes) const noexcept {
    for_each_tile(x, [&](const Matrix& tile, std::int64_t first, std::int64_t column) {
      for (std::int64_t row = 0; row < tile.rows; ++row) {
        backend_.fetch_bytes(tile.take_rows(row, 1),
                             bytes + ((first + row) * x.columns + column) * size_bytes(x.dtype),
                             stream_);
      }
    });
  }

 private:
  static constexpr std::int64_t kGroupColumns = TileScratch::kValues / kMaxKernelRows;

  static double joined_norm(double x, double y) noexcept {
    return is_finite(x) && is_finite(y) ? std::hypot(x, y) : max_magnitude(x, y);
  }

  void apply_serially(const ApplyJob& job) const noexcept {
    Stream serial = {.progress = stream_.progress};
    backend_.apply(job, serial);
  }

  /// Does the job and returns true if its rows are adjacent patches that overlap, and a slot has
  /// room for more new rows than the last band's tile shares with the next.
  [[nodiscard]] bool apply_to_phases(const ApplyJob& job, bool spans_lines) const noexcept {
    constexpr std::int64_t kVector = Matrix::kLinePadding;
    const PatchWindow window(job.a);
    const PatchPhases phases(job.a.patches(), spans_lines);
    const Patches& patches = phases.patches();
    const std::int64_t reach = phases.reach();
    if (reach == 0 || window.row_step != 1 || window.rows < std::max(reach, kVector)) return false;

    // A slot holds a tile, and before it the results of its rows.
    const DType dtype = job.a.dtype;
    const int groups = job.table.groups;
    const std::int64_t result_bytes = std::int64_t{groups + 2} * size_bytes(DType::kF64);
    const std::int64_t fitting =
        tiles_.slot_bytes / (patches.columns() * size_bytes(dtype) + result_bytes);
    const std::int64_t band_rows = (fitting - reach) / kVector * kVector;
    if (band_rows < reach) return false;
    const std::int64_t start = phases.row_for(window.first_row);
    const std::int64_t rows = phases.row_for(window.first_row + window.rows - 1) + 1 - start;
    const std::int64_t tile_rows = std::min(rows, band_rows) + reach;
    Matrix layout =
        runs_along_channels(patches) && patches.channels % ChecksumTable::kBlockDepth == 0
            ? Matrix::dense(dtype, tile_rows, patches.columns())
            : Matrix::dense(dtype, patches.columns(), tile_rows).transposed();
    layout.offset_bytes = band_rows * result_bytes;
    phases.write_shifts(layout, tiles_.shifts);

    in_slots(rows, band_rows, [&](std::int64_t first, std::int64_t count, std::byte* slot) {
      Matrix source =
          Matrix::dense(dtype, 0, patches.columns()).take_rows(start + first, count + reach);
      source.bind(patches);
      Matrix tile = layout.take_rows(0, source.rows);
      tile.base = slot;
      gather_into(tile, patches, PatchWindow(source));
      auto* const results = reinterpret_cast<double*>(slot);
      const ApplyJob part = {.a = tile.take_rows(0, count).take_columns(0, job.a.columns),
                             .table = job.table,
                             .sums = results + 2 * count,
                             .term_norms = results,
                             .row_norms = results + count,
                             .column_shifts = tiles_.shifts};
      apply_serially(part);
      phases.for_each_run(start + first, count,
                          [&](std::int64_t done, std::int64_t row, std::int64_t run) {
                            const ApplyJob from = part.with_results_from(done);
                            const ApplyJob to = job.with_results_from(row - window.first_row);
                            std::copy_n(from.sums, run * groups, to.sums);
                            std::copy_n(from.term_norms, run, to.term_norms);
                            std::copy_n(from.row_norms, run, to.row_norms);
                          });
    });
    return true;
  }

  /// Projects a tile, and adds its results to these. The square of a float always fits a double, so
  /// for those the norms are squares.
  void add_projection(const ProjectJob& part, double* sums, double* norms) const noexcept {
    const std::int64_t count = part.x.rows * part.groups;
    if (part.x.dtype == DType::kF64) {
      backend_.project(part, stream_);
      std::transform(norms, norms + count, part.norms, norms, joined_norm);
    } else {
      project_to_squares(part);
      std::transform(norms, norms + count, part.norms, norms, std::plus());
    }
    std::transform(sums, sums + count, part.sums, sums, std::plus());
  }

  /// A root for each row of each tile would cost as much as the kernel.
  void project_to_squares(ProjectJob part) const noexcept {
    kernels_.project(part, 1);
    const SquareRange range = SquareRange::of(backend_.sum_dtype(part.x.dtype));
    double* const end = part.norms + part.x.rows * part.groups;
    if (std::all_of(part.norms, end, [&](double x) { return range.scale_for(x) == 1; })) return;
    part.columns = {};
    backend_.project(part, stream_);
    std::transform(part.norms, end, part.norms, [](double norm) { return norm * norm; });
  }

  void project_along_rows(const ProjectJob& job) const noexcept {
    for_each_tile(job.x, [&](const Matrix& tile, std::int64_t row, std::int64_t column) {
      ProjectJob part = {tile, job.coefficients + column, job.groups, tiles_.sums, tiles_.norms};
      part.columns = job.take_rows(row, tile.rows).columns;
      part.columns.tasks = 1;
      part.columns.lines = advanced_by_bytes(part.columns.lines,
                                             column * size_bytes(backend_.sum_dtype(tile.dtype)));
      add_projection(part, job.sums + row * job.groups, job.norms + row * job.groups);
    });
  }

  /// A tile has few columns, and would have almost as many results if they were of all groups.
  /// Requires at most kMaxKernelRows rows.
  void project_group(const ProjectJob& job, int g) const noexcept {
    static_assert(2 * kMaxKernelRows <= TileScratch::kLineLength);
    double* const sums = tiles_.sums + kMaxKernelRows;
    double* const norms = tiles_.norms + kMaxKernelRows;
    std::fill_n(sums, job.x.rows, 0.0);
    std::fill_n(norms, job.x.rows, 0.0);
    for (std::int64_t first = g; first < job.x.columns && !stream_.is_interrupted();
         first += kGroupColumns * job.groups) {
      add_columns(job, first, sums, norms);
    }
    for (std::int64_t row = 0; row < job.x.rows; ++row) {
      job.sums[row * job.groups + g] = sums[row];
      job.norms[row * job.groups + g] = norms[row];
    }
  }

  /// Takes one tile: the next columns of the group of `first`.
  void add_columns(const ProjectJob& job, std::int64_t first, double* sums,
                   double* norms) const noexcept {
    const std::int64_t count = std::min(kGroupColumns, ceil_div(job.x.columns - first, job.groups));
    std::array<float, kGroupColumns> coefficients = {};
    for (std::int64_t index = 0; index < count; ++index)
      coefficients[static_cast<std::size_t>(index)] = job.coefficients[first + index * job.groups];
    ProjectJob part = {load(job.x.take_columns(first, count, job.groups), tiles_.values),
                       coefficients.data(), 1, tiles_.sums, tiles_.norms};
    if (job.columns.lines == nullptr) return add_projection(part, sums, norms);

    alignas(kAlignment)
        std::array<std::array<std::byte, kGroupColumns * sizeof(double)>, ColumnSums::kLines>
            lines = {};
    part.columns = {lines[0].data(), sizeof(lines[0]), 1, job.columns.factors,
                    job.columns.factor_stride};
    add_projection(part, sums, norms);
    const auto add_lines = [&]<class T>(T /*type*/) {
      for (int line = 0; line < (job.columns.factors == nullptr ? 1 : ColumnSums::kLines); ++line) {
        for (std::int64_t index = 0; index < count; ++index)
          job.columns.line<T>(line)[first + index * job.groups] +=
              part.columns.line<T>(line)[index];
      }
    };
    return backend_.sum_dtype(job.x.dtype) == DType::kF64 ? add_lines(0.0) : add_lines(0.0F);
  }

  /// Calls `visit(tile, row, column)`. Tiles along rows start at multiples of any groups.
  template <class Visit>
  void for_each_tile(const Matrix& x, const Visit& visit) const noexcept {
    const std::int64_t rows =
        x.has_contiguous_rows() ? TileScratch::kLines : TileScratch::kLineLength;
    const std::int64_t columns = TileScratch::kValues / rows;
    for (std::int64_t column = 0; column < x.columns; column += columns) {
      const Matrix strip = x.take_columns(column, std::min(columns, x.columns - column));
      for (std::int64_t row = 0; row < x.rows && !stream_.is_interrupted(); row += rows) {
        const Matrix tile = strip.take_rows(row, std::min(rows, x.rows - row));
        visit(load(tile, tiles_.values), row, column);
      }
    }
  }

  /// Calls `visit(band, row)` for bands of whole rows, each of which has k elements.
  template <class Visit>
  void for_each_band(const Matrix& x, const Visit& visit) const noexcept {
    std::int64_t rows =
        std::max<std::int64_t>(tiles_.slot_values / std::max<std::int64_t>(x.columns, 1), 1);
    if (rows > Matrix::kLinePadding) rows -= rows % Matrix::kLinePadding;
    in_slots(x.rows, rows, [&](std::int64_t first, std::int64_t count, std::byte* slot) {
      visit(load(x.take_rows(first, count), slot), first);
    });
  }

  /// Calls `visit(first, count, slot)` for bands that cover [0, total), from as many threads as
  /// there are slots.
  template <class Visit>
  void in_slots(std::int64_t total, std::int64_t band, const Visit& visit) const noexcept {
    // A task takes the first free slot, so that one thread alone keeps to one, and to its cache.
    std::array<std::atomic<bool>, TileScratch::kMostSlots> is_taken = {};
    in_tasks(total, round_up(ceil_div(total, tiles_.slots), band), stream_,
             [&](std::int64_t first, std::int64_t count) {
               std::size_t slot = 0;
               while (is_taken[slot].exchange(true, std::memory_order_acquire)) ++slot;
               for (std::int64_t done = 0; done < count && !stream_.is_interrupted();
                    done += band) {
                 visit(first + done, std::min(band, count - done),
                       tiles_.values + static_cast<std::int64_t>(slot) * tiles_.slot_bytes);
               }
               is_taken[slot].store(false, std::memory_order_release);
             });
  }

  [[nodiscard]] Matrix load(const Matrix& x, std::byte* values) const noexcept {
    if (x.source == Source::kComplex) return gather_parts(x, values);
    return x.is_quantized() ? dequantize(x, kernels_, reinterpret_cast<float*>(values))
                            : gather(x, values);
  }

  Backend& backend_;
  const HostKernels& kernels_;
  Stream& stream_;
  const TileScratch& tiles_;
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
