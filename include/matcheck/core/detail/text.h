#pragma once

// A program that already uses fmt keeps its own choice of how to link it.
#if !defined(FMT_HEADER_ONLY) && !defined(FMT_VERSION)
#define FMT_HEADER_ONLY 1
#endif
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <string>
#include <string_view>
#include <utility>

#include "matcheck/core/detail/strict_math.h"
#include "matcheck/core/status.h"
#include "matcheck/core/tensor_view.h"
#include "matcheck/core/transfers.h"

namespace matcheck::detail {

/// Messages repeat this much of a caller's text, and leave room for what was expected.
inline constexpr std::size_t kLongestEcho = 32;

/// Formats as "[2, 3]". A wrapper, so that users remain free to give Shape a formatter.
struct ShapeText {
  Shape shape;
};

/// Every double goes into text through this. Under -ffast-math, fmt takes NaN and infinity for
/// finite numbers and then aborts.
struct NumberText {
  double value;
  int digits = 6;
};

/// A tensor and the parameter that it was passed as. Formats as "b f32[2, 3]".
struct Argument {
  std::string_view name;
  const TensorView& tensor;
};

struct FormatterWithoutOptions {
  static constexpr auto parse(fmt::format_parse_context& context) { return context.begin(); }
};

}  // namespace matcheck::detail

template <>
struct fmt::formatter<matcheck::detail::ShapeText> : matcheck::detail::FormatterWithoutOptions {
  template <class Context>
  auto format(const matcheck::detail::ShapeText& text, Context& context) const {
    typename Context::iterator out = fmt::format_to(context.out(), "[");
    std::string_view separator;
    for (const std::int64_t value : text.shape) {
      out = fmt::format_to(out, "{}{}", std::exchange(separator, ", "), value);
    }
    return fmt::format_to(out, "{}]", text.shape.rank() > matcheck::kMaxRank ? ", ..." : "");
  }
};

template <>
struct fmt::formatter<matcheck::detail::NumberText> : matcheck::detail::FormatterWithoutOptions {
  template <class Context>
  auto format(const matcheck::detail::NumberText& text, Context& context) const {
    using namespace matcheck::detail;
    if (is_finite(text.value))
      return fmt::format_to(context.out(), "{:.{}g}", text.value, text.digits);
    return fmt::format_to(context.out(), "{}",
                          is_nan(text.value)        ? "nan"
                          : is_negative(text.value) ? "-inf"
                                                    : "inf");
  }
};

template <>
struct fmt::formatter<matcheck::detail::Argument> : matcheck::detail::FormatterWithoutOptions {
  template <class Context>
  auto format(const matcheck::detail::Argument& argument, Context& context) const {
    return fmt::format_to(context.out(), "{} {}{}", argument.name, name_of(argument.tensor.dtype),
                          matcheck::detail::ShapeText{argument.tensor.shape});
  }
};

namespace matcheck::detail {

/// A failure whose message starts with the name of the call. It does not allocate.
template <class... Values>
[[gnu::cold, gnu::noinline]] Status failure(StatusCode code, std::string_view call,
                                            fmt::format_string<const Values&...> format,
                                            const Values&... values) noexcept {
  std::array<char, Status::kMaxMessageBytes> text = {};
  const auto head = fmt::format_to_n(text.data(), text.size(), "{}: ", call);
  const auto head_size = static_cast<std::size_t>(head.out - text.data());
  const auto body = fmt::format_to_n(head.out, text.size() - head_size, format, values...);
  return {code, {text.data(), static_cast<std::size_t>(body.out - text.data())}};
}

template <class... Values>
[[gnu::cold, gnu::noinline]] Status invalid(std::string_view call,
                                            fmt::format_string<const Values&...> format,
                                            const Values&... values) noexcept {
  return failure(StatusCode::kInvalidArgument, call, format, values...);
}

/// The status, with the name of the call before a failure's message.
inline Status in_call(std::string_view call, const Status& status) noexcept {
  return status.ok() ? status : failure(status.code(), call, "{}", status.message());
}

/// A line to add to a report, or nothing.
inline std::string describe_transfers(const Transfers& transfers) {
  if (transfers.download_reason.empty()) return "";
  return fmt::format("\n  downloaded {} bytes to the host, because of {}", transfers.bytes_to_host,
                     transfers.download_reason);
}

/// The text of a report whose verdict is kError.
inline std::string describe_error(const Status& status) {
  return fmt::format("error: {}", status.ok() ? "no check ran" : status.message());
}

}  // namespace matcheck::detail

/// Returns a failed Status to the caller.
#define MATCHECK_TRY(expression)                                                     \
  do {                                                                               \
    if (const ::matcheck::Status status_ = (expression); !status_.ok()) [[unlikely]] \
      return status_;                                                                \
  } while (false)
