#pragma once

// Replays undeclared shortcuts: rounded inputs, a narrow accumulator and a sum of rounded parts.
// Their errors are too small to tell by tolerance, so replays compete: the one that comes closest
// must explain nearly all of the error.

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <utility>

#include "matcheck/core/config.h"
#include "matcheck/verify/detail/confirm/shortcut.h"
#include "matcheck/verify/detail/diagnose/replay.h"
#include "matcheck/verify/detail/diagnose/term_sizes.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// Adds how to declare a shortcut, if there is a preset for it.
inline Explanation with_preset(Explanation found, std::string_view preset) noexcept {
  found.preset = preset;
  if (!preset.empty()) found.append("; declare the arithmetic \"{}\" if that is intended", preset);
  return found;
}

/// `which` is the subject of the sentence. No declaration narrows f64.
inline Explanation explain_rounded_inputs(std::string_view which, const Rounding& rounding,
                                          DType input) noexcept {
  Explanation found(Cause::kArithmetic, "{} rounded to {} significant bits, {}", which,
                    rounding.bits, describe_direction(rounding.direction));
  if (input == DType::kF64) return found;
  if (rounding.bits == 8) return with_preset(found, "bf16");
  if (rounding.bits == 12) return with_preset(found, "hf32");
  if (rounding.bits != 11) return found;
  found.append(": consistent with TF32");
  return with_preset(found, "tf32");
}

class ShortcutSearch {
 public:
  /// The searches require a product of floats.
  explicit ShortcutSearch(const Replay& replay) noexcept
      : replay_(replay),
        facts_(replay.precision.product),
        depth_(static_cast<std::size_t>(facts_.k)) {
    // Long sums cost more to replay, and each of them tells more.
    const std::size_t most = depth_ > 1024 ? kSamples / 5 : kSamples;
    for (const std::span<const SampledElement> source : {replay.wrong, replay.any}) {
      for (const SampledElement& sample : source.first(std::min(most, source.size()))) {
        if (is_finite(sample.expected) && !is_repeated(samples(), sample))
          samples_[count_++] = sample;
      }
    }
  }

  /// No sum comes close where rounded inputs do, so they are tried first.
  [[nodiscard]] Explanation find_rounded_inputs() noexcept {
    if (count_ == 0 || depth_ == 0) return {};
    sizes_ = TermSizes::of(replay_.factors(samples_[0]), facts_.input, replay_.spare_line());
    try_rounded_inputs();
    return best_ ? explain(*best_) : Explanation();
  }

  /// Requires that `find_rounded_inputs` found nothing, and that the spare line is as it left it.
  [[nodiscard]] Explanation find_narrow_sums() noexcept {
    if (count_ == 0 || depth_ == 0) return {};
    loaded_ = nullptr;
    const std::size_t all = count_;
    try_sums();
    if (has_rival_ && count_ < all) {
      // Under a large bias the first samples may not tell two sums apart.
      count_ = all;
      best_.reset();
      is_exact_ = has_rival_ = may_stop_early_ = false;
      try_sums();
    }
    if (!best_ && sizes_.count >= kManyTerms) try_rarer_shortcuts();
    if (!best_) return {};
    return has_rival_ ? Explanation(Cause::kUnknown, "") : explain(*best_);
  }

  /// Whether rounded inputs fit as well as the best scale, though not enough better to be named.
  [[nodiscard]] bool ties_with_scale() const noexcept { return ties_with_scale_; }

 private:
  using Order = Shortcut::Order;

  static constexpr std::size_t kSamples = 2 * ErrorScan::kSamples + 2;
  /// kConvincingBits, and 8 for the choice among some 300 replays.
  static constexpr double kLeastBits = kConvincingBits + 8;
  /// Of equally good replays the first, and plainest, is named.
  static constexpr double kLead = 3;
  /// On data of one sign, truncation looks much like a scale below 1.
  static constexpr double kLeadOverScale = 12;
  /// The share of the squared errors that a replay may leave. An unrelated one leaves all or more.
  static constexpr double kUnexplained = 0.125;
  /// Those that any replay has to fit, however well it does.
  static constexpr std::size_t kFewSamples = 8;
  /// With fewer terms to an element, sums in different orders often give the same.
  static constexpr std::size_t kManyTerms = 32;
  /// Up to this many terms at a time, a narrow sum is an accumulator's and not one of parts.
  static constexpr std::size_t kLongestStep = 32;
  static constexpr std::size_t kLongestTile = 512;

