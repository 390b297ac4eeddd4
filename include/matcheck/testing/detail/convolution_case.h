#pragma once

#include <cstdint>

#include "matcheck/args/check_args.h"
#include "matcheck/testing/detail/case_memory.h"

namespace matcheck::detail::inline MATCHECK_MODE {

struct ConvolutionShapes {
  explicit ConvolutionShapes(const SweepCase& setup) noexcept
      : input{setup.batch, setup.convolution.groups * setup.k},
        weight(setup.convolution.transposed ? Shape{input[1], setup.n}
                                            : Shape{setup.convolution.groups * setup.n, setup.k}) {
    for (const std::int64_t extent : setup.image) input.push_back(extent);
    for (const std::int64_t extent : setup.taps) weight.push_back(extent);
  }

  [[nodiscard]] Result<Shape> output(const ConvolutionOptions& options) const noexcept {
    return output_shape(convolution(view(nullptr, DType::kF32, input),
                                    view(nullptr, DType::kF32, weight), std::nullopt, options));
  }

  Shape input;
  Shape weight;
};

/// Fills in the call's tensors. Requires a case that has an output.
inline Operation make_convolution_case(const SweepOptions& options, CaseMemory& memory,
                                       KernelCall& call) {
  const ConvolutionShapes shapes(call);
  const Shape output = *shapes.output(call.convolution);
  const std::int64_t depth = call.k * element_count(call.taps);
  const DataSource data(call.data, range_dtype_of(options), depth, call.seed);
  Shape channels_last = {0};
  for (int axis = 2; axis < output.rank(); ++axis) channels_last.push_back(axis);
  channels_last.push_back(1);

  call.a = memory.add_input(options.input_dtype, shapes.input, {call.a_layout, channels_last},
                            [&](const Shape& at) { return data.a(line_of(at, 1), at[1]); });
  const int summed_axis = call.convolution.transposed ? 0 : 1;
  const auto weight = [&](const Shape& at) {
    std::int64_t term = at[summed_axis];
    for (int axis = 2; axis < at.rank(); ++axis) term = term * shapes.weight[axis] + at[axis];
    return data.b(term, at[1 - summed_axis]);
  };
  call.b =
      memory.add_input(b_dtype_of(options), shapes.weight, {call.b_layout, channels_last}, weight);
  const DType result = output_dtype_of(options);
  if (call.has_bias) {
    call.bias = memory.add_input(result, {output[1]}, {}, [&](const Shape& at) {
      return bias_size(result, depth) * data.bias(0, at[0]);
    });
  }
  call.c = memory.add_output(result, output, {call.c_layout, channels_last});
  return convolution(call.a, call.b, call.bias, call.convolution);
}

}  // namespace matcheck::detail::inline MATCHECK_MODE
