#pragma once

// What all replays of a mistake share: the sampled elements, their factors, and when a replay
// counts as reproducing them.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>

#include "matcheck/core/config.h"
#include "matcheck/verify/detail/confirm/shortcut.h"
#include "matcheck/verify/detail/diagnose/error_scan.h"
#include "matcheck/verify/detail/diagnose/explanation.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// What is read is zero once the queue has failed.
class Replay {
 public:
  /// `lines` is scratch for 3 (K + 1) numbers.
  Replay(const Problem& failed, const Precision& declared, const ErrorScan& scan, double* lines,
         Queue& reader) noexcept
      : problem(failed),
        precision(declared),
        wrong(scan.wrong()),
        any(scan.any()),
        queue(reader),
        lines_(lines) {}

  [[nodiscard]] const SampledElement& worst() const noexcept { return wrong.front(); }
  [[nodiscard]] Block block_of(const SampledElement& sample) const noexcept {
    return problem.block(sample.batch);
  }

  /// They last until the next call. The block's `a` must be a view of A, and its `b` of B.
  [[nodiscard]] Factors factors(const Block& block, std::int64_t row,
                                std::int64_t column) const noexcept {
    const auto depth = static_cast<std::size_t>(block.a.columns);
    load(block.a.take_rows(row, 1), a_, lines_);
    load(block.b.take_columns(column, 1).transposed(), b_, lines_ + depth);
    if (!queue.finish()) std::fill_n(lines_, 2 * depth, 0.0);
    return {{lines_, depth}, {lines_ + depth, depth}};
  }
  [[nodiscard]] Factors factors(const SampledElement& sample) const noexcept {
    return factors(block_of(sample), sample.row, sample.column);
  }
  /// K + 1 numbers for the caller's own use.
  [[nodiscard]] double* spare_line() const noexcept { return lines_ + 2 * problem.geometry.k; }

  /// After alpha.
  [[nodiscard]] double product(const Block& block, std::int64_t row,
                               std::int64_t column) const noexcept {
    return precision.product.scalars.alpha * factors(block, row, column).sum();
  }
  /// After beta.
  [[nodiscard]] double bias(const Block& block, std::int64_t row,
                            std::int64_t column) const noexcept {
    return block.bias ? precision.product.scalars.beta * read(*block.bias, row, column) : 0;
  }
  [[nodiscard]] double read(const Matrix& x, std::int64_t row, std::int64_t column) const noexcept {
    double value = 0;
    queue.fetch(x.take_rows(row, 1).take_columns(column, 1), &value);
    return queue.finish() ? value : 0;
  }

  /// The mistaken kernel rounds values of its own, which may be larger than the right ones.
  [[nodiscard]] double tolerance(const SampledElement& sample) const noexcept {
    return sample.allowed +
           (1 + precision.product_roundings()) * precision.output_unit * sample.error();
  }
  /// A wrong value may also come from far larger terms than the right one does. If it is that far
  /// off, its leading 12 bits are enough.
  [[nodiscard]] bool reproduces(const SampledElement& sample, double value) const noexcept {
    const double error = sample.error();
    // A replay in doubles may round on its way to an integer.
    const double spare = precision.is_exact() ? 0.25 : 0x1p-12 * error;
    return is_finite(error) && is_within(sample.got - value, std::max(tolerance(sample), spare));
  }

  /// An arbitrary error of the sample's size lands within tolerance of a given value about
  /// tolerance / error of the time. `miss` is how far off a replay was.
  [[nodiscard]] double evidence_bits(const SampledElement& sample, double miss = 0) const noexcept {
    const double width = precision.is_exact() ? 0.5 : std::max(tolerance(sample), std::abs(miss));
    const double bits = std::log2(sample.error()) - std::log2(width);
    return is_finite(bits) ? std::max(bits, 0.0) : 0;
  }
  [[nodiscard]] bool is_convincing(double bits_spent_on_fitting = 0) const noexcept {
    double bits = 0;
    return std::any_of(wrong.begin(), wrong.end(), [&](const SampledElement& sample) {
      bits += evidence_bits(sample);
      return bits >= kConvincingBits + bits_spent_on_fitting;
    });
  }

  /// Whether `value_of(sample)` gives all wrong samples, beyond the chance that one of `tried` such
  /// mistakes has. It gives nothing where the mistake reads outside a tensor.
  template <class Value>
  [[nodiscard]] bool is_reproduced_by(const Value& value_of, double tried = 1) const noexcept {
    const double enough = kConvincingBits + std::log2(tried);
    double bits = 0;
    for (const SampledElement& sample : wrong) {
      const std::optional<double> value = value_of(sample);
      if (!value) continue;
      if (!reproduces(sample, *value)) return false;
      // On sparse data any mistake is likely to give a product of zero.
      if (bits < enough && *value != sample.bias)
        bits += evidence_bits(sample, sample.got - *value);
    }
    return bits >= enough;
  }

  /// The same for a mistake that no element escapes, and which must leave the right ones right.
  template <class Value>
  [[nodiscard]] bool is_reproduced_throughout_by(const Value& value_of,
                                                 double tried) const noexcept {
    return is_reproduced_by(value_of, tried) &&
           std::all_of(any.begin(), any.end(), [&](const SampledElement& sample) {
             const bool is_right = is_within(sample.error(), sample.allowed);
             const std::optional<double> value = is_right ? value_of(sample) : std::nullopt;
             return !value || is_within(sample.got - *value, 4 * tolerance(sample));
           });
  }

  const Problem& problem;
  const Precision& precision;
  std::span<const SampledElement> wrong;
  std::span<const SampledElement> any;
  Queue& queue;

 private:
  /// Where a line starts, and its stride.
  using Address = std::optional<std::pair<std::int64_t, std::int64_t>>;

  /// Most replays end at the worst element, and leave one of its lines or both as they are.
  void load(const Matrix& line, Address& loaded, double* values) const noexcept {
    const Address wanted = std::pair(line.offset_bytes, line.column_stride_bytes);
    if (std::exchange(loaded, wanted) != wanted) queue.fetch(line, values);
  }

  double* lines_;
  mutable Address a_;
  mutable Address b_;
};

/// Regular data repeats an element, which then is no further evidence.
inline bool is_repeated(std::span<const SampledElement> earlier,
                        const SampledElement& sample) noexcept {
  return std::any_of(earlier.begin(), earlier.end(), [&](const SampledElement& other) {
    return is_same(other.expected, sample.expected) && is_same(other.got, sample.got);
  });
}

}  // namespace matcheck::detail::inline MATCHECK_MODE
