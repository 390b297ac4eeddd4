#pragma once

/// Counts the calls for FAULT_CALL from 0 again.
extern "C" void faulty_kernels_restart();
