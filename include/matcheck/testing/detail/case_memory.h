#pragma once

// What the cases of all operations are made from.

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <list>
#include <optional>
#include <variant>
#include <vector>

#include "matcheck/core/detail/encode.h"
#include "matcheck/testing/detail/data_source.h"
#include "matcheck/testing/detail/guarded_tensor.h"

namespace matcheck::detail::inline MATCHECK_MODE {

inline DType b_dtype_of(const SweepOptions& options) noexcept {
  return options.b_dtype.value_or(options.input_dtype);
}

inline DType output_dtype_of(const SweepOptions& options) noexcept {
  return options.output_dtype.value_or(options.a_quantization            ? DType::kF32
                                       : is_integer(options.input_dtype) ? DType::kI32
                                                                         : options.input_dtype);
}

/// Of two floats, the one whose range both factors must keep to.
inline DType range_dtype_of(const SweepOptions& options) noexcept {
  const DType a = options.input_dtype;
  const DType b = b_dtype_of(options);
  return is_float(a) && is_float(b) && format_of(b).max_finite < format_of(a).max_finite ? b : a;
}

/// About as large as a product of normal data, so that neither hides the other.
inline double bias_size(DType output, std::int64_t depth) noexcept {
  return std::sqrt(static_cast<double>(depth + 1)) * (is_integer(output) ? 3600 : 1);
}

/// What memory holds before the kernel runs.
struct Poison {
  /// NaN in every float type. For integers, -1 would be too likely a value.
  static constexpr std::byte of(DType dtype) noexcept {
    if (!is_float(dtype)) return std::byte{0x5a};
    return format_of(dtype).is_fnuz ? std::byte{0x80} : std::byte{0xff};
  }
  /// A small finite number, so that it shows a stray NaN, or a stray addition.
  static constexpr std::byte kMarker{0x11};

  std::byte output;
  /// Otherwise zeros lie there.
  bool surrounds_inputs;
};

/// One number for an index without one of its axes. It stays the same when extents shrink.
inline std::int64_t line_of(const Shape& index, int along) noexcept {
  // Beyond any extent.
  constexpr std::uint64_t kStep = 1 << 20;
  std::uint64_t line = 0;
  for (int axis = 0; axis < index.rank(); ++axis) {
    if (axis != along) line = line * kStep + static_cast<std::uint64_t>(index[axis]);
  }
  return static_cast<std::int64_t>(line);
}

/// The last `rank` axes of the tensor, broadcast to `shape`.
inline MutableView broadcast(const MutableView& tensor, const Shape& shape, int rank) noexcept {
  MutableView result = tensor;
  result.shape = result.strides = {};
  for (int axis = shape.rank() - rank; axis < shape.rank(); ++axis) {
    result.shape.push_back(shape[axis]);
    result.strides.push_back(tensor.shape[axis] == shape[axis] ? tensor.strides[axis] : 0);
  }
  return result;
}

/// The two sides of a case, as `verify` takes them.
struct CaseOperands {
  Operation operation;
  std::variant<TensorView, QuantizedView> output;
};

/// Owns the tensors of one case.
class CaseMemory {
 public:
  struct Storage {
    SweepLayout layout = SweepLayout::kRowMajor;
    /// The order of the axes if the layout is column-major, the outermost first.
    Shape column_order = {};
  };

  explicit CaseMemory(Poison poison) noexcept : poison_(poison) {}

  MutableView add_input(DType dtype, const Shape& shape, const Storage& storage,
                        const std::function<double(const Shape& index)>& value) {
    const GuardedTensor& tensor =
        inputs_.emplace_back(dtype, shape, order_of(shape, storage), storage.layout,
                             poison_.surrounds_inputs ? Poison::of(dtype) : std::byte{0});
    for_each_address(tensor.view(), [&](const Shape& index, std::byte* address) {
      encode(dtype, value(index), address);
    });
    return tensor.view();
  }

  MutableView add_output(DType dtype, const Shape& shape, const Storage& storage) {
    output_.emplace(dtype, shape, order_of(shape, storage), storage.layout, Poison::kMarker);
    output_->fill_elements(poison_.output);
    return output_->view();
  }

  [[nodiscard]] const GuardedTensor& output() const noexcept { return *output_; }

  [[nodiscard]] std::vector<std::vector<std::byte>> input_bytes() const {
    std::vector<std::vector<std::byte>> all;
    for (const GuardedTensor& tensor : inputs_) all.push_back(tensor.bytes());
    return all;
  }

 private:
  static Shape order_of(const Shape& shape, const Storage& storage) noexcept {
    if (is_column_major(storage.layout)) return storage.column_order;
    Shape order;
    for (int axis = 0; axis < shape.rank(); ++axis) order.push_back(axis);
    return order;
  }

  Poison poison_;
  std::list<GuardedTensor> inputs_;
  std::optional<GuardedTensor> output_;
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
