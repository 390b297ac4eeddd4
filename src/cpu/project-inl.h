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
/// On Zen 5 this beats 512 bytes by up to a tenth, and 2048 gain no more.
inline constexpr std::int64_t kProjectPrefetchBytes = 1024;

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

/// Adds a vector of x to the first kCount of its ColumnSums. `factor(r)` is the matching factor.
template <int kCount, class V, class Factor>
HWY_INLINE void add_to_columns(V x, const Factor& factor, V* totals) {
  unrolled<kCount>([&](int line) MATCHECK_SIMD_LAMBDA {
    totals[line] = hn::MulAdd(x, line == 0 ? x : factor(line - 1), totals[line]);
  });
}

/// Vectors run along kRows rows that lie `apart`. Lanes and groups are both powers of two, so a
/// lane meets one group. kColumnLines is the number of ColumnSums.
template <DType kType, int kRows, int kColumnLines, class T = SumOf<kType>>
HWY_INLINE void project_rows(const ProjectJob& job, std::int64_t row, std::int64_t apart,
                             double scale) {
  const Tag<T> d;
  const Matrix& x = job.x;
  const ColumnSums columns = job.columns;
  const auto factor = hn::Set(d, static_cast<T>(scale));
  const std::int64_t period = std::max<std::int64_t>(job.groups, kLanes<T>);
  const auto* const coefficients = reinterpret_cast<const std::byte*>(job.coefficients);
  const std::byte* lines[kRows];
  Vector<T> row_factors[kRows][ColumnSums::kFactorLines];
  unrolled<kRows>([&](int r) MATCHECK_SIMD_LAMBDA {
    lines[r] = x.at(row + r * apart, 0);
    unrolled<std::max(kColumnLines - 1, 0)>([&](int line) MATCHECK_SIMD_LAMBDA {
      row_factors[r][line] = hn::Set(
          d, static_cast<T>(columns.factors[line * columns.factor_stride + row + r * apart]));
    });
  });

  for (std::int64_t phase = 0; phase < period; phase += kLanes<T>) {
    Vector<T> sums[kRows];
    Vector<T> squares[kRows];
    unrolled<kRows>([&](int r) MATCHECK_SIMD_LAMBDA { sums[r] = squares[r] = hn::Zero(d); });
    for_each_vector<kType, T>(
        phase, x.columns, period, x.column_stride_bytes,
        [&](std::int64_t column, const auto& load) MATCHECK_SIMD_LAMBDA {
          const AdjacentLoader<DType::kF32, T> load_coefficients = {column *
                                                                    size_bytes(DType::kF32)};
          if (kRows == 1) load_coefficients.prefetch(coefficients, 2 * kProjectPrefetchBytes);
          const auto coefficient = hn::Mul(load_coefficients(coefficients), factor);
          Vector<T> totals[ColumnSums::kLines];
          unrolled<kColumnLines>([&](int line) MATCHECK_SIMD_LAMBDA {
            totals[line] = hn::Load(d, columns.line<T>(line) + column);
          });
          unrolled<kRows>([&](int r) MATCHECK_SIMD_LAMBDA {
            load.prefetch(lines[r], kProjectPrefetchBytes);
            const auto value = load(lines[r]);
            const auto weighted = hn::Mul(value, coefficient);
            sums[r] = hn::Add(sums[r], weighted);
            squares[r] = hn::MulAdd(weighted, weighted, squares[r]);
            add_to_columns<kColumnLines>(
                value, [&](int line) MATCHECK_SIMD_LAMBDA { return row_factors[r][line]; }, totals);
          });
          unrolled<kColumnLines>([&](int line) MATCHECK_SIMD_LAMBDA {
            hn::Store(totals[line], d, columns.line<T>(line) + column);
          });
        });

    unrolled<kRows>([&](int r) MATCHECK_SIMD_LAMBDA {
      const std::int64_t slot = (row + r * apart) * job.groups + phase;
      store_groups(d, sums[r], job.groups, job.sums + slot);
      store_groups(d, squares[r], job.groups, job.norms + slot);
    });
  }
}

template <DType kType, int kColumnLines>
void project_by_row(const ProjectJob& job, double scale) {
  // Each line has a part of the rows to itself, so its stream runs on from one row into the next.
  const std::int64_t apart = job.x.rows / kProjectLines;
  for (std::int64_t row = 0; row < apart; ++row) {
    project_rows<kType, kProjectLines, kColumnLines>(job, row, apart, scale);
  }
  for (std::int64_t row = apart * kProjectLines; row < job.x.rows; ++row) {
    project_rows<kType, 1, kColumnLines>(job, row, 0, scale);
  }
}

