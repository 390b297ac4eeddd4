#pragma once

#include <cstddef>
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

/// Asks for every cache line that holds one of the bytes. Null has none.
template <Cache kCache>
[[gnu::always_inline]] inline void prefetch_all(const void* first, std::size_t bytes) noexcept {
  constexpr std::uintptr_t kLine = 64;
  const std::uintptr_t end =
      first != nullptr ? reinterpret_cast<std::uintptr_t>(first) % kLine + bytes : 0;
  for (std::uintptr_t offset = 0; offset < end; offset += kLine)
    prefetch_ahead<kCache>(first, static_cast<std::int64_t>(offset));
  // GCC drops the calls of a function that only prefetches.
  asm volatile("");
}

}  // namespace matcheck::detail
