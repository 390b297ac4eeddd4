#include "matcheck/backend/cuda.h"

#include <cuda_runtime_api.h>

#include <array>
#include <climits>

#include "cuda/cuda_device.h"
#include "cuda/known_answer.h"
#include "device/kernel_runtime.h"

namespace matcheck {
namespace detail {
namespace {

struct CudaEvent {
  Handle event;
  /// An event inside a graph cannot be waited for, so the stream is instead.
  bool is_captured = false;
};

class CudaRuntime final : public KernelRuntime {
 public:
  CudaRuntime(std::shared_ptr<CudaDevice> device, cudaStream_t stream)
      : device_(std::move(device)), stream_(stream) {}

  /// Loading a kernel on first use may wait for the device, which a queued check must not.
  [[nodiscard]] Status load_kernels() const {
    return device_->run([]() -> Status {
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

  /// Uses tensor cores if there are any and they give a known answer. It leaves the caller's
  /// stream alone.
  Status try_tensor_cores() {
    cudaFuncAttributes attributes = {};
    MATCHECK_TRY(device_->run([&] {
      return MATCHECK_CUDA(cudaFuncGetAttributes, &attributes, kernels::cuda_tensor_core_sum());
    }));
    // A new GPU may be running code that was compiled for an old one.
    if (attributes.ptxVersion < 80) return {};
    const Result<CudaRuntime*> other = aside();
    if (!other) return other.status();
    const Result<Handle> memory = allocate(kKnownAnswerBytes);
    if (!memory) return memory.status();
    trial_memory_ = *memory;
    (*other)->tensor_cores_ = TensorCores::kUsed;
    const Result<bool> is_right = gives_known_answer(**other, {memory->get(), 0});
    tensor_cores_ = *is_right ? TensorCores::kUsed : TensorCores::kWrong;
    return is_right.status();
  }

  [[nodiscard]] Status check_pointer(std::string_view name, const void* pointer) const {
    cudaPointerAttributes attributes = {};
    MATCHECK_TRY(device_->run(
        [&] { return MATCHECK_CUDA(cudaPointerGetAttributes, &attributes, pointer); }));
    if (attributes.type == cudaMemoryTypeManaged ||
        (attributes.type == cudaMemoryTypeDevice && attributes.device == device_->index())) {
      return {};
    }
    return invalid(name, "it is not in the memory of cuda:{}; expected a device or managed pointer",
                   device_->index());
  }

  [[nodiscard]] Device device() const noexcept override {
    return {DeviceKind::kCuda, device_->index()};
  }
  [[nodiscard]] std::string_view name() const noexcept override {
    if (has_tensor_cores()) return "cuda";
    return tensor_cores_ == TensorCores::kWrong
               ? "cuda without tensor cores (they got a known answer wrong)"
               : "cuda without tensor cores (they need compute capability 8.0)";
  }
  [[nodiscard]] bool has_tensor_cores() const noexcept override {
    return tensor_cores_ == TensorCores::kUsed;
  }
  [[nodiscard]] bool has_f64() const noexcept override { return true; }

  /// This refuses the legacy stream while a blocking one is captured: using it would end that.
  Status begin_call() noexcept override { return update_capturing(); }

  /// If asking fails, the answer from the start of the call stands.
  [[nodiscard]] bool is_capturing() noexcept override {
    static_cast<void>(update_capturing());
    return is_capturing_;
  }

  Status check_memory(const Argument& argument, std::int64_t begin_bytes,
                      std::int64_t end_bytes) noexcept override {
    MATCHECK_TRY(
        check_pointer(argument.name, Address{argument.tensor.data, begin_bytes}.pointer()));
    return check_pointer(argument.name, Address{argument.tensor.data, end_bytes - 1}.pointer());
  }

  Result<Handle> allocate(std::size_t bytes) noexcept override {
    void* memory = nullptr;
    MATCHECK_TRY(device_->run([&] { return MATCHECK_CUDA(cudaMalloc, &memory, bytes); }));
    return owned(memory, cudaFree);
  }

  Result<Handle> allocate_pinned(std::size_t bytes) noexcept override {
    void* memory = nullptr;
    MATCHECK_TRY(device_->run([&] { return MATCHECK_CUDA(cudaMallocHost, &memory, bytes); }));
    return owned(memory, cudaFreeHost);
  }

  Status upload(Address to, const void* from, std::size_t bytes) noexcept override {
    return copy(to.pointer(), from, bytes, cudaMemcpyHostToDevice);
  }
  Status upload_now(Address to, const void* from, std::size_t bytes) noexcept override {
    const Result<CudaRuntime*> other = aside();
    if (!other) return other.status();
    return (*other)->wait_after((*other)->upload(to, from, bytes));
  }
  Status download(void* to, Address from, std::size_t bytes) noexcept override {
    return copy(to, from.pointer(), bytes, cudaMemcpyDeviceToHost);
  }

  Status synchronize() noexcept override {
    return device_->run([&] {
      bool is_captured = false;
      MATCHECK_TRY(ask_capturing(is_captured));
      // Waiting would destroy the caller's capture.
      if (!is_captured) return MATCHECK_CUDA(cudaStreamSynchronize, stream_);
      return failure(StatusCode::kUnsupported, "stream",
                     "it is being captured; expected a call that does not wait");
    });
  }

  Status record(Handle& event) noexcept override {
    return device_->run([&]() -> Status {
      if (!event) {
        cudaEvent_t created = nullptr;
        MATCHECK_TRY(MATCHECK_CUDA(cudaEventCreateWithFlags, &created, cudaEventDisableTiming));
        event = std::make_shared<CudaEvent>(CudaEvent{owned(created, cudaEventDestroy)});
      }
      CudaEvent& state = *static_cast<CudaEvent*>(event.get());
      MATCHECK_TRY(ask_capturing(state.is_captured));
      if (state.is_captured) return {};
      return MATCHECK_CUDA(cudaEventRecord, static_cast<cudaEvent_t>(state.event.get()), stream_);
    });
  }

  Status wait(const Handle& event) noexcept override {
    const CudaEvent& state = *static_cast<const CudaEvent*>(event.get());
    if (state.is_captured) return synchronize();
    return device_->run([&] {
      return MATCHECK_CUDA(cudaEventSynchronize, static_cast<cudaEvent_t>(state.event.get()));
    });
  }

  Result<bool> has_passed(const Handle& event) noexcept override {
    const CudaEvent& state = *static_cast<const CudaEvent*>(event.get());
    if (state.is_captured) return false;
    cudaError_t code = cudaSuccess;
    MATCHECK_TRY(device_->run([&] {
      code = cudaEventQuery(static_cast<cudaEvent_t>(state.event.get()));
      if (code != cudaErrorNotReady) return cuda_status("cudaEventQuery", code);
      // The runtime may keep this as the last error; an error of the caller's must stay.
      if (cudaPeekAtLastError() == cudaErrorNotReady) cudaGetLastError();
      return Status();
    }));
    return code == cudaSuccess;
  }

 private:
  enum class TensorCores : std::uint8_t { kLacking, kWrong, kUsed };

  /// A runtime on a stream of our own, which is ordered with no other. It can therefore be waited
  /// for while the caller's is being captured.
  Result<CudaRuntime*> aside() {
    if (!aside_) {
      cudaStream_t created = nullptr;
      MATCHECK_TRY(device_->run([&] {
        return MATCHECK_CUDA(cudaStreamCreateWithFlags, &created, cudaStreamNonBlocking);
      }));
      own_stream_ = owned(created, cudaStreamDestroy);
      aside_ = std::make_unique<CudaRuntime>(device_, created);
    }
    return aside_.get();
  }

  template <class Object>
  Handle owned(Object object, cudaError_t (*release)(Object)) const {
    return {object, [device = device_, release](Object old) {
              device->release([&] { static_cast<void>(cuda_status("release", release(old))); });
            }};
  }

  /// Requires the device to be current. A failure leaves `answer` as it was.
  Status ask_capturing(bool& answer) const {
    cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    MATCHECK_TRY(MATCHECK_CUDA(cudaStreamIsCapturing, stream_, &status));
    answer = status != cudaStreamCaptureStatusNone;
    return {};
  }

  Status update_capturing() {
    return device_->run([&] { return ask_capturing(is_capturing_); });
  }

  Status copy(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind) const {
    return device_->run(
        [&] { return MATCHECK_CUDA(cudaMemcpyAsync, to, from, bytes, kind, stream_); });
  }

  Status launch(const KernelLaunch& launch) noexcept override {
    if (launch.work_groups > INT_MAX) {
      return failure(StatusCode::kUnsupported, "cudaLaunchKernel", "{} blocks are too many",
                     launch.work_groups);
    }
    const void* const function =
        has_tensor_cores() && launch.kernel == kernels::Kernel::kSum && !launch.is_f64
            ? kernels::cuda_tensor_core_sum()
            : kernels::cuda_function(launch.kernel, launch.is_f64);
    KernelLaunch copy = launch;
    std::array<void*, 4> arguments = {&copy.x, &copy.y, &copy.out, &copy.arguments};
    return device_->run([&] {
      return MATCHECK_CUDA(cudaLaunchKernel, function,
                           dim3(static_cast<unsigned>(launch.work_groups)), dim3(kernels::kThreads),
                           arguments.data(), 0, stream_);
    });
  }

  /// Shared with what we allocate, which may outlive us.
  std::shared_ptr<CudaDevice> device_;
  cudaStream_t stream_;
  bool is_capturing_ = false;
  TensorCores tensor_cores_ = TensorCores::kLacking;
  /// Kept, since freeing it would wait for all that the device is doing.
  Handle trial_memory_;
  Handle own_stream_;
  std::unique_ptr<CudaRuntime> aside_;
};

}  // namespace
}  // namespace detail

Result<Context> cuda_context(const CudaOptions& cuda, const ContextOptions& options) {
  const auto runtime = std::make_shared<detail::CudaRuntime>(
      std::make_shared<detail::CudaDevice>(cuda.device), cuda.stream);
  MATCHECK_TRY(detail::in_call("cuda_context", runtime->load_kernels()));
  MATCHECK_TRY(detail::in_call("cuda_context", runtime->try_tensor_cores()));
  if (cuda.workspace != nullptr) {
    MATCHECK_TRY(
        detail::in_call("cuda_context", runtime->check_pointer("workspace", cuda.workspace)));
  }
  return detail::make_device_context(runtime, {cuda.workspace, 0}, cuda.workspace_bytes, options);
}

}  // namespace matcheck
