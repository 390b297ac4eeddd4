#pragma once

// A Monitor's checks on one stream of a device: the queue, and the reading of the ledger.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "matcheck/core/detail/float_environment.h"
#include "matcheck/runtime/detail/device_account.h"
#include "matcheck/runtime/detail/multiply_adds.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// Only the thread that has its context uses it.
class DeviceLedger final : public LedgerLink {
 public:
  DeviceLedger(MonitorState& monitor, std::shared_ptr<Accelerator> device)
      : LedgerLink(std::move(device)), monitor_(monitor) {}

  /// Null if nothing was ever queued with this context, unless it `creates` one.
  static DeviceLedger* of(MonitorState& monitor, const Context& context, bool creates) {
    const std::shared_ptr<Accelerator>& device = ContextAccess::accelerator(context);
    LedgerLink* link = monitor.find_ledger(device.get());
    if (link == nullptr && creates)
      link = monitor.add_ledger(std::make_unique<DeviceLedger>(monitor, device));
    return static_cast<DeviceLedger*>(link);
  }

  /// Requires a call with elements to judge.
  void enqueue(LayerState& layer, const PreparedWeights& weights, const Call& call,
               const LoweredCall& lowered, const Check& check, const TensorView& output,
               Context& context) {
    const CallSignature signature =
        signature_of(CallKind::of(call, output), check.options, lowered.plan->backend_name.data(),
                     /*caller_flushes=*/false);
    DeviceAccount& account = account_for(layer, weights, call, lowered, signature);
    const std::int64_t rows = check.choice.products.count * check.choice.rows.count;
    // Two calls in one launch would race for their entry. A failure is counted where it belongs.
    if (account.is_queued || queued_rows_ + rows > kMostQueuedRows)
      static_cast<void>(submit(context));

    const bool recomputes =
        !weights.detached() && check.options.max_recomputed_elements >= lowered.problem.geometry.n;
    ScreenJob job = account.job_for(check, output.shape, recomputes);
    job.tag = tag_of(output.shape, share_of(check.choice));
    jobs_.push_back(job);
    queued_.push_back(&account);
    account.is_queued = true;
    account.queued_work = multiply_adds(call, output.shape);
    queued_rows_ += rows;
  }

  Status submit(Context& context) {
    if (jobs_.empty()) return {};
    const DefaultFloatEnvironment environment;
    Queue queue = open_deferred(context);
    Session& session = *queue.session();
    const bool is_captured = session.is_capturing();
    while (!is_captured && !under_way_.empty() && has_ended(under_way_.front()))
      under_way_.pop_front();
    place_entries(queue);
    for (std::size_t index = 0; index < jobs_.size(); ++index)
      queued_[index]->commit(jobs_[index], monitor_.options.ring_rows, queue);
    session.screen(jobs_, queue.stream());
    session.submit(queue.stream());

    const Status status = queue.status();
    for (DeviceAccount* const account : queued_) {
      account->is_queued = false;
      if (status.ok()) account->note_submitted(is_captured);
      if (!status.ok())
        monitor_.count(account->layer(), {.status = status}, 1, account->queued_work);
    }
    if (!status.ok()) keep_error(queued_.front()->layer().name, status);
    jobs_.clear();
    queued_.clear();
    queued_rows_ = 0;
    if (status.ok()) (is_captured ? in_graphs_ : under_way_).push_back(std::move(queue));
    return status;
  }

  /// Books the copy that an earlier call began, if it has arrived, and begins the next.
  std::vector<Inspection> poll(Context& context) {
    static_cast<void>(submit(context));
    if (open(context).session()->is_capturing()) return std::exchange(found_, {});
    if (copying_ && has_ended(*copying_)) {
      keep_ledger_error(book_copy(context));
    }
    if (!copying_) keep_ledger_error(begin_copy(open_deferred(context)));
    return std::exchange(found_, {});
  }

  std::vector<Inspection> collect(Context& context) {
    static_cast<void>(submit(context));
    keep_ledger_error(book_latest(context));
    return std::exchange(found_, {});
  }

 private:
  /// Their sums take about 40 MiB of workspace at 8 groups.
  static constexpr std::int64_t kMostQueuedRows = 1 << 16;
  /// Entries lie together, so that one copy fetches those of a large model.
  static constexpr std::int64_t kBlockEntries = 256;

  DeviceAccount& account_for(LayerState& layer, const PreparedWeights& weights, const Call& call,
                             const LoweredCall& lowered, const CallSignature& signature) {
    std::vector<DeviceAccount*>& known = by_layer_[&layer];
    for (DeviceAccount* const account : known) {
      if (account->takes(weights, lowered, signature)) return *account;
    }
    return *known.emplace_back(&accounts_.emplace_back(layer, weights, call, lowered, signature));
  }

  std::int64_t tag_of(Shape shape, double checked_share) {
    // Without n, layers share their forms.
    shape[shape.rank() - 1] = 0;
    const auto [place, is_new] = tags_.try_emplace({shape, checked_share}, std::ssize(forms_));
    if (is_new) forms_.push_back(place->first);
    return place->second;
  }

