#pragma once

// The activations as a kernel sees them. The CPU backend first converts them to suit the weights.

#if defined(__x86_64__)
#include <emmintrin.h>
#endif

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <utility>
#include <vector>

#include "matcheck/adapters/detail/ggml_cpu.h"
#include "matcheck/adapters/detail/ggml_tensors.h"

namespace matcheck::detail {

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
    was_shared_ = is_whole && held_ == rows.tensor && held_conversion_ == conversion &&
                  held_elements_ == count * rows.tensor->ne[0];
    if (!was_shared_) convert(cpu, rows, conversion, dtype);
    // A graph's inputs change without a node that would tell.
    held_ = is_whole && rows.tensor->op != GGML_OP_NONE ? rows.tensor : nullptr;
    held_conversion_ = conversion;
    held_elements_ = count * rows.tensor->ne[0];
    return view(values_.data(), dtype, rows.full_shape());
  }

  /// Call it for each node that is about to be computed.
  void announce(const ggml_tensor& node) noexcept {
    if (&node == held_) held_ = nullptr;
  }
  /// Returns whether the last conversion was one made for an earlier product.
  bool forget() noexcept {
    held_ = nullptr;
    return std::exchange(was_shared_, false);
  }

 private:
  void convert(const GgmlCpu& cpu, const GgmlRows& rows, GgmlConversion conversion, DType dtype) {
    const std::int64_t k = rows.tensor->ne[0];
    const std::int64_t count = element_count(rows.shape);
    const std::int64_t plane = rows.shape[rows.shape.rank() - 1];
    const auto grow = [](auto& buffer, std::size_t size) {
      if (buffer.size() < size) buffer.resize(size);
    };
    grow(values_, static_cast<std::size_t>(count * k));
    grow(codes_, ggml_row_size(conversion.type, k));
    const ggml_from_float_t encode = cpu.traits(conversion.type).from_float;
    for (std::int64_t row = 0; row < count; ++row) {
      const std::byte* const source = rows.row(row);
      const auto* const numbers = reinterpret_cast<const float*>(source);
      float* const values = values_.data() + row * k;
      if (rows.tensor->type != GGML_TYPE_F32) {
        decode(rows.tensor->type, source, values, k);
      } else if (dtype != DType::kF32) {
        encode(numbers, reinterpret_cast<std::byte*>(values_.data()) + row * k * size_bytes(dtype),
               k);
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
    const ggml_type_traits* const traits = ggml_get_type_traits(type);
    if (traits->to_float != nullptr) return traits->to_float(blocks, values, k);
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
  std::vector<float> values_;
  const ggml_tensor* held_ = nullptr;
  GgmlConversion held_conversion_;
  std::int64_t held_elements_ = 0;
  bool was_shared_ = false;
};

}  // namespace matcheck::detail
