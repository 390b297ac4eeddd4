#pragma once

// Which cases a sweep runs.

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <functional>
#include <vector>

#include "matcheck/testing/detail/product_case.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// One of a case's numbers, which may be any multiple from `lowest * multiple` up.
struct SweepAxis {
  std::function<std::int64_t&(SweepCase&)> extent;
  std::int64_t multiple = 1;
  std::int64_t lowest = 1;
};

inline std::array<SweepAxis, 3> matrix_axes(const SweepOptions& options) {
  return {{{&SweepCase::m, options.m_multiple},
           {&SweepCase::n, options.n_multiple},
           {&SweepCase::k, options.k_multiple}}};
}

/// All numbers but m, n and k.
inline std::vector<SweepAxis> outer_axes(const SweepOptions& options) {
  std::vector<SweepAxis> axes = {{&SweepCase::batch},
                                 {&SweepCase::key_heads},
                                 {&SweepCase::heads_per_key},
                                 {&SweepCase::value_width, options.k_multiple}};
  if (options.operation != OperationKind::kConvolution) return axes;
  axes.push_back({[](SweepCase& x) { return std::ref(x.convolution.groups); }});
  for (int axis = 0; axis < options.spatial_axes; ++axis) {
    const auto add = [&](Shape ConvolutionOptions::*option, std::int64_t lowest) {
      axes.push_back(
          {[=](SweepCase& x) { return std::ref((x.convolution.*option)[axis]); }, 1, lowest});
    };
    add(&ConvolutionOptions::output_padding, 0);
    add(&ConvolutionOptions::padding, 0);
    add(&ConvolutionOptions::dilation, 1);
    add(&ConvolutionOptions::stride, 1);
    axes.push_back({[=](SweepCase& x) { return std::ref(x.taps[axis]); }});
    axes.push_back({[=](SweepCase& x) { return std::ref(x.image[axis]); }});
  }
  return axes;
}

/// `value`, moved to a multiple that the options allow.
inline std::int64_t fit_extent(std::int64_t value, std::int64_t multiple,
                               const SweepOptions& options) noexcept {
  return std::min(round_up(value, multiple), options.max_extent / multiple * multiple);
}

class CaseDrawer {
 public:
  CaseDrawer(const SweepOptions& options, std::int64_t number) noexcept
      : options_(options), random_(random_bits(options.seed, static_cast<std::uint64_t>(number))) {}

  SweepCase draw() {
    setup_.seed = random_.bits() >> 32U;
    if (options_.operation == OperationKind::kAttention) {
      draw_attention();
    } else if (options_.operation == OperationKind::kConvolution) {
      draw_convolution();
    } else {
      draw_product();
    }
    setup_.a_layout = random_.pick(options_.a_layouts);
    setup_.b_layout = random_.pick(options_.b_layouts);
    setup_.c_layout = random_.pick(options_.c_layouts);
    setup_.shares_b = has_batch_axis(options_.operation) && setup_.batch > 1 &&
                      !is_contiguous(setup_.b_layout) && random_.one_in(3);
    setup_.data = random_.one_in(3) ? options_.data.front() : random_.pick(options_.data);
    if (could_overflow(setup_.data)) setup_.data = options_.data.front();
    if (has_scalars(options_.operation)) {
      setup_.scalars = random_.pick(options_.scalars);
      setup_.bias_kind = random_.pick(options_.biases);
    }
    return setup_;
  }

 private:
  /// A case of this many multiplications takes a few milliseconds to run and to verify.
  static constexpr std::int64_t kWorkPerCase = std::int64_t{1} << 20;
  static constexpr std::int64_t kCasesPerLongOne = 10;

  /// Whether a correct kernel's result might be one that nothing can judge.
  [[nodiscard]] bool could_overflow(DataKind data) const noexcept {
    const DType output = output_dtype_of(options_);
    if (is_float(output) && !format_of(output).has_infinity)
      return data == DataKind::kHuge || data == DataKind::kOutlierChannels;
    return data == DataKind::kHuge && (options_.a_quantization || options_.b_quantization ||
                                       options_.operation == OperationKind::kAttention);
  }

