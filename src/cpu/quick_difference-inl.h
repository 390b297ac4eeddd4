// The first tier of difference-inl.h: sums in the narrowest type, for ordinary data.

#if defined(MATCHECK_CPU_QUICK_DIFFERENCE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef MATCHECK_CPU_QUICK_DIFFERENCE_INL_H
#undef MATCHECK_CPU_QUICK_DIFFERENCE_INL_H
#else
#define MATCHECK_CPU_QUICK_DIFFERENCE_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>

#include "cpu/bias-inl.h"
#include "cpu/load-inl.h"
#include "matcheck/backend/detail/host_backend.h"
#include "matcheck/backend/detail/tolerance_band.h"

HWY_BEFORE_NAMESPACE();
namespace matcheck::detail::HWY_NAMESPACE {

enum class Elements : std::uint8_t {
  /// Finite, with no mask and no element tolerance.
  kPlain,
  /// The same, as pairs of real and imaginary parts. Each pair counts in both its lanes.
  kComplex,
  /// With masks, matching infinities, or a tolerance that every element is clearly within.
  kGuarded,
};

/// Sums of squares in the narrowest type that holds the elements.
template <class T>
struct QuickSums {
  HWY_INLINE QuickSums()
      : errors(hn::Zero(Tag<T>())),
        references(errors),
        largest(errors),
        peak(errors),
        counts(hn::Zero(Counts())) {}

  /// Returns the reference, or zero where that has no size.
  template <Elements kElements = Elements::kPlain>
  HWY_INLINE Vector<T> add(Vector<T> output, Vector<T> reference, const ToleranceBand<T>& band) {
    const Tag<T> d;
    auto error = hn::Sub(output, reference);
    auto differs = hn::Ne(output, reference);
    if constexpr (kElements == Elements::kGuarded) {
      const auto is_masked = hn::Eq(reference, hn::Set(d, band.reference_mask));
      const auto masks_match = hn::And(is_masked, hn::Eq(output, hn::Set(d, band.output_mask)));
      error = hn::IfThenZeroElse(hn::Or(hn::Eq(output, reference), masks_match), error);
      reference = hn::Abs(reference);
      const auto is_infinite = hn::Eq(reference, hn::Set(d, std::numeric_limits<T>::infinity()));
      reference = hn::IfThenZeroElse(hn::Or(is_masked, is_infinite), reference);
      differs = hn::Gt(hn::Abs(error),
                       hn::MulAdd(reference, hn::Set(d, band.rtol), hn::Set(d, band.atol)));
    }
    errors = hn::MulAdd(error, error, errors);
    references = hn::MulAdd(reference, reference, references);
    auto outside = hn::VecFromMask(d, differs);
    if constexpr (kElements == Elements::kComplex) {
      const auto square = hn::Mul(error, error);
      largest = hn::Max(largest, hn::Add(square, hn::Reverse2(d, square)));
      const auto size = hn::Mul(reference, reference);
      peak = hn::Max(peak, hn::Add(size, hn::Reverse2(d, size)));
      outside = hn::Or(outside, hn::Reverse2(d, outside));
    } else {
      largest = hn::Max(largest, hn::Abs(error));
      peak = hn::Max(peak, kElements == Elements::kGuarded ? reference : hn::Abs(reference));
    }
    counts = hn::Sub(counts, hn::BitCast(Counts(), outside));
    return reference;
  }

