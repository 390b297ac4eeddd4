#pragma once

// What a sweep demands of its options, and of a case that it did not draw itself.

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <optional>
#include <string_view>
#include <vector>

#include "matcheck/testing/detail/sweep_cases.h"
#include "matcheck/testing/detail/trial.h"

namespace matcheck::detail::inline MATCHECK_MODE {

inline constexpr std::string_view kSweepCall = "sweep";
inline constexpr std::int64_t kMaxSweepExtent = 65537;

inline Status check_range(std::string_view name, std::int64_t value, std::int64_t lowest,
                          std::int64_t highest) noexcept {
  if (lowest <= value && value <= highest) return {};
  return invalid(kSweepCall, "{} is {}; expected {} to {}", name, value, lowest, highest);
}

/// Leaves only the layouts and the depths that packed codes can have.
inline SweepOptions narrowed_for_packing(SweepOptions options) {
  const auto narrow = [&](const std::optional<SweepQuantization>& scheme,
                          std::vector<SweepLayout>& layouts, bool is_k_last) {
    if (!scheme || !scheme->packed) return;
    options.k_multiple = std::lcm(options.k_multiple, std::int64_t{2});
    std::erase_if(layouts, [&](SweepLayout layout) {
      return layout >= SweepLayout::kStrided || is_column_major(layout) == is_k_last;
    });
  };
  narrow(options.a_quantization, options.a_layouts, true);
  narrow(options.b_quantization, options.b_layouts, options.operation == OperationKind::kLinear);
  return options;
}

inline Status check_sweep_dtype(std::string_view name, DType dtype) noexcept {
  if (is_float(dtype) || is_integer(dtype)) return {};
  return invalid(kSweepCall, "{} is {}; expected a real float or an integer", name, name_of(dtype));
}

inline Status check_scheme(const std::optional<SweepQuantization>& scheme, DType codes,
                           OperationKind operation) noexcept {
  if (!scheme) return {};
  if (!is_matrix_product(operation))
    return invalid(kSweepCall, "{} has a quantised factor; expected a product", name_of(operation));
  MATCHECK_TRY(check_range("block_lines", scheme->block_lines, 0, kMaxSweepExtent));
  MATCHECK_TRY(check_range("block_k", scheme->block_k, 0, kMaxSweepExtent));
  if (!is_float(scheme->scale_dtype) && scheme->scale_dtype != DType::kU8) {
    return invalid(kSweepCall, "scale_dtype is {}; expected a float, or u8 for e8m0",
                   name_of(scheme->scale_dtype));
  }
  if (scheme->packed > CodeType::kF4E2M1)
    return invalid(kSweepCall, "packed is no type of 4 bits; expected i4, u4 or e2m1");
  const bool are_integers =
      scheme->packed ? scheme->packed != CodeType::kF4E2M1 : is_integer(codes);
  if (are_integers || !scheme->has_zero_points) return {};
  return invalid(kSweepCall, "has_zero_points is set for codes that are floats; expected integers");
}

/// The dtypes, the arithmetic and the scalars are tried on a case with no output.
inline Status check_sweep_operation(const SweepOptions& options, Scalars scalars) {
  const OperationKind kind = options.operation;
  if (kind == OperationKind::kMatmul || kind == OperationKind::kGroupedMm ||
      kind > OperationKind::kAttention) {
    return invalid(kSweepCall,
                   "operation is {}; expected mm, bmm, addmm, baddbmm, linear, convolution or "
                   "attention",
                   name_of(kind));
  }
  MATCHECK_TRY(check_sweep_dtype("input_dtype", options.input_dtype));
  MATCHECK_TRY(check_sweep_dtype("b_dtype", b_dtype_of(options)));
  MATCHECK_TRY(check_sweep_dtype("output_dtype", output_dtype_of(options)));
  MATCHECK_TRY(check_scheme(options.a_quantization, options.input_dtype, kind));
  MATCHECK_TRY(check_scheme(options.b_quantization, b_dtype_of(options), kind));
  SweepCase empty = {.batch = is_matrix_product(kind) ? 1 : 0,
                     .m = 0,
                     .k = 2,
                     .key_heads = 1,
                     .image = {1},
                     .taps = {1}};
  if (has_scalars(kind)) empty.scalars = scalars;
  Context context;
  const Run run([](const KernelCall&) {}, empty, options, {});
  return in_call(kSweepCall, run.check(context).status);
}

inline Status check_sweep_options(const SweepOptions& given) {
  if (given.a_layouts.empty() || given.b_layouts.empty() || given.c_layouts.empty() ||
      given.data.empty() || given.scalars.empty() || given.biases.empty()) {
    return invalid(
        kSweepCall,
        "a list of layouts, data, scalars or biases is empty; expected a choice in each");
  }
  for (const Scalars scalars : given.scalars) MATCHECK_TRY(check_sweep_operation(given, scalars));
  MATCHECK_TRY(check_range("cases", given.cases, 1, INT32_MAX));
  MATCHECK_TRY(check_range("max_extent", given.max_extent, 1, kMaxSweepExtent));
  MATCHECK_TRY(check_range("spatial_axes", given.spatial_axes, 1, 3));
  const std::int64_t largest_multiple = std::min<std::int64_t>(given.max_extent, 1024);
  MATCHECK_TRY(check_range("m_multiple", given.m_multiple, 1, largest_multiple));
  MATCHECK_TRY(check_range("n_multiple", given.n_multiple, 1, largest_multiple));
  MATCHECK_TRY(check_range("k_multiple", given.k_multiple, 1, largest_multiple));
  const SweepOptions usable = narrowed_for_packing(given);
  if (!usable.a_layouts.empty() && !usable.b_layouts.empty() &&
      usable.k_multiple <= usable.max_extent)
    return {};
  return invalid(kSweepCall,
                 "packed codes fit no case; expected a layout that is contiguous along k, and room "
                 "for an even K");
}

/// Whether the extents fit together, and the tensors into memory.
inline Status check_geometry(const SweepCase& setup, const SweepOptions& options) noexcept {
  const auto check_size = [](const Shape& shape) {
    return check_range("the number of elements in a tensor",
                       has_countable_elements(shape) ? element_count(shape) : kMaxSpan, 0, 1 << 26);
  };
  if (options.operation == OperationKind::kConvolution) {
    MATCHECK_TRY(check_range("groups", setup.convolution.groups, 1, kMaxSweepExtent));
    const ConvolutionShapes shapes(setup);
    MATCHECK_TRY(check_range("the number of axes of image", setup.image.rank(), setup.taps.rank(),
                             setup.taps.rank()));
    const Result<Shape> output = shapes.output(setup.convolution);
    if (!output) return in_call(kSweepCall, output.status());
    for (const Shape& shape : {shapes.input, shapes.weight, *output})
      MATCHECK_TRY(check_size(shape));
    return {};
  }
  const std::int64_t width = std::max(setup.k, setup.value_width);
  const std::int64_t largest = std::max({setup.m * setup.n, setup.m * width, width * setup.n});
  return check_size(
      {setup.batch, std::max<std::int64_t>(setup.key_heads, 1), setup.heads_per_key, largest});
}

inline Status check_sweep_case(const SweepCase& setup, const SweepOptions& options) {
  MATCHECK_TRY(check_sweep_operation(options, setup.scalars));
  const bool is_batched =
      has_batch_axis(options.operation) || !is_matrix_product(options.operation);
  MATCHECK_TRY(check_range("batch", setup.batch, is_batched ? 0 : 1, is_batched ? 1024 : 1));
  MATCHECK_TRY(check_range("m", setup.m, 0, kMaxSweepExtent));
  MATCHECK_TRY(check_range("n", setup.n, 0, kMaxSweepExtent));
  MATCHECK_TRY(check_range("k", setup.k, 0, kMaxSweepExtent));
  const bool is_attention = options.operation == OperationKind::kAttention;
  MATCHECK_TRY(
      check_range("key_heads", setup.key_heads, is_attention ? 1 : 0, is_attention ? 1024 : 0));
  MATCHECK_TRY(check_range("heads_per_key", setup.heads_per_key, 1, 1024));
  MATCHECK_TRY(check_range("value_width", setup.value_width, 0, kMaxSweepExtent));
  if (!has_scalars(options.operation) && setup.scalars != Scalars{}) {
    return invalid(kSweepCall, "{} takes no scalars; expected 1 and 1", name_of(options.operation));
  }
  SweepOptions only = options;
  only.a_layouts = {setup.a_layout};
  only.b_layouts = {setup.b_layout};
  only.k_multiple = 1;
  only = narrowed_for_packing(only);
  if (only.a_layouts.empty() || only.b_layouts.empty() || setup.k % only.k_multiple != 0) {
    return invalid(
        kSweepCall,
        "packed codes do not fit the case; expected a layout that is contiguous along k, "
        "and an even K");
  }
  return check_geometry(setup, options);
}

}  // namespace matcheck::detail::inline MATCHECK_MODE
