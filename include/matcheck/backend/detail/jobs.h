#pragma once

// The work that a backend does. Each job turns tensors into a few numbers per row; what the numbers
// mean is decided above the backends. Results go to host arrays, in row-major order.

#include <cstddef>
#include <cstdint>
#include <span>

#include "matcheck/backend/detail/matrix.h"
#include "matcheck/core/detail/memory.h"

namespace matcheck::detail {

/// The narrowest type that a backend may sum elements of `dtype` in. Integer sums must be exact.
constexpr DType narrowest_sum_dtype(DType dtype) noexcept {
  return dtype == DType::kF64 || is_integer(dtype) ? DType::kF64 : DType::kF32;
}

/// Devices differ in what they can do with a tensor.
enum class JobKind : std::uint8_t { kProduct, kDifference, kMagnitudes };

/// Stands for a norm that could not be found.
inline constexpr double kUnmeasured = -1;

/// Coefficients are followed by zeros up to a multiple of this, so kernels can load whole vectors.
inline constexpr std::int64_t kCoefficientPadding = Matrix::kLinePadding;
/// No coefficient is smaller, so a kernel can fold a scale factor into it without underflow.
inline constexpr double kSmallestCoefficient = 0x1p-40;
inline constexpr double kLargestCoefficient = 1.28;

template <class T>
T* advanced_by_bytes(T* pointer, std::int64_t bytes) noexcept {
  if (pointer == nullptr) return nullptr;
  return reinterpret_cast<T*>(const_cast<char*>(reinterpret_cast<const char*>(pointer)) + bytes);
}

/// Repeats a job on several matrices of one shape. Each one's rows of results follow the last's.
struct Batch {
  std::int64_t count = 1;
  std::int64_t matrix_stride_bytes = 0;
  /// How far the job's coefficients, table and column sums move on; 0 if all matrices share them.
  std::int64_t checksum_stride_bytes = 0;
};

/// What a projection of floats on the host also adds up down each column j: x[row, j]^2 in line 0
/// and, if there are factors, factors[r][row] * x[row, j] in line 1 + r. Nothing is scaled, so they
/// may leave the range of their type, which is the backend's `sum_dtype`.
struct ColumnSums {
  static constexpr int kFactorLines = 2;
  static constexpr int kLines = 1 + kFactorLines;

  /// kLines padded lines for each task, which the caller zeroes before and adds up afterwards.
  std::byte* lines = nullptr;
  std::int64_t line_bytes = 0;
  std::int64_t tasks = 1;
  /// Null, or kFactorLines padded lines.
  const float* factors = nullptr;
  std::int64_t factor_stride = 0;

  template <class T>
  [[nodiscard]] T* line(std::int64_t index) const noexcept {
    return reinterpret_cast<T*>(lines + index * line_bytes);
  }
};

/// For each row and each group g, over the columns j with j mod groups = g: the sum and the L2 norm
/// of coefficients[j] * x[row, j].
///
/// Norms, here and below, neither overflow nor underflow unless their value lies outside a double.
/// A norm is NaN if an element is NaN, and otherwise infinite if one is.
struct ProjectJob {
  Matrix x;
  const float* coefficients;
  /// A power of two.
  int groups;
  double* sums;
  double* norms;
  Batch batch = {};
  ColumnSums columns = {};

  [[nodiscard]] ProjectJob take_rows(std::int64_t first, std::int64_t count) const noexcept {
    ProjectJob part = *this;
    part.x = x.take_rows(first, count);
    part.sums += first * groups;
    part.norms += first * groups;
    if (columns.factors != nullptr) part.columns.factors += first;
    return part;
  }

  [[nodiscard]] ProjectJob take_matrix(std::int64_t index) const noexcept {
    const std::int64_t bytes = index * batch.checksum_stride_bytes;
    ProjectJob one = *this;
    one.batch = {};
    one.x.offset_bytes += index * batch.matrix_stride_bytes;
    one.sums += index * x.rows * groups;
    one.norms += index * x.rows * groups;
    one.coefficients = advanced_by_bytes(coefficients, bytes);
    one.columns.lines = advanced_by_bytes(columns.lines, bytes);
    one.columns.factors = advanced_by_bytes(columns.factors, bytes);
    return one;
  }
};

/// The projection of B, laid out so that a kernel reads it as one stream.
///
/// Groups come in bands of kBandGroups. A band is a run of blocks of kBlockDepth values of k; a
/// block holds a line of norms, which has the largest of any group for each k, and then one line
/// per group. Fewer groups make shorter blocks, from which a kernel may still read kBandGroups
/// lines. Padding is zero.
struct ChecksumTable {
  static constexpr int kBandGroups = 8;
  static constexpr std::int64_t kBlockDepth = 16;

