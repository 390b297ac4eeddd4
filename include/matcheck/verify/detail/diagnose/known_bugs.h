#pragma once

// Replays mistakes in the values: a flipped bit, a bias or terms counted wrongly, and a scale.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>

#include "matcheck/core/config.h"
#include "matcheck/core/detail/decode.h"
#include "matcheck/verify/detail/diagnose/replay.h"

namespace matcheck::detail::inline MATCHECK_MODE {

inline Explanation find_flipped_bit(const Replay& replay) noexcept {
  // One element cannot give kConvincingBits in 16 bits. Here 1 unrelated error in 50 or so fits.
  constexpr double kErrorToAllowance = 32;
  const SampledElement& sample = replay.worst();
  const double least = kErrorToAllowance * (replay.precision.is_exact() ? 1 : sample.allowed);
  if (replay.wrong.size() > 1 || !replay.problem.c.first.is_in_memory() ||
      is_within(sample.error(), least) || is_within(sample.expected, least))
    return {};
  const Matrix element =
      replay.block_of(sample).c.take_rows(sample.row, 1).take_columns(sample.column, 1);
  std::array<std::byte, size_bytes(DType::kComplex128)> bytes = {};
  replay.queue.fetch_bytes(element, bytes.data());
  if (!replay.queue.finish()) return {};
  Explanation found;
  for (int bit = 0; bit < 8 * size_bytes(element.dtype); ++bit) {
    auto repaired = bytes;
    repaired[static_cast<std::size_t>(bit / 8)] ^= std::byte{1} << (bit % 8);
    const double value = read_number(element.dtype, repaired.data()).real;
    if (!is_within(value - sample.expected, sample.allowed)) continue;
    if (found) return {};
    found = Explanation(Cause::kBitFlip, "a bit flip, in bit {}", bit);
    found.bit = bit;
  }
  return found;
}

inline Explanation find_miscounted_bias(const Replay& replay) noexcept {
  const auto is_counted = [&](double times) {
    return replay.problem.bias && replay.is_reproduced_by([&](const SampledElement& sample) {
      return sample.product() + times * sample.bias;
    });
  };
  if (is_counted(0)) return {Cause::kMissingBias, "a missing bias"};
  if (is_counted(2)) return {Cause::kDoubledBias, "a doubled bias"};
  const double beta = replay.precision.product.scalars.beta;
  if (beta != 1 && is_counted(1 / beta))
    return {Cause::kMisreadBias, "a misread bias: it was not multiplied by beta"};
  return {};
}

inline Explanation find_dropped_tail(const Replay& replay) noexcept {
  constexpr double kRuledOut = 1e300;
  const std::int64_t depth = replay.problem.geometry.k;
  if (depth < 2 || !replay.is_convincing(std::log2(replay.precision.depth()))) return {};
  // With sparse data a few terms sum to zero, but so does an output that was never written.
  const auto sums_nothing = [&](const SampledElement& sample) {
    return replay.reproduces(sample, sample.bias);
  };
  if (std::all_of(replay.wrong.begin(), replay.wrong.end(), sums_nothing)) return {};
  double* const misfits = replay.spare_line();
  std::fill_n(misfits, depth - 1, 0.0);
  const double* best = misfits;
  const double* end = misfits + depth - 1;
  const double alpha = replay.precision.product.scalars.alpha;
  for (const SampledElement& sample : replay.wrong) {
    if (!is_finite(sample.error())) return {};
    const Factors x = replay.factors(sample);
    const double width = replay.width(sample);
    const double* const last = std::exchange(end, misfits);
    double sum = 0;
    for (std::size_t k = 0; misfits + k != last; ++k) {
      sum += x.a[k] * x.b[k];
      if (misfits[k] >= kRuledOut) continue;
      const double miss = sample.got - (alpha * sum + sample.bias);
      if (!is_within(miss, width)) {
        misfits[k] = kRuledOut;
        continue;
      }
      misfits[k] += std::abs(miss) / sample.error();
      if (end == misfits || misfits[k] < *best) best = misfits + k;
      end = misfits + k + 1;
    }
    if (end == misfits) return {};
  }
  const std::int64_t summed = best - misfits + 1;
  Explanation found(Cause::kDroppedKTail,
                    "a dropped K tail: only the first {} of {} terms were summed", summed, depth);
  found.summed_terms = summed;
  return found;
}

/// Each sample allows an interval of factors; they must share one, which is not 0.
inline std::optional<double> fit_scale(const Replay& replay, bool includes_bias) noexcept {
  const auto base = [&](const SampledElement& sample) {
    return includes_bias ? sample.expected : sample.product();
  };
  const auto result = [&](const SampledElement& sample) {
    return includes_bias ? sample.got : sample.got - sample.bias;
  };
  const SampledElement* at_sharpest = &replay.worst();
  double most = 0;
  for (const SampledElement& x : replay.wrong) {
    const double sharpness = x.error() / (replay.precision.is_exact() ? 1 : replay.tolerance(x));
    if (!is_finite(sharpness) || sharpness <= most) continue;
    at_sharpest = &x;
    most = sharpness;
  }
  const SampledElement& sharpest = *at_sharpest;
  if (base(sharpest) == 0 || !is_finite(replay.worst().error()) ||
      !replay.is_convincing(replay.evidence_bits(sharpest)))
    return std::nullopt;
  const double guess = result(sharpest) / base(sharpest);
  double lowest = guess - std::abs(guess);
  double highest = guess + std::abs(guess);
  for (const SampledElement& sample : replay.wrong) {
    // Integers have no tolerance, but the division rounds.
    const double slack = replay.tolerance(sample) * std::max(1.0, std::abs(guess)) +
                         std::abs(result(sample)) * 0x1p-52;
    if (base(sample) == 0) {
      if (!is_within(result(sample), slack)) return std::nullopt;
      continue;
    }
    const double factor = result(sample) / base(sample);
    const double reach = slack / std::abs(base(sample));
    lowest = std::max(lowest, factor - reach);
    highest = std::min(highest, factor + reach);
    if (lowest > highest) return std::nullopt;
  }
  const double scale = (lowest + highest) / 2;
  // A guess far above the result has widened every interval too much.
  const bool fits = is_finite(scale) && (lowest > 0 || highest < 0) &&
                    std::abs(guess) <= 2 * std::max(1.0, std::abs(scale));
  return fits ? std::optional(scale) : std::nullopt;
}

/// A value for each wrong sample, in its tolerances.
using Weighed = std::array<double, ErrorScan::kMostWrong>;

/// What least squares leave of the first `count`, when `target` is a multiple of `base`.
inline double misfit_of_multiple(const Weighed& target, const Weighed& base,
                                 std::size_t count) noexcept {
  double shared = 0;
  double squares = 0;
  for (std::size_t index = 0; index < count; ++index) {
    shared += target[index] * base[index];
    squares += base[index] * base[index];
  }
  const double factor = shared / squares;
  double misfit = 0x1p-20;
  for (std::size_t index = 0; index < count; ++index) {
    const double rest = target[index] - factor * base[index];
    misfit += rest * rest;
  }
  return misfit;
}

/// Sums of positive terms lie close together, so there a scale also fits an offset, a clamp, or
/// terms that are lost or cut. It must then come nearer than an offset and than a constant do.
inline bool is_better_as_scale(const Replay& replay) noexcept {
  // Of two fits to n samples, one that leaves a share s of the other's squares is s^(-n/2) times
  // as likely.
  constexpr double kLeadBits = 8;
  const std::size_t count = replay.wrong.size();
  Weighed product = {};
  Weighed expected = {};
  Weighed error = {};
  Weighed got = {};
  Weighed constant = {};
  for (std::size_t index = 0; index < count; ++index) {
    const SampledElement& x = replay.wrong[index];
    // The floor is the rounding of this fit, for integers have no tolerance.
    const double width = std::max(replay.tolerance(x), 0x1p-40 * (std::abs(x.got) + x.error()));
    product[index] = x.product() / width;
    error[index] = (x.got - x.expected) / width;
    got[index] = x.got / width;
    expected[index] = got[index] - error[index];
    constant[index] = replay.worst().error() / width;
  }
  const double rival = std::min(misfit_of_multiple(error, constant, count),
                                misfit_of_multiple(got, constant, count));
  const double own = std::min(misfit_of_multiple(error, product, count),
                              misfit_of_multiple(error, expected, count));
  const double lead = opaque(static_cast<double>(count - 1) / 2 * std::log2(rival / own));
  return !is_nan(lead) && lead >= kLeadBits;
}

/// Where the results are all about equal, a scale fits any mistake. The cause is then kUnknown.
inline Explanation find_uniform_scale(const Replay& replay) noexcept {
  std::optional<double> scale = fit_scale(replay, /*includes_bias=*/false);
  if (!scale && replay.problem.bias) scale = fit_scale(replay, /*includes_bias=*/true);
  if (!scale) return {};
  const double shift = replay.worst().got - replay.worst().expected;
  if (replay.is_reproduced_by([&](const SampledElement& x) { return x.expected + shift; }) ||
      !is_better_as_scale(replay))
    return {Cause::kUnknown, ""};
  Explanation found(Cause::kUniformScale, "a uniform scale of {}", NumberText{*scale, 5});
  found.scale = *scale;
  return found;
}

}  // namespace matcheck::detail::inline MATCHECK_MODE
