// The sums of one row of attention, in double precision.

#if defined(MATCHECK_CPU_ATTENTION_ROW_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef MATCHECK_CPU_ATTENTION_ROW_INL_H
#undef MATCHECK_CPU_ATTENTION_ROW_INL_H
#else
#define MATCHECK_CPU_ATTENTION_ROW_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>

#include "cpu/load-inl.h"
#include "matcheck/verify/detail/attention/attention_jobs.h"

HWY_BEFORE_NAMESPACE();
namespace matcheck::detail::HWY_NAMESPACE::attention {

using Doubles = Vector<double>;
inline constexpr Tag<double> kDoubles;

template <DType kType>
KeyProduct multiply_key_as(const double* query, const Matrix& key) {
  Doubles sum = hn::Zero(kDoubles);
  Doubles terms = sum;
  Doubles key_sum = sum;
  for_each_vector<kType, double>(0, key.columns, kLanes<double>, key.column_stride_bytes,
                                 [&](std::int64_t column, const auto& read) MATCHECK_SIMD_LAMBDA {
                                   const Doubles value = read(key.at(0, 0));
                                   const Doubles term =
                                       hn::Mul(hn::Load(kDoubles, query + column), value);
                                   sum = hn::Add(sum, term);
                                   terms = hn::Add(terms, hn::Abs(term));
                                   key_sum = hn::Add(key_sum, hn::Abs(value));
                                 });
  return {sum_of_lanes<double>(sum), sum_of_lanes<double>(terms), sum_of_lanes<double>(key_sum)};
}

inline KeyProduct multiply_key(const double* query, const Matrix& key) {
  if (key.dtype == DType::kF16) return multiply_key_as<DType::kF16>(query, key);
  if (key.dtype == DType::kBF16) return multiply_key_as<DType::kBF16>(query, key);
  if (key.dtype == DType::kF32) return multiply_key_as<DType::kF32>(query, key);
  return multiply_key_as<DType::kF64>(query, key);
}

/// Writes `count` columns, which `read` loads from a row.
template <class Read>
HWY_INLINE void sum_columns(const Matrix& values, std::span<const WeighedKey> keys,
                            const Read& read, ValueSums* sums, std::int64_t count) {
  const auto write = [&](double ValueSums::*field, Doubles vector) MATCHECK_SIMD_LAMBDA {
    std::array<double, kLanes<double>> lanes;
    hn::StoreU(vector, kDoubles, lanes.data());
    for (std::int64_t lane = 0; lane < count; ++lane)
      sums[lane].*field = lanes[static_cast<std::size_t>(lane)];
  };
  const Doubles zero = hn::Zero(kDoubles);
  Doubles total = zero;
  Doubles magnitude = zero;
  Doubles largest = zero;
  Doubles coherent = zero;
  Doubles rounding = zero;
  Doubles squares = zero;
  for (const WeighedKey& key : keys) {
    const Doubles value = read(values.at(key.index, 0));
    const Doubles size = hn::Abs(value);
    const Doubles weight = hn::Set(kDoubles, key.weight);
    const Doubles rounded = hn::Mul(hn::Set(kDoubles, key.rounding), size);
    total = hn::MulAdd(weight, value, total);
    magnitude = hn::MulAdd(weight, size, magnitude);
    largest = hn::Max(largest, size);
    coherent = hn::MulAdd(hn::Set(kDoubles, key.coherent), size, coherent);
    rounding = hn::Add(rounding, rounded);
    squares = hn::MulAdd(rounded, rounded, squares);
  }
  write(&ValueSums::value, total);
  write(&ValueSums::magnitude, magnitude);
  write(&ValueSums::largest, largest);
  write(&ValueSums::coherent, coherent);
  write(&ValueSums::rounding, rounding);
  write(&ValueSums::squares, squares);

  Doubles partial = zero;
  Doubles forward = zero;
  Doubles backward = zero;
  Doubles peak = zero;
  for (const WeighedKey& key : keys) {
    const Doubles rest = hn::Abs(hn::Sub(total, partial));
    partial = hn::MulAdd(hn::Set(kDoubles, key.weight), read(values.at(key.index, 0)), partial);
    forward = hn::Add(forward, hn::Abs(partial));
    backward = hn::Add(backward, rest);
    peak = hn::Max(peak, hn::Max(rest, hn::Abs(partial)));
  }
  write(&ValueSums::forward, forward);
  write(&ValueSums::backward, backward);
  write(&ValueSums::peak, peak);
}

template <DType kType>
void sum_values_as(const Matrix& values, std::span<const WeighedKey> keys, ValueSums* sums) {
  for_each_vector<kType, double>(0, values.columns, kLanes<double>, values.column_stride_bytes,
                                 [&](std::int64_t column, const auto& read) MATCHECK_SIMD_LAMBDA {
                                   sum_columns(values, keys, read, sums + column,
                                               std::min(kLanes<double>, values.columns - column));
                                 });
}

inline void sum_values(const Matrix& values, std::span<const WeighedKey> keys, ValueSums* sums) {
  if (values.dtype == DType::kF16) return sum_values_as<DType::kF16>(values, keys, sums);
  if (values.dtype == DType::kBF16) return sum_values_as<DType::kBF16>(values, keys, sums);
  if (values.dtype == DType::kF32) return sum_values_as<DType::kF32>(values, keys, sums);
  sum_values_as<DType::kF64>(values, keys, sums);
}

}  // namespace matcheck::detail::HWY_NAMESPACE::attention
HWY_AFTER_NAMESPACE();

#endif
