#pragma once

// Lowers attention to rows of queries, each with the keys that it may see.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <utility>

#include "matcheck/args/detail/attention_rules.h"
#include "matcheck/backend/detail/host_kernels.h"
#include "matcheck/verify/detail/attention/attention_jobs.h"
#include "matcheck/verify/detail/lower/problem.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// The bits of -inf, which -ffast-math does not let code compare with.
inline constexpr std::uint64_t kHiddenBits = kInfinityBits | std::uint64_t{1} << 63U;

inline bool is_hidden(double mask) noexcept {
  return magnitude_bits(mask) == kInfinityBits && is_negative(mask);
}

/// Half-open.
struct KeyRange {
  [[nodiscard]] bool is_empty() const noexcept { return first >= end; }
  [[nodiscard]] std::int64_t size() const noexcept { return is_empty() ? 0 : end - first; }
  [[nodiscard]] KeyRange within(KeyRange other) const noexcept {
    return {std::max(first, other.first), std::min(end, other.end)};
  }
  [[nodiscard]] KeyRange joined(KeyRange other) const noexcept {
    if (is_empty() || other.is_empty()) return is_empty() ? other : *this;
    return {std::min(first, other.first), std::max(end, other.end)};
  }

  /// Calls `visit(part)` for its part of each tile. Tiles start at multiples of their size.
  template <class Visit>
  void for_each_tile(const Visit& visit) const noexcept {
    for (std::int64_t start = first; start < end;) {
      const std::int64_t stop = std::min(end, round_up(start + 1, kAttentionTileKeys));
      visit(KeyRange{start, stop});
      start = stop;
    }
  }

  std::int64_t first = 0;
  std::int64_t end = 0;
};

/// One head of keys and values.
struct KeyHead {
  [[nodiscard]] bool is_same_as(const KeyHead& other) const noexcept {
    return keys.offset_bytes == other.keys.offset_bytes &&
           values.offset_bytes == other.values.offset_bytes;
  }

  Matrix keys;
  Matrix values;
};

/// One query. Its matrices have one row.
struct QueryRow {
  [[nodiscard]] bool has_mask() const noexcept { return mask.rows > 0; }

  /// Writes what the mask adds to each score of `part`. Requires a part within `keys`, in host
  /// memory.
  void read_mask(const HostKernels& kernels, KeyRange part, double* added) const noexcept {
    if (!has_mask()) {
      std::fill_n(added, part.size(), 0.0);
    } else if (mask.dtype != DType::kBool) {
      kernels.fetch(mask.take_columns(part.first, part.size()), added);
    } else {
      for (std::int64_t key = part.first; key < part.end; ++key) {
        const std::uint64_t bits = *mask.at(0, key) == std::byte{0} ? kHiddenBits : 0;
        std::memcpy(added + (key - part.first), &bits, sizeof(bits));
      }
    }
  }

  Matrix query;
  Matrix output;
  Matrix mask;
  /// What causality and the window leave.
  KeyRange keys;
  /// Null if there is none, or it is -inf.
  const double* sink;
  /// Of the row's first element, in the output's row-major order.
  std::int64_t position;
};

/// What judging a row gave, if it has neither a finding nor a doubt.
struct RowOutcome {
  bool is_cleared = false;
  double used_share = 0;
  double detectable_error = 0;
  double output_rms = 0;
};

class AttentionProblem {
 public:
  /// Requires valid arguments.
  AttentionProblem(const AttentionArguments& inputs, const TensorView& output) noexcept
      : batch(without_last_axis(without_last_axis(output.shape))),
        heads(heads_of(output.shape)),
        queries(extent_from_end(output.shape, 2)),
        keys(extent_from_end(inputs.key.tensor.shape, 2)),
        width(extent_from_end(inputs.key.tensor.shape, 1)),
        value_width(extent_from_end(output.shape, 1)),
        scale(inputs.options.scale.value_or(1 /
                                            std::sqrt(std::max(1.0, static_cast<double>(width))))),
        softcap(inputs.options.softcap.value_or(0)),
        query_(matrices(inputs.query.tensor, queries, width)),
        key_(matrices(inputs.key.tensor, keys, width)),
        value_(matrices(inputs.value.tensor, keys, value_width)),
        output_(matrices(output, queries, value_width)),
        mask_(inputs.mask ? matrices(inputs.mask->tensor, queries, keys) : BatchedMatrix()),
        key_heads_(heads_of(inputs.key.tensor.shape)),
        value_heads_(heads_of(inputs.value.tensor.shape)),
        shift_(inputs.options.causal_align == CausalAlign::kBottomRight ? keys - queries : 0) {
    const auto reach = [&](std::int64_t count) {
      return count < 0 ? keys + queries : std::min(count, keys + queries);
    };
    const auto [before, after] = inputs.options.window.value_or(std::pair(-1, -1));
    before_ = reach(before);
    after_ = inputs.options.is_causal ? 0 : reach(after);
  }

