#pragma once

// Keeps the screen for a scaled product. A row's factor goes into its expected sums, and the
// columns' factors come out of the output's through the coefficients.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <span>

#include "matcheck/verify/detail/bounds/epilogue.h"
#include "matcheck/verify/detail/sum/sum_store.h"

namespace matcheck::detail::inline MATCHECK_MODE {

class ScaledSums {
 public:
  /// Requires a problem with an epilogue and with elements, which start at `first_position`.
  ScaledSums(const Problem& problem, std::int64_t first_position) noexcept
      : problem_(problem), epilogue_(*problem.epilogue), first_position_(first_position) {}

  /// False if no checksum survives the epilogue.
  [[nodiscard]] bool is_linear() noexcept {
    bool has_column_factors = false;
    for (const EpilogueStep& step : epilogue_.steps) {
      if (!step.factors || (follows_columns(step) && follows_rows(step))) return false;
      has_column_factors = has_column_factors || follows_columns(step);
    }
    if (!has_column_factors) return true;
    // Coefficients are floats, and rounding them must not be the main noise.
    if (problem_.c.first.dtype == DType::kF64) return false;
    double smallest = largest_ = std::abs(column_factor(0));
    for (std::int64_t column = 1; column < problem_.geometry.n; ++column) {
      const double size = std::abs(column_factor(column));
      largest_ = max_magnitude(largest_, size);
      smallest = std::min(smallest, size);
    }
    return is_finite(largest_) && smallest > kSmallestCoefficient * largest_;
  }

  void divide(Arena& arena) noexcept {
    coefficients_ = arena.take<float>(round_up(problem_.geometry.n, kCoefficientPadding));
  }

  /// Follows the expected sums of the panel, and waits for both halves. Requires is_linear().
  [[nodiscard]] bool sum_output(const SumStore& store, const Panel& panel, Queue& queue) noexcept {
    const Geometry& geometry = problem_.geometry;
    for (std::int64_t index = 0; index < panel.products; ++index) {
      const std::int64_t product = panel.first_product + index;
      const float* const plain = store.coefficients_of(panel, index).values;
      for (std::int64_t column = 0; column < geometry.n; ++column) {
        coefficients_[column] = static_cast<float>(static_cast<double>(plain[column]) *
                                                   opaque(largest_ / column_factor(column)));
      }
      std::fill(coefficients_ + geometry.n,
                coefficients_ + round_up(geometry.n, kCoefficientPadding), 0.0F);
      project_output(panel.rows_of(problem_.c.at(product, geometry.batch)), coefficients_,
                     store.expected.groups, store.output_of(panel, index), {}, queue);
      if (!queue.finish()) return false;
      const ExpectedSums expected = store.expected_of(panel, index);
      for (std::int64_t row = 0; row < panel.rows; ++row) {
        const std::int64_t line = product * geometry.m + panel.first_row + row * panel.row_step;
        scale(expected.from_row(row), largest_ * factor(line * geometry.n, /*of_columns=*/false));
      }
    }
    return true;
  }

 private:
  [[nodiscard]] bool varies_along(const EpilogueStep& step, int axis) const noexcept {
    return broadcast_stride(*step.factors, axis, epilogue_.shape.rank()) != 0;
  }
  [[nodiscard]] bool follows_columns(const EpilogueStep& step) const noexcept {
    return problem_.geometry.n > 1 && varies_along(step, epilogue_.shape.rank() - 1);
  }
  /// Within this problem, which may be a part of the output.
  [[nodiscard]] bool follows_rows(const EpilogueStep& step) const noexcept {
    const Geometry& geometry = problem_.geometry;
    const Shape first = unravel(first_position_, epilogue_.shape);
    const Shape last = unravel(
        first_position_ + problem_.batch_count() * geometry.m * geometry.n - 1, epilogue_.shape);
    bool has_moved = false;
    for (int axis = 0; axis + 1 < epilogue_.shape.rank(); ++axis) {
      has_moved = has_moved || first[axis] != last[axis];
      if (has_moved && varies_along(step, axis)) return true;
    }
    return false;
  }

  [[nodiscard]] double factor(std::int64_t position, bool of_columns) const noexcept {
    double product = 1;
    for (const EpilogueStep& step : epilogue_.steps) {
      if (follows_columns(step) == of_columns)
        product *= factor_at(*step.factors, epilogue_.shape, first_position_ + position);
    }
    return product;
  }
  [[nodiscard]] double column_factor(std::int64_t column) const noexcept {
    return factor(column, /*of_columns=*/true);
  }

  static void scale(const ExpectedSums& row, double factor) noexcept {
    const auto multiply = [](double* values, int count, double by) {
      for (int index = 0; values != nullptr && index < count; ++index) values[index] *= by;
    };
    multiply(row.sums, row.groups, factor);
    multiply(row.bias_sums, row.groups, factor);
    multiply(row.bias_norms, row.groups, std::abs(factor));
    for (double* const size : {row.term_norms, row.row_norms, row.row_offsets, row.smallest_biases})
      multiply(size, 1, std::abs(factor));
  }

  const Problem& problem_;
  const Epilogue& epilogue_;
  std::int64_t first_position_;
  /// Of the columns' factors. It moves to the rows, so that no error in the output shrinks.
  double largest_ = 1;
  float* coefficients_ = nullptr;
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