  [[nodiscard]] std::span<const SampledElement> samples() const noexcept {
    return {samples_.data(), count_};
  }
  [[nodiscard]] int input_bits() const noexcept {
    return format_of(facts_.input).fraction_bits + 1;
  }

  /// Whether the results look as if they had been through this dtype.
  [[nodiscard]] bool holds_only(DType dtype) const noexcept {
    return std::all_of(samples().begin(), samples().end(), [&](const SampledElement& sample) {
      return is_same(round_to_float(dtype, sample.got), sample.got);
    });
  }

  /// Whether the first results could be a value of this dtype, scaled and then biased.
  [[nodiscard]] bool may_end_in(DType dtype) const noexcept {
    const Precision& p = replay_.precision;
    const double alpha = facts_.scalars.alpha;
    const auto first = samples().first(std::min({count_, kFewSamples, replay_.wrong.size()}));
    return std::all_of(first.begin(), first.end(), [&](const SampledElement& x) {
      const double sum = round_to_float(dtype, (x.got - x.bias) / alpha);
      // The scalars, the product, the bias and the result may each be rounded.
      const double slack =
          4 * std::max(p.output_unit, 0x1p-24) * (std::abs(x.got) + std::abs(x.bias)) + p.underflow;
      return !is_finite(sum) || is_within(alpha * sum + x.bias - x.got, slack);
    });
  }

  /// A replay must halve the worst error. One that moves its sum by at most `reach` may be unable
  /// to.
  [[nodiscard]] bool is_in_reach(double reach) const noexcept {
    const SampledElement& worst = samples_[0];
    return !is_finite(worst.error()) ||
           !is_within(std::abs(facts_.scalars.alpha) * reach + 2 * replay_.tolerance(worst),
                      worst.error() / 2);
  }

  /// How much nearer to an element a replay comes than the right value does.
  struct Fit {
    void add(const Precision& p, const SampledElement& sample, double value) noexcept {
      const auto distance = [&](double x) {
        const double stored = round_to_float(p.product.output, x);
        return is_same(stored, sample.got) || (is_nan(stored) && is_nan(sample.got))
                   ? 0
                   : std::abs(sample.got - stored);
      };
      const double before = distance(sample.expected);
      const double after = distance(value);
      is_exact = is_exact && is_same(after, 0);
      if (!is_finite(before) || !is_finite(after)) {
        // The same infinity is as good as all the bits of a number.
        const bool is_hit = is_same(after, 0);
        bits += is_hit ? kLeastBits : -kLeastBits;
        errors += 1;
        rest += is_hit ? 0 : 1;
        return;
      }
      // A correct sum uses about a thirtieth of its allowance. Hitting a neighbour of the right
      // value takes two guesses, whether and which, so a last place is worth two bits.
      const double noise = p.output_unit * std::abs(sample.got) / 2 + sample.allowed / 32;
      const double size = std::max({before, after, noise});
      if (size == 0) return;
      bits += std::log2((before + noise) / (after + noise));
      errors += (before / size) * (before / size);
      rest += (after / size) * (after / size);
    }

    double bits = 0;
    /// Sums of squares, to which no sample adds more than 1.
    double errors = 0;
    double rest = 0;
    bool is_exact = true;
  };

  /// Equal samples fit any scale, and so tell nothing about it.
  [[nodiscard]] double bits_of_best_scale() const noexcept {
    std::array<double, kSamples> ratios = {};
    std::size_t count = 0;
    for (const SampledElement& sample : samples()) {
      const double ratio = opaque((sample.got - sample.bias) / sample.product());
      if (is_finite(ratio)) ratios[count++] = ratio;
    }
    if (count < 4) return 0;
    std::nth_element(ratios.begin(), ratios.begin() + count / 2, ratios.begin() + count);
    Fit fit;
    for (const SampledElement& sample : samples())
      fit.add(replay_.precision, sample, ratios[count / 2] * sample.product() + sample.bias);
    return fit.bits;
  }

