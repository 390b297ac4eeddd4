#pragma once

// The roundings that quantisation adds to a product. docs/bounds.md derives them.

#include <algorithm>
#include <cstdint>

#include "matcheck/args/detail/call.h"
#include "matcheck/core/detail/memory.h"
#include "matcheck/core/detail/quantized_layout.h"

namespace matcheck::detail {

/// All zero for a plain product.
struct QuantizedFacts {
  int factors = 0;
  bool has_a = false;
  bool has_b = false;
  /// How often a term may be rounded to the dtype of the plain factor, or to f32.
  int term_roundings = 0;
  /// How often the product may be scaled after it was stored.
  int scalings = 0;
  /// The additions that an offset can pass through before it cancels; 0 without offsets.
  double offset_roundings = 0;
  bool has_output = false;
  /// Of the output's codes; 0 for integers.
  double code_unit = 0;
};

/// How many codes along the summed axis a kernel can add up before it must scale them.
inline std::int64_t unscaled_run(const QuantizedState& state, int axis) noexcept {
  if (!state.format) return block_extent(state, state.quantization.scales, axis);
  return axis == state.shape().rank() - 1 ? state.format->block_elements : 1;
}

inline QuantizedFacts quantized_facts(const Call& call, std::int64_t k,
                                      const QuantizedState* output) noexcept {
  QuantizedFacts facts;
  if (output != nullptr) facts = {.has_output = true, .code_unit = range_of(output->codes).unit};
  const QuantizedState* const a = call.quantized_a();
  const QuantizedState* const b = call.quantized_b();
  if (a == nullptr && b == nullptr) return facts;
  facts.has_a = a != nullptr;
  facts.has_b = b != nullptr;

  std::int64_t run = std::max<std::int64_t>(k, 1);
  bool has_any_offsets = false;
  const auto add = [&](const QuantizedState* factor, int axis, DType other) {
    if (factor == nullptr) return;
    const QuantizedPart& scales = factor->quantization.scales;
    const bool has_exact_scales =
        !factor->format && !scales.is_constant && (scales.type || scales.tensor.dtype == other);
    ++facts.factors;
    facts.term_roundings += has_exact_scales ? 1 : 2;
    facts.scalings += unscaled_run(*factor, axis) >= k ? 1 : 0;
    run = std::min(run, unscaled_run(*factor, axis));
    has_any_offsets = has_any_offsets || has_offsets(*factor);
  };
  add(a, call.a.tensor.shape.rank() - 1, call.b.tensor.dtype);
  add(b, call.summed_axis_of_b(), call.a.tensor.dtype);
  if (has_any_offsets) {
    // Two sums, of the codes and of the offsets. Each runs within the blocks, where integers are
    // exact, and then over them, and meets up to four conversions and scalings.
    const bool is_integral = facts.factors == 2
                                 ? has_integer_codes(*a) && has_integer_codes(*b)
                                 : b != nullptr && b->format && b->format->sums_blocks_exactly;
    facts.offset_roundings =
        static_cast<double>(2 * ((is_integral ? 0 : run) + ceil_div(k, run) + 4));
  }
  return facts;
}

}  // namespace matcheck::detail
