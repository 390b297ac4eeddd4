#pragma once

// The undeclared shortcuts that are replayed: rounded inputs, a narrow accumulator and a sum of
// rounded parts.

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include "matcheck/core/config.h"
#include "matcheck/verify/detail/diagnose/shortcut_contest.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// Enters the sums that keep their total or their parts in f16 or bf16.
class NarrowSums {
 public:
  /// Requires a sample.
  NarrowSums(const Replay& replay, const ShortcutSamples& samples, DType dtype,
             ShortcutContest& contest) noexcept
      : replay_(replay),
        samples_(samples),
        contest_(contest),
        narrow_(Storage::in(dtype)),
        is_narrow_to_the_end_(replay.precision.product.output != dtype && holds_only_narrow()),
        may_end_narrow_(is_narrow_to_the_end_ || may_be_scaled_narrow()) {}

  void try_usual() const noexcept {
    // As for a bit flip: the error is 32 times what a replay could be off by.
    constexpr double kStuckBits = 5;
    consider({.total = narrow_, .count = 1}, kStuckBits);
    if (may_start_from_bias(replay_.precision.product))
      consider({.total = narrow_, .count = 1, .starts_from_bias = true});
    consider({.part = narrow_, .total = narrow_, .count = 1});
    for (std::size_t length = 2; length < depth_; length *= 2) {
      if (length <= 4 * kLongestStep) consider({.total = narrow_, .count = length});
      if (length >= 8) try_parts(Order::kRuns, length);
    }
    for (const std::size_t parts : {2U, 3U, 4U, 5U, 6U, 7U, 8U, 16U, 32U}) {
      if (parts >= depth_) break;
      // The usual ways of dividing K, and that of kernels which work in tiles of 32.
      const std::size_t most = (depth_ + parts - 1) / parts;
      if (most < 8 || !std::has_single_bit(most)) try_parts(Order::kRuns, most);
      if (depth_ % parts != 0) try_parts(Order::kEvenRuns, parts);
      if (depth_ % parts == 0) try_parts(Order::kRuns, most + 1);
      if (most > 32 && most % 32 != 0) try_parts(Order::kRuns, most + 32 - most % 32);
    }
    consider({.total = narrow_, .order = Order::kReversed});
    for (std::size_t lanes = 4; lanes <= 32 && lanes < depth_; lanes *= 2) {
      consider({.total = narrow_, .order = Order::kLanes, .count = lanes});
      consider({.part = narrow_, .total = narrow_, .order = Order::kLanes, .count = lanes});
    }
    const Storage truncating = Storage::in(narrow_.dtype, Direction::kTowardZero);
    for (const std::size_t length : {1U, 8U, 16U}) consider({.total = truncating, .count = length});
  }

  void try_tiled() const noexcept {
    for (std::size_t tile = 16; tile <= kLongestTile && tile < depth_; tile *= 2) {
      if (tile > 4 * kLongestStep) consider({.total = narrow_, .count = tile});
      if (!may_start_from_bias(replay_.precision.product)) continue;
      consider({.total = narrow_, .count = tile, .starts_from_bias = true});
      consider({.part = narrow_, .total = narrow_, .count = tile, .starts_from_bias = true});
    }
    for (const std::size_t parts : {2U, 3U, 4U, 8U, 16U}) {
      std::size_t tried = 0;
      for (std::size_t tile = 32; tile <= kLongestTile && parts * tile < depth_; tile *= 2) {
        const std::size_t length = ((depth_ - 1) / (parts * tile) + 1) * tile;
        if (std::exchange(tried, length) != length && tile > 32 && length * parts != depth_)
          try_parts(Order::kRuns, length);
        try_parts(Order::kDealtTiles, parts, tile);
      }
    }
  }

  static bool may_start_from_bias(const ProductFacts& facts) noexcept {
    return facts.has_bias && facts.scalars.alpha == 1;
  }

 private:
  using Order = Shortcut::Order;
  static constexpr std::size_t kLongestTile = 512;

  /// Whether the results look as if they had been through the dtype.
  [[nodiscard]] bool holds_only_narrow() const noexcept {
    return std::ranges::all_of(samples_.all(), [&](const SampledElement& sample) {
      return is_same(round_to_float(narrow_.dtype, sample.got), sample.got);
    });
  }

  /// Whether the first results could be a value of the dtype, scaled and then biased.
  [[nodiscard]] bool may_be_scaled_narrow() const noexcept {
    const Precision& p = replay_.precision;
    const double alpha = p.product.scalars.alpha;
    const std::size_t count =
        std::min({samples_.all().size(), ShortcutContest::kFewSamples, replay_.wrong.size()});
    return std::ranges::all_of(samples_.all().first(count), [&](const SampledElement& x) {
      const double sum = round_to_float(narrow_.dtype, (x.got - x.bias) / alpha);
      // The scalars, the product, the bias and the result may each be rounded.
      const double slack =
          4 * std::max(p.output_unit, 0x1p-24) * (std::abs(x.got) + std::abs(x.bias)) + p.underflow;
      return !is_finite(sum) || is_within(alpha * sum + x.bias - x.got, slack);
    });
  }

  void consider(Shortcut shortcut, double exact_bits = kLeastShortcutBits) const noexcept {
    const Storage& last = shortcut.order == Order::kLanes ? shortcut.part : shortcut.total;
    if (last.rounds() && !may_end_narrow_) return;
    shortcut.is_narrow_to_the_end = is_narrow_to_the_end_;
    contest_.consider(shortcut, exact_bits);
  }

