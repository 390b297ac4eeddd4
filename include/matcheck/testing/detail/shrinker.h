#pragma once

// Makes a failing case of a sweep as small and as plain as it can be.

#include <bit>
#include <cstdint>
#include <utility>
#include <vector>

#include "matcheck/testing/detail/sweep_cases.h"
#include "matcheck/testing/detail/sweep_rules.h"
#include "matcheck/testing/detail/trial.h"

namespace matcheck::detail::inline MATCHECK_MODE {

class Shrinker {
 public:
  Shrinker(Trial& trial, const SweepOptions& options, SweepCase failing, const Outcome& outcome)
      : trial_(trial), options_(options), best_(std::move(failing)), outcome_(outcome) {}

  [[nodiscard]] const SweepCase& best() const noexcept { return best_; }
  [[nodiscard]] const Outcome& outcome() const noexcept { return outcome_; }

  /// Tries the plainest choice of everything but the extents. Returns whether any was kept.
  bool simplify() {
    bool has_changed = try_value(&SweepCase::data, options_.data.front());
    has_changed |= try_value(&SweepCase::shares_b, false);
    has_changed |= try_value(&SweepCase::a_layout, options_.a_layouts.front());
    if (!best_.shares_b) has_changed |= try_value(&SweepCase::b_layout, options_.b_layouts.front());
    has_changed |= try_value(&SweepCase::c_layout, options_.c_layouts.front());
    if (options_.operation == OperationKind::kAttention) return simplify_attention() || has_changed;
    has_changed |= try_value(&SweepCase::has_bias, false);
    if (!has_scalars(options_.operation)) return has_changed;
    has_changed |= try_value(&SweepCase::bias_kind, options_.biases.front());
    return try_value(&SweepCase::scalars, options_.scalars.front()) || has_changed;
  }

  /// Shortens each extent alone, and then with those equal to it: a fault may need a square.
  /// Returns whether anything was kept.
  bool shorten() {
    bool has_changed = false;
    for (const SweepAxis& axis : outer_axes(options_)) has_changed |= shorten(axis, false);
    for (const bool keeps_equal : {false, true}) {
      for (const SweepAxis& axis : matrix_axes(options_)) has_changed |= shorten(axis, keeps_equal);
    }
    return has_changed;
  }

 private:
  bool try_case(const SweepCase& candidate) {
    // A convolution's image can get too small for its taps.
    if (!check_geometry(candidate, options_).ok()) return false;
    const Outcome outcome = trial_.judge(candidate);
    if (outcome.defect != outcome_.defect) return false;
    best_ = candidate;
    outcome_ = outcome;
    return true;
  }

  template <class T>
  bool try_value(T SweepCase::*field, T value) {
    SweepCase candidate = best_;
    candidate.*field = value;
    return best_.*field != value && try_case(candidate);
  }

  template <class T>
  bool try_without(T AttentionOptions::*option) {
    SweepCase candidate = best_;
    candidate.attention.*option = {};
    return best_.attention.*option && try_case(candidate);
  }

  bool simplify_attention() {
    bool has_changed = try_value(&SweepCase::mask_kind, SweepMask::kNone);
    has_changed |= try_value(&SweepCase::bias_kind, SweepBias::kPerColumn);
    has_changed |= try_value(&SweepCase::has_sinks, false);
    has_changed |= try_value(&SweepCase::value_width, std::int64_t{0});
    has_changed |= try_without(&AttentionOptions::is_causal);
    has_changed |= try_without(&AttentionOptions::scale);
    has_changed |= try_without(&AttentionOptions::window);
    return try_without(&AttentionOptions::softcap) || has_changed;
  }

  bool try_extent(const SweepAxis& axis, std::int64_t extent, bool keeps_equal) {
    SweepCase candidate = best_;
    axis.extent(candidate) = extent;
    for (const SweepAxis& other : matrix_axes(options_)) {
      if (keeps_equal && other.extent(best_) == axis.extent(best_) && extent % other.multiple == 0)
        other.extent(candidate) = extent;
    }
    return try_case(candidate);
  }

  /// Tries all small extents and the awkward larger ones.
  bool shorten(const SweepAxis& axis, bool keeps_equal) {
    const auto is_worth_trying = [](std::uint64_t count) {
      constexpr std::uint64_t kAllUpTo = 34;
      return count <= kAllUpTo || std::has_single_bit(count - 1) || std::has_single_bit(count) ||
             std::has_single_bit(count + 1);
    };
    const auto steps = [&] { return axis.extent(best_) / axis.multiple; };
    const std::int64_t before = steps();
    std::int64_t passing = axis.lowest - 1;
    for (std::int64_t count = axis.lowest; count < steps(); ++count) {
      if (!is_worth_trying(static_cast<std::uint64_t>(count))) continue;
      if (!try_extent(axis, count * axis.multiple, keeps_equal)) passing = count;
    }
    // A fault that sets in at some other size lies between the two.
    while (steps() > passing + 1) {
      const std::int64_t middle = (passing + steps()) / 2;
      if (!try_extent(axis, middle * axis.multiple, keeps_equal)) passing = middle;
    }
    return steps() < before;
  }

  Trial& trial_;
  const SweepOptions& options_;
  SweepCase best_;
  Outcome outcome_;
};

/// Cases near a shrunk one that are large enough to show a pattern.
inline std::vector<SweepCase> cases_to_diagnose(const SweepCase& smallest,
                                                const SweepCase& original,
                                                const SweepOptions& options) {
  if (options.operation == OperationKind::kConvolution) return {original, smallest};
  std::vector<SweepCase> cases;
  // A step of 32 keeps an extent's remainder in any tile up to that size.
  for (const std::int64_t step : {32, 64}) {
    for (const bool deepens : {false, true}) {
      SweepCase larger = smallest;
      for (const SweepAxis& axis : matrix_axes(options)) {
        std::int64_t& extent = axis.extent(larger);
        if (deepens || &extent != &larger.k)
          extent = fit_extent(extent + step, axis.multiple, options);
      }
      cases.push_back(larger);
    }
  }
  cases.push_back(original);
  cases.push_back(smallest);
  return cases;
}

}  // namespace matcheck::detail::inline MATCHECK_MODE
