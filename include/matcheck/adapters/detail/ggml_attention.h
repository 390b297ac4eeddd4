#pragma once

// A FLASH_ATTN_EXT node as an operation.

#include <bit>
#include <string>

#include "matcheck/adapters/detail/ggml_tensors.h"
#include "matcheck/args/operation.h"

namespace matcheck::detail {

struct GgmlAttention {
  explicit GgmlAttention(const ggml_tensor& flash) noexcept
      : node(flash),
        query(*flash.src[0]),
        key(*flash.src[1]),
        value(*flash.src[2]),
        mask(flash.src[3]),
        sinks(flash.src[4]) {}

  /// Why it has no check; empty if it has one.
  [[nodiscard]] std::string obstacle() const {
    for (const ggml_tensor* tensor : {&node, &query, &key, &value, mask, sinks}) {
      if (tensor == nullptr) continue;
      if (!is_on_host(*tensor)) return ggml_obstacle(*tensor);
      if (!float_dtype(tensor->type))
        return std::string("attention over a cache of type ") + ggml_type_name(tensor->type);
    }
    if (setting(kAlibiSlope) != 0) return "attention with ALiBi";
    const auto broadcasts = [&](const ggml_tensor& x, int axis) {
      return x.ne[axis] == 1 || x.ne[axis] == query.ne[axis];
    };
    const bool is_known = has_only(node, 5, kSettings) && broadcasts(key, 3) &&
                          broadcasts(value, 3) &&
                          (mask == nullptr || (broadcasts(*mask, 2) && broadcasts(*mask, 3)));
    return is_known ? "" : "attention of an unknown form";
  }

  [[nodiscard]] double multiply_adds() const noexcept {
    return static_cast<double>(query.ne[1] * query.ne[2] * query.ne[3]) *
           static_cast<double>(key.ne[1] * (key.ne[0] + value.ne[0]));
  }

  [[nodiscard]] double scale() const noexcept { return setting(kScale); }
  [[nodiscard]] double softcap() const noexcept { return setting(kSoftcap); }

  [[nodiscard]] Operation operation() const noexcept {
    AttentionOptions options = {.scale = scale()};
    if (softcap() != 0) options.softcap = softcap();
    if (sinks != nullptr) options.sinks = view(sinks->data, DType::kF32, {sinks->ne[0]});
    std::optional<TensorView> added;
    // A mask may have more rows than there are queries.
    if (mask != nullptr) added = view_of(*mask, 2, 1, query.ne[1]);
    return attention(view_of(query, 2, 1, query.ne[1]), view_of(key, 2, 1, key.ne[1]),
                     view_of(value, 2, 1, value.ne[1]), added, options);
  }

  /// It has its heads inside its rows.
  [[nodiscard]] TensorView output() const noexcept { return view_of(node, 1, 2, query.ne[1]); }

  const ggml_tensor& node;
  const ggml_tensor& query;
  const ggml_tensor& key;
  const ggml_tensor& value;
  const ggml_tensor* mask;
  const ggml_tensor* sinks;

 private:
  enum Setting : int { kScale, kAlibiSlope, kSoftcap, kPrecision, kSettings };

  [[nodiscard]] double setting(Setting which) const noexcept {
    return std::bit_cast<float>(node.op_params[which]);
  }

  /// [sequences, heads, rows, width]
  static TensorView view_of(const ggml_tensor& x, int head_axis, int row_axis,
                            std::int64_t row_count) noexcept {
    return GgmlRows{&x,
                    0,
                    {x.ne[3], x.ne[head_axis], row_count},
                    {static_cast<std::int64_t>(x.nb[3]), static_cast<std::int64_t>(x.nb[head_axis]),
                     static_cast<std::int64_t>(x.nb[row_axis])}}
        .floats();
  }
};

}  // namespace matcheck::detail
