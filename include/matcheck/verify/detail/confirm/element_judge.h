#pragma once

// The verdict on one recomputed element.

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <optional>

#include "matcheck/backend/detail/backend.h"
#include "matcheck/core/config.h"
#include "matcheck/core/detail/strict_math.h"
#include "matcheck/verify/detail/bounds/element_bound.h"
#include "matcheck/verify/detail/bounds/epilogue.h"
#include "matcheck/verify/detail/confirm/exact_sum.h"
#include "matcheck/verify/report.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// An element of the output, with what a backend recomputed for it in plain double precision.
struct Element {
  double got;
  /// Before beta; 0 if there is none.
  double bias;
  double sum;
  double terms;
  double partials;
  /// As in SumProfile.
  int exponent = 0;
  /// As in ElementSizes, but before alpha.
  double offset_terms = 0;
  double step = 0;
  /// As in Aspect::kSaturation.
  double saturation = 0;
  /// If set, what is done to the product, and the element's position for that.
  const Epilogue* epilogue = nullptr;
  std::int64_t position = 0;
};

struct Judgement {
  bool is_right = false;
  /// If set, the element is neither right nor wrong.
  Doubt doubt = Doubt::kNone;
  double expected = 0;
  /// |got - expected|, or 0 for an output that rightly overflowed.
  double error = 0;
  Allowance allowance = {};

  [[nodiscard]] bool is_wrong() const noexcept { return !is_right && doubt == Doubt::kNone; }

  /// Of a right element: the share of the summation's allowance that it needs.
  [[nodiscard]] double used_share() const noexcept {
    const double excess = error - allowance.storage;
    return excess > 0 ? excess / allowance.summation : 0;
  }
};

class ElementJudge {
 public:
  explicit ElementJudge(const ElementBound& bound) noexcept
      : bound_(bound), per_root_depth_(1 / std::sqrt(std::max(precision().depth(), 1.0))) {}

  [[nodiscard]] const Precision& precision() const noexcept { return bound_.precision(); }
  [[nodiscard]] ElementBound& bound() noexcept { return bound_; }

  /// A few operations that clear most elements: those that need at most `share` of a low estimate
  /// of the summation's allowance.
  [[nodiscard]] bool is_plainly_right(const Element& element, const ElementSizes& sizes,
                                      double error, double share) const noexcept {
    const double least_peak =
        std::abs(precision().product.scalars.alpha) * element.terms * per_root_depth_;
    const double summation = share * bound_.least_summation(element.terms, element.partials);
    return element.exponent == 0 && element.epilogue == nullptr && is_finite(element.terms) &&
           !precision().is_exact() &&
           is_within(error, precision().output_unit * sizes.result +
                                std::min(summation, coarse_share() * least_peak));
  }

  /// The judgement on an element whose error storing alone explains, as most are in 16 bits. Its
  /// allowance is only a low estimate.
  [[nodiscard]] std::optional<Judgement> judge_by_storage(const Element& element) const noexcept {
    const Scalars scalars = precision().product.scalars;
    const double expected =
        opaque(opaque(scalars.alpha * element.sum) + opaque(scalars.beta * element.bias));
    const double error = std::abs(element.got - expected);
    if (element.step != 0 || !is_finite(element.step + element.offset_terms) ||
        !is_plainly_right(element, {.result = std::abs(expected)}, error, /*share=*/0))
      return std::nullopt;
    return Judgement{.is_right = true, .expected = expected, .error = error, .allowance = {error}};
  }

