#pragma once

// Replays mistakes of attention kernels: in the mask, in the grouping of heads and in the scale.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <numeric>
#include <optional>
#include <span>
#include <string_view>

#include "matcheck/core/config.h"
#include "matcheck/verify/detail/diagnose/attention_replay.h"
#include "matcheck/verify/detail/diagnose/explanation.h"

namespace matcheck::detail::inline MATCHECK_MODE {

class AttentionBugSearch {
 public:
  struct Row {
    RowIndex index;
    /// The sum of the squares of its errors.
    double squares;
  };
  /// The rows that a scale is fitted to.
  static constexpr std::int64_t kFittedRows = 3;

  /// `rows` has a wrong one first. `scratch` has room for kFittedRows rows of the output.
  AttentionBugSearch(AttentionReplay& replay, std::span<const Row> rows, double* scratch) noexcept
      : replay_(replay), problem_(replay.problem), rows_(rows), earlier_errors_(scratch) {}

  [[nodiscard]] Explanation find(bool has_mask) noexcept {
    if (Explanation found = find_in_mask(has_mask)) return found;
    if (Explanation found = find_in_heads()) return found;
    return find_in_scale();
  }

  /// An error that is not finite counts as 1.
  static double squares_of(const double* errors, std::int64_t count) noexcept {
    return std::accumulate(errors, errors + count, 0.0,
                           [](double sum, double x) { return sum + (is_finite(x) ? x * x : 1); });
  }

 private:
  using Edge = AttentionMistake::Edge;
  using Effect = AttentionMistake::Effect;

  /// Every sampled row must pass under the mistake, and most of the error must be gone. That alone
  /// is evidence: an unrelated change leaves a share s of n errors' squares about s^(n/2) of the
  /// time.
  [[nodiscard]] bool fits(const AttentionMistake& mistake) noexcept {
    constexpr double kUnexplained = 0.25;
    double before = 0;
    double after = 0;
    double changed = 0;
    for (const Row& row : rows_) {
      if (replay_.is_wrong(row.index, mistake)) return false;
      const double squares = squares_of(replay_.errors(), problem_.value_width);
      if (is_same(squares, row.squares)) continue;
      before += row.squares;
      after += squares;
      changed += static_cast<double>(problem_.value_width);
    }
    if (!is_within(after, kUnexplained * before) || before == 0) return false;
    // 6 bits pay for the choice among the replays, and one element for a fitted scale.
    return after == 0 || (changed - 1) / 2 * std::log2(before / after) >= kConvincingBits + 6;
  }

  [[nodiscard]] Explanation find_in_mask(bool has_mask) noexcept {
    const std::int64_t excess = problem_.keys - problem_.queries;
    const auto moves_range = [&](std::int64_t shift) {
      return fits({.first_shift = shift, .last_shift = shift});
    };
    const auto moves_mask = [&](std::int64_t shift, Effect effect = Effect::kBoth) {
      const std::array edges = {Edge::kRepeated, Edge::kHidden, Edge::kWrapped};
      return has_mask && std::any_of(edges.begin(), edges.end(), [&](Edge edge) {
               return fits({.mask_shift = shift, .edge = edge, .effect = effect});
             });
    };
    for (const bool to_top_left : {true, false}) {
      const std::int64_t asked = to_top_left ? excess : 0;
      const std::int64_t shift = to_top_left ? -excess : excess;
      const bool is_misaligned =
          excess != 0 && ((problem_.alignment() == asked && moves_range(shift)) ||
                          (has_mask && replay_.reach_of_mask() == asked && moves_mask(shift)));
      if (!is_misaligned) continue;
      const std::array<std::string_view, 2> corners = {"bottom right", "top left"};
      return {Cause::kMisalignedMask, "a misaligned mask: it starts at the {}, not the {}",
              corners[to_top_left ? 1 : 0], corners[to_top_left ? 0 : 1]};
    }
    for (const std::int64_t shift : {1, -1, 2, -2, 3, -3, 4, -4}) {
      const auto shifted = [&](std::string_view what) {
        return Explanation(Cause::kShiftedMask, "a shifted mask: {} {} key{} too {}", what,
                           std::abs(shift), std::string_view(std::abs(shift) == 1 ? "" : "s"),
                           std::string_view(shift > 0 ? "late" : "early"));
      };
      if (fits({.last_shift = shift})) return shifted("each query's keys end");
      if (fits({.first_shift = shift})) return shifted("each query's keys begin");
      if (moves_range(shift) || moves_mask(shift)) return shifted("it lies");
      if (moves_mask(shift, shift > 0 ? Effect::kShows : Effect::kHides))
        return shifted("each query's keys end");
      if (moves_mask(shift, shift > 0 ? Effect::kHides : Effect::kShows))
        return shifted("each query's keys begin");
    }
    return {};
  }

