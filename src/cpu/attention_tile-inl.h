// One step of an online softmax. Queries lie across the lanes, so keys and values are never
// transposed and no sum crosses lanes.

#if defined(MATCHECK_CPU_ATTENTION_TILE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef MATCHECK_CPU_ATTENTION_TILE_INL_H
#undef MATCHECK_CPU_ATTENTION_TILE_INL_H
#else
#define MATCHECK_CPU_ATTENTION_TILE_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <limits>

#include "cpu/load-inl.h"
#include "matcheck/core/detail/strict_math.h"
#include "matcheck/verify/detail/attention/attention_jobs.h"

HWY_BEFORE_NAMESPACE();
namespace matcheck::detail::HWY_NAMESPACE::attention {

using Floats = Vector<float>;
inline constexpr Tag<float> kFloats;
inline constexpr std::int64_t kStep = kLanes<float>;
/// The most lines that `multiply` writes at once, and so the multiple that it rounds them up to.
inline constexpr int kMostLines = 8;

HWY_INLINE Floats all(double value) { return hn::Set(kFloats, static_cast<float>(value)); }
HWY_INLINE Floats load(const QueryLanes& lanes, std::int64_t first) {
  return hn::Load(kFloats, lanes.data() + first);
}
HWY_INLINE void store(Floats values, QueryLanes& lanes, std::int64_t first) {
  hn::Store(values, kFloats, lanes.data() + first);
}

inline bool is_dense(const Matrix& x) {
  return x.row_stride_bytes == x.columns * size_bytes(x.dtype);
}

/// Memory to ask for during a product. With few queries, waiting for it would take as long as they
/// do.
struct Prefetch {
  const void* start = nullptr;
  /// It may lead outside the tensor.
  std::int64_t ahead_bytes = 0;
  std::int64_t bytes = 0;
};

/// The halves of a dense tile that starts `rows_ahead` rows into x.
inline std::array<Prefetch, 2> halves_of(const Matrix& x, std::int64_t rows_ahead) {
  const std::int64_t row_bytes = is_dense(x) ? x.row_stride_bytes : 0;
  const std::int64_t half = kAttentionTileKeys / 2 * row_bytes;
  const std::int64_t ahead = rows_ahead * row_bytes;
  return {{{x.at(0, 0), ahead, half}, {x.at(0, 0), ahead + half, half}}};
}

/// Writes padded lines of x, of |x| and, if `squares` is not null, of x^2. Returns the largest |x|.
template <DType kType>
double decode_as(const Matrix& x, std::int64_t pitch, float* values, float* sizes, float* squares) {
  const hn::RebindToSigned<Tag<float>> ints;
  auto largest = hn::Zero(ints);
  const bool prefetches = !is_dense(x);
  for (std::int64_t row = 0; row < x.rows; ++row) {
    const std::byte* const line = x.at(row, 0);
    for_each_vector<kType, float>(0, x.columns, kStep, x.column_stride_bytes,
                                  [&](std::int64_t column, const auto& read) MATCHECK_SIMD_LAMBDA {
                                    if (prefetches)
                                      read.prefetch(line, x.row_stride_bytes, kAttentionTileKeys);
                                    const Floats value = read(line);
                                    const std::int64_t at = row * pitch + column;
                                    hn::Store(value, kFloats, values + at);
                                    hn::Store(hn::Abs(value), kFloats, sizes + at);
                                    if (squares != nullptr)
                                      hn::Store(hn::Mul(value, value), kFloats, squares + at);
                                    largest = hn::Max(largest, hn::BitCast(ints, hn::Abs(value)));
                                  });
  }
  return std::bit_cast<float>(hn::GetLane(hn::MaxOfLanes(ints, largest)));
}

inline double decode(const Matrix& x, std::int64_t pitch, float* values, float* sizes,
                     float* squares) {
  if (x.dtype == DType::kF16) return decode_as<DType::kF16>(x, pitch, values, sizes, squares);
  if (x.dtype == DType::kBF16) return decode_as<DType::kBF16>(x, pitch, values, sizes, squares);
  return decode_as<DType::kF32>(x, pitch, values, sizes, squares);
}

/// c[i] = kept * c[i] + the sum over k of a[i * line_step + k * depth_step] * b[k].
struct Product {
  const float* a;
  std::int64_t line_step;
  std::int64_t depth_step;
  std::int64_t lines;
  std::int64_t depth;
  const QueryLanes* b;
  QueryLanes* c;
  /// Null for 0.
  const QueryLanes* kept;
  Prefetch prefetch;
};

/// Repeats `kCount` adjacent numbers across the lanes.
template <int kCount>
HWY_INLINE Floats repeated(const float* numbers) {
  if constexpr (kCount == 1) {
    return hn::Set(kFloats, *numbers);
  } else if constexpr (kCount == 2) {
    double pair = 0;
    std::memcpy(&pair, numbers, sizeof(pair));
    return hn::BitCast(kFloats, hn::Set(Tag<double>(), pair));
  } else {
    return hn::LoadDup128(kFloats, numbers);
  }
}

template <int kLines, int kVectors, int kLanesPerRow = 1>
HWY_NOINLINE void multiply_lanes(const Product& product, std::int64_t first) {
  const std::int64_t line_step = product.line_step;
  const std::int64_t depth_step = product.depth_step;
  const QueryLanes* const end = product.b + product.depth;
  const void* const start = product.prefetch.start;
  std::int64_t ahead = product.prefetch.ahead_bytes;
  const std::int64_t ahead_step =
      product.prefetch.bytes /
      (ceil_div(product.lines, kLines) * std::max<std::int64_t>(product.depth, 1));
  for (std::int64_t line = 0; line < product.lines; line += kLines) {
    Floats sums[kLines * kVectors];
    unrolled<kLines * kVectors>([&](int sum) MATCHECK_SIMD_LAMBDA { sums[sum] = all(0); });
    const float* a = product.a + line * line_step;
    for (const QueryLanes* lanes = product.b; lanes != end; ++lanes, a += depth_step) {
      if constexpr (kVectors == 1) {
        prefetch_ahead<Cache::kSecond>(start, ahead);
        ahead += ahead_step;
      }
      Floats b[kVectors];
      unrolled<kVectors>([&](int v)
                             MATCHECK_SIMD_LAMBDA { b[v] = load(*lanes, first + v * kStep); });
      unrolled<kLines>([&](int i) MATCHECK_SIMD_LAMBDA {
        const Floats factor = repeated<kLanesPerRow>(a + i * line_step);
        unrolled<kVectors>([&](int v) MATCHECK_SIMD_LAMBDA {
          sums[i * kVectors + v] = hn::MulAdd(factor, b[v], sums[i * kVectors + v]);
        });
      });
    }
    QueryLanes* const c = product.c + line;
    const QueryLanes* const kept = product.kept;
    unrolled<kLines * kVectors>([&](int sum) MATCHECK_SIMD_LAMBDA {
      const std::int64_t lane = first + sum % kVectors * kStep;
      QueryLanes& result = c[sum / kVectors];
      store(kept == nullptr ? sums[sum]
                            : hn::MulAdd(load(*kept, lane), load(result, lane), sums[sum]),
            result, lane);
    });
  }
}

inline void multiply(const Product& product, const AttentionTileJob& job) {
  // Sixteen sums need the 32 registers of AVX-512 or NEON.
  constexpr int kWidest = HWY_ARCH_X86 && HWY_TARGET > HWY_AVX3 ? 2 : 4;
  const std::int64_t end = round_up(job.rows * job.lanes_per_row, kStep);
  std::int64_t lane = 0;
  for (; job.lanes_per_row == 4 && lane < end; lane += kStep)
    multiply_lanes<kMostLines, 1, 4>(product, lane);
  for (; job.lanes_per_row == 2 && lane < end; lane += kStep)
    multiply_lanes<kMostLines, 1, 2>(product, lane);
  for (; lane + kWidest * kStep <= end; lane += kWidest * kStep)
    multiply_lanes<4, kWidest>(product, lane);
  for (; lane < end; lane += kStep) multiply_lanes<kMostLines, 1>(product, lane);
}

/// Gives each of a query's 2 or 4 lanes their sum.
HWY_INLINE void add_up_lanes(const AttentionTileJob& job, std::int64_t lane, QueryLanes* sums) {
  for (std::int64_t key = 0; key < job.keys.rows; ++key) {
    Floats sum = load(sums[key], lane);
    sum = hn::Add(sum, hn::Shuffle2301(sum));
    if (job.lanes_per_row == 4) sum = hn::Add(sum, hn::Shuffle1032(sum));
    store(sum, sums[key], lane);
  }
}

/// For x up to 0, within two last places. It is 0 below -kDroppedDepth, and NaN for NaN.
HWY_INLINE Floats exponential(Floats x) {
  // The first part of log(2) has so few bits that its products with the powers are exact.
  constexpr double kLog2Head = 0x1.63p-1;
  constexpr double kLog2Tail = 0.6931471805599453 - kLog2Head;
  const hn::RebindToSigned<Tag<float>> ints;
  const auto is_dropped = hn::Lt(x, all(-kDroppedDepth));
  x = hn::IfThenZeroElse(is_dropped, x);
  const auto power = hn::NearestInt(hn::Mul(x, all(1.4426950408889634)));
  const Floats whole = hn::ConvertTo(kFloats, power);
  const Floats rest = hn::NegMulAdd(whole, all(kLog2Tail), hn::NegMulAdd(whole, all(kLog2Head), x));
  // Within log(2) / 2, the first term that Taylor's series leaves out is below 6e-9.
  constexpr std::array kFactorials = {720.0, 120.0, 24.0, 6.0, 2.0, 1.0, 1.0};
  Floats series = all(1.0 / 5040);
  unrolled<kFactorials.size()>([&](int term) MATCHECK_SIMD_LAMBDA {
    series = hn::MulAdd(series, rest, all(1 / kFactorials[static_cast<std::size_t>(term)]));
  });
  const Floats scale = hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::Add(power, hn::Set(ints, 127))));
  return hn::IfThenZeroElse(is_dropped, hn::Mul(series, scale));
}

