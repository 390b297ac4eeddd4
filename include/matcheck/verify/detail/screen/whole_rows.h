#pragma once

// Rows that were summed again beside an encoding, no more precisely than the kernel did it. Their
// test is statistical. But unlike a checksum, one element's storage error has a hard limit, which
// shows swapped columns.

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "matcheck/core/config.h"
#include "matcheck/verify/detail/confirm/element_judge.h"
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

class WholeRows {
 public:
  WholeRows(const Plan& plan, const ProductSums& sums) noexcept
      : plan_(plan),
        sums_(sums),
        noise_(without_storage(plan.precision()), {plan.own.inputs, 0}, 1,
               NoiseModel::Extras::kPartsAndDrift) {}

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

 private:
  static Precision without_storage(Precision precision) noexcept {
    precision.output_unit = 0;
    return precision;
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
