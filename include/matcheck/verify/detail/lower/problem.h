#pragma once

// Every operation lowered to one form: C = alpha * A * B + beta * bias, over strided batches.

#include <cstdint>
#include <optional>
#include <utility>

#include "matcheck/args/detail/call.h"
#include "matcheck/args/detail/overlap.h"
#include "matcheck/backend/detail/matrix.h"
#include "matcheck/backend/detail/patches.h"
#include "matcheck/core/detail/quantized_layout.h"

namespace matcheck::detail {

struct Epilogue;

/// The rows that are recomputed together, and so share one read of B.
inline constexpr std::int64_t kRecomputedRows = 32;

/// How an output's axes split into batch axes, rows and columns. A 1-D operand drops an axis.
struct Geometry {
  Shape batch = {};
  std::int64_t m = 1;
  std::int64_t n = 1;
  std::int64_t k = 0;
  bool has_row_axis = true;
  bool has_column_axis = true;

  /// The last batch axis with more than one product, or -1.
  [[nodiscard]] constexpr int inner_batch_axis() const noexcept {
    int axis = batch.rank() - 1;
    while (axis >= 0 && batch[axis] == 1) --axis;
    return axis;
  }
};

inline bool has_offsets(const Matrix& x) noexcept {
  if (x.source == Source::kPatches) return x.patches().x.margin > 0;
  return x.is_quantized() && x.dtype != DType::kI32 && has_offsets(x.quantized());
}

/// One product of a batch, or some rows and columns of one.
struct Block {
  Matrix a;
  Matrix b;
  Matrix c;
  std::optional<Matrix> bias;
  /// Where c's elements come in the output's row-major order.
  std::int64_t first_position;
  std::int64_t row_step;
  std::int64_t column_step = 1;
  /// For a copy of quantised columns: each one's largest offset.
  const double* b_offsets = nullptr;
  const Epilogue* epilogue = nullptr;

  [[nodiscard]] constexpr std::int64_t position(std::int64_t row,
                                                std::int64_t column) const noexcept {
    return first_position + row * row_step + column * column_step;
  }

  /// The same elements, as those of b^T * a^T.
  [[nodiscard]] constexpr Block transposed() const noexcept {
    Block turned = *this;
    turned.a = b.transposed();
    turned.b = a.transposed();
    turned.c = c.transposed();
    if (bias) turned.bias = bias->transposed();
    std::swap(turned.row_step, turned.column_step);
    return turned;
  }

  [[nodiscard]] constexpr Block take_rows(std::int64_t first, std::int64_t count,
                                          std::int64_t step = 1) const noexcept {
    Block part = *this;
    part.a = a.take_rows(first, count, step);
    part.c = c.take_rows(first, count, step);
    if (bias) part.bias = bias->take_rows(first, count, step);
    part.first_position = position(first, 0);
    part.row_step *= step;
    return part;
  }

  [[nodiscard]] constexpr Block take_columns(std::int64_t first, std::int64_t count,
                                             std::int64_t step = 1) const noexcept {
    Block part = *this;
    part.b = b.take_columns(first, count, step);
    part.c = c.take_columns(first, count, step);
    if (bias) part.bias = bias->take_columns(first, count, step);
    part.first_position = position(0, first);
    part.column_step *= step;
    return part;
  }
};

struct Problem {
  Geometry geometry = {};
  BatchedMatrix a = {};
  BatchedMatrix b = {};
  BatchedMatrix c = {};
  /// Absent when beta is 0.
  std::optional<BatchedMatrix> bias = std::nullopt;
  /// Null unless the result is scaled or activated.
  const Epilogue* epilogue = nullptr;

  [[nodiscard]] constexpr std::int64_t batch_count() const noexcept {
    return element_count(geometry.batch);
  }

  [[nodiscard]] constexpr bool is_quantized() const noexcept {
    return a.first.is_quantized() || b.first.is_quantized() || c.first.is_quantized();
  }

  [[nodiscard]] constexpr bool is_gathered() const noexcept {
    // Where a complex product has no terms, its output or its bias may still need gathering.
    return std::max({a.first.source, b.first.source, c.first.source,
                     bias ? bias->first.source : Source::kMemory}) >= Source::kPatches;
  }

  /// Whether rows have so few columns and terms, as a depthwise convolution's, that recomputing
  /// them down the columns is quicker than a screen. That takes the time of about 128 terms for a
  /// row, and judging an element that of 24.
  [[nodiscard]] constexpr bool is_thin() const noexcept {
    return a.first.source == Source::kPatches && geometry.n * (geometry.k + 24) <= 128;
  }

  [[nodiscard]] constexpr Block block(std::int64_t position) const noexcept {
    const Shape& batch = geometry.batch;
    return {.a = a.at(position, batch),
            .b = b.at(position, batch),
            .c = c.at(position, batch),
            .bias = bias ? std::optional(bias->at(position, batch)) : std::nullopt,
            .first_position = position * geometry.m * geometry.n,
            .row_step = geometry.n,
            .epilogue = epilogue};
  }

