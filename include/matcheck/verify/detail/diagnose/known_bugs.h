#pragma once

// Replays common mistakes on a sample of wrong elements, to see which reproduces them.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <optional>
#include <span>

#include "matcheck/core/config.h"
#include "matcheck/core/detail/decode.h"
#include "matcheck/core/detail/encode.h"
#include "matcheck/verify/detail/diagnose/error_scan.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// The terms a * b of one element, before alpha. They are zeros if the queue failed.
inline std::span<const double> terms_of(const Matrix& a, const Matrix& b,
                                        const SampledElement& sample, const ConfirmScratch& scratch,
                                        Queue& queue) noexcept {
  queue.fetch(a.take_rows(sample.row, 1), scratch.a);
  queue.fetch(b.take_columns(sample.column, 1).transposed(), scratch.b_column(a.columns));
  const bool has_factors = queue.finish();
  for (std::int64_t k = 0; k < a.columns; ++k) {
    scratch.terms(a.columns)[k] = has_factors ? scratch.a[k] * scratch.b_column(a.columns)[k] : 0;
  }
  return {scratch.terms(a.columns), static_cast<std::size_t>(a.columns)};
}

class KnownBugMatcher {
 public:
  /// `misfits` is scratch for K numbers.
  KnownBugMatcher(const Problem& problem, const Precision& precision,
                  const Reservoir<SampledElement>& wrong, const ConfirmScratch& scratch,
                  double* misfits, Queue& queue) noexcept
      : problem_(problem),
        precision_(precision),
        wrong_(wrong),
        scratch_(scratch),
        misfits_(misfits),
        queue_(queue) {}

  /// Returns whether any mistake fits, and names it if no other does.
  bool find(Diagnosis& diagnosis) const noexcept {
    Diagnosis found = diagnosis;
    int fitting = 0;
    const auto consider = [&](Cause cause, bool fits) {
      if (fits) found.cause = cause;
      fitting += fits ? 1 : 0;
    };
    consider(Cause::kBitFlip, diagnosis.wrong_elements == 1 && find_flipped_bit(found.bit));
    if (all_wrong([](const SampledElement& sample) { return is_finite(sample.error()); })) {
      consider(Cause::kMissingBias, is_bias_counted(0));
      consider(Cause::kDoubledBias, is_bias_counted(2));
      consider(Cause::kTransposedA, is_transposed(&Block::a));
      consider(Cause::kTransposedB, is_transposed(&Block::b));
      consider(Cause::kDroppedKTail, find_summed_terms(found.summed_terms));
      consider(Cause::kUniformScale,
               find_scale(false, found.scale) || find_scale(true, found.scale));
    }
    if (fitting == 1) diagnosis = found;
    return fitting > 0;
  }

 private:
  /// An unrelated error then fits by chance about once in 65,000 diagnoses.
  static constexpr double kConvincingBits = 16;
  /// One element cannot give that much in 16 bits. Here 1 unrelated error in 50 or so fits.
  static constexpr double kFlipErrorToAllowance = 32;

  template <class Test>
  [[nodiscard]] bool all_wrong(const Test& test) const noexcept {
    return std::all_of(wrong_.begin(), wrong_.end(), test);
  }

  /// The mistaken kernel rounds values of its own, which may be larger than the right ones.
  [[nodiscard]] double tolerance(const SampledElement& sample) const noexcept {
    return sample.allowed + 2 * precision_.output_unit * std::abs(sample.got);
  }

  /// An arbitrary error of the sample's size lands within tolerance of a given value about
  /// tolerance / error of the time.
  [[nodiscard]] double evidence_bits(const SampledElement& sample) const noexcept {
    const double width = precision_.is_exact() ? 0.5 : tolerance(sample);
    return std::max(std::log2(sample.error()) - std::log2(width), 0.0);
  }

  [[nodiscard]] bool is_convincing(double bits_spent_on_fitting = 0) const noexcept {
    double bits = 0;
    for (const SampledElement& sample : wrong_) bits += evidence_bits(sample);
    return bits >= kConvincingBits + bits_spent_on_fitting;
  }

  [[nodiscard]] bool reproduces(const SampledElement& sample, double value) const noexcept {
    return is_within(sample.got - value, tolerance(sample));
  }

  [[nodiscard]] double scaled(double sum, const SampledElement& sample) const noexcept {
    return precision_.product.scalars.alpha * sum + sample.bias;
  }

  [[nodiscard]] bool find_flipped_bit(int& flipped) const noexcept {
    const SampledElement& sample = *wrong_.begin();
    const double least = kFlipErrorToAllowance * (precision_.is_exact() ? 1 : sample.allowed);
    if (is_within(sample.error(), least) || is_within(sample.expected, least)) return false;
    const Matrix element =
        problem_.block(sample.batch).c.take_rows(sample.row, 1).take_columns(sample.column, 1);
    std::array<std::byte, size_bytes(DType::kComplex128)> bytes = {};
    queue_.fetch_bytes(element, bytes.data());
    if (!queue_.finish()) return false;
    int fitting = 0;
    for (int bit = 0; bit < 8 * size_bytes(element.dtype); ++bit) {
      auto repaired = bytes;
      repaired[static_cast<std::size_t>(bit / 8)] ^= std::byte{1} << (bit % 8);
      const double value = read_number(element.dtype, repaired.data()).real;
      if (!is_within(value - sample.expected, sample.allowed)) continue;
      flipped = bit;
      ++fitting;
    }
    return fitting == 1;
  }