  /// Few replays come far enough to need it.
  [[nodiscard]] double least_bits() noexcept {
    if (!least_bits_) least_bits_ = std::max(kLeastBits, bits_of_best_scale() + kLeadOverScale);
    return *least_bits_;
  }

  /// Nearly all replays end at the first sample, so they share its running sums.
  [[nodiscard]] const Factors& factors_of(const SampledElement& sample) noexcept {
    if (std::exchange(loaded_, &sample) != &sample) factors_ = replay_.factors(sample);
    const bool has_sums = &sample == samples_.data() && is_finite(sizes_.partials);
    factors_.sums_before = has_sums ? replay_.spare_line() : nullptr;
    return factors_;
  }

  /// Tiles of K are dealt in turn to the shortcut's `count` parts, as Triton's split-K does.
  [[nodiscard]] double sum_dealt(const Shortcut& shortcut, const Factors& x) const noexcept {
    double total = 0;
    for (std::size_t index = 0; index < shortcut.count; ++index) {
      double part = 0;
      for (std::size_t k = index * dealt_tile_; k < depth_; k += shortcut.count * dealt_tile_)
        part += x.part(k, dealt_tile_).sum();
      total += shortcut.part(part);
      if (shortcut.total.rounds()) total = shortcut.total(total);
    }
    return total;
  }

  [[nodiscard]] double value_of(const Shortcut& shortcut, const SampledElement& sample) noexcept {
    const Factors& x = factors_of(sample);
    if (shortcut.starts_from_bias) {
      const bool is_tiled = shortcut.order == Order::kRuns && shortcut.count > 1;
      return shortcut.sum(x, is_tiled ? shortcut.total(sample.bias) : sample.bias);
    }
    const double product =
        facts_.scalars.alpha * (dealt_tile_ == 0 ? shortcut.sum(x, 0) : sum_dealt(shortcut, x));
    if (!shortcut.total.flushes && !is_narrow_to_the_end_) return product + sample.bias;
    const Storage& store = shortcut.total.rounds() ? shortcut.total : shortcut.part;
    return store(store(product) + store(sample.bias));
  }

  /// Whether the first replay to fit needs no further samples, nor its rivals either. Sums in
  /// different orders come so near each other that only an exact one of many terms will do.
  [[nodiscard]] bool is_beyond_doubt(const Shortcut& x, const Fit& fit) noexcept {
    const bool is_close = x.rounds_factors() && x.total.dtype == DType::kF64
                              ? fit.rest <= kUnexplained * kUnexplained * fit.errors
                              : fit.is_exact && sizes_.count >= kManyTerms;
    return !best_ && !x.total.flushes && is_close && fit.bits >= 2 * least_bits();
  }

  /// A sum that is stuck or has overflowed may be the same everywhere, so an exact match of the
  /// plainest accumulator needs no more than `exact_bits`.
  void consider(const Shortcut& shortcut, double exact_bits = kLeastBits) noexcept {
    if (is_settled_ || (is_exact_ && best_ && has_parts(shortcut) == has_parts(*best_))) return;
    const bool ends_in_total = shortcut.order != Order::kLanes || shortcut.part.rounds();
    if (has_wide_results_ && shortcut.total.rounds() && ends_in_total) return;
    Fit fit;
    for (const SampledElement& sample : samples()) {
      fit.add(replay_.precision, sample, value_of(shortcut, sample));
      const double spare = &sample == samples_.data() ? 0 : 1;
      if (fit.rest > 2 * kUnexplained * fit.errors + spare || (is_exact_ && !fit.is_exact)) return;
      const auto tried = static_cast<std::size_t>(&sample - samples_.data()) + 1;
      if (may_stop_early_ && tried >= kFewSamples && is_beyond_doubt(shortcut, fit)) {
        count_ = tried;
        break;
      }
    }
    is_settled_ = !best_ && fit.is_exact && exact_bits < kLeastBits && fit.bits >= exact_bits &&
                  (count_ < 4 || !is_finite(samples_[0].got));
    if (!is_settled_ && fit.rest > kUnexplained * fit.errors) return;
    if (!is_settled_ && fit.bits < least_bits()) {
      ties_with_scale_ = ties_with_scale_ || (shortcut.rounds_factors() && fit.bits >= kLeastBits &&
                                              fit.bits >= least_bits() - kLeadOverScale - kLead);
      return;
    }
    const bool is_better = !best_ || fit.bits > best_bits_ + kLead || (fit.is_exact && !is_exact_);
    if (!is_better) {
      has_rival_ =
          has_rival_ || (has_parts(shortcut) != has_parts(*best_) && fit.bits > best_bits_ - kLead);
      return;
    }
    best_ = shortcut;
    best_bits_ = fit.bits;
    is_exact_ = fit.is_exact;
    has_rival_ = false;
  }