  void try_parts(Order order, std::size_t count, std::size_t tile = 0) const noexcept {
    consider({.part = narrow_, .order = order, .count = count, .tile = tile});
    consider({.part = narrow_, .total = narrow_, .order = order, .count = count, .tile = tile});
  }

  const Replay& replay_;
  const ShortcutSamples& samples_;
  ShortcutContest& contest_;
  std::size_t depth_ = samples_.depth();
  Storage narrow_;
  bool is_narrow_to_the_end_;
  bool may_end_narrow_;
};

class ShortcutSearch {
 public:
  /// Requires a product of floats. It keeps the replay's spare line.
  explicit ShortcutSearch(const Replay& replay) noexcept
      : replay_(replay), facts_(replay.precision.product), samples_(replay) {}

  /// No sum comes close where rounded inputs do, so they are tried first.
  [[nodiscard]] Explanation find_rounded_inputs() noexcept {
    return hold(&ShortcutSearch::try_rounded_inputs).winner();
  }

  [[nodiscard]] Explanation find_narrow_sums() noexcept {
    const ShortcutContest usual = hold(&ShortcutSearch::try_sums);
    if (usual.needs_all_samples())
      return hold(&ShortcutSearch::try_sums, Length::kAllSamples).winner();
    if (const Explanation found = usual.winner()) return found;
    // Rarer shortcuts come last, since with few terms they would only be rivals of the usual ones.
    // Sums in any order overflow alike, and under a large bias they come near each other.
    const auto is_number = [](const SampledElement& sample) { return is_finite(sample.got); };
    if (samples_.sizes().count < ShortcutContest::kManyTerms ||
        !std::ranges::all_of(samples_.all(), is_number))
      return {};
    const ShortcutContest tiled = hold(&ShortcutSearch::try_tiled_sums);
    return tiled.has_exact_winner() ? tiled.winner() : hold(&ShortcutSearch::try_fp8).winner();
  }

  /// Whether rounded inputs fit as well as the best scale, though not enough better to be named.
  [[nodiscard]] bool ties_with_scale() const noexcept { return ties_with_scale_; }

 private:
  using Order = Shortcut::Order;
  using Length = ShortcutContest::Length;

  [[nodiscard]] ShortcutContest hold(void (ShortcutSearch::*enter)(ShortcutContest&) const,
                                     Length length = Length::kUntilBeyondDoubt) noexcept {
    ShortcutContest contest(samples_, length);
    if (!samples_.all().empty()) (this->*enter)(contest);
    ties_with_scale_ = ties_with_scale_ || contest.ties_with_scale();
    return contest;
  }

  [[nodiscard]] int input_bits() const noexcept {
    return format_of(facts_.input).fraction_bits + 1;
  }
  [[nodiscard]] std::array<DType, 2> narrow_dtypes() const noexcept {
    if (facts_.input == DType::kBF16) return {DType::kBF16, DType::kF16};
    return {DType::kF16, DType::kBF16};
  }

  /// A replay must halve the worst error. One that moves its sum by at most `reach` may be unable
  /// to.
  [[nodiscard]] bool is_in_reach(double reach) const noexcept {
    const SampledElement& worst = samples_.all()[0];
    return !is_finite(worst.error()) ||
           !is_within(std::abs(facts_.scalars.alpha) * reach + 2 * replay_.tolerance(worst),
                      worst.error() / 2);
  }

  void try_rounded_inputs(ShortcutContest& contest) const noexcept {
    const TermSizes& sizes = samples_.sizes();
    for (const int bits : {11, 8, 12, 16, 24, 10, 4}) {
      // Each factor moves by up to a last place.
      const double unit = power_of_two(1 - bits);
      if (bits >= input_bits() || !is_in_reach(unit * (2 + unit) * sizes.terms)) continue;
      for (const Direction direction : {Direction::kNearest, Direction::kTowardZero}) {
        const Storage cut = {.rounding = {bits, direction}};
        contest.consider({.left = cut, .right = cut});
        if (bits != 11 && bits != 8) continue;
        contest.consider({.left = cut});
        contest.consider({.right = cut});
      }
      for (const Direction direction : {Direction::kTiesAway, Direction::kDown}) {
        const Storage cut = {.rounding = {bits, direction}};
        if (bits == 11 || bits == 8) contest.consider({.left = cut, .right = cut});
      }
    }
    if (input_bits() > 11 && is_in_reach(0x1p-9 * sizes.terms + sizes.below_f16))
      contest.consider({.left = Storage::in(DType::kF16), .right = Storage::in(DType::kF16)});
  }

  void try_fp8(ShortcutContest& contest) const noexcept {
    // Small factors lose more in fp8 than rounding to 4 bits takes.
    const Storage fp8 = Storage::in(DType::kF8E4M3FN);
    if (input_bits() > fp8.rounding.bits) contest.consider({.left = fp8, .right = fp8});
  }

  void try_sums(ShortcutContest& contest) const noexcept {
    for (const DType dtype : narrow_dtypes())
      NarrowSums(replay_, samples_, dtype, contest).try_usual();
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
    if (is_in_reach(0x1p-22 * sizes.partials)) contest.consider({.total = cut, .count = 1});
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
    if (!is_in_reach(sizes.subnormal + 2 * static_cast<double>(facts_.k) * sum.smallest)) return;
    contest.consider({.left = factor, .right = factor, .total = sum, .count = 1});
    contest.consider({.left = factor, .right = factor, .part = sum, .total = sum, .count = 1});
  }

  const Replay& replay_;
  const ProductFacts& facts_;
  ShortcutSamples samples_;
  bool ties_with_scale_ = false;
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
