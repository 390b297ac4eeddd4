// The kernels for a ProjectJob.

#if defined(MATCHECK_CPU_PROJECT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef MATCHECK_CPU_PROJECT_INL_H
#undef MATCHECK_CPU_PROJECT_INL_H
#else
#define MATCHECK_CPU_PROJECT_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "cpu/load-inl.h"
#include "matcheck/backend/detail/host_backend.h"

HWY_BEFORE_NAMESPACE();
namespace matcheck::detail::HWY_NAMESPACE {

/// Lines read side by side. Four streams draw more from memory than one, and hide add latency.
inline constexpr int kProjectLines = 4;

/// Adds up the lanes that belong to one group, and stores the groups' totals as doubles.
template <class D>
HWY_INLINE void store_groups(D d, hn::Vec<D> values, int groups, double* results) {
  constexpr auto kCount = static_cast<int>(hn::MaxLanes(D()));
  if constexpr (kCount == 1) {
    *results = static_cast<double>(hn::GetLane(values));
  } else {
    const hn::Half<D> half;
    const auto lower = hn::LowerHalf(half, values);
    const auto upper = hn::UpperHalf(half, values);
    if (groups < kCount) return store_groups(half, hn::Add(lower, upper), groups, results);
    if constexpr (std::is_same_v<hn::TFromD<D>, double>) {
      hn::StoreU(values, d, results);
    } else {
      const hn::Rebind<double, hn::Half<D>> wide;
      hn::StoreU(hn::PromoteTo(wide, lower), wide, results);
      hn::StoreU(hn::PromoteTo(wide, upper), wide, results + kCount / 2);
    }
  }
}

/// Vectors run along the rows. Lanes and groups are both powers of two, so a lane meets one group.
template <DType kType, class T = SumOf<kType>>
void project_by_row(const ProjectJob& job, double scale) {
  const Tag<T> d;
  const Matrix& x = job.x;
  const auto factor = hn::Set(d, static_cast<T>(scale));
  const std::int64_t period = std::max<std::int64_t>(job.groups, kLanes<T>);
  const auto* const coefficients = reinterpret_cast<const std::byte*>(job.coefficients);

  for (std::int64_t row = 0; row < x.rows; row += kProjectLines) {
    const std::byte* lines[kProjectLines];
    unrolled<kProjectLines>([&](int r)
                                MATCHECK_SIMD_LAMBDA { lines[r] = row_or_last(x, row + r); });

    for (std::int64_t phase = 0; phase < period; phase += kLanes<T>) {
      Vector<T> sums[kProjectLines];
      Vector<T> squares[kProjectLines];
      unrolled<kProjectLines>([&](int r)
                                  MATCHECK_SIMD_LAMBDA { sums[r] = squares[r] = hn::Zero(d); });
      for_each_vector<kType, T>(
          phase, x.columns, period, x.column_stride_bytes,
          [&](std::int64_t column, const auto& load) MATCHECK_SIMD_LAMBDA {
            if (row == 0) {
              AdjacentLoader<DType::kF32, T>{column * size_bytes(DType::kF32)}.prefetch(
                  coefficients, 4 * kRowPrefetchBytes);
            }
            const auto coefficient = hn::Mul(
                load_adjacent<DType::kF32>(d, coefficients + column * size_bytes(DType::kF32)),
                factor);
            unrolled<kProjectLines>([&](int r) MATCHECK_SIMD_LAMBDA {
              load.prefetch(lines[r], kRowPrefetchBytes);
              const auto weighted = hn::Mul(load(lines[r]), coefficient);
              sums[r] = hn::Add(sums[r], weighted);
              squares[r] = hn::MulAdd(weighted, weighted, squares[r]);
            });
          });

      unrolled<kProjectLines>([&](int r) MATCHECK_SIMD_LAMBDA {
        if (row + r >= x.rows) return;
        store_groups(d, sums[r], job.groups, job.sums + (row + r) * job.groups + phase);
        store_groups(d, squares[r], job.groups, job.norms + (row + r) * job.groups + phase);
      });
    }
  }
}

/// Vectors run down the columns, one group at a time, with the rows' sums in the L1 cache.
template <DType kType, class T = SumOf<kType>>
void project_by_column(const ProjectJob& job, double scale) {
  const Tag<T> d;
  const Matrix columns = job.x.transposed();
  const std::int64_t rows = job.x.rows;
  const std::int64_t step = std::int64_t{kProjectLines} * job.groups;
  alignas(64) T sums[kMaxKernelRows];
  alignas(64) T squares[kMaxKernelRows];

  for (int group = 0; group < job.groups; ++group) {
    std::fill_n(sums, round_up(rows, kLanes<T>), T{0});
    std::fill_n(squares, round_up(rows, kLanes<T>), T{0});
    for (std::int64_t first = group; first < columns.rows; first += step) {
      const std::byte* lines[kProjectLines];
      Vector<T> coefficients[kProjectLines];
      const std::int64_t count = ceil_div(std::min(step, columns.rows - first), job.groups);
      unrolled<kProjectLines>([&](int c) MATCHECK_SIMD_LAMBDA {
        const std::int64_t column = first + std::min<std::int64_t>(c, count - 1) * job.groups;
        lines[c] = columns.at(column, 0);
        coefficients[c] =
            hn::Set(d, static_cast<T>(job.coefficients[column]) * static_cast<T>(scale));
      });
      for_each_vector<kType, T>(0, rows, kLanes<T>, columns.column_stride_bytes,
                                [&](std::int64_t row, const auto& load) MATCHECK_SIMD_LAMBDA {
                                  auto sum = hn::Load(d, sums + row);
                                  auto square = hn::Load(d, squares + row);
                                  unrolled<kProjectLines>([&](int c) MATCHECK_SIMD_LAMBDA {
                                    if (c >= count)
                                      return;  // A zero coefficient would turn Inf into NaN.
                                    load.prefetch(lines[c], columns.row_stride_bytes, step);
                                    const auto weighted = hn::Mul(load(lines[c]), coefficients[c]);
                                    sum = hn::Add(sum, weighted);
                                    square = hn::MulAdd(weighted, weighted, square);
                                  });
                                  hn::Store(sum, d, sums + row);
                                  hn::Store(square, d, squares + row);
                                });
    }
    for (std::int64_t row = 0; row < rows; ++row) {
      job.sums[row * job.groups + group] = static_cast<double>(sums[row]);
      job.norms[row * job.groups + group] = static_cast<double>(squares[row]);
    }
  }
}

inline void project(const ProjectJob& job, double scale) {
  with_dtype(job.x.dtype, [&](auto type) {
    return reads_by_column(job.x) ? project_by_column<type()>(job, scale)
                                  : project_by_row<type()>(job, scale);
  });
}

}  // namespace matcheck::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
