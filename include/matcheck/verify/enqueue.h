#pragma once

// `verify` in two steps, for device tensors. On host tensors the first step does everything.

#include "matcheck/backend/pending.h"
#include "matcheck/verify/verify.h"

namespace matcheck::inline MATCHECK_MODE {

/// Queues the screen on the context's stream and returns without waiting. Later work on that stream
/// may reuse the tensors. A check that needs a download or Depth::kExhaustive is an error.
MATCHECK_API Pending<Report> enqueue_verify(const Operation& operation, const TensorView& output,
                                            const VerifyOptions& options,
                                            Context& context) noexcept;

/// Waits for the queued work and judges by checksum, reading no tensor: as after `expect`, large
/// errors fail and small ones are inconclusive. It may be called again, also after each launch of a
/// graph that captured the screen.
MATCHECK_API Report collect(Pending<Report>& pending) noexcept;

/// The same, from a caller who vouches that the tensors are still as they were. Suspects are then
/// confirmed, and the report is that of `verify`.
MATCHECK_API Report collect(Pending<Report>& pending, const Operation& operation,
                            const TensorView& output, Context& context) noexcept;

}  // namespace matcheck::inline MATCHECK_MODE

#ifndef MATCHECK_COMPILED
#include "matcheck/verify/enqueue-inl.h"
#endif
