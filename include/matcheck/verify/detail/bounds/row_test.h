#pragma once

// The host's meaning of the words in screen_row.h.

#include <algorithm>
#include <cmath>
#include <limits>

#include "matcheck/core/config.h"
#include "matcheck/core/detail/strict_math.h"

#pragma push_macro("GLOBAL")
#pragma push_macro("INLINE")
#undef GLOBAL
#undef INLINE
#define GLOBAL
#define INLINE inline

namespace matcheck::detail::inline MATCHECK_MODE {

using real = double;  // NOLINT(readability-identifier-naming)
using std::fabs;
using std::sqrt;

inline double smallest_normal() noexcept { return std::numeric_limits<double>::min(); }

#include "matcheck/verify/detail/bounds/screen_row.h"

}  // namespace matcheck::detail::inline MATCHECK_MODE

#pragma pop_macro("GLOBAL")
#pragma pop_macro("INLINE")
