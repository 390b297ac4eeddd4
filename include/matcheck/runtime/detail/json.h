#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "matcheck/core/detail/text.h"
#include "matcheck/runtime/monitor.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// The length of the UTF-8 character that a text starts with, or 0 if it is malformed.
constexpr std::size_t character_bytes(std::string_view text) noexcept {
  const auto byte = [&](std::size_t index) { return static_cast<unsigned char>(text[index]); };
  const unsigned lead = byte(0);
  if (lead < 0x80) return 1;
  const std::size_t length = lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
  if (lead < 0xc2 || lead > 0xf4 || text.size() < length) return 0;
  // These limits rule out overlong forms, surrogates and values past U+10FFFF.
  unsigned lowest = lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80;
  unsigned highest = lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf;
  for (std::size_t index = 1; index < length; ++index) {
    if (byte(index) < std::exchange(lowest, 0x80) || byte(index) > std::exchange(highest, 0xbf))
      return 0;
  }
  return length;
}

/// A JSON string that is also safe to print to a terminal.
inline std::string json_string(std::string_view text) {
  std::string json = "\"";
  while (!text.empty()) {
    const std::size_t length = character_bytes(text);
    const auto last = static_cast<unsigned char>(text[length == 2 ? 1 : 0]);
    const bool is_control = last < 0x20 || last == 0x7f || (text[0] == '\xc2' && last < 0xa0);
    if (length == 0 || is_control) {
      json += fmt::format("\\u{:04x}", length == 0 ? 0xfffd : last);
    } else {
      if (last == '"' || last == '\\') json += '\\';
      json += text.substr(0, length);
    }
    text.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return json + '"';
}

inline std::string json_text(const std::vector<LayerCounters>& layers) {
  std::string json = R"({"layers": [)";
  std::string_view separator;
  for (const LayerCounters& layer : layers) {
    json += fmt::format(R"({}{{"name": {}, "checked": {}, "skipped": {}, "failed": {}, )"
                        R"("inconclusive": {}, "errors": {}, "last_error": {}, "worst_margin": {})",
                        std::exchange(separator, ", "), json_string(layer.name), layer.checked,
                        layer.skipped, layer.failed, layer.inconclusive, layer.errors,
                        json_string(layer.last_error), NumberText{layer.worst_margin});
    if (layer.checked_share < 1)
      json += fmt::format(R"(, "checked_share": {})", NumberText{layer.checked_share});
    if (layer.dropped_rows > 0) json += fmt::format(R"(, "dropped_rows": {})", layer.dropped_rows);
    json += "}";
  }
  return json + "]}";
}

}  // namespace matcheck::detail::inline MATCHECK_MODE
