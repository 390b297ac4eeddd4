#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "matcheck/core/config.h"
#include "matcheck/core/detail/strict_math.h"
#include "matcheck/verify/detail/bounds/noise_model.h"
#include "matcheck/verify/detail/sum/checksums.h"
#include "matcheck/verify/detail/sum/expected_sums.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// The projection of some rows of the output.
struct OutputSums {
  /// Rows go through the screen in panels of this many, which bounds its scratch memory.
  static constexpr std::int64_t kPanelRows = 4096;

  OutputSums() noexcept = default;
  OutputSums(Arena& arena, std::int64_t rows, int groups, bool is_quantized = false) noexcept
      : sums(arena.take<double>(rows, groups)),
        norms(arena.take<double>(rows, groups)),
        step_norms(is_quantized ? arena.take<double>(rows, groups) : nullptr) {}

  void project(Queue& queue, const Matrix& c, const Coefficients& coefficients) const noexcept {
    const int groups = coefficients.options.groups;
    if (c.is_quantized()) {
      queue.project({c.showing(Aspect::kSteps), coefficients.weights, groups, sums, step_norms});
    }
    queue.project({c, coefficients.weights, groups, sums, norms});
  }

  double* sums = nullptr;
  double* norms = nullptr;
  /// Of the steps of a requantised output.
  double* step_norms = nullptr;
};

/// Both sides of one row's checksums, in the output's units.
class RowSums {
 public:
  RowSums(const Coefficients& probe, const ExpectedSums& forecast, const OutputSums& output,
          std::int64_t row, Scalars scalars) noexcept
      : coefficients(probe),
        forecast_(forecast.from_row(row)),
        got_(output.sums + row * forecast.groups),
        output_norms_(output.norms + row * forecast.groups),
        step_norms_(output.step_norms == nullptr ? nullptr
                                                 : output.step_norms + row * forecast.groups),
        alpha_(std::abs(scalars.alpha)),
        product_scale_(opaque(scalars.alpha * probe.table_scale)),
        beta_(forecast.bias_sums != nullptr ? scalars.beta : 0) {
    // With random signs, a checksum's mean square is the squared norm of the group's products. The
    // largest of a few checksums is about twice their rms. The terms' norm is the same quantity for
    // zero-mean data, and steadier.
    double largest = 0;
    for (int g = 0; g < coefficients.used_groups(); ++g)
      largest = max_magnitude(largest, product(g));
    signal_ = max_magnitude(terms(), largest / 2);
  }

  [[nodiscard]] double got(int g) const noexcept { return got_[g]; }
  [[nodiscard]] double product(int g) const noexcept {
    return opaque(product_scale_ * forecast_.sums[g]);
  }
  [[nodiscard]] double expected(int g) const noexcept {
    return beta_ == 0 ? product(g) : opaque(product(g) + beta_ * forecast_.bias_sums[g]);
  }
  [[nodiscard]] double residual(int g) const noexcept { return std::abs(got(g) - expected(g)); }

  /// No group's weighted terms have a larger L2 norm.
  [[nodiscard]] double terms() const noexcept {
    return std::abs(product_scale_ * forecast_.term_norms[0]);
  }
  /// The L2 norm of the row of A.
  [[nodiscard]] double a_norm() const noexcept { return forecast_.row_norms[0]; }
  [[nodiscard]] double output_norm(int g) const noexcept { return output_norms_[g]; }
  [[nodiscard]] double bias_norm(int g) const noexcept {
    return beta_ == 0 ? 0 : std::abs(beta_ * forecast_.bias_norms[g]);
  }
  [[nodiscard]] double smallest_bias() const noexcept {
    return beta_ == 0 ? 0 : std::abs(beta_ * forecast_.smallest_biases[0]);
  }
  /// The likely norm of a group's products, from the inputs alone.
  [[nodiscard]] double signal() const noexcept { return signal_; }

  [[nodiscard]] double step_norm(int g) const noexcept {
    return step_norms_ == nullptr ? 0 : step_norms_[g];
  }
  /// No L2 norm of the weighted terms that offsets add to the group is larger.
  [[nodiscard]] double offset_terms(int g, double depth) const noexcept {
    return offset_terms_of(coefficients.groups[g].offset_norm, coefficients.table_norm, depth);
  }
  /// The same for the group's worst column, given the share of the group's norm that one may have.
  [[nodiscard]] double column_offset_terms(int g, double share, double depth) const noexcept {
    return offset_terms_of(coefficients.groups[g].largest_offset, share * coefficients.table_norm,
                           depth);
  }

  [[nodiscard, gnu::always_inline]] GroupSizes sizes(int g, double depth) const noexcept {
    const double output = output_norm(g);
    const double bias = bias_norm(g);
    // The product is output - bias, so its norm lies between these; without a bias they meet.
    const double product_norm = std::max(std::abs(output - bias), std::min(signal_, output + bias));
    return {terms(),
            output,
            product_norm,
            bias,
            product(g),
            coefficients.groups[g].norm,
            offset_terms(g, depth),
            step_norm(g)};
  }

  /// For integers: whether no step of the group's sums can have left the integers of a double.
  [[nodiscard]] bool has_exact_sums(int g, double depth) const noexcept {
    const double absolute_sums = std::sqrt(coefficients.groups[g].count) *
                                 (std::sqrt(depth) * terms() + output_norm(g) + bias_norm(g));
    return absolute_sums < power_of_two(52 - coefficients.bits);
  }

  const Coefficients& coefficients;

 private:
  [[nodiscard]] double offset_terms_of(double b_offsets, double b_norm,
                                       double depth) const noexcept {
    const double of_b = b_offsets == 0 ? 0 : a_norm() * b_offsets;
    if (forecast_.row_offsets == nullptr) return alpha_ * of_b;
    return alpha_ * (of_b + forecast_.row_offsets[0] * (b_norm + std::sqrt(depth) * b_offsets));
  }

  ExpectedSums forecast_;
  const double* got_;
  const double* output_norms_;
  const double* step_norms_;
  double alpha_;
  double product_scale_;
  double beta_;
  double signal_;
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
