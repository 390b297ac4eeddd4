#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <string_view>
#include <utility>

#include "matcheck/core/config.h"
#include "matcheck/core/device.h"
#include "matcheck/core/dtype.h"
#include "matcheck/core/status.h"

namespace matcheck {

/// The shortcuts that a kernel is allowed. The default is IEEE arithmetic: rounding to nearest, in
/// an f32 accumulator, or an f64 one for an f64 output.
///
/// Presets add up: `Arithmetic::tf32() + Arithmetic::reduced_split_k()`. Fields that narrow a type
/// leave f64 inputs alone, as the hardware does, and integer products are always exact.
struct Arithmetic {
  /// Inputs may be rounded or truncated to this many significant bits; 0 means never.
  int input_bits = 0;
  /// The accumulator's type, if narrower than the default: kF32, kF16 or kBF16.
  std::optional<DType> accumulator = std::nullopt;
  /// The significant bits that the accumulator keeps, if fewer than its type has; 0 means all.
  int accumulator_bits = 0;
  /// The accumulator may round toward zero.
  bool truncates = false;
  /// Parts of the sum may be stored and added in 16 bits: f16 for f16 inputs, otherwise bf16.
  bool reduced_partials = false;
  /// Subnormal inputs and results of any type may become zero.
  bool flush_to_zero = false;
  /// What the zero points and offsets of a quantised factor contribute may be rounded to this many
  /// significant bits before it cancels; 0 means only to the accumulator's.
  int offset_bits = 0;
  /// `accumulator_bits` hold only within runs of this many terms, whose sums are then added in the
  /// accumulator's type; 0 means that they hold throughout.
  int accumulator_run = 0;
  /// In a product of f32 inputs, the factors, the bias and the result may each pass through f16,
  /// with its precision and its range.
  bool casts_to_f16 = false;
  /// Attention may store its scores in the inputs' dtype, before and after scaling and masking.
  bool rounds_scores = false;
  /// A convolution may round each tap's part of a sum to the output's dtype, and add in that.
  bool rounds_taps = false;
  /// A convolution may use Winograd's transforms.
  bool uses_winograd = false;

  static constexpr Arithmetic ieee() noexcept { return {}; }
  /// NVIDIA's TF32, which runs on tensor cores.
  static constexpr Arithmetic tf32() noexcept { return {.input_bits = 11, .truncates = true}; }
  /// Ascend's HF32. Its fraction has 10 or 11 bits; this allows the coarser.
  static constexpr Arithmetic hf32() noexcept { return {.input_bits = 11}; }
  /// f32 inputs cut to bf16, as under PyTorch's "medium" precision.
  static constexpr Arithmetic bf16() noexcept { return {.input_bits = 8}; }
  /// An f32 product done in f16, as under Ascend's USE_FP16.
  static constexpr Arithmetic fp16() noexcept { return {.truncates = true, .casts_to_f16 = true}; }
  static constexpr Arithmetic tensor_core() noexcept { return {.truncates = true}; }
  /// The H100 keeps 13 fraction bits when it sums fp8 products.
  static constexpr Arithmetic tensor_core_fp8() noexcept {
    return {.accumulator_bits = 14, .truncates = true};
  }
  /// The same, with the sum moved to f32 every 128 terms, as CUTLASS and DeepGEMM do.
  static constexpr Arithmetic tensor_core_fp8_promoted() noexcept {
    return {.accumulator_bits = 14, .truncates = true, .accumulator_run = 128};
  }
  static constexpr Arithmetic reduced_split_k() noexcept { return {.reduced_partials = true}; }
  static constexpr Arithmetic fp16_accumulate() noexcept { return {.accumulator = DType::kF16}; }
  static constexpr Arithmetic bf16_accumulate() noexcept { return {.accumulator = DType::kBF16}; }
  /// Eager attention.
  static constexpr Arithmetic rounded_scores() noexcept { return {.rounds_scores = true}; }
  /// PyTorch's transposed convolution in 16 bits.
  static constexpr Arithmetic rounded_taps() noexcept { return {.rounds_taps = true}; }
  static constexpr Arithmetic winograd() noexcept { return {.uses_winograd = true}; }