HWY_INLINE Floats capped(Floats score, float cap) {
  const Floats decay = exponential(hn::Mul(hn::Abs(score), all(-2.0 / cap)));
  const Floats tanh = hn::Div(hn::Sub(all(1), decay), hn::Add(all(1), decay));
  return hn::CopySignToAbs(hn::Mul(tanh, all(cap)), score);
}

/// A WeightError in every lane.
struct ErrorLanes {
  [[nodiscard]] HWY_INLINE Floats of(Floats term_sum, Floats score_size, Floats mask_size) const {
    return hn::MulAdd(terms, term_sum,
                      hn::MulAdd(score, score_size, hn::MulAdd(mask, mask_size, constant)));
  }

  Floats constant;
  Floats terms;
  Floats score;
  Floats mask;
};

HWY_INLINE ErrorLanes in_lanes(const WeightError& error) {
  return {all(error.constant), all(error.terms), all(error.score), all(error.mask)};
}

/// Turns one vector of scores into weights, and of term sums into the weights' squares. Returns the
/// factor that brings earlier sums to the new top.
HWY_INLINE Floats weigh(const AttentionTileJob& job, std::int64_t lane, QueryLanes* scores,
                        QueryLanes* terms) {
  SoftmaxSums& sums = *job.sums;
  const std::int64_t keys = job.keys.rows;
  const Floats hidden = all(-std::numeric_limits<double>::infinity());
  const auto mask_at = [&](std::int64_t key) MATCHECK_SIMD_LAMBDA {
    return job.mask == nullptr ? all(0) : load(job.mask[key], lane);
  };
  Floats logits[kAttentionTileKeys];
  Floats top = load(sums.top, lane);
  for (std::int64_t key = 0; key < keys; ++key) {
    const Floats score = load(scores[key], lane);
    const Floats mask = mask_at(key);
    const Floats logit = hn::Add(job.softcap > 0 ? capped(score, job.softcap) : score, mask);
    logits[key] = hn::IfThenElse(hn::Eq(mask, hidden), hidden, logit);
    top = hn::Max(top, logits[key]);
  }

  const Floats kept = exponential(hn::Sub(load(sums.top, lane), top));
  const ErrorLanes coherent_error = in_lanes(job.coherent);
  const ErrorLanes rounding_error = in_lanes(job.rounding);
  Floats total = all(0);
  Floats squares = all(0);
  Floats coherent = all(0);
  Floats rounding = all(0);
  Floats worst = hn::IfThenZeroElse(hn::Eq(kept, all(0)), load(sums.worst_error, lane));
  for (std::int64_t key = 0; key < keys; ++key) {
    const Floats weight = exponential(hn::Sub(logits[key], top));
    const auto is_dropped = hn::Eq(weight, all(0));
    const Floats term_sum = load(terms[key], lane);
    const Floats score = hn::Abs(load(scores[key], lane));
    const Floats mask = hn::Abs(mask_at(key));
    const Floats own_coherent =
        hn::IfThenZeroElse(is_dropped, coherent_error.of(term_sum, score, mask));
    const Floats own_rounding =
        hn::IfThenZeroElse(is_dropped, rounding_error.of(term_sum, score, mask));
    total = hn::Add(total, weight);
    squares = hn::MulAdd(weight, weight, squares);
    coherent = hn::MulAdd(weight, own_coherent, coherent);
    rounding = hn::MulAdd(weight, own_rounding, rounding);
    worst = hn::Max(worst, hn::Add(own_coherent, own_rounding));
    store(weight, scores[key], lane);
    store(hn::Mul(weight, weight), terms[key], lane);
  }
  const auto add_to = [&](QueryLanes& sum, Floats factor, Floats part) MATCHECK_SIMD_LAMBDA {
    store(hn::MulAdd(factor, load(sum, lane), part), sum, lane);
  };
  add_to(sums.total, kept, total);
  add_to(sums.squares, hn::Mul(kept, kept), squares);
  add_to(sums.coherent, kept, coherent);
  add_to(sums.rounding, kept, rounding);
  store(worst, sums.worst_error, lane);
  store(top, sums.top, lane);
  return kept;
}

