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
  /// It takes in the element `around` of each line, and has no values yet.
  Strip(std::int64_t length, std::int64_t around) noexcept
      : width(std::min(length, kWidth)),
        first(std::min(around / kWidth * kWidth, length - width)),
        line_step(width),
        offset(-first) {}

  [[nodiscard]] bool holds(std::int64_t along) const noexcept {
    return first <= along && along < first + width;
  }
  [[nodiscard]] Value& at(std::int64_t line, std::int64_t along) const noexcept {
    return values[offset + line * line_step + along * along_step];
  }

  std::int64_t width = 0;
  std::int64_t first = 0;
  Value* values = nullptr;
  std::int64_t line_step = 0;
  std::int64_t along_step = 1;
  std::int64_t offset = 0;
};

/// They cross at an element that is known to be wrong.
struct Strips {
  /// Up to this size a product is kept whole, since replaying 34 of its elements from their factors
  /// would be a sizeable part of its check.
  static constexpr std::int64_t kMostWholeElements = 1 << 13;

  Strips() noexcept = default;
  /// `wrong` is a position in an output with matrices of `m` x `n`.
  Strips(Arena& arena, std::int64_t m, std::int64_t n, std::int64_t wrong) noexcept
      : batch(wrong / n / m),
        is_whole(m * n <= kMostWholeElements),
        of_rows(n, wrong % n),
        of_columns(m, wrong / n % m) {
    of_rows.values = arena.take<Strip::Value>(m, is_whole ? n : of_rows.width);
    of_columns.values = is_whole ? of_rows.values : arena.take<Strip::Value>(n, of_columns.width);
    if (!is_whole) return;
    of_rows.offset = of_columns.offset = 0;
    of_rows.line_step = of_columns.along_step = n;
    of_columns.line_step = 1;
  }

  std::int64_t batch = 0;
  /// Both then show the same values, and `at` reaches any of them.
  bool is_whole = false;
  Strip of_rows;
  Strip of_columns;
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
