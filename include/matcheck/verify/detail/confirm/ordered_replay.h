#pragma once

// Finds rounded factors behind a few long f32 sums, whose own errors cover their pattern. Such sums
// can be replayed to the bit. docs/bounds.md derives the test.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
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
    for (const Order order : {Order::kRuns, Order::kReversed}) {
      try_order({.order = order});
      if (block_.bias) try_order({.order = order, .starts_from_bias = true});
    }
    return found_;
  }

  [[nodiscard]] std::optional<Rounding> find_in_several_sums() noexcept {
    for (std::size_t ways = 2; ways <= kMostWays && depth() / ways >= kLongSum; ways *= 2) {
      try_order({.order = Order::kRuns, .count = (depth() + ways - 1) / ways});
      try_order({.order = Order::kLanes, .count = ways});
      if (ways == 2) continue;
      try_order({.order = Order::kLanes, .count = ways, .join = Join::kHalves});
      try_order({.order = Order::kLanes, .count = ways, .join = Join::kNeighbours});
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
  static constexpr Rounding kLeadingBit = {1, Direction::kTowardZero};
  /// Shorter sums of positive terms cause under a tenth of a TF32 kernel's squared errors.
  static constexpr std::size_t kLongSum = 4096;
  static constexpr std::size_t kMostWays = 16;

  using Order = Shortcut::Order;
  using Join = Shortcut::Join;
  using Sums = std::array<double, kMostWays>;

  /// What is rounded on the way. By default it is a correct kernel with fused multiply-adds.
  struct Kernel {
    Rounding factors = {};
    Rounding terms = {};
    Rounding sums = kSingle;
  };

  /// Takes only the order from it: each run or lane is an f32 sum of one term at a time.
  void try_order(const Shortcut& order) noexcept {
    if (is_settled_ || declares_shortcut()) return;
    order_ = order;
    is_settled_ = passes_first_look({});
    for (const Rounding& rounding : candidates_) {
      if (is_settled_ || !passes_first_look({.factors = rounding}) || !is_proven(rounding))
        continue;
      found_ = rounding;
      is_settled_ = true;
    }
  }

  /// Such a kernel has more ways to be right than `is_proven` tries. Where there are few different
  /// terms, a truncating sum may drop from each just what rounded factors do.
  [[nodiscard]] bool declares_shortcut() const noexcept {
    const Precision& p = precision_;
    return p.input_unit > 0 || p.truncates ||
           std::max({p.accumulator_unit, p.run_unit, p.partial_unit}) > 0x1p-23;
  }

  /// One element rules out most kernels.
  [[nodiscard]] bool passes_first_look(const Kernel& kernel) noexcept {
    return is_reproduced_by(kernel, 1, 1) && is_reproduced_by(kernel, 2, kFirstLookElements);
  }

  [[nodiscard]] std::size_t depth() const noexcept {
    return static_cast<std::size_t>(block_.a.columns);
  }

  /// The terms of one of the sums, in their order.
  [[nodiscard]] Block terms_of(std::size_t way) const noexcept {
    const Shortcut::Terms terms = order_.terms_of(way, depth());
    const auto length = static_cast<std::int64_t>(terms.length);
    const bool is_reversed = order_.order == Order::kReversed;
    const std::int64_t first = is_reversed ? length - 1 : static_cast<std::int64_t>(terms.first);
    const std::int64_t step = is_reversed ? -1 : static_cast<std::int64_t>(terms.step);
    Block part = block_;
    part.a = block_.a.take_columns(first, length, step);
    part.b = block_.b.take_rows(first, length, step);
    return part;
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
    const std::size_t ways = order_.count_parts(depth());
    for (std::size_t way = 0; way < ways; ++way) {
      sample_.take(terms_of(way), rows, elements);
      if (is_first) sample_.fetch_results(got.data(), bias.data());
      const bool has_sums = sample_.for_each_chunk([&](double* factors, std::int64_t length) {
        const auto line = [&](std::int64_t number) {
          return std::span(factors + number * length, static_cast<std::size_t>(length));
        };
        for (std::size_t index = 0; index < count(); ++index) {
          double& sum = sums[index][way];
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
    // Many sums err by only a few last places, so their misses are told apart by exactly one. Under
    // a bias that would split the misses that regular data repeats.
    const bool is_fine = ways > 1 && !block_.bias;
    for (std::size_t index = 0; index < count(); ++index) {
      const double sum = order_.add_up(std::span(sums[index]).first(ways), shortcut.total);
      const double product = opaque(alpha * sum);
      const double added = opaque(beta * bias[index]);
      misses_[index] = got[index] - opaque(product + added);
      // Scaling and adding the bias may round in ways that are not replayed.
      const double scaled =
          (alpha == 1 ? 0 : std::abs(product)) + (beta == 1 ? 0 : std::abs(added));
      const double result = is_fine ? kLeadingBit(got[index]) : got[index];
      tolerances_[index] = 0x1p-24 * (scaled + std::abs(result));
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
  Shortcut order_;
  std::optional<Rounding> found_;
  /// A correct kernel or one with rounded factors has given the results.
  bool is_settled_ = false;
  std::array<double, kElements> misses_ = {};
  std::array<double, kElements> tolerances_ = {};
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
