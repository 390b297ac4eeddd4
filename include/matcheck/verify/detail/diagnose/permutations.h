#pragma once

// Looks for wrong rows among the right ones, and the same for columns. A line is either of them.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "matcheck/core/config.h"
#include "matcheck/verify/detail/diagnose/replay.h"
#include "matcheck/verify/detail/diagnose/strip.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// Finds each sampled line's source by its part of a strip, and then replays the samples from it.
class PermutationSearch {
 public:
  PermutationSearch(const Replay& replay, bool by_rows) noexcept
      : replay_(replay),
        strip_(by_rows ? replay.strips.of_rows : replay.strips.of_columns),
        batch_(replay.strips.batch),
        by_rows_(by_rows),
        lines_(replay.problem.c.at(batch_, replay.problem.geometry.batch)) {
    if (!by_rows) lines_ = lines_.transposed();
  }

  /// Lines of the output move with their bias, and those of a factor without it.
  [[nodiscard]] Explanation find() const noexcept {
    if (lines_.rows < 2 || !is_finite(replay_.worst().error())) return {};
    const Explanation found = find(/*moves_bias=*/true);
    return found || !replay_.problem.bias ? found : find(/*moves_bias=*/false);
  }

  /// Lines of a few elements in 16 bits resemble many others, so no search finds their sources.
  /// The orders of swizzles and packed weights need none.
  [[nodiscard]] Explanation find_regular() const noexcept {
    const std::int64_t count = lines_.rows;
    if (count < 2 || strip_.width < lines_.columns || !is_finite(replay_.worst().error()))
      return {};
    if (!has_a_source(replay_.worst())) return {};
    Explanation found;
    const auto consider = [&](const auto& source_of_line) {
      if (!found) found = replay_order(source_of_line, /*moves_bias=*/true);
      if (!found && replay_.problem.bias)
        found = replay_order(source_of_line, /*moves_bias=*/false);
    };
    for (const std::int64_t shift : {std::int64_t{1}, count - 1})
      consider([&](std::int64_t line) { return (line + shift) % count; });
    for (std::int64_t power = 2; power < 2 * count; power *= 2) {
      consider(
          [&](std::int64_t line) { return (line ^ power / 2) < count ? line ^ power / 2 : line; });
      const std::int64_t group = std::min(power, count);
      const std::int64_t half = (group + 1) / 2;
      const auto in_groups = [&](const auto& source_in_group) {
        consider([&](std::int64_t line) {
          const std::int64_t first = line / group * group;
          return first + group <= count ? first + source_in_group(line - first) : line;
        });
      };
      in_groups([&](std::int64_t at) { return group - 1 - at; });
      in_groups([&](std::int64_t at) { return at / 2 + at % 2 * half; });
      in_groups([&](std::int64_t at) { return at < half ? 2 * at : 2 * (at - half) + 1; });
    }
    return found;
  }

 private:
  static constexpr std::size_t kMostLines = 12;
  using Part = std::array<double, Strip::kWidth>;

  struct Source {
    std::int64_t line = 0;
    /// Summed over the strip, for this line and for the next best.
    double misfit = 1e300;
    double runner_up = 1e300;
  };
  struct Move {
    std::int64_t from = -1;
    std::int64_t to = -1;
  };

  [[nodiscard]] std::int64_t across(const SampledElement& sample) const noexcept {
    return by_rows_ ? sample.row : sample.column;
  }
  [[nodiscard]] std::int64_t along(const SampledElement& sample) const noexcept {
    return by_rows_ ? sample.column : sample.row;
  }

  [[nodiscard]] Part part_of(std::int64_t line) const noexcept {
    Part got = {};
    replay_.queue.fetch(lines_.take_rows(line, 1).take_columns(strip_.first, strip_.width),
                        got.data());
    return replay_.queue.finish() ? got : Part();
  }

  /// What a line would have in the strip if it came from `source`.
  [[nodiscard]] double moved(std::int64_t line, std::int64_t source, std::int64_t slot,
                             bool moves_bias) const noexcept {
    return strip_.at(source, strip_.first + slot).product +
           strip_.at(moves_bias ? source : line, strip_.first + slot).bias;
  }

  [[nodiscard]] Source source_of(std::int64_t line, const Part& got,
                                 bool moves_bias) const noexcept {
    Source best;
    for (std::int64_t source = 0; source < lines_.rows; ++source) {
      double misfit = 0;
      for (std::int64_t slot = 0; slot < strip_.width; ++slot)
        misfit +=
            std::abs(got[static_cast<std::size_t>(slot)] - moved(line, source, slot, moves_bias));
      if (!is_finite(misfit)) continue;
      best.runner_up = std::min(best.runner_up, std::max(misfit, best.misfit));
      if (misfit < best.misfit) best = {source, misfit, best.runner_up};
    }
    return best;
  }

  /// Whether any line has the sample's value in its place. Requires a strip that holds whole lines.
  [[nodiscard]] bool has_a_source(const SampledElement& sample) const noexcept {
    const double width = replay_.width(sample);
    for (std::int64_t source = 0; sample.batch == batch_ && source < lines_.rows; ++source) {
      const Strip::Value& right = strip_.at(source, along(sample));
      if (is_within(sample.got - right.total(), width) ||
          is_within(sample.got - (right.product + sample.bias), width))
        return true;
    }
    return sample.batch != batch_;
  }

