#pragma once

// Views of DLPack tensors, from version 0.6 on. They borrow the memory and never call a deleter.

#include <dlpack/dlpack.h>

#include <cstdint>
#include <cstring>
#include <optional>
#include <span>
#include <string>

#include "matcheck/adapters/detail/dlpack_codes.h"
#include "matcheck/core/status.h"
#include "matcheck/core/tensor_view.h"

namespace matcheck {

struct DlpackOptions {
  /// What `kDLExtDev` means. DLPack leaves it open; torch_npu uses it for DeviceKind::kAscend.
  std::optional<DeviceKind> extension_device = std::nullopt;
};

namespace detail {

inline Status dlpack_failure(StatusCode code, const std::string& message) {
  return {code, "from_dlpack: " + message};
}

}  // namespace detail

/// Null strides mean row-major. A check that receives the view of a failed Result returns an error.
inline Result<TensorView> from_dlpack(const DLTensor& tensor, const DlpackOptions& options = {}) {
  if (tensor.ndim < 0 || tensor.ndim > kMaxRank || (tensor.ndim > 0 && tensor.shape == nullptr)) {
    return detail::dlpack_failure(
        StatusCode::kInvalidArgument,
        "ndim is " + std::to_string(tensor.ndim) + "; expected 0 to 8, and a shape of that length");
  }
  const std::optional<DType> dtype =
      detail::dtype_of_dlpack(tensor.dtype.code, tensor.dtype.bits, tensor.dtype.lanes);
  if (!dtype) {
    return detail::dlpack_failure(StatusCode::kUnsupported,
                                  "the dtype has code " + std::to_string(tensor.dtype.code) + ", " +
                                      std::to_string(tensor.dtype.bits) + " bits and " +
                                      std::to_string(tensor.dtype.lanes) +
                                      " lanes; expected one lane of a type that DType has");
  }
  std::int32_t type = 0;  // A newer producer's value may lie outside this header's enumeration.
  std::memcpy(&type, &tensor.device.device_type, sizeof(type));
  const std::optional<DeviceKind> kind = detail::device_of_dlpack(type, options.extension_device);
  if (!kind) {
    return detail::dlpack_failure(StatusCode::kUnsupported,
                                  "the device type is " + std::to_string(type) +
                                      "; expected CPU, CUDA, OpenCL, Ascend, or kDLExtDev with "
                                      "DlpackOptions::extension_device set");
  }
  const auto rank = static_cast<std::size_t>(tensor.ndim);
  TensorView result = view(tensor.data, *dtype, std::span(tensor.shape, rank),
                           std::span(tensor.strides, tensor.strides == nullptr ? 0 : rank),
                           {*kind, *kind == DeviceKind::kCpu ? 0 : tensor.device.device_id});
  result.offset_bytes = static_cast<std::int64_t>(tensor.byte_offset);
  return result;
}

inline Result<TensorView> from_dlpack(const DLManagedTensor& managed,
                                      const DlpackOptions& options = {}) {
  return from_dlpack(managed.dl_tensor, options);
}

#ifdef DLPACK_MAJOR_VERSION
inline Result<TensorView> from_dlpack(const DLManagedTensorVersioned& managed,
                                      const DlpackOptions& options = {}) {
  // Another major version may lay out the rest differently.
  if (managed.version.major == DLPACK_MAJOR_VERSION) return from_dlpack(managed.dl_tensor, options);
  return detail::dlpack_failure(StatusCode::kUnsupported,
                                "the major version is " + std::to_string(managed.version.major) +
                                    "; expected " + std::to_string(DLPACK_MAJOR_VERSION));
}
#endif

}  // namespace matcheck
