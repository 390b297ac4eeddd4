#pragma once

// The course of a product's diagnosis: find the wrong elements, then replay mistakes on them.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <optional>

#include "matcheck/backend/detail/select_backend.h"
#include "matcheck/core/config.h"
#include "matcheck/core/detail/scratch.h"
#include "matcheck/verify/detail/confirm/input_fingerprint.h"
#include "matcheck/verify/detail/diagnose/known_bugs.h"
#include "matcheck/verify/detail/diagnose/layout_bugs.h"
#include "matcheck/verify/detail/diagnose/permutations.h"
#include "matcheck/verify/detail/diagnose/shortcut_search.h"
#include "matcheck/verify/detail/diagnose/truncated_output.h"
#include "matcheck/verify/detail/lower/call_rules.h"
#include "matcheck/verify/detail/lower/quantized_copies.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// A mistake is named if no other of its rank fits; if one does, the cause is kUnknown. Those with
/// nothing to fit rank first: a stuck accumulator is also some tail and some scale, and a few
/// swapped rows are also some stride.
inline Explanation explain_wrong_elements(const Replay& replay) noexcept {
  const auto the_only = [&](std::initializer_list<Explanation (*)(const Replay&)> searches) {
    Explanation only;
    for (const auto search : searches) {
      const Explanation found = search(replay);
      if (found) only = only ? Explanation(Cause::kUnknown, "") : found;
    }
    return only;
  };
  const bool rounds = !replay.precision.is_exact();
  Explanation found = rounds ? find_truncated_output(replay) : Explanation();
  if (!found) {
    found = the_only({find_flipped_bit, find_miscounted_bias, find_misread_bias});
  }
  if (!found && replay.has_lone_error()) return the_only({find_dropped_tail, find_uniform_scale});
  if (!found) found = PermutationSearch(replay, /*by_rows=*/true).find();
  if (!found) found = PermutationSearch(replay, /*by_rows=*/false).find();
  if (found) return found;
  std::optional<ShortcutSearch> shortcuts;
  if (rounds) found = shortcuts.emplace(replay).find_plainest_sum();
  if (!found && shortcuts) found = shortcuts->find_rounded_inputs();
  if (!found) found = the_only({find_misread_a, find_misread_b});
  if (!found) found = find_misplaced_output(replay);
  for (const bool by_rows : {true, false}) {
    if (!found) found = PermutationSearch(replay, by_rows).find_regular();
  }
  if (!found && shortcuts) found = shortcuts->find_narrow_sums();
  if (found) return found;
  if (shortcuts && shortcuts->ties_with_scale()) return {Cause::kUnknown, ""};
  return the_only({find_dropped_tail, find_uniform_scale});
}

/// Whether the worst element could be a sum of inputs rounded this way. One that truncates loses
/// half a last place a step on average, which is up to one allowance; chance gets a quarter more.
inline bool may_be_rounded_inputs(const Replay& replay, const Rounding& rounding) noexcept {
  const SampledElement& worst = replay.worst();
  const Shortcut shortcut = {.left = {rounding}, .right = {rounding}};
  const double product =
      replay.precision.product.scalars.alpha * shortcut.sum(replay.factors(worst), 0);
  return is_within(product + worst.bias - worst.got, 1.25 * worst.allowed);
}

/// It is 0 for a finding in the weights.
inline std::int64_t position_of_first_finding(const Report& report) noexcept {
  if (report.findings.empty() || report.findings[0].kind == FindingKind::kOperandChanged) return 0;
  return position_of(report.findings[0], report.shape);
}

/// The rounding that the check found in the pattern of the errors.
inline std::optional<Rounding> rounding_in(const Report& report) noexcept {
  const FoundRounding found = report.detail_rounding;
  if (found.bits == 0) return std::nullopt;
  return Rounding{found.bits, found.truncates ? Direction::kTowardZero : Direction::kNearest};
}

