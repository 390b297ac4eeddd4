#pragma once

// Where the sums of a check are kept, and the panels in which they are made.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <utility>

#include "matcheck/core/config.h"
#include "matcheck/verify/detail/lower/problem.h"
#include "matcheck/verify/detail/sum/row_sums.h"

namespace matcheck::detail {

/// The rows that are summed at once: some of one product, or all of several products that follow
/// each other along one batch axis.
struct Panel {
  /// Bounds the memory of a check that keeps one panel at a time.
  static constexpr std::int64_t kMaxRows = 4096;

  std::int64_t first_product;
  std::int64_t products;
  std::int64_t first_row;
  std::int64_t rows;
  std::int64_t row_step;
  /// The panel before had another B, or there was none.
  bool starts_b;

  template <class Rows>
  [[nodiscard]] Rows rows_of(const Rows& x) const noexcept {
    return x.take_rows(first_row, rows, row_step);
  }
};

/// Numbers only, so it can outlive the tensors.
struct SumStore {
  /// Calls `visit(panel)` while that returns true, and returns whether it always did.
  template <class Visit>
  [[nodiscard]] bool for_each_panel(const Visit& visit) const noexcept {
    for (std::int64_t product = 0, count = 0; product < products; product += count) {
      count = panel_products == 1
                  ? 1
                  : std::min(panel_products, inner_products - product % inner_products);
      for (std::int64_t row = 0; row < m; row += panel_rows) {
        const bool starts_b = row == 0 && (product == 0 || product % products_per_b == 0);
        if (!visit(Panel{product, count, row, std::min(panel_rows, m - row), 1, starts_b}))
          return false;
      }
    }
    return true;
  }

  /// The same for some of the rows. Requires panels of one product.
  template <class Visit>
  MATCHECK_RARE [[nodiscard]] bool for_each_panel(const RowChoice& choice,
                                                  const Visit& visit) const noexcept {
    std::int64_t last_b = -1;
    return for_each_run(choice, [&](std::int64_t product, const Spread& run) {
      for (std::int64_t row = 0; row < run.count; row += panel_rows) {
        const std::int64_t b = product / products_per_b;
        if (!visit(Panel{product, 1, run[row], std::min(panel_rows, run.count - row), run.step,
                         std::exchange(last_b, b) != b})) {
          return false;
        }
      }
      return true;
    });
  }

  /// Kept sums need a panel of adjacent rows.
  [[nodiscard]] ExpectedSums expected_of(const Panel& panel,
                                         std::int64_t index = 0) const noexcept {
    const std::int64_t first = keeps_expected ? panel.first_product * m + panel.first_row : 0;
    return expected.from_row(first + index * panel.rows);
  }
  [[nodiscard]] OutputSums output_of(const Panel& panel, std::int64_t index = 0) const noexcept {
    return output.from_row(index * panel.rows, expected.groups);
  }
  [[nodiscard]] Coefficients& coefficients_of(const Panel& panel,
                                              std::int64_t index = 0) const noexcept {
    if (keeps_expected) return coefficients[(panel.first_product + index) / products_per_b];
    return coefficients[products_per_b == 1 ? index : 0];
  }

  /// How a job on one of the problem's tensors runs through the panel.
  [[nodiscard]] Batch batch_of(const Panel& panel, const BatchedMatrix& x) const noexcept {
    if (panel.products == 1) return {};
    const std::int64_t floats = coefficients_of(panel, 1).values - coefficients_of(panel).values;
    return {panel.products, x.batch_strides_bytes[inner_axis], floats * size_bytes(DType::kF32)};
  }

  std::int64_t m = 0;
  std::int64_t products = 0;
  /// How many products in a row use the same B.
  std::int64_t products_per_b = 1;
  /// The batch axis along which panels run, and its extent.
  int inner_axis = -1;
  std::int64_t inner_products = 1;
  std::int64_t panel_products = 1;
  std::int64_t panel_rows = 0;

  bool keeps_expected = false;
  /// One for each B that `expected` covers.
  Coefficients* coefficients = nullptr;
  ExpectedSums expected;
  OutputSums output;
};

inline namespace MATCHECK_MODE {

inline ProductSums sums_of(const SumStore& store, const Panel& panel, std::int64_t index,
                           Scalars scalars, std::int64_t k) noexcept {
  const std::int64_t product = panel.first_product + index;
  const Coefficients& coefficients = store.coefficients_of(panel, index);
  return {coefficients,
          store.expected_of(panel, index),
          store.output_of(panel, index),
          scalars,
          static_cast<double>(k),
          panel.rows,
          (product * store.m + panel.first_row) * coefficients.columns,
          panel.row_step * coefficients.columns};
}

inline void repeat_first_bias(const ExpectedSums& sums, std::int64_t rows,
                              double smallest) noexcept {
  for (std::int64_t slot = sums.groups; slot < rows * sums.groups; ++slot) {
    sums.bias_sums[slot] = sums.bias_sums[slot & (sums.groups - 1)];
    sums.bias_norms[slot] = sums.bias_norms[slot & (sums.groups - 1)];
  }
  std::fill_n(sums.smallest_biases, rows, smallest);
}

inline void project_output(const Matrix& c, const float* coefficients, int groups,
                           const OutputSums& output, const Batch& batch, Queue& queue) noexcept {
  const ProjectJob job = {c, coefficients, groups, output.sums, output.norms, batch};
  if (c.is_quantized()) [[unlikely]] {
    ProjectJob steps = job;
    steps.x = c.showing(Aspect::kSteps);
    steps.norms = output.step_norms;
    queue.project(steps);
  }
  queue.project(job);
}

/// Queues the second half of the sums. `c` is the whole output.
inline void sum_output(const SumStore& store, const Panel& panel, const BatchedMatrix& c,
                       const Shape& batch, Queue& queue) noexcept {
  project_output(panel.rows_of(c.at(panel.first_product, batch)),
                 store.coefficients_of(panel).values, store.expected.groups, store.output_of(panel),
                 store.batch_of(panel, c), queue);
}

}  // namespace MATCHECK_MODE

}  // namespace matcheck::detail
