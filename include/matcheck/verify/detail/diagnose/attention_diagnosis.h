#pragma once

// The course of attention's diagnosis: find the wrong rows, then replay mistakes on some.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "matcheck/backend/detail/select_backend.h"
#include "matcheck/core/config.h"
#include "matcheck/core/detail/random.h"
#include "matcheck/core/detail/scratch.h"
#include "matcheck/verify/detail/attention/attention_kernels.h"
#include "matcheck/verify/detail/diagnose/attention_bugs.h"
#include "matcheck/verify/detail/diagnose/error_tally.h"
#include "matcheck/verify/detail/lower/quantized_copies.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// Judges every row, and keeps some wrong ones and some others.
class AttentionScan {
 public:
  using Row = AttentionBugSearch::Row;

  /// Returns false if it was interrupted.
  [[nodiscard]] bool run(AttentionReplay& replay, Queue& queue, Diagnosis& diagnosis) noexcept {
    const AttentionProblem& problem = replay.problem;
    ErrorTally errors(problem.queries, problem.value_width, diagnosis);
    std::array<Row, kWrongRows> wrong_rows = {};
    std::array<Row, kRightRows> right_rows = {};
    Reservoir<Row> wrong(wrong_rows);
    Reservoir<Row> right(right_rows);
    for (RowIndex index = {0, 0}; index.product < element_count(problem.batch); ++index.product) {
      for (index.row = 0; index.row < problem.queries; ++index.row) {
        errors.start_row(index.product, index.row);
        const bool is_wrong =
            replay.judge(index, {}, [&](const Objection& x) { errors.add_wrong(x.column, x.got); });
        const Row row = {index,
                         AttentionBugSearch::squares_of(replay.errors(), problem.value_width)};
        if (is_wrong && (count_ == 0 || row.squares > rows_[0].squares)) rows_[0] = row;
        if (is_wrong) count_ = 1;
        (is_wrong ? wrong : right).offer(row);
        queue.count_judged(problem.value_width);
        if (!queue.finish()) return false;
      }
    }
    errors.conclude();
    if (count_ == 0) return true;
    for (const std::span<const Row> sampled : {wrong.items(), right.items()}) {
      for (const Row& row : sampled) {
        if (row.index.product != rows_[0].index.product || row.index.row != rows_[0].index.row)
          rows_[count_++] = row;
      }
    }
    return true;
  }

  /// The worst comes first. There are none if no row is wrong.
  [[nodiscard]] std::span<const Row> rows() const noexcept { return {rows_.data(), count_}; }

 private:
  static constexpr std::size_t kWrongRows = 12;
  static constexpr std::size_t kRightRows = 6;

  std::array<Row, 1 + kWrongRows + kRightRows> rows_ = {};
  std::size_t count_ = 0;
};

/// The same call on copies in host memory, which last as long as the queue.
inline Operation attention_on_host(const AttentionArguments& inputs, TensorView& output,
                                   Queue& queue) noexcept {
  const auto on_host = [&](const Argument& argument) {
    TensorView tensor = argument.tensor;
    if (queue.session() != nullptr)
      move_to_host(tensor, argument.tensor, argument.name, "a diagnosis of attention", queue);
    return tensor;
  };
  AttentionOptions options = inputs.options;
  if (inputs.sinks) options.sinks = on_host(*inputs.sinks);
  output = on_host({"output", output});
  return attention(on_host(inputs.query), on_host(inputs.key), on_host(inputs.value),
                   inputs.mask ? std::optional(on_host(*inputs.mask)) : std::nullopt, options);
}

/// Requires valid arguments, and an output with elements.
inline Status diagnose_attention(const Report& report, const Call& call, TensorView output,
                                 bool caller_flushes, Context& context,
                                 Diagnosis& diagnosis) noexcept {
  const AttentionArguments given(call);
  const Argument given_output = {"output", output};
  const auto [query, key, value, mask, sinks] = given.all();
  Queue queue = open_queue(call.name, context, {query, key, value, mask, sinks, &given_output});
  MATCHECK_TRY(queue.status());
  const Operation operation = attention_on_host(given, output, queue);
  if (!queue.finish()) return queue.status();

  const Call host_call(operation);
  const AttentionArguments inputs(host_call);
  const AttentionProblem problem(inputs, output);
  MATCHECK_TRY(
      check_work("diagnose", static_cast<double>(element_count(problem.batch)) *
                                 static_cast<double>(problem.queries) *
                                 static_cast<double>(problem.most_keys_of_a_row()) *
                                 static_cast<double>(problem.width + problem.value_width)));
  const AttentionPrecision precision(inputs, problem, output.dtype, report.arithmetic, report.bound,
                                     queue.session() == nullptr && caller_flushes);
  const CpuBackend backend = context.options().cpu_backend;
  const HostKernels& kernels = *cpu_backend(backend).host_kernels();
  AttentionReplay replay(problem, precision, kernels, attention_kernels(backend));
  double* scratch = nullptr;
  MATCHECK_TRY(divide_scratch("diagnose", context, [&](Arena& arena) {
    replay.divide(arena, inputs.sinks.has_value());
    scratch = arena.take<double>(AttentionBugSearch::kFittedRows, problem.value_width);
  }));
  if (inputs.sinks) {
    kernels.fetch(as_matrices(inputs.sinks->tensor, 0, 1, false, problem.heads, true).first,
                  replay.sinks);
  }
  AttentionScan scan;
  if (!scan.run(replay, queue, diagnosis) || scan.rows().empty()) return queue.status();
  const Explanation found =
      AttentionBugSearch(replay, scan.rows(), scratch).find(inputs.mask.has_value());
  found.enter_in(diagnosis);
  return {};
}

}  // namespace matcheck::detail::inline MATCHECK_MODE
