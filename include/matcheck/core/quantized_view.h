#pragma once

// Borrowed tensors whose elements are codes with scales. Like views, making one never fails: the
// check that uses it validates it. All parts lie on one device.

#include <cstdint>
#include <optional>

#include "matcheck/core/tensor_view.h"

namespace matcheck {

/// Element types that occur only as parts of a quantised tensor.
enum class CodeType : std::uint8_t {
  /// Two to a byte.
  kI4,
  kU4,
  kF4E2M1,
  /// One to a byte: 2^(byte - 127), or NaN for 255.
  kF8E8M0,
};

/// Which half of a byte comes first.
enum class NibbleOrder : std::uint8_t { kLowFirst, kHighFirst };

/// One part of a quantised tensor: a view, a `code_view`, or one number that stands for all.
struct QuantizedPart {
  constexpr QuantizedPart(double number) noexcept : is_constant(true), constant(number) {}
  constexpr QuantizedPart(const TensorView& values) noexcept : tensor(values) {}
  template <Viewable T>
  QuantizedPart(const T& values) : tensor(view(values)) {}

  bool is_constant = false;
  double constant = 0;
  TensorView tensor = {};
  /// If set, the tensor's dtype is u8 and its extents and strides count codes.
  std::optional<CodeType> type = std::nullopt;
  NibbleOrder order = NibbleOrder::kLowFirst;
};

/// The shape and strides count codes, not bytes.
[[nodiscard]] constexpr QuantizedPart code_view(const void* data, CodeType type, const Shape& shape,
                                                const Shape& strides = {},
                                                NibbleOrder order = NibbleOrder::kLowFirst,
                                                Device device = {}) noexcept {
  QuantizedPart part = view(data, DType::kU8, shape, strides, device);
  part.type = type;
  part.order = order;
  return part;
}

/// An element's value is `(code - zero_point) * scale + offset`.
///
/// Each of the three is one number, or a tensor with the rank of the codes and an entry for each
/// block of them. For weights [n, k], [n, 1] is per channel and [n, k / 128] per group of 128.
struct Quantization {
  QuantizedPart scales = 1.0;
  QuantizedPart zero_points = 0.0;
  QuantizedPart offsets = 0.0;
  /// A block's extents. Needed only if the last block along an axis is incomplete.
  Shape block = {};
};

/// A foreign format, whose blocks of fixed size run along a tensor's last axis.
struct BlockFormat {
  static constexpr std::int64_t kMaxBlockElements = 1024;

  std::int64_t block_elements = 0;
  std::int64_t block_bytes = 0;
  /// Writes the values of `elements` elements, which fill whole adjacent blocks. It must not throw,
  /// and must give the same values every time.
  void (*decode)(const void* blocks, float* values, std::int64_t elements,
                 const void* state) = nullptr;
  const void* state = nullptr;
  /// False promises that kernels never sum a zero point or a minimum apart from the codes, which
  /// tightens the check.
  bool has_offsets = true;
  /// True promises that a kernel which does so sums each block in integers. That takes most of
  /// their cost away.
  bool sums_blocks_exactly = false;
};

namespace detail {

struct QuantizedState {
  /// With a format: the tensor's shape, and strides in bytes between its lines.
  QuantizedPart codes;
  Quantization quantization = {};
  std::optional<BlockFormat> format = std::nullopt;

  [[nodiscard]] constexpr const Shape& shape() const noexcept { return codes.tensor.shape; }

  /// The contiguous f32 tensor that the rules for shapes see. Its memory is never read.
  [[nodiscard]] constexpr TensorView as_decoded() const noexcept {
    return view(codes.tensor.data, DType::kF32, shape(), {}, codes.tensor.device);
  }
};

}  // namespace detail

/// Serves as a factor of any operation, as weights to prepare, and as a requantised output.
class QuantizedView {
 public:
  constexpr explicit QuantizedView(const detail::QuantizedState& state) noexcept : state_(state) {}

  /// For the library's own use.
  [[nodiscard]] constexpr const detail::QuantizedState& detail_state() const noexcept {
    return state_;
  }

 private:
  detail::QuantizedState state_;
};

/// The codes are i8, u8, fp8, or 4 bits wide.
[[nodiscard]] constexpr QuantizedView quantized(const QuantizedPart& codes,
                                                const Quantization& quantization = {}) noexcept {
  return QuantizedView({codes, quantization});
}

/// Contiguous MXFP4: e2m1 codes, low half first, and an e8m0 scale for every 32 along the last
/// axis.
[[nodiscard]] constexpr QuantizedView mxfp4(const void* codes, const void* scales,
                                            const Shape& shape, Device device = {}) noexcept {
  constexpr NibbleOrder kOrder = NibbleOrder::kLowFirst;
  constexpr std::int64_t kBlock = 32;
  Shape block = shape;
  Shape blocks = shape;
  for (int axis = 0; axis < std::min(shape.rank(), kMaxRank); ++axis) {
    block[axis] = axis == shape.rank() - 1 ? kBlock : 1;
    blocks[axis] = shape[axis] / block[axis] + (shape[axis] % block[axis] > 0 ? 1 : 0);
  }
  return quantized(
      code_view(codes, CodeType::kF4E2M1, shape, {}, kOrder, device),
      {.scales = code_view(scales, CodeType::kF8E8M0, blocks, {}, kOrder, device), .block = block});
}

/// A factor in a foreign format. `line_strides_bytes` has an entry for each axis but the last;
/// without it the blocks are contiguous.
[[nodiscard]] constexpr QuantizedView block_view(const void* data, const BlockFormat& format,
                                                 const Shape& shape,
                                                 const Shape& line_strides_bytes = {},
                                                 Device device = {}) noexcept {
  TensorView lines = view(data, DType::kU8, shape, {}, device);
  if (line_strides_bytes.rank() > 0) {
    lines.strides = line_strides_bytes;
    lines.strides.push_back(1);
  } else if (0 < shape.rank() && shape.rank() <= kMaxRank && format.block_elements > 0) {
    Shape bytes = shape;
    std::int64_t& last = bytes[shape.rank() - 1];
    last = static_cast<std::int64_t>(static_cast<std::uint64_t>(last / format.block_elements) *
                                     static_cast<std::uint64_t>(format.block_bytes));
    lines.strides = detail::row_major_strides(bytes);
  }
  return QuantizedView({.codes = lines, .format = format});
}

}  // namespace matcheck