  /// Near a power of two, and not 0.
  std::int64_t awkward(std::int64_t limit) noexcept {
    const auto powers = std::bit_width(static_cast<std::uint64_t>(limit));
    const std::int64_t power = std::int64_t{1} << random_.below(static_cast<std::int64_t>(powers));
    const std::int64_t near = random_.one_in(4) ? random_.below(power) : random_.below(3) - 1;
    return std::clamp<std::int64_t>(power + near, 1, limit);
  }
  std::int64_t awkward_or_empty(std::int64_t limit) noexcept {
    return options_.includes_empty && random_.one_in(40) ? 0 : awkward(limit);
  }

  [[nodiscard]] std::int64_t limit_for(std::int64_t share) const noexcept {
    return std::clamp<std::int64_t>(share, 1, options_.max_extent);
  }
  std::int64_t spend(std::int64_t extent) noexcept {
    work_left_ /= std::max<std::int64_t>(extent, 1);
    return extent;
  }
  /// An extent of up to `most`, if the work that is left allows it.
  std::int64_t take(std::int64_t most, std::int64_t multiple = 1) noexcept {
    return spend(fit_extent(awkward(limit_for(std::min(most, work_left_))), multiple, options_));
  }

  /// One from about a quarter of `most` up, whatever the work. Without these, a kernel with long
  /// tiles and wide heads or many channels would never see a second tile.
  std::int64_t take_long(std::int64_t most, std::int64_t multiple = 1) noexcept {
    const std::int64_t limit = limit_for(most);
    std::int64_t extent = awkward(limit);
    while (extent < limit / 4 - 1) extent = awkward(limit);
    return fit_extent(extent, multiple, options_);
  }

  bool uses(SweepFeature feature, std::int64_t one_in = 3) noexcept {
    const std::vector<SweepFeature>& all = options_.features;
    return std::find(all.begin(), all.end(), feature) != all.end() && random_.one_in(one_in);
  }

  void draw_product() {
    if (has_batch_axis(options_.operation)) setup_.batch = spend(awkward_or_empty(9));
    const std::array axes = matrix_axes(options_);
    const std::int64_t first = random_.below(3);
    const std::int64_t square = random_.one_in(6) ? awkward_or_empty(65) : -1;
    for (std::int64_t turn = first; turn < first + 3; ++turn) {
      const SweepAxis& axis = axes[static_cast<std::size_t>(turn % 3)];
      // Two long axes would make a large tensor, whatever the third.
      const std::int64_t limit = limit_for(turn == first + 1 ? work_left_ / 8 : work_left_);
      axis.extent(setup_) = spend(
          fit_extent(square >= 0 ? square : awkward_or_empty(limit), axis.multiple, options_));
    }
  }

