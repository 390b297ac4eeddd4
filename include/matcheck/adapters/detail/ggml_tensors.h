#pragma once

// Reads ggml's tensors. Its extents come innermost first, and its strides are in bytes.

#include <ggml-backend.h>
#include <ggml.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "matcheck/adapters/detail/ggml_blocks.h"
#include "matcheck/args/operand.h"

namespace matcheck::detail {

inline std::optional<DType> float_dtype(ggml_type type) noexcept {
  if (type == GGML_TYPE_F32) return DType::kF32;
  if (type == GGML_TYPE_F16) return DType::kF16;
  if (type == GGML_TYPE_BF16) return DType::kBF16;
  return std::nullopt;
}

/// Rows of a tensor, on up to three axes with the outermost first.
struct GgmlRows {
  static GgmlRows of_matrix(const ggml_tensor& x) noexcept {
    return {&x, 0, {x.ne[1]}, {static_cast<std::int64_t>(x.nb[1])}};
  }

  /// Leading axes of extent 1 are left out, so that a finding's index is [token, column].
  void add_axis(std::int64_t extent, std::size_t stride, bool is_last = false) noexcept {
    if (extent == 1 && shape.rank() == 0 && !is_last) return;
    shape.push_back(extent);
    strides_bytes.push_back(static_cast<std::int64_t>(stride));
  }

  [[nodiscard]] Shape full_shape() const noexcept {
    Shape full = shape;
    full.push_back(tensor->ne[0]);
    return full;
  }

  [[nodiscard]] bool is_one_dense_row() const noexcept {
    return shape.rank() == 1 && shape[0] == 1 && tensor->type == GGML_TYPE_F32 &&
           tensor->nb[0] == sizeof(float);
  }

  /// Requires a float type.
  [[nodiscard]] TensorView floats() const noexcept {
    Shape strides = strides_bytes;
    strides.push_back(static_cast<std::int64_t>(tensor->nb[0]));
    const DType dtype = float_dtype(tensor->type).value_or(DType::kF32);
    for (int axis = 0; axis < strides.rank(); ++axis) strides[axis] /= size_bytes(dtype);
    return view(first(), dtype, full_shape(), strides);
  }

  [[nodiscard]] const std::byte* first() const noexcept {
    return static_cast<const std::byte*>(tensor->data) + offset_bytes;
  }
  [[nodiscard]] const std::byte* row(std::int64_t position) const noexcept {
    if (shape.rank() == 1) return first() + position * strides_bytes[0];
    const Shape index = unravel(position, shape);
    const std::byte* address = first();
    for (int axis = 0; axis < index.rank(); ++axis) address += index[axis] * strides_bytes[axis];
    return address;
  }

  const ggml_tensor* tensor;
  std::size_t offset_bytes;
  Shape shape = {};
  Shape strides_bytes = {};
};

inline constexpr std::string_view kGgmlRepackBuffer = "CPU_REPACK";
inline constexpr std::string_view kGgmlAmxBuffer = "AMX";

inline bool is_on_host(const ggml_tensor& tensor) noexcept {
  return tensor.buffer == nullptr || ggml_backend_buffer_is_host(tensor.buffer);
}

inline bool lies_in(const ggml_tensor& tensor, std::string_view buffer) noexcept {
  return tensor.buffer != nullptr && buffer == ggml_backend_buffer_name(tensor.buffer);
}

/// Other buffers belong to devices, or to kernels that quantise in ways of their own.
inline bool keeps_values(const ggml_tensor& weights) noexcept {
  return is_on_host(weights) || lies_in(weights, kGgmlRepackBuffer) ||
         lies_in(weights, kGgmlAmxBuffer);
}

inline bool has_same_layout(const ggml_tensor& left, const ggml_tensor& right) noexcept {
  return left.type == right.type && std::equal(left.ne, left.ne + GGML_MAX_DIMS, right.ne) &&
         std::equal(left.nb, left.nb + GGML_MAX_DIMS, right.nb);
}

/// Later versions of ggml may give a node more operands or settings, which change its meaning.
inline bool has_only(const ggml_tensor& node, int operands, int settings) noexcept {
  const auto is_unset = [](auto value) { return !value; };
  return std::all_of(node.src + operands, std::end(node.src), is_unset) &&
         std::all_of(node.op_params + settings, std::end(node.op_params), is_unset);
}

inline bool is_readable(const ggml_tensor& tensor) noexcept {
  return is_on_host(tensor) && (float_dtype(tensor.type) || tensor.type == GGML_TYPE_I32 ||
                                (ggml_get_type_traits(tensor.type)->to_float != nullptr &&
                                 tensor.nb[0] == ggml_type_size(tensor.type)));
}

/// Why a tensor cannot be read; empty if it can.
MATCHECK_RARE inline std::string ggml_obstacle(const ggml_tensor& tensor) {
  if (is_readable(tensor)) return {};
  if (!is_on_host(tensor)) {
    return std::string("a tensor lies in a ") + ggml_backend_buffer_name(tensor.buffer) +
           " buffer; expected plain host memory";
  }
  return std::string("a tensor has type ") + ggml_type_name(tensor.type) +
         "; expected contiguous rows of a type that ggml can decode";
}

/// These store none. Any other quantised type, including a future one, may.
inline bool may_have_minima(ggml_type type) noexcept {
  return !float_dtype(type) && type != GGML_TYPE_Q8_0 && type != GGML_TYPE_Q5_0 &&
         type != GGML_TYPE_Q4_0 && type != GGML_TYPE_IQ4_NL;
}

inline namespace MATCHECK_MODE {

/// One matrix of the left factor, as [n, k].
inline Operand ggml_weights(const ggml_tensor& tensor, std::int64_t slice) noexcept {
  GgmlRows rows = {&tensor, static_cast<std::size_t>(slice % tensor.ne[2]) * tensor.nb[2] +
                                static_cast<std::size_t>(slice / tensor.ne[2]) * tensor.nb[3]};
  rows.add_axis(tensor.ne[1], tensor.nb[1], /*is_last=*/true);
  if (float_dtype(tensor.type)) return rows.floats();
  const ggml_type_traits* const traits = ggml_get_type_traits(tensor.type);
  const BlockFormat format = {
      .block_elements = traits->blck_size,
      .block_bytes = static_cast<std::int64_t>(traits->type_size),
      .decode =
          [](const void* blocks, float* values, std::int64_t elements, const void* state) {
            reinterpret_cast<GgmlDecoder>(const_cast<void*>(state))(blocks, values, elements);
          },
      .state = reinterpret_cast<const void*>(ggml_decoder(tensor.type)),
      .has_offsets = may_have_minima(tensor.type),
      // The CPU backend multiplies by 8-bit activations, and BLAS dequantises first.
      .sums_blocks_exactly = true};
  return block_view(rows.first(), format, rows.full_shape(), rows.strides_bytes);
}

}  // namespace MATCHECK_MODE

}  // namespace matcheck::detail
