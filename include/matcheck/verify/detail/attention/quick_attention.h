#pragma once

// Recomputes a block of rows in f32, and clears those that agree. It fails nothing.

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <span>

#include "matcheck/backend/detail/backend.h"
#include "matcheck/verify/detail/attention/allowance.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// Only code that has the SIMD kernel runs this, and that is never built with -ffast-math.
class QuickAttention {
 public:
  QuickAttention(Arena& arena, const AttentionProblem& problem, const AttentionPrecision& precision,
                 const HostKernels& kernels, const AttentionKernels& own_kernels) noexcept
      : problem_(&problem),
        precision_(&precision),
        kernels_(&kernels),
        add_tile_(own_kernels.add_tile),
        value_lines_(round_up(problem.value_width, Matrix::kLinePadding)),
        mask_(arena.take<QueryLanes>(kAttentionTileKeys)),
        line_(
            arena.take<double>(std::max({problem.width, problem.value_width, kAttentionTileKeys}))),
        job_{.keys = {},
             .values = {},
             .rows = 0,
             .lanes_per_row = 1,
             .queries = arena.take<QueryLanes>(problem.width),
             .query_sizes = arena.take<QueryLanes>(problem.width),
             .mask = nullptr,
             .softcap = static_cast<float>(problem.softcap),
             .coherent = precision.coherent,
             .rounding = precision.rounding,
             .sums = arena.take<SoftmaxSums>(1),
             .outputs = arena.take<QueryLanes>(value_lines_),
             .magnitudes = arena.take<QueryLanes>(value_lines_),
             .squares = arena.take<QueryLanes>(value_lines_),
             .weights = arena.take<QueryLanes>(2 * kAttentionTileKeys),
             .decoded = arena.take<float>(
                 3 * kAttentionTileKeys + 1,
                 std::max(value_lines_, round_up(problem.width, Matrix::kLinePadding)))} {}

  /// Takes up to kAttentionBlockRows rows. After an interruption the outcomes mean nothing.
  void judge(const KeyHead& head, std::span<const QueryRow> rows, RowOutcome* outcomes,
             const Stream& stream) noexcept {
    start(rows);
    KeyRange keys;
    for (const QueryRow& row : rows) keys = keys.joined(row.keys);
    keys.for_each_tile([&](KeyRange tile) {
      const KeyRange seen = load_mask(rows, tile);
      if (seen.is_empty() || stream.is_interrupted()) return;
      job_.keys = head.keys.take_rows(seen.first, seen.size());
      job_.values = head.values.take_rows(seen.first, seen.size());
      add_tile_(job_);
    });
    for (std::size_t index = 0; index < rows.size(); ++index)
      outcomes[index] = conclude(rows[index], lane_of(index));
  }

