#pragma once

#include "matcheck/verify/detail/parts_check.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// Requires valid arguments and options.
inline Status check_convolution(const CompositeCall& composite) noexcept {
  return convolution_shape(composite.call).status();
}

}  // namespace matcheck::detail::inline MATCHECK_MODE
