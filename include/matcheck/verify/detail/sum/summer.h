#pragma once

// The sum stage: turns the tensors of a panel into a few numbers for each row and group.

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <new>
#include <optional>

#include "matcheck/backend/detail/queue.h"
#include "matcheck/core/config.h"
#include "matcheck/verify/detail/sum/encoder.h"
#include "matcheck/verify/detail/sum/sum_store.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// A bias at or below this may be a mask. The mildest in use is -10,000.
inline constexpr double kMaskCeiling = -8192;
/// A mask for whole columns is damped like any huge bias, as far as coefficients reach.
inline constexpr double kColumnMaskCeiling = -1 / kSmallestCoefficient;

inline double mask_ceiling_of(const Matrix& bias) noexcept {
  return bias.row_stride_bytes == 0 || bias.rows == 1 ? kColumnMaskCeiling : kMaskCeiling;
}

/// Methods that return bool return false if the queue failed.
class Summer {
 public:
  enum class Mode : std::uint8_t {
    /// Each panel is waited for, and replaces the last.
    kPanels,
    /// The same, but the expected sums of all panels are kept, and the output is not summed.
    kExpectation,
  };

  /// With `sums_whole_rows`, encoding B also multiplies it by two rows of A.
  Summer(const Problem& problem, const PreparedChecksums* prepared, const ProbeOptions& probe,
         Scalars scalars, Mode mode, bool sums_whole_rows = false) noexcept
      : problem_(problem),
        prepared_(prepared),
        probe_(probe),
        scalars_(scalars),
        mode_(mode),
        sums_whole_rows_(sums_whole_rows) {
    const Geometry& geometry = problem.geometry;
    store_.m = geometry.m;
    store_.products = geometry.m == 0 || geometry.n == 0 ? 0 : problem.batch_count();
    store_.panel_rows = std::min(geometry.m, Panel::kMaxRows);
    store_.keeps_expected = mode != Mode::kPanels;
    if (store_.products > 1) choose_batches();
  }

  /// Takes what a SumStore points to.
  void divide_results(Arena& arena) noexcept {
    const Geometry& geometry = problem_.geometry;
    const std::int64_t rows = store_.keeps_expected ? store_.products * geometry.m
                                                    : store_.panel_products * store_.panel_rows;
    // In an expectation for several ranks, another may have a bias.
    const bool has_bias =
        problem_.bias || (mode_ == Mode::kExpectation && probe_.probe == Probe::kSharded);
    store_.expected =
        ExpectedSums(arena, rows, probe_.groups, has_bias, has_offsets(problem_.a.first));
    if (mode_ != Mode::kExpectation) {
      store_.output = OutputSums(arena, rows, probe_.groups, problem_.c.first.is_quantized());
    }
    if (prepared_ != nullptr && mode_ != Mode::kExpectation) {
      store_.coefficients = const_cast<Coefficients*>(&prepared_->coefficients);  // Only read.
    } else {
      store_.coefficients =
          arena.take<Coefficients>(store_.keeps_expected ? matrices_of_b() : encoded_at_once());
    }
    if (store_.keeps_expected) divide_kept_results(arena);
  }

  void divide_scratch(Arena& arena) noexcept {
    const Geometry& geometry = problem_.geometry;
    if (store_.products == 0) return;
    if (problem_.bias) bias_row_ = arena.take<double>(geometry.n);
    if (prepared_ == nullptr) divide_for_encoding(arena);
  }

  [[nodiscard]] const SumStore& store() const noexcept { return store_; }
  [[nodiscard]] const Checksums& checksums(std::int64_t index) const noexcept {
    if (prepared_ != nullptr) return *prepared_;
    return encodings_[store_.products_per_b == 1 ? index : 0];
  }
  /// Set if encoding has just summed whole rows of this product.
  [[nodiscard]] const Encoding* whole_rows(const Panel& panel, std::int64_t index) const noexcept {
    return sums_whole_rows_ && panel.starts_b && index < encoded_at_once() ? encodings_ + index
                                                                           : nullptr;
  }

  /// Both halves of the panel's sums, which are ready once the queue has finished. If the caller
  /// `takes_masks` out, rows that surely need that only get an infinite bias.
  MATCHECK_PASSING_PATH [[nodiscard]] bool sum(const Panel& panel, Queue& queue,
                                               bool takes_masks = false) noexcept {
    if (takes_masks && starts_with_mask(panel, queue)) {
      std::fill_n(store_.expected.bias_norms, panel.products * panel.rows * probe_.groups,
                  std::bit_cast<double>(kInfinityBits));
      return sum_products(panel, queue);
    }
    if (!sum_inputs(panel, queue)) return false;
    sum_output(store_, panel, problem_.c, problem_.geometry.batch, queue);
    return queue.status().ok();
  }

