#include <cblas.h>

#include <algorithm>
#include <array>
#include <span>
#include <string_view>

#include "study.h"

int main(int argc, char** argv) {
  namespace study = matcheck::test;
  constexpr std::array<std::string_view, 5> kParts = {"detection", "alarms", "rounded_inputs",
                                                      "causes", "diagnosis_cost"};
  const std::span<char*> options(argv + std::min(argc, 2), argv + argc);
  const auto has = [&](std::string_view option) {
    return std::find(options.begin(), options.end(), option) != options.end();
  };
  const bool is_quick = has("--quick");
  const auto chosen = std::count_if(kParts.begin(), kParts.end(), has);
  const bool is_valid = argc >= 2 && chosen + (is_quick ? 1 : 0) == std::ssize(options);
  std::FILE* const records = is_valid ? std::fopen(argv[1], "w") : nullptr;
  if (records == nullptr) {
    fmt::print(stderr, "usage: matcheck_study WRITABLE.jsonl [--quick] [{}]\n",
               fmt::join(kParts, "] ["));
    return 2;
  }
  const auto runs = [&](std::string_view part) { return chosen == 0 || has(part); };
  std::setvbuf(stdout, nullptr, _IOLBF, BUFSIZ);  // It runs for minutes, often into a log.
  openblas_set_num_threads(1);
  const study::StudyPlan plan = {is_quick, records};
  bool keeps_promises = true;
  if (runs("detection")) {
    keeps_promises = study_stated_limits(plan);
    study_error_sizes(plan);
    study_bit_flips(plan);
    study_fault_kinds(plan);
    if (!is_quick) study_promises(plan);
    study_column_swaps(plan);
    study_tf32_reach(plan);
  }
  if (runs("rounded_inputs")) {
    study_rounded_inputs(plan);
    keeps_promises = study_exhaustive_alarms(plan) && keeps_promises;
  }
  if (runs("causes")) study_causes(plan);
  if (has("diagnosis_cost")) study_diagnosis_cost(plan);
  if (runs("alarms")) keeps_promises = study_alarms(plan) && keeps_promises;
  return std::fclose(records) == 0 && keeps_promises ? 0 : 1;
}
