#pragma once

#include <cstdint>

namespace matcheck::detail {

/// The level that a prefetch fills. The values are those of __builtin_prefetch.
enum class Cache : std::uint8_t { kSecond = 2, kFirst = 3 };

/// Asks for the memory `steps * step_bytes` past `start`. That may lie outside the tensor, or wrap,
/// so the address is computed as an unsigned number.
template <Cache kCache = Cache::kFirst>
[[gnu::always_inline]] inline void prefetch_ahead(const void* start, std::int64_t step_bytes,
                                                  std::int64_t steps = 1) noexcept {
  const std::uintptr_t address =
      reinterpret_cast<std::uintptr_t>(start) +
      static_cast<std::uintptr_t>(step_bytes) * static_cast<std::uintptr_t>(steps);
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, static_cast<int>(kCache));
}

}  // namespace matcheck::detail
