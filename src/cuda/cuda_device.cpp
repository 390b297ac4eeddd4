#include "cuda/cuda_device.h"

namespace matcheck::detail {
namespace {

template <class Function>
Status find_in_driver(const char* name, Function& function) {
  void* address = nullptr;
#if CUDART_VERSION >= 13000
  // The functions that we ask for have not changed since this release.
  constexpr unsigned kRelease = 12000;
  MATCHECK_TRY(
      MATCHECK_CUDA(cudaGetDriverEntryPointByVersion, name, &address, kRelease, cudaEnableDefault));
#else
  MATCHECK_TRY(MATCHECK_CUDA(cudaGetDriverEntryPoint, name, &address, cudaEnableDefault));
#endif
  function = reinterpret_cast<Function>(address);
  if (address != nullptr) return {};
  return failure(StatusCode::kUnsupported, name, "the driver lacks it; expected a newer driver");
}

/// The runtime has the driver's error codes under the same numbers.
Status driver_status(std::string_view function, CUresult code) {
  if (code == CUDA_SUCCESS) return {};
  return vendor_failure(function, code, cudaGetErrorString(static_cast<cudaError_t>(code)),
                        code == CUDA_ERROR_OUT_OF_MEMORY);
}

}  // namespace

CudaDevice::~CudaDevice() {
  if (context_ != nullptr) release_(handle_);
}

Result<CudaDevice::Visit> CudaDevice::enter() {
  int current = 0;
  MATCHECK_TRY(MATCHECK_CUDA(cudaGetDevice, &current));
  Visit visit = {.has_pushed = current != index_};
  if (visit.has_pushed) MATCHECK_TRY(push_context());
  const Status relaxed = MATCHECK_CUDA(cudaThreadExchangeStreamCaptureMode, &visit.mode);
  if (relaxed.ok()) return visit;
  if (visit.has_pushed) pop_context();
  return relaxed;
}

void CudaDevice::leave(Visit visit) {
  static_cast<void>(MATCHECK_CUDA(cudaThreadExchangeStreamCaptureMode, &visit.mode));
  if (visit.has_pushed) pop_context();
}

Status CudaDevice::push_context() {
  MATCHECK_TRY(retain_context());
  return driver_status("cuCtxPushCurrent", push_(context_));
}

void CudaDevice::pop_context() {
  CUcontext popped = nullptr;
  pop_(&popped);
}

Status CudaDevice::retain_context() {
  const std::lock_guard lock(mutex_);
  if (context_ != nullptr) return {};
  decltype(&cuDeviceGet) get = nullptr;
  decltype(&cuDevicePrimaryCtxRetain) retain = nullptr;
  MATCHECK_TRY(find_in_driver("cuDeviceGet", get));
  MATCHECK_TRY(find_in_driver("cuDevicePrimaryCtxRetain", retain));
  MATCHECK_TRY(find_in_driver("cuDevicePrimaryCtxRelease", release_));
  MATCHECK_TRY(find_in_driver("cuCtxPushCurrent", push_));
  MATCHECK_TRY(find_in_driver("cuCtxPopCurrent", pop_));
  MATCHECK_TRY(driver_status("cuDeviceGet", get(&handle_, index_)));
  CUcontext retained = nullptr;
  MATCHECK_TRY(driver_status("cuDevicePrimaryCtxRetain", retain(&retained, handle_)));
  context_ = retained;
  return {};
}

}  // namespace matcheck::detail
