#pragma once

// A product whose alpha or beta is not real, as operations whose scalars are.

#include <complex>
#include <cstdint>
#include <vector>

#include "preload/checker/blas_product.h"

namespace matcheck::preload {

/// `Number` is the product's element type. Each operation lasts until the next is asked for.
template <class Number>
class ComplexScalars {
 public:
  /// `before` is what `c` held; it is not read if beta is 0.
  ComplexScalars(const BlasProduct& product, const BlasMatrix& before)
      : product_(product), before_(before) {}

  /// With the scalars multiplied in. That hides terms which cancel, and whose rounding a correct
  /// kernel has, so its failures do not count.
  Operation whole() {
    const BlasProduct& p = product_;
    left_.resize(static_cast<std::size_t>(m() * k()));
    right_.resize(static_cast<std::size_t>(m() * p.c.columns));
    for (std::int64_t i = 0; i < m(); ++i) {
      for (std::int64_t l = 0; l < k(); ++l) place(left_, i * k() + l) = times(p.alpha, p.a, i, l);
      for (std::int64_t j = 0; j < p.c.columns; ++j)
        place(right_, i * p.c.columns + j) = times(p.beta, before_, i, j);
    }
    has_parts_ = false;
    return addmm(dense(right_, m(), p.c.columns), dense(left_, m(), k()), p.b.operand());
  }

  /// One column with all the kernel's terms: [re(alpha) a, i im(alpha) a, c] times [b; b; beta].
  Operation column(std::int64_t j) {
    const BlasProduct& p = product_;
    const std::int64_t depth = 2 * k() + 1;
    left_.resize(static_cast<std::size_t>(m() * depth));
    right_.resize(static_cast<std::size_t>(depth));
    for (std::int64_t i = 0; i < m(); ++i) {
      for (std::int64_t l = 0; l < k() && !has_parts_; ++l) {
        place(left_, i * depth + l) = times(p.alpha.real(), p.a, i, l);
        place(left_, i * depth + k() + l) = times({0, p.alpha.imag()}, p.a, i, l);
      }
      place(left_, i * depth + 2 * k()) = times(p.beta == 0.0 ? 0.0 : 1.0, before_, i, j);
    }
    has_parts_ = true;
    for (std::int64_t l = 0; l < k(); ++l)
      place(right_, l) = place(right_, k() + l) = times(1.0, p.b, l, j);
    right_.back() = Number(p.beta);
    return mm(dense(left_, m(), depth), dense(right_, depth, 1));
  }

 private:
  [[nodiscard]] std::int64_t m() const noexcept { return product_.c.rows; }
  [[nodiscard]] std::int64_t k() const noexcept { return product_.a.columns; }

  static Number& place(std::vector<Number>& numbers, std::int64_t index) noexcept {
    return numbers[static_cast<std::size_t>(index)];
  }
  static Number times(std::complex<double> factor, const BlasMatrix& x, std::int64_t row,
                      std::int64_t column) noexcept {
    if (factor == 0.0) return 0;
    const std::complex<double> value = read_number(x.at(row, column), x.dtype);
    return Number(factor * (x.is_conjugate ? std::conj(value) : value));
  }
  [[nodiscard]] TensorView dense(const std::vector<Number>& numbers, std::int64_t rows,
                                 std::int64_t columns) const noexcept {
    return view(numbers.data(), product_.c.dtype, {rows, columns});
  }

  const BlasProduct& product_;
  const BlasMatrix& before_;
  std::vector<Number> left_;
  std::vector<Number> right_;
  bool has_parts_ = false;
};

}  // namespace matcheck::preload
