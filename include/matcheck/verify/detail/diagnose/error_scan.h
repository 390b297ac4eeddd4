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
#include "matcheck/verify/detail/confirm/confirmer.h"
#include "matcheck/verify/detail/diagnose/error_tally.h"
#include "matcheck/verify/detail/diagnose/samples.h"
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

  ErrorScan(const Problem& problem, Confirmer& confirmer, const Strips& strips,
            Diagnosis& diagnosis) noexcept
      : problem_(problem),
        confirmer_(confirmer),
        judge_(confirmer.element_judge()),
        rules_(confirmer.element_judge().bound().sample_rules()),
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
  /// Up to K = 2^20, no order of summation is allowed this many times the estimate.
  static constexpr double kFarOff = 1024;

  [[nodiscard]] bool scan_row(const Block& tile, std::int64_t row) noexcept {
    const std::int64_t start = tile.position(row, 0);
    SampledElement sample = {.batch = batch_,
                             .row = start / problem_.geometry.n % problem_.geometry.m,
                             .column = start % problem_.geometry.n};
    tally_.start_row(batch_, sample.row);
    for (std::int64_t column = 0; column < tile.c.columns; ++column, ++sample.column) {
      Element element = confirmer_.element(row, column);
      const double product = scaled_product(rules_.alpha, element.sum, element.exponent);
      sample.got = element.got;
      sample.bias = opaque(rules_.beta * element.bias);
      sample.expected = opaque(opaque(product) + sample.bias);
      if (batch_ == strips_.batch) keep_in_strips(sample, product);
      const bool is_sampled = any_.wants_next();
      const bool is_clear = judge_.is_plainly_right(element, {.result = std::abs(sample.expected)},
                                                    sample.error(), 1);
      if (is_clear && !is_sampled) continue;

      element.terms = confirmer_.likely_terms(row, column);
      sample.allowed = estimate_allowance(element, sample);
      bool is_wrong = !is_within(sample.error(), sample.allowed);
      const bool is_close = !is_clear && is_within(sample.error(), kFarOff * sample.allowed);
      if ((is_close && searches_left_ > 0) || !is_ordinary(element, sample)) {
        const std::optional<Judgement> judgement = judge(element, row, column);
        if (!judgement) return false;
        sample.expected = judgement->expected;
        sample.allowed = judgement->allowance.total();
        is_wrong = judgement->is_wrong();
        if (judgement->doubt != Doubt::kNone) sample.expected = std::bit_cast<double>(kNanBits);
      }
      if (is_sampled) any_.keep(sample);
      if (is_wrong && !is_clear) add_wrong(sample);
    }
    return true;
  }

  void keep_in_strips(const SampledElement& x, double product) const noexcept {
    if (strips_.of_rows.holds(x.column)) strips_.of_rows.at(x.row, x.column) = {product, x.bias};
    if (strips_.of_columns.holds(x.row)) strips_.of_columns.at(x.column, x.row) = {product, x.bias};
  }

  /// Whether `estimate_allowance` has all that the element needs: nothing could overflow either.
  [[nodiscard]] bool is_ordinary(const Element& element, const SampledElement& x) const noexcept {
    const double size =
        is_finite(x.got) ? std::abs(x.product()) : (1 + std::abs(rules_.alpha)) * element.terms;
    return has_plain_bound_ && element.exponent == 0 &&
           is_finite(element.partials + element.terms) &&
           is_within(size + std::abs(x.bias), safe_size_);
  }

  /// What ElementJudge::judge_by_estimate gives, at a tenth of its cost.
  [[nodiscard]] double estimate_allowance(const Element& element,
                                          const SampledElement& x) const noexcept {
    const double height = judge_.typical_height(element.sum, element.terms);
    const double partials = std::max(4 * element.partials, rules_.depth * height) + 16 * height;
    return rules_.result_unit * std::abs(x.expected) + rules_.product_unit * std::abs(x.product()) +
           (rules_.bias_unit + rules_.summed_bias_unit) * std::abs(x.bias) + rules_.underflow +
           std::abs(rules_.alpha) * least_allowance(&rules_.summation, element.terms, partials);
  }

  /// Nothing comes back if the queue failed.
  [[nodiscard]] std::optional<Judgement> judge(const Element& element, std::int64_t row,
                                               std::int64_t column) noexcept {
    if (searches_left_ == 0 || judge_.precision().is_exact()) {
      const std::optional<Judgement> quick = judge_.judge_quickly(element, 1, /*has_doubt=*/true);
      return quick ? *quick : judge_.judge_by_estimate(element);
    }
    // An exhaustive check pays as much for an element that proves right.
    const std::optional<Judgement> full = confirmer_.judge(row, column, 1, /*may_be_listed=*/false);
    if (full && !full->is_right && full->doubt != Doubt::kNonFiniteInput) --searches_left_;
    return full;
  }

  void add_wrong(const SampledElement& sample) noexcept {
    tally_.add_wrong(sample.column, sample.got);
    if (sampled_wrong_.items().empty()) largest_ = largest_relative_ = sample;
    if (sampled_wrong_.wants_next()) sampled_wrong_.keep(sample);
    if (magnitude_bits(sample.error()) > magnitude_bits(largest_.error())) largest_ = sample;
    if (sample.error() * std::abs(largest_relative_.expected) >
        largest_relative_.error() * std::abs(sample.expected))
      largest_relative_ = sample;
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
  Confirmer& confirmer_;
  const ElementJudge& judge_;
  SampleRules rules_;
  bool has_plain_bound_ = has_plain_bound(judge_.precision());
  double safe_size_ =
      std::min(judge_.precision().largest_sum, judge_.precision().largest_output) / 2;
  const Strips& strips_;
  ErrorTally tally_;
  std::int64_t searches_left_;
  std::int64_t batch_ = 0;
  Samples<SampledElement, kSamples> any_;
  Samples<SampledElement, kSamples> sampled_wrong_;
  SampledElement largest_;
  SampledElement largest_relative_;
  std::array<SampledElement, kSamples + 2> wrong_ = {};
  std::size_t wrong_count_ = 0;
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
