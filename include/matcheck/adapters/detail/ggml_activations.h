#pragma once

// The activations as a kernel sees them. The CPU backend first converts them to suit the weights.

#if defined(__x86_64__)
#include <emmintrin.h>
#endif

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <utility>
#include <vector>

#include "matcheck/adapters/detail/ggml_blocks.h"
#include "matcheck/adapters/detail/ggml_cpu.h"
#include "matcheck/adapters/detail/ggml_tensors.h"
#include "matcheck/core/detail/memory.h"

namespace matcheck::detail::inline MATCHECK_MODE {

struct GgmlConversion {
  friend bool operator==(const GgmlConversion&, const GgmlConversion&) noexcept = default;

  ggml_type type = GGML_TYPE_F32;
  /// The repacked kernels for x86 convert whole groups of four rows to Q8_K by code of their own.
  bool is_in_fours = false;
};

class GgmlActivations {
 public:
  /// Whether `through` can replay a conversion to this type.
  static bool can_convert_to(const GgmlCpu& cpu, ggml_type type) noexcept {
    return type == GGML_TYPE_F32 || (cpu.traits(type).from_float != nullptr &&
                                     (ggml_get_type_traits(type)->to_float != nullptr ||
                                      type == GGML_TYPE_Q8_1 || type == GGML_TYPE_Q8_K));
  }

  /// The rows after the conversion, if they are f32. The view lasts until the next call. Products
  /// that share their input share this work, until that is computed again.
  TensorView through(const GgmlCpu& cpu, const GgmlRows& rows, GgmlConversion conversion) {
    const ggml_type own = rows.tensor->type;
    if (float_dtype(own) && (own != GGML_TYPE_F32 || conversion.type == own)) return rows.floats();
    const DType dtype =
        float_dtype(own == GGML_TYPE_F32 ? conversion.type : own).value_or(DType::kF32);
    const std::int64_t count = element_count(rows.shape);
    const bool is_whole = count == rows.tensor->ne[1] * rows.tensor->ne[2] * rows.tensor->ne[3];
    is_shortcut_ = is_whole && held_ == rows.tensor && held_conversion_ == conversion &&
                   held_elements_ == count * rows.tensor->ne[0];
    if (!is_shortcut_) convert(cpu, rows, conversion, dtype);
    // A graph's inputs change without a node that would tell.
    held_ = is_whole && rows.tensor->op != GGML_OP_NONE ? rows.tensor : nullptr;
    held_conversion_ = conversion;
    held_elements_ = count * rows.tensor->ne[0];
    return view(lines_.data(), dtype, rows.full_shape());
  }

  /// Call it for each node that is about to be computed.
  void announce(const ggml_tensor& node) noexcept {
    if (&node == held_) held_ = nullptr;
    is_careful_ = false;
  }
  /// Returns whether the last conversion was made for an earlier product, or by our own code. For
  /// the rest of this node, they are made afresh and by ggml.
  bool forget() noexcept {
    held_ = nullptr;
    is_careful_ = true;
    return std::exchange(is_shortcut_, false);
  }

 private:
  /// A vector that straddles two cache lines takes twice as long to load.
  struct alignas(kAlignment) Line {
    std::array<float, kAlignment / sizeof(float)> values;
  };

  void convert(const GgmlCpu& cpu, const GgmlRows& rows, GgmlConversion conversion, DType dtype) {
    const std::int64_t k = rows.tensor->ne[0];
    const std::int64_t count = element_count(rows.shape);
    grow(lines_, static_cast<std::size_t>(count * k) * sizeof(float) / sizeof(Line) + 1);
    auto* const values = reinterpret_cast<float*>(lines_.data());
    if (!rounder_) rounder_ = find_rounder(cpu);
    is_shortcut_ = !is_careful_ && *rounder_ != nullptr && conversion.type == GGML_TYPE_Q8_0 &&
                   rows.tensor->type == GGML_TYPE_F32;
    if (!is_shortcut_) return replay(cpu, rows, conversion, dtype, values);
    for (std::int64_t row = 0; row < count; ++row)
      (*rounder_)(reinterpret_cast<const float*>(rows.row(row)), values + row * k, k);
  }

  template <class T>
  static void grow(std::vector<T>& buffer, std::size_t size) {
    if (buffer.size() < size) buffer.resize(size);
  }

  /// Ours, if this ggml breaks ties as it does.
  MATCHECK_RARE static GgmlRounder find_rounder(const GgmlCpu& cpu) noexcept {
    const GgmlRounder rounder = ggml_q8_0_rounder();
    if (rounder == nullptr) return nullptr;
    const std::array<float, kGgmlBlock> ties = {127, 0.5, 1.5, 2.5, -0.5, -1.5, -2.5};
    std::array<float, kGgmlBlock> codes = {};
    std::array<float, kGgmlBlock> theirs = {};
    std::array<float, kGgmlBlock> ours = {};
    cpu.traits(GGML_TYPE_Q8_0).from_float(ties.data(), codes.data(), kGgmlBlock);
    ggml_decoder(GGML_TYPE_Q8_0)(codes.data(), theirs.data(), kGgmlBlock);
    rounder(ties.data(), ours.data(), kGgmlBlock);
    return ours == theirs ? rounder : nullptr;
  }

