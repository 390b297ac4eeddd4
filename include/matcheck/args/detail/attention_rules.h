#pragma once

// The argument rules of attention. The axis before a tensor's last two counts its heads.

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>

#include "matcheck/args/detail/output_rules.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// Attention's inputs, under the names that messages use.
struct AttentionArguments {
  explicit AttentionArguments(const Call& call) noexcept
      : options(call.details->attention),
        query(call.a),
        key(call.b),
        value{"value", call.details->third},
        mask(call.bias) {
    if (options.sinks) sinks.emplace(Argument{"sinks", *options.sinks});
  }

  /// Null for those that were not given.
  [[nodiscard]] std::array<const Argument*, 5> all() const noexcept {
    return {&query, &key, &value, mask ? &*mask : nullptr, sinks ? &*sinks : nullptr};
  }

  const AttentionOptions& options;
  Argument query;
  Argument key;
  Argument value;
  std::optional<Argument> mask;
  std::optional<Argument> sinks;
};

/// The last axis is 1. Axes that the shape lacks have an extent of 1.
constexpr std::int64_t extent_from_end(const Shape& shape, int axis) noexcept {
  return axis <= shape.rank() ? shape[shape.rank() - axis] : 1;
}

constexpr std::int64_t heads_of(const Shape& shape) noexcept { return extent_from_end(shape, 3); }

inline Status check_attention_dtype(std::string_view call, const Argument& argument,
                                    bool may_be_bool = false) noexcept {
  const DType dtype = argument.tensor.dtype;
  if ((is_float(dtype) && size_bytes(dtype) > 1) || (may_be_bool && dtype == DType::kBool))
    return {};
  return invalid(call, "{} has dtype {}; expected {}f64, f32, f16 or bf16", argument,
                 name_of(dtype), may_be_bool ? "bool, " : "");
}

inline Status check_attention_options(std::string_view call,
                                      const AttentionOptions& options) noexcept {
  if (options.causal_align > CausalAlign::kBottomRight) {
    return invalid(call, "causal_align is {}; expected a CausalAlign enumerator",
                   static_cast<int>(options.causal_align));
  }
  if (options.scale && !is_finite(*options.scale)) {
    return invalid(call, "scale is {}; expected a finite number", NumberText{*options.scale});
  }
  if (options.softcap && (!is_finite(*options.softcap) || *options.softcap <= 0)) {
    return invalid(call, "softcap is {}; expected a finite number above 0, or none",
                   NumberText{*options.softcap});
  }
  if (options.window && std::min(options.window->first, options.window->second) < -1) {
    return invalid(call, "window is ({}, {}); expected counts of keys, or -1 for all",
                   options.window->first, options.window->second);
  }
  return {};
}

/// The axes before the last two. They broadcast, and several heads of queries may share a head.
inline Result<Shape> attention_batch(std::string_view call,
                                     const AttentionArguments& inputs) noexcept {
  const Shape& query = inputs.query.tensor.shape;
  const int rank =
      std::max({query.rank(), inputs.key.tensor.shape.rank(), inputs.value.tensor.shape.rank()});
  Shape batch;
  for (int axis = rank; axis > 2; --axis) {
    std::int64_t extent = extent_from_end(query, axis);
    const bool may_group = axis == 3 && extent != 1;
    for (const Argument* other : {&inputs.key, &inputs.value}) {
      const std::int64_t own = extent_from_end(other->tensor.shape, axis);
      if (own == extent || own == 1 || (may_group && own > 0 && extent % own == 0)) continue;
      if (may_group) {
        return invalid(call, "{} has {} heads; expected a divisor of the {} heads of {}", *other,
                       own, extent, inputs.query);
      }
      if (extent != 1) {
        return invalid(call, "{} has an extent of {} on batch axis {}; expected 1 or {}", *other,
                       own, other->tensor.shape.rank() - axis, extent);
      }
      extent = own;
    }
    batch.push_back(extent);
  }
  return batch;
}

