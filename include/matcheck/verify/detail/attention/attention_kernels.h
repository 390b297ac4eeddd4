#pragma once

// Chooses the code that runs attention's jobs, and has the portable version.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <span>

#include "matcheck/core/context.h"
#include "matcheck/core/detail/decode.h"
#include "matcheck/verify/detail/attention/attention_jobs.h"

namespace matcheck::detail::inline MATCHECK_MODE {

namespace reference {

inline KeyProduct multiply_key(const double* query, const Matrix& key) noexcept {
  KeyProduct product;
  with_dtype(key.dtype, [&](auto type) {
    for (std::int64_t column = 0; column < key.columns; ++column) {
      const double value = decode<type()>(key.at(0, column));
      product.sum += query[column] * value;
      product.terms += std::abs(query[column] * value);
      product.key_sum += std::abs(value);
    }
  });
  return product;
}

template <DType kType>
ValueSums sum_column(const Matrix& column, std::span<const WeighedKey> keys) noexcept {
  ValueSums sums;
  for (const WeighedKey& key : keys) {
    const double value = decode<kType>(column.at(key.index, 0));
    const double size = std::abs(value);
    sums.value += key.weight * value;
    sums.magnitude += key.weight * size;
    sums.largest = std::max(sums.largest, size);
    sums.coherent += key.coherent * size;
    sums.rounding += key.rounding * size;
    sums.squares += opaque(key.rounding * size) * opaque(key.rounding * size);
  }
  double partial = 0;
  for (const WeighedKey& key : keys) {
    const double rest = std::abs(sums.value - partial);
    partial += key.weight * decode<kType>(column.at(key.index, 0));
    sums.forward += std::abs(partial);
    sums.backward += rest;
    sums.peak = std::max({sums.peak, rest, std::abs(partial)});
  }
  return sums;
}

inline void sum_values(const Matrix& values, std::span<const WeighedKey> keys,
                       ValueSums* sums) noexcept {
  with_dtype(values.dtype, [&](auto type) {
    for (std::int64_t column = 0; column < values.columns; ++column)
      sums[column] = sum_column<type()>(values.take_columns(column, 1), keys);
  });
}

}  // namespace reference

/// Without vectors, f32 is no faster than double precision, so there is no `add_tile`.
inline constexpr AttentionKernels kReferenceAttention = {reference::multiply_key,
                                                         reference::sum_values, nullptr};

#ifdef MATCHECK_HAS_HIGHWAY
/// For the best SIMD target of this machine.
AttentionKernels simd_attention_kernels() noexcept;
#endif

inline AttentionKernels attention_kernels([[maybe_unused]] CpuBackend choice) noexcept {
#ifdef MATCHECK_HAS_HIGHWAY
  if (choice != CpuBackend::kReference) return simd_attention_kernels();
#endif
  return kReferenceAttention;
}

}  // namespace matcheck::detail::inline MATCHECK_MODE
