#pragma once

// ggml's CPU backend, which is either linked or, with GGML_BACKEND_DL, a module that ggml loads.

#include <dlfcn.h>
#include <ggml-backend.h>
#include <ggml-cpu.h>
#include <ggml.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <memory>

namespace matcheck::detail {

// Each is null unless the program links it. Unlike weak declarations, these leave the program's
// own references strong.
[[gnu::weakref("ggml_get_type_traits_cpu")]] static const ggml_type_traits_cpu* linked_ggml_traits(
    ggml_type);
[[gnu::weakref("ggml_backend_cpu_reg")]] static ggml_backend_reg_t linked_ggml_cpu();
[[gnu::weakref("ggml_backend_reg_by_name")]] static ggml_backend_reg_t linked_ggml_registry(
    const char*);

using GgmlContext = std::unique_ptr<ggml_context, void (*)(ggml_context*)>;

inline GgmlContext new_ggml_context(std::size_t bytes) {
  return {ggml_init({bytes, nullptr, /*no_alloc=*/true}), ggml_free};
}

class GgmlCpu {
 public:
  GgmlCpu() noexcept = default;

  explicit GgmlCpu(ggml_backend_reg_t backend) noexcept : backend_(backend) {
    Dl_info place = {};
    void* const inside = backend == nullptr ? nullptr : thread_setter();
    if (inside == nullptr || dladdr(inside, &place) == 0) return;
    // The handle stays open, so that the module outlasts its traits.
    void* const module = dlopen(place.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
    if (module != nullptr) adopt(reinterpret_cast<Traits>(dlsym(module, kTraits)));
  }

  static GgmlCpu of_this_program() noexcept {
    if (linked_ggml_traits == nullptr)
      return GgmlCpu(linked_ggml_registry != nullptr ? linked_ggml_registry("CPU") : nullptr);
    GgmlCpu cpu;
    cpu.backend_ = linked_ggml_cpu != nullptr ? linked_ggml_cpu() : nullptr;
    cpu.adopt(linked_ggml_traits);
    return cpu;
  }

  [[nodiscard]] bool is_found() const noexcept { return traits_ != nullptr; }
  [[nodiscard]] const ggml_type_traits_cpu& traits(ggml_type type) const noexcept {
    return *traits_(type);
  }
  [[nodiscard]] bool accumulates_in_f16() const noexcept { return f16_step_ > 0; }
  /// How many values its f16 arithmetic takes at a time, or 0. What is left over is done in f32.
  [[nodiscard]] int f16_step() const noexcept { return f16_step_; }

  /// Computes one node again, on this thread.
  void compute(ggml_tensor& node) const {
    if (backend_ == nullptr) return;
    const std::unique_ptr<ggml_backend, void (*)(ggml_backend_t)> backend(
        ggml_backend_dev_init(ggml_backend_reg_dev_get(backend_, 0), nullptr), ggml_backend_free);
    if (!backend) return;
    reinterpret_cast<void (*)(ggml_backend_t, int)>(thread_setter())(backend.get(), 1);
    const GgmlContext context = new_ggml_context(ggml_graph_overhead_custom(1, /*grads=*/false));
    ggml_cgraph* const graph = ggml_new_graph_custom(context.get(), 1, /*grads=*/false);
    ggml_graph_add_node(graph, &node);
    ggml_backend_graph_compute(backend.get(), graph);
  }

 private:
  using Traits = const ggml_type_traits_cpu* (*)(ggml_type);
  static constexpr const char* kTraits = "ggml_get_type_traits_cpu";

  [[nodiscard]] void* thread_setter() const noexcept {
    return ggml_backend_reg_get_proc_address(backend_, "ggml_backend_set_n_threads");
  }

  /// ggml reports Arm's FP16 but not AVX512-FP16, so its kernel is asked: in f16, 2048 + 1 is 2048.
  void adopt(Traits found) noexcept {
    traits_ = found;
    if (found == nullptr) return;
    constexpr int kTerms = 1024;
    constexpr float kHead = 2048;
    std::array<ggml_fp16_t, kTerms> ones = {};
    ones.fill(ggml_fp32_to_fp16(1));
    std::array<ggml_fp16_t, kTerms> terms = ones;
    terms[0] = ggml_fp32_to_fp16(kHead);
    for (int count = 8; count <= kTerms && f16_step_ == 0; count *= 2) {
      float sum = 0;
      traits(GGML_TYPE_F16).vec_dot(count, &sum, 0, terms.data(), 0, ones.data(), 0, 1);
      if (sum != kHead + static_cast<float>(count - 1)) f16_step_ = count;
    }
  }

  ggml_backend_reg_t backend_ = nullptr;
  Traits traits_ = nullptr;
  int f16_step_ = 0;
};

}  // namespace matcheck::detail
