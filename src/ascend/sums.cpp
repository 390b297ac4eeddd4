#include "ascend/sums.h"

#include "ascend/matrix_sums.h"

namespace matcheck::detail::cann {
namespace {

/// Each temporary of the vector recipe holds 16 MiB, or one row.
constexpr std::int64_t kTemporaryElements = std::int64_t{1} << 22;
/// Laying out the checksums for the matrix unit moves about as many bytes as the vector recipe does
/// for this many rows.
constexpr std::int64_t kFewestMatrixRows = 16;
/// The matrix recipe takes a batch one product at a time, at some 40 operators each. That smaller
/// products do not repay them is a guess.
constexpr std::int64_t kFewestBatchedElements = std::int64_t{1} << 18;
/// Each group adds 35 lines to the product's small factor, which stays far below a usual K.
constexpr int kMostMatrixGroups = 16;

/// A part of a result.
struct Block {
  /// For a tensor whose middle axis is the result's `axis`.
  template <class View>
  [[nodiscard]] View of(const View& x, int axis) const {
    return cut(products_of(x), 1, first[axis], count[axis]);
  }
  template <class View>
  [[nodiscard]] View products_of(const View& x) const {
    return cut(x, kProductAxis, first[kProductAxis], count[kProductAxis]);
  }

  Shape first;
  Shape count;
};

/// The largest block for which each result's `elements` fit a temporary.
Shape block_for(const Shape& whole, std::int64_t elements) {
  Shape most = whole;
  // The longer side is cut, because the other is read again for each block.
  const int shorter = whole[kGroupAxis] < whole[kRowAxis] ? kGroupAxis : kRowAxis;
  for (const int axis : {shorter, kGroupAxis + kRowAxis - shorter, kProductAxis}) {
    most[axis] = std::clamp<std::int64_t>(kTemporaryElements / elements, 1, whole[axis]);
    elements *= most[axis];
  }
  return most;
}

Shape one_product_of(const Shape& whole) { return {1, whole[kGroupAxis], whole[kRowAxis]}; }

/// Joins the structs of reals that `body(block)` gives. Where `whole` has one group, each of them
/// has as many as it likes.
template <class Body>
auto in_blocks(Program& program, const Shape& whole, const Shape& most, const Body& body) {
  Block block = {{0, 0, 0}, most};
  if (most == whole) return body(block);
  using Results = decltype(body(block));
  auto all = fields_of(Results());
  while (block.first[0] < whole[0]) {
    for (int axis = 0; axis < 3; ++axis)
      block.count[axis] = std::min(most[axis], whole[axis] - block.first[axis]);
    for (auto joined = all.begin(); const Real& part : fields_of(body(block))) {
      Real& result = *joined++;
      if (part.is(0)) continue;
      const std::int64_t groups = std::max(whole[kGroupAxis], part.shape[kGroupAxis]);
      if (result.is_constant())
        result = Real(program.temporary(DType::kF32, {whole[0], groups, whole[2]}));
      Array place = result;
      for (int axis = 0; axis < 3; ++axis)
        place = cut(place, axis, block.first[axis], part.shape[axis]);
      program.write(place, part);
    }
    for (int axis = 2; (block.first[axis] += most[axis]) >= whole[axis] && axis > 0; --axis)
      block.first[axis] = 0;
  }
  return std::bit_cast<Results>(all);
}

/// Adds columns of zeros up to a multiple of `groups`.
Real padded(const Real& x, int groups) {
  const std::int64_t columns = x.shape[2];
  if (columns % groups == 0) return x;
  Program& program = *x.program;
  const Array all =
      program.temporary(DType::kF32, {x.shape[0], x.shape[1], round_up(columns, groups)});
  program.write(cut(all, 2, 0, columns), x);
  program.write(cut(all, 2, columns, all.shape[2] - columns), Real(0).in(program));
  return Real(all);
}

}  // namespace

bool Sums::uses_matrix_unit(const Array& x) const noexcept {
  // CANN may turn a product of depth 1 into a multiplication that rounds to 16 bits.
  return unit_.takes(x.dtype) && x.shape[1] >= kFewestMatrixRows && x.shape[2] > 1 &&
         (x.shape[0] == 1 || x.shape[1] * x.shape[2] >= kFewestBatchedElements);
}

Real Sums::norm_along(const Array& x, int axis) {
  if (has_norm_operator()) return Real(program_.reduce(Program::Reduction::kNorm, x, axis));
  const Real values = widened(x);
  return sqrt(sum_along(values * values, axis));
}

Real Sums::row_norms(const Array& x) {
  if (x.shape[2] == 0) return 0;
  const Shape whole = {x.shape[0], 1, x.shape[1]};
  const Shape most = has_norm_operator() ? whole : block_for(whole, x.shape[2]);
  return in_blocks(program_, whole, most, [&](const Block& block) {
    return swapped(norm_along(block.of(x, kRowAxis), 2), 1, 2);
  });
}

Projection Sums::project(const Array& x, const ColumnCoefficients& coefficients, int groups) {
  const Shape whole = {std::max(x.shape[0], coefficients.values.shape[0]), 1, x.shape[1]};
  if (uses_matrix_unit(x) && groups <= kMostMatrixGroups) {
    return in_blocks(program_, whole, one_product_of(whole), [&](const Block& block) {
      return project_on_matrix_unit(
          block.products_of(x),
          {block.products_of(coefficients.values), coefficients.may_be_damped}, groups);
    });
  }
  return in_blocks(program_, whole, block_for(whole, x.shape[2] + groups), [&](const Block& block) {
    const Real weighted = widened(block.of(x, kRowAxis)) * block.products_of(coefficients.values);
    const Real rounds = split(padded(weighted, groups), 2, groups);
    const auto by_group = [](const Real& y) { return widened(swapped(without_axis(y, 2), 1, 2)); };
    return Projection{by_group(sum_along(rounds, 2)), by_group(norm_along(rounds, 2)), 0};
  });
}

Application Sums::apply(const Array& a, const Table& table) {
  if (a.shape[2] == 0) return {};
  if (!uses_matrix_unit(a) || table.sums.shape[kGroupAxis] > kMostMatrixGroups)
    return {dot(a, table.sums).sums, dot(a, table.norms).norms, row_norms(a)};
  const Shape whole = {std::max(a.shape[0], table.sums.shape[0]), 1, a.shape[1]};
  return in_blocks(program_, whole, one_product_of(whole), [&](const Block& block) {
    return apply_on_matrix_unit(block.products_of(a),
                                {block.products_of(table.sums), block.products_of(table.norms)});
  });
}

DotProducts Sums::dot(const Array& rows, const Array& lines) {
  if (rows.shape[2] == 0) return {};
  const Shape whole = {std::max(rows.shape[0], lines.shape[0]), lines.shape[1], rows.shape[1]};
  return in_blocks(program_, whole, block_for(whole, rows.shape[2]), [&](const Block& block) {
    const Real terms = split(widened(block.of(rows, kRowAxis)), 0, 1) *
                       split(widened(block.of(lines, kGroupAxis)), 1, 1);
    const Real sizes = has_norm_operator()
                           ? Real(program_.reduce(Program::Reduction::kSumOfSizes, terms, 3))
                           : sum_along(fabs(terms), 3);
    return DotProducts{without_axis(sum_along(terms, 3), 3), without_axis(sizes, 3),
                       without_axis(norm_along(terms, 3), 3)};
  });
}

}  // namespace matcheck::detail::cann
