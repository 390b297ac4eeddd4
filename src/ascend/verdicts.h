#pragma once

// Applies the rules to a job's sums, as src/kernels/verdicts.h does. Unlike that, it pools the
// samples of all of a product's rows.

#include <optional>

#include "ascend/derivation.h"

namespace matcheck::detail::cann {

/// Some rows, each with the totals of its recomputed elements.
struct Samples {
  Spread rows;
  std::int64_t columns = 0;
  rules::SampleTotals totals;
};

/// `lines` holds the `columns` of B as rows. `term_norms` is each row's usual L2 norm of an
/// element's terms, which only the measure of the noise needs.
Samples weigh(Sums& sums, const rules::SampleRules& rules, const JobArrays& arrays,
              const Spread& rows, const Spread& columns, const Array& lines,
              const Real& term_norms = 0);

/// All that a job's tests share. An exhaustive job has only `samples`.
struct JobSums {
  /// [products, 1, rows].
  Shape shape;
  std::optional<Samples> samples = {};
  std::optional<Samples> whole_rows = {};
  rules::Measures measures = {};
  Application a = {};
  Projection output = {};
  Projection bias = {};
  /// Before beta. It is 0 unless the bias is a line.
  Real smallest_bias = {};
};

/// Each row's own totals, whose `suspects` is 1 or 0.
rules::ScreenTotals judge_checksums(const rules::ScreenRules& rules, const JobSums& sums);
rules::ScreenTotals judge_elements(const rules::ScreenRules& rules, const Samples& samples);

}  // namespace matcheck::detail::cann
