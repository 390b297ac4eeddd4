#pragma once

// The lower stage of a check whose operands are at hand.

#include <optional>
#include <string_view>

#include "matcheck/core/config.h"
#include "matcheck/verify/detail/lower/layer_plan.h"
#include "matcheck/verify/detail/panel_check.h"

namespace matcheck::detail::inline MATCHECK_MODE {

class LoweredCall {
 public:
  LoweredCall() noexcept {}  // NOLINT(modernize-use-equals-default): that would clear the plan.
  LoweredCall(const LoweredCall&) = delete;
  LoweredCall& operator=(const LoweredCall&) = delete;

  /// Checks the arguments and sets all members. With `quantized`, `output` is its as_decoded().
  Status lower(const Call& call, const TensorView& output, const QuantizedState* quantized,
               const VerifyOptions& options, const Context& context, bool caller_flushes,
               Report& report) noexcept {
    report.operation = call.kind;
    // A signature says nothing of how the activations or the output are quantised, or of an
    // epilogue.
    const PreparedChecksums* const layer =
        quantized == nullptr && call.quantized_a() == nullptr && call.details == nullptr
            ? prepared_checksums(call.weights, 1)
            : nullptr;
    Backend* host_backend = nullptr;
    if (layer != nullptr && call.b.tensor.device == Device() && options.depth == Depth::kScreen) {
      host_backend = &cpu_backend(context.options().cpu_backend);
      plan = layer->plan.find<Plan>(
          signature_of(CallKind::of(call, output), options, host_backend, caller_flushes));
    }
    if (plan != nullptr &&
        lower_dense(call, output, layer->b, layer->b_start, layer->b_bytes, problem)) {
      MATCHECK_TRY(check_options(call.name, options, /*has_operands=*/true));
      report.shape = output.shape;
      queue.emplace(*host_backend, context.options().parallel_for,
                    &ContextAccess::progress(context));
      return {};
    }
    MATCHECK_TRY(lower_checked(call, output, options, context, problem, quantized));
    report.shape = output.shape;
    return open_and_plan(call, output, layer, options, context, caller_flushes);
  }

  /// Chooses the rows, and states their share in the report.
  [[nodiscard]] Check check(const Call& call, const VerifyOptions& options,
                            Report& report) const noexcept {
    const RowChoice choice = choose_rows(problem.batch_count(), problem.geometry.m, options);
    report.checked_share = share_of(choice);
    return {call.name, problem, call.weights, *plan, options, choice};
  }

  [[nodiscard]] std::string_view why_not_queued(const VerifyOptions& options) const noexcept {
    return options.depth == Depth::kExhaustive ? "Depth::kExhaustive" : unsupported_reason;
  }

  /// The rest of `lower`, once the problem is set. The plan is kept in `layer` unless that is null.
  MATCHECK_RARE Status open_and_plan(const Call& call, const TensorView& tensor,
                                     const PreparedChecksums* layer, const VerifyOptions& options,
                                     const Context& context, bool caller_flushes) noexcept {
    fold_batches_into_rows(problem);
    const Argument plain_output = {"output", tensor};
    const Argument* const output = problem.c.first.is_quantized() ? nullptr : &plain_output;
    const Queue& opened =
        queue.emplace(open_queue(call.name, context, tensor.device,
                                 {call.plain_a(), call.plain_b(), call.read_bias(), output}));
    MATCHECK_TRY(opened.status());
    if (opened.session() != nullptr) {
      // The screen does not read prepared weights, so their layout does not matter.
      const bool reads_b = !call.weights.checksums || options.depth == Depth::kExhaustive;
      const bool must_decode =
          call.plain_a() == nullptr || output == nullptr || (call.plain_b() == nullptr && reads_b);
      unsupported_reason =
          must_decode ? "quantised tensors other than prepared weights"
                      : find_unsupported_reason(
                            opened, JobKind::kProduct,
                            {&call.a, reads_b ? &call.b : nullptr, call.read_bias(), output});
    }
    const void* backend = &opened.backend();
    if (opened.session() != nullptr) backend = opened.backend().name().data();
    const CallSignature signature =
        signature_of(CallKind::of(call, tensor), options, backend, caller_flushes);
    if (layer != nullptr && (plan = layer->plan.find<Plan>(signature)) != nullptr) return {};
    const DeviceKind device = tensor.device.kind;
    plan = &own_plan_.emplace(product_facts(call, problem), problem.geometry.n,
                              probe_for(call.weights, options, device), options, device,
                              opened.backend(), caller_flushes);
    if (layer != nullptr) layer->plan.offer(signature, *plan);
    return {};
  }

  Problem problem;
  std::optional<Queue> queue;
  const Plan* plan = nullptr;
  /// On a device: why it cannot screen these tensors; empty if they can.
  std::string_view unsupported_reason;

 private:
  std::optional<Plan> own_plan_;
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
