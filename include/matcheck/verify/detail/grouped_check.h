#pragma once

// Lowers grouped_mm to a product for each expert.

#include <algorithm>
#include <array>
#include <cstdint>

#include "matcheck/verify/detail/lowered_call.h"
#include "matcheck/verify/detail/parts_check.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// Calls `visit(expert, first_row, end_row)`, which returns a Status, for as long as the offsets
/// are valid.
template <class Visit>
Status for_each_expert(const Call& call, Queue& queue, const Visit& visit) noexcept {
  constexpr std::int64_t kAtOnce = 256;
  const TensorView& tensor = call.details->third;
  const std::int64_t experts = tensor.shape[0];
  const std::int64_t m = call.a.tensor.shape[0];
  const Matrix offsets = as_matrices(tensor, 0, 1, false, experts, true).first;
  std::array<std::byte, kAtOnce * sizeof(std::int64_t)> ends = {};
  std::int64_t start = 0;
  for (std::int64_t expert = 0; expert < experts; ++expert) {
    if (expert % kAtOnce == 0) {
      queue.fetch_bytes(offsets.take_columns(expert, std::min(kAtOnce, experts - expert)),
                        ends.data());
      if (!queue.finish()) return queue.status();
    }
    const std::int64_t end =
        read_number(tensor.dtype, ends.data() + expert % kAtOnce * size_bytes(tensor.dtype))
            .integer;
    if (end < start || end > m) {
      return invalid(call.name, "offsets[{}] is {}; expected {} to {}, from {} to the rows of {}",
                     expert, end, start, m, expert == 0 ? "zero" : "the offset before", call.a);
    }
    const std::int64_t first = std::exchange(start, end);
    MATCHECK_TRY(visit(expert, first, start));
  }
  return {};
}

/// Requires valid arguments and options.
inline Status check_grouped_mm(const CompositeCall& composite) noexcept {
  const Call& call = composite.call;
  const Shape& b = call.b.tensor.shape;
  Problem whole;
  whole.geometry = {.m = call.a.tensor.shape[0], .n = b[2], .k = b[1]};
  const Geometry& geometry = whole.geometry;
  const Geometry stacked = {.batch = {b[0]}, .n = geometry.n, .k = geometry.k};
  const BatchedMatrix experts = as_weights(call.b.tensor, stacked, /*is_linear=*/false);
  whole.a = as_matrices(call.a.tensor, 0, geometry.m, true, geometry.k, true);
  whole.b.first = experts.first;
  whole.a.first.bind(call.quantized_a());
  whole.b.first.bind(call.quantized_b());
  MATCHECK_TRY(lower_output(call, composite.output, composite.quantized, composite.options,
                            composite.context, whole));
  MATCHECK_TRY(check_work(call.name, static_cast<double>(b[0])));

  LoweredCall lowered;
  lowered.problem = whole;
  MATCHECK_TRY(lowered.open_and_plan(call, composite.output, nullptr, composite.options,
                                     composite.context, composite.caller_flushes));
  Queue& queue = *lowered.queue;
  if (queue.session() != nullptr)
    queue.session()->admit("offsets", call.details->third, queue.stream());
  MATCHECK_TRY(for_each_expert(call, queue, [](auto...) { return Status(); }));

  PartsCheck parts(composite, *lowered.plan, queue, lowered.unsupported_reason);
  std::int64_t last_expert = 0;
  MATCHECK_TRY(
      for_each_expert(call, queue, [&](std::int64_t expert, std::int64_t first, std::int64_t end) {
        if (first == end || parts.is_done()) return Status();
        Problem part = whole;
        part.geometry.m = end - first;
        part.a.first = whole.a.first.take_rows(first, end - first);
        part.c.first = whole.c.first.take_rows(first, end - first);
        part.b.first.offset_bytes = experts.at(expert, stacked.batch).offset_bytes;
        last_expert = expert;
        return parts.check(part, expert, first * geometry.n);
      }));
  move_findings(composite.report, [&](const Finding& finding) {
    const Shape& index = finding.index;
    return finding.kind == FindingKind::kOperandChanged ? Shape{last_expert, index[0], index[1]}
                                                        : index;
  });
  return parts.conclude();
}

}  // namespace matcheck::detail::inline MATCHECK_MODE
