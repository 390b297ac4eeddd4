#pragma once

// The rows and products that a ScreenJob takes, as arrays.

#include "ascend/rules.h"
#include "matcheck/verify/detail/screen/screen_job.h"

namespace matcheck::detail::cann {

/// [products, rows, columns], for matrices that lie `stride_bytes` apart.
Array array_of(Program& program, const Matrix& x, std::int64_t products = 1,
               std::int64_t stride_bytes = 0);

class ChosenRows {
 public:
  ChosenRows(Program& program, const ScreenJob& job);

  /// [products, rows, columns]. Products or rows that are all the same memory come only once.
  [[nodiscard]] Array rows_of(const BatchedMatrix& x) const;
  /// The same with all of the rows, as for B.
  [[nodiscard]] Array matrices_of(const BatchedMatrix& x) const;

  /// Where a row of the job's part lies, counted through all products.
  [[nodiscard]] Integer position(const Integer& product, const Integer& row) const;

 private:
  [[nodiscard]] Array all_of(const BatchedMatrix& x) const;
  [[nodiscard]] Array products_of(const Array& all) const;
  [[nodiscard]] Integer count_to(std::int64_t count) const;

  Program& program_;
  const ScreenJob& job_;
  rules::RowChoice choice_;
};

}  // namespace matcheck::detail::cann
