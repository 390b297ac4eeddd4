#pragma once

// What verify, expect and prepare demand beyond check_args: valid options, and a product of a kind
// and size that they can check.

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <optional>
#include <string_view>

#include "matcheck/args/check_args.h"
#include "matcheck/args/detail/operation_rules.h"
#include "matcheck/backend/detail/select_backend.h"
#include "matcheck/core/config.h"
#include "matcheck/verify/detail/bounds/precision.h"
#include "matcheck/verify/detail/lower/problem.h"
#include "matcheck/verify/report.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// The limit on k and n. Stride 0 makes any extent cheap to ask for, while checking it takes time
/// and memory in proportion.
inline constexpr std::int64_t kMaxExtent = std::int64_t{1} << 31;

inline Status check_probe(std::string_view call, std::optional<int> choice, Probe probe) noexcept {
  const int groups = choice.value_or(1);
  if (groups < 1 || groups > kMaxGroups || !std::has_single_bit(static_cast<unsigned>(groups))) {
    return invalid(call, "groups is {}; expected a power of two from 1 to {}", groups, kMaxGroups);
  }
  if (probe > Probe::kSharded) {
    return invalid(call, "probe is {}; expected a Probe enumerator", static_cast<int>(probe));
  }
  return {};
}

inline Status check_arithmetic(std::string_view call, const Arithmetic& arithmetic) noexcept {
  const auto check_bits = [call](std::string_view field, int bits) {
    if (bits == 0 || (2 <= bits && bits <= 53)) return Status();
    return invalid(call, "arithmetic.{} is {}; expected 0, or 2 to 53", field, bits);
  };
  MATCHECK_TRY(check_bits("input_bits", arithmetic.input_bits));
  MATCHECK_TRY(check_bits("accumulator_bits", arithmetic.accumulator_bits));
  MATCHECK_TRY(check_bits("offset_bits", arithmetic.offset_bits));
  if (arithmetic.accumulator_run < 0) {
    return invalid(call, "arithmetic.accumulator_run is {}; expected 0 or more",
                   arithmetic.accumulator_run);
  }
  const DType accumulator = arithmetic.accumulator.value_or(DType::kF32);
  if (accumulator == DType::kF32 || accumulator == DType::kF16 || accumulator == DType::kBF16) {
    return {};
  }
  return invalid(call, "arithmetic.accumulator is {}; expected f32, f16 or bf16",
                 name_of(accumulator));
}

inline Status check_options(std::string_view call, const VerifyOptions& options,
                            bool has_operands) noexcept {
  MATCHECK_TRY(check_probe(call, options.groups, options.probe));
  if (options.arithmetic) MATCHECK_TRY(check_arithmetic(call, *options.arithmetic));
  if (options.bound != Bound::kRunning && options.bound != Bound::kWorstCase) {
    return invalid(call, "bound is {}; expected a Bound enumerator",
                   static_cast<int>(options.bound));
  }
  if (options.depth != Depth::kScreen && options.depth != Depth::kExhaustive) {
    return invalid(call, "depth is {}; expected a Depth enumerator",
                   static_cast<int>(options.depth));
  }
  if (options.max_findings < 1) {
    return invalid(call, "max_findings is {}; expected 1 or more", options.max_findings);
  }
  if (options.max_recomputed_elements < 0) {
    return invalid(call, "max_recomputed_elements is {}; expected 0 or more",
                   options.max_recomputed_elements);
  }
  if (!is_within(options.row_share, 1) || options.row_share <= 0) {
    return invalid(call, "row_share is {}; expected a share above 0, up to 1",
                   NumberText{options.row_share});
  }
  if (options.depth == Depth::kExhaustive && !has_operands) {
    return invalid(call, "depth is kExhaustive, but the operands are gone; expected kScreen");
  }
  return {};
}

/// `depth` and `width` are the k and n of the right-hand factor `b`.
inline Status check_extents(std::string_view call, const Argument& b, std::int64_t depth,
                            std::int64_t width) noexcept {
  if (depth <= kMaxExtent && width <= kMaxExtent) return {};
  return failure(StatusCode::kUnsupported, call, "{} is too large; expected k and n up to 2^31", b);
}

inline Status check_is_supported(std::string_view call, const Argument& b, std::int64_t depth,
                                 std::int64_t width, const Context& context) noexcept {
  if (!is_float(b.tensor.dtype) && !is_int8(b.tensor.dtype)) {
    return failure(StatusCode::kUnsupported, call,
                   "{} cannot be verified; expected f64, f32, f16, bf16, fp8, i8 or u8", b);
  }
  MATCHECK_TRY(check_extents(call, b, depth, width));
  return check_has_backend(call, b, context);
}

