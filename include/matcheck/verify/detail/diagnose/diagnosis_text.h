#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "matcheck/core/config.h"
#include "matcheck/core/detail/text.h"
#include "matcheck/verify/diagnosis.h"

namespace matcheck::detail::inline MATCHECK_MODE {

inline std::string_view describe_place(Place place) noexcept {
  switch (place) {
    case Place::kSingleElement:
      return "a single element";
    case Place::kTile:
      return "a tile";
    case Place::kTrailingRows:
      return "the trailing rows";
    case Place::kTrailingColumns:
      return "the trailing columns";
    case Place::kOneBatch:
      return "one batch";
    case Place::kUnknown:
      break;
  }
  return "";
}

inline std::string describe_cause(const Diagnosis& diagnosis) {
  switch (diagnosis.cause) {
    case Cause::kBitFlip:
      return fmt::format("a bit flip, in bit {}", diagnosis.bit);
    case Cause::kDroppedKTail:
      return fmt::format("a dropped K tail: only the first {} of {} terms were summed",
                         diagnosis.summed_terms, diagnosis.terms);
    case Cause::kMissingBias:
      return "a missing bias";
    case Cause::kDoubledBias:
      return "a doubled bias";
    case Cause::kTransposedA:
      return "a transposed operand: the left one";
    case Cause::kTransposedB:
      return "a transposed operand: the right one";
    case Cause::kUniformScale:
      return fmt::format("a uniform scale of {}", NumberText{diagnosis.scale, 5});
    case Cause::kArithmetic:
      return fmt::format("consistent with {}; declare the arithmetic \"{}\" if that is intended",
                         diagnosis.preset == "tf32" ? "TF32" : diagnosis.preset, diagnosis.preset);
    case Cause::kUnknown:
      break;
  }
  return "";
}

inline std::string describe_diagnosis(const Diagnosis& diagnosis) {
  const std::int64_t wrong = diagnosis.wrong_elements;
  if (wrong == 0) return "no element is known to disagree with the operands as they are now";
  std::string text =
      fmt::format("{} of {} elements wrong, from {} to {}", wrong, element_count(diagnosis.shape),
                  ShapeText{diagnosis.first}, ShapeText{diagnosis.last});
  if (diagnosis.zero_elements > 0) text += fmt::format("; {} zero", diagnosis.zero_elements);
  if (diagnosis.nan_elements > 0) text += fmt::format("; {} NaN", diagnosis.nan_elements);
  if (diagnosis.place != Place::kUnknown) {
    text += fmt::format("\n  place: {}", describe_place(diagnosis.place));
  }
  if (diagnosis.cause != Cause::kUnknown) text += "\n  cause: " + describe_cause(diagnosis);

  const ErrorMap& map = diagnosis.map;
  text += fmt::format("\n  map in cells of {} x {}: . right, + some wrong, # half or more",
                      map.cell_rows, map.cell_columns);
  for (std::size_t row = 0; row < map.rows; ++row) {
    text += fmt::format("\n  {:>6} {}", static_cast<std::int64_t>(row) * map.cell_rows,
                        std::string_view(map.cells[row].data(), map.columns));
  }
  return text;
}

}  // namespace matcheck::detail::inline MATCHECK_MODE
