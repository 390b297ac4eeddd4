#pragma once

// What a host backend is made of: serial functions, portable or for one SIMD target.

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "matcheck/backend/detail/jobs.h"

namespace matcheck::detail {

/// values[i] = (code[i] - zero_points[b]) * scales[b] + offsets[b], where b = (i + skipped) /
/// block.
struct ScaleJob {
  std::int64_t count;
  std::int64_t block;
  std::int64_t skipped;
  const double* scales;
  const double* zero_points;
  const double* offsets;
  float* values = nullptr;
  /// Bytes, in multiples of `code_unit`. If null, `values` holds the codes.
  const std::int8_t* codes = nullptr;
  bool is_unsigned = false;
  float code_unit = 1;
};

/// Looks up both halves of each of `count` bytes.
struct UnpackJob {
  const std::byte* bytes;
  std::int64_t count;
  const std::array<std::int8_t, 16>* table;
  bool is_low_first;
  std::int8_t* codes;
};

/// Takes the masked elements out of one row of an output and its bias. An element is masked if
/// beta * bias <= ceiling, and leaks unless output = beta * bias, or the two differ by at most
/// `reach + unit * |beta * bias|`. Arrays are padded lines of the backend's `sum_dtype`.
struct MaskJob {
  Matrix output;
  Matrix bias;
  double beta;
  double ceiling;
  double reach;
  double unit;
  /// The rows, with zeros where they are masked.
  void* kept_output;
  void* kept_bias;
  /// 1 where the row before was masked and otherwise 0, which the job brings up to date.
  void* is_masked;
  /// Receives the columns where that changed.
  std::int32_t* changes;
};

struct MaskResult {
  std::int64_t changes = 0;
  bool leaks = false;
  /// False if the kept bias is all zeros.
  bool has_bias = false;
  /// The largest finite |beta * bias| that is masked.
  double largest = 0;
};

/// `project` and `apply` take one matrix, multiply it by `scale` first, and write sums of squares
/// where the jobs ask for norms.
struct HostKernels {
  std::string_view (*name)();
  /// Otherwise in narrowest_sum_dtype.
  bool sums_in_f64;
  void (*project)(const ProjectJob&, double scale);
  void (*apply)(const ApplyJob&, double scale);
  void (*recompute)(const RecomputeJob&);
  void (*difference)(const RowDifferenceJob&);
  void (*magnitudes)(const MagnitudeJob&);
  void (*fetch)(const Matrix&, double* values);
  void (*unpack)(const UnpackJob&);
  void (*scale)(const ScaleJob&);
  MaskResult (*split_mask)(const MaskJob&);
};

}  // namespace matcheck::detail
