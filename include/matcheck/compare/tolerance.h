#pragma once

// Tolerances derived from the precision that a kernel is allowed to work in.

#include <string_view>

#include "matcheck/core/config.h"
#include "matcheck/core/detail/progress.h"
#include "matcheck/core/mutable_view.h"
#include "matcheck/core/status.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// `rounding_error` under the name `call`, which `progress` can interrupt.
MATCHECK_API Result<double> measure_rounding(std::string_view call, const TensorView& x,
                                             DType narrow, const Progress& progress = {}) noexcept;

}  // namespace matcheck::detail::inline MATCHECK_MODE

namespace matcheck::inline MATCHECK_MODE {

/// The relative L2 error of rounding `x` to the nearest values of the float dtype `narrow`: the
/// `tol` that a linear kernel needs if it rounds `x` so. Requires host memory and a float dtype.
/// A NaN, or a finite value beyond the range of `narrow`, is an error; scale `x` as the kernel
/// does.
MATCHECK_API Result<double> rounding_error(const TensorView& x, DType narrow) noexcept;

/// Writes those rounded values to `rounded`, which has the shape of `x` and any float dtype that
/// holds them, and may be `x` itself. For a nonlinear kernel, run the reference on them and take
/// its `relative_l2`. On an error nothing is written.
MATCHECK_API Status round_through(const TensorView& x, DType narrow,
                                  const MutableView& rounded) noexcept;

/// A tolerance from a measured error: min(cap, max(floor, factor * err + slack)). No argument may
/// be negative or NaN, and only `cap` infinite.
MATCHECK_API Result<double> query_precision_bound(double err, double factor, double floor,
                                                  double cap, double slack = 0) noexcept;

}  // namespace matcheck::inline MATCHECK_MODE

#ifndef MATCHECK_COMPILED
#include "matcheck/compare/tolerance-inl.h"
#endif
