#pragma once

// Judges one row of attention by its exact value. Only this can fail an output.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <utility>

#include "matcheck/verify/detail/attention/exact_attention.h"
#include "matcheck/verify/report.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// An element that is not right.
struct Objection {
  std::int64_t column = 0;
  /// Without one, the element is wrong.
  Doubt doubt = Doubt::kNone;
  double got = 0;
  double expected = 0;
  double allowed = 0;
};

class AttentionRowJudge {
 public:
  AttentionRowJudge(Arena& arena, const AttentionProblem& problem,
                    const AttentionPrecision& precision, const HostKernels& kernels,
                    const AttentionKernels& sum_kernels) noexcept
      : problem_(&problem),
        precision_(&precision),
        kernels_(&kernels),
        exact_(arena, problem, precision, kernels, sum_kernels),
        got_(arena.take<double>(problem.value_width)),
        line_(arena.take<double>(problem.value_width)),
        poisoned_(arena.take<Doubt>(problem.value_width)) {}

  /// Calls `object(Objection)` for each element that is not right. Without `needs_allowance`, a row
  /// that no ties could excuse is judged as if all keys tied, which is quicker.
  template <class Object>
  RowOutcome judge(const KeyHead& head, const QueryRow& row, const Object& object,
                   bool needs_allowance = true) noexcept {
    kernels_->fetch(row.output, got_);
    RunningNorm output;
    for (std::int64_t column = 0; column < problem_->value_width; ++column)
      output.add(got_[column]);
    RowOutcome outcome = {.is_cleared = true,
                          .output_rms = output.rms(static_cast<double>(problem_->value_width))};
    const auto raise = [&](const Objection& objection) {
      outcome.is_cleared = false;
      object(objection);
    };
    has_looked_for_poison_ = false;
    state_ = exact_.compute(head, row);
    switch (state_) {
      case ExactAttention::State::kComputed:
        judge_elements(outcome, raise, needs_allowance);
        break;
      case ExactAttention::State::kNoVisibleKey:
        for (std::int64_t column = 0; column < problem_->value_width; ++column) {
          const double got = got_[column];
          if (!is_nan(got) && !is_same(got, 0)) raise({.column = column, .got = got});
        }
        outcome.detectable_error = precision_->output_loss;
        break;
      case ExactAttention::State::kNonFiniteInput:
        raise({.doubt = Doubt::kNonFiniteInput});
        break;
      case ExactAttention::State::kOverflow:
        raise({.doubt = Doubt::kPossibleOverflow});
        break;
    }
    return outcome;
  }

  /// For the last row: each element less its exact value, or 0 if that is unknown.
  void write_errors(double* errors) const noexcept {
    for (std::int64_t column = 0; column < problem_->value_width; ++column) {
      const double got = got_[column];
      errors[column] = state_ == ExactAttention::State::kNoVisibleKey && !is_nan(got) ? got : 0;
      if (state_ == ExactAttention::State::kComputed && is_finite(exact_.sums(column).value))
        errors[column] = got - exact_.sums(column).value;
    }
  }

  /// Most kernels mask by arithmetic, in which 0 * NaN and inf - inf are NaN. This is why that
  /// could have put a NaN into a column of the row being judged, if it could. It reads every key.
  Doubt doubt_from_hidden_keys(const KeyHead& head, std::int64_t column) noexcept {
    if (!std::exchange(has_looked_for_poison_, true)) look_for_poison(head);
    return poisoned_[column];
  }

