// The kernels that confirmation uses: recomputing elements, and fetching blocks as doubles.

#if defined(MATCHECK_CPU_RECOMPUTE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef MATCHECK_CPU_RECOMPUTE_INL_H
#undef MATCHECK_CPU_RECOMPUTE_INL_H
#else
#define MATCHECK_CPU_RECOMPUTE_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>

#include "cpu/load-inl.h"
#include "matcheck/backend/detail/host_backend.h"

HWY_BEFORE_NAMESPACE();
namespace matcheck::detail::HWY_NAMESPACE {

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

/// Vectors run along k, for kRows rows and kColumns columns at a time, which share their loads.
template <DType kType, int kRows, int kColumns, bool kHasTerms>
void recompute_along_depth(const RecomputeJob& job, std::int64_t row, std::int64_t column) {
  constexpr int kCount = kRows * kColumns;
  // Partial sums are looked at after this many terms in each lane.
  constexpr std::int64_t kSteps = kHasTerms ? 4 : 8;
  constexpr std::int64_t kStretch = kSteps * kLanes<double>;
  const Tag<double> d;
  const Matrix columns = job.b.transposed();
  const std::int64_t depth = job.b.rows;
  const double* const a = job.a + row * depth;
  const std::byte* lines[kColumns];
  unrolled<kColumns>([&](int c) { lines[c] = row_or_last(columns, column + c); });
  Vector<double> sums[kCount];
  Vector<double> terms[kCount];
  Vector<double> partials[kCount];
  unrolled<kCount>([&](int s)
                       MATCHECK_SIMD_LAMBDA { sums[s] = terms[s] = partials[s] = hn::Zero(d); });
  const auto add = [&](const auto& load_a, const auto& load_b) MATCHECK_SIMD_LAMBDA {
    Vector<double> factors[kRows];
    unrolled<kRows>([&](int r)
                        MATCHECK_SIMD_LAMBDA { factors[r] = in_register(load_a(a + r * depth)); });
    unrolled<kColumns>([&](int c) MATCHECK_SIMD_LAMBDA {
      const auto b = load_b(lines[c]);
      unrolled<kRows>([&](int r) MATCHECK_SIMD_LAMBDA {
        const int s = r * kColumns + c;
        sums[s] = hn::MulAdd(factors[r], b, sums[s]);
        if (kHasTerms) terms[s] = hn::MulAdd(hn::Abs(factors[r]), hn::Abs(b), terms[s]);
      });
    });
  };

  std::int64_t k = 0;
  while (k + kStretch <= depth) {
    for (std::int64_t bytes = 0; bytes < kStretch * size_bytes(kType); bytes += 64) {
      const AdjacentLoader<kType, double> load = {k * size_bytes(kType) + bytes};
      unrolled<kColumns>([&](int c) MATCHECK_SIMD_LAMBDA {
        load.prefetch(lines[c], columns.row_stride_bytes, kColumns);
      });
    }
    for (const std::int64_t end = k + kStretch; k < end; k += kLanes<double>) {
      add([&](const double* line) MATCHECK_SIMD_LAMBDA { return hn::LoadU(d, line + k); },
          AdjacentLoader<kType, double>{k * size_bytes(kType)});
    }
    unrolled<kCount>(
        [&](int s) MATCHECK_SIMD_LAMBDA { partials[s] = hn::Add(partials[s], hn::Abs(sums[s])); });
  }
  for_each_vector<kType, double>(
      k, depth, kLanes<double>, size_bytes(kType),
      [&](std::int64_t rest, const auto& load) MATCHECK_SIMD_LAMBDA {
        add([&](const double* line)
                MATCHECK_SIMD_LAMBDA { return load_first(line + rest, depth - rest); },
            load);
      });

  unrolled<kCount>([&](int s) MATCHECK_SIMD_LAMBDA {
    if (column + s % kColumns >= columns.rows) return;
    const std::int64_t slot = (row + s / kColumns) * job.result_stride + column + s % kColumns;
    job.sums[slot] = sum_of_lanes<double>(sums[s]);
    const double size = std::abs(job.sums[slot]);
    job.term_sums[slot] = kHasTerms ? sum_of_lanes<double>(terms[s]) : size;
    // No partial sum is smaller than the next that was seen, less the terms between them.
    const double seen = sum_of_lanes<double>(partials[s]);
    const double unseen = kHasTerms ? (kSteps - 1) * (seen - job.term_sums[slot]) : 0;
    job.partial_sums[slot] = std::max({size, seen, seen + unseen});
  });
}

/// Requires contiguous columns of B.
template <DType kType>
void recompute_by_column(const RecomputeJob& job) {
  // Every check of 16-bit floats comes here with its few samples. Other dtypes seldom do.
  if constexpr (size_bytes(kType) == 2) {
    if (job.may_skip_terms) {
      for (std::int64_t column = 0; column < job.b.columns; column += 4) {
        std::int64_t row = 0;
        for (; row + 2 <= job.a_rows; row += 2)
          recompute_along_depth<kType, 2, 4, false>(job, row, column);
        if (row < job.a_rows) recompute_along_depth<kType, 1, 4, false>(job, row, column);
      }
      return;
    }
  }
  for (std::int64_t column = 0; column < job.b.columns; column += 2) {
    for (std::int64_t row = 0; row < job.a_rows; ++row)
      recompute_along_depth<kType, 1, 2, true>(job, row, column);
  }
}

/// Transposes a square of vectors: each round moves one bit of the lane into the vector's index.
template <int kRounds = std::countr_zero(static_cast<unsigned>(kLanes<double>))>
HWY_INLINE void transpose(Vector<double>* vectors) {
  constexpr int kHalf = kLanes<double> / 2;
  if constexpr (kRounds > 0) {
    const Tag<double> d;
    Vector<double> next[kLanes<double>];
    unrolled<kHalf>([&](int v) MATCHECK_SIMD_LAMBDA {
      next[v] = hn::ConcatEven(d, vectors[2 * v + 1], vectors[2 * v]);
      next[kHalf + v] = hn::ConcatOdd(d, vectors[2 * v + 1], vectors[2 * v]);
    });
    unrolled<kLanes<double>>([&](int v) MATCHECK_SIMD_LAMBDA { vectors[v] = next[v]; });
    transpose<kRounds - 1>(vectors);
  }
}

/// Some rows and columns of B as doubles, with the rows padded to whole vectors.
struct PackedBlock {
  /// 24 KiB, which stays in the L1 cache beside four rows of A.
  static constexpr std::int64_t kColumns = 48;
  static constexpr std::int64_t kDepth = 64;

