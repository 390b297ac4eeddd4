#pragma once

// A convolution's patches as a matrix that is never stored, and how to gather a tile of it.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <numeric>
#include <span>
#include <utility>

#include "matcheck/backend/detail/matrix.h"
#include "matcheck/core/tensor_view.h"

namespace matcheck::detail {

/// One spatial axis. A tap of an output reads the input at `(output * step + tap * tap_step +
/// origin) / divisor`, or a zero if that is no whole number or lies outside.
struct PatchAxis {
  /// The numerator.
  [[nodiscard]] constexpr std::int64_t reach(std::int64_t output, std::int64_t tap) const noexcept {
    return output * step + tap * tap_step + origin;
  }

  std::int64_t inputs = 1;
  std::int64_t stride_bytes = 0;
  std::int64_t outputs = 1;
  std::int64_t taps = 1;
  std::int64_t step = 1;
  std::int64_t tap_step = 1;
  std::int64_t origin = 0;
  std::int64_t divisor = 1;
  /// How far beyond a patch its Aspect::kOffsets looks, in inputs.
  std::int64_t margin = 0;
};

/// A row for each group, image and output, and a column for each tap and channel, both in row-major
/// order. A Matrix addresses it as if it were dense.
struct Patches {
  /// Where a row lies.
  struct Place {
    /// From the tensor's data.
    std::int64_t image_bytes;
    std::int64_t z;
    std::int64_t y;
    std::int64_t x;
  };

  [[nodiscard]] constexpr std::int64_t columns() const noexcept {
    return z.taps * y.taps * x.taps * channels;
  }

  [[nodiscard]] Place place_of(std::int64_t row) const noexcept {
    const std::int64_t line = row / x.outputs;
    const std::int64_t plane = line / y.outputs;
    const std::int64_t image = plane / z.outputs;
    return {tensor.offset_bytes + image / images * group_stride_bytes +
                image % images * image_stride_bytes,
            plane % z.outputs, line % y.outputs, row % x.outputs};
  }

  /// The memory that is read. The strides below lead through it.
  TensorView tensor = {};
  std::int64_t group_stride_bytes = 0;
  std::int64_t images = 1;
  std::int64_t image_stride_bytes = 0;
  /// Of one group.
  std::int64_t channels = 1;
  std::int64_t channel_stride_bytes = 0;
  PatchAxis z = {};
  PatchAxis y = {};
  PatchAxis x = {};
};

/// Which of the patches a Matrix shows.
struct PatchWindow {
  explicit PatchWindow(const Matrix& x) noexcept {
    const std::int64_t item_bytes = size_bytes(x.dtype);
    const std::int64_t pitch = x.patches().columns() * item_bytes;
    is_turned = (x.rows > 1 && x.row_stride_bytes < pitch) ||
                (x.columns > 1 && x.column_stride_bytes >= pitch);
    const Matrix upright = is_turned ? x.transposed() : x;
    first_row = x.offset_bytes / pitch;
    start = x.patches().place_of(first_row);
    rows = upright.rows;
    row_step = rows > 1 ? upright.row_stride_bytes / pitch : 1;
    first_column = x.offset_bytes % pitch / item_bytes;
    columns = upright.columns;
    column_step = columns > 1 ? upright.column_stride_bytes / item_bytes : 1;
  }

  /// Calls `visit(place, done, count)` for each run of rows along one line of the output.
  template <class Visit>
  void for_each_line(const Patches& patches, const Visit& visit) const noexcept {
    Patches::Place place = start;
    for (std::int64_t done = 0, count = 0; done < rows; done += count) {
      // Most lines just follow the last, which spares them the divisions.
      if (done > 0 && row_step == 1 && ++place.y < patches.y.outputs) {
        place.x = 0;
      } else if (done > 0) {
        place = patches.place_of(first_row + done * row_step);
      }
      const std::int64_t left = patches.x.outputs - place.x;
      count = std::min(rows - done, row_step == 1 ? left : ceil_div(left, row_step));
      visit(place, done, count);
    }
  }

  bool is_turned;
  std::int64_t first_row;
  Patches::Place start;
  std::int64_t rows;
  std::int64_t row_step;
  std::int64_t first_column;
  std::int64_t columns;
  std::int64_t column_step;
};

/// Of some evenly spaced outputs of an axis, those whose tap reads the input, and where.
struct TapHits {
  TapHits() noexcept = default;
  TapHits(const PatchAxis& axis, std::int64_t output, std::int64_t tap, std::int64_t outputs = 1,
          std::int64_t output_step = 0) noexcept {
    std::int64_t input = axis.reach(output, tap);
    std::int64_t input_step = outputs > 1 ? output_step * axis.step : 1;
    if (axis.divisor > 1) {
      step = axis.divisor / std::gcd(input_step, axis.divisor);
      for (; input % axis.divisor != 0; input += input_step) {
        if (++first >= std::min(outputs, step)) return;
      }
      input /= axis.divisor;
      input_step /= axis.divisor / step;
      outputs = ceil_div(outputs - first, step);
    }
    const std::int64_t skipped = input < 0 ? ceil_div(-input, input_step) : 0;
    if (input + (outputs - 1) * input_step >= axis.inputs)
      outputs = ceil_div(axis.inputs - input, input_step);
    if (outputs <= skipped) return;
    count = outputs - skipped;
    first += skipped * step;
    offset_bytes = (input + skipped * input_step) * axis.stride_bytes;
    if (count > 1) step_bytes = input_step * axis.stride_bytes;
  }