  /// An output that is shifted in memory is a rotation but for its first or last line, which the
  /// samples seldom hold. That line misses the best source by about a tenth of the worst error.
  [[nodiscard]] bool have_ends_a_source(bool moves_bias) const noexcept {
    const SampledElement& worst = replay_.worst();
    const auto has_source = [&](std::int64_t line) {
      const Part got = part_of(line);
      double allowed = 0;
      for (const double value : std::span(got).first(static_cast<std::size_t>(strip_.width))) {
        allowed += worst.error() / 64 + replay_.tolerance(worst) +
                   replay_.precision.output_unit * std::abs(value);
      }
      return !is_finite(allowed) || source_of(line, got, moves_bias).misfit <= allowed;
    };
    return has_source(0) && has_source(lines_.rows - 1);
  }

  /// Of the line's elements in the strip. Their allowance is the sample's, so a miss says nothing.
  [[nodiscard]] double bits_in_strip(const SampledElement& sample, const Part& got,
                                     std::int64_t source, bool moves_bias) const noexcept {
    const std::int64_t line = across(sample);
    double bits = 0;
    for (std::int64_t slot = 0; slot < strip_.width; ++slot) {
      SampledElement element = sample;
      element.got = got[static_cast<std::size_t>(slot)];
      element.expected = moved(line, line, slot, moves_bias);
      element.allowed += replay_.precision.output_unit * std::abs(element.got);
      if (strip_.first + slot != along(sample) &&
          strip_.at(source, strip_.first + slot).product != 0 &&
          replay_.reproduces(element, moved(line, source, slot, moves_bias)))
        bits += replay_.evidence_bits(element);
    }
    return bits;
  }

  [[nodiscard]] Explanation explain(Move move) const noexcept {
    return {by_rows_ ? Cause::kPermutedRows : Cause::kPermutedColumns,
            "permuted {0}s: {0} {1} holds the product of {0} {2}",
            std::string_view(by_rows_ ? "row" : "column"), move.to, move.from};
  }

  /// Requires a strip that holds whole lines.
  template <class SourceOfLine>
  [[nodiscard]] Explanation replay_order(const SourceOfLine& source_of_line,
                                         bool moves_bias) const noexcept {
    // Four orders for each of 16 sizes of group, with and without the bias.
    constexpr double kTried = 128;
    std::int64_t shown = -1;
    const auto value_of = [&](const SampledElement& x) -> std::optional<double> {
      if (x.batch != batch_) return std::nullopt;
      if (shown < 0) shown = across(x);
      return moved(across(x), source_of_line(across(x)), along(x), moves_bias);
    };
    if (!replay_.is_reproduced_throughout_by(value_of, kTried) || !have_ends_a_source(moves_bias))
      return {};
    return explain({source_of_line(shown), shown});
  }

  /// Each line needs a source of its own, which has left its place. Its choice costs evidence.
  [[nodiscard]] Explanation find(bool moves_bias) const noexcept {
    std::array<Move, kMostLines> moves = {};
    Move* end = moves.data();
    const double choice_bits = std::log2(static_cast<double>(lines_.rows));
    const double plenty = kConvincingBits + kMostLines * choice_bits;
    double bits = 0;
    for (const SampledElement& sample : replay_.wrong) {
      const std::int64_t line = across(sample);
      const Move* const known =
          std::find_if(moves.data(), end, [&](const Move& move) { return move.to == line; });
      if (sample.batch != batch_ || known == moves.data() + kMostLines) continue;
      const Part got = known == end ? part_of(line) : Part();
      const Source source =
          known == end ? source_of(line, got, moves_bias) : Source{known->from, 0};
      // Among lines that are alike in the strip, as zeros are, the source is anyone's guess.
      const double near = 2 * static_cast<double>(strip_.width) * replay_.tolerance(sample);
      if (source.runner_up <= 2 * source.misfit && source.runner_up <= near) continue;
      const std::int64_t at = along(sample);
      const Strip::Value right = by_rows_ ? replay_.right_value(batch_, source.line, at)
                                          : replay_.right_value(batch_, at, source.line);
      if (!replay_.reproduces(sample, right.product + (moves_bias ? right.bias : sample.bias)))
        return {};
      if (right.product != 0 && bits < plenty) bits += replay_.evidence_bits(sample);
      if (known != end) continue;
      const bool is_copy =
          is_same(replay_.read(lines_, source.line, at), sample.got) && part_of(source.line) == got;
      if (is_copy || std::any_of(moves.data(), end, [&](Move x) { return x.from == source.line; }))
        return {};
      *end++ = {source.line, line};
      if (bits < plenty) bits += bits_in_strip(sample, got, source.line, moves_bias);
      bits -= choice_bits;
    }
    return bits < kConvincingBits || !have_ends_a_source(moves_bias) ? Explanation()
                                                                     : explain(moves[0]);
  }

  const Replay& replay_;
  const Strip& strip_;
  std::int64_t batch_;
  bool by_rows_;
  /// The output, turned so that lines are its rows.
  Matrix lines_;
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
