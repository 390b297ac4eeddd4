#pragma once

// Checks on Ascend NPU memory. Link matcheck::ascend; CANN is loaded at run time.
//
// Written against the CANN API, tested against a stand-in, not yet run on hardware.

#include <cstddef>
#include <string_view>

#include "matcheck/core/context.h"
#include "matcheck/core/mutable_view.h"
#include "matcheck/core/status.h"

struct aclTensor;  // NOLINT(readability-identifier-naming)

namespace matcheck {

struct AscendOptions {
  /// An aclrtStream, which must outlive the context. Null is the default stream.
  void* stream = nullptr;
  /// Device memory to work in. If null, the context allocates.
  void* workspace = nullptr;
  std::size_t workspace_bytes = 0;
  /// The folder of CANN's libraries. If empty: `$ASCEND_HOME_PATH/lib64` where that variable is
  /// set, and otherwise the dynamic loader's search path.
  std::string_view library_directory = {};
};

/// A context for the calling thread's current device. Call `aclInit`, `aclnnInit` and
/// `aclrtSetDevice` first, and destroy the context before you undo them. It tries the matrix unit
/// on a known answer and waits for the stream, so make it before you capture a graph.
///
/// Views of raw pointers have the device `{DeviceKind::kAscend, index}`.
Result<Context> ascend_context(const AscendOptions& ascend = {},
                               const ContextOptions& options = {});

/// Views an aclTensor on the context's device. FRACTAL_NZ storage is known by its format or its
/// storage shape. `storage` replaces the tensor's own address, which CANN before 8.5 may not tell.
Result<MutableView> ascend_view(const aclTensor* tensor, const Context& context,
                                void* storage = nullptr);

/// Declares that a contiguous view, or its transpose in the last two axes, is stored as FRACTAL_NZ.
/// `strip_columns` is the last storage extent, C0. By default it is 32 bytes' worth; torch_npu uses
/// 16 for f32. Weights that `aclnnTransMatmulWeight` converted may need this: their aclTensor can
/// look unchanged.
[[nodiscard]] inline TensorView fractal_nz(TensorView tensor, int strip_columns = 0) noexcept {
  const int item_bytes = size_bytes(tensor.dtype);
  tensor.nz_strip_columns = strip_columns != 0 || item_bytes == 0 ? strip_columns : 32 / item_bytes;
  return tensor;
}

}  // namespace matcheck
