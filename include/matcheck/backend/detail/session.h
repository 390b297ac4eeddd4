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

/// One call's use of a device. Its memory for results and temporaries lasts until `close`.
///
/// What the device cannot compute, a job computes on the host from a downloaded copy, which waits
/// for the stream. In jobs whose coefficients or table are on the device, a row whose squares leave
/// the device's range is not downloaded, but gets the norm kUnmeasured.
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
  /// Keeps memory that queued jobs read until they have run.
  virtual void retain(std::shared_ptr<const void> memory) noexcept = 0;

  /// Copies a probe's coefficients into the workspace.
  [[nodiscard]] virtual Matrix upload_coefficients(const float* coefficients, std::int64_t columns,
                                                   Stream& stream) noexcept = 0;
  /// Derives an unscaled table from `b` in the workspace, in the place of the one derived before.
  /// `squared_norm` receives the sum of its last line.
  [[nodiscard]] virtual Matrix encode(const Matrix& b, const Matrix& coefficients, int groups,
                                      double* squared_norm, Stream& stream) noexcept = 0;
  /// The largest sum of a column's absolute values, and the largest of all those values. Their
  /// product bounds the square of every column's L2 norm.
  virtual void measure_columns(const Matrix& b, double* largest_sum, double* largest_value,
                               Stream& stream) noexcept = 0;
  virtual void sample(const SampleJob& job, Stream& stream) noexcept = 0;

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
