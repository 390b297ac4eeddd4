#include "matcheck/backend/cuda.h"

#include <cuda_runtime_api.h>

#include <array>
#include <climits>

#include "device/kernel_runtime.h"

namespace matcheck {
namespace detail {
namespace {

Status checked(std::string_view function, cudaError_t code) {
  if (code == cudaSuccess) return {};
  cudaGetLastError();  // The caller's next launch must not inherit our error.
  return vendor_failure(function, code, cudaGetErrorString(code),
                        code == cudaErrorMemoryAllocation);
}
#define MATCHECK_CUDA(function, ...) checked(#function, function(__VA_ARGS__))

/// Runs `body` with `device` current. Allocating is then also legal while a stream is being
/// captured.
template <class Body>
Status on_device(int device, const Body& body) {
  int previous = 0;
  MATCHECK_TRY(MATCHECK_CUDA(cudaGetDevice, &previous));
  if (previous != device) MATCHECK_TRY(MATCHECK_CUDA(cudaSetDevice, device));
  cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  cudaThreadExchangeStreamCaptureMode(&mode);
  const Status status = body();
  cudaThreadExchangeStreamCaptureMode(&mode);
  if (previous != device) cudaSetDevice(previous);
  return status;
}

struct Event {
  Handle event;
  /// An event inside a graph cannot be waited for, so the stream is instead.
  bool is_captured = false;
};

class CudaRuntime final : public KernelRuntime {
 public:
  CudaRuntime(int device, cudaStream_t stream) : device_(device), stream_(stream) {}

  /// Loading a kernel on first use may wait for the device, which a queued check must not.
  [[nodiscard]] Status load_kernels() const {
    return on_device(device_, []() -> Status {
      for (int kernel = 0; kernel <= static_cast<int>(kernels::Kernel::kStore); ++kernel) {
        for (const bool is_f64 : {false, true}) {
          cudaFuncAttributes attributes = {};
          MATCHECK_TRY(
              MATCHECK_CUDA(cudaFuncGetAttributes, &attributes,
                            kernels::cuda_function(static_cast<kernels::Kernel>(kernel), is_f64)));
        }
      }
      return {};
    });
  }

  [[nodiscard]] Status check_pointer(std::string_view name, const void* pointer) const {
    cudaPointerAttributes attributes = {};
    MATCHECK_TRY(on_device(
        device_, [&] { return MATCHECK_CUDA(cudaPointerGetAttributes, &attributes, pointer); }));
    if (attributes.type == cudaMemoryTypeManaged ||
        (attributes.type == cudaMemoryTypeDevice && attributes.device == device_)) {
      return {};
    }
    return invalid(name, "it is not in the memory of cuda:{}; expected a device or managed pointer",
                   device_);
  }

  [[nodiscard]] Device device() const noexcept override { return {DeviceKind::kCuda, device_}; }
  [[nodiscard]] std::string_view name() const noexcept override { return "cuda"; }
  [[nodiscard]] bool has_f64() const noexcept override { return true; }

  [[nodiscard]] bool is_capturing() noexcept override {
    cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    const Status asked =
        on_device(device_, [&] { return MATCHECK_CUDA(cudaStreamIsCapturing, stream_, &status); });
    return asked.ok() && status != cudaStreamCaptureStatusNone;
  }

  Status check_memory(const Argument& argument, std::int64_t begin_bytes,
                      std::int64_t end_bytes) noexcept override {
    MATCHECK_TRY(
        check_pointer(argument.name, Address{argument.tensor.data, begin_bytes}.pointer()));
    return check_pointer(argument.name, Address{argument.tensor.data, end_bytes - 1}.pointer());
  }

  Result<Handle> allocate(std::size_t bytes) noexcept override {
    void* memory = nullptr;
    MATCHECK_TRY(on_device(device_, [&] { return MATCHECK_CUDA(cudaMalloc, &memory, bytes); }));
    return owned(memory, cudaFree);
  }

