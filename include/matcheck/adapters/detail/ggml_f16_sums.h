#pragma once

// For a few queries, ggml's attention adds the values one by one in f16, and each thread takes a
// part of the keys. A bound for any order of such sums is as large as the output, so this repeats
// that order. With AVX512-FP16, the scores of wide heads and their weights are in f16 too.

#if defined(__x86_64__)
#include <immintrin.h>
#endif

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <numbers>
#include <optional>
#include <span>
#include <thread>
#include <utility>
#include <vector>

#include "matcheck/adapters/detail/ggml_attention.h"
#include "matcheck/adapters/detail/ggml_blocks.h"
#include "matcheck/adapters/detail/ggml_cpu.h"
#include "matcheck/core/detail/float_environment.h"
#include "matcheck/core/detail/strict_math.h"
#include "matcheck/verify/detail/lower/row_choice.h"
#include "matcheck/verify/report.h"

namespace matcheck::detail::inline MATCHECK_MODE {

#if defined(__x86_64__)

class GgmlF16Sums {
 public:
  explicit GgmlF16Sums(const GgmlCpu& cpu) noexcept : cpu_(cpu) {}

  static bool applies_to(const GgmlAttention& flash) noexcept {
    constexpr std::int64_t kTiledQueries = 64;
    const auto is_f16 = [](const ggml_tensor& x) {
      return x.type == GGML_TYPE_F16 && x.ne[0] % kLanes == 0 && x.nb[0] == sizeof(Half);
    };
    return ggml_avx2::is_supported() && flash.query.type == GGML_TYPE_F32 &&
           flash.query.ne[1] < kTiledQueries && is_f16(flash.key) && is_f16(flash.value) &&
           (flash.mask == nullptr || flash.mask->type == GGML_TYPE_F16);
  }

  /// A pass if the rows that `options` choose all agree with their repetitions.
  std::optional<Report> match(const GgmlAttention& flash, const VerifyOptions& options) {
    const DefaultFloatEnvironment environment;
    const std::int64_t heads = flash.query.ne[2];
    const RowChoice choice = choose_rows(heads * flash.query.ne[3], flash.query.ne[1], options);
    Report report = {.verdict = Verdict::kPass, .checked_share = share_of(choice)};
    const bool all_agree = for_each_run(choice, [&](std::int64_t product, const Spread& rows) {
      for (std::int64_t index = 0; index < rows.count; ++index) {
        score(flash, {product / heads, product % heads, rows[index]});
        if (!agrees_for_some_parts(flash, report)) return false;
      }
      return true;
    });
    return all_agree ? std::optional(report) : std::nullopt;
  }

  /// Whether a finding that allowed for f32 sums is also beyond all that these sums can lose.
  bool confirms(const GgmlAttention& flash, const Finding& finding) {
    // The bound on the roundings leaves out those of scores and weights.
    if (narrow_part_of(flash.key.ne[0]) + narrow_part_of(flash.value.ne[0]) > 0) return false;
    const DefaultFloatEnvironment environment;
    score(flash, {finding.index[0], finding.index[1], finding.index[2]});
    for (std::int64_t parts = 1; parts <= most_parts(flash); ++parts) {
      repeat</*kBoundsLoss=*/true>(flash, parts);
      const double loss = total_.loss[static_cast<std::size_t>(finding.index[3])];
      if (!is_finite(loss) || is_within(finding.got - finding.expected, finding.allowed + loss))
        return false;
    }
    return true;
  }

 private:
  using Half = std::uint16_t;
  /// __m256 has attributes that a template argument cannot.
  using Lanes [[gnu::vector_size(32)]] = float;
  static constexpr std::int64_t kLanes = 8;
  static constexpr float kUnit = 0x1p-11F;
  static constexpr float kUnderflow = 0x1p-25F;
  /// Our scores differ from the kernel's in their last bits, which turns a rounding now and then.
  static constexpr float kAllowedUnits = 8;

