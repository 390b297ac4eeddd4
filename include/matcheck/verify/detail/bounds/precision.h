#pragma once

// Turns dtypes and a declared Arithmetic into the numbers that the bounds are made of.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>

#include "matcheck/args/operation.h"
#include "matcheck/core/config.h"
#include "matcheck/core/detail/float_format.h"
#include "matcheck/core/detail/strict_math.h"
#include "matcheck/verify/detail/bounds/convolution_facts.h"
#include "matcheck/verify/detail/bounds/quantized_facts.h"
#include "matcheck/verify/options.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// The 16-bit parts of a reduced split-K sum: as many as the noise model expects, and the most that
/// any bound allows for.
inline constexpr double kUsualSplitParts = 16;
inline constexpr double kMostSplitParts = 256;

/// Higham's gamma: the largest relative error that `count` roundings of `unit` each can add up to.
inline double gamma(double count, double unit) noexcept {
  constexpr double kBeyondUse = 0x1p30;  // The formula breaks down; this passes anything finite.
  const double total = count * unit;
  return total < 1 ? std::min(total / (1 - total), kBeyondUse) : kBeyondUse;
}

/// The facts about a call that its precision depends on.
struct ProductFacts {
  DType input;
  DType output;
  std::int64_t k;
  Scalars scalars;
  bool has_bias;
  QuantizedFacts quantized = {};
  ConvolutionFacts convolution = {};
  /// The ranks whose products were stored in the output's dtype and then added in it.
  int shards = 1;
  /// The bias may be rounded to the output's dtype before it is added.
  bool converts_bias = false;
  /// Of either factor, which `input` need not be.
  bool has_bf16_factor = false;
  /// How often `scaled` may round the result or a factor.
  int scaled_roundings = 0;
};

/// A "unit" is the largest relative error of one rounding. All are 0 for integers.
struct Precision {
  ProductFacts product;
  Bound bound;

  /// Of one term, from rounding both its factors.
  double input_unit = 0;
  double accumulator_unit = 0;
  /// Of an accumulator that is narrower within runs of `run_length` terms.
  double run_unit = 0;
  double run_length = 0;
  bool truncates = false;
  /// The factors, the bias and the result pass through f16.
  bool casts_to_f16 = false;
  double partial_unit = 0;
  double output_unit = 0;
  /// Of one rounding of a dequantised factor, and of all that one term may have.
  double decoded_unit = 0;
  double decoding_error = 0;
  /// The same for what offsets contribute, beyond the accumulator's rounding and with it.
  double offset_unit = 0;
  double offset_error = 0;
  /// Of storing the part of one tap of a convolution, and of adding such parts.
  double tap_unit = 0;
  /// For Winograd's transforms, to which the inputs around a patch are offsets: the roundings of
  /// `offset_unit` that their noise amounts to, and how much larger their values can be.
  double transform_roundings = 0;
  double transform_gain = 0;

  /// An element of A, or of B, below this may be read as zero.
  double a_flushed_below = 0;
  double b_flushed_below = 0;
  /// What underflow may take from a factor that is first cast to f16, or scaled by alpha, in the
  /// factor's own units.
  double scaling_loss = 0;
  /// The absolute error that underflow may add to an element.
  double underflow = 0;
  /// The part of it for one store in the output's dtype.
  double stored_underflow = 0;

  /// The largest sum that a kernel can hold before it stores the result, and that result.
  double largest_sum = std::numeric_limits<std::int32_t>::max();
  double largest_output = std::numeric_limits<std::int32_t>::max();

  [[nodiscard]] bool is_exact() const noexcept { return is_integer(product.input); }
  [[nodiscard]] double depth() const noexcept { return static_cast<double>(product.k); }
  [[nodiscard]] bool scales_product() const noexcept { return product.scalars.alpha != 1; }
  [[nodiscard]] bool scales_bias() const noexcept {
    if (product.quantized.has_output) return false;
    // Beside a quantised factor, a bias of any dtype may first be converted to the output's.
    return product.has_bias && (product.scalars.beta != 1 || product.quantized.factors > 0 ||
                                casts_to_f16 || product.converts_bias);
  }
  /// A kernel may store the product, then scale it and store it, then add the bias.
  [[nodiscard]] double product_roundings() const noexcept {
    if (product.quantized.has_output) return 0;
    return (product.has_bias ? 1 : 0) + (scales_product() ? 1 : 0) + product.quantized.scalings;
  }

  [[nodiscard]] double most_parts() const noexcept { return std::min(depth(), kMostSplitParts); }

