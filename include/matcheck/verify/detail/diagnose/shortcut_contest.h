#pragma once

// The errors of shortcuts are too small to tell by tolerance, so replays compete: the one that
// comes closest must explain nearly all of the error.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "matcheck/core/config.h"
#include "matcheck/verify/detail/diagnose/shortcut_samples.h"
#include "matcheck/verify/detail/diagnose/shortcut_text.h"

namespace matcheck::detail::inline MATCHECK_MODE {

class ShortcutContest {
 public:
  /// With fewer terms to an element, sums in different orders often give the same.
  static constexpr std::size_t kManyTerms = 32;

  /// How many samples count: all, or those that put the first replay to fit beyond doubt.
  enum class Length : std::uint8_t { kAllSamples, kUntilBeyondDoubt };

  ShortcutContest(ShortcutSamples& samples, Length length) noexcept
      : samples_(samples), length_(length) {}

  /// A sum that is stuck or has overflowed may be the same everywhere, so an exact match of the
  /// plainest accumulator needs no more than `exact_bits`.
  void consider(const Shortcut& shortcut, double exact_bits = kLeastShortcutBits) noexcept {
    if (is_settled_ || (is_exact_ && !is_rival(shortcut))) return;
    const std::optional<Fit> fit = fit_of(shortcut);
    if (!fit) return;
    const bool is_stuck = !best_ && fit->is_exact && exact_bits < kLeastShortcutBits &&
                          fit->bits >= exact_bits &&
                          (counted_ < 4 || !is_finite(samples_.worst().got));
    if (!is_stuck && fit->rest > kUnexplained * fit->errors) return;
    if (!is_stuck && fit->bits < least_bits(counted_)) {
      ties_with_scale_ =
          ties_with_scale_ || (shortcut.rounds_factors() && fit->bits >= kLeastShortcutBits &&
                               fit->bits >= least_bits(counted_) - kLeadOverScale - kLead);
      return;
    }
    is_settled_ = is_stuck || (has_stopped_early_ && !best_ && has_no_rival(shortcut, *fit));
    if (!best_ || fit->bits > best_bits_ + kLead || (fit->is_exact && !is_exact_)) {
      best_ = shortcut;
      best_bits_ = fit->bits;
      is_exact_ = fit->is_exact;
      has_rival_ = false;
    } else if (is_rival(shortcut) && fit->bits > best_bits_ - kLead) {
      has_rival_ = true;
    }
  }

  [[nodiscard]] Explanation winner() const noexcept {
    if (!best_) return {};
    return has_rival_ ? Explanation(Cause::kUnknown, "")
                      : explain_shortcut(*best_, samples_.precision().product);
  }
  /// No further replay could change the winner.
  [[nodiscard]] bool is_settled() const noexcept { return is_settled_; }
  [[nodiscard]] bool is_beyond_doubt() const noexcept { return is_settled_ && has_stopped_early_; }
  [[nodiscard]] bool has_exact_winner() const noexcept { return is_exact_; }
  /// Under a large bias the first samples may not tell two sums apart.
  [[nodiscard]] bool needs_all_samples() const noexcept { return has_rival_ && has_stopped_early_; }
  /// Whether rounded inputs fit as well as the best scale, though not enough better to be named.
  [[nodiscard]] bool ties_with_scale() const noexcept { return ties_with_scale_; }

 private:
  /// Of equally good replays the first, and plainest, is named.
  static constexpr double kLead = 3;
  /// On data of one sign, truncation looks much like a scale below 1.
  static constexpr double kLeadOverScale = 12;
  /// The share of the squared errors that a replay may leave. An unrelated one leaves all or more.
  static constexpr double kUnexplained = 0.125;
  /// Rounded factors that are this many bits past the least need no further samples.
  static constexpr double kBeyondDoubtBits = 12;
  /// As many as a scale can be fitted to.
  static constexpr std::size_t kFewSamples = 4;
  /// Two of them fall into one of 32 parts 9 times in 10.
  static constexpr std::size_t kTermsThatShareAPart = 12;
  static constexpr double kConvincingOdds = power_of_two(static_cast<int>(kConvincingBits));

  [[nodiscard]] double least_bits(std::size_t count) noexcept {
    return std::max(kLeastShortcutBits, samples_.bits_of_best_scale(count) + kLeadOverScale);
  }

