#pragma once

// The errors of shortcuts are too small to tell by tolerance, so replays compete: the one that
// comes closest must explain nearly all of the error.

#include <algorithm>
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
  /// Those that any replay has to fit, however well it does.
  static constexpr std::size_t kFewSamples = 8;
  /// With fewer terms to an element, sums in different orders often give the same.
  static constexpr std::size_t kManyTerms = 32;

  /// How many samples count: all, or those that put the first replay to fit beyond doubt.
  enum class Length : std::uint8_t { kAllSamples, kUntilBeyondDoubt };

  ShortcutContest(ShortcutSamples& samples, Length length) noexcept
      : samples_(samples), length_(length), counted_(samples.all()) {}

  /// A sum that is stuck or has overflowed may be the same everywhere, so an exact match of the
  /// plainest accumulator needs no more than `exact_bits`.
  void consider(const Shortcut& shortcut, double exact_bits = kLeastShortcutBits) noexcept {
    if (is_settled_ || (is_exact_ && !is_rival(shortcut))) return;
    const std::optional<Fit> fit = fit_of(shortcut);
    if (!fit) return;
    is_settled_ = !best_ && fit->is_exact && exact_bits < kLeastShortcutBits &&
                  fit->bits >= exact_bits && (counted_.size() < 4 || !is_finite(counted_[0].got));
    if (!is_settled_ && fit->rest > kUnexplained * fit->errors) return;
    if (!is_settled_ && fit->bits < least_bits()) {
      ties_with_scale_ =
          ties_with_scale_ || (shortcut.rounds_factors() && fit->bits >= kLeastShortcutBits &&
                               fit->bits >= least_bits() - kLeadOverScale - kLead);
      return;
    }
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
  [[nodiscard]] bool has_exact_winner() const noexcept { return is_exact_; }
  /// Under a large bias the first samples may not tell two sums apart.
  [[nodiscard]] bool needs_all_samples() const noexcept {
    return has_rival_ && counted_.size() < samples_.all().size();
  }
  /// Whether rounded inputs fit as well as the best scale, though not enough better to be named.
  [[nodiscard]] bool ties_with_scale() const noexcept { return ties_with_scale_; }

 private:
  /// Of equally good replays the first, and plainest, is named.
  static constexpr double kLead = 3;
  /// On data of one sign, truncation looks much like a scale below 1.
  static constexpr double kLeadOverScale = 12;
  /// The share of the squared errors that a replay may leave. An unrelated one leaves all or more.
  static constexpr double kUnexplained = 0.125;

  [[nodiscard]] double least_bits() noexcept {
    return std::max(kLeastShortcutBits, samples_.bits_of_best_scale() + kLeadOverScale);
  }

  /// An accumulator and a sum of parts have different names. Requires a best replay.
  [[nodiscard]] bool is_rival(const Shortcut& shortcut) const noexcept {
    return has_parts(shortcut, samples_.depth()) != has_parts(*best_, samples_.depth());
  }

  /// Whether the first replay to fit needs no further samples, nor its rivals either. Sums in
  /// different orders come so near each other that only an exact one of many terms will do.
  [[nodiscard]] bool is_beyond_doubt(const Shortcut& x, const Fit& fit) noexcept {
    const bool is_close = x.rounds_factors() && x.total.dtype == DType::kF64
                              ? fit.rest <= kUnexplained * kUnexplained * fit.errors
                              : fit.is_exact && samples_.sizes().count >= kManyTerms;
    return !best_ && !x.total.flushes && is_close && fit.bits >= 2 * least_bits();
  }

  /// Nothing comes back once the replay is seen to be out of the running.
  [[nodiscard]] std::optional<Fit> fit_of(const Shortcut& shortcut) noexcept {
    Fit fit;
    for (std::size_t tried = 0; tried < counted_.size();) {
      const SampledElement& sample = counted_[tried++];
      fit.add(samples_.precision(), sample, samples_.value_of(shortcut, sample));
      const double spare = tried == 1 ? 0 : 1;
      if (fit.rest > 2 * kUnexplained * fit.errors + spare || (is_exact_ && !fit.is_exact))
        return std::nullopt;
      if (length_ == Length::kUntilBeyondDoubt && tried >= kFewSamples &&
          is_beyond_doubt(shortcut, fit))
        counted_ = counted_.first(tried);
    }
    return fit;
  }

  ShortcutSamples& samples_;
  Length length_;
  std::span<const SampledElement> counted_;
  std::optional<Shortcut> best_;
  double best_bits_ = 0;
  bool is_exact_ = false;
  /// An accumulator and a sum of parts fit equally well.
  bool has_rival_ = false;
  bool is_settled_ = false;
  bool ties_with_scale_ = false;
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
