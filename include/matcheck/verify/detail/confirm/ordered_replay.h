#pragma once

// Finds rounded factors behind a few long f32 sums, whose own errors cover their pattern. Such sums
// can be replayed to the bit. docs/bounds.md derives the test.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <optional>
#include <span>
#include <utility>

#include "matcheck/core/config.h"
#include "matcheck/verify/detail/bounds/precision.h"
#include "matcheck/verify/detail/confirm/factor_sample.h"
#include "matcheck/verify/detail/confirm/shortcut.h"

namespace matcheck::detail::inline MATCHECK_MODE {

class OrderedReplay {
 public:
  /// Requires no more rows than columns. On a match the sample is the one that was replayed.
  OrderedReplay(const Precision& precision, FactorSample& sample, const Block& block,
                std::span<const Rounding> candidates) noexcept
      : precision_(precision), sample_(sample), block_(block), candidates_(candidates) {}

  /// In order or reversed.
  [[nodiscard]] std::optional<Rounding> find_in_one_sum() noexcept {
    for (const Split split : {Split::kRuns, Split::kReversed}) {
      try_order({.split = split});
      if (block_.bias) try_order({.split = split, .starts_from_bias = true});
    }
    return found_;
  }

  [[nodiscard]] std::optional<Rounding> find_in_several_sums() noexcept {
    for (std::int64_t ways = 2; ways <= kMostWays && block_.a.columns / ways >= kLongSum;
         ways *= 2) {
      try_order({ways, Split::kRuns});
      try_order({ways, Split::kLanes});
      if (ways == 2) continue;
      try_order({ways, Split::kLanes, Join::kHalves});
      try_order({ways, Split::kLanes, Join::kNeighbours});
    }
    return found_;
  }

 private:
  static constexpr std::size_t kElements = 64;
  static constexpr std::int64_t kRows = 8;
  static constexpr std::int64_t kFirstLookElements = 4;
  /// The nth of them lies about n tolerances out or more, so chance hits all less than once in 12!,
  /// or 479 million, times.
  static constexpr std::size_t kLeastDifferentMisses = 12;
  static constexpr Rounding kSingle = {24};
  /// Shorter sums of positive terms cause under a tenth of a TF32 kernel's squared errors.
  static constexpr std::int64_t kLongSum = 4096;
  static constexpr std::int64_t kMostWays = 16;

  enum class Split : std::uint8_t { kRuns, kReversed, kLanes };
  /// How the sums are added up: one by one, or in a tree as vector instructions do.
  enum class Join : std::uint8_t { kInOrder, kHalves, kNeighbours };
  struct Order {
    std::int64_t ways = 1;
    Split split = Split::kRuns;
    Join join = Join::kInOrder;
    bool starts_from_bias = false;
  };
  using Sums = std::array<double, kMostWays>;

  /// What is rounded on the way. By default it is a correct kernel with fused multiply-adds.
  struct Kernel {
    Rounding factors = {};
    Rounding terms = {};
    Rounding sums = kSingle;
  };

  void try_order(const Order& order) noexcept {
    // A kernel that may round its factors has more ways to be right than `is_proven` tries.
    if (is_settled_ || precision_.input_unit > 0) return;
    order_ = order;
    is_settled_ = passes_first_look({});
    for (const Rounding& rounding : candidates_) {
      if (is_settled_ || !passes_first_look({.factors = rounding}) || !is_proven(rounding))
        continue;
      found_ = rounding;
      is_settled_ = true;
    }
  }

  /// One element rules out most kernels.
  [[nodiscard]] bool passes_first_look(const Kernel& kernel) noexcept {
    return is_reproduced_by(kernel, 1, 1) && is_reproduced_by(kernel, 2, kFirstLookElements);
  }

  /// The terms of one of the sums, in their order.
  [[nodiscard]] Block terms_of(std::int64_t way) const noexcept {
    const std::int64_t depth = block_.a.columns;
    const auto take = [&](std::int64_t first, std::int64_t length, std::int64_t step) {
      Block part = block_;
      part.a = block_.a.take_columns(first, length, step);
      part.b = block_.b.take_rows(first, length, step);
      return part;
    };
    if (order_.split == Split::kReversed) return take(depth - 1, depth, -1);
    if (order_.split == Split::kLanes)
      return take(way, ceil_div(depth - way, order_.ways), order_.ways);
    const std::int64_t length = ceil_div(depth, order_.ways);
    return take(way * length, std::min(length, depth - way * length), 1);
  }

