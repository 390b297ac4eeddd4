#pragma once

// Derives the checksums of a matrix B, and tells later whether B still has them.

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <optional>

#include "matcheck/backend/detail/queue.h"
#include "matcheck/core/config.h"
#include "matcheck/verify/detail/confirm/tile_sizes.h"
#include "matcheck/verify/detail/lower/problem.h"
#include "matcheck/verify/detail/sum/checksums.h"
#include "matcheck/verify/detail/sum/coefficients.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// A row of the bias, and how to put it in the units of a column norm of B.
struct BiasHint {
  Matrix row;
  double factor;
};

/// Methods return false if the queue failed.
class Encoder {
 public:
  struct Scratch {
    Scratch() noexcept = default;
    Scratch(Arena& arena, std::int64_t k, std::int64_t n, int groups) noexcept
        : sums(arena.take<double>(k, groups)),
          norms(arena.take<double>(k, groups)),
          sizes(arena.take<double>(n)),
          spare(arena.take<double>(n)),
          ones(arena.take<float>(round_up(k, kCoefficientPadding))) {}

    double* sums = nullptr;
    double* norms = nullptr;
    double* sizes = nullptr;
    double* spare = nullptr;
    float* ones = nullptr;
  };

  Encoder(Queue& queue, const Scratch& scratch) noexcept : queue_(queue), scratch_(scratch) {}

  /// For weights that will serve many calls: finds outlier columns from all of B.
  [[nodiscard]] bool encode(const Matrix& b, const std::optional<BiasHint>& bias,
                            Checksums& checksums) noexcept {
    Damping damping;
    return (!can_damp(checksums) || measure_columns(b, bias, damping)) &&
           encode_with(b, damping, checksums);
  }

  /// For one call: reads B a second time only if a sample of it shows outlier columns.
  MATCHECK_RARE [[nodiscard]] bool encode_once(const Block& block, Scalars scalars,
                                               Checksums& checksums) noexcept {
    // A norm from 128 normal values is within 20% at three sigma, far from the damping ratio.
    constexpr std::int64_t kSampleDepth = 128;
    const Matrix& b = block.b;
    if (!can_damp(checksums)) return encode_with(b, {}, checksums);

    std::optional<BiasHint> bias;
    if (block.bias && !weigh_bias(block, scalars, bias)) return false;
    const std::int64_t depth = std::min(b.rows, kSampleDepth);
    std::optional<BiasHint> sample_bias = bias;
    if (bias)
      sample_bias->factor *= std::sqrt(static_cast<double>(depth) / static_cast<double>(b.rows));
    Damping damping;
    if (!measure_columns(b.take_rows((b.rows - depth) / 2, depth), sample_bias, damping))
      return false;
    if (damping.has_outliers() && depth < b.rows && !measure_columns(b, bias, damping))
      return false;
    return encode_with(b, damping, checksums);
  }

  /// Calls `changed(k, group, got, expected)` for each checksum that B no longer has. The queue
  /// must be on the backend that made the checksums: it repeats its sums bit for bit, whereas a
  /// tolerance that fits any backend would hide a flipped bit in a wide matrix.
  template <class Changed>
  [[nodiscard]] bool compare(const Matrix& b, const Checksums& checksums,
                             const Changed& changed) noexcept {
    if (!project(b, checksums.coefficients)) return false;
    if (checksums.table.dtype == DType::kF64) {
      compare_table<double>(checksums, changed);
    } else {
      compare_table<float>(checksums, changed);
    }
    return true;
  }

 private:
  /// Integer weights must keep few bits, and exact sums drown nothing.
  static bool can_damp(const Checksums& checksums) noexcept {
    return checksums.coefficients.options.probe == Probe::kRandom && !is_integer(checksums.dtype) &&
           checksums.table.depth > 0;
  }

  /// Leaves the L2 norm of each row in `sizes`.
  void queue_row_norms(const Matrix& x) noexcept {
    std::fill_n(scratch_.ones, round_up(x.columns, kCoefficientPadding), 1.0F);
    queue_.project({x, scratch_.ones, 1, scratch_.spare, scratch_.sizes});
  }

  /// A product element is about rms(A) times a column norm; the first row of A stands for the rest.
  [[nodiscard]] bool weigh_bias(const Block& block, Scalars scalars,
                                std::optional<BiasHint>& bias) noexcept {
    queue_row_norms(block.a.take_rows(0, 1));
    if (!queue_.finish()) return false;
    const double activation_rms =
        scratch_.sizes[0] / std::sqrt(static_cast<double>(block.a.columns));
    const double factor = std::abs(scalars.beta / scalars.alpha) / activation_rms;
    if (is_finite(factor)) bias = {block.bias->take_rows(0, 1), factor};
    return true;
  }

