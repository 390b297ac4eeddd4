#pragma once

// Brings rows of attention from a device to the host, with the keys and values that they see.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>

#include "matcheck/backend/detail/queue.h"
#include "matcheck/verify/detail/attention/attention_problem.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// Holds one block of rows and one head. A tile of that head is brought at most once.
class AttentionCopies {
 public:
  /// `like` is any row.
  AttentionCopies(Arena& arena, const AttentionProblem& problem, const QueryRow& like, Queue& queue,
                  const HostKernels& kernels) noexcept
      : queue_(queue),
        kernels_(kernels),
        queries_(take(arena, like.query, kAttentionBlockRows)),
        outputs_(take(arena, like.output, kAttentionBlockRows)),
        masks_(take(arena, like.mask, kAttentionBlockRows)),
        copy_{take(arena, problem.head(0).keys, problem.keys),
              take(arena, problem.head(0).values, problem.keys)},
        tiles_(ceil_div(problem.keys, kAttentionTileKeys)),
        has_tile_(arena.take<bool>(tiles_)) {}

  /// Makes the head and its rows refer to copies. On a failure the queue has the status.
  [[nodiscard]] bool bring(KeyHead& head, std::span<QueryRow> rows) noexcept {
    if (!source_ || !source_->is_same_as(head)) std::fill_n(has_tile_, tiles_, false);
    source_ = std::exchange(head, copy_);
    for (std::int64_t index = 0; QueryRow & row : rows) {
      row.query = bring_row(row.query, {0, row.query.columns}, queries_, index);
      row.output = bring_row(row.output, {0, row.output.columns}, outputs_, index);
      if (row.has_mask()) row.mask = bring_row(row.mask, row.keys, masks_, index);
      ++index;
    }
    if (!queue_.finish()) return false;
    for (const QueryRow& row : rows) {
      row.keys.for_each_tile([&](KeyRange part) {
        if (has_tile_[part.first / kAttentionTileKeys]) return;
        std::array<double, kAttentionTileKeys> mask;
        row.read_mask(kernels_, part, mask.data());
        if (!std::all_of(mask.begin(), mask.begin() + part.size(), is_hidden))
          bring_tile(part.first / kAttentionTileKeys);
      });
    }
    return queue_.finish();
  }

  [[nodiscard]] bool bring_hidden_keys() noexcept {
    for (std::int64_t tile = 0; tile < tiles_; ++tile) bring_tile(tile);
    return queue_.finish();
  }

 private:
  static Matrix take(Arena& arena, const Matrix& like, std::int64_t rows) noexcept {
    Matrix copy = Matrix::dense(like.dtype, rows, like.columns);
    copy.base = arena.take<std::byte>(rows, copy.row_stride_bytes);
    return copy;
  }

  void fetch(const Matrix& source, const Matrix& copy) noexcept {
    queue_.fetch_bytes(source, const_cast<std::byte*>(copy.at(0, 0)));
  }

  Matrix bring_row(const Matrix& row, KeyRange columns, const Matrix& copies,
                   std::int64_t index) noexcept {
    const Matrix copy = copies.take_rows(index, 1);
    if (!columns.is_empty()) {
      fetch(row.take_columns(columns.first, columns.size()),
            copy.take_columns(columns.first, columns.size()));
    }
    return copy;
  }

  void bring_tile(std::int64_t tile) noexcept {
    if (!source_ || std::exchange(has_tile_[tile], true)) return;
    const std::int64_t first = tile * kAttentionTileKeys;
    const std::int64_t count = std::min(kAttentionTileKeys, copy_.keys.rows - first);
    fetch(source_->keys.take_rows(first, count), copy_.keys.take_rows(first, count));
    fetch(source_->values.take_rows(first, count), copy_.values.take_rows(first, count));
  }

  Queue& queue_;
  const HostKernels& kernels_;
  Matrix queries_;
  Matrix outputs_;
  Matrix masks_;
  KeyHead copy_;
  std::optional<KeyHead> source_;
  std::int64_t tiles_;
  bool* has_tile_;
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
