#pragma once

// A seeded study of matcheck, the torch_npu rule and V-ABFT on the same data. Its counts depend on
// the machine only through its kernels' rounding.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>
#include <cstdint>
#include <cstdio>
#include <string>
#include <string_view>
#include <vector>

#include "matcheck/matcheck.h"
#include "rivals/eigen_rules.h"
#include "support/kernels.h"

namespace matcheck::test {

struct StudyPlan {
  /// About a thousandth of the work, to see that the study runs.
  bool is_quick;
  /// Receives each row of each table as a line of JSON.
  std::FILE* records;
};

inline constexpr std::array kNarrowDTypes = {DType::kF32, DType::kBF16, DType::kF16};

inline double percent(std::int64_t count, std::int64_t total) {
  return 100 * static_cast<double>(count) / static_cast<double>(total);
}

/// Prints itself as Markdown. Its texts are the study's own, and need no escaping.
class Table {
 public:
  Table(const StudyPlan& plan, std::string_view key, std::string_view title,
        std::vector<std::string_view> columns)
      : records_(plan.records), key_(key), columns_(std::move(columns)) {
    fmt::print("\n{}\n\n| {} |\n|{}|\n", title, fmt::join(columns_, " | "),
               fmt::join(std::vector<std::string_view>(columns_.size(), "---"), "|"));
  }

  template <class... Cells>
  void add(const Cells&... cells) const {
    const std::vector<std::string> texts = {text_of(cells)...};
    fmt::print("| {} |\n", fmt::join(texts, " | "));
    fmt::print(records_, R"({{"table": "{}")", key_);
    for (std::size_t index = 0; index < texts.size(); ++index) {
      fmt::print(records_, R"(, "{}": "{}")", columns_[index], texts[index]);
    }
    fmt::print(records_, "}}\n");
  }

 private:
  static std::string text_of(double value) { return fmt::format("{:.3g}", value); }
  static std::string text_of(const auto& value) { return fmt::format("{}", value); }

  std::FILE* records_;
  std::string_view key_;
  std::vector<std::string_view> columns_;
};

/// The rows that the torch_npu rule would run again. Counting those as caught favours the rule,
/// which then clears every fault that repeats.
inline std::int64_t torch_npu_flags(const TensorView& a, const TensorView& b, const TensorView& c) {
  return torch_npu_checksum(a, b, c, [](const MutableView&) {}).flagged_rows;
}

/// These three return whether matcheck kept its promise.
bool study_alarms(const StudyPlan& plan);
bool study_exhaustive_alarms(const StudyPlan& plan);
bool study_stated_limits(const StudyPlan& plan);
void study_error_sizes(const StudyPlan& plan);
void study_bit_flips(const StudyPlan& plan);
void study_fault_kinds(const StudyPlan& plan);
void study_promises(const StudyPlan& plan);
void study_column_swaps(const StudyPlan& plan);
void study_tf32_reach(const StudyPlan& plan);
void study_rounded_inputs(const StudyPlan& plan);
void study_causes(const StudyPlan& plan);
/// The only part that is timed. It runs only if it is asked for.
void study_diagnosis_cost(const StudyPlan& plan);

}  // namespace matcheck::test
