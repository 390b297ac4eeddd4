#pragma once

// The course of a check after lowering: sum, screen, confirm, report. docs/architecture.md shows
// how host checks, devices' suspects and expectations enter it.

#include <algorithm>
#include <cstdint>
#include <optional>

#include "matcheck/backend/detail/queue.h"
#include "matcheck/core/config.h"
#include "matcheck/verify/detail/confirm/checksum_judge.h"
#include "matcheck/verify/detail/confirm/suspects.h"
#include "matcheck/verify/detail/screen/sampler.h"
#include "matcheck/verify/detail/screen/screen.h"
#include "matcheck/verify/detail/screen/whole_rows.h"
#include "matcheck/verify/detail/sum/masks.h"
#include "matcheck/verify/detail/sum/summer.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// What a check has besides its sums.
struct Resources {
  /// Null if the operands are gone.
  const Operands* operands = nullptr;
  /// Null for an expectation.
  const Summer* summer = nullptr;
  const MaskedRows::Scratch* masks = nullptr;
  /// As in ReportBuilder.
  std::int64_t first_position = 0;
};

/// Samples show what the output's own rounding hides from a checksum. Where that is no coarser
/// than the sum's, they are needed only to measure the noise of a row that does not clear. Where
/// they cover every column, they make the check exhaustive at no cost.
inline bool needs_samples(const Plan& plan, const Coefficients& coefficients) noexcept {
  return plan.precision().has_coarse_output() || plan.precision().partial_unit > 0 ||
         coefficients.columns <= kMaxSentinels;
}

/// Methods that return bool return false if the queue failed, unless their name asks a question.
class Pipeline {
 public:
  Pipeline(const Plan& plan, const VerifyOptions& options, const Resources& resources, Queue& queue,
           Report& report) noexcept
      : plan_(plan),
        options_(options),
        resources_(resources),
        queue_(queue),
        builder_(report, options.max_findings, resources.first_position) {
    plan.describe(report);
  }

  static bool has_elements_to_judge(const Plan& plan, const Shape& shape) noexcept {
    return plan.has_finite_scalars && !is_empty(shape);
  }

  /// Completes the report. `sum(panel)` queues what the store still lacks of a panel, and returns
  /// false on a failure. Without a store, every element is recomputed.
  template <class Sum>
  Status run(const RowChoice& choice, const SumStore* store, const Sum& sum) noexcept {
    Report& report = builder_.report();
    if (queue_.status().ok() && has_elements_to_judge(plan_, report.shape)) {
      if (plan_.precision().is_too_coarse()) builder_.add_doubt(Doubt::kCoarseAccumulator, 0);
      if (store == nullptr) {
        confirm_all(choice);
      } else {
        const auto check = [&](const Panel& panel) {
          return sum(panel) && queue_.finish() && judge_panel(*store, panel) && !is_done();
        };
        static_cast<void>(takes_all(choice) ? store->for_each_panel(check)
                                            : store->for_each_panel(choice, check));
        if (options_.depth == Depth::kExhaustive) builder_.add_doubt(Doubt::kUnconfirmedSuspect, 0);
      }
    } else if (!is_empty(report.shape)) {
      builder_.add_doubt(Doubt::kNonFiniteInput, 0);
    }
    if (!queue_.status().ok()) return queue_.status();
    report.transfers = queue_.transfers();
    builder_.conclude();
    return {};
  }

 private:
  using Extras = NoiseModel::Extras;

  /// What the samples of one product say about its kernel.
  struct Sampled {
    PartsEvidence parts;
    double noise_gain = 1;
    /// Some sample was too far off, and made its row a suspect.
    bool has_outlier = false;
  };

  [[nodiscard]] bool is_done() const noexcept {
    return builder_.is_done() || (suspects_ && suspects_->have_weights_changed());
  }

  /// What is left of the budget, in elements.
  [[nodiscard]] std::int64_t recomputable() noexcept {
    if (resources_.operands == nullptr || !resources_.operands->has_b()) return 0;
    return options_.max_recomputed_elements - builder_.report().recomputed_elements;
  }
  [[nodiscard]] bool can_recompute(const ProductSums& sums) noexcept {
    return recomputable() >= sums.coefficients.columns;
  }

  /// Most checks never need it, so it is made late.
  [[nodiscard]] Suspects& suspects() noexcept {
    return suspects_ ? *suspects_
                     : suspects_.emplace(plan_, *resources_.operands, queue_, builder_);
  }

