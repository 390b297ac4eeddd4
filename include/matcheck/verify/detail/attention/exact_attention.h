#pragma once

// Recomputes one row of attention in double precision, with the sums that its allowance needs.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numeric>
#include <span>

#include "matcheck/verify/detail/attention/allowance.h"
#include "matcheck/verify/report.h"

namespace matcheck::detail::inline MATCHECK_MODE {

class ExactAttention {
 public:
  enum class State : std::uint8_t {
    kComputed,
    kNoVisibleKey,
    /// In the query, the sink, or a visible key or its mask.
    kNonFiniteInput,
    /// Even doubles cannot hold a score.
    kOverflow,
  };

  ExactAttention(Arena& arena, const AttentionProblem& problem, const AttentionPrecision& precision,
                 const HostKernels& kernels, const AttentionKernels& sum_kernels) noexcept
      : problem_(&problem),
        precision_(&precision),
        kernels_(&kernels),
        sum_kernels_(sum_kernels),
        largest_terms_(precision.largest_score /
                       std::max(1.0, kToBaseTwo * std::abs(problem.scale))),
        keys_(arena.take<Key>(problem.most_keys_of_a_row())),
        query_(arena.take<double>(round_up(problem.width, Matrix::kLinePadding))),
        line_(arena.take<double>(std::max(problem.width, problem.value_width))),
        ties_(arena.take<Tie>(problem.value_width + 1)),
        columns_(arena.take<ValueSums>(problem.value_width)),
        sums_(arena.take<AttentionSums>(problem.value_width)) {}

  /// The other members describe the last row that gave kComputed. Until `add_up_ties`, its sums
  /// take no keys to tie.
  State compute(const KeyHead& head, const QueryRow& row) noexcept {
    head_ = head;
    const State state = score_keys(row);
    if (state != State::kComputed) return state;
    weigh_keys(row);
    sum_values();

    return state;
  }

  /// A value that is not finite makes `magnitude` so.
  [[nodiscard]] const AttentionSums& sums(std::int64_t column) const noexcept {
    return sums_[column];
  }
  [[nodiscard]] RowAllowance allowance() const noexcept {
    return {*precision_, key_count(), normaliser_, gain_};
  }
  /// The most that `add_up_ties` could make of the allowance.
  [[nodiscard]] double allowance_if_all_tie(std::int64_t column) const noexcept {
    const auto tied = [](WeightSums sums) {
      sums.spread = sums.rounding;
      return sums;
    };
    AttentionSums sums = sums_[column];
    sums.weights = tied(sums.weights);
    return RowAllowance(*precision_, key_count(), tied(normaliser_), gain_)(sums);
  }
  [[nodiscard]] double key_count() const noexcept { return static_cast<double>(count_); }
  /// Every key has a finite mask that is meant to hide it.
  [[nodiscard]] bool is_all_masked() const noexcept { return highest_mask_ <= kMaskingLevel; }
  /// Every logit could overflow to -inf in the kernel, which then sees no key.
  [[nodiscard]] bool may_see_no_key() const noexcept {
    return is_all_masked() && -highest_mask_ > precision_->largest_score / kToBaseTwo;
  }
  /// A score, or a cast of the query or a key, could overflow in the kernel.
  [[nodiscard]] bool may_overflow() const noexcept { return may_overflow_; }
  /// The sum of the weights before they are normalised.
  [[nodiscard]] double total() const noexcept { return total_; }

  /// Keys with nearly the same logit round alike, and so do those with nearly the same score.
  void add_up_ties() noexcept {
    if (normaliser_.rounding == 0) return;
    add_up_ties_in(&Key::logit);
    if (precision_->rounding.score > 0) add_up_ties_in(&Key::score);
  }

  /// Why the last row's query and this key could give a score that is not finite, if they could.
  [[nodiscard]] Doubt doubt_about(const Matrix& key) noexcept {
    if (!is_beyond_range(sum_kernels_.multiply_key(query_, key), key)) return Doubt::kNone;
    return is_finite(largest_of(key)) ? Doubt::kPossibleOverflow : Doubt::kNonFiniteInput;
  }

 private:
  using Key = WeighedKey;

  /// The sum over the keys that tie, and that of the squares of such sums.
  struct Tie {
    double sum = 0;
    double squares = 0;
  };

  /// Larger errors change a weight beyond any use, and their exponentials would overflow.
  static constexpr double kLargestExponent = 50;
  /// Kernels that work in base 2 multiply their logits by log2(e).
  static constexpr double kToBaseTwo = 1.45;

