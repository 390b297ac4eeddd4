#pragma once

#include <bit>
#include <cstdint>

#include "matcheck/testing/detail/case_memory.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// Fills in the call's tensors. The kind of data is that of the queries and the keys.
inline Operation make_attention_case(const SweepOptions& options, CaseMemory& memory,
                                     KernelCall& call) {
  const DataSource data(call.data, range_dtype_of(options), call.k, call.seed);
  const auto normal = [](std::uint64_t seed, const Shape& index) {
    return DataSource(DataKind::kNormal, DType::kF32, 1, seed).bias(line_of(index, 3), index[3]);
  };
  const Shape by_token = {0, 2, 1, 3};
  const std::int64_t heads = call.key_heads * call.heads_per_key;
  const std::int64_t width = call.value_width > 0 ? call.value_width : call.k;

  call.a = memory.add_input(options.input_dtype, {call.batch, heads, call.m, call.k},
                            {call.a_layout, by_token},
                            [&](const Shape& at) { return data.a(line_of(at, 3), at[3]); });
  call.b = memory.add_input(b_dtype_of(options), {call.batch, call.key_heads, call.n, call.k},
                            {call.b_layout, by_token},
                            [&](const Shape& at) { return data.b(at[3], line_of(at, 3)); });
  call.value = memory.add_input(b_dtype_of(options), {call.batch, call.key_heads, call.n, width},
                                {call.b_layout, by_token},
                                [&](const Shape& at) { return normal(call.seed, at); });
  if (call.mask_kind != SweepMask::kNone) {
    const bool is_boolean = call.mask_kind == SweepMask::kBoolean;
    const auto entry = [&](const Shape& at) {
      const double x = normal(call.seed + 1, at);
      // About a third of the keys are hidden.
      if (x < -0.5) return is_boolean ? 0 : std::bit_cast<double>(kInfinityBits | 1ULL << 63U);
      return is_boolean ? 1 : x;
    };
    const Shape scores = {call.batch, heads, call.m, call.n};
    const Shape stored =
        call.bias_kind == SweepBias::kPerColumn ? Shape{call.batch, 1, 1, call.n} : scores;
    call.mask = broadcast(
        memory.add_input(is_boolean ? DType::kBool : options.input_dtype, stored, {}, entry),
        scores, 4);
  }
  call.attention.sinks.reset();
  if (call.has_sinks) {
    call.attention.sinks = memory.add_input(options.input_dtype, {heads}, {}, [&](const Shape& at) {
      return 2 + normal(call.seed + 2, {0, 0, 0, at[0]});
    });
  }
  call.c = memory.add_output(output_dtype_of(options), {call.batch, heads, call.m, width},
                             {call.c_layout, by_token});
  return attention(call.a, call.b, *call.value, call.mask, call.attention);
}

}  // namespace matcheck::detail::inline MATCHECK_MODE