  template <DType kType>
  void pack(const Matrix& b) {
    const Tag<double> d;
    depth = b.rows;
    columns = b.columns;
    if (reads_by_column(b)) return pack_columns<kType>(b.transposed());
    for (std::int64_t k = 0; k < depth; ++k) {
      const std::byte* const line = b.at(k, 0);
      for_each_vector<kType, double>(0, columns, kLanes<double>, b.column_stride_bytes,
                                     [&](std::int64_t column, const auto& load)
                                         MATCHECK_SIMD_LAMBDA {
                                           load.prefetch(line, b.column_stride_bytes, kColumns);
                                           load.prefetch(line, b.row_stride_bytes, 8);
                                           hn::Store(load(line), d, values + k * kColumns + column);
                                         });
    }
  }

  template <DType kType>
  void pack_columns(const Matrix& lines) {
    for (std::int64_t column = 0; column < columns; column += kLanes<double>) {
      const std::byte* starts[kLanes<double>];
      unrolled<kLanes<double>>(
          [&](int v) MATCHECK_SIMD_LAMBDA { starts[v] = row_or_last(lines, column + v); });
      for_each_vector<kType, double>(
          0, depth, kLanes<double>, lines.column_stride_bytes,
          [&](std::int64_t k, const auto& load) MATCHECK_SIMD_LAMBDA {
            Vector<double> square[kLanes<double>];
            unrolled<kLanes<double>>([&](int v) MATCHECK_SIMD_LAMBDA {
              load.prefetch(starts[v], lines.column_stride_bytes, kDepth);
              square[v] = load(starts[v]);
            });
            transpose(square);
            unrolled<kLanes<double>>([&](int v) MATCHECK_SIMD_LAMBDA {
              hn::Store(square[v], Tag<double>(), values + (k + v) * kColumns + column);
            });
          });
    }
  }

