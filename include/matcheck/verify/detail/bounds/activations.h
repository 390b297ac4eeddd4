#pragma once

// The functions of `activated`, and how far each moves an error.

#include <algorithm>
#include <cmath>
#include <numbers>

#include "matcheck/args/operation_options.h"
#include "matcheck/core/config.h"
#include "matcheck/core/detail/strict_math.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// No function is steeper: GELU reaches 1.129, and SiLU 1.100.
inline constexpr double kSteepestActivation = 1.13;

/// Requires a finite `x`. No form here cancels or overflows.
inline double activate(Activation activation, double x) noexcept {
  if (activation == Activation::kRelu) return std::max(x, 0.0);
  if (activation == Activation::kGelu) return x * (std::erfc(-x / std::numbers::sqrt2) / 2);
  // Beyond this each sigmoid is 0 or 1 in a double.
  const double near = std::clamp(x, -800.0, 800.0);
  constexpr double kTanhScale = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  const double z =
      activation == Activation::kSilu ? near : kTanhScale * (near + 0.044715 * near * near * near);
  const double small = std::exp(-std::abs(z));
  return x * opaque((z < 0 ? small : 1) / (1 + small));
}

/// How far the function of any number within `reach` of `x` lies from `y`, its value at `x`.
inline double reach_of_activation(Activation activation, double x, double y,
                                  double reach) noexcept {
  // Each function falls to one minimum, here, and rises from there.
  const double lowest = activation == Activation::kSilu   ? -1.2784645427610738
                        : activation == Activation::kGelu ? -0.7517915246935644
                                                          : -0.7524614220710163;
  const auto distance = [&](double at) { return std::abs(activate(activation, at) - y); };
  const double at_ends = std::max(distance(x - reach), distance(x + reach));
  return std::abs(lowest - x) < reach ? std::max(at_ends, distance(lowest)) : at_ends;
}

/// A kernel's own error in the function, in units of its arithmetic. `1 + erf` and `1 + tanh`
/// cancel, so there is a part that follows the argument: PyTorch's GELU needs 5.8 of its 8.
inline double own_roundings_of(Activation activation, double x, double y) noexcept {
  return activation == Activation::kRelu ? 0 : 8 * std::abs(x) + 4 * std::abs(y);
}

}  // namespace matcheck::detail::inline MATCHECK_MODE
