#pragma once

// What the screen keeps about a matrix B. This is plain data: encoder.h fills it in.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "matcheck/args/operand.h"
#include "matcheck/backend/detail/queue.h"
#include "matcheck/core/detail/memory.h"
#include "matcheck/verify/options.h"

namespace matcheck::detail {

struct ProbeOptions {
  /// From any of the public option structs.
  template <class Options>
  static constexpr ProbeOptions from(const Options& options, DeviceKind device) noexcept {
    return {options.probe == Probe::kRowSum ? 1 : options.groups.value_or(default_groups(device)),
            options.seed, options.probe};
  }

  int groups = 1;
  std::uint64_t seed = 0;
  Probe probe = Probe::kRandom;
};

/// The weights of one group's columns.
struct GroupCoefficients {
  double count = 0;
  double sum = 0;
  double norm = 0;
  /// The smallest absolute weight: the column whose errors show least.
  double smallest = 0;
  /// For a quantised B: the norm of each weight times its column's largest offset.
  double offset_norm = 0;
  /// The largest of those offsets.
  double largest_offset = 0;
};

/// A probe for one B, and the sizes of B's projection. With a forecast, it is all that the screen
/// needs to judge an output.
struct Coefficients {
  Coefficients() noexcept = default;
  Coefficients(Arena& arena, std::int64_t n, const ProbeOptions& probe_options) noexcept
      : options(probe_options),
        columns(n),
        weights(arena.take<float>(round_up(n, kCoefficientPadding))),
        groups(arena.take<GroupCoefficients>(options.groups)) {}

  /// Groups beyond the last column are empty.
  [[nodiscard]] int used_groups() const noexcept {
    return static_cast<int>(std::min<std::int64_t>(options.groups, columns));
  }

  ProbeOptions options;
  std::int64_t columns = 0;
  float* weights = nullptr;
  GroupCoefficients* groups = nullptr;
  /// Every weight is a multiple of 2^-bits. Set for integer products only.
  int bits = 0;
  /// The power of two that the table's values were divided by, to bring the largest near 1.
  double table_scale = 1;
  /// The L2 norm, over k, of the table's norms before that division.
  double table_norm = 0;
};

/// Columns of B that are kept whole. Recomputing them on a few rows shows errors that are slightly
/// too large everywhere, which checksums miss, and measures the kernel's real rounding noise.
struct Sentinels {
  /// 16 see an excess that a third of all elements have 99.8% of the time.
  static constexpr std::int64_t kMaxCount = 16;
  /// Wider types make do with 8, which keeps the prepared data of a 4096 x 4096 matrix under 1% of
  /// its size in 16 bits.
  static constexpr std::int64_t kWideCount = 8;

  Sentinels() noexcept = default;
  /// Chooses the columns: evenly spread, ending at the last, and with an odd step so that they
  /// visit every group and every lane of a kernel's vectors.
  Sentinels(DType dtype, std::int64_t n) noexcept
      : count(std::min(n, size_bytes(dtype) > 2 ? kWideCount : kMaxCount)),
        step(count > 1 ? (((n - 1) / (count - 1) - 1) | 1) : 1),
        first(n - 1 - (count - 1) * step) {}

  /// An exact screen misses nothing that samples could show.
  static Sentinels of(DType dtype, std::int64_t n, const ProbeOptions& options) noexcept {
    return options.probe != Probe::kRowSum && !is_integer(dtype) ? Sentinels(dtype, n)
                                                                 : Sentinels();
  }

  [[nodiscard]] Matrix take_columns(const Matrix& x) const noexcept {
    return x.take_columns(first, count, step);
  }

  std::int64_t count = 0;
  std::int64_t step = 1;
  std::int64_t first = 0;
  /// The copy, one column after another.
  std::byte* bytes = nullptr;
  /// For a quantised B: each column's largest offset.
  double* offsets = nullptr;
};

/// What a device's screen reads, in that device's memory.
struct DeviceChecksums {
  Matrix weights;
  Matrix table;
  Matrix sentinels;
};

struct Checksums {
  Checksums() noexcept = default;
  Checksums(Arena& arena, DType b_dtype, std::int64_t k, std::int64_t n,
            const ProbeOptions& options) noexcept
      : coefficients(arena, n, options),
        table{nullptr, narrowest_sum_dtype(b_dtype), k, options.groups},
        dtype(b_dtype) {
    table.values = arena.take<std::byte>(table.band_values(),
                                         std::int64_t{table.bands()} * size_bytes(table.dtype));
    sentinels = Sentinels::of(dtype, n, options);
    sentinels.bytes = arena.take<std::byte>(k, sentinels.count * size_bytes(dtype));
    sentinels.offsets = arena.take<double>(sentinels.count);
  }

  [[nodiscard]] Matrix sentinel_columns() const noexcept {
    const std::int64_t item_bytes = size_bytes(dtype);
    return {sentinels.bytes,          0, dtype, table.depth, sentinels.count, item_bytes,
            table.depth * item_bytes,
            /*is_on_host=*/true};
  }

  Coefficients coefficients;
  ChecksumTable table = {};
  Sentinels sentinels;
  DType dtype = DType::kF32;
  /// The backend that made them. A device's lasts only for a call, so that one is known by name.
  Backend* host_backend = nullptr;
  std::string_view backend_name;
  /// Set for prepared weights on a device.
  DeviceChecksums resident = {};
};

/// The operand's checksums, if it has some that fit a problem of depth `k`. With alpha = 0 the
/// problem has no terms, whatever the weights hold.
inline const Checksums* prepared_checksums(const OperandState& weights, std::int64_t k) noexcept {
  return weights.checksums && k > 0 ? &weights.checksums.front<Checksums>() : nullptr;
}

/// Prepared weights keep their own probe.
template <class Options>
ProbeOptions probe_for(const OperandState& weights, const Options& options,
                       DeviceKind device) noexcept {
  return weights.checksums ? weights.checksums.front<Checksums>().coefficients.options
                           : ProbeOptions::from(options, device);
}

}  // namespace matcheck::detail
