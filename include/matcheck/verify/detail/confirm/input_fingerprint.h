#pragma once

// Finds rounded factors that no single element gives away, as TF32 in a long sum of positive terms.
// Such a kernel's errors follow the bits that it dropped, and a correct kernel's do not.
// docs/bounds.md derives the test.

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <optional>
#include <span>

#include "matcheck/backend/detail/queue.h"
#include "matcheck/core/config.h"
#include "matcheck/core/detail/random.h"
#include "matcheck/verify/detail/bounds/precision.h"
#include "matcheck/verify/detail/confirm/factor_sample.h"
#include "matcheck/verify/detail/confirm/ordered_replay.h"
#include "matcheck/verify/detail/confirm/rounding.h"
#include "matcheck/verify/detail/lower/problem.h"

namespace matcheck::detail::inline MATCHECK_MODE {

class InputFingerprint {
 public:
  struct Match {
    Rounding rounding;
    /// Of the sampled element that the rounding moves most.
    std::int64_t position;
    double got;
    double expected;
  };

  /// bf16, TF32, and HF32's wider form. Ties are too rare in f32 to tell their rules apart.
  static constexpr std::array<Rounding, 6> kCandidates = {{{8, Direction::kNearest},
                                                           {8, Direction::kTowardZero},
                                                           {11, Direction::kNearest},
                                                           {11, Direction::kTowardZero},
                                                           {12, Direction::kNearest},
                                                           {12, Direction::kTowardZero}}};

  /// A 16-bit output's own rounding covers the pattern.
  static bool applies(const Problem& problem, const Precision& p) noexcept {
    const auto is_plain_f32 = [](const Matrix& x) {
      return x.is_in_memory() && x.dtype == DType::kF32;
    };
    const Geometry& geometry = problem.geometry;
    return is_plain_f32(problem.a.first) && is_plain_f32(problem.b.first) &&
           problem.c.first.is_in_memory() && size_bytes(p.product.output) >= 4 &&
           geometry.m * geometry.n >= kFewestElements && geometry.k >= kFewestTerms &&
           is_undeclared(kCandidates.front(), p);
  }

  /// Requires `applies`. `host` multiplies copies of the factors.
  InputFingerprint(const Precision& precision, Queue& queue, Backend& host) noexcept
      : precision_(precision), sample_(queue), host_(host, {}) {}

  void divide(Arena& arena, const Geometry& geometry) noexcept {
    sample_.divide(arena, geometry);
    arrays_ = arena.take<double>(kReplays + std::ssize(kCandidates), kElements);
  }

  /// Looks at one sample of the block. A failure shows in the queue's status.
  [[nodiscard]] std::optional<Match> find(const Block& block) noexcept {
    if (block.c.rows * block.c.columns < kFewestElements) return std::nullopt;
    const Block wide = block.c.rows <= block.c.columns ? block : block.transposed();
    sample_.take(wide, kFirstLookRows, kFirstLookElements);
    if (!measure(/*replays=*/false) || !has_large_errors()) return std::nullopt;
    OrderedReplay ordered(precision_, sample_, wide, kCandidates);
    std::optional<Rounding> rounding = ordered.find_in_one_sum();
    if (!rounding) {
      sample_.take(wide, kRecomputedRows, kElements);
      if (!measure(/*replays=*/true)) return std::nullopt;
      const std::optional<std::size_t> best = best_candidate();
      if (!best) return std::nullopt;
      if (is_no_chance(*best)) return match_at_largest(replay_of(*best), kCandidates[*best]);
      rounding = ordered.find_in_several_sums();
    }
    if (!rounding || !measure(/*replays=*/false)) return std::nullopt;
    return match_at_largest(array(kErrors), *rounding);
  }

