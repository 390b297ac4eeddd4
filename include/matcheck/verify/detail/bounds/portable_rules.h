#pragma once

// The rules that devices apply too. The files in portable/ are C++, CUDA and OpenCL C at once, and
// this is the host's meaning of their words.

#include <algorithm>
#include <cmath>
#include <cstdint>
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

using real = double;        // NOLINT(readability-identifier-naming)
using i64 = std::int64_t;   // NOLINT(readability-identifier-naming)
using u64 = std::uint64_t;  // NOLINT(readability-identifier-naming)
using std::fabs;
using std::ilogb;
using std::ldexp;
using std::sqrt;

inline double smallest_normal() noexcept { return std::numeric_limits<double>::min(); }

// clang-format off
#include "matcheck/verify/detail/bounds/portable/screen_row.h"
#include "matcheck/verify/detail/bounds/portable/screen_sample.h"
#include "matcheck/verify/detail/bounds/portable/damping.h"
#include "matcheck/verify/detail/bounds/portable/rotation.h"
#include "matcheck/verify/detail/bounds/portable/ledger.h"
// clang-format on

}  // namespace matcheck::detail::inline MATCHECK_MODE

#pragma pop_macro("GLOBAL")
#pragma pop_macro("INLINE")
