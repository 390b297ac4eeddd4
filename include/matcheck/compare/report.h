#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "matcheck/compare/options.h"
#include "matcheck/core/config.h"
#include "matcheck/core/number.h"
#include "matcheck/core/shape.h"
#include "matcheck/core/status.h"
#include "matcheck/core/transfers.h"
#include "matcheck/core/verdict.h"

namespace matcheck {

/// The first test that a comparison failed, in this order.
enum class Mismatch : std::uint8_t {
  kNone,
  kShape,
  kDType,
  /// Either tensor holds a NaN, or an infinity that the other lacks.
  kNonFinite,
  /// The relative error of the whole tensor exceeds `tol`.
  kOverall,
  kRow,
  /// An element lies outside `rtol` and `atol`, or with no tolerance set, one is far off.
  kElement,
  /// The bias exceeds `max_bias_ulps`.
  kBias,
};

struct ComparedElement {
  Shape index = {};
  Number got = {};
  Number expected = {};
};

/// The outcome of `compare`. It refers to no tensor or context.
struct [[nodiscard]] CompareReport {
  /// kInconclusive only from `collect` without the tensors.
  Verdict verdict = Verdict::kError;
  /// Not ok exactly when the verdict is kError.
  Status status = {};
  Mismatch mismatch = Mismatch::kNone;

  Shape shape = {};
  DType dtype = DType::kF32;
  Shape reference_shape = {};
  DType reference_dtype = DType::kF32;
  /// The options, with the default `tol` filled in if it applied.
  CompareOptions options = {};

  // The three errors leave out non-finite elements. An error against a zero norm is infinite.

  double relative_error = 0;
  /// The largest row error, relative to the row's norm or the floor, and that row's index.
  double worst_row_error = 0;
  Shape worst_row = {};
  /// The smallest `tol` that both errors pass.
  double smallest_tol = 0;

  /// A non-finite element if there is one. Otherwise the largest error: within the worst row on
  /// kRow, the one that is far off, and among those outside `rtol` and `atol` if any is. Unset if
  /// the tensors are equal, or were not passed to `collect`.
  std::optional<ComparedElement> worst_element = std::nullopt;
  /// Elements outside `rtol` and `atol`; without those, elements that differ at all.
  std::int64_t differing_elements = 0;
  /// Those of them that are not finite on either side.
  std::int64_t non_finite_elements = 0;
  Transfers transfers = {};

  /// The mean error toward zero, in last places of the output. Each element adds at most 8, and
  /// those whose reference is zero or subnormal in the output's dtype are left out. From 2^17
  /// elements it may come from a sample, unless `max_bias_ulps` is set.
  double bias_ulps = 0;
  /// Set if the options held no tolerance: how far off one element may be. That depends on its row,
  /// and is given for the row that failed, or else for an average one.
  std::optional<double> allowed_element_error = std::nullopt;

  [[nodiscard]] bool ok() const noexcept { return verdict == Verdict::kPass; }
};

inline namespace MATCHECK_MODE {

/// A few lines for a log or a test failure, with no final newline.
[[nodiscard]] MATCHECK_API std::string to_string(const CompareReport& report);

}  // namespace MATCHECK_MODE
}  // namespace matcheck

#ifndef MATCHECK_COMPILED
#include "matcheck/compare/report-inl.h"
#endif