  [[nodiscard]] std::span<Key> keys() const noexcept { return {keys_, keys_ + count_}; }

  /// NaN is the largest.
  [[nodiscard]] double largest_of(const Matrix& row) noexcept {
    kernels_->fetch(row, line_);
    return std::accumulate(line_, line_ + row.columns, 0.0, max_magnitude);
  }

  [[nodiscard]] bool is_beyond_range(const KeyProduct& product, const Matrix& key) noexcept {
    const double largest = precision_->key.largest;
    return !is_within(product.terms, largest_terms_) ||
           (!is_within(product.key_sum, largest) && !is_within(largest_of(key), largest));
  }

  State score_keys(const QueryRow& row) noexcept {
    std::fill_n(query_, round_up(problem_->width, Matrix::kLinePadding), 0.0);
    kernels_->fetch(row.query, query_);
    const double largest_query = largest_of(row.query);
    query_sum_ = 0;
    for (std::int64_t column = 0; column < problem_->width; ++column)
      query_sum_ += std::abs(query_[column]);
    may_overflow_ = !is_within(largest_query, precision_->query.largest);
    count_ = 0;
    highest_mask_ = std::numeric_limits<double>::lowest();
    bool sees_any = false;
    State state = State::kComputed;
    row.keys.for_each_tile([&](KeyRange tile) {
      std::array<double, kAttentionTileKeys> masks;
      row.read_mask(*kernels_, tile, masks.data());
      for (std::int64_t key = tile.first; key < tile.end && state == State::kComputed; ++key) {
        const double mask = masks[static_cast<std::size_t>(key - tile.first)];
        if (is_hidden(mask)) continue;
        sees_any = true;
        state = score_key(key, mask);
      }
    });
    if (!sees_any) return State::kNoVisibleKey;
    if (!is_finite(largest_query) || (row.sink != nullptr && !is_finite(*row.sink)))
      return State::kNonFiniteInput;
    return state == State::kComputed && count_ == 0 ? State::kNonFiniteInput : state;
  }

  State score_key(std::int64_t index, double mask) noexcept {
    if (!is_finite(mask)) return State::kNonFiniteInput;
    const bool is_masked = mask <= kMaskingLevel;
    const Matrix key = head_.keys.take_rows(index, 1);
    const KeyProduct dot = sum_kernels_.multiply_key(query_, key);
    const double scale = std::abs(problem_->scale);
    const double terms = scale * dot.terms;
    if (!is_finite(terms)) {
      if (is_finite(largest_of(key))) return State::kOverflow;
      return is_masked ? State::kComputed : State::kNonFiniteInput;
    }
    const double score = problem_->scale * dot.sum;
    const double cap = problem_->softcap;
    const double logit = (cap > 0 ? cap * std::tanh(score / cap) : score) + mask;
    if (!is_finite(logit)) return State::kOverflow;
    const double lost =
        scale * (precision_->query.loss * dot.key_sum + precision_->key.loss * query_sum_);
    keys_[count_++] = {
        .index = index,
        .score = score,
        .logit = logit,
        .weight = 0,
        .coherent = precision_->coherent.of(terms, std::abs(score), std::abs(mask)) + lost,
        .rounding = precision_->rounding.of(terms, std::abs(score), std::abs(mask)),
        .is_masked = is_masked};
    highest_mask_ = std::max(highest_mask_, mask);
    may_overflow_ |= is_beyond_range(dot, key) ||
                     (!is_masked && std::abs(logit) > precision_->largest_score / kToBaseTwo);
    return State::kComputed;
  }

