#pragma once

// Finds rounded factors behind one f32 sum in order or reversed, whose own errors cover their
// pattern. Such a sum can be replayed to the bit. docs/bounds.md derives the test.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "matcheck/core/config.h"
#include "matcheck/verify/detail/bounds/precision.h"
#include "matcheck/verify/detail/confirm/factor_sample.h"
#include "matcheck/verify/detail/confirm/rounding.h"

namespace matcheck::detail::inline MATCHECK_MODE {

class OrderedReplay {
 public:
  OrderedReplay(const Precision& precision, FactorSample& sample) noexcept
      : precision_(precision), sample_(sample) {}

  /// On a match the sample is the one that was replayed. Requires no more rows than columns.
  [[nodiscard]] std::optional<Rounding> find(const Block& block,
                                             std::span<const Rounding> candidates) noexcept {
    // A kernel that may round its factors has more ways to be right than `is_proven` tries.
    if (precision_.input_unit > 0) return std::nullopt;
    const std::int64_t depth = block.a.columns;
    Block reversed = block;
    reversed.a = block.a.take_columns(depth - 1, depth, -1);
    reversed.b = block.b.take_rows(depth - 1, depth, -1);
    for (const Block* ordered : std::array<const Block*, 2>{&block, &reversed}) {
      for (const bool starts_from_bias : {false, true}) {
        if (starts_from_bias && !block.bias) break;
        starts_from_bias_ = starts_from_bias;
        sample_.take(*ordered, 2, kFirstLookElements);
        if (is_reproduced_by({})) return std::nullopt;
        for (const Rounding& rounding : candidates) {
          if (!is_reproduced_by({.factors = rounding})) continue;
          sample_.take(*ordered, kRows, kElements);
          if (is_proven(rounding)) return rounding;
          sample_.take(*ordered, 2, kFirstLookElements);
        }
      }
    }
    return std::nullopt;
  }

 private:
  static constexpr std::size_t kElements = 64;
  static constexpr std::int64_t kRows = 8;
  static constexpr std::int64_t kFirstLookElements = 4;
  /// The nth of them lies about n tolerances out or more, so chance hits all less than once in 12!,
  /// or 479 million, times.
  static constexpr std::size_t kLeastDifferentMisses = 12;
  static constexpr Rounding kSingle = {24};

  /// What is rounded on the way. By default it is a correct kernel with fused multiply-adds.
  struct Kernel {
    Rounding factors = {};
    Rounding terms = {};
    Rounding sums = kSingle;
  };

  /// Sets the misses. Returns false if the queue failed.
  [[nodiscard]] bool replay(const Kernel& kernel) noexcept {
    const double alpha = kSingle(precision_.product.scalars.alpha);
    const double beta = kSingle(precision_.product.scalars.beta);
    std::array<double, kElements> got = {};
    std::array<double, kElements> bias = {};
    std::array<double, kElements> sums = {};
    sample_.fetch_results(got.data(), bias.data());
    bool is_first = true;
    const bool has_sums = sample_.for_each_chunk([&](double* factors, std::int64_t length) {
      if (is_first && starts_from_bias_) {
        const double gain = beta / alpha;
        std::transform(bias.begin(), bias.end(), sums.begin(),
                       [gain](double x) { return kSingle(gain * x); });
        bias = {};
      }
      is_first = false;
      add_chunk(kernel, factors, length, sums.data());
    });
    for (std::size_t index = 0; index < count(); ++index) {
      const double product = opaque(alpha * sums[index]);
      const double added = opaque(beta * bias[index]);
      misses_[index] = got[index] - opaque(product + added);
      // Scaling and adding the bias may round in ways that are not replayed.
      const double scaled =
          (alpha == 1 ? 0 : std::abs(product)) + (beta == 1 ? 0 : std::abs(added));
      tolerances_[index] = 0x1p-24 * (scaled + std::abs(got[index]));
    }
    return has_sums;
  }

  void add_chunk(const Kernel& kernel, double* factors, std::int64_t length,
                 double* sums) const noexcept {
    const std::int64_t columns = sample_.columns();
    const double* const b = factors + sample_.rows() * length;
    std::transform(factors, factors + (sample_.rows() + columns) * length, factors, kernel.factors);
    for (std::int64_t row = 0; row < sample_.rows(); ++row, sums += columns) {
      for (std::int64_t k = 0; k < length; ++k) {
        const double a = factors[row * length + k];
        for (std::int64_t column = 0; column < columns; ++column)
          sums[column] = kernel.sums(sums[column] + kernel.terms(a * b[column * length + k]));
      }
    }
  }

  [[nodiscard]] std::size_t count() const noexcept {
    return static_cast<std::size_t>(sample_.count());
  }

  [[nodiscard]] bool is_reproduced_by(const Kernel& kernel) noexcept {
    return replay(kernel) &&
           std::equal(misses_.data(), misses_.data() + count(), tolerances_.data(), is_within);
  }

  /// Regular data repeats a miss, which then is no further evidence.
  [[nodiscard]] bool is_missed_by(const Kernel& kernel) noexcept {
    if (!replay(kernel)) return false;
    std::array<double, kElements + 1> seen = {};
    std::size_t different = 0;
    for (std::size_t index = 0; index < count(); ++index) {
      const double miss = opaque(misses_[index] / tolerances_[index]);
      const auto is_alike = [miss](double other) { return is_within(miss - other, 2); };
      if (is_finite(miss) && std::none_of(seen.data(), seen.data() + different + 1, is_alike))
        seen[++different] = miss;
    }
    return different >= kLeastDifferentMisses;
  }

  /// Correct sums in this order must miss, so that the rounding matters. The exact sum of rounded
  /// factors must too, so that the order is the kernel's: another may drop the same bits unaided.
  [[nodiscard]] bool is_proven(const Rounding& rounding) noexcept {
    // Factors that are split into two or three narrow ones keep at least this much.
    constexpr Rounding kNearlyAll = {16};
    return is_reproduced_by({.factors = rounding}) && is_missed_by({}) &&
           is_missed_by({.terms = kSingle}) && is_missed_by({.factors = kNearlyAll}) &&
           is_missed_by({.factors = rounding, .sums = {}});
  }

  const Precision& precision_;
  FactorSample& sample_;
  bool starts_from_bias_ = false;
  std::array<double, kElements> misses_ = {};
  std::array<double, kElements> tolerances_ = {};
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
