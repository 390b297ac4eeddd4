// The kernels for an ApplyJob.

#if defined(MATCHECK_CPU_APPLY_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef MATCHECK_CPU_APPLY_INL_H
#undef MATCHECK_CPU_APPLY_INL_H
#else
#define MATCHECK_CPU_APPLY_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>

#include "cpu/load-inl.h"
#include "matcheck/backend/detail/host_backend.h"

HWY_BEFORE_NAMESPACE();
namespace matcheck::detail::HWY_NAMESPACE {

inline constexpr int kBandGroups = ChecksumTable::kBandGroups;

/// A row's running totals for kGroups groups of one band: the two sums of squares, then a sum per
/// group.
inline constexpr int kTermSquares = 0;
inline constexpr int kRowSquares = 1;
inline constexpr int kFirstSum = 2;
template <int kGroups>
inline constexpr int kTotals = kFirstSum + kGroups;

/// Rows whose totals fit in registers together: AVX-512 and NEON have 32, other targets 16.
template <int kGroups>
inline constexpr int kRowsInRegisters = static_cast<int>(std::bit_floor(
    std::min(4U, (HWY_ARCH_ARM_A64 || HWY_MAX_BYTES >= 64 ? 24U : 12U) / kTotals<kGroups>)));

/// Adds one vector of A to its totals. `table_line(line)` is the matching vector of a block.
template <int kGroups, class V, class TableLine>
HWY_INLINE void accumulate(V a, const TableLine& table_line, V* totals) {
  unrolled<kGroups>([&](int g) MATCHECK_SIMD_LAMBDA {
    totals[kFirstSum + g] = hn::MulAdd(a, table_line(1 + g), totals[kFirstSum + g]);
  });
  const V term = hn::Mul(a, table_line(0));
  totals[kTermSquares] = hn::MulAdd(term, term, totals[kTermSquares]);
  totals[kRowSquares] = hn::MulAdd(a, a, totals[kRowSquares]);
}

/// Stores the sum of each vector's lanes, and overwrites the vectors. Adding neighbouring lanes of
/// two vectors at once takes a third of the steps that one vector at a time does.
template <int kCount, std::int64_t kLanesEach, class T>
HWY_INLINE void store_lane_sums(Vector<T>* vectors, T* sums) {
  const Tag<T> d;
  if constexpr (kLanesEach == 1) {
    unrolled<kCount>([&](int v)
                         MATCHECK_SIMD_LAMBDA { hn::Store(vectors[v], d, sums + v * kLanes<T>); });
  } else {
    unrolled<(kCount + 1) / 2>([&](int v) MATCHECK_SIMD_LAMBDA {
      const auto low = vectors[2 * v];
      const auto high = vectors[std::min(2 * v + 1, kCount - 1)];
      vectors[v] = hn::Add(hn::ConcatEven(d, high, low), hn::ConcatOdd(d, high, low));
    });
    store_lane_sums<(kCount + 1) / 2, kLanesEach / 2>(vectors, sums);
  }
}

/// `total(index)` is one of the row's finished totals.
template <int kGroups, class Total>
HWY_INLINE void store_totals(const ApplyJob& job, int band, std::int64_t row, const Total& total) {
  double* const sums = job.sums + row * job.table.groups + std::int64_t{band} * kBandGroups;
  if (job.table.groups >= kGroups) {
    unrolled<kGroups>([&](int g) MATCHECK_SIMD_LAMBDA { sums[g] = total(kFirstSum + g); });
  } else {
    for (int g = 0; g < job.table.groups; ++g) sums[g] = total(kFirstSum + g);
  }
  job.term_norms[row] = total(kTermSquares);
  job.row_norms[row] = total(kRowSquares);
}

/// How far ahead `prefetch_table` asks, in floats: about 2 KiB of the table.
template <int kGroups>
inline constexpr std::int64_t kPrefetchedDepth = 36 / (kGroups + 1) * ChecksumTable::kBlockDepth;

template <int kGroups, class T>
HWY_INLINE void prefetch_table(const T* block) {
  constexpr int kBlockBytes = (kGroups + 1) * ChecksumTable::kBlockDepth * sizeof(T);
  constexpr int kAheadBytes = kPrefetchedDepth<kGroups> * (kGroups + 1) * sizeof(float);
  const AdjacentLoader<DTypeOf<T>::value, T> start = {0};
  unrolled<kBlockBytes / 64>([&](int line) MATCHECK_SIMD_LAMBDA {
    start.prefetch(reinterpret_cast<const std::byte*>(block), kAheadBytes + 64 * line);
  });
}

/// Asks for bytes that are read later, a few at a time.
struct Lookahead {
  HWY_INLINE void fetch(std::size_t count) {
    for (const std::size_t end = std::min(fetched + count, bytes.size()); fetched < end;
         fetched += 64)
      __builtin_prefetch(&bytes[fetched], 0, 2);
  }

