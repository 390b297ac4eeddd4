#pragma once

// Device memory has its real address, but is mapped only while queued work runs: touching it from
// the host, or from a kernel on the other device, is a segmentation fault.

namespace cuda_stand_in {

/// What memory holds before it is written: NaN in every float format.
inline constexpr int kPoison = 0xff;

/// Maps the memory of this device, and of no other.
void expose_device_memory(int device);
void hide_device_memory();

}  // namespace cuda_stand_in
