#pragma once

// What the screen needs of each row, and the choice between its two recipes. Tensors come as
// [products, rows, columns], and results have the axes of rules.h.

#include "ascend/matrix_unit.h"
#include "ascend/rules.h"

namespace matcheck::detail::cann {

/// Of each group, with the coefficients.
struct Projection {
  Real sums;
  Real norms;
  /// Where `norms` are estimates, no element of the row is larger than this. Otherwise it is 0.
  Real largest_element;
};

/// The ApplyJob of rows of A.
struct Application {
  Real sums;
  Real term_norm;
  Real row_norm;
};

/// Of each pair of a row and a line: the sum of their terms, of |terms|, and the terms' L2 norm.
struct DotProducts {
  Real sums;
  Real sizes;
  Real norms;
};

/// A B's checksums as [products, groups, k], and for each k the largest norm of any group.
struct Table {
  Real sums;
  Real norms;
};

/// One coefficient for each column, as [products, 1, columns].
struct ColumnCoefficients {
  Real values;
  bool may_be_damped = true;
};

class Sums {
 public:
  Sums(Program& program, MatrixUnit unit) noexcept : program_(program), unit_(unit) {}

  Projection project(const Array& x, const ColumnCoefficients& coefficients, int groups);
  Application apply(const Array& a, const Table& table);
  /// Always on the vector unit: a matrix unit would repeat its own fault in an element.
  DotProducts dot(const Array& rows, const Array& lines);
  Real row_norms(const Array& x);

 private:
  [[nodiscard]] bool uses_matrix_unit(const Array& x) const noexcept;
  [[nodiscard]] bool has_norm_operator() const noexcept {
    return unit_.takes_bf16 || unit_.takes_f16;
  }
  Real norm_along(const Array& x, int axis);

  Program& program_;
  MatrixUnit unit_;
};

}  // namespace matcheck::detail::cann
