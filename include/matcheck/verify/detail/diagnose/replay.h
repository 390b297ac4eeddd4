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
#include "matcheck/verify/detail/diagnose/fetch_line.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// What is read is zero once the queue has failed.
class Replay {
 public:
  /// Of replaying a mistake on one element.
  enum class Cost : std::uint8_t { kSlight, kWholeSum };

  static constexpr std::int64_t kLines = 4;

  /// `lines` is scratch for kLines (K + 1) numbers.
  Replay(const Problem& failed, const Precision& declared, const ErrorScan& scan,
         const Strips& right, double* lines, Queue& reader) noexcept
      : problem(failed),
        precision(declared),
        wrong(scan.wrong()),
        any(scan.any()),
        first_far_off(scan.first_far_off()),
        strips(right),
        queue(reader),
        least_replays_(std::max(kFewestReplays, failed.geometry.m * failed.geometry.n *
                                                    failed.batch_count() / kElementsPerReplay)),
        lines_(lines) {}

  [[nodiscard]] const SampledElement& worst() const noexcept { return wrong.front(); }
  [[nodiscard]] Block block_of(const SampledElement& sample) const noexcept {
    return problem.block(sample.batch);
  }

  /// They last until the next call. `a` must be a view of A, and `b` of B.
  [[nodiscard]] Factors factors(const Matrix& a, const Matrix& b, std::int64_t row,
                                std::int64_t column) const noexcept {
    const auto depth = static_cast<std::size_t>(a.columns);
    load(a.take_rows(row, 1), a_, lines_);
    load(b.take_columns(column, 1).transposed(), b_, lines_ + depth);
    if (!queue.finish()) std::fill_n(lines_, 2 * depth, 0.0);
    return {{lines_, depth}, {lines_ + depth, depth}};
  }
  [[nodiscard]] Factors factors(const SampledElement& sample) const noexcept {
    const Shape& batch = problem.geometry.batch;
    return factors(problem.a.at(sample.batch, batch), problem.b.at(sample.batch, batch), sample.row,
                   sample.column);
  }
  /// Two lines of K + 1 numbers are for the caller's own use.
  [[nodiscard]] double* spare_line(std::int64_t which = 0) const noexcept {
    return lines_ + (2 + which) * (problem.geometry.k + 1);
  }

