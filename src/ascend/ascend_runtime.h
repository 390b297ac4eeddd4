#pragma once

#include <memory>
#include <optional>

#include "ascend/loader.h"
#include "ascend/matrix_unit.h"
#include "device/runtime.h"

namespace matcheck::detail {

class AscendRuntime final : public Runtime {
 public:
  AscendRuntime(const cann::Api& api, void* stream)
      : link_(std::make_shared<Link>(Link{api})), stream_(stream) {}

  /// Adopts the calling thread's device, and waits for the stream.
  Status start();
  [[nodiscard]] const cann::Api& api() const noexcept { return link_->api; }

  [[nodiscard]] Device device() const noexcept override { return {DeviceKind::kAscend, device_}; }
  [[nodiscard]] std::string_view name() const noexcept override;
  Status begin_call() noexcept override;
  [[nodiscard]] bool is_capturing() noexcept override;
  Status check_memory(const Argument& argument, std::int64_t begin_bytes,
                      std::int64_t end_bytes) noexcept override;
  /// Accepts any pointer where CANN cannot tell whose it is.
  Status check_pointer(std::string_view name, const void* pointer) const;

  /// f64 would run on the card's general-purpose cores, not on its vector unit.
  [[nodiscard]] bool has_f64() const noexcept override { return false; }
  [[nodiscard]] bool multiplies_f32() const noexcept override { return multiplies_f32_; }
  [[nodiscard]] bool takes_any_address() const noexcept override { return false; }
  [[nodiscard]] std::string_view unsupported_reason(DType dtype,
                                                    JobKind kind) const noexcept override;
  [[nodiscard]] bool can_gather(DType dtype) const noexcept override {
    return unsupported_reason(dtype, JobKind::kProduct).empty();
  }

  Result<Handle> allocate(std::size_t bytes) noexcept override;
  Result<Handle> allocate_pinned(std::size_t bytes) noexcept override;
  Status upload(Address to, const void* from, std::size_t bytes) noexcept override;
  Status upload_now(Address to, const void* from, std::size_t bytes) noexcept override;
  Status download(void* to, Address from, std::size_t bytes) noexcept override;
  Status synchronize() noexcept override;
  Status record(Handle& event) noexcept override;
  Status wait(const Handle& event) noexcept override;
  Result<bool> has_passed(const Handle& event) noexcept override;

  Status screen(std::span<const ScreenJob> jobs, Sender& sender,
                Workspace& workspace) noexcept override;
  Status project(const Matrix& x, const Matrix& coefficients, int groups, const Matrix& lines,
                 Workspace& workspace) noexcept override;
  Status apply(const Matrix& a, const Matrix& table, const Matrix& lines,
               Workspace& workspace) noexcept override;
  Status dots(const Matrix& a, const Matrix& b, const Matrix& lines,
              Workspace& workspace) noexcept override;
  Status difference(const Matrix& output, const Matrix& reference, const DifferenceRules& rules,
                    const Matrix& lines, Workspace& workspace) noexcept override;
  Status magnitudes(const Matrix& x, const Matrix& lines, Workspace& workspace) noexcept override;
  Status gather(const Matrix& x, Address to, Workspace& workspace) noexcept override;
  Status store(const Matrix& number, const Matrix& result, Workspace& workspace) noexcept override;

 private:
  /// What it takes to call CANN from any thread. Handles share it, since they may outlive us.
  struct Link {
    /// Runs `body` with our context current, and then gives the thread its own back.
    template <class Body>
    Status call(const Body& body) const;
    /// Runs `body` so that allocating and copying are legal while any stream is being captured.
    template <class Body>
    Status relaxed(const Body& body) const;

    cann::Api api;
    void* context = nullptr;
    bool has_graphs = false;
  };

  Status find_graphs();
  Status find_own_memory();
  Status probe_overflow();
  Status try_matrix_unit(DType dtype, bool& is_usable);
  /// Waits even after a failure, since memory must outlive whatever was queued.
  [[nodiscard]] Result<bool> ask_if_capturing() const;
  Status refuse_capture() const;
  Handle owned(void* object, int (*release)(void*)) const;
  template <class Body>
  Status cook(Workspace& workspace, const Body& body);

  std::shared_ptr<Link> link_;
  void* stream_;
  std::int32_t device_ = 0;
  bool multiplies_f32_ = true;
  /// The 310P and the first 910 always saturate. A chip that we do not know is taken to.
  bool stream_saturates_ = true;
  /// These two hold for the current call.
  bool saturates_ = true;
  bool began_in_capture_ = false;
  /// The number that CANN gives for our own memory. It comes from the driver, and so need not be
  /// `device_`. Unset if CANN cannot tell.
  std::optional<std::uint32_t> memory_device_;
  Handle constants_;
  cann::MatrixUnit matrix_unit_;
};

}  // namespace matcheck::detail