  struct Place {
    std::int64_t sequence, head, query;
  };
  struct Key {
    std::int64_t position;
    float score;
    /// The kernel's step: the sums shrink if the key is the highest so far, and take its value.
    float shrink = 1;
    float weight = 1;
  };
  /// For each column: the sum, the largest that it has been, and a bound on its roundings.
  struct Sums {
    void clear(std::int64_t width) {
      for (std::vector<float>* part : {&value, &peak, &loss})
        part->assign(static_cast<std::size_t>(width), 0);
    }
    std::vector<float> value, peak, loss;
  };

  template <class T>
  static const T* row_of(const ggml_tensor& x, std::int64_t i1, std::int64_t i2, std::int64_t i3) {
    const auto offset = [&](int axis, std::int64_t index) {
      return static_cast<std::size_t>(index % x.ne[axis]) * x.nb[axis];
    };
    return reinterpret_cast<const T*>(static_cast<const std::byte*>(x.data) + offset(1, i1) +
                                      offset(2, i2) + offset(3, i3));
  }
  [[nodiscard]] const Half* first_row_of(const GgmlAttention& flash,
                                         const ggml_tensor& cache) const {
    return row_of<Half>(cache, 0, place_.head / (flash.query.ne[2] / cache.ne[2]), place_.sequence);
  }

  [[nodiscard]] std::int64_t narrow_part_of(std::int64_t width) const noexcept {
    return cpu_.accumulates_in_f16() ? width / cpu_.f16_step() * cpu_.f16_step() : 0;
  }

  /// The node does not tell how many threads there were.
  static std::int64_t most_parts(const GgmlAttention& flash) {
    if (flash.query.ne[1] > 1) return 1;
    return std::max<std::int64_t>(std::thread::hardware_concurrency(), 32);
  }

  bool agrees_for_some_parts(const GgmlAttention& flash, Report& report) {
    constexpr std::int64_t kSplitKeys = 512;
    const bool is_split = flash.query.ne[1] == 1 && flash.key.ne[1] >= kSplitKeys;
    if (agrees(flash, is_split ? parts_ : 1, report)) return true;
    for (std::int64_t parts = 1; parts <= most_parts(flash); ++parts) {
      if (!agrees(flash, parts, report)) continue;
      parts_ = parts;
      return true;
    }
    return false;
  }

  bool agrees(const GgmlAttention& flash, std::int64_t parts, Report& report) {
    repeat</*kBoundsLoss=*/false>(flash, parts);
    const auto* const output =
        row_of<float>(flash.node, place_.head, place_.query, place_.sequence);
    double margin = report.margin;
    for (std::size_t column = 0; column < total_.value.size(); ++column) {
      const double error = static_cast<double>(output[column]) - total_.value[column];
      const double allowed = kAllowedUnits * (kUnit * total_.peak[column] + kUnderflow);
      if (!is_finite(allowed) || !is_within(error, allowed)) return false;
      margin = std::min(margin, 1 - std::abs(error) / allowed);
    }
    report.margin = margin;
    return true;
  }

