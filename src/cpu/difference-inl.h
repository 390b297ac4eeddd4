// The kernels for a DifferenceJob, in tiers. A row that one tier cannot settle is read again, from
// the cache, by the next: quick sums, careful sums in doubles, and then the portable code.

#if defined(MATCHECK_CPU_DIFFERENCE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef MATCHECK_CPU_DIFFERENCE_INL_H
#undef MATCHECK_CPU_DIFFERENCE_INL_H
#else
#define MATCHECK_CPU_DIFFERENCE_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>

#include "cpu/bias-inl.h"
#include "cpu/load-inl.h"
#include "cpu/quick_difference-inl.h"
#include "cpu/recompute-inl.h"
#include "matcheck/backend/detail/host_backend.h"
#include "matcheck/backend/detail/reference_compare.h"

HWY_BEFORE_NAMESPACE();
namespace matcheck::detail::HWY_NAMESPACE {

/// The second tier, for one row. It leaves NaN, unmatched infinities and extreme f64 to the third.
inline bool careful_difference(const RowDifferenceJob& job, std::int64_t row) {
  if (!is_product_dtype(job.output.dtype) || !is_product_dtype(job.reference.dtype) ||
      job.rules.scale != 1) {
    return false;
  }
  constexpr std::int64_t kChunk = 256;
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const Tag<double> d;
  const DifferenceRules rules = job.rules;
  const auto output_mask = hn::Set(d, rules.has_mask ? rules.output_mask : kInfinity);
  const auto reference_mask = hn::Set(d, rules.has_mask ? rules.reference_mask : kInfinity);
  auto errors = hn::Zero(d);
  auto sizes = errors;
  auto largest = errors;
  auto largest_size = errors;
  auto largest_outside = errors;
  std::size_t outside = 0;
  BiasSums<double> bias(job);

  for (std::int64_t first = 0; first < job.output.columns; first += kChunk) {
    const std::int64_t count = std::min(kChunk, job.output.columns - first);
    alignas(64) double outputs[kChunk];
    alignas(64) double references[kChunk];
    fetch(job.output.take_columns(first, count), outputs);
    fetch(job.reference.take_columns(first, count), references);
    for (std::int64_t index = 0; index < count; index += kLanes<double>) {
      const auto output = load_first(outputs + index, count - index);
      const auto reference = load_first(references + index, count - index);
      const auto is_masked = hn::Eq(reference, reference_mask);
      const auto matches =
          hn::Or(hn::Eq(output, reference), hn::And(is_masked, hn::Eq(output, output_mask)));
      const auto error = hn::IfThenZeroElse(matches, hn::Abs(hn::Sub(output, reference)));
      const auto is_infinite = hn::Eq(hn::Abs(reference), hn::Set(d, kInfinity));
      const auto size = hn::IfThenZeroElse(hn::Or(is_masked, is_infinite), hn::Abs(reference));
      const auto is_outside =
          hn::Gt(error, hn::MulAdd(size, hn::Set(d, rules.rtol), hn::Set(d, rules.atol)));
      errors = hn::MulAdd(error, error, errors);
      sizes = hn::MulAdd(size, size, sizes);
      largest = hn::Max(largest, error);
      largest_size = hn::Max(largest_size, size);
      largest_outside = hn::Max(largest_outside, hn::IfThenElseZero(is_outside, error));
      outside += hn::CountTrue(d, is_outside);
      if (bias.samples(row, first + index)) bias.add(output, size);
    }
  }

  const auto norm = [](Vector<double> squares, Vector<double> maxima) MATCHECK_SIMD_LAMBDA {
    const double sum = sum_of_lanes<double>(squares);
    const bool is_zero = sum == 0 && max_of_lanes<double>(maxima) == 0;
    const bool is_in_range = is_zero || SquareRange::of(DType::kF64).scale_for(sum) == 1;
    return is_in_range ? std::sqrt(sum) : kInfinity;
  };
  Difference& result = job.result(0);
  result = {norm(errors, largest),
            norm(sizes, largest_size),
            max_of_lanes<double>(largest),
            max_of_lanes<double>(largest_outside),
            static_cast<std::int64_t>(outside),
            0,
            max_of_lanes<double>(largest_size),
            bias.gather()};
  return result.norm + result.reference_norm < kInfinity;
}

inline void difference(const RowDifferenceJob& job) {
  Bias bias;
  const bool was_quick = try_quick(job, bias);
  for (std::int64_t row = 0; row < job.output.rows; ++row) {
    if (was_quick && is_settled(job.result(row))) continue;
    const RowDifferenceJob one = job.take_rows(row, 1);
    if (!careful_difference(one, row)) reference::difference(one);
    if (was_quick) job.result(row).bias = {};
  }
  if (was_quick && job.output.rows > 0) job.result(0).bias = bias;
}

}  // namespace matcheck::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