  std::int64_t first = 0;
  std::int64_t count = 0;
  std::int64_t step = 1;
  std::int64_t offset_bytes = 0;
  std::int64_t step_bytes = 0;
};

/// Copies a window into a tile, a tap at a time.
template <std::int64_t kItemBytes>
class PatchGatherer {
 public:
  PatchGatherer(const Patches& patches, const PatchWindow& window, const Matrix& tile) noexcept
      : patches_(patches),
        window_(window),
        tile_(tile),
        is_by_column_(!tile.has_contiguous_rows() || tile.columns == 1) {}

  void run() noexcept {
    const Patches& p = patches_;
    for (std::int64_t column = 0; column < window_.columns; column += strip_.columns) {
      const std::int64_t k = window_.first_column + column * window_.column_step;
      const std::int64_t tap = k / p.channels;
      const std::int64_t channel = k % p.channels;
      strip_ = tile_.take_columns(
          column,
          window_.column_step == 1 ? std::min(window_.columns - column, p.channels - channel) : 1);
      fill_strip({channel * p.channel_stride_bytes, tap / p.x.taps / p.y.taps,
                  tap / p.x.taps % p.y.taps, tap % p.x.taps});
    }
  }

 private:
  /// Rows of the tile.
  struct Gap {
    std::int64_t first;
    std::int64_t count;
  };
  /// Rows of the tile, and where their first channel lies from the tensor's data.
  struct Run {
    std::int64_t first;
    std::int64_t count;
    std::int64_t step;
    std::int64_t offset_bytes;
    std::int64_t step_bytes;
  };
  static constexpr std::size_t kMostRuns = 32;

  /// `taps.image_bytes` leads to the strip's first channel.
  void fill_strip(const Patches::Place& taps) noexcept {
    // Only the padding at the ends of lines is left to gaps.
    const bool has_holes = patches_.x.divisor > 1;
    if (has_holes) {
      add_gap(0, strip_.rows);
      flush();
    }
    TapHits whole_line;
    if (window_.row_step == 1)
      whole_line = {patches_.x, 0, taps.x, std::min(patches_.x.outputs, window_.rows), 1};
    window_.for_each_line(patches_, [&](const Patches::Place& place, std::int64_t row,
                                        std::int64_t rows) {
      if (runs_ == kMostRuns || gaps_ + 2 > 2 * kMostRuns) flush();
      const TapHits z(patches_.z, place.z, taps.z);
      const TapHits y(patches_.y, place.y, taps.y);
      const TapHits x = window_.row_step == 1 && rows == patches_.x.outputs
                            ? whole_line
                            : TapHits(patches_.x, place.x, taps.x, rows, window_.row_step);
      if (z.count == 0 || y.count == 0 || x.count == 0) return add_gap(row, has_holes ? 0 : rows);
      add_run(
          {row + x.first, x.count, x.step,
           place.image_bytes + taps.image_bytes + z.offset_bytes + y.offset_bytes + x.offset_bytes,
           x.step_bytes},
          /*may_join=*/!has_holes);
      if (has_holes) return;
      add_gap(row, x.first);
      add_gap(row + x.first + x.count, rows - x.first - x.count);
    });
    flush();
  }

  /// Where lines follow each other alike in the input and the output, one copy takes them all. The
  /// gaps between them are cleared afterwards.
  void add_run(const Run& run, bool may_join) noexcept {
    if (may_join && runs_ > 0 && run.step_bytes == kItemBytes) {
      Run& last = run_list_[runs_ - 1];
      const std::int64_t apart = run.first - last.first;
      if (last.step_bytes == kItemBytes &&
          run.offset_bytes - last.offset_bytes == apart * kItemBytes) {
        last.count = apart + run.count;
        return;
      }
    }
    run_list_[runs_++] = run;
  }

  void add_gap(std::int64_t first, std::int64_t count) noexcept {
    if (count > 0) gap_list_[gaps_++] = {first, count};
  }

