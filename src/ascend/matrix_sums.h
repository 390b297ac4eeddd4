#pragma once

// The matrix recipe. It reads a 16-bit tensor twice: one aclnnMm gives the sums of all groups in
// f32, and one aclnnLinalgVectorNorm the plain norms.
//
// The rules want norms with a weight on each column, which no operator gives without a copy. So the
// product also sums the weighted elements, with random signs, into a few buckets. The squares of
// those sums add up to the squared norm on average. That estimate only ever lowers what the plain
// norm suggests.

#include "ascend/sums.h"

namespace matcheck::detail::cann {

/// Each takes one product.
Projection project_on_matrix_unit(const Array& x, const ColumnCoefficients& coefficients,
                                  int groups);
Application apply_on_matrix_unit(const Array& a, const Table& table);

}  // namespace matcheck::detail::cann
