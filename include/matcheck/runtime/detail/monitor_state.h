#pragma once

// What the threads of a Monitor share. The passing path touches atomics only.

#include <atomic>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "matcheck/runtime/detail/evidence.h"
#include "matcheck/runtime/monitor.h"

namespace matcheck::detail {

inline constexpr std::string_view kMonitorCall = "Monitor";

/// Shares of a call's rows are summed as integers, since a device does it too.
inline constexpr double kWholeCall = 1 << 24;
inline std::int64_t unchecked_part(double checked_share) noexcept {
  return std::llround(std::ceil((1 - checked_share) * kWholeCall));
}

/// Aligned so that threads in different layers share no cache line.
struct alignas(kAlignment) LayerState {
  LayerState(const MonitorState* owner, std::string_view layer_name, const VerifyOptions& verify)
      : monitor(owner), name(layer_name), options(verify) {}

  void count_checked(double margin, std::int64_t count = 1) noexcept {
    checked.fetch_add(count, std::memory_order_relaxed);
    double worst = worst_margin.load(std::memory_order_relaxed);
    while (margin < worst &&
           !worst_margin.compare_exchange_weak(worst, margin, std::memory_order_relaxed)) {
    }
  }

  /// Requires the monitor's mutex.
  [[nodiscard]] double unchecked_work() const noexcept {
    const double without_check = work_without_check;
    const double rest = std::max(work - without_check, 0.0);
    if (errors == 0) return without_check;
    // `inspect` knows no call's work, so there the calls count alike.
    const bool knows_work = sampled_work > 0;
    const double erred = knows_work ? erred_work : static_cast<double>(errors);
    const double sampled = knows_work ? sampled_work.load() : static_cast<double>(errors + checked);
    return without_check + (erred >= sampled ? rest : erred * (rest / sampled));
  }

  /// A call that is skipped touches only these, which share a cache line.
  const MonitorState* monitor;
  std::atomic<std::uint64_t> calls = 0;
  /// When the budget next allows a check.
  std::atomic<double> due = std::numeric_limits<double>::lowest();
  std::atomic<std::int64_t> skipped = 0;
  /// The multiply-adds of all calls.
  std::atomic<double> work = 0;

  const std::string name;
  /// Empty for a layer without weights.
  std::vector<PreparedWeights> probes;
  /// The Monitor's, unless an integration has set the layer's own.
  VerifyOptions options;

  std::atomic<std::uint64_t> turns = 0;
  std::atomic<std::int64_t> checked = 0;
  std::atomic<std::int64_t> failed = 0;
  std::atomic<std::int64_t> inconclusive = 0;
  std::atomic<double> worst_margin = 1;
  /// The sum of the checked calls' unchecked_part.
  std::atomic<std::int64_t> unchecked = 0;
  std::atomic<std::int64_t> dropped_rows = 0;
  std::atomic<double> seconds = 0;
  /// Multiply-adds that came with a reason, and those of the sampled calls.
  std::atomic<double> work_without_check = 0;
  std::atomic<double> sampled_work = 0;
  /// Spares a reason that is repeated the lock.
  std::atomic<std::size_t> reason_hash = 0;

  /// Guarded by the monitor's mutex.
  std::int64_t errors = 0;
  double erred_work = 0;
  std::string last_error;
  std::string unchecked_reason;
  std::unique_ptr<Report> last_inconclusive;
};

/// The ledgers are a list that only grows, so that finding one takes no lock.
struct LedgerLink {
  explicit LedgerLink(std::shared_ptr<Accelerator> device) noexcept
      : accelerator(std::move(device)) {}
  LedgerLink(const LedgerLink&) = delete;
  LedgerLink& operator=(const LedgerLink&) = delete;
  virtual ~LedgerLink() = default;

  const std::shared_ptr<Accelerator> accelerator;
  LedgerLink* next = nullptr;
};

struct MonitorState {
  [[nodiscard]] double now() const {
    if (options.clock) return options.clock();
    return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch())
        .count();
  }

  /// Decides on one call of a layer.
  [[nodiscard]] bool samples(LayerState& layer) {
    if (forced_checks.load(std::memory_order_relaxed) > 0 &&
        forced_checks.fetch_sub(1, std::memory_order_relaxed) > 0) {
      return true;
    }
    if (options.rate < 1) {
      // Multiples of the golden ratio are evenly spread, and in step with no period.
      constexpr std::uint64_t kGoldenRatio = 0x9e37'79b9'7f4a'7c15;
      const std::uint64_t phase =
          layer.calls.fetch_add(1, std::memory_order_relaxed) * kGoldenRatio;
      if (static_cast<double>(phase) * 0x1p-64 >= options.rate) return false;
    }
    return !options.overhead_budget || now() >= layer.due.load(std::memory_order_relaxed);
  }

