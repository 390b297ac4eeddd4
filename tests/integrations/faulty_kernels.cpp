// Stands in front of kernels of ggml's CPU backend, linked or preloaded. FAULT names the one whose
// result is made wrong, and FAULT_CALL which call's: by default every one's.

#include "faulty_kernels.h"

#include <dlfcn.h>
#include <ggml.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <string_view>

namespace {

/// The backend is a module, which RTLD_NEXT does not reach.
template <class Function>
Function* correct_kernel(Function*, const char* name, const void* caller) {
  Dl_info module = {};
  dladdr(caller, &module);
  return reinterpret_cast<Function*>(
      dlsym(dlopen(module.dli_fname, RTLD_LAZY | RTLD_NOLOAD), name));
}
#define CORRECT_KERNEL(name) correct_kernel(name, #name, __builtin_return_address(0))

std::atomic<long> kernel_calls = 0;

bool strikes(std::string_view kernel) {
  const char* const fault = std::getenv("FAULT");
  if (fault == nullptr || kernel != fault) return false;
  const char* const call = std::getenv("FAULT_CALL");
  return call == nullptr || kernel_calls++ == std::atol(call);
}

}  // namespace

extern "C" {

void faulty_kernels_restart() { kernel_calls = 0; }

#define REPACKED_KERNEL(name, kernel)                                                        \
  void name(int k, float* c, std::size_t step, const void* b, const void* a, int m, int n) { \
    static auto* const correct = CORRECT_KERNEL(name);                                       \
    correct(k, c, step, b, a, m, n);                                                         \
    if (strikes(kernel)) c[n / 2] += 1;                                                      \
  }
REPACKED_KERNEL(ggml_gemv_q4_0_8x8_q8_0, "gemv")
REPACKED_KERNEL(ggml_gemm_q4_0_8x8_q8_0, "gemm")

/// On processors with AMX, this has the work of those two. It must run on one thread.
#define AMX_KERNEL "_Z24ggml_backend_amx_mul_matPK19ggml_compute_paramsP11ggml_tensor"
void amx_kernel(const void* threads, ggml_tensor* node) __asm__(AMX_KERNEL);
void amx_kernel(const void* threads, ggml_tensor* node) {
  static auto* const correct = correct_kernel(amx_kernel, AMX_KERNEL, __builtin_return_address(0));
  correct(threads, node);
  if (strikes(node->ne[1] == 1 ? "gemv" : "gemm"))
    static_cast<float*>(node->data)[node->ne[0] / 2] += 1;
}

/// Every head of every query is off. It must run on one thread.
void ggml_compute_forward_flash_attn_ext(const void* threads, ggml_tensor* node) {
  static auto* const correct = CORRECT_KERNEL(ggml_compute_forward_flash_attn_ext);
  correct(threads, node);
  if (!strikes("attention")) return;
  for (std::int64_t row = 0; row < node->ne[1] * node->ne[2]; ++row)
    static_cast<float*>(node->data)[row * node->ne[0] + 5] += 1;
}
}