inline Status check_output_is_supported(std::string_view call, const TensorView& output) noexcept {
  if (!is_int8(output.dtype)) return {};
  return failure(StatusCode::kUnsupported, call, "{} cannot be verified; expected i32",
                 Argument{"output", output});
}

/// Refuses a product whose check would read too much. `reads_c` is false for an expectation.
inline Status check_work(const Call& call, const Problem& problem, Depth depth,
                         bool reads_c) noexcept {
  const Geometry& geometry = problem.geometry;
  if (problem.batch_count() == 0 || geometry.m == 0 || geometry.n == 0) return {};
  const auto products = static_cast<double>(problem.batch_count());
  const auto m = static_cast<double>(geometry.m);
  const auto k = static_cast<double>(geometry.k);
  const auto n = static_cast<double>(geometry.n);
  const double reads_of_b = depth == Depth::kExhaustive ? products * std::ceil(m / kRecomputedRows)
                            : call.weights.checksums
                                ? 0
                                : products / static_cast<double>(problem.products_per_b());
  const bool has_bias_rows = problem.bias && problem.bias->first.row_stride_bytes != 0;
  const double per_row = std::max(k, 1.0) + (reads_c ? n : 0) + (has_bias_rows ? n : 0);
  return check_work(call.name, products * m * per_row + reads_of_b * k * n);
}

inline Status check_bias_is_intact(const Call& call, const TensorView& output) noexcept {
  if (!call.reads_bias() || !share_memory(call.bias->tensor, output)) return {};
  return invalid(call.name,
                 "{} is also the output, so the kernel has overwritten it; expected a copy, or a "
                 "call to expect() before the kernel",
                 *call.bias);
}

/// Completes a problem, if it can be checked.
inline Status lower_output(const Call& call, const TensorView& output,
                           const QuantizedState* quantized, const VerifyOptions& options,
                           const Context& context, Problem& problem) noexcept {
  MATCHECK_TRY(
      check_is_supported(call.name, call.b, problem.geometry.k, problem.geometry.n, context));
  MATCHECK_TRY(check_has_backend(call.name, call.a, context));
  MATCHECK_TRY(check_output_is_supported(call.name, output));
  problem.c = as_output(output, problem.geometry);
  problem.c.first.bind(quantized);
  if (call.is_exact_on_codes(output.dtype))
    problem.a.first.dtype = problem.b.first.dtype = DType::kI32;
  return check_work(call, problem, options.depth, /*reads_c=*/true);
}

/// Checks a call whose operands are at hand, and lowers it. With `quantized`, `output` is its
/// as_decoded().
MATCHECK_RARE inline Status lower_checked(const Call& call, const TensorView& output,
                                          const VerifyOptions& options, const Context& context,
                                          Problem& problem,
                                          const QuantizedState* quantized = nullptr) noexcept {
  MATCHECK_TRY(check_call(call, output, quantized));
  MATCHECK_TRY(check_options(call.name, options, !call.weights.detached));
  if (quantized == nullptr) MATCHECK_TRY(check_bias_is_intact(call, output));
  problem = lower_inputs(call, output.shape);
  return lower_output(call, output, quantized, options, context, problem);
}

inline Status check_report_is_about(std::string_view call, const Report& report,
                                    const Operation& operation, const TensorView& output) noexcept {
  if (report.operation == operation.kind() && report.shape == output.shape) return {};
  return invalid(call, "the check was of {} {}; expected its tensors, not those of {} {}",
                 name_of(report.operation), ShapeText{report.shape}, name_of(operation.kind()),
                 ShapeText{output.shape});
}

inline bool converts_bias(DType bias, DType output) noexcept {
  return is_mixable(bias) && is_mixable(output) && !holds_exactly(output, bias);
}

inline ProductFacts product_facts(const Call& call, const Problem& problem) noexcept {
  const Matrix& c = problem.c.first;
  const std::int64_t k = problem.geometry.k;
  if (problem.a.first.dtype == DType::kI32)
    return {DType::kI32, c.dtype, k, call.scalars, call.reads_bias()};
  ProductFacts facts = {call.input_dtype(),
                        c.dtype,
                        k,
                        call.scalars,
                        call.reads_bias(),
                        quantized_facts(call, k, c.is_quantized() ? &c.quantized() : nullptr),
                        convolution_facts(call)};
  facts.has_bf16_factor =
      call.a.tensor.dtype == DType::kBF16 || call.b.tensor.dtype == DType::kBF16;
  facts.converts_bias = call.bias && converts_bias(call.bias->tensor.dtype, c.dtype);
  if (!call.has_epilogue()) return facts;
  for (const EpilogueStep& step : call.details->epilogue) {
    if (step.factors) facts.scaled_roundings += holds_exactly(c.dtype, step.factors->dtype) ? 1 : 2;
  }
  return facts;
}

}  // namespace matcheck::detail::inline MATCHECK_MODE
