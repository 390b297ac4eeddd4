#pragma once

// Describes a failed call in JSON, and lists its tensors for the archive.

#include <algorithm>
#include <array>
#include <cstring>
#include <string>

#include "checksums.h"
#include "layout.h"
#include "matcheck/backend/detail/select_backend.h"
#include "matcheck/core/detail/float_environment.h"
#include "matcheck/runtime/detail/evidence.h"
#include "matcheck/verify/detail/lower/quantized_copies.h"

namespace matcheck::detail::evidence {

inline constexpr std::int64_t kRunElements = BlockFormat::kMaxBlockElements;

inline const std::byte* first_byte(const TensorView& tensor) noexcept {
  return static_cast<const std::byte*>(tensor.data) + tensor.offset_bytes;
}

/// Codes of four bits get a byte each.
inline void write_elements(const QuantizedPart& part, NewFile& file) {
  const TensorView& tensor = part.tensor;
  const std::int64_t item_bytes = size_bytes(tensor.dtype);
  std::vector<std::byte> line(static_cast<std::size_t>(kRunElements * item_bytes));
  for_each_run(stored_shape(tensor), tensor.strides, kRunElements, [&](const Run& run) {
    const std::byte* const data = first_byte(tensor);
    if (run.step == 1 && !has_nibbles(part))
      return file.write(data + run.first * item_bytes, run.count * item_bytes);
    for (std::int64_t index = 0; index < run.count; ++index) {
      const std::int64_t place = run.first + index * run.step;
      std::byte* const element = line.data() + index * item_bytes;
      if (has_nibbles(part)) {
        const bool is_high = ((place & 1) != 0) == (part.order == NibbleOrder::kLowFirst);
        *element = data[place >> 1] >> (is_high ? 4 : 0) & std::byte{15};
      } else {
        std::copy_n(data + place * item_bytes, item_bytes, element);
      }
    }
    file.write(line.data(), run.count * item_bytes);
  });
}

/// The replaying machine lacks the decoder.
inline void write_decoded(const QuantizedState& state, NewFile& file) {
  const BlockFormat& format = *state.format;
  const TensorView& lines = state.codes.tensor;
  Shape blocks = lines.shape;
  Shape strides = lines.strides;
  blocks[blocks.rank() - 1] /= format.block_elements;
  strides[blocks.rank() - 1] = format.block_bytes;
  std::array<float, kRunElements> values = {};
  for_each_run(blocks, strides, kRunElements / format.block_elements, [&](const Run& run) {
    const std::int64_t count = run.count * format.block_elements;
    format.decode(first_byte(lines) + run.first, values.data(), count, format.state);
    file.write(values.data(), count * size_bytes(DType::kF32));
  });
}

class CallWriter {
 public:
  CallWriter(ArchiveWriter& archive, const Context& context) noexcept
      : archive_(archive), context_(context) {}

  Json describe(const FailedCall& failed, const Report& report) {
    const Call& call = failed.call;
    Json json = {
        {"operation", json_of(call.kind)},  {"a", factor("a", call.input)},
        {"b", factor("b", call.weights)},   {"output", part("output", failed.output)},
        {"scalars", json_of(call.scalars)}, {"options", json_of(resolved_options(failed, report))}};
    if (call.bias) json["bias"] = part("bias", call.bias->tensor);
    if (call.details != nullptr) add_details(call.kind, *call.details, json);
    if (call.weights.checksums) add_preparation(call.weights, report, json);
    if (!failed.rows.empty()) json["rows"] = json_of(failed.rows);
    return json;
  }

 private:
  /// The replaying machine has another device, and other modes.
  static VerifyOptions resolved_options(const FailedCall& failed, const Report& report) noexcept {
    VerifyOptions options = failed.options;
    options.arithmetic = report.arithmetic;
    if (failed.output.device.kind == DeviceKind::kCpu && failed.rows.empty() &&
        DefaultFloatEnvironment().caller_flushes()) {
      options.arithmetic->flush_to_zero = true;
    }
    if (report.groups > 0) options.groups = report.groups;
    return options;
  }

