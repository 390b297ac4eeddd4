#pragma once

// The environment variables that docs/run.md lists.

#include "matcheck/runtime/monitor.h"

namespace matcheck::preload {

struct Settings {
  /// Its `on_failure` records the failure, or prints it if this process has no records.
  MonitorOptions monitor;
  std::optional<double> attention_share;
};

const Settings& settings();
/// Without the folder for evidence if that cannot be used now, which must not end the checks.
MonitorOptions usable_monitor_options();

}  // namespace matcheck::preload
