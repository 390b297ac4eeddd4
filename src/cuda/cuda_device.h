#pragma once

#include <cuda.h>

#include <mutex>

#include "cuda/errors.h"

namespace matcheck::detail {

/// Makes one device current for a while, in any thread, and leaves the thread as it was.
///
/// Going back with cudaSetDevice would create a context on the thread's default device, even if
/// nothing uses that. So the device's primary context is pushed and popped with the driver's
/// functions, which the runtime finds for us: nothing links against the driver.
class CudaDevice {
 public:
  explicit CudaDevice(int index) noexcept : index_(index) {}
  CudaDevice(const CudaDevice&) = delete;
  CudaDevice& operator=(const CudaDevice&) = delete;
  ~CudaDevice();

  [[nodiscard]] int index() const noexcept { return index_; }

  /// Runs `body` with the device current. Allocating and freeing are then also legal while a stream
  /// is being captured.
  template <class Body>
  Status run(const Body& body) {
    const Result<Visit> visit = enter();
    if (!visit) return visit.status();
    const Status status = body();
    leave(*visit);
    return status;
  }

  /// Runs `body`, which frees something, even if the device cannot be made current.
  template <class Body>
  void release(const Body& body) {
    const Result<Visit> visit = enter();
    body();
    if (visit) leave(*visit);
  }

 private:
  /// What `leave` must undo.
  struct Visit {
    bool has_pushed = false;
    cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  };

  Result<Visit> enter();
  void leave(Visit visit);
  Status push_context();
  Status retain_context();
  void pop_context();

  int index_;
  /// Guards the retaining, which waits until some thread is on another device: a caller with a
  /// context of its own may not want the primary one.
  std::mutex mutex_;
  CUdevice handle_ = 0;
  CUcontext context_ = nullptr;
  decltype(&cuCtxPushCurrent) push_ = nullptr;
  decltype(&cuCtxPopCurrent) pop_ = nullptr;
  decltype(&cuDevicePrimaryCtxRelease) release_ = nullptr;
};

}  // namespace matcheck::detail
