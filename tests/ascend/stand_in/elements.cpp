#include "elements.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "matcheck/core/detail/decode.h"
#include "matcheck/core/detail/encode.h"

namespace stand_in {
namespace {

using matcheck::DType;

DType dtype_of(int code) {
  switch (code) {
    case kFloat:
      return DType::kF32;
    case kFloat16:
      return DType::kF16;
    case kBf16:
      demand(!is_first_generation(), "this chip has no bf16");
      return DType::kBF16;
    case kDouble:
      return DType::kF64;
    default:
      demand(code == kBool || code == kUint8, "operators take only floats, bools and bytes");
      return DType::kU8;
  }
}

std::byte* memory_of(const Tensor& tensor) {
  const auto [begin, end] = span_of(tensor);
  panel().bytes_moved +=
      count_of(tensor.shape) * item_bytes(tensor.dtype) * (is_contiguous(tensor) ? 1 : 3);
  return resolve(begin, static_cast<std::size_t>(end - begin));
}

}  // namespace

std::int64_t item_bytes(int dtype) { return matcheck::size_bytes(dtype_of(dtype)); }

bool is_contiguous(const Tensor& tensor) {
  const Extents strides = contiguous_strides(tensor.shape);
  for (std::size_t axis = 0; axis < strides.size(); ++axis) {
    if (tensor.shape[axis] > 1 && tensor.strides[axis] != strides[axis]) return false;
  }
  return true;
}

std::pair<const std::byte*, const std::byte*> span_of(const Tensor& tensor) {
  std::int64_t last = tensor.offset;
  for (std::size_t axis = 0; axis < tensor.shape.size(); ++axis)
    last += (tensor.shape[axis] - 1) * tensor.strides[axis];
  const auto* const base = static_cast<const std::byte*>(tensor.data);
  return {base + tensor.offset * item_bytes(tensor.dtype),
          base + (last + 1) * item_bytes(tensor.dtype)};
}

std::vector<float> load(const Tensor& tensor, const Extents& shape) {
  Extents steps(shape.size() - tensor.shape.size());
  for (std::size_t axis = 0; axis < tensor.shape.size(); ++axis) {
    steps.push_back(tensor.shape[axis] == 1 ? 0 : tensor.strides[axis] * item_bytes(tensor.dtype));
  }
  const std::byte* const memory = memory_of(tensor);
  std::vector<float> values(static_cast<std::size_t>(count_of(shape)));
  const std::int64_t width = shape.back();
  matcheck::detail::with_dtype(dtype_of(tensor.dtype), [&](auto type) {
    for (std::int64_t line = 0; line * width < std::ssize(values); ++line) {
      const std::byte* first = memory;
      std::int64_t rest = line;
      for (std::size_t axis = shape.size() - 1; axis-- > 0; rest /= shape[axis])
        first += rest % shape[axis] * steps[axis];
      for (std::int64_t along = 0; along < width; ++along) {
        *(values.data() + line * width + along) =
            static_cast<float>(matcheck::detail::decode<type()>(first + along * steps.back()));
      }
    }
  });
  return values;
}

float through_f16(float value) {
  constexpr double kLargest = matcheck::detail::format_of(DType::kF16).max_finite;
  const double kept = saturates() ? std::clamp<double>(value, -kLargest, kLargest) : value;
  return static_cast<float>(matcheck::detail::round_to_float(DType::kF16, kept));
}

void store(const std::vector<float>& values, const Tensor& tensor) {
  std::byte* memory = memory_of(tensor);
  const DType dtype = dtype_of(tensor.dtype);
  if (dtype == DType::kF32 && !saturates()) {
    std::memcpy(memory, values.data(), values.size() * sizeof(float));
    return;
  }
  for (double value : values) {
    if (tensor.dtype == kBool) {
      value = value != 0 ? 1 : 0;
    } else if (saturates()) {
      const double largest = matcheck::detail::format_of(dtype).max_finite;
      value = std::isnan(value) ? 0 : std::clamp(value, -largest, largest);
    }
    matcheck::detail::encode(dtype, value, memory);
    memory += matcheck::size_bytes(dtype);
  }
}

// NOLINTNEXTLINE(readability-identifier-naming): Huawei chooses this name.
extern "C" std::uint16_t aclFloatToFloat16(float value) {
  std::uint16_t bits = 0;
  matcheck::detail::encode(DType::kF16, value, reinterpret_cast<std::byte*>(&bits));
  return bits;
}

}  // namespace stand_in
