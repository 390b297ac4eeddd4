#pragma once

// Says what a shortcut is, and how to declare it.

#include <cstddef>
#include <string_view>

#include "matcheck/core/config.h"
#include "matcheck/verify/detail/bounds/precision.h"
#include "matcheck/verify/detail/confirm/shortcut.h"
#include "matcheck/verify/detail/diagnose/explanation.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// Up to this many terms at a time, a narrow sum is an accumulator's and not one of parts.
inline constexpr std::size_t kLongestStep = 32;

/// Many short parts that are added in their own type are the steps of an accumulator.
inline bool has_parts(const Shortcut& x, std::size_t depth) noexcept {
  if (!x.part.rounds() || x.order == Shortcut::Order::kLanes || x.count == 1) return false;
  return !x.total.rounds() || x.order != Shortcut::Order::kRuns || x.count > kLongestStep ||
         static_cast<double>(x.count_parts(depth)) <= kUsualSplitParts;
}

/// Adds how to declare a shortcut, if there is a preset for it.
inline Explanation with_preset(Explanation found, std::string_view preset) noexcept {
  found.preset = preset;
  if (!preset.empty()) found.append("; declare the arithmetic \"{}\" if that is intended", preset);
  return found;
}

/// `which` is the subject of the sentence. No declaration narrows f64.
inline Explanation explain_rounded_inputs(std::string_view which, const Rounding& rounding,
                                          DType input) noexcept {
  Explanation found(Cause::kArithmetic, "{} rounded to {} significant bits, {}", which,
                    rounding.bits, describe_direction(rounding.direction));
  if (input == DType::kF64) return found;
  if (rounding.bits == 8) return with_preset(found, "bf16");
  if (rounding.bits == 12) return with_preset(found, "hf32");
  if (rounding.bits != 11) return found;
  found.append(": consistent with TF32");
  return with_preset(found, "tf32");
}

inline Explanation explain_accumulator(const Shortcut& x, bool is_declarable) noexcept {
  const auto [bits, direction] = x.total.rounding;
  const bool truncates = direction == Direction::kTowardZero;
  if (x.total.dtype == DType::kF32 && truncates) {
    const std::string_view fp8 =
        x.promoted_every > 0 ? "tensor_core_fp8_promoted" : "tensor_core_fp8";
    return with_preset({Cause::kArithmetic, "a truncating accumulator of {} bits", bits},
                       bits == 24 ? "tensor_core" : fp8);
  }
  const Explanation found(Cause::kArithmetic, "a narrow accumulator: the sum was kept in {}{}",
                          name_of(x.total.dtype), std::string_view(truncates ? ", truncated" : ""));
  if (!is_declarable || x.total.dtype == DType::kF32) return found;
  if (x.total.dtype == DType::kF16)
    return with_preset(found, truncates ? "fp16_accumulate+tensor_core" : "fp16_accumulate");
  return with_preset(found, truncates ? "bf16_accumulate+tensor_core" : "bf16_accumulate");
}

inline Explanation explain_shortcut(const Shortcut& x, const ProductFacts& facts) noexcept {
  const auto depth = static_cast<std::size_t>(facts.k);
  const auto declarable = [&](std::string_view preset) {
    return facts.input == DType::kF64 ? "" : preset;
  };
  if (x.total.flushes) {
    return with_preset({Cause::kArithmetic, "subnormal numbers were flushed to zero"},
                       "flush_to_zero");
  }
  if (x.left.dtype == DType::kF16)
    return with_preset({Cause::kArithmetic, "inputs cast to f16"}, declarable("fp16"));
  if (is_fp8(x.left.dtype)) return {Cause::kArithmetic, "inputs cast to {}", name_of(x.left.dtype)};
  if (x.rounds_factors() && !x.total.rounds()) {
    const std::string_view one = x.left.rounds() ? "the left operand" : "the right operand";
    return explain_rounded_inputs(x.left.rounds() && x.right.rounds() ? "inputs" : one,
                                  (x.left.rounds() ? x.left : x.right).rounding, facts.input);
  }
  if (has_parts(x, depth)) {
    // The preset allows f16 parts for f16 inputs, and bf16 parts otherwise.
    const bool is_allowed = x.part.dtype == DType::kF16 || facts.input != DType::kF16;
    return with_preset(
        {Cause::kArithmetic, "a sum of {} parts, each rounded to {}{}", x.count_parts(depth),
         name_of(x.part.dtype), std::string_view(x.total.rounds() ? " and added in it" : "")},
        is_allowed ? declarable("reduced_split_k") : "");
  }
  return explain_accumulator(x, facts.input != DType::kF64);
}

}  // namespace matcheck::detail::inline MATCHECK_MODE
