#pragma once

// The checksums of B on the device: those of prepared weights, or derived as in
// src/kernels/encoding.h.

#include <optional>

#include "ascend/sums.h"
#include "matcheck/verify/detail/screen/screen_job.h"

namespace matcheck::detail::cann {

/// A job's chosen rows and products, as ChosenRows gives them.
struct JobArrays {
  Array a;
  Array c;
  std::optional<Array> bias;
  /// Unset for prepared weights.
  Array b;
};

struct Encoding {
  ColumnCoefficients coefficients;
  Table table;
  rules::Measures measures;
};

Encoding prepared_encoding(Program& program, const ScreenJob& job, const rules::ScreenRules& rules);

/// Also writes to `job.kept`, if the job asks for that.
Encoding derive_encoding(Program& program, Sums& sums, const ScreenJob& job,
                         const rules::ScreenRules& rules, const JobArrays& arrays);

}  // namespace matcheck::detail::cann