  void draw_attention() noexcept {
    using enum SweepFeature;
    const bool is_long = random_.one_in(kCasesPerLongOne);
    setup_.batch = is_long ? 1 : spend(awkward_or_empty(3));
    setup_.key_heads = is_long ? 1 : spend(awkward(3));
    if (uses(kGroupedHeads)) setup_.heads_per_key = spend(2 + random_.below(3));
    setup_.k = take(129, options_.k_multiple);
    if (uses(kValueWidth, 5))
      setup_.value_width = fit_extent(awkward(limit_for(129)), options_.k_multiple, options_);
    const auto tokens = [&](std::int64_t multiple) {
      return is_long ? take_long(257, multiple) : take(kWorkPerCase, multiple);
    };
    setup_.n = tokens(options_.n_multiple);
    // As many queries as keys is the usual case.
    const bool may_be_square =
        (is_long || setup_.n <= 2 * work_left_) && setup_.n % options_.m_multiple == 0;
    setup_.m = may_be_square && random_.one_in(3) ? setup_.n : tokens(options_.m_multiple);

    AttentionOptions& attention = setup_.attention;
    attention.causal_align = options_.causal_align;
    attention.is_causal = uses(kCausal);
    if (!attention.is_causal && uses(kBooleanMask, 4)) {
      setup_.mask_kind = SweepMask::kBoolean;
    } else if (!attention.is_causal && uses(kAdditiveMask)) {
      setup_.mask_kind = SweepMask::kAdditive;
    }
    if (setup_.mask_kind != SweepMask::kNone &&
        random_.pick(options_.biases) != SweepBias::kPerColumn)
      setup_.bias_kind = SweepBias::kPerElement;
    if (uses(kScale)) attention.scale = random_.pick({0.03, 0.25, 1.0});
    if (uses(kWindow))
      attention.window = {awkward(setup_.n) - 1, attention.is_causal ? 0 : awkward(setup_.n) - 1};
    if (uses(kSoftcap)) attention.softcap = random_.pick({1.0, 5.0, 50.0});
    setup_.has_sinks = uses(kSinks);
  }

  void draw_convolution() noexcept {
    using enum SweepFeature;
    ConvolutionOptions& convolution = setup_.convolution;
    convolution = {.stride = {},
                   .padding = {},
                   .dilation = {},
                   .transposed = options_.transposed,
                   .output_padding = {}};
    const bool is_long = random_.one_in(kCasesPerLongOne);
    setup_.batch = is_long ? 1 : spend(awkward_or_empty(3));
    setup_.has_bias = uses(kBias, 2);
    if (uses(kGroups)) convolution.groups = spend(1 + awkward(is_long ? 1 : 16));
    const bool is_depthwise = convolution.groups > 1 && random_.one_in(3);
    for (int axis = 0; axis < options_.spatial_axes; ++axis)
      setup_.taps.push_back(take(options_.spatial_axes < 3 ? 7 : 3));
    // Room is kept for a few pixels along each axis.
    const std::int64_t kept = spend(std::int64_t{1} << (2 * options_.spatial_axes));
    const std::int64_t most_channels = is_depthwise ? 1 : is_long ? 9 : 129;
    setup_.k = take(most_channels, options_.k_multiple);
    setup_.n = take(most_channels, options_.n_multiple);
    // A long case has up to about 4,000 positions.
    const std::int64_t most_steps = options_.spatial_axes == 1   ? 1025
                                    : options_.spatial_axes == 2 ? 65
                                                                 : 17;
    work_left_ = std::max<std::int64_t>(work_left_, 1) * kept / 4;

    const std::array has = {uses(kStride, 2), uses(kPadding, 2), uses(kDilation)};
    for (int axis = 0; axis < options_.spatial_axes; ++axis) {
      const std::int64_t stride = has[0] ? 1 + random_.below(3) : 1;
      const std::int64_t dilation = has[2] ? 1 + random_.below(3) : 1;
      const std::int64_t span = (setup_.taps[axis] - 1) * dilation + 1;
      const std::int64_t padding = has[1] ? random_.below(span + 1) : 0;
      // The positions that the taps take: the outputs, or the inputs of a transposed convolution.
      const std::int64_t steps = is_long ? take_long(most_steps) : take(most_steps);
      const std::int64_t rest = random_.below(stride);
      const std::int64_t reach = (steps - 1) * stride + span + rest;
      convolution.stride.push_back(stride);
      convolution.dilation.push_back(dilation);
      convolution.padding.push_back(std::min(padding, (reach - 1) / 2));
      convolution.output_padding.push_back(options_.transposed ? rest : 0);
      setup_.image.push_back(options_.transposed ? steps : reach - 2 * convolution.padding[axis]);
    }
  }

  const SweepOptions& options_;
  RandomStream random_;
  std::int64_t work_left_ = kWorkPerCase;
  SweepCase setup_;
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
