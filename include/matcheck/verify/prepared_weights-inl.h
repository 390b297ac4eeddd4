#pragma once

#include <new>
#include <optional>
#include <string_view>
#include <utility>

#include "matcheck/core/detail/float_environment.h"
#include "matcheck/core/detail/scratch.h"
#include "matcheck/verify/detail/lower/call_rules.h"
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
  if (!is_product_dtype(dtype)) {
    return invalid(call, "{} has dtype {}; expected a float, i8, u8 or i32", bias, name_of(dtype));
  }
  return check_broadcast(call, bias, {1, n});
}

inline Result<PreparedWeights> prepare(Preparation preparation, const Operand& operand,
                                       const PrepareOptions& options, Context& context) noexcept {
  const DefaultFloatEnvironment environment;
  const bool is_linear = preparation == Preparation::kForLinear;
  const std::string_view call = is_linear ? "prepare_linear" : "prepare_mm";
  OperandState state = operand.detail_state();
  const TensorView& tensor = state.tensor;
  const Argument weights = {is_linear ? "weight" : "b", tensor};
  if (state.preparation != Preparation::kNone) {
    return invalid(call, "{} is prepared already; expected a view", weights.name);
  }
  const QuantizedState* const quantized = state.quantized ? &*state.quantized : nullptr;
  if (quantized != nullptr) MATCHECK_TRY(check_quantized_layout(call, weights.name, *quantized));
  MATCHECK_TRY(check_layout(call, weights));
  MATCHECK_TRY(check_factor_memory(call, weights, quantized));
  MATCHECK_TRY(check_rank(call, weights, 2, 2));
  const Geometry geometry = {.n = tensor.shape[is_linear ? 0 : 1],
                             .k = tensor.shape[is_linear ? 1 : 0]};
  MATCHECK_TRY(check_is_supported(call, weights, geometry.k, geometry.n, context));
  MATCHECK_TRY(check_probe(call, options.groups, options.probe));
  MATCHECK_TRY(check_bias_hint(call, options, geometry.n, tensor.device));

  MATCHECK_TRY(check_work(call, static_cast<double>(geometry.k) * static_cast<double>(geometry.n)));

  const ProbeOptions probe = ProbeOptions::from(options, tensor.device.kind);
  const Spread sentinels = sentinel_columns(tensor.dtype, geometry.n, probe);
  Matrix copy = Matrix::dense(tensor.dtype, sentinels.count, geometry.k);
  copy.is_on_host = true;
  PreparedChecksums* home = nullptr;
  Checksums checksums;
  std::byte* sentinel_bytes = nullptr;
  Result<SharedBlock> block = divide_new_block(call, context, [&](Arena& arena) {
    home = arena.take<PreparedChecksums>(1);
    checksums = Checksums(arena, tensor.dtype, geometry.k, geometry.n, probe);
    copy.base = sentinel_bytes = arena.take<std::byte>(copy.rows, copy.row_stride_bytes);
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
    encoding = Encoding(arena, checksums, /*has_factors=*/false);
    if (quantized != nullptr) queue.stream().tiles = TileScratch(arena, geometry.k, probe.groups);
  }));

  PreparedChecksums& prepared = *new (home) PreparedChecksums();
  prepared.b = as_weights(tensor, geometry, is_linear).first;
  Problem problem = {.b = {prepared.b}};
  const Matrix& b = problem.b.first;
  problem.b.first.bind(quantized);
  QuantizedCopies copies;
  copies.read_on_host(problem, queue);
  MATCHECK_TRY(queue.status());
  const auto hint_for = [&](std::int64_t, std::optional<BiasHint>& hint) {
    if (options.bias)
      hint = {as_output(*options.bias, geometry).first, 1 / options.activation_rms,
              kColumnMaskCeiling};
    return true;
  };
  if (!Encoder(queue, scratch).encode(b, {}, &encoding, hint_for)) return queue.status();
  if (sentinels.count > 0) {
    queue.fetch_bytes(sentinels.columns_of(b).transposed(), sentinel_bytes);
    find_offsets(queue, sentinels.columns_of(b).transposed(), prepared.sentinel_offsets.data(),
                 scratch.spare);
  }
  if (!queue.finish()) return queue.status();

  static_cast<Checksums&>(prepared) = static_cast<const Checksums&>(encoding);
  prepared.sentinels = copy.transposed();
  prepared.backend_name = queue.backend().name();
  if (queue.session() == nullptr) {
    prepared.host_backend = &queue.backend();
    const TensorView memory = quantized != nullptr ? footprint(*quantized) : tensor;
    const ByteRange range = is_empty(memory.shape) ? ByteRange{} : *byte_range(memory);
    prepared.b_start = static_cast<const std::byte*>(memory.data) + range.begin;
    prepared.b_bytes = range.end - range.begin;
  }
  // A runtime's kernels often have quantised weights in a layout of their own, so those on the host
  // serve the context's device too.
  const std::shared_ptr<Accelerator>& accelerator = ContextAccess::accelerator(context);
  if (accelerator && (queue.session() != nullptr || quantized != nullptr)) {
    state.resident_device = accelerator->device();
    Queue device = open_queue(call, context, state.resident_device, {});
    const Result<std::shared_ptr<const void>> resident =
        copy_to_device(call, prepared, device, context);
    if (!resident) return resident.status();
    state.resident = *resident;
  }
  state.preparation = preparation;
  state.checksums = *std::move(block);
  return PreparedWeights(std::move(state), queue.transfers());
}

}  // namespace matcheck::detail::inline MATCHECK_MODE

namespace matcheck::inline MATCHECK_MODE {

MATCHECK_API Result<PreparedWeights> prepare_mm(const Operand& b, const PrepareOptions& options,
                                                Context& context) noexcept {
  return detail::prepare(detail::Preparation::kForMm, b, options, context);
}

MATCHECK_API Result<PreparedWeights> prepare_mm(const Operand& b,
                                                const PrepareOptions& options) noexcept {
  Context context;
  return prepare_mm(b, options, context);
}

MATCHECK_API Result<PreparedWeights> prepare_linear(const Operand& weight,
                                                    const PrepareOptions& options,
                                                    Context& context) noexcept {
  return detail::prepare(detail::Preparation::kForLinear, weight, options, context);
}

MATCHECK_API Result<PreparedWeights> prepare_linear(const Operand& weight,
                                                    const PrepareOptions& options) noexcept {
  Context context;
  return prepare_linear(weight, options, context);
}

}  // namespace matcheck::inline MATCHECK_MODE