 private:
  /// By Hoeffding's inequality chance gets this far less than once in e^15, or 3 million, times.
  static constexpr double kLeastDeviations = 5.5;
  /// It takes d^2 independent parts to reach d deviations, and chance fits n parts to within a
  /// share f of their squares about once in f^(-n / 2) times. From this d on, those odds are
  /// enough.
  static constexpr double kLeastDeviationsOfCloseFit = 4;
  /// An eighth at 4 deviations, and a third at 5.5.
  static constexpr double kOddsOfCloseFit = 0x1p24;
  /// Two independent sums of 50 squares differ by this factor about once in a million times. A
  /// ramp reaches hundreds.
  static constexpr double kChanceRepeats = 4;
  /// A bias that is added last barely adds to the errors. One of this many sums of |terms| may have
  /// come first and does.
  static constexpr double kHarmlessBias = 8;
  /// A perfect match on n elements stands about 0.8 * sqrt(n) deviations out.
  static constexpr std::int64_t kFewestElements = 64;
  /// Up to here TF32's errors are 5 allowances or more, on positive data too.
  static constexpr std::int64_t kFewestTerms = 128;
  /// The errors hold the replay's once, and a correct kernel's not at all. The estimate deviates by
  /// 0.1 where a sum of 65,536 positive terms is taken in order.
  static constexpr double kSlopeTolerance = 0.4;
  /// In norms of the terms: TF32 errs by 0.6 * 2^-11, and 12 bits by half of that.
  static constexpr double kLeastError = 0x1p-14;

  static constexpr std::int64_t kElements = FactorSample::kMostElements;
  static constexpr std::size_t kBuckets = 1024;
  static constexpr std::int64_t kFirstLookRows = 3;
  static constexpr std::int64_t kFirstLookElements = 9;

  enum class Factor : std::uint8_t { kA, kB };
  static constexpr std::array kFactors = {Factor::kA, Factor::kB};

  /// Each has a value for every sampled element. Those of the replays come last.
  enum Array : std::uint8_t {
    kGot,
    kBias,
    kSums,
    kTerms,
    kChunkSums,
    kChunkTerms,
    kChunkPartials,
    kWeights,
    kTrend,
    kErrors,
    kReplays,
  };

  static bool is_undeclared(const Rounding& rounding, const Precision& p) noexcept {
    return p.input_unit < 2 * power_of_two(1 - rounding.bits);
  }

  [[nodiscard]] double* array(std::int64_t which) const noexcept {
    return arrays_ + which * kElements;
  }
  [[nodiscard]] double* replay_of(std::size_t candidate) const noexcept {
    return array(kReplays + static_cast<std::int64_t>(candidate));
  }
  [[nodiscard]] std::int64_t rows() const noexcept { return sample_.rows(); }
  [[nodiscard]] std::int64_t columns() const noexcept { return sample_.columns(); }
  [[nodiscard]] std::int64_t count() const noexcept { return sample_.count(); }
  [[nodiscard]] double dot(const double* x, const double* y) const noexcept {
    return std::inner_product(x, x + count(), y, 0.0);
  }
  [[nodiscard]] double expected(std::int64_t index) const noexcept {
    const Scalars scalars = precision_.product.scalars;
    return scalars.alpha * array(kSums)[index] + scalars.beta * array(kBias)[index];
  }

  [[nodiscard]] Match match_at_largest(const double* errors,
                                       const Rounding& rounding) const noexcept {
    const auto is_smaller = [](double x, double y) { return std::abs(x) < std::abs(y); };
    const std::int64_t index = std::max_element(errors, errors + count(), is_smaller) - errors;
    return {rounding, sample_.position(index), array(kGot)[index], expected(index)};
  }

  void add_chunk(const double* factors, std::int64_t length, double* sums) noexcept {
    Matrix b = Matrix::dense(DType::kF64, columns(), length).transposed();
    b.base = factors + rows() * length;
    host_.recompute({factors, rows(), b, columns(), array(kChunkSums), array(kChunkTerms),
                     array(kChunkPartials)});
    for (std::int64_t index = 0; index < count(); ++index) sums[index] += array(kChunkSums)[index];
  }

  /// Sets the errors, in sums of |terms|. Elements that cannot tell anything get a weight of 0.
  [[nodiscard]] bool measure(bool replays) noexcept {
    const std::int64_t arrays = kReplays + (replays ? std::ssize(kCandidates) : 0);
    for (std::int64_t which = 0; which < arrays; ++which) std::fill_n(array(which), count(), 0.0);
    sample_.fetch_results(array(kGot), array(kBias));
    const bool has_sums = sample_.for_each_chunk([&](double* factors, std::int64_t length) {
      add_chunk(factors, length, array(kSums));
      for (std::int64_t index = 0; index < count(); ++index)
        array(kTerms)[index] += array(kChunkTerms)[index];
      double* const rounded = factors + (rows() + columns()) * length;
      for (std::size_t which = 0; replays && which < kCandidates.size(); ++which) {
        if (!is_undeclared(kCandidates[which], precision_)) continue;
        std::transform(factors, rounded, rounded, kCandidates[which]);
        add_chunk(rounded, length, replay_of(which));
      }
    });
    const Scalars scalars = precision_.product.scalars;
    for (std::int64_t index = 0; has_sums && index < count(); ++index) {
      const double error = opaque((array(kGot)[index] - expected(index)) / scalars.alpha);
      const double weight =
          opaque(1 / max_magnitude(array(kTerms)[index], scalars.beta * array(kBias)[index] /
                                                             scalars.alpha / kHarmlessBias));
      if (!is_within(error * weight, 1)) continue;
      array(kWeights)[index] = weight;
      array(kErrors)[index] = error * weight;
    }
    return has_sums;
  }

