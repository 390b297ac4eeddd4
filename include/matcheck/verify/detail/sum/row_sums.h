#pragma once

// The sums of some rows: what the inputs say that they should be, and what the output has.

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "matcheck/backend/detail/queue.h"
#include "matcheck/core/config.h"
#include "matcheck/verify/detail/bounds/portable_rules.h"
#include "matcheck/verify/detail/sum/checksums.h"

namespace matcheck::detail {

/// The backend's raw numbers: before alpha, beta and the table's scale.
struct ExpectedSums {
  ExpectedSums() noexcept = default;
  ExpectedSums(Arena& arena, std::int64_t rows, int group_count, bool has_bias,
               bool has_a_offsets) noexcept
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

struct OutputSums {
  OutputSums() noexcept = default;
  OutputSums(Arena& arena, std::int64_t rows, int groups, bool is_quantized) noexcept
      : sums(arena.take<double>(rows, groups)),
        norms(arena.take<double>(rows, groups)),
        step_norms(is_quantized ? arena.take<double>(rows, groups) : nullptr),
        is_suspect(arena.take<bool>(rows)) {}

  [[nodiscard]] OutputSums from_row(std::int64_t row, int groups) const noexcept {
    OutputSums rest = *this;
    rest.sums += row * groups;
    rest.norms += row * groups;
    if (step_norms != nullptr) rest.step_norms += row * groups;
    return rest;
  }

  double* sums = nullptr;
  double* norms = nullptr;
  /// Of the steps of a requantised output.
  double* step_norms = nullptr;
  /// The screen's verdicts on the rows that it is at.
  bool* is_suspect = nullptr;
};

inline namespace MATCHECK_MODE {

/// Both sides of the checksums of consecutive rows of one product, in the output's units.
struct ProductSums {
  [[nodiscard]] double product_scale() const noexcept {
    return opaque(scalars.alpha * coefficients.table_scale);
  }
  [[nodiscard]] double beta() const noexcept {
    return expected.bias_sums != nullptr ? scalars.beta : 0;
  }

  [[nodiscard]] double got(std::int64_t row, int g) const noexcept {
    return output.sums[slot(row, g)];
  }
  [[nodiscard]] double wanted(std::int64_t row, int g) const noexcept {
    const double product = opaque(product_scale() * expected.sums[slot(row, g)]);
    return beta() == 0 ? product : opaque(product + beta() * expected.bias_sums[slot(row, g)]);
  }
  [[nodiscard]] double residual(std::int64_t row, int g) const noexcept {
    return std::abs(got(row, g) - wanted(row, g));
  }

  [[nodiscard]] double output_norm(std::int64_t row, int g) const noexcept {
    return output.norms[slot(row, g)];
  }
  [[nodiscard]] double bias_norm(std::int64_t row, int g) const noexcept {
    return beta() == 0 ? 0 : std::abs(beta() * expected.bias_norms[slot(row, g)]);
  }
  /// No group's terms, times their coefficients, have a larger L2 norm.
  [[nodiscard]] double terms(std::int64_t row) const noexcept {
    return std::abs(product_scale() * expected.term_norms[row]);
  }
  /// The L2 norm of the row of A, and its largest offset.
  [[nodiscard]] double a_norm(std::int64_t row) const noexcept { return expected.row_norms[row]; }
  [[nodiscard]] double a_offset(std::int64_t row) const noexcept {
    return expected.row_offsets == nullptr ? 0 : expected.row_offsets[row];
  }

  /// Bounds the L2 norm of the terms that offsets add, from the norms and offsets of both sides.
  [[nodiscard]] double offset_terms(double norm_of_a, double offset_of_a, double norm_of_b,
                                    double offset_of_b) const noexcept {
    const double of_b = offset_of_b == 0 ? 0 : norm_of_a * offset_of_b;
    const double of_a =
        offset_of_a == 0 ? 0 : offset_of_a * (norm_of_b + std::sqrt(depth) * offset_of_b);
    return std::abs(scalars.alpha) * (of_a + of_b);
  }
  /// The same for any group of the row.
  [[nodiscard]] double offset_terms(std::int64_t row) const noexcept {
    return offset_terms(a_norm(row), a_offset(row), coefficients.table_norm,
                        coefficients.offset_norm);
  }

  /// False if the row's sums say nothing.
  [[nodiscard]] bool is_measured(std::int64_t row) const noexcept {
    return !is_same(output_norm(row, 0), kUnmeasured);
  }

  /// For integers: whether no step of the group's sums can have left the integers of a double.
  [[nodiscard]] bool has_exact_sums(std::int64_t row, int g) const noexcept {
    const double root_count = std::sqrt(coefficients.groups[g].count);
    const double of_product =
        std::min(root_count * std::sqrt(depth) * terms(row),
                 std::abs(scalars.alpha) * a_norm(row) * coefficients.checksum_norm);
    return are_sums_exact(coefficients.exact_limit(), root_count, coefficients.groups[g].norm,
                          of_product, output_norm(row, g) + bias_norm(row, g));
  }

  [[nodiscard]] RowSums row_sums(std::int64_t row) const noexcept {
    const std::int64_t first = slot(row, 0);
    const auto from_first = [&](const double* values) {
      return values != nullptr ? values + first : nullptr;
    };
    return {output.sums + first,
            output.norms + first,
            expected.sums + first,
            from_first(expected.bias_sums),
            from_first(expected.bias_norms),
            from_first(output.step_norms),
            terms(row),
            offset_terms(row),
            beta() == 0 ? 0 : std::abs(beta() * expected.smallest_biases[row]),
            coefficients.used_groups()};
  }

  [[nodiscard]] std::int64_t slot(std::int64_t row, int g) const noexcept {
    return row * expected.groups + g;
  }
  /// Where the row starts in the output's row-major order.
  [[nodiscard]] std::int64_t position(std::int64_t row) const noexcept {
    return first_position + row * row_step;
  }

  const Coefficients& coefficients;
  ExpectedSums expected;
  OutputSums output;
  Scalars scalars;
  double depth;
  std::int64_t rows;
  std::int64_t first_position;
  std::int64_t row_step;
};

}  // namespace MATCHECK_MODE

}  // namespace matcheck::detail