  void take_absolute_values() {
    const Tag<double> d;
    for (std::int64_t k = 0; k < depth; ++k) {
      for (double* place = values + k * kColumns; place < values + k * kColumns + columns;
           place += kLanes<double>) {
        hn::Store(hn::Abs(hn::Load(d, place)), d, place);
      }
    }
  }

  void add_column_squares(double* squares) const {
    for (std::int64_t column = 0; column < columns; column += kLanes<double>) {
      auto total = load_first(squares + column, columns - column);
      for (std::int64_t k = 0; k < depth; ++k) {
        const auto value = hn::Load(Tag<double>(), values + k * kColumns + column);
        total = hn::Add(total, hn::Mul(value, value));
      }
      store_first(total, squares + column, columns - column);
    }
  }

  alignas(64) double values[kDepth * kColumns];
  std::int64_t depth;
  std::int64_t columns;
};

/// Adds the products of kRows lines `a` and the block to kVectors vectors of each row's `totals`.
template <int kRows, int kVectors>
HWY_INLINE void add_tile(const double* a, const PackedBlock& block, std::int64_t column,
                         std::int64_t result_stride, double* totals, double* partial_sums) {
  const Tag<double> d;
  Vector<double> sums[kRows * kVectors];
  unrolled<kRows * kVectors>([&](int s) MATCHECK_SIMD_LAMBDA { sums[s] = hn::Zero(d); });
  for (std::int64_t k = 0; k < block.depth; ++k) {
    Vector<double> b[kVectors];
    unrolled<kVectors>([&](int v) MATCHECK_SIMD_LAMBDA {
      b[v] = hn::Load(d, block.values + k * PackedBlock::kColumns + column + v * kLanes<double>);
    });
    unrolled<kRows>([&](int r) MATCHECK_SIMD_LAMBDA {
      const auto factor = hn::Set(d, a[r * PackedBlock::kDepth + k]);
      unrolled<kVectors>([&](int v) MATCHECK_SIMD_LAMBDA {
        sums[r * kVectors + v] = hn::MulAdd(factor, b[v], sums[r * kVectors + v]);
      });
    });
  }
  // The sum at a block's end stands for half of the block's partial sums.
  const auto steps = hn::Set(d, static_cast<double>(block.depth) / 2);
  unrolled<kRows * kVectors>([&](int s) MATCHECK_SIMD_LAMBDA {
    const std::int64_t first = column + s % kVectors * kLanes<double>;
    const std::int64_t slot = s / kVectors * result_stride + first;
    const std::int64_t left = kVectors > 1 ? kLanes<double> : block.columns - first;
    const auto total = hn::Add(load_first(totals + slot, left), sums[s]);
    store_first(total, totals + slot, left);
    if (partial_sums == nullptr) return;
    store_first(hn::MulAdd(hn::Abs(total), steps, load_first(partial_sums + slot, left)),
                partial_sums + slot, left);
  });
}

/// Adds a block's terms, or their absolute values, to kRows rows of the results. The job starts at
/// the block's first term and at those rows.
template <int kRows>
HWY_NOINLINE void add_block(const RecomputeJob job, const PackedBlock& block, bool is_absolute) {
  constexpr int kVectors = 3;  // With four rows, the most that 16 registers hold.
  const Tag<double> d;
  const auto sign = is_absolute ? hn::SignBit(d) : hn::Zero(d);
  alignas(64) double a[kRows * PackedBlock::kDepth];
  for (std::int64_t k = 0; k < block.depth; k += kLanes<double>) {
    unrolled<kRows>([&](int r) MATCHECK_SIMD_LAMBDA {
      const double* const source = job.a + r * job.b.rows + k;
      AdjacentLoader<DType::kF64, double>{0}.prefetch(reinterpret_cast<const std::byte*>(source),
                                                      job.b.rows, kRows * sizeof(double));
      hn::Store(hn::AndNot(sign, load_first(source, block.depth - k)), d,
                a + r * PackedBlock::kDepth + k);
    });
  }
  double* const totals = is_absolute ? job.term_sums : job.sums;
  double* const partial_sums = is_absolute ? nullptr : job.partial_sums;
  std::int64_t column = 0;
  for (; column + kVectors * kLanes<double> <= block.columns; column += kVectors * kLanes<double>) {
    add_tile<kRows, kVectors>(a, block, column, job.result_stride, totals, partial_sums);
  }
  for (; column < block.columns; column += kLanes<double>) {
    add_tile<kRows, 1>(a, block, column, job.result_stride, totals, partial_sums);
  }
}

/// Requires the columns' sums of squares in the first row of `term_sums`.
inline void multiply_norms(const RecomputeJob& job) {
  for (std::int64_t row = job.a_rows; row-- > 0;) {
    const double* const a = job.a + row * job.b.rows;
    auto squares = hn::Zero(Tag<double>());
    for (std::int64_t k = 0; k < job.b.rows; k += kLanes<double>) {
      const auto value = load_first(a + k, job.b.rows - k);
      squares = hn::Add(squares, hn::Mul(value, value));
    }
    const auto row_squares = hn::Set(Tag<double>(), sum_of_lanes<double>(squares));
    for (std::int64_t column = 0; column < job.b.columns; column += kLanes<double>) {
      const std::int64_t left = job.b.columns - column;
      store_first(hn::Sqrt(hn::Mul(row_squares, load_first(job.term_sums + column, left))),
                  job.term_sums + row * job.result_stride + column, left);
    }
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
  // Only the squares of doubles can leave the range.
  const bool uses_norms = job.may_overstate_terms && job.b.dtype != DType::kF64;
  PackedBlock block;
  for (std::int64_t k = 0; k < job.b.rows; k += PackedBlock::kDepth) {
    const Matrix rows = job.b.take_rows(k, std::min(PackedBlock::kDepth, job.b.rows - k));
    for (std::int64_t column = 0; column < rows.columns; column += PackedBlock::kColumns) {
      const Matrix part =
          rows.take_columns(column, std::min(PackedBlock::kColumns, rows.columns - column));
      with_dtype(part.dtype, [&](auto type) { block.pack<type()>(part); });
      for (const bool is_absolute : {false, true}) {
        if (is_absolute && uses_norms) {
          block.add_column_squares(job.term_sums + column);
          break;
        }
        if (is_absolute) block.take_absolute_values();
        for (std::int64_t row = 0, count = 0; row < job.a_rows; row += count) {
          RecomputeJob tile = job.with_columns(job.b, row * job.result_stride + column);
          tile.a += row * job.b.rows + k;
          count = job.a_rows - row >= kRows ? kRows : 1;
          (count == 1 ? add_block<1> : add_block<kRows>)(tile, block, is_absolute);
        }
      }
    }
  }
  if (uses_norms) multiply_norms(job);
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
  // Copies, since the compiler must assume that vectors are stored over the matrix.
  const std::int64_t columns = x.columns;
  if (columns == 0) return;  // Its data may be null.
  for (std::int64_t row = 0; row < x.rows; ++row, values += columns) {
    const std::byte* const line = x.at(row, 0);
    for_each_vector<kType, double>(0, columns, kLanes<double>, x.column_stride_bytes,
                                   [&](std::int64_t column, const auto& load) MATCHECK_SIMD_LAMBDA {
                                     store_first(load(line), values + column, columns - column);
                                   });
  }
}

inline void fetch(const Matrix& x, double* values) {
  with_dtype(x.dtype, [&](auto type) { fetch_rows<type()>(x, values); });
}

}  // namespace matcheck::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
