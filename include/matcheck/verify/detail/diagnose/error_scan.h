#pragma once

// Judges every element of a failed product, and keeps some to try explanations on.

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "matcheck/core/config.h"
#include "matcheck/core/detail/random.h"
#include "matcheck/verify/detail/confirm/confirmer.h"
#include "matcheck/verify/detail/diagnose/error_tally.h"
#include "matcheck/verify/detail/diagnose/strip.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// An element that explanations are tried on.
struct SampledElement {
  std::int64_t batch = 0;
  std::int64_t row = 0;
  std::int64_t column = 0;
  double got = 0;
  /// NaN if the element is in doubt.
  double expected = 0;
  /// After beta.
  double bias = 0;
  double allowed = 0;

  [[nodiscard]] double product() const noexcept { return expected - bias; }
  [[nodiscard]] double error() const noexcept { return std::abs(got - expected); }
};

/// In the output's row-major order.
inline std::int64_t position_of(const Finding& finding, const Shape& shape) noexcept {
  std::int64_t position = 0;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    position =
        position * shape[axis] + std::clamp<std::int64_t>(finding.index[axis], 0, shape[axis] - 1);
  }
  return position;
}

class ErrorScan {
 public:
  /// An explanation that leaves out a tenth of the wrong elements then fails 29 times in 30.
  static constexpr std::size_t kSamples = 32;

  ErrorScan(const Problem& problem, const Report& report, Confirmer& confirmer,
            const Strips& strips, Diagnosis& diagnosis) noexcept
      : problem_(problem),
        report_(report),
        confirmer_(confirmer),
        judge_(confirmer.element_judge()),
        strips_(strips),
        tally_(problem.geometry.m, problem.geometry.n, diagnosis),
        searches_left_(kLeastSearches + element_count(diagnosis.shape) / kElementsPerSearch) {}

  /// Fills in the strips, and all of the diagnosis but its cause. Returns false if the queue
  /// failed.
  [[nodiscard]] bool run() noexcept {
    for (batch_ = 0; batch_ < problem_.batch_count(); ++batch_) {
      const auto scan = [&](const Block& tile) {
        for (std::int64_t row = 0; row < tile.c.rows; ++row) {
          if (!scan_row(tile, row)) return false;
        }
        return true;
      };
      if (!confirmer_.for_each_rough_tile(problem_.block(batch_), scan)) return false;
    }
    tally_.conclude();
    if (sampled_wrong_.items().empty()) return true;
    list(largest_);
    list(largest_relative_);
    for (const SampledElement& sample : sampled_wrong_.items()) list(sample);
    return true;
  }

  /// Those with the largest error and the largest relative error come first.
  [[nodiscard]] std::span<const SampledElement> wrong() const noexcept {
    return {wrong_.data(), wrong_count_};
  }
  /// Right and wrong alike.
  [[nodiscard]] std::span<const SampledElement> any() const noexcept { return any_.items(); }

 private:
  /// Proving an element wrong takes a search of 67 orders of summation, which costs as much as
  /// recomputing 2,000 elements. Past this budget an estimate of the allowance decides.
  static constexpr std::int64_t kLeastSearches = 2;
  static constexpr std::int64_t kElementsPerSearch = 1 << 15;
  /// A rough tile this large costs more to load again with its terms than 8 searches do.
  static constexpr std::int64_t kLargeTile = 1 << 14;
  /// Up to K = 2^20, no order of summation is allowed this many times the estimate.
  static constexpr double kFarOff = 1024;

