#pragma once

// How far a correct kernel's attention may lie from the exact one. docs/bounds.md derives it.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>

#include "matcheck/verify/detail/attention/attention_problem.h"
#include "matcheck/verify/detail/bounds/precision.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// A mask this low is meant to hide its key. It is -10,000, the mildest in use, rounded to bf16.
inline constexpr double kMaskingLevel = -9984;

/// The input dtype with the fewest bits. A kernel may cast the others to it.
inline DType narrowest_input(const AttentionArguments& inputs) noexcept {
  return std::min(
      {inputs.query.tensor.dtype, inputs.key.tensor.dtype, inputs.value.tensor.dtype},
      [](DType x, DType y) { return format_of(x).fraction_bits < format_of(y).fraction_bits; });
}

/// What a kernel may do to an input before it multiplies.
struct OperandError {
  /// Relative, and absolute.
  double unit = 0;
  double loss = 0;
  /// Beyond this, a cast overflows.
  double largest = std::numeric_limits<double>::max();
};

/// The dtypes and the declared arithmetic, as numbers.
class AttentionPrecision {
 public:
  /// `caller_flushes`: the calling thread has flush-to-zero on.
  AttentionPrecision(const AttentionArguments& inputs, const AttentionProblem& problem,
                     DType output, const Arithmetic& declared, Bound bound,
                     bool caller_flushes) noexcept
      : is_worst_case(bound == Bound::kWorstCase),
        arithmetic_(declared),
        storage_(narrowest_input(inputs)),
        hardware_flushes_(caller_flushes || storage_ == DType::kBF16) {
    const bool is_f64 = storage_ == DType::kF64;
    if (is_f64)
      arithmetic_ = {.truncates = declared.truncates, .flush_to_zero = declared.flush_to_zero};
    if (arithmetic_.casts_to_f16 && storage_ == DType::kF32) {
      storage_ = DType::kF16;
      if (output != DType::kBF16) output = DType::kF16;
    }
    const FloatFormat wide = format_of(is_f64 ? DType::kF64 : DType::kF32);
    // In f64 the check's own sums err as much as the kernel's.
    unit = rounding_factor() * wide.unit() * (is_f64 ? 2 : 1);
    largest_score = largest_sum = wide.max_finite;
    sum_loss = loss_in(wide);
    query = operand_error(inputs.query.tensor.dtype, /*may_be_scaled=*/true);
    key = operand_error(inputs.key.tensor.dtype, /*may_be_scaled=*/false);
    value = operand_error(inputs.value.tensor.dtype, /*may_be_scaled=*/false);
    allow_for_weights(problem);
    allow_for_stored_scores(problem);
    allow_for_narrow_sums(problem);
    output_unit += format_of(output).unit();
    output_loss = loss_in(format_of(output)) + value.loss;
    largest_output = format_of(output).max_finite;
  }

  [[nodiscard]] bool has_narrow_accumulator() const noexcept { return sum_unit > unit; }

  /// The error that every weight of a row has, from subtracting a largest logit of this size.
  [[nodiscard]] double shift_error(double top) const noexcept {
    return kLogitRoundings * unit * std::abs(top);
  }
  /// The rounding of a stored difference from the largest logit. Keys deeper than log(keys) + 1
  /// together weigh too little for the rest of their depth to count.
  [[nodiscard]] double depth_error(double depth, double log_keys) const noexcept {
    return score_unit * std::min(depth, log_keys + 1);
  }

  bool is_worst_case;
  /// Of the softmax and the sums, which are in f32 or f64.
  double unit = 0;
  /// Of the accumulator that sums the weighted values.
  double sum_unit = 0;
  /// Of a stored score, of a 16-bit part of a sum, and of the output.
  double score_unit = 0;
  double partial_unit = 0;
  double output_unit = 0;

  /// Errors that may all point the same way, and roundings, which are independent unless keys tie.
  WeightError coherent;
  WeightError rounding;
  /// The part of `coherent` that a kernel with no shortcut has, such as our own.
  WeightError plain;
  OperandError query;
  OperandError key;
  OperandError value;

  /// What underflow may take from a normalised weight, from one operation, and from the output.
  double weight_loss = 0;
  double sum_loss = 0;
  double output_loss = 0;
  double largest_score = 0;
  double largest_sum = 0;
  double largest_output = 0;

