#include "ascend/chosen_rows.h"

#include <cstddef>

namespace matcheck::detail::cann {
namespace {

rules::Rotation as_constants(const Rotation& rotation) {
  return {rotation.extent, rotation.count, rotation.step};
}

bool takes_all(const Rotation& rotation) { return rotation.count == rotation.extent; }

}  // namespace

Array array_of(Program& program, const Matrix& x, std::int64_t products,
               std::int64_t stride_bytes) {
  const std::int64_t item_bytes = size_bytes(x.dtype);
  return program.external(Address::of(x), x.dtype, {products, x.rows, x.columns},
                          {stride_bytes / item_bytes, x.row_stride_bytes / item_bytes,
                           x.column_stride_bytes / item_bytes});
}

ChosenRows::ChosenRows(Program& program, const ScreenJob& job) : program_(program), job_(job) {
  const RowChoice& choice = job.choice;
  // The choice repeats after this many turns, which keeps a seed within CANN's signed integers.
  const auto period = static_cast<std::uint64_t>(choice.rows.extent *
                                                 ceil_div(choice.rows.extent, choice.rows.count) *
                                                 choice.products.extent);
  choice_ = {as_constants(choice.rows), as_constants(choice.products), choice.turn % period};
  if (!job.rotates) return;
  Address calls = Address::of(job.tests[0].entry);
  calls.offset_bytes += std::int64_t{offsetof(LedgerCounts, calls)};
  choice_.turn = choice_.turn + Integer(program.external(calls, DType::kI64, {1}));
}

Integer ChosenRows::count_to(std::int64_t count) const {
  return Integer(program_.count_to(DType::kI64, count));
}

Integer ChosenRows::position(const Integer& product, const Integer& row) const {
  return rules::chosen_product(choice_, job_.part.first_product + product) * choice_.rows.extent +
         rules::chosen_row(choice_, job_.part.first_row + row);
}

/// A batch whose matrices are not evenly spaced is copied.
Array ChosenRows::all_of(const BatchedMatrix& x) const {
  const Shape& batch = job_.problem.geometry.batch;
  const std::int64_t item_bytes = size_bytes(x.first.dtype);
  Shape shape;
  Shape strides;
  for (int axis = 0; axis < batch.rank(); ++axis) {
    if (batch[axis] == 1) continue;
    const std::int64_t stride = x.batch_strides_bytes[axis] / item_bytes;
    const int last = shape.rank() - 1;
    if (last >= 0 && strides[last] == stride * batch[axis]) {
      shape[last] *= batch[axis];
      strides[last] = stride;
    } else {
      shape.push_back(batch[axis]);
      strides.push_back(stride);
    }
  }
  const std::int64_t products = element_count(shape);
  if (shape.rank() <= 1 || x.first.rows * x.first.columns == 0)
    return array_of(program_, x.first, strides[0] == 0 ? 1 : products, strides[0] * item_bytes);
  shape.push_back(x.first.rows);
  shape.push_back(x.first.columns);
  strides.push_back(x.first.row_stride_bytes / item_bytes);
  strides.push_back(x.first.column_stride_bytes / item_bytes);
  return program_.reshaped(program_.external(Address::of(x.first), x.first.dtype, shape, strides),
                           {products, x.first.rows, x.first.columns});
}

Array ChosenRows::products_of(const Array& all) const {
  const ScreenJob::Part& part = job_.part;
  if (all.shape[0] == 1 || takes_all(job_.choice.products))
    return cut(all, 0, part.first_product, part.products);
  return program_.select(
      all, 0, rules::chosen_product(choice_, part.first_product + count_to(part.products)));
}

Array ChosenRows::matrices_of(const BatchedMatrix& x) const { return products_of(all_of(x)); }

Array ChosenRows::rows_of(const BatchedMatrix& x) const {
  const ScreenJob::Part& part = job_.part;
  BatchedMatrix distinct = x;
  if (x.first.row_stride_bytes == 0) distinct.first.rows = 1;
  const Array matrices = matrices_of(distinct);
  if (matrices.shape[1] == 1 || takes_all(job_.choice.rows))
    return cut(matrices, 1, part.first_row, part.rows);
  return program_.select(matrices, 1,
                         rules::chosen_row(choice_, part.first_row + count_to(part.rows)));
}

}  // namespace matcheck::detail::cann
