// What llama.cpp calls in ggml. Its own functions take structs that change with each version;
// these take pointers.

#include "preload/hooks/loader.h"

namespace matcheck::preload {
namespace {

/// gguf_init_params
struct GgufOptions {
  bool no_alloc;
  void* context;
};

constexpr int kWeightsUsage = 1;

template <class Function>
Function* real(const Symbol& symbol, const void* caller, Function*) noexcept {
  return reinterpret_cast<Function*>(symbol.target_for(caller).function);
}
#define MATCHECK_REAL(name) real(symbol_##name, __builtin_return_address(0), name)

}  // namespace

MATCHECK_SYMBOL(gguf_init_from_file)
MATCHECK_HOOK void* gguf_init_from_file(const char* path, GgufOptions options) {
  void* const header = MATCHECK_REAL(gguf_init_from_file)(path, options);
  const KeptErrno kept;
  if (header != nullptr && checker() != nullptr) checker()->opened_gguf(header, path);
  return header;
}

MATCHECK_SYMBOL(gguf_free)
MATCHECK_HOOK void gguf_free(void* header) {
  if (loaded_checker() != nullptr) loaded_checker()->freed_gguf(header);
  MATCHECK_REAL(gguf_free)(header);
}

MATCHECK_SYMBOL(ggml_backend_buffer_set_usage)
MATCHECK_HOOK void ggml_backend_buffer_set_usage(void* buffer, int usage) {
  MATCHECK_REAL(ggml_backend_buffer_set_usage)(buffer, usage);
  if (usage == kWeightsUsage && checker() != nullptr) checker()->marked_weights(buffer);
}

MATCHECK_SYMBOL(ggml_backend_buffer_free)
MATCHECK_HOOK void ggml_backend_buffer_free(void* buffer) {
  if (loaded_checker() != nullptr) loaded_checker()->freed_buffer(buffer);
  MATCHECK_REAL(ggml_backend_buffer_free)(buffer);
}

// llama.cpp calls this for each new graph, with or without a callback.
MATCHECK_SYMBOL(ggml_backend_sched_set_eval_callback)
MATCHECK_HOOK void ggml_backend_sched_set_eval_callback(void* scheduler,
                                                        decltype(Callback::function) function,
                                                        void* data) {
  auto* const set = MATCHECK_REAL(ggml_backend_sched_set_eval_callback);
  Callback callback = {function, data};
  if (checker() != nullptr)
    callback = checker()->watch(scheduler, callback, reinterpret_cast<const void*>(set));
  set(scheduler, callback.function, callback.data);
}

MATCHECK_SYMBOL(ggml_backend_sched_graph_compute_async)
MATCHECK_HOOK int ggml_backend_sched_graph_compute_async(void* scheduler, void* graph) {
  const Checker* const checks = loaded_checker();
  void* const watch = checks != nullptr ? checks->before_graph(scheduler) : nullptr;
  const int status = MATCHECK_REAL(ggml_backend_sched_graph_compute_async)(scheduler, graph);
  if (watch != nullptr) checks->after_graph(watch);
  return status;
}

MATCHECK_SYMBOL(ggml_backend_sched_free)
MATCHECK_HOOK void ggml_backend_sched_free(void* scheduler) {
  if (loaded_checker() != nullptr) loaded_checker()->freed_scheduler(scheduler);
  MATCHECK_REAL(ggml_backend_sched_free)(scheduler);
}

}  // namespace matcheck::preload