  void weigh_keys(const QueryRow& row) noexcept {
    double top = row.sink == nullptr ? keys_[0].logit : *row.sink;
    for (const Key& key : keys()) top = std::max(top, key.logit);
    total_ = row.sink == nullptr ? 0 : std::exp(*row.sink - top);
    for (Key& key : keys()) {
      key.weight = std::exp(key.logit - top);
      total_ += key.weight;
    }
    normaliser_ = {};
    double least_total = 0;
    const double log_keys = std::log(key_count());
    const auto weigh = [&](Key& key) {
      const double depth = std::min(top - key.logit, std::numeric_limits<double>::max());
      key.coherent += precision_->shift_error(top);
      key.rounding += precision_->depth_error(depth, log_keys);
      const double error = key.coherent + key.rounding;
      key.weight /= total_;
      // Up to 1, exp(error) - 1 is below error + error^2.
      const double change =
          error < 0x1p-4
              ? key.weight * error * (1 + error)
              : std::exp(std::min(error - depth, kLargestExponent)) / total_ - key.weight;
      least_total += key.weight * (error < 0x1p-4 ? 1 - error : std::exp(-error));
      key.coherent =
          change * opaque(key.coherent / error) + std::min(key.weight, precision_->weight_loss);
      key.rounding = change * opaque(key.rounding / error);
      normaliser_.coherent += key.coherent;
      normaliser_.rounding += key.rounding;
      normaliser_.spread += key.rounding * key.rounding;
    };
    for (Key& key : keys()) weigh(key);
    if (row.sink != nullptr) {
      Key sink = {.index = 0,
                  .score = 0,
                  .logit = *row.sink,
                  .weight = std::exp(*row.sink - top),
                  .coherent = precision_->coherent.of(0, 0, std::abs(*row.sink)),
                  .rounding = precision_->rounding.of(0, 0, std::abs(*row.sink)),
                  .is_masked = false};
      weigh(sink);
    }
    normaliser_.spread = std::sqrt(normaliser_.spread);
    gain_ = 1 / std::max(least_total, std::exp(-kLargestExponent));
    // The values of keys that a finite mask hides may hold anything.
    count_ = std::remove_if(keys_, keys_ + count_,
                            [](const Key& key) { return key.is_masked && key.coherent == 0; }) -
             keys_;
  }

  /// How often an online softmax meets a new largest logit, in the worse direction.
  [[nodiscard]] double count_rescalings() const noexcept {
    const auto count = [](auto key, auto end) {
      double rises = 0;
      for (auto highest = key; key != end; ++key) {
        if (key->logit <= highest->logit) continue;
        highest = key;
        ++rises;
      }
      return rises;
    };
    return std::max(count(keys().begin(), keys().end()), count(keys().rbegin(), keys().rend()));
  }

  void sum_values() noexcept {
    sum_kernels_.sum_values(head_.values, keys(), columns_);
    // Each rescaling rounds its factor and its product.
    const double rescalings = 2 * count_rescalings();
    for (std::int64_t column = 0; column < problem_->value_width; ++column) {
      const ValueSums& sums = columns_[column];
      const double partials = std::max(sums.forward, sums.backward) + rescalings * sums.peak;
      sums_[column] = {.value = sums.value,
                       .magnitude = sums.magnitude,
                       .partials = std::min(partials, key_count() * sums.magnitude),
                       .peak = sums.peak,
                       .largest = sums.largest,
                       .weights = {sums.coherent, sums.rounding, std::sqrt(sums.squares)}};
    }
  }

  /// A rounding error repeats every one or two times its bound, so keys within half of that tie.
  void add_up_ties_in(double Key::*field) noexcept {
    const std::span<Key> sorted = keys();
    std::sort(sorted.begin(), sorted.end(),
              [field](const Key& x, const Key& y) { return x.*field < y.*field; });
    // The last one is the normaliser's.
    const std::int64_t columns = problem_->value_width;
    const std::span<Tie> ties(ties_, ties_ + columns + 1);
    std::fill(ties.begin(), ties.end(), Tie());
    for (auto key = sorted.begin(); key != sorted.end();) {
      const double start = (*key).*field;
      do {
        kernels_->fetch(head_.values.take_rows(key->index, 1), line_);
        for (std::int64_t column = 0; column < columns; ++column)
          ties_[column].sum += key->rounding * std::abs(line_[column]);
        ties.back().sum += key->rounding;
      } while (++key != sorted.end() && (*key).*field - start <= normaliser_.rounding / 2);
      for (Tie& tie : ties) tie = {0, tie.squares + tie.sum * tie.sum};
    }
    for (std::int64_t column = 0; column <= columns; ++column) {
      double& spread = column < columns ? sums_[column].weights.spread : normaliser_.spread;
      spread = std::max(spread, std::sqrt(ties_[column].squares));
    }
  }

  const AttentionProblem* problem_;
  const AttentionPrecision* precision_;
  const HostKernels* kernels_;
  AttentionKernels sum_kernels_;
  /// Beyond this sum of terms, a score may overflow before or after it is scaled.
  double largest_terms_;
  Key* keys_;
  double* query_;
  double* line_;
  Tie* ties_;
  ValueSums* columns_;
  AttentionSums* sums_;

  KeyHead head_;
  std::int64_t count_ = 0;
  double query_sum_ = 0;
  double total_ = 0;
  double gain_ = 1;
  WeightSums normaliser_;
  double highest_mask_ = 0;
  bool may_overflow_ = false;
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
