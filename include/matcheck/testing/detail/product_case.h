#pragma once

// The tensors of a product, plain or quantised. They are made with a batch axis, which the kernel
// sees only if the operation has one.

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <functional>
#include <optional>

#include "matcheck/testing/detail/case_memory.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// Of the operations that are swept, all but attention and convolution.
constexpr bool is_matrix_product(OperationKind kind) noexcept {
  return kind != OperationKind::kAttention && kind != OperationKind::kConvolution;
}
constexpr bool has_batch_axis(OperationKind kind) noexcept {
  return kind == OperationKind::kBmm || kind == OperationKind::kBaddbmm;
}
constexpr bool has_scalars(OperationKind kind) noexcept {
  return kind == OperationKind::kAddmm || kind == OperationKind::kBaddbmm;
}

class ProductCase {
 public:
  ProductCase(const SweepOptions& options, CaseMemory& memory, KernelCall& call) noexcept
      : options_(options),
        memory_(memory),
        call_(call),
        is_linear_(options.operation == OperationKind::kLinear),
        output_(Output::of(options, call.k)),
        rank_(has_batch_axis(options.operation) ? 3 : 2) {}

  /// Fills in the call's tensors.
  CaseOperands make() {
    const Operand a = add_factor({true,
                                  options_.input_dtype,
                                  options_.a_quantization,
                                  {call_.batch, call_.m, call_.k},
                                  2,
                                  call_.a_layout},
                                 call_.a, call_.a_scales, call_.a_zero_points);
    const std::int64_t batch = call_.shares_b ? 1 : call_.batch;
    const Shape b_shape =
        is_linear_ ? Shape{batch, call_.n, call_.k} : Shape{batch, call_.k, call_.n};
    const Operand b = add_factor({false, b_dtype_of(options_), options_.b_quantization, b_shape,
                                  is_linear_ ? 2 : 1, call_.b_layout},
                                 call_.b, call_.b_scales, call_.b_zero_points);
    if (is_linear_ || has_scalars(options_.operation)) call_.bias = add_bias();
    call_.c = present(memory_.add_output(output_dtype_of(options_), {call_.batch, call_.m, call_.n},
                                         storage(call_.c_layout)));
    const Operation operation({options_.operation, a, b, call_.bias, call_.scalars});
    if (output_.holds_codes) return {operation, quantized(call_.c)};
    return {operation, TensorView(call_.c)};
  }

 private:
  /// What the output asks of the other tensors.
  struct Output {
    static Output of(const SweepOptions& options, std::int64_t depth) noexcept {
      const DType dtype = output_dtype_of(options);
      const bool is_byte = dtype == DType::kI8 || dtype == DType::kU8;
      if (!is_byte || !(options.a_quantization || options.b_quantization))
        return {.bias_dtype = dtype, .is_exact = is_integer(dtype)};
      // Normal data then gives about 32 codes, so that few are clamped.
      return {.gain = 32 / bias_size(DType::kF32, depth), .holds_codes = true};
    }

    DType bias_dtype = DType::kF32;
    double gain = 1;
    bool is_exact = false;
    /// The factors' scales then include the output's, so its codes stand for themselves.
    bool holds_codes = false;
  };

  struct Factor {
    bool is_a;
    DType dtype;
    std::optional<SweepQuantization> quantization;
    Shape shape;
    int k_axis;
    SweepLayout layout;
  };

  static CaseMemory::Storage storage(SweepLayout layout) noexcept { return {layout, {0, 2, 1}}; }

  [[nodiscard]] MutableView present(const MutableView& tensor) const noexcept {
    return broadcast(tensor, {call_.batch, tensor.shape[1], tensor.shape[2]}, rank_);
  }

  Operand add_factor(const Factor& factor, TensorView& tensor, std::optional<TensorView>& scales,
                     std::optional<TensorView>& zero_points) {
    const bool is_packed = factor.quantization && factor.quantization->packed;
    const bool has_own_range = options_.a_quantization || options_.b_quantization;
    const DType range = has_own_range ? factor.dtype : range_dtype_of(options_);
    const DataSource data(call_.data, is_packed ? DType::kI8 : range, call_.k, call_.seed);
    const auto value = [&](const Shape& index, std::int64_t k) {
      const std::int64_t line = line_of(index, factor.k_axis);
      return factor.is_a ? data.a(line, k) : data.b(k, line);
    };
    Shape stored = factor.shape;
    if (is_packed) stored[factor.k_axis] /= 2;
    const auto element = [&](const Shape& index) {
      const std::int64_t k = index[factor.k_axis];
      if (!is_packed) return value(index, k);
      // The upper half of an i8 keeps its sign and its rough size.
      const auto nibble = [&](std::int64_t at) {
        return (std::llround(value(index, at)) >> 4) & 15;
      };
      return static_cast<double>(nibble(2 * k) + 16 * nibble(2 * k + 1));
    };
    tensor = present(memory_.add_input(is_packed ? DType::kU8 : factor.dtype, stored,
                                       storage(factor.layout), element));
    if (!factor.quantization) return tensor;
    return quantized(codes_of(factor, tensor), add_parameters(factor, scales, zero_points));
  }

