#pragma once

// Leaves checking on for every layer of a model.

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "matcheck/runtime/triage.h"
#include "matcheck/verify/prepared_weights.h"
#include "matcheck/verify/verify.h"

namespace matcheck {

/// What became of one call of a layer.
struct Inspection {
  /// Valid while the Monitor lives.
  std::string_view layer = {};
  /// The call was not sampled. The report is then empty, and not ok().
  bool skipped = true;
  Report report = {};
  Triage triage = {};
  /// A device will screen the call, and `poll` or `collect` will tell the outcome. The report is
  /// then empty too.
  bool queued = false;
  /// On a failure with MonitorOptions::evidence_directory: the file's path, or why there is none.
  std::string evidence = {};
  std::string evidence_error = {};

  [[nodiscard]] bool failed() const noexcept { return report.verdict == Verdict::kFail; }
};

struct MonitorOptions {
  /// For the checks. Its `groups` and `seed` also serve to prepare the layers' weights. With a
  /// `row_share`, each check of a layer takes the next rows.
  VerifyOptions verify = {};
  /// How many sets of checksums a layer keeps, up to 64. Its checks use them in turn, so an error
  /// that one happens to miss is seen by the next.
  int probes = 1;

  /// The share of each layer's calls that is checked.
  double rate = 1;
  /// The share of the elapsed time that checks may take. The layers get equal parts of it.
  std::optional<double> overhead_budget = std::nullopt;
  /// After a failure, this many calls of any layer are checked whatever the rate and the budget.
  std::int64_t checks_after_failure = 10'000;

  /// Called on the checking thread, with no lock held, for each kFail.
  std::function<void(const Inspection&)> on_failure = {};
  /// Seconds from any start, for the budget and the totals. Unset, it is std::chrono::steady_clock.
  std::function<double()> clock = {};

  /// How many suspect rows of a layer a device keeps until they are read, up to 4096.
  int ring_rows = 8;

  /// Unless it is empty, each failure of `check` or `enqueue` is saved there, before any rerun, for
  /// `matcheck replay`. It is made when it is needed. Only the compiled library can do this.
  std::string evidence_directory = {};
  /// What one Monitor writes in all.
  std::int64_t max_evidence_files = 16;
  std::int64_t max_evidence_bytes = std::int64_t{4} << 30;

