#pragma once

// Queues of work that runs only when something waits for it. All of this needs the lock.

#include <functional>

#include "cuda/stand_in/calls.h"

namespace cuda_stand_in {

/// Queues `work`, or adds it to the graph that the stream is capturing. The stream must be on the
/// current device. The next wait for the stream returns an error that `work` gives.
cudaError_t enqueue(cudaStream_t handle, Body work);
bool is_capturing(cudaStream_t handle);
void finish_device(int device);

/// For what the manual calls potentially unsafe during a capture. If the modes of this thread and
/// of a capture forbid that, the capture is invalidated.
cudaError_t check_unsafe_call();

}  // namespace cuda_stand_in
