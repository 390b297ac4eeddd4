#pragma once

// What a check has proved about single elements, which a diagnosis need not prove again.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "matcheck/core/config.h"
#include "matcheck/core/detail/strict_math.h"
#include "matcheck/verify/report.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// In the output's row-major order.
inline std::int64_t position_of(const Finding& finding, const Shape& shape) noexcept {
  std::int64_t position = 0;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    position =
        position * shape[axis] + std::clamp<std::int64_t>(finding.index[axis], 0, shape[axis] - 1);
  }
  return position;
}

class ReportedElements {
 public:
  explicit ReportedElements(const Report& report) noexcept {
    for (const Finding& finding : report.findings) {
      if (finding.kind != FindingKind::kElement) continue;
      listed_[count_++] = {position_of(finding, report.shape), &finding};
      last_ = std::max(last_, listed_[count_ - 1].position);
    }
    has_unlisted_ = report.finding_count > count();
    is_complete_ = count() == report.finding_count && !report.stopped_early &&
                   report.doubt == Doubt::kNone &&
                   report.recomputed_elements == element_count(report.shape);
  }

  [[nodiscard]] std::int64_t count() const noexcept { return static_cast<std::int64_t>(count_); }
  /// Every other element was recomputed, and is right.
  [[nodiscard]] bool is_complete() const noexcept { return is_complete_; }
  [[nodiscard]] bool has_unlisted() const noexcept { return has_unlisted_; }
  /// False where the report can tell nothing.
  [[nodiscard]] bool knows_of(std::int64_t position) const noexcept {
    return is_complete_ || position <= last_;
  }

  /// Null unless the element was found wrong, and still holds `got`.
  [[nodiscard]] const Finding* find(std::int64_t position, double got) const noexcept {
    for (std::size_t index = 0; index < count_; ++index) {
      const Listed& listed = listed_[index];
      if (listed.position == position && is_same(listed.finding->got, got)) return listed.finding;
    }
    return nullptr;
  }

 private:
  struct Listed {
    std::int64_t position;
    const Finding* finding;
  };

  std::array<Listed, Findings::kCapacity> listed_ = {};
  std::size_t count_ = 0;
  std::int64_t last_ = -1;
  bool has_unlisted_;
  bool is_complete_;
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