 private:
  /// The scale, the mask, the subtraction and the change to base 2.
  static constexpr double kLogitRoundings = 4;
  /// PyTorch's f32 exponential promises 20 last places, each up to two units.
  static constexpr double kExponentialUnits = 40;
  /// For 16-bit inputs PyTorch takes a cubic, which errs by up to 1.07e-4.
  static constexpr double kCubicExponentialError = 0x1p-13;

  [[nodiscard]] double rounding_factor() const noexcept { return arithmetic_.truncates ? 2 : 1; }
  [[nodiscard]] bool has_16_bit_storage() const noexcept { return size_bytes(storage_) == 2; }
  /// Of cutting a number to `input_bits`.
  [[nodiscard]] double cut_unit() const noexcept {
    return power_of_two(1 - arithmetic_.input_bits);
  }
  [[nodiscard]] bool cuts(int bits) const noexcept {
    return arithmetic_.input_bits != 0 && arithmetic_.input_bits < bits;
  }
  [[nodiscard]] bool flushes(const FloatFormat& format) const noexcept {
    return arithmetic_.flush_to_zero || (hardware_flushes_ && format.exponent_bits >= 8);
  }
  [[nodiscard]] double loss_in(const FloatFormat& format) const noexcept {
    // Doubles are given their smallest normal number, which no caller's mode turns into zero.
    const bool is_whole = flushes(format) || format.exponent_bits > 8;
    return format.min_normal() * (is_whole ? 1 : rounding_factor() * format.unit());
  }

  /// A scaled query has more bits than its dtype, so even as many `input_bits` as that round it.
  [[nodiscard]] OperandError operand_error(DType dtype, bool may_be_scaled) const noexcept {
    const FloatFormat own = format_of(dtype);
    OperandError error;
    if (flushes(own) || own.exponent_bits >= 8) error.loss = loss_in(own);
    if (dtype != storage_) {
      const FloatFormat storage = format_of(storage_);
      error = {storage.unit(), std::max(error.loss, loss_in(storage)), storage.max_finite};
    }
    if (cuts(own.fraction_bits + (may_be_scaled ? 2 : 1))) {
      error.unit += cut_unit();
      error.loss += own.min_normal() * (own.exponent_bits >= 8 ? 1 : cut_unit());
    }
    return error;
  }

  void allow_for_weights(const AttentionProblem& problem) noexcept {
    const auto width = static_cast<double>(problem.width);
    const FloatFormat storage = format_of(storage_);
    // Partial sums that rise steadily to the score err by up to width / 2 roundings of it. Those
    // that cancel stay below half of the terms' sum, and 6 deviations of their roundings are
    // 6 * 0.58 / 2 * sqrt(width) of it. The 4 are for the products and for scaling both factors.
    const double dot_units = is_worst_case ? width + 4 : 2 * std::sqrt(width) + 4;
    // A tanh that is made from an exponential cancels, and errs by a few units of the cap.
    plain = {.constant = unit * (kExponentialUnits + 8 * problem.softcap),
             .terms = unit * dot_units,
             .score = unit * (width / 2 + kLogitRoundings),
             .mask = unit * kLogitRoundings};
    coherent = plain;
    coherent.terms += query.unit + key.unit + query.unit * key.unit;
    if (cuts(storage.fraction_bits + 1)) coherent.constant += cut_unit();
    // A weight may also be dropped once it is no longer a normal f32.
    weight_loss = std::max(loss_in(storage), storage.exponent_bits >= 8 ? storage.min_normal() : 0);
    if (!has_16_bit_storage()) return;
    rounding.constant = storage.unit();
    coherent.constant += kCubicExponentialError;
    // The tanh instruction of NVIDIA's GPUs promises 11 bits.
    if (problem.softcap > 0) coherent.score += 0x1p-11;
  }

  void allow_for_stored_scores(const AttentionProblem& problem) noexcept {
    if (!arithmetic_.rounds_scores || !has_16_bit_storage()) return;
    score_unit = format_of(storage_).unit();
    // After the product, the scale and the mask; a softcap is three more steps. The mask is cast
    // and added. A softmax in 16 bits rounds its exponentials and their sum before it divides.
    rounding.score += score_unit * (problem.softcap > 0 ? 6 : 3);
    rounding.mask += 2 * score_unit;
    rounding.constant += score_unit;
    output_unit += score_unit;
    largest_score = std::min(largest_score, format_of(storage_).max_finite);
  }