  /// Settles most elements from the backend's numbers alone. An element is cleared if it needs at
  /// most `share` of the summation's allowance; if nothing comes back, ask `judge_fully`. That
  /// might still clear one that seems too coarse, which matters no more if `has_doubt` already.
  [[nodiscard]] std::optional<Judgement> judge_quickly(const Element& element, double share,
                                                       bool has_doubt = false) const noexcept {
    const Precision& p = precision();
    if (p.is_exact()) return judge_integer(element);
    // Only the plain sums of f64 products can overflow a double.
    const bool may_be_overflow =
        p.product.input == DType::kF64 && element.exponent == 0 && !is_nan(element.terms);
    if (!(is_finite(element.bias) || is_masked(element)) || !is_finite(element.step) ||
        (p.transform_gain > 0 && !is_finite(element.offset_terms)) ||
        !(is_finite(element.terms) || may_be_overflow)) {
      return Judgement{.doubt = Doubt::kNonFiniteInput};
    }
    const bool may_have_underflowed = element.exponent != 0 && element.terms < 0x1p-900;
    if (!is_finite(element.partials + element.terms) || may_have_underflowed) return std::nullopt;

    const double size = std::abs(element.sum);
    // This one can be no finding, and a second doubt tells nothing new.
    if (has_doubt && !is_finite(element.got) && !is_masked(element) &&
        !is_within(scaled_product(1, (element.terms + size) / 2, element.exponent),
                   p.largest_sum)) {
      return Judgement{.doubt = Doubt::kPossibleOverflow};
    }

    // At each step, the forward or the reversed order holds at least half of the sum.
    const SumProfile profile = {.terms = element.terms,
                                .partials = std::max(element.partials, p.depth() * size / 2),
                                .peak = std::max(size, element.terms * per_root_depth_),
                                .runs = std::max(element.terms, p.run_length * size),
                                .exponent = element.exponent};
    Judgement judgement = compare(element, element.sum, profile, share, p.bound);
    if (judgement.is_right || is_masked(element) || judgement.doubt == Doubt::kNonFiniteInput)
      return judgement;
    if (judgement.doubt != Doubt::kNone) return has_doubt ? std::optional(judgement) : std::nullopt;
    if (!could_overflow(element, element.sum, profile, judgement) ||
        !compare(element, element.sum, profile, 1, Bound::kWorstCase).is_wrong()) {
      return std::nullopt;
    }
    judgement.doubt = Doubt::kPossibleOverflow;
    return judgement;
  }

  /// With `needs_allowance` false, a plainly wrong element skips the search for its exact
  /// allowance. An interrupted stream ends that search, and the judgement is then void.
  [[nodiscard]] Judgement judge_fully(const Element& element, ExactSum& sum, double share,
                                      bool needs_allowance, const Stream& stream) const noexcept {
    const auto compare_under = [&](Bound bound) {
      return compare(element, sum.value(), sum.profile(), share, bound);
    };
    Judgement judgement = compare_under(precision().bound);
    if (is_masked(element)) return judgement;
    if (precision().bound == Bound::kRunning && !judgement.is_right &&
        (needs_allowance || !compare_under(Bound::kWorstCase).is_wrong())) {
      for (const std::size_t lanes : kLaneCounts) {
        sum.include_lanes(lanes);
        judgement = compare_under(Bound::kRunning);
        if (judgement.is_right || stream.is_interrupted()) break;
      }
    }
    if (judgement.is_wrong() && could_overflow(element, sum.value(), sum.profile(), judgement)) {
      judgement.doubt = Doubt::kPossibleOverflow;
    }
    return judgement;
  }

  /// Judges against a generous estimate of the full allowance, which takes the terms for random.
  [[nodiscard]] Judgement judge_by_estimate(const Element& element) const noexcept {
    return compare(element, element.sum, estimate_profile(element), 1, precision().bound);
  }

  /// That estimate alone, for an element without offsets, steps or an epilogue.
  [[nodiscard]] double estimate_allowance(const Element& element,
                                          const ElementSizes& sizes) const noexcept {
    return bound_.allowance(estimate_profile(element), sizes).total();
  }

  [[nodiscard]] double typical_height(double sum, double terms) const noexcept {
    return usual_height(sum, terms, per_root_depth_);
  }

 private:
  [[nodiscard]] SumProfile estimate_profile(const Element& element) const noexcept {
    const Precision& p = precision();
    const double height = typical_height(element.sum, element.terms);
    return {
        .terms = element.terms,
        .partials = std::max(4 * element.partials, p.depth() * height),
        .peak = std::min(element.terms, 2 * height),
        .runs = p.run_length * std::abs(element.sum) + 4 * std::sqrt(p.run_length) * element.terms,
        .exponent = element.exponent};
  }

  [[nodiscard]] bool is_masked(const Element& element) const noexcept {
    return magnitude_bits(element.bias) == kInfinityBits && element.epilogue == nullptr &&
           is_negative(element.bias) != is_negative(precision().product.scalars.beta);
  }

