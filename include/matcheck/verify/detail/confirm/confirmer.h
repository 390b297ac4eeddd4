#pragma once

// Recomputes blocks of the output and judges each element on its own.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "matcheck/backend/detail/queue.h"
#include "matcheck/core/config.h"
#include "matcheck/verify/detail/confirm/element_judge.h"
#include "matcheck/verify/detail/confirm/tile_sizes.h"
#include "matcheck/verify/detail/lower/problem.h"
#include "matcheck/verify/detail/report/report_builder.h"

namespace matcheck::detail::inline MATCHECK_MODE {

struct ConfirmScratch {
  /// Eight rows share each read of B, which makes recomputing bound by arithmetic, not memory.
  static constexpr std::int64_t kMaxRows = 8;
  static constexpr std::int64_t kMaxColumns = 4096;

  ConfirmScratch() noexcept = default;
  ConfirmScratch(Arena& arena, const Problem& problem) noexcept
      : rows(std::min(problem.geometry.m, kMaxRows)),
        columns(std::min(problem.geometry.n, kMaxColumns)),
        a(arena.take<double>(rows, problem.geometry.k)),
        b_column(arena.take<double>(problem.geometry.k)),
        terms(arena.take<double>(problem.geometry.k)),
        c(arena.take<double>(rows, columns)),
        bias(arena.take<double>(rows, columns)),
        sums(arena.take<double>(rows, columns)),
        term_sums(arena.take<double>(rows, columns)),
        partial_sums(arena.take<double>(rows, columns)) {
    if (problem.is_quantized()) quantized = QuantizedTile(arena, rows, columns);
  }

  std::int64_t rows = 0;
  std::int64_t columns = 0;
  double* a = nullptr;
  double* b_column = nullptr;
  double* terms = nullptr;
  double* c = nullptr;
  double* bias = nullptr;
  double* sums = nullptr;
  double* term_sums = nullptr;
  double* partial_sums = nullptr;
  QuantizedTile quantized;
};

/// Holds one recomputed tile at a time. Methods that return bool return false if the queue failed.
class Confirmer {
 public:
  Confirmer(Queue& queue, const ElementJudge& judge, const ConfirmScratch& scratch,
            ReportBuilder& builder) noexcept
      : queue_(queue), judge_(judge), scratch_(scratch), builder_(builder) {}

  /// Judges every element of the block, until the builder has enough findings.
  [[nodiscard]] bool confirm(const Block& block) noexcept {
    return for_each_tile(block, [&](const Block&) { return judge_tile(); });
  }

  /// Loads each tile of the block in turn and calls `visit(tile)`, which returns false on a
  /// failure.
  template <class Visit>
  [[nodiscard]] bool for_each_tile(const Block& block, const Visit& visit) noexcept {
    for (std::int64_t row = 0; row < block.c.rows; row += scratch_.rows) {
      const Block band = block.take_rows(row, std::min(scratch_.rows, block.c.rows - row));
      for (std::int64_t first = 0; first < band.c.columns; first += scratch_.columns) {
        if (builder_.is_done()) return true;
        const std::int64_t count = std::min(scratch_.columns, band.c.columns - first);
        if (!load(band.take_columns(first, count)) || !visit(tile_)) return false;
        queue_.count_judged(band.c.rows * count);
      }
    }
    return true;
  }

  /// Recomputes a tile that fits the scratch memory.
  [[nodiscard]] bool load(const Block& tile) noexcept {
    tile_ = tile;
    lanes_ = queue_.backend().recompute_lanes(tile.b);
    queue_.fetch(tile.a, scratch_.a);
    queue_.fetch(tile.c, scratch_.c);
    if (tile.bias) queue_.fetch(*tile.bias, scratch_.bias);
    if (!queue_.finish()) return false;
    scratch_.quantized.load(tile, judge_.precision(), queue_);
    queue_.recompute({scratch_.a, tile.a.rows, tile.b, tile.c.columns, scratch_.sums,
                      scratch_.term_sums, scratch_.partial_sums});
    return queue_.finish();
  }

