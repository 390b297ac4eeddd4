#pragma once

// What an assertion says, in GoogleTest and in Python alike.

#include <string>

#include "matcheck/args/operation.h"
#include "matcheck/core/config.h"
#include "matcheck/core/context.h"
#include "matcheck/verify/diagnosis.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// False for a report that did not fail, and for an operation that `diagnose` does not take.
constexpr bool has_something_to_say(const Diagnosis& diagnosis) noexcept {
  return diagnosis.cause != Cause::kUnknown || diagnosis.wrong_elements > 0;
}

/// The report, after the diagnosis if it has one, so that the first line names the cause.
[[nodiscard]] MATCHECK_API std::string explain(const Report& report, const Operation& operation,
                                               const TensorView& output, Context& context);

/// Names the operands that a kernel could read transposed and still pass; empty if there are none.
/// Requires an operation that `verify` took.
[[nodiscard]] MATCHECK_API std::string warn_of_regular_operands(const Operation& operation,
                                                                Context& context);

}  // namespace matcheck::detail::inline MATCHECK_MODE

#ifndef MATCHECK_COMPILED
#include "matcheck/testing/detail/assertions-inl.h"
#endif
