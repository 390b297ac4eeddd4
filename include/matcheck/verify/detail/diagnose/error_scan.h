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
#include "matcheck/verify/detail/diagnose/plain_estimate.h"
#include "matcheck/verify/detail/diagnose/reported_elements.h"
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

class ErrorScan {
 public:
  /// An explanation that leaves out a tenth of the wrong elements then fails 29 times in 30.
  static constexpr std::size_t kSamples = 32;
  /// With the two largest.
  static constexpr std::size_t kMostWrong = kSamples + 2;

  ErrorScan(const Problem& problem, const Report& report, Confirmer& confirmer,
            const Strips& strips, Diagnosis& diagnosis) noexcept
      : problem_(problem),
        reported_(report),
        confirmer_(confirmer),
        judge_(confirmer.element_judge()),
        strips_(strips),
        tally_(problem.geometry.m, problem.geometry.n, diagnosis),
        elements_(element_count(diagnosis.shape)),
        searches_left_(reported_.is_complete()
                           ? 0
                           : std::max<std::int64_t>(0, kLeastSearches - reported_.count() +
                                                           elements_ / kElementsPerSearch)) {}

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
    const std::span<const SampledElement> kept = sampled_wrong_.items();
    for (std::size_t turn = 0; turn < kSamples; ++turn) {
      if (scattered(turn) < kept.size()) list(kept[scattered(turn)]);
    }
    return true;
  }

  /// Those with the largest error and the largest relative error come first. The first few of the
  /// rest are from all over.
  [[nodiscard]] std::span<const SampledElement> wrong() const noexcept {
    return {wrong_.data(), wrong_count_};
  }
  /// Right and wrong alike.
  [[nodiscard]] std::span<const SampledElement> any() const noexcept {
    return {any_.data(), any_count_};
  }
  /// The first element that is wrong by far more than an estimate could be off, if there is one.
  [[nodiscard]] const std::optional<SampledElement>& first_far_off() const noexcept {
    return first_far_off_;
  }

 private:
  /// Proving an element wrong takes a search of 67 orders of summation, which costs as much as
  /// recomputing 2,000 elements. The report's findings count toward this budget, and past it an
  /// estimate of the allowance decides.
  static constexpr std::int64_t kLeastSearches = 2;
  static constexpr std::int64_t kElementsPerSearch = 1 << 15;
  /// A rough tile this large costs more to load again with its terms than 8 searches do.
  static constexpr std::int64_t kLargeTile = 1 << 14;
  /// Up to K = 2^20, no order of summation is allowed this many times the estimate.
  static constexpr double kFarOff = 1024;

  /// Correct sums in unusual orders reach about the estimate, and not this many times it.
  static constexpr double kBeyondEstimates = 4;

  /// Each index below kSamples once, in steps near the golden section.
  static std::size_t scattered(std::size_t turn) noexcept { return turn * 13 % kSamples; }

  /// It is one function, so that an element stays in registers unless it needs a closer look.
  [[gnu::flatten]] [[nodiscard]] bool scan_row(const Block& tile, std::int64_t row) noexcept {
    const std::int64_t start = tile.position(row, 0);
    const std::int64_t first_column = start % problem_.geometry.n;
    const std::int64_t line = start / problem_.geometry.n - batch_ * problem_.geometry.m;
    tally_.start_row(batch_, line);
    if (batch_ == strips_.batch) keep_in_strips(tile, row, line, first_column);
    const bool is_plain = has_plain_bound_ && confirmer_.element(row, 0).exponent == 0;
    const double* const got = confirmer_.row_of(ConfirmScratch::kOutput, row);
    const double* const sums = confirmer_.row_of(ConfirmScratch::kSums, row);
    const double* const partials = confirmer_.row_of(ConfirmScratch::kPartialSums, row);
    const double* const biases = confirmer_.row_of(ConfirmScratch::kBias, row);
    for (std::int64_t column = 0; column < tile.c.columns; ++column) {
      const bool is_sampled = scanned_++ == next_any_;
      const double bias = tile.bias ? biases[column] : 0;
      const Strip::Value right = parts_of(sums[column], bias);
      SampledElement sample = {batch_,      line,          first_column + column,
                               got[column], right.total(), right.bias};
      const ElementSizes sizes = {std::abs(sample.expected), std::abs(right.product),
                                  std::abs(right.bias)};
      const double error = sample.error();
      const bool is_clear = is_within(error, estimate_.least(sizes.result, partials[column]));
      if (is_plain && is_clear && !is_sampled) continue;
      sample.allowed =
          share_of_estimate_ *
          estimate_(sums[column], confirmer_.likely_terms(row, column), partials[column], sizes);
      const bool may_be_proved = (searches_left_ > 0 || reported_.knows_of(start + column)) &&
                                 !is_clear && is_close(sample);
      if (!is_plain || may_be_proved ||
          !is_within(sizes.product + sizes.bias + error + sample.allowed, safe_size_))
          [[unlikely]] {
        if (!examine(tile, row, column, {batch_, line, sample.column}, is_sampled)) return false;
        continue;
      }
      if (is_sampled) keep_any(sample);
      if (!is_clear && error > sample.allowed) add_wrong(sample);
    }
    return true;
  }

  /// Whether some order of summation might be allowed the error.
  static bool is_close(const SampledElement& sample) noexcept {
    return is_within(sample.error(), kFarOff * sample.allowed);
  }

  /// Judges and counts any element. `sample` has only its place. Returns false if the queue failed.
  MATCHECK_RARE [[nodiscard]] bool examine(const Block& tile, std::int64_t row, std::int64_t column,
                                           SampledElement sample, bool is_sampled) noexcept {
    Element element = confirmer_.element(row, column);
    const Strip::Value right = parts_of(element);
    sample.got = element.got;
    sample.bias = right.bias;
    sample.expected = right.total();
    const bool is_clear =
        judge_.is_plainly_right(element, {.result = std::abs(sample.expected)}, sample.error(), 1);
    if (is_clear && !is_sampled) return true;

    element.terms = confirmer_.likely_terms(row, column);
    const double estimate = estimate_allowance(element);
    sample.allowed = share_of_estimate_ * estimate;
    bool is_wrong = !is_within(sample.error(), sample.allowed);
    const bool is_open = !is_clear && is_close(sample);
    const Finding* const finding =
        is_open ? reported_.find(tile.position(row, column), sample.got) : nullptr;
    const bool is_proven = finding != nullptr && !is_within(sample.error(), finding->allowed);
    if (!is_ordinary(element) || (is_open && !is_proven && searches_left_ > 0)) {
      const std::optional<Judgement> judgement = judge(element, is_wrong, tile, row, column);
      if (!judgement) return false;
      sample.expected = judgement->expected;
      sample.allowed = judgement->allowance.total();
      is_wrong = judgement->is_wrong();
      if (judgement->doubt != Doubt::kNone) sample.expected = std::bit_cast<double>(kNanBits);
    }
    if (is_proven && is_finite(sample.expected)) {
      is_wrong = true;
      sample.allowed = finding->allowed;
      learn_share(finding->allowed / estimate);
    } else if (is_wrong && is_open && finding == nullptr && reported_.is_complete()) {
      is_wrong = false;
      sample.allowed = std::max(sample.allowed, sample.error());
    }
    if (is_sampled) keep_any(sample);
    if (is_wrong && !is_clear) add_wrong(sample);
    return true;
  }

  /// On normal data the estimate is a few times the allowance, and would excuse the findings that
  /// the report had no room for. The listed ones tell by how much.
  void learn_share(double share) noexcept {
    largest_share_ = max_magnitude(largest_share_, share);
    if (++shares_ == reported_.count() && reported_.has_unlisted() && is_within(largest_share_, 1))
      share_of_estimate_ = largest_share_;
  }

  /// One element comes from each of kSamples equal stretches of the scan.
  void keep_any(const SampledElement& sample) noexcept {
    constexpr auto kCount = static_cast<std::int64_t>(kSamples);
    const bool keeps_all = elements_ <= kCount;
    any_[keeps_all ? any_count_ : scattered(any_count_)] = sample;
    next_any_ = position_of_any(++any_count_);
  }
  /// Past the last stretch it is beyond the output.
  [[nodiscard]] std::int64_t position_of_any(std::size_t index) const noexcept {
    constexpr auto kCount = static_cast<std::int64_t>(kSamples);
    const auto stretch = static_cast<std::int64_t>(index);
    if (elements_ <= kCount) return stretch;
    const double share = static_cast<double>(random_bits(0, index) >> 32U) * 0x1p-32;
    const std::int64_t first = stretch * elements_ / kCount;
    const std::int64_t length = (stretch + 1) * elements_ / kCount - first;
    return first + static_cast<std::int64_t>(share * static_cast<double>(length));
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
    const double* const sums = confirmer_.row_of(ConfirmScratch::kSums, row);
    const double* const bias = confirmer_.row_of(ConfirmScratch::kBias, row);
    const int exponent = confirmer_.element(row, 0).exponent;
    const auto parts = [&](std::int64_t at) {
      return parts_of(sums[at - first], tile.bias ? bias[at - first] : 0, exponent);
    };
    const std::int64_t end = first + tile.c.columns;
    if (strips_.is_whole || strips_.of_columns.holds(line)) {
      for (std::int64_t at = first; at < end; ++at) strips_.of_columns.at(at, line) = parts(at);
    }
    if (strips_.is_whole) return;
    const Strip& across = strips_.of_rows;
    for (std::int64_t at = std::max(first, across.first); at < end && across.holds(at); ++at)
      across.at(line, at) = parts(at);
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
    if (sampled_wrong_.wants_next()) {
      if (sampled_wrong_.items().empty()) largest_ = largest_relative_ = sample;
      sampled_wrong_.keep(sample);
    }
    if (!first_far_off_ && !is_within(sample.error(), kBeyondEstimates * sample.allowed))
      first_far_off_ = sample;
    if (is_largest(sample)) largest_ = sample;
    if (is_largest_relative(sample)) largest_relative_ = sample;
  }

  void list(const SampledElement& sample) noexcept {
    const auto is_it = [&](const SampledElement& x) {
      return x.batch == sample.batch && x.row == sample.row && x.column == sample.column;
    };
    // Only the two largest may have been sampled too.
    if (std::ranges::none_of(wrong().first(std::min<std::size_t>(wrong_count_, 2)), is_it))
      wrong_[wrong_count_++] = sample;
  }

  static bool has_plain_bound(const Precision& p) noexcept {
    return !p.is_exact() && p.partial_unit + p.run_unit + p.offset_error == 0 &&
           !p.is_too_coarse() && !p.casts_to_f16;
  }

  const Problem& problem_;
  ReportedElements reported_;
  Confirmer& confirmer_;
  const ElementJudge& judge_;
  double alpha_ = judge_.precision().product.scalars.alpha;
  double beta_ = judge_.precision().product.has_bias ? judge_.precision().product.scalars.beta : 0;
  bool has_plain_bound_ = has_plain_bound(judge_.precision()) && !problem_.c.first.is_quantized();
  PlainEstimate estimate_{confirmer_.element_judge().bound()};
  double share_of_estimate_ = 1;
  double largest_share_ = 0;
  std::int64_t shares_ = 0;
  double safe_size_ =
      std::min(judge_.precision().largest_sum, judge_.precision().largest_output) / 2;
  const Strips& strips_;
  ErrorTally tally_;
  std::int64_t elements_;
  std::int64_t searches_left_;
  /// Elements that may still be summed on their own, though they may prove right.
  std::int64_t lone_sums_left_ = 4 * searches_left_;
  std::int64_t batch_ = 0;
  std::int64_t scanned_ = 0;
  std::int64_t next_any_ = position_of_any(0);
  std::array<SampledElement, kSamples> any_ = {};
  std::size_t any_count_ = 0;
  std::array<SampledElement, kSamples> kept_ = {};
  Reservoir<SampledElement> sampled_wrong_{kept_};
  std::optional<SampledElement> first_far_off_;
  SampledElement largest_;
  SampledElement largest_relative_;
  std::array<SampledElement, kMostWrong> wrong_ = {};
  std::size_t wrong_count_ = 0;
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