  [[nodiscard]] Element element(std::int64_t row, std::int64_t column) const noexcept {
    const std::int64_t slot = row * tile_.c.columns + column;
    Element values = {.got = scratch_.c[slot],
                      .bias = tile_.bias ? scratch_.bias[slot] : 0,
                      .sum = scratch_.sums[slot],
                      .terms = scratch_.term_sums[slot],
                      .partials = scratch_.partial_sums[slot],
                      .lanes = lanes_};
    scratch_.quantized.complete(values, tile_, row, column, judge_.precision());
    return values;
  }

  /// Judges an element of the loaded tile, allowing it `share` of the summation's allowance.
  /// Only one that `may_be_listed` as a finding needs its exact allowance. Nothing comes back if
  /// the queue failed.
  [[nodiscard]] std::optional<Judgement> judge(std::int64_t row, std::int64_t column,
                                               double share = 1,
                                               bool may_be_listed = true) noexcept {
    const Element values = element(row, column);
    const std::optional<Judgement> quick = judge_.judge_quickly(values, share);
    const bool calibrates = quick && !is_calibrated_ && judge_.escapes_estimate(values);
    if (quick && !calibrates) return quick;

    queue_.fetch(tile_.b.take_columns(column, 1).transposed(), scratch_.b_column);
    if (!queue_.finish()) return std::nullopt;
    const auto depth = static_cast<std::size_t>(tile_.b.rows);
    std::optional<ExactSum> sum =
        ExactSum::of({scratch_.a + row * tile_.b.rows, depth}, {scratch_.b_column, depth},
                     {scratch_.terms, depth}, judge_.precision());
    if (!sum) return Judgement{.doubt = Doubt::kNonFiniteInput};
    if (calibrates) {
      calibrate(values, *sum);
      return quick;
    }
    return judge_.judge_fully(values, *sum, share,
                              may_be_listed && share == 1 && builder_.lists_next_finding());
  }

  /// Enters the judgement on an element of the loaded tile in the builder.
  void record(std::int64_t row, std::int64_t column, const Judgement& judgement) noexcept {
    const Element values = element(row, column);
    const std::int64_t position = tile_.position(row, column);
    if (judgement.is_wrong()) {
      builder_.add_finding({FindingKind::kElement, builder_.index_of(position), values.got,
                            judgement.expected, judgement.allowance.total()});
    } else if (!judgement.is_right) {
      builder_.add_doubt(judgement.doubt, position);
    } else if (judge_.precision().is_exact()) {
      builder_.add_pass(0, 1);
    } else if (is_finite(values.got)) {
      const double estimate = std::max(judge_.judge_by_estimate(values).allowance.total(),
                                       allowance_per_terms_ * values.terms);
      const double allowed =
          std::max(judgement.allowance.total(), is_finite(estimate) ? estimate : 0);
      // An error of exactly the allowance still passes.
      constexpr double kJustBeyond = 1 + 1.0 / 16;
      builder_.add_pass(judgement.used_share(), kJustBeyond * allowed + judgement.error);
    }
  }

 private:
  /// Keeps the stated sensitivity true on data that escapes the estimate. One element stands for
  /// all, because its full allowance costs as much as recomputing a few hundred.
  void calibrate(const Element& values, ExactSum& sum) noexcept {
    constexpr double kSpreadBetweenElements = 2;  // A guess that the tests' data bears out.
    allowance_per_terms_ =
        kSpreadBetweenElements * judge_.full_allowance(values, sum) / values.terms;
    is_calibrated_ = true;
  }

  [[nodiscard]] bool judge_tile() noexcept {
    for (std::int64_t row = 0; row < tile_.c.rows; ++row) {
      for (std::int64_t column = 0; column < tile_.c.columns && !builder_.is_done(); ++column) {
        const std::optional<Judgement> judgement = judge(row, column);
        if (!judgement) return false;
        record(row, column, *judgement);
        builder_.add_output(element(row, column).got);
        ++builder_.report().recomputed_elements;
      }
    }
    return true;
  }

  Queue& queue_;
  const ElementJudge& judge_;
  const ConfirmScratch& scratch_;
  ReportBuilder& builder_;
  Block tile_ = {};
  int lanes_ = 1;
  bool is_calibrated_ = false;
  double allowance_per_terms_ = 0;
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
