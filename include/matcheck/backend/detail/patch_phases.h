#pragma once

// Neighbouring patches overlap: taps that lie whole steps apart read the same inputs, some outputs
// later. So one tap of each such phase is gathered, and the others are that tile, shifted.

#include <algorithm>
#include <cstdint>
#include <cstdlib>

#include "matcheck/backend/detail/patches.h"

namespace matcheck::detail {

/// Patches with one tap for each phase, and as many more outputs as the other taps are shifted by.
/// Those outputs are rows like any other, whose results mean nothing.
class PatchPhases {
 public:
  /// Unless it `spans_lines`, only the taps along a line share their inputs.
  PatchPhases(const Patches& whole, bool spans_lines) noexcept : whole_(whole), phases_(whole) {
    keep_phases(phases_.x);
    if (spans_lines) keep_phases(phases_.y);
  }

  [[nodiscard]] const Patches& patches() const noexcept { return phases_; }

  /// How many rows after its own a row's last tap lies. With 0, no taps share anything.
  [[nodiscard]] std::int64_t reach() const noexcept {
    return (phases_.y.outputs - whole_.y.outputs) * phases_.x.outputs + phases_.x.outputs -
           whole_.x.outputs;
  }

  /// The row that stands for one of the whole patches.
  [[nodiscard]] std::int64_t row_for(std::int64_t row) const noexcept {
    const std::int64_t line = row / whole_.x.outputs;
    const std::int64_t plane = line / whole_.y.outputs;
    return (plane * phases_.y.outputs + line % whole_.y.outputs) * phases_.x.outputs +
           row % whole_.x.outputs;
  }

  /// The other way: calls `visit(done, whole_row, count)` for the runs among `rows` rows from
  /// `first` on that stand for whole patches.
  template <class Visit>
  void for_each_run(std::int64_t first, std::int64_t rows, const Visit& visit) const noexcept {
    std::int64_t line = first / phases_.x.outputs;
    for (std::int64_t done = 0, x = first % phases_.x.outputs; done < rows;
         done += phases_.x.outputs - x, x = 0, ++line) {
      const std::int64_t y = line % phases_.y.outputs;
      if (y >= whole_.y.outputs || x >= whole_.x.outputs) continue;
      visit(done, (line / phases_.y.outputs * whole_.y.outputs + y) * whole_.x.outputs + x,
            std::min(whole_.x.outputs - x, rows - done));
    }
  }

  /// Writes the ApplyJob::column_shifts that make a tile of the phases show whole patches.
  void write_shifts(const Matrix& tile, std::int64_t* shifts) const noexcept {
    const std::int64_t channels = whole_.channels;
    for (std::int64_t tap = 0; tap * channels < whole_.columns(); ++tap) {
      const std::int64_t line = tap / whole_.x.taps;
      const Tap x = find_tap(whole_.x, phases_.x, tap % whole_.x.taps);
      const Tap y = find_tap(whole_.y, phases_.y, line % whole_.y.taps);
      const std::int64_t phase =
          (line / whole_.y.taps * phases_.y.taps + y.phase) * phases_.x.taps + x.phase;
      std::fill_n(shifts + tap * channels, channels,
                  (y.shift * phases_.x.outputs + x.shift) * tile.row_stride_bytes +
                      (phase - tap) * channels * tile.column_stride_bytes);
    }
  }

 private:
  struct Tap {
    std::int64_t phase;
    /// In outputs.
    std::int64_t shift;
  };

  /// Leaves the axis alone if that saves nothing, or would add over half to its outputs.
  static void keep_phases(PatchAxis& axis) noexcept {
    if (axis.divisor > 1 || axis.step >= axis.taps) return;
    const std::int64_t span = (axis.taps - 1) * axis.tap_step;
    const std::int64_t extra = std::abs(span) / axis.step;
    if (extra > axis.outputs / 2) return;
    axis.origin += std::min<std::int64_t>(span, 0);
    axis.outputs += extra;
    axis.taps = axis.step;
    axis.tap_step = 1;
  }

  static Tap find_tap(const PatchAxis& whole, const PatchAxis& phases, std::int64_t tap) noexcept {
    if (phases.taps == whole.taps) return {tap, 0};
    const std::int64_t distance = whole.reach(0, tap) - phases.origin;
    return {distance % whole.step, distance / whole.step};
  }

  const Patches& whole_;
  Patches phases_;
};

}  // namespace matcheck::detail