  /// As `on_failure`, for each kInconclusive and each kError.
  std::function<void(const Inspection&)> on_inconclusive = {};
  std::function<void(const Inspection&)> on_error = {};
  /// Called ahead of a rerun, while the output is still wrong. `on_failure` follows the rerun.
  std::function<void(const Inspection&)> before_rerun = {};
};

struct LayerCounters {
  std::string name;
  /// Calls that passed, failed or were inconclusive.
  std::int64_t checked = 0;
  std::int64_t skipped = 0;
  std::int64_t failed = 0;
  std::int64_t inconclusive = 0;
  /// Calls that were sampled but ended in kError, and the last such message.
  std::int64_t errors = 0;
  std::string last_error = {};
  /// The lowest Report::margin.
  double worst_margin = 1;
  /// The mean Report::checked_share of the checked calls.
  double checked_share = 1;
  /// Suspect rows that found a device's ring full. No call with such a row passes.
  std::int64_t dropped_rows = 0;
  /// Of all calls, sampled or not.
  double multiply_adds = 0;
  /// The part of those that has no check, or whose check ends in kError. Calls that were skipped
  /// are taken to be like the sampled ones.
  double unchecked_multiply_adds = 0;
  /// The last reason given to `count_work`.
  std::string unchecked_reason = {};
  /// Why the last inconclusive check was so.
  std::string inconclusive_reason = {};
};

/// The sums of the layers' counters.
struct MonitorTotals {
  std::int64_t checked = 0;
  std::int64_t skipped = 0;
  std::int64_t failed = 0;
  std::int64_t inconclusive = 0;
  std::int64_t errors = 0;
  double multiply_adds = 0;
  double unchecked_multiply_adds = 0;
  /// The share of the multiply-adds that can be checked, sampling aside; 0 if there were none.
  double coverage = 0;
  /// The time that checking and preparing took, summed over the threads.
  double seconds = 0;
};

/// The optional parts of a layer's call.
struct LayerCall {
  std::optional<TensorView> bias = std::nullopt;
  /// Runs the kernel again, into the same output. It is called after a failure, to tell whether the
  /// fault recurs; if it does not, the output is then right.
  std::function<void()> rerun = {};
};

namespace detail {
struct LayerState;
struct MonitorState;
inline namespace MATCHECK_MODE {
struct MonitorAccess;
}
}  // namespace detail

/// A handle to a Monitor's layer. Any call with an empty one ends in kError.
struct Layer {
  /// For the library's own use.
  detail::LayerState* detail_state = nullptr;
};

inline namespace MATCHECK_MODE {

/// Any number of threads may use one at once, each with its own Context. A check that passes takes
/// no lock. What a callback throws passes through.
class Monitor {
 public:
  /// With invalid options, `status` says why, and nothing can be added.
  explicit Monitor(MonitorOptions options = {});
  Monitor(const Monitor&) = delete;
  Monitor& operator=(const Monitor&) = delete;
  ~Monitor();

  [[nodiscard]] const Status& status() const noexcept;
  [[nodiscard]] const MonitorOptions& options() const noexcept;

  /// Prepares borrowed weights of shape [n, k]; `bias` is as in PrepareOptions. A known name gets
  /// the new weights and keeps its handle and counters, but no thread may be checking it meanwhile.
  Result<Layer> add_linear(std::string_view name, const Operand& weight, Context& context,
                           const std::optional<TensorView>& bias = std::nullopt);
  /// The same for weights of shape [k, n], or for grouped_mm's [experts, k, n].
  Result<Layer> add_mm(std::string_view name, const Operand& b, Context& context,
                       const std::optional<TensorView>& bias = std::nullopt);
  /// The same for a convolution's weight, as in prepare_convolution.
  Result<Layer> add_convolution(std::string_view name, const Operand& weight,
                                const ConvolutionOptions& options, Context& context,
                                const std::optional<TensorView>& bias = std::nullopt);
  /// A layer without weights, such as attention.
  Result<Layer> add(std::string_view name);
  /// Takes a lock, so keep the handle. It is empty for an unknown name.
  [[nodiscard]] Layer find(std::string_view name) const;
  /// As PreparedWeights::detach. No thread may be checking the layer meanwhile.
  void detach(Layer layer);

  /// If the call is sampled, verifies that `output` is `input` times the layer's weights.
  Inspection check(Layer layer, const Operand& input, const TensorView& output, Context& context,
                   const LayerCall& call = {});

  /// The same for any operation. The layer's weights, if it has some, stand in for the operation's.
  Inspection check(Layer layer, const Operation& operation, const TensorView& output,
                   Context& context, const std::function<void()>& rerun = {});

  /// The general form: if the call is sampled, `check(weights)` returns its Report. Work that only
  /// a check needs belongs inside it. `rerun` is as in LayerCall.
  template <std::invocable<const PreparedWeights&> Check>
  Inspection inspect(Layer layer, const Check& check, const std::function<void()>& rerun = {}) {
    return run(
        layer, &check,
        [](const void* erased, const PreparedWeights& weights, const VerifyOptions&) -> Report {
          return (*static_cast<const Check*>(erased))(weights);
        },
        rerun);
  }
  /// The same with `check(weights, options)`. These are the Monitor's, with this check's rows.
  template <std::invocable<const PreparedWeights&, const VerifyOptions&> Check>
  requires(!std::invocable<Check, const PreparedWeights&>) Inspection
      inspect(Layer layer, const Check& check, const std::function<void()>& rerun = {}) {
    return run(
        layer, &check,
        [](const void* erased, const PreparedWeights& weights, const VerifyOptions& options)
            -> Report { return (*static_cast<const Check*>(erased))(weights, options); },
        rerun);
  }

  /// As `check`, but on a device it only notes the call and never waits. The tensors must stay as
  /// they are, in the order of the context's stream, until the next `submit`, `poll` or `collect`.
  /// The Monitor must then not outlive that stream, nor a graph that captured the call outlive it.
  Inspection enqueue(Layer layer, const Operand& input, const TensorView& output, Context& context,
                     const std::optional<TensorView>& bias = std::nullopt);
  /// Sends all the context's noted calls to the device together, without waiting.
  Status submit(Context& context);
  /// Submits, and counts the calls that the device had finished by an earlier `poll`. It returns
  /// those that did not pass, and waits only if there is a suspect to confirm.
  std::vector<Inspection> poll(Context& context);
  /// The same for all calls so far, for which it waits.
  std::vector<Inspection> collect(Context& context);

  /// Counts a call toward coverage, which `check` and `enqueue` do themselves and `inspect` does
  /// not. With a reason, the call has no check: that lowers the coverage, but is no error.
  void count_work(Layer layer, double multiply_adds, std::string_view unchecked_reason = {});

  [[nodiscard]] MonitorTotals totals() const;
  /// In the order in which the layers were added.
  [[nodiscard]] std::vector<LayerCounters> counters() const;
  /// `{"layers": [{"name": ..., "checked": ..., ...}]}`, with the fields of LayerCounters up to
  /// `dropped_rows`; the last two only if not 1 and 0. Bytes that are not UTF-8 become U+FFFD.
  [[nodiscard]] std::string to_json() const;
  /// The totals and the counters in Prometheus's text format, with each layer's name as a label.
  [[nodiscard]] std::string to_prometheus() const;

 private:
  friend struct detail::MonitorAccess;

  Inspection run(Layer handle, const void* check,
                 Report (*call)(const void*, const PreparedWeights&, const VerifyOptions&),
                 const std::function<void()>& rerun);

  std::unique_ptr<detail::MonitorState> state_;
};

/// The layer's name, quoted, then the triage, the report and the evidence.
[[nodiscard]] MATCHECK_API std::string to_string(const Inspection& inspection);

}  // namespace MATCHECK_MODE
}  // namespace matcheck

#ifndef MATCHECK_COMPILED
#include "matcheck/runtime/monitor-inl.h"
#endif
