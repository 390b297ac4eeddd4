#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "matcheck/args/operation.h"
#include "matcheck/core/config.h"
#include "matcheck/core/shape.h"
#include "matcheck/core/status.h"
#include "matcheck/core/transfers.h"
#include "matcheck/core/verdict.h"
#include "matcheck/verify/options.h"

namespace matcheck {

enum class FindingKind : std::uint8_t {
  /// An element, recomputed in higher precision, lies outside what the arithmetic allows.
  kElement,
  /// A checksum of the output is off by more than any rounding could cause. The index is that of
  /// the group's first element; the group goes on at every Report::groups-th column.
  kChecksum,
  /// Prepared weights no longer match their checksums. The index is into the weight tensor, again
  /// at the group's first element.
  kOperandChanged,
  /// Every element of an exhaustive check is within its allowance, but their errors are those of
  /// f32 factors rounded to fewer bits, as by TF32. The element is an example, and `allowed` is 0.
  kRoundedInputs,
};

struct Finding {
  FindingKind kind = FindingKind::kElement;
  Shape index = {};
  double got = 0;
  double expected = 0;
  /// The largest |got - expected| that would have passed.
  double allowed = 0;
};

/// The first few findings of a check.
class Findings {
 public:
  static constexpr std::size_t kCapacity = 8;

  // NOLINTNEXTLINE(modernize-use-equals-default): the union would delete it.
  constexpr Findings() noexcept {}

  /// Drops the finding if the list is full.
  void push_back(const Finding& finding) noexcept {
    if (size_ < kCapacity) std::construct_at(&items_[size_++], finding);
  }

  [[nodiscard]] std::size_t size() const noexcept { return size_; }
  [[nodiscard]] bool empty() const noexcept { return size_ == 0; }
  /// Requires position < size().
  const Finding& operator[](std::size_t position) const noexcept { return items_[position]; }
  [[nodiscard]] const Finding* begin() const noexcept { return items_.data(); }
  [[nodiscard]] const Finding* end() const noexcept { return items_.data() + size_; }

 private:
  /// Unset past size_: a pass should not pay for clearing them.
  union {
    std::array<Finding, kCapacity> items_;
  };
  std::size_t size_ = 0;
};

/// Why part of an output could not be judged.
enum class Doubt : std::uint8_t {
  kNone,
  /// An input that the element depends on is NaN or infinite. A bias of -inf is a mask, and is
  /// judged.
  kNonFiniteInput,
  /// A correct kernel could have overflowed on the way to the result.
  kPossibleOverflow,
  /// The screen could not clear a row, or Depth::kExhaustive asked for it, and the operands or the
  /// budget to recompute it were gone.
  kUnconfirmedSuspect,
  /// The declared accumulator, or the rounding of inputs, allows errors of half an element's size
  /// at this K.
  kCoarseAccumulator,
  /// A Monitor's device had more suspect rows than MonitorOptions::ring_rows. There is no index.
  kFullRing,
};

namespace detail {
/// The rounding behind FindingKind::kRoundedInputs. It has 0 bits if it is not known.
struct FoundRounding {
  std::uint8_t bits = 0;
  bool truncates = false;
};
}  // namespace detail

/// The outcome of `verify`. It refers to no tensor or context, so it can be kept and copied freely.
struct [[nodiscard]] Report {
  Verdict verdict = Verdict::kError;
  /// Not ok exactly when the verdict is kError.
  Status status = {};
  OperationKind operation = OperationKind::kMm;
  /// The output's shape.
  Shape shape = {};

  Findings findings = {};
  /// All findings, including those that did not fit in the list.
  std::int64_t finding_count = 0;
  /// The check stopped at VerifyOptions::max_findings, so more may be wrong.
  bool stopped_early = false;

  /// The first doubt that arose, and the element or the start of the row that it concerns.
  Doubt doubt = Doubt::kNone;
  Shape doubt_index = {};

  /// On a pass: an error this large in any one element would have been caught, whatever its
  /// terms. Most elements are held to less.
  double detectable_error = 0;
  /// The root mean square of the output, for scale. The screen estimates it with outlier columns
  /// toned down.
  double output_rms = 0;
  /// The share of its allowance that the closest test left unused: 1 for exact results, near 0 for
  /// a narrow pass, negative on a failure.
  double margin = 1;

  /// Repeating the check with these repeats the report.
  Arithmetic arithmetic = {};
  Bound bound = Bound::kRunning;
  std::uint64_t seed = 0;
  int groups = 0;
  /// "reference", the SIMD target, such as "AVX2", or the device's kind. The text has static
  /// storage.
  std::string_view backend = {};

  /// Rows that the screen could not clear, and elements recomputed besides the routine samples.
  std::int64_t suspect_rows = 0;
  std::int64_t recomputed_elements = 0;
  Transfers transfers = {};
  /// The share of the output's rows that VerifyOptions::row_share chose. The verdict and
  /// `detectable_error` say nothing about the others.
  double checked_share = 1;
  /// Spares `diagnose` a second search.
  detail::FoundRounding detail_rounding = {};

  [[nodiscard]] bool ok() const noexcept { return verdict == Verdict::kPass; }
};

inline namespace MATCHECK_MODE {

/// A few lines for a log or a test failure, with no final newline.
[[nodiscard]] MATCHECK_API std::string to_string(const Report& report);

#ifdef MATCHECK_COMPILED
/// One line of ASCII: the "verdict", the "text" and, unless it is an error, the other fields.
/// Enumerators are names such as "operand_changed", and numbers that are not finite are "nan",
/// "inf" and "-inf". Only the compiled library has it.
[[nodiscard]] std::string to_json(const Report& report);
#endif

}  // namespace MATCHECK_MODE
}  // namespace matcheck

#ifndef MATCHECK_COMPILED
#include "matcheck/verify/report-inl.h"
#endif
