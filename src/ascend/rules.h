#pragma once

// The rules of verify/detail/bounds/portable/, with arrays for their numbers. Applying one records
// its operators for all rows at once.

#include <algorithm>
#include <array>
#include <bit>

#include "ascend/values.h"
#include "matcheck/verify/detail/bounds/portable_rules.h"

namespace matcheck::detail::cann {

/// The axes of what is known about rows. The middle one runs over a row's groups, or its samples.
inline constexpr int kProductAxis = 0;
inline constexpr int kGroupAxis = 1;
inline constexpr int kRowAxis = 2;

namespace rules {

// NOLINTBEGIN(readability-identifier-naming): the portable dialect chooses these names.
using real = Real;
using tally = Real;
using truth = Flag;
using i64 = Integer;
using u64 = Integer;
// NOLINTEND(readability-identifier-naming)

inline Real one_if(const Flag& condition) { return to_real(condition); }
inline Real largest_of_groups(const Real& x) { return largest_along(x, kGroupAxis); }
inline Real sum_of_groups(const Real& x) { return sum_along(x, kGroupAxis); }
inline Real tally_of_groups(const Real& x) { return sum_along(x, kGroupAxis); }
inline Real opaque(const Real& x) { return x; }
inline Real smallest_normal() { return std::numeric_limits<float>::min(); }

struct Exponent {
  Real power_of_two;
};
inline Exponent ilogb(const Real& x) { return {power_of_two_below(x)}; }
inline Real ldexp(const Real& x, const Exponent& exponent) { return x * exponent.power_of_two; }

#pragma push_macro("GLOBAL")
#pragma push_macro("INLINE")
#undef GLOBAL
#undef INLINE
#define GLOBAL
#define INLINE inline
#define MATCHECK_REAL_IS_ARRAY
// clang-format off
#include "matcheck/verify/detail/bounds/portable/screen_row.h"
#include "matcheck/verify/detail/bounds/portable/screen_sample.h"
#include "matcheck/verify/detail/bounds/portable/damping.h"
#include "matcheck/verify/detail/bounds/portable/rotation.h"
#include "matcheck/verify/detail/bounds/portable/ledger.h"
// clang-format on
#undef MATCHECK_REAL_IS_ARRAY
#pragma pop_macro("GLOBAL")
#pragma pop_macro("INLINE")

}  // namespace rules

/// The members of a struct that holds nothing but `Field`s.
template <class Field = Real, class Struct>
auto fields_of(const Struct& all) {
  constexpr std::size_t kFieldBytes = sizeof(Field);
  return std::bit_cast<std::array<Field, sizeof(Struct) / kFieldBytes>>(all);
}

inline rules::ScreenRules as_constants(const ScreenRules& of_host) {
  const auto numbers = fields_of<double>(of_host);
  std::array<Real, numbers.size()> constants;
  std::copy(numbers.begin(), numbers.end(), constants.begin());
  return std::bit_cast<rules::ScreenRules>(constants);
}

/// Whether the square of a norm is one that an f32 holds accurately.
inline Flag is_in_range(const rules::ScreenRules& rules, const Real& norm) {
  return sqrt(rules.lowest_squares) <= norm && norm <= sqrt(rules.highest_squares);
}

}  // namespace matcheck::detail::cann