 private:
  template <class Raise>
  void judge_elements(RowOutcome& outcome, const Raise& raise, bool needs_allowance) noexcept {
    const std::int64_t columns = problem_->value_width;
    const auto is_blank = [&](double got) {
      return is_same(got, 0) || (is_nan(got) && exact_.may_see_no_key());
    };
    if (exact_.is_all_masked() && std::all_of(got_, got_ + columns, is_blank)) {
      for (std::int64_t column = 0; column < columns; ++column) {
        outcome.detectable_error =
            std::max(outcome.detectable_error, 2 * exact_.sums(column).largest);
      }
      return;
    }
    RowAllowance allowance = exact_.allowance();
    const auto error_of = [&](std::int64_t column) {
      return std::abs(got_[column] - exact_.sums(column).value);
    };
    double largest_value = 0;
    bool needs_ties = false;
    for (std::int64_t column = 0; column < columns; ++column) {
      const double error = error_of(column);
      needs_ties |= is_finite(error) && !is_within(error, allowance(exact_.sums(column)));
      largest_value = std::max(largest_value, exact_.sums(column).largest);
    }
    bool assumes_ties = false;
    for (std::int64_t column = 0; needs_ties && !needs_allowance && column < columns; ++column) {
      assumes_ties = !is_within(error_of(column), exact_.allowance_if_all_tie(column));
      needs_ties = !assumes_ties;
    }
    if (needs_ties) {
      exact_.add_up_ties();
      allowance = exact_.allowance();
    }
    for (std::int64_t column = 0; column < columns; ++column) {
      const AttentionSums& sums = exact_.sums(column);
      const double allowed = assumes_ties ? exact_.allowance_if_all_tie(column) : allowance(sums);
      const double error = error_of(column);
      if (!is_finite(sums.magnitude)) {
        raise({.column = column, .doubt = Doubt::kNonFiniteInput});
      } else if (is_within(error, allowed)) {
        outcome.used_share = std::max(outcome.used_share, error / allowed);
        outcome.detectable_error =
            std::max(outcome.detectable_error,
                     error + (needs_ties ? allowed : exact_.allowance_if_all_tie(column)));
        if (is_too_coarse(error, largest_value))
          raise({.column = column, .doubt = Doubt::kCoarseAccumulator});
      } else if (!is_rightly_infinite(got_[column], sums.value, allowed)) {
        const bool is_excused = !is_finite(allowed) || may_overflow(got_[column], sums);
        raise({column, is_excused ? Doubt::kPossibleOverflow : Doubt::kNone, got_[column],
               sums.value, allowed});
      }
    }
  }

  /// Whether the allowance is so wide that a pass would mean nothing.
  [[nodiscard]] bool is_too_coarse(double error, double largest_value) const noexcept {
    if (exact_.is_all_masked()) return false;
    return exact_.key_count() * precision_->sum_unit > kCoarsestSum ||
           error > largest_value / 2 + precision_->output_loss;
  }

  [[nodiscard]] bool is_rightly_infinite(double got, double exact, double allowed) const noexcept {
    return !is_finite(got) && !is_nan(got) && is_finite(allowed) &&
           is_negative(got) == is_negative(exact) &&
           std::abs(exact) + allowed > precision_->largest_output;
  }

  /// An overflowed score can also give finite results, since some kernels turn NaN into 0.
  [[nodiscard]] bool may_overflow(double got, const AttentionSums& sums) const noexcept {
    if (exact_.may_overflow()) return true;
    if (is_finite(got)) return false;
    // Until it meets a larger logit, an online softmax gives each value a weight of up to 1.
    return exact_.is_all_masked() || sums.largest > precision_->value.largest ||
           sums.largest > precision_->largest_sum / exact_.key_count();
  }

  void look_for_poison(const KeyHead& head) noexcept {
    std::fill_n(poisoned_, problem_->value_width, Doubt::kNone);
    for (std::int64_t index = 0; index < problem_->keys; ++index) {
      const Doubt of_key = exact_.doubt_about(head.keys.take_rows(index, 1));
      kernels_->fetch(head.values.take_rows(index, 1), line_);
      for (std::int64_t column = 0; column < problem_->value_width; ++column) {
        const double value = line_[column];
        if (poisoned_[column] != Doubt::kNone) continue;
        poisoned_[column] = is_within(value, precision_->value.largest) ? of_key
                            : is_finite(value)                          ? Doubt::kPossibleOverflow
                                                                        : Doubt::kNonFiniteInput;
      }
    }
  }

  /// As for a product: here the allowance of the sum passes half of a typical element.
  static constexpr double kCoarsestSum = 0.75;

  const AttentionProblem* problem_;
  const AttentionPrecision* precision_;
  const HostKernels* kernels_;
  ExactAttention exact_;
  ExactAttention::State state_ = ExactAttention::State::kNoVisibleKey;
  double* got_;
  double* line_;
  Doubt* poisoned_;
  bool has_looked_for_poison_ = false;
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
