#include "ascend/recipes.h"

#include <algorithm>

#include "matcheck/backend/detail/last_place.h"
#include "matcheck/backend/detail/tolerance_band.h"

namespace matcheck::detail::cann {
namespace {

/// Each temporary holds 16 MiB, or one row. The size is fixed, because an operator's order of
/// summation may depend on its shape, and prepared weights are compared bit for bit.
constexpr std::int64_t kBlockElements = std::int64_t{1} << 22;

TensorView view_of(const Matrix& x) {
  const std::int64_t item_bytes = size_bytes(x.dtype);
  // A single row or column gets a contiguous tensor's stride, which spares it a copy.
  return view(Address::of(x).pointer(), x.dtype, {x.rows, x.columns},
              {x.rows == 1 ? x.columns : x.row_stride_bytes / item_bytes,
               x.columns == 1 ? 1 : x.column_stride_bytes / item_bytes});
}

TensorView line_of(const Matrix& lines, std::int64_t line) {
  return view(Address::of(lines.take_rows(line, 1)).pointer(), lines.dtype, {lines.columns});
}

TensorView column_of(TensorView x, std::int64_t column) {
  x.offset_bytes += column * x.strides[1] * size_bytes(x.dtype);
  x.shape = {x.shape[0]};
  x.strides = {x.strides[0]};
  return x;
}

/// `size` bytes, which an operator can write at any address.
TensorView bytes_at(Address address, std::int64_t size) {
  return view(address.pointer(), DType::kU8, {size});
}

TensorView reshaped(const TensorView& x, const Shape& shape) {
  return view(x.data, x.dtype, shape);
}

}  // namespace

/// Some rows of a computation, their lines, and temporaries of their shape.
struct Recipes::Block {
  [[nodiscard]] Matrix rows_of(const Matrix& x) const { return x.take_rows(first, lines.columns); }
  [[nodiscard]] TensorView line(std::int64_t index) const { return line_of(lines, index); }

