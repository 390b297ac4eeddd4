#pragma once

// PyTorch's rules for the inputs of a product, and the output shape that follows from them.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <string_view>

#include "matcheck/args/detail/call.h"
#include "matcheck/args/detail/quantized_rules.h"
#include "matcheck/args/detail/view_rules.h"
#include "matcheck/core/config.h"
#include "matcheck/core/detail/strict_math.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// Whether a kernel may store a product of `a` and `b` as `output`.
constexpr bool can_store_product(DType a, DType b, DType output) noexcept {
  if ((output == a && a == b) || (is_mixable(a) && is_mixable(output))) return true;
  if (is_int8(a)) return output == DType::kI32;
  if (!is_float(a) || !is_float(output)) return false;
  return size_bytes(output) > size_bytes(a) || output == a || output == b;
}

constexpr std::string_view preparer_of(Preparation preparation) noexcept {
  return preparation == Preparation::kForLinear        ? "prepare_linear"
         : preparation == Preparation::kForConvolution ? "prepare_convolution"
                                                       : "prepare_mm";
}

inline Status check_preparation(const Call& call) noexcept {
  if (call.input.preparation != Preparation::kNone) {
    return invalid(call.name, "{} is prepared; expected a plain view, since only {} can be",
                   call.a.name, call.b.name);
  }
  const Preparation preparation = call.weights.preparation;
  const Preparation fitting = call.is_linear()                         ? Preparation::kForLinear
                              : call.kind == OperationKind::kGroupedMm ? Preparation::kForExperts
                              : call.kind == OperationKind::kConvolution
                                  ? Preparation::kForConvolution
                                  : Preparation::kForMm;
  if (preparation == Preparation::kNone || preparation == fitting) return {};
  if (preparation == Preparation::kFailed) {
    return invalid(call.name,
                   "{} comes from a failed prepare call or was moved from; expected a "
                   "successful {}",
                   call.b.name, preparer_of(fitting));
  }
  if (preparer_of(preparation) == preparer_of(fitting)) {
    return invalid(call.name, "{} is prepared for {}; expected a prepared tensor of rank {}",
                   call.b, fitting == Preparation::kForMm ? "grouped_mm" : "mm",
                   fitting == Preparation::kForMm ? 2 : 3);
  }
  return invalid(call.name, "{} comes from {}; expected weights from {}", call.b,
                 preparer_of(preparation), preparer_of(fitting));
}

inline Status check_rank(std::string_view call, const Argument& argument, int lowest,
                         int highest) noexcept {
  const int rank = argument.tensor.shape.rank();
  if (lowest <= rank && rank <= highest) return {};
  if (lowest == highest) {
    return invalid(call, "{} has rank {}; expected rank {}", argument, rank, lowest);
  }
  return invalid(call, "{} has rank {}; expected rank {} to {}", argument, rank, lowest, highest);
}

inline Status check_ranks(const Call& call) noexcept {
  const OperationKind kind = call.kind;
  if (kind == OperationKind::kMatmul || kind == OperationKind::kLinear) {
    MATCHECK_TRY(check_rank(call.name, call.a, 1, kMaxRank));
    return check_rank(call.name, call.b, 1, call.is_linear() ? 2 : kMaxRank);
  }
  const int rank = kind == OperationKind::kBmm || kind == OperationKind::kBaddbmm ? 3 : 2;
  MATCHECK_TRY(check_rank(call.name, call.a, rank, rank));
  const int rank_of_b = kind == OperationKind::kGroupedMm ? 3 : rank;
  return check_rank(call.name, call.b, rank_of_b, rank_of_b);
}

inline bool is_int32_value(double value) noexcept {
  return is_within(value, std::numeric_limits<std::int32_t>::max()) && value == std::trunc(value);
}

inline Status check_integer_scalars(const Call& call) noexcept {
  const Scalars scalars = call.scalars;
  if (is_int32_value(scalars.alpha) && is_int32_value(scalars.beta)) return {};
  return invalid(call.name, "alpha is {} and beta is {}; expected 32-bit integers for {}",
                 NumberText{scalars.alpha, 12}, NumberText{scalars.beta, 12}, call.a);
}

/// Plain tensors in a product with a quantised factor may mix these dtypes freely.
inline Status check_fits_quantized(std::string_view call, const Argument& argument) noexcept {
  if (is_mixable(argument.tensor.dtype)) return {};
  return invalid(call, "{} is beside a quantised factor; expected f32, f16, bf16 or quantized()",
                 argument);
}

inline Status check_dtypes(const Call& call) noexcept {
  if (call.has_quantized_factor()) {
    MATCHECK_TRY(check_fits_quantized(call.name, call.a));
    MATCHECK_TRY(check_fits_quantized(call.name, call.b));
    if (!call.bias || (call.bias->tensor.dtype == DType::kI32 && call.has_integer_factors()))
      return {};
    return check_fits_quantized(call.name, *call.bias);
  }
  const DType a = call.a.tensor.dtype;
  const DType b = call.b.tensor.dtype;
  if (a == DType::kBool) return invalid(call.name, "{} is boolean; expected numbers", call.a);
  if (a != b && !(is_fp8(a) && is_fp8(b)) && !(is_int8(a) && is_int8(b)) &&
      !(is_mixable(a) && is_mixable(b))) {
    return invalid(call.name, "{} has dtype {}; expected {}, like {}", call.b, name_of(b),
                   name_of(a), call.a);
  }
  if (call.bias && call.bias->tensor.dtype != a &&
      !can_store_product(a, b, call.bias->tensor.dtype)) {
    return invalid(call.name, "{} has dtype {}; expected {} or the output's dtype", *call.bias,
                   name_of(call.bias->tensor.dtype), name_of(a));
  }
  return is_integer(a) ? check_integer_scalars(call) : Status();
}

