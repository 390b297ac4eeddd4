#pragma once

// Judges a row of attention as if the kernel had been asked for something else.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <optional>

#include "matcheck/core/config.h"
#include "matcheck/verify/detail/attention/row_judge.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// What a kernel did differently. The default is nothing.
struct AttentionMistake {
  /// What a shifted `attn_mask` has where it ends.
  enum class Edge : std::uint8_t { kRepeated, kHidden, kWrapped };
  /// A shift that only shows keys, or only hides them, moves one end of a window.
  enum class Effect : std::uint8_t { kBoth, kShows, kHides };

  /// By how many keys the first and the last that causality and the window leave have moved.
  std::int64_t first_shift = 0;
  std::int64_t last_shift = 0;
  /// The same for `attn_mask`.
  std::int64_t mask_shift = 0;
  Edge edge = Edge::kRepeated;
  Effect effect = Effect::kBoth;
  std::optional<double> scale = std::nullopt;
  /// Query head h reads key head `(h / group + head_shift) mod key heads`, unless `group` is 0.
  std::int64_t group = 0;
  std::int64_t head_shift = 0;
  bool moves_keys = true;
  bool moves_values = true;
};

struct RowIndex {
  std::int64_t product;
  std::int64_t row;
};

/// All tensors are in host memory.
class AttentionReplay {
 public:
  AttentionReplay(const AttentionProblem& asked, const AttentionPrecision& precision,
                  const HostKernels& kernels, const AttentionKernels& sum_kernels) noexcept
      : problem(asked),
        replayed_(asked.with_all_keys()),
        precision_(precision),
        kernels_(kernels),
        sum_kernels_(sum_kernels) {}
  AttentionReplay(const AttentionReplay&) = delete;
  AttentionReplay& operator=(const AttentionReplay&) = delete;

  void divide(Arena& arena, bool has_sinks) noexcept {
    judge_.emplace(arena, replayed_, precision_, kernels_, sum_kernels_);
    masks_ = arena.take<double>(2, problem.keys);
    errors_ = arena.take<double>(problem.value_width);
    if (has_sinks) sinks = arena.take<double>(problem.heads);
  }

  /// Calls `object(Objection)` for each element that is wrong, and returns whether there was one.
  template <class Object>
  bool judge(RowIndex index, const AttentionMistake& mistake, const Object& object) noexcept {
    if (!judge_) return false;
    replayed_.scale = mistake.scale.value_or(problem.scale);
    QueryRow row = problem.row(index.product, index.row, sinks);
    row.keys = problem.keys_of(index.row, mistake.first_shift, mistake.last_shift);
    if (row.has_mask() && mistake.mask_shift != 0) row.mask = shifted_mask(row, mistake);
    const KeyHead head = head_of(index.product, mistake);
    bool is_wrong = false;
    const auto sort_out = [&](const Objection& objection) {
      if (objection.doubt != Doubt::kNone ||
          (is_nan(objection.got) &&
           judge_->doubt_from_hidden_keys(head, objection.column) != Doubt::kNone))
        return;
      is_wrong = true;
      object(objection);
    };
    judge_->judge(head, row, sort_out, /*needs_allowance=*/false);
    judge_->write_errors(errors_);
    return is_wrong;
  }
  bool is_wrong(RowIndex index, const AttentionMistake& mistake) noexcept {
    return judge(index, mistake, [](const Objection&) {});
  }

  /// The last key that `attn_mask` shows the first query, or -1.
  [[nodiscard]] std::int64_t reach_of_mask() noexcept {
    problem.row(0, 0, nullptr).read_mask(kernels_, {0, problem.keys}, masks_);
    std::int64_t key = problem.keys - 1;
    while (key >= 0 && is_masking(masks_[key])) --key;
    return key;
  }

  /// Of each element of the last row: what it holds, less the exact value.
  [[nodiscard]] const double* errors() const noexcept { return errors_; }

  const AttentionProblem& problem;
  /// One for each head, for the caller to fill in, or null.
  double* sinks = nullptr;

 private:
  static bool is_masking(const double& entry) noexcept {
    return is_hidden(entry) || entry <= kMaskingLevel;
  }

  [[nodiscard]] KeyHead head_of(std::int64_t product, const AttentionMistake& x) const noexcept {
    const KeyHead own = problem.head(product);
    if (x.group == 0) return own;
    const KeyHead other = problem.head(product, product % problem.heads / x.group + x.head_shift);
    return {x.moves_keys ? other.keys : own.keys, x.moves_values ? other.values : own.values};
  }

  [[nodiscard]] Matrix shifted_mask(const QueryRow& row, const AttentionMistake& x) noexcept {
    const std::int64_t keys = problem.keys;
    double* const own = masks_ + keys;
    row.read_mask(kernels_, {0, keys}, own);
    for (std::int64_t key = 0; key < keys; ++key) {
      const std::int64_t source = key - x.mask_shift;
      const std::int64_t inside = x.edge == AttentionMistake::Edge::kWrapped
                                      ? (source % keys + keys) % keys
                                      : std::clamp<std::int64_t>(source, 0, keys - 1);
      const bool hides = inside != source && x.edge == AttentionMistake::Edge::kHidden;
      std::memcpy(masks_ + key, hides ? static_cast<const void*>(&kHiddenBits) : own + inside,
                  sizeof(double));
      const bool stays = (x.effect == AttentionMistake::Effect::kShows && !is_masking(own[key])) ||
                         (x.effect == AttentionMistake::Effect::kHides && !is_masking(masks_[key]));
      if (stays) std::memcpy(masks_ + key, own + key, sizeof(double));
    }
    Matrix mask = Matrix::dense(DType::kF64, 1, keys);
    mask.base = masks_;
    return mask;
  }

  AttentionProblem replayed_;
  const AttentionPrecision& precision_;
  const HostKernels& kernels_;
  AttentionKernels sum_kernels_;
  std::optional<AttentionRowJudge> judge_;
  double* masks_ = nullptr;
  double* errors_ = nullptr;
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
