#pragma once

// The elements that shortcuts are replayed on, and how near to them a replay comes.

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <functional>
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
    const Storage output = Storage::in(p.product.output);
    const auto distance = [&](double x) {
      const double stored = output(x);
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
    is_within_noise = is_within_noise && after <= kNoiseOfRightReplay * noise;
    bits += std::log2((before + noise) / (after + noise));
    errors += (before / size) * (before / size);
    rest += (after / size) * (after / size);
  }

  /// The kernel's own sum errs by about `noise`, and so leaves a right replay up to this many times
  /// it.
  static constexpr double kNoiseOfRightReplay = 3;

  double bits = 0;
  /// Sums of squares, to which no sample adds more than 1.
  double errors = 0;
  double rest = 0;
  bool is_exact = true;
  bool is_within_noise = true;
};

/// It uses the replay's spare lines, and requires a product of floats.
class ShortcutSamples {
 public:
  explicit ShortcutSamples(const Replay& replay) noexcept
      : replay_(replay), wrong_(first_of(replay.wrong)), any_(first_of(replay.any)) {
    if (at(0) == nullptr) return;
    sizes_ = TermSizes::of(replay.factors(worst()), facts().input, replay.spare_line());
    const double move = worst().error() / 2 - 2 * replay.tolerance(worst());
    least_move_ = is_negative(move) ? std::bit_cast<double>(kNanBits)
                                    : move / std::abs(facts().scalars.alpha);
  }

  /// Null past the last. Most replays end at the first, so the list grows on demand.
  [[nodiscard]] const SampledElement* at(std::size_t index) noexcept {
    while (count_ <= index && offered_ < wrong_.size() + any_.size()) {
      const std::size_t next = offered_++;
      const SampledElement& sample =
          next < wrong_.size() ? wrong_[next] : any_[next - wrong_.size()];
      const auto is_it = [&](const SampledElement* x) { return is_repeat(*x, sample); };
      if (is_finite(sample.expected) &&
          std::none_of(samples_.data(), samples_.data() + count_, is_it))
        samples_[count_++] = &sample;
    }
    return index < count_ ? samples_[index] : nullptr;
  }
  /// It is the first. Requires one.
  [[nodiscard]] const SampledElement& worst() const noexcept { return *samples_[0]; }
  template <class Test>
  [[nodiscard]] bool all_pass(const Test& test) const noexcept {
    const auto passes = [&](const SampledElement& x) { return !is_finite(x.expected) || test(x); };
    return std::ranges::all_of(wrong_, passes) && std::ranges::all_of(any_, passes);
  }

  /// Whether the results look as if they had been through it.
  [[nodiscard]] bool hold_only(const Storage& storage) const noexcept {
    const auto store = storage.for_loop();
    return all_pass([&](const SampledElement& x) { return is_same(store(x.got), x.got); });
  }

  /// A replay must halve the worst error. One that moves its sum by at most `reach` may be unable
  /// to.
  [[nodiscard]] bool is_in_reach(double reach) const noexcept {
    return !is_finite(least_move_) || !is_within(reach, least_move_);
  }

  /// Of the first sample.
  [[nodiscard]] const TermSizes& sizes() const noexcept { return sizes_; }
  [[nodiscard]] const Precision& precision() const noexcept { return replay_.precision; }
  [[nodiscard]] std::size_t depth() const noexcept { return static_cast<std::size_t>(facts().k); }

  /// Replays the sample at `index`, which must exist, and the next one too where that is free.
  /// They last until the next call.
  [[nodiscard]] std::span<const double> values_from(std::size_t index,
                                                    const Shortcut& shortcut) noexcept {
    const SampledElement& sample = *samples_[index];
    Factors x = replay_.factors(sample);
    if (index > 0 && shortcut.is_plainest() && at(index + 1) != nullptr) {
      const SampledElement& next = *samples_[index + 1];
      double* const terms = replay_.spare_line(1);
      std::transform(x.a.begin(), x.a.end(), x.b.begin(), terms, std::multiplies());
      const auto [own_sum, next_sum] = shortcut.sum_both(terms, replay_.factors(next));
      values_ = {result_of(shortcut, own_sum, sample), result_of(shortcut, next_sum, next)};
      return values_;
    }
    // Nearly all replays end at the first sample, so they share its running sums.
    if (index == 0 && is_finite(sizes_.partials)) x.sums_before = replay_.spare_line();
    if (shortcut.starts_from_bias) {
      const bool is_tiled = shortcut.order == Shortcut::Order::kRuns && shortcut.count > 1;
      values_[0] = shortcut.sum(x, is_tiled ? shortcut.total(sample.bias) : sample.bias);
    } else {
      values_[0] = result_of(shortcut, shortcut.sum(x, 0), sample);
    }
    return std::span(values_).first(1);
  }

  /// On the first `count` samples, which must exist. Equal samples fit any scale, and so tell
  /// nothing about it.
  [[nodiscard]] double bits_of_best_scale(std::size_t count) noexcept {
    if (std::exchange(scaled_count_, count) == count) return scale_bits_;
    const auto samples = std::span(samples_).first(count);
    std::array<double, kSamples> ratios = {};
    double* end = ratios.data();
    for (const SampledElement* x : samples) {
      *end = opaque((x->got - x->bias) / x->product());
      if (is_finite(*end)) ++end;
    }
    if (end - ratios.data() < 4) return scale_bits_ = 0;
    double* const median = ratios.data() + (end - ratios.data()) / 2;
    std::nth_element(ratios.data(), median, end);
    Fit fit;
    for (const SampledElement* x : samples)
      fit.add(replay_.precision, *x, *median * x->product() + x->bias);
    return scale_bits_ = fit.bits;
  }

 private:
  static constexpr std::size_t kSamples = 2 * ErrorScan::kSamples + 2;

  [[nodiscard]] const ProductFacts& facts() const noexcept { return replay_.precision.product; }

  [[nodiscard]] double result_of(const Shortcut& shortcut, double sum,
                                 const SampledElement& sample) const noexcept {
    const double product = facts().scalars.alpha * sum;
    if (!shortcut.total.flushes && !shortcut.is_narrow_to_the_end) return product + sample.bias;
    const Storage& store = shortcut.total.rounds() ? shortcut.total : shortcut.part;
    return store(store(product) + store(sample.bias));
  }

  /// Long sums cost more to replay, and each wrong one tells more. Where few are wrong, the right
  /// ones tell only a bit or two each, and all are needed.
  [[nodiscard]] std::span<const SampledElement> first_of(
      std::span<const SampledElement> source) const noexcept {
    constexpr std::size_t kLongSamples = kSamples / 5;
    const bool are_enough = depth() > 1024 && replay_.wrong.size() >= kLongSamples;
    const std::size_t most = are_enough ? kLongSamples : kSamples;
    return source.first(depth() == 0 ? 0 : std::min(most, source.size()));
  }

  const Replay& replay_;
  std::span<const SampledElement> wrong_;
  std::span<const SampledElement> any_;
  std::size_t offered_ = 0;
  std::array<const SampledElement*, kSamples> samples_ = {};
  std::size_t count_ = 0;
  std::array<double, 2> values_ = {};
  TermSizes sizes_;
  /// Not finite if any replay may do.
  double least_move_ = 0;
  std::size_t scaled_count_ = 0;
  double scale_bits_ = 0;
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
