#pragma once

// What the screen keeps about a matrix B. This is plain data: encoder.h fills it in.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "matcheck/args/operand.h"
#include "matcheck/backend/detail/queue.h"
#include "matcheck/core/detail/memory.h"
#include "matcheck/verify/detail/lower/layer_plan.h"
#include "matcheck/verify/detail/lower/row_choice.h"
#include "matcheck/verify/options.h"

namespace matcheck::detail {

/// The coefficients of one group's columns.
struct GroupCoefficients {
  double count = 0;
  double sum = 0;
  double norm = 0;
  /// The smallest absolute coefficient: the column whose errors show least.
  double smallest = 0;
};

/// Each column's coefficient, and the sizes of the B that they were applied to. With the expected
/// sums, it is all that the screen needs to judge an output.
struct Coefficients {
  Coefficients() noexcept = default;
  Coefficients(Arena& arena, std::int64_t n, const ProbeOptions& probe_options) noexcept
      : options(probe_options),
        columns(n),
        values(arena.take<float>(round_up(n, kCoefficientPadding))),
        groups(arena.take<GroupCoefficients>(options.groups)) {}

  /// Groups beyond the last column are empty.
  [[nodiscard]] int used_groups() const noexcept {
    return static_cast<int>(std::min<std::int64_t>(options.groups, columns));
  }

  /// For integers: sums below this are exact in a double.
  [[nodiscard]] double exact_limit() const noexcept { return power_of_two(52 - bits); }

  ProbeOptions options;
  std::int64_t columns = 0;
  float* values = nullptr;
  GroupCoefficients* groups = nullptr;
  /// Over all groups. `smallest` is 0 until the coefficients are chosen.
  double smallest = 0;
  double largest_norm = 0;
  double norm = 0;
  /// Every coefficient is a multiple of 2^-bits. Set for integer products only.
  int bits = 0;

  /// The power of two that the table's values were divided by, to bring the largest near 1.
  double table_scale = 1;
  /// L2 norms over k, before that division: of the table's norms, and of its largest sums.
  double table_norm = 0;
  double checksum_norm = 0;
  /// No column of B has a larger L2 norm. Set for floats only.
  double column_norm = 0;
  /// For a quantised B, from each column's largest offset: the largest norm of those times a
  /// group's coefficients, and the largest of all.
  double offset_norm = 0;
  double largest_offset = 0;
};

/// 16 sentinels see an excess that a third of all elements have 99.8% of the time.
inline constexpr std::int64_t kMaxSentinels = 16;
/// Types wider than 16 bits make do with 8, which keeps the prepared data of a 4096 x 4096 matrix
/// under 1% of its size in 16 bits.
inline constexpr std::int64_t kWideSentinels = 8;

/// Sentinels are the columns whose elements are recomputed on a few rows. They show errors that are
/// slightly too large everywhere, which checksums miss, and measure the kernel's real rounding
/// noise. An odd step makes them visit every group, and every lane of a kernel's vectors. An exact
/// screen misses nothing that they could show.
constexpr Spread sentinel_columns(DType dtype, std::int64_t n,
                                  const ProbeOptions& options) noexcept {
  if (options.probe == Probe::kRowSum || is_integer(dtype)) return {};
  return Spread::over(n, std::min(n, size_bytes(dtype) > 2 ? kWideSentinels : kMaxSentinels),
                      /*is_odd=*/true);
}

/// The rows on which sentinels are recomputed. One costs about as much as screening four rows.
constexpr Spread sampled_rows(std::int64_t rows) noexcept {
  return Spread::over(rows, std::min(rows, 2 + rows / 256));
}

/// The rows that an unprepared check sums again in full. The last ones are often padding, which
/// would show nothing.
constexpr Spread usual_whole_rows(std::int64_t rows) noexcept {
  return {0, std::min<std::int64_t>(rows, 2), ceil_div(rows, 2)};
}

/// What the screen needs of one B.
struct Checksums {
  Checksums() noexcept = default;
  Checksums(Arena& arena, DType b_dtype, std::int64_t k, std::int64_t n,
            const ProbeOptions& options) noexcept
      : coefficients(arena, n, options),
        table{nullptr, narrowest_sum_dtype(b_dtype), k, options.groups} {
    table.values = arena.take<std::byte>(table.bytes());
  }

  Coefficients coefficients;
  ChecksumTable table = {};
};

/// What a device's screen reads, in that device's memory.
struct DeviceChecksums {
  Matrix coefficients;
  Matrix table;
  Matrix sentinels;
};

/// The block that prepared weights share starts with one of these for each of their matrices. Its
/// pointers lead further into that block.
struct PreparedChecksums : Checksums {
  /// Sets `upcoming`. Sentinels of wider dtypes are seldom read.
  void precede(const Checksums& next) noexcept {
    const void* const start =
        size_bytes(sentinels.dtype) <= 2 ? sentinels.base : next.coefficients.values;
    upcoming = {static_cast<const std::byte*>(start),
                static_cast<const std::byte*>(next.table.values) + next.table.bytes()};
  }

  /// The weights as [k, n], and the memory that they span.
  Matrix b;
  const void* b_start = nullptr;
  std::int64_t b_bytes = 0;
  /// A copy of the sentinel columns, and for a quantised B each one's largest offset.
  Matrix sentinels;
  std::array<double, kMaxSentinels> sentinel_offsets = {};
  /// Where another matrix follows: what a check reads from the end of this table to that of the
  /// next.
  std::span<const std::byte> upcoming;
  /// The backend that made the table. A device's lasts only for a call, so it is known by name.
  Backend* host_backend = nullptr;
  std::string_view backend_name;
  DeviceChecksums on_device;
  mutable LayerPlan plan;
};

/// The operand's checksums, if it has some that fit a problem of depth `k`. With alpha = 0 the
/// problem has no terms, whatever the weights hold.
inline const PreparedChecksums* prepared_checksums(const OperandState& weights,
                                                   std::int64_t k) noexcept {
  return weights.checksums && k > 0 ? &weights.checksums.front<PreparedChecksums>() + weights.part
                                    : nullptr;
}

/// Prepared weights keep their own probe.
template <class Options>
ProbeOptions probe_for(const OperandState& weights, const Options& options,
                       DeviceKind device) noexcept {
  return weights.checksums ? weights.checksums.front<PreparedChecksums>().coefficients.options
                           : ProbeOptions::from(options, device);
}

}  // namespace matcheck::detail
