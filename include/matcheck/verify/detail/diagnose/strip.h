#pragma once

#include <algorithm>
#include <cstdint>

#include "matcheck/core/config.h"
#include "matcheck/core/detail/memory.h"
#include "matcheck/core/detail/strict_math.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// The right values of a few elements from each line of one product. Lines are rows or columns.
struct Strip {
  static constexpr std::int64_t kWidth = 8;

  struct Value {
    [[nodiscard]] double total() const noexcept { return opaque(product + bias); }

    /// After alpha and beta.
    double product;
    double bias;
  };

  Strip() noexcept = default;
  /// It takes in the element `around` of each line.
  Strip(Arena& arena, std::int64_t lines, std::int64_t length, std::int64_t around) noexcept
      : width(std::min(length, kWidth)),
        first(std::min(around / kWidth * kWidth, length - width)),
        values(arena.take<Value>(lines, width)) {}

  [[nodiscard]] bool holds(std::int64_t along) const noexcept {
    return first <= along && along < first + width;
  }
  [[nodiscard]] Value& at(std::int64_t line, std::int64_t along) const noexcept {
    return values[line * width + along - first];
  }

  std::int64_t width = 0;
  std::int64_t first = 0;
  Value* values = nullptr;
};

/// They cross at an element that is known to be wrong.
struct Strips {
  std::int64_t batch = 0;
  Strip of_rows;
  Strip of_columns;
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