  [[nodiscard]] bool may_lose_factors() const noexcept {
    return a_flushed_below + b_flushed_below + scaling_loss > 0;
  }
  /// The most that flushing and underflow take from a sum whose factors have these L1 norms.
  [[nodiscard]] double most_lost(double a_sum, double b_sum) const noexcept {
    const auto times = [](double loss, double sum) { return loss == 0 ? 0 : opaque(loss * sum); };
    return times(a_flushed_below + scaling_loss, b_sum) +
           times(b_flushed_below + scaling_loss, a_sum);
  }

  [[nodiscard]] bool has_coarse_output() const noexcept { return output_unit > accumulator_unit; }

  /// On zero-mean data the running bound averages about 0.7 * K * unit of an element's scale (the
  /// mean height of a random walk is 0.53, and the worst order adds a third), so here it passes
  /// half.
  [[nodiscard]] bool is_too_coarse() const noexcept {
    if (depth() * accumulator_unit + run_length * run_unit > 0.75) return true;
    // The largest of many normal inputs is 4 rms, and a filter's L1 norm 0.8 * sqrt(K) of its L2
    // norm.
    return transform_gain > 0 && 3.2 * std::sqrt(depth()) * offset_error > 0.5;
  }
};

/// Sets the errors of quantised factors. Requires the accumulator's unit.
inline void resolve_decoding(const Arithmetic& arithmetic, Precision& precision) noexcept {
  const QuantizedFacts& quantized = precision.product.quantized;
  const FloatFormat input = format_of(precision.product.input);
  // Our own decoding of a factor rounds up to three times in f32.
  const double own_error = gamma(3 * quantized.factors, format_of(DType::kF32).unit());
  precision.decoded_unit = input.unit();
  precision.decoding_error = gamma(quantized.term_roundings, input.unit()) + own_error;
  if (quantized.offset_roundings > 0) {
    precision.offset_unit = arithmetic.offset_bits == 0 ? 0 : power_of_two(-arithmetic.offset_bits);
    precision.offset_error = gamma(quantized.offset_roundings, precision.accumulator_unit) +
                             gamma(2, precision.offset_unit) + own_error;
  }
}

/// The same for a convolution's shortcuts, which also add to what underflow takes from a sum.
inline void resolve_convolution(const Arithmetic& arithmetic, const FloatFormat& output,
                                Precision& precision, double& sum_underflow) noexcept {
  const ConvolutionFacts& convolution = precision.product.convolution;
  if (convolution.taps == 0 || precision.product.k == 0) return;
  if (arithmetic.uses_winograd) {
    const TransformErrors errors(convolution.transformed_axes,
                                 precision.depth() / static_cast<double>(convolution.taps));
    // Factors are rounded after their transforms.
    precision.offset_unit =
        std::max({precision.accumulator_unit, precision.run_unit, precision.input_unit / 2});
    precision.offset_error = precision.offset_unit *
                             (precision.bound == Bound::kRunning ? errors.allowed : errors.worst);
    precision.transform_roundings = errors.noise_roundings;
    precision.transform_gain = errors.overflow_gain;
    sum_underflow *= errors.underflow_gain;
  }
  if (arithmetic.rounds_taps) {
    precision.tap_unit = output.unit();
    precision.largest_sum = std::min(precision.largest_sum, output.max_finite);
    sum_underflow += 2 * convolution.live_taps * precision.stored_underflow;
  }
}

