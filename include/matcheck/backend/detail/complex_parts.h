#pragma once

// Complex matrices as real ones, so that a complex product is a real one of twice the k and n:
//
//     [re(a) im(a)] * [ re(b) im(b)] = [re(a * b) im(a * b)]
//                     [-im(b) re(b)]

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "matcheck/backend/detail/matrix.h"
#include "matcheck/core/detail/prefetch.h"

namespace matcheck::detail {

struct ComplexParts {
  /// The real matrix. Unless it is a view of `numbers`, it refers to this object.
  [[nodiscard]] constexpr Matrix as_real() const noexcept {
    const DType dtype = part_dtype(numbers.dtype);
    Matrix parts = Matrix::dense(dtype, (is_b ? 2 : 1) * numbers.rows, 2 * numbers.columns);
    if (parts.rows * parts.columns == 0 ||
        (!is_b && !is_conjugate && (numbers.has_contiguous_rows() || numbers.columns == 1))) {
      parts.base = numbers.base;
      parts.offset_bytes = numbers.offset_bytes;
      parts.row_stride_bytes = numbers.row_stride_bytes;
      parts.is_on_host = numbers.is_on_host;
      return parts;
    }
    if (!is_b && numbers.row_stride_bytes == 0) parts.row_stride_bytes = 0;
    parts.base = this;
    parts.source = Source::kComplex;
    parts.is_on_host = true;
    return parts;
  }

  /// On the host, unless `as_real` is a view of them.
  Matrix numbers;
  bool is_conjugate = false;
  /// Each number becomes four.
  bool is_b = false;
};

/// Copies the numbers in kBytes, and flips `sign` in each imaginary part.
template <class Bits, bool kSwaps, std::size_t kBytes>
void copy_vector(const std::byte* numbers, Bits sign, std::byte* parts) noexcept {
  using Vector [[gnu::vector_size(kBytes)]] = Bits;
  Vector x;
  std::memcpy(&x, numbers, kBytes);
  if constexpr (kBytes == 4 * sizeof(Bits)) {
    x ^= Vector{0, sign, 0, sign};
    if (kSwaps) x = Vector{x[1], x[0], x[3], x[2]};
  } else {
    x ^= Vector{0, sign};
    if (kSwaps) x = Vector{x[1], x[0]};
  }
  std::memcpy(parts, &x, kBytes);
}

/// The same for `count` numbers that lie `step` bytes apart.
template <class Bits, bool kSwaps>
void copy_numbers(const std::byte* numbers, std::int64_t step, std::int64_t count, Bits sign,
                  std::byte* parts) noexcept {
  constexpr std::int64_t kNumberBytes = 2 * sizeof(Bits);
  // Adjacent numbers go a cache line at a time, and ask for one that is 2 KiB ahead.
  constexpr std::int64_t kLine = 64 / kNumberBytes;
  std::int64_t index = 0;
  for (; step == kNumberBytes && index + kLine <= count; index += kLine) {
    const std::int64_t first = index * kNumberBytes;
    prefetch_ahead(numbers + first, 2048);
#pragma GCC unroll 4
    for (std::int64_t done = 0; done < 64; done += 16)
      copy_vector<Bits, kSwaps, 16>(numbers + first + done, sign, parts + first + done);
  }
  for (; index < count; ++index)
    copy_vector<Bits, kSwaps, kNumberBytes>(numbers + index * step, sign,
                                            parts + index * kNumberBytes);
}

/// Copies a part of an `as_real()` into `values`. `Bits` is as wide as its elements.
template <class Bits>
Matrix gather_parts(const Matrix& x, std::byte* values) noexcept {
  constexpr std::int64_t kItemBytes = sizeof(Bits);
  constexpr Bits kSign = Bits{1} << (8 * kItemBytes - 1);
  const auto& parts = *static_cast<const ComplexParts*>(x.base);
  const std::int64_t width = 2 * parts.numbers.columns;
  const std::int64_t step = x.column_stride_bytes / kItemBytes;
  const std::int64_t row_step = step / width;
  const std::int64_t column_step = step % width;
  std::byte* next = values;
  for (std::int64_t line = 0; line < x.rows; ++line) {
    const std::int64_t first = (x.offset_bytes + line * x.row_stride_bytes) / kItemBytes;
    std::int64_t row = first / width;
    std::int64_t column = first % width;
    std::int64_t done = 0;
    if (step == 1 && column % 2 == 0) {
      // Whole numbers of one row, which all get the same swap and the same sign.
      const bool is_lower = parts.is_b && (row & 1) != 0;
      const Bits sign = is_lower != parts.is_conjugate ? kSign : 0;
      const std::byte* number = parts.numbers.at(parts.is_b ? row >> 1 : row, column >> 1);
      (is_lower ? copy_numbers<Bits, true>
                : copy_numbers<Bits, false>)(number, parts.numbers.column_stride_bytes,
                                             x.columns / 2, sign, next);
      done = x.columns / 2 * 2;
      next += done * kItemBytes;
      column += done;
    }
    for (; done < x.columns; ++done, row += row_step, column += column_step) {
      const bool is_lower = parts.is_b && (row & 1) != 0;
      const bool is_imaginary = ((column & 1) != 0) != is_lower;
      Bits bits = 0;
      std::memcpy(&bits,
                  parts.numbers.at(parts.is_b ? row >> 1 : row, column >> 1) +
                      (is_imaginary ? kItemBytes : 0),
                  kItemBytes);
      if (is_imaginary && is_lower != parts.is_conjugate) bits ^= kSign;
      std::memcpy(next, &bits, kItemBytes);
      next += kItemBytes;
    }
  }
  Matrix tile = Matrix::dense(x.dtype, x.rows, x.columns);
  tile.base = values;
  return tile;
}

inline Matrix gather_parts(const Matrix& x, std::byte* values) noexcept {
  return x.dtype == DType::kF64 ? gather_parts<std::uint64_t>(x, values)
                                : gather_parts<std::uint32_t>(x, values);
}

}  // namespace matcheck::detail
