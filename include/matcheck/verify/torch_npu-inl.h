#pragma once

#include <cstring>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "matcheck/args/check_args.h"
#include "matcheck/core/detail/float_environment.h"
#include "matcheck/core/detail/scratch.h"
#include "matcheck/verify/detail/compat/torch_npu_rule.h"
#include "matcheck/verify/detail/lower/call_rules.h"
#include "matcheck/verify/torch_npu.h"

namespace matcheck::detail::inline MATCHECK_MODE {

inline constexpr std::string_view kTorchNpuCall = "torch_npu_checksum";

inline Status check_torch_npu_args(const Operation& operation, const TensorView& c,
                                   const Context& context) noexcept {
  const Call call(operation);
  MATCHECK_TRY(check_rank(kTorchNpuCall, call.a, 2, kMaxRank));
  MATCHECK_TRY(check_rank(kTorchNpuCall, call.b, 2, kMaxRank));
  MATCHECK_TRY(in_call(kTorchNpuCall, check_args(operation, c)));
  if (!is_float(c.dtype)) {
    return failure(StatusCode::kUnsupported, kTorchNpuCall,
                   "the rule is not for {}; expected floats", call.a);
  }
  const Shape& b = call.b.tensor.shape;
  return check_is_supported(kTorchNpuCall, call.b, b[b.rank() - 2], b[b.rank() - 1], context);
}

/// Runs the kernel into zeroed memory that is laid out like `c`, and returns `compare(result)`.
template <class Compare>
Status rerun_into_scratch(const TensorView& c, KernelRef<MutableView> rerun, Queue& queue,
                          const Context& context, const Compare& compare) {
  if (c.nz_strip_columns != 0) {
    return failure(StatusCode::kUnsupported, kTorchNpuCall,
                   "c has FRACTAL_NZ storage; expected strides");
  }
  const ByteRange range = *byte_range(c);
  const auto bytes = static_cast<std::size_t>(range.end - range.begin);
  const SharedBlock zeros(context.options().allocator, bytes);
  if (!zeros) return out_of_memory(kTorchNpuCall, "the second run", bytes);
  std::memset(zeros.data(), 0, bytes);
  MutableView scratch(zeros.data(), c.dtype, c.shape, c.strides, c.device);
  Session* const session = queue.session();
  if (session != nullptr) {
    const std::shared_ptr<const void> memory =
        session->store({zeros.data(), bytes}, queue.stream());
    MATCHECK_TRY(queue.status());
    session->retain(memory);
    scratch.data = memory.get();
  }
  scratch.offset_bytes = c.offset_bytes - range.begin;
  if (c.device.kind != DeviceKind::kOpenCl) {
    scratch.data = scratch.mutable_data<std::byte>() + std::exchange(scratch.offset_bytes, 0);
  }

  // The kernel runs in the caller's floating-point modes, as it did the first time.
  if (!rerun(scratch)) {
    return failure(StatusCode::kDeviceError, kTorchNpuCall,
                   "rerun returned false; expected it to compute the product");
  }
  return compare(scratch);
}

/// `rerun(queue, compare)` runs the kernel again and returns `compare(result)`.
template <class Rerun>
Status apply_torch_npu_rule(const Operation& operation, const TensorView& c, const Rerun& rerun,
                            Context& context, TorchNpuReport& report) {
  MATCHECK_TRY(check_torch_npu_args(operation, c, context));
  if (is_empty(c.shape)) {
    report.verdict = Verdict::kPass;
    return {};
  }
  const Call call(operation);
  const Argument output = {"c", c};
  Problem problem = lower_inputs(call, c.shape);
  problem.c = as_output(c, problem.geometry);
  MATCHECK_TRY(in_call(kTorchNpuCall, check_work(call, problem, Depth::kScreen, /*reads_c=*/true)));
  Queue queue = open_queue(kTorchNpuCall, context, {&call.a, &call.b, &output});
  TorchNpuRule rule(problem);
  MATCHECK_TRY(divide_scratch(kTorchNpuCall, context, [&](Arena& arena) { rule.divide(arena); }));
  if (const DefaultFloatEnvironment environment;
      !rule.flag_rows(queue, without_last_axis(c.shape), report)) {
    return queue.status();
  }
  const auto compare = [&](const TensorView& second) {
    if (queue.session() != nullptr)
      queue.session()->admit("the second run", second, queue.stream());
    MATCHECK_TRY(queue.status());
    const DefaultFloatEnvironment environment;
    return rule.compare_rerun(queue, as_output(second, problem.geometry), report) ? Status()
                                                                                  : queue.status();
  };
  if (report.flagged_rows > 0) MATCHECK_TRY(rerun(queue, compare));
  report.transfers = queue.transfers();
  report.verdict = report.changed_rows > 0      ? Verdict::kFail
                   : report.non_finite_rows > 0 ? Verdict::kInconclusive
                                                : Verdict::kPass;
  return {};
}

MATCHECK_API TorchNpuReport torch_npu_checksum_of_runs(const TensorView& a, const TensorView& b,
                                                       const TensorView& c,
                                                       const std::function<TensorView()>& rerun,
                                                       Context& context) {
  const Operation operation = matmul(a, b);
  const auto run_again = [&](Queue&, const auto& compare) {
    const TensorView second = rerun();
    MATCHECK_TRY(in_call(kTorchNpuCall, check_args(operation, second)));
    if (second.dtype != c.dtype || second.data == c.data) {
      return invalid(kTorchNpuCall,
                     "rerun returned c or another dtype; expected a new tensor like c");
    }
    return compare(second);
  };
  TorchNpuReport report;
  report.status = apply_torch_npu_rule(operation, c, run_again, context, report);
  return report;
}

}  // namespace matcheck::detail::inline MATCHECK_MODE

namespace matcheck::inline MATCHECK_MODE {

MATCHECK_API TorchNpuReport torch_npu_checksum(const TensorView& a, const TensorView& b,
                                               const TensorView& c, KernelRef<MutableView> rerun,
                                               Context& context) {
  const auto run_again = [&](detail::Queue& queue, const auto& compare) {
    return detail::rerun_into_scratch(c, rerun, queue, context, compare);
  };
  TorchNpuReport report;
  report.status = detail::apply_torch_npu_rule(matmul(a, b), c, run_again, context, report);
  return report;
}

MATCHECK_API TorchNpuReport torch_npu_checksum(const TensorView& a, const TensorView& b,
                                               const TensorView& c, KernelRef<MutableView> rerun) {
  Context context;
  return torch_npu_checksum(a, b, c, rerun, context);
}

MATCHECK_API std::string to_string(const TorchNpuReport& report) {
  if (report.verdict == Verdict::kError) return detail::describe_error(report.status);
  std::string text = fmt::format("{}: torch_npu rule: flagged rows {}", name_of(report.verdict),
                                 report.flagged_rows);
  if (report.flagged_rows > 0) {
    text += fmt::format(", first {} off by {}, allowed {}; rows changed in a second run {}",
                        detail::ShapeText{report.flagged_row}, detail::NumberText{report.error, 3},
                        detail::NumberText{report.limit, 3}, report.changed_rows);
  }
  if (report.non_finite_rows > 0) {
    text += fmt::format("; rows with a NaN or an infinity {}", report.non_finite_rows);
  }
  return text + detail::describe_transfers(report.transfers);
}

}  // namespace matcheck::inline MATCHECK_MODE
