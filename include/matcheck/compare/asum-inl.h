#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <string_view>
#include <utility>

#include "matcheck/args/detail/output_rules.h"
#include "matcheck/backend/detail/select_backend.h"
#include "matcheck/compare/asum.h"
#include "matcheck/core/detail/float_environment.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// Queues all of a valid tensor's real parts, in the order of memory and in runs as long as may be.
inline void add_tensor_to_total(const TensorView& x, Queue& queue) noexcept {
  if (is_empty(x.shape)) return;
  struct Run {
    std::int64_t stride_bytes = 0;
    std::int64_t count = 1;
  };
  BatchedMatrix matrices = {{x.data, x.offset_bytes, part_dtype(x.dtype)}};
  std::array<Run, kMaxRank + 1> axes = {};
  if (is_complex(x.dtype)) axes.back() = {size_bytes(matrices.first.dtype), 2};
  for (int axis = 0; axis < x.shape.rank(); ++axis) {
    if (x.shape[axis] == 1) continue;
    const std::int64_t stride = x.strides[axis] * size_bytes(x.dtype);
    matrices.first.offset_bytes += std::min<std::int64_t>(stride, 0) * (x.shape[axis] - 1);
    axes[static_cast<std::size_t>(axis)] = {std::abs(stride), x.shape[axis]};
  }
  // A stride of 0 wraps around and comes last.
  std::sort(axes.begin(), axes.end(), [](const Run& left, const Run& right) {
    return std::pair(static_cast<std::uint64_t>(left.stride_bytes - 1), left.count) <
           std::pair(static_cast<std::uint64_t>(right.stride_bytes - 1), right.count);
  });

  std::array<Run, kMaxRank + 1> runs = {};
  std::size_t used = 0;
  for (const Run& axis : axes) {
    if (axis.count == 1) continue;
    if (used > 0 && axis.stride_bytes == runs[used - 1].stride_bytes * runs[used - 1].count) {
      runs[used - 1].count *= axis.count;
    } else {
      runs[used++] = axis;
    }
  }
  // A backend pays for each row, so rows of a few elements are better taken the other way.
  constexpr std::int64_t kShortRow = 8;
  if (runs[0].count < kShortRow && runs[1].count > runs[0].count) std::swap(runs[0], runs[1]);
  matrices.first.columns = runs[0].count;
  matrices.first.column_stride_bytes = runs[0].stride_bytes;
  matrices.first.rows = runs[1].count;
  matrices.first.row_stride_bytes = runs[1].stride_bytes;
  Shape batch;
  for (std::size_t run = used; run-- > 2;) {
    batch.push_back(runs[run].count);
    matrices.batch_strides_bytes.push_back(runs[run].stride_bytes);
  }
  for (std::int64_t position = 0; position < element_count(batch); ++position) {
    if (queue.stream().is_interrupted()) return;
    queue.add_to_total(matrices.at(position, batch));
  }
}

inline Result<TensorView> blas_elements(std::string_view call, std::int64_t n, const TensorView& x,
                                        std::int64_t incx) noexcept {
  const Argument argument = {"x", x};
  if (n < 0) return invalid(call, "n is {}; expected 0 or more", n);
  if (incx <= 0) return invalid(call, "incx is {}; expected 1 or more", incx);
  MATCHECK_TRY(check_layout(call, argument));
  MATCHECK_TRY(check_rank(call, argument, 1, 1));
  const std::int64_t available = x.shape[0] == 0 ? 0 : (x.shape[0] - 1) / incx + 1;
  if (n > available) {
    return invalid(call, "n is {}; expected at most {}, all that {} holds with incx {}", n,
                   available, argument, incx);
  }
  TensorView elements = x;
  elements.shape[0] = n;
  if (n > 1) elements.strides[0] *= incx;
  return elements;
}

}  // namespace matcheck::detail::inline MATCHECK_MODE

namespace matcheck::inline MATCHECK_MODE {

MATCHECK_API Result<double> asum(const TensorView& x, Context& context) noexcept {
  const detail::DefaultFloatEnvironment environment;
  const detail::Argument source = {"x", x};
  MATCHECK_TRY(detail::check_view("asum", source));
  MATCHECK_TRY(detail::check_work("asum", static_cast<double>(detail::element_count(x.shape))));
  MATCHECK_TRY(detail::check_has_backend("asum", source, context));
  detail::Queue queue = detail::open_queue("asum", context, {&source});
  double total = 0;
  detail::add_tensor_to_total(x, queue);
  queue.fetch_total(&total);
  if (!queue.finish()) return queue.status();
  return total;
}

MATCHECK_API Status asum_into(const TensorView& x, const MutableView& result,
                              Context& context) noexcept {
  constexpr std::string_view kCall = "asum_into";
  const detail::DefaultFloatEnvironment environment;
  const detail::Argument source = {"x", x};
  const detail::Argument target = {"result", result};
  MATCHECK_TRY(detail::check_view(kCall, source));
  MATCHECK_TRY(detail::check_view(kCall, target));
  MATCHECK_TRY(detail::check_device(kCall, target, x.device));
  if (result.dtype != DType::kF32 && result.dtype != DType::kF64) {
    return detail::invalid(kCall, "{} has dtype {}; expected f32 or f64", target,
                           name_of(result.dtype));
  }
  if (detail::element_count(result.shape) != 1) {
    return detail::invalid(kCall, "{} has the wrong shape; expected one element", target);
  }
  MATCHECK_TRY(detail::check_are_separate(kCall, target, source));
  MATCHECK_TRY(detail::check_work(kCall, static_cast<double>(detail::element_count(x.shape))));
  MATCHECK_TRY(detail::check_has_backend(kCall, source, context));
  detail::Queue queue = detail::open_queue(kCall, context, {&source, &target});
  // This call waits only for a download, or to send the zero of an empty tensor.
  if (queue.session() != nullptr && !detail::is_empty(x.shape) &&
      detail::find_unsupported_reason(queue, detail::JobKind::kMagnitudes, {&source}).empty()) {
    queue.session()->defer();
  }
  detail::add_tensor_to_total(x, queue);
  queue.store_total({result.data, result.offset_bytes, result.dtype, 1, 1});
  return queue.status();
}

MATCHECK_API Result<double> asum(std::int64_t n, const TensorView& x, std::int64_t incx,
                                 Context& context) noexcept {
  const Result<TensorView> elements = detail::blas_elements("asum", n, x, incx);
  return elements ? asum(*elements, context) : elements.status();
}

MATCHECK_API Status asum_into(std::int64_t n, const TensorView& x, std::int64_t incx,
                              const MutableView& result, Context& context) noexcept {
  const Result<TensorView> elements = detail::blas_elements("asum_into", n, x, incx);
  return elements ? asum_into(*elements, result, context) : elements.status();
}

MATCHECK_API Result<double> asum(const TensorView& x) noexcept {
  Context context;
  return asum(x, context);
}

MATCHECK_API Result<double> asum(std::int64_t n, const TensorView& x, std::int64_t incx) noexcept {
  Context context;
  return asum(n, x, incx, context);
}

MATCHECK_API Status asum_into(const TensorView& x, const MutableView& result) noexcept {
  Context context;
  return asum_into(x, result, context);
}

MATCHECK_API Status asum_into(std::int64_t n, const TensorView& x, std::int64_t incx,
                              const MutableView& result) noexcept {
  Context context;
  return asum_into(n, x, incx, result, context);
}

}  // namespace matcheck::inline MATCHECK_MODE