  void allow_for_narrow_sums(const AttentionProblem& problem) noexcept {
    if (arithmetic_.reduced_partials) {
      const FloatFormat part = format_of(storage_ == DType::kF16 ? DType::kF16 : DType::kBF16);
      partial_unit = part.unit();
      output_unit += partial_unit;
      value.loss += 2 * kUsualSplitParts * loss_in(part);
    }
    sum_unit = unit;
    if (storage_ == DType::kF64) return;
    const FloatFormat accumulator = format_of(arithmetic_.accumulator.value_or(DType::kF32));
    const int bits = arithmetic_.accumulator_bits;
    sum_unit =
        rounding_factor() * std::max(accumulator.unit(), bits == 0 ? 0 : power_of_two(-bits));
    if (!has_narrow_accumulator()) return;
    const auto width = static_cast<double>(problem.width);
    // Six deviations of a score's roundings: one is 0.5 units of the terms' sum if they cancel, and
    // 0.25 * sqrt(width) units of the score if they do not.
    rounding.terms += sum_unit * (is_worst_case ? width + 1 : 3);
    rounding.score += sum_unit * 1.5 * std::sqrt(width);
    rounding.constant += sum_unit;
    sum_loss = std::max(sum_loss, loss_in(accumulator));
    coherent.constant += std::abs(problem.scale) * 2 * width * sum_loss;
    largest_sum = std::min(largest_sum, accumulator.max_finite);
    largest_score = std::min(largest_score, accumulator.max_finite);
  }

  Arithmetic arithmetic_;
  DType storage_;
  bool hardware_flushes_;
};

/// Sums over the keys of |value| times the most that a key's normalised weight may change. For the
/// normaliser, every value is 1.
struct WeightSums {
  double coherent = 0;
  double rounding = 0;
  /// The L2 norm of the terms of `rounding`, after those of keys that tie have been added up.
  double spread = 0;
};

/// One element's sums over the keys, with normalised weights.
struct AttentionSums {
  double value = 0;
  /// Of the terms' magnitudes, and of the partial sums', one for each rounding.
  double magnitude = 0;
  double partials = 0;
  /// The largest partial sum, and the largest value.
  double peak = 0;
  double largest = 0;
  WeightSums weights;
};

/// The allowance of the elements of one row. It never falls as any of the sums grows.
class RowAllowance {
 public:
  /// `gain` is the most by which errors in the weights can divide the normaliser.
  RowAllowance(const AttentionPrecision& precision, double keys, const WeightSums& normaliser,
               double gain) noexcept
      : is_worst_case_(precision.is_worst_case),
        gain_(gain),
        normaliser_(effect(normaliser)),
        sum_unit_(precision.sum_unit),
        output_unit_(precision.output_unit),
        normaliser_error_(gamma(keys + 2, precision.unit)),
        // Parts are stored once. Their independent additions reach 6 * 0.42 * sqrt(16) units.
        peak_error_(10 * precision.partial_unit),
        // Lanes and other orders leave six deviations within sqrt(keys) units of the magnitude. The
        // 4 are for the products, for joining blocks and for the division.
        magnitude_error_(precision.value.unit + precision.unit * (std::sqrt(keys) + 4) +
                         4 * precision.sum_unit + precision.partial_unit),
        loss_(precision.output_loss + 2 * keys * precision.sum_loss) {
    if (!is_worst_case_) return;
    magnitude_error_ +=
        gamma(3 * keys, sum_unit_) + std::min(keys, kMostSplitParts) * precision.partial_unit;
  }

  [[nodiscard]] double operator()(const AttentionSums& sums) const noexcept {
    const double size = std::abs(sums.value);
    // Whatever the weights are, the output is a mean of the values.
    const double from_weights =
        std::min(gain_ * (effect(sums.weights) + size * normaliser_), sums.largest + size);
    const double from_sums = magnitude_error_ * (sums.magnitude + from_weights) +
                             sum_unit_ * sums.partials + peak_error_ * sums.peak +
                             normaliser_error_ * size;
    const double unrounded = from_weights + from_sums;
    return unrounded + output_unit_ * (size + unrounded) + loss_;
  }

 private:
  /// A rounding has a deviation of at most 0.58 of its bound, so this is 6.9 deviations or more.
  static constexpr double kSpreads = 4;

  [[nodiscard]] double effect(const WeightSums& sums) const noexcept {
    return sums.coherent +
           (is_worst_case_ ? sums.rounding : std::min(sums.rounding, kSpreads * sums.spread));
  }

  bool is_worst_case_;
  double gain_;
  double normaliser_;
  double sum_unit_;
  double output_unit_;
  double normaliser_error_;
  double peak_error_;
  double magnitude_error_;
  double loss_;
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
