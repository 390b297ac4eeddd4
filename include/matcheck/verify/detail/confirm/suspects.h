#pragma once

// Recomputes the rows that a screen could not clear, while B and the budget last.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <utility>

#include "matcheck/backend/detail/queue.h"
#include "matcheck/core/config.h"
#include "matcheck/verify/detail/confirm/confirmer.h"
#include "matcheck/verify/detail/lower/plan.h"
#include "matcheck/verify/detail/sum/encoder.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// The tensors of a check, and the memory to look at them again.
struct Operands {
  Operands(const Problem& lowered, const OperandState& b_operand) noexcept
      : problem(lowered),
        weights(b_operand),
        prepared(prepared_checksums(weights, problem.geometry.k)) {}

  void divide(Arena& arena, int groups) noexcept {
    confirm = ConfirmScratch(arena, problem);
    if (prepared != nullptr && has_b())
      projection = arena.take<double>(2 * problem.geometry.k, groups);
  }

  [[nodiscard]] bool has_b() const noexcept { return prepared == nullptr || !weights.detached; }

  const Problem& problem;
  const OperandState& weights;
  const PreparedChecksums* prepared;
  ConfirmScratch confirm;
  /// For the sums and norms of prepared weights.
  double* projection = nullptr;
};

/// Methods that return bool return false if the queue failed, unless their name asks a question.
class Suspects {
 public:
  Suspects(const Plan& plan, const Operands& operands, Queue& queue,
           ReportBuilder& builder) noexcept
      : operands_(operands),
        queue_(queue),
        builder_(builder),
        confirmer_(queue, plan.bound, operands.confirm, builder) {}

  [[nodiscard]] Confirmer& confirmer() noexcept { return confirmer_; }
  [[nodiscard]] bool have_weights_changed() const noexcept { return have_weights_changed_; }

  [[nodiscard]] bool confirm(const Block& block, const PartsEvidence& evidence) noexcept {
    if (operands_.prepared != nullptr && !std::exchange(are_weights_compared_, true) &&
        !compare_weights(block.b)) {
      return false;
    }
    const bool turns = operands_.problem.is_thin() && block.c.rows > block.c.columns;
    return have_weights_changed_ ||
           confirmer_.confirm(turns ? block.transposed() : block, evidence);
  }

 private:
  /// Recomputing with changed weights would confirm the kernel's result and hide the corruption.
  [[nodiscard]] bool compare_weights(const Matrix& b) noexcept {
    const PreparedChecksums& prepared = *operands_.prepared;
    const ChecksumTable& table = prepared.table;
    Backend& maker = prepared.host_backend != nullptr ? *prepared.host_backend : queue_.backend();
    const ProjectJob job = {b, prepared.coefficients.values, table.groups, operands_.projection,
                            operands_.projection + b.rows * table.groups};
    maker.project(job, queue_.stream());
    if (!queue_.finish()) return false;

    // One backend repeats its bits. Another, such as a device that has entered saturation mode, may
    // differ by the rounding of both sums.
    const double count = prepared.coefficients.groups[0].count;
    const double unit = format_of(table.dtype).unit();
    const double slack =
        maker.name() == prepared.backend_name ? 0 : 2 * gamma(count + 2, unit) * std::sqrt(count);
    const double scale = prepared.coefficients.table_scale;
    const double inverse_scale = opaque(1 / scale);
    const bool is_linear = operands_.weights.preparation == Preparation::kForLinear;
    for (std::int64_t k = 0; k < b.rows; ++k) {
      const double norm = table.at(table.norm_position(k));
      const double allowed =
          slack == 0
              ? 0
              : slack * (norm + format_of(table.dtype).min_normal() * std::max(1.0, inverse_scale));
      for (int g = 0; g < table.groups; ++g) {
        const double sum = job.sums[k * table.groups + g];
        const double scaled = sum * inverse_scale;
        const double got =
            table.dtype == DType::kF64 ? scaled : static_cast<double>(static_cast<float>(scaled));
        const double expected = table.at(table.sum_position(g, k));
        if (is_same(got, expected) || (is_nan(got) && is_nan(expected)) ||
            (slack > 0 && (!is_finite(norm) || is_within(got - expected, allowed)))) {
          continue;
        }
        have_weights_changed_ = true;
        builder_.add_finding({FindingKind::kOperandChanged, is_linear ? Shape{g, k} : Shape{k, g},
                              sum, expected * scale, allowed * scale});
      }
    }
    return true;
  }

  const Operands& operands_;
  Queue& queue_;
  ReportBuilder& builder_;
  Confirmer confirmer_;
  bool are_weights_compared_ = false;
  bool have_weights_changed_ = false;
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
