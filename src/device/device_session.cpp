#include "device/device_session.h"

#include <algorithm>
#include <cstring>

#include "matcheck/backend/detail/split_rows.h"
#include "matcheck/core/detail/encode.h"

namespace matcheck::detail {
namespace {

constexpr std::string_view kFractal = "FRACTAL_NZ storage";
constexpr std::string_view kAwkward = "negative strides or unaligned elements";

/// Keeps a job's lines within a few MiB of workspace, however many rows it has.
std::int64_t rows_at_once(std::int64_t lines) {
  return std::max<std::int64_t>((1 << 19) / lines, 16);
}

/// For a total: about as many segments as a large GPU runs at once, and few enough for one
/// work-group to add up quickly. They are whole multiples of what a work-group reads in a turn.
std::int64_t total_segment_columns(const Matrix& x) {
  constexpr std::int64_t kSegments = 2048;
  constexpr std::int64_t kTurnColumns = 2048;
  return round_up(ceil_div(x.columns, ceil_div(kSegments, x.rows)), kTurnColumns);
}

bool is_aligned(const void* base, std::int64_t offset_bytes, DType dtype) {
  return (reinterpret_cast<std::uintptr_t>(base) + static_cast<std::uintptr_t>(offset_bytes)) %
             static_cast<std::uintptr_t>(size_bytes(part_dtype(dtype))) ==
         0;
}

}  // namespace

template <class Step>
void DeviceSession::attempt(Stream& stream, const Step& step) noexcept {
  if (!stream.status.ok()) return;
  // The graph would keep its copies, and later write to memory that is gone.
  if (is_capturing_ && !transfers_.is_deferred()) {
    stream.status = failure(StatusCode::kUnsupported, call_,
                            "the stream is being captured; expected a call that does not wait");
    return;
  }
  stream.status = in_call(call_, step());
  if (!stream.status.ok()) transfers_.note_failure();
}

template <class Step>
void DeviceSession::run(Stream& stream, const Step& step) noexcept {
  const Workspace::Scope scope(workspace_);
  attempt(stream, step);
}

template <class Job, class Compute>
Status DeviceSession::compute_lines(const Job& job, DType dtype, std::int64_t count,
                                    std::int64_t rows, const Compute& compute) {
  if (rows == 0) return {};
  const Workspace::Scope scope(workspace_);
  const Result<Matrix> lines = workspace_.take_lines(dtype, count, rows);
  if (!lines) return lines.status();
  MATCHECK_TRY(compute(*lines));
  const Result<Matrix> received = transfers_.receive(*lines);
  if (received) readbacks_.push_back({*received, job});
  return received.status();
}

template <class Body>
Status DeviceSession::on_host(const Matrix& x, std::string_view reason, const Body& body) {
  const Result<Matrix> copy = transfers_.download(x, reason);
  if (copy) body(*copy);
  return copy.status();
}

void DeviceSession::open(std::string_view call, const Allocator& allocator,
                         Stream& stream) noexcept {
  is_open_ = true;
  call_ = call;
  workspace_.release_all();
  transfers_.open(allocator);
  stream.status = in_call(call_, runtime_.begin_call());
  is_capturing_ = runtime_.is_capturing();
}

void DeviceSession::close() noexcept {
  transfers_.close();
  readbacks_.clear();
  table_ = total_ = std::nullopt;
  is_open_ = has_total_ = false;
}

void DeviceSession::admit(std::string_view name, const TensorView& tensor,
                          Stream& stream) noexcept {
  if (stream.status.ok())
    stream.status = in_call(call_, transfers_.tensors().admit({name, tensor}));
}

void DeviceSession::submit(Stream& stream) noexcept {
  attempt(stream, [&] { return transfers_.submit(); });
}

std::string_view DeviceSession::unsupported_reason(const TensorView& tensor,
                                                   JobKind kind) noexcept {
  bool is_plain = is_aligned(tensor.data, tensor.offset_bytes, tensor.dtype);
  for (int axis = 0; axis < tensor.shape.rank(); ++axis) {
    is_plain = is_plain && (tensor.strides[axis] >= 0 || tensor.shape[axis] <= 1);
  }
  std::string_view reason = runtime_.unsupported_reason(tensor.dtype, kind);
  if (reason.empty() && tensor.nz_strip_columns != 0) reason = kFractal;
  if (reason.empty() && !is_plain && !runtime_.takes_any_address()) reason = kAwkward;
  transfers_.note_download(reason);
  return reason;
}

std::string_view DeviceSession::unsupported_address_reason(const Matrix& x) const noexcept {
  if (x.is_on_host) return "host memory";
  if (transfers_.tensors().is_fractal(x)) return kFractal;
  const bool is_plain = is_aligned(x.base, x.offset_bytes, x.dtype) && x.row_stride_bytes >= 0 &&
                        x.column_stride_bytes >= 0;
  return is_plain || runtime_.takes_any_address() ? "" : kAwkward;
}

std::string_view DeviceSession::unsupported_reason(const Matrix& x, JobKind kind) const noexcept {
  const std::string_view reason = runtime_.unsupported_reason(x.dtype, kind);
  return reason.empty() ? unsupported_address_reason(x) : reason;
}

Result<Matrix> DeviceSession::send_coefficients(const float* coefficients, std::int64_t columns) {
  Result<Matrix> line = workspace_.take_lines(DType::kF32, 1, columns);
  if (!line) return line;
  MATCHECK_TRY(transfers_.send(Address::of(*line), line->row_stride_bytes, [&](std::byte* staged) {
    std::memcpy(staged, coefficients, static_cast<std::size_t>(line->row_stride_bytes));
  }));
  return line;
}

Matrix DeviceSession::upload_coefficients(const float* coefficients, std::int64_t columns,
                                          Stream& stream) noexcept {
  Result<Matrix> line = Matrix();
  attempt(stream, [&] { return (line = send_coefficients(coefficients, columns)).status(); });
  return *line;
}

Status DeviceSession::project_one(const ProjectJob& job, Stream& stream) {
  if (const std::string_view reason = unsupported_reason(job.x, JobKind::kProduct);
      !reason.empty() && job.device_coefficients == nullptr) {
    return on_host(job.x, reason, [&](const Matrix& x) {
      host_.project({x, job.coefficients, job.groups, job.sums, job.norms}, stream);
    });
  }
  const Result<Matrix> coefficients = job.device_coefficients != nullptr
                                          ? *job.device_coefficients
                                          : send_coefficients(job.coefficients, job.x.columns);
  if (!coefficients) return coefficients.status();
  const std::int64_t count = ProjectLines(job.groups).count;
  for (std::int64_t first = 0; first < job.x.rows; first += rows_at_once(count)) {
    const ProjectJob part = job.take_rows(first, std::min(rows_at_once(count), job.x.rows - first));
    MATCHECK_TRY(
        compute_lines(part, sum_dtype(job.x.dtype), count, part.x.rows, [&](const Matrix& lines) {
          return runtime_.project(part.x, *coefficients, job.groups, lines, workspace_);
        }));
  }
  return {};
}

void DeviceSession::project(const ProjectJob& job, Stream& stream) noexcept {
  for (std::int64_t index = 0; index < job.batch.count; ++index) {
    run(stream, [&] { return project_one(job.take_matrix(index), stream); });
  }
}

Matrix DeviceSession::encode(const Matrix& b, const Matrix& coefficients, int groups,
                             double* squared_norm, Stream& stream) noexcept {
  const ProjectLines layout(groups);
  attempt(stream, [&]() -> Status {
    if (!table_) {
      const Result<Matrix> lines = workspace_.take_lines(sum_dtype(b.dtype), layout.count, b.rows);
      if (!lines) return lines.status();
      table_ = *lines;
    }
    *squared_norm = 0;
    if (b.rows == 0) return {};
    const Matrix norms = table_->take_rows(groups, 1);
    MATCHECK_TRY(runtime_.project(b, coefficients, groups, *table_, workspace_));
    MATCHECK_TRY(
        runtime_.column_maxima(table_->take_rows(layout.squares, groups), norms, workspace_));
    return compute_lines(
        NumberRequest{squared_norm}, norms.dtype, kMagnitudeLines, 1,
        [&](const Matrix& lines) { return runtime_.magnitudes(norms, lines, workspace_); });
  });
  return table_.value_or(Matrix()).take_rows(0, groups + 1);
}

void DeviceSession::measure_columns(const Matrix& b, double* largest_sum, double* largest_value,
                                    Stream& stream) noexcept {
  run(stream, [&]() -> Status {
    const Result<Matrix> columns =
        workspace_.take_lines(widest_dtype(), kMagnitudeLines, b.columns);
    if (!columns) return columns.status();
    MATCHECK_TRY(runtime_.magnitudes(b.transposed(), *columns, workspace_));
    for (const auto line : {kMagnitudeSum, kMagnitudeMax}) {
      MATCHECK_TRY(compute_lines(
          NumberRequest{line == kMagnitudeSum ? largest_sum : largest_value, kMagnitudeMax},
          widest_dtype(), kMagnitudeLines, 1, [&](const Matrix& lines) {
            return runtime_.magnitudes(columns->take_rows(line, 1), lines, workspace_);
          }));
    }
    return {};
  });
}

Status DeviceSession::apply_one(const ApplyJob& job, Stream& stream) {
  const ChecksumTable& table = job.table;
  const bool is_on_device = job.device_table != nullptr;
  if (const std::string_view reason = unsupported_reason(job.a, JobKind::kProduct);
      !reason.empty() && !is_on_device) {
    return on_host(job.a, reason, [&](const Matrix& a) {
      host_.apply({a, table, job.sums, job.term_norms, job.row_norms}, stream);
    });
  }
  const Result<Matrix> table_lines =
      is_on_device ? *job.device_table
                   : workspace_.take_lines(table.dtype, table.groups + 1, table.depth);
  if (!table_lines) return table_lines.status();
  MATCHECK_TRY(transfers_.send(Address::of(*table_lines),
                               is_on_device ? 0 : table_lines->rows * table_lines->row_stride_bytes,
                               [&](std::byte* staged) { table.write_lines(staged); }));
  const std::int64_t count = table.groups + kApplyLines;
  for (std::int64_t first = 0; first < job.a.rows; first += rows_at_once(count)) {
    const ApplyJob part = job.take_rows(first, std::min(rows_at_once(count), job.a.rows - first));
    MATCHECK_TRY(compute_lines(part, table.dtype, count, part.a.rows, [&](const Matrix& lines) {
      return runtime_.apply(part.a, *table_lines, lines, workspace_);
    }));
  }
  return {};
}

void DeviceSession::apply(const ApplyJob& job, Stream& stream) noexcept {
  for (std::int64_t index = 0; index < job.batch.count; ++index) {
    run(stream, [&] { return apply_one(job.take_matrix(index), stream); });
  }
}

void DeviceSession::sample(const SampleJob& job, Stream& stream) noexcept {
  run(stream, [&] {
    return compute_lines(
        job, sum_dtype(job.a.dtype), kDotLines, job.a.rows * job.b.columns,
        [&](const Matrix& lines) { return runtime_.dots(job.a, job.b, lines, workspace_); });
  });
}

void DeviceSession::recompute(const RecomputeJob& job, Stream& stream) noexcept {
  run(stream, [&]() -> Status {
    std::string_view reason = unsupported_reason(job.b, JobKind::kProduct);
    if (reason.empty() && !runtime_.has_f64())
      reason = "recomputing, for which the device lacks f64";
    if (!reason.empty()) {
      return on_host(job.b, reason, [&](const Matrix& b) {
        RecomputeJob copy = job;
        copy.b = b;
        host_.recompute(copy, stream);
      });
    }
    const std::int64_t row_bytes = job.b.rows * size_bytes(DType::kF64);
    const Result<Address> place = workspace_.take(job.a_rows * row_bytes);
    if (!place) return place.status();
    MATCHECK_TRY(transfers_.send(*place, job.a_rows * row_bytes, [&](std::byte* staged) {
      std::memcpy(staged, job.a, static_cast<std::size_t>(job.a_rows * row_bytes));
    }));
    const Matrix a = {place->base, place->offset_bytes, DType::kF64,   job.a_rows,
                      job.b.rows,  row_bytes,           sizeof(double)};
    return compute_lines(
        job, DType::kF64, kDotLines, a.rows * job.b.columns,
        [&](const Matrix& lines) { return runtime_.dots(a, job.b, lines, workspace_); });
  });
}

Status DeviceSession::compare_segments(const DifferenceJob& job, DType dtype,
                                       SegmentKernels& kernels) {
  if (job.segments() == 0) return {};
  const std::int64_t step = ceil_div(rows_at_once(kDifferenceLines), job.segments());
  for (std::int64_t first = 0; first < job.output.rows; first += step) {
    const std::int64_t rows = std::min(step, job.output.rows - first);
    const DifferenceJob some = {job.output.take_rows(first, rows),
                                job.reference.take_rows(first, rows), job.rules,
                                job.segment_columns, job.results + first * job.segments()};
    MATCHECK_TRY(compute_lines(
        some, dtype, kDifferenceLines, rows * job.segments(),
        [&](const Matrix& lines) { return kernels.segment_differences(some, lines); }));
  }
  return {};
}

void DeviceSession::difference(const DifferenceJob& job, Stream& stream) noexcept {
  const DType part = part_dtype(job.reference.dtype);
  const DType dtype = is_float(part) ? sum_dtype(part) : widest_dtype();
  std::string_view reason = unsupported_reason(job.output, JobKind::kDifference);
  if (reason.empty()) reason = unsupported_reason(job.reference, JobKind::kDifference);
  if (reason.empty() && job.rules.scale != 1) reason = "norms beyond the range of f64";
  if (reason.empty() && job.rules.has_mask && !is_float(part) && dtype != DType::kF64) {
    reason = "masked integers, for which the device lacks f64";
  }
  if (!reason.empty()) {
    return attempt(stream, [&] {
      const Result<Matrix> output = transfers_.download(job.output, reason);
      if (!output) return output.status();
      return on_host(job.reference, reason, [&](const Matrix& reference) {
        host_.difference({*output, reference, job.rules, job.segment_columns, job.results}, stream);
      });
    });
  }
  if (SegmentKernels* const kernels = runtime_.segment_kernels(); kernels != nullptr)
    return attempt(stream, [&] { return compare_segments(job, dtype, *kernels); });
  for_each_row_job(job, [&](const RowDifferenceJob& all) {
    const std::int64_t step = rows_at_once(kDifferenceLines);
    for (std::int64_t first = 0; first < all.output.rows; first += step) {
      const RowDifferenceJob some = all.take_rows(first, std::min(step, all.output.rows - first));
      attempt(stream, [&] {
        return compute_lines(some, dtype, kDifferenceLines, some.output.rows,
                             [&](const Matrix& lines) {
                               return runtime_.difference(some.output, some.reference, some.rules,
                                                          lines, workspace_);
                             });
      });
    }
  });
}

void DeviceSession::magnitudes(const MagnitudeJob& job, Stream& stream) noexcept {
  run(stream, [&] {
    if (const std::string_view reason = unsupported_reason(job.x, JobKind::kMagnitudes);
        !reason.empty()) {
      return on_host(job.x, reason, [&](const Matrix& x) {
        host_.magnitudes({x, job.sums, job.maxima}, stream);
      });
    }
    return compute_lines(
        job, widest_dtype(), kMagnitudeLines, job.x.rows,
        [&](const Matrix& lines) { return runtime_.magnitudes(job.x, lines, workspace_); });
  });
}

/// The sums of the segments or rows and the total so far make one line, whose sum is the new total.
Status DeviceSession::add_piece_to_total(const Matrix& piece) {
  if (piece.columns == 0) return {};
  const Workspace::Scope scope(workspace_);
  SegmentKernels* const kernels = runtime_.segment_kernels();
  const std::int64_t segment_columns =
      kernels != nullptr ? total_segment_columns(piece) : piece.columns;
  const std::int64_t count = piece.rows * ceil_div(piece.columns, segment_columns);
  const Result<Matrix> parts = workspace_.take_lines(total_->dtype, kMagnitudeLines, count + 1);
  if (!parts) return parts.status();
  const Matrix sums = parts->take_columns(0, count);
  MATCHECK_TRY(kernels != nullptr ? kernels->segment_magnitudes(piece, segment_columns, sums)
                                  : runtime_.magnitudes(piece, sums, workspace_));
  if (has_total_) {
    MATCHECK_TRY(
        runtime_.magnitudes(total_->take_rows(0, 1), parts->take_columns(count, 1), workspace_));
  }
  const Matrix line = parts->take_rows(0, 1).take_columns(0, count + (has_total_ ? 1 : 0));
  has_total_ = true;
  return runtime_.magnitudes(line, *total_, workspace_);
}

void DeviceSession::add_to_total(const Matrix& x, Stream& stream) noexcept {
  if (const std::string_view reason = unsupported_reason(x, JobKind::kMagnitudes);
      !reason.empty()) {
    return attempt(stream, [&] {
      return on_host(x, reason, [&](const Matrix& copy) { host_.add_to_total(copy, stream); });
    });
  }
  attempt(stream, [&] {
    if (total_) return Status();
    const Result<Matrix> lines = workspace_.take_lines(widest_dtype(), kMagnitudeLines, 1);
    if (lines) total_ = *lines;
    return lines.status();
  });
  const auto add_rows = [&](const Matrix& piece) {
    const std::int64_t step = rows_at_once(kMagnitudeLines);
    for (std::int64_t first = 0; first < piece.rows; first += step) {
      attempt(stream, [&] {
        return add_piece_to_total(piece.take_rows(first, std::min(step, piece.rows - first)));
      });
    }
  };
  if (runtime_.segment_kernels() != nullptr) return add_rows(x);
  split_long_rows(x, add_rows);
}

void DeviceSession::fetch_total(double* total, Stream& stream) noexcept {
  *total = stream.total;
  if (!has_total_) return;
  attempt(stream, [&] {
    const Result<Matrix> received = transfers_.receive(total_->take_rows(0, 1));
    if (received) readbacks_.push_back({*received, NumberRequest{total}});
    return received.status();
  });
}

void DeviceSession::store_total(const Matrix& result, Stream& stream) noexcept {
  run(stream, [&] {
    if (has_total_) return runtime_.store(total_->take_rows(0, 1), result, workspace_);
    return transfers_.send(Address::of(result), size_bytes(result.dtype), [&](std::byte* staged) {
      detail::encode(result.dtype, stream.total, staged);
    });
  });
}

Status DeviceSession::fetch_block(const Matrix& x, FetchRequest request, Stream& stream) {
  if (x.rows == 0 || x.columns == 0) return {};
  const std::int64_t item_bytes = size_bytes(x.dtype);
  Matrix dense = {x.base,    x.offset_bytes,         x.dtype,   x.rows,
                  x.columns, x.columns * item_bytes, item_bytes};
  const bool is_dense = (x.columns == 1 || x.has_contiguous_rows()) &&
                        (x.rows == 1 || x.row_stride_bytes == dense.row_stride_bytes);
  std::string_view reason = unsupported_address_reason(x);
  if (is_dense && reason == kAwkward) reason = "";
  if (reason.empty() && !is_dense && !runtime_.can_gather(x.dtype))
    reason = runtime_.unsupported_reason(x.dtype, JobKind::kProduct);
  if (!reason.empty() || transfers_.tensors().has_copy(x)) {
    const Result<Matrix> copy = transfers_.download(x, reason);
    return copy ? decode_readback({*copy, request}, transfers_, host_, stream) : copy.status();
  }
  if (!is_dense) {
    const Result<Address> place = workspace_.take(x.rows * dense.row_stride_bytes);
    if (!place) return place.status();
    MATCHECK_TRY(runtime_.gather(x, *place, workspace_));
    dense.base = place->base;
    dense.offset_bytes = place->offset_bytes;
  }
  const Result<Matrix> received = transfers_.receive(dense);
  if (received) readbacks_.push_back({*received, request});
  return received.status();
}

void DeviceSession::fetch(const Matrix& x, double* values, Stream& stream) noexcept {
  run(stream, [&] { return fetch_block(x, {values, nullptr}, stream); });
}

void DeviceSession::fetch_bytes(const Matrix& x, std::byte* bytes, Stream& stream) noexcept {
  run(stream, [&] { return fetch_block(x, {nullptr, bytes}, stream); });
}

std::shared_ptr<const void> DeviceSession::store(std::span<const std::byte> bytes,
                                                 Stream& stream) noexcept {
  Handle stored;
  attempt(stream, [&] {
    const Result<Handle> memory = runtime_.allocate(bytes.size());
    if (!memory) return memory.status();
    const Status queued = runtime_.upload({memory->get(), 0}, bytes.data(), bytes.size());
    const Status waited = runtime_.synchronize();
    if (queued.ok() && waited.ok()) stored = *memory;
    // After a failed wait the copy may still be under way.
    if (!waited.ok()) static_cast<void>(runtime_.synchronize());
    return queued.ok() ? waited : queued;
  });
  return stored;
}

bool DeviceSession::finish(Stream& stream) noexcept {
  attempt(stream, [&]() -> Status {
    if (transfers_.is_busy() || transfers_.is_deferred()) MATCHECK_TRY(transfers_.wait());
    for (const PendingReadback& readback : readbacks_)
      MATCHECK_TRY(decode_readback(readback, transfers_, host_, stream));
    if (transfers_.is_deferred()) return {};
    readbacks_.clear();
    transfers_.release_received();
    return {};
  });
  return stream.status.ok();
}

}  // namespace matcheck::detail