  MATCHECK_RARE void confirm_all(const RowChoice& choice) noexcept {
    static_cast<void>(for_each_run(choice, [&](std::int64_t product, const Spread& rows) {
      const Block block = rows.rows_of(resources_.operands->problem.block(product));
      const std::int64_t count = std::min(rows.count, recomputable() / block.c.columns);
      if (count > 0 && !suspects().confirm(block.take_rows(0, count), {})) return false;
      if (count < rows.count && !is_done()) {
        builder_.report().suspect_rows += rows.count - count;
        builder_.add_doubt(Doubt::kUnconfirmedSuspect, block.position(count, 0));
      }
      return count == rows.count && !is_done();
    }));
  }

  [[nodiscard]] bool samples_first(const ProductSums& sums, const Panel& panel,
                                   std::int64_t index) noexcept {
    const Summer* const summer = resources_.summer;
    return summer == nullptr || summer->whole_rows(panel, index) != nullptr ||
           !can_recompute(sums) || needs_samples(plan_, sums.coefficients);
  }

  MATCHECK_PASSING_PATH [[nodiscard]] bool judge_panel(const SumStore& store,
                                                       const Panel& panel) noexcept {
    const ProductFacts& facts = plan_.precision().product;
    for (std::int64_t index = 0; index < panel.products && !is_done(); ++index) {
      const ProductSums sums = sums_of(store, panel, index, facts.scalars, facts.k);
      const std::int64_t recomputed = builder_.report().recomputed_elements;
      const bool screens_first = !samples_first(sums, panel, index);
      std::int64_t cleared = 0;
      if (screens_first) {
        Screen screen(plan_, sums, plan_.noise, kSuspectSigmas, builder_);
        while (cleared < sums.rows && screen.clears(cleared)) ++cleared;
        screen.conclude(&plan_.bound);
      }
      if (cleared < sums.rows && !look_closer(sums, panel, index, cleared, screens_first)) {
        return false;
      }
      // Recomputed elements were counted on the way.
      queue_.count_judged(sums.rows * sums.coefficients.columns -
                          (builder_.report().recomputed_elements - recomputed));
    }
    return true;
  }

  /// Goes on from the first `cleared` rows, after which the screen `has_stopped` or never started.
  MATCHECK_RARE [[nodiscard]] bool look_closer(const ProductSums& sums, const Panel& panel,
                                               std::int64_t index, std::int64_t cleared,
                                               bool has_stopped) noexcept {
    bool* const is_suspect = sums.output.is_suspect;
    std::fill_n(is_suspect, sums.rows, false);
    std::optional<Block> block;
    if (resources_.operands != nullptr) {
      block = panel.rows_of(resources_.operands->problem.block(panel.first_product + index));
    }
    const Screen plain(plan_, sums, plan_.noise, kSuspectSigmas, builder_);
    if (resources_.masks != nullptr) {
      take_out_masks(sums, *block, resources_.summer->checksums(index), plain, cleared);
    }
    Sampled sampled;
    if (resources_.summer != nullptr &&
        !take_samples(sums, *block, resources_.summer->whole_rows(panel, index), sampled)) {
      return false;
    }
    sampled.has_outlier =
        std::find(is_suspect, is_suspect + sums.rows, true) != is_suspect + sums.rows;

    // Without its one excess this row would have passed unsampled, at the narrow threshold that
    // such a pass states. So noise may excuse it, and others, only once it has proved right.
    const bool is_lone = has_stopped && plain.test(cleared).excesses == 1;
    if (is_lone) {
      is_suspect[cleared] = true;
      if (!settle(sums, block, cleared, cleared + 1, sampled)) return false;
      is_suspect[cleared] = false;
    }
    if (builder_.report().finding_count > 0) sampled.noise_gain = 1;
    screen_rest(sums, cleared, is_lone, sampled);
    return settle(sums, block, 0, sums.rows, sampled);
  }

  MATCHECK_RARE void take_out_masks(const ProductSums& sums, const Block& block,
                                    const Checksums& checksums, const Screen& screen,
                                    std::int64_t first_row) noexcept {
    std::optional<MaskedRows> masked;
    for (std::int64_t row = first_row; row < sums.rows; ++row) {
      if (!MaskedRows::may_be_masked(sums, row) || screen.test(row).is_valid != 0) continue;
      if (queue_.stream().is_interrupted()) return;
      if (!masked) masked.emplace(plan_, sums, block, checksums, *resources_.masks, queue_);
      masked->sum_again(row);
    }
    if (masked) masked->conclude(builder_);
  }

  [[nodiscard]] bool take_samples(const ProductSums& sums, const Block& block,
                                  const Encoding* whole_rows, Sampled& sampled) noexcept {
    Sampler sampler(plan_, sums, suspects().confirmer(), can_recompute(sums));
    if (!sampler.sample(block, resources_.operands->prepared, sampled.parts)) return false;
    sampled.noise_gain = sampler.noise_gain();
    if (whole_rows == nullptr) return true;
    const ConfirmScratch& scratch = resources_.operands->confirm;
    WholeRows(plan_, sums)
        .mark_suspects(*whole_rows, block, scratch.column_sizes(), scratch.columns, queue_);
    return true;
  }

