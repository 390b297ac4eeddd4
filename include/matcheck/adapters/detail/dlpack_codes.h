#pragma once

// DLPack's codes, spelled as numbers: older headers lack the later names.

#include <optional>

#include "matcheck/core/device.h"
#include "matcheck/core/dtype.h"

namespace matcheck::detail {

constexpr std::optional<DType> dtype_of_dlpack(int type_code, int bits, int lanes) noexcept {
  struct Entry {
    int code;
    DType dtype;
  };
  constexpr Entry kEntries[] = {
      {0, DType::kI8},         {0, DType::kI16},         {0, DType::kI32},
      {0, DType::kI64},        {1, DType::kU8},          {2, DType::kF16},
      {2, DType::kF32},        {2, DType::kF64},         {4, DType::kBF16},
      {5, DType::kComplex64},  {5, DType::kComplex128},  {6, DType::kBool},
      {10, DType::kF8E4M3FN},  {11, DType::kF8E4M3FNUZ}, {12, DType::kF8E5M2},
      {13, DType::kF8E5M2FNUZ}};
  for (const auto [code, dtype] : kEntries) {
    if (type_code == code && bits == 8 * size_bytes(dtype) && lanes == 1) return dtype;
  }
  return std::nullopt;
}

constexpr std::optional<DeviceKind> device_of_dlpack(
    int type, std::optional<DeviceKind> extension_device = std::nullopt) noexcept {
  switch (type) {
    case 1:
    case 3:   // Host memory pinned by CUDA,
    case 11:  // or by ROCm.
      return DeviceKind::kCpu;
    case 2:
    case 13:  // Managed memory.
      return DeviceKind::kCuda;
    case 4:
      return DeviceKind::kOpenCl;
    case 12:
      return extension_device;
    case 21:
      return DeviceKind::kAscend;
    default:
      return std::nullopt;
  }
}

}  // namespace matcheck::detail
