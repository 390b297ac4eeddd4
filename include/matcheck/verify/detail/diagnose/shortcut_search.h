#pragma once

// The undeclared shortcuts that are replayed: rounded inputs, a narrow accumulator and a sum of
// rounded parts.

#include <array>
#include <cstddef>

#include "matcheck/core/config.h"
#include "matcheck/verify/detail/diagnose/narrow_sums.h"

namespace matcheck::detail::inline MATCHECK_MODE {

class ShortcutSearch {
 public:
  /// Requires a product of floats. It keeps the replay's spare line.
  explicit ShortcutSearch(const Replay& replay) noexcept
      : replay_(replay), facts_(replay.precision.product), samples_(replay) {}

  /// Finds the likeliest accumulator if it is beyond doubt, which spares all other searches. It
  /// comes before `find_narrow_sums`.
  [[nodiscard]] Explanation find_plainest_sum() noexcept {
    if (samples_.at(0) == nullptr) return {};
    try_plainest_sum(usual_sums_);
    return usual_sums_.is_beyond_doubt() ? usual_sums_.winner() : Explanation();
  }

  /// No sum comes close where rounded inputs do.
  [[nodiscard]] Explanation find_rounded_inputs() noexcept {
    return hold(&ShortcutSearch::try_rounded_inputs).winner();
  }

  [[nodiscard]] Explanation find_narrow_sums() noexcept {
    if (samples_.at(0) == nullptr) return {};
    try_other_sums(usual_sums_);
    if (usual_sums_.needs_all_samples()) {
      ShortcutContest longer(samples_, Length::kAllSamples);
      try_plainest_sum(longer);
      try_other_sums(longer);
      return longer.winner();
    }
    if (const Explanation found = usual_sums_.winner()) return found;
    // Rarer shortcuts come last, since with few terms they would only be rivals of the usual ones.
    // Sums in any order overflow alike, and under a large bias they come near each other.
    const auto is_number = [](const SampledElement& sample) { return is_finite(sample.got); };
    if (samples_.sizes().count < ShortcutContest::kManyTerms || !samples_.all_pass(is_number))
      return {};
    const ShortcutContest tiled = hold(&ShortcutSearch::try_tiled_sums);
    return tiled.has_exact_winner() ? tiled.winner() : hold(&ShortcutSearch::try_fp8).winner();
  }

  /// Whether rounded inputs fit as well as the best scale, though not enough better to be named.
  [[nodiscard]] bool ties_with_scale() const noexcept {
    return ties_with_scale_ || usual_sums_.ties_with_scale();
  }

 private:
  using Order = Shortcut::Order;
  using Length = ShortcutContest::Length;

  [[nodiscard]] ShortcutContest hold(void (ShortcutSearch::*enter)(ShortcutContest&)
                                         const) noexcept {
    ShortcutContest contest(samples_, Length::kUntilBeyondDoubt);
    if (samples_.at(0) != nullptr) (this->*enter)(contest);
    ties_with_scale_ = ties_with_scale_ || contest.ties_with_scale();
    return contest;
  }

  [[nodiscard]] int input_bits() const noexcept {
    return format_of(facts_.input).fraction_bits + 1;
  }
  [[nodiscard]] std::array<DType, 2> narrow_dtypes() const noexcept {
    // Results in bf16 are mostly in f16 too, but seldom the other way round.
    const bool looks_like_bf16 = input_bits() > 11 && is_finite(samples_.worst().got) &&
                                 samples_.hold_only(Storage::in(DType::kBF16));
    if (facts_.input == DType::kBF16 || looks_like_bf16) return {DType::kBF16, DType::kF16};
    return {DType::kF16, DType::kBF16};
  }

