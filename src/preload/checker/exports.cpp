// The checker's entry points: one for the hooks, and two for `matcheck run`.

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <string>

#include "matcheck/runtime/detail/prometheus.h"
#include "preload/checker/checks.h"
#include "preload/checker/records.h"

namespace matcheck::preload {
namespace {

struct Run {
  std::string folder;
  const Records* records = nullptr;
  std::string text;
};

Run& the_run() {
  static Run run;
  return run;
}

std::string checker_problem(const Run& run) {
  std::string problem;
  std::getline(std::ifstream(run.folder + "/" + kProblemFile), problem);
  return problem.empty() ? problem : "a process could not load the checker: " + problem;
}

std::string why_nothing_was_checked(const Run& run, const MonitorTotals& totals) {
  if (totals.checked > 0) return {};
  if (totals.errors > 0 || totals.unchecked_multiply_adds > 0) return "no call could be checked";
  if (totals.skipped > 0) return "every call was skipped by the rate";
  if (!std::filesystem::exists(run.folder + "/" + kLoadedFile)) {
    return "the program did not load the preload library: it is statically linked, setuid, or for "
           "another architecture";
  }
  return "the program called no gemm or gemv of a shared BLAS, and ran no model through a shared "
         "ggml; a statically linked one cannot be seen, nor a child with a cleared environment";
}

std::string summary_of(const Run& run, const std::vector<LayerCounters>& layers,
                       const MonitorTotals& totals) {
  const auto counts = [](const auto& x) {
    return nlohmann::ordered_json{{"checked", x.checked},
                                  {"failed", x.failed},
                                  {"inconclusive", x.inconclusive},
                                  {"skipped", x.skipped},
                                  {"errors", x.errors},
                                  {"multiply_adds", x.multiply_adds},
                                  {"unchecked_multiply_adds", x.unchecked_multiply_adds}};
  };
  nlohmann::ordered_json summary = counts(totals);
  const std::string problem = checker_problem(run);
  summary["coverage"] = totals.coverage;
  summary["seconds"] = totals.seconds;
  summary["reason"] = problem.empty() ? why_nothing_was_checked(run, totals) : problem;
  summary["failures"] = run.records->failures();
  summary["layers"] = nlohmann::ordered_json::array();
  for (const LayerCounters& layer : layers) {
    nlohmann::ordered_json& entry = summary["layers"].emplace_back();
    entry["name"] = layer.name;
    entry.update(counts(layer));
    entry.update({{"checked_share", layer.checked_share},
                  {"worst_margin", layer.worst_margin},
                  {"last_error", layer.last_error},
                  {"unchecked_reason", layer.unchecked_reason},
                  {"inconclusive_reason", layer.inconclusive_reason}});
  }
  return summary.dump(-1, ' ', /*ensure_ascii=*/true, nlohmann::json::error_handler_t::replace);
}

}  // namespace

#define MATCHECK_ENTRY extern "C" [[gnu::visibility("default")]]

MATCHECK_ENTRY const Checker* matcheck_checker() noexcept {
  static constexpr Checker kChecker = {before_blas,    after_blas,     opened_gguf, freed_gguf,
                                       marked_weights, freed_buffer,   watch,       before_graph,
                                       after_graph,    freed_scheduler};
  return &kChecker;
}

/// Each text lasts until the next call. This one is null, or says what went wrong.
MATCHECK_ENTRY const char* matcheck_start_records(const char* folder) {
  Run& run = the_run();
  run.folder = folder;
  run.records = Records::open(run.folder, /*creates=*/true);
  if (run.records != nullptr) return nullptr;
  run.text = std::string(std::strerror(errno)) + ": cannot keep counters in " + run.folder;
  return run.text.c_str();
}

/// Requires that they were started.
MATCHECK_ENTRY const char* matcheck_read_records(bool as_metrics) {
  Run& run = the_run();
  const std::vector<LayerCounters> layers = run.records->layers();
  const MonitorTotals totals = run.records->totals(layers);
  run.text = as_metrics ? detail::prometheus_text(layers, totals) : summary_of(run, layers, totals);
  return run.text.c_str();
}

}  // namespace matcheck::preload