inline Status check_attention_mask(std::string_view call, const Argument& mask,
                                   const Shape& scores) noexcept {
  const Shape& shape = mask.tensor.shape;
  bool fits = shape.rank() <= scores.rank();
  for (int axis = 1; axis <= shape.rank(); ++axis) {
    const std::int64_t extent = extent_from_end(shape, axis);
    fits &= extent == 1 || extent == extent_from_end(scores, axis);
  }
  if (fits) return {};
  return invalid(call, "{} has the wrong shape; expected one that broadcasts to the scores, {}",
                 mask, ShapeText{scores});
}

inline Result<Shape> attention_shape(const Call& call) noexcept {
  const AttentionArguments inputs(call);
  for (const Argument* input : inputs.all()) {
    if (input == nullptr) continue;
    MATCHECK_TRY(check_layout(call.name, *input));
    MATCHECK_TRY(check_device(call.name, *input, inputs.query.tensor.device));
    MATCHECK_TRY(check_attention_dtype(call.name, *input, inputs.mask && input == &*inputs.mask));
  }
  for (const Argument* input : {&inputs.query, &inputs.key, &inputs.value})
    MATCHECK_TRY(check_rank(call.name, *input, 2, kMaxRank));
  MATCHECK_TRY(check_attention_options(call.name, inputs.options));

  const Shape& query = inputs.query.tensor.shape;
  const Shape& key = inputs.key.tensor.shape;
  const Shape& value = inputs.value.tensor.shape;
  if (extent_from_end(key, 1) != extent_from_end(query, 1)) {
    return invalid(call.name, "{} has width {}; expected {}, like {}", inputs.key,
                   extent_from_end(key, 1), extent_from_end(query, 1), inputs.query);
  }
  if (extent_from_end(value, 2) != extent_from_end(key, 2)) {
    return invalid(call.name, "{} has {} rows; expected {}, one for each of {}", inputs.value,
                   extent_from_end(value, 2), extent_from_end(key, 2), inputs.key);
  }
  const Result<Shape> batch = attention_batch(call.name, inputs);
  if (!batch) return batch.status();
  const auto with_columns = [&](std::int64_t columns) {
    Shape shape = *batch;
    shape.push_back(extent_from_end(query, 2));
    shape.push_back(columns);
    return shape;
  };
  const Shape output = with_columns(extent_from_end(value, 1));
  if (inputs.mask)
    MATCHECK_TRY(
        check_attention_mask(call.name, *inputs.mask, with_columns(extent_from_end(key, 2))));
  if (inputs.sinks && inputs.sinks->tensor.shape != Shape{heads_of(output)}) {
    return invalid(call.name, "{} has the wrong shape; expected [{}], a logit for each query head",
                   *inputs.sinks, heads_of(output));
  }
  if (!has_countable_elements(output)) {
    return invalid(call.name, "{} and {} give an output of {}; expected at most 2^60 elements",
                   inputs.query, inputs.value, ShapeText{output});
  }
  return output;
}

inline Status check_attention_args(const Call& call, const TensorView& tensor,
                                   const QuantizedState* quantized) noexcept {
  const Result<Shape> shape = attention_shape(call);
  if (!shape) return shape.status();
  if (quantized != nullptr) {
    return failure(StatusCode::kUnsupported, call.name,
                   "output is quantised; expected f64, f32, f16 or bf16");
  }
  const Argument output = {"output", tensor};
  MATCHECK_TRY(check_view(call.name, output));
  MATCHECK_TRY(check_device(call.name, output, call.a.tensor.device));
  if (tensor.shape != *shape)
    return invalid(call.name, "{} has the wrong shape; expected {}", output, ShapeText{*shape});
  MATCHECK_TRY(check_attention_dtype(call.name, output));
  MATCHECK_TRY(check_is_writable(call.name, output));
  const AttentionArguments inputs(call);
  for (const Argument* input : inputs.all()) {
    if (input == nullptr) continue;
    MATCHECK_TRY(check_memory(call.name, *input));
    MATCHECK_TRY(check_are_separate(call.name, output, *input));
  }
  return {};
}

}  // namespace matcheck::detail::inline MATCHECK_MODE
