#pragma once

// Whether a release of CANN gives f32 sums for 16-bit factors varies. Some refuse, and one could as
// well round the sums to 16 bits first, so the matrix recipe is tried before it is used.

#include <span>

#include "ascend/program.h"

namespace matcheck::detail::cann {

/// The floats that a trial writes.
inline constexpr std::int64_t kKnownAnswerValues = 320;

void record_known_answer(Program& program, DType dtype, Address results);
bool is_known_answer(std::span<const float, kKnownAnswerValues> results);

}  // namespace matcheck::detail::cann
