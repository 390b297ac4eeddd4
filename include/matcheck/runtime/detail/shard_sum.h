#pragma once

// Adds the expectations of several ranks. Their products are the parts of one whose k is the sum of
// theirs, so checksums add, and so do the squares of norms over k.

#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <span>

#include "matcheck/core/config.h"
#include "matcheck/core/detail/float_environment.h"
#include "matcheck/core/detail/random.h"
#include "matcheck/verify/detail/sum/expectation_state.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// What the ranks must agree on before they add anything else, and the facts that add.
struct ShardHeader {
  enum Field : std::size_t {
    kRanks,
    kFailures,
    kMark,
    kSquaredMark,
    kDepth,
    kBiases,
    kOffsetRoundings,
    kFields
  };

  /// Null stands for a rank whose own expectation failed.
  explicit ShardHeader(const ExpectationState* state) noexcept {
    values[kRanks] = 1;
    values[kFailures] = state == nullptr ? 1 : 0;
    if (state == nullptr) return;
    const ProductFacts& product = state->product;
    std::uint64_t hash = state->probe.seed;
    const auto mix = [&](auto value) {
      hash = random_bits(hash, static_cast<std::uint64_t>(value));
    };
    for (const std::int64_t extent : state->output.shape) mix(extent);
    mix(state->probe.groups);
    mix(state->sums.products_per_b);
    mix(product.input);
    mix(product.quantized.factors);
    mix(state->sums.expected.row_offsets != nullptr);
    mix(std::bit_cast<std::uint64_t>(product.scalars.alpha));
    // 20 bits keep the sums below exact for up to 8,192 ranks.
    values[kMark] = static_cast<double>(hash >> 44U);
    values[kSquaredMark] = values[kMark] * values[kMark];
    values[kDepth] = static_cast<double>(product.k);
    values[kBiases] = product.has_bias ? 1 : 0;
    values[kOffsetRoundings] = product.quantized.offset_roundings;
  }

  /// Both the mean and the mean square are the own only if all marks are equal.
  [[nodiscard]] bool agrees_with(const ShardHeader& own) const noexcept {
    return is_same(values[kMark], values[kRanks] * own.values[kMark]) &&
           is_same(values[kSquaredMark], values[kRanks] * own.values[kSquaredMark]);
  }

  std::array<double, kFields> values = {};
};

/// Moves an expectation's numbers to a buffer that ranks can add, and back. Its sums must have
/// room for a bias.
class ShardSum {
 public:
  explicit ShardSum(ExpectationState& state) noexcept
      : state_(state), products_(state.sums.products) {}

  [[nodiscard]] std::int64_t size() const noexcept {
    std::int64_t count = 0;
    visit([&](double&, double) { ++count; }, [&](double&, double) { count += 2; });
    return count;
  }

  void pack(double* buffer) const noexcept {
    const DefaultFloatEnvironment environment;
    visit([&](double& value, double scale) { *buffer++ = value * scale; },
          [&](double& norm, double scale) {
            buffer[0] = norm * scale;
            buffer[1] = buffer[0] * buffer[0];
            buffer += 2;
          });
  }

  void unpack(const double* buffer, const ShardHeader& header) const noexcept {
    const DefaultFloatEnvironment environment;
    visit([&](double& value, double) { value = *buffer++; },
          [&](double& norm, double) {
            // Where the squares left the range, the plain sum of the norms bounds their root.
            const bool is_in_range = is_finite(buffer[1]) && buffer[1] > 0x1p-900;
            norm = is_in_range ? std::sqrt(buffer[1]) : buffer[0];
            buffer += 2;
          });
    for (std::int64_t slot = 0; slot < products_ / state_.sums.products_per_b; ++slot) {
      state_.sums.coefficients[slot].table_scale = 1;
    }
    std::fill_n(state_.sums.expected.smallest_biases, products_ * state_.geometry.m, 0.0);
    ProductFacts& product = state_.product;
    product.k = static_cast<std::int64_t>(header.values[ShardHeader::kDepth]);
    product.shards = static_cast<int>(header.values[ShardHeader::kRanks]);
    product.has_bias = header.values[ShardHeader::kBiases] > 0;
    product.quantized.offset_roundings = header.values[ShardHeader::kOffsetRoundings];
    // The sums now hold each rank's beta; the reduction's allowance covers applying it.
    product.scalars.beta = 1;
  }

 private:
  /// Calls `add(value, scale)` for what adds as it is, and `join(norm, scale)` for norms over k.
  template <class Add, class Join>
  void visit(const Add& add, const Join& join) const noexcept {
    const ExpectedSums& expected = state_.sums.expected;
    const int groups = expected.groups;
    const double beta = state_.product.has_bias ? state_.product.scalars.beta : 1;
    const std::int64_t rows_per_b = state_.sums.products_per_b * state_.geometry.m;
    for (std::int64_t slot = 0; slot < products_ / state_.sums.products_per_b; ++slot) {
      Coefficients& coefficients = state_.sums.coefficients[slot];
      join(coefficients.table_norm, 1);
      join(coefficients.checksum_norm, 1);
      join(coefficients.column_norm, 1);
      add(coefficients.offset_norm, 1);
      add(coefficients.largest_offset, 1);
      for (std::int64_t row = slot * rows_per_b; row < (slot + 1) * rows_per_b; ++row) {
        join(expected.term_norms[row], coefficients.table_scale);
        join(expected.row_norms[row], 1);
        if (expected.row_offsets != nullptr) add(expected.row_offsets[row], 1);
        for (std::int64_t index = row * groups; index < (row + 1) * groups; ++index) {
          add(expected.sums[index], coefficients.table_scale);
          add(expected.bias_sums[index], beta);
          add(expected.bias_norms[index], std::abs(beta));
        }
      }
    }
  }

  ExpectationState& state_;
  std::int64_t products_;
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
