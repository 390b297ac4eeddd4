#pragma once

// Puts a plan into the form that a device screens by, and says what that device's totals mean.

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "matcheck/core/config.h"
#include "matcheck/verify/detail/confirm/parts_evidence.h"
#include "matcheck/verify/detail/screen/screen.h"
#include "matcheck/verify/detail/screen/screen_job.h"
#include "matcheck/verify/detail/screen/whole_rows.h"
#include "matcheck/verify/detail/sum/summer.h"

namespace matcheck::detail::inline MATCHECK_MODE {

inline DType device_sum_dtype(const Problem& problem) noexcept {
  return narrowest_sum_dtype(problem.a.first.dtype) == DType::kF64
             ? DType::kF64
             : narrowest_sum_dtype(problem.c.first.dtype);
}

/// The job still lacks its tests. Without prepared weights, `coefficients` are the undamped ones,
/// or null to recompute every element.
inline ScreenJob make_screen_job(const Plan& plan, const Problem& problem, const RowChoice& choice,
                                 const PreparedChecksums* prepared,
                                 const Coefficients* coefficients) noexcept {
  const Geometry& geometry = problem.geometry;
  ScreenJob job;
  job.problem = problem;
  job.choice = choice;
  job.part = {0, choice.rows.count, 0, choice.products.count};
  job.dtype = device_sum_dtype(problem);
  job.groups = plan.probe.groups;
  if (geometry.k > 0)
    job.sentinels = sentinel_columns(problem.b.first.dtype, geometry.n, plan.probe);
  if (prepared != nullptr) {
    job.prepared = prepared->on_device;
  } else if (coefficients == nullptr) {
    job.kind = ScreenJob::Kind::kExhaustive;
  } else {
    job.kind = ScreenJob::Kind::kUnprepared;
    job.coefficients = coefficients->values;
    job.damps =
        plan.probe.probe == Probe::kRandom && !plan.precision().is_exact() && geometry.k > 0;
    job.tests_whole_rows =
        geometry.k > 0 && needs_whole_rows(plan, choice.rows.count * problem.products_per_b());
  }
  return job;
}

/// `coefficients` is null to recompute every element.
inline ScreenRules screen_rules(const Plan& plan, const Problem& problem,
                                const Coefficients* coefficients, bool recomputes) noexcept {
  const Scalars scalars = plan.precision().product.scalars;
  ScreenRules rules = {};
  rules.recomputes = recomputes ? 1 : 0;
  rules.samples = plan.bound.sample_rules();
  rules.samples.variance = plan.noise.variance();
  rules.samples.noise_underflow = plan.noise.underflow();
  const SquareRange range = SquareRange::of(device_sum_dtype(problem));
  rules.lowest_squares = range.lowest;
  rules.highest_squares = range.highest;
  if (coefficients == nullptr) return rules;

  const auto rules_with = [&](NoiseModel::Extras extras) -> RowRules {
    const NoiseModel noise =
        plan.noise_with(recomputes ? extras : NoiseModel::Extras::kPartsAndDrift);
    return {screen_parameters(plan, *coefficients, rules.samples.beta, noise,
                              recomputes ? kSuspectSigmas : kFinalSigmas),
            noise.relative(), noise.projection_noise()};
  };
  rules.plain = rules_with(NoiseModel::Extras::kNone);
  rules.with_parts = rules_with(NoiseModel::Extras::kParts);
  rules.samples.largest_offset = coefficients->largest_offset;
  rules.measures = {coefficients->smallest, coefficients->norm, coefficients->column_norm,
                    coefficients->checksum_norm, 1};
  rules.offsets = std::abs(scalars.alpha) * coefficients->offset_norm;
  rules.exact_limit = plan.precision().is_exact() ? coefficients->exact_limit() : 0;
  rules.root_count = std::sqrt(plan.group_columns);
  rules.largest_norm = coefficients->largest_norm;
  rules.smallest_factor = kSmallestCoefficient;
  if (problem.bias && scalars.alpha != 0) {
    rules.bias_factor = std::abs(scalars.beta / scalars.alpha);
    rules.mask_ceiling = mask_ceiling_of(problem.bias->first);
  }
  return rules;
}

/// The share of its allowance that the closest of a device's tests needed.
inline double used_share_of(const ScreenTotals& totals) noexcept {
  return std::sqrt(totals.rows.squared_share_of_threshold);
}

/// Enters rows whose elements a device has all recomputed and cleared.
inline void conclude_recomputed(const Plan& plan, std::int64_t n, const ScreenTotals& totals,
                                const ElementBound& stated, ReportBuilder& builder) noexcept {
  if (totals.cleared == 0) return;
  const Precision& p = plan.precision();
  const RowMaxima& largest = totals.rows;
  builder.add_pass(used_share_of(totals));
  builder.add_output(std::sqrt(totals.output_squares / output_scale() / totals.cleared),
                     totals.cleared * static_cast<double>(n));
  const SumProfile profile = {
      .terms = totals.terms,
      .lost = std::sqrt(p.depth()) * p.most_lost(largest.a_norm, totals.column_norm)};
  const ElementSizes sizes = {largest.output_norm, largest.output_norm + largest.bias_norm,
                              largest.bias_norm};
  builder.add_detection_limit(
      p.is_exact() ? 1 : stated.largest_allowance(profile, sizes) + largest.residual);
}

/// Enters the rows that a device has cleared under screen_rules of the same arguments.
inline void conclude_device_screen(const Plan& plan, std::int64_t n,
                                   const Coefficients* coefficients, bool recomputes,
                                   const ScreenTotals& totals, ReportBuilder& builder) noexcept {
  const Precision& p = plan.precision();
  if (p.is_too_coarse()) builder.add_doubt(Doubt::kCoarseAccumulator, 0);
  ElementBound stated = plan.bound;
  PartsEvidence(totals).narrow(stated, /*tolerated=*/0);
  if (coefficients == nullptr) return conclude_recomputed(plan, n, totals, stated, builder);

  Coefficients weakest = *coefficients;
  weakest.smallest = 1 / totals.inverse_smallest;
  weakest.column_norm = totals.column_norm;
  const ProductSums sums = {weakest, {}, {}, p.product.scalars, p.depth(), 0, 0, 0};
  Screen screen(plan, sums, plan.noise, kSuspectSigmas, builder);
  screen.adopt(totals);
  screen.conclude(recomputes ? &stated : nullptr);
}

}  // namespace matcheck::detail::inline MATCHECK_MODE
