#pragma once

// One entry of a Monitor's ledger: the calls of a layer that a device screens by the same rules.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "matcheck/runtime/detail/monitor_state.h"
#include "matcheck/verify/detail/lower/quantized_copies.h"
#include "matcheck/verify/detail/lowered_call.h"
#include "matcheck/verify/detail/ring_check.h"
#include "matcheck/verify/detail/screen/device_screen.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// What differs between the calls of an account. A RingSlot's tag is the index of one.
struct CallForm {
  friend bool operator<(const CallForm& left, const CallForm& right) noexcept {
    if (left.shape == right.shape) return left.checked_share < right.checked_share;
    return std::lexicographical_compare(left.shape.begin(), left.shape.end(), right.shape.begin(),
                                        right.shape.end());
  }

  Shape shape;
  double checked_share;
};

class DeviceAccount {
 public:
  DeviceAccount(LayerState& layer, const PreparedWeights& weights, const Call& call,
                const LoweredCall& lowered, const CallSignature& signature)
      : layer_(layer),
        signature_(signature),
        kind_(call.kind),
        layout_(lowered.problem),
        plan_(*lowered.plan) {
    adopt(weights, lowered);
  }

  [[nodiscard]] LayerState& layer() const noexcept { return layer_; }

  /// Whether the call can go into this account. One whose weights were replaced passes to their
  /// successors, so that a layer that is prepared again and again takes no more memory.
  [[nodiscard]] bool takes(const PreparedWeights& weights, const LoweredCall& lowered,
                           const CallSignature& signature) {
    const Geometry& geometry = lowered.problem.geometry;
    if (signature != signature_ || geometry.n != layout_.geometry.n ||
        geometry.k != layout_.geometry.k) {
      return false;
    }
    if (has_checksums_of(weights)) return true;
    if (is_queued || is_in_graph_ || submitted_ != booked_.calls || live_weights() != nullptr)
      return false;
    adopt(weights, lowered);
    return true;
  }

  /// The job lacks the account's memory until `commit`.
  [[nodiscard]] ScreenJob job_for(const Check& check, const Shape& shape, bool recomputes) {
    latest_ = {shape, share_of(check.choice)};
    recomputes_ = recomputes;
    ScreenJob job = make_screen_job(plan_, check.problem, check.choice, prepared(), nullptr);
    job.problem.b.first = layout_.b.first;
    job.tests[0].rules = screen_rules(plan_, check.problem, coefficients(), recomputes);
    job.accumulates = true;
    job.rotates = !takes_all(check.choice);
    job.unchecked = unchecked_part(latest_.checked_share);
    return job;
  }

  /// Gives a job its entry and its ring. A failure shows in the queue's status.
  void commit(ScreenJob& job, std::int64_t ring_rows, Queue& queue) {
    if (!ring_memory_) {
      DeviceArena measure;
      static_cast<void>(Ring(measure, layout_, ring_rows, /*copies=*/true));
      ring_memory_ = queue.session()->allocate(measure.used_bytes(), queue.stream());
      DeviceArena arena({.base = ring_memory_.get()});
      ring_ = Ring(arena, layout_, ring_rows, /*copies=*/true);
    }
    job.tests[0].entry = entry;
    job.tests[0].ring = ring_;
  }

  void note_submitted(bool is_captured) noexcept {
    is_in_graph_ = is_in_graph_ || is_captured;
    submitted_ += is_captured ? 0 : 1;
  }

  [[nodiscard]] LedgerEntry read(const std::byte* bytes) const noexcept {
    return LedgerEntry::read(bytes, device_sum_dtype(layout_));
  }
  [[nodiscard]] bool has_new_suspects(const LedgerEntry& now) const noexcept {
    return now.counts.suspect_rows != booked_.suspect_rows;
  }

  /// Counts the calls since the last time, and adds those that did not pass to `found`. With new
  /// suspects, `now` must be the latest state of the entry.
  Status book(const LedgerEntry& now, const std::vector<CallForm>& forms, MonitorState& monitor,
              Context& context, std::vector<Inspection>& found) {
    MATCHECK_TRY(now.check_follows(kMonitorCall, booked_, ring_.capacity()));
    const LedgerCounts& counts = now.counts;
    if (counts.calls == booked_.calls) return {};
    const Report cleared = report_on_cleared_rows(now.totals, layer_.options);
    std::vector<Inspection> confirmed;
    if (counts.held > 0)
      MATCHECK_TRY(judge_ring(counts.held, cleared, forms, monitor, context, confirmed));

    const auto enter = [&](const Inspection& inspection, std::int64_t calls) {
      if (calls == 0) return;
      monitor.count(layer_, inspection.report, calls);
      if (!inspection.report.ok()) found.push_back(inspection);
    };
    const std::int64_t suspect_calls = counts.suspect_calls - booked_.suspect_calls;
    enter(inspection_of(cleared), counts.calls - booked_.calls - suspect_calls);
    Report dropped = cleared;
    dropped.suspect_rows = counts.suspect_rows - booked_.suspect_rows;
    layer_.dropped_rows += dropped.suspect_rows - counts.held;
    for (const Inspection& inspection : confirmed) {
      enter(inspection, 1);
      dropped.suspect_rows -= inspection.report.suspect_rows;
    }
    note_dropped_rows(dropped);
    enter(inspection_of(dropped), suspect_calls - std::ssize(confirmed));
    layer_.unchecked += counts.unchecked - booked_.unchecked;
    booked_ = counts;
    return {};
  }

  /// LedgerEntry::kBytes on the device, once the ledger has made room.
  Matrix entry;
  bool is_queued = false;
  /// The multiply-adds of the call that is queued.
  double queued_work = 0;

