#pragma once

// Replays mistakes in the addresses: a transposed operand, a wrong stride and a misread bias.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <limits>
#include <optional>
#include <span>
#include <string_view>
#include <utility>

#include "matcheck/core/config.h"
#include "matcheck/verify/detail/diagnose/replay.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// In elements.
struct Strides {
  static Strides of(const Matrix& x) noexcept {
    return {x.row_stride_bytes / size_bytes(x.dtype), x.column_stride_bytes / size_bytes(x.dtype)};
  }
  [[nodiscard]] Matrix applied_to(Matrix x) const noexcept {
    x.row_stride_bytes = row * size_bytes(x.dtype);
    x.column_stride_bytes = column * size_bytes(x.dtype);
    return x;
  }
  friend bool operator==(const Strides&, const Strides&) noexcept = default;

  std::int64_t row;
  std::int64_t column;
};

/// The strides that a kernel might take for a matrix's, the likeliest first.
class StrideGuesses {
 public:
  static constexpr std::size_t kMost = 48;

  /// It leaves out those for which `is_possible` is false.
  template <class IsPossible>
  StrideGuesses(const Matrix& x, const Geometry& geometry, const IsPossible& is_possible) noexcept {
    const Strides own = Strides::of(x);
    const auto add = [&](Strides guess) {
      if (guess != own && is_possible(guess) && std::find(begin(), end(), guess) == end())
        guesses_[count_++] = guess;
    };
    add({x.columns, 1});
    add({1, x.rows});
    add({own.column, own.row});
    const bool is_by_rows =
        x.columns == 1 || (x.rows > 1 && std::abs(own.row) > std::abs(own.column));
    const std::int64_t leading = is_by_rows ? own.row : own.column;
    const std::int64_t length = is_by_rows ? x.columns : x.rows;
    const auto add_leading = [&](std::int64_t stride) {
      if (stride < 0 && leading >= 0) return;
      add(is_by_rows ? Strides{stride, own.column} : Strides{own.row, stride});
    };
    for (const std::int64_t stride : {length, geometry.m, geometry.n, geometry.k, std::int64_t{0},
                                      leading / 2, leading / 4, 2 * leading, 4 * leading})
      add_leading(stride);
    for (std::int64_t step = 1; step <= 128; step *= 2) {
      add_leading(round_up(length, step));
      add_leading(length / step * step);
      add_leading(leading + step);
      add_leading(leading - step);
    }
    add(is_by_rows ? Strides{own.row, 1} : Strides{1, own.column});
  }

  [[nodiscard]] const Strides* begin() const noexcept { return guesses_.data(); }
  [[nodiscard]] const Strides* end() const noexcept { return begin() + count_; }

 private:
  std::array<Strides, kMost> guesses_ = {};
  std::size_t count_ = 0;
};

/// The offsets from a tensor's lowest element to its highest. No replay reads outside them.
class Footprint {
 public:
  explicit Footprint(const Matrix& x) noexcept : lowest_(x.offset_bytes), highest_(lowest_) {
    extend(x.rows, x.row_stride_bytes);
    extend(x.columns, x.column_stride_bytes);
  }
  Footprint(const BatchedMatrix& x, const Shape& batch) noexcept : Footprint(x.first) {
    for (int axis = 0; axis < batch.rank(); ++axis)
      extend(batch[axis], x.batch_strides_bytes[axis]);
  }

  [[nodiscard]] bool holds(const Matrix& x) const noexcept {
    const Footprint part(x);
    return lowest_ <= part.lowest_ && part.highest_ <= highest_;
  }
  [[nodiscard]] std::int64_t span_bytes() const noexcept { return highest_ - lowest_; }
  /// Most wrong strides lead outside for every sample, so this makes no view of the line.
  [[nodiscard]] bool holds_line(const Matrix& x, std::int64_t line, bool is_row) const noexcept {
    const std::int64_t first =
        x.offset_bytes + line * (is_row ? x.row_stride_bytes : x.column_stride_bytes);
    const std::int64_t last = first + (is_row ? (x.columns - 1) * x.column_stride_bytes
                                              : (x.rows - 1) * x.row_stride_bytes);
    return lowest_ <= std::min(first, last) && std::max(first, last) <= highest_;
  }

 private:
  void extend(std::int64_t extent, std::int64_t stride) noexcept {
    (stride < 0 ? lowest_ : highest_) += (extent - 1) * stride;
  }

  std::int64_t lowest_;
  std::int64_t highest_;
};

/// A square matrix transposed, or a contiguous one read in the other order.
inline std::optional<Matrix> in_other_order(const Matrix& x) noexcept {
  if (x.rows == x.columns) return x.transposed();
  const Strides row_major = {x.columns, 1};
  const Strides column_major = {1, x.rows};
  if (Strides::of(x) == row_major) return column_major.applied_to(x);
  if (Strides::of(x) == column_major) return row_major.applied_to(x);
  return std::nullopt;
}

