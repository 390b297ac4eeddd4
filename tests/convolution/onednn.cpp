#include <dnnl.hpp>
#include <map>
#include <type_traits>
#include <unordered_map>
#include <utility>

#include "convolution/case.h"

namespace matcheck::test::convolutions {
namespace {

using Dims = dnnl::memory::dims;

dnnl::memory::data_type type_of(const Array& array) {
  using Type = dnnl::memory::data_type;
  static const std::map<DType, Type> types = {{DType::kF32, Type::f32}, {DType::kBF16, Type::bf16},
                                              {DType::kF16, Type::f16}, {DType::kI8, Type::s8},
                                              {DType::kU8, Type::u8},   {DType::kI32, Type::s32}};
  return types.at(array.storage().dtype());
}

/// A tensor as oneDNN names its axes.
struct Described {
  explicit Described(const Array& source) : array(source) {
    const TensorView tensor = array.view();
    extents.assign(tensor.shape.begin(), tensor.shape.end());
    strides.assign(tensor.strides.begin(), tensor.strides.end());
  }

  /// Leaves the kernel to choose a layout.
  [[nodiscard]] dnnl::memory::desc any() const {
    return {extents, type_of(array), dnnl::memory::format_tag::any};
  }
  [[nodiscard]] dnnl::memory memory(const dnnl::engine& engine) const {
    return {{extents, type_of(array), strides},
            engine,
            const_cast<std::byte*>(array.storage().address())};
  }

  const Array& array;
  Dims extents;
  Dims strides;
};

/// oneDNN's weights are [groups, outputs, inputs, taps...], also for a transposed convolution.
Described describe_weight(const Case& inputs) {
  Described weight(inputs.weight);
  const Index groups = inputs.options.groups;
  weight.extents[0] /= groups;
  const Index group_stride = weight.extents[0] * weight.strides[0];
  if (inputs.options.transposed) {
    std::swap(weight.extents[0], weight.extents[1]);
    std::swap(weight.strides[0], weight.strides[1]);
  }
  if (groups == 1) return weight;
  weight.extents.insert(weight.extents.begin(), groups);
  weight.strides.insert(weight.strides.begin(), group_stride);
  return weight;
}

template <class Primitive>
bool run(const Case& inputs, const Array& result, dnnl::algorithm algorithm) {
  static const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  const ConvolutionOptions& options = inputs.options;
  Dims stride;
  Dims gaps;
  Dims before;
  Dims after;
  for (int axis = 0; axis + 2 < result.shape().rank(); ++axis) {
    const auto of = [axis](const Shape& x) { return x[x.rank() == 1 ? 0 : axis]; };
    stride.push_back(of(options.stride));
    gaps.push_back(of(options.dilation) - 1);
    before.push_back(of(options.padding));
    after.push_back(of(options.padding) - of(options.output_padding));
  }
  const Described input(inputs.input);
  const Described weight = describe_weight(inputs);
  const Described output(result);
  const dnnl::memory::desc bias =
      inputs.bias ? Described(*inputs.bias).any() : dnnl::memory::desc();
  constexpr auto kInference = dnnl::prop_kind::forward_inference;
  constexpr bool kAllowEmpty = true;
#if DNNL_VERSION_MAJOR >= 3
  const typename Primitive::primitive_desc plan(engine, kInference, algorithm, input.any(),
                                                weight.any(), bias, output.any(), stride, gaps,
                                                before, after, {}, kAllowEmpty);
#else
  const typename Primitive::primitive_desc plan({kInference, algorithm, input.any(), weight.any(),
                                                 bias, output.any(), stride, gaps, before, after},
                                                engine, kAllowEmpty);
#endif
  if (!plan) return false;

  dnnl::stream stream(engine);
  const auto reorder = [&](dnnl::memory from, dnnl::memory to) {
    dnnl::reorder(from, to).execute(stream, from, to);
    stream.wait();
    return to;
  };
  std::unordered_map<int, dnnl::memory> arguments = {
      {DNNL_ARG_SRC, reorder(input.memory(engine), {plan.src_desc(), engine})},
      {DNNL_ARG_WEIGHTS, reorder(weight.memory(engine), {plan.weights_desc(), engine})},
      {DNNL_ARG_DST, {plan.dst_desc(), engine}}};
  if (inputs.bias) arguments.emplace(DNNL_ARG_BIAS, Described(*inputs.bias).memory(engine));
  Primitive(plan).execute(stream, arguments);
  reorder(arguments.at(DNNL_ARG_DST), output.memory(engine));
  return true;
}

}  // namespace

std::optional<Array> convolve_with_onednn(const Case& inputs, Format format, bool uses_winograd) {
  using Algorithm = dnnl::algorithm;
  Array output = inputs.make_output(format);
  const bool has_run =
      inputs.options.transposed
          ? run<dnnl::deconvolution_forward>(inputs, output, Algorithm::deconvolution_direct)
          : run<dnnl::convolution_forward>(
                inputs, output,
                uses_winograd ? Algorithm::convolution_winograd : Algorithm::convolution_direct);
  return has_run ? std::optional(std::move(output)) : std::nullopt;
}

}  // namespace matcheck::test::convolutions
