#pragma once

// Turns the C interface's structs into the library's types.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstring>
#include <optional>
#include <span>
#include <string_view>

#include "c_api/handles.h"
#include "matcheck/compare/compare.h"
#include "matcheck/core/detail/text.h"

namespace matcheck::detail {

// The C enumerations list the same names in the same order.
static_assert(MATCHECK_F8E5M2FNUZ == static_cast<int>(DType::kF8E5M2FNUZ));
static_assert(MATCHECK_F8E8M0 - MATCHECK_I4 == static_cast<int>(CodeType::kF8E8M0));
static_assert(MATCHECK_ATTENTION == static_cast<int>(OperationKind::kAttention));
static_assert(MATCHECK_SILU == static_cast<int>(Activation::kSilu));
static_assert(MATCHECK_ASCEND == static_cast<int>(DeviceKind::kAscend));
static_assert(MATCHECK_ERROR == static_cast<int>(Verdict::kError));
static_assert(MATCHECK_DEVICE_ERROR == static_cast<int>(StatusCode::kDeviceError));
static_assert(MATCHECK_ROUNDED_INPUTS == static_cast<int>(FindingKind::kRoundedInputs));
static_assert(MATCHECK_MAX_RANK == kMaxRank && MATCHECK_MAX_FINDINGS == Findings::kCapacity);

/// Where a struct ended in the release that brought it. The later fields are 0 by default.
template <class Struct>
inline constexpr std::size_t kFirstSize = sizeof(Struct);
template <>
inline constexpr std::size_t kFirstSize<matcheck_tensor> = offsetof(matcheck_tensor, quantization);
template <>
inline constexpr std::size_t kFirstSize<matcheck_operation> = offsetof(matcheck_operation, offsets);
template <>
inline constexpr std::size_t kFirstSize<matcheck_options> = offsetof(matcheck_options, row_share);
template <>
inline constexpr std::size_t kFirstSize<matcheck_compare_options> =
    offsetof(matcheck_compare_options, max_bias_ulps);

/// Reads the arguments of one call, and keeps the first failure. Its results are then meaningless.
class CArguments {
 public:
  explicit CArguments(std::string_view call) noexcept : call_(call) {}

  [[nodiscard]] const Status& status() const noexcept { return status_; }

  template <class... Values>
  bool require(bool condition, fmt::format_string<const Values&...> format,
               const Values&... values) noexcept {
    if (!condition && status_.ok()) status_ = invalid(call_, format, values...);
    return condition;
  }
  bool is_given(std::string_view name, const void* pointer) noexcept {
    require(pointer != nullptr, "{} is null; expected a pointer", name);
    return pointer != nullptr;
  }

  /// All zeros on a failure. A larger struct may ask for what this release lacks.
  template <class Struct>
  Struct read(std::string_view name, const Struct* x) noexcept {
    Struct copy = {};
    constexpr std::array kSizes = {kFirstSize<Struct>, sizeof(Struct)};
    if (is_given(name, x) &&
        require(std::count(kSizes.begin(), kSizes.end(), x->struct_size) > 0,
                "{} has struct_size {}; expected {}, from this release's _INIT macro", name,
                x->struct_size, sizeof(Struct))) {
      std::memcpy(&copy, x, x->struct_size);
    }
    return copy;
  }

  TensorView tensor(std::string_view name, const matcheck_tensor* given) noexcept {
    const matcheck_tensor x = read(name, given);
    const QuantizedPart plain = part(name, x);
    require(x.quantization == nullptr && !plain.type, "{} is quantised; expected a plain tensor",
            name);
    return plain.tensor;
  }
  std::optional<TensorView> optional_tensor(std::string_view name,
                                            const matcheck_tensor* x) noexcept {
    return x != nullptr ? std::optional(tensor(name, x)) : std::nullopt;
  }

