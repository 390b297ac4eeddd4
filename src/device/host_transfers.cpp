#include "device/host_transfers.h"

#include <cstring>
#include <utility>

#include "matcheck/core/detail/scratch.h"

namespace matcheck::detail {

void HostTransfers::open(const Allocator& allocator) noexcept {
  allocator_ = allocator;
  transfers_ = {};
  is_deferred_ = is_submitted_ = has_passed_ = false;
}

void HostTransfers::close() noexcept {
  // A graph may have been launched since the last wait. If waiting fails, nothing more can be done.
  if (is_busy_ || is_submitted_ || !retained_.empty()) {
    if (!wait().ok()) static_cast<void>(runtime_.synchronize());
  }
  is_busy_ = false;
  staging_.release_all();
  tensors_.clear();
  retained_.clear();
  row_ = {};
}

Status HostTransfers::submit() noexcept {
  MATCHECK_TRY(runtime_.record(event_));
  is_submitted_ = true;
  return {};
}

void HostTransfers::retain(std::shared_ptr<const void> memory) {
  if (memory) retained_.push_back(std::move(memory));
}

void HostTransfers::note_download(std::string_view reason) noexcept {
  if (transfers_.download_reason.empty()) transfers_.download_reason = reason;
}

Result<Matrix> HostTransfers::receive(const Matrix& x) {
  const auto bytes =
      static_cast<std::size_t>((x.rows - 1) * x.row_stride_bytes + x.columns * size_bytes(x.dtype));
  const Result<std::byte*> staged = staging_.take(bytes);
  if (!staged) return staged.status();
  // A graph that was captured but never launched then gives NaN, and not an older check's sums.
  if (is_deferred_) std::memset(*staged, 0xff, bytes);
  is_busy_ = true;
  MATCHECK_TRY(runtime_.download(*staged, Address::of(x), bytes));
  transfers_.bytes_to_host += static_cast<std::int64_t>(bytes);
  Matrix received = x;
  received.base = *staged;
  received.offset_bytes = 0;
  received.is_on_host = true;
  return received;
}

Result<Matrix> HostTransfers::download(const Matrix& x, std::string_view reason) {
  if (x.is_on_host || x.rows == 0 || x.columns == 0) return x;
  if (is_deferred_) {
    return failure(StatusCode::kUnsupported, "download",
                   "it is needed because of {}; expected the synchronous call", reason);
  }
  note_download(reason);
  return tensors_.on_host(x, allocator_, transfers_.bytes_to_host);
}

Result<Matrix> HostTransfers::download_row(const Matrix& row, std::string_view reason) {
  if (is_deferred_ || row.columns == 0 || !row.has_contiguous_rows() || tensors_.has_copy(row))
    return download(row, reason);
  note_download(reason);
  const auto bytes = static_cast<std::size_t>(row.columns * size_bytes(row.dtype));
  if (row_.size_bytes() < bytes) row_ = SharedBlock(allocator_, bytes);
  if (!row_) return out_of_memory("download", "a host copy", bytes);
  is_busy_ = true;
  MATCHECK_TRY(runtime_.download(row_.data(), Address::of(row), bytes));
  MATCHECK_TRY(wait());
  transfers_.bytes_to_host += static_cast<std::int64_t>(bytes);
  Matrix copy = row;
  copy.base = row_.data();
  copy.offset_bytes = 0;
  copy.is_on_host = true;
  return copy;
}

Result<bool> HostTransfers::has_passed() noexcept {
  const Result<bool> answer = runtime_.has_passed(event_);
  has_passed_ = answer && *answer;
  return answer;
}

Status HostTransfers::wait() noexcept {
  if (!has_passed_) MATCHECK_TRY(is_submitted_ ? runtime_.wait(event_) : runtime_.synchronize());
  is_busy_ = false;
  return {};
}

}  // namespace matcheck::detail