  /// Spares most correct products the replays. A norm of terms is at least their sum over sqrt(K).
  [[nodiscard]] bool has_large_errors() const noexcept {
    const double* const weights = array(kWeights);
    const auto telling = std::count_if(weights, weights + count(), [](double x) { return x > 0; });
    return dot(array(kErrors), array(kErrors)) * precision_.depth() >=
           static_cast<double>(telling) * kLeastError * kLeastError;
  }

  /// Takes `share` of its mean from each row, or each column. It returns the means' sum of squares
  /// over all elements. A short line would lose too much with its mean.
  double take_means(double* x, bool of_rows, double share) const noexcept {
    constexpr std::int64_t kShortestLine = 8;
    const std::int64_t length = of_rows ? columns() : rows();
    const std::int64_t stride = of_rows ? 1 : columns();
    double squares = 0;
    for (std::int64_t line = 0; line < count() / length && length >= kShortestLine; ++line) {
      double* const first = x + line * (of_rows ? columns() : 1);
      double sum = 0;
      for (std::int64_t at = 0; at < length; ++at) sum += first[at * stride];
      const double mean = sum / static_cast<double>(length);
      for (std::int64_t at = 0; at < length; ++at) first[at * stride] -= share * mean;
      squares += mean * sum;
    }
    return squares;
  }

  void take_overall_mean(double* x) const noexcept {
    const double mean = std::accumulate(x, x + count(), 0.0) / static_cast<double>(count());
    std::for_each(x, x + count(), [mean](double& value) { value -= mean; });
  }

  /// On data of one sign, most of an error is shared by its whole row or column. Those few means
  /// must count no more than any one element does.
  void measure_means() noexcept {
    double* const rest = array(kChunkSums);
    std::copy_n(array(kErrors), count(), rest);
    take_overall_mean(rest);
    const double of_row = take_means(rest, /*of_rows=*/true, 1) / static_cast<double>(rows());
    const double of_column =
        take_means(rest, /*of_rows=*/false, 1) / static_cast<double>(columns());
    const double of_element = dot(rest, rest) / static_cast<double>(count());
    row_excess_ = of_row > of_element ? 1 - std::sqrt(of_element / of_row) : 0;
    column_excess_ = of_column > of_element ? 1 - std::sqrt(of_element / of_column) : 0;
  }

  void whiten(double* x) const noexcept {
    take_overall_mean(x);
    take_means(x, /*of_rows=*/true, row_excess_);
    take_means(x, /*of_rows=*/false, column_excess_);
  }

  /// Leaves what a biased accumulator cannot cause. Its errors follow the results, as do a part of
  /// those of truncated factors.
  void remove_trends(double* x) const noexcept {
    whiten(x);
    const double* const trend = array(kTrend);
    const double squares = dot(trend, trend);
    const double share = squares > 0 ? dot(x, trend) / squares : 0;
    for (std::int64_t index = 0; index < count(); ++index) x[index] -= share * trend[index];
  }

  [[nodiscard]] double weighed(std::int64_t index, double value) const noexcept {
    return array(kWeights)[index] > 0 ? array(kWeights)[index] * value : 0;
  }

  /// The one that explains most of the errors, among those that the errors hold about once.
  [[nodiscard]] std::optional<std::size_t> best_candidate() noexcept {
    const double* const sums = array(kSums);
    for (std::int64_t index = 0; index < count(); ++index)
      array(kTrend)[index] = weighed(index, sums[index]);
    measure_means();
    whiten(array(kTrend));
    remove_trends(array(kErrors));
    std::optional<std::size_t> best;
    double most_explained = 0;
    for (std::size_t which = 0; which < kCandidates.size(); ++which) {
      if (!is_undeclared(kCandidates[which], precision_)) continue;
      double* const replay = replay_of(which);
      for (std::int64_t index = 0; index < count(); ++index)
        replay[index] = weighed(index, replay[index] - sums[index]);
      remove_trends(replay);
      const double shared = dot(replay, array(kErrors));
      const double squares = dot(replay, replay);
      const double explained = 2 * shared - squares;
      if (!is_within(shared - squares, kSlopeTolerance * squares) || explained <= most_explained)
        continue;
      best = which;
      most_explained = explained;
    }
    return best;
  }