  void try_rounded_inputs(ShortcutContest& contest) const noexcept {
    const TermSizes& sizes = samples_.sizes();
    for (const int bits : {11, 8, 12, 16, 24, 10, 4}) {
      // Each factor moves by up to a last place.
      const double unit = power_of_two(1 - bits);
      if (contest.is_settled()) return;
      if (bits >= input_bits() || !samples_.is_in_reach(reach_of_moved_factors(sizes, unit)))
        continue;
      const bool is_likely_in_reach = samples_.is_in_reach(reach_of_rounded_factors(sizes, unit));
      for (const Direction direction : {Direction::kNearest, Direction::kTowardZero}) {
        if (!is_likely_in_reach) break;
        const Storage cut = {.rounding = {bits, direction}};
        contest.consider({.left = cut, .right = cut});
        if (bits != 11 && bits != 8) continue;
        contest.consider({.left = cut});
        contest.consider({.right = cut});
      }
      for (const Direction direction : {Direction::kTiesAway, Direction::kDown}) {
        const Storage cut = {.rounding = {bits, direction}};
        if ((bits == 11 || bits == 8) && (is_likely_in_reach || direction == Direction::kDown))
          contest.consider({.left = cut, .right = cut});
      }
    }
    if (input_bits() > 11 &&
        samples_.is_in_reach(reach_of_rounded_factors(sizes, 0x1p-10) + sizes.below_f16))
      contest.consider({.left = Storage::in(DType::kF16), .right = Storage::in(DType::kF16)});
  }

  void try_fp8(ShortcutContest& contest) const noexcept {
    // Small factors lose more in fp8 than rounding to 4 bits takes.
    const Storage fp8 = Storage::in(DType::kF8E4M3FN);
    if (input_bits() > fp8.rounding.bits) contest.consider({.left = fp8, .right = fp8});
  }

  void try_plainest_sum(ShortcutContest& contest) const noexcept {
    NarrowSums(replay_, samples_, narrow_dtypes()[0], contest).try_plainest();
  }

  void try_other_sums(ShortcutContest& contest) const noexcept {
    const auto [likelier, other] = narrow_dtypes();
    NarrowSums(replay_, samples_, likelier, contest).try_other_usual();
    NarrowSums in_other(replay_, samples_, other, contest);
    in_other.try_plainest();
    in_other.try_other_usual();
    try_wide_sums(contest);
  }

  void try_tiled_sums(ShortcutContest& contest) const noexcept {
    for (const DType dtype : narrow_dtypes())
      NarrowSums(replay_, samples_, dtype, contest).try_tiled();
  }

  /// Sums in f32's range: truncated, flushed, or in place of f64.
  void try_wide_sums(ShortcutContest& contest) const noexcept {
    const TermSizes& sizes = samples_.sizes();
    Storage cut = Storage::in(DType::kF32, Direction::kTowardZero);
    // A last place of each partial sum, and as much again for the errors in those.
    if (samples_.is_in_reach(0x1p-22 * sizes.partials))
      contest.consider({.total = cut, .count = 1});
    if (is_fp8(facts_.input)) {
      cut.rounding.bits = Arithmetic::tensor_core_fp8().accumulator_bits;
      const auto run =
          static_cast<std::size_t>(Arithmetic::tensor_core_fp8_promoted().accumulator_run);
      for (const std::size_t every : {std::size_t{0}, run}) {
        Shortcut aligned = {
            .total = cut, .order = Order::kAligned, .count = 32, .promoted_every = every};
        contest.consider(aligned);
        aligned.starts_from_bias = true;
        if (NarrowSums::may_start_from_bias(facts_)) contest.consider(aligned);
        contest.consider({.total = cut, .count = 1, .promoted_every = every});
        contest.consider({.total = cut, .count = 32, .promoted_every = every});
      }
    }
    const Storage single = Storage::in(DType::kF32);
    if (facts_.output == DType::kF64) {
      contest.consider({.total = single, .count = 1});
      contest.consider({.part = single, .total = single, .count = 1});
      contest.consider({.left = single, .right = single, .total = single, .count = 1});
    }
    Storage factor = Storage::in(facts_.input);
    Storage sum = facts_.output == DType::kF64 ? Storage::in(DType::kF64) : single;
    factor.flushes = sum.flushes = true;
    if (!samples_.is_in_reach(sizes.subnormal + 2 * static_cast<double>(facts_.k) * sum.smallest))
      return;
    contest.consider({.left = factor, .right = factor, .total = sum, .count = 1});
    contest.consider({.left = factor, .right = factor, .part = sum, .total = sum, .count = 1});
  }

  const Replay& replay_;
  const ProductFacts& facts_;
  ShortcutSamples samples_;
  ShortcutContest usual_sums_{samples_, Length::kUntilBeyondDoubt};
  bool ties_with_scale_ = false;
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