  /// `product` is a row-major position in `batch`, whose last axis counts the query heads.
  [[nodiscard]] KeyHead head(std::int64_t product) const noexcept {
    const std::int64_t own = product % heads;
    const auto shared = [&](std::int64_t fewer) { return product - own + own / (heads / fewer); };
    return {key_.at(shared(key_heads_), batch), value_.at(shared(value_heads_), batch)};
  }

  /// Any head of that product's batch. `index` wraps around.
  [[nodiscard]] KeyHead head(std::int64_t product, std::int64_t index) const noexcept {
    const std::int64_t first = product - product % heads;
    return {key_.at(first + index % key_heads_, batch),
            value_.at(first + index % value_heads_, batch)};
  }
  [[nodiscard]] std::int64_t key_heads() const noexcept {
    return std::max(key_heads_, value_heads_);
  }

  /// What causality and the window leave to a query, with either end moved if it has one.
  [[nodiscard]] KeyRange keys_of(std::int64_t index, std::int64_t first_shift = 0,
                                 std::int64_t last_shift = 0) const noexcept {
    const std::int64_t aligned = index + shift_;
    const auto if_limited = [&](std::int64_t reach, std::int64_t moved) {
      return reach < keys + queries ? moved : 0;
    };
    return KeyRange{aligned - before_ + if_limited(before_, first_shift),
                    aligned + after_ + 1 + if_limited(after_, last_shift)}
        .within({0, keys});
  }
  /// The key that the first query is level with.
  [[nodiscard]] std::int64_t alignment() const noexcept { return shift_; }

  /// Without causality or a window.
  [[nodiscard]] AttentionProblem with_all_keys() const noexcept {
    AttentionProblem open = *this;
    open.before_ = open.after_ = keys + queries;
    return open;
  }

  /// `sinks` has one for each head, or is null.
  [[nodiscard]] QueryRow row(std::int64_t product, std::int64_t index,
                             const double* sinks) const noexcept {
    const auto row_of = [&](const BatchedMatrix& x) {
      return x.first.rows == 0 ? x.first : x.at(product, batch).take_rows(index, 1);
    };
    const double* const sink = sinks == nullptr ? nullptr : sinks + product % heads;
    return {.query = row_of(query_),
            .output = row_of(output_),
            .mask = row_of(mask_),
            .keys = keys_of(index),
            .sink = sink == nullptr || is_hidden(*sink) ? nullptr : sink,
            .position = (product * queries + index) * value_width};
  }

  [[nodiscard]] std::int64_t most_keys_of_a_row() const noexcept {
    return std::min(keys, before_ + after_ + 1);
  }

  Shape batch;
  std::int64_t heads;
  std::int64_t queries;
  std::int64_t keys;
  std::int64_t width;
  std::int64_t value_width;
  double scale;
  /// 0 for none.
  double softcap;

 private:
  [[nodiscard]] BatchedMatrix matrices(const TensorView& tensor, std::int64_t rows,
                                       std::int64_t columns) const noexcept {
    return as_matrices(tensor, batch.rank(), rows, true, columns, true);
  }

  BatchedMatrix query_;
  BatchedMatrix key_;
  BatchedMatrix value_;
  BatchedMatrix output_;
  BatchedMatrix mask_;
  std::int64_t key_heads_;
  std::int64_t value_heads_;
  /// From a query's index to that of the key that it is level with.
  std::int64_t shift_;
  std::int64_t before_ = 0;
  std::int64_t after_ = 0;
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