 private:
  void adopt(const PreparedWeights& weights, const LoweredCall& lowered) {
    kept_ = weights;
    kept_.detach();
    plan_ = *lowered.plan;
    layout_.b = lowered.problem.b;
    if (const OptionalQuantized& own = kept_.detail_state().quantized) layout_.b.first.bind(&*own);
  }

  [[nodiscard]] bool has_checksums_of(const PreparedWeights& weights) const noexcept {
    return weights.detail_state().checksums.data() == kept_.detail_state().checksums.data();
  }
  /// Null if the layer has other weights by now.
  [[nodiscard]] const PreparedWeights* live_weights() const noexcept {
    for (const PreparedWeights& weights : layer_.probes) {
      if (has_checksums_of(weights)) return &weights;
    }
    return nullptr;
  }
  [[nodiscard]] const PreparedChecksums* prepared() const noexcept {
    return prepared_checksums(kept_.detail_state(), layout_.geometry.k);
  }
  [[nodiscard]] const Coefficients* coefficients() const noexcept {
    return prepared() != nullptr ? &prepared()->coefficients : nullptr;
  }

  /// Its limits are those of all calls so far, and so hold for each. Its shape is the latest's.
  [[nodiscard]] Report report_on_cleared_rows(const ScreenTotals& totals,
                                              const VerifyOptions& options) const noexcept {
    Report report = {
        .operation = kind_, .shape = latest_.shape, .checked_share = latest_.checked_share};
    plan_.describe(report);
    ReportBuilder builder(report, options.max_findings);
    conclude_device_screen(plan_, layout_.geometry.n, coefficients(), recomputes_, totals, builder);
    builder.conclude();
    return report;
  }

  static void note_dropped_rows(Report& report) noexcept {
    if (report.doubt == Doubt::kNone) report.doubt = Doubt::kFullRing;
    if (report.ok()) report.verdict = Verdict::kInconclusive;
  }

  [[nodiscard]] Inspection inspection_of(const Report& report) const {
    return {layer_.name, /*skipped=*/false, report, triage(report)};
  }

  /// The tensors are gone, so the evidence is a call of the suspect rows alone.
  void save_rows(Inspection& inspection, const RingCopy& rows, std::int64_t first, std::int64_t end,
                 const OperandState& weights, MonitorState& monitor, const Context& context) const {
    const auto as_view = [&](const Matrix& x) {
      return view(x.at(first, 0), x.dtype, {end - first, x.columns});
    };
    const Ring& copies = rows.copies();
    const Operand input = as_view(copies.a);
    std::optional<TensorView> bias;
    if (copies.bias.rows > 0) bias = as_view(copies.bias);
    std::vector<std::int64_t> numbers;
    for (std::int64_t index = first; index < end; ++index) numbers.push_back(rows.slot(index).row);
    VerifyOptions options = layer_.options;
    options.row_share = 1;
    save_evidence(
        inspection,
        {{kind_, input.detail_state(), weights, bias, {}}, as_view(copies.c), options, numbers},
        monitor.options, monitor.evidence, context);
  }

  /// Makes an inspection for each call that has rows in the ring, and empties that.
  Status judge_ring(std::int64_t held, const Report& cleared, const std::vector<CallForm>& forms,
                    MonitorState& monitor, Context& context, std::vector<Inspection>& inspections) {
    const PreparedWeights* const live = live_weights();
    const OperandState& weights = (live != nullptr ? *live : kept_).detail_state();
    const Argument b = {"weight", weights.tensor};
    Queue queue = open_queue(kMonitorCall, context, ContextAccess::accelerator(context)->device(),
                             {weights.quantized ? nullptr : &b});
    RingCopy rows;
    MATCHECK_TRY(rows.download(kMonitorCall, layout_, ring_, held, queue, context));
    QuantizedCopies copies;
    copies.read_on_host(rows.problem(), queue, /*has_b=*/!weights.detached);
    for (std::int64_t first = 0, end = 0; first < held; first = end) {
      const RingSlot slot = rows.slot(first);
      while (end < held && rows.slot(end).call == slot.call) ++end;
      if (slot.tag < 0 || slot.tag >= std::ssize(forms)) return corrupt_ledger(kMonitorCall);
      const CallForm& form = forms[static_cast<std::size_t>(slot.tag)];
      Report report = cleared;
      report.shape = form.shape;
      report.shape[form.shape.rank() - 1] = layout_.geometry.n;
      report.checked_share = form.checked_share;
      MATCHECK_TRY(rows.judge(first, end, kMonitorCall, weights, plan_, layer_.options, queue,
                              context, report));
      if (slot.suspects > end - first) note_dropped_rows(report);
      report.suspect_rows = slot.suspects;
      Inspection& inspection = inspections.emplace_back(inspection_of(report));
      if (inspection.failed()) save_rows(inspection, rows, first, end, weights, monitor, context);
    }
    queue.session()->zero(entry.take_columns(offsetof(LedgerCounts, held), sizeof(booked_.held)),
                          queue.stream());
    return queue.finish() ? Status() : queue.status();
  }

  LayerState& layer_;
  CallSignature signature_;
  OperationKind kind_;
  /// Of its tensors only B is still there.
  Problem layout_;
  Plan plan_;
  /// Holds the checksums, on the device too.
  PreparedWeights kept_;
  bool recomputes_ = false;
  CallForm latest_ = {};

  std::shared_ptr<const void> ring_memory_;
  Ring ring_;
  LedgerCounts booked_ = {};
  std::int64_t submitted_ = 0;
  bool is_in_graph_ = false;
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