/// Adds kCount columns of one group, from `first` on, to the rows' sums and squares.
template <DType kType, int kCount, int kColumnLines, class T>
HWY_INLINE void add_columns(const ProjectJob& job, std::int64_t first, T scale, T* sums,
                            T* squares) {
  const Tag<T> d;
  const Matrix x = job.x;
  const ColumnSums columns = job.columns;
  const std::int64_t step = std::int64_t{kCount} * job.groups;
  const std::byte* lines[kCount];
  Vector<T> coefficients[kCount];
  Vector<T> totals[kCount][ColumnSums::kLines];
  unrolled<kCount>([&](int c) MATCHECK_SIMD_LAMBDA {
    const std::int64_t column = first + std::int64_t{c} * job.groups;
    lines[c] = x.at(0, column);
    coefficients[c] = hn::Set(d, static_cast<T>(job.coefficients[column]) * scale);
    unrolled<kColumnLines>([&](int line) MATCHECK_SIMD_LAMBDA { totals[c][line] = hn::Zero(d); });
  });
  for_each_vector<kType, T>(0, x.rows, kLanes<T>, x.row_stride_bytes,
                            [&](std::int64_t row, const auto& load) MATCHECK_SIMD_LAMBDA {
                              const auto factor = [&](int line) MATCHECK_SIMD_LAMBDA {
                                return load_adjacent<DType::kF32>(
                                    d, reinterpret_cast<const std::byte*>(
                                           columns.factors + line * columns.factor_stride + row));
                              };
                              auto sum = hn::Load(d, sums + row);
                              auto square = hn::Load(d, squares + row);
                              unrolled<kCount>([&](int c) MATCHECK_SIMD_LAMBDA {
                                load.prefetch(lines[c], x.column_stride_bytes, step);
                                const auto value = load(lines[c]);
                                const auto weighted = hn::Mul(value, coefficients[c]);
                                sum = hn::Add(sum, weighted);
                                square = hn::MulAdd(weighted, weighted, square);
                                add_to_columns<kColumnLines>(value, factor, totals[c]);
                              });
                              hn::Store(sum, d, sums + row);
                              hn::Store(square, d, squares + row);
                            });
  unrolled<kCount>([&](int c) MATCHECK_SIMD_LAMBDA {
    unrolled<kColumnLines>([&](int line) MATCHECK_SIMD_LAMBDA {
      columns.line<T>(line)[first + std::int64_t{c} * job.groups] +=
          static_cast<T>(sum_of_lanes<T>(totals[c][line]));
    });
  });
}

/// Vectors run down the columns, one group at a time, with the rows' sums in the L1 cache.
template <DType kType, int kColumnLines, class T = SumOf<kType>>
void project_by_column(const ProjectJob& job, double scale) {
  const std::int64_t rows = job.x.rows;
  const std::int64_t step = std::int64_t{kProjectLines} * job.groups;
  const auto factor = static_cast<T>(scale);
  alignas(64) T sums[kMaxKernelRows];
  alignas(64) T squares[kMaxKernelRows];

  for (int group = 0; group < job.groups; ++group) {
    std::fill_n(sums, round_up(rows, kLanes<T>), T{0});
    std::fill_n(squares, round_up(rows, kLanes<T>), T{0});
    std::int64_t first = group;
    for (; first + step - job.groups < job.x.columns; first += step) {
      add_columns<kType, kProjectLines, kColumnLines>(job, first, factor, sums, squares);
    }
    for (; first < job.x.columns; first += job.groups) {
      add_columns<kType, 1, kColumnLines>(job, first, factor, sums, squares);
    }
    for (std::int64_t row = 0; row < rows; ++row) {
      job.sums[row * job.groups + group] = static_cast<double>(sums[row]);
      job.norms[row * job.groups + group] = static_cast<double>(squares[row]);
    }
  }
}

template <DType kType, int kColumnLines>
void project_as(const ProjectJob& job, double scale) {
  return reads_by_column(job.x) ? project_by_column<kType, kColumnLines>(job, scale)
                                : project_by_row<kType, kColumnLines>(job, scale);
}

inline void project(const ProjectJob& job, double scale) {
  with_dtype(job.x.dtype, [&](auto type) {
    if constexpr (is_float(type())) {
      if (job.columns.factors != nullptr) return project_as<type(), ColumnSums::kLines>(job, scale);
      if (job.columns.lines != nullptr) return project_as<type(), 1>(job, scale);
    }
    return project_as<type(), 0>(job, scale);
  });
}

}  // namespace matcheck::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