  /// Beside some partners, a correct accumulator does drop a factor's low bits: those of up to 3
  /// bits, and one over a small odd number n, since rounding x / n rounds x to n times the grid.
  /// The likeness falls as 1 / n, and to a few percent at 2^-8 from such a value.
  static bool is_simple(double partner) noexcept {
    const auto has_few_bits = [](double x, std::uint64_t low) {
      const std::uint64_t rest = std::bit_cast<std::uint64_t>(x) >> 44U & low;
      return rest == 0 || rest == low;
    };
    for (int odd = 3; odd < 16; odd += 2) {
      if (has_few_bits(partner * odd, 0xff)) return true;
    }
    return has_few_bits(partner, 0x3f);
  }

  /// 0 for one that does not count.
  [[nodiscard]] double as_partner(double x) const noexcept {
    return !is_finite(x) || is_simple(x) || is_simple(precision_.product.scalars.alpha * x) ? 0 : x;
  }

  /// Which way a rounding moves a factor, apart from its mean, times the factor's leading bit.
  /// Round numbers with a little noise lose that noise in any long sum. So it is 0 within an eighth
  /// of a last place from the mean, and where three bits fewer, or the declared ones, would give
  /// the same.
  [[nodiscard]] double lean_of(double factor, const Rounding& rounding) const noexcept {
    const double rounded = rounding(factor);
    if (!is_finite(factor) || rounded == factor ||
        rounded == Rounding{rounding.bits - 3, rounding.direction}(factor))
      return 0;
    for (const Direction direction : {Direction::kNearest, Direction::kTowardZero}) {
      if (declared_bits_ > 0 && rounded == Rounding{declared_bits_, direction}(factor)) return 0;
    }
    const double size = Rounding{1, Direction::kTowardZero}(factor);
    const double mean = rounding.direction == Direction::kNearest ? 0 : -0.5;
    const double places = (rounded - factor) / size * power_of_two(rounding.bits - 1) - mean;
    if (std::abs(places) < 0.125) return 0;
    return places > 0 ? size : -size;
  }

  static std::size_t bucket_of(double factor, const Rounding& rounding) noexcept {
    const auto leading =
        std::bit_cast<std::uint64_t>(factor) << 12U >> static_cast<unsigned>(64 - rounding.bits);
    return leading % kBuckets;
  }

  /// The errors' likeness to the replay's is a sum over the factors, of each one's lean times a
  /// weight. For a correct kernel each of those is as likely positive as negative, and this is
  /// their sum over their L2 norm. Factors with the same leading bits lean alike, and so count as
  /// one, however the data repeats them.
  [[nodiscard]] double significance(const Rounding& rounding) noexcept {
    whiten(array(kErrors));
    std::array<double, kBuckets> buckets = {};
    const auto add = [&](double factor, double weight) {
      buckets[bucket_of(factor, rounding)] += lean_of(factor, rounding) * weight;
    };
    const bool has_factors = sample_.for_each_chunk([&](double* factors, std::int64_t length) {
      double* const partners = factors + (rows() + columns()) * length;
      std::transform(factors, partners, partners, [&](double x) { return as_partner(x); });
      for (std::int64_t line = 0; line < rows() + columns(); ++line) {
        std::array<double, FactorSample::kChunk> weights = {};
        add_partners(line, partners, length, weights.data());
        for (std::int64_t k = 0; k < length; ++k)
          add(factors[line * length + k], weights[static_cast<std::size_t>(k)]);
      }
    });
    const double norm =
        std::sqrt(std::inner_product(buckets.begin(), buckets.end(), buckets.begin(), 0.0));
    if (!has_factors || !is_finite(norm) || norm == 0) return 0;
    return std::accumulate(buckets.begin(), buckets.end(), 0.0) / norm;
  }

