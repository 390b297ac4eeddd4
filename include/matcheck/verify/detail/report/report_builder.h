#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>

#include "matcheck/core/config.h"
#include "matcheck/core/detail/strict_math.h"
#include "matcheck/verify/report.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// Whether more rows could add nothing. Changed weights would be found again with each.
inline bool has_ended(const Report& report) noexcept {
  return report.stopped_early ||
         (!report.findings.empty() &&
          report.findings[report.findings.size() - 1].kind == FindingKind::kOperandChanged);
}

/// Gathers the results of a check's tests into its report. Positions count the output's elements in
/// row-major order.
class ReportBuilder {
 public:
  /// For a copy of some of the output's rows, `first_position` is where they start.
  ReportBuilder(Report& report, std::int64_t max_findings, std::int64_t first_position = 0) noexcept
      : report_(report), max_findings_(max_findings), first_position_(first_position) {}

  [[nodiscard]] Report& report() noexcept { return report_; }
  [[nodiscard]] bool is_done() const noexcept { return report_.finding_count >= max_findings_; }
  [[nodiscard]] bool lists_next_finding() const noexcept {
    return report_.findings.size() < Findings::kCapacity;
  }
  [[nodiscard]] std::int64_t first_position() const noexcept { return first_position_; }
  [[nodiscard]] Shape index_of(std::int64_t position) const noexcept {
    return unravel(first_position_ + position, report_.shape);
  }

  /// `used_share` is the part of its allowance that the test needed.
  void add_pass(double used_share) noexcept {
    report_.margin = std::min(report_.margin, 1 - std::min(used_share, 1.0));
  }

  void add_detection_limit(double error) noexcept {
    report_.detectable_error =
        std::max(report_.detectable_error, is_finite(error) ? error : kLargest);
  }

  void add_finding(const Finding& finding) noexcept {
    if (is_done()) return;
    const double used_share = std::abs(finding.got - finding.expected) / finding.allowed;
    report_.margin = std::min(report_.margin, is_finite(used_share) ? 1 - used_share : -kLargest);
    report_.findings.push_back(finding);
    ++report_.finding_count;
  }

  void add_doubt(Doubt doubt, std::int64_t position) noexcept {
    if (report_.doubt != Doubt::kNone) return;
    report_.doubt = doubt;
    report_.doubt_index = index_of(position);
  }

  /// Counts `count` elements of the output whose root mean square is `rms`.
  void add_output(double rms, double count = 1) noexcept {
    output_.add(count == 1 ? rms : rms * std::sqrt(count));
    output_count_ += count;
  }

  /// One wrong element outranks any number of doubts.
  void conclude() noexcept {
    report_.output_rms = output_.rms(std::max(output_count_, 1.0));
    report_.stopped_early = is_done();
    report_.verdict = report_.finding_count > 0       ? Verdict::kFail
                      : report_.doubt != Doubt::kNone ? Verdict::kInconclusive
                                                      : Verdict::kPass;
  }

 private:
  static constexpr double kLargest = std::numeric_limits<double>::max();

  Report& report_;
  std::int64_t max_findings_;
  std::int64_t first_position_;
  RunningNorm output_;
  double output_count_ = 0;
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