  Result<Handle> allocate_pinned(std::size_t bytes) noexcept override {
    void* memory = nullptr;
    MATCHECK_TRY(on_device(device_, [&] { return MATCHECK_CUDA(cudaMallocHost, &memory, bytes); }));
    return owned(memory, cudaFreeHost);
  }

  Status upload(Address to, const void* from, std::size_t bytes) noexcept override {
    return copy(to.pointer(), from, bytes, cudaMemcpyHostToDevice);
  }
  Status download(void* to, Address from, std::size_t bytes) noexcept override {
    return copy(to, from.pointer(), bytes, cudaMemcpyDeviceToHost);
  }

  Status synchronize() noexcept override {
    return on_device(device_, [&] {
      // Waiting would destroy the caller's capture.
      if (!is_capturing()) return MATCHECK_CUDA(cudaStreamSynchronize, stream_);
      return failure(StatusCode::kUnsupported, "stream",
                     "it is being captured; expected a call that does not wait");
    });
  }

  Status record(Handle& event) noexcept override {
    return on_device(device_, [&]() -> Status {
      if (!event) {
        cudaEvent_t created = nullptr;
        MATCHECK_TRY(MATCHECK_CUDA(cudaEventCreateWithFlags, &created, cudaEventDisableTiming));
        event = std::make_shared<Event>(Event{owned(created, cudaEventDestroy)});
      }
      Event& state = *static_cast<Event*>(event.get());
      state.is_captured = is_capturing();
      if (state.is_captured) return {};
      return MATCHECK_CUDA(cudaEventRecord, static_cast<cudaEvent_t>(state.event.get()), stream_);
    });
  }

  Status wait(const Handle& event) noexcept override {
    const Event& state = *static_cast<const Event*>(event.get());
    if (state.is_captured) return synchronize();
    return on_device(device_, [&] {
      return MATCHECK_CUDA(cudaEventSynchronize, static_cast<cudaEvent_t>(state.event.get()));
    });
  }

 private:
  template <class Object>
  Handle owned(Object object, cudaError_t (*release)(Object)) const {
    return {
        object, [device = device_, release](Object old) {
          static_cast<void>(on_device(device, [&] { return checked("release", release(old)); }));
        }};
  }

  Status copy(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind) const {
    return on_device(
        device_, [&] { return MATCHECK_CUDA(cudaMemcpyAsync, to, from, bytes, kind, stream_); });
  }

  Status launch(const KernelLaunch& launch) noexcept override {
    if (launch.work_groups > INT_MAX) {
      return failure(StatusCode::kUnsupported, "cudaLaunchKernel", "{} blocks are too many",
                     launch.work_groups);
    }
    KernelLaunch copy = launch;
    std::array<void*, 4> arguments = {&copy.x, &copy.y, &copy.out, &copy.arguments};
    return on_device(device_, [&] {
      return MATCHECK_CUDA(cudaLaunchKernel, kernels::cuda_function(launch.kernel, launch.is_f64),
                           dim3(static_cast<unsigned>(launch.work_groups)), dim3(kernels::kThreads),
                           arguments.data(), 0, stream_);
    });
  }

  int device_;
  cudaStream_t stream_;
};

}  // namespace
}  // namespace detail

Result<Context> cuda_context(const CudaOptions& cuda, const ContextOptions& options) {
  const auto runtime = std::make_shared<detail::CudaRuntime>(cuda.device, cuda.stream);
  MATCHECK_TRY(detail::in_call("cuda_context", runtime->load_kernels()));
  if (cuda.workspace != nullptr) {
    MATCHECK_TRY(
        detail::in_call("cuda_context", runtime->check_pointer("workspace", cuda.workspace)));
  }
  return detail::make_device_context(runtime, {cuda.workspace, 0}, cuda.workspace_bytes, options);
}

}  // namespace matcheck