  /// The sum of squares of the errors if the elements of `moved` moved this way, beside partners
  /// that count.
  template <class Move>
  [[nodiscard]] double squares_after(const Move& move_of, std::span<const Factor> moved) noexcept {
    double* const part = array(kTerms);
    std::fill_n(part, count(), 0.0);
    const bool has_factors = sample_.for_each_chunk([&](double* factors, std::int64_t length) {
      const std::int64_t size = (rows() + columns()) * length;
      for (const Factor factor : moved) {
        for (std::int64_t at = 0; at < size; ++at) {
          const bool moves = (at < rows() * length) == (factor == Factor::kA);
          factors[size + at] = moves ? move_of(factors[at]) : as_partner(factors[at]);
        }
        add_chunk(factors + size, length, part);
      }
    });
    for (std::int64_t index = 0; index < count(); ++index)
      part[index] = weighed(index, part[index]);
    remove_trends(part);
    return has_factors ? dot(part, part) : 0;
  }

  /// Of the part of a replay that no correct accumulator mimics: that of factors with a lean.
  [[nodiscard]] double telling_squares(const Rounding& rounding) noexcept {
    return squares_after([&](double x) { return lean_of(x, rounding) == 0 ? 0 : rounding(x) - x; },
                         kFactors);
  }

  /// Whether parts of the significance say the same, which voids it. In a ramp, each row of B has
  /// other leading bits but the same leans. Such parts add up to far more than under random signs.
  [[nodiscard]] bool has_repeated_parts(const Rounding& rounding) noexcept {
    const auto lean = [&](double x) { return lean_of(x, rounding); };
    const auto scattered = [&](double x) {
      return random_bits(0, bucket_of(x, rounding)) % 2 == 0 ? lean(x) : -lean(x);
    };
    // One factor's parts would hide the other's.
    return std::ranges::any_of(kFactors, [&](const Factor& factor) {
      return !is_within(squares_after(lean, {&factor, 1}),
                        kChanceRepeats * squares_after(scattered, {&factor, 1}));
    });
  }

  /// Whether most factors of A, or of B, nearly equal those of the next line. Any sum's errors are
  /// then as smooth as a replay's, and a few bends make them alike.
  [[nodiscard]] bool has_close_lines() noexcept {
    // Two to four last places of TF32.
    constexpr double kClose = 0x1p-9;
    std::array<std::int64_t, 2> close_over_far = {};
    const bool has_factors = sample_.for_each_chunk([&](double* factors, std::int64_t length) {
      for (std::int64_t line = 1; line < rows() + columns(); ++line) {
        std::int64_t& balance = close_over_far[line < rows() ? 0 : 1];
        for (std::int64_t at = line * length; line != rows() && at < (line + 1) * length; ++at) {
          const double step = factors[at] - factors[at - length];
          if (step != 0) balance += is_within(step, kClose * std::abs(factors[at])) ? 1 : -1;
        }
      }
    });
    return !has_factors || std::ranges::max(close_over_far) > 0;
  }

  /// About 100 elements are too few to stand out far, but may fit too closely for chance.
  [[nodiscard]] bool is_no_chance(std::size_t candidate) noexcept {
    const Rounding& rounding = kCandidates[candidate];
    const double* const errors = array(kErrors);
    const double* const replay = replay_of(candidate);
    const double unexplained = dot(errors, errors) - 2 * dot(errors, replay) + dot(replay, replay);
    const double deviations = significance(rounding);
    if (deviations < kLeastDeviationsOfCloseFit || has_close_lines() ||
        has_repeated_parts(rounding))
      return false;
    if (deviations >= kLeastDeviations) return true;
    const double share = std::pow(kOddsOfCloseFit, -2 / (deviations * deviations));
    return is_within(unexplained, share * telling_squares(rounding));
  }

  /// Adds each line that this one is multiplied with, times the error of their element.
  void add_partners(std::int64_t line, const double* partners, std::int64_t length,
                    double* weights) const noexcept {
    const bool is_row = line < rows();
    for (std::int64_t other = 0; other < (is_row ? columns() : rows()); ++other) {
      const std::int64_t index =
          is_row ? line * columns() + other : other * columns() + line - rows();
      const double error = array(kErrors)[index] * array(kWeights)[index];
      const double* const partner = partners + (is_row ? rows() + other : other) * length;
      for (std::int64_t k = 0; k < length; ++k) weights[k] += error * partner[k];
    }
  }

  const Precision& precision_;
  /// 0 if the inputs may not be rounded.
  int declared_bits_ = precision_.input_unit > 0 ? 2 - std::ilogb(precision_.input_unit) : 0;
  FactorSample sample_;
  Queue host_;
  /// The shares of their means that `whiten` takes from rows and from columns.
  double row_excess_ = 0;
  double column_excess_ = 0;
  double* arrays_ = nullptr;
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