/// `caller_flushes`: the calling thread has flush-to-zero on.
inline Precision resolve_precision(const ProductFacts& product, Arithmetic arithmetic, Bound bound,
                                   bool caller_flushes) noexcept {
  Precision precision = {.product = product, .bound = bound};
  if (precision.is_exact()) return precision;

  if (product.input == DType::kF64) {
    arithmetic = {.truncates = arithmetic.truncates,
                  .flush_to_zero = arithmetic.flush_to_zero,
                  .rounds_taps = arithmetic.rounds_taps,
                  .uses_winograd = arithmetic.uses_winograd};
  }
  // A processor's flush mode reaches the types with f32's exponent range or more. The bf16
  // instructions of AMX and AVX-512 flush whatever the mode.
  const bool hardware_flushes =
      caller_flushes || product.input == DType::kBF16 || product.has_bf16_factor;
  const auto flushes = [&](const FloatFormat& format) {
    return arithmetic.flush_to_zero || (hardware_flushes && format.exponent_bits >= 8);
  };
  const auto underflow_of = [&](const FloatFormat& format, double unit) {
    if (flushes(format)) return format.min_normal();
    return max_magnitude(opaque(format.min_normal()) * unit,
                         std::numeric_limits<double>::denorm_min());
  };

  const FloatFormat half = format_of(DType::kF16);
  precision.casts_to_f16 = arithmetic.casts_to_f16 && product.input == DType::kF32;
  if (precision.casts_to_f16)
    arithmetic = arithmetic + Arithmetic{.input_bits = half.fraction_bits + 1};

  const FloatFormat input = format_of(product.input);
  const bool rounds_inputs =
      arithmetic.input_bits != 0 && arithmetic.input_bits <= input.fraction_bits;
  // Truncation errs by a whole last place, in each of the two factors.
  if (rounds_inputs) precision.input_unit = 2 * power_of_two(1 - arithmetic.input_bits);
  // fp8 factors may differ in type; e4m3fn has the larger subnormals.
  const double smallest =
      format_of(is_fp8(product.input) ? DType::kF8E4M3FN : product.input).min_normal();
  const bool flushes_inputs = rounds_inputs || flushes(input);
  if (flushes_inputs || product.quantized.has_a) precision.a_flushed_below = smallest;
  if (flushes_inputs || product.quantized.has_b) precision.b_flushed_below = smallest;
  if (precision.casts_to_f16 && arithmetic.flush_to_zero) {
    precision.a_flushed_below = precision.b_flushed_below = half.min_normal();
  }

  const FloatFormat accumulator = format_of(
      arithmetic.accumulator.value_or(product.output == DType::kF64 ? DType::kF64 : DType::kF32));
  const double rounding = arithmetic.truncates ? 2 : 1;
  const double declared_unit =
      arithmetic.accumulator_bits == 0 ? 0 : rounding * power_of_two(-arithmetic.accumulator_bits);
  precision.truncates = arithmetic.truncates;
  precision.accumulator_unit = rounding * accumulator.unit();
  if (declared_unit > 0 && 0 < arithmetic.accumulator_run &&
      arithmetic.accumulator_run < product.k) {
    precision.run_unit = declared_unit;
    precision.run_length = arithmetic.accumulator_run;
  } else {
    precision.accumulator_unit = std::max(precision.accumulator_unit, declared_unit);
  }
  const double accumulator_underflow =
      underflow_of(accumulator, std::max(precision.accumulator_unit, precision.run_unit));
  if (precision.scales_product() && product.k > 0) {
    precision.scaling_loss = max_magnitude(opaque(accumulator_underflow / product.scalars.alpha),
                                           std::numeric_limits<double>::denorm_min());
  }
  precision.largest_sum = accumulator.max_finite;
  // Each term is a product and an addition.
  double sum_underflow = 2 * precision.depth() * accumulator_underflow;

  if (precision.casts_to_f16) {
    // A subnormal factor is rounded by up to half a step, so a term errs by up to a whole step
    // times its larger factor. That loss is capped at the term itself, but two factors that both
    // round up can add a step squared more.
    const double step = 2 * half.min_normal() * half.unit();
    precision.scaling_loss += step;
    sum_underflow += precision.depth() * step * step;
    precision.largest_sum = std::min(precision.largest_sum, half.max_finite);
  }

  if (arithmetic.reduced_partials && product.k > 0) {
    const FloatFormat partial =
        format_of(product.input == DType::kF16 ? DType::kF16 : DType::kBF16);
    precision.partial_unit = partial.unit();
    precision.largest_sum = std::min(precision.largest_sum, partial.max_finite);
    sum_underflow += 2 * precision.most_parts() * underflow_of(partial, partial.unit());
  }

  if (product.quantized.factors > 0) resolve_decoding(arithmetic, precision);

  const FloatFormat output = precision.casts_to_f16 ? half : format_of(product.output);
  // A requantised value is scaled by the kernel and decoded by us, with about eight roundings.
  precision.output_unit = product.quantized.has_output
                              ? product.quantized.code_unit + 8 * output.unit()
                              : output.unit();
  precision.largest_output = output.max_finite;
  const double output_underflow = underflow_of(output, output.unit());
  precision.stored_underflow = output_underflow;
  if (product.shards > 1) {
    precision.largest_sum = std::min(precision.largest_sum, output.max_finite);
    sum_underflow += 2 * product.shards * output_underflow;
  }
  resolve_convolution(arithmetic, output, precision, sum_underflow);
  // Underflow before a scaling is scaled with the rest: in the sum, in a stored product or bias.
  const double alpha_gain = std::max(1.0, std::abs(product.scalars.alpha));
  const double beta_gain = std::max(1.0, std::abs(product.scalars.beta));
  precision.underflow =
      output_underflow +
      alpha_gain * opaque(sum_underflow + precision.product_roundings() * output_underflow) +
      (product.has_bias ? beta_gain * (output_underflow + accumulator_underflow) : 0);
  return precision;
}

}  // namespace matcheck::detail::inline MATCHECK_MODE
