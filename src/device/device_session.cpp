#include "device/device_session.h"

#include <algorithm>
#include <cstring>

#include "matcheck/backend/detail/split_rows.h"
#include "matcheck/core/detail/encode.h"
#include "matcheck/verify/detail/screen/screen_job.h"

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
  total_ = std::nullopt;
  has_total_ = false;
  is_open_ = false;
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

Result<Address> DeviceSession::send(std::span<const std::byte> bytes) {
  const auto size = static_cast<std::int64_t>(bytes.size());
  if (is_capturing_) {
    // A copy inside the graph would be repeated by every launch.
    const Result<Handle> memory = runtime_.allocate(bytes.size());
    if (!memory) return memory.status();
    transfers_.retain(*memory);
    MATCHECK_TRY(runtime_.upload_now({memory->get(), 0}, bytes.data(), bytes.size()));
    return Address{memory->get(), 0};
  }
  Result<Address> place = workspace_.take(size);
  if (!place) return place;
  MATCHECK_TRY(transfers_.send(
      *place, size, [&](std::byte* staged) { std::copy(bytes.begin(), bytes.end(), staged); }));
  return place;
}

/// A large job goes in parts, which bounds its workspace.
void DeviceSession::screen_in_parts(ScreenJob job, Stream& stream) noexcept {
  constexpr std::int64_t kWorkspaceBytes = 1 << 26;
  // The sums of one element, or of one group of a row, in all the forms that they pass through.
  constexpr std::int64_t kBytesOfSums = 64;
  const std::int64_t n = job.problem.geometry.n;
  const std::int64_t row_bytes =
      kBytesOfSums * (job.kind == ScreenJob::Kind::kExhaustive ? n : job.groups + 1);
  const ScreenJob::Part whole = job.part;
  const std::int64_t rows = std::clamp<std::int64_t>(kWorkspaceBytes / row_bytes, 1, whole.rows);
  const bool derives_each = job.kind == ScreenJob::Kind::kUnprepared && !job.shares_b();
  const std::int64_t products = std::max<std::int64_t>(
      kWorkspaceBytes / (rows * row_bytes + job.sentinels.count * kBytesOfSums +
                         (derives_each ? job.derived_bytes() + n * kBytesOfSums : 0)),
      1);
  for (std::int64_t product = 0; product < whole.products; product += products) {
    for (std::int64_t row = 0; row < whole.rows && stream.status.ok(); row += rows) {
      if (stream.is_interrupted()) return;
      job.part = {row, std::min(rows, whole.rows - row), product,
                  std::min(products, whole.products - product)};
      run(stream, [&] { return runtime_.screen({&job, 1}, *this, workspace_); });
      job.accumulates = true;
    }
  }
}

void DeviceSession::screen(std::span<const ScreenJob> jobs, Stream& stream) noexcept {
  // An entry that adds up calls would take each part for one.
  if (jobs.size() == 1 && !jobs.front().accumulates) return screen_in_parts(jobs.front(), stream);
  run(stream, [&] { return runtime_.screen(jobs, *this, workspace_); });
}

Matrix DeviceSession::take(std::int64_t bytes, Stream& stream) noexcept {
  Result<Address> place = Address();
  attempt(stream, [&] { return (place = workspace_.take(bytes)).status(); });
  return {place->base, place->offset_bytes, DType::kU8, 1, bytes, bytes, 1};
}

Matrix DeviceSession::keep(std::int64_t bytes, Stream& stream) noexcept {
  if (bytes > kept_bytes_) {
    // Freeing the old block could wait for the device.
    const std::int64_t grown = std::max(bytes, 2 * kept_bytes_);
    std::shared_ptr<const void> block = allocate(grown, stream);
    if (!block) return {};
    kept_.push_back(std::move(block));
    kept_bytes_ = grown;
  }
  return {kept_.back().get(), 0, DType::kU8, 1, bytes, bytes, 1};
}