 private:
  static constexpr float kHidden = std::bit_cast<float>(0xff80'0000U);
  /// The thresholds are linear in the weights' errors. Beyond this those are no longer small.
  static constexpr double kLargestMeanError = 0.25;

  /// The first of a row's lanes.
  [[nodiscard]] std::size_t lane_of(std::size_t row) const noexcept { return row << spread_bits_; }
  [[nodiscard]] float& at(QueryLanes* columns, std::int64_t column,
                          std::size_t lane) const noexcept {
    return columns[column >> spread_bits_]
                  [lane + static_cast<std::size_t>(column & (job_.lanes_per_row - 1))];
  }

  void start(std::span<const QueryRow> rows) noexcept {
    job_.rows = std::ssize(rows);
    // The widest vector has 16 lanes.
    spread_bits_ = job_.rows <= 4 ? 2 : job_.rows <= 8 ? 1 : 0;
    job_.lanes_per_row = std::int64_t{1} << spread_bits_;
    *job_.sums = {};
    job_.sums->top.fill(std::numeric_limits<float>::lowest());
    for (QueryLanes* sums : {job_.outputs, job_.magnitudes, job_.squares})
      std::fill_n(sums, value_lines_ >> spread_bits_, QueryLanes());
    for (QueryLanes* columns : {job_.queries, job_.query_sizes})
      std::fill_n(columns, ceil_div(problem_->width, job_.lanes_per_row), QueryLanes());
    for (std::size_t index = 0; index < rows.size(); ++index) {
      const std::size_t lane = lane_of(index);
      kernels_->fetch(rows[index].query, line_);
      query_sums_[lane] = 0;
      for (std::int64_t column = 0; column < problem_->width; ++column) {
        const auto scaled = static_cast<float>(problem_->scale * line_[column]);
        at(job_.queries, column, lane) = scaled;
        at(job_.query_sizes, column, lane) = std::abs(scaled);
        query_sums_[lane] += std::abs(scaled);
      }
    }
  }

  /// Returns the tile without the keys at its ends that no row sees: padding may hold anything.
  KeyRange load_mask(std::span<const QueryRow> rows, KeyRange tile) noexcept {
    job_.mask = nullptr;
    const auto sees_all = [&](const QueryRow& row) {
      return !row.has_mask() && row.keys.within(tile).size() == tile.size();
    };
    if (std::all_of(rows.begin(), rows.end(), sees_all)) return tile;
    QueryLanes start;
    start.fill(kHidden);
    KeyRange seen;
    for (std::size_t index = 0; index < rows.size(); ++index) {
      if (!sees_all(rows[index])) continue;
      std::fill_n(&start[lane_of(index)], job_.lanes_per_row, 0.0F);
      seen = tile;
    }
    std::fill_n(mask_, tile.size(), start);
    for (std::size_t index = 0; index < rows.size(); ++index) {
      KeyRange part = rows[index].keys.within(tile);
      if (part.is_empty() || sees_all(rows[index])) continue;
      const std::int64_t first = part.first;
      rows[index].read_mask(*kernels_, part, line_);
      while (!part.is_empty() && is_hidden(line_[part.first - first])) ++part.first;
      while (!part.is_empty() && is_hidden(line_[part.end - 1 - first])) --part.end;
      for (std::int64_t key = part.first; key < part.end; ++key)
        std::fill_n(&mask_[key - tile.first][lane_of(index)], job_.lanes_per_row,
                    static_cast<float>(line_[key - first]));
      seen = seen.joined(part);
    }
    if (!seen.is_empty()) job_.mask = mask_ + (seen.first - tile.first);
    return seen;
  }

  /// The threshold takes every key to have the row's mean errors, and none to tie.
  [[nodiscard]] RowOutcome conclude(const QueryRow& row, std::size_t lane) const noexcept {
    const AttentionPrecision& precision = *precision_;
    const SoftmaxSums& sums = *job_.sums;
    const double total = sums.total[lane];
    const double sink = row.sink == nullptr ? 0 : *row.sink;
    if (!is_finite(total + sink + sums.largest_key + sums.largest_value + query_sums_[lane]) ||
        total == 0) {
      return {};
    }
    const double top =
        std::max<double>(sums.top[lane], row.sink == nullptr ? sums.top[lane] : sink);
    const double shrink = std::exp(sums.top[lane] - top);
    const double share =
        shrink / (shrink * total + (row.sink == nullptr ? 0 : std::exp(sink - top)));
    const double coherent = sums.coherent[lane] / total + precision.shift_error(top);
    const double rounding = sums.rounding[lane] / total;
    // Under a finite mask that covers a whole row, any mean of the values is right.
    const bool is_all_masked = top <= kMaskingLevel && row.has_mask();
    if (!is_finite(coherent + rounding) ||
        (coherent + rounding > kLargestMeanError && !is_all_masked))
      return {};

    // The weights' sum is at most the number of keys that a mask leaves.
    const double keys = row.has_mask() ? total : static_cast<double>(row.keys.size());
    const RowAllowance threshold(
        precision, keys, {coherent, rounding, rounding * share * std::sqrt(sums.squares[lane])}, 1);
    kernels_->fetch(row.output, line_);
    RowOutcome outcome = {.is_cleared = true};
    RunningNorm output;
    double largest_error = 0;
    double largest_size = 0;
    double largest_magnitude = 0;
    for (std::int64_t column = 0; column < problem_->value_width; ++column) {
      const double value = share * at(job_.outputs, column, lane);
      const double magnitude = share * at(job_.magnitudes, column, lane);
      const double spread = share * std::sqrt(at(job_.squares, column, lane));
      const double allowed =
          threshold({.value = value,
                     .magnitude = magnitude,
                     .partials = keys / 2 * std::abs(value),
                     .peak = std::abs(value),
                     .largest = magnitude,
                     .weights = {coherent * magnitude, rounding * magnitude, rounding * spread}});
      const double error = std::abs(line_[column] - value);
      if (!is_within(error, allowed)) return {};
      outcome.used_share = std::max(outcome.used_share, error / allowed);
      largest_error = std::max(largest_error, error);
      largest_size = std::max(largest_size, std::abs(value));
      largest_magnitude = std::max(largest_magnitude, magnitude);
      output.add(line_[column]);
    }
    outcome.output_rms = output.rms(static_cast<double>(problem_->value_width));
    outcome.detectable_error =
        largest_error + largest_allowance(row, lane, top, largest_size, largest_magnitude);
    return outcome;
  }

  /// The most that ExactAttention could allow an element of this size and magnitude, with the
  /// distance of its result from ours.
  [[nodiscard]] double largest_allowance(const QueryRow& row, std::size_t lane, double top,
                                         double size, double magnitude) const noexcept {
    const AttentionPrecision& precision = *precision_;
    const SoftmaxSums& sums = *job_.sums;
    const auto keys = static_cast<double>(row.keys.size());
    const double sink = row.sink == nullptr ? 0 : std::abs(*row.sink);
    const double key_sum =
        std::abs(problem_->scale) * static_cast<double>(problem_->width) * sums.largest_key;
    const double of_sink = precision.coherent.of(0, 0, sink) + precision.rounding.of(0, 0, sink);
    const double worst = std::max<double>(sums.worst_error[lane], of_sink) +
                         precision.shift_error(top) + precision.depth_error(keys, std::log(keys)) +
                         precision.query.loss * key_sum + precision.key.loss * query_sums_[lane];
    // Past this the allowance is the range of the values anyway.
    const double change = std::expm1(std::min(worst, 50.0));
    const double lost = keys * (precision.weight_loss + (1 + change) * std::exp(-kDroppedDepth));
    const RowAllowance allowance(precision, keys, {change + lost}, 1 + change);
    const double own = own_error(keys, lane, top, size + magnitude);
    size = std::min(size + own, sums.largest_value);
    magnitude = std::min(magnitude + own, sums.largest_value);
    return own + allowance({.value = size,
                            .magnitude = magnitude,
                            .partials = keys * magnitude,
                            .peak = magnitude,
                            .largest = sums.largest_value,
                            .weights = {change * magnitude + lost * sums.largest_value}});
  }

  /// How far our result may lie from the exact one. `reach` is an element's size plus its
  /// magnitude.
  [[nodiscard]] double own_error(double keys, std::size_t lane, double top,
                                 double reach) const noexcept {
    const SoftmaxSums& sums = *job_.sums;
    const double terms = query_sums_[lane] * sums.largest_key;
    const double of_weights =
        precision_->shift_error(top) +
        std::min<double>(sums.worst_error[lane],
                         precision_->plain.of(terms, terms, std::abs(top) + kDroppedDepth + terms));
    if (of_weights > kLargestMeanError) return 2 * sums.largest_value;
    const double roundings = kAttentionTileKeys + 2 * keys / kAttentionTileKeys;
    return (std::expm1(of_weights) + gamma(roundings, precision_->unit)) * reach;
  }

  const AttentionProblem* problem_;
  const AttentionPrecision* precision_;
  const HostKernels* kernels_;
  void (*add_tile_)(const AttentionTileJob&);
  std::int64_t value_lines_;
  QueryLanes* mask_;
  double* line_;
  /// Each query's scaled L1 norm.
  std::array<double, kAttentionBlockRows> query_sums_ = {};
  AttentionTileJob job_;
  /// The logarithm of the job's `lanes_per_row`.
  int spread_bits_ = 0;
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