  [[nodiscard]] QuantizedPart codes_of(const Factor& factor, const TensorView& tensor) const {
    QuantizedPart codes = tensor;
    codes.type = factor.quantization->packed;
    if (!codes.type) return codes;
    const int k_axis = factor.k_axis - (3 - rank_);
    for (int axis = 0; axis < rank_; ++axis) codes.tensor.strides[axis] *= 2;
    codes.tensor.strides[k_axis] = 1;
    codes.tensor.shape[k_axis] *= 2;
    return codes;
  }

  Quantization add_parameters(const Factor& factor, std::optional<TensorView>& scales,
                              std::optional<TensorView>& zero_points) {
    const SweepQuantization& scheme = *factor.quantization;
    Quantization result;
    Shape blocks = factor.shape;
    if (rank_ == 3) result.block.push_back(1);
    for (const int axis : {1, 2}) {
      const std::int64_t asked = axis == factor.k_axis ? scheme.block_k : scheme.block_lines;
      const std::int64_t extent = asked > 0 ? asked : std::max<std::int64_t>(blocks[axis], 1);
      result.block.push_back(extent);
      blocks[axis] = asked > 0 ? ceil_div(blocks[axis], extent) : 1;
    }
    const auto add = [&](DType dtype, std::uint64_t salt, const std::function<double(double)>& of) {
      const std::uint64_t seed = random_bits(call_.seed, factor.is_a ? salt : salt + 1);
      return present(memory_.add_input(dtype, blocks, {}, [&](const Shape& index) {
        const auto place = static_cast<std::uint64_t>(line_of(index, -1));
        return of(RandomStream(random_bits(seed, place)).uniform());
      }));
    };

    if (!output_.is_exact) {
      // Values are then about as large as plain ones, and neighbouring scales differ up to 8 times.
      double exponent = scheme.packed ? -4 : is_integer(factor.dtype) ? -8 : -2;
      if (!factor.is_a || !options_.b_quantization) exponent += std::round(std::log2(output_.gain));
      const bool is_e8m0 = scheme.scale_dtype == DType::kU8;
      scales = add(scheme.scale_dtype, 0, [&](double x) {
        return is_e8m0 ? 127 + exponent + 3 * x : std::exp2(exponent + 3 * x);
      });
      result.scales = *scales;
      if (is_e8m0) result.scales.type = CodeType::kF8E8M0;
    }
    if (scheme.has_zero_points) {
      const bool is_signed =
          scheme.packed ? scheme.packed == CodeType::kI4 : factor.dtype == DType::kI8;
      const double middle = scheme.packed ? 8 : 128;
      zero_points = add(is_signed ? DType::kI8 : DType::kU8, 2,
                        [&](double x) { return middle * (x - 0.5) + (is_signed ? 0 : middle); });
      result.zero_points = *zero_points;
    }
    return result;
  }

  TensorView add_bias() {
    const Shape whole = {call_.batch, call_.m, call_.n};
    const Shape shape = is_linear_ || call_.bias_kind == SweepBias::kPerColumn
                            ? Shape{1, 1, call_.n}
                        : call_.bias_kind == SweepBias::kPerRow ? Shape{1, call_.m, 1}
                                                                : whole;
    const DataSource data(DataKind::kNormal, DType::kF32, call_.k, call_.seed);
    const DType dtype = output_.bias_dtype;
    const double size = output_.gain * bias_size(dtype, call_.k);
    const auto value = [&](const Shape& index) {
      return call_.scalars.beta == 0 && !output_.is_exact
                 ? std::bit_cast<double>(kNanBits)
                 : size * data.bias(line_of(index, 2), index[2]);
    };
    return broadcast(memory_.add_input(dtype, shape, {}, value), whole, is_linear_ ? 1 : rank_);
  }

  const SweepOptions& options_;
  CaseMemory& memory_;
  KernelCall& call_;
  bool is_linear_;
  Output output_;
  int rank_;
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
