#pragma once

// Recomputes the sentinel columns on a few rows of a panel.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "matcheck/core/config.h"
#include "matcheck/verify/detail/confirm/confirmer.h"
#include "matcheck/verify/detail/lower/plan.h"
#include "matcheck/verify/detail/sum/sum_store.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// Methods that return bool return false if the queue failed.
class Sampler {
 public:
  Sampler(const Plan& plan, const ProductSums& sums, Confirmer& confirmer,
          bool can_recompute) noexcept
      : plan_(plan), sums_(sums), confirmer_(confirmer), can_recompute_(can_recompute) {}

  /// Marks the rows with a wrong sentinel as suspects, or else enters the sentinels in the report.
  [[nodiscard]] bool sample(const Block& block, const PreparedChecksums* prepared,
                            PartsEvidence& evidence) noexcept {
    const Spread columns = sentinel_columns(block.b.dtype, block.b.columns, plan_.probe);
    const Spread rows = sampled_rows(block.c.rows);
    if (columns.count == 0) return true;
    evidence.narrow(confirmer_.element_judge().bound());
    Block samples = rows.rows_of(columns.columns_of(block));
    if (prepared != nullptr) {
      samples.b = prepared->sentinels;
      samples.b_offsets = prepared->sentinel_offsets.data();
    }
    return confirmer_.for_each_sample_tile(samples, [&](const Block& tile) {
      confirmer_.weigh_parts(evidence);
      // One wrong sentinel widens the screen as parts would, so it must be found here.
      if (can_recompute_) evidence.narrow(confirmer_.element_judge().bound());
      for (std::int64_t row = 0; row < tile.c.rows; ++row, ++sampled_rows_) {
        if (!judge_row(row, tile.c.columns, rows[static_cast<std::int64_t>(sampled_rows_)]))
          return false;
      }
      return true;
    });
  }

  /// How much noisier than the plan's model this kernel is on this data. Constant, sorted and
  /// periodic data make rounding errors add up; without this, most of their rows would be false
  /// suspects. The lower median keeps an odd row from loosening the others.
  [[nodiscard]] double noise_gain() noexcept {
    if (sampled_rows_ == 0) return 1;
    auto* const median = gains_.begin() + (sampled_rows_ - 1) / 2;
    std::nth_element(gains_.begin(), median, gains_.begin() + sampled_rows_);
    return *median;
  }

 private:
  [[nodiscard]] bool judge_row(std::int64_t tile_row, std::int64_t count,
                               std::int64_t row) noexcept {
    double& gain = gains_[sampled_rows_] = 1;
    const double terms = sums_.terms(row) / sums_.coefficients.largest_norm;
    const double offsets = sums_.offset_terms(row) / sums_.coefficients.largest_norm;
    double squares = 0;
    for (std::int64_t column = 0; column < count; ++column) {
      const Element element = confirmer_.element(tile_row, column);
      std::optional<Judgement> judgement = confirmer_.element_judge().judge_by_storage(element);
      if (!judgement) judgement = confirmer_.judge(tile_row, column, 1, !can_recompute_);
      if (!judgement) return false;
      if (can_recompute_ && judgement->is_wrong()) {
        sums_.output.is_suspect[row] = true;  // B itself decides, and tells changed weights apart.
        return true;
      }
      confirmer_.record(tile_row, column, *judgement);
      if (judgement->error == 0) continue;
      const double bias = sums_.scalars.beta * element.bias;
      const double product = std::abs(judgement->expected - bias);
      const double ratio = opaque(
          judgement->error / plan_.noise.sigma({terms, std::abs(judgement->expected), product,
                                                std::abs(bias), product, offsets, element.step}));
      squares += ratio * ratio;
    }

    const double noise = noise_gain_of(squares, static_cast<double>(count));
    if (!can_recompute_ || noise == 1) return true;
    for (std::int64_t column = 0; column < count; ++column) {
      const std::optional<Judgement> judgement =
          confirmer_.judge(tile_row, column, harmless_share());
      if (!judgement || !judgement->is_right) return judgement.has_value();
    }
    gain = noise;
    return true;
  }

  const Plan& plan_;
  const ProductSums& sums_;
  Confirmer& confirmer_;
  bool can_recompute_;
  std::array<double, sampled_rows(Panel::kMaxRows).count> gains_ = {};
  std::size_t sampled_rows_ = 0;
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
