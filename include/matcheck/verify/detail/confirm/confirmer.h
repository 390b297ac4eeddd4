#pragma once

// Recomputes blocks of the output and judges each element on its own.

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <numeric>
#include <optional>
#include <span>

#include "matcheck/backend/detail/queue.h"
#include "matcheck/core/config.h"
#include "matcheck/verify/detail/confirm/element_judge.h"
#include "matcheck/verify/detail/confirm/parts_evidence.h"
#include "matcheck/verify/detail/confirm/tile_sizes.h"
#include "matcheck/verify/detail/lower/problem.h"
#include "matcheck/verify/detail/report/report_builder.h"

namespace matcheck::detail::inline MATCHECK_MODE {

struct ConfirmScratch {
  static constexpr std::int64_t kMaxColumns = 4096;
  /// For a thin problem, which is confirmed transposed. Its results stay in the first-level cache.
  static constexpr std::int64_t kThinColumns = 480;
  /// From here on, arithmetic takes longer than reading B. More rows are taken up to 32 MiB.
  static constexpr std::int64_t kFewRows = 8;

  ConfirmScratch() noexcept = default;
  ConfirmScratch(Arena& arena, const Problem& problem) noexcept {
    const Geometry& geometry = problem.geometry;
    rows =
        std::min(geometry.m, geometry.k * kRecomputedRows <= 1 << 22 ? kRecomputedRows : kFewRows);
    columns = problem.is_thin() ? kThinColumns : std::min(geometry.n, kMaxColumns);
    area = std::max(rows * std::min(columns, kMaxSentinels), std::min(rows, kFewRows) * columns);
    a = arena.take<double>(rows + 2, geometry.k);
    results = arena.take<double>(kResults * area + 2 * columns);
    if (problem.is_quantized() || has_offsets(problem.a.first))
      quantized = QuantizedTile(arena, rows, columns, area);
  }

  /// The arrays of a tile, each of `area` values.
  enum Result : std::uint8_t { kOutput, kBias, kSums, kTermSums, kPartialSums, kResults };
  [[nodiscard]] double* operator[](Result result) const noexcept { return results + result * area; }
  /// Two lines of `columns` values.
  [[nodiscard]] double* column_sizes() const noexcept { return results + kResults * area; }
  /// Lines of k values, which follow the rows of A.
  [[nodiscard]] double* b_column(std::int64_t k) const noexcept { return a + rows * k; }
  [[nodiscard]] double* terms(std::int64_t k) const noexcept { return a + (rows + 1) * k; }

  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::int64_t area = 0;
  double* a = nullptr;
  double* results = nullptr;
  QuantizedTile quantized;
};

/// Holds one recomputed tile at a time. Methods that return bool return false if the queue failed.
class Confirmer {
 public:
  Confirmer(Queue& queue, const ElementBound& bound, const ConfirmScratch& scratch,
            ReportBuilder& builder) noexcept
      : queue_(queue), judge_(bound), scratch_(scratch), builder_(builder) {}

  [[nodiscard]] ElementJudge& element_judge() noexcept { return judge_; }

  /// Judges every element of the block, until the builder has enough findings. `evidence` is what
  /// samples of the same product have shown.
  [[nodiscard]] bool confirm(const Block& block, const PartsEvidence& evidence) noexcept {
    may_overstate_terms_ = block.c.rows >= ConfirmScratch::kFewRows && !needs_terms_;
    const bool has_finished =
        for_each_tile(block, [&](const Block&) { return judge_tile(evidence); });
    may_overstate_terms_ = false;
    return has_finished;
  }

  /// As `for_each_tile`, for samples, which do not count as progress. Where the output's rounding
  /// is most of their allowance, they seldom need their terms.
  template <class Visit>
  [[nodiscard]] bool for_each_sample_tile(const Block& block, const Visit& visit) noexcept {
    may_overstate_terms_ = is_sampling_ = judge_.precision().has_coarse_output() && !needs_terms_;
    const bool has_finished = for_each_tile(block, visit, /*is_progress=*/false);
    may_overstate_terms_ = is_sampling_ = false;
    return has_finished;
  }

