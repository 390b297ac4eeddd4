#pragma once

// Sums rows again whose bias holds a mask. Its huge or infinite entries would drown the checksums,
// so masked elements are tested one by one, and their columns taken out of a copy of the table.
// Masks change little from row to row, and so does that copy.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <utility>

#include "matcheck/core/config.h"
#include "matcheck/verify/detail/lower/plan.h"
#include "matcheck/verify/detail/report/report_builder.h"
#include "matcheck/verify/detail/sum/summer.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// For the host, where no job needs waiting for.
class MaskedRows {
 public:
  struct Scratch {
    Scratch() noexcept = default;
    Scratch(Arena& arena, const Problem& problem, int groups) noexcept
        : table{nullptr, narrowest_sum_dtype(problem.b.first.dtype), problem.geometry.k, groups},
          line_bytes(round_up(problem.geometry.n, Matrix::kLinePadding) * size_bytes(DType::kF64)),
          lines(arena.take<std::byte>(kLines, line_bytes)),
          projection(
              arena.take<double>(std::max(std::int64_t{2} * groups, kCachedColumns), table.depth)) {
      table.values = arena.take<std::byte>(table.bytes());
    }

    ChecksumTable table = {};
    std::int64_t line_bytes = 0;
    std::byte* lines = nullptr;
    /// The sums and norms of masked columns, or else some columns of B.
    double* projection = nullptr;
  };

  MaskedRows(const Plan& plan, const ProductSums& sums, const Block& block,
             const Checksums& checksums, const Scratch& scratch, Queue& queue) noexcept
      : plan_(plan),
        sums_(sums),
        block_(block),
        checksums_(checksums),
        scratch_(scratch),
        queue_(queue),
        sum_dtype_(queue.backend().sum_dtype(block.c.dtype)),
        projections_left_(2 + block.c.rows / kRecomputedRows) {
    std::memset(line(kFlags), 0, static_cast<std::size_t>(scratch.line_bytes));
    restore_table();
  }

  static bool may_be_masked(const ProductSums& sums, std::int64_t row) noexcept {
    for (int g = 0; g < sums.coefficients.used_groups(); ++g) {
      if (!is_within(sums.bias_norm(row, g), -kMaskCeiling * sums.coefficients.smallest / 2))
        return true;
    }
    return false;
  }

  /// Replaces the row's sums by those of its unmasked elements. A row that leaks is left
  /// unmeasured.
  void sum_again(std::int64_t row) noexcept {
    const Coefficients& coefficients = sums_.coefficients;
    // A kernel that starts from the bias may also lose every term to rounding.
    const double reach =
        2 * std::abs(sums_.scalars.alpha) * sums_.a_norm(row) * coefficients.column_norm;
    if (projections_left_ < 0 || !is_within(reach, plan_.precision().largest_output / 2)) return;
    const Block one = block_.take_rows(row, 1);
    const MaskResult mask = queue_.backend().host_kernels()->split_mask(
        {one.c, *one.bias, sums_.scalars.beta, std::min(kMaskCeiling, -2 * reach), reach, unit(),
         line(kOutput), line(kBias), line(kFlags), changes()});
    if (!follow(mask.changes)) return;
    largest_mask_ = std::max(largest_mask_, mask.largest);
    largest_reach_ = std::max(largest_reach_, mask.largest > 0 ? reach : 0);

    const int groups = sums_.expected.groups;
    const ExpectedSums expected = sums_.expected.from_row(row);
    const OutputSums output = sums_.output.from_row(row, groups);
    Matrix kept = Matrix::lines(sum_dtype_, 1, one.c.columns);
    kept.base = line(kOutput);
    queue_.project({kept, coefficients.values, groups, output.sums, output.norms});
    kept.base = line(kBias);
    std::fill_n(expected.bias_sums, groups, 0.0);
    std::fill_n(expected.bias_norms, groups, 0.0);
    if (mask.has_bias)
      queue_.project({kept, coefficients.values, groups, expected.bias_sums, expected.bias_norms});
    queue_.apply({one.a, scratch_.table, expected.sums, expected.term_norms, expected.row_norms});
    *expected.smallest_biases = 0;
    if (mask.leaks) *output.norms = kUnmeasured;
  }

  /// A finite mask rounds coarsely, and hides errors in the elements under it.
  void conclude(ReportBuilder& builder) const noexcept {
    if (largest_mask_ == 0) return;
    const double unnoticed = largest_reach_ + unit() * largest_mask_;
    const SumProfile profile = {.terms = largest_reach_ / std::abs(sums_.scalars.alpha)};
    const double allowed = plan_.bound.largest_allowance(
        profile, {largest_mask_ + largest_reach_, largest_reach_, largest_mask_});
    builder.add_detection_limit(std::max(unnoticed, allowed) + 2 * unnoticed);
  }

