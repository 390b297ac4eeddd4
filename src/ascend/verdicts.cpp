#include "ascend/verdicts.h"

namespace matcheck::detail::cann {
namespace {

/// What a product's samples say about the kernel.
struct Evidence {
  Real telling;
  Real cancelling;
  Real with_parts;
};

Evidence evidence_of(const Samples& samples) {
  const rules::SampleTotals& rows = samples.totals;
  return {sum_along(rows.telling, kRowAxis), sum_along(rows.cancelling, kRowAxis),
          sum_along(rows.with_parts, kRowAxis)};
}

/// The lower median keeps an odd row from loosening the others.
Real median_gain(const Samples& samples) {
  const rules::SampleTotals& rows = samples.totals;
  const Real gains =
      choose(rows.harmful == 0, rules::noise_gain_of(rows.squared_errors, samples.columns), 1);
  const std::int64_t place = gains.shape[kRowAxis] / 2;
  return cut(Real(gains.program->rank(gains, place + 1).values), kRowAxis, place, 1);
}

/// One wrong sample widens the screen as parts would, so it must be found among the samples.
Flag allows_parts(const rules::ScreenRules& rules, const Evidence& evidence) {
  return rules.samples.parts_of_peak > 0 &&
         !(rules.recomputes != 0 &&
           rules::are_parts_ruled_out(evidence.telling, evidence.with_parts, 1));
}

/// Rows that were not sampled count as clear.
Flag are_samples_clear(const std::optional<Samples>& samples, const Flag& allows,
                       const Shape& shape) {
  if (!samples) return true;
  const std::int64_t products = samples->totals.error.shape[kProductAxis];
  const Flag is_clear = choose(cut(allows, kProductAxis, 0, products), samples->totals.beyond_parts,
                               samples->totals.with_parts) == 0;
  Program& program = *is_clear.program;
  const Flag all(program.temporary(DType::kBool, shape));
  const Spread& rows = samples->rows;
  program.write(all, Flag(true).in(program));
  program.write(
      cut(cut(all, kProductAxis, 0, products), kRowAxis, rows.first, rows.count, rows.step),
      is_clear);
  return all;
}

Flag are_all_zero(const Real& sums) { return sum_along(fabs(sums), kGroupAxis) == 0; }

/// Where squares left the range, only a row of zeros is measured.
Flag is_measured(const rules::ScreenRules& rules, const Projection& x) {
  const Real largest = largest_along(x.norms, kGroupAxis);
  return (is_in_range(rules, largest) && is_finite(x.largest_element)) ||
         (largest + x.largest_element == 0 && are_all_zero(x.sums));
}

Flag is_measured(const rules::ScreenRules& rules, const Application& a) {
  const Flag has_no_terms = a.term_norm == 0 && are_all_zero(a.sums);
  return (has_no_terms && a.row_norm == 0) ||
         (is_in_range(rules, a.row_norm) && (has_no_terms || is_in_range(rules, a.term_norm)));
}

template <class Struct>
Struct choose_fields(const Flag& condition, const Struct& if_so, const Struct& if_not) {
  auto fields = fields_of(if_so);
  std::transform(fields.begin(), fields.end(), fields_of(if_not).begin(), fields.begin(),
                 [&](const Real& x, const Real& y) { return choose(condition, x, y); });
  return std::bit_cast<Struct>(fields);
}

/// `cleared` holds what counts only for a row that is clear.
rules::ScreenTotals totals_of(const Flag& is_clear, rules::ScreenTotals cleared,
                              const Evidence& evidence) {
  cleared.cleared = 1;
  rules::ScreenTotals suspect = {};
  suspect.suspects = 1;
  rules::ScreenTotals totals = choose_fields(is_clear, cleared, suspect);
  totals.with_parts = evidence.with_parts;
  totals.lacking_telling = larger(rules::enough_samples() - evidence.telling, 0);
  totals.lacking_cancelling = larger(rules::enough_samples() - evidence.cancelling, 0);
  return totals;
}

/// Of the element before each, around the ends.
Real neighbours_of(const Real& x) {
  const std::int64_t count = x.shape[kGroupAxis];
  if (count == 1) return x;
  Program& program = *x.program;
  const Real before(program.temporary(DType::kF32, x.shape));
  program.write(cut(before, kGroupAxis, 1, count - 1), cut(x, kGroupAxis, 0, count - 1));
  program.write(cut(before, kGroupAxis, 0, 1), cut(x, kGroupAxis, count - 1, 1));
  return before;
}

}  // namespace

Samples weigh(Sums& sums, const rules::SampleRules& rules, const JobArrays& arrays,
              const Spread& rows, const Spread& columns, const Array& lines,
              const Real& term_norms) {
  const auto rows_of = [&](const Array& x) { return cut(x, 1, rows.first, rows.count, rows.step); };
  const auto elements_of = [&](const Array& x) {
    return widened(swapped(cut(rows_of(x), 2, columns.first, columns.count, columns.step), 1, 2));
  };
  const Array a = arrays.a.program->compact(rows_of(arrays.a));
  const DotProducts dots = sums.dot(a, lines);
  const Real got = elements_of(arrays.c);
  // In any order, a term is at most the partial sums before and after it together.
  const Real partials = dots.sizes / 2;
  const rules::Sample sample = {got,
                                arrays.bias ? elements_of(*arrays.bias) : 0,
                                dots.sums,
                                dots.sizes,
                                partials,
                                cut(term_norms, kRowAxis, rows.first, rows.count, rows.step),
                                sums.row_norms(a),
                                swapped(sums.row_norms(lines), kGroupAxis, kRowAxis),
                                neighbours_of(got)};
  auto totals = fields_of(rules::screen_sample(&rules, &sample));
  for (int index = 0; Real & total : totals)
    total = index++ < rules::kSampleSums ? sum_along(total, kGroupAxis)
                                         : largest_along(total, kGroupAxis);
  return {rows, columns.count, std::bit_cast<rules::SampleTotals>(totals)};
}

rules::ScreenTotals judge_checksums(const rules::ScreenRules& rules, const JobSums& sums) {
  const bool recomputes = !rules.recomputes.is(0);
  const Evidence evidence = sums.samples ? evidence_of(*sums.samples) : Evidence();
  const Flag has_parts = rules.samples.parts_of_peak > 0 &&
                         !rules::are_parts_ruled_out(evidence.telling, evidence.with_parts, 0);
  rules::RowRules model = choose_fields(has_parts, rules.with_parts, rules.plain);
  Real& sigmas = model.parameters.sigmas;
  const Real gain = sums.samples && recomputes ? median_gain(*sums.samples) : 1;
  sigmas = sigmas * rules::gain_beside_parts(gain, rules.plain.relative, model.relative);

  const rules::RowSums row = {&sums.output.sums,
                              &sums.output.norms,
                              &sums.a.sums,
                              &sums.bias.sums,
                              &sums.bias.norms,
                              nullptr,
                              fabs(model.parameters.product_scale) * sums.a.term_norm,
                              rules.offsets * sums.a.row_norm,
                              fabs(model.parameters.beta) * sums.smallest_bias,
                              /*groups=*/1};
  rules::RowVerdict verdict = rules::screen_row(&model.parameters, &row);
  // The host bounds an element by its norm over the smallest coefficient, so an estimate won't do.
  const rules::Measures& measures = sums.measures;
  verdict.output_norm =
      larger(verdict.output_norm, measures.smallest * sums.output.largest_element);
  verdict.bias_norm = larger(verdict.bias_norm, fabs(model.parameters.beta) * measures.smallest *
                                                    sums.bias.largest_element);

  const Flag is_valid = verdict.is_valid > 0 && measures.is_in_range > 0 &&
                        is_measured(rules, sums.a) && is_measured(rules, sums.output) &&
                        is_measured(rules, sums.bias);
  const Flag allows = allows_parts(rules, evidence);
  const Flag is_clear =
      is_valid && verdict.excesses == 0 && are_samples_clear(sums.samples, allows, sums.shape) &&
      are_samples_clear(recomputes ? sums.whole_rows : std::nullopt, allows, sums.shape);
  rules::ScreenTotals cleared = {};
  rules::add_cleared_row(&cleared.rows, &verdict, sums.a.row_norm);
  cleared.output_squares =
      rules::scaled_square(verdict.row_norm, sqrt(rules::output_scale()) / measures.norm);
  rules::RowMaxima valid = {};
  rules::add_valid_row(&valid, &verdict, sigmas * model.projection_noise);

  rules::ScreenTotals totals = totals_of(is_clear, cleared, evidence);
  totals.rows.reach = choose(is_valid, valid.reach, 0);
  totals.own_share = sigmas * model.relative;
  totals.inverse_smallest = 1 / measures.smallest;
  totals.column_norm = measures.column_norm;
  return totals;
}

rules::ScreenTotals judge_elements(const rules::ScreenRules& rules, const Samples& samples) {
  const rules::SampleTotals& row = samples.totals;
  const Evidence evidence = evidence_of(samples);
  const Flag is_clear =
      choose(allows_parts(rules, evidence), row.beyond_parts, row.unproven) == 0 &&
      (is_in_range(rules, sqrt(row.output_squares)) || row.result + row.error == 0);
  rules::ScreenTotals cleared = {};
  cleared.rows = {0, row.error, row.used_share * row.used_share, row.result, row.bias,
                  0, row.a_norm};
  cleared.terms = row.terms;
  cleared.column_norm = row.column_norm;
  cleared.output_squares = row.output_squares / samples.columns * rules::output_scale();
  return totals_of(is_clear, cleared, evidence);
}

}  // namespace matcheck::detail::cann
