#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "device/kernel_runtime.h"
#include "matcheck/verify/detail/screen/screen_job.h"

namespace matcheck::detail {

namespace kernels {
#include "kernels/tasks.h"
}  // namespace kernels

/// Describes jobs of one dtype to the kernels of src/kernels/, which then take them all at once.
class ScreenLaunches {
 public:
  ScreenLaunches(DType dtype, const KernelRuntime& runtime, Workspace& workspace) noexcept
      : dtype_(dtype),
        has_addresses_(runtime.device().kind != DeviceKind::kOpenCl),
        has_tensor_cores_(runtime.has_tensor_cores()),
        workspace_(workspace) {}

  [[nodiscard]] bool has_room() const noexcept;
  Status add(const ScreenJob& job);
  /// Only the pass over A, to try its kernel. `sums` is dense, with a row's lines in each row.
  void add_lone_apply(const Matrix& a, const Matrix& table, const Matrix& sums);
  /// Sends the descriptions, and returns the launches in their order. They refer to this object.
  Result<std::vector<KernelRuntime::KernelLaunch>> finish(Sender& sender);

 private:
  enum Stage : std::uint8_t {
    kMeasureB,
    kDamp,
    kProjectB,
    kTabulate,
    kSumRows,
    kWeigh,
    kJudge,
    kBook,
    kStages
  };
  struct Items {
    std::vector<kernels::Item> items;
    std::int64_t groups = 0;
  };

  kernels::Place place_of(Address address);
  kernels::Place take(std::int64_t count, std::int64_t item_bytes);
  kernels::Stack stack_of(const BatchedMatrix& x, std::int64_t task_stride = 0);
  std::int64_t append(const void* data, std::int64_t bytes);
  std::int64_t append_rules(const ScreenRules& rules);
  void add_item(Stage stage, int index, std::int64_t groups);

  void add_pass(Stage stage, int index, int kind, std::int64_t products, const Matrix& x,
                bool may_split);
  void add_samples(Stage stage, int index, const ScreenJob& job, const BatchedMatrix& columns,
                   std::int64_t products, const Spread& output_columns);
  DeviceChecksums add_derivation(const ScreenJob& job);
  void add_row_sums(const ScreenJob& job, const DeviceChecksums& checksums);
  void add_test(const ScreenTest& test, int index);

  DType dtype_;
  /// Otherwise memory is named by buffers, of which a launch has only so many.
  bool has_addresses_;
  bool has_tensor_cores_;
  Workspace& workspace_;
  /// The first failure to take workspace.
  Status status_;
  /// The job that is being added, and where it goes in the plan.
  kernels::Task task_ = {};
  std::int64_t task_offset_ = 0;
  std::vector<std::byte> plan_;
  std::array<Items, kStages> stages_;
  std::vector<const void*> buffers_;
};

}  // namespace matcheck::detail
