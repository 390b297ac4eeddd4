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

/// Sets `checksums.resident`, and returns the memory that it refers to.
inline Result<std::shared_ptr<const void>> make_resident(std::string_view call,
                                                         Checksums& checksums, Queue& queue,
                                                         Context& context) noexcept {
  const ChecksumTable& table = checksums.table;
  DeviceChecksums resident = {Matrix::lines(DType::kF32, 1, checksums.coefficients.columns),
                              Matrix::lines(table.dtype, table.groups + 1, table.depth),
                              checksums.sentinel_columns()};
  resident.sentinels.is_on_host = false;
  const auto weight_bytes = static_cast<std::size_t>(resident.weights.row_stride_bytes);
  const auto sentinel_bytes =
      static_cast<std::size_t>(resident.sentinels.columns * resident.sentinels.column_stride_bytes);
  std::byte* image = nullptr;
  std::size_t bytes = 0;
  MATCHECK_TRY(divide_scratch(call, context, [&](Arena& arena) {
    image = arena.take<std::byte>(resident.weights.row_stride_bytes);
    resident.table.offset_bytes = static_cast<std::int64_t>(arena.used_bytes());
    arena.take<std::byte>(resident.table.rows, resident.table.row_stride_bytes);
    resident.sentinels.offset_bytes = static_cast<std::int64_t>(arena.used_bytes());
    arena.take<std::byte>(static_cast<std::int64_t>(sentinel_bytes) + 1);
    bytes = arena.used_bytes();
  }));
  std::memset(image, 0, bytes);
  std::memcpy(image, checksums.coefficients.weights, weight_bytes);
  table.write_lines(image + resident.table.offset_bytes);
  std::memcpy(image + resident.sentinels.offset_bytes, checksums.sentinels.bytes, sentinel_bytes);

  std::shared_ptr<const void> memory = queue.session()->store({image, bytes}, queue.stream());
  if (!memory) return queue.status();
  resident.weights.base = resident.table.base = resident.sentinels.base = memory.get();
  checksums.resident = resident;
  return memory;
}

}  // namespace matcheck::detail::inline MATCHECK_MODE