  std::span<const std::byte> bytes;
  std::size_t fetched = 0;
};

/// Adds the columns [first, end) of kRows rows to their totals. `ahead_bytes` leads from
/// a row to what is read next.
template <DType kType, int kGroups, int kRows, class T>
HWY_INLINE void apply_slice(const ApplyJob& job, std::int64_t row, std::int64_t first,
                            std::int64_t end, const T* table, double scale,
                            std::int64_t ahead_bytes, Vector<T> (*row_totals)[kTotals<kGroups>]) {
  constexpr std::int64_t kDepth = ChecksumTable::kBlockDepth;
  const Tag<T> d;
  const Matrix& a = job.a;
  const std::byte* lines[kRows];
  Vector<T> totals[kRows][kTotals<kGroups>];
  unrolled<kRows>([&](int r) MATCHECK_SIMD_LAMBDA {
    lines[r] = row_or_last(a, row + r);
    unrolled<kTotals<kGroups>>([&](int t) MATCHECK_SIMD_LAMBDA { totals[r][t] = hn::Zero(d); });
  });
  const auto add = [&](const T* values, const auto& load) MATCHECK_SIMD_LAMBDA {
    const auto table_line = [&](int line) MATCHECK_SIMD_LAMBDA {
      return hn::Load(d, values + line * kDepth);
    };
    unrolled<kRows>([&](int r) MATCHECK_SIMD_LAMBDA {
      accumulate<kGroups>(load(lines[r]), table_line, totals[r]);
    });
  };
  std::int64_t k = first;
  if (scale == 1 && a.column_stride_bytes == size_bytes(kType)) {
    const std::int64_t block_values = job.table.block_values();
    // The product that came before has pushed the table out of the caches. With fewer groups the
    // loads reach ahead themselves.
    const bool prefetches = row == 0 && job.table.groups >= kGroups;
    for (const T* block = table + job.table.norm_position(k); k + kDepth <= end;
         k += kDepth, block += block_values) {
      if (prefetches && k + kPrefetchedDepth<kGroups> < a.columns) prefetch_table<kGroups>(block);
      const std::int64_t shift = job.shift_of(k);
      unrolled<kDepth / kLanes<T>>([&](int v) MATCHECK_SIMD_LAMBDA {
        const AdjacentLoader<kType, T> load = {(k + v * kLanes<T>)*size_bytes(kType) + shift};
        if (v * kLanes<T> * size_bytes(kType) % 64 == 0) {
          unrolled<kRows>([&](int r)
                              MATCHECK_SIMD_LAMBDA { load.prefetch(lines[r], ahead_bytes); });
        }
        add(block + v * kLanes<T>, load);
      });
    }
  }
  for_each_vector<kType, T>(k, end, kLanes<T>, a.column_stride_bytes,
                            [&](std::int64_t column, const auto& load) MATCHECK_SIMD_LAMBDA {
                              add(table + job.table.norm_position(column),
                                  [&](const std::byte* line) MATCHECK_SIMD_LAMBDA {
                                    return hn::Mul(load(line + job.shift_of(column)),
                                                   hn::Set(d, static_cast<T>(scale)));
                                  });
                            });
  unrolled<kRows>([&](int r) MATCHECK_SIMD_LAMBDA {
    unrolled<kTotals<kGroups>>([&](int t) MATCHECK_SIMD_LAMBDA {
      row_totals[r][t] = first == 0 ? totals[r][t] : hn::Add(row_totals[r][t], totals[r][t]);
    });
  });
}

/// Vectors run along the rows. A slice of the table stays in the L1 cache for a tile of rows.
template <DType kType, int kGroups, int kRows, class T = SumOf<kType>>
void apply_by_row(const ApplyJob& job, double scale) {
  constexpr int kTileRows = 8;
  // Shorter slices keep more rows in flight from memory, but spend more on their totals. On Zen 5
  // this depth is a tenth faster than twice as much, and than half as much in 16 bits.
  constexpr std::int64_t kSliceDepth = 1024 / sizeof(T);  // 9 KiB of the table
  constexpr std::int64_t kAhead = 2 * kSliceDepth;
  const Matrix& a = job.a;
  // With each slice of a few rows, as much as memory delivers in that time beside A.
  constexpr std::size_t kUpcomingBytes = 1024;
  Lookahead upcoming = {job.upcoming};

  for (std::int64_t tile = 0; tile < a.rows; tile += kTileRows) {
    const int rows = static_cast<int>(std::min<std::int64_t>(kTileRows, a.rows - tile));
    for (int band = 0; band < job.table.bands(); ++band) {
      const T* const table =
          static_cast<const T*>(job.table.values) + band * job.table.band_values();
      Vector<T> totals[kTileRows][kTotals<kGroups>];
      for (std::int64_t slice = 0, end = -1; end < a.columns; slice = end) {
        end = std::min(slice + kSliceDepth, a.columns);
        // At the end of its row, a prefetch goes on in the same row of the next tile.
        const std::int64_t ahead_bytes =
            slice + kAhead < a.columns
                ? kAhead * size_bytes(kType)
                : kTileRows * a.row_stride_bytes + (kAhead - a.columns) * size_bytes(kType);
        // The first tile would wait for each slice of the table, and the others find it cached.
        const std::int64_t next =
            kGroups > 1 && tile == 0 ? std::min(kSliceDepth, a.columns - end) : 0;
        Lookahead next_slice = {
            next == 0 ? std::span<const std::byte>()
                      : std::as_bytes(std::span(
                            table + job.table.norm_position(end),
                            static_cast<std::size_t>(next * (job.table.band_groups() + 1))))};
        for (int first = 0; first < rows; first += kRows) {
          if (first > 0) next_slice.fetch(next_slice.bytes.size() / (kTileRows / kRows - 1));
          apply_slice<kType, kGroups, kRows>(job, tile + first, slice, end, table, scale,
                                             ahead_bytes, totals + first);
          upcoming.fetch(kUpcomingBytes);
        }
      }
      for (int r = 0; r < rows; ++r) {
        alignas(64) T sums[round_up(kTotals<kGroups>, kLanes<T>)];
        store_lane_sums<kTotals<kGroups>, kLanes<T>>(totals[r], sums);
        store_totals<kGroups>(job, band, tile + r,
                              [&](int t) { return static_cast<double>(sums[t]); });
      }
    }
  }
}

/// Vectors run down the columns, a few columns at a time. The totals wait in the cache in between.
template <DType kType, int kGroups, class T = SumOf<kType>>
void apply_by_column(const ApplyJob& job, double scale) {
  constexpr std::int64_t kTileRows = 4096 / sizeof(T);  // Up to 40 KiB of totals, on the stack
  constexpr std::int64_t kColumns = 8;
  static_assert(ChecksumTable::kBlockDepth % kColumns == 0);
  const Tag<T> d;
  const auto factor = hn::Set(d, static_cast<T>(scale));
  alignas(64) T tile_totals[kTileRows * kTotals<kGroups>];
  const auto totals_of = [&](std::int64_t row) {
    return tile_totals + row / kLanes<T> * kLanes<T> * kTotals<kGroups> + row % kLanes<T>;
  };

  for (std::int64_t tile = 0; tile < job.a.rows; tile += kTileRows) {
    const std::int64_t rows = std::min(kTileRows, job.a.rows - tile);
    const Matrix columns = job.a.take_rows(tile, rows).transposed();
    for (int band = 0; band < job.table.bands(); ++band) {
      const T* const table =
          static_cast<const T*>(job.table.values) + band * job.table.band_values();
      std::fill_n(tile_totals, round_up(rows, kLanes<T>) * kTotals<kGroups>, T{0});

      for (std::int64_t first = 0; first < columns.rows; first += kColumns) {
        const std::int64_t count = std::min(kColumns, columns.rows - first);
        const T* const block = table + job.table.norm_position(first);
        const std::byte* lines[kColumns];
        for (std::int64_t c = 0; c < count; ++c) {
          lines[c] = static_cast<const std::byte*>(columns.base) +
                     (columns.take_rows(first + c, 1).offset_bytes + job.shift_of(first + c));
        }
        for_each_vector<kType, T>(
            0, rows, kLanes<T>, columns.column_stride_bytes,
            [&](std::int64_t row, const auto& load) MATCHECK_SIMD_LAMBDA {
              Vector<T> totals[kTotals<kGroups>];
              unrolled<kTotals<kGroups>>([&](int t)
                                             MATCHECK_SIMD_LAMBDA { totals[t] = hn::Zero(d); });
              for (std::int64_t c = 0; c < count; ++c) {
                load.prefetch(lines[c], columns.row_stride_bytes, kColumns);
                const auto table_line = [&](int index) MATCHECK_SIMD_LAMBDA {
                  return hn::Set(d, block[index * ChecksumTable::kBlockDepth + c]);
                };
                accumulate<kGroups>(hn::Mul(load(lines[c]), factor), table_line, totals);
              }
              T* const stored = totals_of(row);
              unrolled<kTotals<kGroups>>([&](int t) MATCHECK_SIMD_LAMBDA {
                T* const place = stored + t * kLanes<T>;
                hn::Store(hn::Add(hn::Load(d, place), totals[t]), d, place);
              });
            });
      }

      for (std::int64_t row = 0; row < rows; ++row) {
        store_totals<kGroups>(job, band, tile + row, [&](int t) {
          return static_cast<double>(totals_of(row)[t * kLanes<T>]);
        });
      }
    }
  }
}

template <DType kType, int kGroups>
void apply_rows_as(const ApplyJob& job, double scale) {
  if constexpr (kType == DType::kF32) {
    if (job.a.rows == 1) return apply_by_row<kType, kGroups, 1>(job, scale);
  }
  return apply_by_row<kType, kGroups, kRowsInRegisters<kGroups>>(job, scale);
}

inline void apply(const ApplyJob& job, double scale) {
  const bool by_column =
      job.column_shifts == nullptr ? reads_by_column(job.a) : !job.a.has_contiguous_rows();
  with_dtype(job.a.dtype, [&](auto type) {
    // Convolutions and narrow layers of wide floats have few groups. One takes a third of the
    // arithmetic.
    if constexpr (type() == DType::kF32 || type() == DType::kF64) {
      const int groups = job.table.groups;
      if (groups == 1 && by_column) return apply_by_column<type(), 1>(job, scale);
      if (groups == 1) return apply_rows_as<type(), 1>(job, scale);
      if (groups == 2 && !by_column) return apply_rows_as<type(), 2>(job, scale);
      if (groups == 4 && !by_column) return apply_rows_as<type(), 4>(job, scale);
    }
    return by_column ? apply_by_column<type(), kBandGroups>(job, scale)
                     : apply_rows_as<type(), kBandGroups>(job, scale);
  });
}

}  // namespace matcheck::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