inline Result<Shape> product_shape(const Call& call) noexcept {
  const Shape& a = call.a.tensor.shape;
  const Shape& b = call.b.tensor.shape;
  const int summed_axis = call.summed_axis_of_b();
  if (b[summed_axis] != a[a.rank() - 1]) {
    return invalid(call.name, "{} has extent {} on axis {}; expected {}, the last extent of {}",
                   call.b, b[summed_axis], summed_axis, a[a.rank() - 1], call.a);
  }

  Shape shape;
  const bool broadcasts = call.kind == OperationKind::kMatmul || call.is_linear();
  const int rank = call.kind == OperationKind::kGroupedMm ? 2 : std::max(a.rank(), b.rank());
  for (int from_end = rank; from_end > 2; --from_end) {
    const std::int64_t in_a = from_end <= a.rank() ? a[a.rank() - from_end] : 1;
    const std::int64_t in_b = from_end <= b.rank() ? b[b.rank() - from_end] : 1;
    if (in_a != in_b && !(broadcasts && (in_a == 1 || in_b == 1))) {
      return invalid(call.name, "{} has batch extent {} on axis {}; expected {}{} to match {}",
                     call.b, in_b, b.rank() - from_end, in_a, broadcasts ? " or 1" : "", call.a);
    }
    shape.push_back(in_a == 1 ? in_b : in_a);
  }
  if (a.rank() > 1) shape.push_back(a[a.rank() - 2]);
  if (b.rank() > 1) shape.push_back(call.is_linear() ? b[0] : b[b.rank() - 1]);
  if (!has_countable_elements(shape)) {
    return invalid(call.name, "the output {} overflows; expected at most 2^60 elements",
                   ShapeText{shape});
  }
  return shape;
}

inline Status check_broadcast(std::string_view call, const Argument& bias,
                              const Shape& output) noexcept {
  const Shape& shape = bias.tensor.shape;
  const int missing = output.rank() - shape.rank();
  bool fits = missing >= 0;
  for (int axis = 0; fits && axis < shape.rank(); ++axis) {
    fits = shape[axis] == 1 || shape[axis] == output[axis + missing];
  }
  if (fits) return {};
  return invalid(call, "{} does not fit; expected a shape that broadcasts to the output {}", bias,
                 ShapeText{output});
}

inline Status check_offsets(const Call& call) noexcept {
  const Argument offsets = {"offsets", call.details->third};
  MATCHECK_TRY(check_layout(call.name, offsets));
  MATCHECK_TRY(check_device(call.name, offsets, call.a.tensor.device));
  if (offsets.tensor.dtype != DType::kI32 && offsets.tensor.dtype != DType::kI64) {
    return invalid(call.name, "{} has dtype {}; expected i32 or i64", offsets,
                   name_of(offsets.tensor.dtype));
  }
  if (offsets.tensor.shape == Shape{call.b.tensor.shape[0]}) return {};
  return invalid(call.name, "{} has the wrong shape; expected [{}], an end for each expert of {}",
                 offsets, call.b.tensor.shape[0], call.b);
}

/// Checks all that can be known without data or an output, and returns the output's shape.
inline Result<Shape> check_inputs(const Call& call) noexcept {
  MATCHECK_TRY(check_preparation(call));
  if (const QuantizedState* const a = call.quantized_a()) {
    MATCHECK_TRY(check_quantized_layout(call.name, call.a.name, *a));
  }
  if (const QuantizedState* const b = call.quantized_b()) {
    MATCHECK_TRY(check_quantized_layout(call.name, call.b.name, *b));
  }
  MATCHECK_TRY(check_layout(call.name, call.a));
  MATCHECK_TRY(check_layout(call.name, call.b));
  if (!call.weights.resident || call.weights.resident_device != call.a.tensor.device)
    MATCHECK_TRY(check_device(call.name, call.b, call.a.tensor.device));
  if (call.bias) {
    MATCHECK_TRY(check_layout(call.name, *call.bias));
    MATCHECK_TRY(check_device(call.name, *call.bias, call.a.tensor.device));
  }
  MATCHECK_TRY(check_ranks(call));
  MATCHECK_TRY(check_dtypes(call));
  if (call.kind == OperationKind::kGroupedMm) MATCHECK_TRY(check_offsets(call));
  Result<Shape> shape = product_shape(call);
  if (!shape || !call.bias) return shape;
  // PyTorch's linear takes a vector for a matrix of one row, and so takes a bias of one row too,
  // unless that is a single element.
  const bool is_one_row = call.is_linear() && call.a.tensor.shape.rank() == 1 &&
                          shape->rank() == 1 && call.bias->tensor.shape.rank() == 2 &&
                          call.bias->tensor.shape[1] != 1;
  MATCHECK_TRY(check_broadcast(call.name, *call.bias, is_one_row ? Shape{1, (*shape)[0]} : *shape));
  return shape;
}

inline Status check_factor_memory(std::string_view call, const Argument& factor,
                                  const QuantizedState* quantized) noexcept {
  return quantized != nullptr ? check_quantized_memory(call, factor.name, *quantized)
                              : check_memory(call, factor);
}

inline Status check_input_memory(const Call& call) noexcept {
  MATCHECK_TRY(check_factor_memory(call.name, call.a, call.quantized_a()));
  if (!call.weights.detached) {
    MATCHECK_TRY(check_factor_memory(call.name, call.b, call.quantized_b()));
  }
  if (call.kind == OperationKind::kGroupedMm)
    return check_memory(call.name, {"offsets", call.details->third});
  return call.bias ? check_memory(call.name, *call.bias) : Status();
}

}  // namespace matcheck::detail::inline MATCHECK_MODE
