#pragma once

// A few elements of one product, whose factors are read a chunk of terms at a time.

#include <algorithm>
#include <cstdint>

#include "matcheck/backend/detail/queue.h"
#include "matcheck/core/config.h"
#include "matcheck/verify/detail/lower/problem.h"
#include "matcheck/verify/detail/lower/row_choice.h"

namespace matcheck::detail::inline MATCHECK_MODE {

class FactorSample {
 public:
  static constexpr std::int64_t kMostElements = 1024;
  /// The terms that are read at once.
  static constexpr std::int64_t kChunk = 512;

  explicit FactorSample(Queue& queue) noexcept : queue_(queue) {}

  void divide(Arena& arena, const Geometry& geometry) noexcept {
    const std::int64_t lines = std::min(geometry.m + geometry.n, kMostLines);
    factors_ = arena.take<double>(2 * lines, std::min(geometry.k, kChunk));
  }

  /// Rows from all over, and the columns in the middle, which share their cache lines.
  void take(const Block& block, std::int64_t most_rows, std::int64_t elements) noexcept {
    const std::int64_t height = std::min(block.c.rows, most_rows);
    const std::int64_t width = std::min({block.c.columns, elements / height, kMostColumns});
    block_ = Spread::over(block.c.rows, height)
                 .rows_of(block)
                 .take_columns((block.c.columns - width) / 2, width);
  }

  [[nodiscard]] std::int64_t rows() const noexcept { return block_.c.rows; }
  [[nodiscard]] std::int64_t columns() const noexcept { return block_.c.columns; }
  [[nodiscard]] std::int64_t count() const noexcept { return rows() * columns(); }
  [[nodiscard]] std::int64_t position(std::int64_t index) const noexcept {
    return block_.position(index / columns(), index % columns());
  }

  /// They arrive with the first chunk. Without a bias, `bias` stays as it is.
  void fetch_results(double* got, double* bias) const noexcept {
    queue_.fetch(block_.c, got);
    if (block_.bias) queue_.fetch(*block_.bias, bias);
  }

  /// Calls `visit(factors, length)` with that many terms of the rows of A, and then of B's columns.
  /// As much again is free after them. Returns false if the queue failed.
  template <class Visit>
  [[nodiscard]] bool for_each_chunk(const Visit& visit) const noexcept {
    for (std::int64_t first = 0; first < block_.a.columns; first += kChunk) {
      const std::int64_t length = std::min(kChunk, block_.a.columns - first);
      queue_.fetch(block_.a.take_columns(first, length), factors_);
      queue_.fetch(block_.b.take_rows(first, length).transposed(), factors_ + rows() * length);
      if (!queue_.finish()) return false;
      visit(factors_, length);
    }
    return true;
  }

 private:
  static constexpr std::int64_t kMostColumns = 256;
  static constexpr std::int64_t kMostLines = kMostColumns + kMostElements / kMostColumns;

  Queue& queue_;
  Block block_ = {};
  double* factors_ = nullptr;
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