  void flush() noexcept {
    const std::span runs(run_list_.data(), std::exchange(runs_, 0));
    const std::span gaps(gap_list_.data(), std::exchange(gaps_, 0));
    // Copies, since the compiler must assume that bytes are written over the members.
    const auto* const data = static_cast<const std::byte*>(patches_.tensor.data);
    const std::int64_t channel_bytes = patches_.channel_stride_bytes;
    const Matrix strip = strip_;
    const auto at = [&](std::int64_t row, std::int64_t channel) {
      return const_cast<std::byte*>(strip.at(row, channel));
    };
    if (is_by_column_) {
      for (std::int64_t channel = 0; channel < strip.columns; ++channel) {
        const std::int64_t later = std::min(channel + kChannelsAhead, strip.columns - 1);
        for (const Run& run : runs) {
          prefetch(data + (run.offset_bytes + later * channel_bytes), run);
          copy(data + (run.offset_bytes + channel * channel_bytes), run.step_bytes,
               at(run.first, channel), run.step, run.count);
        }
        for (const Gap& gap : gaps) clear(at(gap.first, channel), gap.count);
      }
      return;
    }
    for (const Run& run : runs) {
      for (std::int64_t index = 0; index < run.count; ++index) {
        copy(data + (run.offset_bytes + index * run.step_bytes), channel_bytes,
             at(run.first + index * run.step, 0), 1, strip.columns);
      }
    }
    for (const Gap& gap : gaps) {
      for (std::int64_t row = gap.first; row < gap.first + gap.count; ++row)
        clear(at(row, 0), strip.columns);
    }
  }

  /// Runs of one channel are too short for the hardware to foresee, and far from the next's.
  static constexpr std::int64_t kChannelsAhead = 2;
  static void prefetch(const std::byte* source, const Run& run) noexcept {
    constexpr std::int64_t kLineBytes = 64;
    const std::int64_t bytes = std::min((run.count - 1) * run.step_bytes, 8 * kLineBytes);
    for (std::int64_t at = 0; at < bytes; at += kLineBytes) __builtin_prefetch(source + at);
    __builtin_prefetch(source + bytes);
  }

  static void clear(std::byte* target, std::int64_t count) noexcept {
    // Most gaps are one element, which needs no call.
    std::memset(target, 0, kItemBytes);
    if (count > 1) std::memset(target, 0, static_cast<std::size_t>(count * kItemBytes));
  }

  /// `target_step` is in elements.
  static void copy(const std::byte* source, std::int64_t source_bytes, std::byte* target,
                   std::int64_t target_step, std::int64_t count) noexcept {
    if (target_step == 1 && source_bytes == kItemBytes) {
      std::memcpy(target, source, static_cast<std::size_t>(count * kItemBytes));
    } else if (target_step == 1 && source_bytes == 2 * kItemBytes) {
      // The usual stride, whose addresses then cost nothing.
      copy_each(source, 2 * kItemBytes, target, kItemBytes, count);
    } else {
      copy_each(source, source_bytes, target, target_step * kItemBytes, count);
    }
  }

  static void copy_each(const std::byte* __restrict source, std::int64_t source_bytes,
                        std::byte* __restrict target, std::int64_t target_bytes,
                        std::int64_t count) noexcept {
#pragma GCC unroll 4
    for (std::int64_t index = 0; index < count; ++index)
      std::memcpy(target + index * target_bytes, source + index * source_bytes, kItemBytes);
  }

  const Patches& patches_;
  const PatchWindow& window_;
  Matrix tile_;
  bool is_by_column_;
  /// The columns of the tap that is being filled, and what is still to be written to them.
  Matrix strip_;
  std::array<Run, kMostRuns> run_list_;
  std::array<Gap, 2 * kMostRuns> gap_list_;
  std::size_t runs_ = 0;
  std::size_t gaps_ = 0;
};

/// Whether the input is read in longer runs along its channels than along its lines.
inline bool runs_along_channels(const Patches& patches) noexcept {
  return patches.channels >= Matrix::kLinePadding &&
         std::abs(patches.channel_stride_bytes) <= std::abs(patches.x.stride_bytes);
}

/// The tile has the window's extents, and contiguous rows or columns.
inline void gather_into(const Matrix& tile, const Patches& patches,
                        const PatchWindow& window) noexcept {
  switch (size_bytes(tile.dtype)) {
    case 1:
      return PatchGatherer<1>(patches, window, tile).run();
    case 2:
      return PatchGatherer<2>(patches, window, tile).run();
    case 4:
      return PatchGatherer<4>(patches, window, tile).run();
    default:
      return PatchGatherer<8>(patches, window, tile).run();
  }
}

/// Copies a matrix of patches into `values`, in the order that reads the input in the longest runs.
inline Matrix gather(const Matrix& x, std::byte* values) noexcept {
  const Patches& patches = x.patches();
  const PatchWindow window(x);
  const bool by_column = !runs_along_channels(patches) && window.row_step == 1 &&
                         patches.x.outputs > 1 && window.rows >= Matrix::kLinePadding;
  Matrix tile = by_column ? Matrix::dense(x.dtype, window.columns, window.rows).transposed()
                          : Matrix::dense(x.dtype, window.rows, window.columns);
  tile.base = values;
  gather_into(tile, patches, window);
  return window.is_turned ? tile.transposed() : tile;
}

}  // namespace matcheck::detail
