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

inline std::string describe_errors(const Diagnosis& diagnosis) {
  std::string text = fmt::format("{} of {} elements wrong, from {} to {}", diagnosis.wrong_elements,
                                 element_count(diagnosis.shape), ShapeText{diagnosis.first},
                                 ShapeText{diagnosis.last});
  if (diagnosis.zero_elements > 0) text += fmt::format("; {} zero", diagnosis.zero_elements);
  if (diagnosis.nan_elements > 0) text += fmt::format("; {} NaN", diagnosis.nan_elements);
  if (diagnosis.place != Place::kUnknown) {
    text += fmt::format("\n  place: {}", describe_place(diagnosis.place));
  }

  const ErrorMap& map = diagnosis.map;
  text += fmt::format("\n  map in cells of {} x {}: . right, + some wrong, # half or more",
                      map.cell_rows, map.cell_columns);
  for (std::size_t row = 0; row < map.rows; ++row) {
    text += fmt::format("\n  {:>6} {}", static_cast<std::int64_t>(row) * map.cell_rows,
                        std::string_view(map.cells[row].data(), map.columns));
  }
  return text;
}

inline std::string describe_diagnosis(const Diagnosis& diagnosis) {
  const bool has_wrong = diagnosis.wrong_elements > 0;
  if (diagnosis.cause == Cause::kUnknown) {
    return has_wrong ? describe_errors(diagnosis)
                     : "no element is known to disagree with the operands as they are now";
  }
  return fmt::format("cause: {}\n  {}", diagnosis.explanation.data(),
                     has_wrong ? describe_errors(diagnosis)
                               : "each element is within its allowance; their pattern shows it");
}

}  // namespace matcheck::detail::inline MATCHECK_MODE
