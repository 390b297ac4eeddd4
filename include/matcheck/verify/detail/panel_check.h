#pragma once

// A check that the host drives, one panel of rows at a time. On a device, every row's sums then
// come to the host.

#include <cstdint>
#include <string_view>

#include "matcheck/core/config.h"
#include "matcheck/core/detail/scratch.h"
#include "matcheck/verify/detail/factor_range.h"
#include "matcheck/verify/detail/pipeline.h"
#include "matcheck/verify/detail/sum/scaled_sums.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// A lowered call, or a copy of one of its rows.
struct Check {
  std::string_view call;
  const Problem& problem;
  const OperandState& weights;
  const Plan& plan;
  const VerifyOptions& options;
  RowChoice choice;
  /// As in ReportBuilder.
  std::int64_t first_position = 0;

  /// How many chosen rows share one B.
  [[nodiscard]] std::int64_t rows_per_b() const noexcept {
    return choice.rows.count * std::min(choice.products.count, problem.products_per_b());
  }
};

/// Encoding B costs as much as recomputing about four rows with it, or 512 elements of a narrow
/// output. Below that, recomputing everything is sharper and takes microseconds. In a long batch
/// those add up, and the screen is the faster from about 64 elements a product.
inline bool chooses_screen(const Check& check) noexcept {
  const Geometry& geometry = check.problem.geometry;
  const std::int64_t elements = check.choice.products.count * check.choice.rows.count * geometry.n;
  if (elements > check.options.max_recomputed_elements) return true;
  if (check.options.depth == Depth::kExhaustive) return false;
  if (check.problem.is_thin() && !check.weights.detached) return false;
  if (prepared_checksums(check.weights, geometry.k) != nullptr ||
      check.plan.probe.probe == Probe::kRowSum) {
    return true;
  }
  const std::int64_t rows_per_b = check.rows_per_b();
  return geometry.k > 0 && rows_per_b > 4 &&
         rows_per_b * geometry.n > (elements > 1 << 16 ? 64 : 512);
}

/// Adds to the report, and concludes it.
inline Status check_in_panels(const Check& check, Queue& queue, Context& context,
                              Report& report) noexcept {
  const Problem& problem = check.problem;
  const Plan& plan = check.plan;
  Operands operands(problem, check.weights);
  const bool has_work = Pipeline::has_elements_to_judge(plan, report.shape);
  std::optional<ScaledSums> scaled;
  if (problem.epilogue != nullptr && has_work) [[unlikely]]
    scaled.emplace(problem, check.first_position);
  const bool screens = has_work && chooses_screen(check) && (!scaled || scaled->is_linear());
  const bool can_read_b = queue.session() == nullptr && operands.has_b() && !scaled &&
                          problem.geometry.k > 0 &&
                          check.options.max_recomputed_elements >= problem.geometry.n;
  const bool sums_whole_rows = screens && can_read_b && operands.prepared == nullptr &&
                               needs_whole_rows(plan, check.rows_per_b());
  const bool takes_masks = screens && can_read_b && problem.bias &&
                           is_float(problem.c.first.dtype) && problem.c.first.is_in_memory() &&
                           problem.b.first.source != Source::kComplex;
  Summer summer(problem, operands.prepared, plan.probe, plan.precision().product.scalars,
                Summer::Mode::kPanels, sums_whole_rows);
  MaskedRows::Scratch masks;
  if (has_work) {
    MATCHECK_TRY(divide_scratch(check.call, context, [&](Arena& arena) {
      if (screens) summer.divide_results(arena);
      if (screens) summer.divide_scratch(arena);
      if (screens && scaled) scaled->divide(arena);
      operands.divide(arena, plan.probe.groups);
      if (takes_masks) masks = MaskedRows::Scratch(arena, problem, plan.probe.groups);
      if (problem.is_gathered()) {
        queue.stream().tiles =
            TileScratch(arena, problem.geometry.k, plan.probe.groups, problem.b.first.dtype);
      } else if (problem.is_quantized()) {
        queue.stream().tiles = TileScratch(arena, problem.geometry.k, plan.probe.groups);
      }
    }));
  }
  Pipeline pipeline(plan, check.options,
                    {&operands, &summer, takes_masks ? &masks : nullptr, check.first_position},
                    queue, report);
  MATCHECK_TRY(
      pipeline.run(check.choice, screens ? &summer.store() : nullptr, [&](const Panel& panel) {
        if (scaled) [[unlikely]]
          return summer.sum_inputs(panel, queue) &&
                 scaled->sum_output(summer.store(), panel, queue);
        return summer.sum(panel, queue, takes_masks);
      }));
  return excuse_overflow_of_factor(operands, plan, queue, report);
}

}  // namespace matcheck::detail::inline MATCHECK_MODE