  [[nodiscard]] std::size_t count_parts(const Shortcut& x) const noexcept {
    return x.order == Order::kEvenRuns ? x.count : (depth_ - 1) / x.count + 1;
  }
  /// Many short parts that are added in their own type are the steps of an accumulator.
  [[nodiscard]] bool has_parts(const Shortcut& x) const noexcept {
    const bool is_stepwise =
        x.order == Order::kLanes || x.count == 1 ||
        (x.total.rounds() && x.order == Order::kRuns && x.count <= kLongestStep &&
         static_cast<double>(count_parts(x)) > kUsualSplitParts);
    return x.part.rounds() && !is_stepwise;
  }

  void consider_with_either_bias(Shortcut shortcut, double exact_bits = kLeastBits) noexcept {
    consider(shortcut, exact_bits);
    shortcut.starts_from_bias = true;
    if (facts_.has_bias && facts_.scalars.alpha == 1) consider(shortcut);
  }

  void try_rounded_inputs() noexcept {
    for (const int bits : {11, 8, 12, 16, 24, 10, 4}) {
      // Each factor moves by up to a last place.
      const double unit = power_of_two(1 - bits);
      if (bits >= input_bits() || !is_in_reach(unit * (2 + unit) * sizes_.terms)) continue;
      for (const Direction direction : {Direction::kNearest, Direction::kTowardZero}) {
        const Storage cut = {.rounding = {bits, direction}};
        consider({.left = cut, .right = cut});
        if (bits != 11 && bits != 8) continue;
        consider({.left = cut});
        consider({.right = cut});
      }
      for (const Direction direction : {Direction::kTiesAway, Direction::kDown}) {
        const Storage cut = {.rounding = {bits, direction}};
        if (bits == 11 || bits == 8) consider({.left = cut, .right = cut});
      }
    }
    if (input_bits() > 11 && is_in_reach(0x1p-9 * sizes_.terms + sizes_.below_f16))
      consider({.left = Storage::in(DType::kF16), .right = Storage::in(DType::kF16)});
  }

  void in_each_narrow_dtype(void (ShortcutSearch::*try_in)(DType)) noexcept {
    const bool is_bf16_first = facts_.input == DType::kBF16;
    for (const bool is_bf16 : {is_bf16_first, !is_bf16_first}) {
      const DType dtype = is_bf16 ? DType::kBF16 : DType::kF16;
      is_narrow_to_the_end_ = facts_.output != dtype && holds_only(dtype);
      has_wide_results_ = !is_narrow_to_the_end_ && !may_end_in(dtype);
      (this->*try_in)(dtype);
    }
    is_narrow_to_the_end_ = has_wide_results_ = false;
  }

  void try_sums() noexcept {
    in_each_narrow_dtype(&ShortcutSearch::try_sums_in);
    try_wide_sums();
  }

  /// They come last, since with few terms they would only be rivals of the usual ones.
  void try_rarer_shortcuts() noexcept {
    // Sums in any order overflow alike, and under a large bias they come near each other.
    const auto is_number = [](const SampledElement& sample) { return is_finite(sample.got); };
    if (!std::all_of(samples().begin(), samples().end(), is_number)) return;
    in_each_narrow_dtype(&ShortcutSearch::try_tiled_sums_in);
    if (is_exact_) return;
    best_.reset();
    has_rival_ = false;
    // Small factors lose more in fp8 than rounding to 4 bits takes.
    const Storage fp8 = Storage::in(DType::kF8E4M3FN);
    if (input_bits() > fp8.rounding.bits) consider({.left = fp8, .right = fp8});
  }

