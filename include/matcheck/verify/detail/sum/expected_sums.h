#pragma once

// What the inputs say about the checksums of some rows of the output.

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

#include "matcheck/backend/detail/queue.h"
#include "matcheck/core/config.h"
#include "matcheck/core/detail/strict_math.h"
#include "matcheck/verify/detail/confirm/tile_sizes.h"
#include "matcheck/verify/detail/lower/problem.h"
#include "matcheck/verify/detail/sum/checksums.h"

namespace matcheck::detail {

/// The backend's raw numbers: before alpha, beta and the table's scale.
struct ExpectedSums {
  ExpectedSums() noexcept = default;
  ExpectedSums(Arena& arena, std::int64_t rows, int group_count, bool has_bias,
               bool has_a_offsets = false) noexcept
      : groups(group_count),
        sums(arena.take<double>(rows, groups)),
        term_norms(arena.take<double>(rows)),
        row_norms(arena.take<double>(rows)),
        row_offsets(has_a_offsets ? arena.take<double>(rows) : nullptr) {
    if (!has_bias) return;
    bias_sums = arena.take<double>(rows, groups);
    bias_norms = arena.take<double>(rows, groups);
    smallest_biases = arena.take<double>(rows);
  }

  [[nodiscard]] ExpectedSums from_row(std::int64_t row) const noexcept {
    ExpectedSums rest = *this;
    rest.sums += row * groups;
    rest.term_norms += row;
    rest.row_norms += row;
    if (row_offsets != nullptr) rest.row_offsets += row;
    if (bias_sums == nullptr) return rest;
    rest.bias_sums += row * groups;
    rest.bias_norms += row * groups;
    rest.smallest_biases += row;
    return rest;
  }

  void repeat_first_bias(std::int64_t rows) const noexcept {
    for (std::int64_t row = 1; row < rows; ++row) {
      std::copy_n(bias_sums, groups, bias_sums + row * groups);
      std::copy_n(bias_norms, groups, bias_norms + row * groups);
    }
  }

  void clear_bias(std::int64_t rows) const noexcept {
    std::fill_n(bias_sums, rows * groups, 0.0);
    std::fill_n(bias_norms, rows * groups, 0.0);
    std::fill_n(smallest_biases, rows, 0.0);
  }

  int groups = 0;
  double* sums = nullptr;
  double* term_norms = nullptr;
  double* row_norms = nullptr;
  /// The largest offset in each row of a quantised A.
  double* row_offsets = nullptr;
  double* bias_sums = nullptr;
  double* bias_norms = nullptr;
  /// A lower bound on |bias| in each row.
  double* smallest_biases = nullptr;
};

inline namespace MATCHECK_MODE {

/// Fills in the forecast for the block's rows. `bias_row` is scratch for one row of a bias.
/// Returns false if the queue failed.
[[nodiscard]] inline bool make_forecast(Queue& queue, const Block& block,
                                        const Checksums& checksums, double* bias_row,
                                        const ExpectedSums& forecast) noexcept {
  const Coefficients& coefficients = checksums.coefficients;
  const std::int64_t rows = block.a.rows;
  const int groups = forecast.groups;
  if (forecast.row_offsets != nullptr) {
    find_offsets(queue, block.a, forecast.row_offsets, forecast.row_norms);
  }
  queue.apply({block.a, checksums.table, forecast.sums, forecast.term_norms, forecast.row_norms});
  if (!block.bias) return queue.finish();

  const Matrix& bias = *block.bias;
  if (bias.column_stride_bytes == 0) {
    queue.fetch(bias.take_columns(0, 1).transposed(), forecast.smallest_biases);
    if (!queue.finish()) return false;
    for (std::int64_t row = 0; row < rows; ++row) {
      const double value = forecast.smallest_biases[row];
      for (int g = 0; g < groups; ++g) {
        forecast.bias_sums[row * groups + g] = value * coefficients.groups[g].sum;
        forecast.bias_norms[row * groups + g] = std::abs(value) * coefficients.groups[g].norm;
      }
      forecast.smallest_biases[row] = std::abs(value);
    }
    return true;
  }

  if (bias.row_stride_bytes != 0) {
    queue.project({bias, coefficients.weights, groups, forecast.bias_sums, forecast.bias_norms});
    std::fill_n(forecast.smallest_biases, rows, 0.0);  // Not worth another pass over a matrix.
    return queue.finish();
  }

  const Matrix first_row = bias.take_rows(0, 1);
  queue.project({first_row, coefficients.weights, groups, forecast.bias_sums, forecast.bias_norms});
  queue.fetch(first_row, bias_row);
  if (!queue.finish()) return false;
  forecast.repeat_first_bias(rows);
  std::uint64_t smallest = kInfinityBits;
  for (std::int64_t column = 0; column < bias.columns; ++column) {
    smallest = std::min(smallest, magnitude_bits(bias_row[column]));
  }
  std::fill_n(forecast.smallest_biases, rows, std::bit_cast<double>(smallest));
  return true;
}

}  // namespace MATCHECK_MODE
}  // namespace matcheck::detail
