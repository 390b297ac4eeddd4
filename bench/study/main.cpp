#include <cblas.h>

#include <string_view>

#include "study.h"

int main(int argc, char** argv) {
  namespace study = matcheck::test;
  const bool is_quick = argc == 3 && std::string_view(argv[2]) == "--quick";
  std::FILE* const records = argc == 2 || is_quick ? std::fopen(argv[1], "w") : nullptr;
  if (records == nullptr) {
    std::fputs("usage: matcheck_study WRITABLE.jsonl [--quick]\n", stderr);
    return 2;
  }
  std::setvbuf(stdout, nullptr, _IOLBF, BUFSIZ);  // It runs for minutes, often into a log.
  openblas_set_num_threads(1);
  const study::StudyPlan plan = {is_quick, records};
  const bool is_truthful = study_stated_limits(plan);
  study_error_sizes(plan);
  study_bit_flips(plan);
  study_fault_kinds(plan);
  if (!is_quick) study_promises(plan);
  study_column_swaps(plan);
  study_tf32_reach(plan);
  const bool is_quiet = study_alarms(plan);
  return std::fclose(records) == 0 && is_truthful && is_quiet ? 0 : 1;
}
