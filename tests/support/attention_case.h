#pragma once

// Inputs of attention, and a model kernel that takes one key at a time.

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <optional>
#include <vector>

#include "support/data.h"

namespace matcheck::test {

struct AttentionSize {
  Index heads = 4;
  Index key_heads = 2;
  Index queries = 9;
  Index keys = 70;
  Index width = 20;
  Index value_width = 12;
};

/// Each tensor has its heads one below the other.
struct AttentionCase : AttentionSize {
  using Viewer = std::function<TensorView(const Tensor&, const Shape&, const Shape& strides)>;

  AttentionCase(DType dtype, const AttentionSize& size, Random& random,
                Layout layout = Layout::kRowMajor)
      : AttentionSize(size),
        query(normal_tensor(dtype, heads * queries, width, random, 1, layout)),
        key(normal_tensor(dtype, key_heads * keys, width, random, 1, layout)),
        value(normal_tensor(dtype, key_heads * keys, value_width, random, 1, layout)) {}

  static TensorView heads_of(const Tensor& x, Index count,
                             const Viewer& viewer = &Tensor::reshaped) {
    const Index rows = x.rows() / count;
    return viewer(x, {count, rows, x.columns()},
                  {rows * x.row_stride(), x.row_stride(), x.column_stride()});
  }

  [[nodiscard]] Operation operation(const Viewer& viewer = &Tensor::reshaped) const {
    AttentionOptions all = options;
    if (sinks) all.sinks = viewer(*sinks, {heads}, {1});
    return attention(heads_of(query, heads, viewer), heads_of(key, key_heads, viewer),
                     heads_of(value, key_heads, viewer),
                     mask ? std::optional(heads_of(*mask, 1, viewer)) : std::nullopt, all);
  }

  /// An online softmax whose sums of values are rounded to `accumulator` at every step.
  [[nodiscard]] Tensor attend(DType output, DType accumulator = DType::kF64) const {
    Tensor result(output, heads * queries, value_width);
    for (Index row = 0; row < result.rows(); ++row) {
      const Index first_key = row / queries / (heads / key_heads) * keys;
      double top = sinks ? sinks->get(0, row / queries) : kHidden;
      double total = sinks ? 1 : 0;
      std::vector<double> sums(static_cast<std::size_t>(value_width));
      for (Index index = 0; index < keys; ++index) {
        const double own = logit(row, first_key, index);
        if (own == kHidden) continue;
        const double kept = std::exp(std::min(top - own, 0.0));
        top = std::max(top, own);
        const double weight = std::exp(own - top);
        total = total * kept + weight;
        for (Index column = 0; double& sum : sums) {
          const double term = weight * value.get(first_key + index, column++);
          sum = round_to(round_to(sum * kept, accumulator) + term, accumulator);
        }
      }
      for (Index column = 0; const double sum : sums) result.set(row, column++, sum / total);
    }
    return result;
  }

  Tensor query;
  Tensor key;
  Tensor value;
  /// Additive, with one row or one for each query.
  std::optional<Tensor> mask;
  std::optional<Tensor> sinks;
  AttentionOptions options;

 private:
  static constexpr double kHidden = -std::numeric_limits<double>::infinity();

  [[nodiscard]] double logit(Index row, Index first_key, Index index) const {
    const bool is_shifted = options.causal_align == CausalAlign::kBottomRight;
    const Index ahead = index - row % queries - (is_shifted ? keys - queries : 0);
    const auto [before, after] = options.window.value_or(std::pair(-1, -1));
    const double added = mask ? mask->get(row % mask->rows(), index) : 0;
    if ((options.is_causal && ahead > 0) || (before >= 0 && -ahead > before) ||
        (after >= 0 && ahead > after) || added == kHidden) {
      return kHidden;
    }
    double score = 0;
    for (Index column = 0; column < width; ++column)
      score += query.get(row, column) * key.get(first_key + index, column);
    score *= options.scale.value_or(1 / std::sqrt(std::max(1.0, static_cast<double>(width))));
    return added +
           (options.softcap ? *options.softcap * std::tanh(score / *options.softcap) : score);
  }
};

}  // namespace matcheck::test
