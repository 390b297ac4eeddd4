#pragma once

#include <new>
#include <optional>
#include <string_view>
#include <utility>

#include "matcheck/core/detail/float_environment.h"
#include "matcheck/core/detail/scratch.h"
#include "matcheck/verify/detail/lower/call_rules.h"
#include "matcheck/verify/detail/lower/convolution.h"
#include "matcheck/verify/detail/lower/quantized_copies.h"
#include "matcheck/verify/detail/sum/device_checksums.h"
#include "matcheck/verify/detail/sum/summer.h"
#include "matcheck/verify/prepared_weights.h"

namespace matcheck::detail::inline MATCHECK_MODE {

inline Status check_bias_hint(std::string_view call, const PrepareOptions& options, std::int64_t n,
                              Device device) noexcept {
  if (!is_finite(options.activation_rms) || options.activation_rms <= 0) {
    return invalid(call, "activation_rms is {}; expected a positive number",
                   NumberText{options.activation_rms});
  }
  if (!options.bias) return {};
  const Argument bias = {"bias", *options.bias};
  MATCHECK_TRY(check_view(call, bias));
  MATCHECK_TRY(check_device(call, bias, device));
  const DType dtype = bias.tensor.dtype;
  if (!is_product_dtype(part_dtype(dtype))) {
    return invalid(call, "{} has dtype {}; expected a float, i8, u8 or i32", bias, name_of(dtype));
  }
  return check_broadcast(call, bias, {1, n});
}

/// What all kinds of weights must be.
inline Status check_weights(std::string_view call, const Argument& weights,
                            const OperandState& state) noexcept {
  if (state.preparation != Preparation::kNone) {
    return invalid(call, "{} is prepared already; expected a view", weights.name);
  }
  const QuantizedState* const quantized = state.quantized ? &*state.quantized : nullptr;
  if (quantized != nullptr) MATCHECK_TRY(check_quantized_layout(call, weights.name, *quantized));
  MATCHECK_TRY(check_layout(call, weights));
  return check_factor_memory(call, weights, quantized);
}

/// Weights as the right-hand factors that checks will ask for by OperandState::part.
struct WeightParts {
  /// Its batch has one axis, or none.
  Geometry geometry;
  BatchedMatrix b;
  /// A row for each part.
  std::optional<BatchedMatrix> bias;
  /// What `b` gathers, if it does.
  Patches* filters = nullptr;
  ComplexParts* numbers = nullptr;
};

/// Makes the checksums of a part, and copies its sentinels.
[[nodiscard]] inline bool encode_part(const Matrix& b, const std::optional<BiasHint>& bias,
                                      const Encoder::Scratch& scratch, Encoding encoding,
                                      PreparedChecksums& prepared, Queue& queue) noexcept {
  static_cast<Checksums&>(encoding) = prepared;
  const auto hint_for = [&](std::int64_t, std::optional<BiasHint>& hint) {
    hint = bias;
    return true;
  };
  if (!Encoder(queue, scratch).encode(b, {}, &encoding, hint_for)) return false;
  const Spread sentinels = sentinel_columns(b.dtype, b.columns, prepared.coefficients.options);
  if (sentinels.count > 0) {
    queue.fetch_bytes(sentinels.columns_of(b).transposed(),
                      const_cast<std::byte*>(prepared.sentinels.at(0, 0)));
    find_offsets(queue, sentinels.columns_of(b).transposed(), prepared.sentinel_offsets.data(),
                 scratch.spare);
  }
  static_cast<Checksums&>(prepared) = static_cast<const Checksums&>(encoding);
  prepared.backend_name = queue.backend().name();
  return queue.finish();
}

/// Requires weights that passed check_weights, and a valid bias.
inline Result<PreparedWeights> prepare_parts(Preparation preparation, const Argument& weights,
                                             OperandState state, const WeightParts& parts,
                                             const PrepareOptions& options,
                                             Context& context) noexcept {
  const DefaultFloatEnvironment environment;
  const std::string_view call = preparer_of(preparation);
  const TensorView& tensor = weights.tensor;
  const QuantizedState* const quantized = state.quantized ? &*state.quantized : nullptr;
  const Geometry& geometry = parts.geometry;
  const std::int64_t count = element_count(geometry.batch);
  const DType dtype = part_dtype(tensor.dtype);
  TensorView real_tensor = tensor;
  real_tensor.dtype = dtype;
  MATCHECK_TRY(
      check_is_supported(call, {weights.name, real_tensor}, geometry.k, geometry.n, context));
  MATCHECK_TRY(check_probe(call, options.groups, options.probe));
  MATCHECK_TRY(check_work(call, static_cast<double>(count) * static_cast<double>(geometry.k) *
                                    static_cast<double>(geometry.n)));
  constexpr std::int64_t kMostParts = 1 << 20;
  if (count < 1 || count > kMostParts) {
    return failure(StatusCode::kUnsupported, call, "{} has {} matrices; expected 1 to 2^20",
                   weights, count);
  }

  const ProbeOptions probe = ProbeOptions::from(options, tensor.device.kind);
  PreparedChecksums* all = nullptr;
  Result<SharedBlock> block = divide_new_block(call, context, [&](Arena& arena) {
    all = arena.take<PreparedChecksums>(count);
    for (std::int64_t part = 0; part < count; ++part) {
      const Checksums checksums(arena, dtype, geometry.k, geometry.n, probe);
      Matrix copy =
          Matrix::dense(dtype, sentinel_columns(dtype, geometry.n, probe).count, geometry.k);
      copy.is_on_host = true;
      copy.base = arena.take<std::byte>(copy.rows, copy.row_stride_bytes);
      if (all == nullptr) continue;
      PreparedChecksums& prepared = *new (all + part) PreparedChecksums();
      static_cast<Checksums&>(prepared) = checksums;
      if (parts.b.first.is_in_memory()) prepared.b = parts.b.at(part, geometry.batch);
      prepared.sentinels = copy.transposed();
      if (part > 0) all[part - 1].precede(prepared);
    }
  });
  if (!block) return block.status();
  const Argument bias_argument = {"bias", options.bias ? *options.bias : tensor};
  Queue queue = open_queue(
      call, context, tensor.device,
      {quantized != nullptr ? nullptr : &weights, options.bias ? &bias_argument : nullptr});
  Encoder::Scratch scratch;
  Encoding encoding;
  MATCHECK_TRY(divide_scratch(call, context, [&](Arena& arena) {
    scratch = Encoder::Scratch(arena, geometry.k, geometry.n, probe.groups);
    encoding = Encoding(arena, *all, /*has_factors=*/false);
    if (quantized != nullptr) queue.stream().tiles = TileScratch(arena, geometry.k, probe.groups);
    if (!parts.b.first.is_in_memory())
      queue.stream().tiles = TileScratch(arena, geometry.k, probe.groups, dtype);
  }));

  Problem problem = {.b = parts.b};
  problem.b.first.bind(quantized);
  QuantizedCopies copies;
  copies.read_on_host(problem, queue);
  if (parts.filters != nullptr) read_on_host(*parts.filters, problem.b.first, queue);
  if (parts.numbers != nullptr) read_on_host(parts.numbers->numbers, tensor, queue);
  MATCHECK_TRY(queue.status());
  for (std::int64_t part = 0; part < count; ++part) {
    std::optional<BiasHint> hint;
    if (parts.bias)
      hint = {parts.bias->at(part, geometry.batch), 1 / options.activation_rms, kColumnMaskCeiling};
    if (!encode_part(problem.b.at(part, geometry.batch), hint, scratch, encoding, all[part], queue))
      return queue.status();
    if (queue.session() == nullptr) all[part].host_backend = &queue.backend();
  }

  if (queue.session() == nullptr) {
    const TensorView memory = quantized != nullptr ? footprint(*quantized) : tensor;
    const ByteRange range = is_empty(memory.shape) ? ByteRange{} : *byte_range(memory);
    all->b_start = static_cast<const std::byte*>(memory.data) + range.begin;
    all->b_bytes = range.end - range.begin;
  }
  // A runtime's kernels often have quantised weights in a layout of their own, so those on the host
  // serve the context's device too.
  const std::shared_ptr<Accelerator>& accelerator = ContextAccess::accelerator(context);
  if (accelerator && (queue.session() != nullptr || quantized != nullptr)) {
    state.resident_device = accelerator->device();
    Queue device = open_queue(call, context, state.resident_device, {});
    const Result<std::shared_ptr<const void>> resident =
        copy_to_device(call, {all, static_cast<std::size_t>(count)}, device, context);
    if (!resident) return resident.status();
    state.resident = *resident;
  }
  state.preparation = preparation;
  state.checksums = *std::move(block);
  return PreparedWeights(std::move(state), queue.transfers());
}

inline Result<PreparedWeights> prepare(bool is_linear, const Operand& operand,
                                       const PrepareOptions& options, Context& context) noexcept {
  const OperandState& state = operand.detail_state();
  const Argument weights = {is_linear ? "weight" : "b", state.tensor};
  const Shape& shape = state.tensor.shape;
  const Preparation preparation = is_linear           ? Preparation::kForLinear
                                  : shape.rank() == 3 ? Preparation::kForExperts
                                                      : Preparation::kForMm;
  const std::string_view call = preparer_of(preparation);
  MATCHECK_TRY(check_weights(call, weights, state));
  MATCHECK_TRY(check_rank(call, weights, 2, is_linear || is_complex(state.tensor.dtype) ? 2 : 3));
  const int last = shape.rank() - 1;
  const Geometry geometry = {.batch = last == 2 ? Shape{shape[0]} : Shape{},
                             .n = shape[is_linear ? 0 : last],
                             .k = shape[is_linear ? 1 : last - 1]};
  MATCHECK_TRY(check_bias_hint(call, options, geometry.n, state.tensor.device));
  WeightParts parts = {geometry, as_weights(state.tensor, geometry, is_linear), std::nullopt};
  ComplexParts numbers = {parts.b.first, state.is_conjugate, /*is_b=*/true};
  if (is_complex(state.tensor.dtype)) {
    MATCHECK_TRY(check_extents(call, weights, 2 * geometry.k, 2 * geometry.n));
    parts = {.geometry = {.n = 2 * geometry.n, .k = 2 * geometry.k},
             .b = {numbers.as_real()},
             .bias = std::nullopt,
             .numbers = &numbers};
  } else if (options.bias) {
    parts.bias = as_output(*options.bias, geometry);
  }
  return prepare_parts(preparation, weights, state, parts, options, context);
}

inline Result<PreparedWeights> prepare_filters(OperandState state,
                                               const ConvolutionOptions& convolution,
                                               PrepareOptions options, Context& context) noexcept {
  const std::string_view call = preparer_of(Preparation::kForConvolution);
  const TensorView tensor = state.tensor;
  const Argument weight = {"weight", tensor};
  MATCHECK_TRY(check_weights(call, weight, state));
  MATCHECK_TRY(check_filter(call, weight, state, convolution));
  MATCHECK_TRY(check_is_real(call, weight));
  MATCHECK_TRY(check_work(call, static_cast<double>(element_count(tensor.shape))));
  const FilterShape shape(tensor.shape, convolution);
  const std::int64_t channels = shape.groups * shape.outputs;
  MATCHECK_TRY(check_bias_hint(call, options, channels, tensor.device));
  Patches filters = filters_of(tensor, convolution);
  WeightParts parts = {{.batch = {shape.groups}, .n = shape.outputs, .k = shape.depth()},
                       filter_matrices(filters, shape),
                       std::nullopt,
                       &filters};
  if (options.bias) {
    const Matrix row = as_output(*options.bias, {.n = channels}).first;
    parts.bias = {row.take_columns(0, shape.outputs), {shape.outputs * row.column_stride_bytes}};
  }
  if (!options.groups) options.groups = default_checksums(shape.outputs, tensor);
  state.is_prepared_transposed = convolution.transposed;
  state.prepared_groups = static_cast<std::int32_t>(convolution.groups);
  return prepare_parts(Preparation::kForConvolution, weight, std::move(state), parts, options,
                       context);
}

}  // namespace matcheck::detail::inline MATCHECK_MODE

