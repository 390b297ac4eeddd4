#pragma once

// What makes a quantised tensor well formed.

#include <cstdint>
#include <string_view>

#include "matcheck/args/detail/view_rules.h"
#include "matcheck/core/config.h"
#include "matcheck/core/detail/decode.h"
#include "matcheck/core/detail/quantized_layout.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// The bytes of a foreign format's lines, or the codes as they are.
inline TensorView stored_codes(const QuantizedState& state) noexcept {
  TensorView tensor = state.codes.tensor;
  if (state.format) {
    std::int64_t& last = tensor.shape[tensor.shape.rank() - 1];
    last = last / state.format->block_elements * state.format->block_bytes;
  }
  return tensor;
}

/// A view of all the memory that valid codes lie in.
inline TensorView footprint(const QuantizedState& state) noexcept {
  TensorView tensor = stored_codes(state);
  if (!has_nibbles(state.codes) || is_empty(tensor.shape)) return tensor;
  const ByteRange nibbles = *byte_range(tensor);
  const std::int64_t first = (nibbles.begin - tensor.offset_bytes) >> 1;
  const std::int64_t last = (nibbles.end - 1 - tensor.offset_bytes) >> 1;
  tensor.offset_bytes += first;
  tensor.shape = {last - first + 1};
  tensor.strides = {1};
  return tensor;
}

inline Status check_block_format(std::string_view call, const Argument& codes,
                                 const BlockFormat& format) noexcept {
  if (format.decode == nullptr) return invalid(call, "decode is null; expected a function");
  if (format.block_elements < 1 || format.block_elements > BlockFormat::kMaxBlockElements ||
      format.block_bytes < 1 || format.block_bytes > 8 * format.block_elements) {
    return invalid(call,
                   "a block has {} elements in {} bytes; expected 1 to {} elements of at most 8 "
                   "bytes",
                   format.block_elements, format.block_bytes, BlockFormat::kMaxBlockElements);
  }
  const Shape& shape = codes.tensor.shape;
  if (shape.rank() > 0 && shape[shape.rank() - 1] % format.block_elements == 0 &&
      element_count(shape) <= kMaxSpan / 8) {
    return {};
  }
  return invalid(call, "the shape is {}; expected whole blocks of {} along the last axis",
                 ShapeText{shape}, format.block_elements);
}

inline Status check_part_type(std::string_view call, const Argument& argument,
                              const QuantizedPart& part) noexcept {
  if (!part.type || (part.type <= CodeType::kF8E8M0 && part.tensor.dtype == DType::kU8 &&
                     part.order <= NibbleOrder::kHighFirst)) {
    return {};
  }
  return invalid(call, "{} has an unknown code type or order; expected what code_view returns",
                 argument);
}

inline Status check_parameter(std::string_view call, std::string_view name,
                              const QuantizedPart& part, const QuantizedState& state) noexcept {
  if (part.is_constant) return {};
  const Argument argument = {name, part.tensor};
  MATCHECK_TRY(check_layout(call, argument));
  MATCHECK_TRY(check_device(call, argument, state.codes.tensor.device));
  MATCHECK_TRY(check_part_type(call, argument, part));
  if (is_complex(part.tensor.dtype) || part.tensor.dtype == DType::kBool) {
    return invalid(call, "{} has no real numbers; expected floats or integers", argument);
  }
  const Shape& entries = part.tensor.shape;
  const Shape& shape = state.shape();
  const Shape& block = state.quantization.block;
  bool fits = entries.rank() == shape.rank();
  for (int axis = 0; fits && axis < shape.rank(); ++axis) {
    fits = entries[axis] == 1 ||
           (block.rank() > 0   ? entries[axis] == ceil_div(shape[axis], block[axis])
            : shape[axis] == 0 ? true
                               : entries[axis] > 0 && shape[axis] % entries[axis] == 0);
  }
  if (fits || element_count(entries) == 1) return {};
  return invalid(call,
                 "{} does not fit codes of shape {}; expected one number, or their rank and an "
                 "entry for each {}",
                 argument, ShapeText{shape},
                 block.rank() > 0 ? "block" : "of some equal blocks along each axis");
}

inline Status check_quantization(std::string_view call, const QuantizedState& state) noexcept {
  const Argument codes = {"codes", state.codes.tensor};
  const DType dtype = codes.tensor.dtype;
  MATCHECK_TRY(check_part_type(call, codes, state.codes));
  if (state.codes.is_constant || state.codes.type == CodeType::kF8E8M0 ||
      !(is_int8(dtype) || is_fp8(dtype))) {
    return invalid(call, "{} cannot be codes; expected a view of i8, u8, fp8 or 4 bits", codes);
  }
  const Quantization& quantization = state.quantization;
  const Shape& block = quantization.block;
  if (block.rank() > 0 && (block.rank() != state.shape().rank() ||
                           std::any_of(block.begin(), block.end(), [](std::int64_t extent) {
                             return extent < 1 || extent > kMaxSpan;
                           }))) {
    return invalid(call, "block is {}; expected a positive extent for each axis of {}",
                   ShapeText{block}, codes);
  }
  MATCHECK_TRY(check_parameter(call, "scales", quantization.scales, state));
  MATCHECK_TRY(check_parameter(call, "zero_points", quantization.zero_points, state));
  return check_parameter(call, "offsets", quantization.offsets, state);
}

/// Everything except the data pointers. `name` is the argument that the tensor was passed as.
MATCHECK_RARE inline Status check_quantized_layout(std::string_view call, std::string_view name,
                                                   const QuantizedState& state) noexcept {
  const Argument codes = {name, state.codes.tensor};
  MATCHECK_TRY(check_layout(call, codes));
  MATCHECK_TRY(in_call(call, state.format ? check_block_format(name, codes, *state.format)
                                          : check_quantization(name, state)));
  const TensorView stored = stored_codes(state);
  return check_layout(call, {name, stored});
}

MATCHECK_RARE inline Status check_quantized_memory(std::string_view call, std::string_view name,
                                                   const QuantizedState& state) noexcept {
  const auto check = [&](std::string_view part_name, const QuantizedPart& part) {
    return part.is_constant ? Status()
                            : in_call(call, check_memory(name, {part_name, part.tensor}));
  };
  MATCHECK_TRY(check("codes", state.codes));
  MATCHECK_TRY(check("scales", state.quantization.scales));
  MATCHECK_TRY(check("zero_points", state.quantization.zero_points));
  return check("offsets", state.quantization.offsets);
}

}  // namespace matcheck::detail::inline MATCHECK_MODE
