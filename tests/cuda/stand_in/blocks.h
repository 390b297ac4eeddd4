#pragma once

// Runs a kernel one block at a time, with a fiber for each thread.

#include <vector_types.h>

#include <functional>
#include <span>
#include <string>

namespace cuda_stand_in {

inline constexpr unsigned kMostThreads = 1024;
inline constexpr unsigned kWarpThreads = 32;

/// Where the running thread is.
struct Position {
  uint3 thread;
  uint3 block;
  dim3 threads;
  dim3 blocks;
};
extern Position position;

/// As a default argument, the line of the call.
struct Place {
  Place(const char* in = __builtin_FILE(), int at = __builtin_LINE()) : file(in), line(at) {}

  const char* file;
  int line;
};

/// Returns the rule that the kernel broke, or nothing.
std::string run_grid(unsigned blocks, unsigned threads, const std::function<void()>& thread);

/// Returns when all threads of the block have come to this place in the source.
void meet_block(Place place);

using WarpOperation = void (*)(std::span<void* const, kWarpThreads> operands);
/// The same for a whole warp, and `operation` has then run once on what its lanes brought.
void meet_warp(Place place, WarpOperation operation, void* operands);

}  // namespace cuda_stand_in