inline Status diagnose_product(const Report& report, const Call& call, const Argument& output,
                               Problem problem, bool caller_flushes, Context& context,
                               Diagnosis& diagnosis) noexcept {
  const std::int64_t m = problem.geometry.m;
  const std::int64_t n = problem.geometry.n;
  diagnosis.terms = problem.geometry.k;
  std::optional<Rounding> rounding = rounding_in(report);
  if (rounding && report.checked_share == 1) {
    // The check has passed every element on its own.
    ErrorTally(m, n, diagnosis).conclude();
    explain_rounded_inputs("inputs", *rounding, DType::kF32).enter_in(diagnosis);
    return {};
  }
  const Precision precision =
      resolve_precision(product_facts(call, problem), report.arithmetic, report.bound,
                        output.tensor.device.kind == DeviceKind::kCpu && caller_flushes);
  const Argument* const plain_output = problem.c.first.is_quantized() ? nullptr : &output;
  Queue queue = open_queue(call.name, context, output.tensor.device,
                           {call.plain_a(), call.plain_b(), call.read_bias(), plain_output});
  Problem folded = problem;
  fold_batches_into_rows(folded);
  const bool has_fingerprint = !rounding && InputFingerprint::applies(folded, precision);
  InputFingerprint fingerprint(precision, queue, cpu_backend(context.options().cpu_backend));
  ConfirmScratch scratch;
  TileScratch tiles;
  double* lines = nullptr;
  const std::int64_t wrong = position_of_first_finding(report);
  Strips strips;
  MATCHECK_TRY(divide_scratch("diagnose", context, [&](Arena& arena) {
    scratch = ConfirmScratch(arena, problem);
    if (problem.is_quantized()) tiles = TileScratch(arena, problem.geometry.k, 1);
    lines = arena.take<double>(Replay::kLines, problem.geometry.k + 1);
    strips = Strips(arena, m, n, wrong);
    if (has_fingerprint) fingerprint.divide(arena, folded.geometry);
  }));
  QuantizedCopies copies;
  copies.read_on_host(problem, queue);
  MATCHECK_TRY(queue.status());
  queue.stream().tiles = tiles;
  Report unused;
  ReportBuilder builder(unused, 1);
  // A judge that has a doubt already spends no time on further ones.
  builder.add_doubt(Doubt::kUnconfirmedSuspect, 0);
  Confirmer confirmer(queue, ElementBound(precision), scratch, builder);

  ErrorScan scan(problem, report, confirmer, strips, diagnosis);
  if (!scan.run()) return queue.status();
  const Replay replay(problem, precision, scan, strips, lines, queue);
  const bool has_wrong = diagnosis.wrong_elements > 0;
  Explanation found = has_wrong ? explain_wrong_elements(replay) : Explanation();
  // Rounded inputs may hide behind the errors of the sum, and then look like a scale or a tail.
  const auto is_rounding = [&](const Rounding& candidate) {
    return !has_wrong || may_be_rounded_inputs(replay, candidate);
  };
  const bool is_fitted = found.cause == Cause::kUnknown || found.cause == Cause::kUniformScale ||
                         found.cause == Cause::kDroppedKTail || found.preset == "tensor_core";
  if (has_fingerprint && is_fitted && !(has_wrong && replay.has_lone_error()) &&
      std::ranges::any_of(InputFingerprint::kCandidates, is_rounding)) {
    const std::optional<InputFingerprint::Match> match = fingerprint.find(folded.block(0));
    if (match) rounding = match->rounding;
  }
  if (rounding && is_fitted && is_rounding(*rounding))
    found = explain_rounded_inputs("inputs", *rounding, DType::kF32);
  found.enter_in(diagnosis);
  // The estimate may excuse findings that the report had no room to list.
  if (diagnosis.wrong_elements >= static_cast<std::int64_t>(Findings::kCapacity))
    diagnosis.wrong_elements = std::max(diagnosis.wrong_elements, report.finding_count);
  return queue.status();
}

}  // namespace matcheck::detail::inline MATCHECK_MODE
