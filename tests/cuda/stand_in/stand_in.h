#pragma once

// A stand-in for the CUDA runtime with two devices, which runs kernels on the host. It is stricter
// than a GPU wherever the manuals leave room. It shows that we follow the API as we understand it,
// and nothing about hardware.
//
// This header is its control panel. MATCHECK_STAND_IN_WRONG_MMA sets the first field from the
// environment. A process that broke a rule or leaked exits with status 3.

#include <cuda_runtime_api.h>

#include <array>
#include <cstdint>
#include <string>
#include <vector>

namespace cuda_stand_in {

inline constexpr int kDevices = 2;

struct Panel {
  /// The matrix unit then leaves out the last of its eight terms.
  bool has_wrong_mma = false;
  /// The major compute capability that the devices report.
  int generation = 9;

  /// The call with this number fails. A wait that fails leaves the work queued; a call that frees
  /// or restores something does so all the same.
  std::int64_t failing_call = -1;
  cudaError_t failure = cudaErrorUnknown;
  std::int64_t calls = 0;
  std::string failed_function = {};

  /// Calls that may make the host wait: synchronising, freeing, copying pageable memory, and the
  /// first use of a kernel.
  std::int64_t waits = 0;
  /// Kernels and copies that have run, those of graphs included.
  std::int64_t launches = 0;
  std::int64_t blocks = 0;
  std::int64_t copies = 0;
  /// Instructions of the matrix unit, each of a whole warp.
  std::int64_t mmas = 0;
  /// Blocks of memory, streams, events, graphs and references to primary contexts that exist.
  std::int64_t live_objects = 0;
  /// Set when a device's primary context is first needed. A test may clear it.
  std::array<bool, kDevices> has_context = {};
  std::vector<std::string> violations = {};
};

Panel& panel();

/// Nothing runs until the host waits for it, or until this is called, which is not a wait.
void let_devices_catch_up();

}  // namespace cuda_stand_in
