#pragma once

// Which undeclared arithmetic would cause errors of the size that a scan found. Passing under a
// preset is not enough: a loose one passes any small error.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <span>
#include <string_view>

#include "matcheck/core/config.h"
#include "matcheck/verify/detail/bounds/noise_model.h"
#include "matcheck/verify/detail/diagnose/known_bugs.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// Presets worth trying, the likeliest first.
class PresetGuess {
 public:
  struct Candidate {
    std::string_view name;
    Arithmetic arithmetic;
    double misfit;
  };

  PresetGuess() noexcept = default;
  PresetGuess(const Problem& problem, const Precision& declared, const Arithmetic& arithmetic,
              const Reservoir<SampledElement>& samples, const ConfirmScratch& scratch,
              Queue& queue) noexcept
      : samples_(samples.begin(), samples.end()) {
    for (std::size_t index = 0; index < samples_.size(); ++index) {
      const Block block = problem.block(samples_[index].batch);
      RunningNorm norm;
      for (const double term : terms_of(block.a, block.b, samples_[index], scratch, queue)) {
        norm.add(term);
      }
      term_norms_[index] = std::abs(declared.product.scalars.alpha) * norm.rms();
    }
    const bool is_noisy = median_error_in_sigmas(declared) > kHighestRatio;
    const bool is_wider_than_f16 = size_bytes(declared.product.output) > 2;
    const bool holds_f16 =
        std::all_of(samples_.begin(), samples_.end(), [](const SampledElement& sample) {
          return is_same(sample.got, round_to_float(DType::kF16, sample.got));
        });

    for (const auto& [name, preset] : kPresets) {
      const Arithmetic looser = arithmetic + preset;
      if (looser == arithmetic || !is_noisy || !suits(preset, declared.product.input)) continue;
      const double ratio = median_error_in_sigmas(
          resolve_precision(declared.product, looser, Bound::kRunning, false));
      // Products of fp8 have so few bits that many of their additions are exact.
      const bool is_for_fp8 = preset == Arithmetic::tensor_core_fp8();
      if ((ratio < kLowestRatio && !is_for_fp8) || ratio > kHighestRatio) continue;
      double misfit = is_for_fp8 ? 0 : std::abs(std::log(ratio / kUsualRatio));
      // An f16 accumulator leaves its mark on a wider output, unless an epilogue follows.
      if (preset.accumulator == DType::kF16 && is_wider_than_f16) misfit += holds_f16 ? -9 : 9;
      candidates_[count_++] = {name, looser, misfit};
    }
    std::sort(candidates_.begin(), candidates_.begin() + count_,
              [](const Candidate& x, const Candidate& y) { return x.misfit < y.misfit; });
    // Flushing changes tiny values alone, so passing under it is evidence enough.
    candidates_[count_++] = {"flush_to_zero", arithmetic + Arithmetic{.flush_to_zero = true}, 0};
  }

  [[nodiscard]] std::span<const Candidate> candidates() const noexcept {
    return {candidates_.data(), count_};
  }

 private:
  /// The median of normal errors is 0.67 sigma, and that of errors that all lean one way is 1. The
  /// model takes the noisiest form of each preset: truncated inputs, 16 parts, one long sum.
  static constexpr double kUsualRatio = 0.45;
  static constexpr double kHighestRatio = 1.2;
  static constexpr double kLowestRatio = 0.1;

  /// HF32 and f16 are left out because their errors look like TF32's, and promoted sums because
  /// they look like short ones.
  static bool suits(const Arithmetic& preset, DType input) noexcept {
    if (preset == Arithmetic::hf32() || preset.casts_to_f16 || preset.accumulator_run != 0)
      return false;
    if (preset.input_bits != 0) return input == DType::kF32;
    return !preset.flush_to_zero && (preset != Arithmetic::tensor_core_fp8() || is_fp8(input));
  }

  [[nodiscard]] double median_error_in_sigmas(const Precision& precision) const noexcept {
    const NoiseModel model(precision, {0, 0}, 1, NoiseModel::Extras::kParts);
    std::array<double, ErrorScan::kSamples> ratios = {};
    std::size_t count = 0;
    for (std::size_t index = 0; index < samples_.size(); ++index) {
      const SampledElement& sample = samples_[index];
      const double sigma =
          model.sigma({term_norms_[index], std::abs(sample.expected), std::abs(sample.product()),
                       std::abs(sample.bias), 0, 0, 0});
      const double ratio = opaque(sample.error() / sigma);
      if (term_norms_[index] > 0 && is_finite(ratio)) ratios[count++] = ratio;
    }
    std::sort(ratios.begin(), ratios.begin() + count);
    return ratios[count / 2];
  }

  std::span<const SampledElement> samples_;
  std::array<double, ErrorScan::kSamples> term_norms_ = {};
  std::array<Candidate, kPresets.size()> candidates_ = {};
  std::size_t count_ = 0;
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
