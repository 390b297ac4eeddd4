#pragma once

// A convolution's patches as a matrix that is never stored, and how to gather a tile of it.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <numeric>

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
    const std::byte* image;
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
    return {static_cast<const std::byte*>(tensor.data) +
                (tensor.offset_bytes + image / images * group_stride_bytes +
                 image % images * image_stride_bytes),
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
    rows = upright.rows;
    row_step = rows > 1 ? upright.row_stride_bytes / pitch : 1;
    first_column = x.offset_bytes % pitch / item_bytes;
    columns = upright.columns;
    column_step = columns > 1 ? upright.column_stride_bytes / item_bytes : 1;
  }

  /// Calls `visit(place, done, count)` for each run of rows along one line of the output.
  template <class Visit>
  void for_each_line(const Patches& patches, const Visit& visit) const noexcept {
    for (std::int64_t done = 0, count = 0; done < rows; done += count) {
      const Patches::Place place = patches.place_of(first_row + done * row_step);
      count = std::min(rows - done, ceil_div(patches.x.outputs - place.x, row_step));
      visit(place, done, count);
    }
  }

  bool is_turned;
  std::int64_t first_row;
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
      const Patches::Place taps = {nullptr, tap / p.x.taps / p.y.taps, tap / p.x.taps % p.y.taps,
                                   tap % p.x.taps};
      const Matrix strip = tile_.take_columns(column, count);
      window_.for_each_line(p, [&](Patches::Place place, std::int64_t row, std::int64_t rows) {
        place.image += channel * p.channel_stride_bytes;
        fill(strip.take_rows(row, rows), place, taps);
      });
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

  void fill(const Matrix& block, const Patches::Place& place,
            const Patches::Place& taps) const noexcept {
    const Hits z = hits_of(patches_.z, place.z, taps.z);
    const Hits y = hits_of(patches_.y, place.y, taps.y);
    const Hits x = hits_of(patches_.x, place.x, taps.x, block.rows, window_.row_step);
    if (z.count == 0 || y.count == 0 || x.count == 0) return clear(block);
    if (x.step > 1) {
      clear(block);
    } else {
      clear(block.take_rows(0, x.first));
      clear(block.take_rows(x.first + x.count, block.rows - x.first - x.count));
    }
    copy({place.image, z.offset_bytes + y.offset_bytes + x.offset_bytes, block.dtype, x.count,
          block.columns, x.step_bytes, patches_.channel_stride_bytes},
         block.take_rows(x.first, x.count, x.step));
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
    const bool is_dense = from.has_contiguous_rows() && to.has_contiguous_rows();
    for (std::int64_t line = 0; line < to.rows; ++line) {
      const std::byte* const source = from.at(line, 0);
      auto* const target = const_cast<std::byte*>(to.at(line, 0));
      if (is_dense) {
        std::memcpy(target, source, static_cast<std::size_t>(to.columns * kItemBytes));
        continue;
      }
#pragma GCC unroll 4
      for (std::int64_t index = 0; index < to.columns; ++index) {
        std::memcpy(target + index * to.column_stride_bytes,
                    source + index * from.column_stride_bytes, kItemBytes);
      }
    }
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