  [[gnu::target("avx2,fma,f16c")]] static __m256 load(const Half* halves) noexcept {
    return _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(halves)));
  }

  /// Each lane of a step has its own sum. Then their upper half is added to the lower, repeatedly.
  [[gnu::target("avx2,fma,f16c")]] float narrow_dot(const Half* key, std::int64_t count) {
    using ggml_avx2::rounded;
    const std::int64_t f16_step = cpu_.f16_step();
    lanes_.assign(static_cast<std::size_t>(f16_step), 0);
    float* const lanes = lanes_.data();
    for (std::int64_t i = 0; i < count; i += kLanes) {
      float* const sums = lanes + (i & (f16_step - 1));
      const __m256 query = _mm256_loadu_ps(query_.data() + i);
      _mm256_storeu_ps(sums, rounded(_mm256_fmadd_ps(load(key + i), query, _mm256_loadu_ps(sums))));
    }
    for (std::int64_t half = f16_step / 2; half >= kLanes; half /= 2) {
      for (float* sums = lanes; sums < lanes + half; sums += kLanes)
        _mm256_storeu_ps(sums, rounded(_mm256_loadu_ps(sums) + _mm256_loadu_ps(sums + half)));
    }
    __m256 sum = _mm256_loadu_ps(lanes);
    sum = rounded(sum + _mm256_permute2f128_ps(sum, sum, 1));
    sum = rounded(sum + _mm256_permute_ps(sum, _MM_SHUFFLE(1, 0, 3, 2)));
    return rounded(sum + _mm256_movehdup_ps(sum))[0];
  }

  /// Lists the row's visible keys.
  [[gnu::target("avx2,fma,f16c")]] void score(const GgmlAttention& flash, Place place) {
    constexpr Half kMinusInfinity = 0xfc00;
    place_ = place;
    const std::int64_t width = flash.key.ne[0];
    const auto* const query = row_of<float>(flash.query, place.query, place.head, place.sequence);
    query_.resize(static_cast<std::size_t>(width));
    for (std::int64_t i = 0; i < width; i += kLanes)
      _mm256_storeu_ps(query_.data() + i, ggml_avx2::rounded(_mm256_loadu_ps(query + i)));
    const Half* const mask =
        flash.mask == nullptr ? nullptr
                              : row_of<Half>(*flash.mask, place.query, place.head, place.sequence);
    const auto softcap = static_cast<float>(flash.softcap());
    const float scale = static_cast<float>(flash.scale()) / (softcap != 0 ? softcap : 1);
    const std::int64_t positions = flash.key.ne[1];
    keys_.resize(static_cast<std::size_t>(positions));
    Key* end = keys_.data();
    for (std::int64_t position = 0; position < positions; ++position) {
      const Half added = mask != nullptr ? mask[position] : 0;
      if (added != kMinusInfinity) *end++ = {position, _cvtsh_ss(added)};
    }
    visible_ = {keys_.data(), end};

    const Half* const first_row = first_row_of(flash, flash.key);
    const auto step = static_cast<std::int64_t>(flash.key.nb[1] / sizeof(Half));
    const std::int64_t narrow = narrow_part_of(width);
    for (Key* four = keys_.data(); four != end; four += std::min<std::ptrdiff_t>(4, end - four)) {
      const auto row = [&](int index) {
        return first_row + four[std::min<std::ptrdiff_t>(index, end - four - 1)].position * step;
      };
      const __m128 dots = wide_dots({row(0), row(1), row(2), row(3)}, narrow, width);
      for (int index = 0; index < 4 && index < end - four; ++index) {
        float logit = (dots[index] + (narrow > 0 ? narrow_dot(row(index), narrow) : 0)) * scale;
        if (softcap != 0) logit = softcap * std::tanh(logit);
        four[index].score += logit;
      }
    }
  }

  /// The query times four keys, over the columns [first, end).
  [[nodiscard, gnu::target("avx2,fma,f16c")]] __m128 wide_dots(
      const std::array<const Half*, 4>& keys, std::int64_t first, std::int64_t end) const noexcept {
    std::array<Lanes, 4> sums = {};
    for (std::int64_t i = first; i < end; i += kLanes) {
      const __m256 query = _mm256_loadu_ps(query_.data() + i);
#pragma GCC unroll 4
      for (std::size_t key = 0; key < keys.size(); ++key)
        sums[key] = _mm256_fmadd_ps(load(keys[key] + i), query, sums[key]);
    }
    const __m256 halves =
        _mm256_hadd_ps(_mm256_hadd_ps(sums[0], sums[1]), _mm256_hadd_ps(sums[2], sums[3]));
    return _mm256_castps256_ps128(halves) + _mm256_extractf128_ps(halves, 1);
  }

  /// Takes kVectors of columns from `first` on through the steps of one part, and adds `share` of
  /// their sums to the totals.
  template <std::size_t kVectors, bool kBoundsLoss>
  [[gnu::target("avx2,fma,f16c")]] void add(const GgmlAttention& flash, std::span<const Key> keys,
                                            std::int64_t first, float share) noexcept {
    using ggml_avx2::rounded;
    using ggml_avx2::size_of;
    const Half* const first_row = first_row_of(flash, flash.value) + first;
    const auto step = static_cast<std::int64_t>(flash.value.nb[1] / sizeof(Half));
    const bool is_narrow = first < narrow_part_of(flash.value.ne[0]);
    std::array<Lanes, kVectors> sums = {};
    std::array<Lanes, kVectors> peaks = {};
    std::array<Lanes, kVectors> losses = {};
    for (const Key& key : keys) {
      // The kernel's sum and ours each lie within the loss of the exact one.
      if (key.shrink != 1) {
        const __m256 shrink = _mm256_set1_ps(key.shrink);
#pragma GCC unroll 8
        for (std::size_t v = 0; v < kVectors; ++v) {
          sums[v] = rounded(sums[v] * (is_narrow ? rounded(shrink) : shrink));
          peaks[v] *= shrink;
          if constexpr (kBoundsLoss) {
            losses[v] *= shrink;
            losses[v] += kUnit * (size_of(sums[v]) + 2 * losses[v]) + kUnderflow;
          }
        }
      }
      const __m256 exact_weight = _mm256_set1_ps(key.weight);
      const __m256 weight = is_narrow ? rounded(exact_weight) : exact_weight;
#pragma GCC unroll 8
      for (std::size_t v = 0; v < kVectors; ++v) {
        const __m256 value = load(first_row + key.position * step + v * kLanes);
        sums[v] = rounded(_mm256_fmadd_ps(value, weight, sums[v]));
        peaks[v] = ggml_avx2::larger(peaks[v], size_of(sums[v]));
        if constexpr (kBoundsLoss) {
          // A rounding never errs by more than the term that it drops.
          const __m256 term = size_of(value) * exact_weight;
          const __m256 rounding = kUnit * (size_of(sums[v]) + 2 * losses[v]) + kUnderflow;
          losses[v] += term < rounding ? term : rounding;
        }
      }
    }
#pragma GCC unroll 8
    for (std::size_t v = 0; v < kVectors; ++v) {
      const std::size_t i = static_cast<std::size_t>(first) + v * kLanes;
      add_to(&total_.value[i], share * sums[v]);
      add_to(&total_.peak[i], share * peaks[v]);
      if constexpr (kBoundsLoss) add_to(&total_.loss[i], share * losses[v]);
    }
  }

  [[gnu::target("avx2,fma,f16c")]] static void add_to(float* totals, __m256 x) noexcept {
    _mm256_storeu_ps(totals, _mm256_loadu_ps(totals) + x);
  }

  template <bool kBoundsLoss>
  void add(const GgmlAttention& flash, std::span<const Key> keys, float share) noexcept {
    // Each step waits for the last one's rounding, which is as long as this many vectors take.
    constexpr std::int64_t kVectors = kBoundsLoss ? 4 : 8;
    const std::int64_t width = flash.value.ne[0];
    std::int64_t first = 0;
    for (const std::int64_t end : {narrow_part_of(width), width}) {
      for (; first + kVectors * kLanes <= end; first += kVectors * kLanes)
        add<kVectors, kBoundsLoss>(flash, keys, first, share);
      for (; first < end; first += kLanes) add<1, kBoundsLoss>(flash, keys, first, share);
    }
  }

  /// For x <= 0, to about one unit: the scores differ from the kernel's by more than that.
  [[gnu::target("avx2,fma,f16c")]] static __m256 exp_of(__m256 x) noexcept {
    // Below this the power would be subnormal. It is 0 to a sum in f16 either way.
    const __m256 lowest = _mm256_set1_ps(-87);
    x = x < lowest ? lowest : x;
    const __m256i power = _mm256_cvtps_epi32(x * std::numbers::log2e_v<float>);
    // The logarithm of 2, as a float and what that leaves.
    constexpr float kLog = std::numbers::ln2_v<float>;
    for (const float log : {kLog, static_cast<float>(std::numbers::ln2 - kLog)})
      x = _mm256_fnmadd_ps(_mm256_cvtepi32_ps(power), _mm256_set1_ps(log), x);
    __m256 series = _mm256_set1_ps(1.0F / 5040);
#pragma GCC unroll 7
    for (const float factorial : {720.0F, 120.0F, 24.0F, 6.0F, 2.0F, 1.0F, 1.0F})
      series = _mm256_fmadd_ps(series, x, _mm256_set1_ps(1 / factorial));
    return series * _mm256_castsi256_ps(
                        _mm256_slli_epi32(_mm256_cvtps_epi32(_mm256_cvtepi32_ps(power) + 127), 23));
  }

  /// Sets the steps of a part's keys. Returns its highest score, and its weights' sum beside that.
  [[gnu::target("avx2,fma,f16c")]] std::pair<float, double> find_steps(std::span<Key> keys) {
    factors_.resize(static_cast<std::size_t>(round_up(std::ssize(keys), kLanes)));
    float* const factors = factors_.data();
    float top = keys[0].score;
    for (std::size_t i = 0; i < keys.size(); ++i) {
      factors[i] = -std::abs(keys[i].score - top);
      top = std::max(top, keys[i].score);
    }
    std::fill(factors + keys.size(), factors + factors_.size(), 0.0F);
    for (std::size_t i = 0; i < keys.size(); i += kLanes)
      _mm256_storeu_ps(factors + i, exp_of(_mm256_loadu_ps(factors + i)));
    top = keys[0].score;
    double weights = 0;
    for (std::size_t i = 0; i < keys.size(); ++i) {
      Key& key = keys[i];
      const bool is_top = key.score > top;
      key.shrink = is_top ? factors[i] : 1;
      key.weight = is_top ? 1 : factors[i];
      weights = is_top ? weights * factors[i] + 1 : weights + factors[i];
      top = std::max(top, key.score);
    }
    return {top, weights};
  }

  /// Sets `total_` for the row that was scored.
  template <bool kBoundsLoss>
  void repeat(const GgmlAttention& flash, std::int64_t parts) {
    const std::int64_t length = ceil_div(flash.key.ne[1], parts);
    const bool has_sink = flash.sinks != nullptr;
    const float sink = has_sink ? static_cast<const float*>(flash.sinks->data)[place_.head] : 0;
    float highest = has_sink || visible_.empty() ? sink : visible_[0].score;
    for (const Key& key : visible_) highest = std::max(highest, key.score);
    double normaliser = has_sink ? std::exp(sink - highest) : 0;
    total_.clear(flash.value.ne[0]);
    for (auto key = visible_.begin(); key != visible_.end();) {
      const std::int64_t end = (key->position / length + 1) * length;
      const std::span<Key> part = {
          key, std::partition_point(key, visible_.end(),
                                    [&](const Key& x) { return x.position < end; })};
      const auto [top, weights] = find_steps(part);
      const float share = std::exp(top - highest);
      normaliser += weights * share;
      add<kBoundsLoss>(flash, part, share);
      key += std::ssize(part);
    }
    if (visible_.empty()) return;
    for (std::vector<float>* sums : {&total_.value, &total_.peak, &total_.loss}) {
      for (float& sum : *sums) sum /= static_cast<float>(normaliser);
    }
  }

  const GgmlCpu& cpu_;
  std::int64_t parts_ = 1;
  Place place_ = {};
  std::vector<float> query_;
  std::vector<float> lanes_;
  std::vector<float> factors_;
  std::vector<Key> keys_;
  std::span<Key> visible_;
  Sums total_;
};

#else

class GgmlF16Sums {
 public:
  explicit GgmlF16Sums(const GgmlCpu&) noexcept {}
  static bool applies_to(const GgmlAttention&) noexcept { return false; }
  std::optional<Report> match(const GgmlAttention&, const VerifyOptions&) { return std::nullopt; }
  bool confirms(const GgmlAttention&, const Finding&) { return false; }
};

#endif

}  // namespace matcheck::detail::inline MATCHECK_MODE
