#pragma once

// Copies what the screen reads of prepared weights to their device.

#include <cstddef>
#include <cstring>
#include <memory>
#include <string_view>

#include "matcheck/backend/detail/queue.h"
#include "matcheck/core/config.h"
#include "matcheck/core/detail/scratch.h"
#include "matcheck/verify/detail/sum/checksums.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// Sets `checksums.on_device`, and returns the memory that it refers to.
inline Result<std::shared_ptr<const void>> copy_to_device(std::string_view call,
                                                          PreparedChecksums& checksums,
                                                          Queue& queue, Context& context) noexcept {
  const ChecksumTable& table = checksums.table;
  DeviceChecksums copy = {Matrix::lines(DType::kF32, 1, checksums.coefficients.columns),
                          Matrix::lines(table.dtype, table.groups + 1, table.depth),
                          checksums.sentinels};
  copy.sentinels.is_on_host = false;
  const auto coefficient_bytes = static_cast<std::size_t>(copy.coefficients.row_stride_bytes);
  const auto sentinel_bytes =
      static_cast<std::size_t>(copy.sentinels.columns * copy.sentinels.column_stride_bytes);
  std::byte* image = nullptr;
  std::size_t bytes = 0;
  MATCHECK_TRY(divide_scratch(call, context, [&](Arena& arena) {
    image = arena.take<std::byte>(copy.coefficients.row_stride_bytes);
    copy.table.offset_bytes = static_cast<std::int64_t>(arena.used_bytes());
    arena.take<std::byte>(copy.table.rows, copy.table.row_stride_bytes);
    copy.sentinels.offset_bytes = static_cast<std::int64_t>(arena.used_bytes());
    arena.take<std::byte>(static_cast<std::int64_t>(sentinel_bytes) + 1);
    bytes = arena.used_bytes();
  }));
  std::memset(image, 0, bytes);
  std::memcpy(image, checksums.coefficients.values, coefficient_bytes);
  table.write_lines(image + copy.table.offset_bytes);
  std::memcpy(image + copy.sentinels.offset_bytes, checksums.sentinels.base, sentinel_bytes);

  std::shared_ptr<const void> memory = queue.session()->store({image, bytes}, queue.stream());
  if (!memory) return queue.status();
  copy.coefficients.base = copy.table.base = copy.sentinels.base = memory.get();
  checksums.on_device = copy;
  return memory;
}

}  // namespace matcheck::detail::inline MATCHECK_MODE
