#include "preload/checker/settings.h"

#include <unistd.h>

#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "preload/checker/records.h"

namespace matcheck::preload {
namespace {

/// A bad value is named and left out: checking more than was meant is the smaller harm.
std::optional<double> share_in(const char* variable, bool may_be_zero) {
  const char* const text = secure_getenv(variable);
  if (text == nullptr || *text == 0) return std::nullopt;
  const char* const end = text + std::strlen(text);
  double share = -1;
  if (std::from_chars(text, end, share).ptr == end && share <= 1 &&
      (share > 0 || (share == 0 && may_be_zero))) {
    return share;
  }
  dprintf(STDERR_FILENO, "matcheck: %s is ignored; expected a number %s 1\n", variable,
          may_be_zero ? "from 0 to" : "above 0, up to");
  return std::nullopt;
}

void note_failure(const Inspection& failure) {
  const std::string text = to_string(failure);
  if (Records* const records = Records::of_this_process()) return records->add_failure(text);
  dprintf(STDERR_FILENO, "matcheck: %s\n", text.c_str());
}

Settings read_settings() {
  Settings read;
  read.monitor.rate = share_in("MATCHECK_RATE", /*may_be_zero=*/true).value_or(1);
  read.monitor.overhead_budget = share_in("MATCHECK_OVERHEAD_BUDGET", /*may_be_zero=*/false);
  read.monitor.on_failure = note_failure;
  if (const char* const folder = secure_getenv("MATCHECK_EVIDENCE"))
    read.monitor.evidence_directory = folder;
  read.attention_share = share_in("MATCHECK_ATTENTION_SHARE", /*may_be_zero=*/false);
  return read;
}

}  // namespace

MonitorOptions usable_monitor_options() {
  MonitorOptions options = settings().monitor;
  if (const Status status = Monitor(options).status(); !status.ok()) {
    dprintf(STDERR_FILENO, "matcheck: MATCHECK_EVIDENCE is ignored: %s\n",
            std::string(status.message()).c_str());
    options.evidence_directory.clear();
  }
  return options;
}

const Settings& settings() {
  // Products may come while the process exits, so nothing here is ever destroyed.
  static const Settings* const read = new Settings(read_settings());
  return *read;
}

}  // namespace matcheck::preload
