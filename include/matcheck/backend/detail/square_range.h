#pragma once

#include "matcheck/core/config.h"
#include "matcheck/core/detail/strict_math.h"
#include "matcheck/core/dtype.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// The sums of squares that a type holds accurately, and the factors that bring any other row of
/// finite numbers there. The window leaves 2^46 above the smallest normal square of a float, so
/// elements whose squares underflow are below 2^-23 of the norm.
struct SquareRange {
  double lowest;
  double highest;
  double enlarge;
  double shrink;

  static constexpr SquareRange of(DType sum_dtype) noexcept {
    return sum_dtype == DType::kF32 ? SquareRange{0x1p-80, 0x1p120, 0x1p100, 0x1p-80}
                                    : SquareRange{0x1p-800, 0x1p1000, 0x1p900, 0x1p-900};
  }

  [[nodiscard]] double scale_for(double squares) const noexcept {
    if (!is_within(squares, highest)) return shrink;
    return squares < lowest ? enlarge : 1;
  }
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