  void add_details(OperationKind kind, const OperationDetails& details, Json& json) {
    if (kind == OperationKind::kGroupedMm) json["offsets"] = part("offsets", details.third);
    if (kind == OperationKind::kConvolution) json["convolution"] = json_of(details.convolution);
    if (kind == OperationKind::kAttention) {
      json["value"] = part("value", details.third);
      json["attention"] = json_of(details.attention);
      if (details.attention.sinks) json["sinks"] = part("sinks", *details.attention.sinks);
    }
    Json steps = Json::array();
    for (const EpilogueStep& step : details.epilogue) {
      steps.push_back(step.factors ? part(fmt::format("factors.{}", steps.size()), *step.factors)
                                   : json_of(step.activation));
    }
    json["epilogue"] = std::move(steps);
  }

  void add_preparation(const OperandState& weights, const Report& report, Json& json) {
    const ProbeOptions& probe = parts_of(weights)[0].coefficients.options;
    json["prepared"] = json_of(PrepareOptions{probe.groups, probe.seed, probe.probe});
    json["detached"] = weights.detached;
    if (weights.detached || triage(report).culprit == Culprit::kWeights)
      json["checksums"] = add_checksums(weights, archive_);
  }

  Json factor(const std::string& name, const OperandState& operand) {
    const bool is_there = !operand.detached;
    if (!operand.quantized) {
      Json json = part(name, operand.tensor, is_there);
      if (operand.is_conjugate) json["conjugate"] = true;
      return json;
    }
    const QuantizedState& state = *operand.quantized;
    if (state.format) {
      if (is_there) add(name, DType::kF32, state.shape(), state);
      Json json = form_of(state.as_decoded());
      json["format"] = json_of(*state.format);
      return json;
    }
    Json json = part(name, state.codes, is_there);
    const Quantization& parts = state.quantization;
    json["scales"] = part(name + ".scales", parts.scales, is_there);
    json["zero_points"] = part(name + ".zero_points", parts.zero_points, is_there);
    json["offsets"] = part(name + ".offsets", parts.offsets, is_there);
    json["block"] = json_of(parts.block);
    return json;
  }

  Json part(const std::string& name, const QuantizedPart& x, bool is_there = true) {
    if (x.is_constant) return json_of(x.constant);
    if (is_there) add(name, x.tensor.dtype, stored_shape(x.tensor), {.codes = x});
    Json json = form_of(x.tensor);
    if (x.type) json["code_type"] = json_of(*x.type);
    return json;
  }

  static Json form_of(const TensorView& tensor) {
    return {{"dtype", json_of(tensor.dtype)},
            {"shape", json_of(tensor.shape)},
            {"order", json_of(axis_order(tensor))}};
  }

  /// Only the codes of `source` are written.
  void add(const std::string& name, DType dtype, const Shape& shape, const QuantizedState& source) {
    archive_.add(name, dtype, shape, [&context = context_, name, source](NewFile& file) {
      QuantizedState state = source;
      TensorView& tensor = state.codes.tensor;
      if (tensor.nz_strip_columns != 0) {
        return Status(StatusCode::kUnsupported,
                      name + " has FRACTAL_NZ storage, which cannot be saved");
      }
      Queue queue = open_queue("evidence", context, tensor.device, {});
      if (queue.session() != nullptr)
        move_to_host(tensor, footprint(state), name, "evidence", queue);
      MATCHECK_TRY(queue.status());
      if (state.format) {
        write_decoded(state, file);
      } else {
        write_elements(state.codes, file);
      }
      return Status();
    });
  }

  ArchiveWriter& archive_;
  const Context& context_;
};

}  // namespace matcheck::detail::evidence
