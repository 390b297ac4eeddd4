#pragma once

// Lowers a complex product to a real one for each matrix of its batch.

#include <cstdint>

#include "matcheck/backend/detail/complex_parts.h"
#include "matcheck/verify/detail/lowered_call.h"
#include "matcheck/verify/detail/parts_check.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// Requires valid arguments and options.
class ComplexCheck {
 public:
  explicit ComplexCheck(const CompositeCall& composite) noexcept
      : composite_(composite), call_(composite.call) {}

  Status run() noexcept {
    const TensorView& output = composite_.output;
    MATCHECK_TRY(check_bias_is_intact(call_, output));
    numbers_ = lower_inputs(call_, output.shape);
    numbers_.c = as_output(output, numbers_.geometry);
    fold_batches_into_rows(numbers_);
    const Geometry& geometry = numbers_.geometry;
    MATCHECK_TRY(check_extents(call_.name, call_.b, 2 * geometry.k, 2 * geometry.n));
    MATCHECK_TRY(check_work(call_, numbers_, composite_.options.depth, /*reads_c=*/true));

    // The report has the two parts of each number side by side, until it is complete.
    Report& report = composite_.report;
    if (!geometry.has_column_axis) report.shape.push_back(1);
    report.shape[report.shape.rank() - 1] *= 2;
    const Status status = check_products();
    report.shape = output.shape;
    move_findings(report, [&](const Finding& finding) {
      const Shape& index = finding.index;
      if (finding.kind == FindingKind::kOperandChanged) return Shape{index[0] / 2, index[1] / 2};
      return index_of_number(index);
    });
    if (report.doubt != Doubt::kNone) report.doubt_index = index_of_number(report.doubt_index);
    return status;
  }

 private:
  [[nodiscard]] Shape index_of_number(Shape index) const noexcept {
    if (!numbers_.geometry.has_column_axis) return without_last_axis(index);
    index[index.rank() - 1] /= 2;
    return index;
  }

  [[nodiscard]] Problem real_product(std::int64_t position) noexcept {
    const Geometry& geometry = numbers_.geometry;
    const Block block = numbers_.block(position);
    a_ = {block.a, call_.input.is_conjugate};
    b_ = {block.b, call_.weights.is_conjugate, /*is_b=*/true};
    c_ = {block.c};
    Problem product = {.geometry = {.m = geometry.m, .n = 2 * geometry.n, .k = 2 * geometry.k},
                       .a = {a_.as_real()},
                       .b = {b_.as_real()},
                       .c = {c_.as_real()}};
    if (block.bias) product.bias = BatchedMatrix{(bias_ = {*block.bias}).as_real()};
    return product;
  }

  Status check_products() noexcept {
    LoweredCall lowered;
    lowered.problem = real_product(0);
    MATCHECK_TRY(lowered.open_and_plan(call_, composite_.output, nullptr, composite_.options,
                                       composite_.context, composite_.caller_flushes));
    Queue& queue = *lowered.queue;
    read_on_host(numbers_.a.first, call_.a.tensor, queue);
    if (!call_.weights.detached) read_on_host(numbers_.b.first, call_.b.tensor, queue);
    read_on_host(numbers_.c.first, composite_.output, queue);
    if (numbers_.bias) read_on_host(numbers_.bias->first, call_.bias->tensor, queue);

    PartsCheck parts(composite_, *lowered.plan, queue, kComplexOnHost);
    const std::int64_t elements = 2 * numbers_.geometry.m * numbers_.geometry.n;
    for (std::int64_t position = 0;
         elements > 0 && position < numbers_.batch_count() && !parts.is_done(); ++position) {
      Problem product = real_product(position);
      MATCHECK_TRY(parts.check(product, 0, position * elements));
    }
    return parts.conclude();
  }

  const CompositeCall& composite_;
  const Call& call_;
  Problem numbers_;
  ComplexParts a_;
  ComplexParts b_;
  ComplexParts c_;
  ComplexParts bias_;
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
