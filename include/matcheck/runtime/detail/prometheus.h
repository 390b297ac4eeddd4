#pragma once

// A Monitor's counters in Prometheus's text format.

#include <string>
#include <string_view>
#include <vector>

#include "matcheck/runtime/detail/json.h"
#include "matcheck/runtime/monitor.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// A byte that is not UTF-8 becomes U+FFFD and its value, so that names stay apart.
inline std::string label_value(std::string_view text) {
  std::string value;
  while (!text.empty()) {
    const std::size_t length = character_bytes(text);
    if (length == 0) {
      value += fmt::format("\xef\xbf\xbd{:02x}", static_cast<unsigned char>(text[0]));
    } else if (text[0] == '\n') {
      value += "\\n";
    } else {
      if (text[0] == '"' || text[0] == '\\') value += '\\';
      value += text.substr(0, length);
    }
    text.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return value;
}

inline std::string prometheus_text(const std::vector<LayerCounters>& layers,
                                   const MonitorTotals& totals) {
  constexpr int kAllDigits = 17;
  std::string text;
  const auto head = [&](std::string_view name, std::string_view help) {
    text += fmt::format("# HELP matcheck_{0} {1}\n# TYPE matcheck_{0} {2}\n", name, help,
                        name.ends_with("_total") ? "counter" : "gauge");
  };
  const auto overall = [&](std::string_view name, std::string_view help, double value) {
    head(name, help);
    text += fmt::format("matcheck_{} {}\n", name, NumberText{value, kAllDigits});
  };
  const auto by_layer = [&](std::string_view name, std::string_view help, auto field) {
    head(name, help);
    for (const LayerCounters& layer : layers) {
      text += fmt::format("matcheck_{}{{layer=\"{}\"}} {}\n", name, label_value(layer.name),
                          NumberText{static_cast<double>(layer.*field), kAllDigits});
    }
  };
  overall("coverage_ratio", "The share of the multiply-adds that can be checked.", totals.coverage);
  overall("seconds_total", "Time spent checking and preparing.", totals.seconds);
  by_layer("checked_total", "Calls that passed, failed or were inconclusive.",
           &LayerCounters::checked);
  by_layer("skipped_total", "Calls that were not sampled.", &LayerCounters::skipped);
  by_layer("failed_total", "Calls whose output was wrong.", &LayerCounters::failed);
  by_layer("inconclusive_total", "Calls that could not be judged.", &LayerCounters::inconclusive);
  by_layer("errors_total", "Calls whose check could not run.", &LayerCounters::errors);
  by_layer("multiply_adds_total", "The work of all calls.", &LayerCounters::multiply_adds);
  // An estimate where calls are sampled, which may fall again.
  by_layer("unchecked_multiply_adds", "The work that cannot be checked.",
           &LayerCounters::unchecked_multiply_adds);
  by_layer("worst_margin_ratio", "The least share of an allowance that was left unused.",
           &LayerCounters::worst_margin);
  return text;
}

}  // namespace matcheck::detail::inline MATCHECK_MODE