  [[nodiscard]] Queue open(const Context& context) const {
    return open_queue(kMonitorCall, context, accelerator->device(), {});
  }
  [[nodiscard]] Queue open_deferred(const Context& context) const {
    Queue queue = open(context);
    static_cast<void>(defer(kMonitorCall, {}, queue));
    return queue;
  }
  static bool has_ended(Queue& queue) noexcept {
    return queue.session()->has_finished(queue.stream()) || !queue.status().ok();
  }

  void place_entries(Queue& queue) {
    constexpr std::int64_t kBlockBytes = kBlockEntries * LedgerEntry::kBytes;
    for (; placed_ < std::ssize(accounts_); ++placed_) {
      if (placed_ == std::ssize(blocks_) * kBlockEntries) {
        std::shared_ptr<const void> block = queue.session()->allocate(kBlockBytes, queue.stream());
        queue.session()->zero(bytes_at(block.get(), 0, kBlockBytes), queue.stream());
        if (!queue.status().ok()) return;
        blocks_.push_back(std::move(block));
      }
      accounts_[static_cast<std::size_t>(placed_)].entry = bytes_at(
          blocks_.back().get(), placed_ % kBlockEntries * LedgerEntry::kBytes, LedgerEntry::kBytes);
    }
  }
  static Matrix bytes_at(const void* base, std::int64_t offset, std::int64_t count) noexcept {
    return {base, offset, DType::kU8, 1, count, count, 1};
  }

  Status begin_copy(Queue queue, bool is_deferred = true) {
    copying_.reset();
    copy_.resize(static_cast<std::size_t>(placed_ * LedgerEntry::kBytes));
    for (std::int64_t first = 0; first < placed_; first += kBlockEntries) {
      queue.fetch_bytes(bytes_at(blocks_[static_cast<std::size_t>(first / kBlockEntries)].get(), 0,
                                 std::min(kBlockEntries, placed_ - first) * LedgerEntry::kBytes),
                        copy_.data() + first * LedgerEntry::kBytes);
    }
    if (is_deferred) queue.session()->submit(queue.stream());
    MATCHECK_TRY(queue.status());
    copying_.emplace(std::move(queue));
    return {};
  }

  Status end_copy() {
    const Status status = copying_->finish() ? Status() : copying_->status();
    copying_.reset();
    return status;
  }

  [[nodiscard]] std::size_t copied() const noexcept { return copy_.size() / LedgerEntry::kBytes; }
  [[nodiscard]] LedgerEntry copy_of(std::size_t index) const noexcept {
    return accounts_[index].read(copy_.data() + index * LedgerEntry::kBytes);
  }

  [[nodiscard]] bool has_new_suspects() const noexcept {
    for (std::size_t index = 0; index < copied(); ++index) {
      if (accounts_[index].has_new_suspects(copy_of(index))) return true;
    }
    return false;
  }

  /// An account that fails keeps its calls for the next time.
  void book(Context& context) {
    const DefaultFloatEnvironment environment;
    for (std::size_t index = 0; index < copied(); ++index) {
      DeviceAccount& account = accounts_[index];
      const Status status = account.book(copy_of(index), forms_, monitor_, context, found_);
      if (status.ok()) continue;
      monitor_.count(account.layer(), {.status = status});
      keep_error(account.layer().name, status);
    }
  }

  Status book_copy(Context& context) {
    MATCHECK_TRY(end_copy());
    // A ring must be read with the counts that go with it.
    if (has_new_suspects()) return book_latest(context);
    book(context);
    return {};
  }

  Status book_latest(Context& context) {
    Queue queue = open(context);
    // In a capture this fails, and must leave the copy that is under way alone.
    if (!queue.finish()) return queue.status();
    MATCHECK_TRY(begin_copy(std::move(queue), /*is_deferred=*/false));
    MATCHECK_TRY(end_copy());
    book(context);
    return {};
  }

  /// One error stands for all that come before the next reading.
  void keep_error(std::string_view layer, const Status& status) {
    const bool has_one = !found_.empty() && !found_.back().report.status.ok();
    if (!has_one) found_.push_back({layer, /*skipped=*/false, {.status = status}});
  }
  /// It concerns every layer, so that their counters never look clean.
  void keep_ledger_error(const Status& status) {
    if (status.ok()) return;
    for (const auto& [layer, accounts] : by_layer_) monitor_.count(*layer, {.status = status});
    keep_error({}, status);
  }

  MonitorState& monitor_;
  /// In the order of their entries. The first `placed_` have one.
  std::deque<DeviceAccount> accounts_;
  std::int64_t placed_ = 0;
  std::map<LayerState*, std::vector<DeviceAccount*>> by_layer_;
  std::vector<std::shared_ptr<const void>> blocks_;
  std::vector<CallForm> forms_;
  std::map<CallForm, std::int64_t> tags_;

  std::vector<ScreenJob> jobs_;
  std::vector<DeviceAccount*> queued_;
  std::int64_t queued_rows_ = 0;
  std::vector<Inspection> found_;

  std::vector<std::byte> copy_;
  // These come last: destroying them waits for the work that uses the memory above.
  std::optional<Queue> copying_;
  std::deque<Queue> under_way_;
  std::deque<Queue> in_graphs_;
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
