#pragma once

// The elements that shortcuts are replayed on, and how near to them a replay comes.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <optional>
#include <span>
#include <utility>

#include "matcheck/core/config.h"
#include "matcheck/verify/detail/confirm/shortcut.h"
#include "matcheck/verify/detail/diagnose/replay.h"
#include "matcheck/verify/detail/diagnose/term_sizes.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// kConvincingBits, and 8 for the choice among some 300 replays.
inline constexpr double kLeastShortcutBits = kConvincingBits + 8;

/// How much nearer to an element a replay comes than the right value does.
struct Fit {
  void add(const Precision& p, const SampledElement& sample, double value) noexcept {
    const auto distance = [&](double x) {
      const double stored = round_to_float(p.product.output, x);
      return is_same(stored, sample.got) || (is_nan(stored) && is_nan(sample.got))
                 ? 0
                 : std::abs(sample.got - stored);
    };
    const double before = distance(sample.expected);
    const double after = distance(value);
    is_exact = is_exact && is_same(after, 0);
    if (!is_finite(before) || !is_finite(after)) {
      // The same infinity is as good as all the bits of a number.
      const bool is_hit = is_same(after, 0);
      bits += is_hit ? kLeastShortcutBits : -kLeastShortcutBits;
      errors += 1;
      rest += is_hit ? 0 : 1;
      return;
    }
    // A correct sum uses about a thirtieth of its allowance. Hitting a neighbour of the right
    // value takes two guesses, whether and which, so a last place is worth two bits.
    const double noise = p.output_unit * std::abs(sample.got) / 2 + sample.allowed / 32;
    const double size = std::max({before, after, noise});
    if (size == 0) return;
    bits += std::log2((before + noise) / (after + noise));
    errors += (before / size) * (before / size);
    rest += (after / size) * (after / size);
  }

  double bits = 0;
  /// Sums of squares, to which no sample adds more than 1.
  double errors = 0;
  double rest = 0;
  bool is_exact = true;
};

/// It uses the replay's spare line, and requires a product of floats.
class ShortcutSamples {
 public:
  explicit ShortcutSamples(const Replay& replay) noexcept : replay_(replay) {
    // Long sums cost more to replay, and each of them tells more.
    const std::size_t most = depth() > 1024 ? kSamples / 5 : kSamples;
    for (const std::span<const SampledElement> source : {replay.wrong, replay.any}) {
      for (const SampledElement& sample : source.first(std::min(most, source.size()))) {
        if (depth() > 0 && is_finite(sample.expected) && !is_repeated(all(), sample))
          samples_[count_++] = sample;
      }
    }
    if (count_ > 0)
      sizes_ = TermSizes::of(replay.factors(samples_[0]), facts().input, replay.spare_line());
  }

  /// The worst element comes first.
  [[nodiscard]] std::span<const SampledElement> all() const noexcept {
    return {samples_.data(), count_};
  }
  /// Of the first sample.
  [[nodiscard]] const TermSizes& sizes() const noexcept { return sizes_; }
  [[nodiscard]] const Precision& precision() const noexcept { return replay_.precision; }
  [[nodiscard]] std::size_t depth() const noexcept { return static_cast<std::size_t>(facts().k); }

  [[nodiscard]] double value_of(const Shortcut& shortcut,
                                const SampledElement& sample) const noexcept {
    Factors x = replay_.factors(sample);
    // Nearly all replays end at the first sample, so they share its running sums.
    if (&sample == samples_.data() && is_finite(sizes_.partials))
      x.sums_before = replay_.spare_line();
    if (shortcut.starts_from_bias) {
      const bool is_tiled = shortcut.order == Shortcut::Order::kRuns && shortcut.count > 1;
      return shortcut.sum(x, is_tiled ? shortcut.total(sample.bias) : sample.bias);
    }
    const double product = facts().scalars.alpha * shortcut.sum(x, 0);
    if (!shortcut.total.flushes && !shortcut.is_narrow_to_the_end) return product + sample.bias;
    const Storage& store = shortcut.total.rounds() ? shortcut.total : shortcut.part;
    return store(store(product) + store(sample.bias));
  }

  /// Few replays come far enough to need it.
  [[nodiscard]] double bits_of_best_scale() noexcept {
    if (!scale_bits_) scale_bits_ = fit_best_scale();
    return *scale_bits_;
  }

 private:
  static constexpr std::size_t kSamples = 2 * ErrorScan::kSamples + 2;

  [[nodiscard]] const ProductFacts& facts() const noexcept { return replay_.precision.product; }

  /// Equal samples fit any scale, and so tell nothing about it.
  [[nodiscard]] double fit_best_scale() const noexcept {
    std::array<double, kSamples> ratios = {};
    std::size_t count = 0;
    for (const SampledElement& sample : all()) {
      const double ratio = opaque((sample.got - sample.bias) / sample.product());
      if (is_finite(ratio)) ratios[count++] = ratio;
    }
    if (count < 4) return 0;
    std::nth_element(ratios.begin(), ratios.begin() + count / 2, ratios.begin() + count);
    Fit fit;
    for (const SampledElement& sample : all())
      fit.add(replay_.precision, sample, ratios[count / 2] * sample.product() + sample.bias);
    return fit.bits;
  }

  const Replay& replay_;
  std::array<SampledElement, kSamples> samples_ = {};
  std::size_t count_ = 0;
  TermSizes sizes_;
  std::optional<double> scale_bits_;
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
