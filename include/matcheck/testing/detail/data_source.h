#pragma once

// Seeded operands. A value depends on its index alone, so a smaller case keeps its corner of a
// larger one's data.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <numbers>
#include <tuple>
#include <utility>

#include "matcheck/core/config.h"
#include "matcheck/core/detail/random.h"
#include "matcheck/core/dtype.h"
#include "matcheck/testing/data_kind.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// The standard library's distributions differ between implementations; these do not.
class RandomStream {
 public:
  explicit RandomStream(std::uint64_t seed) noexcept : seed_(seed) {}

  std::uint64_t bits() noexcept { return random_bits(seed_, drawn_++); }
  double uniform() noexcept { return static_cast<double>(bits() >> 11U) * 0x1p-53; }
  double normal() noexcept {
    const double radius = std::sqrt(-2 * std::log(1 - uniform()));
    return radius * std::cos(2 * std::numbers::pi * uniform());
  }
  std::int64_t below(std::int64_t limit) noexcept {
    return static_cast<std::int64_t>(bits() % static_cast<std::uint64_t>(limit));
  }
  bool one_in(std::int64_t count) noexcept { return below(count) == 0; }
  double sign() noexcept { return one_in(2) ? 1 : -1; }

  template <class Range>
  auto pick(const Range& choices) {
    return *(std::begin(choices) + below(std::ssize(choices)));
  }
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return pick<std::initializer_list<T>>(choices);
  }

 private:
  std::uint64_t seed_;
  std::uint64_t drawn_ = 0;
};

/// Integer types get values over their whole range, and no tiny or huge form.
class DataSource {
 public:
  DataSource(DataKind kind, DType dtype, std::int64_t depth, std::uint64_t seed) noexcept
      : kind_(kind),
        depth_(depth),
        seed_(seed),
        outlier_gain_(size_bytes(dtype) == 1 || dtype == DType::kF16 ? 10 : 1000) {
    RandomStream random(seed);
    if (kind == DataKind::kConstant) scales_ = {0.1 + random.uniform(), 0.1 + random.uniform()};
    if (kind == DataKind::kPeriodic) choose_period(random);
    if (is_integer(dtype)) {
      scales_ = {60 * scales_.first, 60 * scales_.second};
    } else if (kind == DataKind::kTiny || kind == DataKind::kHuge) {
      scales_ = extreme_scales(dtype, random);
    }
  }

  [[nodiscard]] double a(std::int64_t row, std::int64_t k) const noexcept {
    RandomStream random = stream(1, row, k);
    if (kind_ == DataKind::kCancelling) return scales_.first * (1 + 0.1 * random.uniform());
    return scales_.first * value(random, k % 97 == 5);
  }

  [[nodiscard]] double b(std::int64_t k, std::int64_t column) const noexcept {
    RandomStream random = stream(2, column, k);
    if (kind_ == DataKind::kCancelling) {
      return scales_.second * (k < depth_ / 2 ? 1 : -1) * (0.5 + 0.1 * random.uniform());
    }
    if (kind_ == DataKind::kPeriodic)
      return scales_.second * period_[static_cast<std::size_t>(k) % period_length_];
    return scales_.second * value(random, column % 61 == 2);
  }

  /// Normal values, whatever the kind.
  [[nodiscard]] double bias(std::int64_t row, std::int64_t column) const noexcept {
    return stream(3, row, column).normal();
  }

 private:
  using Scales = std::pair<double, double>;

  [[nodiscard]] RandomStream stream(std::uint64_t tensor, std::int64_t line,
                                    std::int64_t along) const noexcept {
    const std::uint64_t line_seed = random_bits(seed_ + tensor, static_cast<std::uint64_t>(line));
    return RandomStream(random_bits(line_seed, static_cast<std::uint64_t>(along)));
  }

  [[nodiscard]] double value(RandomStream& random, bool is_outlier_channel) const noexcept {
    switch (kind_) {
      case DataKind::kPositive:
        return random.uniform();
      case DataKind::kConstant:
      case DataKind::kPeriodic:
        return 1;
      case DataKind::kSparse:
        return random.one_in(20) ? random.normal() : 0;
      case DataKind::kOutlierChannels:
        return random.normal() * (is_outlier_channel ? outlier_gain_ : 1);
      default:
        return random.normal();
    }
  }

  void choose_period(RandomStream& random) noexcept {
    scales_.first = random.pick({1.0, 0.3});
    if (random.one_in(3)) return;
    period_length_ = random.pick<std::size_t>({2, 3, 3, 5, 6, 7, 8, 16, period_.size()});
    period_[0] = 0;
    for (std::size_t index = 1; index < period_length_; ++index) {
      period_[index] = random.uniform() - 0.3;
      period_[0] -= period_[index];
    }
  }

  /// Factors for A and B that take the results to one end of the type's range.
  [[nodiscard]] Scales extreme_scales(DType dtype, RandomStream& random) const noexcept {
    const bool is_huge = kind_ == DataKind::kHuge;
    // Huge sums must stay finite in any order: the terms' magnitudes add up to about k.
    const double room = 1 / (32.0 * static_cast<double>(std::max<std::int64_t>(depth_, 1)));
    switch (dtype) {
      case DType::kF64:
        return is_huge
                   ? random.pick<Scales>({{1e154, 1e154 * room}, {1e300, 1e-20}, {1e-100, 1e300}})
                   : random.pick<Scales>({{1e-170, 1}, {1e-160, 1e-160}, {1e-310, 1e10}});
      case DType::kF32:
      case DType::kBF16:
        return is_huge ? random.pick<Scales>({{1e19, 1e19 * room}, {1e37, 1e-10}, {1e-10, 1e37}})
                       : random.pick<Scales>(
                             {{1e-24, 1}, {1e-12, 1e-12}, {1e-21, 1e-21}, {1e-39, 1e6}});
      case DType::kF8E4M3FN:
        return is_huge ? Scales{64, 64} : Scales{0.01, 0.01};
      case DType::kF8E4M3FNUZ:
        return is_huge ? Scales{32, 32} : Scales{0.01, 0.01};
      default:
        return is_huge ? Scales{8000, 8 * room} : random.pick<Scales>({{1e-3, 1e-3}, {1e-5, 1}});
    }
  }

  DataKind kind_;
  std::int64_t depth_;
  std::uint64_t seed_;
  double outlier_gain_;
  Scales scales_ = {1, 1};
  std::array<double, 48> period_ = {0.1, 0.2, 0.4, -0.7};
  std::size_t period_length_ = 4;
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
