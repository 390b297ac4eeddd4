#pragma once

// Samples whole calls of a model. Python that runs for each product costs more than a low rate
// saves, so a step that is skipped is not intercepted at all.

#include <utility>
#include <vector>

#include "matcheck/runtime/detail/monitor_access.h"

namespace matcheck::python {

/// Requires the GIL.
class StepSampler {
 public:
  /// The steps are the one layer of a Monitor of their own, which has the rules for sampling.
  explicit StepSampler(Monitor& monitor)
      : monitor_(monitor),
        steps_(
            {.rate = monitor.options().rate, .overhead_budget = monitor.options().overhead_budget}),
        step_(*steps_.add("step")) {}

  /// Whether to intercept this thread's products until `end`. The arguments are the time spent and
  /// the attention seen so far, to which a skipped step adds its own.
  bool begin(double seconds, double& attention_work) {
    Step& step = current();
    step.sampler = nullptr;
    const MonitorOptions& options = monitor_.options();
    const bool samples = options.rate < 1 || options.overhead_budget;
    if (!samples || (!usual_calls_.empty() && detail::MonitorAccess::follows_failure(monitor_)))
      return true;
    const bool is_taken = detail::MonitorAccess::takes_call(steps_, step_);
    if (!is_taken && !usual_calls_.empty()) {
      for (const Layer layer : usual_calls_) detail::MonitorAccess::skip(monitor_, layer);
      attention_work += usual_attention_work_;
      step.is_skipped = true;
      return false;
    }
    // Even at a rate of 0, one step is seen for its coverage.
    step = {.sampler = this,
            .is_taken = is_taken,
            .seconds_before = seconds,
            .attention_work_before = attention_work};
    return true;
  }

  /// Whether this thread is in a step that `begin` has skipped.
  static bool skips_step() { return current().is_skipped; }
  static void stop_skipping() { current().is_skipped = false; }

  void end(double seconds, double attention_work) {
    Step& step = current();
    if (step.sampler != this) return;
    step.sampler = nullptr;
    usual_calls_ = std::move(step.calls);
    usual_attention_work_ = attention_work - step.attention_work_before;
    // The way through the dispatcher cannot be timed, and takes up to three times as long as the
    // checks.
    detail::MonitorAccess::charge(steps_, step_, 4 * (seconds - step.seconds_before));
  }

  /// Samples a call, and counts it if it is skipped.
  bool takes(Layer layer, bool is_wanted) {
    Step& step = current();
    const bool is_in_step = step.sampler == this;
    if (is_in_step) step.calls.push_back(layer);
    if (is_wanted && !is_in_step) return detail::MonitorAccess::takes_call(monitor_, layer);
    if (is_wanted && step.is_taken) return true;
    detail::MonitorAccess::skip(monitor_, layer);
    return false;
  }

 private:
  struct Step {
    const StepSampler* sampler = nullptr;
    bool is_taken = false;
    bool is_skipped = false;
    double seconds_before = 0;
    double attention_work_before = 0;
    std::vector<Layer> calls = {};
  };

  static Step& current() {
    thread_local Step step;
    return step;
  }

  Monitor& monitor_;
  Monitor steps_;
  Layer step_;
  /// Those of the last step that was seen, which a skipped one is taken to repeat.
  std::vector<Layer> usual_calls_;
  double usual_attention_work_ = 0;
};

}  // namespace matcheck::python