  /// As narrow as the samples allow, or else so wide that no correct row should need recomputing.
  [[nodiscard]] Screen screen_for(const ProductSums& sums, const Sampled& sampled,
                                  bool recomputes) noexcept {
    if (!recomputes)
      return {plan_, sums, plan_.noise_with(Extras::kPartsAndDrift), kFinalSigmas, builder_};
    if (plan_.precision().partial_unit == 0 || sampled.parts.rules_out_parts(/*tolerated=*/0)) {
      return {plan_, sums, plan_.noise, kSuspectSigmas * sampled.noise_gain, builder_};
    }
    const NoiseModel noise = plan_.noise_with(Extras::kParts);
    const double gain =
        gain_beside_parts(sampled.noise_gain, plan_.noise.relative(), noise.relative());
    return {plan_, sums, noise, kSuspectSigmas * gain, builder_};
  }

  /// Marks the suspects from `first_row` on. That row may be settled already.
  void screen_rest(const ProductSums& sums, std::int64_t first_row, bool is_first_settled,
                   const Sampled& sampled) noexcept {
    const bool recomputes = can_recompute(sums);
    const bool is_f64 = plan_.precision().product.input == DType::kF64;
    Screen screen = screen_for(sums, sampled, recomputes);
    for (std::int64_t row = first_row; row < sums.rows; ++row) {
      bool& is_suspect = sums.output.is_suspect[row];
      const bool is_clear = screen.clears(row, /*may_pass=*/!is_suspect);
      if (is_clear || (is_first_settled && row == first_row)) continue;
      // Every element of a row with a NaN is in doubt, so recomputing it would only cost time. The
      // norm of a row of finite doubles can be infinite.
      is_suspect = is_f64 ? !is_nan(sums.a_norm(row)) : is_finite(sums.a_norm(row));
      if (!is_suspect) builder_.add_doubt(Doubt::kNonFiniteInput, sums.position(row));
    }
    ElementBound bound = plan_.bound;
    sampled.parts.narrow(bound, /*tolerated=*/0);
    screen.conclude(recomputes ? &bound : nullptr);
  }

  /// Recomputes runs of suspect rows while B and the budget last, and judges the rest by checksum.
  [[nodiscard]] bool settle(const ProductSums& sums, const std::optional<Block>& block,
                            std::int64_t first_row, std::int64_t end_row,
                            const Sampled& sampled) noexcept {
    const bool* const is_suspect = sums.output.is_suspect;
    const bool* const last = is_suspect + end_row;
    builder_.report().suspect_rows += std::count(is_suspect + first_row, last, true);
    for (const bool* run = std::find(is_suspect + first_row, last, true);
         run != last && !is_done();) {
      const std::int64_t row = run - is_suspect;
      // With a large B the first row goes alone: if it is wrong all over, it fills the report
      // without the cost of a whole tile.
      const bool goes_alone = builder_.report().recomputed_elements == 0 &&
                              sums.depth * static_cast<double>(sums.coefficients.columns) > 0x1p20;
      const std::int64_t wanted = goes_alone ? 1 : std::find(run, last, false) - run;
      const std::int64_t rows = std::min(wanted, recomputable() / sums.coefficients.columns);
      if (rows == 0) {
        judge_by_checksum(sums, row, sampled);
      } else if (!suspects().confirm(block->take_rows(row, rows), sampled.parts)) {
        return false;
      }
      run = std::find(run + std::max<std::int64_t>(rows, 1), last, true);
    }
    return true;
  }

  void judge_by_checksum(const ProductSums& sums, std::int64_t row,
                         const Sampled& sampled) noexcept {
    const std::int64_t position = sums.position(row);
    if (!sums.is_measured(row)) return builder_.add_doubt(Doubt::kUnconfirmedSuspect, position);
    // The budget may have ended after a narrower screen.
    Screen screen = screen_for(sums, sampled, /*recomputes=*/false);
    if (!screen.clears(row)) {
      // The worst-case threshold knows nothing of factors.
      if (plan_.precision().product.scaled_roundings > 0)
        return builder_.add_doubt(Doubt::kUnconfirmedSuspect, position);
      return ChecksumJudge(plan_, sums, row).judge(builder_);
    }
    screen.conclude(nullptr);
    if (sampled.has_outlier) builder_.add_doubt(Doubt::kUnconfirmedSuspect, position);
  }

  const Plan& plan_;
  const VerifyOptions& options_;
  Resources resources_;
  Queue& queue_;
  ReportBuilder builder_;
  std::optional<Suspects> suspects_;
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