  /// Allows all that either side allows.
  friend constexpr Arithmetic operator+(const Arithmetic& left, const Arithmetic& right) noexcept {
    const auto fewer = [](int x, int y) { return x == 0 || y == 0 ? x + y : std::min(x, y); };
    const auto either_is = [&](DType dtype) {
      return left.accumulator == dtype || right.accumulator == dtype;
    };
    Arithmetic both = {.input_bits = fewer(left.input_bits, right.input_bits),
                       .accumulator_bits = fewer(left.accumulator_bits, right.accumulator_bits),
                       .truncates = left.truncates || right.truncates,
                       .reduced_partials = left.reduced_partials || right.reduced_partials,
                       .flush_to_zero = left.flush_to_zero || right.flush_to_zero,
                       .offset_bits = fewer(left.offset_bits, right.offset_bits),
                       .casts_to_f16 = left.casts_to_f16 || right.casts_to_f16,
                       .rounds_scores = left.rounds_scores || right.rounds_scores,
                       .rounds_taps = left.rounds_taps || right.rounds_taps,
                       .uses_winograd = left.uses_winograd || right.uses_winograd};
    const auto is_narrow_throughout = [](const Arithmetic& x) {
      return x.accumulator_bits != 0 && x.accumulator_run == 0;
    };
    if (!is_narrow_throughout(left) && !is_narrow_throughout(right)) {
      both.accumulator_run = std::max(left.accumulator_run, right.accumulator_run);
    }
    // At -Os, GCC 12 warns about the copy of an empty optional.
    if (right.accumulator) both.accumulator = *right.accumulator;
    if (left.accumulator) both.accumulator = *left.accumulator;
    if (either_is(DType::kBF16)) both.accumulator = DType::kBF16;
    if (either_is(DType::kF16)) both.accumulator = DType::kF16;
    if (either_is(DType::kBF16) && either_is(DType::kF16)) {
      both.accumulator_bits = fewer(both.accumulator_bits, 8);  // bf16's bits in f16's range
      both.accumulator_run = 0;
    }
    return both;
  }

  friend constexpr bool operator==(const Arithmetic&, const Arithmetic&) noexcept = default;
};

/// What kernels on a device do unless they are asked for more. On CUDA that is what PyTorch allows
/// by default, which for fp8 excludes fast accumulation. Ascend does not document how its matrix
/// unit rounds, and OpenCL lets devices flush. `multiplies_f32` is false for the Ascend 310P and
/// the first 910.
constexpr Arithmetic default_arithmetic(DeviceKind device, DType input, DType output,
                                        bool multiplies_f32 = true) noexcept {
  if (input == DType::kF32 && !multiplies_f32) return Arithmetic::fp16();
  if (device == DeviceKind::kOpenCl) return {.flush_to_zero = true};
  if (device == DeviceKind::kCpu || size_bytes(input) > 2) return Arithmetic::ieee();
  if (device == DeviceKind::kAscend) return Arithmetic::tensor_core();
  if (detail::is_fp8(input)) return Arithmetic::tensor_core_fp8_promoted();
  return {.truncates = true, .reduced_partials = size_bytes(output) == 2};
}

namespace detail {
inline constexpr std::array<std::pair<std::string_view, Arithmetic>, 15> kPresets = {{
    {"ieee", Arithmetic::ieee()},
    {"tf32", Arithmetic::tf32()},
    {"hf32", Arithmetic::hf32()},
    {"bf16", Arithmetic::bf16()},
    {"fp16", Arithmetic::fp16()},
    {"tensor_core", Arithmetic::tensor_core()},
    {"tensor_core_fp8", Arithmetic::tensor_core_fp8()},
    {"tensor_core_fp8_promoted", Arithmetic::tensor_core_fp8_promoted()},
    {"reduced_split_k", Arithmetic::reduced_split_k()},
    {"fp16_accumulate", Arithmetic::fp16_accumulate()},
    {"bf16_accumulate", Arithmetic::bf16_accumulate()},
    {"rounded_scores", Arithmetic::rounded_scores()},
    {"rounded_taps", Arithmetic::rounded_taps()},
    {"winograd", Arithmetic::winograd()},
    {"flush_to_zero", {.flush_to_zero = true}},
}};
}  // namespace detail

inline namespace MATCHECK_MODE {

/// Reads preset names joined by "+", such as "tf32+reduced_split_k". Besides the presets above it
/// knows "flush_to_zero".
MATCHECK_API Result<Arithmetic> parse_arithmetic(std::string_view text) noexcept;

}  // namespace MATCHECK_MODE
}  // namespace matcheck

#ifndef MATCHECK_COMPILED
#include "matcheck/verify/arithmetic-inl.h"
#endif
