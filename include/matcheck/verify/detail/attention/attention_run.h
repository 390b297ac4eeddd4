#pragma once

// Takes the chosen rows of attention through their judges, and the outcomes into the report.

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <utility>

#include "matcheck/backend/detail/backend.h"
#include "matcheck/backend/detail/host_tasks.h"
#include "matcheck/verify/detail/attention/host_copies.h"
#include "matcheck/verify/detail/attention/quick_attention.h"
#include "matcheck/verify/detail/attention/row_judge.h"
#include "matcheck/verify/detail/report/report_builder.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// Rows that share their keys form blocks. Tasks clear a wave of blocks, and the calling thread
/// then reports in the rows' order, so the report does not depend on the threads.
class AttentionRun {
 public:
  /// Without an `add_tile`, every row is recomputed exactly.
  AttentionRun(const AttentionProblem& problem, const AttentionPrecision& precision,
               const HostKernels& kernels, const AttentionKernels& own_kernels, Queue& queue,
               ReportBuilder& builder) noexcept
      : problem_(problem),
        precision_(precision),
        kernels_(kernels),
        own_kernels_(own_kernels),
        queue_(queue),
        builder_(builder) {}

  /// `most_blocks` is at least 1.
  void take_memory(Arena& arena, std::int64_t most_blocks) noexcept {
    const bool is_on_device = queue_.session() != nullptr;
    const std::int64_t affordable =
        has_quick_pass() ? kWaveBlocks
                         : kWaveKeys / std::max<std::int64_t>(problem_.most_keys_of_a_row(), 1);
    wave_blocks_ =
        is_on_device ? 1
                     : std::clamp<std::int64_t>(affordable, 1, std::min(most_blocks, kWaveBlocks));
    blocks_ = arena.take<Block>(wave_blocks_);
    for (std::int64_t index = 0; index < wave_blocks_; ++index) {
      Block block;
      block.rows = arena.take<QueryRow>(kAttentionBlockRows);
      block.outcomes = arena.take<RowOutcome>(kAttentionBlockRows);
      if (has_quick_pass())
        block.quick.emplace(arena, problem_, precision_, kernels_, own_kernels_);
      if (!has_quick_pass() || index == 0)
        block.exact.emplace(arena, problem_, precision_, kernels_, own_kernels_);
      if (blocks_ != nullptr) std::construct_at(blocks_ + index, block);
    }
    if (is_on_device)
      copies_.emplace(arena, problem_, problem_.row(0, 0, nullptr), queue_, kernels_);
  }

  /// False once more rows would add nothing, or the queue has failed.
  [[nodiscard]] bool add(const KeyHead& head, const QueryRow& row) noexcept {
    if (open_ == 0 || last().count == kAttentionBlockRows || !last().head.is_same_as(head)) {
      if (open_ == wave_blocks_ && !finish()) return false;
      ++open_;
      last().head = head;
      last().count = 0;
    }
    last().rows[last().count++] = row;
    return true;
  }

  /// Judges the rows that wait. It returns what `add` does.
  bool finish() noexcept {
    const std::span<Block> wave(blocks_, static_cast<std::size_t>(std::exchange(open_, 0)));
    if (wave.empty()) return true;
    if (copies_ && !copies_->bring(wave[0].head, wave[0].taken())) return false;
    in_tasks(std::ssize(wave), 1, queue_.stream(), [&](std::int64_t index, std::int64_t) {
      clear(wave[static_cast<std::size_t>(index)]);
    });
    return queue_.finish() &&
           std::all_of(wave.begin(), wave.end(), [&](const Block& block) { return report(block); });
  }

 private:
  /// The most tasks at once. Each has scratch memory of its own.
  static constexpr std::int64_t kWaveBlocks = 32;
  /// An exact task keeps a record of each key. This many make 56 MiB.
  static constexpr std::int64_t kWaveKeys = 1 << 20;

  struct Block {
    [[nodiscard]] std::span<QueryRow> taken() const noexcept { return {rows, rows + count}; }

    KeyHead head;
    QueryRow* rows = nullptr;
    RowOutcome* outcomes = nullptr;
    std::int64_t count = 0;
    std::optional<QuickAttention> quick;
    std::optional<AttentionRowJudge> exact;
  };

  [[nodiscard]] bool has_quick_pass() const noexcept { return own_kernels_.add_tile != nullptr; }
  Block& last() noexcept { return blocks_[open_ - 1]; }

  void clear(Block& block) noexcept {
    if (block.quick) block.quick->judge(block.head, block.taken(), block.outcomes, queue_.stream());
    if (block.quick || !block.exact) return;
    // A row with an objection is judged again for the report, which may well end there.
    std::fill_n(block.outcomes, block.count, RowOutcome());
    for (std::int64_t row = 0; row < block.count && !queue_.stream().is_interrupted(); ++row) {
      block.outcomes[row] =
          block.exact->judge(block.head, block.rows[row], [](const Objection&) {});
      if (!block.outcomes[row].is_cleared) return;
    }
  }

  bool report(const Block& block) noexcept {
    for (std::int64_t row = 0; row < block.count; ++row) {
      RowOutcome outcome = block.outcomes[row];
      if (!outcome.is_cleared) {
        outcome = confirm(block.head, block.rows[row]);
        if (!queue_.finish()) return false;
      }
      builder_.add_pass(outcome.used_share);
      builder_.add_detection_limit(outcome.detectable_error);
      builder_.add_output(outcome.output_rms, static_cast<double>(problem_.value_width));
      builder_.report().recomputed_elements += problem_.value_width;
      queue_.count_judged(problem_.value_width);
      if (builder_.is_done()) return false;
    }
    return true;
  }

  RowOutcome confirm(const KeyHead& head, const QueryRow& row) noexcept {
    std::optional<AttentionRowJudge>& judge = blocks_[0].exact;
    if (!judge) return {};
    const RowOutcome outcome = judge->judge(head, row, [&](const Objection& objection) {
      Doubt doubt = objection.doubt;
      if (doubt == Doubt::kNone && is_nan(objection.got)) {
        if (copies_ && !copies_->bring_hidden_keys()) return;
        doubt = judge->doubt_from_hidden_keys(head, objection.column);
      }
      const std::int64_t position = row.position + objection.column;
      if (doubt != Doubt::kNone) return builder_.add_doubt(doubt, position);
      builder_.add_finding({FindingKind::kElement, builder_.index_of(position), objection.got,
                            objection.expected, objection.allowed});
    });
    if (has_quick_pass() || !outcome.is_cleared) ++builder_.report().suspect_rows;
    return outcome;
  }

  const AttentionProblem& problem_;
  const AttentionPrecision& precision_;
  const HostKernels& kernels_;
  AttentionKernels own_kernels_;
  Queue& queue_;
  ReportBuilder& builder_;
  Block* blocks_ = nullptr;
  std::int64_t wave_blocks_ = 0;
  std::int64_t open_ = 0;
  std::optional<AttentionCopies> copies_;
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
