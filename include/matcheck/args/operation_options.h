#pragma once

// What attention, convolution and `activated` take besides their tensors.

#include <cstdint>
#include <optional>
#include <utility>

#include "matcheck/core/tensor_view.h"

namespace matcheck {

/// Which key the first query is level with, where their numbers differ.
enum class CausalAlign : std::uint8_t {
  /// The first, as in PyTorch.
  kTopLeft,
  /// The one that puts the last query level with the last key, as in decoding with a cache.
  kBottomRight,
};

struct AttentionOptions {
  bool is_causal = false;
  /// It also places the window.
  CausalAlign causal_align = CausalAlign::kTopLeft;
  /// Unset, it is 1 / sqrt(the width of a query).
  std::optional<double> scale = std::nullopt;
  /// How many keys are visible before and after the aligned one; -1 stands for all.
  std::optional<std::pair<std::int64_t, std::int64_t>> window = std::nullopt;
  /// Scaled scores become `softcap * tanh(score / softcap)` before any mask is added.
  std::optional<double> softcap = std::nullopt;
  /// [query heads]: one more logit for each head, with no value.
  std::optional<TensorView> sinks = std::nullopt;
};

/// As in PyTorch. Each Shape has one value for all spatial axes, or one for each.
struct ConvolutionOptions {
  Shape stride = {1};
  Shape padding = {0};
  Shape dilation = {1};
  std::int64_t groups = 1;
  bool transposed = false;
  Shape output_padding = {0};
};

enum class Activation : std::uint8_t { kRelu, kGelu, kGeluTanh, kSilu };

}  // namespace matcheck
