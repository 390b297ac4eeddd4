#pragma once

// The check of attention. No checksum survives a softmax, so it recomputes the chosen rows.

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "matcheck/verify/detail/attention/attention_kernels.h"
#include "matcheck/verify/detail/attention/attention_run.h"
#include "matcheck/verify/detail/parts_check.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// `rows_per_read` rows share one read of their keys and values.
inline Status check_attention_work(const Call& call, const AttentionProblem& problem,
                                   const RowChoice& choice, double rows_per_read) noexcept {
  if (std::max({problem.keys, problem.width, problem.value_width}) > kMaxExtent) {
    return failure(StatusCode::kUnsupported, call.name,
                   "{} or {} is too large; expected keys and widths up to 2^31", call.b,
                   AttentionArguments(call).value);
  }
  const auto rows = static_cast<double>(choice.rows.count);
  const auto keys = static_cast<double>(problem.most_keys_of_a_row());
  const auto widths = static_cast<double>(problem.width + problem.value_width);
  return check_work(call.name,
                    static_cast<double>(choice.products.count) *
                        (std::ceil(rows / rows_per_read) * keys * widths + rows * (keys + widths)));
}

/// Leaves out the quick pass where its f32 sums could not clear a row.
inline AttentionKernels choose_attention_kernels(const CompositeCall& composite,
                                                 const AttentionArguments& inputs,
                                                 const AttentionPrecision& precision) noexcept {
  AttentionKernels kernels = attention_kernels(composite.context.options().cpu_backend);
  const bool reads_f64 =
      inputs.key.tensor.dtype == DType::kF64 || inputs.value.tensor.dtype == DType::kF64;
  if (reads_f64 || precision.has_narrow_accumulator() ||
      composite.options.depth == Depth::kExhaustive)
    kernels.add_tile = nullptr;
  return kernels;
}

/// Requires an output with elements. A failure of the device shows in the queue's status.
inline Status judge_attention(const CompositeCall& composite, const AttentionArguments& inputs,
                              Queue& queue, ReportBuilder& builder) noexcept {
  const Call& call = composite.call;
  const VerifyOptions& options = composite.options;
  const AttentionProblem problem(inputs, composite.output);
  const AttentionPrecision precision(inputs, problem, composite.output.dtype,
                                     composite.report.arithmetic, options.bound,
                                     queue.session() == nullptr && composite.caller_flushes);
  const AttentionKernels kernels = choose_attention_kernels(composite, inputs, precision);
  const RowChoice choice = choose_rows(element_count(problem.batch), problem.queries, options);
  MATCHECK_TRY(check_attention_work(call, problem, choice,
                                    kernels.add_tile == nullptr ? 1 : kAttentionBlockRows));
  composite.report.checked_share = share_of(choice);

  const Backend& host = cpu_backend(composite.context.options().cpu_backend);
  AttentionRun run(problem, precision, *host.host_kernels(), kernels, queue, builder);
  double* sinks = nullptr;
  MATCHECK_TRY(divide_scratch(call.name, composite.context, [&](Arena& arena) {
    if (inputs.sinks) sinks = arena.take<double>(problem.heads);
    run.take_memory(arena,
                    choice.products.count * ceil_div(choice.rows.count, kAttentionBlockRows));
  }));
  if (inputs.sinks) {
    queue.fetch(as_matrices(inputs.sinks->tensor, 0, 1, false, problem.heads, true).first, sinks);
    if (!queue.finish()) return {};
  }

  std::int64_t rows_left = options.max_recomputed_elements / problem.value_width;
  const bool reached_end = for_each_run(choice, [&](std::int64_t product, const Spread& rows) {
    const KeyHead head = problem.head(product);
    for (std::int64_t index = 0; index < rows.count; ++index) {
      const QueryRow row = problem.row(product, rows[index], sinks);
      if (rows_left-- == 0) {
        if (run.finish()) builder.add_doubt(Doubt::kUnconfirmedSuspect, row.position);
        return false;
      }
      if (!run.add(head, row)) return false;
    }
    return true;
  });
  if (reached_end) run.finish();
  return {};
}

/// Requires valid arguments and options.
inline Status check_attention(const CompositeCall& composite) noexcept {
  const AttentionArguments inputs(composite.call);
  const Argument output = {"output", composite.output};
  const auto [query, key, value, mask, sinks] = inputs.all();
  Queue queue =
      open_queue(composite.call.name, composite.context, {query, key, value, mask, sinks, &output});
  MATCHECK_TRY(queue.status());

  Report& report = composite.report;
  const VerifyOptions& options = composite.options;
  report.arithmetic = options.arithmetic.value_or(
      default_arithmetic(output.tensor.device.kind, narrowest_input(inputs), output.tensor.dtype,
                         queue.backend().multiplies_f32()));
  report.bound = options.bound;
  report.seed = options.seed;
  report.backend = queue.backend().name();
  ReportBuilder builder(report, options.max_findings);
  if (!is_empty(output.tensor.shape))
    MATCHECK_TRY(judge_attention(composite, inputs, queue, builder));
  MATCHECK_TRY(queue.status());
  report.transfers = queue.transfers();
  if (report.transfers.bytes_to_host > 0 && report.transfers.download_reason.empty())
    report.transfers.download_reason = "rows of attention, which are recomputed there";
  builder.conclude();
  return {};
}

}  // namespace matcheck::detail::inline MATCHECK_MODE
