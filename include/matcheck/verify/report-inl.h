#pragma once

#include <cmath>
#include <cstdint>
#include <string>

#include "matcheck/core/detail/strict_math.h"
#include "matcheck/core/detail/text.h"
#include "matcheck/verify/report.h"

namespace matcheck::detail::inline MATCHECK_MODE {

inline std::string describe_values(const Finding& finding) {
  const double error = std::abs(finding.got - finding.expected);
  // Nine digits tell any two floats apart; doubles may need all that they have.
  const bool is_close = is_within(error, 1e-7 * std::abs(finding.expected));
  const int digits = is_close ? 17 : 9;
  return fmt::format("got {}, expected {}, off by {}, allowed {}", NumberText{finding.got, digits},
                     NumberText{finding.expected, digits}, NumberText{error, 3},
                     NumberText{finding.allowed, 3});
}

inline std::string describe_finding(const Finding& finding, int groups) {
  const ShapeText index = {finding.index};
  if (finding.kind == FindingKind::kElement) {
    return fmt::format("element {}: {}", index, describe_values(finding));
  }
  if (finding.kind == FindingKind::kRoundedInputs) {
    return fmt::format(
        "the errors are those of inputs rounded to fewer bits, as by TF32; at element {}: got {}, "
        "expected {}",
        index, NumberText{finding.got, 9}, NumberText{finding.expected, 9});
  }
  const bool is_output = finding.kind == FindingKind::kChecksum;
  return fmt::format("{} {} and on in steps of {} along n: {}",
                     is_output ? "checksum of elements" : "weights changed since preparation, at",
                     index, groups, describe_values(finding));
}

inline std::string describe_doubt(const Report& report) {
  const ShapeText index = {report.doubt_index};
  switch (report.doubt) {
    case Doubt::kNonFiniteInput:
      return fmt::format("an input to element {} is NaN or infinite", index);
    case Doubt::kPossibleOverflow:
      return fmt::format("a correct kernel could have overflowed at {}", index);
    case Doubt::kUnconfirmedSuspect:
      if (report.operation == OperationKind::kAttention)
        return fmt::format("max_recomputed_elements ran out at {}", index);
      if (report.suspect_rows == 0) {
        return "the checksums are clear, but an exhaustive check needs max_recomputed_elements for "
               "every element";
      }
      return fmt::format(
          "the checksums cannot clear the row at {}, and it could not be recomputed; verify with "
          "the operands present and max_recomputed_elements high enough",
          index);
    case Doubt::kCoarseAccumulator:
      return "the declared arithmetic allows errors of half an element's size at this K";
    case Doubt::kFullRing:
      return "the device could not keep all suspect rows; poll more often, or raise ring_rows";
    case Doubt::kNone:
      break;
  }
  return "no doubt";
}

inline std::string describe_failure(const Report& report) {
  std::string text = fmt::format("{}{} finding{}", report.stopped_early ? "stopped after " : "",
                                 report.finding_count, report.finding_count == 1 ? "" : "s");
  for (const Finding& finding : report.findings) {
    text += "\n  " + describe_finding(finding, report.groups);
  }
  const std::int64_t unlisted =
      report.finding_count - static_cast<std::int64_t>(report.findings.size());
  if (unlisted > 0) text += fmt::format("\n  and {} more", unlisted);
  if (report.doubt != Doubt::kNone) text += "\n  also: " + describe_doubt(report);
  return text;
}

inline std::string describe_pass(const Report& report) {
  if (is_empty(report.shape)) return "the output is empty";
  const std::string share =
      report.output_rms > 0
          ? fmt::format(" ({} x rms)", NumberText{report.detectable_error / report.output_rms, 2})
          : "";
  return fmt::format("an error of {}{} in one element would have been caught; margin {}%",
                     NumberText{report.detectable_error, 2}, share,
                     std::lround(100 * report.margin));
}

}  // namespace matcheck::detail::inline MATCHECK_MODE

namespace matcheck::inline MATCHECK_MODE {

MATCHECK_API std::string to_string(const Report& report) {
  if (report.verdict == Verdict::kError) return detail::describe_error(report.status);
  const std::string body = report.verdict == Verdict::kPass   ? detail::describe_pass(report)
                           : report.verdict == Verdict::kFail ? detail::describe_failure(report)
                                                              : detail::describe_doubt(report);
  const std::string share =
      report.checked_share < 1
          ? fmt::format(", {}% of its rows", detail::NumberText{100 * report.checked_share, 3})
          : "";
  return fmt::format("{}: {} {}{}: {}\n  seed {}, groups {}, suspect rows {}, backend {}{}",
                     name_of(report.verdict), name_of(report.operation),
                     detail::ShapeText{report.shape}, share, body, report.seed, report.groups,
                     report.suspect_rows, report.backend,
                     detail::describe_transfers(report.transfers));
}

}  // namespace matcheck::inline MATCHECK_MODE
