#pragma once

// Rebuilds a call from what writer.h describes. The checks' own rules judge its arguments.

#include <algorithm>
#include <array>
#include <cstring>
#include <optional>
#include <string>

#include "checksums.h"
#include "layout.h"
#include "matcheck/runtime/detail/evidence.h"

namespace matcheck::detail::evidence {

/// Keeps the first failure. Its results are then meaningless.
class CallReader {
 public:
  CallReader(const ArchiveReader& archive, Evidence& evidence, Context& context) noexcept
      : archive_(archive), evidence_(evidence), context_(context) {}

  Status read(const Json& call) {
    require(!member(call, "operation").is_null(), "call");
    const auto kind = field<OperationKind>(call, "operation");
    const bool is_detached = field<bool>(call, "detached");
    OperationState state = {kind, factor(member(call, "a"), "a"),
                            factor(member(call, "b"), "b", !is_detached),
                            optional_tensor(call, "bias"), field<Scalars>(call, "scalars")};
    require(kind < OperationKind::kGroupedMm || call.contains("epilogue"), "epilogue");
    require(kind != OperationKind::kGroupedMm || !state.bias, "bias");
    require(kind < OperationKind::kGroupedMm || state.scalars == Scalars(), "scalars");
    require(kind < OperationKind::kConvolution || !state.a.detail_state().quantized, "a");
    require(kind != OperationKind::kAttention ||
                (!state.b.detail_state().quantized && !call.contains("prepared")),
            "b");
    require(!is_detached || (call.contains("prepared") && call.contains("checksums")), "checksums");
    if (call.contains("epilogue")) state.details = details(call, kind);
    evidence_.output = tensor(member(call, "output"), "output");
    evidence_.options = field<VerifyOptions>(call, "options");
    evidence_.rows = field<std::vector<std::int64_t>>(call, "rows");
    MATCHECK_TRY(failure_);
    if (call.contains("prepared")) MATCHECK_TRY(prepare(call, is_detached, state));
    evidence_.operation.emplace(std::move(state));
    return failure_;
  }

 private:
  bool require(bool condition, std::string_view what) {
    if (!condition && failure_.ok())
      failure_ =
          bad_file(fmt::format("the file is damaged: its description of {} is malformed", what));
    return condition;
  }

  template <class T>
  T field(const Json& object, const std::string& key) {
    T value = {};
    require(assign(member(object, key), value), key);
    return value;
  }

  OperationDetails details(const Json& call, OperationKind kind) {
    OperationDetails details = {.attention = field<AttentionOptions>(call, "attention"),
                                .convolution = field<ConvolutionOptions>(call, "convolution")};
    if (kind == OperationKind::kGroupedMm)
      details.third = tensor(member(call, "offsets"), "offsets");
    if (kind == OperationKind::kAttention) details.third = tensor(member(call, "value"), "value");
    details.attention.sinks = optional_tensor(call, "sinks");
    const Json& steps = member(call, "epilogue");
    if (!require(steps.is_array() && steps.size() <= EpilogueSteps::kMost, "epilogue")) return {};
    for (const Json& json : steps) {
      EpilogueStep step;
      if (json.is_object()) {
        step.factors = tensor(json, fmt::format("factors.{}", details.epilogue.count));
      } else {
        require(assign(json, step.activation), "epilogue");
      }
      details.epilogue.push_back(step);
    }
    return details;
  }

  Status prepare(const Json& call, bool is_detached, OperationState& state) {
    const auto options = field<PrepareOptions>(call, "prepared");
    Result<PreparedWeights> weights =
        state.kind == OperationKind::kConvolution
            ? prepare_convolution(state.b, state.details->convolution, options, context_)
        : state.kind == OperationKind::kLinear ? prepare_linear(state.b, options, context_)
                                               : prepare_mm(state.b, options, context_);
    if (!weights) return weights.status();
    if (is_detached) weights->detach();
    if (call.contains("checksums"))
      MATCHECK_TRY(restore_checksums(member(call, "checksums"), archive_, weights->detail_state()));
    state.b = *weights;
    return {};
  }

  /// Zeros stand in for one that is not there.
  Operand factor(const Json& json, const std::string& name, bool is_there = true) {
    if (json.contains("format")) return decoded_blocks(json, name, is_there);
    if (!json.contains("scales")) {
      const TensorView plain = tensor(json, name, is_there);
      return field<bool>(json, "conjugate") ? conjugated(plain) : Operand(plain);
    }
    const auto parameter = [&](const std::string& key) {
      return part(member(json, key), name + "." + key, is_there);
    };
    return quantized(part(json, name, is_there),
                     {parameter("scales"), parameter("zero_points"), parameter("offsets"),
                      field<Shape>(json, "block")});
  }

