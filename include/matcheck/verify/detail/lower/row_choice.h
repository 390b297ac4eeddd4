#pragma once

// Turns VerifyOptions::row_share into rows.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>

#include "matcheck/core/config.h"
#include "matcheck/core/detail/memory.h"
#include "matcheck/verify/detail/bounds/portable_rules.h"
#include "matcheck/verify/options.h"

namespace matcheck::detail {

/// Some indices, evenly spaced.
struct Spread {
  /// `count` of them below `extent`, ending at the last.
  static constexpr Spread over(std::int64_t extent, std::int64_t count,
                               bool is_odd = false) noexcept {
    std::int64_t step = count > 1 ? (extent - 1) / (count - 1) : 1;
    if (is_odd) step = (step - 1) | 1;
    return {extent - 1 - (count - 1) * step, count, step};
  }

  [[nodiscard]] constexpr std::int64_t operator[](std::int64_t index) const noexcept {
    return first + index * step;
  }
  template <class Rows>
  [[nodiscard]] constexpr Rows rows_of(const Rows& x) const noexcept {
    return x.take_rows(first, count, step);
  }
  template <class Columns>
  [[nodiscard]] constexpr Columns columns_of(const Columns& x) const noexcept {
    return x.take_columns(first, count, step);
  }

  std::int64_t first = 0;
  std::int64_t count = 0;
  std::int64_t step = 1;
};

inline namespace MATCHECK_MODE {

/// At least `wanted` indices and at least one. If they `scatter`, they span the extent, and their
/// step is odd for an even one, so that a fault in every 8th or 64th row cannot hide between them.
MATCHECK_RARE inline Rotation rotation_of(std::int64_t extent, double wanted,
                                          bool scatter) noexcept {
  // A tenth of 30 rows is 3, though the product of the doubles is a little more.
  constexpr double kBelowOne = 1 - 0x1p-40;
  const std::int64_t count =
      std::clamp<std::int64_t>(std::llround(std::ceil(wanted * kBelowOne)), 1, extent);
  std::int64_t step = scatter ? ceil_div(extent, count) : 1;
  while (std::gcd(step, extent) != 1) ++step;
  return {extent, count, step};
}

/// Where products have too few rows to take the share of each, some products are left out.
inline RowChoice choose_rows(std::int64_t products, std::int64_t m, const VerifyOptions& options,
                             bool scatter = true) noexcept {
  RowChoice choice = {{m, m, 1}, {products, products, 1}, options.seed};
  if (options.row_share == 1 || m == 0 || products == 0) [[likely]]
    return choice;
  const double rows = options.row_share * static_cast<double>(m);
  choice.rows = rotation_of(m, rows, scatter);
  const double filled = rows / static_cast<double>(choice.rows.count);
  choice.products = rotation_of(products, filled * static_cast<double>(products), scatter);
  return choice;
}

inline bool takes_all(const RowChoice& choice) noexcept {
  return choice.rows.count == choice.rows.extent && choice.products.count == choice.products.extent;
}

inline double share_of(const RowChoice& choice) noexcept {
  return takes_all(choice) ? 1
                           : static_cast<double>(choice.rows.count * choice.products.count) /
                                 static_cast<double>(choice.rows.extent * choice.products.extent);
}

/// Calls `visit(product, rows)` for each run of rows up to a wrap, while that returns true, and
/// returns whether it always did.
template <class Visit>
[[nodiscard]] bool for_each_run(const RowChoice& choice, const Visit& visit) noexcept {
  const Rotation& rows = choice.rows;
  for (std::int64_t product = 0; product < choice.products.count; ++product) {
    for (std::int64_t done = 0; done < rows.count;) {
      const std::int64_t first = chosen_row(choice, done);
      const std::int64_t count =
          std::min(rows.count - done, ceil_div(rows.extent - first, rows.step));
      if (!visit(chosen_product(choice, product), Spread{first, count, count > 1 ? rows.step : 1}))
        return false;
      done += count;
    }
  }
  return true;
}

}  // namespace MATCHECK_MODE

}  // namespace matcheck::detail
