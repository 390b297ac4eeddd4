#pragma once

// The functions of a Checker; interface.h describes them.

#include "preload/interface.h"

namespace matcheck::preload {

bool before_blas(const BlasCall& call, bool is_from_blas) noexcept;
void after_blas() noexcept;
/// While it is set, this thread's BLAS calls are parts of something that is checked already.
inline thread_local bool is_in_graph = false;

void opened_gguf(const void* header, const char* path) noexcept;
void freed_gguf(const void* header) noexcept;
void marked_weights(const void* buffer) noexcept;
void freed_buffer(const void* buffer) noexcept;
Callback watch(void* scheduler, Callback program, const void* ggml) noexcept;
void* before_graph(void* scheduler) noexcept;
void after_graph(void* watch) noexcept;
void freed_scheduler(void* scheduler) noexcept;

}  // namespace matcheck::preload