  /// The blocks are kept, since the allowance depends on them.
  Operand decoded_blocks(const Json& json, const std::string& name, bool is_there) {
    const TensorView values = tensor(json, name, is_there);
    auto format = field<BlockFormat>(json, "format");
    if (!require(0 < format.block_elements &&
                     format.block_elements <= BlockFormat::kMaxBlockElements &&
                     values.dtype == DType::kF32 &&
                     (!is_there || is_empty(values.shape) ||
                      values.strides == row_major_strides(values.shape)),
                 name)) {
      return values;
    }
    format.block_bytes = format.block_elements * size_bytes(DType::kF32);
    format.decode = [](const void* blocks, float* decoded, std::int64_t count, const void*) {
      std::memcpy(decoded, blocks, static_cast<std::size_t>(count) * sizeof(float));
    };
    if (is_there) return block_view(values.data, format, values.shape);
    format.decode = [](const void*, float* decoded, std::int64_t count, const void*) {
      std::fill_n(decoded, count, 0.0F);
    };
    return block_view(values.data, format, values.shape, without_last_axis(values.strides));
  }

  QuantizedPart part(const Json& json, const std::string& name, bool is_there) {
    if (!json.is_object()) {
      double constant = 0;
      require(!json.is_null() && assign(json, constant), name);
      return constant;
    }
    QuantizedPart part = tensor(json, name, is_there);
    part.type = field<std::optional<CodeType>>(json, "code_type");
    // Each code is the low half of its byte.
    for (int axis = 0; has_nibbles(part) && axis < part.tensor.strides.rank(); ++axis)
      part.tensor.strides[axis] *= 2;
    return part;
  }

  std::optional<TensorView> optional_tensor(const Json& call, const std::string& name) {
    return call.contains(name) ? std::optional(tensor(member(call, name), name)) : std::nullopt;
  }

  TensorView tensor(const Json& json, const std::string& name, bool is_there = true) {
    static constexpr std::array<double, 2> kZero = {};
    TensorView tensor =
        view(kZero.data(), field<DType>(json, "dtype"), field<Shape>(json, "shape"));
    const auto order = field<Shape>(json, "order");
    const Shape axes = all_axes(tensor.shape.rank());
    if (!require(json.contains("dtype") && check_layout("replay", {name, tensor}).ok() &&
                     std::is_permutation(order.begin(), order.end(), axes.begin(), axes.end()),
                 name)) {
      return {};
    }
    if (!is_there) {
      std::fill_n(&tensor.strides[0], axes.rank(), 0);
      return tensor;
    }
    const Result<TensorView> stored = archive_.tensor(name, tensor.dtype);
    if (!stored && failure_.ok()) failure_ = stored.status();
    if (!require(stored && stored->shape.rank() == axes.rank(), name)) return {};
    const TensorView arranged = arrange(*stored, order);
    tensor.data = arranged.data;
    for (int axis = 0; axis < axes.rank(); ++axis) {
      const bool is_whole = stored->shape[axis] == tensor.shape[axis];
      require(is_whole || stored->shape[axis] == 1, name);
      tensor.strides[axis] = is_whole ? arranged.strides[axis] : 0;
    }
    return tensor;
  }

  /// A copy with its axes in this order, unless they are so already.
  TensorView arrange(const TensorView& stored, const Shape& order) {
    TensorView tensor = stored;
    tensor.strides = dense_strides(stored.shape, order);
    if (tensor.strides == stored.strides) return tensor;
    const std::int64_t item_bytes = size_bytes(stored.dtype);
    const auto bytes = static_cast<std::size_t>(element_count(stored.shape) * item_bytes);
    std::byte* const copy =
        evidence_.memory.emplace_back(context_.options().allocator, bytes).data();
    if (copy == nullptr) {
      failure_ = out_of_memory("replay", "the tensors", bytes);
      return stored;
    }
    const auto* next = static_cast<const std::byte*>(stored.data);
    for_each_run(tensor.shape, tensor.strides, kMaxSpan, [&](const Run& run) {
      for (std::int64_t index = 0; index < run.count; ++index, next += item_bytes)
        std::copy_n(next, item_bytes, copy + (run.first + index * run.step) * item_bytes);
    });
    tensor.data = copy;
    return tensor;
  }

  const ArchiveReader& archive_;
  Evidence& evidence_;
  Context& context_;
  Status failure_;
};

}  // namespace matcheck::detail::evidence
