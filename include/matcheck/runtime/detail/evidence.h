#pragma once

// Saves failed calls, and checks them again. docs/evidence.md states the format. Only the compiled
// library has these, since they need a JSON library.

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "matcheck/args/detail/call.h"
#include "matcheck/runtime/monitor.h"

namespace matcheck::detail {

/// The call of a check that failed.
struct FailedCall {
  const Call& call;
  const TensorView& output;
  const VerifyOptions& options;
  /// If the tensors hold only some rows of the call that was made: which.
  std::span<const std::int64_t> rows = {};
};

/// What a Monitor has written so far.
struct EvidenceAccount {
  /// Absolute, since the program may change its directory.
  std::string directory;
  std::mutex mutex;
  std::int64_t files = 0;
  std::int64_t bytes = 0;
};

/// A file's contents.
struct Evidence {
  std::string layer;
  /// The text of the report that the Monitor gave.
  std::string recorded;
  std::vector<std::int64_t> rows;
  std::optional<Operation> operation;
  TensorView output;
  VerifyOptions options;
  /// Holds the tensors.
  std::vector<SharedBlock> memory;
};

inline namespace MATCHECK_MODE {

#ifdef MATCHECK_COMPILED
Status open_evidence_directory(const std::string& directory, EvidenceAccount& account);
/// Returns the file's path.
Result<std::string> write_evidence(const Inspection& inspection, const FailedCall& failed,
                                   const MonitorOptions& limits, EvidenceAccount& account,
                                   const Context& context);

Result<Evidence> read_evidence(const std::string& path, Context& context);
/// Requires what read_evidence returned.
Report replay(const Evidence& evidence, Context& context);
#else
inline Status open_evidence_directory(const std::string& /*directory*/,
                                      EvidenceAccount& /*account*/) noexcept {
  return failure(StatusCode::kUnsupported, "Monitor",
                 "evidence_directory is set in a header-only build; expected the compiled library");
}
#endif

/// Tells the inspection where its evidence is, or why there is none.
inline void save_evidence([[maybe_unused]] Inspection& inspection,
                          [[maybe_unused]] const FailedCall& failed,
                          [[maybe_unused]] const MonitorOptions& limits,
                          [[maybe_unused]] EvidenceAccount& account,
                          [[maybe_unused]] const Context& context) {
#ifdef MATCHECK_COMPILED
  if (account.directory.empty()) return;
  const Result<std::string> path = write_evidence(inspection, failed, limits, account, context);
  inspection.evidence = *path;
  inspection.evidence_error = path.status().message();
#endif
}

}  // namespace MATCHECK_MODE
}  // namespace matcheck::detail