  /// For an expectation.
  MATCHECK_RARE [[nodiscard]] bool sum_all_inputs(Queue& queue) noexcept {
    return store_.for_each_panel(
        [&](const Panel& panel) { return sum_inputs(panel, queue) && queue.finish(); });
  }

  /// The first half, which says what the output's sums should be.
  [[nodiscard]] bool sum_inputs(const Panel& panel, Queue& queue) noexcept {
    return sum_products(panel, queue) &&
           (store_.expected.bias_sums == nullptr || sum_bias(panel, queue));
  }

 private:
  /// Whether the bias differs from row to row, and the first has an entry that would hide a
  /// product.
  MATCHECK_RARE [[nodiscard]] bool starts_with_mask(const Panel& panel,
                                                    Queue& queue) const noexcept {
    const Matrix bias = rows_of(*problem_.bias, panel);
    if (bias.row_stride_bytes == 0 || bias.column_stride_bytes == 0 || bias.rows < kRecomputedRows)
      return false;
    queue.fetch(bias.take_rows(0, 1), bias_row_);
    const double ceiling = kMaskCeiling - 16 / format_of(problem_.c.first.dtype).unit();
    return std::any_of(bias_row_, bias_row_ + bias.columns, [&](double x) {
      return is_negative(scalars_.beta * x) && !is_within(scalars_.beta * x, -ceiling);
    });
  }

  [[nodiscard]] bool sum_products(const Panel& panel, Queue& queue) noexcept {
    if (panel.starts_b && (prepared_ == nullptr || mode_ != Mode::kPanels) && !take_b(panel, queue))
      return false;
    const ExpectedSums expected = store_.expected_of(panel);
    ApplyJob job = {
        rows_of(problem_.a, panel), checksums(0).table, expected.sums,
        expected.term_norms,        expected.row_norms, store_.batch_of(panel, problem_.a)};
    job.batch.checksum_stride_bytes = encoded_at_once() > 1 ? encoding_bytes_ : 0;
    if (prepared_ != nullptr) job.upcoming = prepared_->upcoming;
    for (std::int64_t index = 0; expected.row_offsets != nullptr && index < panel.products;
         ++index) {
      find_offsets(queue, job.take_matrix(index).a, expected.row_offsets + index * panel.rows,
                   expected.row_norms);
    }
    queue.apply(job);
    return true;
  }

  [[nodiscard]] std::int64_t matrices_of_b() const noexcept {
    return store_.products / store_.products_per_b;
  }
  [[nodiscard]] std::int64_t encoded_at_once() const noexcept {
    return store_.products_per_b == 1 ? store_.panel_products : 1;
  }
  [[nodiscard]] Matrix rows_of(const BatchedMatrix& x, const Panel& panel,
                               std::int64_t index = 0) const noexcept {
    return panel.rows_of(x.at(panel.first_product + index, problem_.geometry.batch));
  }

  MATCHECK_RARE void choose_batches() noexcept {
    const Geometry& geometry = problem_.geometry;
    store_.products_per_b = problem_.products_per_b();
    store_.inner_axis = geometry.inner_batch_axis();
    store_.inner_products = geometry.batch[store_.inner_axis];
    // The sums and tables of a panel should stay in the second-level cache.
    constexpr std::int64_t kCachedValues = 1 << 15;
    const std::int64_t values = (geometry.m + geometry.k) * (probe_.groups + 1) + geometry.n;
    const std::int64_t fitting = std::min(kCachedValues / values, Panel::kMaxRows / geometry.m);
    store_.panel_products = std::clamp<std::int64_t>(fitting, 1, store_.inner_products);
  }

  MATCHECK_RARE void divide_kept_results(Arena& arena) noexcept {
    const Geometry& geometry = problem_.geometry;
    kept_values_ = arena.take<float>(matrices_of_b(), round_up(geometry.n, kCoefficientPadding));
    kept_groups_ = arena.take<GroupCoefficients>(matrices_of_b(), probe_.groups);
  }

  [[nodiscard]] Encoding make_encoding(Arena& arena) const noexcept {
    const Geometry& geometry = problem_.geometry;
    return {arena, Checksums(arena, problem_.b.first.dtype, geometry.k, geometry.n, probe_),
            sums_whole_rows_};
  }

