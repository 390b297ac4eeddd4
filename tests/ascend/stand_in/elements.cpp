#include "elements.h"

#include <algorithm>
#include <bit>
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
    case kInt32:
      return DType::kI32;
    case kInt64:
      return DType::kI64;
    default:
      demand(code == kBool || code == kUint8,
             "operators take only floats, bools, bytes, i32 and i64");
      return DType::kU8;
  }
}

std::byte* memory_of(const Tensor& tensor) {
  const auto [begin, end] = span_of(tensor);
  panel().bytes_moved +=
      count_of(tensor.shape) * item_bytes(tensor.dtype) * (is_contiguous(tensor) ? 1 : 3);
  return resolve(begin, static_cast<std::size_t>(end - begin));
}

/// The usual steps are constants, so that the compiler vectorises their loops.
template <class T, class Visit>
void visit_line(std::byte* first, std::int64_t count, std::int64_t step, T* values,
                const Visit& visit) {
  const auto visit_all = [&](auto bytes) {
    for (std::int64_t index = 0; index < count; ++index)
      visit(first + index * bytes, values[index]);
  };
  if (step == 0)
    visit_all(std::integral_constant<int, 0>());
  else if (step == 2)
    visit_all(std::integral_constant<int, 2>());
  else if (step == 4)
    visit_all(std::integral_constant<int, 4>());
  else
    visit_all(step);
}

/// Pairs the elements, broadcast to `shape`, with `values` in row-major order.
template <class T, class Visit>
void for_each_element(const Tensor& tensor, const Extents& shape, T* values, const Visit& visit) {
  const std::int64_t bytes = item_bytes(tensor.dtype);
  const std::int64_t count = count_of(shape);
  std::byte* const memory = memory_of(tensor);
  const std::int64_t own_count = count_of(tensor.shape);
  if (own_count == 1 || (own_count == count && is_contiguous(tensor)))
    return visit_line(memory, count, own_count == 1 ? 0 : bytes, values, visit);
  Extents steps(shape.size() - tensor.shape.size());
  for (std::size_t axis = 0; axis < tensor.shape.size(); ++axis)
    steps.push_back(tensor.shape[axis] == 1 ? 0 : tensor.strides[axis] * bytes);
  const std::int64_t width = shape.back();
  const std::int64_t step = steps.back();
  for (std::int64_t line = 0; line * width < count; ++line) {
    std::byte* first = memory;
    std::int64_t rest = line;
    for (std::size_t axis = shape.size() - 1; axis-- > 0; rest /= shape[axis])
      first += rest % shape[axis] * steps[axis];
    visit_line(first, width, step, values + line * width, visit);
  }
}

template <class T>
constexpr auto kBitsAt = [](const std::byte* element) {
  T value = 0;
  std::memcpy(&value, element, sizeof(T));
  return value;
};

constexpr auto kBf16At = [](const std::byte* element) {
  return std::bit_cast<float>(std::uint32_t{kBitsAt<std::uint16_t>(element)} << 16U);
};

/// By their bits.
const std::vector<float>& all_f16() {
  static const std::vector<float> values = [] {
    std::vector<float> all(std::size_t{1} << 16U);
    for (std::uint16_t bits = 0; float& value : all) {
      value = static_cast<float>(
          matcheck::detail::decode<DType::kF16>(reinterpret_cast<const std::byte*>(&bits)));
      ++bits;
    }
    return all;
  }();
  return values;
}

double saturated(DType dtype, double value) {
  const double largest = matcheck::detail::format_of(dtype).max_finite;
  return std::isnan(value) ? 0 : std::clamp(value, -largest, largest);
}

}  // namespace

std::int64_t item_bytes(int dtype) { return matcheck::size_bytes(dtype_of(dtype)); }

bool is_contiguous(const Tensor& tensor) {
  std::int64_t stride = 1;
  for (std::size_t axis = tensor.shape.size(); axis-- > 0; stride *= tensor.shape[axis]) {
    if (tensor.shape[axis] > 1 && tensor.strides[axis] != stride) return false;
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

template <class T>
std::vector<T> load(const Tensor& tensor, const Extents& shape) {
  std::vector<T> values(static_cast<std::size_t>(count_of(shape)));
  const auto read = [&](auto decode) {
    for_each_element(tensor, shape, values.data(), [&](const std::byte* element, T& value) {
      value = static_cast<T>(decode(element));
    });
  };
  if (tensor.dtype == kFloat)
    read(kBitsAt<float>);
  else if (tensor.dtype == kInt64)
    read(kBitsAt<std::int64_t>);
  else if (dtype_of(tensor.dtype) == DType::kBF16)
    read(kBf16At);
  else if (tensor.dtype == kFloat16)
    read([&all = all_f16()](const std::byte* element) {
      return all[kBitsAt<std::uint16_t>(element)];
    });
  else
    matcheck::detail::with_dtype(dtype_of(tensor.dtype), [&](auto type) {
      read([](const std::byte* element) {
        return matcheck::detail::decode<decltype(type)::value>(element);
      });
    });
  return values;
}

template <class T>
void store(const std::vector<T>& values, const Tensor& tensor) {
  const auto write = [&](auto encode) {
    for_each_element(tensor, tensor.shape, values.data(),
                     [&](std::byte* element, T value) { encode(value, element); });
  };
  const DType dtype = dtype_of(tensor.dtype);
  if (tensor.dtype == kBool)
    return write([](T value, std::byte* to) { *to = std::byte{value != 0}; });
  if (dtype == matcheck::DTypeOf<T>::value && (dtype == DType::kI64 || !saturates()))
    return write([](T value, std::byte* to) { std::memcpy(to, &value, sizeof(T)); });
  const bool clamps = saturates() && matcheck::detail::is_float(dtype);
  write([&](T value, std::byte* to) {
    const auto number = static_cast<double>(value);
    demand(matcheck::detail::is_float(dtype) || number == std::trunc(number),
           "an integer must be whole");
    matcheck::detail::encode(dtype, clamps ? saturated(dtype, number) : number, to);
  });
}

template std::vector<float> load(const Tensor&, const Extents&);
template std::vector<std::int64_t> load(const Tensor&, const Extents&);
template void store(const std::vector<float>&, const Tensor&);
template void store(const std::vector<std::int64_t>&, const Tensor&);

float rounded_to(int dtype, float value) {
  const DType narrow = dtype_of(dtype);
  const double kept = saturates() ? saturated(narrow, value) : value;
  return static_cast<float>(matcheck::detail::round_to_float(narrow, kept));
}

// NOLINTNEXTLINE(readability-identifier-naming): Huawei chooses this name.
extern "C" std::uint16_t aclFloatToFloat16(float value) {
  std::uint16_t bits = 0;
  matcheck::detail::encode(DType::kF16, value, reinterpret_cast<std::byte*>(&bits));
  return bits;
}

}  // namespace stand_in
