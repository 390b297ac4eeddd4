#pragma once

// The portable backend: plain loops in double precision, which every other backend must agree with.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <string_view>
#include <utility>

#include "matcheck/backend/detail/host_backend.h"
#include "matcheck/backend/detail/reference_compare.h"
#include "matcheck/core/config.h"
#include "matcheck/core/detail/decode.h"

namespace matcheck::detail::inline MATCHECK_MODE {
namespace reference {

/// Calls `visit(row, column, value)` for every element, in the order of memory where there is one.
/// Within a row, columns always ascend.
template <class Visit>
void for_each_element(const Matrix& x, const Visit& visit) noexcept {
  with_dtype(x.dtype, [&](auto type) {
    const bool by_column = x.has_contiguous_columns() && x.rows > 1;
    const Matrix lines = by_column ? x.transposed() : x;
    for (std::int64_t line = 0; line < lines.rows; ++line) {
      for (std::int64_t along = 0; along < lines.columns; ++along) {
        visit(by_column ? along : line, by_column ? line : along,
              decode<type()>(lines.at(line, along)));
      }
    }
  });
}

inline void project(const ProjectJob& job, double scale) noexcept {
  std::fill_n(job.sums, job.x.rows * job.groups, 0.0);
  std::fill_n(job.norms, job.x.rows * job.groups, 0.0);
  for_each_element(job.x, [&](std::int64_t row, std::int64_t column, double value) {
    const double weighted =
        opaque(opaque(value * scale) * static_cast<double>(job.coefficients[column]));
    const std::int64_t slot = row * job.groups + (column & (job.groups - 1));
    job.sums[slot] += weighted;
    job.norms[slot] += weighted * weighted;
    const ColumnSums& columns = job.columns;
    if (columns.lines == nullptr) return;
    columns.line<double>(0)[column] += value * value;
    for (int r = 0; columns.factors != nullptr && r < ColumnSums::kFactorLines; ++r) {
      columns.line<double>(1 + r)[column] +=
          static_cast<double>(columns.factors[r * columns.factor_stride + row]) * value;
    }
  });
}

template <class Stored>
void apply_table(const ApplyJob& job, double scale) noexcept {
  const ChecksumTable& table = job.table;
  const auto* const values = static_cast<const Stored*>(table.values);
  std::fill_n(job.sums, job.a.rows * table.groups, 0.0);
  std::fill_n(job.term_norms, job.a.rows, 0.0);
  std::fill_n(job.row_norms, job.a.rows, 0.0);
  const auto add = [&](std::int64_t row, std::int64_t k, double value) {
    const double a = opaque(value * scale);
    for (int g = 0; g < table.groups; ++g) {
      job.sums[row * table.groups + g] += a * static_cast<double>(values[table.sum_position(g, k)]);
    }
    const Stored norm = values[table.norm_position(k)];
    const double term = opaque(a * static_cast<double>(norm));
    job.term_norms[row] += term * term;
    job.row_norms[row] += a * a;
  };
  for (std::int64_t first = 0, end = 0; first < job.a.columns; first = end) {
    while (end < job.a.columns && job.shift_of(end) == job.shift_of(first)) ++end;
    Matrix part = job.a.take_columns(first, end - first);
    part.offset_bytes += job.shift_of(first);
    for_each_element(
        part, [&](std::int64_t row, std::int64_t k, double value) { add(row, first + k, value); });
  }
}

inline void apply(const ApplyJob& job, double scale) noexcept {
  return job.table.dtype == DType::kF64 ? apply_table<double>(job, scale)
                                        : apply_table<float>(job, scale);
}

inline void recompute(const RecomputeJob& job) noexcept {
  for (std::int64_t row = 0; row < job.a_rows; ++row) {
    const std::int64_t start = row * job.result_stride;
    for (double* const results : {job.sums, job.term_sums, job.partial_sums}) {
      std::fill_n(results + start, job.b.columns, 0.0);
    }
    for_each_element(job.b, [&](std::int64_t k, std::int64_t column, double b) {
      const double term = job.a[row * job.b.rows + k] * b;
      job.term_sums[start + column] += std::abs(term);
      job.partial_sums[start + column] += std::abs(job.sums[start + column] += term);
    });
  }
}

inline void unpack(const UnpackJob& job) noexcept {
  const int low = job.is_low_first ? 0 : 1;
  for (std::int64_t pair = 0; pair < job.count; ++pair) {
    const auto both = std::to_integer<std::size_t>(job.bytes[pair]);
    job.codes[2 * pair + low] = (*job.table)[both & 15U];
    job.codes[2 * pair + 1 - low] = (*job.table)[both >> 4U];
  }
}

inline void scale(const ScaleJob& job) noexcept {
  for (std::int64_t i = 0, b = 0; i < job.count; ++b) {
    const auto zero_point = static_cast<float>(job.zero_points[b]);
    for (; i < std::min(job.count, (b + 1) * job.block - job.skipped); ++i) {
      const float code = job.codes == nullptr ? job.values[i]
                         : job.is_unsigned
                             ? static_cast<float>(static_cast<std::uint8_t>(job.codes[i]))
                             : static_cast<float>(job.codes[i]) * job.code_unit;
      job.values[i] = (code - zero_point) * static_cast<float>(job.scales[b]) +
                      static_cast<float>(job.offsets[b]);
    }
  }
}

/// T is the type of the job's arrays.
template <class T>
MaskResult split_mask(const MaskJob& job) noexcept {
  MaskResult result;
  for (std::int32_t column = 0; column < job.output.columns; ++column) {
    const double output = read_number(job.output.dtype, job.output.at(0, column)).real;
    const double stored = read_number(job.bias.dtype, job.bias.at(0, column)).real;
    const double bias = job.beta * stored;
    const bool is_masked =
        !is_nan(bias) && is_negative(bias) && magnitude_bits(bias) >= magnitude_bits(job.ceiling);
    static_cast<T*>(job.kept_output)[column] = static_cast<T>(is_masked ? 0 : output);
    static_cast<T*>(job.kept_bias)[column] = static_cast<T>(is_masked ? 0 : stored);
    if ((std::exchange(static_cast<T*>(job.is_masked)[column], is_masked ? 1 : 0) != 0) !=
        is_masked) {
      job.changes[result.changes++] = column;
    }
    result.has_bias = result.has_bias || (!is_masked && magnitude_bits(stored) != 0);
    if (!is_masked) continue;
    if (is_finite(bias)) result.largest = std::max(result.largest, -bias);
    result.leaks = result.leaks || !(is_same(output, bias) ||
                                     is_within(output - bias, job.reach - job.unit * bias));
  }
  return result;
}

inline void fetch(const Matrix& x, double* values) noexcept {
  for_each_element(x, [&](std::int64_t row, std::int64_t column, double value) {
    values[row * x.columns + column] = value;
  });
}

}  // namespace reference

inline constinit HostBackend reference_backend({
    .name = [] { return std::string_view("reference"); },
    .sums_in_f64 = true,
    .project = reference::project,
    .apply = reference::apply,
    .recompute = reference::recompute,
    .difference = reference::difference,
    .magnitudes = reference::magnitudes,
    .fetch = reference::fetch,
    .unpack = reference::unpack,
    .scale = reference::scale,
    .split_mask = reference::split_mask<double>,
});

}  // namespace matcheck::detail::inline MATCHECK_MODE