  /// The encodings lie at even distances, so that one job can run through them.
  MATCHECK_RARE void divide_for_encoding(Arena& arena) noexcept {
    const Geometry& geometry = problem_.geometry;
    Arena measure;
    static_cast<void>(make_encoding(measure));
    encoding_bytes_ = static_cast<std::int64_t>(measure.used_bytes());
    encodings_ = arena.take<Encoding>(encoded_at_once());
    encoding_memory_ = arena.take<std::byte>(encoded_at_once(), encoding_bytes_);
    encode_ = Encoder::Scratch(arena, geometry.k, geometry.n, probe_.groups, encoded_at_once());
    a_row_ = arena.take<double>(sums_whole_rows_ || problem_.bias ? geometry.k : 0);
  }

  /// Gives the panel's products their checksums and their entries in the store.
  MATCHECK_RARE [[nodiscard]] bool take_b(const Panel& panel, Queue& queue) noexcept {
    const std::int64_t count = std::min(panel.products, encoded_at_once());
    if (prepared_ == nullptr && !encode(panel, count, queue)) return false;
    for (std::int64_t index = 0; index < count; ++index) {
      Coefficients& kept =
          *new (&store_.coefficients_of(panel, index)) Coefficients(checksums(index).coefficients);
      if (mode_ != Mode::kExpectation) continue;
      const std::int64_t padded = round_up(kept.columns, kCoefficientPadding);
      const std::int64_t slot = &kept - store_.coefficients;
      kept.values = std::copy_n(kept.values, padded, kept_values_ + slot * padded) - padded;
      kept.groups = std::copy_n(kept.groups, probe_.groups, kept_groups_ + slot * probe_.groups) -
                    probe_.groups;
    }
    return true;
  }

  [[nodiscard]] bool encode(const Panel& panel, std::int64_t count, Queue& queue) noexcept {
    for (std::int64_t index = 0; index < count; ++index) {
      if (index == made_encodings_) {
        ++made_encodings_;
        Arena arena(encoding_memory_ + index * encoding_bytes_);
        new (encodings_ + index) Encoding(make_encoding(arena));
      }
      if (sums_whole_rows_)
        choose_whole_rows(rows_of(problem_.a, panel, index), encodings_[index], queue);
    }
    const Batch batch = {count, count > 1 ? problem_.b.batch_strides_bytes[store_.inner_axis] : 0,
                         encoding_bytes_};
    return Encoder(queue, encode_)
        .encode(problem_.b.at(panel.first_product, problem_.geometry.batch), batch, encodings_,
                [&](std::int64_t index, std::optional<BiasHint>& hint) {
                  return !problem_.bias || weigh_bias(panel, index, queue, hint);
                });
  }

  /// Takes the rows that a device would, or in place of a small one the largest of a few. Only the
  /// host comes here, so no job needs waiting for.
  void choose_whole_rows(const Matrix& a, Encoding& encoding, Queue& queue) const noexcept {
    constexpr std::int64_t kCandidates = 16;
    const Spread candidates = Spread::over(a.rows, std::min(a.rows, kCandidates));
    std::array<double, kCandidates> sums = {};
    std::array<double, kCandidates> maxima = {};
    queue.magnitudes({candidates.rows_of(a), sums.data(), maxima.data()});
    const Spread usual = usual_whole_rows(a.rows);
    std::array<double, ColumnSums::kFactorLines> usual_sums = {};
    queue.magnitudes({usual.rows_of(a), usual_sums.data(), maxima.data()});
    float* factors = encoding.factors;
    std::int64_t line = 0;
    for (std::int64_t& row : encoding.factor_rows) {
      auto* const largest = std::max_element(
          sums.begin(), sums.begin() + candidates.count,
          [](double x, double y) { return (is_finite(x) ? x : -1) < (is_finite(y) ? y : -1); });
      const double size = usual_sums[static_cast<std::size_t>(line)];
      const bool is_usual = line < usual.count && is_finite(size) && 2 * size >= *largest;
      row = is_usual ? usual[line] : candidates[largest - sums.begin()];
      if (!is_usual) *largest = -1;
      ++line;
      queue.fetch(a.take_rows(row, 1), a_row_);
      std::transform(a_row_, a_row_ + a.columns, factors,
                     [](double x) { return static_cast<float>(x); });
      std::fill(factors + a.columns, factors + encoding.columns.factor_stride, 0.0F);
      factors += encoding.columns.factor_stride;
    }
  }

