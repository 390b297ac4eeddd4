#pragma once

#include <atomic>
#include <optional>
#include <string_view>
#include <vector>

#include "device/readback.h"
#include "matcheck/backend/detail/session.h"

namespace matcheck::detail {

/// The backend of every device. It sends each job to the vendor's `Runtime`. If that cannot read a
/// tensor, it downloads the tensor and runs the job on the host's backend instead.
class DeviceSession final : public Session, private Sender {
 public:
  DeviceSession(Runtime& runtime, Workspace& workspace, Backend& host) noexcept
      : runtime_(runtime), workspace_(workspace), host_(host), transfers_(runtime) {}

  [[nodiscard]] bool is_open() const noexcept { return is_open_; }
  void open(std::string_view call, const Allocator& allocator, Stream& stream) noexcept;
  void close() noexcept override;

  [[nodiscard]] std::string_view name() const noexcept override { return runtime_.name(); }
  [[nodiscard]] DType sum_dtype(DType dtype) const noexcept override {
    return narrowest_sum_dtype(dtype);
  }
  [[nodiscard]] bool multiplies_f32() const noexcept override { return runtime_.multiplies_f32(); }
  [[nodiscard]] const HostKernels* host_kernels() const noexcept override { return nullptr; }
  [[nodiscard]] Transfers transfers() const noexcept override { return transfers_.totals(); }

  void admit(std::string_view name, const TensorView& tensor, Stream& stream) noexcept override;
  [[nodiscard]] std::string_view unsupported_reason(const TensorView& tensor,
                                                    JobKind kind) noexcept override;
  void defer() noexcept override { transfers_.defer(); }
  void submit(Stream& stream) noexcept override;
  [[nodiscard]] bool has_finished(Stream& stream) noexcept override;
  [[nodiscard]] bool is_capturing() const noexcept override { return is_capturing_; }
  void retain(std::shared_ptr<const void> memory) noexcept override {
    transfers_.retain(std::move(memory));
  }

  void project(const ProjectJob& job, Stream& stream) noexcept override;
  void apply(const ApplyJob& job, Stream& stream) noexcept override;
  void recompute(const RecomputeJob& job, Stream& stream) noexcept override;
  void difference(const DifferenceJob& job, Stream& stream) noexcept override;
  void magnitudes(const MagnitudeJob& job, Stream& stream) noexcept override;
  void add_to_total(const Matrix& x, Stream& stream) noexcept override;
  void fetch_total(double* total, Stream& stream) noexcept override;
  void store_total(const Matrix& result, Stream& stream) noexcept override;
  void fetch(const Matrix& x, double* values, Stream& stream) noexcept override;
  void fetch_bytes(const Matrix& x, std::byte* bytes, Stream& stream) noexcept override;
  void screen(std::span<const ScreenJob> jobs, Stream& stream) noexcept override;
  [[nodiscard]] Matrix take(std::int64_t bytes, Stream& stream) noexcept override;
  [[nodiscard]] Matrix keep(std::int64_t bytes, Stream& stream) noexcept override;
  [[nodiscard]] std::shared_ptr<const void> allocate(std::int64_t bytes,
                                                     Stream& stream) noexcept override;
  void zero(const Matrix& bytes, Stream& stream) noexcept override;
  [[nodiscard]] const std::byte* download(std::string_view name, const TensorView& bytes,
                                          std::string_view reason,
                                          Stream& stream) noexcept override;
  [[nodiscard]] std::shared_ptr<const void> store(std::span<const std::byte> bytes,
                                                  Stream& stream) noexcept override;
  [[nodiscard]] bool finish(Stream& stream) noexcept override;

 private:
  /// Runs `step` unless the stream has failed. A failed Status that it returns fails the stream.
  template <class Step>
  void attempt(Stream& stream, const Step& step) noexcept;
  /// The same, and gives back the workspace that the step takes.
  template <class Step>
  void run(Stream& stream, const Step& step) noexcept;
  /// Takes a [count, rows] matrix from the workspace, lets `compute(matrix)` fill it on the device,
  /// and queues its copy to the host. There `finish` decodes it into the job's results.
  template <class Job, class Compute>
  Status compute_lines(const Job& job, DType dtype, std::int64_t count, std::int64_t rows,
                       const Compute& compute);
  /// Downloads `x` and calls `body(copy)`. Reports name the `reason`.
  template <class Body>
  Status on_host(const Matrix& x, std::string_view reason, const Body& body);

  Status project_one(const ProjectJob& job, Stream& stream);
  Status apply_one(const ApplyJob& job, Stream& stream);

  [[nodiscard]] std::string_view unsupported_address_reason(const Matrix& x) const noexcept;
  [[nodiscard]] std::string_view unsupported_reason(const Matrix& x, JobKind kind) const noexcept;
  [[nodiscard]] DType widest_dtype() const noexcept {
    return runtime_.has_f64() ? DType::kF64 : DType::kF32;
  }
  Result<Address> send(std::span<const std::byte> bytes) override;
  void screen_in_parts(ScreenJob job, Stream& stream) noexcept;
  Status compare_segments(const DifferenceJob& job, DType dtype, SegmentKernels& kernels);
  Status add_piece_to_total(const Matrix& piece);
  Status fetch_block(const Matrix& x, FetchRequest request, Stream& stream);

  Runtime& runtime_;
  Workspace& workspace_;
  Backend& host_;
  HostTransfers transfers_;
  std::vector<PendingReadback> readbacks_;
  std::string_view call_;
  /// Python's collector may close a session from any thread.
  std::atomic<bool> is_open_ = false;
  bool is_capturing_ = false;
  /// The last block serves `keep`, in this and later calls.
  std::vector<std::shared_ptr<const void>> kept_;
  std::int64_t kept_bytes_ = 0;
  /// The running total, which keeps its workspace until `close`.
  std::optional<Matrix> total_;
  bool has_total_ = false;
};

}  // namespace matcheck::detail