  [[nodiscard]] bool scan_row(const Block& tile, std::int64_t row) noexcept {
    const std::int64_t start = tile.position(row, 0);
    const std::int64_t first_column = start % problem_.geometry.n;
    SampledElement sample = {.batch = batch_,
                             .row = start / problem_.geometry.n % problem_.geometry.m};
    tally_.start_row(batch_, sample.row);
    if (batch_ == strips_.batch) keep_in_strips(tile, row, sample.row, first_column);
    std::optional<double> plainly_wrong;
    for (std::int64_t column = 0; column < tile.c.columns; ++column) {
      Element element = confirmer_.element(row, column);
      const Strip::Value right = parts_of(element);
      sample.column = first_column + column;
      sample.got = element.got;
      sample.bias = right.bias;
      sample.expected = right.total();
      const bool is_sampled = any_.wants_next();
      const bool is_clear = judge_.is_plainly_right(element, {.result = std::abs(sample.expected)},
                                                    sample.error(), 1);
      if (is_clear && !is_sampled) continue;

      element.terms = confirmer_.likely_terms(row, column);
      sample.allowed = estimate_allowance(element);
      bool is_wrong = !is_within(sample.error(), sample.allowed);
      const bool is_close = !is_clear && is_within(sample.error(), kFarOff * sample.allowed);
      const bool is_searched = is_close && searches_left_ > 0;
      if (is_searched && is_ordinary(element) && take_from_report(start + column, sample)) {
        is_wrong = true;
        --searches_left_;
      } else if (is_searched || !is_ordinary(element)) {
        const std::optional<Judgement> judgement = judge(element, is_wrong, tile, row, column);
        if (!judgement) return false;
        sample.expected = judgement->expected;
        sample.allowed = judgement->allowance.total();
        is_wrong = judgement->is_wrong();
        if (judgement->doubt != Doubt::kNone) sample.expected = std::bit_cast<double>(kNanBits);
      }
      if (is_sampled) any_.keep(sample);
      if (!is_wrong || is_clear) continue;
      add_wrong(sample);
      if (!plainly_wrong) plainly_wrong = least_plain_error(row);
      column += count_plainly_wrong(tile, row, column + 1, sample.column + 1, *plainly_wrong);
    }
    return true;
  }

  /// Gives the sample its allowance if the check has proved it wrong already.
  [[nodiscard]] bool take_from_report(std::int64_t position,
                                      SampledElement& sample) const noexcept {
    for (const Finding& finding : report_.findings) {
      if (finding.kind != FindingKind::kElement || !is_same(finding.got, sample.got) ||
          position_of(finding, report_.shape) != position ||
          is_within(sample.error(), finding.allowed))
        continue;
      sample.allowed = finding.allowed;
      return true;
    }
    return false;
  }

  /// From this error on, any element of the row is wrong by estimate. It is NaN if there is none.
  [[nodiscard]] double least_plain_error(std::int64_t row) const noexcept {
    Element largest = confirmer_.largest_in(row);
    largest.sum = std::copysign(largest.sum, alpha_);
    largest.bias = std::copysign(largest.bias, beta_);
    if (!is_ordinary(largest)) return std::bit_cast<double>(kNanBits);
    return (searches_left_ > 0 ? kFarOff : 1) * estimate_allowance(largest);
  }

  /// Counts the elements from `first` on, up to one that is not plainly wrong or would be kept.
  /// Where most are wrong, this spares them their allowances. `in_output` is `first`'s column
  /// there.
  [[nodiscard]] std::int64_t count_plainly_wrong(const Block& tile, std::int64_t row,
                                                 std::int64_t first, std::int64_t in_output,
                                                 double least_error) noexcept {
    const double* const got = confirmer_.row_of(ConfirmScratch::kOutput, row) + first;
    const double* const sums = confirmer_.row_of(ConfirmScratch::kSums, row) + first;
    const double* const bias = confirmer_.row_of(ConfirmScratch::kBias, row) + first;
    const std::int64_t most =
        std::min({tile.c.columns - first, any_.unwanted(), sampled_wrong_.unwanted()});
    std::int64_t count = 0;
    for (; count < most; ++count) {
      const SampledElement sample = {
          .got = got[count],
          .expected = parts_of(sums[count], tile.bias ? bias[count] : 0).total()};
      if (!is_within(least_error, sample.error()) || is_largest(sample) ||
          is_largest_relative(sample))
        break;
      tally_.add_wrong(in_output + count, sample.got);
    }
    any_.skip(count);
    sampled_wrong_.skip(count);
    return count;
  }

  [[nodiscard]] Strip::Value parts_of(double sum, double bias, int exponent = 0) const noexcept {
    return {opaque(scaled_product(alpha_, sum, exponent)), opaque(beta_ * bias)};
  }
  [[nodiscard]] Strip::Value parts_of(const Element& element) const noexcept {
    return parts_of(element.sum, element.bias, element.exponent);
  }

  /// The tile's `row` is the output's `line`, from its `first` column on.
  void keep_in_strips(const Block& tile, std::int64_t row, std::int64_t line,
                      std::int64_t first) const noexcept {
    const auto parts = [&](std::int64_t at) {
      return parts_of(confirmer_.element(row, at - first));
    };
    const std::int64_t end = first + tile.c.columns;
    const Strip& across = strips_.of_rows;
    for (std::int64_t at = std::max(first, across.first); at < end && across.holds(at); ++at)
      across.at(line, at) = parts(at);
    if (!strips_.of_columns.holds(line)) return;
    for (std::int64_t at = first; at < end; ++at) strips_.of_columns.at(at, line) = parts(at);
  }

