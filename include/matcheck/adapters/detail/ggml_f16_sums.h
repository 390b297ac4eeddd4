#pragma once

// For a few queries, ggml's attention adds the values one by one in f16, and each thread takes a
// part of the keys. A bound for any order of such sums is as large as the output, so this repeats
// that order. With AVX512-FP16, the scores of wide heads and their weights are in f16 too.

#if defined(__x86_64__)
#include <immintrin.h>
#endif

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <thread>
#include <vector>

#include "matcheck/adapters/detail/ggml_attention.h"
#include "matcheck/core/detail/float_environment.h"
#include "matcheck/core/detail/strict_math.h"
#include "matcheck/verify/detail/lower/row_choice.h"
#include "matcheck/verify/report.h"

namespace matcheck::detail::inline MATCHECK_MODE {

#if defined(__x86_64__)

class GgmlF16Sums {
 public:
  static bool applies_to(const GgmlAttention& flash) noexcept {
    constexpr std::int64_t kTiledQueries = 64;
    const auto is_f16 = [](const ggml_tensor& x) {
      return x.type == GGML_TYPE_F16 && x.ne[0] % kLanes == 0 && x.nb[0] == sizeof(Half);
    };
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
           flash.query.type == GGML_TYPE_F32 && flash.query.ne[1] < kTiledQueries &&
           is_f16(flash.key) && is_f16(flash.value) &&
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
      repeat(flash, parts);
      const double loss = total_.loss[static_cast<std::size_t>(finding.index[3])];
      if (!is_finite(loss) || is_within(finding.got - finding.expected, finding.allowed + loss))
        return false;
    }
    return true;
  }

  /// As GgmlCpu has it.
  std::int64_t f16_step = 0;

