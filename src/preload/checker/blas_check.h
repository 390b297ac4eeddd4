#pragma once

// Checks the BLAS calls of one thread.

#include <algorithm>
#include <array>
#include <cfenv>
#include <chrono>
#include <new>
#include <optional>
#include <string>

#include "matcheck/adapters/detail/taken_call.h"
#include "matcheck/core/detail/float_environment.h"
#include "preload/checker/complex_scalars.h"
#include "preload/checker/records.h"
#include "preload/checker/saved_matrix.h"
#include "preload/checker/settings.h"

namespace matcheck::preload {

class BlasCheck {
 public:
  /// Samples the call, and saves what it will overwrite.
  void begin(const BlasCall& call, const BlasProduct& product) {
    product_ = product;
    routine_ = &routines_[std::string_view("sdcz").find(call.type) * 2 + (call.is_gemv ? 1 : 0)];
    if (routine_->layer.detail_state == nullptr) {
      const std::string name = call.type + std::string(call.is_gemv ? "gemv" : "gemm");
      routine_->layer = *monitor_.add(name);
      if (records_ != nullptr) routine_->shared = &records_->layer(name);
    }
    is_taken_ = false;
    if (!monitor_.status().ok()) return leave_out(monitor_.status().message());
    if (product.has_extension) return leave_out("conjugating without transposing");
    if (!detail::MonitorAccess::takes_call(monitor_, routine_->layer))
      return record({.name = {}, .skipped = 1});
    const Stopwatch watch(records_);
    is_taken_ = product.beta == 0.0 || save_output();
    if (!is_taken_) leave_out(kNoMemory);
  }

  void end() noexcept {
    if (!is_taken_) return;
    const Stopwatch watch(records_);
    const bool is_directed = std::fegetround() != FE_TONEAREST;
    // NumPy warns of any floating-point flag that it finds after a product.
    const detail::DefaultFloatEnvironment environment;
    arithmetic_ = {.truncates = is_directed, .flush_to_zero = environment.caller_flushes()};
    try {
      record(judge());
    } catch (const std::bad_alloc&) {
      leave_out(kNoMemory);
    }
    saved_.release();
  }

 private:
  static constexpr std::string_view kNoMemory = "no memory for a copy of the operands";

  struct Routine {
    Layer layer = {};
    SharedLayer* shared = nullptr;
  };

  class Stopwatch {
   public:
    explicit Stopwatch(Records* records) noexcept : records_(records) {}
    Stopwatch(const Stopwatch&) = delete;
    Stopwatch& operator=(const Stopwatch&) = delete;
    ~Stopwatch() {
      const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start_;
      if (records_ != nullptr) records_->add_seconds(taken.count());
    }

   private:
    Records* records_;
    std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  };

  /// `expect` would need no copy, but could not confirm a suspect.
  bool save_output() noexcept {
    const std::optional<BlasMatrix> copy = saved_.save(product_.c);
    if (copy) before_ = *copy;
    return copy.has_value();
  }

  Report judge() {
    const BlasProduct& p = product_;
    detail::TakenCall call(monitor_, routine_->layer, routine_->layer, context_);
    if (p.alpha.imag() != 0 || p.beta.imag() != 0) {
      return p.c.dtype == DType::kComplex64 ? judge_complex<float>(call)
                                            : judge_complex<double>(call);
    }
    // Complex numbers are read fastest along the rows. A report must have the caller's indices.
    if (detail::is_complex(p.c.dtype) && p.c.row_stride == 1 && p.c.rows > 1) {
      const detail::Reading turned =
          reading_of(p.b.transposed(), p.a.transposed(), before_.transposed(), p.c.transposed());
      if (const Report report = call.attempt(turned); report.ok())
        return conclude(call, turned, report);
    }
    const detail::Reading reading = reading_of(p.a, p.b, before_, p.c);
    return conclude(call, reading, call.attempt(reading));
  }

  [[nodiscard]] detail::Reading reading_of(const BlasMatrix& a, const BlasMatrix& b,
                                           const BlasMatrix& before, const BlasMatrix& c) const {
    const Scalars scalars = {.alpha = product_.alpha.real(), .beta = product_.beta.real()};
    if (scalars.alpha == 1 && scalars.beta == 0) return reading_of(mm(a.operand(), b.operand()), c);
    const TensorView bias = scalars.beta == 0 ? view(&kZero, c.dtype, {}) : before.tensor();
    return reading_of(addmm(bias, a.operand(), b.operand(), scalars), c);
  }

  [[nodiscard]] detail::Reading reading_of(const Operation& operation, const BlasMatrix& c,
                                           std::optional<Bound> bound = std::nullopt) const {
    // The product may be read turned.
    const std::int64_t width = std::max(product_.c.rows, product_.c.columns);
    return {operation, c.tensor(), arithmetic_, bound,
            detail::MonitorAccess::groups_for(monitor_, width, c.dtype)};
  }

  template <class Real>
  Report judge_complex(detail::TakenCall& call) {
    ComplexScalars<std::complex<Real>> scalars(product_, before_);
    detail::Reading reading = reading_of(scalars.whole(), product_.c);
    Report report = call.attempt(reading);
    if (report.verdict != Verdict::kFail) return conclude(call, reading, report);
    BlasMatrix column = product_.c;
    column.columns = 1;
    std::optional<Report> doubt;
    for (std::int64_t j = 0; j < product_.c.columns; ++j) {
      column.data = product_.c.at(0, j);
      // The terms are in an order that no kernel has, and are rounded once more.
      reading = reading_of(scalars.column(j), column, Bound::kWorstCase);
      report = call.attempt(reading);
      if (report.verdict == Verdict::kFail) return conclude(call, reading, report);
      if (!report.ok()) doubt = report;
    }
    return doubt ? *doubt : conclude(call, reading, report);
  }

  Report conclude(detail::TakenCall& call, const detail::Reading& reading, const Report& report) {
    if (report.verdict == Verdict::kFail) return call.conclude(reading).report;
    call.conclude(report, product_.multiply_adds());
    return report;
  }

  void leave_out(std::string_view reason) noexcept {
    record({.name = {},
            .unchecked_multiply_adds = product_.multiply_adds(),
            .unchecked_reason = std::string(reason)});
  }

  void record(const Report& report) {
    LayerCounters call = {.name = {}, .checked = report.status.ok() ? 1 : 0};
    if (report.status.ok()) call.worst_margin = report.margin;
    call.failed = report.verdict == Verdict::kFail ? 1 : 0;
    if (report.verdict == Verdict::kInconclusive) {
      call.inconclusive = 1;
      const std::string text = to_string(report);
      call.inconclusive_reason = text.substr(0, text.find('\n'));
    }
    if (!report.status.ok()) {
      call.errors = 1;
      call.last_error = report.status.message();
      call.unchecked_multiply_adds = product_.multiply_adds();
    }
    record(std::move(call));
  }

  void record(LayerCounters call) noexcept {
    call.multiply_adds = product_.multiply_adds();
    if (routine_->shared != nullptr) routine_->shared->add(call);
  }

  static constexpr std::complex<double> kZero = 0;

  Monitor monitor_{usable_monitor_options()};
  Context context_;
  Records* records_ = Records::of_this_process();
  std::array<Routine, 8> routines_;

  BlasProduct product_;
  Routine* routine_ = nullptr;
  bool is_taken_ = false;
  Arithmetic arithmetic_;
  BlasMatrix before_;
  SavedMatrix saved_;
};

}  // namespace matcheck::preload
