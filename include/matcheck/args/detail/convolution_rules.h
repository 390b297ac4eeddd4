#pragma once

// The argument rules of convolution.

#include "matcheck/args/detail/output_rules.h"

namespace matcheck::detail::inline MATCHECK_MODE {

inline Result<Shape> convolution_shape(const Call& call) noexcept {
  return failure(StatusCode::kUnsupported, call.name,
                 "it has no rules; expected another operation");
}

inline Status check_convolution_args(const Call& call, const TensorView& /*output*/,
                                     const QuantizedState* /*quantized*/) noexcept {
  return convolution_shape(call).status();
}

}  // namespace matcheck::detail::inline MATCHECK_MODE