  /// An accumulator and a sum of parts have different names. Requires a best replay.
  [[nodiscard]] bool is_rival(const Shortcut& shortcut) const noexcept {
    return has_parts(shortcut, samples_.depth()) != has_parts(*best_, samples_.depth());
  }

  static bool has_wide_sum(const Shortcut& x) noexcept {
    return x.rounds_factors() && x.total.dtype == DType::kF64;
  }

  /// Sums in different orders end on the same coarse grid, so an error of n steps of it is hit by
  /// chance once in about n + 1 times. A sum that cancels keeps the steps that it had on its way.
  [[nodiscard]] double odds_against_other_order(const Shortcut& x,
                                                const SampledElement& sample) const noexcept {
    const Storage& narrow = x.total.rounds() ? x.total : x.part;
    const double alpha = std::abs(samples_.precision().product.scalars.alpha);
    const double size = std::max(
        {std::abs(sample.got), alpha * samples_.sizes().norm, 2 * alpha * narrow.smallest});
    const double steps = opaque(sample.error() / size) * power_of_two(narrow.rounding.bits);
    return is_finite(steps) ? 1 + steps : 1;
  }

  /// Whether the first replay to fit needs no further samples, nor its rivals either. Sums in
  /// different orders come so near each other that only an exact one of many terms will do.
  [[nodiscard]] bool may_stop_after(const Shortcut& x, const Fit& fit, std::size_t tried,
                                    double odds) noexcept {
    // One term at a time is another order's equal only if no two terms share a part.
    const std::size_t terms = x.count == 1 ? kTermsThatShareAPart : kManyTerms;
    const bool is_close = has_wide_sum(x) ? fit.rest <= kUnexplained * kUnexplained * fit.errors
                                          : fit.is_exact && samples_.sizes().count >= terms &&
                                                odds >= kConvincingOdds;
    const double bits = fit.bits - (has_wide_sum(x) ? kBeyondDoubtBits : 0);
    return !best_ && !x.total.flushes && is_close && bits >= kLeastShortcutBits &&
           bits >= least_bits(tried);
  }

  /// Of a replay that is beyond doubt. No other rounding of the factors can do better than leave
  /// the sum's own errors. Parts give the same as one term at a time only where a large bias causes
  /// the errors, but the same as longer steps wherever the total is subnormal.
  [[nodiscard]] bool has_no_rival(const Shortcut& x, const Fit& fit) const noexcept {
    if (has_wide_sum(x)) return fit.is_within_noise;
    return x.count == 1 && !samples_.precision().product.has_bias;
  }

  /// Nothing comes back once the replay is seen to be out of the running.
  [[nodiscard]] std::optional<Fit> fit_of(const Shortcut& shortcut) noexcept {
    Fit fit;
    double odds = 1;
    std::size_t tried = 0;
    while (tried < counted_ && samples_.at(tried) != nullptr) {
      const std::span<const double> values = samples_.values_from(tried, shortcut);
      for (const double value : values.first(std::min(values.size(), counted_ - tried))) {
        const SampledElement& sample = *samples_.at(tried++);
        fit.add(samples_.precision(), sample, value);
        const double spare = tried == 1 ? 0 : 1;
        if (fit.rest > 2 * kUnexplained * fit.errors + spare || (is_exact_ && !fit.is_exact))
          return std::nullopt;
        if (fit.is_exact && odds < kConvincingOdds)
          odds *= odds_against_other_order(shortcut, sample);
      }
      // Each time a scale is fitted anew, so after a while only every fourth may be the last.
      const bool may_be_last = tried >= kFewSamples && (tried <= 3 * kFewSamples || tried % 4 == 1);
      if (length_ == Length::kUntilBeyondDoubt && may_be_last &&
          may_stop_after(shortcut, fit, tried, odds)) {
        has_stopped_early_ = true;
        break;
      }
    }
    counted_ = tried;
    return fit;
  }

  ShortcutSamples& samples_;
  Length length_;
  std::size_t counted_ = SIZE_MAX;
  bool has_stopped_early_ = false;
  std::optional<Shortcut> best_;
  double best_bits_ = 0;
  bool is_exact_ = false;
  /// An accumulator and a sum of parts fit equally well.
  bool has_rival_ = false;
  bool is_settled_ = false;
  bool ties_with_scale_ = false;
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
