#pragma once

// What a device adds to the backend interface, so that a whole screen can be queued without one
// visit to the host. src/device/ implements it once for all devices.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

#include "matcheck/backend/detail/backend.h"
#include "matcheck/core/tensor_view.h"
#include "matcheck/core/transfers.h"

namespace matcheck::detail {

struct ScreenJob;

/// One call's use of a device. Plain memory on it is a Matrix of one row of bytes.
///
/// What the device cannot compute, a job computes on the host from a downloaded copy, which waits
/// for the stream.
class Session : public Backend {
 public:
  /// Every tensor that a job reads must have been admitted.
  virtual void admit(std::string_view name, const TensorView& tensor, Stream& stream) noexcept = 0;
  /// Why jobs on an admitted tensor would download it; empty if they would not.
  [[nodiscard]] virtual std::string_view unsupported_reason(const TensorView& tensor,
                                                            JobKind kind) noexcept = 0;
  /// From here on nothing may wait or download, and `finish` may be called again and again.
  virtual void defer() noexcept = 0;
  /// Marks the end of the deferred jobs, which is as far as `finish` then waits.
  virtual void submit(Stream& stream) noexcept = 0;
  /// Whether the stream is past that mark, which it never is in a graph. It does not wait.
  [[nodiscard]] virtual bool has_finished(Stream& stream) noexcept = 0;
  /// Whether the jobs go into a graph.
  [[nodiscard]] virtual bool is_capturing() const noexcept = 0;
  /// Keeps memory that queued jobs read until they have run.
  virtual void retain(std::shared_ptr<const void> memory) noexcept = 0;

  /// In as few launches as the device allows. No two jobs may have the same entry.
  virtual void screen(std::span<const ScreenJob> jobs, Stream& stream) noexcept = 0;

  /// Workspace, which lasts until the context's next call.
  [[nodiscard]] virtual Matrix take(std::int64_t bytes, Stream& stream) noexcept = 0;
  /// Memory that lasts until `close`.
  [[nodiscard]] virtual Matrix keep(std::int64_t bytes, Stream& stream) noexcept = 0;
  /// Memory that outlives the session, and serves as a Matrix's `base`. Null on a failure.
  [[nodiscard]] virtual std::shared_ptr<const void> allocate(std::int64_t bytes,
                                                             Stream& stream) noexcept = 0;
  /// Happens once: if the jobs go into a graph, then at once and outside it.
  virtual void zero(const Matrix& bytes, Stream& stream) noexcept = 0;

  /// A host copy of contiguous bytes, which lasts until `close`. It waits, and is null on a
  /// failure.
  [[nodiscard]] virtual const std::byte* download(std::string_view name, const TensorView& bytes,
                                                  std::string_view reason,
                                                  Stream& stream) noexcept = 0;
  /// A copy of host memory that outlives the session, and serves as a Matrix's `base`. It waits for
  /// the stream, and is null on a failure.
  [[nodiscard]] virtual std::shared_ptr<const void> store(std::span<const std::byte> bytes,
                                                          Stream& stream) noexcept = 0;

  [[nodiscard]] virtual Transfers transfers() const noexcept = 0;
  /// Waits for any copies still under way, and gives the session back to its accelerator.
  virtual void close() noexcept = 0;

 protected:
  ~Session() = default;
};

}  // namespace matcheck::detail