  /// Books a check that began at `start`. The budget also pays for `unseen_seconds`, which it has
  /// cost the runtime where no clock of ours saw it. Time in which the layer was idle is not saved
  /// up.
  void charge(LayerState& layer, double start, double unseen_seconds = 0) const {
    const double seconds = now() - start;
    layer.seconds.fetch_add(seconds, std::memory_order_relaxed);
    if (!options.overhead_budget) return;
    const double pause = (seconds + unseen_seconds) *
                         static_cast<double>(layer_count.load(std::memory_order_relaxed)) /
                         *options.overhead_budget;
    // A forced check is beyond the budget, and must not be paid off afterwards.
    const bool is_forced = forced_checks.load(std::memory_order_relaxed) > 0;
    double due = layer.due.load(std::memory_order_relaxed);
    while (!layer.due.compare_exchange_weak(due, (is_forced ? start : std::max(due, start)) + pause,
                                            std::memory_order_relaxed)) {
    }
  }

  /// Does work that no layer is charged for.
  template <class Work>
  auto timed(const Work& work) {
    const double start = now();
    auto result = work();
    other_seconds.fetch_add(now() - start, std::memory_order_relaxed);
    return result;
  }

  /// The report stands for `calls` of them. An error leaves `work` multiply-adds unchecked.
  void count(LayerState& layer, const Report& report, std::int64_t calls = 1, double work = 0) {
    if (report.verdict == Verdict::kError) {
      const std::lock_guard lock(mutex);
      layer.errors += calls;
      layer.erred_work += work;
      layer.last_error = report.status.message();
      return;
    }
    layer.count_checked(report.margin, calls);
    if (report.verdict == Verdict::kInconclusive) {
      const std::lock_guard lock(mutex);
      layer.inconclusive += calls;
      layer.last_inconclusive = std::make_unique<Report>(report);
    }
    if (report.verdict == Verdict::kFail) {
      layer.failed += calls;
      forced_checks = options.checks_after_failure;
    }
  }

  /// Calls what the options have for the verdict, if anything. No lock may be held.
  void announce(const Inspection& inspection) const {
    const Verdict verdict = inspection.report.verdict;
    if (verdict == Verdict::kPass || inspection.queued) return;
    const auto& callback = verdict == Verdict::kFail           ? options.on_failure
                           : verdict == Verdict::kInconclusive ? options.on_inconclusive
                                                               : options.on_error;
    if (callback) callback(inspection);
  }

  [[nodiscard]] LayerState* find(std::string_view name) const {
    const std::lock_guard lock(mutex);
    const auto known = by_name.find(name);
    return known == by_name.end() ? nullptr : known->second;
  }

  LayerState& find_or_add(std::string_view name) {
    const std::lock_guard lock(mutex);
    if (const auto known = by_name.find(name); known != by_name.end()) return *known->second;
    LayerState& layer = layers.emplace_back(this, name, options.verify);
    by_name.emplace(layer.name, &layer);
    ++layer_count;
    return layer;
  }

  [[nodiscard]] LedgerLink* find_ledger(const Accelerator* accelerator) const noexcept {
    LedgerLink* link = first_ledger.load(std::memory_order_acquire);
    while (link != nullptr && link->accelerator.get() != accelerator) link = link->next;
    return link;
  }

  LedgerLink* add_ledger(std::unique_ptr<LedgerLink> ledger) {
    const std::lock_guard lock(mutex);
    LedgerLink* const link = ledgers.emplace_back(std::move(ledger)).get();
    link->next = first_ledger.load(std::memory_order_relaxed);
    first_ledger.store(link, std::memory_order_release);
    return link;
  }

  MonitorOptions options;
  Status status;
  std::atomic<std::int64_t> forced_checks = 0;
  std::atomic<std::int64_t> layer_count = 0;
  std::atomic<double> other_seconds = 0;
  EvidenceAccount evidence;

  mutable std::mutex mutex;
  /// A deque never moves its elements, so handles stay valid.
  std::deque<LayerState> layers;
  std::map<std::string_view, LayerState*> by_name;
  std::vector<std::unique_ptr<LedgerLink>> ledgers;
  std::atomic<LedgerLink*> first_ledger = nullptr;
};

}  // namespace matcheck::detail
