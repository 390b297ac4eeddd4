#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "matcheck/core/config.h"
#include "matcheck/core/detail/text.h"
#include "matcheck/verify/detail/confirm/rounding.h"
#include "matcheck/verify/diagnosis.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// A mistake that reproduces a failure. Its members are those of a Diagnosis.
struct Explanation {
  /// Nothing fits.
  Explanation() noexcept = default;
  template <class... Values>
  Explanation(Cause named, fmt::format_string<const Values&...> format,
              const Values&... values) noexcept
      : fits(true), cause(named) {
    append(format, values...);
  }

  explicit operator bool() const noexcept { return fits; }

  /// It does not allocate, and cuts what does not fit.
  template <class... Values>
  void append(fmt::format_string<const Values&...> format, const Values&... values) noexcept {
    const std::size_t size = std::string_view(text.data()).size();
    fmt::format_to_n(text.data() + size, text.size() - size - 1, format, values...);
  }

  void enter_in(Diagnosis& diagnosis) const noexcept {
    diagnosis.cause = cause;
    diagnosis.explanation = text;
    diagnosis.bit = bit;
    diagnosis.summed_terms = summed_terms;
    diagnosis.scale = scale;
    diagnosis.preset = preset;
  }

  bool fits = false;
  /// It may be unknown though something fits: several mistakes then do.
  Cause cause = Cause::kUnknown;
  decltype(Diagnosis::explanation) text = {};
  int bit = 0;
  std::int64_t summed_terms = 0;
  double scale = 1;
  std::string_view preset = {};
};

inline std::string_view describe_direction(Direction direction) noexcept {
  constexpr std::array<std::string_view, 4> kTexts = {
      "to nearest", "toward zero", "to nearest with ties away from zero", "toward -inf"};
  return kTexts[static_cast<std::size_t>(direction)];
}

/// An unrelated error fits one replay this well about once in 65,000 diagnoses.
inline constexpr double kConvincingBits = 16;

}  // namespace matcheck::detail::inline MATCHECK_MODE
