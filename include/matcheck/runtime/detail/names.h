#pragma once

// What Python and JSON call the library's enumerators.

#include <array>
#include <cstddef>
#include <string_view>

#include "matcheck/args/check_args.h"
#include "matcheck/compare/compare.h"
#include "matcheck/runtime/triage.h"
#include "matcheck/verify/diagnosis.h"

namespace matcheck::detail {

/// In the order of the enumerators.
template <class Enum>
inline constexpr auto kNames = nullptr;

template <class... Text>
constexpr auto names(Text... text) {
  return std::array<std::string_view, sizeof...(Text)>{text...};
}

/// Those that the library itself uses, up to `kLast`.
template <auto kLast>
constexpr auto library_names() {
  std::array<std::string_view, static_cast<std::size_t>(kLast) + 1> all;
  for (std::size_t index = 0; index < all.size(); ++index)
    all[index] = name_of(static_cast<decltype(kLast)>(index));
  return all;
}

/// As NumPy with ml_dtypes and PyTorch both spell them.
template <>
inline constexpr auto kNames<DType> = names("float64", "float32", "float16", "bfloat16",
                                            "float8_e4m3fn", "float8_e5m2", "int8", "uint8",
                                            "int16", "int32", "int64", "bool", "complex64",
                                            "complex128", "float8_e4m3fnuz", "float8_e5m2fnuz");
static_assert(kNames<DType>.size() == detail::kDTypeFacts.size());

template <>
inline constexpr auto kNames<DeviceKind> = library_names<DeviceKind::kAscend>();
template <>
inline constexpr auto kNames<OperationKind> = library_names<OperationKind::kAttention>();
template <>
inline constexpr auto kNames<Activation> = names("relu", "gelu", "gelu_tanh", "silu");
template <>
inline constexpr auto kNames<CausalAlign> = names("top_left", "bottom_right");
template <>
inline constexpr auto kNames<CodeType> = names("int4", "uint4", "float4_e2m1fn", "float8_e8m0fnu");
template <>
inline constexpr auto kNames<ArgRules> = names("pytorch", "executorch");
template <>
inline constexpr auto kNames<Bound> = names("running", "worst_case");
template <>
inline constexpr auto kNames<Depth> = names("screen", "exhaustive");
template <>
inline constexpr auto kNames<Probe> = names("random", "row_sum");
template <>
inline constexpr auto kNames<RowScale> = names("mean", "median");
template <>
inline constexpr auto kNames<Verdict> = library_names<Verdict::kInconclusive>();
template <>
inline constexpr auto kNames<FindingKind> = names("element", "checksum", "operand_changed",
                                                  "rounded_inputs");
template <>
inline constexpr auto kNames<Doubt> = names("none", "non_finite_input", "possible_overflow",
                                            "unconfirmed_suspect", "coarse_accumulator",
                                            "full_ring");
template <>
inline constexpr auto kNames<Mismatch> = names("none", "shape", "dtype", "non_finite", "overall",
                                               "row", "element", "bias");
template <>
inline constexpr auto kNames<Place> = names("unknown", "single_element", "tile", "trailing_rows",
                                            "trailing_columns", "one_batch");
template <>
inline constexpr auto kNames<Cause> = names("unknown", "bit_flip", "dropped_k_tail", "missing_bias",
                                            "doubled_bias", "transposed_a", "transposed_b",
                                            "uniform_scale", "arithmetic", "truncated_output",
                                            "permuted_rows", "permuted_columns", "wrong_stride",
                                            "misread_bias", "shifted_mask", "misaligned_mask",
                                            "wrong_scale", "wrong_head_grouping");
template <>
inline constexpr auto kNames<Culprit> = library_names<Culprit::kComputation>();

}  // namespace matcheck::detail
