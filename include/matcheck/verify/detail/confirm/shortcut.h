#pragma once

// One element as a kernel with less precision computes it.

#include <algorithm>
#include <array>
#include <climits>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <numeric>
#include <span>

#include "matcheck/core/config.h"
#include "matcheck/core/detail/encode.h"
#include "matcheck/verify/detail/confirm/rounding.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// How a value is stored. The default keeps a double.
struct Storage {
  static Storage in(DType dtype, Direction direction = Direction::kNearest) noexcept {
    const FloatFormat format = format_of(dtype);
    return {{format.fraction_bits + 1, direction}, dtype, format.min_normal(), format.max_finite};
  }

  [[nodiscard]] bool rounds() const noexcept { return rounding.bits < 53; }

  /// The same as a call, for a loop.
  [[nodiscard]] auto for_loop() const noexcept {
    const bool is_nearest = rounding.direction == Direction::kNearest;
    const bool is_usual = is_nearest || rounding.direction == Direction::kTowardZero;
    return [
      this, is_nearest, nearest = rounding.to_nearest(), cut = rounding.toward_zero(),
      least = smallest, most = is_usual ? std::min(largest, Rounding::ToNearest::kLargest) : -1
    ](double value) __attribute__((always_inline)) {
      const double size = std::abs(value);
      if (size >= least && size <= most) [[likely]]
        return is_nearest ? nearest(value) : cut(value);
      return (*this)(value);
    };
  }
  [[nodiscard]] double operator()(double value) const noexcept {
    const double size = std::abs(value);
    if (size >= smallest && size <= largest) [[likely]]
      return rounding.masks()(value);
    return magnitude_bits(value) == 0 || (flushes && size < smallest)
               ? 0
               : round_to_float(dtype, value);
  }

  Rounding rounding = {};
  /// Its range of normal numbers.
  DType dtype = DType::kF64;
  double smallest = 0;
  double largest = format_of(DType::kF64).max_finite;
  bool flushes = false;
};

/// A row of A and a column of B.
struct Factors {
  [[nodiscard]] std::size_t size() const noexcept { return a.size(); }
  [[nodiscard]] Factors part(std::size_t first, std::size_t length) const noexcept {
    length = std::min(length, size() - first);
    return {a.subspan(first, length), b.subspan(first, length),
            sums_before == nullptr ? nullptr : sums_before + first};
  }

  /// Of `term(a, b)`, in as many partial sums as keep a processor's vector units busy.
  template <class Term>
  [[nodiscard]] double sum_of(const Term& term) const noexcept {
    constexpr std::size_t kWays = 8;
    std::array<double, kWays> sums = {};
    std::size_t k = 0;
    for (; k + kWays <= size(); k += kWays) {
#pragma GCC unroll 4
      for (std::size_t way = 0; way < kWays; ++way) sums[way] += term(a[k + way], b[k + way]);
    }
    double sum = std::reduce(sums.begin(), sums.end());
    for (; k < size(); ++k) sum += term(a[k], b[k]);
    return sum;
  }
  /// The same for a `term` that also takes pairs.
  template <class Term>
  [[nodiscard]] double sum_of_pairs(const Term& term) const noexcept {
    const auto pair_at = [](const double* values) {
      DoublePair pair;
      std::memcpy(&pair, values, sizeof(pair));
      return pair;
    };
    std::array<DoublePair, 4> sums = {};
    std::size_t k = 0;
    for (; k + 2 * sums.size() <= size(); k += 2 * sums.size()) {
#pragma GCC unroll 4
      for (std::size_t way = 0; way < sums.size(); ++way)
        sums[way] += term(pair_at(&a[k + 2 * way]), pair_at(&b[k + 2 * way]));
    }
    const DoublePair both = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    double sum = both[0] + both[1];
    for (; k < size(); ++k) sum += term(a[k], b[k]);
    return sum;
  }
  [[nodiscard]] double sum() const noexcept {
    return sums_before == nullptr ? sum_of_pairs(std::multiplies())
                                  : sums_before[size()] - *sums_before;
  }

  std::span<const double> a;
  std::span<const double> b;
  /// If set, the running sum before each term and after the last, which many replays can share.
  const double* sums_before = nullptr;
};

