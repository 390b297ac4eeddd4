// Evidence files and a Report's JSON. They share a file because the JSON library is slow to
// compile.

#include "matcheck/runtime/detail/evidence.h"

#include <filesystem>
#include <limits>
#include <mutex>
#include <string>

#include "reader.h"
#include "writer.h"

namespace matcheck::detail::inline MATCHECK_MODE {
namespace {

constexpr const char* kVersionKey = "matcheck_evidence";
constexpr const char* kVersion = "1";

/// Letters, digits and a few marks, whatever the layer is called.
std::string file_stem(std::string_view layer) {
  constexpr std::size_t kLongest = 100;
  std::string stem(layer.substr(0, kLongest));
  for (char& x : stem) {
    const bool is_plain = ('a' <= x && x <= 'z') || ('A' <= x && x <= 'Z') ||
                          ('0' <= x && x <= '9') || (x == '.' && &x != stem.data());
    if (!is_plain) x = '_';
  }
  return stem.empty() ? "layer" : stem;
}

}  // namespace

Status open_evidence_directory(const std::string& directory, EvidenceAccount& account) {
  namespace fs = std::filesystem;
  if (directory.find('\0') != std::string::npos)
    return invalid("Monitor", "evidence_directory has a null character; expected a path");
  std::error_code error;
  const fs::path path = fs::absolute(directory, error);
  // It is made only at the first failure, so what matters is the part that is there.
  fs::path present = path;
  while (present.has_relative_path() && !fs::exists(present, error))
    present = present.parent_path();
  const int code = !fs::is_directory(present, error)             ? ENOTDIR
                   : ::access(present.c_str(), W_OK | X_OK) != 0 ? errno
                                                                 : 0;
  if (code != 0) {
    return invalid("Monitor", "evidence_directory cannot be used ({}); expected a writable folder",
                   std::generic_category().message(code));
  }
  account.directory = path.string();
  return {};
}

Result<std::string> write_evidence(const Inspection& inspection, const FailedCall& failed,
                                   const MonitorOptions& limits, EvidenceAccount& account,
                                   const Context& context) {
  using namespace evidence;
  const std::lock_guard lock(account.mutex);
  if (account.files >= limits.max_evidence_files) {
    return Status(StatusCode::kUnsupported,
                  fmt::format("the limit of {} files is reached", limits.max_evidence_files));
  }
  ArchiveWriter archive;
  const Json call = CallWriter(archive, context).describe(failed, inspection.report);
  const DefaultFloatEnvironment environment;
  const std::int64_t bytes =
      archive.lay_out({{kVersionKey, kVersion},
                       {"layer", inspection.layer},
                       {"call", text_of(call)},
                       {"report", text_of(json_of_report(inspection.report))}});
  if (bytes > std::min(limits.max_evidence_bytes - account.bytes, kMaxSpan)) {
    return Status(StatusCode::kUnsupported,
                  fmt::format("{} more bytes would exceed the limit of {}", bytes,
                              limits.max_evidence_bytes));
  }
  NewFile file;
  MATCHECK_TRY(file.open(account.directory, bytes));
  MATCHECK_TRY(archive.write(file));
  Result<std::string> path = file.publish([&](std::int64_t number) {
    const std::string name = fmt::format("{}-{}.safetensors", file_stem(inspection.layer), number);
    return (std::filesystem::path(account.directory) / name).string();
  });
  if (path) {
    ++account.files;
    account.bytes += bytes;
  }
  return path;
}

Result<Evidence> read_evidence(const std::string& path, Context& context) {
  using namespace evidence;
  const DefaultFloatEnvironment environment;
  ArchiveReader archive;
  MATCHECK_TRY(archive.open(path));
  const Json& metadata = archive.metadata();
  if (!metadata.contains(kVersionKey))
    return bad_file("it is a safetensors file, but no evidence from matcheck");
  if (member(metadata, kVersionKey) != kVersion) {
    return bad_file(
        fmt::format("its format has another version than {}; expected a later matcheck", kVersion));
  }
  Evidence found;
  std::string call;
  std::string report;
  if (!assign(member(metadata, "layer"), found.layer) || !assign(member(metadata, "call"), call) ||
      !assign(member(metadata, "report"), report) ||
      !assign(member(parse_json(report), "text"), found.recorded)) {
    return bad_file("the file is damaged: its metadata are malformed");
  }
  const Result<SharedBlock> data = archive.load(context.options().allocator);
  if (!data) return data.status();
  found.memory.push_back(*data);
  MATCHECK_TRY(CallReader(archive, found, context).read(parse_json(call)));
  return found;
}

Report replay(const Evidence& evidence, Context& context) {
  const Operation& operation = *evidence.operation;
  VerifyOptions options = evidence.options;
  const Report report = verify(operation, evidence.output, options, context);
  if (report.verdict == Verdict::kFail || operation.detail_state().b.detail_state().detached)
    return report;
  // Another machine's or release's screen may miss what the first one saw.
  options.depth = Depth::kExhaustive;
  options.max_recomputed_elements = std::numeric_limits<std::int64_t>::max();
  return verify(operation, evidence.output, options, context);
}

}  // namespace matcheck::detail::inline MATCHECK_MODE

namespace matcheck::inline MATCHECK_MODE {

std::string to_json(const Report& report) {
  return detail::evidence::text_of(detail::evidence::json_of_report(report));
}

}  // namespace matcheck::inline MATCHECK_MODE
