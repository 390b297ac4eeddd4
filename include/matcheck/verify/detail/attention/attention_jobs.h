#pragma once

// What attention's kernels compute: a step of an online softmax in f32, and a row's sums in
// doubles.

#include <array>
#include <cstdint>
#include <span>

#include "matcheck/backend/detail/matrix.h"

namespace matcheck::detail {

/// The rows and keys of one step. Two operands of this size stay in the first-level cache.
inline constexpr std::int64_t kAttentionBlockRows = 64;
inline constexpr std::int64_t kAttentionTileKeys = 64;

/// The kernel drops a key whose logit is this far below the largest. Its weight is below 1e-13, and
/// the square of that is still a normal f32.
inline constexpr float kDroppedDepth = 30;

/// A bound on the relative error of a key's weight, as a linear function.
struct WeightError {
  /// `term_sum` is the scaled sum of |query * key|. `score_size` is taken before any softcap.
  [[nodiscard]] constexpr double of(double term_sum, double score_size,
                                    double mask_size) const noexcept {
    return constant + terms * term_sum + score * score_size + mask * mask_size;
  }

  double constant = 0;
  double terms = 0;
  double score = 0;
  double mask = 0;
};

/// One number for each query of a block.
struct alignas(kAlignment) QueryLanes : std::array<float, kAttentionBlockRows> {};

/// Sums over the keys so far, whose weights are w = exp(logit - top).
struct SoftmaxSums {
  QueryLanes top;
  /// Of w, of w^2, and of w times each of the job's two errors.
  QueryLanes total;
  QueryLanes squares;
  QueryLanes coherent;
  QueryLanes rounding;
  /// The largest sum of the two errors at any key that has weight.
  QueryLanes worst_error;
  /// The largest magnitudes that were read, with NaN as the largest.
  double largest_key;
  double largest_value;
};

/// Adds up to kAttentionTileKeys keys to the sums of a block of queries, where
/// logit = softcap * tanh(query . key / softcap) + mask.
struct AttentionTileJob {
  Matrix keys;
  Matrix values;
  std::int64_t rows;
  /// 1, 2 or 4. So that few queries still fill a vector, each takes this many adjacent lanes, and
  /// as many columns share a QueryLanes. The mask and the SoftmaxSums repeat in all of a query's
  /// lanes.
  std::int64_t lanes_per_row;
  /// For each column: the scaled queries, and their magnitudes.
  QueryLanes* queries;
  QueryLanes* query_sizes;
  /// For each key, or null.
  const QueryLanes* mask;
  /// 0 for none.
  float softcap;
  WeightError coherent;
  WeightError rounding;

  SoftmaxSums* sums;
  /// For each padded column of the values: the sums of w * v, of w * |v| and of (w * v)^2. The last
  /// is left alone if `rounding` has no constant.
  QueryLanes* outputs;
  QueryLanes* magnitudes;
  QueryLanes* squares;

  /// Scratch: two tiles of lanes, and three of padded keys or values with a line to spare.
  QueryLanes* weights;
  float* decoded;
};

/// Of a query and a key, before scaling.
struct KeyProduct {
  double sum = 0;
  /// The L1 norms of the terms, and of the key.
  double terms = 0;
  double key_sum = 0;
};

/// A key that a row sees.
struct WeighedKey {
  std::int64_t index;
  double score;
  double logit;
  double weight;
  /// At first relative errors of the weight, and then absolute ones.
  double coherent;
  double rounding;
  bool is_masked;
};

/// Sums down a column v of the values.
struct ValueSums {
  /// Of weight * v and of weight * |v|, and the largest |v|.
  double value = 0;
  double magnitude = 0;
  double largest = 0;
  /// Of coherent * |v|, of rounding * |v|, and of the square of that.
  double coherent = 0;
  double rounding = 0;
  double squares = 0;
  /// Of the magnitudes of the partial sums of `value` from either end, and the largest of them.
  double forward = 0;
  double backward = 0;
  double peak = 0;
};

struct AttentionKernels {
  /// `query` is aligned and padded with zeros. `key` has one row.
  KeyProduct (*multiply_key)(const double* query, const Matrix& key);
  void (*sum_values)(const Matrix& values, std::span<const WeighedKey> keys, ValueSums* sums);
  /// Null if there is no quick pass.
  void (*add_tile)(const AttentionTileJob&);
};

}  // namespace matcheck::detail
