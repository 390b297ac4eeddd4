#include "ascend/derivation.h"

#include "ascend/chosen_rows.h"

namespace matcheck::detail::cann {
namespace {

/// `norms` are those of B's columns.
Real column_sizes(Sums& sums, const rules::ScreenRules& rules, const JobArrays& arrays,
                  const Real& norms) {
  if (!arrays.bias) return norms;
  const auto first_row = [&](const Array& x) { return cut(cut(x, 0, 0, norms.shape[0]), 1, 0, 1); };
  // A product element is about rms(A) times a column norm; one row of A stands for the rest.
  const Real factor =
      rules.bias_factor * sqrt(rules.samples.depth) / sums.row_norms(first_row(arrays.a));
  return choose(
      is_finite(factor),
      rules::size_with_bias(norms, widened(first_row(*arrays.bias)), factor, rules.mask_ceiling),
      norms);
}

/// The lower median of those that are finite and positive.
Real median_size(Program& program, const Real& sizes) {
  const std::int64_t n = sizes.shape[2];
  const Flag counts = is_finite(sizes) && sizes > 0;
  const Real descending(program.rank(choose(counts, sizes, 0), n).values);
  const Real place(program.count_to(DType::kF32, n));
  const Flag is_in_lower_half = 2 * place + 1 >= sum_along(to_real(counts), 2);
  return largest_along(choose(is_in_lower_half, descending, 0), 2);
}

Real damping_factors(Program& program, const rules::ScreenRules& rules, const Real& sizes) {
  const Real ceiling = rules::damping_ceiling(median_size(program, sizes));
  return choose(sizes > ceiling, rules::damping_factor(sizes, ceiling, rules.smallest_factor), 1);
}

void keep(Program& program, const ScreenJob& job, const Array& b, const Encoding& encoding) {
  const DerivedChecksums kept = job.derived(job.kept, job.part.first_product);
  const auto write = [&](const Matrix& to, const Array& from) {
    const std::int64_t products = job.shares_b() ? 1 : job.part.products;
    if (to.rows * to.columns > 0)
      program.write(array_of(program, to, products, job.derived_bytes()), from);
  };
  const Table& table = encoding.table;
  write(kept.coefficients, encoding.coefficients.values);
  write(kept.table.take_rows(0, job.groups), table.sums);
  write(kept.table.take_rows(job.groups, 1), table.norms * table.norms);
  const Spread& columns = job.sentinels;
  write(kept.sentinels.transposed(),
        swapped(cut(b, 2, columns.first, columns.count, columns.step), 1, 2));
  for (std::int64_t index = 0; const Real& measure : fields_of(encoding.measures))
    write(kept.measures.take_columns(index++, 1), measure.in(program));
}

}  // namespace

Encoding prepared_encoding(Program& program, const ScreenJob& job,
                           const rules::ScreenRules& rules) {
  const Real lines = widened(array_of(program, job.prepared.table));
  return {
      {Real(array_of(program, job.prepared.coefficients)), rules.measures.smallest.constant < 1},
      {cut(lines, 1, 0, job.groups), sqrt(cut(lines, 1, job.groups, 1))},
      rules.measures};
}

Encoding derive_encoding(Program& program, Sums& sums, const ScreenJob& job,
                         const rules::ScreenRules& rules, const JobArrays& arrays) {
  const Array& b = arrays.b;
  const std::int64_t n = b.shape[2];
  const auto undamped = std::as_bytes(std::span(job.coefficients, static_cast<std::size_t>(n)));
  Real values(program.reshaped(program.constants(DType::kF32, undamped), {1, 1, n}));
  const Real column_norms = sums.row_norms(swapped(b, 1, 2));
  if (job.damps)
    values =
        values * damping_factors(program, rules, column_sizes(sums, rules, arrays, column_norms));

  Encoding encoding = {{values, job.damps}, {}, {}};
  rules::Measures& measures = encoding.measures;
  measures.smallest = 1 / largest_along(1 / fabs(values), 2);
  measures.norm = sqrt(sum_along(values * values, 2));
  // A NaN must not hide the other products' norms in the totals.
  measures.column_norm = largest_along(choose(column_norms >= 0, column_norms, 0), 2);
  measures.is_in_range = 1;
  if (b.shape[1] > 0) {
    const Projection projection = sums.project(b, encoding.coefficients, job.groups);
    const Real norms = largest_along(projection.norms, kGroupAxis);
    encoding.table = {projection.sums, norms};
    measures.checksum_norm = rules.root_count * sqrt(sum_along(norms * norms, 2));
    const Real largest = largest_along(norms, 2);
    const Real size = sum_along(sum_along(fabs(projection.sums), 2), kGroupAxis);
    // With a NaN or an infinity in B, no row clears whatever the range.
    const Flag is_plain =
        is_finite(measures.column_norm) && (is_in_range(rules, largest) || size + largest == 0);
    measures.is_in_range = to_real(is_plain || !is_finite(size));
  }
  if (job.keeps_derived) keep(program, job, b, encoding);
  return encoding;
}

}  // namespace matcheck::detail::cann