  [[nodiscard]] Explanation find_in_heads() noexcept {
    const std::int64_t shared = problem_.key_heads();
    if (shared == 1) return {};
    const std::int64_t own_group = problem_.heads / shared;
    const auto moved_by = [&](std::int64_t group, std::int64_t shift) -> std::string_view {
      if (fits({.group = group, .head_shift = shift})) return "key and value";
      if (fits({.group = group, .head_shift = shift, .moves_values = false})) return "key";
      return fits({.group = group, .head_shift = shift, .moves_keys = false}) ? "value" : "";
    };
    for (std::int64_t group = 1; group <= problem_.heads; ++group) {
      if (group == own_group || problem_.heads % group != 0) continue;
      const std::string_view moved = moved_by(group, 0);
      if (moved.empty()) continue;
      Explanation found(Cause::kWrongHeadGrouping,
                        "wrong head grouping: query head h read {} head ", moved);
      if (group == 1) found.append("h mod {}", shared);
      if (group == problem_.heads) found.append("0");
      if (group > 1 && group < own_group) found.append("(h / {}) mod {}", group, shared);
      if (group > own_group && group < problem_.heads) found.append("h / {}", group);
      found.append(", not h / {}", own_group);
      return found;
    }
    for (const std::int64_t shift : {std::int64_t{1}, shared - 1}) {
      const std::string_view moved = moved_by(own_group, shift);
      if (moved.empty()) continue;
      return {Cause::kWrongHeadGrouping,
              "wrong head grouping: each query head read the {} head {} its own", moved,
              std::string_view(shift == 1 ? "after" : "before")};
    }
    return {};
  }

  [[nodiscard]] std::span<const Row> fitted_rows() const noexcept {
    return rows_.first(std::min<std::size_t>(rows_.size(), kFittedRows));
  }

  /// The squared errors of the fitted rows at a scale. The errors themselves are kept.
  double misfit_at(double scale) noexcept {
    const std::int64_t width = problem_.value_width;
    double* kept = earlier_errors_;
    for (const Row& row : fitted_rows()) {
      replay_.is_wrong(row.index, {.scale = scale});
      kept = std::copy_n(replay_.errors(), width, kept);
    }
    return squares_of(earlier_errors_, kept - earlier_errors_);
  }

  /// The Gauss-Newton step in the logarithm of the scale, from the last call of `misfit_at`.
  double step_from(double scale) noexcept {
    constexpr double kNudge = 0x1p-20;
    const double* error = earlier_errors_;
    double shared = 0;
    double squares = 0;
    for (const Row& row : fitted_rows()) {
      replay_.is_wrong(row.index, {.scale = scale * (1 + kNudge)});
      for (std::int64_t column = 0; column < problem_.value_width; ++column, ++error) {
        const double slope = (*error - replay_.errors()[column]) / kNudge;
        shared += slope * *error;
        squares += slope * slope;
      }
    }
    const double step = opaque(shared / squares);
    return is_finite(step) ? std::clamp(step, -1.0, 1.0) : 0;
  }

  /// From the best of a few scales far apart, which reach 1 and 1 / width from the usual one.
  [[nodiscard]] Explanation find_in_scale() noexcept {
    const double usual =
        1 / std::sqrt(static_cast<double>(std::max<std::int64_t>(problem_.width, 1)));
    const double own = problem_.scale == 0 ? usual : problem_.scale;
    double scale = own;
    double least = misfit_at(own);
    for (const double other : {own / 4, own * 4, usual, usual * usual, 1.0, -own}) {
      const double misfit = misfit_at(other);
      if (misfit < least) scale = other;
      least = std::min(least, misfit);
    }
    // Near the answer each step gains more than the one before. This ends at the rounding of f64.
    constexpr int kMostSteps = 12;
    for (int steps = 0; steps < kMostSteps; ++steps) {
      const double misfit = misfit_at(scale);
      if (steps > 2 && misfit > 0.9 * least) break;
      least = misfit;
      scale *= std::exp(step_from(scale));
    }
    if (!fits({.scale = scale})) return {};
    Explanation found(Cause::kWrongScale, "a wrong scale: the scores were multiplied by {}, not {}",
                      NumberText{scale, 4}, NumberText{problem_.scale, 4});
    found.scale = scale;
    return found;
  }

  AttentionReplay& replay_;
  const AttentionProblem& problem_;
  std::span<const Row> rows_;
  double* earlier_errors_;
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
