#pragma once

// Turns the library's results into the C interface's.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstring>
#include <new>
#include <string>
#include <string_view>
#include <utility>

#include "c_api/handles.h"

namespace matcheck::detail {

/// The library's messages name calls and options as C++ spells them.
inline std::string in_terms_of_c(std::string_view text) {
  using Term = std::pair<std::string_view, std::string_view>;
  static constexpr std::array kTerms = {
      Term{"prepare_mm", "matcheck_prepare(MATCHECK_MM)"},
      Term{"prepare_linear", "matcheck_prepare(MATCHECK_LINEAR)"},
      Term{"prepare_convolution", "matcheck_prepare_convolution"},
      Term{"cuda_context", "matcheck_cuda_context"},
      Term{"opencl_context", "matcheck_opencl_context"},
      Term{"ascend_context", "matcheck_ascend_context"},
      Term{"Monitor:", "matcheck_monitor:"},
      Term{"successful add", "successful matcheck_monitor_add"},
      Term{"poll more", "call matcheck_monitor_poll more"},
      Term{"expect()", "matcheck_expect"},
      Term{"expect:", "matcheck_expect:"},
      Term{"parse_arithmetic:", "arithmetic:"},
      Term{"quantized()", "a matcheck_quantization"},
      Term{"Depth::kExhaustive", "the option exhaustive"},
      Term{"depth is kExhaustive", "exhaustive is set"},
      Term{"kScreen", "0"},
      Term{"verify with the operands present and max_recomputed_elements high enough",
           "call matcheck_verify with the operands present"}};
  std::string result;
  while (!text.empty()) {
    const bool is_in_name = result.ends_with('_');
    const auto* const term = std::find_if(kTerms.begin(), kTerms.end(), [&](const Term& each) {
      return !is_in_name && text.starts_with(each.first);
    });
    const Term step = term != kTerms.end() ? *term : Term{text.substr(0, 1), text.substr(0, 1)};
    result += step.second;
    text.remove_prefix(step.first.size());
  }
  return result;
}

/// Clears the report and enters the verdict. A report too small to hold one makes it an error.
inline matcheck_verdict answer(Verdict verdict, StatusCode code, std::string_view message,
                               matcheck_report* report) noexcept {
  if (report == nullptr) return static_cast<matcheck_verdict>(verdict);
  const std::size_t size = report->struct_size;
  // The first release's report ended there.
  if (size < offsetof(matcheck_report, bias_ulps)) return MATCHECK_ERROR;
  std::memset(report, 0, std::min(size, sizeof(matcheck_report)));
  report->struct_size = size;
  report->verdict = static_cast<std::int32_t>(verdict);
  report->status_code = static_cast<std::int32_t>(code);
  in_terms_of_c(message).copy(report->message, sizeof(report->message) - 1);
  return static_cast<matcheck_verdict>(verdict);
}

inline matcheck_verdict answer(const Status& status, matcheck_report* report) noexcept {
  return answer(status.ok() ? Verdict::kPass : Verdict::kError, status.code(), status.message(),
                report);
}

/// Calls `fill(*report)` if the check ran and there is a report.
template <class AnyReport, class Fill>
matcheck_verdict answer(const AnyReport& result, matcheck_report* report,
                        const Fill& fill) noexcept {
  if (!result.status.ok()) return answer(result.status, report);
  const bool needs_text = report != nullptr && !result.ok();
  const matcheck_verdict verdict =
      answer(result.verdict, StatusCode::kOk, needs_text ? to_string(result) : "", report);
  if (report != nullptr && verdict != MATCHECK_ERROR) fill(*report);
  return verdict;
}

inline matcheck_finding to_c(const Finding& finding) noexcept {
  matcheck_finding result = {static_cast<std::int32_t>(finding.kind),
                             finding.index.rank(),
                             {},
                             finding.got,
                             finding.expected,
                             finding.allowed};
  std::copy(finding.index.begin(), finding.index.end(), result.index);
  return result;
}

inline matcheck_verdict answer(const Report& result, matcheck_report* report) noexcept {
  return answer(result, report, [&](matcheck_report& filled) {
    filled.finding_count = result.finding_count;
    std::transform(result.findings.begin(), result.findings.end(), filled.findings, to_c);
    filled.detectable_error = result.detectable_error;
    filled.output_rms = result.output_rms;
    filled.margin = result.margin;
  });
}

/// Unless `arguments` is a failure, sets `*handle` to a new one that holds what `make()` gives.
/// On an error it is null.
template <class Handle, class Make>
matcheck_verdict answer_with(Handle** handle, const Status& arguments, matcheck_report* report,
                             const Make& make) noexcept {
  if (handle == nullptr) {
    return answer(
        {StatusCode::kInvalidArgument, "the place for the result is null; expected a pointer"},
        report);
  }
  *handle = nullptr;
  if (!arguments.ok()) return answer(arguments, report);
  auto made = make();
  if (answer(made.status(), report) != MATCHECK_PASS) return MATCHECK_ERROR;
  *handle = new (std::nothrow) Handle{*std::move(made)};
  if (*handle != nullptr) return MATCHECK_PASS;
  return answer({StatusCode::kOutOfMemory, "out of memory for the result"}, report);
}

}  // namespace matcheck::detail
