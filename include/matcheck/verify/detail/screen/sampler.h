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
#include "matcheck/verify/detail/screen/screen.h"

namespace matcheck::detail::inline MATCHECK_MODE {

class Sampler {
 public:
  Sampler(Confirmer& confirmer, const Screen& screen, const Checksums& checksums,
          const Precision& precision, bool can_recompute) noexcept
      : confirmer_(confirmer),
        screen_(screen),
        checksums_(checksums),
        precision_(precision),
        can_recompute_(can_recompute) {}

  static std::int64_t rows_to_sample(std::int64_t rows) noexcept {
    return std::min(rows, 2 + rows / kRowsPerSample);
  }

  /// Evenly spread from the first row to the last.
  static std::int64_t row_of(std::int64_t sample, std::int64_t samples,
                             std::int64_t rows) noexcept {
    return samples == 1 ? 0 : sample * (rows - 1) / (samples - 1);
  }

  /// Judges the sentinels of a one-row block. Returns false if the queue failed.
  [[nodiscard]] bool sample(const Block& row, const RowSums& sums) noexcept {
    const Sentinels& sentinels = checksums_.sentinels;
    Block tile = row.take_columns(sentinels.first, sentinels.count, sentinels.step);
    tile.b = checksums_.sentinel_columns();
    tile.b_offsets = sentinels.offsets;
    if (!confirmer_.load(tile)) return false;

    double squares = 0;
    for (std::size_t column = 0; column < count(); ++column) {
      const std::optional<Judgement> judgement = judge(column, 1);
      if (!judgement) return false;
      judgements_[column] = *judgement;
      // The row will be recomputed whole, and says nothing about a correct kernel's noise.
      if (can_recompute_ && judgement->is_wrong()) {
        gains_[sampled_rows_++] = 1;
        return true;
      }
      const Element element = confirmer_.element(0, static_cast<std::int64_t>(column));
      const double bias = precision_.product.scalars.beta * element.bias;
      const double ratio = opaque(
          judgement->error / screen_.element_sigma(sums, judgement->expected, bias, element.step));
      squares += ratio * ratio;
    }

    const double noise = std::sqrt(squares / static_cast<double>(count()));
    bool is_noisy = is_finite(noise) && noise > slack();
    for (std::size_t column = 0; is_noisy && column < count(); ++column) {
      const std::optional<Judgement> judgement = judge(column, kHarmlessShare);
      if (!judgement) return false;
      is_noisy = judgement->is_right;
    }
    gains_[sampled_rows_++] = is_noisy ? slack() * noise : 1;
    return true;
  }

  /// About the row sampled last.
  [[nodiscard]] bool saw_wrong_element() const noexcept {
    return std::any_of(judgements_.begin(), judgements_.begin() + count(),
                       [](const Judgement& judgement) { return judgement.is_wrong(); });
  }

  /// Enters the row sampled last in the builder.
  void record() noexcept {
    for (std::size_t column = 0; column < count(); ++column) {
      confirmer_.record(0, static_cast<std::int64_t>(column), judgements_[column]);
    }
  }

  /// How much noisier than the model this kernel is on this data. Constant, sorted and periodic
  /// data make rounding errors add up; without this, most of their rows would be false suspects.
  /// The lower median keeps an odd row from loosening the others.
  [[nodiscard]] double noise_gain() noexcept {
    if (sampled_rows_ == 0) return 1;
    auto* const median = gains_.begin() + (sampled_rows_ - 1) / 2;
    std::nth_element(gains_.begin(), median, gains_.begin() + sampled_rows_);
    return *median;
  }

 private:
  /// A sample costs about as much as screening four rows.
  static constexpr std::int64_t kRowsPerSample = 256;
  /// Noise counts as harmless only if every sample is this far inside its allowance, so that
  /// recomputing whole rows would find nothing. Undeclared TF32 at K = 16,384 is at about 0.4.
  static constexpr double kHarmlessShare = 1.0 / 8;

  /// The rms of n samples has a relative deviation of 1 / sqrt(2 n); this allows for about three.
  [[nodiscard]] double slack() const noexcept {
    return 1 + 2 / std::sqrt(
                       static_cast<double>(std::max<std::size_t>(count(), Sentinels::kWideCount)));
  }
  [[nodiscard]] std::size_t count() const noexcept {
    return static_cast<std::size_t>(checksums_.sentinels.count);
  }
  [[nodiscard]] std::optional<Judgement> judge(std::size_t column, double share) noexcept {
    return confirmer_.judge(0, static_cast<std::int64_t>(column), share, !can_recompute_);
  }

  Confirmer& confirmer_;
  const Screen& screen_;
  const Checksums& checksums_;
  const Precision& precision_;
  bool can_recompute_;
  std::array<Judgement, Sentinels::kMaxCount> judgements_ = {};
  std::array<double, 2 + OutputSums::kPanelRows / kRowsPerSample> gains_ = {};
  std::size_t sampled_rows_ = 0;
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
