#pragma once

// What judging a recomputed tile needs to know about quantised tensors.

#include <algorithm>
#include <cstdint>

#include "matcheck/backend/detail/queue.h"
#include "matcheck/core/config.h"
#include "matcheck/verify/detail/confirm/element_judge.h"
#include "matcheck/verify/detail/sum/encoder.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// Quantised tensors are read on the host, where no job needs waiting for.
class QuantizedTile {
 public:
  QuantizedTile() noexcept = default;
  QuantizedTile(Arena& arena, std::int64_t rows, std::int64_t columns, std::int64_t area) noexcept
      : rows_{arena.take<double>(rows), arena.take<double>(rows)},
        columns_{arena.take<double>(columns), arena.take<double>(columns)},
        spare_(arena.take<double>(std::max(rows, columns))),
        steps_(arena.take<double>(area)),
        saturation_(arena.take<double>(area)) {}

  void load(const Block& tile, const Precision& precision, Queue& queue) const noexcept {
    if (tile.c.is_quantized()) {
      queue.fetch(tile.c.showing(Aspect::kSteps), steps_);
      queue.fetch(tile.c.showing(Aspect::kSaturation), saturation_);
    }
    if (precision.offset_error == 0) return;
    find_offsets(queue, tile.a, rows_.offsets, spare_);
    find_offsets(queue, tile.b.transposed(), columns_.offsets, spare_);
    if (tile.b_offsets != nullptr) std::copy_n(tile.b_offsets, tile.b.columns, columns_.offsets);
    queue.magnitudes({tile.a, rows_.sums, spare_});
    if (has_offsets(tile.a)) {
      queue.magnitudes({tile.b.transposed(), columns_.sums, spare_});
    } else {
      std::fill_n(columns_.sums, tile.b.columns, 0.0);
    }
  }

  void complete(Element& element, const Block& tile, std::int64_t row, std::int64_t column,
                const Precision& precision) const noexcept {
    if (tile.c.is_quantized()) {
      element.step = steps_[row * tile.c.columns + column];
      element.saturation = saturation_[row * tile.c.columns + column];
    }
    if (precision.offset_error == 0) return;
    const double b_offset = columns_.offsets[column];
    element.offset_terms =
        rows_.sums[row] * b_offset +
        rows_.offsets[row] * (columns_.sums[column] + precision.depth() * b_offset);
  }

 private:
  /// For each row of A or column of B: the sum of |values|, and the largest offset.
  struct Lines {
    double* sums = nullptr;
    double* offsets = nullptr;
  };

  Lines rows_;
  Lines columns_;
  double* spare_ = nullptr;
  double* steps_ = nullptr;
  double* saturation_ = nullptr;
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