  /// As `for_each_tile`, where each tile does without its terms until `judge` needs them.
  template <class Visit>
  [[nodiscard]] bool for_each_rough_tile(const Block& block, const Visit& visit) noexcept {
    const bool is_rough = block.c.rows >= ConfirmScratch::kFewRows && !always_needs_terms();
    may_overstate_terms_ = is_rough;
    const bool has_finished = for_each_tile(block, [&](const Block& tile) {
      const bool goes_on = visit(tile);
      may_overstate_terms_ = is_rough;
      return goes_on;
    });
    may_overstate_terms_ = false;
    return has_finished;
  }

  /// An element's sum of |terms|, or in a rough tile a generous guess.
  [[nodiscard]] double likely_terms(std::int64_t row, std::int64_t column) const noexcept {
    return likely_terms(row_of(ConfirmScratch::kSums, row)[column],
                        row_of(ConfirmScratch::kTermSums, row)[column],
                        row_of(ConfirmScratch::kPartialSums, row)[column]);
  }

  /// Of the loaded tile. It has a bias only if the tile does.
  [[nodiscard]] const double* row_of(ConfirmScratch::Result result,
                                     std::int64_t row) const noexcept {
    return scratch_[result] + row * tile_.c.columns;
  }

  /// Loads each tile of the block in turn and calls `visit(tile)`, which returns false on a
  /// failure.
  template <class Visit>
  [[nodiscard]] bool for_each_tile(const Block& block, const Visit& visit,
                                   bool is_progress = true) noexcept {
    for (std::int64_t row = 0; row < block.c.rows; row += scratch_.rows) {
      const Block band = block.take_rows(row, std::min(scratch_.rows, block.c.rows - row));
      // Whole blocks of the host's kernel are the fastest.
      constexpr std::int64_t kKernelColumns = 48;
      std::int64_t width = std::min(scratch_.columns, scratch_.area / band.c.rows);
      if (kKernelColumns < width && width < band.c.columns) width -= width % kKernelColumns;
      if (builder_.is_done()) return true;
      if (!load_a(band.a)) return false;
      // A first row that is wrong all over fills the report from a narrow tile, without a read of
      // all B. Evidence about 16-bit parts needs wide ones.
      const bool starts_narrow = band.c.rows == 1 && builder_.report().recomputed_elements == 0 &&
                                 judge_.precision().partial_unit == 0;
      for (std::int64_t first = 0; first < band.c.columns && !builder_.is_done();
           first += tile_.c.columns) {
        const std::int64_t most = starts_narrow && first == 0 ? 2 * kKernelColumns : width;
        if (!load(band.take_columns(first, std::min({most, width, band.c.columns - first}))) ||
            !visit(tile_))
          return false;
        if (is_progress) queue_.count_judged(tile_.c.rows * tile_.c.columns);
      }
    }
    return true;
  }

  [[nodiscard]] Element element(std::int64_t row, std::int64_t column) const noexcept {
    const std::int64_t slot = row * tile_.c.columns + column;
    Element values = {.got = scratch_[ConfirmScratch::kOutput][slot],
                      .bias = tile_.bias ? scratch_[ConfirmScratch::kBias][slot] : 0,
                      .sum = scratch_[ConfirmScratch::kSums][slot],
                      .terms = scratch_[ConfirmScratch::kTermSums][slot],
                      .partials = scratch_[ConfirmScratch::kPartialSums][slot],
                      .exponent = exponents_[static_cast<std::size_t>(row)]};
    if (may_overstate_terms_ && is_finite(values.terms)) {
      values.terms = std::max(std::abs(values.sum), values.partials * per_depth_);
    }
    if (tile_.epilogue != nullptr) [[unlikely]] {
      values.epilogue = tile_.epilogue;
      values.position = builder_.first_position() + tile_.position(row, column);
    }
    scratch_.quantized.complete(values, tile_, row, column, judge_.precision());
    return values;
  }