  void* values;
  /// narrowest_sum_dtype of B.
  DType dtype;
  std::int64_t depth;
  int groups;

  [[nodiscard]] constexpr int bands() const noexcept {
    return static_cast<int>(ceil_div(groups, kBandGroups));
  }
  [[nodiscard]] constexpr int band_groups() const noexcept { return std::min(groups, kBandGroups); }
  [[nodiscard]] constexpr std::int64_t block_values() const noexcept {
    return (band_groups() + 1) * kBlockDepth;
  }
  [[nodiscard]] constexpr std::int64_t band_values() const noexcept {
    return ceil_div(depth, kBlockDepth) * block_values();
  }
  [[nodiscard]] constexpr std::int64_t bytes() const noexcept {
    const std::int64_t overread = (kBandGroups - band_groups()) * kBlockDepth;
    return (bands() * band_values() + overread) * size_bytes(dtype);
  }
  /// Within any band.
  [[nodiscard]] constexpr std::int64_t norm_position(std::int64_t k) const noexcept {
    return k / kBlockDepth * block_values() + k % kBlockDepth;
  }
  [[nodiscard]] constexpr std::int64_t sum_position(int group, std::int64_t k) const noexcept {
    return group / kBandGroups * band_values() + (1 + group % kBandGroups) * kBlockDepth +
           norm_position(k);
  }

  [[nodiscard]] double at(std::int64_t position) const noexcept {
    return dtype == DType::kF64 ? static_cast<const double*>(values)[position]
                                : static_cast<double>(static_cast<const float*>(values)[position]);
  }

  /// Writes the form that a device keeps, Matrix::lines(dtype, groups + 1, depth): a line for each
  /// group, then one of squared norms.
  void write_lines(std::byte* lines) const noexcept {
    return dtype == DType::kF64 ? write_lines_as<double>(lines) : write_lines_as<float>(lines);
  }

  template <class T>
  void write_lines_as(std::byte* bytes) const noexcept {
    const auto* const source = static_cast<const T*>(values);
    auto* const lines = reinterpret_cast<T*>(bytes);
    const std::int64_t stride = round_up(depth, Matrix::kLinePadding);
    for (std::int64_t k = 0; k < depth; ++k) {
      for (int g = 0; g < groups; ++g) lines[g * stride + k] = source[sum_position(g, k)];
      lines[groups * stride + k] = source[norm_position(k)] * source[norm_position(k)];
    }
  }
};

/// For each row of A: its dot product with each group's checksums, the L2 norm of its element-wise
/// product with the table's norms, and its own L2 norm.
struct ApplyJob {
  Matrix a;
  ChecksumTable table;
  double* sums;
  double* term_norms;
  double* row_norms;
  Batch batch = {};
  /// For host kernels only: if set, column k of A lies this many bytes from where `a` says. Where
  /// the rows of `a` are contiguous, the columns of each block of the table must share a shift.
  const std::int64_t* column_shifts = nullptr;
  /// Host memory that the next jobs read, which a kernel may bring into the cache as it works.
  std::span<const std::byte> upcoming = {};

  [[nodiscard]] std::int64_t shift_of(std::int64_t k) const noexcept {
    return column_shifts == nullptr ? 0 : column_shifts[k];
  }

  [[nodiscard]] ApplyJob take_rows(std::int64_t first, std::int64_t count) const noexcept {
    ApplyJob part = with_results_from(first);
    part.a = a.take_rows(first, count);
    return part;
  }

  [[nodiscard]] ApplyJob take_matrix(std::int64_t index) const noexcept {
    ApplyJob one = with_results_from(index * a.rows);
    one.batch = {};
    one.a.offset_bytes += index * batch.matrix_stride_bytes;
    one.table.values = advanced_by_bytes(table.values, index * batch.checksum_stride_bytes);
    return one;
  }

