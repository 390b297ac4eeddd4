#pragma once

// Copies what the screen reads of prepared weights to their device.

#include <cstddef>
#include <cstring>
#include <memory>
#include <span>
#include <string_view>

#include "matcheck/backend/detail/queue.h"
#include "matcheck/core/config.h"
#include "matcheck/core/detail/scratch.h"
#include "matcheck/verify/detail/sum/checksums.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// Sets the parts' `on_device`, and returns the memory that they refer to.
inline Result<std::shared_ptr<const void>> copy_to_device(std::string_view call,
                                                          std::span<PreparedChecksums> parts,
                                                          Queue& queue, Context& context) noexcept {
  const auto bytes_of = [](const Matrix& sentinels) {
    return sentinels.columns * sentinels.column_stride_bytes;
  };
  std::byte* image = nullptr;
  std::size_t bytes = 0;
  MATCHECK_TRY(divide_scratch(call, context, [&](Arena& arena) {
    const auto place = [&](Matrix& x, std::int64_t size) {
      x.offset_bytes = static_cast<std::int64_t>(arena.used_bytes());
      x.is_on_host = false;
      auto* const memory = arena.take<std::byte>(size + 1);
      if (x.offset_bytes == 0) image = memory;
    };
    for (PreparedChecksums& part : parts) {
      DeviceChecksums& copy = part.on_device;
      copy = {Matrix::lines(DType::kF32, 1, part.coefficients.columns),
              Matrix::lines(part.table.dtype, part.table.groups + 1, part.table.depth),
              part.sentinels};
      place(copy.coefficients, copy.coefficients.row_stride_bytes);
      place(copy.table, copy.table.rows * copy.table.row_stride_bytes);
      place(copy.sentinels, bytes_of(copy.sentinels));
    }
    bytes = arena.used_bytes();
  }));
  std::memset(image, 0, bytes);
  for (const PreparedChecksums& part : parts) {
    const DeviceChecksums& copy = part.on_device;
    std::memcpy(image + copy.coefficients.offset_bytes, part.coefficients.values,
                static_cast<std::size_t>(copy.coefficients.row_stride_bytes));
    part.table.write_lines(image + copy.table.offset_bytes);
    std::memcpy(image + copy.sentinels.offset_bytes, part.sentinels.base,
                static_cast<std::size_t>(bytes_of(copy.sentinels)));
  }

  std::shared_ptr<const void> memory = queue.session()->store({image, bytes}, queue.stream());
  if (!memory) return queue.status();
  for (PreparedChecksums& part : parts) {
    DeviceChecksums& copy = part.on_device;
    copy.coefficients.base = copy.table.base = copy.sentinels.base = memory.get();
  }
  return memory;
}

}  // namespace matcheck::detail::inline MATCHECK_MODE
