#pragma once

// The two phases that every operator has.

#include <cstdint>
#include <functional>
#include <vector>

#include "elements.h"

namespace stand_in {

struct Executor;
using Tensors = std::vector<const Tensor*>;
using Computation = std::function<void()>;

inline const Tensor& known(const Tensor* tensor) { return descriptors().tensors.get(tensor); }

/// The first phase. `prepare()` checks the operator's own rules.
int plan(const char* function, const Tensors& inputs, const Tensors& outputs,
         std::uint64_t* workspace_bytes, Executor** executor,
         const std::function<Computation()>& prepare);
int run(const char* function, void* workspace, std::uint64_t bytes, Executor* executor,
        void* stream);

#define MATCHECK_SECOND_PHASE(name)                                                  \
  int name(void* workspace, std::uint64_t bytes, Executor* executor, void* stream) { \
    return run(#name, workspace, bytes, executor, stream);                           \
  }

}  // namespace stand_in
