#pragma once

// Lowers a convolution to a product for each group.

#include <cstdint>
#include <optional>
#include <string_view>

#include "matcheck/verify/detail/lower/convolution.h"
#include "matcheck/verify/detail/lowered_call.h"
#include "matcheck/verify/detail/parts_check.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// Requires valid arguments and options.
class ConvolutionCheck {
 public:
  explicit ConvolutionCheck(const CompositeCall& composite) noexcept
      : composite_(composite),
        call_(composite.call),
        filter_(call_.b.tensor.shape, call_.details->convolution),
        order_(product_order(call_, composite.output.shape)),
        output_(order_.of(composite.output)),
        filters_(filters_of(call_.b.tensor, call_.details->convolution)) {}

  Status run() noexcept {
    MATCHECK_TRY(lower());
    Report& report = composite_.report;
    report.shape = output_.shape;
    const Status status = check_groups();
    report.shape = composite_.output.shape;
    move_findings(report, [&](const Finding& finding) {
      if (finding.kind != FindingKind::kOperandChanged) return order_.restore(finding.index);
      return weight_index(filter_, call_.details->convolution.transposed, last_group_,
                          finding.index[0], finding.index[1]);
    });
    if (report.doubt != Doubt::kNone) report.doubt_index = order_.restore(report.doubt_index);
    return status;
  }

 private:
  /// Starting on a product takes about as long as reading this many elements.
  static constexpr double kWorkOfGroup = 4096;

  /// Sets the problem, whose first batch axis is the groups.
  Status lower() noexcept {
    MATCHECK_TRY(check_is_real(call_.name, call_.b));
    MATCHECK_TRY(check_work(call_.name, static_cast<double>(element_count(call_.b.tensor.shape)) +
                                            kWorkOfGroup * static_cast<double>(filter_.groups)));
    const Shape rows = without_last_axis(output_.shape);
    Geometry& geometry = whole_.geometry;
    geometry = {without_last_axis(rows), rows[rows.rank() - 1], filter_.outputs, filter_.depth()};
    whole_.b = filter_matrices(filters_, filter_);
    while (whole_.b.batch_strides_bytes.rank() < geometry.batch.rank())
      whole_.b.batch_strides_bytes.push_back(0);
    if (call_.bias) whole_.bias = as_output(order_.of_channels(call_.bias->tensor), geometry);
    MATCHECK_TRY(lower_output(call_, output_, composite_.quantized, composite_.options,
                              composite_.context, whole_));
    if (is_empty(output_.shape)) return {};

    const std::optional<Arithmetic>& arithmetic = composite_.options.arithmetic;
    const bool mixes_tiles = arithmetic && arithmetic->uses_winograd && is_float(output_.dtype);
    patches_ = patches_of(call_, output_.shape, mixes_tiles ? tile_margin(filter_.taps.rank()) : 0);
    // The host's kernels are quick only on long contiguous lines, which gathering gives them.
    const bool is_sparse = patches_.x.step * patches_.y.step > 1 &&
                           patches_.channel_stride_bytes != size_bytes(patches_.tensor.dtype);
    const bool gathers = is_sparse && output_.device.kind == DeviceKind::kCpu;
    whole_.a =
        patch_matrices(patches_, rows, gathers ? std::nullopt : even_column_stride(patches_));
    return {};
  }

  [[nodiscard]] Problem group_of(std::int64_t group) const noexcept {
    Problem part = whole_;
    part.geometry.batch[0] = 1;
    for (BatchedMatrix* const x : {&part.a, &part.b, &part.c, part.bias ? &*part.bias : nullptr}) {
      if (x != nullptr)
        x->first.offset_bytes += group * std::exchange(x->batch_strides_bytes[0], 0);
    }
    if (!is_empty(output_.shape)) fold_batches_into_rows(part);
    return part;
  }

  Status check_groups() noexcept {
    VerifyOptions options = composite_.options;
    if (!options.groups) options.groups = default_checksums(filter_.outputs, call_.b.tensor);
    LoweredCall lowered;
    lowered.problem = group_of(0);
    if (is_empty(output_.shape)) lowered.problem.geometry.batch = {};
    MATCHECK_TRY(lowered.open_and_plan(call_, composite_.output, nullptr, options,
                                       composite_.context, composite_.caller_flushes));
    Queue& queue = *lowered.queue;
    read_on_host(patches_, whole_.a.first, queue);
    if (!call_.weights.detached) read_on_host(filters_, whole_.b.first, queue);
    MATCHECK_TRY(queue.status());

    PartsCheck parts(composite_, *lowered.plan, queue,
                     whole_.is_gathered() ? kGatheredOnHost : lowered.unsupported_reason);
    parts.arrange_factors([&](const TensorView& factors) { return order_.of(factors); });
    const std::int64_t group_elements = element_count(output_.shape) / filter_.groups;
    for (std::int64_t group = 0; group_elements > 0 && group < filter_.groups && !parts.is_done();
         ++group) {
      Problem part = group_of(last_group_ = group);
      MATCHECK_TRY(parts.check(part, group, group * group_elements));
    }
    return parts.conclude();
  }

  const CompositeCall& composite_;
  const Call& call_;
  FilterShape filter_;
  ProductOrder order_;
  /// In the products' order.
  TensorView output_;
  Patches filters_;
  Patches patches_;
  Problem whole_;
  std::int64_t last_group_ = 0;
};

inline Status check_convolution(const CompositeCall& composite) noexcept {
  return ConvolutionCheck(composite).run();
}

}  // namespace matcheck::detail::inline MATCHECK_MODE