struct Shortcut {
  enum class Order : std::uint8_t {
    /// Runs of `count` terms are summed exactly, stored as parts and added to the total.
    kRuns,
    /// The same from the last term on, with runs of one.
    kReversed,
    /// `count` runs, of which the first are one term longer.
    kEvenRuns,
    /// Terms are dealt in turn onto `count` totals, which are then added.
    kLanes,
    /// Tiles of `tile` terms are dealt in turn to `count` parts, as Triton's split-K does.
    kDealtTiles,
    /// A tensor core: `count` terms and the total are cut at the last place of the largest.
    kAligned,
  };

  /// How separate sums are added up: one by one, or in a tree as vector instructions do.
  enum class Join : std::uint8_t { kInOrder, kHalves, kNeighbours };
  struct Terms {
    std::size_t first;
    std::size_t length;
    std::size_t step = 1;
  };

  /// The runs, lanes or parts among which `depth` terms are divided.
  [[nodiscard]] std::size_t count_parts(std::size_t depth) const noexcept {
    return order == Order::kEvenRuns || order == Order::kLanes || order == Order::kDealtTiles
               ? count
               : (depth - 1) / count + 1;
  }
  /// Those of one run or lane, in ascending order.
  [[nodiscard]] Terms terms_of(std::size_t index, std::size_t depth) const noexcept {
    if (order == Order::kLanes) return {index, (depth - index + count - 1) / count, count};
    if (order != Order::kEvenRuns) return {index * count, std::min(count, depth - index * count)};
    const std::size_t longer = depth % count;
    return {index * (depth / count) + std::min(index, longer),
            depth / count + (index < longer ? 1 : 0)};
  }
  /// Overwrites the sums. A tree requires a power of two of them.
  [[nodiscard]] double add_up(std::span<double> sums, const Storage& store) const noexcept {
    const auto add = [&](double x, double y) { return store(x + y); };
    if (join == Join::kInOrder) return std::accumulate(sums.begin(), sums.end(), 0.0, add);
    for (std::size_t half = sums.size() / 2; half > 0; half /= 2) {
      for (std::size_t at = 0; at < half; ++at) {
        sums[at] = join == Join::kHalves ? add(sums[at], sums[at + half])
                                         : add(sums[2 * at], sums[2 * at + 1]);
      }
    }
    return sums[0];
  }

  /// Before alpha. The sum begins at `start`.
  [[nodiscard]] double sum(const Factors& x, double start) const noexcept {
    if (promoted_every == 0) return sum_in_order(x, start);
    for (std::size_t first = 0; first < x.size(); first += promoted_every)
      start += sum_in_order(x.part(first, promoted_every), 0);
    return start;
  }

  /// It adds exact terms to its total one at a time, in order and from zero.
  [[nodiscard]] bool is_plainest() const noexcept {
    return order == Order::kRuns && count == 1 && !part.rounds() && !rounds_factors() &&
           promoted_every == 0 && !starts_from_bias;
  }
  /// Requires `is_plainest`. Each step waits for the last, so a second sum takes no more time.
  [[nodiscard]] std::array<double, 2> sum_both(const double* terms,
                                               const Factors& x) const noexcept {
    const auto as_total = total.for_loop();
    double first = 0;
    double second = 0;
    for (std::size_t k = 0; k < x.size(); ++k) {
      first = as_total(first + terms[k]);
      second = as_total(second + x.a[k] * x.b[k]);
    }
    return {first, second};
  }

  [[nodiscard]] bool rounds_factors() const noexcept { return left.rounds() || right.rounds(); }

  Storage left = {};
  Storage right = {};
  Storage part = {};
  Storage total = {};
  Order order = Order::kRuns;
  std::size_t count = SIZE_MAX / 2;
  std::size_t tile = 0;
  Join join = Join::kInOrder;
  /// If not 0, the total moves to a wide one after this many terms.
  std::size_t promoted_every = 0;
  bool starts_from_bias = false;
  /// The scaling and the bias are rounded like the sum.
  bool is_narrow_to_the_end = false;

 private:
  static constexpr std::size_t kMostLanes = 32;

