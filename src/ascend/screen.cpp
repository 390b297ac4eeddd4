#include "ascend/screen.h"

#include "ascend/booking.h"
#include "ascend/verdicts.h"

namespace matcheck::detail::cann {
namespace {

Array columns_as_rows(const Array& b, const Spread& columns) {
  return b.program->compact(swapped(cut(b, 2, columns.first, columns.count, columns.step), 1, 2));
}

/// Of the first products only, if they share B.
Samples weigh_whole_rows(Sums& sums, const rules::SampleRules& rules, JobArrays arrays) {
  const auto first_products = [&](const Array& x) { return cut(x, 0, 0, arrays.b.shape[0]); };
  arrays.a = first_products(arrays.a);
  arrays.c = first_products(arrays.c);
  if (arrays.bias) arrays.bias = first_products(*arrays.bias);
  return weigh(sums, rules, arrays, usual_whole_rows(arrays.c.shape[1]), {0, arrays.b.shape[2]},
               swapped(arrays.b, 1, 2));
}

/// A large bias may hide the product.
Real smallest_bias(const Array& bias) {
  if (bias.shape[1] > 1 && bias.strides[2] != 0) return 0;
  const Real sizes = fabs(widened(bias.strides[2] == 0 ? cut(bias, 2, 0, 1) : bias));
  return swapped(0 - largest_along(0 - sizes, 2), 1, 2);
}

JobSums sum_checksums(Program& program, Sums& sums, const ScreenJob& job,
                      const rules::ScreenRules& rules, const JobArrays& arrays) {
  const bool is_prepared = job.kind == ScreenJob::Kind::kPrepared;
  const Encoding encoding = is_prepared ? prepared_encoding(program, job, rules)
                                        : derive_encoding(program, sums, job, rules, arrays);
  JobSums all = {.shape = {job.part.products, 1, job.part.rows}, .measures = encoding.measures};
  all.output = sums.project(arrays.c, encoding.coefficients, job.groups);
  all.a = sums.apply(arrays.a, encoding.table);
  if (arrays.bias) {
    all.bias = sums.project(*arrays.bias, encoding.coefficients, job.groups);
    all.smallest_bias = smallest_bias(*arrays.bias);
  }
  if (job.sentinels.count > 0) {
    const Array lines = is_prepared ? array_of(program, job.prepared.sentinels.transposed())
                                    : columns_as_rows(arrays.b, job.sentinels);
    // As on the host, a group's terms stand for an element's. That spares a pass over the samples.
    const Real table_scale = fabs(rules.plain.parameters.product_scale / rules.samples.alpha);
    all.samples = weigh(sums, rules.samples, arrays, sampled_rows(job.part.rows), job.sentinels,
                        lines, all.a.term_norm * (table_scale / rules.largest_norm));
  }
  if (job.tests_whole_rows) all.whole_rows = weigh_whole_rows(sums, rules.samples, arrays);
  return all;
}

}  // namespace

void record_screen(Program& program, const ScreenJob& job, MatrixUnit unit) {
  const Problem& problem = job.problem;
  const ChosenRows chosen(program, job);
  JobArrays arrays = {chosen.rows_of(problem.a), chosen.rows_of(problem.c), {}, {}};
  // Even an output that repeats one row has a verdict for each.
  if (arrays.c.shape[0] < job.part.products || arrays.c.shape[1] < job.part.rows)
    arrays.c = expanded(arrays.c, {job.part.products, job.part.rows, problem.geometry.n});
  if (problem.bias) arrays.bias = chosen.rows_of(*problem.bias);
  if (job.kind != ScreenJob::Kind::kPrepared) arrays.b = chosen.matrices_of(problem.b);

  Sums sums(program, unit);
  const rules::ScreenRules first_rules = as_constants(job.tests[0].rules);
  const bool is_exhaustive = job.kind == ScreenJob::Kind::kExhaustive;
  const JobSums all =
      is_exhaustive
          ? JobSums{.shape = {},
                    .samples = weigh(sums, first_rules.samples, arrays, {0, job.part.rows},
                                     {0, problem.geometry.n}, swapped(arrays.b, 1, 2))}
          : sum_checksums(program, sums, job, first_rules, arrays);
  // The first entry is written last, since `rotates` reads it.
  for (std::size_t index = job.test_count; index-- > 0;) {
    const ScreenTest& test = job.tests.at(index);
    const rules::ScreenRules rules = as_constants(test.rules);
    book(program, job, test, chosen, arrays,
         is_exhaustive ? judge_elements(rules, *all.samples) : judge_checksums(rules, all));
  }
}

}  // namespace matcheck::detail::cann
