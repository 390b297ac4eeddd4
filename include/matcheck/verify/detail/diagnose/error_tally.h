#pragma once

// Counts the wrong elements of an output, and says where they lie.

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <utility>

#include "matcheck/core/config.h"
#include "matcheck/core/detail/memory.h"
#include "matcheck/core/detail/strict_math.h"
#include "matcheck/verify/diagnosis.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// Fills in all of a diagnosis but its cause. The output has matrices of `m` x `n`.
class ErrorTally {
 public:
  /// Requires the diagnosis' shape, with elements.
  ErrorTally(std::int64_t m, std::int64_t n, Diagnosis& diagnosis) noexcept
      : m_(m),
        n_(n),
        row_shift_(cell_shift(m, ErrorMap::kMaxRows)),
        column_shift_(cell_shift(n, ErrorMap::kMaxColumns)),
        map_rows_(static_cast<std::size_t>(((m - 1) >> row_shift_) + 1)),
        map_columns_(static_cast<std::size_t>(((n - 1) >> column_shift_) + 1)),
        diagnosis_(diagnosis) {
    std::fill_n(counts_.begin(), map_rows_ * map_columns_, 0);
  }

  /// For the elements that follow. Batches come in order.
  void start_row(std::int64_t batch, std::int64_t row) noexcept {
    if (batch != batch_) end_batch();
    batch_ = batch;
    row_ = row;
    row_counts_ = &counts_[static_cast<std::size_t>(row >> row_shift_) * map_columns_];
  }

  void add_wrong(std::int64_t column, double got) noexcept {
    ++diagnosis_.wrong_elements;
    if (magnitude_bits(got) == 0) ++diagnosis_.zero_elements;
    if (is_nan(got)) ++diagnosis_.nan_elements;
    batch_rows_.include(row_);
    batch_columns_.include(column);
    ++row_counts_[column >> column_shift_];
  }

  void conclude() noexcept {
    end_batch();
    if (diagnosis_.wrong_elements > 0) diagnosis_.place = find_place();
    draw_map();
  }

 private:
  struct Range {
    void include(std::int64_t index) noexcept {
      first = std::min(first, index);
      last = std::max(last, index);
    }
    void include(const Range& other) noexcept {
      include(other.first);
      include(other.last);
    }
    [[nodiscard]] bool is_empty() const noexcept { return first > last; }
    [[nodiscard]] std::int64_t size() const noexcept { return last - first + 1; }

    std::int64_t first = std::numeric_limits<std::int64_t>::max();
    std::int64_t last = 0;
  };

  /// Kernels' tiles are powers of two, so their edges fall between cells.
  static int cell_shift(std::int64_t extent, std::size_t cells) noexcept {
    const auto least = ceil_div(extent, static_cast<std::int64_t>(cells));
    return std::countr_zero(std::bit_ceil(static_cast<std::uint64_t>(least)));
  }

  void end_batch() noexcept {
    if (batch_rows_.is_empty()) return;
    const auto index_of = [&](std::int64_t row, std::int64_t column) {
      return unravel((batch_ * m_ + row) * n_ + column, diagnosis_.shape);
    };
    const Shape first = index_of(batch_rows_.first, batch_columns_.first);
    const Shape last = index_of(batch_rows_.last, batch_columns_.last);
    if (wrong_batches_++ == 0) diagnosis_.first = diagnosis_.last = first;
    for (int axis = 0; axis < first.rank(); ++axis) {
      diagnosis_.first[axis] = std::min(diagnosis_.first[axis], first[axis]);
      diagnosis_.last[axis] = std::max(diagnosis_.last[axis], last[axis]);
    }
    rows_.include(std::exchange(batch_rows_, {}));
    columns_.include(std::exchange(batch_columns_, {}));
  }

  [[nodiscard]] Place find_place() const noexcept {
    const std::int64_t wrong = diagnosis_.wrong_elements;
    const std::int64_t elements = element_count(diagnosis_.shape);
    if (wrong == 1) return elements > 1 ? Place::kSingleElement : Place::kUnknown;
    // In a damaged block, a few elements of a 16-bit output are right by chance.
    if (4 * wrong < 3 * wrong_batches_ * rows_.size() * columns_.size()) return Place::kUnknown;
    const bool spans_rows = rows_.size() == m_;
    const bool spans_columns = columns_.size() == n_;
    if (spans_rows && spans_columns)
      return wrong_batches_ == 1 && elements > m_ * n_ ? Place::kOneBatch : Place::kUnknown;
    if (spans_columns && rows_.last == m_ - 1) return Place::kTrailingRows;
    if (spans_rows && columns_.last == n_ - 1) return Place::kTrailingColumns;
    return Place::kTile;
  }

  void draw_map() noexcept {
    ErrorMap& map = diagnosis_.map;
    map.cell_rows = std::int64_t{1} << row_shift_;
    map.cell_columns = std::int64_t{1} << column_shift_;
    map.rows = map_rows_;
    map.columns = map_columns_;
    const auto covered = [](std::size_t cell, std::int64_t size, std::int64_t extent) {
      return std::min(size, extent - static_cast<std::int64_t>(cell) * size);
    };
    // Copies, since the compiler must assume that a mark is stored over anything.
    const std::size_t columns = map_columns_;
    const std::int64_t width = map.cell_columns;
    const std::int64_t last_width = covered(columns - 1, width, n_);
    for (std::size_t row = 0; row < map_rows_; ++row) {
      const std::int64_t height = wrong_batches_ * covered(row, map.cell_rows, m_);
      for (std::size_t column = 0; column < columns; ++column) {
        const std::int64_t wrong = counts_[row * columns + column];
        const char mark =
            2 * wrong < height * (column + 1 < columns ? width : last_width) ? '+' : '#';
        map.cells[row][column] = wrong == 0 ? '.' : mark;
      }
    }
  }

  std::int64_t m_;
  std::int64_t n_;
  int row_shift_;
  int column_shift_;
  std::size_t map_rows_;
  std::size_t map_columns_;
  Diagnosis& diagnosis_;
  std::int64_t batch_ = 0;
  std::int64_t row_ = 0;
  std::int64_t wrong_batches_ = 0;
  Range batch_rows_;
  Range batch_columns_;
  Range rows_;
  Range columns_;
  /// Row by row, and unset past the map's cells.
  std::array<std::int64_t, ErrorMap::kMaxRows * ErrorMap::kMaxColumns> counts_;
  std::int64_t* row_counts_ = counts_.data();
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
