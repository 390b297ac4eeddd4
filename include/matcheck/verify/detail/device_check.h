#pragma once

// A check that waits for its device: that screens, and the host confirms the rows that it names.

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "matcheck/core/config.h"
#include "matcheck/verify/detail/lower/quantized_copies.h"
#include "matcheck/verify/detail/panel_check.h"
#include "matcheck/verify/detail/ring_check.h"
#include "matcheck/verify/detail/screen/device_screen.h"

namespace matcheck::detail::inline MATCHECK_MODE {

class DeviceCheck {
 public:
  /// `problem` is the check's. Its quantised weights are pointed to a host copy once they are
  /// needed.
  DeviceCheck(const Check& check, Problem& problem, Queue& queue) noexcept
      : check_(check),
        problem_(problem),
        queue_(queue),
        operands_(problem, check.weights),
        screens_(chooses_screen(check)),
        recomputes_(operands_.has_b() &&
                    check.options.max_recomputed_elements >= problem.geometry.n) {}

  /// Completes the report.
  Status run(Context& context, Report& report) noexcept {
    const Plan& plan = check_.plan;
    const Geometry& geometry = problem_.geometry;
    const PreparedChecksums* const prepared = operands_.prepared;
    const bool derives = screens_ && prepared == nullptr;
    Coefficients undamped;
    MATCHECK_TRY(divide_scratch(check_.call, context, [&](Arena& arena) {
      if (derives) undamped = Coefficients(arena, geometry.n, plan.probe);
      slots_ = arena.take<RingSlot>(kMostSuspects);
      operands_.divide(arena, plan.probe.groups);
      if (problem_.is_quantized())
        queue_.stream().tiles = TileScratch(arena, geometry.k, plan.probe.groups);
    }));
    if (derives) choose_coefficients(undamped, problem_.b.first, {});
    const Coefficients* const coefficients =
        derives ? &undamped : (prepared != nullptr ? &prepared->coefficients : nullptr);
    MATCHECK_TRY(screen(prepared, coefficients));

    const std::int64_t suspects = entry_.counts.suspect_rows;
    if (suspects > 0 && operands_.has_b()) copies_.read_on_host(problem_, queue_);
    const bool confirms =
        recomputes_ && suspects * geometry.n <= check_.options.max_recomputed_elements;
    // Many suspects are the host's business: it measures the noise, and stops at the first
    // findings. So are those that need B's checksums derived again.
    if (suspects > kMostSuspects || (suspects > 0 && !confirms && prepared == nullptr))
      return check_in_panels(check_, queue_, context, report);

    plan.describe(report);
    ReportBuilder builder(report, check_.options.max_findings, check_.first_position);
    conclude_device_screen(plan, geometry.n, coefficients, recomputes_, entry_.totals, builder);
    if (screens_ && check_.options.depth == Depth::kExhaustive)
      builder.add_doubt(Doubt::kUnconfirmedSuspect, 0);
    const std::int64_t cleared = check_.choice.products.count * check_.choice.rows.count - suspects;
    queue_.count_judged(cleared * geometry.n);
    report.suspect_rows += suspects;
    if (suspects > 0 && !confirms) {
      builder.conclude();
      return judge_copies(context, report);
    }
    if (suspects > 0 && !confirm(builder)) return queue_.status();
    if (!screens_) report.recomputed_elements += cleared * geometry.n;
    report.transfers = queue_.transfers();
    builder.conclude();
    return excuse_overflow_of_factor(operands_, plan, queue_, report);
  }

 private:
  /// Their slots take 10 KiB.
  static constexpr std::int64_t kMostSuspects = 256;

