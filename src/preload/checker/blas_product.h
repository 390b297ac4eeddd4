#pragma once

// A BLAS call as `c = alpha * a * b + beta * c`.

#include <algorithm>
#include <complex>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string_view>
#include <utility>

#include "matcheck/args/operation.h"
#include "preload/interface.h"

namespace matcheck::preload {

struct BlasMatrix {
  [[nodiscard]] BlasMatrix transposed() const noexcept {
    return {data, dtype, columns, rows, column_stride, row_stride, is_conjugate};
  }
  [[nodiscard]] TensorView tensor() const noexcept {
    return view(data, dtype, {rows, columns}, {row_stride, column_stride});
  }
  [[nodiscard]] Operand operand() const noexcept {
    return is_conjugate ? conjugated(tensor()) : Operand(tensor());
  }
  [[nodiscard]] const std::byte* at(std::int64_t row, std::int64_t column) const noexcept {
    return static_cast<const std::byte*>(data) +
           (row * row_stride + column * column_stride) * size_bytes(dtype);
  }

  const void* data = nullptr;
  DType dtype = DType::kF32;
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::int64_t row_stride = 0;
  std::int64_t column_stride = 0;
  bool is_conjugate = false;
};

inline std::complex<double> read_number(const void* address, DType dtype) noexcept {
  std::complex<float> narrow;
  std::complex<double> wide;
  const bool is_wide = dtype == DType::kF64 || dtype == DType::kComplex128;
  std::memcpy(is_wide ? static_cast<void*>(&wide) : &narrow, address,
              static_cast<std::size_t>(size_bytes(dtype)));
  return is_wide ? wide : std::complex<double>(narrow);
}

struct BlasProduct {
  /// Nothing for a call that the BLAS refuses, or that has nothing to compute. Its pointers are
  /// then not followed.
  static std::optional<BlasProduct> of(const BlasCall& call) noexcept {
    const DType dtype = call.type == 's'   ? DType::kF32
                        : call.type == 'd' ? DType::kF64
                        : call.type == 'c' ? DType::kComplex64
                                           : DType::kComplex128;
    bool is_valid = (call.layout == 'R' || call.layout == 'C') && call.m > 0 && call.n > 0;
    BlasProduct product;
    // The extents are those after the transposition.
    const auto matrix = [&](const void* data, char letter, std::int64_t rows, std::int64_t columns,
                            std::int64_t lead) {
      is_valid = is_valid && is_one_of(letter, "NnTtCcRr") && rows >= 0 && columns >= 0;
      product.has_extension = product.has_extension || is_one_of(letter, "Rr");
      const bool is_by_rows = (call.layout == 'R') != is_one_of(letter, "TtCc");
      is_valid = is_valid && lead >= std::max<std::int64_t>(is_by_rows ? columns : rows, 1);
      return BlasMatrix{data,
                        dtype,
                        rows,
                        columns,
                        is_by_rows ? lead : 1,
                        is_by_rows ? 1 : lead,
                        is_one_of(letter, "Cc")};
    };
    const auto row = [&](const void* data, std::int64_t length, std::int64_t step) {
      is_valid = is_valid && step != 0;
      BlasMatrix vector = {data, dtype, 1, length, length * std::abs(step), step};
      if (is_valid && step < 0) vector.data = vector.at(0, 1 - length);
      return vector;
    };
    if (call.is_gemv) {
      const auto [m, k] =
          is_one_of(call.trans_a, "TtCc") ? std::pair(call.n, call.m) : std::pair(call.m, call.n);
      product.b = matrix(call.a, call.trans_a, m, k, call.lda).transposed();
      product.a = row(call.b, k, call.ldb);
      product.c = row(call.c, m, call.ldc);
    } else {
      product.a = matrix(call.a, call.trans_a, call.m, call.k, call.lda);
      product.b = matrix(call.b, call.trans_b, call.k, call.n, call.ldb);
      product.c = matrix(call.c, 'N', call.m, call.n, call.ldc);
    }
    if (!is_valid) return std::nullopt;
    product.alpha = read_number(call.alpha, dtype);
    product.beta = read_number(call.beta, dtype);
    if (product.alpha == 0.0) product.a.columns = product.b.rows = 0;
    return product;
  }

  [[nodiscard]] double multiply_adds() const noexcept {
    return static_cast<double>(c.rows * c.columns) * static_cast<double>(a.columns);
  }

  BlasMatrix a;
  BlasMatrix b;
  BlasMatrix c;
  std::complex<double> alpha;
  std::complex<double> beta;
  /// It conjugates without transposing, which only some libraries do.
  bool has_extension = false;

 private:
  static bool is_one_of(char letter, std::string_view letters) noexcept {
    return letters.find(letter) != std::string_view::npos;
  }
};

}  // namespace matcheck::preload