  /// Whatever the product, the result is -inf, unless a product that overflowed makes it NaN.
  [[nodiscard]] Judgement judge_masked(const Element& element,
                                       const SumProfile& profile) const noexcept {
    const Precision& p = precision();
    const double expected = -std::bit_cast<double>(kInfinityBits);
    if (is_right_overflow(element.got, expected, 0) || element.saturation < 0)
      return {.is_right = true, .expected = expected};
    const bool explains = !format_of(p.product.output).has_infinity ||
                          !is_within(scaled_product(2 * gain(), profile.terms, profile.exponent),
                                     std::min(p.largest_sum, p.largest_output));
    return {.doubt = is_nan(element.got) && explains ? Doubt::kPossibleOverflow : Doubt::kNone,
            .expected = expected,
            .error = -expected};
  }

  /// The most that alpha can enlarge a sum on its way.
  [[nodiscard]] double gain() const noexcept {
    return std::max(1.0, std::abs(precision().product.scalars.alpha));
  }

  [[nodiscard]] Judgement compare(const Element& element, double sum, const SumProfile& profile,
                                  double share, Bound bound) const noexcept {
    if (is_masked(element)) return judge_masked(element, profile);
    const Scalars scalars = precision().product.scalars;
    const double alpha = std::abs(scalars.alpha);
    const double product = opaque(scaled_product(scalars.alpha, sum, profile.exponent));
    const double bias = opaque(scalars.beta * element.bias);
    double expected = opaque(product + bias);
    Allowance allowance = bound_.allowance(
        profile,
        {std::abs(expected), std::abs(product), std::abs(bias), alpha * element.offset_terms,
         element.epilogue == nullptr ? element.step : 0},
        bound);
    double coarse = scaled_product(alpha, coarse_share() * profile.peak, profile.exponent);
    if (element.epilogue != nullptr) [[unlikely]] {
      const double reach = allowance.storage + share * allowance.summation;
      const Carried end = carry(*element.epilogue, element.position, expected, reach, precision());
      if (!end.has_finite_factors) return {.doubt = Doubt::kNonFiniteInput};
      const double gain = reach > 0 ? end.spread / reach : 0;
      expected = end.value;
      allowance = {gain * allowance.storage + end.own + kRequantizationSteps * element.step,
                   gain * allowance.summation, gain * allowance.rounding};
      coarse *= gain;
    }
    const double limit = allowance.storage + share * allowance.summation;
    Judgement judgement = {
        .expected = expected, .error = std::abs(element.got - expected), .allowance = allowance};
    judgement.is_right = is_within(judgement.error, limit);
    const bool is_clamped = element.saturation * (expected - element.got) > 0 &&
                            is_finite(judgement.error) && is_finite(limit);
    if (is_clamped || (!judgement.is_right && is_right_overflow(element.got, expected, limit))) {
      judgement.is_right = true;
      judgement.error = 0;
    }
    const double besides_rounding =
        allowance.storage + std::max(0.0, opaque(allowance.summation - allowance.rounding));
    if (judgement.is_right && judgement.error > besides_rounding + coarse) {
      judgement.is_right = false;
      judgement.doubt = Doubt::kCoarseAccumulator;
    }
    return judgement;
  }

  [[nodiscard]] bool reaches_output_limit(double expected, double limit) const noexcept {
    if (!is_finite(expected)) return !is_nan(expected);
    return is_finite(limit) && std::abs(expected) >= opaque(precision().largest_output - limit);
  }

  /// Infinity of the right sign, or for fp8, whose conversions usually saturate, the largest value.
  [[nodiscard]] bool is_right_overflow(double got, double expected, double limit) const noexcept {
    if (is_nan(got) || is_negative(got) != is_negative(expected)) return false;
    const bool is_saturated =
        is_fp8(precision().product.output) && std::abs(got) == precision().largest_output;
    return (!is_finite(got) || is_saturated) && reaches_output_limit(expected, limit);
  }

