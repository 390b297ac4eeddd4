#pragma once

// Runs a kernel on one case of a sweep, and says what is wrong with it.

#include <algorithm>
#include <cstddef>
#include <memory>
#include <variant>
#include <vector>

#include "matcheck/core/detail/float_environment.h"
#include "matcheck/testing/detail/attention_case.h"
#include "matcheck/testing/detail/convolution_case.h"
#include "matcheck/testing/detail/product_case.h"
#include "matcheck/verify/verify.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// The tensors of one case, and one run of the kernel on them.
class Run {
 public:
  Run(KernelRef<KernelCall> kernel, const SweepCase& setup, const SweepOptions& options,
      Poison poison)
      : options_(options),
        memory_(std::make_shared<CaseMemory>(poison)),
        call_{setup, {}, {}, {}, {}},
        operands_(make_tensors()) {
    call_.detail_memory = memory_;
    const auto before = memory_->input_bytes();
    is_declined = !kernel(call_);
    changed_inputs = before != memory_->input_bytes();
  }

  [[nodiscard]] const GuardedTensor& output() const noexcept { return memory_->output(); }

  [[nodiscard]] Report check(Context& context) const {
    const VerifyOptions options = {.arithmetic = options_.arithmetic,
                                   .depth = Depth::kExhaustive,
                                   .max_findings = Findings::kCapacity};
    return std::visit(
        [&](const auto& c) { return verify(operands_.operation, c, options, context); },
        operands_.output);
  }
  [[nodiscard]] Diagnosis explain(Context& context) const {
    return std::visit(
        [&](const auto& c) { return diagnose(check(context), operands_.operation, c, context); },
        operands_.output);
  }

  bool is_declined = false;
  bool changed_inputs = false;

 private:
  CaseOperands make_tensors() {
    const DefaultFloatEnvironment environment;
    switch (options_.operation) {
      case OperationKind::kAttention:
        return {make_attention_case(options_, *memory_, call_), TensorView(call_.c)};
      case OperationKind::kConvolution:
        return {make_convolution_case(options_, *memory_, call_), TensorView(call_.c)};
      default:
        return ProductCase(options_, *memory_, call_).make();
    }
  }

  const SweepOptions& options_;
  std::shared_ptr<CaseMemory> memory_;
  KernelCall call_;
  CaseOperands operands_;
};

struct Outcome {
  bool is_declined = false;
  Defect defect = Defect::kNone;
  Report report = {};
};

class Trial {
 public:
  Trial(KernelRef<KernelCall> kernel, const SweepOptions& options) noexcept
      : kernel_(kernel), options_(options), poison_{Poison::of(output_dtype_of(options)), true} {}

  /// A wrong result is run again with less poison, to see which poison it took in.
  [[nodiscard]] Outcome judge(const SweepCase& setup) {
    const Run run(kernel_, setup, options_, poison_);
    if (run.is_declined) return {.is_declined = true};
    Outcome outcome = {.report = run.check(context_)};
    if (run.changed_inputs) {
      outcome.defect = Defect::kWritesToInput;
    } else if (!run.output().has_intact_guard()) {
      outcome.defect = Defect::kWritesOutsideOutput;
    } else if (leaves_elements(run, setup)) {
      outcome.defect = Defect::kUnwrittenOutput;
    } else if (outcome.report.ok() || outcome.report.verdict == Verdict::kError) {
      return outcome;
    } else if (passes_with(setup, {std::byte{0}, true})) {
      outcome.defect = Defect::kReadsOutput;
    } else if (passes_with(setup, {})) {
      outcome.defect = Defect::kReadsOutsideInput;
    } else if (outcome.report.verdict == Verdict::kFail) {
      outcome.defect = Defect::kWrongValues;
    }
    return outcome;
  }

  /// Poison shows where an output is unwritten, but would hide the pattern of wrong values.
  [[nodiscard]] Diagnosis explain(const SweepCase& setup, Defect defect) {
    return Run(kernel_, setup, options_, defect == Defect::kWrongValues ? Poison{} : poison_)
        .explain(context_);
  }

 private:
  [[nodiscard]] bool passes_with(const SweepCase& setup, Poison poison) {
    return Run(kernel_, setup, options_, poison).check(context_).ok();
  }

  /// Poison that was read comes out unchanged too, but a finite marker does not.
  [[nodiscard]] bool leaves_elements(const Run& run, const SweepCase& setup) const {
    const std::vector<bool> poisoned = run.output().find_elements(poison_.output);
    if (std::find(poisoned.begin(), poisoned.end(), true) == poisoned.end()) return false;
    const Run again(kernel_, setup, options_, {Poison::kMarker, true});
    const std::vector<bool> marked = again.output().find_elements(Poison::kMarker);
    for (std::size_t index = 0; index < marked.size(); ++index) {
      if (poisoned[index] && marked[index]) return true;
    }
    return false;
  }

  KernelRef<KernelCall> kernel_;
  const SweepOptions& options_;
  Poison poison_;
  Context context_;
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
