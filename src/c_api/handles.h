#pragma once

// What the C interface's opaque pointers lead to.

#include <memory>

#include "matcheck/c_api.h"
#include "matcheck/runtime/monitor.h"

// NOLINTBEGIN(readability-identifier-naming)
struct matcheck_context {
  matcheck::Context context;
};
struct matcheck_weights {
  matcheck::PreparedWeights weights;
};
struct matcheck_expectation {
  matcheck::Expectation expectation;
};
struct matcheck_monitor {
  std::unique_ptr<matcheck::Monitor> monitor;
};
// NOLINTEND(readability-identifier-naming)

namespace matcheck::detail {

/// The caller's context, or one for this call.
class BorrowedContext {
 public:
  explicit BorrowedContext(matcheck_context* given) noexcept : given_(given) {}
  Context& get() noexcept { return given_ != nullptr ? given_->context : own_; }

 private:
  matcheck_context* given_;
  Context own_;
};

}  // namespace matcheck::detail