  Status screen(const PreparedChecksums* prepared, const Coefficients* coefficients) noexcept {
    ScreenJob job = make_screen_job(check_.plan, problem_, check_.choice, prepared, coefficients);
    ScreenTest& test = job.tests[0];
    test.rules = screen_rules(check_.plan, problem_, coefficients, recomputes_);
    const auto divide = [&](DeviceArena arena) {
      test.entry = arena.take(Matrix::dense(DType::kU8, 1, LedgerEntry::kBytes));
      test.ring = Ring(arena, problem_, kMostSuspects, /*copies=*/false);
      return arena.used_bytes();
    };
    Session& session = *queue_.session();
    divide(DeviceArena(session.take(divide({}), queue_.stream())));
    session.screen({&job, 1}, queue_.stream());
    std::array<std::byte, LedgerEntry::kBytes> bytes = {};
    queue_.fetch_bytes(test.entry, bytes.data());
    if (!queue_.finish()) return queue_.status();
    entry_ = LedgerEntry::read(bytes.data(), job.dtype);
    MATCHECK_TRY(
        entry_.check_covers(check_.call, job.part.products * job.part.rows, kMostSuspects));
    if (entry_.counts.suspect_rows > kMostSuspects) return {};
    queue_.fetch_bytes(test.ring.slots.take_rows(0, entry_.counts.held),
                       reinterpret_cast<std::byte*>(slots_));
    return queue_.finish() ? Status() : queue_.status();
  }

  /// For suspects that cannot all be recomputed. It reuses the scratch memory.
  Status judge_copies(Context& context, Report& report) noexcept {
    const std::int64_t held = entry_.counts.held;
    const std::int64_t suspect_rows = report.suspect_rows;
    RingCopy rows;
    MATCHECK_TRY(rows.gather(check_.call, problem_, {slots_, static_cast<std::size_t>(held)},
                             queue_, context));
    MATCHECK_TRY(rows.judge(0, held, check_.call, check_.weights, check_.plan, check_.options,
                            queue_, context, report, check_.first_position));
    report.suspect_rows = suspect_rows;
    return {};
  }

  /// Adjacent rows share one read of B.
  [[nodiscard]] bool confirm(ReportBuilder& builder) noexcept {
    const std::int64_t m = problem_.geometry.m;
    const std::int64_t held = entry_.counts.held;
    Suspects suspects(check_.plan, operands_, queue_, builder);
    for (std::int64_t slot = 0, rows = 0;
         slot < held && !builder.is_done() && !suspects.have_weights_changed(); slot += rows) {
      const std::int64_t first = slots_[slot].row;
      rows = 1;
      while (slot > 0 && slot + rows < held && slots_[slot + rows].row == first + rows &&
             (first + rows) % m != 0) {
        ++rows;
      }
      if (!suspects.confirm(problem_.block(first / m).take_rows(first % m, rows),
                            PartsEvidence(entry_.totals))) {
        return false;
      }
    }
    return true;
  }

  const Check& check_;
  Problem& problem_;
  Queue& queue_;
  Operands operands_;
  bool screens_;
  bool recomputes_;
  LedgerEntry entry_ = {};
  RingSlot* slots_ = nullptr;
  QuantizedCopies copies_;
};

/// `unsupported_reason` is why the device cannot screen these tensors, if so.
MATCHECK_RARE inline Status check_on_device(const Check& check, Problem& problem,
                                            std::string_view unsupported_reason, Queue& queue,
                                            Context& context, Report& report) noexcept {
  // Only the host compares prepared weights with their checksums, as an exhaustive check must.
  const bool compares_weights =
      check.weights.checksums && check.options.depth == Depth::kExhaustive;
  if (unsupported_reason.empty() && !compares_weights && problem.epilogue == nullptr &&
      Pipeline::has_elements_to_judge(check.plan, report.shape)) {
    return DeviceCheck(check, problem, queue).run(context, report);
  }
  QuantizedCopies copies;
  copies.read_on_host(problem, queue, /*has_b=*/!check.weights.detached);
  return check_in_panels(check, queue, context, report);
}

}  // namespace matcheck::detail::inline MATCHECK_MODE