  [[nodiscard]] bool is_bias_counted(double times) const noexcept {
    return problem_.bias && is_convincing() && all_wrong([&](const SampledElement& sample) {
             return reproduces(sample, sample.product() + times * sample.bias);
           });
  }

  static std::optional<Matrix> misread(Matrix x) noexcept {
    if (x.rows == x.columns) return x.transposed();
    const std::int64_t item = size_bytes(x.dtype);
    const bool is_row_major = x.has_contiguous_rows() && x.row_stride_bytes == x.columns * item;
    const bool is_column_major =
        x.has_contiguous_columns() && x.column_stride_bytes == x.rows * item;
    if (!is_row_major && !is_column_major) return std::nullopt;
    x.row_stride_bytes = is_row_major ? item : x.columns * item;
    x.column_stride_bytes = is_row_major ? x.rows * item : item;
    return x;
  }

  [[nodiscard]] bool is_transposed(Matrix Block::*operand) const noexcept {
    return is_convincing() && all_wrong([&](const SampledElement& sample) {
             Block block = problem_.block(sample.batch);
             const std::optional<Matrix> other = misread(block.*operand);
             if (!other) return false;
             block.*operand = *other;
             const auto terms = terms_of(block.a, block.b, sample, scratch_, queue_);
             return reproduces(sample,
                               scaled(std::accumulate(terms.begin(), terms.end(), 0.0), sample));
           });
  }

  [[nodiscard]] bool find_summed_terms(std::int64_t& summed) const noexcept {
    constexpr double kRuledOut = 1e300;
    const std::int64_t depth = problem_.geometry.k;
    if (depth < 2 || !is_convincing(std::log2(precision_.depth()))) return false;
    std::fill_n(misfits_, depth - 1, 0.0);
    for (const SampledElement& sample : wrong_) {
      const Block block = problem_.block(sample.batch);
      const double* const terms = terms_of(block.a, block.b, sample, scratch_, queue_).data();
      double sum = 0;
      for (std::int64_t k = 0; k + 1 < depth; ++k) {
        const double value = scaled(sum += terms[k], sample);
        misfits_[k] +=
            reproduces(sample, value) ? std::abs(sample.got - value) / sample.error() : kRuledOut;
      }
    }
    // With sparse data a few terms sum to zero, but so does an output that was never written.
    const bool sums_nothing =
        all_wrong([&](const SampledElement& sample) { return reproduces(sample, sample.bias); });
    const double* const best = std::min_element(misfits_, misfits_ + depth - 1);
    summed = best - misfits_ + 1;
    return *best < kRuledOut && !sums_nothing;
  }

  /// Each sample allows an interval of factors; they must share one, which is not 0.
  [[nodiscard]] bool find_scale(bool includes_bias, double& scale) const noexcept {
    const auto base = [&](const SampledElement& sample) {
      return includes_bias ? sample.expected : sample.product();
    };
    const auto result = [&](const SampledElement& sample) {
      return includes_bias ? sample.got : sample.got - sample.bias;
    };
    const SampledElement& sharpest = *std::max_element(
        wrong_.begin(), wrong_.end(), [&](const SampledElement& x, const SampledElement& y) {
          return evidence_bits(x) < evidence_bits(y);
        });
    if (base(sharpest) == 0 || !is_convincing(evidence_bits(sharpest))) return false;
    const double guess = result(sharpest) / base(sharpest);
    double lowest = guess - std::abs(guess);
    double highest = guess + std::abs(guess);
    for (const SampledElement& sample : wrong_) {
      // Integers have no tolerance, but the division rounds.
      const double slack =
          tolerance(sample) * std::max(1.0, std::abs(guess)) + std::abs(result(sample)) * 0x1p-52;
      if (base(sample) == 0) {
        if (!is_within(result(sample), slack)) return false;
        continue;
      }
      const double factor = result(sample) / base(sample);
      lowest = std::max(lowest, factor - slack / std::abs(base(sample)));
      highest = std::min(highest, factor + slack / std::abs(base(sample)));
    }
    scale = (lowest + highest) / 2;
    // A guess far above the result has widened every interval too much.
    return is_finite(scale) && lowest <= highest && (lowest > 0 || highest < 0) &&
           std::abs(guess) <= 2 * std::max(1.0, std::abs(scale));
  }

  const Problem& problem_;
  const Precision& precision_;
  const Reservoir<SampledElement>& wrong_;
  const ConfirmScratch& scratch_;
  double* misfits_;
  Queue& queue_;
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
