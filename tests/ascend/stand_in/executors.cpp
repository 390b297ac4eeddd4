#include "executors.h"

#include <cstring>
#include <string_view>

namespace stand_in {

struct Executor {
  /// They must live until the second phase has returned.
  Tensors tensors;
  std::uint64_t workspace_bytes;
  Computation work;
};

namespace {

Registry<Executor>& executors() {
  static Registry<Executor> instance;
  return instance;
}

bool overlap(std::pair<const std::byte*, const std::byte*> left,
             std::pair<const std::byte*, const std::byte*> right) {
  return left.first < right.second && right.first < left.second;
}

}  // namespace

int plan(const char* function, const Tensors& inputs, const Tensors& outputs,
         std::uint64_t* workspace_bytes, Executor** executor,
         const std::function<Computation()>& prepare) {
  return enter(function, true, [&] {
    demand(is_initialized(), "aclInit and aclnnInit must come first");
    Tensors all = inputs;
    all.insert(all.end(), outputs.begin(), outputs.end());
    std::int64_t bytes = 32;
    for (const Tensor* const tensor : all) {
      const Tensor& x = known(tensor);
      demand(x.format == 2 && (x.storage.size() == 1 || x.storage == x.shape),
             "operators give wrong numbers on FRACTAL_NZ");
      demand(!x.shape.empty() && count_of(x.shape) > 0, "tensors must have an axis and elements");
      if (!is_contiguous(x)) bytes += count_of(x.shape) * item_bytes(x.dtype);
    }
    for (const Tensor* const input : inputs)
      demand(known(input).dtype != kDouble, "f64 would run on the general-purpose cores");
    for (const Tensor* const output : outputs) {
      demand(is_contiguous(known(output)) || std::string_view(function).starts_with("aclnnCast"),
             "only a cast may write to a strided view");
      for (const Tensor* const input : inputs) {
        demand(!overlap(span_of(known(input)), span_of(known(output))),
               "the output must not overlap an input");
      }
    }
    *workspace_bytes = static_cast<std::uint64_t>(bytes);
    *executor = executors().create({all, *workspace_bytes, prepare()});
  });
}

int run(const char* function, void* workspace, std::uint64_t bytes, Executor* executor,
        void* stream) {
  const int code = enter(function, true, [&] {
    Executor& planned = executors().get(executor);
    demand(
        bytes == planned.workspace_bytes && reinterpret_cast<std::uintptr_t>(workspace) % 32 == 0,
        "the workspace must be aligned, and of the planned size");
    const auto* const first = static_cast<const std::byte*>(workspace);
    for (const Tensor* const tensor : planned.tensors)
      demand(!overlap(span_of(known(tensor)), {first, first + bytes}),
             "the workspace must be free");
    ++panel().operators;
    enqueue(stream, [=, work = std::move(planned.work)] {
      std::memset(resolve(workspace, bytes), 0xff, bytes);
      work();
    });
  });
  // An executor is single-use, and freed after a failure too.
  executors().destroy(executor);
  return code;
}

// NOLINTNEXTLINE(readability-identifier-naming): Huawei chooses this name.
extern "C" int aclDestroyAclOpExecutor(Executor* executor) {
  return enter_to_free(__func__, false, [&] { executors().destroy(executor); });
}

}  // namespace stand_in
