#include "convolution/case.h"

#include <cmath>
#include <numeric>
#include <utility>
#include <vector>

#include "matcheck/args/check_args.h"

namespace matcheck::test::convolutions {

Array::Array(DType dtype, const Shape& shape, Format format)
    : shape_(shape),
      strides_(shape),
      storage_(dtype, 1, (format == Format::kScattered ? 2 : 1) * detail::element_count(shape)) {
  std::vector<int> axes(static_cast<std::size_t>(shape.rank()));
  std::iota(axes.begin(), axes.end(), 0);
  if (format == Format::kChannelsLast) std::rotate(axes.begin() + 1, axes.begin() + 2, axes.end());
  if (format != Format::kScattered) std::reverse(axes.begin(), axes.end());
  Index step = format == Format::kScattered ? -2 : 1;
  for (const int axis : axes) strides_[axis] = std::exchange(step, step * shape[axis]);
  if (format == Format::kScattered) origin_ = storage_.columns() - 1;
}

TensorView Array::view() const {
  TensorView tensor = storage_.reshaped(shape_, strides_);
  tensor.offset_bytes += origin_ * size_bytes(tensor.dtype);
  return tensor;
}

Index Array::slot(const Shape& index) const {
  return std::inner_product(index.begin(), index.end(), strides_.begin(), origin_);
}

Operation Case::operation(const Operand& weights) const {
  return convolution(input.view(), weights, bias ? std::optional(bias->view()) : std::nullopt,
                     options);
}

Array Case::make_output(Format format) const {
  const DType dtype = weight.storage().dtype();
  Array output(dtype == DType::kI8 ? DType::kI32 : dtype, *output_shape(operation()), format);
  return output.fill([](const Shape&) { return 0.0; });
}

Case make_case(DType dtype, const Shape& input, const Shape& weight,
               const ConvolutionOptions& options, Random& random, Format input_format,
               Format weight_format) {
  const bool is_int8 = dtype == DType::kI8;
  const Index channels = options.transposed ? weight[1] * options.groups : weight[0];
  const double depth =
      static_cast<double>(detail::element_count(weight)) / static_cast<double>(channels);
  const auto make = [&](DType own, const Shape& shape, Format format, double scale) {
    // Without VNNI, oneDNN saturates the sum of two products of whole bytes.
    return Array(own, shape, format).fill([&](const Shape&) {
      return is_int8 ? static_cast<double>(random.below(128) - (own == DType::kU8 ? 0 : 64))
                     : scale * random.normal();
    });
  };
  return {make(is_int8 ? DType::kU8 : dtype, input, input_format, 1),
          make(dtype, weight, weight_format, 1 / std::sqrt(depth)),
          make(is_int8 ? DType::kI32 : dtype, {channels}, Format::kChannelsFirst, 0.5), options};
}

Case random_case(DType dtype, Random& random, int formats) {
  const int dimensions = random.pick({1, 2, 2, 3});
  ConvolutionOptions options = {{}, {}, {}, random.pick({1, 1, 2, 3}), random.one_in(3), {}};
  const Index inputs = random.pick({1, 3, dimensions == 3 ? 4 : 16});
  const Index outputs = random.pick({1, 5, dimensions == 3 ? 8 : 20});
  Shape input = {random.pick({1, 2}), options.groups * inputs};
  Shape weight = options.transposed ? Shape{options.groups * inputs, outputs}
                                    : Shape{options.groups * outputs, inputs};
  const bool is_pointwise = random.one_in(6);
  for (int axis = 0; axis < dimensions; ++axis) {
    const Index taps = is_pointwise ? 1 : random.pick({1, 2, 3});
    weight.push_back(taps);
    input.push_back(5 + random.below(dimensions == 1 ? 60 : dimensions == 2 ? 5 : 1));
    options.stride.push_back(random.pick({1, 1, 2, dimensions == 1 ? 3 : 1}));
    options.dilation.push_back(random.pick({1, 1, 2}));
    options.padding.push_back(random.below(taps));
    options.output_padding.push_back(options.transposed ? random.below(options.stride[axis]) : 0);
  }
  const auto input_format = static_cast<Format>(random.below(formats));
  const auto weight_format = static_cast<Format>(random.below(formats));
  Case result = make_case(dtype, input, weight, options, random, input_format, weight_format);
  if (random.one_in(3)) result.bias.reset();
  return result;
}

Array convolve_plainly(const Case& inputs, Format format) {
  const ConvolutionOptions& options = inputs.options;
  const Shape& weight = inputs.weight.shape();
  Array output = inputs.make_output(format);
  const Shape shape = output.shape();
  Array sums(DType::kF64, shape, Format::kChannelsFirst);
  sums.fill([&](const Shape& index) { return inputs.bias ? inputs.bias->get({index[1]}) : 0; });
  // Each weight links an element of the strided side to one of the dense side. A transposed
  // convolution is the same links, used the other way.
  const Shape& strided = options.transposed ? inputs.input.shape() : shape;
  const Shape& dense = options.transposed ? shape : inputs.input.shape();
  Shape filter = weight;
  filter[0] = 1;
  const auto on_axis = [](const Shape& x, int axis) { return x[x.rank() == 1 ? 0 : axis - 2]; };
  for (Index position = 0; position < detail::element_count(strided); ++position) {
    const Shape from = detail::unravel(position, strided);
    for (Index term = 0; term < detail::element_count(filter); ++term) {
      Shape tap = detail::unravel(term, filter);
      tap[0] = from[1];
      Shape to = {from[0], from[1] / (weight[0] / options.groups) * weight[1] + tap[1]};
      bool is_inside = true;
      for (int axis = 2; axis < weight.rank(); ++axis) {
        to.push_back(from[axis] * on_axis(options.stride, axis) - on_axis(options.padding, axis) +
                     tap[axis] * on_axis(options.dilation, axis));
        is_inside = is_inside && 0 <= to[axis] && to[axis] < dense[axis];
      }
      if (!is_inside) continue;
      sums.add(options.transposed ? to : from,
               inputs.weight.get(tap) * inputs.input.get(options.transposed ? from : to));
    }
  }
  return output.fill([&](const Shape& index) { return sums.get(index); });
}

}  // namespace matcheck::test::convolutions
