#pragma once

// The portable backend: plain loops in double precision, which every other backend must agree with.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <string_view>

#include "matcheck/backend/detail/host_backend.h"
#include "matcheck/backend/detail/reference_compare.h"
#include "matcheck/core/config.h"
#include "matcheck/core/detail/decode.h"

namespace matcheck::detail::inline MATCHECK_MODE {
namespace reference {

/// A multiple of 8 and of 3, so that the partial sums show terms that repeat with such periods.
inline constexpr int kLanes = 24;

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
  });
}

template <class Stored>
void apply_table(const ApplyJob& job, double scale) noexcept {
  const ChecksumTable& table = job.table;
  const auto* const values = static_cast<const Stored*>(table.values);
  std::fill_n(job.sums, job.a.rows * table.groups, 0.0);
  std::fill_n(job.term_norms, job.a.rows, 0.0);
  std::fill_n(job.row_norms, job.a.rows, 0.0);
  for_each_element(job.a, [&](std::int64_t row, std::int64_t k, double value) {
    const double a = opaque(value * scale);
    for (int g = 0; g < table.groups; ++g) {
      job.sums[row * table.groups + g] += a * static_cast<double>(values[table.sum_position(g, k)]);
    }
    const Stored norm = values[ChecksumTable::position(ChecksumTable::kNormLine, k)];
    const double term = opaque(a * static_cast<double>(norm));
    job.term_norms[row] += term * term;
    job.row_norms[row] += a * a;
  });
}

inline void apply(const ApplyJob& job, double scale) noexcept {
  return job.table.dtype == DType::kF64 ? apply_table<double>(job, scale)
                                        : apply_table<float>(job, scale);
}

inline void recompute(const RecomputeJob& job, int /*lanes*/) noexcept {
  // Columns go in strips, so that a row-major B is read a cache line at a time.
  constexpr std::int64_t kStrip = 16;
  for (std::int64_t first = 0; first < job.b.columns; first += kStrip) {
    const Matrix strip = job.b.take_columns(first, std::min(kStrip, job.b.columns - first));
    for (std::int64_t row = 0; row < job.a_rows; ++row) {
      const std::int64_t start = row * job.result_stride + first;
      std::fill_n(job.term_sums + start, strip.columns, 0.0);
      std::fill_n(job.partial_sums + start, strip.columns, 0.0);
      std::array<double, kStrip* kLanes> lanes = {};
      for_each_element(strip, [&](std::int64_t k, std::int64_t column, double b) {
        const double term = job.a[row * strip.rows + k] * b;
        double& lane = *(lanes.data() + column * kLanes + k % kLanes);
        lane += term;
        job.term_sums[start + column] += std::abs(term);
        job.partial_sums[start + column] += std::abs(lane);
      });
      for (std::int64_t column = 0; column < strip.columns; ++column) {
        const double* const own = lanes.data() + column * kLanes;
        job.sums[start + column] = std::accumulate(own, own + kLanes, 0.0);
      }
    }
  }
}

inline void fetch(const Matrix& x, double* values) noexcept {
  for_each_element(x, [&](std::int64_t row, std::int64_t column, double value) {
    values[row * x.columns + column] = value;
  });
}

}  // namespace reference

inline constinit HostBackend reference_backend({
    .name = [] { return std::string_view("reference"); },
    .sum_dtype = [](DType) { return DType::kF64; },
    .recompute_lanes = [](const Matrix&) { return reference::kLanes; },
    .project = reference::project,
    .apply = reference::apply,
    .recompute = reference::recompute,
    .difference = reference::difference,
    .magnitudes = reference::magnitudes,
    .fetch = reference::fetch,
});

}  // namespace matcheck::detail::inline MATCHECK_MODE
