#pragma once

#include <cstddef>
#include <cstdint>

#include "matcheck/core/detail/memory.h"
#include "matcheck/core/dtype.h"
#include "matcheck/core/quantized_view.h"
#include "matcheck/core/shape.h"

namespace matcheck::detail {

struct Patches;

/// Where the elements of a Matrix come from. All but those in memory are made on the host, a tile
/// at a time.
enum class Source : std::uint8_t {
  kMemory,
  /// `base` is a QuantizedState, and the addresses are those of its as_decoded(). With the dtype
  /// i32, its values are integers.
  kQuantized,
  /// `base` is a Patches.
  kPatches,
  /// `base` is a ComplexParts.
  kComplex,
};

/// What a Matrix that is not in memory shows.
enum class Aspect : std::uint8_t {
  kValues,
  /// The size of what a kernel may add to a value and take away again: its zero point and offset,
  /// or the inputs around a patch.
  kOffsets,
  /// The smallest distance between two values.
  kSteps,
  /// 1 for the highest value that a code can have, -1 for the lowest, and otherwise 0.
  kSaturation,
};

/// A strided matrix in a backend's memory. Slicing moves only the offset, so `base` may be a
/// buffer handle.
struct Matrix {
  const void* base = nullptr;
  std::int64_t offset_bytes = 0;
  DType dtype = DType::kF32;
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::int64_t row_stride_bytes = 0;
  std::int64_t column_stride_bytes = 0;
  /// Marks our own host memory among a device's tensors.
  bool is_on_host = false;
  Source source = Source::kMemory;
  Aspect aspect = Aspect::kValues;

  /// Vector kernels may read a line up to a multiple of this many elements.
  static constexpr std::int64_t kLinePadding = 16;

  /// The layout of what we keep on a device: contiguous rows, each padded. The base is unset.
  static constexpr Matrix lines(DType dtype, std::int64_t count, std::int64_t length) noexcept {
    const std::int64_t item_bytes = size_bytes(dtype);
    return {nullptr,   0, dtype, count, length, round_up(length, kLinePadding) * item_bytes,
            item_bytes};
  }

  /// The same without padding.
  static constexpr Matrix dense(DType dtype, std::int64_t count, std::int64_t length) noexcept {
    return {nullptr, 0, dtype, count, length, length * size_bytes(dtype), size_bytes(dtype)};
  }

  [[nodiscard]] constexpr Matrix transposed() const noexcept {
    return {base,       offset_bytes, dtype, columns, rows, column_stride_bytes, row_stride_bytes,
            is_on_host, source,       aspect};
  }

  [[nodiscard]] constexpr bool is_in_memory() const noexcept { return source == Source::kMemory; }
  [[nodiscard]] constexpr bool is_quantized() const noexcept {
    return source == Source::kQuantized;
  }
  [[nodiscard]] const QuantizedState& quantized() const noexcept {
    return *static_cast<const QuantizedState*>(base);
  }
  /// Makes this matrix, a part of `state.as_decoded()`, read the state. Null leaves it plain.
  constexpr void bind(const QuantizedState* state) noexcept {
    if (state == nullptr) return;
    base = state;
    source = Source::kQuantized;
  }
  [[nodiscard]] const Patches& patches() const noexcept {
    return *static_cast<const Patches*>(base);
  }
  /// Makes this matrix, a part of a dense one of all the patches, gather them.
  constexpr void bind(const Patches& all) noexcept {
    base = &all;
    source = Source::kPatches;
  }
  [[nodiscard]] constexpr Matrix showing(Aspect other) const noexcept {
    Matrix matrix = *this;
    matrix.aspect = other;
    return matrix;
  }

  [[nodiscard]] constexpr Matrix take_rows(std::int64_t first, std::int64_t count,
                                           std::int64_t step = 1) const noexcept {
    Matrix part = *this;
    part.offset_bytes += first * row_stride_bytes;
    part.rows = count;
    part.row_stride_bytes *= step;
    return part;
  }

  [[nodiscard]] constexpr Matrix take_columns(std::int64_t first, std::int64_t count,
                                              std::int64_t step = 1) const noexcept {
    return transposed().take_rows(first, count, step).transposed();
  }

  /// One row, cut into rows of `width` elements. What does not fill a row is left out.
  [[nodiscard]] constexpr Matrix fold_row(std::int64_t row, std::int64_t width) const noexcept {
    Matrix part = take_rows(row, columns / width);
    part.columns = width;
    part.row_stride_bytes = width * column_stride_bytes;
    return part;
  }

  [[nodiscard]] constexpr bool has_contiguous_rows() const noexcept {
    return column_stride_bytes == size_bytes(dtype);
  }
  [[nodiscard]] constexpr bool has_contiguous_columns() const noexcept {
    return row_stride_bytes == size_bytes(dtype);
  }

  /// For host memory only.
  [[nodiscard]] const std::byte* at(std::int64_t row, std::int64_t column) const noexcept {
    return static_cast<const std::byte*>(base) +
           (offset_bytes + row * row_stride_bytes + column * column_stride_bytes);
  }
};

struct BatchedMatrix {
  Matrix first = {};
  Shape batch_strides_bytes = {};

  /// The matrix at a row-major position in the batch.
  [[nodiscard]] constexpr Matrix at(std::int64_t position, const Shape& batch) const noexcept {
    Matrix matrix = first;
    for (int axis = batch.rank() - 1; position != 0; --axis) {
      matrix.offset_bytes += position % batch[axis] * batch_strides_bytes[axis];
      position /= batch[axis];
    }
    return matrix;
  }
};

}  // namespace matcheck::detail
