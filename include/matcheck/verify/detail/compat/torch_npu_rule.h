#pragma once

// The two stages of the torch_npu rule. Its constants are torch_npu's, and have no derivation.

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "matcheck/core/config.h"
#include "matcheck/core/detail/encode.h"
#include "matcheck/verify/detail/sum/summer.h"
#include "matcheck/verify/torch_npu.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// Methods that return bool return false if the queue failed.
class TorchNpuRule {
 public:
  explicit TorchNpuRule(const Problem& problem) noexcept
      : summer_(problem, nullptr, kRowSum, {}, Summer::Mode::kPanels),
        problem_(problem),
        geometry_(problem.geometry),
        rows_(problem.batch_count() * geometry_.m) {}

  void divide(Arena& arena) noexcept {
    errors_ = arena.take<double>(rows_);
    means_ = arena.take<double>(rows_);
    maxima_ = arena.take<double>(rows_);
    summer_.divide_results(arena);
    summer_.divide_scratch(arena);
  }

  /// `row_shape` is the output's shape without its last axis.
  [[nodiscard]] bool flag_rows(Queue& queue, const Shape& row_shape,
                               TorchNpuReport& report) noexcept {
    if (!measure_errors(queue) || !measure_magnitudes(queue, problem_.c, means_)) return false;
    bool is_peaked = true;
    for (std::int64_t row = 0; row < rows_; ++row) {
      const double ratio = in_output_dtype(opaque(maxima_[row] / means_[row]));
      is_peaked = is_peaked && !is_nan(ratio) && !is_within(ratio, kPeakedRatio);
    }
    const auto n = static_cast<double>(geometry_.n);
    for (std::int64_t row = 0; row < rows_; ++row) {
      const double size = in_output_dtype((is_peaked ? maxima_[row] : means_[row]) * kUnit);
      const double limit = kBoundFactor * in_output_dtype(size * (is_peaked ? std::sqrt(n) : n));
      const double error = errors_[row];
      if (!is_finite(error) || !is_finite(means_[row])) ++report.non_finite_rows;
      if (is_nan(error) || !is_finite(limit) || is_within(error, limit + kSlack)) continue;
      if (report.flagged_rows++ > 0) continue;
      report.flagged_row = unravel(row, row_shape);
      report.error = error;
      report.limit = limit;
    }
    return true;
  }

  /// Call it after `flag_rows`.
  [[nodiscard]] bool compare_rerun(Queue& queue, const BatchedMatrix& rerun,
                                   TorchNpuReport& report) noexcept {
    double* const new_means = errors_;
    if (!measure_magnitudes(queue, rerun, new_means)) return false;
    for (std::int64_t row = 0; row < rows_; ++row) {
      const bool both_nan = is_nan(means_[row]) && is_nan(new_means[row]);
      if (!both_nan && !is_same(means_[row], new_means[row])) ++report.changed_rows;
    }
    return true;
  }

 private:
  static constexpr ProbeOptions kRowSum = {.probe = Probe::kRowSum};
  static constexpr double kUnit = 0x1p-8;
  static constexpr double kPeakedRatio = 5;
  static constexpr double kBoundFactor = 5;
  static constexpr double kSlack = 5e-20;

  [[nodiscard]] double in_output_dtype(double value) const noexcept {
    return round_to_float(problem_.c.first.dtype, value);
  }

  [[nodiscard]] bool measure_errors(Queue& queue) noexcept {
    const SumStore& store = summer_.store();
    return store.for_each_panel([&](const Panel& panel) {
      if (!summer_.sum(panel, queue) || !queue.finish()) return false;
      for (std::int64_t index = 0; index < panel.products; ++index) {
        const ProductSums sums = sums_of(store, panel, index, {}, geometry_.k);
        for (std::int64_t row = 0; row < sums.rows; ++row)
          errors_[sums.position(row) / geometry_.n] = sums.residual(row, 0);
      }
      return true;
    });
  }

  [[nodiscard]] bool measure_magnitudes(Queue& queue, const BatchedMatrix& c,
                                        double* means) const noexcept {
    for (std::int64_t batch = 0; batch < problem_.batch_count(); ++batch) {
      const std::int64_t first = batch * geometry_.m;
      queue.magnitudes({c.at(batch, geometry_.batch), means + first, maxima_ + first});
    }
    if (!queue.finish()) return false;
    std::transform(means, means + rows_, means, [&](double sum) {
      return in_output_dtype(sum / static_cast<double>(geometry_.n));
    });
    return true;
  }

  Summer summer_;
  const Problem& problem_;
  const Geometry& geometry_;
  std::int64_t rows_;
  double* errors_ = nullptr;
  double* means_ = nullptr;
  double* maxima_ = nullptr;
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