  /// Adds the loaded tile's elements.
  void weigh_parts(PartsEvidence& evidence) noexcept {
    for (std::int64_t row = 0; judge_.precision().partial_unit > 0 && row < tile_.c.rows; ++row) {
      for (std::int64_t column = 0; column < tile_.c.columns; ++column)
        evidence.add(element(row, column), judge_);
    }
  }

  /// Judges an element of the loaded tile, allowing it `share` of the summation's allowance.
  /// Only one that `may_be_listed` as a finding needs its exact allowance. Nothing comes back if
  /// the queue failed.
  [[nodiscard]] std::optional<Judgement> judge(std::int64_t row, std::int64_t column,
                                               double share = 1,
                                               bool may_be_listed = true) noexcept {
    const Element values = element(row, column);
    const bool has_doubt = builder_.report().doubt != Doubt::kNone;
    const std::optional<Judgement> quick = judge_.judge_quickly(values, share, has_doubt);
    if (may_overstate_terms_ &&
        !(quick && (quick->is_right || quick->doubt == Doubt::kNonFiniteInput))) {
      may_overstate_terms_ = false;
      needs_terms_ = true;
      return load(tile_) ? judge(row, column, share, may_be_listed) : std::nullopt;
    }
    return quick ? quick : judge_fully(row, column, share, may_be_listed);
  }

  /// As `judge`, straight from the element's own factors. So a rough tile stays as it is.
  [[nodiscard]] std::optional<Judgement> judge_fully(std::int64_t row, std::int64_t column,
                                                     double share, bool may_be_listed) noexcept {
    const Element values = element(row, column);
    const std::int64_t k = tile_.b.rows;
    const auto line = [k](double* values_of_k) {
      return std::span(values_of_k, static_cast<std::size_t>(k));
    };
    queue_.fetch(tile_.b.take_columns(column, 1).transposed(), scratch_.b_column(k));
    if (!queue_.finish()) return std::nullopt;
    std::optional<ExactSum> sum =
        ExactSum::of(line(scratch_.a + row * k), values.exponent, line(scratch_.b_column(k)),
                     line(scratch_.terms(k)), judge_.precision());
    if (!sum) return Judgement{.doubt = Doubt::kNonFiniteInput};
    const bool needs_allowance = may_be_listed && share == 1 && builder_.lists_next_finding();
    const Judgement judgement =
        judge_.judge_fully(values, *sum, share, needs_allowance, queue_.stream());
    return queue_.finish() ? std::optional(judgement) : std::nullopt;
  }

  /// Enters the judgement on an element of the loaded tile in the builder.
  void record(std::int64_t row, std::int64_t column, const Judgement& judgement) noexcept {
    const std::int64_t position = tile_.position(row, column);
    if (judgement.is_right) {
      builder_.add_pass(judgement.used_share());
    } else if (judgement.is_wrong()) {
      builder_.add_finding({FindingKind::kElement, builder_.index_of(position),
                            element(row, column).got, judgement.expected,
                            judgement.allowance.total()});
    } else {
      builder_.add_doubt(judgement.doubt, position);
    }
  }

 private:
  /// Few random walks stay below a twelfth of their terms' norm on average, and that norm is 1.57
  /// sums over sqrt(K).
  [[nodiscard]] double likely_terms(double sum, double most, double partials) const noexcept {
    if (!may_overstate_terms_ || !is_finite(most)) return most;
    return std::min(most, std::abs(sum) + 8 * partials * std::sqrt(per_depth_));
  }

  /// Most of a long sum's allowance comes from its partial sums, unless the terms themselves round.
  [[nodiscard]] bool always_needs_terms() noexcept {
    const Precision& p = judge_.precision();
    return !p.is_exact() &&
           (p.depth() < 256 || p.product.input == DType::kF64 || judge_.bound().depends_on_terms());
  }