  [[nodiscard]] ApplyJob with_results_from(std::int64_t row) const noexcept {
    ApplyJob rest = *this;
    rest.sums += row * table.groups;
    rest.term_norms += row;
    rest.row_norms += row;
    return rest;
  }
};

/// Each element of a * b in double precision, with the sum of its |terms| and a low estimate of the
/// sum of its |partial sums|, in an order of the backend's choice.
struct RecomputeJob {
  /// Row-major [a_rows, b.rows], on the host.
  const double* a;
  std::int64_t a_rows;
  Matrix b;
  /// The three results have this many values per row.
  std::int64_t result_stride;
  double* sums;
  double* term_sums;
  double* partial_sums;
  /// Lets `term_sums` be the product of the factors' L2 norms, which halves the work.
  bool may_overstate_terms = false;
  /// Lets `term_sums` be |sums|, which tells only whether the terms are finite. Not for f64
  /// factors.
  bool may_skip_terms = false;

  /// The job for `part`, which stands for columns of b from `first` on.
  [[nodiscard]] RecomputeJob with_columns(const Matrix& part, std::int64_t first) const noexcept {
    return {a,
            a_rows,
            part,
            result_stride,
            sums + first,
            term_sums + first,
            partial_sums + first,
            may_overstate_terms,
            may_skip_terms};
  }
};

/// For each row of real elements: the sum and the largest of their absolute values. Where the sum
/// is NaN, the largest is unspecified.
struct MagnitudeJob {
  Matrix x;
  double* sums;
  double* maxima;
};

struct DifferenceRules {
  /// An element is outside if its error exceeds atol + rtol * |reference|.
  double rtol = 0;
  double atol = 0;
  /// A reference that equals its mask has size 0, and the error is 0 if the output equals its own.
  bool has_mask = false;
  double output_mask = 0;
  double reference_mask = 0;
  /// A power of two that all elements and `atol` are multiplied by. It is 1 except for f64 data.
  double scale = 1;
  /// A power of two. A backend may take the Bias from one in this many elements, and scale it up.
  std::int64_t bias_step = 1;

  [[nodiscard]] constexpr bool has_tolerance() const noexcept { return rtol != 0 || atol != 0; }
};

/// Sums over the real numbers, and parts of complex ones, that are finite on both sides, unmasked,
/// and have a reference of at least LastPlace::lowest.
struct Bias {
  /// Of LastPlace::shrinkage.
  double places = 0;
  double count = 0;

  constexpr Bias& operator+=(const Bias& more) noexcept {
    places += more.places;
    count += more.count;
    return *this;
  }
};

/// How some elements of an output differ from a reference. An element's error is the modulus of the
/// difference. Equal infinities have error 0 and size 0.
struct Difference {
  /// The L2 norms of the errors and of the reference. One is infinite if anything overflowed.
  double norm = 0;
  double reference_norm = 0;
  double largest = 0;
  double largest_outside = 0;
  std::int64_t outside = 0;
  /// Elements with a NaN or an unmatched infinity. They count as outside, and have no error.
  std::int64_t non_finite = 0;
  /// The largest size of the reference.
  double peak = 0;
  /// Only its total over a job has a meaning.
  Bias bias = {};
};

/// A Difference for each segment of each row. The two matrices may have any dtypes of one category.
struct DifferenceJob {
  Matrix output;
  Matrix reference;
  DifferenceRules rules;
  std::int64_t segment_columns;
  Difference* results;

  [[nodiscard]] constexpr std::int64_t segments() const noexcept {
    return ceil_div(output.columns, segment_columns);
  }
};

/// The part of a DifferenceJob that a host kernel takes: each row is one segment.
struct RowDifferenceJob {
  Matrix output;
  Matrix reference;
  DifferenceRules rules;
  Difference* results;
  std::int64_t result_stride;

  [[nodiscard]] Difference& result(std::int64_t row) const noexcept {
    return results[row * result_stride];
  }
  [[nodiscard]] RowDifferenceJob take_rows(std::int64_t first, std::int64_t count) const noexcept {
    return {output.take_rows(first, count), reference.take_rows(first, count), rules,
            &result(first), result_stride};
  }
};

}  // namespace matcheck::detail
