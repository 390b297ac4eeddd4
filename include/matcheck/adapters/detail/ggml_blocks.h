#pragma once

// Our own code for ggml's commonest blocks. Its decoders are built for the oldest processor, and
// take most of the time of a check or a preparation.

#if defined(__x86_64__)
#include <immintrin.h>
#endif

#include <ggml.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "matcheck/core/config.h"
#include "matcheck/core/detail/prefetch.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// Each is like ggml's `to_float`.
using GgmlDecoder = void (*)(const void* blocks, float* values, std::int64_t count);
/// Gives what `from_float` and then `to_float` would.
using GgmlRounder = void (*)(const float* numbers, float* values, std::int64_t count);

/// Q8_0 and Q4_0 have an f16 scale, and then this many codes.
inline constexpr std::int64_t kGgmlBlock = 32;

#if defined(__x86_64__)

namespace ggml_avx2 {

inline bool is_supported() noexcept {
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
}

[[gnu::target("avx2,fma,f16c")]] inline __m256 size_of(__m256 x) noexcept {
  return _mm256_and_ps(x, _mm256_castsi256_ps(_mm256_set1_epi32(0x7fff'ffff)));
}
[[gnu::target("avx2,fma,f16c")]] inline __m256 larger(__m256 x, __m256 y) noexcept {
  return x > y ? x : y;
}
/// To f16 and back.
[[gnu::target("avx2,fma,f16c")]] inline __m256 rounded(__m256 x) noexcept {
  return _mm256_cvtph_ps(_mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}

template <bool kHasNibbles>
[[gnu::target("avx2,fma,f16c")]] void decode(const void* blocks, float* values,
                                             std::int64_t count) noexcept {
  const auto* next = static_cast<const std::byte*>(blocks);
  for (const float* const end = values + count; values < end; values += kGgmlBlock) {
    std::int16_t half = 0;
    std::memcpy(&half, next, sizeof(half));
    next += sizeof(half);
    const __m256 scale = _mm256_cvtph_ps(_mm_set1_epi16(half));
#pragma GCC unroll 4
    for (int i = 0; i < (kHasNibbles ? kGgmlBlock / 2 : kGgmlBlock); i += 8, next += 8) {
      const __m128i bytes = _mm_loadu_si64(next);
      if constexpr (kHasNibbles) {
        // The low nibbles are the block's first half. Each is its code plus 8.
        const __m256i both = _mm256_cvtepu8_epi32(bytes);
        const __m256 low = _mm256_cvtepi32_ps(_mm256_and_si256(both, _mm256_set1_epi32(15)));
        const __m256 high = _mm256_cvtepi32_ps(_mm256_srli_epi32(both, 4));
        _mm256_storeu_ps(values + i, (low - 8) * scale);
        _mm256_storeu_ps(values + i + kGgmlBlock / 2, (high - 8) * scale);
      } else {
        _mm256_storeu_ps(values + i, _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(bytes)) * scale);
      }
    }
  }
}

[[gnu::target("avx2,fma,f16c")]] inline __m256 largest_in_lanes(const float* block) noexcept {
  return larger(larger(size_of(_mm256_loadu_ps(block)), size_of(_mm256_loadu_ps(block + 8))),
                larger(size_of(_mm256_loadu_ps(block + 16)), size_of(_mm256_loadu_ps(block + 24))));
}

/// The larger of each pair of neighbours: in each half, two of x and then two of y.
[[gnu::target("avx2,fma,f16c")]] inline __m256 larger_of_pairs(__m256 x, __m256 y) noexcept {
  return larger(_mm256_shuffle_ps(x, y, _MM_SHUFFLE(2, 0, 2, 0)),
                _mm256_shuffle_ps(x, y, _MM_SHUFFLE(3, 1, 3, 1)));
}

/// Asks for kBlocks blocks of floats that lie `ahead` blocks on, perhaps outside the tensor.
template <std::int64_t kBlocks>
[[gnu::always_inline]] inline void prefetch(const float* block, std::int64_t ahead) noexcept {
  constexpr std::int64_t kBytes = kGgmlBlock * sizeof(float);
#pragma GCC unroll 8
  for (std::int64_t offset = 0; offset < kBlocks * kBytes; offset += 64)
    prefetch_ahead(block, ahead * kBytes + offset);
}

/// The largest size in each of four blocks, in both halves.
[[gnu::target("avx2,fma,f16c")]] inline __m256 largest_of_four(const float* first,
                                                               const float* last) noexcept {
  const __m256 halves =
      larger_of_pairs(larger_of_pairs(largest_in_lanes(first),
                                      largest_in_lanes(std::min(first + kGgmlBlock, last))),
                      larger_of_pairs(largest_in_lanes(std::min(first + 2 * kGgmlBlock, last)),
                                      largest_in_lanes(std::min(first + 3 * kGgmlBlock, last))));
  return larger(halves, _mm256_permute2f128_ps(halves, halves, 1));
}

/// As ggml's kernel for AVX does it. The scales of a run of blocks come first, so that no block
/// waits for its divisions. Each pass asks for the memory of the next.
[[gnu::target("avx2,fma,f16c")]] inline void round_to_q8_0(const float* numbers, float* values,
                                                           std::int64_t count) noexcept {
  constexpr int kToNearest = _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC;
  constexpr std::int64_t kRun = 24;
  std::array<float, kRun> scales;
  std::array<float, kRun> to_codes;
  for (std::int64_t left = count / kGgmlBlock; left > 0; left -= kRun) {
    const std::int64_t blocks = std::min(left, kRun);
    for (std::int64_t block = 0; block < blocks; block += 4) {
      const __m256 largest =
          largest_of_four(numbers + block * kGgmlBlock, numbers + (blocks - 1) * kGgmlBlock);
      prefetch<4>(values, block);
      const __m256 to_code = 127 / (largest == 0 ? _mm256_set1_ps(1) : largest);
      _mm_storeu_ps(scales.data() + block, _mm256_castps256_ps128(rounded(largest / 127)));
      _mm_storeu_ps(to_codes.data() + block, _mm256_castps256_ps128(to_code));
    }
    for (std::size_t block = 0; block < static_cast<std::size_t>(blocks); ++block) {
      const __m256 scale = _mm256_set1_ps(scales[block]);
      const __m256 to_code = _mm256_set1_ps(to_codes[block]);
      prefetch<1>(numbers, blocks);
#pragma GCC unroll 4
      for (int lane = 0; lane < kGgmlBlock; lane += 8, numbers += 8, values += 8) {
        const __m256 codes = _mm256_round_ps(_mm256_loadu_ps(numbers) * to_code, kToNearest);
        _mm256_storeu_ps(values, codes * scale);
      }
    }
  }
}

}  // namespace ggml_avx2

#endif

/// Null for a type that ggml cannot decode.
inline GgmlDecoder ggml_decoder(ggml_type type) noexcept {
#if defined(__x86_64__)
  if (type == GGML_TYPE_Q8_0 && ggml_avx2::is_supported())
    return ggml_avx2::decode</*kHasNibbles=*/false>;
  if (type == GGML_TYPE_Q4_0 && ggml_avx2::is_supported())
    return ggml_avx2::decode</*kHasNibbles=*/true>;
#endif
  return ggml_get_type_traits(type)->to_float;
}

/// Null where we have none. Some builds of ggml break ties in another way.
inline GgmlRounder ggml_q8_0_rounder() noexcept {
#if defined(__x86_64__)
  if (ggml_avx2::is_supported()) return ggml_avx2::round_to_q8_0;
#endif
  return nullptr;
}

}  // namespace matcheck::detail::inline MATCHECK_MODE