  /// Whether `estimate_allowance` has all that the element needs: nothing could overflow either.
  [[nodiscard]] bool is_ordinary(const Element& element) const noexcept {
    const double size = is_finite(element.got) ? std::abs(alpha_ * element.sum)
                                               : (1 + std::abs(alpha_)) * element.terms;
    return has_plain_bound_ && element.exponent == 0 &&
           is_finite(element.partials + element.terms) &&
           is_within(size + std::abs(beta_ * element.bias), safe_size_);
  }

  [[nodiscard]] double estimate_allowance(const Element& element) const noexcept {
    const auto [product, bias] = parts_of(element);
    return judge_.estimate_allowance(element,
                                     {std::abs(product + bias), std::abs(product), std::abs(bias)});
  }

  /// Nothing comes back if the queue failed.
  [[nodiscard]] std::optional<Judgement> judge(const Element& element, bool seems_wrong,
                                               const Block& tile, std::int64_t row,
                                               std::int64_t column) noexcept {
    if (searches_left_ == 0 || judge_.precision().is_exact()) {
      const std::optional<Judgement> quick = judge_.judge_quickly(element, 1, /*has_doubt=*/true);
      return quick ? *quick : judge_.judge_by_estimate(element);
    }
    // The tile's terms would not spare a wrong element its own sum.
    const bool is_alone = lone_sums_left_ > 0 && is_ordinary(element) &&
                          (seems_wrong || tile.c.rows * tile.c.columns >= kLargeTile);
    lone_sums_left_ -= is_alone ? 1 : 0;
    // An exhaustive check pays as much for an element that proves right.
    const std::optional<Judgement> full =
        is_alone ? confirmer_.judge_fully(row, column, 1, /*may_be_listed=*/false)
                 : confirmer_.judge(row, column, 1, /*may_be_listed=*/false);
    if (full && !full->is_right && full->doubt != Doubt::kNonFiniteInput) --searches_left_;
    return full;
  }

  [[nodiscard]] bool is_largest(const SampledElement& sample) const noexcept {
    return magnitude_bits(sample.error()) > magnitude_bits(largest_.error());
  }
  [[nodiscard]] bool is_largest_relative(const SampledElement& sample) const noexcept {
    return sample.error() * std::abs(largest_relative_.expected) >
           largest_relative_.error() * std::abs(sample.expected);
  }

  void add_wrong(const SampledElement& sample) noexcept {
    tally_.add_wrong(sample.column, sample.got);
    if (sampled_wrong_.items().empty()) largest_ = largest_relative_ = sample;
    if (sampled_wrong_.wants_next()) sampled_wrong_.keep(sample);
    if (is_largest(sample)) largest_ = sample;
    if (is_largest_relative(sample)) largest_relative_ = sample;
  }

  void list(const SampledElement& sample) noexcept {
    const auto is_it = [&](const SampledElement& x) {
      return x.batch == sample.batch && x.row == sample.row && x.column == sample.column;
    };
    if (std::none_of(wrong().begin(), wrong().end(), is_it)) wrong_[wrong_count_++] = sample;
  }

  static bool has_plain_bound(const Precision& p) noexcept {
    return !p.is_exact() && p.partial_unit + p.run_unit + p.offset_error == 0 &&
           !p.is_too_coarse() && !p.casts_to_f16;
  }

  const Problem& problem_;
  const Report& report_;
  Confirmer& confirmer_;
  const ElementJudge& judge_;
  double alpha_ = judge_.precision().product.scalars.alpha;
  double beta_ = judge_.precision().product.has_bias ? judge_.precision().product.scalars.beta : 0;
  bool has_plain_bound_ = has_plain_bound(judge_.precision()) && !problem_.c.first.is_quantized();
  double safe_size_ =
      std::min(judge_.precision().largest_sum, judge_.precision().largest_output) / 2;
  const Strips& strips_;
  ErrorTally tally_;
  std::int64_t searches_left_;
  /// Elements that may still be summed on their own, though they may prove right.
  std::int64_t lone_sums_left_ = 4 * searches_left_;
  std::int64_t batch_ = 0;
  std::array<std::array<SampledElement, kSamples>, 2> kept_ = {};
  Reservoir<SampledElement> any_{kept_[0]};
  Reservoir<SampledElement> sampled_wrong_{kept_[1]};
  SampledElement largest_;
  SampledElement largest_relative_;
  std::array<SampledElement, kSamples + 2> wrong_ = {};
  std::size_t wrong_count_ = 0;
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
