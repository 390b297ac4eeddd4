#include "device/kernel_runtime.h"

#include <bit>
#include <type_traits>

#include "device/screen_launches.h"
#include "device/workspace.h"
#include "matcheck/backend/detail/last_place.h"
#include "matcheck/backend/detail/tolerance_band.h"

namespace matcheck::detail {
namespace {

using kernels::Kernel;
using KernelLaunch = KernelRuntime::KernelLaunch;

constexpr bool has_code(DType dtype, int code) { return static_cast<int>(dtype) == code; }
static_assert(has_code(DType::kF32, kernels::kCodeF32) &&
              has_code(DType::kBF16, kernels::kCodeBF16) &&
              has_code(DType::kF8E5M2, kernels::kCodeE5M2) &&
              has_code(DType::kI8, kernels::kCodeI8) && has_code(DType::kI32, kernels::kCodeI32) &&
              has_code(DType::kBool, kernels::kCodeBool) &&
              has_code(DType::kF8E5M2FNUZ, kernels::kCodeE5M2Fnuz));
static_assert(kernels::kChunk == ChecksumTable::kBandGroups &&
              Matrix::kLinePadding % kernels::kChunk == 0 &&
              +kDifferenceLines == kernels::kDifferenceSlots &&
              +kSurelyOutside == kernels::kPlainDifferenceSlots &&
              kMostBiasPlaces == +kernels::kMostPlaces && kDotLines == 4);

KernelLaunch plan(Kernel kernel, std::int64_t work_groups, const Matrix& x, const Matrix& y,
                  const Matrix& out, std::int64_t width) {
  kernels::Launch arguments = {};
  arguments.x = source_of(x);
  arguments.y = source_of(y);
  arguments.out = source_of(out);
  arguments.rows = x.rows;
  arguments.columns = x.columns;
  arguments.width = width;
  // An empty tensor may have no memory at all.
  return {kernel,
          out.dtype == DType::kF64,
          work_groups,
          x.base != nullptr ? x.base : out.base,
          y.base != nullptr ? y.base : out.base,
          out.base,
          arguments};
}

KernelLaunch plan_tiles(Kernel kernel, const Matrix& x, const Matrix& y, const Matrix& lines,
                        std::int64_t groups) {
  const std::int64_t row_threads = row_threads_for(x);
  const std::int64_t tiles = ceil_div(x.rows, kernels::kThreadRows * row_threads);
  KernelLaunch launch =
      plan(kernel, tiles * ceil_div(groups, kernels::kChunk), x, y, lines, groups);
  launch.arguments.row_threads = row_threads;
  return launch;
}

/// An empty row is one segment.
KernelLaunch plan_segments(Kernel kernel, const Matrix& x, const Matrix& y, const Matrix& lines,
                           std::int64_t width, std::int64_t segment_columns) {
  const std::int64_t segments = x.columns == 0 ? 1 : ceil_div(x.columns, segment_columns);
  KernelLaunch launch = plan(kernel, x.rows * segments, x, y, lines, width);
  launch.arguments.segments = segments;
  launch.arguments.segment_columns = segment_columns;
  return launch;
}

template <class T>
void set_rules(const DifferenceJob& job, kernels::Launch& arguments) {
  const auto bits = [](T value) -> std::uint64_t {
    return std::bit_cast<std::conditional_t<sizeof(T) == 8, std::uint64_t, std::uint32_t>>(value);
  };
  for (const int side : {0, 1}) {
    const ToleranceBand<T> band(job.rules, 1 + (side == 0 ? -1 : 1) * ToleranceBand<T>::kDoubt);
    arguments.rtol[side] = bits(band.rtol);
    arguments.atol[side] = bits(band.atol);
    arguments.output_mask = bits(band.output_mask);
    arguments.reference_mask = bits(band.reference_mask);
  }
  const LastPlace<T> place(job.output.dtype);
  arguments.lowest = bits(place.lowest);
  arguments.highest = bits(place.highest);
  arguments.per_power = bits(place.per_power);
}

}  // namespace

kernels::Source source_of(const Matrix& x) {
  const DType part = part_dtype(x.dtype);
  return {x.offset_bytes, x.row_stride_bytes, x.column_stride_bytes, static_cast<int>(part),
          size_bytes(part)};
}

std::int64_t row_threads_for(const Matrix& x) {
  // Eight threads of four rows each read 64 bytes of a 16-bit column.
  constexpr std::int64_t kAcross = 8;
  const bool leaves_threads_idle =
      2 * x.columns <= std::int64_t{kernels::kThreads} * kernels::kChunk;
  const bool is_by_columns = x.has_contiguous_columns() && !x.has_contiguous_rows();
  return (is_by_columns || leaves_threads_idle) && x.rows >= kAcross * kernels::kThreadRows
             ? kAcross
             : 1;
}

std::string_view KernelRuntime::unsupported_reason(DType dtype, JobKind kind) const noexcept {
  if (has_f64()) return "";
  if (part_dtype(dtype) == DType::kF64) return "f64, which the device lacks";
  return is_integer(dtype) && kind == JobKind::kProduct
             ? "exact sums, for which the device lacks f64"
             : "";
}

Status KernelRuntime::screen(std::span<const ScreenJob> jobs, Sender& sender,
                             Workspace& workspace) noexcept {
  while (!jobs.empty()) {
    const Workspace::Scope scope(workspace);
    const DType dtype = jobs.front().dtype;
    ScreenLaunches launches(dtype, *this, workspace);
    for (; !jobs.empty() && jobs.front().dtype == dtype && launches.has_room();
         jobs = jobs.subspan(1))
      MATCHECK_TRY(launches.add(jobs.front()));
    MATCHECK_TRY(launch_all(launches, sender));
  }
  return {};
}

Status KernelRuntime::launch_all(ScreenLaunches& launches, Sender& sender) noexcept {
  const Result<std::vector<KernelLaunch>> planned = launches.finish(sender);
  MATCHECK_TRY(planned.status());
  for (const KernelLaunch& next : *planned) MATCHECK_TRY(launch(next));
  return {};
}

Status KernelRuntime::project(const Matrix& x, const Matrix& coefficients, int groups,
                              const Matrix& lines, Workspace& /*workspace*/) noexcept {
  return launch(plan_tiles(Kernel::kProject, x, coefficients, lines, groups));
}

Status KernelRuntime::apply(const Matrix& a, const Matrix& table, const Matrix& lines,
                            Workspace& /*workspace*/) noexcept {
  return launch(plan_tiles(Kernel::kApply, a, table, lines, table.rows - 1));
}

Status KernelRuntime::dots(const Matrix& a, const Matrix& b, const Matrix& lines,
                           Workspace& /*workspace*/) noexcept {
  return launch(plan(Kernel::kDots, a.rows * b.columns, a, b, lines, b.columns));
}

Status KernelRuntime::difference(const Matrix& output, const Matrix& reference,
                                 const DifferenceRules& rules, const Matrix& lines,
                                 Workspace& /*workspace*/) noexcept {
  return segment_differences({output, reference, rules, output.columns, nullptr}, lines);
}

Status KernelRuntime::segment_differences(const DifferenceJob& job, const Matrix& lines) noexcept {
  KernelLaunch planned = plan_segments(Kernel::kDifference, job.output, job.reference, lines,
                                       is_complex(job.output.dtype) ? 2 : 1, job.segment_columns);
  if (planned.is_f64) {
    set_rules<double>(job, planned.arguments);
  } else {
    set_rules<float>(job, planned.arguments);
  }
  return launch(planned);
}

Status KernelRuntime::magnitudes(const Matrix& x, const Matrix& lines,
                                 Workspace& /*workspace*/) noexcept {
  return segment_magnitudes(x, x.columns, lines);
}

Status KernelRuntime::segment_magnitudes(const Matrix& x, std::int64_t segment_columns,
                                         const Matrix& lines) noexcept {
  return launch(plan_segments(Kernel::kMagnitudes, x, x, lines, 1, segment_columns));
}

Status KernelRuntime::gather(const Matrix& x, Address to, Workspace& /*workspace*/) noexcept {
  return launch(plan(Kernel::kGather, ceil_div(x.rows * x.columns, kernels::kThreads), x, x,
                     {to.base, to.offset_bytes}, is_complex(x.dtype) ? 2 : 1));
}

Status KernelRuntime::store(const Matrix& number, const Matrix& result,
                            Workspace& /*workspace*/) noexcept {
  KernelLaunch planned = plan(Kernel::kStore, 1, number, number, result, 1);
  planned.is_f64 = number.dtype == DType::kF64;
  return launch(planned);
}

}  // namespace matcheck::detail
