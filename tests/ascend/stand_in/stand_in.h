#pragma once

// A stand-in for CANN's libraries, stricter than a real device wherever the manuals leave room. It
// shows that we follow the API as we understand it, and nothing about hardware.
//
// This header is its control panel. MATCHECK_STAND_IN_CHIP and MATCHECK_STAND_IN_SATURATES set the
// first two fields from the environment. A process that broke a rule or leaked exits with status 3.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace stand_in {

/// What aclnnMm does for an f32 output of 16-bit factors, which varies with the release.
enum class WideOutput : std::uint8_t { kExact, kRoundedFirst, kRefused };

struct Panel {
  std::string chip = "Ascend910B2";
  /// The mode of streams and graphs made from now on. The 310P and the first 910 always saturate.
  bool saturates = false;
  bool has_graphs = true;
  WideOutput wide_output_of_bf16 = WideOutput::kExact;
  WideOutput wide_output_of_f16 = WideOutput::kExact;
  /// Added to the first element of each matrix product.
  float matrix_unit_error = 0;

  /// The call with this number fails. A synchronisation that fails leaves the work queued.
  std::int64_t failing_call = -1;
  std::int64_t calls = 0;
  std::string failed_function = {};
  /// If set, it gets the name of each call.
  std::vector<std::string_view>* trace = nullptr;

  /// Calls that made the host wait for the stream.
  std::int64_t waits = 0;
  /// Those that were queued, or added to a graph.
  std::int64_t operators = 0;
  std::int64_t matrix_products = 0;
  /// What operators read and wrote, with their own copies of strided inputs.
  std::int64_t bytes_moved = 0;
  /// On a card, each one allocates 64 MiB on the host and uploads from there.
  std::int64_t memsets = 0;
  /// Blocks of memory, streams, events, graphs, descriptors and executors that exist.
  std::int64_t live_objects = 0;
  std::vector<std::string> violations = {};
};

Panel& panel();

}  // namespace stand_in
