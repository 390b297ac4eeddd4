#include "ascend/matrix_sums.h"

#include <vector>

#include "matcheck/core/detail/random.h"

namespace matcheck::detail::cann {
namespace {

/// Three bf16 have the 24 significant bits of an f32.
constexpr std::int64_t kParts = 3;

/// With n buckets in a row, its norm has a relative deviation of 1 / sqrt(2 n). A residual over it
/// follows Student's t with n degrees of freedom, which exceeds 5.5 margins as rarely as a normal
/// value exceeds 5.5.
struct Estimator {
  std::int64_t buckets;
  float margin;
};
constexpr Estimator kOfOutputs = {128, 1.06F};
/// Beside the rounding of a 16-bit output, the terms add little noise.
constexpr Estimator kOfTerms = {64, 1.13F};
/// They give a group's norm a relative deviation of an eighth.
constexpr std::int64_t kFewestGroupBuckets = 32;
/// Two such deviations.
constexpr float kGroupLeeway = 1.25;

/// [1, lines, columns], and true where the column is the line's modulo `lines`.
Flag stripes(Program& program, std::int64_t lines, std::int64_t columns) {
  const Real line(program.count_to(DType::kF32, lines));
  const std::int64_t rounds = ceil_div(columns, lines);
  const Array line_of_column =
      program.reshaped(expanded(line, {rounds, lines}), {1, 1, rounds * lines});
  return split(line, 0, 1) == Real(cut(line_of_column, 2, 0, columns));
}

Real norm_of(const Array& x, int axis) {
  return Real(x.program->reduce(Program::Reduction::kNorm, x, axis));
}

/// Brings the largest weight just below 2^15. Three f16 then hold every weight down to 2^-15 of it
/// exactly, and smaller ones within 2^-39 of it.
Real scale_for_f16(const Real& lines, const Real& weights) {
  constexpr float kKeepsTheScaleFinite = 0x1p-100F;
  const Real largest = largest_along(larger(largest_along(fabs(lines), 1), fabs(weights)), 2);
  return 0x1p14F / power_of_two_below(larger(largest, kKeepsTheScaleFinite));
}

/// A group's own buckets are few. So it gets its usual share of the row's norm, unless they show
/// that it has more or less in this row.
Real pooled(const Real& norms) {
  if (norms.shape[kGroupAxis] == 1) return norms;
  const Real squares = norms * norms;
  const Real of_row = sum_along(squares, kGroupAxis);
  const Real shares = squares / of_row;
  const Real of_all_rows = sum_along(choose(is_finite(shares), shares, 0), kRowAxis);
  const Real usual_shares = of_all_rows / larger(sum_along(of_all_rows, kGroupAxis), 1);
  return larger(smaller(sqrt(usual_shares * of_row), norms * kGroupLeeway), norms / kGroupLeeway);
}

struct Multiplied {
  Real sums;
  Real norm_estimates;
};

/// Multiplies the rows of a compact `x` by `lines`. Estimates their norms with `weights`, whose
/// signs are random, in that many `groups`, which may be none.
Multiplied multiply_and_estimate(const Array& x, const Real& lines, const Real& weights,
                                 std::int64_t groups, Estimator estimator) {
  Program& program = *x.program;
  const std::int64_t rows = x.shape[1];
  const std::int64_t columns = x.shape[2];
  const std::int64_t count = lines.shape[1];
  const std::int64_t buckets =
      groups == 0 ? 0
                  : std::min(std::max(estimator.buckets / groups, kFewestGroupBuckets),
                             ceil_div(columns, groups));
  const Real scale = x.dtype == DType::kF16 ? scale_for_f16(lines, weights) : 1;

  const Array factor = program.temporary(x.dtype, {1, kParts * count + buckets * groups, columns});
  Real rest = lines * scale;
  for (std::int64_t index = 0; index < kParts; ++index) {
    const Array part = cut(factor, 1, index * count, count);
    program.write(part, rest);
    rest = rest - widened(part);
  }
  if (groups > 0) {
    program.write_where(cut(factor, 1, kParts * count, buckets * groups),
                        stripes(program, buckets * groups, columns),
                        program.cast(weights * scale, x.dtype), program.number(x.dtype, 0));
  }
  const Real product(program.multiply(without_axis(factor, 0), swapped(without_axis(x, 0), 0, 1)));
  const Real sums = sum_along(split(cut(product, 0, 0, kParts * count), 0, count), 0) / scale;
  if (groups == 0) return {sums, 0};
  const Array in_buckets =
      program.reshaped(cut(product, 0, kParts * count, buckets * groups), {buckets, groups, rows});
  const Real norms = norm_of(in_buckets, 0) / scale;
  const bool is_exact = buckets * groups >= columns;
  return {sums, is_exact ? norms : pooled(norms) * estimator.margin};
}

/// [1, 1, count].
Real random_signs(Program& program, std::int64_t count) {
  std::vector<float> signs(static_cast<std::size_t>(count));
  for (std::uint64_t index = 0; float& sign : signs)
    sign = random_bits(0, index++) % 2 == 0 ? 1 : -1;
  return Real(program.reshaped(program.constants(DType::kF32, std::as_bytes(std::span(signs))),
                               {1, 1, count}));
}

}  // namespace

Projection project_on_matrix_unit(const Array& x, const ColumnCoefficients& coefficients,
                                  int groups) {
  Program& program = *x.program;
  const Array rows = program.compact(x);
  const std::int64_t columns = x.shape[2];
  const Real& weights = coefficients.values;
  // CANN would copy a view that leaves out the last columns, so then the whole row's norm must do.
  const bool has_equal_groups = columns % groups == 0;
  const Real plain = widened(
      swapped(without_axis(norm_of(split(rows, 2, has_equal_groups ? groups : 1), 2), 2), 1, 2));
  // Undamped coefficients lie within 13% of this mean, to which damped ones add little.
  const Real usual_weight = sum_along(weights * weights, 2) / sum_along(fabs(weights), 2);
  const bool needs_estimates = coefficients.may_be_damped || !has_equal_groups;
  const Multiplied product =
      multiply_and_estimate(rows, choose(stripes(program, groups, columns), weights, 0), weights,
                            needs_estimates ? groups : 0, kOfOutputs);
  const Real usual = plain * usual_weight;
  return {product.sums, needs_estimates ? smaller(usual, product.norm_estimates) : usual,
          largest_along(plain, kGroupAxis)};
}

Application apply_on_matrix_unit(const Array& a, const Table& table) {
  Program& program = *a.program;
  const Array rows = program.compact(a);
  const Real row_norm = swapped(norm_of(rows, 2), 1, 2);
  const Multiplied product = multiply_and_estimate(
      rows, table.sums, table.norms * random_signs(program, a.shape[2]), 1, kOfTerms);
  return {product.sums, smaller(row_norm * largest_along(table.norms, 2), product.norm_estimates),
          row_norm};
}

}  // namespace matcheck::detail::cann