inline void add_tile(const AttentionTileJob& job) {
  SoftmaxSums& sums = *job.sums;
  const std::int64_t keys = job.keys.rows;
  QueryLanes* const weights = job.weights;
  QueryLanes* const terms = job.weights + kAttentionTileKeys;
  float* const values = job.decoded;
  const std::int64_t step = job.lanes_per_row;

  std::int64_t pitch = round_up(job.keys.columns, Matrix::kLinePadding);
  float* sizes = values + kAttentionTileKeys * pitch;
  sums.largest_key =
      max_magnitude(sums.largest_key, decode(job.keys, pitch, values, sizes, nullptr));
  for (float* const tile : {values, sizes})
    std::fill(tile + keys * pitch, tile + round_up(keys, kMostLines) * pitch, 0.0F);
  const std::int64_t depth = ceil_div(job.keys.columns, step);
  const auto own_values = halves_of(job.values, 0);
  multiply({values, pitch, step, keys, depth, job.queries, weights, nullptr, own_values[0]}, job);
  multiply({sizes, pitch, step, keys, depth, job.query_sizes, terms, nullptr, own_values[1]}, job);

  QueryLanes kept;
  QueryLanes kept_squared;
  for (std::int64_t lane = 0; lane < job.rows * step; lane += kStep) {
    if (step > 1) {
      add_up_lanes(job, lane, weights);
      add_up_lanes(job, lane, terms);
    }
    const Floats factor = weigh(job, lane, weights, terms);
    store(factor, kept, lane);
    store(hn::Mul(factor, factor), kept_squared, lane);
  }

  const std::int64_t lines = ceil_div(job.values.columns, step);
  pitch = round_up(job.values.columns, Matrix::kLinePadding);
  sizes = values + kAttentionTileKeys * pitch;
  float* const squares = job.rounding.constant > 0 ? sizes + kAttentionTileKeys * pitch : nullptr;
  sums.largest_value =
      max_magnitude(sums.largest_value, decode(job.values, pitch, values, sizes, squares));
  const auto next_keys = halves_of(job.keys, keys);
  multiply({values, step, pitch, lines, keys, weights, job.outputs, &kept, next_keys[0]}, job);
  multiply({sizes, step, pitch, lines, keys, weights, job.magnitudes, &kept, next_keys[1]}, job);
  if (squares != nullptr)
    multiply({squares, step, pitch, lines, keys, terms, job.squares, &kept_squared, next_keys[1]},
             job);
}

}  // namespace matcheck::detail::HWY_NAMESPACE::attention
HWY_AFTER_NAMESPACE();

#endif