/// Replays mistakes in reading one of the factors.
class MisreadFactor {
 public:
  MisreadFactor(const Replay& replay, bool is_a) noexcept
      : replay_(replay),
        is_a_(is_a),
        factor_(is_a ? replay.problem.a : replay.problem.b),
        footprint_(factor_, replay.problem.geometry.batch) {}

  [[nodiscard]] Explanation find() const noexcept {
    const std::string_view side = is_a_ ? "left" : "right";
    const Matrix& first = factor_.first;
    if (replay_.problem.geometry.k == 0) return {};
    const std::optional<Matrix> turned = in_other_order(first);
    if (turned && fits(1, [&](const Matrix& x) { return in_other_order(x).value_or(x); })) {
      return {is_a_ ? Cause::kTransposedA : Cause::kTransposedB, "a transposed operand: the {} one",
              side};
    }
    constexpr double kTried = StrideGuesses::kMost;
    if (replay_.problem.batch_count() > 1 && fits(kTried, [&](const Matrix&) { return first; })) {
      return {Cause::kWrongStride, "a wrong stride: every batch read the {} operand of the first",
              side};
    }
    if (!first.is_in_memory()) return {};
    const Strides own = Strides::of(first);
    const auto is_untried = [&](Strides guess) {
      return is_possible(guess, own) && !(turned && guess == Strides::of(*turned));
    };
    for (const Strides& guess : StrideGuesses(first, replay_.problem.geometry, is_untried)) {
      if (!fits(kTried, [&](const Matrix& x) { return guess.applied_to(x); })) continue;
      return {Cause::kWrongStride,
              "a wrong stride: the {} operand, as {}, has strides ({}, {}) and was read "
              "with ({}, {})",
              side,
              std::string_view(is_a_ ? "[m, k]" : "[k, n]"),
              own.row,
              own.column,
              guess.row,
              guess.column};
    }
    return {};
  }

 private:
  /// Of the factor: the sample's row of A, or its column of B.
  [[nodiscard]] std::int64_t line_of(const SampledElement& sample) const noexcept {
    return is_a_ ? sample.row : sample.column;
  }

  /// A line must fit in the tensor. The first one has no other place, so if it gave a wrong element
  /// the stride along K is to blame.
  [[nodiscard]] bool is_possible(Strides guess, Strides own) const noexcept {
    const std::int64_t along = is_a_ ? guess.column : guess.row;
    if (along == (is_a_ ? own.column : own.row))
      return !replay_.first_far_off || line_of(*replay_.first_far_off) > 0;
    return std::abs(along) * item_bytes_ <= longest_step_bytes_;
  }

  /// Whether the samples come about if the factor is `misread(own)`. One of several guesses must
  /// hold throughout.
  template <class Misread>
  [[nodiscard]] bool fits(double tried, const Misread& misread) const noexcept {
    const Problem& problem = replay_.problem;
    const auto value_of = [&](const SampledElement& sample) -> std::optional<double> {
      Matrix a = problem.a.at(sample.batch, problem.geometry.batch);
      Matrix b = problem.b.at(sample.batch, problem.geometry.batch);
      Matrix& factor = is_a_ ? a : b;
      factor = misread(factor);
      if (!footprint_.holds_line(factor, line_of(sample), is_a_)) return std::nullopt;
      const double product = replay_.precision.product.scalars.alpha *
                             replay_.factors(a, b, sample.row, sample.column).sum();
      // The gaps in a tensor may hold anything, and a NaN from them tells nothing.
      if (!is_finite(product) && !is_finite(sample.got)) return std::nullopt;
      return product + sample.bias;
    };
    constexpr Replay::Cost kCost = Replay::Cost::kWholeSum;
    return tried > 1 ? replay_.is_reproduced_throughout_by(value_of, tried, kCost)
                     : replay_.is_reproduced_by(value_of, tried, kCost);
  }

  const Replay& replay_;
  bool is_a_;
  const BatchedMatrix& factor_;
  Footprint footprint_;
  std::int64_t item_bytes_ = size_bytes(factor_.first.dtype);
  std::int64_t longest_step_bytes_ = replay_.problem.geometry.k > 1
                                         ? footprint_.span_bytes() /
                                               (replay_.problem.geometry.k - 1)
                                         : std::numeric_limits<std::int64_t>::max();
};

inline Explanation find_misread_a(const Replay& replay) noexcept {
  return MisreadFactor(replay, /*is_a=*/true).find();
}
inline Explanation find_misread_b(const Replay& replay) noexcept {
  return MisreadFactor(replay, /*is_a=*/false).find();
}

