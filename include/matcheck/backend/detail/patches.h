#pragma once

// A convolution's patches as a matrix that is never stored, and how to gather a tile of it.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <numeric>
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

/// Copies a window into a dense tile: for each tap and line of the output, a block of outputs by
/// channels.
template <std::int64_t kItemBytes>
class PatchGatherer {
 public:
  PatchGatherer(const Patches& patches, const PatchWindow& window, const Matrix& tile) noexcept
      : patches_(patches), window_(window), tile_(tile) {}

  void run() const noexcept {
    const Patches& p = patches_;
    for (std::int64_t column = 0, count = 0; column < window_.columns; column += count) {
      const std::int64_t k = window_.first_column + column * window_.column_step;
      const std::int64_t tap = k / p.channels;
      const std::int64_t channel = k % p.channels;
      count =
          window_.column_step == 1 ? std::min(window_.columns - column, p.channels - channel) : 1;
      const Patches::Place taps = {0, tap / p.x.taps / p.y.taps, tap / p.x.taps % p.y.taps,
                                   tap % p.x.taps};
      fill(tile_.take_columns(column, count), taps, channel);
    }
  }

 private:
  /// Of some evenly spaced outputs, those whose tap reads the input, and where.
  struct Hits {
    std::int64_t first = 0;
    std::int64_t count = 0;
    std::int64_t step = 1;
    std::int64_t offset_bytes = 0;
    std::int64_t step_bytes = 0;
  };

  static Hits hits_of(const PatchAxis& axis, std::int64_t output, std::int64_t tap,
                      std::int64_t outputs = 1, std::int64_t output_step = 0) noexcept {
    Hits hits;
    std::int64_t input = axis.reach(output, tap);
    std::int64_t step = outputs > 1 ? output_step * axis.step : 1;
    if (axis.divisor > 1) {
      hits.step = axis.divisor / std::gcd(step, axis.divisor);
      for (; input % axis.divisor != 0; input += step) {
        if (++hits.first >= std::min(outputs, hits.step)) return {};
      }
      input /= axis.divisor;
      step /= axis.divisor / hits.step;
      outputs = ceil_div(outputs - hits.first, hits.step);
    }
    const std::int64_t skipped = input < 0 ? ceil_div(-input, step) : 0;
    const bool is_cut = input + (outputs - 1) * step >= axis.inputs;
    hits.count = (is_cut ? ceil_div(axis.inputs - input, step) : outputs) - skipped;
    if (hits.count <= 0) return {};
    hits.first += skipped * hits.step;
    hits.offset_bytes = (input + skipped * step) * axis.stride_bytes;
    if (hits.count > 1) hits.step_bytes = step * axis.stride_bytes;
    return hits;
  }

  /// Calls `visit(row, rows, hits)` for each line. Offsets count from the tensor's data.
  template <class Visit>
  void for_each_line(const Patches::Place& taps, const Visit& visit) const noexcept {
    window_.for_each_line(
        patches_, [&](const Patches::Place& place, std::int64_t row, std::int64_t rows) {
          const Hits z = hits_of(patches_.z, place.z, taps.z);
          const Hits y = hits_of(patches_.y, place.y, taps.y);
          Hits x = z.count == 0 || y.count == 0
                       ? Hits()
                       : hits_of(patches_.x, place.x, taps.x, rows, window_.row_step);
          x.offset_bytes += place.image_bytes + z.offset_bytes + y.offset_bytes;
          visit(row, rows, x);
        });
  }