  [[nodiscard]] bool load_a(const Matrix& a) noexcept {
    queue_.fetch(a, scratch_.a);
    if (!queue_.finish()) return false;
    exponents_ = {};
    if (judge_.precision().product.input == DType::kF64 && a.columns > 0 &&
        !is_within(*scratch_.a, 0x1p400))
      shrinks_a_ = true;
    if (shrinks_a_) shrink_a(a);
    return true;
  }

  [[nodiscard]] bool load(const Block& tile) noexcept {
    tile_ = tile;
    queue_.fetch(tile.c, scratch_[ConfirmScratch::kOutput]);
    if (tile.bias) queue_.fetch(*tile.bias, scratch_[ConfirmScratch::kBias]);
    scratch_.quantized.load(tile, judge_.precision(), queue_);
    if (may_overstate_terms_) {
      // Whether an overflow is to blame depends on the terms.
      const double* const outputs = scratch_[ConfirmScratch::kOutput];
      if (!queue_.finish()) return false;
      may_overstate_terms_ = tile.bias || std::all_of(outputs, outputs + tile.c.columns, is_finite);
    }
    double* const terms = scratch_[ConfirmScratch::kTermSums];
    double* const partials = scratch_[ConfirmScratch::kPartialSums];
    const RecomputeJob job = {scratch_.a,
                              tile.a.rows,
                              tile.b,
                              tile.c.columns,
                              scratch_[ConfirmScratch::kSums],
                              terms,
                              partials,
                              may_overstate_terms_,
                              may_overstate_terms_ && is_sampling_};
    queue_.recompute(job);
    if (!queue_.finish()) return false;
    if (shrinks_a_ || judge_.precision().product.input != DType::kF64) return true;
    const auto may_have_overflowed = [](double x) { return !is_nan(x) && !is_within(x, 0x1p990); };
    shrinks_a_ = std::any_of(terms, terms + tile.c.rows * tile.c.columns, may_have_overflowed);
    if (!shrinks_a_) return true;
    shrink_a(tile.a);
    queue_.recompute(job);
    return queue_.finish();
  }

  /// Scales rows of doubles down so far that no sum of finite terms overflows, unless that would
  /// cost a small element bits. Otherwise each element would need an exact sum.
  MATCHECK_RARE void shrink_a(const Matrix& a) noexcept {
    constexpr int kSafeExponent = -70;  // K^2 is at most 2^62.
    for (std::int64_t row = 0; row < a.rows; ++row) {
      const std::span values(scratch_.a + row * a.columns, static_cast<std::size_t>(a.columns));
      const double largest = std::accumulate(values.begin(), values.end(), 0.0, max_magnitude);
      if (!is_finite(largest)) values[0] = std::bit_cast<double>(kNanBits);
      if (!is_finite(largest) || largest < power_of_two(kSafeExponent + 1)) continue;
      const int exponent = std::ilogb(largest) - kSafeExponent;
      const double least = std::ldexp(std::numeric_limits<double>::min(), exponent);
      if (std::any_of(values.begin(), values.end(),
                      [&](double x) { return x != 0 && std::abs(x) < least; }))
        continue;
      const double half = power_of_two(-exponent / 2);
      const double rest = power_of_two(-exponent + exponent / 2);
      for (double& value : values) value = opaque(value * half) * rest;
      exponents_[static_cast<std::size_t>(row)] = exponent;
    }
  }

  [[nodiscard]] bool judge_tile(const PartsEvidence& of_samples) noexcept {
    PartsEvidence evidence;
    weigh_parts(evidence);
    evidence.join(of_samples);
    ElementBound stated = judge_.bound();
    evidence.narrow(judge_.bound());
    evidence.narrow(stated, /*tolerated=*/0);
    b_sum_.reset();
    for (std::int64_t row = 0; row < tile_.c.rows; ++row) {
      if (!judge_row(row, stated)) return false;
    }
    return true;
  }

