#pragma once

// Elements that were summed again no more precisely than the kernel did it: a device's sentinels,
// and whole rows beside an encoding. Their test is statistical. But unlike a checksum, one
// element's storage error has a hard limit, which shows slight excesses and swapped columns.

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "matcheck/core/config.h"
#include "matcheck/verify/detail/confirm/parts_evidence.h"
#include "matcheck/verify/detail/screen/screen.h"
#include "matcheck/verify/detail/sum/encoder.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// Whether two columns could change places unseen by the checksums of that many rows.
inline bool needs_whole_rows(const Plan& plan, std::int64_t rows) noexcept {
  const Precision& p = plan.precision();
  if (narrowest_sum_dtype(p.product.input) != DType::kF32 || plan.probe.probe == Probe::kRowSum ||
      p.product.quantized.has_output || plan.group_columns < 2) {
    return false;
  }
  // In units of an element's rms. The swap leaves the gap times the difference of two elements.
  const double threshold = kSuspectSigmas * kLargestCoefficient * std::sqrt(plan.group_columns) *
                           plan.noise.sigma({1, 1, 1, 0, 1, 0, 0});
  const double gap =
      Magnitudes(false, 0, static_cast<std::int64_t>(plan.group_columns)).smallest_gap();
  constexpr double kNegligible = 1e-9;
  return std::pow(std::erf(threshold / (2 * gap)), static_cast<double>(rows)) > kNegligible;
}

class RoughSamples {
 public:
  RoughSamples(const Plan& plan, const ProductSums& sums, NoiseModel::Extras extras) noexcept
      : plan_(plan),
        sums_(sums),
        noise_(without_storage(plan.precision()), {plan.own.inputs, 0}, 1, extras) {}

  static void weigh_parts(const Plan& plan, const ProductSums& sums,
                          PartsEvidence& evidence) noexcept {
    ElementJudge judge(plan.bound);
    for_each_sample(plan, sums, [&](std::int64_t, std::int64_t, const Element& element, double) {
      evidence.add(element, judge);
    });
  }

  /// Marks the rows in which a device's sample is too far off.
  void mark_suspects() const noexcept {
    for_each_sample(plan_, sums_,
                    [&](std::int64_t row, std::int64_t, const Element& element, double term_norm) {
                      if (!is_plausible(element, term_norm)) sums_.output.is_suspect[row] = true;
                    });
  }

  /// Marks the encoding's whole rows if they are too far off. `spare` holds two lines of `width`.
  void mark_suspects(const Encoding& encoding, const Block& block, double* spare,
                     std::int64_t width, Queue& queue) const noexcept {
    const Scalars scalars = sums_.scalars;
    const double unit = plan_.precision().output_unit;
    for (int line = 0; line < ColumnSums::kFactorLines; ++line) {
      const std::int64_t row = encoding.factor_rows[static_cast<std::size_t>(line)];
      const double a_rms = sums_.a_norm(row) / std::sqrt(sums_.depth);
      const double least_noise =
          kFinalSigmas * std::abs(scalars.alpha) * std::sqrt(noise_.variance().terms);
      for (std::int64_t first = 0; first < block.c.columns; first += width) {
        const Block part =
            block.take_rows(row, 1).take_columns(first, std::min(width, block.c.columns - first));
        queue.fetch(part.c, spare);
        if (part.bias) queue.fetch(*part.bias, spare + width);
        for (std::int64_t column = 0; column < part.c.columns; ++column) {
          const Element element = {spare[column], part.bias ? spare[width + column] : 0,
                                   encoding.line(1 + line)[first + column], 0, 0};
          const double term_norm = a_rms * encoding.line(0)[first + column];
          const double wanted = expected(element);
          if (!is_within(element.got - wanted, unit * std::abs(wanted) + least_noise * term_norm) &&
              is_finite(wanted) && !is_plausible(element, term_norm)) {
            sums_.output.is_suspect[row] = true;
          }
        }
      }
    }
  }

  /// For a row that cannot be recomputed. Enters a finding for each sample beyond the worst case
  /// of the kernel's and our own sums.
  void judge(std::int64_t judged_row, ReportBuilder& builder) const noexcept {
    const Precision& p = plan_.precision();
    const double alpha = std::abs(sums_.scalars.alpha);
    const double root_k = std::sqrt(p.depth());
    for_each_sample(
        plan_, sums_, [&](std::int64_t row, std::int64_t column, const Element& element, double) {
          if (row != judged_row) return;
          const double own = gamma(p.depth() + 2, plan_.own.inputs) * element.terms;
          const ElementSizes sizes = sizes_of(element);
          // Overflow is the business of the checksums' judge.
          const double most = std::max(alpha * (element.terms + own) + sizes.bias, element.terms);
          if (!is_finite(element.got) ||
              !is_within(2 * most, std::min(p.largest_sum, p.largest_output)))
            return;
          const SumProfile profile = {
              .terms = element.terms + 2 * own,
              .lost = root_k * p.most_lost(sums_.a_norm(row), sums_.coefficients.column_norm)};
          const double allowed =
              plan_.bound.allowance(profile, sizes, Bound::kWorstCase).total() + 2 * alpha * own;
          if (!is_finite(allowed) || is_within(element.got - expected(element), allowed)) return;
          builder.add_finding({FindingKind::kElement,
                               builder.index_of(sums_.position(row) + column), element.got,
                               expected(element), allowed});
        });
  }

 private:
  static Precision without_storage(Precision precision) noexcept {
    precision.output_unit = 0;
    return precision;
  }

  /// Calls `visit(row, column, element, term_norm)` for each sample that a device could measure.
  template <class Visit>
  static void for_each_sample(const Plan& plan, const ProductSums& sums,
                              const Visit& visit) noexcept {
    const DeviceSamples& samples = sums.samples;
    if (samples.dots == nullptr) return;
    const Spread rows = sampled_rows(sums.rows);
    const Spread columns =
        sentinel_columns(plan.precision().product.input, sums.coefficients.columns, plan.probe);
    for (std::int64_t index = 0; index < rows.count * columns.count; ++index) {
      const DotProduct& dot = samples.dots[index];
      if (!dot.is_measured) continue;
      visit(rows[index / columns.count], columns[index % columns.count],
            Element{samples.outputs[index], samples.biases != nullptr ? samples.biases[index] : 0,
                    dot.sum, dot.terms, 0},
            dot.term_norm);
    }
  }

  [[nodiscard]] double expected(const Element& element) const noexcept {
    return opaque(sums_.scalars.alpha * element.sum) + opaque(sums_.scalars.beta * element.bias);
  }
  [[nodiscard]] ElementSizes sizes_of(const Element& element) const noexcept {
    return {std::abs(expected(element)), std::abs(sums_.scalars.alpha * element.sum),
            std::abs(sums_.scalars.beta * element.bias)};
  }

  [[nodiscard]] bool is_plausible(const Element& element, double term_norm) const noexcept {
    const ElementSizes sizes = sizes_of(element);
    const double terms = std::abs(sums_.scalars.alpha) * term_norm;
    const double sigma =
        noise_.sigma({terms, sizes.result, sizes.product, sizes.bias, sizes.product, 0, 0});
    return is_within(element.got - expected(element),
                     plan_.bound.allowance({}, sizes).storage + kFinalSigmas * sigma);
  }

  const Plan& plan_;
  const ProductSums& sums_;
  NoiseModel noise_;
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