  void try_tiled_sums_in(DType dtype) noexcept {
    const Storage narrow = Storage::in(dtype);
    const bool may_start_from_bias = facts_.has_bias && facts_.scalars.alpha == 1;
    for (std::size_t tile = 16; tile <= kLongestTile && tile < depth_; tile *= 2) {
      if (tile > 4 * kLongestStep) consider({.total = narrow, .count = tile});
      if (!may_start_from_bias) continue;
      consider({.total = narrow, .count = tile, .starts_from_bias = true});
      consider({.part = narrow, .total = narrow, .count = tile, .starts_from_bias = true});
    }
    for (const std::size_t parts : {2U, 3U, 4U, 8U, 16U}) {
      std::size_t tried = 0;
      for (std::size_t tile = 32; tile <= kLongestTile && parts * tile < depth_; tile *= 2) {
        const std::size_t length = ((depth_ - 1) / (parts * tile) + 1) * tile;
        if (std::exchange(tried, length) != length && tile > 32 && length * parts != depth_)
          try_parts_in(narrow, Order::kRuns, length);
        dealt_tile_ = tile;
        try_parts_in(narrow, Order::kEvenRuns, parts);
        dealt_tile_ = 0;
      }
    }
  }

  void try_parts_in(const Storage& narrow, Order order, std::size_t count) noexcept {
    consider({.part = narrow, .order = order, .count = count});
    consider({.part = narrow, .total = narrow, .order = order, .count = count});
  }

  void try_sums_in(DType dtype) noexcept {
    // As for a bit flip: the error is 32 times what a replay could be off by.
    constexpr double kStuckBits = 5;
    const Storage narrow = Storage::in(dtype);
    consider_with_either_bias({.total = narrow, .count = 1}, kStuckBits);
    consider({.part = narrow, .total = narrow, .count = 1});
    const auto try_parts = [&](Order order, std::size_t count) {
      try_parts_in(narrow, order, count);
    };
    for (std::size_t length = 2; length < depth_; length *= 2) {
      if (length <= 4 * kLongestStep) consider({.total = narrow, .count = length});
      if (length >= 8) try_parts(Order::kRuns, length);
    }
    for (const std::size_t parts : {2U, 3U, 4U, 5U, 6U, 7U, 8U, 16U, 32U}) {
      if (parts >= depth_) break;
      // The usual ways of dividing K, and that of kernels which work in tiles of 32.
      const std::size_t most = (depth_ + parts - 1) / parts;
      if (most < 8 || !std::has_single_bit(most)) try_parts(Order::kRuns, most);
      if (depth_ % parts != 0) try_parts(Order::kEvenRuns, parts);
      if (depth_ % parts == 0) try_parts(Order::kRuns, most + 1);
      if (most > 32 && most % 32 != 0) try_parts(Order::kRuns, most + 32 - most % 32);
    }
    consider({.total = narrow, .order = Order::kReversed});
    for (std::size_t lanes = 4; lanes <= 32 && lanes < depth_; lanes *= 2) {
      consider({.total = narrow, .order = Order::kLanes, .count = lanes});
      consider({.part = narrow, .total = narrow, .order = Order::kLanes, .count = lanes});
    }
    const Storage truncating = Storage::in(dtype, Direction::kTowardZero);
    for (const std::size_t length : {1U, 8U, 16U}) consider({.total = truncating, .count = length});
  }

  /// Sums in f32's range: truncated, flushed, or in place of f64.
  void try_wide_sums() noexcept {
    Storage cut = Storage::in(DType::kF32, Direction::kTowardZero);
    // A last place of each partial sum, and as much again for the errors in those.
    if (is_in_reach(0x1p-22 * sizes_.partials)) consider({.total = cut, .count = 1});
    if (is_fp8(facts_.input)) {
      cut.rounding.bits = Arithmetic::tensor_core_fp8().accumulator_bits;
      const auto run =
          static_cast<std::size_t>(Arithmetic::tensor_core_fp8_promoted().accumulator_run);
      for (const std::size_t every : {std::size_t{0}, run}) {
        consider_with_either_bias(
            {.total = cut, .order = Order::kAligned, .count = 32, .promoted_every = every});
        consider({.total = cut, .count = 1, .promoted_every = every});
        consider({.total = cut, .count = 32, .promoted_every = every});
      }
    }
    const Storage single = Storage::in(DType::kF32);
    if (facts_.output == DType::kF64) {
      consider({.total = single, .count = 1});
      consider({.part = single, .total = single, .count = 1});
      consider({.left = single, .right = single, .total = single, .count = 1});
    }
    Storage factor = Storage::in(facts_.input);
    Storage sum = facts_.output == DType::kF64 ? Storage::in(DType::kF64) : single;
    factor.flushes = sum.flushes = true;
    if (!is_in_reach(sizes_.subnormal + 2 * static_cast<double>(depth_) * sum.smallest)) return;
    consider({.left = factor, .right = factor, .total = sum, .count = 1});
    consider({.left = factor, .right = factor, .part = sum, .total = sum, .count = 1});
  }