  MATCHECK_RARE void replay(const GgmlCpu& cpu, const GgmlRows& rows, GgmlConversion conversion,
                            DType dtype, float* all_values) {
    const std::int64_t k = rows.tensor->ne[0];
    const std::int64_t count = element_count(rows.shape);
    const std::int64_t plane = rows.shape[rows.shape.rank() - 1];
    grow(codes_, ggml_row_size(conversion.type, k));
    const ggml_from_float_t encode = cpu.traits(conversion.type).from_float;
    for (std::int64_t row = 0; row < count; ++row) {
      const std::byte* const source = rows.row(row);
      const auto* const numbers = reinterpret_cast<const float*>(source);
      float* const values = all_values + row * k;
      if (rows.tensor->type != GGML_TYPE_F32) {
        decode(rows.tensor->type, source, values, k);
      } else if (dtype != DType::kF32) {
        encode(numbers, reinterpret_cast<std::byte*>(all_values) + row * k * size_bytes(dtype), k);
      } else if (!conversion.is_in_fours || row % plane >= plane - plane % 4 ||
                 !round_to_q8_k(numbers, values, k)) {
        encode(numbers, codes_.data(), k);
        decode(conversion.type, codes_.data(), values, k);
      }
    }
  }

  /// ggml's own function may fuse the scaling with the rounding, which moves a code now and then.
  static bool round_to_q8_k([[maybe_unused]] const float* numbers, [[maybe_unused]] float* values,
                            [[maybe_unused]] std::int64_t k) noexcept {
#if defined(__x86_64__)
    constexpr int kBlock = 256;
    const auto larger = [](__m128 x, __m128 y) { return x > y ? x : y; };
    for (std::int64_t first = 0; first < k; first += kBlock, numbers += kBlock, values += kBlock) {
      __m128 largest = _mm_setzero_ps();
      for (int i = 0; i < kBlock; i += 4)
        largest = larger(largest, _mm_andnot_ps(_mm_set1_ps(-0.0F), _mm_loadu_ps(numbers + i)));
      largest = larger(largest, _mm_shuffle_ps(largest, largest, _MM_SHUFFLE(1, 0, 3, 2)));
      largest = larger(largest, _mm_shuffle_ps(largest, largest, _MM_SHUFFLE(2, 3, 0, 1)));
      if (_mm_cvtss_f32(largest) == 0) largest = _mm_set1_ps(1);
      const __m128 inverse = _mm_div_ss(_mm_set_ss(127), largest);
      const __m128 to_code = _mm_set1_ps(_mm_cvtss_f32(inverse));
      const __m128 scale = _mm_set1_ps(_mm_cvtss_f32(_mm_div_ss(_mm_set_ss(1), inverse)));
      for (int i = 0; i < kBlock; i += 4) {
        const __m128i codes = _mm_cvtps_epi32(_mm_loadu_ps(numbers + i) * to_code);
        _mm_storeu_ps(values + i, _mm_cvtepi32_ps(codes) * scale);
      }
    }
    return true;
#else
    return false;
#endif
  }

  static void decode(ggml_type type, const std::byte* blocks, float* values,
                     std::int64_t k) noexcept {
    if (const GgmlDecoder decoder = ggml_decoder(type)) return decoder(blocks, values, k);
    const ggml_type_traits* const traits = ggml_get_type_traits(type);
    // The two types that only activations have lack a decoder. Their blocks start with a scale,
    // f16 in Q8_1 and f32 in Q8_K, and their signed bytes start at the fifth byte.
    for (std::int64_t first = 0; first < k;
         first += traits->blck_size, blocks += traits->type_size) {
      float scale = 0;
      ggml_fp16_t half = 0;
      std::memcpy(&scale, blocks, sizeof(scale));
      std::memcpy(&half, blocks, sizeof(half));
      if (type == GGML_TYPE_Q8_1) scale = ggml_fp16_to_fp32(half);
      const auto* const codes = reinterpret_cast<const std::int8_t*>(blocks + 4);
      std::transform(codes, codes + traits->blck_size, values + first,
                     [scale](std::int8_t code) { return scale * static_cast<float>(code); });
    }
  }

  std::vector<std::byte> codes_;
  std::vector<Line> lines_;
  std::optional<GgmlRounder> rounder_;
  const ggml_tensor* held_ = nullptr;
  GgmlConversion held_conversion_;
  std::int64_t held_elements_ = 0;
  bool is_shortcut_ = false;
  bool is_careful_ = false;
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