std::shared_ptr<const void> DeviceSession::allocate(std::int64_t bytes, Stream& stream) noexcept {
  Result<Handle> memory = Handle();
  attempt(stream, [&] {
    return (memory = runtime_.allocate(static_cast<std::size_t>(bytes + kSlackBytes))).status();
  });
  return *memory;
}

void DeviceSession::zero(const Matrix& bytes, Stream& stream) noexcept {
  attempt(stream, [&] {
    const auto size = static_cast<std::size_t>(bytes.columns);
    if (is_capturing_)
      return runtime_.upload_now(Address::of(bytes), std::vector<std::byte>(size).data(), size);
    return transfers_.send(Address::of(bytes), bytes.columns,
                           [&](std::byte* staged) { std::memset(staged, 0, size); });
  });
}

const std::byte* DeviceSession::download(std::string_view name, const TensorView& bytes,
                                         std::string_view reason, Stream& stream) noexcept {
  admit(name, bytes, stream);
  const std::byte* first = nullptr;
  attempt(stream, [&] {
    return on_host({bytes.data, bytes.offset_bytes, DType::kU8, 1, bytes.shape[0], 0, 1}, reason,
                   [&](const Matrix& copy) { first = copy.at(0, 0); });
  });
  return first;
}

bool DeviceSession::has_finished(Stream& stream) noexcept {
  Result<bool> has_passed = false;
  attempt(stream, [&] { return (has_passed = transfers_.has_passed()).status(); });
  return *has_passed;
}

Status DeviceSession::project_one(const ProjectJob& job, Stream& stream) {
  if (const std::string_view reason = unsupported_reason(job.x, JobKind::kProduct);
      !reason.empty()) {
    return on_host(job.x, reason, [&](const Matrix& x) {
      host_.project({x, job.coefficients, job.groups, job.sums, job.norms}, stream);
    });
  }
  Matrix coefficients = Matrix::lines(DType::kF32, 1, job.x.columns);
  const Result<Address> place = send(std::as_bytes(std::span(
      job.coefficients, static_cast<std::size_t>(round_up(job.x.columns, kCoefficientPadding)))));
  if (!place) return place.status();
  coefficients.base = place->base;
  coefficients.offset_bytes = place->offset_bytes;
  const std::int64_t count = ProjectLines(job.groups).count;
  for (std::int64_t first = 0; first < job.x.rows; first += rows_at_once(count)) {
    const ProjectJob part = job.take_rows(first, std::min(rows_at_once(count), job.x.rows - first));
    MATCHECK_TRY(
        compute_lines(part, sum_dtype(job.x.dtype), count, part.x.rows, [&](const Matrix& lines) {
          return runtime_.project(part.x, coefficients, job.groups, lines, workspace_);
        }));
  }
  return {};
}

void DeviceSession::project(const ProjectJob& job, Stream& stream) noexcept {
  for (std::int64_t index = 0; index < job.batch.count; ++index) {
    run(stream, [&] { return project_one(job.take_matrix(index), stream); });
  }
}

Status DeviceSession::apply_one(const ApplyJob& job, Stream& stream) {
  const ChecksumTable& table = job.table;
  if (const std::string_view reason = unsupported_reason(job.a, JobKind::kProduct);
      !reason.empty()) {
    return on_host(job.a, reason, [&](const Matrix& a) {
      host_.apply({a, table, job.sums, job.term_norms, job.row_norms}, stream);
    });
  }
  const Result<Matrix> table_lines =
      workspace_.take_lines(table.dtype, table.groups + 1, table.depth);
  if (!table_lines) return table_lines.status();
  MATCHECK_TRY(transfers_.send(Address::of(*table_lines),
                               table_lines->rows * table_lines->row_stride_bytes,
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
        some, dtype, difference_lines(job.rules), rows * job.segments(),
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
        return compute_lines(some, dtype, difference_lines(job.rules), some.output.rows,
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
    const Status status =
        runtime_.wait_after(runtime_.upload({memory->get(), 0}, bytes.data(), bytes.size()));
    if (status.ok()) stored = *memory;
    return status;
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
