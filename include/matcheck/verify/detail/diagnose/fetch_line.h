#pragma once

// Replays read columns of row-major matrices, which a backend's fetch is slow at.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "matcheck/backend/detail/queue.h"
#include "matcheck/core/config.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// Requires one row in host memory, with elements of the size of `Item`.
template <class Item>
void fetch_packed(const Matrix& line, double* values, Queue& queue) noexcept {
  constexpr std::int64_t kChunk = 512;
  alignas(kAlignment) std::array<Item, kChunk> items;
  for (std::int64_t first = 0; first < line.columns; first += kChunk) {
    Matrix packed = Matrix::dense(line.dtype, 1, std::min(kChunk, line.columns - first));
    packed.base = items.data();
    const std::byte* const source = line.at(0, first);
    const std::int64_t stride = line.column_stride_bytes;
#pragma GCC unroll 4
    for (std::int64_t at = 0; at < packed.columns; ++at)
      std::memcpy(items.data() + at, source + at * stride, sizeof(Item));
    queue.fetch(packed, values + first);
  }
}

/// As `queue.fetch`, for one row.
inline void fetch_line(const Matrix& line, double* values, Queue& queue) noexcept {
  if (queue.session() != nullptr || !line.is_in_memory() || line.has_contiguous_rows())
    return queue.fetch(line, values);
  switch (size_bytes(line.dtype)) {
    case 1:
      return fetch_packed<std::uint8_t>(line, values, queue);
    case 2:
      return fetch_packed<std::uint16_t>(line, values, queue);
    case 4:
      return fetch_packed<std::uint32_t>(line, values, queue);
    default:
      return fetch_packed<std::uint64_t>(line, values, queue);
  }
}

}  // namespace matcheck::detail::inline MATCHECK_MODE