  /// A product element is about rms(A) times a column norm; the first row of A stands for the rest.
  [[nodiscard]] bool weigh_bias(const Panel& panel, std::int64_t index, Queue& queue,
                                std::optional<BiasHint>& hint) const noexcept {
    const std::int64_t k = problem_.geometry.k;
    queue.fetch(rows_of(problem_.a, panel, index).take_rows(0, 1), a_row_);
    if (!queue.finish()) return false;
    RunningNorm norm;
    std::for_each(a_row_, a_row_ + k, [&](double value) { norm.add(value); });
    const double rms = norm.rms(std::max(static_cast<double>(k), 1.0));
    const double factor = opaque(std::abs(scalars_.beta / scalars_.alpha) / rms);
    const Matrix bias = rows_of(*problem_.bias, panel, index);
    if (is_finite(factor)) hint = {bias.take_rows(0, 1), factor, mask_ceiling_of(bias)};
    return true;
  }

  MATCHECK_PASSING_PATH [[nodiscard]] bool sum_bias(const Panel& panel, Queue& queue) noexcept {
    for (std::int64_t index = 0; index < panel.products; ++index) {
      const ExpectedSums sums = store_.expected_of(panel, index);
      std::fill_n(sums.smallest_biases, panel.rows, 0.0);
      if (!problem_.bias) {
        std::fill_n(sums.bias_sums, panel.rows * probe_.groups, 0.0);
        std::fill_n(sums.bias_norms, panel.rows * probe_.groups, 0.0);
      } else if (!sum_bias(rows_of(*problem_.bias, panel, index),
                           store_.coefficients_of(panel, index), sums, queue)) {
        return false;
      }
    }
    return true;
  }

  [[nodiscard]] bool sum_bias(const Matrix& bias, const Coefficients& coefficients,
                              const ExpectedSums& sums, Queue& queue) noexcept {
    if (bias.column_stride_bytes == 0) return sum_row_constants(bias, coefficients, sums, queue);
    const bool repeats = bias.row_stride_bytes == 0;
    const Matrix rows = repeats ? bias.take_rows(0, 1) : bias;
    queue.project({rows, coefficients.values, probe_.groups, sums.bias_sums, sums.bias_norms});
    if (!repeats) return true;
    if (!queue.finish()) return false;

    // The smallest entry matters only where rounding the bias can hide the product. That takes a
    // bias 32 times the terms, even in e5m2.
    const double least_terms = *std::min_element(sums.term_norms, sums.term_norms + bias.rows);
    double smallest = 0;
    if (std::abs(scalars_.beta * sums.bias_norms[0]) >=
        16 * std::abs(scalars_.alpha * coefficients.table_scale * least_terms)) {
      queue.fetch(rows, bias_row_);
      if (!queue.finish()) return false;
      smallest = *std::min_element(bias_row_, bias_row_ + bias.columns, [](double x, double y) {
        return magnitude_bits(x) < magnitude_bits(y);
      });
    }
    repeat_first_bias(sums, bias.rows, std::abs(smallest));
    return true;
  }

  /// For a bias that is the same along each row.
  MATCHECK_RARE [[nodiscard]] bool sum_row_constants(const Matrix& bias,
                                                     const Coefficients& coefficients,
                                                     const ExpectedSums& sums,
                                                     Queue& queue) const noexcept {
    queue.fetch(bias.take_columns(0, 1).transposed(), sums.smallest_biases);
    if (!queue.finish()) return false;
    for (std::int64_t row = 0; row < bias.rows; ++row) {
      const double value = sums.smallest_biases[row];
      for (int g = 0; g < probe_.groups; ++g) {
        sums.bias_sums[row * probe_.groups + g] = value * coefficients.groups[g].sum;
        sums.bias_norms[row * probe_.groups + g] = std::abs(value) * coefficients.groups[g].norm;
      }
      sums.smallest_biases[row] = std::abs(value);
    }
    return true;
  }

  const Problem& problem_;
  const PreparedChecksums* prepared_;
  ProbeOptions probe_;
  Scalars scalars_;
  Mode mode_;
  bool sums_whole_rows_;
  SumStore store_;

  float* kept_values_ = nullptr;
  GroupCoefficients* kept_groups_ = nullptr;
  Encoding* encodings_ = nullptr;
  std::int64_t made_encodings_ = 0;
  std::byte* encoding_memory_ = nullptr;
  std::int64_t encoding_bytes_ = 0;
  Encoder::Scratch encode_;
  double* a_row_ = nullptr;
  double* bias_row_ = nullptr;
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
