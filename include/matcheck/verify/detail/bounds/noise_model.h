#pragma once

// How much a correct kernel's rounding moves a checksum. This is a model, not a bound: it only
// decides which rows are recomputed. docs/bounds.md derives it.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>

#include "matcheck/backend/detail/backend.h"
#include "matcheck/core/config.h"
#include "matcheck/core/detail/strict_math.h"
#include "matcheck/verify/detail/bounds/portable_rules.h"
#include "matcheck/verify/detail/bounds/precision.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// The units of the check's own sums.
struct CheckerRoundoff {
  /// For the checksums of B and for applying them to A.
  double inputs;
  /// For the checksums of the output and the bias.
  double output;
};

inline CheckerRoundoff checker_roundoff(const Backend& backend,
                                        const ProductFacts& product) noexcept {
  // The table is stored in the narrowest type, and may have been summed in it by another backend.
  // A bias has the dtype of the inputs or of the output.
  const DType output_side = product.has_bias ? product.input : product.output;
  return {format_of(narrowest_sum_dtype(product.input)).unit(),
          format_of(backend.sum_dtype(output_side)).unit()};
}

class NoiseModel {
 public:
  /// Whether errors that may or may not occur count: 16-bit parts, and errors that lean one way.
  enum class Extras : std::uint8_t { kNone, kParts, kPartsAndDrift };

  /// `group_columns` is the number of columns in a group.
  NoiseModel(const Precision& p, CheckerRoundoff own, double group_columns, Extras extras) noexcept
      : underflow_(kUniformDeviation * p.underflow),
        projection_noise_(own.output * std::sqrt(kRoundingVariance * (group_columns / 2 + 1))) {
    if (p.product.quantized.has_output) variance_.steps = kStepVariance;
    const bool allows_drift = extras == Extras::kPartsAndDrift;
    const double k = p.depth();
    // Good kernels scale a quantised product before they store it. Others only cost time.
    const QuantizedFacts& quantized = p.product.quantized;
    const double skipped = allows_drift || quantized.has_output ? 0 : quantized.scalings;
    add_rounding(p.output_unit, {.output = 1.0 + p.product.scaled_roundings,
                                 .product = p.product_roundings() - skipped,
                                 .bias = p.scales_bias() ? 1.0 : 0.0});
    // Each rank rounds its part, and the collective its running sum, which is a walk as below.
    if (const double shards = p.product.shards; shards > 1) {
      add_rounding(p.output_unit,
                   {.terms = 1 + shards / 2, .product = 1 + shards / 3, .bias = shards});
    }
    // A rounded scale errs alike in all the terms that share it, and so in their sum.
    add_rounding(p.decoded_unit,
                 {.terms = static_cast<double>(quantized.term_roundings),
                  .product = static_cast<double>(quantized.term_roundings - quantized.factors)});
    add_rounding(p.accumulator_unit, {.offsets = quantized.offset_roundings / 2});
    add_rounding(p.offset_unit, {.offsets = p.transform_gain > 0 ? p.transform_roundings : 2});
    // The taps of a convolution are added like the parts of ranks. PyTorch adds the bias last, and
    // a kernel that starts from it only costs time.
    const double taps = p.product.convolution.live_taps;
    add_rounding(p.tap_unit,
                 {.terms = 1 + taps / 2, .product = 1 + taps / 3, .bias = allows_drift ? taps : 0});

    // A partial sum is a random walk tied to the product: its mean square over k is
    // terms^2 / 2 + product^2 / 3. A kernel that starts from the bias carries that all the way.
    const double nearest_unit = p.truncates ? p.accumulator_unit / 2 : p.accumulator_unit;
    add_rounding(nearest_unit, {.terms = k / 2 + 1, .product = k / 3 + 2, .bias = k + 1});
    if (extras != Extras::kNone) {
      add_rounding(p.partial_unit,
                   {.terms = 1 + kUsualSplitParts / 4, .product = 1 + kUsualSplitParts / 6});
    }

    // Errors that follow the sign of the partial sum add up in full. The mean of the walk has the
    // square terms^2 / 12 + product^2 / 4.
    const double drift = p.truncates ? kTruncationMean : allows_drift ? kRepeatedErrorMean : 0;
    add(drift * nearest_unit * k,
        {.terms = 1.0 / 12, .product = 1.0 / 4, .bias = p.truncates ? 1.0 : 0.0});

    // Each run of a promoted accumulator is such a sum of its own.
    const double run_unit = p.truncates ? p.run_unit / 2 : p.run_unit;
    add_rounding(run_unit, {.terms = p.run_length / 2 + 1, .product = p.run_length / 3});
    add(drift * run_unit * p.run_length, {.terms = 1.0 / 12, .product = 1.0 / 4});

    // Truncated factors shrink every term by 0.36 of the input unit on average, and scatter it by
    // 0.16 of it.
    add(p.input_unit, {.terms = 0.16 * 0.16, .product = 0.36 * 0.36});

    // Our own sums, taken to be sequential, which is the noisiest order.
    add_rounding(own.inputs, {.terms = (k + group_columns) / 2 + 2, .checksum = k / 3 + 1});
    add_rounding(own.output, {.output = group_columns / 2 + 1, .bias = group_columns / 2 + 1});
  }

  /// The standard deviation of one element's error.
  [[nodiscard]] double sigma(const Sizes& sizes) const noexcept {
    return deviation(&variance_, underflow_, &sizes);
  }

  /// The factor of each squared size.
  [[nodiscard]] const Sizes& variance() const noexcept { return variance_; }
  /// The deviation that a large element causes, as a share of its size.
  [[nodiscard]] double relative() const noexcept {
    return std::sqrt(variance_.output + variance_.product);
  }
  /// The deviation that underflow gives one element.
  [[nodiscard]] double underflow() const noexcept { return underflow_; }
  /// The deviation of our own sum of a group of the output, as a share of the group's norm.
  [[nodiscard]] double projection_noise() const noexcept { return projection_noise_; }

 private:
  /// A rounding error is uniform within half a last place. With significands spread evenly in their
  /// logarithm, its variance is (1 - 1/4) / (6 ln 2) = 0.18 of (unit * value)^2.
  static constexpr double kRoundingVariance = 0.18;
  /// Under the same spread, half a last place averages 1 / (2 ln 2) = 0.72 of unit * value.
  static constexpr double kTruncationMean = 0.72;
  /// Adding the same term again and again repeats one error, whose mean size is half of that.
  static constexpr double kRepeatedErrorMean = kTruncationMean / 2;
  /// 1 / sqrt(3), for an error that is uniform up to its bound.
  static constexpr double kUniformDeviation = 0.58;

  /// Uniform within half a step, and within a quarter for a fixed-point kernel's first rounding.
  static constexpr double kStepVariance = 1.0 / 12 + 1.0 / 48;

  /// Sizes, with defaults.
  struct Factors {
    double terms = 0;
    double output = 0;
    double product = 0;
    double bias = 0;
    double checksum = 0;
    double offsets = 0;
  };

  void add(double deviation, const Factors& factors) noexcept {
    const double variance = deviation * deviation;
    variance_.terms += variance * factors.terms;
    variance_.output += variance * factors.output;
    variance_.product += variance * factors.product;
    variance_.bias += variance * factors.bias;
    variance_.checksum += variance * factors.checksum;
    variance_.offsets += variance * factors.offsets;
  }

  void add_rounding(double unit, const Factors& counts) noexcept {
    add(std::sqrt(kRoundingVariance) * unit, counts);
  }

  Sizes variance_ = {};
  double underflow_;
  double projection_noise_;
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
