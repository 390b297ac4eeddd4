#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "matcheck/args/operation.h"
#include "matcheck/core/config.h"
#include "matcheck/core/context.h"
#include "matcheck/verify/report.h"

namespace matcheck {

/// Where the wrong elements lie. A block counts if at least three quarters of it is wrong.
enum class Place : std::uint8_t {
  kUnknown,
  kSingleElement,
  kTile,
  kTrailingRows,
  kTrailingColumns,
  kOneBatch,
};

/// A mistake whose replay reproduces the wrong values.
enum class Cause : std::uint8_t {
  kUnknown,
  kBitFlip,
  kDroppedKTail,
  kMissingBias,
  kDoubledBias,
  /// A square operand was transposed, or a contiguous one was read in the other order.
  kTransposedA,
  kTransposedB,
  kUniformScale,
  /// An undeclared shortcut: rounded inputs, a narrow accumulator or a sum of rounded parts.
  kArithmetic,
  /// The result was cut instead of rounded, or passed through a narrower dtype.
  kTruncatedOutput,
  kPermutedRows,
  kPermutedColumns,
  /// Of a factor or of the output.
  kWrongStride,
  kMisreadBias,
  /// The rest are attention's. A mask or a window is off by a few keys.
  kShiftedMask,
  /// It starts at the top left instead of the bottom right, or the reverse.
  kMisalignedMask,
  kWrongScale,
  kWrongHeadGrouping,
};

/// A coarse picture of the output's matrices, with all batches laid over each other.
struct ErrorMap {
  static constexpr std::size_t kMaxRows = 16;
  static constexpr std::size_t kMaxColumns = 64;

  std::size_t rows = 0;
  std::size_t columns = 0;
  /// The elements that one cell covers.
  std::int64_t cell_rows = 1;
  std::int64_t cell_columns = 1;
  /// '.' if none of them is wrong, '+' if some are, '#' if at least half are.
  std::array<std::array<char, kMaxColumns>, kMaxRows> cells = {};
};

struct [[nodiscard]] Diagnosis {
  /// If this is not ok, nothing else is set.
  Status status = {};
  Place place = Place::kUnknown;
  Cause cause = Cause::kUnknown;

  Shape shape = {};
  /// Beyond the first few of them, elements are judged against an estimated allowance.
  std::int64_t wrong_elements = 0;
  /// Those of them that are zero, and that are NaN.
  std::int64_t zero_elements = 0;
  std::int64_t nan_elements = 0;
  /// The corners of the smallest box around them, inclusive.
  Shape first = {};
  Shape last = {};
  ErrorMap map = {};

  /// For kBitFlip: the bit, where 0 is the lowest.
  int bit = 0;
  /// For kDroppedKTail: how many of the K terms were summed, and K.
  std::int64_t summed_terms = 0;
  std::int64_t terms = 0;
  /// For kUniformScale: the factor on the product, or on the product and the bias. For
  /// kWrongScale: the scale that the kernel used.
  double scale = 1;
  /// For kArithmetic: what `parse_arithmetic` reads to allow the shortcut, or nothing if no preset
  /// does. The text has static storage.
  std::string_view preset = {};
  /// The cause in words, with its particulars, up to a null. It is empty if the cause is unknown.
  std::array<char, 192> explanation = {};
};

inline namespace MATCHECK_MODE {

/// Looks for the cause of a failed product or attention, by replaying mistakes. It names none
/// unless the evidence is strong.
///
/// `report` comes from `verify(operation, output)`, whose tensors must still be intact. It
/// recomputes every element, so it costs up to twice as much as Depth::kExhaustive, or more for a
/// tiny output or errors that are barely too large. A report that did not fail gives an empty
/// diagnosis at no cost.
MATCHECK_API Diagnosis diagnose(const Report& report, const Operation& operation,
                                const TensorView& output, Context& context) noexcept;
MATCHECK_API Diagnosis diagnose(const Report& report, const Operation& operation,
                                const TensorView& output) noexcept;
MATCHECK_API Diagnosis diagnose(const Report& report, const Operation& operation,
                                const QuantizedView& output, Context& context) noexcept;
MATCHECK_API Diagnosis diagnose(const Report& report, const Operation& operation,
                                const QuantizedView& output) noexcept;

/// The cause, if one is known, as a first line that starts with "cause: ". Then the count, the
/// place and the map, with no final newline.
[[nodiscard]] MATCHECK_API std::string to_string(const Diagnosis& diagnosis);

}  // namespace MATCHECK_MODE
}  // namespace matcheck

#ifndef MATCHECK_COMPILED
#include "matcheck/verify/diagnosis-inl.h"
#endif
