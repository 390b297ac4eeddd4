#pragma once

// Takes the products that an operation lowers to through the pipeline, into one report.

#include <cmath>
#include <cstdint>
#include <string_view>

#include "matcheck/args/detail/operation_rules.h"
#include "matcheck/verify/detail/device_check.h"
#include "matcheck/verify/detail/lower/call_rules.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// A check of an operation that is more than one plain product. Its report has the operation and
/// the output's shape already.
struct CompositeCall {
  const Call& call;
  /// With `quantized`, its as_decoded().
  const TensorView& output;
  const QuantizedState* quantized;
  const VerifyOptions& options;
  Context& context;
  bool caller_flushes;
  Report& report;
};

/// Replaces the index of each listed finding by `move(finding)`.
template <class Move>
void move_findings(Report& report, const Move& move) noexcept {
  Findings moved;
  for (Finding finding : report.findings) {
    finding.index = move(finding);
    moved.push_back(finding);
  }
  report.findings = moved;
}

/// Positions count in the row-major order of the report's shape, whose last axis is the products'
/// columns. The parts use the context's scratch memory.
class PartsCheck {
 public:
  /// `unsupported_reason` is why a device cannot screen the parts, if so.
  PartsCheck(const CompositeCall& composite, const Plan& plan, Queue& queue,
             std::string_view unsupported_reason) noexcept
      : composite_(composite),
        plan_(plan),
        queue_(queue),
        unsupported_reason_(unsupported_reason),
        weights_(composite.call.weights) {
    // The checksums of quantised weights are floats, and no use to an exact product.
    if (plan.precision().is_exact() && weights_.quantized) weights_.checksums = {};
    if (composite.call.has_epilogue()) take_epilogue(composite.call.details->epilogue);
  }

  /// For an output whose axes the report has in another order. `arrange(factors)` must give a view
  /// that broadcasts to the report's shape.
  template <class Arrange>
  void arrange_factors(const Arrange& arrange) noexcept {
    if (!epilogue_) return;
    for (EpilogueStep& step : epilogue_->steps.steps) {
      if (step.factors) step.factors = arrange(*step.factors);
    }
  }

  /// `part` says which of the prepared weights' checksums are those of the problem's B.
  Status check(Problem& problem, std::int64_t part, std::int64_t first_position) noexcept {
    const Geometry& geometry = problem.geometry;
    const std::int64_t rows = problem.batch_count() * geometry.m;
    if (rows == 0 || geometry.n == 0) return {};
    Report& report = composite_.report;
    const RowChoice choice = choose_rows(problem.batch_count(), geometry.m, composite_.options);
    weights_.part = part;
    MATCHECK_TRY(queue_.status());
    if (epilogue_) {
      epilogue_->shape = report.shape;
      problem.epilogue = &*epilogue_;
    }
    const Check check = {composite_.call.name, problem, weights_,      plan_,
                         composite_.options,   choice,  first_position};
    MATCHECK_TRY(queue_.session() == nullptr
                     ? check_in_panels(check, queue_, composite_.context, report)
                     : check_on_device(check, problem, unsupported_reason_, queue_,
                                       composite_.context, report));
    const std::int64_t chosen = choice.products.count * choice.rows.count;
    output_.add(report.output_rms * std::sqrt(static_cast<double>(chosen)));
    chosen_rows_ += chosen;
    rows_ += rows;
    return {};
  }

  [[nodiscard]] bool is_done() const noexcept { return has_ended(composite_.report); }

  Status conclude() noexcept {
    Report& report = composite_.report;
    MATCHECK_TRY(queue_.status());
    plan_.describe(report);
    report.transfers = queue_.transfers();
    ReportBuilder(report, composite_.options.max_findings).conclude();
    if (rows_ == 0) return {};
    report.output_rms = output_.rms(static_cast<double>(chosen_rows_));
    report.checked_share = static_cast<double>(chosen_rows_) / static_cast<double>(rows_);
    return {};
  }

 private:
  void take_epilogue(const EpilogueSteps& steps) noexcept {
    for (EpilogueStep& step : epilogue_.emplace(Epilogue{steps, {}}).steps.steps) {
      if (step.factors && queue_.session() != nullptr)
        move_to_host(*step.factors, TensorView(*step.factors), "factors",
                     "factors, which the host applies", queue_);
    }
  }

  const CompositeCall& composite_;
  const Plan& plan_;
  Queue& queue_;
  std::string_view unsupported_reason_;
  OperandState weights_;
  SparseOptional<Epilogue> epilogue_;
  RunningNorm output_;
  std::int64_t chosen_rows_ = 0;
  std::int64_t rows_ = 0;
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
