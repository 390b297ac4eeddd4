#pragma once

// Replays a right sum that was stored wrongly.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <span>

#include "matcheck/core/config.h"
#include "matcheck/verify/detail/confirm/shortcut.h"
#include "matcheck/verify/detail/diagnose/replay.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// Whether every sample, right or wrong, is what `storage` makes of a sum that is right.
inline bool is_stored_by(const Replay& replay, const Storage& storage) noexcept {
  const auto is_stored = [&](const SampledElement& sample) {
    if (!is_finite(sample.expected)) return true;
    const double slack =
        std::max(0.0, sample.allowed - replay.precision.output_unit * std::abs(sample.expected));
    return is_finite(sample.got) && is_same(storage(sample.got), sample.got) &&
           storage(sample.expected - slack) <= sample.got &&
           sample.got <= storage(sample.expected + slack);
  };
  return std::all_of(replay.wrong.begin(), replay.wrong.end(), is_stored) &&
         std::all_of(replay.any.begin(), replay.any.end(), is_stored);
}

/// A wide allowance lets slight noise pass for a cut. But noise moves half of the results away from
/// zero, and no more than a quarter of 32 only once in 290 times.
inline bool leans_toward_zero(const Replay& replay) noexcept {
  const auto outward = std::ranges::count_if(replay.any, [](const SampledElement& x) {
    return is_finite(x.expected) && std::abs(x.got) > std::abs(x.expected);
  });
  return 4 * outward <= std::ssize(replay.any);
}

/// An accumulator of that type gives the same with about one term to an element, and so do two
/// parts of it where the data repeats along K.
inline bool is_also_summed_in(const Replay& replay, const Storage& storage) noexcept {
  const double alpha = replay.precision.product.scalars.alpha;
  const auto fits = [&](const Shortcut& shortcut) {
    return std::all_of(replay.wrong.begin(), replay.wrong.end(), [&](const SampledElement& x) {
      return is_same(storage(alpha * shortcut.sum(replay.factors(x), 0) + x.bias), x.got);
    });
  };
  return replay.problem.geometry.k > 1 &&
         (fits({.total = storage, .count = 1}) ||
          fits({.part = storage, .order = Shortcut::Order::kEvenRuns, .count = 2}));
}

/// Every sample that was not clamped lies up to a step to one side. Each is then a bit of evidence.
inline bool is_cut_to_codes(const Replay& replay, Direction direction) noexcept {
  double bits = 0;
  for (const std::span<const SampledElement> samples : {replay.wrong, replay.any}) {
    for (std::size_t index = 0; index < samples.size(); ++index) {
      const SampledElement& x = samples[index];
      const auto read = [&](Aspect aspect) {
        return replay.read(replay.block_of(x).c.showing(aspect), x.row, x.column);
      };
      const bool is_right = is_within(x.error(), x.allowed);
      if (!is_finite(x.expected) || (is_right && read(Aspect::kSaturation) != 0)) continue;
      const double step = std::abs(read(Aspect::kSteps));
      const double slack = std::max(0.0, x.allowed - kRequantizationSteps * step);
      const bool is_raised = direction == Direction::kTowardZero && x.expected < 0;
      const double lost = is_raised ? x.got - x.expected : x.expected - x.got;
      if (!is_within(lost - step / 2, step / 2 + slack)) return false;
      const bool is_new = (is_right || samples.data() == replay.wrong.data()) &&
                          std::ranges::none_of(samples.first(index), [&](const SampledElement& y) {
                            return is_repeat(x, y);
                          });
      if (is_new && lost > slack) ++bits;
    }
  }
  return bits >= kConvincingBits;
}

inline Explanation find_truncated_codes(const Replay& replay) noexcept {
  for (const Direction direction : {Direction::kTowardZero, Direction::kDown}) {
    if (!is_cut_to_codes(replay, direction)) continue;
    return {Cause::kTruncatedOutput, "a truncated output: it was requantised {}",
            describe_direction(direction)};
  }
  return {};
}

/// The result was cut to its own dtype, or passed through a narrower one.
inline Explanation find_truncated_output(const Replay& replay) noexcept {
  if (replay.problem.c.first.is_quantized()) return find_truncated_codes(replay);
  const DType output = replay.precision.product.output;
  for (const DType dtype : {output, DType::kF32, DType::kF16, DType::kBF16}) {
    if (dtype != output && format_of(dtype).unit() <= format_of(output).unit()) continue;
    for (const Direction direction : {Direction::kNearest, Direction::kTowardZero}) {
      // In the accumulator's own precision, the sum's errors would cover the last rounding.
      const bool is_own = dtype == output;
      if (is_own && (direction == Direction::kNearest || !replay.precision.has_coarse_output()))
        continue;
      if (!is_stored_by(replay, Storage::in(dtype, direction)) ||
          (direction == Direction::kTowardZero && !leans_toward_zero(replay)))
        continue;
      if (is_own) {
        return {Cause::kTruncatedOutput, "a truncated output: it was cut to {} instead of rounded",
                name_of(dtype)};
      }
      if (direction == Direction::kNearest && is_also_summed_in(replay, Storage::in(dtype)))
        return {Cause::kUnknown, ""};
      return {Cause::kTruncatedOutput,
              "a truncated output: it was rounded to {}, {}, on its way to {}", name_of(dtype),
              describe_direction(direction), name_of(output)};
    }
  }
  return {};
}

}  // namespace matcheck::detail::inline MATCHECK_MODE