  Operand operand(std::string_view name, const matcheck_tensor* given) noexcept {
    const matcheck_tensor x = read(name, given);
    const QuantizedPart codes = part(name, x);
    if (x.quantization == nullptr) return codes.type ? Operand(quantized(codes)) : codes.tensor;
    const matcheck_quantization q = read("quantization", x.quantization);
    const TensorView& lines = codes.tensor;
    if (q.decode != nullptr) {
      QuantizedState state =
          block_view(lines.data,
                     {q.block_elements, q.block_bytes, q.decode, q.state, q.has_offsets != 0},
                     lines.shape, x.strides != nullptr ? without_last_axis(lines.strides) : Shape(),
                     lines.device)
              .detail_state();
      state.codes.tensor.offset_bytes = lines.offset_bytes;
      return QuantizedView(state);
    }
    const auto parameter = [&](std::string_view own, const matcheck_tensor* values, double one) {
      return values != nullptr ? part(own, read(own, values)) : QuantizedPart(one);
    };
    return quantized(codes, {parameter("scales", q.scales, q.scale),
                             parameter("zero_points", q.zero_points, q.zero_point),
                             parameter("offsets", q.offsets, q.offset),
                             shape_of(q.block, q.block != nullptr ? lines.shape.rank() : 0)});
  }

  OperationKind kind(std::int32_t code) noexcept {
    return enumerator<OperationKind>("kind", code, MATCHECK_ATTENTION, "matcheck_operation_kind");
  }

  /// `own` stands in for a `b` that is null.
  Operation operation(const matcheck_operation* given,
                      const PreparedWeights* own = nullptr) noexcept {
    const matcheck_operation x = read("operation", given);
    require(x.b == nullptr || x.weights == nullptr, "b and weights are both set; expected one");
    if (x.weights != nullptr) own = &x.weights->weights;
    Operation result = product(x, x.b == nullptr ? own : nullptr);
    if (x.step_count == 0) return result;
    if (!require(
            0 < x.step_count && x.step_count <= int{EpilogueSteps::kMost} && x.steps != nullptr,
            "step_count is {}; expected 0 to {}, and as many steps", x.step_count,
            EpilogueSteps::kMost)) {
      return result;
    }
    for (const matcheck_step& step : std::span(x.steps, static_cast<std::size_t>(x.step_count))) {
      result =
          step.factors != nullptr
              ? scaled(result, tensor("factors", step.factors))
              : activated(result, enumerator<Activation>("activation", step.activation,
                                                         MATCHECK_SILU, "matcheck_activation"));
    }
    return result;
  }

  ConvolutionOptions options(const matcheck_convolution* given) noexcept {
    if (given == nullptr) return {};
    const matcheck_convolution x = read("convolution", given);
    if (!require(1 <= x.dimensions && x.dimensions <= 3, "dimensions is {}; expected 1 to 3",
                 x.dimensions)) {
      return {};
    }
    const auto each = [&](const std::int64_t* values) { return shape_of(values, x.dimensions); };
    return {each(x.stride), each(x.padding),   each(x.dilation),
            x.groups,       x.transposed != 0, each(x.output_padding)};
  }

  VerifyOptions options(const matcheck_options* given) noexcept {
    if (given == nullptr) return {};
    const matcheck_options x = read("options", given);
    VerifyOptions result = {.bound = x.worst_case != 0 ? Bound::kWorstCase : Bound::kRunning,
                            .depth = x.exhaustive != 0 ? Depth::kExhaustive : Depth::kScreen,
                            .seed = x.seed,
                            .row_share = x.row_share != 0 ? x.row_share : 1};
    if (x.groups != 0) result.groups = x.groups;
    if (x.arithmetic == nullptr) return result;
    const Result<Arithmetic> arithmetic = parse_arithmetic(x.arithmetic);
    require(arithmetic.ok(), "{}", arithmetic.status().message());
    result.arithmetic = *arithmetic;
    return result;
  }

  CompareOptions options(const matcheck_compare_options* given) noexcept {
    if (given == nullptr) return {};
    const matcheck_compare_options x = read("options", given);
    return {.tol = value_at(x.tol),
            .rtol = value_at(x.rtol),
            .atol = value_at(x.atol),
            .mask_value = value_at(x.mask_value),
            .allow_wider_reference = x.allow_wider_reference != 0,
            .max_bias_ulps = value_at(x.max_bias_ulps)};
  }

 private:
  static std::optional<double> value_at(const double* number) noexcept {
    return number == nullptr ? std::nullopt : std::optional(*number);
  }
  static Shape shape_of(const std::int64_t* values, int count) noexcept {
    return std::span(values, static_cast<std::size_t>(count));
  }