  [[nodiscard]] double join(Sums sums, const Rounding& rounding) const noexcept {
    const auto add = [&](double x, double y) { return rounding(x + y); };
    if (order_.join == Join::kInOrder)
      return std::accumulate(sums.begin() + 1, sums.begin() + order_.ways, sums[0], add);
    for (auto half = static_cast<std::size_t>(order_.ways) / 2; half > 0; half /= 2) {
      for (std::size_t at = 0; at < half; ++at) {
        sums[at] = order_.join == Join::kHalves ? add(sums[at], sums[at + half])
                                                : add(sums[2 * at], sums[2 * at + 1]);
      }
    }
    return sums[0];
  }

  /// Sets the misses of a sample of that size. Returns false if the queue failed.
  [[nodiscard]] bool replay(const Kernel& kernel, std::int64_t rows,
                            std::int64_t elements) noexcept {
    const double alpha = kSingle(precision_.product.scalars.alpha);
    const double beta = kSingle(precision_.product.scalars.beta);
    const Shortcut shortcut = {.left = {kernel.factors},
                               .right = {kernel.factors},
                               .part = {kernel.terms},
                               .total = {kernel.sums},
                               .count = 1};
    std::array<double, kElements> got = {};
    std::array<double, kElements> bias = {};
    std::array<Sums, kElements> sums = {};
    bool is_first = true;
    for (std::int64_t way = 0; way < order_.ways; ++way) {
      sample_.take(terms_of(way), rows, elements);
      if (is_first) sample_.fetch_results(got.data(), bias.data());
      const bool has_sums = sample_.for_each_chunk([&](double* factors, std::int64_t length) {
        const auto line = [&](std::int64_t number) {
          return std::span(factors + number * length, static_cast<std::size_t>(length));
        };
        for (std::size_t index = 0; index < count(); ++index) {
          double& sum = sums[index][static_cast<std::size_t>(way)];
          if (is_first && order_.starts_from_bias)
            sum = kSingle(beta / alpha * std::exchange(bias[index], 0));
          const auto at = static_cast<std::int64_t>(index);
          sum = shortcut.sum(
              {line(at / sample_.columns()), line(sample_.rows() + at % sample_.columns())}, sum);
        }
        is_first = false;
      });
      if (!has_sums) return false;
    }
    sample_.take(block_, rows, elements);
    for (std::size_t index = 0; index < count(); ++index) {
      const double product = opaque(alpha * join(sums[index], kernel.sums));
      const double added = opaque(beta * bias[index]);
      misses_[index] = got[index] - opaque(product + added);
      // Scaling and adding the bias may round in ways that are not replayed.
      const double scaled =
          (alpha == 1 ? 0 : std::abs(product)) + (beta == 1 ? 0 : std::abs(added));
      tolerances_[index] = 0x1p-24 * (scaled + std::abs(got[index]));
    }
    return true;
  }

  [[nodiscard]] std::size_t count() const noexcept {
    return static_cast<std::size_t>(sample_.count());
  }

  [[nodiscard]] bool is_reproduced_by(const Kernel& kernel, std::int64_t rows,
                                      std::int64_t elements) noexcept {
    return replay(kernel, rows, elements) &&
           std::equal(misses_.data(), misses_.data() + count(), tolerances_.data(), is_within);
  }

  /// Regular data repeats a miss, which then is no further evidence.
  [[nodiscard]] bool is_missed_by(const Kernel& kernel) noexcept {
    if (!replay(kernel, kRows, kElements)) return false;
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
    return is_reproduced_by({.factors = rounding}, kRows, kElements) && is_missed_by({}) &&
           is_missed_by({.terms = kSingle}) && is_missed_by({.factors = kNearlyAll}) &&
           is_missed_by({.factors = rounding, .sums = {}});
  }

  const Precision& precision_;
  FactorSample& sample_;
  const Block& block_;
  std::span<const Rounding> candidates_;
  Order order_;
  std::optional<Rounding> found_;
  /// A correct kernel or one with rounded factors has given the results.
  bool is_settled_ = false;
  std::array<double, kElements> misses_ = {};
  std::array<double, kElements> tolerances_ = {};
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
