#pragma once

// The sum and screen stages alone, for an integration that only counts its passes. In decoding,
// the scratch memory and the report of a whole check take longer than its one row does.

#include <array>
#include <cmath>
#include <cstddef>
#include <optional>

#include "matcheck/backend/detail/select_backend.h"
#include "matcheck/core/detail/float_environment.h"
#include "matcheck/verify/detail/pipeline.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// The margin of a linear layer's single row, if the pipeline would pass that row on its checksums
/// alone. All else is left to the pipeline, and so is a layer's first call, which makes its plan.
/// Requires weights that can still be read, and rows that fit them.
MATCHECK_PASSING_PATH inline std::optional<double> margin_at_first_look(
    const PreparedChecksums& layer, const Matrix& a, const Matrix& c, const VerifyOptions& options,
    const Context& context) noexcept {
  const DefaultFloatEnvironment environment;
  const Coefficients& coefficients = layer.coefficients;
  Backend& backend = cpu_backend(context.options().cpu_backend);
  const Plan* const plan = layer.plan.find<Plan>(signature_of(
      {OperationKind::kLinear, a.dtype, c.dtype}, options, &backend, environment.caller_flushes()));
  if (plan == nullptr || options.depth != Depth::kScreen ||
      options.max_recomputed_elements < coefficients.columns ||
      needs_samples(*plan, coefficients) || plan->precision().is_too_coarse() ||
      plan->precision().is_exact()) {
    return std::nullopt;
  }

  std::array<double, kMaxGroups> product_sums;
  std::array<double, kMaxGroups> output_sums;
  std::array<double, kMaxGroups> output_norms;
  double term_norm = 0;
  double row_norm = 0;
  ProductSums sums = {coefficients, {}, {}, {}, static_cast<double>(layer.table.depth), 1, 0, 0};
  sums.expected.groups = coefficients.options.groups;
  sums.expected.sums = product_sums.data();
  sums.expected.term_norms = &term_norm;
  sums.expected.row_norms = &row_norm;
  sums.output.sums = output_sums.data();
  sums.output.norms = output_norms.data();

  Stream stream;
  backend.apply({a, layer.table, product_sums.data(), &term_norm, &row_norm}, stream);
  backend.project(
      {c, coefficients.values, sums.expected.groups, output_sums.data(), output_norms.data()},
      stream);
  const RowVerdict verdict = test_row(
      screen_parameters(*plan, coefficients, /*beta=*/0, plan->noise, kSuspectSigmas), sums, 0);
  if (verdict.is_valid == 0 || verdict.excesses > 0) return std::nullopt;
  return 1 - std::sqrt(verdict.squared_share_of_threshold);
}

}  // namespace matcheck::detail::inline MATCHECK_MODE