  /// Fills the columns of one tap. Where lines follow each other alike in the input and the output,
  /// one copy takes them all, and the padding between them is cleared afterwards.
  void fill(const Matrix& strip, const Patches::Place& taps, std::int64_t channel) const noexcept {
    const auto write = [&](const Hits& run) {
      if (run.count == 0) return;
      copy({patches_.tensor.data, run.offset_bytes + channel * patches_.channel_stride_bytes,
            strip.dtype, run.count, strip.columns, run.step_bytes, patches_.channel_stride_bytes},
           strip.take_rows(run.first, run.count, run.step));
    };
    const bool has_holes = patches_.x.divisor > 1;
    if (has_holes) clear(strip);
    Hits run;
    bool has_padding = false;
    for_each_line(taps, [&](std::int64_t row, std::int64_t rows, Hits hits) {
      has_padding = has_padding || hits.count < rows;
      if (hits.count == 0) return;
      hits.first += row;
      const std::int64_t apart = hits.first - run.first;
      if (!has_holes && run.count > 0 && run.step_bytes == kItemBytes &&
          hits.step_bytes == kItemBytes &&
          hits.offset_bytes - run.offset_bytes == apart * kItemBytes) {
        run.count = apart + hits.count;
      } else {
        write(std::exchange(run, hits));
      }
    });
    write(run);
    if (has_holes || !has_padding) return;
    for_each_line(taps, [&](std::int64_t row, std::int64_t rows, const Hits& hits) {
      const std::int64_t end = hits.first + hits.count;
      clear(strip.take_rows(row, hits.first));
      clear(strip.take_rows(row + end, rows - end));
    });
  }

  /// Whether a block of the tile is best written down its columns.
  static bool goes_down(const Matrix& block) noexcept {
    return block.columns == 1 || (block.rows > 1 && !block.has_contiguous_rows());
  }

  static void clear(Matrix block) noexcept {
    if (block.rows == 0) return;
    static constexpr std::array<std::byte, kItemBytes> kZero = {};
    if (goes_down(block)) block = block.transposed();
    if (!block.has_contiguous_rows())
      return copy({kZero.data(), 0, block.dtype, block.rows, block.columns}, block);
    for (std::int64_t line = 0; line < block.rows; ++line) {
      std::memset(const_cast<std::byte*>(block.at(line, 0)), 0,
                  static_cast<std::size_t>(block.columns * kItemBytes));
    }
  }

  static void copy(Matrix from, Matrix to) noexcept {
    if (goes_down(to)) {
      from = from.transposed();
      to = to.transposed();
    }
    const bool is_packed = to.has_contiguous_rows();
    for (std::int64_t line = 0; line < to.rows; ++line) {
      const std::byte* const source = from.at(line, 0);
      auto* const target = const_cast<std::byte*>(to.at(line, 0));
      if (is_packed && from.has_contiguous_rows()) {
        std::memcpy(target, source, static_cast<std::size_t>(to.columns * kItemBytes));
      } else if (is_packed && from.column_stride_bytes == 2 * kItemBytes) {
        // Compilers vectorise this, the usual stride.
        copy_line(source, 2 * kItemBytes, target, kItemBytes, to.columns);
      } else {
        copy_line(source, from.column_stride_bytes, target, to.column_stride_bytes, to.columns);
      }
    }
  }

  static void copy_line(const std::byte* __restrict source, std::int64_t source_step,
                        std::byte* __restrict target, std::int64_t target_step,
                        std::int64_t count) noexcept {
#pragma GCC unroll 4
    for (std::int64_t index = 0; index < count; ++index)
      std::memcpy(target + index * target_step, source + index * source_step, kItemBytes);
  }

  const Patches& patches_;
  const PatchWindow& window_;
  Matrix tile_;
};

/// Copies a matrix of patches into `values`, in the order that reads the input in the longest runs.
inline Matrix gather(const Matrix& x, std::byte* values) noexcept {
  const Patches& patches = x.patches();
  const PatchWindow window(x);
  const bool runs_along_channels =
      patches.channels >= Matrix::kLinePadding &&
      std::abs(patches.channel_stride_bytes) <= std::abs(patches.x.stride_bytes);
  const bool by_column = !runs_along_channels && window.row_step == 1 && patches.x.outputs > 1 &&
                         window.rows >= Matrix::kLinePadding;
  Matrix tile = by_column ? Matrix::dense(x.dtype, window.columns, window.rows).transposed()
                          : Matrix::dense(x.dtype, window.rows, window.columns);
  tile.base = values;
  switch (size_bytes(x.dtype)) {
    case 1:
      PatchGatherer<1>(patches, window, tile).run();
      break;
    case 2:
      PatchGatherer<2>(patches, window, tile).run();
      break;
    case 4:
      PatchGatherer<4>(patches, window, tile).run();
      break;
    default:
      PatchGatherer<8>(patches, window, tile).run();
  }
  return window.is_turned ? tile.transposed() : tile;
}

}  // namespace matcheck::detail
