#pragma once

// Judges every element of a failed product, and says where the wrong ones lie.

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>

#include "matcheck/core/config.h"
#include "matcheck/core/detail/random.h"
#include "matcheck/verify/detail/confirm/confirmer.h"
#include "matcheck/verify/diagnosis.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// An element that explanations are tried on.
struct SampledElement {
  std::int64_t batch;
  std::int64_t row;
  std::int64_t column;
  double got;
  double expected;
  /// After beta.
  double bias;
  double allowed;

  [[nodiscard]] double product() const noexcept { return expected - bias; }
  [[nodiscard]] double error() const noexcept { return std::abs(got - expected); }
};

class ErrorScan {
 public:
  /// A median of this many is within 15% or so, and a wrong explanation fails one of them.
  static constexpr std::int64_t kSamples = 64;

  ErrorScan(const Problem& problem, const ElementJudge& judge, Diagnosis& diagnosis) noexcept
      : problem_(problem), judge_(judge), diagnosis_(diagnosis) {
    const auto cell_size = [](std::int64_t extent, std::size_t cells) {
      const auto least = ceil_div(extent, static_cast<std::int64_t>(cells));
      return static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(least)));
    };
    // Kernels' tiles are powers of two, so their edges fall between cells.
    ErrorMap& map = diagnosis.map;
    map.cell_rows = cell_size(problem.geometry.m, ErrorMap::kMaxRows);
    map.cell_columns = cell_size(problem.geometry.n, ErrorMap::kMaxColumns);
    map.rows = static_cast<std::size_t>(ceil_div(problem.geometry.m, map.cell_rows));
    map.columns = static_cast<std::size_t>(ceil_div(problem.geometry.n, map.cell_columns));
  }
  ErrorScan(const ErrorScan&) = delete;
  ErrorScan& operator=(const ErrorScan&) = delete;

  /// Fills in all of the diagnosis but its cause. Returns false if the queue failed.
  [[nodiscard]] bool run(Confirmer& confirmer) noexcept {
    for (std::int64_t batch = 0; batch < problem_.batch_count(); ++batch) {
      const std::int64_t wrong_before = diagnosis_.wrong_elements;
      if (!confirmer.for_each_tile(problem_.block(batch),
                                   [&](const Block& tile) { return scan_tile(confirmer, tile); })) {
        return false;
      }
      if (diagnosis_.wrong_elements > wrong_before) ++wrong_batches_;
    }
    if (diagnosis_.wrong_elements > 0) diagnosis_.place = find_place();
    draw_map();
    return true;
  }

  [[nodiscard]] const Reservoir<SampledElement>& wrong() const noexcept { return wrong_; }
  /// Right and wrong alike.
  [[nodiscard]] const Reservoir<SampledElement>& any() const noexcept { return any_; }

 private:
  struct Range {
    void include(std::int64_t index) noexcept {
      first = std::min(first, index);
      last = std::max(last, index);
    }
    [[nodiscard]] std::int64_t size() const noexcept { return last - first + 1; }

    std::int64_t first = std::numeric_limits<std::int64_t>::max();
    std::int64_t last = 0;
  };

  [[nodiscard]] bool scan_tile(Confirmer& confirmer, const Block& tile) noexcept {
    const Geometry& geometry = problem_.geometry;
    for (std::int64_t row = 0; row < tile.c.rows; ++row) {
      const std::int64_t start = tile.position(row, 0);
      for (std::int64_t column = 0; column < tile.c.columns; ++column) {
        const Element element = confirmer.element(row, column);
        std::optional<Judgement> judgement = judge_.judge_quickly(element, 1, /*has_doubt=*/true);
        if (!judgement && terms_left_ > 0) {
          terms_left_ -= std::max<std::int64_t>(geometry.k, 1);
          judgement = confirmer.judge(row, column);
          if (!judgement) return false;
        }
        if (!judgement) judgement = judge_.judge_by_estimate(element);
        if (judgement->doubt != Doubt::kNone) continue;

        const SampledElement sample = {start / geometry.n / geometry.m,
                                       start / geometry.n % geometry.m,
                                       start % geometry.n + column,
                                       element.got,
                                       judgement->expected,
                                       judge_.precision().product.scalars.beta * element.bias,
                                       judgement->allowance.total()};
        any_.offer(sample);
        if (judgement->is_wrong()) add_wrong(sample, start + column);
      }
    }
    return true;
  }

  void add_wrong(const SampledElement& sample, std::int64_t position) noexcept {
    const Shape index = unravel(position, diagnosis_.shape);
    if (diagnosis_.wrong_elements++ == 0) diagnosis_.first = diagnosis_.last = index;
    for (int axis = 0; axis < index.rank(); ++axis) {
      diagnosis_.first[axis] = std::min(diagnosis_.first[axis], index[axis]);
      diagnosis_.last[axis] = std::max(diagnosis_.last[axis], index[axis]);
    }
    if (is_same(sample.got, 0)) ++diagnosis_.zero_elements;
    if (is_nan(sample.got)) ++diagnosis_.nan_elements;
    rows_.include(sample.row);
    columns_.include(sample.column);
    ++counts_[static_cast<std::size_t>(sample.row / diagnosis_.map.cell_rows)]
             [static_cast<std::size_t>(sample.column / diagnosis_.map.cell_columns)];
    wrong_.offer(sample);
  }

  [[nodiscard]] Place find_place() const noexcept {
    const Geometry& geometry = problem_.geometry;
    const std::int64_t wrong = diagnosis_.wrong_elements;
    if (wrong == 1) {
      return element_count(diagnosis_.shape) > 1 ? Place::kSingleElement : Place::kUnknown;
    }
    // In a damaged block, a few elements of a 16-bit output are right by chance.
    if (4 * wrong < 3 * wrong_batches_ * rows_.size() * columns_.size()) return Place::kUnknown;
    const bool spans_rows = rows_.size() == geometry.m;
    const bool spans_columns = columns_.size() == geometry.n;
    if (spans_rows && spans_columns) {
      return wrong_batches_ == 1 && problem_.batch_count() > 1 ? Place::kOneBatch : Place::kUnknown;
    }
    if (spans_columns && rows_.last == geometry.m - 1) return Place::kTrailingRows;
    if (spans_rows && columns_.last == geometry.n - 1) return Place::kTrailingColumns;
    return Place::kTile;
  }

  void draw_map() noexcept {
    ErrorMap& map = diagnosis_.map;
    const auto covered = [](std::size_t cell, std::int64_t size, std::int64_t extent) {
      return std::min(size, extent - static_cast<std::int64_t>(cell) * size);
    };
    for (std::size_t row = 0; row < map.rows; ++row) {
      for (std::size_t column = 0; column < map.columns; ++column) {
        const std::int64_t elements = wrong_batches_ *
                                      covered(row, map.cell_rows, problem_.geometry.m) *
                                      covered(column, map.cell_columns, problem_.geometry.n);
        const std::int64_t wrong = counts_[row][column];
        map.cells[row][column] = wrong == 0 ? '.' : 2 * wrong < elements ? '+' : '#';
      }
    }
  }

  const Problem& problem_;
  const ElementJudge& judge_;
  Diagnosis& diagnosis_;
  /// A full judgement tries 67 orders of summation; this many terms take about half a second.
  std::int64_t terms_left_ = std::int64_t{1} << 22;
  std::int64_t wrong_batches_ = 0;
  Range rows_;
  Range columns_;
  std::array<std::array<std::int64_t, ErrorMap::kMaxColumns>, ErrorMap::kMaxRows> counts_ = {};
  std::array<SampledElement, 2 * kSamples> samples_ = {};
  Reservoir<SampledElement> wrong_{samples_.data(), kSamples};
  Reservoir<SampledElement> any_{samples_.data() + kSamples, kSamples};
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