 private:
  enum Line : std::uint8_t { kOutput, kBias, kFlags, kChanges, kLines };
  /// One cache line of a row-major B.
  static constexpr std::int64_t kCachedColumns = 16;

  [[nodiscard]] void* line(Line index) const noexcept {
    return scratch_.lines + index * scratch_.line_bytes;
  }
  [[nodiscard]] std::int32_t* changes() const noexcept {
    return static_cast<std::int32_t*>(line(kChanges));
  }
  /// The bias may be scaled, converted and added, each with a rounding.
  [[nodiscard]] double unit() const noexcept { return 3 * plan_.precision().output_unit; }

  [[nodiscard]] bool is_masked(std::int64_t column) const noexcept {
    return sum_dtype_ == DType::kF64 ? static_cast<const double*>(line(kFlags))[column] != 0
                                     : static_cast<const float*>(line(kFlags))[column] != 0;
  }

  void restore_table() const noexcept {
    std::memcpy(scratch_.table.values, checksums_.table.values,
                static_cast<std::size_t>(scratch_.table.bytes()));
  }

  /// Adds `factor * values[k * stride]` to a group's checksums.
  template <class T>
  void add_to_table(int g, double factor, const double* values,
                    std::int64_t stride) const noexcept {
    const ChecksumTable& table = scratch_.table;
    for (std::int64_t first = 0; first < table.depth; first += ChecksumTable::kBlockDepth) {
      T* const sums = static_cast<T*>(table.values) + table.sum_position(g, first);
      for (std::int64_t k = 0; k < std::min(ChecksumTable::kBlockDepth, table.depth - first); ++k) {
        sums[k] += static_cast<T>(factor * values[(first + k) * stride]);
      }
    }
  }
  void add_to_table(int g, double factor, const double* values,
                    std::int64_t stride) const noexcept {
    factor /= sums_.coefficients.table_scale;
    return scratch_.table.dtype == DType::kF64 ? add_to_table<double>(g, factor, values, stride)
                                               : add_to_table<float>(g, factor, values, stride);
  }

  /// Brings the table up to date, and returns false once recomputing the rows is cheaper.
  [[nodiscard]] bool follow(std::int64_t count) noexcept {
    const Matrix& b = block_.b;
    // Each update adds a rounding error, and takes as long as projecting 16 columns.
    updates_ += count;
    if (count > 4 + b.columns / 16 || updates_ > 2 * b.columns)
      return --projections_left_ >= 0 && project_masked_columns();
    const std::int64_t width = b.has_contiguous_columns() ? 1 : std::min(kCachedColumns, b.columns);
    for (const std::int64_t column : std::span(changes(), static_cast<std::size_t>(count))) {
      const std::int64_t first = std::min(column / width * width, b.columns - width);
      if (std::exchange(first_cached_, first) != first) {
        queue_.fetch(
            width == 1 ? b.take_columns(first, 1).transposed() : b.take_columns(first, width),
            scratch_.projection);
      }
      const auto coefficient = static_cast<double>(sums_.coefficients.values[column]);
      add_to_table(static_cast<int>(column % scratch_.table.groups),
                   is_masked(column) ? -coefficient : coefficient,
                   scratch_.projection + (column - first), width);
    }
    return true;
  }

  /// Subtracting them from the stored table keeps changed weights visible.
  [[nodiscard]] bool project_masked_columns() noexcept {
    const Matrix& b = block_.b;
    const int groups = scratch_.table.groups;
    auto* const coefficients = static_cast<float*>(line(kChanges));
    for (std::int64_t column = 0; column < round_up(b.columns, kCoefficientPadding); ++column) {
      coefficients[column] = is_masked(column) ? sums_.coefficients.values[column] : 0;
    }
    queue_.project(
        {b, coefficients, groups, scratch_.projection, scratch_.projection + b.rows * groups});
    restore_table();
    for (int g = 0; g < groups; ++g) add_to_table(g, -1, scratch_.projection + g, groups);
    first_cached_ = -1;
    updates_ = 0;
    return true;
  }

  const Plan& plan_;
  const ProductSums& sums_;
  const Block& block_;
  const Checksums& checksums_;
  const Scratch& scratch_;
  Queue& queue_;
  DType sum_dtype_;
  std::int64_t projections_left_;
  std::int64_t updates_ = 0;
  std::int64_t first_cached_ = -1;
  double largest_mask_ = 0;
  double largest_reach_ = 0;
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