  [[nodiscard]] bool measure_columns(const Matrix& b, const std::optional<BiasHint>& bias,
                                     Damping& damping) noexcept {
    queue_row_norms(b.transposed());
    if (bias) queue_.fetch(bias->row, scratch_.spare);
    if (!queue_.finish()) return false;
    if (bias) {
      for (std::int64_t column = 0; column < b.columns; ++column) {
        scratch_.sizes[column] =
            max_magnitude(scratch_.sizes[column], scratch_.spare[column] * bias->factor);
      }
    }
    damping = Damping(scratch_.sizes, scratch_.spare, b.columns);
    return true;
  }

  [[nodiscard]] bool project(const Matrix& b, const Coefficients& coefficients) noexcept {
    queue_.project(
        {b, coefficients.weights, coefficients.options.groups, scratch_.sums, scratch_.norms});
    return queue_.finish();
  }

  [[nodiscard]] bool encode_with(const Matrix& b, const Damping& damping,
                                 Checksums& checksums) noexcept {
    Coefficients& coefficients = checksums.coefficients;
    choose_weights(coefficients, b, damping);
    checksums.host_backend = queue_.session() == nullptr ? &queue_.backend() : nullptr;
    checksums.backend_name = queue_.backend().name();
    queue_.fetch_bytes(checksums.sentinels.take_columns(b).transposed(), checksums.sentinels.bytes);
    measure_offsets(b, checksums);
    if (!project(b, coefficients)) return false;
    if (checksums.table.dtype == DType::kF64) {
      fill_table<double>(checksums);
    } else {
      fill_table<float>(checksums);
    }
    return true;
  }

  void measure_offsets(const Matrix& b, Checksums& checksums) noexcept {
    const Sentinels& sentinels = checksums.sentinels;
    std::fill_n(sentinels.offsets, sentinels.count, 0.0);
    if (!has_offsets(b)) return;
    find_offsets(queue_, b.transposed(), scratch_.sizes, scratch_.spare);
    const Coefficients& coefficients = checksums.coefficients;
    for (std::int64_t column = 0; column < b.columns; ++column) {
      GroupCoefficients& group = coefficients.groups[column & (coefficients.options.groups - 1)];
      const double offset = scratch_.sizes[column];
      group.offset_norm =
          std::hypot(group.offset_norm, static_cast<double>(coefficients.weights[column]) * offset);
      group.largest_offset = max_magnitude(group.largest_offset, offset);
    }
    for (std::int64_t index = 0; index < sentinels.count; ++index) {
      sentinels.offsets[index] = scratch_.sizes[sentinels.first + index * sentinels.step];
    }
  }

  template <class Stored>
  void fill_table(Checksums& checksums) const noexcept {
    const ChecksumTable& table = checksums.table;
    const int groups = table.groups;
    RunningNorm table_norm;
    for (std::int64_t k = 0; k < table.depth; ++k) {
      double* const norms = scratch_.norms + k * groups;
      for (int g = 1; g < groups; ++g) norms[0] = max_magnitude(norms[0], norms[g]);
      table_norm.add(norms[0]);
    }
    // The clamp keeps both the scale and its inverse normal numbers.
    const int exponent =
        table_norm.largest() > 0 ? std::clamp(std::ilogb(table_norm.largest()), -1022, 1022) : 0;
    checksums.coefficients.table_scale = power_of_two(exponent);
    checksums.coefficients.table_norm = table_norm.rms();

    const double inverse_scale = power_of_two(-exponent);
    auto* const values = static_cast<Stored*>(table.values);
    std::fill_n(values, table.bands() * table.band_values(), Stored{0});
    for (std::int64_t k = 0; k < table.depth; ++k) {
      for (int g = 0; g < groups; ++g) {
        values[table.sum_position(g, k)] =
            static_cast<Stored>(scratch_.sums[k * groups + g] * inverse_scale);
      }
      for (int band = 0; band < table.bands(); ++band) {
        values[band * table.band_values() + ChecksumTable::position(ChecksumTable::kNormLine, k)] =
            static_cast<Stored>(scratch_.norms[k * groups] * inverse_scale);
      }
    }
  }

  template <class Stored, class Changed>
  void compare_table(const Checksums& checksums, const Changed& changed) const noexcept {
    const ChecksumTable& table = checksums.table;
    const double scale = checksums.coefficients.table_scale;
    const double inverse_scale = opaque(1 / scale);
    for (std::int64_t k = 0; k < table.depth; ++k) {
      for (int g = 0; g < table.groups; ++g) {
        const double sum = scratch_.sums[k * table.groups + g];
        const auto got = static_cast<double>(static_cast<Stored>(sum * inverse_scale));
        const auto expected =
            static_cast<double>(static_cast<const Stored*>(table.values)[table.sum_position(g, k)]);
        if (std::bit_cast<std::uint64_t>(got) != std::bit_cast<std::uint64_t>(expected)) {
          changed(k, g, sum, expected * scale);
        }
      }
    }
  }

  Queue& queue_;
  const Scratch& scratch_;
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
