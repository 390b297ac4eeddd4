#pragma once

// The course of a check whose operands are gone: screen, then judge suspects by checksum.

#include <algorithm>
#include <cstdint>

#include "matcheck/backend/detail/queue.h"
#include "matcheck/core/config.h"
#include "matcheck/verify/detail/confirm/checksum_judge.h"
#include "matcheck/verify/detail/screen/screen.h"
#include "matcheck/verify/detail/sum/expectation_state.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// `scratch` holds a panel's rows. Returns false if the queue failed.
[[nodiscard]] inline bool check_against_expectation(const ExpectationState& state,
                                                    const TensorView& output,
                                                    const Precision& precision,
                                                    const OutputSums& scratch, Queue& queue,
                                                    ReportBuilder& builder) noexcept {
  const Geometry& geometry = state.geometry;
  const BatchedMatrix matrices = as_output(output, geometry);
  const CheckerRoundoff own = checker_roundoff(queue.backend(), precision.product);
  const ChecksumJudge checksum_judge(precision, own);

  for (std::int64_t batch = 0; batch < element_count(geometry.batch); ++batch) {
    const Coefficients& coefficients = state.projectors[batch / state.products_per_b];
    Screen screen(precision, own, coefficients, /*can_recompute=*/false);
    const Matrix c = matrices.at(batch, geometry.batch);
    for (std::int64_t first = 0; first < c.rows; first += OutputSums::kPanelRows) {
      if (builder.is_done()) return true;
      const Matrix panel = c.take_rows(first, std::min(OutputSums::kPanelRows, c.rows - first));
      scratch.project(queue, panel, coefficients);
      if (!queue.finish()) return false;

      const std::int64_t first_row = batch * geometry.m + first;
      const ExpectedSums forecast = state.forecast.from_row(first_row);
      for (std::int64_t row = 0; row < panel.rows; ++row) {
        const RowSums sums(coefficients, forecast, scratch, row, state.product.scalars);
        if (screen.clears(sums, 1, builder)) continue;
        ++builder.report().suspect_rows;
        checksum_judge.judge(sums, (first_row + row) * geometry.n, builder);
      }
    }
  }
  return true;
}

}  // namespace matcheck::detail::inline MATCHECK_MODE