  using Counts = hn::RebindToSigned<Tag<T>>;
  Vector<T> errors;
  Vector<T> references;
  Vector<T> largest;
  Vector<T> peak;
  hn::Vec<Counts> counts;
};

/// Stores a row's result, or a NaN norm if the quick sums do not settle it.
template <class T>
HWY_INLINE void settle(double errors, double references, double largest, double peak,
                       std::int64_t outside, const ToleranceBand<T>& band, Difference& result) {
  constexpr SquareRange kRange = SquareRange::of(DTypeOf<T>::value);
  const auto is_in_range = [&](double sum) { return kRange.lowest < sum && sum < kRange.highest; };
  const bool are_equal = outside == 0 && largest == 0 && errors == 0;
  if (!is_in_range(references) || !(are_equal || is_in_range(errors)) ||
      (band.has_tolerance && outside > 0)) {
    result.norm = std::numeric_limits<double>::quiet_NaN();
    return;
  }
  result = {std::sqrt(errors),
            std::sqrt(references),
            largest,
            outside > 0 ? largest : 0,
            outside,
            0,
            peak};
}

/// Calls `body(index, load_output, load_reference)` along lines of the two matrices.
template <DType kOutput, DType kReference, class T, class Body>
HWY_INLINE void for_each_pair(const Matrix& output, const Matrix& reference, const Body& body) {
  std::int64_t index = 0;
  if (output.has_contiguous_rows() && reference.has_contiguous_rows()) {
    for (; index + kLanes<T> <= output.columns; index += kLanes<T>) {
      body(index, AdjacentLoader<kOutput, T>{index * size_bytes(kOutput)},
           AdjacentLoader<kReference, T>{index * size_bytes(kReference)});
    }
  }
  for (; index < output.columns; index += kLanes<T>) {
    const std::int64_t count = std::min(kLanes<T>, output.columns - index);
    body(index, GatherLoader<kOutput, T>{index, count, output.column_stride_bytes},
         GatherLoader<kReference, T>{index, count, reference.column_stride_bytes});
  }
}

/// Reads the upper and the lower half of the rows side by side: four streams draw more from memory
/// than two.
template <DType kOutput, DType kReference, Elements kElements, class T = SumOf<kReference>>
Bias quick_by_row(const RowDifferenceJob& job) {
  constexpr int kLines = 2;
  constexpr std::int64_t kAheadBytes = 1024;
  const ToleranceBand<T> band(job.rules);
  BiasSums<T> bias(job);
  const std::int64_t apart = ceil_div(job.output.rows, kLines);
  for (std::int64_t row = 0; row < apart; ++row) {
    const std::byte* outputs[kLines];
    const std::byte* references[kLines];
    QuickSums<T> sums[kLines];
    unrolled<kLines>([&](int r) MATCHECK_SIMD_LAMBDA {
      outputs[r] = row_or_last(job.output, row + r * apart);
      references[r] = row_or_last(job.reference, row + r * apart);
    });
    const auto add = [&](std::int64_t index, const auto& output,
                         const auto& reference) MATCHECK_SIMD_LAMBDA {
      Vector<T> got[kLines];
      Vector<T> expected[kLines];
      unrolled<kLines>([&](int r) MATCHECK_SIMD_LAMBDA {
        output.prefetch(outputs[r], kAheadBytes);
        reference.prefetch(references[r], kAheadBytes);
        got[r] = output(outputs[r]);
        expected[r] = sums[r].template add<kElements>(got[r], reference(references[r]), band);
      });
      if (HWY_LIKELY(!bias.samples(row, index))) return;
      unrolled<kLines>([&](int r) MATCHECK_SIMD_LAMBDA {
        if (row + r * apart < job.output.rows) bias.add(got[r], expected[r]);
      });
    };
    for_each_pair<kOutput, kReference, T>(job.output, job.reference, add);
    if (row % 16 == 15) bias.gather();
    unrolled<kLines>([&](int r) MATCHECK_SIMD_LAMBDA {
      if (row + r * apart >= job.output.rows) return;
      constexpr bool kHasPairs = kElements == Elements::kComplex;
      const auto modulus = [](Vector<T> maxima) MATCHECK_SIMD_LAMBDA {
        return kHasPairs ? std::sqrt(max_of_lanes<T>(maxima)) : max_of_lanes<T>(maxima);
      };
      const std::int64_t outside =
          hn::GetLane(hn::SumOfLanes(typename QuickSums<T>::Counts(), sums[r].counts));
      settle(sum_of_lanes<T>(sums[r].errors), sum_of_lanes<T>(sums[r].references),
             modulus(sums[r].largest), modulus(sums[r].peak), kHasPairs ? outside / 2 : outside,
             band, job.result(row + r * apart));
    });
  }
  return bias.gather();
}

/// Vectors run down the columns, with the rows' sums in the cache.
template <DType kType, class T = SumOf<kType>>
Bias quick_by_column(const RowDifferenceJob& job) {
  constexpr int kLines = 4;
  const ToleranceBand<T> band(job.rules);
  const Matrix output = job.output.transposed();
  const Matrix reference = job.reference.transposed();
  QuickSums<T> sums[kMaxDifferenceRows / kLanes<T>];
  BiasSums<T> bias(job);

  for (std::int64_t first = 0; first < output.rows; first += kLines) {
    const std::byte* outputs[kLines];
    const std::byte* references[kLines];
    const std::int64_t lines = output.rows - first;
    unrolled<kLines>([&](int c) MATCHECK_SIMD_LAMBDA {
      outputs[c] = row_or_last(output, first + c);
      references[c] = row_or_last(reference, first + c);
    });
    const auto add = [&](std::int64_t row, const auto& load_output, const auto& load_reference)
                         MATCHECK_SIMD_LAMBDA {
                           QuickSums<T>& stored = sums[static_cast<std::size_t>(row) / kLanes<T>];
                           QuickSums<T> sum = stored;
                           unrolled<kLines>([&](int c) MATCHECK_SIMD_LAMBDA {
                             if (c >= lines) return;
                             load_output.prefetch(outputs[c], kRowPrefetchBytes);
                             load_reference.prefetch(references[c], kRowPrefetchBytes);
                             const auto got = load_output(outputs[c]);
                             const auto expected = load_reference(references[c]);
                             sum.add(got, expected, band);
                             if (HWY_UNLIKELY(bias.samples(first / kLines, row)))
                               bias.add(got, expected);
                           });
                           stored = sum;
                         };
    for_each_pair<kType, kType, T>(output, reference, add);
    if (first % 64 == 0) bias.gather();
  }
  for (std::int64_t row = 0; row < output.columns; ++row) {
    const QuickSums<T>& sum = sums[row / kLanes<T>];
    const auto lane = static_cast<std::size_t>(row % kLanes<T>);
    settle(hn::ExtractLane(sum.errors, lane), hn::ExtractLane(sum.references, lane),
           hn::ExtractLane(sum.largest, lane), hn::ExtractLane(sum.peak, lane),
           hn::ExtractLane(sum.counts, lane), band, job.result(row));
  }
  return bias.gather();
}

inline bool is_plain(const DifferenceRules& rules) {
  return !rules.has_tolerance() && !rules.has_mask;
}

inline bool is_settled(const Difference& result) { return !std::isnan(result.norm); }

template <DType kOutput, DType kReference>
Bias quick_difference(const RowDifferenceJob& job) {
  if constexpr (kOutput == kReference && size_bytes(kOutput) > 1) {
    if (is_plain(job.rules) && reads_by_column(job.output) && reads_by_column(job.reference)) {
      return quick_by_column<kOutput>(job);
    }
  }
  // A masked tensor is masked all over, so its last rows tell which kernel suits the rest.
  bool is_guarded = !is_plain(job.rules);
  const std::int64_t rest =
      job.output.rows - (is_guarded ? 0 : std::min<std::int64_t>(job.output.rows, 2));
  Bias bias;
  if (!is_guarded) {
    bias = quick_by_row<kOutput, kReference, Elements::kPlain>(
        job.take_rows(rest, job.output.rows - rest));
    is_guarded = !is_settled(job.result(rest));
  }
  if (is_guarded) return quick_by_row<kOutput, kReference, Elements::kGuarded>(job);
  return bias += quick_by_row<kOutput, kReference, Elements::kPlain>(job.take_rows(0, rest));
}

template <DType kType>
bool try_quick_complex(const RowDifferenceJob& job, Bias& bias) {
  const auto fits = [](const Matrix& x) { return x.dtype == kType && x.has_contiguous_rows(); };
  if (!fits(job.output) || !fits(job.reference) || !is_plain(job.rules)) return false;
  constexpr DType kPart = part_dtype(kType);
  const auto parts = [](Matrix x) {
    x.dtype = kPart;
    x.columns *= 2;
    x.column_stride_bytes /= 2;
    return x;
  };
  bias = quick_by_row<kPart, kPart, Elements::kComplex>(
      {parts(job.output), parts(job.reference), job.rules, job.results, job.result_stride});
  return true;
}

/// Returns false if the first tier does not take the job at all. Otherwise `bias` is that of all
/// rows, settled or not.
inline bool try_quick(const RowDifferenceJob& job, Bias& bias) {
  using enum DType;
  const auto take = [&]<DType kOutput, DType kReference>(DTypeIs<kOutput>, DTypeIs<kReference>) {
    const bool fits = job.output.dtype == kOutput && job.reference.dtype == kReference;
    if (fits) bias = quick_difference<kOutput, kReference>(job);
    return fits;
  };
  if (job.rules.scale != 1) return false;
  bool is_taken = false;
  if (is_product_dtype(job.output.dtype)) {
    with_dtype(job.output.dtype, [&](auto type) { is_taken = take(type, type); });
  }
  return is_taken || take(DTypeIs<kBF16>(), DTypeIs<kF32>()) ||
         take(DTypeIs<kF16>(), DTypeIs<kF32>()) || take(DTypeIs<kF32>(), DTypeIs<kF64>()) ||
         try_quick_complex<kComplex64>(job, bias) || try_quick_complex<kComplex128>(job, bias);
}

}  // namespace matcheck::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
