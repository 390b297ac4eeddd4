#pragma once

// Where the sums of a check are kept, and the panels in which they are made.

#include <algorithm>
#include <cmath>
#include <cstdint>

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
        if (!visit(Panel{product, count, row, std::min(panel_rows, m - row)})) return false;
      }
    }
    return true;
  }

  /// Where the sums of the panel's first row are in a part that keeps all rows or one panel.
  [[nodiscard]] std::int64_t first_slot(const Panel& panel, bool keeps_all) const noexcept {
    return keeps_all ? panel.first_product * m + panel.first_row : 0;
  }
  [[nodiscard]] ExpectedSums expected_of(const Panel& panel,
                                         std::int64_t index = 0) const noexcept {
    return expected.from_row(first_slot(panel, keeps_expected) + index * panel.rows);
  }
  [[nodiscard]] OutputSums output_of(const Panel& panel, std::int64_t index = 0) const noexcept {
    return output.from_row(first_slot(panel, keeps_output) + index * panel.rows, expected.groups);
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
  bool keeps_output = false;
  /// One for each B that `expected` covers.
  Coefficients* coefficients = nullptr;
  ExpectedSums expected;
  OutputSums output;

  /// The rest is for sums that were queued on a device, and are completed when they have arrived.
  DeviceSamples samples;
  std::int64_t samples_per_product = 0;
  bool repeats_bias = false;
  /// For each B that the device encoded, as in Session::encode and Session::measure_columns.
  struct Measures {
    double squared_table_norm;
    double largest_sum;
    double largest_value;
  }* measures = nullptr;
};

inline namespace MATCHECK_MODE {

inline ProductSums sums_of(const SumStore& store, const Panel& panel, std::int64_t index,
                           Scalars scalars, std::int64_t k) noexcept {
  const std::int64_t product = panel.first_product + index;
  const Coefficients& coefficients = store.coefficients_of(panel, index);
  return {coefficients,
          store.expected_of(panel, index),
          store.output_of(panel, index),
          store.samples.from(product * store.samples_per_product),
          scalars,
          static_cast<double>(k),
          panel.rows,
          (product * store.m + panel.first_row) * coefficients.columns};
}

inline void repeat_first_bias(const ExpectedSums& sums, std::int64_t rows,
                              double smallest) noexcept {
  for (std::int64_t slot = sums.groups; slot < rows * sums.groups; ++slot) {
    sums.bias_sums[slot] = sums.bias_sums[slot & (sums.groups - 1)];
    sums.bias_norms[slot] = sums.bias_norms[slot & (sums.groups - 1)];
  }
  std::fill_n(sums.smallest_biases, rows, smallest);
}

/// Derives the rest of a panel's sums from what a device has sent. It may be done again, and
/// cannot fail.
MATCHECK_RARE inline bool complete_queued_sums(const SumStore& store, const Panel& panel) noexcept {
  for (std::int64_t index = 0; index < panel.products; ++index) {
    if (store.repeats_bias) repeat_first_bias(store.expected_of(panel, index), panel.rows, 0);
    if (store.measures == nullptr) continue;
    Coefficients& coefficients = store.coefficients_of(panel, index);
    const SumStore::Measures& measures = store.measures[&coefficients - store.coefficients];
    coefficients.table_norm = std::sqrt(measures.squared_table_norm);
    coefficients.checksum_norm = std::sqrt(coefficients.groups[0].count) * coefficients.table_norm;
    coefficients.column_norm =
        opaque(std::sqrt(measures.largest_sum)) * std::sqrt(measures.largest_value);
  }
  return true;
}

/// Requires a store that keeps all sums.
MATCHECK_RARE inline bool has_unmeasured_row(const SumStore& store) noexcept {
  return !store.for_each_panel([&](const Panel& panel) {
    complete_queued_sums(store, panel);
    for (std::int64_t index = 0; index < panel.products; ++index) {
      const ProductSums sums = sums_of(store, panel, index, Scalars(), /*k=*/0);
      for (std::int64_t row = 0; row < panel.rows; ++row) {
        if (!sums.is_measured(row)) return false;
      }
    }
    return true;
  });
}

/// Queues the second half of the sums. `c` is the whole output.
inline void sum_output(const SumStore& store, const Panel& panel, const BatchedMatrix& c,
                       const Shape& batch, Queue& queue,
                       const Matrix* device_coefficients = nullptr) noexcept {
  const OutputSums output = store.output_of(panel);
  ProjectJob job = {c.at(panel.first_product, batch).take_rows(panel.first_row, panel.rows),
                    store.coefficients_of(panel).values,
                    store.expected.groups,
                    output.sums,
                    output.norms,
                    store.batch_of(panel, c),
                    device_coefficients};
  if (job.x.is_quantized()) [[unlikely]] {
    ProjectJob steps = job;
    steps.x = job.x.showing(Aspect::kSteps);
    steps.norms = output.step_norms;
    queue.project(steps);
  }
  queue.project(job);
}

}  // namespace MATCHECK_MODE

}  // namespace matcheck::detail