/// An address then holds the element that the wrong strides send there, if any. Strides that
/// overlap are left out, since the order of the writes would matter.
inline Explanation find_misplaced_output(const Replay& replay) noexcept {
  const Geometry& geometry = replay.problem.geometry;
  if (!replay.problem.c.first.is_in_memory()) return {};
  const Strides own = Strides::of(replay.problem.c.first);
  if (own.row < 0 || own.column < 0) return {};
  const auto goes_by_rows = [&](Strides x) { return x.column == 1 && x.row >= geometry.n; };
  // The first row has no other place if only the stride between rows is wrong.
  const bool has_wrong_first_row = replay.first_far_off && replay.first_far_off->row == 0;
  const auto is_possible = [&](Strides x) {
    return goes_by_rows(x) ? !has_wrong_first_row || own.column != 1
                           : x.row == 1 && x.column >= geometry.m;
  };
  for (const Strides& guess : StrideGuesses(replay.problem.c.first, geometry, is_possible)) {
    const bool is_by_rows = goes_by_rows(guess);
    const auto stored = [&](const SampledElement& sample) -> std::optional<double> {
      const std::int64_t offset = sample.row * own.row + sample.column * own.column;
      const std::int64_t row = is_by_rows ? offset / guess.row : offset % guess.column;
      const std::int64_t column = is_by_rows ? offset % guess.row : offset / guess.column;
      if (row >= geometry.m || column >= geometry.n) return std::nullopt;
      return replay.right_value(sample.batch, row, column).total();
    };
    if (!replay.is_reproduced_throughout_by(stored, StrideGuesses::kMost)) continue;
    return {Cause::kWrongStride,
            "a wrong stride: the output has strides ({}, {}) and was written with "
            "({}, {})",
            own.row,
            own.column,
            guess.row,
            guess.column};
  }
  return {};
}

inline Explanation find_misread_bias(const Replay& replay) noexcept {
  const Problem& problem = replay.problem;
  if (!problem.bias) return {};
  const Footprint footprint(*problem.bias, problem.geometry.batch);
  // `element(bias, row, column)` is the part of the bias that an element was given.
  const auto fits = [&](const auto& element) {
    return replay.is_reproduced_by(
        [&](const SampledElement& sample) -> std::optional<double> {
          const Matrix read = element(problem.bias->at(sample.batch, problem.geometry.batch),
                                      sample.row, sample.column);
          if (!footprint.holds(read)) return std::nullopt;
          return sample.product() + replay.precision.product.scalars.beta * replay.read(read, 0, 0);
        },
        2 * StrideGuesses::kMost);
  };
  const auto at = [](const Matrix& x, std::int64_t row, std::int64_t column) {
    return x.take_rows(row, 1).take_columns(column, 1);
  };
  const auto fits_strides = [&](Strides strides) {
    return fits([&](const Matrix& x, std::int64_t row, std::int64_t column) {
      return at(strides.applied_to(x), row, column);
    });
  };
  const Matrix& first = problem.bias->first;
  const Strides own = Strides::of(first);
  const std::array<std::pair<Strides, std::string_view>, 4> plain = {{
      {{0, 0}, "its first element was added everywhere"},
      {{0, own.column}, "its first row was added to every row"},
      {{own.row, 0}, "its first column was added to every column"},
      {{own.column, own.row}, "its rows were taken for columns"},
  }};
  for (const auto& [strides, text] : plain) {
    if (fits_strides(strides)) return {Cause::kMisreadBias, "a misread bias: {}", text};
  }
  if (fits([&](const Matrix&, std::int64_t i, std::int64_t j) { return at(first, i, j); }))
    return {Cause::kMisreadBias, "a misread bias: every batch got that of the first"};
  for (std::int64_t tile = 2; tile < problem.geometry.n; tile *= 2) {
    if (fits([&](const Matrix& x, std::int64_t i, std::int64_t j) { return at(x, i, j % tile); })) {
      return {Cause::kMisreadBias, "a misread bias: every tile got that of the first {} columns",
              tile};
    }
  }
  for (const std::int64_t shift : {1, -1}) {
    if (fits([&](const Matrix& x, std::int64_t i, std::int64_t j) { return at(x, i, j + shift); }))
      return {Cause::kMisreadBias, "a misread bias: column j got that of j{:+}", shift};
  }
  for (const Strides& guess :
       StrideGuesses(first, problem.geometry, [](Strides) { return true; })) {
    if (!fits_strides(guess)) continue;
    return {Cause::kMisreadBias,
            "a misread bias: it has strides ({}, {}) and was read with ({}, {})",
            own.row,
            own.column,
            guess.row,
            guess.column};
  }
  return {};
}

}  // namespace matcheck::detail::inline MATCHECK_MODE