  /// Bounds the L1 norm of each column of the tile's B, reading it along its lines.
  [[nodiscard]] bool measure_b() noexcept {
    const Matrix& b = tile_.b;
    const bool by_row = b.has_contiguous_rows();
    double* const sums = by_row ? scratch_.b_column(b.rows) : scratch_.column_sizes();
    double* const maxima = by_row ? scratch_.terms(b.rows) : sums + b.columns;
    queue_.magnitudes({by_row ? b : b.transposed(), sums, maxima});
    if (!queue_.finish()) return false;
    b_sum_ = by_row ? std::accumulate(maxima, maxima + b.rows, 0.0)
                    : std::accumulate(sums, sums + b.columns, 0.0, max_magnitude);
    return true;
  }

  [[nodiscard]] bool judge_row(std::int64_t row, const ElementBound& stated) noexcept {
    const Precision& p = judge_.precision();
    const Scalars scalars = p.product.scalars;
    SumProfile profile = {.exponent = exponents_[static_cast<std::size_t>(row)]};
    ElementSizes largest;
    double largest_error = 0;
    double slope = tile_.epilogue != nullptr ? 0 : 1;
    for (std::int64_t column = 0; column < tile_.c.columns && !builder_.is_done(); ++column) {
      const Element values = element(row, column);
      const double product = opaque(scaled_product(scalars.alpha, values.sum, values.exponent));
      const double bias = opaque(scalars.beta * values.bias);
      const double expected = opaque(product + bias);
      const ElementSizes sizes = {std::abs(expected), std::abs(product), std::abs(bias),
                                  std::abs(scalars.alpha) * values.offset_terms, values.step};
      double error = std::abs(values.got - expected);
      // An element that needs no more than the closest so far changes nothing in the report.
      if (!judge_.is_plainly_right(values, sizes, error,
                                   std::min(1 - builder_.report().margin, 1.0))) {
        const std::optional<Judgement> judgement = judge(row, column);
        if (!judgement) return false;
        record(row, column, *judgement);
        if (values.epilogue != nullptr && is_finite(error)) [[unlikely]] {
          // An error of exactly the allowance still passes.
          error = std::nextafter(judgement->error + judgement->allowance.storage, 1e308);
          slope = max_magnitude(slope, carry(*values.epilogue, values.position, 0, 0, p).slope);
        }
      }
      builder_.add_output(values.got);
      ++builder_.report().recomputed_elements;
      if (!is_finite(error)) continue;  // No finite error changes an infinity.
      profile.terms = std::max(profile.terms,
                               scratch_[ConfirmScratch::kTermSums][row * tile_.c.columns + column]);
      largest.raise_to(sizes);
      largest_error = std::max(largest_error, error);
    }
    if (builder_.report().finding_count > 0) return true;  // Only a pass states a limit.
    if (p.may_lose_factors()) {
      if (!b_sum_ && !measure_b()) return false;
      const double* const a = scratch_.a + row * tile_.a.columns;
      const double a_sum = std::accumulate(a, a + tile_.a.columns, 0.0,
                                           [](double sum, double x) { return sum + std::abs(x); });
      profile.lost = p.most_lost(a_sum, std::ldexp(*b_sum_, -profile.exponent));
    }
    builder_.add_detection_limit(
        p.is_exact() ? 1 : slope * stated.largest_allowance(profile, largest) + largest_error);
    return true;
  }

  Queue& queue_;
  ElementJudge judge_;
  const ConfirmScratch& scratch_;
  ReportBuilder& builder_;
  Block tile_ = {};
  std::optional<double> b_sum_;
  /// It turns true at the first element that a low estimate of its terms does not clear.
  bool needs_terms_ = always_needs_terms();
  bool may_overstate_terms_ = false;
  /// Samples state no limit, so they need no upper bound on their terms either.
  bool is_sampling_ = false;
  double per_depth_ = 1 / std::max(judge_.precision().depth(), 1.0);
  bool shrinks_a_ = false;
  /// Each row of A is its copy times 2 to this power.
  std::array<int, kRecomputedRows> exponents_ = {};
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
