#pragma once

// The sums that keep their total or their parts in f16 or bf16, in the order of their likelihood.

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>

#include "matcheck/core/config.h"
#include "matcheck/verify/detail/diagnose/shortcut_contest.h"
#include "matcheck/verify/detail/diagnose/shortcut_reach.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// Enters those of one dtype in a contest.
class NarrowSums {
 public:
  /// Requires a sample.
  NarrowSums(const Replay& replay, const ShortcutSamples& samples, DType dtype,
             ShortcutContest& contest) noexcept
      : replay_(replay),
        samples_(samples),
        contest_(contest),
        narrow_(Storage::in(dtype)),
        reach_(samples.sizes(), depth_, dtype,
               std::abs(samples.worst().bias / replay.precision.product.scalars.alpha),
               Lean::of(replay.wrong)) {}

  /// One term at a time, in order.
  void try_plainest() noexcept {
    // As for a bit flip: the error is 32 times what a replay could be off by.
    constexpr double kStuckBits = 5;
    if (may_have_steps_of(1)) consider({.total = narrow_, .count = 1}, kStuckBits);
  }

  void try_other_usual() noexcept {
    if (contest_.is_settled()) return;
    if (may_have_steps_of(1)) {
      if (may_start_from_bias(replay_.precision.product))
        consider({.total = narrow_, .count = 1, .starts_from_bias = true});
      consider({.part = narrow_, .total = narrow_, .count = 1});
    }
    // No runs reach further than the reversed order, whatever their length.
    if (samples_.is_in_reach(reach_.of_runs(depth_, /*are_even=*/false))) {
      try_runs();
      if (may_end_narrow()) consider({.total = narrow_, .order = Order::kReversed});
    }
    for (std::size_t lanes = 4; lanes <= 32 && lanes < depth_; lanes *= 2) {
      if (!samples_.is_in_reach(reach_.of_lanes(lanes))) continue;
      consider({.total = narrow_, .order = Order::kLanes, .count = lanes});
      if (may_end_narrow())
        consider({.part = narrow_, .total = narrow_, .order = Order::kLanes, .count = lanes});
    }
    for (const std::size_t length : {1U, 8U, 16U}) {
      if (!samples_.is_in_reach(reach_.of_cuts(runs_of(length))) || !may_end_narrow()) break;
      consider({.total = Storage::in(narrow_.dtype, Direction::kTowardZero), .count = length});
    }
  }

  void try_tiled() noexcept {
    for (std::size_t tile = 16; tile <= kLongestTile && tile < depth_; tile *= 2) {
      if (!may_have_steps_of(tile)) continue;
      if (tile > 4 * kLongestStep) consider({.total = narrow_, .count = tile});
      if (!may_start_from_bias(replay_.precision.product)) continue;
      consider({.total = narrow_, .count = tile, .starts_from_bias = true});
      consider({.part = narrow_, .total = narrow_, .count = tile, .starts_from_bias = true});
    }
    for (const std::size_t parts : {2U, 3U, 4U, 8U, 16U}) {
      if (!samples_.is_in_reach(reach_.of_dealt_tiles(parts))) continue;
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

  [[nodiscard]] std::size_t runs_of(std::size_t length) const noexcept {
    return (depth_ - 1) / length + 1;
  }
  [[nodiscard]] bool may_have_steps_of(std::size_t length) noexcept {
    return samples_.is_in_reach(reach_.of_runs(runs_of(length), /*are_even=*/true)) &&
           may_end_narrow();
  }

  void try_runs() noexcept {
    for (std::size_t length = 2; length < depth_; length *= 2) {
      const bool may_be_steps = may_have_steps_of(length);
      if (may_be_steps && length <= 4 * kLongestStep) consider({.total = narrow_, .count = length});
      if (length >= 8 && (may_be_steps || samples_.is_in_reach(reach_.of_parts(runs_of(length)))))
        try_parts(Order::kRuns, length);
    }
    for (const std::size_t parts : {2U, 3U, 4U, 5U, 6U, 7U, 8U, 16U, 32U}) {
      if (parts >= depth_ || !samples_.is_in_reach(reach_.of_runs(parts, /*are_even=*/false)))
        continue;
      // The usual ways of dividing K, and that of kernels which work in tiles of 32.
      const std::size_t most = (depth_ + parts - 1) / parts;
      if (most < 8 || !std::has_single_bit(most)) try_parts(Order::kRuns, most);
      if (depth_ % parts != 0) try_parts(Order::kEvenRuns, parts);
      if (depth_ % parts == 0) try_parts(Order::kRuns, most + 1);
      if (most > 32 && most % 32 != 0) try_parts(Order::kRuns, most + 32 - most % 32);
    }
  }

  /// What the results say of how the sum ended.
  enum class Ending : std::uint8_t { kWide, kMayBeNarrow, kNarrowToTheEnd };

  [[nodiscard]] Ending ending() noexcept {
    if (ending_) return *ending_;
    const bool is_output = replay_.precision.product.output == narrow_.dtype;
    if (!is_output && samples_.hold_only(narrow_)) return ending_.emplace(Ending::kNarrowToTheEnd);
    return ending_.emplace(may_be_scaled_narrow() ? Ending::kMayBeNarrow : Ending::kWide);
  }

  /// Whether the first results could be a value of the dtype, scaled and then biased.
  [[nodiscard]] bool may_be_scaled_narrow() const noexcept {
    const Precision& p = replay_.precision;
    const double alpha = p.product.scalars.alpha;
    const std::size_t count = std::min<std::size_t>(8, replay_.wrong.size());
    return std::ranges::all_of(replay_.wrong.first(count), [&](const SampledElement& x) {
      const double sum = narrow_((x.got - x.bias) / alpha);
      // The scalars, the product, the bias and the result may each be rounded.
      const double slack =
          4 * std::max(p.output_unit, 0x1p-24) * (std::abs(x.got) + std::abs(x.bias)) + p.underflow;
      return !is_finite(sum) || is_within(alpha * sum + x.bias - x.got, slack);
    });
  }

  [[nodiscard]] bool may_end_narrow() noexcept { return ending() != Ending::kWide; }

  void consider(Shortcut shortcut, double exact_bits = kLeastShortcutBits) noexcept {
    shortcut.is_narrow_to_the_end = ending() == Ending::kNarrowToTheEnd;
    contest_.consider(shortcut, exact_bits);
  }

  void try_parts(Order order, std::size_t count, std::size_t tile = 0) noexcept {
    consider({.part = narrow_, .order = order, .count = count, .tile = tile});
    if (may_end_narrow())
      consider({.part = narrow_, .total = narrow_, .order = order, .count = count, .tile = tile});
  }

  const Replay& replay_;
  const ShortcutSamples& samples_;
  ShortcutContest& contest_;
  std::size_t depth_ = samples_.depth();
  Storage narrow_;
  std::optional<Ending> ending_;
  NarrowReach reach_;
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