  /// Where only the bias comes near a limit, as a mask of the lowest number does, an overflow gives
  /// neither NaN nor the other infinity. No rounded sum exceeds twice its terms.
  [[nodiscard]] bool is_beyond_any_overflow_of_bias(const Element& element,
                                                    const SumProfile& profile) const noexcept {
    const Precision& p = precision();
    const double bias = p.product.scalars.beta * element.bias;
    const double harmless = std::min(p.largest_output, p.accumulator_unit * p.largest_sum / 2);
    return !is_finite(element.got) && format_of(p.product.output).has_infinity &&
           (is_nan(element.got) || is_negative(element.got) != is_negative(bias)) &&
           is_within(bias, p.largest_sum) &&
           is_within(scaled_product(2 * gain(), profile.terms, profile.exponent), harmless);
  }

  /// A value that was stored between the steps may have overflowed, though the result would not.
  [[nodiscard]] bool could_overflow_in_epilogue(const Element& element, double sum,
                                                const SumProfile& profile) const noexcept {
    const Precision& p = precision();
    const double product = scaled_product(p.product.scalars.alpha, sum, profile.exponent) +
                           p.product.scalars.beta * element.bias;
    const double reach = bound_.allowance(profile, {std::abs(product), std::abs(product)}).total();
    return !is_finite(element.got) &&
           !is_within(carry(*element.epilogue, element.position, product, reach, p).peak,
                      p.largest_output);
  }

  /// Whether overflow in a correct kernel could explain an element that is not right.
  [[nodiscard]] bool could_overflow(const Element& element, double sum, const SumProfile& profile,
                                    const Judgement& judgement) const noexcept {
    const Precision& p = precision();
    const double limit = judgement.allowance.total();
    // Rounding to nearest never comes back from infinity. Truncation overflows to a finite value,
    // but loses no more than the terms.
    if (is_finite(element.got)) {
      if (!is_finite(limit))
        return p.truncates || is_finite(judgement.expected) || p.product.has_bias;
      const double most_lost = scaled_product(gain(), profile.terms, profile.exponent) +
                               std::abs(p.product.scalars.beta * element.bias);
      if (!p.truncates || (is_finite(most_lost) && judgement.error > most_lost + limit))
        return false;
    }
    if (element.epilogue != nullptr && could_overflow_in_epilogue(element, sum, profile))
      return true;
    if (p.transform_gain > 0 &&
        !is_within(p.transform_gain * (element.offset_terms + std::abs(element.bias)),
                   p.largest_sum))
      return true;
    if (is_beyond_any_overflow_of_bias(element, profile)) return false;
    const auto exceeds = [&](double magnitude, double largest) {
      const double bias = std::abs(p.product.scalars.beta * element.bias);
      return !is_within(scaled_product(gain(), magnitude, profile.exponent) + bias + limit,
                        largest);
    };
    // Some order adds up all terms of one sign first.
    if (exceeds((profile.terms + std::abs(sum)) / 2, p.largest_sum)) return true;
    // The product may be stored before it is scaled or biased, and e4m3fn overflows to NaN.
    const bool explains = p.product_roundings() > 0 || !format_of(p.product.output).has_infinity;
    return !is_finite(element.got) && explains && exceeds(std::abs(sum), p.largest_output);
  }

  /// int32 arithmetic wraps, so a result that is exact modulo 2^32 is right.
  [[nodiscard]] Judgement judge_integer(const Element& element) const noexcept {
    const auto wrap = [](double value) {
      return static_cast<std::uint32_t>(static_cast<std::int64_t>(value));
    };
    const Scalars scalars = precision().product.scalars;
    const auto expected = static_cast<std::int32_t>(wrap(scalars.alpha) * wrap(element.sum) +
                                                    wrap(scalars.beta) * wrap(element.bias));
    const double unwrapped = scalars.alpha * element.sum + scalars.beta * element.bias;
    const double largest = precision().largest_output;
    const bool is_right = element.got == expected;
    const bool saturated = !is_right && element.got == std::clamp(unwrapped, -largest - 1, largest);
    return {.is_right = is_right,
            .doubt = saturated ? Doubt::kPossibleOverflow : Doubt::kNone,
            .expected = static_cast<double>(expected),
            .error = std::abs(element.got - expected)};
  }

  ElementBound bound_;
  double per_root_depth_;
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