 private:
  using Half = std::uint16_t;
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
    return f16_step == 0 ? 0 : width / f16_step * f16_step;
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
    repeat(flash, parts);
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
  [[gnu::target("avx2,fma,f16c")]] static __m256 rounded(__m256 x) noexcept {
    return _mm256_cvtph_ps(_mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
  }
  [[gnu::target("avx2,fma,f16c")]] static __m256 size_of(__m256 x) noexcept {
    return _mm256_and_ps(x, _mm256_castsi256_ps(_mm256_set1_epi32(0x7fff'ffff)));
  }

  /// Each lane of a step has its own sum. Then their upper half is added to the lower, repeatedly.
  [[gnu::target("avx2,fma,f16c")]] float narrow_dot(const Half* key, std::int64_t count) {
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
      _mm256_storeu_ps(query_.data() + i, rounded(_mm256_loadu_ps(query + i)));
    const Half* const mask =
        flash.mask == nullptr ? nullptr
                              : row_of<Half>(*flash.mask, place.query, place.head, place.sequence);
    const auto softcap = static_cast<float>(flash.softcap());
    const float scale = static_cast<float>(flash.scale()) / (softcap != 0 ? softcap : 1);
    const Half* key = first_row_of(flash, flash.key);
    const std::int64_t narrow = narrow_part_of(width);
    keys_.clear();
    for (std::int64_t position = 0; position < flash.key.ne[1];
         ++position, key += flash.key.nb[1] / sizeof(Half)) {
      if (mask != nullptr && mask[position] == kMinusInfinity) continue;
      __m256 lanes = _mm256_setzero_ps();
      for (std::int64_t i = narrow; i < width; i += kLanes)
        lanes = _mm256_fmadd_ps(load(key + i), _mm256_loadu_ps(query_.data() + i), lanes);
      __m128 sum = _mm256_castps256_ps128(lanes) + _mm256_extractf128_ps(lanes, 1);
      sum += _mm_movehl_ps(sum, sum);
      float logit = (sum[0] + sum[1] + (narrow > 0 ? narrow_dot(key, narrow) : 0)) * scale;
      if (softcap != 0) logit = softcap * std::tanh(logit);
      keys_.push_back({position, logit + (mask != nullptr ? _cvtsh_ss(mask[position]) : 0)});
    }
  }

  /// One step of the kernel: the sums shrink if the key is the highest so far, and take its value.
  [[gnu::target("avx2,fma,f16c")]] void add(const Half* values, float shrink, float weight,
                                            std::size_t narrow) noexcept {
    const __m256 unit = _mm256_set1_ps(kUnit);
    const __m256 underflow = _mm256_set1_ps(kUnderflow);
    float* const sums = part_.value.data();
    float* const peaks = part_.peak.data();
    float* const losses = part_.loss.data();
    for (std::size_t i = 0, width = part_.value.size(); i < width; i += kLanes) {
      __m256 sum = _mm256_loadu_ps(sums + i);
      __m256 peak = _mm256_loadu_ps(peaks + i);
      __m256 loss = _mm256_loadu_ps(losses + i);
      const __m256 shrinks = _mm256_set1_ps(shrink);
      const __m256 weights = _mm256_set1_ps(weight);
      // The kernel's sum and ours each lie within `loss` of the exact one.
      if (shrink != 1) {
        sum = rounded(sum * (i < narrow ? rounded(shrinks) : shrinks));
        peak *= shrink;
        loss *= shrink;
        loss += unit * (size_of(sum) + 2 * loss) + underflow;
      }
      const __m256 value = load(values + i);
      sum = rounded(_mm256_fmadd_ps(value, i < narrow ? rounded(weights) : weights, sum));
      // A rounding never errs by more than the term that it drops.
      const __m256 size = size_of(sum);
      const __m256 term = size_of(value) * weight;
      const __m256 rounding = unit * (size + 2 * loss) + underflow;
      loss += term < rounding ? term : rounding;
      _mm256_storeu_ps(sums + i, sum);
      _mm256_storeu_ps(peaks + i, peak > size ? peak : size);
      _mm256_storeu_ps(losses + i, loss);
    }
  }

  /// Sets `total_` for the row that was scored.
  void repeat(const GgmlAttention& flash, std::int64_t parts) {
    const std::int64_t length = ceil_div(flash.key.ne[1], parts);
    const Half* const values = first_row_of(flash, flash.value);
    const auto step = static_cast<std::int64_t>(flash.value.nb[1] / sizeof(Half));
    const auto narrow = static_cast<std::size_t>(narrow_part_of(flash.value.ne[0]));
    const bool has_sink = flash.sinks != nullptr;
    const float sink = has_sink ? static_cast<const float*>(flash.sinks->data)[place_.head] : 0;
    float highest = has_sink || keys_.empty() ? sink : keys_[0].score;
    for (const Key& key : keys_) highest = std::max(highest, key.score);
    double normaliser = has_sink ? std::exp(sink - highest) : 0;
    total_.clear(flash.value.ne[0]);
    for (auto key = keys_.begin(); key != keys_.end();) {
      const std::int64_t end = (key->position / length + 1) * length;
      float top = key->score;
      double weights = 0;
      part_.clear(flash.value.ne[0]);
      for (; key != keys_.end() && key->position < end; ++key) {
        const bool is_top = key->score > top;
        const float factor = std::exp(-std::abs(key->score - top));
        add(values + key->position * step, is_top ? factor : 1, is_top ? 1 : factor, narrow);
        weights = is_top ? weights * factor + 1 : weights + factor;
        top = std::max(top, key->score);
      }
      const float share = std::exp(top - highest);
      normaliser += weights * share;
      for (std::size_t i = 0; i < total_.value.size(); ++i) {
        total_.value[i] += share * part_.value[i];
        total_.peak[i] += share * part_.peak[i];
        total_.loss[i] += share * part_.loss[i];
      }
    }
    if (keys_.empty()) return;
    for (std::vector<float>* sums : {&total_.value, &total_.peak, &total_.loss}) {
      for (float& sum : *sums) sum /= static_cast<float>(normaliser);
    }
  }

  std::int64_t parts_ = 1;
  Place place_ = {};
  std::vector<float> query_;
  std::vector<float> lanes_;
  std::vector<Key> keys_;
  Sums part_;
  Sums total_;
};

#else

class GgmlF16Sums {
 public:
  static bool applies_to(const GgmlAttention&) noexcept { return false; }
  std::optional<Report> match(const GgmlAttention&, const VerifyOptions&) { return std::nullopt; }
  bool confirms(const GgmlAttention&, const Finding&) { return false; }
  std::int64_t f16_step = 0;
};

#endif

}  // namespace matcheck::detail::inline MATCHECK_MODE
