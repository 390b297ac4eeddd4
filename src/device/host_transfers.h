#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "device/tensor_set.h"
#include "device/workspace.h"
#include "matcheck/core/transfers.h"

namespace matcheck::detail {

/// One call's copies between host and device, and the waiting for them.
class HostTransfers {
 public:
  explicit HostTransfers(Runtime& runtime) noexcept
      : runtime_(runtime), tensors_(runtime), staging_(runtime) {}

  void open(const Allocator& allocator) noexcept;
  /// Waits, if the device may still touch memory that is about to be reused or freed.
  void close() noexcept;

  [[nodiscard]] TensorSet& tensors() noexcept { return tensors_; }
  [[nodiscard]] const TensorSet& tensors() const noexcept { return tensors_; }
  [[nodiscard]] Transfers totals() const noexcept { return transfers_; }
  [[nodiscard]] bool is_deferred() const noexcept { return is_deferred_; }
  [[nodiscard]] bool is_busy() const noexcept { return is_busy_; }

  void defer() noexcept { is_deferred_ = true; }
  Status submit() noexcept;
  void retain(std::shared_ptr<const void> memory);
  /// Work that was queued before it may still read memory that the caller is about to free.
  void note_failure() noexcept { is_busy_ = true; }
  void note_download(std::string_view reason) noexcept;

  /// Copies `bytes` that `write(memory)` fills in.
  template <class Write>
  Status send(Address to, std::int64_t bytes, const Write& write) {
    if (bytes == 0) return {};
    const Result<std::byte*> staged = staging_.take(static_cast<std::size_t>(bytes));
    if (!staged) return staged.status();
    write(*staged);
    is_busy_ = true;
    return runtime_.upload(to, *staged, static_cast<std::size_t>(bytes));
  }

  /// Where the rows of `x`, which must be contiguous or Matrix::lines, will be after `wait`.
  Result<Matrix> receive(const Matrix& x);
  /// `x` in a host copy of its whole tensor, at once.
  Result<Matrix> download(const Matrix& x, std::string_view reason);

  /// The same for one row, which comes alone if it can. The copy lasts until the next such call.
  Result<Matrix> download_row(const Matrix& row, std::string_view reason);

  Status wait() noexcept;
  /// Requires `submit`.
  Result<bool> has_passed() noexcept;
  /// Lets later copies reuse the memory that `receive` gave.
  void release_received() noexcept { staging_.release_all(); }

 private:
  Runtime& runtime_;
  TensorSet tensors_;
  Staging staging_;
  Allocator allocator_;
  Transfers transfers_;
  SharedBlock row_;
  std::vector<std::shared_ptr<const void>> retained_;
  Handle event_;
  bool is_busy_ = false;
  bool is_deferred_ = false;
  bool is_submitted_ = false;
  bool has_passed_ = false;
};

}  // namespace matcheck::detail
