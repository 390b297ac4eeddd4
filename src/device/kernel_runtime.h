#pragma once

#include <cstdint>

#include "device/runtime.h"
#include "kernels/kernel_list.h"

namespace matcheck::detail {

class ScreenLaunches;

kernels::Source source_of(const Matrix& x);
/// As in kernels::Launch.
std::int64_t row_threads_for(const Matrix& x);

/// The computations of a device that can run src/kernels/.
class KernelRuntime : public Runtime, private SegmentKernels {
 public:
  [[nodiscard]] bool takes_any_address() const noexcept final { return true; }
  [[nodiscard]] bool can_gather(DType /*dtype*/) const noexcept final { return true; }
  [[nodiscard]] std::string_view unsupported_reason(DType dtype, JobKind kind) const noexcept final;

  Status screen(std::span<const ScreenJob> jobs, Sender& sender,
                Workspace& workspace) noexcept final;
  Status project(const Matrix& x, const Matrix& coefficients, int groups, const Matrix& lines,
                 Workspace& workspace) noexcept final;
  Status apply(const Matrix& a, const Matrix& table, const Matrix& lines,
               Workspace& workspace) noexcept final;
  Status dots(const Matrix& a, const Matrix& b, const Matrix& lines,
              Workspace& workspace) noexcept final;
  Status difference(const Matrix& output, const Matrix& reference, const DifferenceRules& rules,
                    const Matrix& lines, Workspace& workspace) noexcept final;
  Status magnitudes(const Matrix& x, const Matrix& lines, Workspace& workspace) noexcept final;
  [[nodiscard]] SegmentKernels* segment_kernels() noexcept final { return this; }
  Status gather(const Matrix& x, Address to, Workspace& workspace) noexcept final;
  Status store(const Matrix& number, const Matrix& result, Workspace& workspace) noexcept final;

  /// Whether its kernel kSum in f32 takes passes that use them.
  [[nodiscard]] virtual bool has_tensor_cores() const noexcept { return false; }
  Status launch_all(ScreenLaunches& launches, Sender& sender) noexcept;

  struct KernelLaunch {
    kernels::Kernel kernel;
    bool is_f64;
    /// Each has kernels::kThreads threads.
    std::int64_t work_groups;
    const void* x;
    const void* y;
    const void* out;
    kernels::Launch arguments;
    /// For the kernels that take tasks, on a device without addresses.
    std::span<const void* const> buffers = {};
  };

 protected:
  virtual Status launch(const KernelLaunch& launch) noexcept = 0;

 private:
  Status segment_differences(const DifferenceJob& job, const Matrix& lines) noexcept final;
  Status segment_magnitudes(const Matrix& x, std::int64_t segment_columns,
                            const Matrix& lines) noexcept final;
};

}  // namespace matcheck::detail
