// The kernels that confirmation uses: recomputing elements, and fetching blocks as doubles.

#if defined(MATCHECK_CPU_RECOMPUTE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef MATCHECK_CPU_RECOMPUTE_INL_H
#undef MATCHECK_CPU_RECOMPUTE_INL_H
#else
#define MATCHECK_CPU_RECOMPUTE_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "cpu/load-inl.h"
#include "matcheck/backend/detail/host_backend.h"

HWY_BEFORE_NAMESPACE();
namespace matcheck::detail::HWY_NAMESPACE {

/// Three vectors of partial sums hide the add latency.
inline constexpr int kSumVectors = 3;

struct RunningSums {
  // GCC builds an implicit constructor for the wrong target on Arm.
  HWY_INLINE RunningSums() : sum(hn::Zero(Tag<double>())), terms(sum), partials(sum) {}

  HWY_INLINE void add(Vector<double> a, Vector<double> b) {
    const auto term = hn::Mul(a, b);
    sum = hn::Add(sum, term);
    terms = hn::Add(terms, hn::Abs(term));
    partials = hn::Add(partials, hn::Abs(sum));
  }

  Vector<double> sum;
  Vector<double> terms;
  Vector<double> partials;
};

/// Loads the first `count` values, which may be more than a vector holds.
HWY_INLINE Vector<double> load_first(const double* values, std::int64_t count) {
  if (HWY_LIKELY(count >= kLanes<double>)) return hn::LoadU(Tag<double>(), values);
  return GatherLoader<DType::kF64, double>{
      0, count, sizeof(double)}(reinterpret_cast<const std::byte*>(values));
}

HWY_INLINE void store_first(Vector<double> vector, double* values, std::int64_t count) {
  if (HWY_LIKELY(count >= kLanes<double>)) return hn::StoreU(vector, Tag<double>(), values);
  double lanes[kLanes<double>];
  hn::StoreU(vector, Tag<double>(), lanes);
  std::copy_n(lanes, count, values);
}

/// Vectors run along k, for one element at a time.
template <DType kType>
void recompute_by_column(const RecomputeJob& job) {
  constexpr std::int64_t kWidth = kLanes<double>;
  constexpr std::int64_t kStep = kSumVectors * kWidth;
  const Tag<double> d;
  const Matrix columns = job.b.transposed();
  const std::int64_t depth = job.b.rows;
  const std::int64_t adjacent_depth = columns.has_contiguous_rows() ? depth / kStep * kStep : 0;

  for (std::int64_t column = 0; column < columns.rows; ++column) {
    const std::byte* const line = columns.at(column, 0);
    for (std::int64_t row = 0; row < job.a_rows; ++row) {
      const double* const a = job.a + row * depth;
      RunningSums sums[kSumVectors];
      for (std::int64_t start = 0; start < adjacent_depth; start += kStep) {
        unrolled<kSumVectors>([&](int v) MATCHECK_SIMD_LAMBDA {
          const std::int64_t k = start + v * kWidth;
          const AdjacentLoader<kType, double> load = {k * size_bytes(kType)};
          load.prefetch(line, columns.row_stride_bytes);
          sums[v].add(hn::LoadU(d, a + k), load(line));
        });
      }
      for (std::int64_t start = adjacent_depth; start < depth; start += kStep) {
        unrolled<kSumVectors>([&](int v) MATCHECK_SIMD_LAMBDA {
          const std::int64_t k = start + v * kWidth;
          if (k >= depth) return;
          const GatherLoader<kType, double> load = {k, std::min(kWidth, depth - k),
                                                    columns.column_stride_bytes};
          const auto before = sums[v].partials;
          sums[v].add(load_first(a + k, depth - k), load(line));
          sums[v].partials = hn::IfThenElse(hn::FirstN(d, static_cast<std::size_t>(load.count)),
                                            sums[v].partials, before);
        });
      }

      const auto total = [&](Vector<double> RunningSums::*field) MATCHECK_SIMD_LAMBDA {
        return sum_of_lanes<double>(
            hn::Add(hn::Add(sums[0].*field, sums[1].*field), sums[2].*field));
      };
      const std::int64_t slot = row * job.result_stride + column;
      job.sums[slot] = total(&RunningSums::sum);
      job.term_sums[slot] = total(&RunningSums::terms);
      job.partial_sums[slot] = total(&RunningSums::partials);
    }
  }
}

/// Some rows and columns of B as doubles, with the rows padded by zeros to whole vectors.
struct PackedBlock {
  /// 24 KiB, which stays in the L1 cache beside four rows of A.
  static constexpr std::int64_t kValues = 3072;
  static constexpr std::int64_t kMaxColumns = 96;

  template <DType kType>
  void pack(const Matrix& b) {
    const Tag<double> d;
    depth = b.rows;
    columns = b.columns;
    stride = round_up(columns, kLanes<double>);
    const bool by_column = reads_by_column(b);
    if (by_column && stride != columns) std::fill_n(values, depth * stride, 0.0);
    const Matrix lines = by_column ? b.transposed() : b;
    for (std::int64_t line = 0; line < lines.rows; ++line) {
      const std::byte* const start = lines.at(line, 0);
      for_each_vector<kType, double>(
          0, lines.columns, kLanes<double>, lines.column_stride_bytes,
          [&](std::int64_t along, const auto& load) MATCHECK_SIMD_LAMBDA {
            load.prefetch(start, b.row_stride_bytes, depth);
            if (!by_column) return hn::Store(load(start), d, values + line * stride + along);
            alignas(64) double lanes[kLanes<double>];
            hn::Store(load(start), d, lanes);
            unrolled<kLanes<double>>([&](int lane) MATCHECK_SIMD_LAMBDA {
              if (along + lane < depth) values[(along + lane) * stride + line] = lanes[lane];
            });
          });
    }
  }