  [[nodiscard]] Explanation explain(const Shortcut& x) const noexcept {
    const auto declarable = [&](std::string_view preset) {
      return facts_.input == DType::kF64 ? "" : preset;
    };
    if (x.total.flushes) {
      return with_preset({Cause::kArithmetic, "subnormal numbers were flushed to zero"},
                         "flush_to_zero");
    }
    if (x.left.dtype == DType::kF16)
      return with_preset({Cause::kArithmetic, "inputs cast to f16"}, declarable("fp16"));
    if (is_fp8(x.left.dtype))
      return {Cause::kArithmetic, "inputs cast to {}", name_of(x.left.dtype)};
    if (x.rounds_factors() && !x.total.rounds()) {
      const std::string_view one = x.left.rounds() ? "the left operand" : "the right operand";
      return explain_rounded_inputs(x.left.rounds() && x.right.rounds() ? "inputs" : one,
                                    (x.left.rounds() ? x.left : x.right).rounding, facts_.input);
    }
    if (has_parts(x)) {
      // The preset allows f16 parts for f16 inputs, and bf16 parts otherwise.
      const bool is_allowed = x.part.dtype == DType::kF16 || facts_.input != DType::kF16;
      return with_preset(
          {Cause::kArithmetic, "a sum of {} parts, each rounded to {}{}", count_parts(x),
           name_of(x.part.dtype), std::string_view(x.total.rounds() ? " and added in it" : "")},
          is_allowed ? declarable("reduced_split_k") : "");
    }
    return explain_accumulator(x, facts_.input != DType::kF64);
  }

  static Explanation explain_accumulator(const Shortcut& x, bool is_declarable) noexcept {
    const auto [bits, direction] = x.total.rounding;
    const bool truncates = direction == Direction::kTowardZero;
    if (x.total.dtype == DType::kF32 && truncates) {
      const std::string_view fp8 =
          x.promoted_every > 0 ? "tensor_core_fp8_promoted" : "tensor_core_fp8";
      return with_preset({Cause::kArithmetic, "a truncating accumulator of {} bits", bits},
                         bits == 24 ? "tensor_core" : fp8);
    }
    const Explanation found(Cause::kArithmetic, "a narrow accumulator: the sum was kept in {}{}",
                            name_of(x.total.dtype),
                            std::string_view(truncates ? ", truncated" : ""));
    if (!is_declarable || x.total.dtype == DType::kF32) return found;
    if (x.total.dtype == DType::kF16)
      return with_preset(found, truncates ? "fp16_accumulate+tensor_core" : "fp16_accumulate");
    return with_preset(found, truncates ? "bf16_accumulate+tensor_core" : "bf16_accumulate");
  }

  const Replay& replay_;
  const ProductFacts& facts_;
  std::size_t depth_;
  /// The worst element comes first.
  std::array<SampledElement, kSamples> samples_ = {};
  std::size_t count_ = 0;
  std::optional<Shortcut> best_;
  double best_bits_ = 0;
  std::optional<double> least_bits_;
  /// Of the first sample.
  TermSizes sizes_;
  const SampledElement* loaded_ = nullptr;
  Factors factors_;
  bool is_exact_ = false;
  /// An accumulator and a sum of parts fit equally well.
  bool has_rival_ = false;
  bool is_settled_ = false;
  bool ties_with_scale_ = false;
  bool may_stop_early_ = true;
  /// The scaling and the bias are rounded like the sum.
  bool is_narrow_to_the_end_ = false;
  /// They have more bits than the dtype that is being tried, so no sum ended in it.
  bool has_wide_results_ = false;
  /// If not 0, the parts that are being tried take turns at tiles of this many terms.
  std::size_t dealt_tile_ = 0;
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