  std::int64_t first;
  Matrix lines;
  std::array<TensorView, 4> spare;
};

template <class Body>
void Recipes::for_each_block(const Matrix& x, const Matrix& lines, int temporaries,
                             const Body& body) {
  if (x.columns == 0) {
    for (std::int64_t line = 0; line < lines.rows; ++line) zero(line_of(lines, line));
    return;
  }
  const std::int64_t step = std::clamp<std::int64_t>(kBlockElements / x.columns, 1, x.rows);
  Block block = {};
  std::generate_n(block.spare.begin(), temporaries, [&] {
    return ops_.temporary(DType::kF32, {step, x.columns});
  });
  for (; block.first < x.rows && ops_.status().ok(); block.first += step) {
    block.lines = lines.take_columns(block.first, std::min(step, x.rows - block.first));
    for (TensorView& spare : block.spare) spare.shape[0] = block.lines.columns;
    body(block);
  }
}

void Recipes::zero(const TensorView& line) {
  ops_.cast(view(zero_.data, DType::kF32, line.shape, {0}), line);
}

void Recipes::overflow(const Matrix& lines) {
  ops_.multiply(huge_, huge_, line_of(lines, 0));
  ops_.cast(ops_.cast(huge_, ops_.temporary(DType::kF16, {1})), line_of(lines, 1));
}

/// Sums each group of columns of the contiguous `x` into a line. CANN copies a strided view before
/// it reads it, so one sum takes all groups, as [rows, rounds, groups].
void Recipes::sum_groups(const TensorView& x, const TensorView& spare, const Matrix& lines) {
  const std::int64_t rows = x.shape[0];
  const std::int64_t columns = x.shape[1];
  const std::int64_t groups = lines.rows;
  const std::int64_t rounds = columns / groups;
  const TensorView sums = reshaped(spare, {rows, groups});
  if (rounds > 0) {
    ops_.sum(view(x.data, x.dtype, {rows, rounds, groups}, {columns, groups, 1}), 1, sums);
  }
  for (std::int64_t g = 0; g < groups; ++g) {
    const TensorView line = line_of(lines, g);
    const std::int64_t left_over = rounds * groups + g;
    if (rounds > 0 && left_over < columns) {
      ops_.subtract(column_of(sums, g), column_of(x, left_over), -1, line);
    } else if (g < columns) {
      ops_.cast(column_of(rounds > 0 ? sums : x, g), line);
    } else {
      zero(line);
    }
  }
}

/// Contiguous f32, so that later operators need not copy it again.
TensorView Recipes::widened(const Matrix& x, const TensorView& out) {
  const TensorView tensor = view_of(x);
  return tensor.dtype == DType::kF32 && tensor.strides == out.strides ? tensor
                                                                      : ops_.cast(tensor, out);
}

void Recipes::project(const Matrix& x, const Matrix& coefficients, int groups,
                      const Matrix& lines) {
  const ProjectLines layout(groups);
  for_each_block(x, lines, 3, [&](const Block& block) {
    const TensorView values = widened(block.rows_of(x), block.spare[0]);
    const TensorView weighted = ops_.multiply(values, view_of(coefficients), block.spare[1]);
    sum_groups(weighted, block.spare[2], block.lines.take_rows(0, groups));
    const TensorView squares = ops_.multiply(weighted, weighted, block.spare[2]);
    sum_groups(squares, block.spare[1], block.lines.take_rows(layout.squares, groups));
    const TensorView sizes =
        ops_.multiply(ops_.abs(values, block.spare[1]), size_scale_, block.spare[2]);
    ops_.sum(sizes, 1, block.line(layout.sizes));
    for (std::int64_t band = 1; band < layout.bands; ++band) zero(block.line(layout.sizes + band));
  });
}

void Recipes::apply(const Matrix& a, const Matrix& table, const Matrix& lines) {
  const std::int64_t groups = table.rows - 1;
  const auto table_line = [&](std::int64_t line) { return view_of(table.take_rows(line, 1)); };
  for_each_block(a, lines, 3, [&](const Block& block) {
    const TensorView values = widened(block.rows_of(a), block.spare[0]);
    for (std::int64_t g = 0; g < groups; ++g) {
      ops_.sum(ops_.multiply(values, table_line(g), block.spare[1]), 1, block.line(g));
    }
    const TensorView squares = ops_.multiply(values, values, block.spare[1]);
    ops_.sum(squares, 1, block.line(groups + kRowSquares));
    ops_.sum(ops_.multiply(squares, table_line(groups), block.spare[2]), 1,
             block.line(groups + kTermSquares));
    const TensorView sizes =
        ops_.multiply(ops_.abs(values, block.spare[1]), size_scale_, block.spare[2]);
    ops_.sum(sizes, 1, block.line(groups + kRowSize));
  });
}

/// `errors` is in spare 2 and `expected` in spare 1, or outside; they end in spares 3 and 0.
void Recipes::remove_masks(const DifferenceRules& rules, const Block& block, TensorView& errors,
                           TensorView& expected) {
  const ToleranceBand<float> band(rules);
  TensorView flags = block.spare[3];
  flags.dtype = DType::kBool;
  ops_.cast(ops_.subtract(expected, one_, band.reference_mask, block.spare[0]), flags);
  const TensorView is_kept = ops_.cast(flags, block.spare[0]);
  const TensorView kept = ops_.multiply(expected, is_kept, block.spare[3]);
  const TensorView is_masked = ops_.subtract(one_, is_kept, 1, block.spare[1]);
  expected = ops_.cast(kept, block.spare[0]);
  errors = ops_.subtract(errors, is_masked, band.output_mask - band.reference_mask, block.spare[3]);
}

/// LastPlace::shrinkage. It takes as many passes as all else in a difference, so the first of
/// `step` parts of the rows stands for all.
void Recipes::sum_bias(const Matrix& output, TensorView sizes, std::array<TensorView, 3> free,
                       const Matrix& lines, std::int64_t step) {
  const std::int64_t rows = ceil_div(output.rows, step);
  if (rows < output.rows) {
    zero(line_of(lines, kBiasPlaces));
    zero(line_of(lines, kBiasCount));
  }
  sizes.shape[0] = rows;
  for (TensorView& spare : free) spare.shape[0] = rows;
  const Api& api = ops_.api();
  const auto map = [&](const auto& op, const TensorView& x, const TensorView& y,
                       const TensorView& out) {
    ops_.call(op, x, y, out);
    return out;
  };
  const auto times = [&](double factor, const TensorView& x, const TensorView& out) {
    return ops_.subtract(zero_, x, -static_cast<float>(factor), out);
  };
  const auto number = [&](double value) {
    return times(value, one_, ops_.temporary(DType::kF32, {1}));
  };
  const auto as = [](DType dtype, TensorView x) {
    x.dtype = dtype;
    return x;
  };

  const LastPlace<float> place(output.dtype);
  const TensorView lowest = number(place.lowest);
  const TensorView got = ops_.abs(widened(output.take_rows(0, rows), free[0]), free[1]);
  const TensorView error = ops_.subtract(sizes, got, 1, free[2]);
  map(api.aclnnMaximum, map(api.aclnnMinimum, sizes, got, free[0]), lowest, free[1]);
  map(api.aclnnBitwiseAndTensor, as(DType::kI32, free[1]), exponent_bits_,
      as(DType::kI32, free[0]));
  TensorView places = times(place.per_power, map(api.aclnnDiv, error, free[0], free[1]), free[0]);
  places = map(api.aclnnMinimum, places, number(kMostBiasPlaces), free[1]);
  places = map(api.aclnnMaximum, places, number(-kMostBiasPlaces), free[0]);
  const TensorView counts =
      ops_.cast(map(api.aclnnGeTensor, sizes, lowest, as(DType::kBool, free[1])), free[2]);

  const TensorView sums = ops_.temporary(DType::kF32, {rows});
  const auto store = [&](const TensorView& x, DifferenceLine line) {
    ops_.sum(x, 1, sums);
    times(static_cast<double>(output.rows) / static_cast<double>(rows), sums,
          line_of(lines.take_columns(0, rows), line));
  };
  store(counts, kBiasCount);
  store(ops_.multiply(places, counts, free[1]), kBiasPlaces);
}

void Recipes::difference(const Matrix& output, const Matrix& reference,
                         const DifferenceRules& rules, const Matrix& lines) {
  const ToleranceBand<float> band(rules);
  for_each_block(output, lines, 4, [&](const Block& block) {
    TensorView expected = widened(block.rows_of(reference), block.spare[1]);
    TensorView errors =
        ops_.subtract(widened(block.rows_of(output), block.spare[0]), expected, 1, block.spare[2]);
    std::array free = {block.spare[0], block.spare[3], block.spare[1], block.spare[2]};
    if (rules.has_mask) {
      remove_masks(rules, block, errors, expected);
      free = {block.spare[1], block.spare[2], block.spare[0], block.spare[3]};
    }
    // The last two become free once these have read them.
    const TensorView sizes = ops_.abs(expected, free[0]);
    errors = ops_.abs(errors, free[1]);
    ops_.max(sizes, 1, block.line(kPeak));
    ops_.sum(ops_.multiply(sizes, sizes, free[2]), 1, block.line(kReferenceSquares));
    ops_.sum(ops_.multiply(errors, errors, free[2]), 1, block.line(kErrorSquares));
    ops_.max(errors, 1, block.line(kLargestError));
    zero(block.line(kNonFinite));

    TensorView flags = free[3];
    flags.dtype = DType::kBool;
    if (band.has_tolerance) {
      // x + |x| is zero unless x is positive. Any such element leaves the row to the host.
      const TensorView excess =
          ops_.subtract(ops_.subtract(errors, sizes, band.rtol, free[2]), one_, band.atol, free[3]);
      errors = ops_.subtract(excess, ops_.abs(excess, free[1]), -1, free[2]);
      zero(block.line(kSurelyOutside));
      zero(block.line(kLargestOutside));
    }
    ops_.sum(ops_.cast(errors, flags), 1, block.line(kMaybeOutside));
    sum_bias(block.rows_of(output), sizes, {free[1], free[2], free[3]}, block.lines,
             rules.bias_step);
  });
}

void Recipes::magnitudes(const Matrix& x, const Matrix& lines) {
  for_each_block(x, lines, 2, [&](const Block& block) {
    const TensorView sizes = ops_.abs(widened(block.rows_of(x), block.spare[0]), block.spare[1]);
    ops_.sum(sizes, 1, block.line(kMagnitudeSum));
    ops_.max(sizes, 1, block.line(kMagnitudeMax));
  });
}

void Recipes::gather(const Matrix& x, Address to) {
  ops_.cast(view_of(x), view(to.pointer(), x.dtype, {x.rows, x.columns}));
}

void Recipes::store(const Matrix& number, const Matrix& result) {
  const TensorView converted = ops_.cast(line_of(number, 0), ops_.temporary(result.dtype, {1}));
  const std::int64_t size = size_bytes(result.dtype);
  ops_.cast(bytes_at({converted.data, 0}, size), bytes_at(Address::of(result), size));
}

}  // namespace matcheck::detail::cann
