#pragma once

// The verdict on one recomputed element.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>

#include "matcheck/core/config.h"
#include "matcheck/core/detail/strict_math.h"
#include "matcheck/verify/detail/bounds/element_bound.h"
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
  /// How many partial sums the backend kept.
  int lanes;
  /// As in ElementSizes, but before alpha.
  double offset_terms = 0;
  double step = 0;
  /// As in Aspect::kSaturation.
  double saturation = 0;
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
  explicit ElementJudge(const Precision& precision) noexcept
      : precision_(precision), bound_(precision) {}

  [[nodiscard]] const Precision& precision() const noexcept { return precision_; }
  [[nodiscard]] const ElementBound& bound() const noexcept { return bound_; }

  /// Settles most elements from the backend's numbers alone. An element is cleared if it needs at
  /// most `share` of the summation's allowance; if nothing comes back, ask `judge_fully`.
  [[nodiscard]] std::optional<Judgement> judge_quickly(const Element& element,
                                                       double share) const noexcept {
    if (precision_.is_exact()) return judge_integer(element);
    // Sums of narrower products cannot overflow a double, so only an input can be the cause.
    const bool is_narrow = precision_.product.input != DType::kF64;
    if (!is_finite(element.bias) || !is_finite(element.step) ||
        (is_narrow && !is_finite(element.terms))) {
      return Judgement{.doubt = Doubt::kNonFiniteInput};
    }
    if (!is_finite(element.partials + element.terms)) return std::nullopt;
    const SumProfile profile = {element.terms, element.partials, std::abs(element.sum)};
    const Judgement judgement = compare(element, element.sum, profile, share, precision_.bound);
    return judgement.is_right ? std::optional(judgement) : std::nullopt;
  }

  /// With `needs_allowance` false, a plainly wrong element skips the search for its exact
  /// allowance.
  [[nodiscard]] Judgement judge_fully(const Element& element, ExactSum& sum, double share,
                                      bool needs_allowance) const noexcept {
    const auto compare_under = [&](Bound bound) {
      return compare(element, sum.value(), sum.profile(), share, bound);
    };
    Judgement judgement = compare_under(precision_.bound);
    if (precision_.bound == Bound::kRunning && !judgement.is_right &&
        (needs_allowance || compare_under(Bound::kWorstCase).is_right)) {
      for (const std::size_t lanes : kLaneCounts) {
        sum.include_lanes(lanes);
        judgement = compare_under(Bound::kRunning);
        if (judgement.is_right) break;
      }
    }
    if (!judgement.is_right && could_overflow(element, sum, judgement)) {
      judgement.doubt = Doubt::kPossibleOverflow;
    }
    return judgement;
  }

  /// Judges against an upper estimate of the full allowance. Dealing terms onto L lanes shrinks the
  /// sum of partial sums by at most about L, for terms of one sign or with a period that divides L;
  /// the reversed order exceeds the forward one by at most K * |sum|.
  [[nodiscard]] Judgement judge_by_estimate(const Element& element) const noexcept {
    const double partials = std::max(element.lanes, 2) * element.partials +
                            0.5 * precision_.depth() * std::abs(element.sum);
    const double peak = std::min(element.terms, 4 * partials / std::max(precision_.depth(), 1.0));
    const SumProfile profile = {element.terms, partials, peak};
    return compare(element, element.sum, profile, 1, precision_.bound);
  }

  /// Whether that estimate may fall short for this element. It knows nothing of flushed
  /// factors, nor of periodic terms that cancel in the backend's lanes but grow in others.
  [[nodiscard]] bool escapes_estimate(const Element& element) const noexcept {
    // A flushed factor's partner would have to exceed this for its term to look ordinary.
    constexpr double kLargePartner = 0x1p40;
    const double k = precision_.depth();
    return !precision_.is_exact() && element.terms > 0 &&
           (cancels_regularly(element) ||
            element.terms < k * precision_.flushed_below * kLargePartner);
  }

  /// The allowance that the element would get before it failed.
  [[nodiscard]] double full_allowance(const Element& element, ExactSum& sum) const noexcept {
    if (cancels_regularly(element)) {
      for (const std::size_t lanes : kLaneCounts) sum.include_lanes(lanes);
    }
    return compare(element, sum.value(), sum.profile(), 1, precision_.bound).allowance.total();
  }

 private:
  /// Partial sums of random terms add up to 2/3 * sqrt(steps) times the terms. Periodic ones stay
  /// within a few times the terms, however many steps there are.
  [[nodiscard]] bool cancels_regularly(const Element& element) const noexcept {
    const double steps = precision_.depth() / element.lanes;
    return element.partials < std::sqrt(steps) / 2 * element.terms;
  }

  [[nodiscard]] Judgement compare(const Element& element, double sum, const SumProfile& profile,
                                  double share, Bound bound) const noexcept {
    const Scalars scalars = precision_.product.scalars;
    const double product = opaque(scaled_product(scalars.alpha, sum, profile.exponent));
    const double bias = opaque(scalars.beta * element.bias);
    const double expected = opaque(product + bias);
    const Allowance allowance =
        bound_.allowance(profile,
                         {std::abs(expected), std::abs(product), std::abs(bias),
                          std::abs(scalars.alpha) * element.offset_terms, element.step},
                         bound);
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
    return judgement;
  }

  [[nodiscard]] bool reaches_output_limit(double expected, double limit) const noexcept {
    if (!is_finite(expected)) return !is_nan(expected);
    return is_finite(limit) && std::abs(expected) >= opaque(precision_.largest_output - limit);
  }

  /// Infinity of the right sign, or for fp8, whose conversions usually saturate, the largest value.
  [[nodiscard]] bool is_right_overflow(double got, double expected, double limit) const noexcept {
    if (is_nan(got) || is_negative(got) != is_negative(expected)) return false;
    const bool is_saturated =
        is_fp8(precision_.product.output) && std::abs(got) == precision_.largest_output;
    return (!is_finite(got) || is_saturated) && reaches_output_limit(expected, limit);
  }

  /// Whether overflow in a correct kernel could explain an element that is not right.
  [[nodiscard]] bool could_overflow(const Element& element, const ExactSum& sum,
                                    const Judgement& judgement) const noexcept {
    const Precision& p = precision_;
    const double limit = judgement.allowance.total();
    // Truncation overflows to a finite value; rounding to nearest never comes back from infinity.
    if (is_finite(element.got) && !p.truncates) {
      return !is_finite(limit) && (is_finite(judgement.expected) || p.product.has_bias);
    }
    const auto exceeds = [&](double magnitude, double largest) {
      const double gain = std::max(1.0, std::abs(p.product.scalars.alpha));
      const double bias = std::abs(p.product.scalars.beta * element.bias);
      return !is_within(scaled_product(gain, magnitude, sum.profile().exponent) + bias + limit,
                        largest);
    };
    // Some order adds up all terms of one sign first.
    if (exceeds((sum.profile().terms + std::abs(sum.value())) / 2, p.largest_sum)) return true;
    // The product may be stored before it is scaled or biased, and e4m3fn overflows to NaN.
    const bool explains = p.product_roundings() > 0 || !format_of(p.product.output).has_infinity;
    return !is_finite(element.got) && explains && exceeds(std::abs(sum.value()), p.largest_output);
  }

  /// int32 arithmetic wraps, so a result that is exact modulo 2^32 is right.
  [[nodiscard]] Judgement judge_integer(const Element& element) const noexcept {
    const auto wrap = [](double value) {
      return static_cast<std::uint32_t>(static_cast<std::int64_t>(value));
    };
    const Scalars scalars = precision_.product.scalars;
    const auto expected = static_cast<std::int32_t>(wrap(scalars.alpha) * wrap(element.sum) +
                                                    wrap(scalars.beta) * wrap(element.bias));
    const double unwrapped = scalars.alpha * element.sum + scalars.beta * element.bias;
    const double largest = precision_.largest_output;
    const bool is_right = element.got == expected;
    const bool saturated = !is_right && element.got == std::clamp(unwrapped, -largest - 1, largest);
    return {.is_right = is_right,
            .doubt = saturated ? Doubt::kPossibleOverflow : Doubt::kNone,
            .expected = static_cast<double>(expected),
            .error = std::abs(element.got - expected)};
  }

  const Precision& precision_;
  ElementBound bound_;
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
