#pragma once

// What the bounds know of a convolution. docs/convolution.md derives the constants.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>

#include "matcheck/args/detail/call.h"
#include "matcheck/args/detail/convolution_rules.h"
#include "matcheck/core/config.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// All 0 for another product.
struct ConvolutionFacts {
  /// The terms of a sum are this many equal runs.
  std::int64_t taps = 0;
  /// The most taps that reach one output, which a transposed convolution's stride makes fewer.
  double live_taps = 0;
  /// The axes along which Winograd's transforms would run.
  int transformed_axes = 0;
};

inline ConvolutionFacts convolution_facts(const Call& call) noexcept {
  if (call.kind != OperationKind::kConvolution) return {};
  const ConvolutionOptions& options = call.details->convolution;
  const Shape taps = FilterShape(call.b.tensor.shape, options).taps;
  ConvolutionFacts facts = {.taps = element_count(taps), .live_taps = 1};
  for (int axis = 0; axis < taps.rank(); ++axis) {
    const std::int64_t stride = options.transposed ? on_axis(options.stride, axis) : 1;
    const std::int64_t period = stride / std::gcd(stride, on_axis(options.dilation, axis));
    facts.live_taps *= static_cast<double>(ceil_div(taps[axis], period));
    if (taps[axis] > 1) ++facts.transformed_axes;
  }
  facts.transformed_axes = std::max(facts.transformed_axes, 1);
  return facts;
}

/// How far beyond its patch an output's tile may reach. Winograd's tiles are up to 8 wide, and
/// those of NNPACK's Fourier transforms, which have no third axis, 16.
constexpr std::int64_t tile_margin(int dimensions) noexcept { return dimensions == 3 ? 7 : 15; }

/// The errors of F(6, 3), the largest tile in use, in roundings of the accumulator. Each is a
/// factor of the largest input in reach, times a norm of the filter.
struct TransformErrors {
  /// What one axis magnifies a rounding among the transformed values by: in the worst case, in the
  /// rms for the worst tap, and in the rms over the taps.
  static constexpr double kWorstGain = 40.1;
  static constexpr double kTapGain = 10.7;
  static constexpr double kMeanGain = 6.8;
  /// The largest absolute sum of a row of the output's transform.
  static constexpr double kOutputGain = 67.1;
  /// A Fourier tile of 16 x 16 holds the sum of all its outputs.
  static constexpr double kFourierGain = 256;
  /// The three transforms of one axis round a value about this often, and at most twice that.
  static constexpr double kRoundings = 8;

  TransformErrors(int axes, double channels) noexcept
      // 6 sigma of the transforms, where a rounding has the deviation 0.42. Equal channels repeat
      // one error in their sum: 0.17 each, at 5 sigma, and with equal taps a sixth of the gain.
      : allowed(std::pow(kTapGain, axes) *
                (6 * 0.42 * std::sqrt(kRoundings * axes) + channels / 7)),
        worst(std::pow(kWorstGain, axes) * (2 * kRoundings * axes + channels)),
        noise_roundings(std::pow(kMeanGain, 2 * axes) * (kRoundings * axes + channels / 2)),
        overflow_gain(std::max(std::pow(kWorstGain, axes), kFourierGain)),
        underflow_gain(std::pow(kOutputGain, axes)) {}

  /// Of the filter's L1 norm.
  double allowed;
  double worst;
  /// Of its L2 norm.
  double noise_roundings;
  double overflow_gain;
  double underflow_gain;
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