  template <class Enum>
  Enum enumerator(std::string_view name, std::int32_t code, std::int32_t last,
                  std::string_view type) noexcept {
    return require(0 <= code && code <= last, "{} is {}; expected a {}", name, code, type)
               ? static_cast<Enum>(code)
               : Enum{};
  }

  QuantizedPart part(std::string_view name, const matcheck_tensor& x) noexcept {
    const bool has_codes = MATCHECK_I4 <= x.dtype && x.dtype <= MATCHECK_F8E8M0;
    if (!require(has_codes || (0 <= x.dtype && x.dtype <= MATCHECK_F8E5M2FNUZ),
                 "{} has dtype {}; expected a matcheck_dtype", name, x.dtype) ||
        !require(0 <= x.rank && x.rank <= kMaxRank && (x.rank == 0 || x.shape != nullptr),
                 "{} has rank {}; expected 0 to 8, and a shape of that length", name, x.rank)) {
      return TensorView();
    }
    QuantizedPart result =
        view(x.data, has_codes ? DType::kU8 : static_cast<DType>(x.dtype),
             shape_of(x.shape, x.rank), shape_of(x.strides, x.strides != nullptr ? x.rank : 0),
             {enumerator<DeviceKind>("device", x.device, MATCHECK_ASCEND, "matcheck_device"),
              x.device_index});
    result.tensor.offset_bytes = x.offset_bytes;
    if (has_codes) result.type = static_cast<CodeType>(x.dtype - MATCHECK_I4);
    if (x.high_nibble_first != 0) result.order = NibbleOrder::kHighFirst;
    return result;
  }

  AttentionOptions options(const matcheck_attention* given) noexcept {
    if (given == nullptr) return {};
    const matcheck_attention x = read("attention", given);
    AttentionOptions result = {
        .is_causal = x.is_causal != 0,
        .causal_align = x.bottom_right != 0 ? CausalAlign::kBottomRight : CausalAlign::kTopLeft,
        .scale = value_at(x.scale),
        .softcap = value_at(x.softcap),
        .sinks = optional_tensor("sinks", x.sinks)};
    if (x.window != nullptr) result.window = {x.window[0], x.window[1]};
    return result;
  }

  /// The operation without its steps.
  Operation product(const matcheck_operation& x, const PreparedWeights* weights) noexcept {
    const OperationKind own = kind(x.kind);
    const bool adds = own == OperationKind::kAddmm || own == OperationKind::kBaddbmm;
    const bool is_convolution = own == OperationKind::kConvolution;
    const bool is_attention = own == OperationKind::kAttention;
    const auto allow = [&](std::string_view field, const void* pointer, bool fits) {
      require(fits || pointer == nullptr, "{} has {}; expected null", name_of(own), field);
    };
    const Scalars scalars = {x.alpha, x.beta};
    require(adds || scalars == Scalars(), "{} has an alpha or a beta; expected 1", name_of(own));
    allow("a bias", x.bias,
          adds || own == OperationKind::kLinear || is_convolution || is_attention);
    allow("offsets", x.offsets, own == OperationKind::kGroupedMm);
    allow("a value", x.value, is_attention);
    allow("options of attention", x.attention, is_attention);
    allow("options of a convolution", x.convolution, is_convolution);
    allow("weights", x.weights, !is_attention);
    const Operand a = is_convolution || is_attention ? tensor("a", x.a) : operand("a", x.a);
    const Operand b = is_attention         ? tensor("b", x.b)
                      : weights != nullptr ? Operand(*weights)
                                           : operand("b", x.b);
    const std::optional<TensorView> bias =
        adds ? tensor("bias", x.bias) : optional_tensor("bias", x.bias);
    const TensorView& input = a.detail_state().tensor;
    if (is_attention) {
      return attention(input, b.detail_state().tensor, tensor("value", x.value), bias,
                       options(x.attention));
    }
    if (is_convolution) return convolution(input, b, bias, options(x.convolution));
    if (own == OperationKind::kGroupedMm) return grouped_mm(a, b, tensor("offsets", x.offsets));
    return Operation({own, a, b, bias, scalars});
  }

  std::string_view call_;
  Status status_;
};

}  // namespace matcheck::detail