  alignas(64) double values[kValues];
  std::int64_t depth;
  std::int64_t columns;
  std::int64_t stride;
};

/// Adds a block's terms, or their absolute values, to kRows x kVectors vectors of the results. The
/// job starts at the block's first term and at the tile's row.
template <int kRows, int kVectors, bool kIsAbsolute>
HWY_INLINE void add_tile(const RecomputeJob& job, const PackedBlock& block, std::int64_t column) {
  const Tag<double> d;
  const auto value = [](Vector<double> x)
                         MATCHECK_SIMD_LAMBDA { return kIsAbsolute ? hn::Abs(x) : x; };
  Vector<double> sums[kRows * kVectors];
  unrolled<kRows * kVectors>([&](int s) MATCHECK_SIMD_LAMBDA { sums[s] = hn::Zero(d); });
  for (std::int64_t k = 0; k < block.depth; ++k) {
    Vector<double> b[kVectors];
    unrolled<kVectors>([&](int v) MATCHECK_SIMD_LAMBDA {
      b[v] = value(hn::Load(d, block.values + k * block.stride + column + v * kLanes<double>));
    });
    unrolled<kRows>([&](int r) MATCHECK_SIMD_LAMBDA {
      const auto a = value(hn::Set(d, job.a[r * job.b.rows + k]));
      unrolled<kVectors>([&](int v) MATCHECK_SIMD_LAMBDA {
        sums[r * kVectors + v] = hn::MulAdd(a, b[v], sums[r * kVectors + v]);
      });
    });
  }
  // The sum at a block's end stands for half of the block's partial sums.
  const auto steps = hn::Set(d, static_cast<double>(block.depth) / 2);
  unrolled<kRows * kVectors>([&](int s) MATCHECK_SIMD_LAMBDA {
    const std::int64_t first = column + s % kVectors * kLanes<double>;
    const std::int64_t slot = s / kVectors * job.result_stride + first;
    const std::int64_t left = kVectors > 1 ? kLanes<double> : block.columns - first;
    double* const totals = (kIsAbsolute ? job.term_sums : job.sums) + slot;
    const auto total = hn::Add(load_first(totals, left), sums[s]);
    store_first(total, totals, left);
    if (kIsAbsolute) return;
    double* const partials = job.partial_sums + slot;
    store_first(hn::MulAdd(hn::Abs(total), steps, load_first(partials, left)), partials, left);
  });
}

template <int kRows>
HWY_NOINLINE void add_block(const RecomputeJob job, const PackedBlock& block) {
  constexpr int kVectors = 3;  // With four rows, the most that 16 registers hold.
  std::int64_t column = 0;
  for (; column + kVectors * kLanes<double> <= block.columns; column += kVectors * kLanes<double>) {
    add_tile<kRows, kVectors, false>(job, block, column);
    add_tile<kRows, kVectors, true>(job, block, column);
  }
  for (; column < block.columns; column += kLanes<double>) {
    add_tile<kRows, 1, false>(job, block, column);
    add_tile<kRows, 1, true>(job, block, column);
  }
}

/// Vectors run along the rows of B, a packed block at a time.
inline void recompute_in_blocks(const RecomputeJob& job) {
  constexpr int kRows = 4;
  for (std::int64_t row = 0; row < job.a_rows; ++row) {
    for (double* const results : {job.sums, job.term_sums, job.partial_sums}) {
      std::fill_n(results + row * job.result_stride, job.b.columns, 0.0);
    }
  }
  const std::int64_t width =
      std::clamp(round_up(job.b.columns, kLanes<double>), kLanes<double>, PackedBlock::kMaxColumns);
  const std::int64_t depth = PackedBlock::kValues / width;
  PackedBlock block;
  for (std::int64_t k = 0; k < job.b.rows; k += depth) {
    const Matrix rows = job.b.take_rows(k, std::min(depth, job.b.rows - k));
    for (std::int64_t column = 0; column < rows.columns; column += width) {
      const Matrix part = rows.take_columns(column, std::min(width, rows.columns - column));
      with_dtype(part.dtype, [&](auto type) { block.pack<type()>(part); });
      for (std::int64_t row = 0, count = 0; row < job.a_rows; row += count) {
        RecomputeJob tile = job.with_columns(job.b, row * job.result_stride + column);
        tile.a += row * job.b.rows + k;
        count = job.a_rows - row >= kRows ? kRows : 1;
        (count == 1 ? add_block<1> : add_block<kRows>)(tile, block);
      }
    }
  }
}

inline void recompute(const RecomputeJob& job) {
  // Packing pays once a few rows share it, and if the columns fill a vector.
  if (!job.b.has_contiguous_columns() || (job.a_rows >= 4 && job.b.columns >= kLanes<double>)) {
    return recompute_in_blocks(job);
  }
  with_dtype(job.b.dtype, [&](auto type) { recompute_by_column<type()>(job); });
}

template <DType kType>
void fetch_rows(const Matrix& x, double* values) {
  for (std::int64_t row = 0; row < x.rows; ++row) {
    for_each_vector<kType, double>(
        0, x.columns, kLanes<double>, x.column_stride_bytes,
        [&](std::int64_t column, const auto& load) MATCHECK_SIMD_LAMBDA {
          store_first(load(x.at(row, 0)), values + row * x.columns + column, x.columns - column);
        });
  }
}

inline void fetch(const Matrix& x, double* values) {
  with_dtype(x.dtype, [&](auto type) { fetch_rows<type()>(x, values); });
}

}  // namespace matcheck::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