namespace matcheck::inline MATCHECK_MODE {

MATCHECK_API Result<PreparedWeights> prepare_mm(const Operand& b, const PrepareOptions& options,
                                                Context& context) noexcept {
  return detail::prepare(/*is_linear=*/false, b, options, context);
}

MATCHECK_API Result<PreparedWeights> prepare_mm(const Operand& b,
                                                const PrepareOptions& options) noexcept {
  Context context;
  return prepare_mm(b, options, context);
}

MATCHECK_API Result<PreparedWeights> prepare_linear(const Operand& weight,
                                                    const PrepareOptions& options,
                                                    Context& context) noexcept {
  return detail::prepare(/*is_linear=*/true, weight, options, context);
}

MATCHECK_API Result<PreparedWeights> prepare_linear(const Operand& weight,
                                                    const PrepareOptions& options) noexcept {
  Context context;
  return prepare_linear(weight, options, context);
}

MATCHECK_API Result<PreparedWeights> prepare_convolution(const Operand& weight,
                                                         const ConvolutionOptions& convolution,
                                                         const PrepareOptions& options,
                                                         Context& context) noexcept {
  return detail::prepare_filters(weight.detail_state(), convolution, options, context);
}

MATCHECK_API Result<PreparedWeights> prepare_convolution(const Operand& weight,
                                                         const ConvolutionOptions& convolution,
                                                         const PrepareOptions& options) noexcept {
  Context context;
  return prepare_convolution(weight, convolution, options, context);
}

}  // namespace matcheck::inline MATCHECK_MODE
