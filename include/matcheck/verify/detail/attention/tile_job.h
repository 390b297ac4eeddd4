#pragma once

// The SIMD kernel of attention: one step of an online softmax, in f32.

#include <array>
#include <cstdint>

#include "matcheck/backend/detail/matrix.h"
#include "matcheck/core/config.h"
#include "matcheck/core/context.h"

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

  /// Scratch: two tiles of lanes, and three of padded keys or values.
  QueryLanes* weights;
  float* decoded;
};

using AttentionKernel = void (*)(const AttentionTileJob&);

inline namespace MATCHECK_MODE {

#ifdef MATCHECK_HAS_HIGHWAY
/// For the best SIMD target of this machine; null if it has none.
AttentionKernel simd_attention_kernel() noexcept;
#endif

/// Null without SIMD, where ExactAttention does all the work.
inline AttentionKernel attention_kernel([[maybe_unused]] CpuBackend choice) noexcept {
#ifdef MATCHECK_HAS_HIGHWAY
  if (choice == CpuBackend::kFastest) return simd_attention_kernel();
#endif
  return nullptr;
}

}  // namespace MATCHECK_MODE

}  // namespace matcheck::detail