  /// What an element should be, in its two parts.
  [[nodiscard]] Strip::Value right_value(std::int64_t batch, std::int64_t row,
                                         std::int64_t column) const noexcept {
    if (strips.is_whole && batch == strips.batch) return strips.of_rows.at(row, column);
    const Block block = problem.block(batch);
    const Scalars scalars = precision.product.scalars;
    return {scalars.alpha * factors(block.a, block.b, row, column).sum(),
            block.bias ? scalars.beta * read(*block.bias, row, column) : 0};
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
  [[nodiscard]] double width(const SampledElement& sample) const noexcept {
    // A replay in doubles may round on its way to an integer.
    return std::max(tolerance(sample), precision.is_exact() ? 0.25 : 0x1p-12 * sample.error());
  }
  [[nodiscard]] bool reproduces(const SampledElement& sample, double value) const noexcept {
    return is_finite(sample.error()) && is_within(sample.got - value, width(sample));
  }

  /// An arbitrary error of the sample's size lands within tolerance of a given value about
  /// tolerance / error of the time. `miss` is how far off a replay was.
  [[nodiscard]] double evidence_bits(const SampledElement& sample, double miss = 0) const noexcept {
    const double window = precision.is_exact() ? 0.5 : std::max(tolerance(sample), std::abs(miss));
    const double ratio = opaque(sample.error() / window);
    const double bits =
        is_finite(ratio) ? std::log2(ratio) : std::log2(sample.error()) - std::log2(window);
    return is_finite(bits) ? std::max(bits, 0.0) : 0;
  }
  [[nodiscard]] bool is_convincing(double bits_spent_on_fitting = 0) const noexcept {
    double bits = 0;
    return std::any_of(wrong.begin(), wrong.end(), [&](const SampledElement& sample) {
      bits += evidence_bits(sample);
      return bits >= kConvincingBits + bits_spent_on_fitting;
    });
  }

  /// Whether `value_of(sample)` gives the wrong samples, beyond the chance that one of `tried` such
  /// mistakes has. It gives nothing where the mistake reads outside a tensor.
  template <class Value>
  [[nodiscard]] bool is_reproduced_by(const Value& value_of, double tried = 1,
                                      Cost cost = Cost::kSlight) const noexcept {
    double lacking = kConvincingBits;
    std::int64_t replays = 0;
    for (const SampledElement& sample : wrong) {
      const std::optional<double> value = value_of(sample);
      if (!value) continue;
      if (!reproduces(sample, *value)) return false;
      if (replays++ == 0) lacking += std::log2(tried);
      // On sparse data any mistake is likely to give a product of zero.
      if (lacking > 0 && *value != sample.bias)
        lacking -= evidence_bits(sample, sample.got - *value);
      if (lacking <= 0 && is_enough(replays, cost)) break;
    }
    return lacking <= 0;
  }

  /// The same for a mistake that no element escapes, and which must leave the right ones right.
  template <class Value>
  [[nodiscard]] bool is_reproduced_throughout_by(const Value& value_of, double tried,
                                                 Cost cost = Cost::kSlight) const noexcept {
    if (!is_reproduced_by(value_of, tried, cost)) return false;
    std::int64_t replays = 0;
    for (const SampledElement& sample : any) {
      const bool is_right = is_within(sample.error(), sample.allowed);
      const std::optional<double> value = is_right ? value_of(sample) : std::nullopt;
      if (!value) continue;
      if (!is_within(sample.got - *value, 4 * tolerance(sample))) return false;
      if (is_enough(++replays, cost)) break;
    }
    return true;
  }

  /// One element is far off among many that are right, though they have terms too. No mistake in
  /// the layout or the arithmetic does that, short of an overflow.
  [[nodiscard]] bool has_lone_error() const noexcept {
    // As for a bit flip. Rounding errors of like elements do not lie that far apart.
    constexpr double kErrorToAllowance = 32;
    // Three quarters of the samples, which sparse data does not reach.
    constexpr std::ptrdiff_t kManyWithTerms = ErrorScan::kSamples * 3 / 4;
    const auto has_terms = [](const SampledElement& x) { return x.product() != 0; };
    return wrong.size() == 1 && is_finite(worst().error()) &&
           !is_within(worst().error(), kErrorToAllowance * worst().allowed) &&
           std::ranges::count_if(any, has_terms) >= kManyWithTerms;
  }

  const Problem& problem;
  const Precision& precision;
  std::span<const SampledElement> wrong;
  std::span<const SampledElement> any;
  const std::optional<SampledElement>& first_far_off;
  const Strips& strips;
  Queue& queue;

 private:
  /// A sum on its own takes as long as about 30 in a tile, so this many keep a mistake's replays
  /// under half of the check. A small output has less room for a second mistake, too.
  static constexpr std::int64_t kElementsPerReplay = 64;
  static constexpr std::int64_t kFewestReplays = 8;

  /// Where a line starts, and its stride.
  using Address = std::optional<std::pair<std::int64_t, std::int64_t>>;

  /// Most replays end at the worst element, and leave one of its lines or both as they are.
  void load(const Matrix& line, Address& loaded, double* values) const noexcept {
    const Address wanted = std::pair(line.offset_bytes, line.column_stride_bytes);
    if (std::exchange(loaded, wanted) != wanted) fetch_line(line, values, queue);
  }

  [[nodiscard]] bool is_enough(std::int64_t replays, Cost cost) const noexcept {
    return cost == Cost::kWholeSum && replays >= least_replays_;
  }

  std::int64_t least_replays_;
  double* lines_;
  mutable Address a_;
  mutable Address b_;
};

/// Regular data repeats an element, which then is no further evidence.
inline bool is_repeat(const SampledElement& x, const SampledElement& y) noexcept {
  return is_same(x.expected, y.expected) && is_same(x.got, y.got);
}

}  // namespace matcheck::detail::inline MATCHECK_MODE