  [[nodiscard]] double sum_of_rounded(const Factors& x) const noexcept {
    const auto product_of = [](const auto& of_a, const auto& of_b) {
      return [=](auto a, auto b) { return of_a(a) * of_b(b); };
    };
    if (left.dtype != DType::kF64 || right.dtype != DType::kF64)
      return x.sum_of(product_of(left.for_loop(), right.for_loop()));
    const Rounding& of_a = left.rounding;
    const Rounding& of_b = right.rounding;
    const auto both_round = [&](Direction direction) {
      return (!left.rounds() || of_a.direction == direction) &&
             (!right.rounds() || of_b.direction == direction);
    };
    if (both_round(Direction::kTowardZero))
      return x.sum_of_pairs(product_of(of_a.toward_zero(), of_b.toward_zero()));
    if (both_round(Direction::kNearest)) {
      const double sum = x.sum_of_pairs(product_of(of_a.to_nearest(), of_b.to_nearest()));
      if (is_finite(sum)) return sum;
    }
    return x.sum_of(product_of(of_a.masks(), of_b.masks()));
  }

  [[nodiscard]] double sum_in_order(const Factors& x, double sum) const noexcept {
    if (order == Order::kLanes) return sum_in_lanes(x, sum);
    if (order == Order::kReversed || (order == Order::kRuns && count == 1))
      return sum_one_by_one(x, sum);
    const std::size_t depth = x.size();
    if (depth == 0) return sum;
    if (order == Order::kAligned) {
      for (std::size_t k = 0; k < depth; k += count) sum = add_aligned(x.part(k, count), sum);
      return sum;
    }
    const auto as_part = part.for_loop();
    const auto as_total = total.for_loop();
    const std::size_t parts = count_parts(depth);
    for (std::size_t index = 0; index < parts; ++index) {
      const double exact = sum_of_part(x, index);
      sum += part.rounds() ? as_part(exact) : exact;
      if (total.rounds()) sum = as_total(sum);
    }
    return sum;
  }

  [[nodiscard]] double sum_of_part(const Factors& x, std::size_t index) const noexcept {
    if (order == Order::kDealtTiles) {
      double sum = 0;
      for (std::size_t k = index * tile; k < x.size(); k += count * tile)
        sum += x.part(k, tile).sum();
      return sum;
    }
    const Terms terms = terms_of(index, x.size());
    const Factors run = x.part(terms.first, terms.length);
    return rounds_factors() ? sum_of_rounded(run) : run.sum();
  }

  [[nodiscard]] double sum_one_by_one(const Factors& x, double sum) const noexcept {
    const auto sum_of = [&](const auto& term) {
      const auto as_total = total.for_loop();
      double result = sum;
      for (std::size_t step = 0; step < x.size(); ++step) {
        const std::size_t k = order == Order::kReversed ? x.size() - 1 - step : step;
        result = as_total(result + term(x.a[k], x.b[k]));
      }
      return result;
    };
    if (!rounds_factors() && !part.rounds()) return sum_of(std::multiplies());
    const auto as_part = part.for_loop();
    if (!rounds_factors()) return sum_of([&](double a, double b) { return as_part(a * b); });
    const auto of_a = left.for_loop();
    const auto of_b = right.for_loop();
    return sum_of([&](double a, double b) { return as_part(of_a(a) * of_b(b)); });
  }

  [[nodiscard]] double sum_in_lanes(const Factors& x, double sum) const noexcept {
    const auto as_total = total.for_loop();
    std::array<double, kMostLanes> lanes = {};
    for (std::size_t first = 0; first < x.size(); first += count) {
      const Factors run = x.part(first, count);
      for (std::size_t lane = 0; lane < run.size(); ++lane)
        lanes[lane] = as_total(lanes[lane] + run.a[lane] * run.b[lane]);
    }
    return sum + add_up(std::span(lanes).first(count), part);
  }

  /// A product's exponent is the sum of its factors', as if their fractions were 1.
  [[nodiscard]] double add_aligned(const Factors& x, double sum) const noexcept {
    const std::span<const double> a = x.a;
    const std::span<const double> b = x.b;
    const Rounding leading_bit = {1, Direction::kTowardZero};
    double largest = std::abs(leading_bit(sum));
    for (std::size_t k = 0; k < a.size(); ++k)
      largest = std::max(largest, std::abs(leading_bit(a[k]) * leading_bit(b[k])));
    const double per_place = power_of_two(total.rounding.bits - 1) / largest;
    if (largest == 0 || !is_finite(largest) || !is_finite(per_place)) return sum;
    const auto places = [&](double value) {
      return is_finite(value) ? static_cast<std::int64_t>(value * per_place) : 0;
    };
    std::int64_t all = places(sum);
    for (std::size_t k = 0; k < a.size(); ++k) all += places(a[k] * b[k]);
    return total(static_cast<double>(all) / per_place);
  }
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
