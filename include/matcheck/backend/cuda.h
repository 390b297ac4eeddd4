#pragma once

// Checks on CUDA memory. Link matcheck::cuda. Views take device or managed pointers:
//
//     matcheck::view(pointer, {m, k}, {}, {matcheck::DeviceKind::kCuda, device})

#include <cstddef>

#include "matcheck/core/context.h"
#include "matcheck/core/status.h"

/// The type behind cudaStream_t, so that this header needs no toolkit.
struct CUstream_st;  // NOLINT(readability-identifier-naming)

namespace matcheck {

struct CudaOptions {
  int device = 0;
  /// It must outlive the context. Null is the legacy default stream.
  CUstream_st* stream = nullptr;
  /// Device memory to work in. If null, the context allocates.
  void* workspace = nullptr;
  std::size_t workspace_bytes = 0;
};

/// A context for one device and stream. No call leaves the thread's current device changed.
///
/// `enqueue_verify`, `enqueue_compare`, `asum_into` and a Monitor's queued calls can be captured in
/// a graph. Launch it on this stream, and keep the Pending or the Monitor for as long as the graph.
Result<Context> cuda_context(const CudaOptions& cuda = {}, const ContextOptions& options = {});

}  // namespace matcheck
