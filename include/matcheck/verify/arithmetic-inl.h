#pragma once

#include <algorithm>
#include <iterator>
#include <string_view>

#include "matcheck/core/detail/text.h"
#include "matcheck/verify/arithmetic.h"

namespace matcheck::inline MATCHECK_MODE {

MATCHECK_API Result<Arithmetic> parse_arithmetic(std::string_view text) noexcept {
  using detail::kLongestEcho;
  using detail::kPresets;
  Arithmetic total;
  for (std::size_t start = 0; start <= text.size();) {
    const std::size_t end = std::min(text.find('+', start), text.size());
    std::string_view name = text.substr(start, end - start);
    while (name.starts_with(' ')) name.remove_prefix(1);
    while (name.ends_with(' ')) name.remove_suffix(1);
    const auto* const preset = std::find_if(kPresets.begin(), kPresets.end(),
                                            [&](const auto& known) { return known.first == name; });
    if (preset == kPresets.end()) {
      fmt::memory_buffer names;
      for (const auto& known : kPresets)
        fmt::format_to(std::back_inserter(names), "{}, ", known.first);
      return detail::invalid(
          "parse_arithmetic", "unknown preset {:?}; expected some of these, joined by +: {}",
          name.substr(0, kLongestEcho), std::string_view(names.data(), names.size() - 2));
    }
    total = total + preset->second;
    start = end + 1;
  }
  return total;
}

}  // namespace matcheck::inline MATCHECK_MODE
