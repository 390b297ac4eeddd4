#pragma once

#include "matcheck/core/dtype.h"

namespace matcheck::detail::cann {

/// The dtypes for which the matrix recipe gave the known answer.
struct MatrixUnit {
  [[nodiscard]] bool takes(DType dtype) const noexcept {
    return (dtype == DType::kBF16 && takes_bf16) || (dtype == DType::kF16 && takes_f16);
  }

  bool takes_bf16 = false;
  bool takes_f16 = false;
};

}  // namespace matcheck::detail::cann
