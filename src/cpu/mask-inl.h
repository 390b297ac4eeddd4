// The kernel for a MaskJob.

#if defined(MATCHECK_CPU_MASK_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef MATCHECK_CPU_MASK_INL_H
#undef MATCHECK_CPU_MASK_INL_H
#else
#define MATCHECK_CPU_MASK_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "cpu/load-inl.h"
#include "matcheck/backend/detail/reference_backend.h"

HWY_BEFORE_NAMESPACE();
namespace matcheck::detail::HWY_NAMESPACE {

template <DType kType, class T = SumOf<kType>>
MaskResult split_mask_of(const MaskJob& job) {
  const Tag<T> d;
  const auto ceiling = hn::Set(d, static_cast<T>(job.ceiling));
  const auto reach = hn::Set(d, static_cast<T>(job.reach));
  const auto unit = hn::Set(d, static_cast<T>(job.unit));
  const auto beta = hn::Set(d, static_cast<T>(job.beta));
  const std::byte* const outputs = job.output.at(0, 0);
  const std::byte* const biases = job.bias.at(0, 0);
  T* const kept_output = static_cast<T*>(job.kept_output);
  T* const kept_bias = static_cast<T*>(job.kept_bias);
  T* const flags = static_cast<T*>(job.is_masked);
  auto leaks = hn::FirstN(d, 0);
  auto lowest = hn::Zero(d);
  auto bias_bits = hn::Zero(d);
  MaskResult result;
  for_each_vector<kType, T>(
      0, job.output.columns, kLanes<T>, job.output.column_stride_bytes,
      [&](std::int64_t column, const auto& load) MATCHECK_SIMD_LAMBDA {
        load.prefetch(outputs, job.output.row_stride_bytes);
        load.prefetch(biases, job.bias.row_stride_bytes);
        const auto output = load(outputs);
        const auto stored = load(biases);
        const auto bias = hn::Mul(stored, beta);
        const auto is_masked = hn::Le(bias, ceiling);
        hn::Store(hn::IfThenZeroElse(is_masked, output), d, kept_output + column);
        hn::Store(hn::IfThenZeroElse(is_masked, stored), d, kept_bias + column);
        bias_bits = hn::Or(bias_bits, hn::IfThenZeroElse(is_masked, stored));
        const auto finite = hn::IfThenElseZero(hn::And(is_masked, hn::IsFinite(bias)), bias);
        const auto is_near =
            hn::Le(hn::Abs(hn::Sub(output, bias)), hn::NegMulAdd(unit, finite, reach));
        leaks = hn::Or(leaks, hn::AndNot(hn::Or(is_near, hn::Eq(output, bias)), is_masked));
        lowest = hn::Min(lowest, finite);

        const auto flag = hn::IfThenElseZero(is_masked, hn::Set(d, 1));
        const auto change = hn::Sub(flag, hn::Load(d, flags + column));
        if (HWY_LIKELY(hn::AllTrue(d, hn::Eq(change, hn::Zero(d))))) return;
        hn::Store(change, d, flags + column);
        for (std::int64_t lane = column; lane < column + kLanes<T>; ++lane) {
          if (flags[lane] != 0) job.changes[result.changes++] = static_cast<std::int32_t>(lane);
        }
        hn::Store(flag, d, flags + column);
      });
  result.leaks = !hn::AllFalse(d, leaks);
  result.has_bias = !hn::AllTrue(d, hn::Eq(bias_bits, hn::Zero(d)));
  result.largest = max_of_lanes<T>(hn::Neg(lowest));
  return result;
}

inline MaskResult split_mask(const MaskJob& job) {
  const DType dtype = job.output.dtype;
  // With a larger beta a finite bias could overflow in the lanes, and pass for -inf.
  if (job.bias.dtype == dtype && job.bias.column_stride_bytes == job.output.column_stride_bytes &&
      job.beta <= 1) {
    if (dtype == DType::kF64) return split_mask_of<DType::kF64>(job);
    if (dtype == DType::kF32) return split_mask_of<DType::kF32>(job);
    if (dtype == DType::kF16) return split_mask_of<DType::kF16>(job);
    if (dtype == DType::kBF16) return split_mask_of<DType::kBF16>(job);
  }
  return dtype == DType::kF64 ? reference::split_mask<double>(job)
                              : reference::split_mask<float>(job);
}

}  // namespace matcheck::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
