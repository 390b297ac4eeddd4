#pragma once

// The library's plain structs as JSON, both ways. Nothing here throws on any input.

#include <array>
#include <cstdint>
#include <limits>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>

#include "matcheck/core/detail/text.h"
#include "matcheck/runtime/detail/names.h"

namespace matcheck::detail::evidence {

using Json = nlohmann::ordered_json;

/// Pure ASCII, and so safe to print. Bytes that are not UTF-8 become U+FFFD.
inline std::string text_of(const Json& json) {
  return json.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
}

/// What is not JSON gives a value that has no members.
inline Json parse_json(std::string_view text) {
  return Json::parse(text.begin(), text.end(), nullptr, /*allow_exceptions=*/false);
}

/// Null if there is none.
inline const Json& member(const Json& object, const std::string& key) {
  static const Json none;
  const auto found = object.find(key);
  return found == object.end() ? none : *found;
}

// Each of these calls `visit(key, field)` for the fields that the JSON has.

void fields(Arithmetic& x, const auto& visit) {
  visit("input_bits", x.input_bits);
  visit("accumulator", x.accumulator);
  visit("accumulator_bits", x.accumulator_bits);
  visit("truncates", x.truncates);
  visit("reduced_partials", x.reduced_partials);
  visit("flush_to_zero", x.flush_to_zero);
  visit("offset_bits", x.offset_bits);
  visit("accumulator_run", x.accumulator_run);
  visit("casts_to_f16", x.casts_to_f16);
  visit("rounds_scores", x.rounds_scores);
  visit("rounds_taps", x.rounds_taps);
  visit("uses_winograd", x.uses_winograd);
}

void fields(VerifyOptions& x, const auto& visit) {
  visit("arithmetic", x.arithmetic);
  visit("bound", x.bound);
  visit("depth", x.depth);
  visit("groups", x.groups);
  visit("seed", x.seed);
  visit("probe", x.probe);
  visit("max_findings", x.max_findings);
  visit("max_recomputed_elements", x.max_recomputed_elements);
  visit("row_share", x.row_share);
}

void fields(PrepareOptions& x, const auto& visit) {
  visit("groups", x.groups);
  visit("seed", x.seed);
  visit("probe", x.probe);
}

void fields(Scalars& x, const auto& visit) {
  visit("alpha", x.alpha);
  visit("beta", x.beta);
}

void fields(AttentionOptions& x, const auto& visit) {
  visit("is_causal", x.is_causal);
  visit("causal_align", x.causal_align);
  visit("scale", x.scale);
  visit("window", x.window);
  visit("softcap", x.softcap);
}

void fields(ConvolutionOptions& x, const auto& visit) {
  visit("stride", x.stride);
  visit("padding", x.padding);
  visit("dilation", x.dilation);
  visit("groups", x.groups);
  visit("transposed", x.transposed);
  visit("output_padding", x.output_padding);
}

void fields(BlockFormat& x, const auto& visit) {
  visit("block_elements", x.block_elements);
  visit("has_offsets", x.has_offsets);
  visit("sums_blocks_exactly", x.sums_blocks_exactly);
}

void fields(Transfers& x, const auto& visit) {
  visit("bytes_to_host", x.bytes_to_host);
  visit("download_reason", x.download_reason);
}

void fields(Finding& x, const auto& visit) {
  visit("kind", x.kind);
  visit("index", x.index);
  visit("got", x.got);
  visit("expected", x.expected);
  visit("allowed", x.allowed);
}

void fields(Report& x, const auto& visit) {
  visit("transfers", x.transfers);
  visit("operation", x.operation);
  visit("shape", x.shape);
  visit("findings", x.findings);
  visit("finding_count", x.finding_count);
  visit("stopped_early", x.stopped_early);
  visit("doubt", x.doubt == Doubt::kNone ? std::nullopt : std::optional(x.doubt));
  visit("doubt_index", x.doubt_index);
  visit("detectable_error", x.detectable_error);
  visit("output_rms", x.output_rms);
  visit("margin", x.margin);
  visit("arithmetic", x.arithmetic);
  visit("bound", x.bound);
  visit("seed", x.seed);
  visit("groups", x.groups);
  visit("backend", x.backend);
  visit("suspect_rows", x.suspect_rows);
  visit("recomputed_elements", x.recomputed_elements);
  visit("checked_share", x.checked_share);
}

using Window = std::pair<std::int64_t, std::int64_t>;

/// JSON has no NaN or infinity, so they become "nan", "inf" and "-inf".
template <class T>
Json json_of(T value) {
  if constexpr (std::is_enum_v<T>) {
    const auto index = static_cast<std::size_t>(value);
    return index < kNames<T>.size() ? kNames<T>[index] : "unknown";
  } else if constexpr (std::is_same_v<T, double>) {
    return is_finite(value) ? Json(value) : Json(fmt::format("{}", NumberText{value}));
  } else if constexpr (std::is_integral_v<T> || std::is_same_v<T, std::string_view>) {
    return value;
  } else if constexpr (std::is_same_v<T, Window>) {
    return json_of(Shape{value.first, value.second});
  } else if constexpr (requires { value.has_value(); }) {
    return value ? json_of(*value) : Json();
  } else if constexpr (requires { value.begin(); }) {
    Json list = Json::array();
    for (const auto& item : value) list.push_back(json_of(item));
    return list;
  } else {
    Json object = Json::object();
    fields(value, [&](const char* key, const auto& field) { object[key] = json_of(field); });
    return object;
  }
}

inline Json json_of_report(const Report& report) {
  Json json = {{"verdict", name_of(report.verdict)}, {"text", to_string(report)}};
  if (report.verdict != Verdict::kError) json.update(json_of(report));
  return json;
}

template <class T>
bool assign_scalar(const Json& json, T& value) {
  if constexpr (std::is_enum_v<T>) {
    if (!json.is_string()) return false;
    const auto* const name =
        std::find(kNames<T>.begin(), kNames<T>.end(), json.get_ref<const std::string&>());
    if (name == kNames<T>.end()) return false;
    value = static_cast<T>(name - kNames<T>.begin());
  } else if constexpr (std::is_same_v<T, bool>) {
    if (!json.is_boolean()) return false;
    value = json.get<bool>();
  } else if constexpr (std::is_integral_v<T>) {
    if (!(json.is_number_unsigned()
              ? std::in_range<T>(json.get<std::uint64_t>())
              : json.is_number_integer() && std::in_range<T>(json.get<std::int64_t>()))) {
      return false;
    }
    value = json.get<T>();
  } else if constexpr (std::is_same_v<T, double>) {
    if (!json.is_number() && json != "nan" && json != "inf" && json != "-inf") return false;
    value = json.is_number() ? json.get<double>()
                             : std::strtod(json.get_ref<const std::string&>().c_str(), nullptr);
  } else {
    if (!json.is_string()) return false;
    value = json.get<std::string>();
  }
  return true;
}

/// Returns whether the JSON has the form that json_of gives. Null and absent members keep their
/// defaults, so that old files outlive new fields.
template <class T>
bool assign(const Json& json, T& value) {
  if (json.is_null()) return true;
  if constexpr (std::is_scalar_v<T> || std::is_same_v<T, std::string>) {
    return assign_scalar(json, value);
  } else if constexpr (std::is_same_v<T, Window>) {
    Shape pair;
    if (!assign(json, pair) || pair.rank() != 2) return false;
    value = {pair[0], pair[1]};
  } else if constexpr (requires { value.has_value(); }) {
    return assign(json, value.emplace(typename T::value_type()));
  } else if constexpr (requires { value.begin(); }) {
    if (!json.is_array() || (std::is_same_v<T, Shape> && json.size() > kMaxRank)) return false;
    value = T();
    for (const Json& item : json) {
      std::remove_cvref_t<decltype(*value.begin())> parsed = {};
      if (!assign(item, parsed)) return false;
      value.push_back(parsed);
    }
  } else {
    bool fits = json.is_object();
    fields(value,
           [&](const char* key, auto& field) { fits = fits && assign(member(json, key), field); });
    return fits;
  }
  return true;
}

}  // namespace matcheck::detail::evidence