  /// How many products in a row use the same B.
  [[nodiscard]] constexpr std::int64_t products_per_b() const noexcept {
    std::int64_t count = 1;
    for (int axis = geometry.batch.rank() - 1; axis >= 0; --axis) {
      if (b.batch_strides_bytes[axis] != 0) break;
      count *= geometry.batch[axis];
    }
    return count;
  }
};

/// Views a tensor as `rows` x `columns` matrices. Its axes, aligned at the end, are the batch axes
/// and then those of the two that it has. Axes that it lacks, or of extent 1, broadcast.
constexpr BatchedMatrix as_matrices(const TensorView& tensor, int batch_rank, std::int64_t rows,
                                    bool has_rows, std::int64_t columns,
                                    bool has_columns) noexcept {
  const int rank = batch_rank + (has_rows ? 1 : 0) + (has_columns ? 1 : 0);
  // The strides and offset of an empty tensor are never validated, so they must not be used.
  const std::int64_t item_bytes = is_empty(tensor.shape) ? 0 : size_bytes(tensor.dtype);
  const auto stride_bytes = [&](int axis) {
    return broadcast_stride(tensor, axis, rank) * item_bytes;
  };
  BatchedMatrix matrices = {{tensor.data, item_bytes == 0 ? 0 : tensor.offset_bytes, tensor.dtype,
                             rows, columns, has_rows ? stride_bytes(batch_rank) : 0,
                             has_columns ? stride_bytes(rank - 1) : 0}};
  for (int axis = 0; axis < batch_rank; ++axis) {
    matrices.batch_strides_bytes.push_back(stride_bytes(axis));
  }
  return matrices;
}

/// Views the output, or a bias that broadcasts to it.
constexpr BatchedMatrix as_output(const TensorView& tensor, const Geometry& geometry) noexcept {
  return as_matrices(tensor, geometry.batch.rank(), geometry.m, geometry.has_row_axis, geometry.n,
                     geometry.has_column_axis);
}

/// Views weights as [k, n], whichever way the operation stores them.
constexpr BatchedMatrix as_weights(const TensorView& tensor, const Geometry& geometry,
                                   bool is_linear) noexcept {
  const int batch_rank = geometry.batch.rank();
  if (!is_linear) {
    return as_matrices(tensor, batch_rank, geometry.k, true, geometry.n, geometry.has_column_axis);
  }
  BatchedMatrix weights =
      as_matrices(tensor, batch_rank, geometry.n, geometry.has_column_axis, geometry.k, true);
  weights.first = weights.first.transposed();
  return weights;
}

/// Lowers a valid call, leaving `c` unset.
inline Problem lower_inputs(const Call& call, const Shape& output) noexcept {
  const Shape& a = call.a.tensor.shape;
  Problem problem;
  Geometry& geometry = problem.geometry;
  geometry.has_row_axis = a.rank() > 1;
  geometry.has_column_axis = call.b.tensor.shape.rank() > 1;
  geometry.k = a[a.rank() - 1];
  int batch_rank = output.rank();
  if (geometry.has_column_axis) geometry.n = output[--batch_rank];
  if (geometry.has_row_axis) geometry.m = output[--batch_rank];
  for (int axis = 0; axis < batch_rank; ++axis) geometry.batch.push_back(output[axis]);

  problem.a =
      as_matrices(call.a.tensor, batch_rank, geometry.m, geometry.has_row_axis, geometry.k, true);
  problem.b = as_weights(call.b.tensor, geometry, call.is_linear());
  problem.a.first.bind(call.quantized_a());
  problem.b.first.bind(call.quantized_b());
  if (call.reads_bias()) problem.bias = as_output(call.bias->tensor, geometry);
  if (call.scalars.alpha == 0) {
    // As in BLAS, the factors then do not matter, even if they hold NaN.
    geometry.k = problem.a.first.columns = problem.b.first.rows = 0;
  }
  return problem;
}

/// Turns inner batch axes that share B into more rows, as for `linear` on [batch, tokens, k].
/// Positions in the output do not change.
inline void fold_batches_into_rows(Problem& problem) noexcept {
  Geometry& geometry = problem.geometry;
  const auto for_each_tall = [&](const auto& body) {
    body(problem.a);
    body(problem.c);
    if (problem.bias) body(*problem.bias);
  };
  for (int axis = geometry.batch.rank() - 1; axis >= 0; --axis) {
    if (geometry.batch[axis] == 1) continue;
    bool is_even = problem.b.batch_strides_bytes[axis] == 0;
    for_each_tall([&](const BatchedMatrix& x) {
      is_even = is_even && (geometry.m == 1 ||
                            x.batch_strides_bytes[axis] == geometry.m * x.first.row_stride_bytes);
    });
    if (!is_even) return;
    for_each_tall([&](BatchedMatrix& x) {
      if (geometry.m == 1) x.first.row_stride_bytes = x.batch_strides_bytes[axis];
      x.first.rows *= geometry.batch[axis];
    });
    geometry.m *= std::exchange(geometry.batch[axis], 1);
  }
}

}  // namespace matcheck::detail
