#pragma once

// The part of ggml's interface that the adapter uses, so that the checker builds without ggml and
// serves the version that the program brings. Functions are pointers, and operations variables,
// which `bind_ggml` sets. The other headers here stand in for ggml's.

#include <dlfcn.h>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>

#define GGML_MAX_DIMS 4

namespace matcheck::preload::ggml {

struct ggml_context;
struct ggml_cgraph;
struct gguf_context;
struct ggml_backend;
struct ggml_backend_buffer;
using ggml_backend_t = ggml_backend*;
using ggml_backend_buffer_t = ggml_backend_buffer*;
using ggml_backend_buffer_type_t = struct ggml_backend_buffer_type*;
using ggml_backend_dev_t = struct ggml_backend_device*;
using ggml_backend_reg_t = struct ggml_backend_reg*;
using ggml_backend_sched_t = struct ggml_backend_sched*;
using ggml_fp16_t = std::uint16_t;

// NOLINTBEGIN(readability-identifier-naming, modernize-avoid-c-arrays): they are ggml's.

/// GGUF files store these numbers, so they never change.
enum ggml_type : int {
  GGML_TYPE_F32 = 0,
  GGML_TYPE_F16 = 1,
  GGML_TYPE_Q4_0 = 2,
  GGML_TYPE_Q5_0 = 6,
  GGML_TYPE_Q8_0 = 8,
  GGML_TYPE_Q8_1 = 9,
  GGML_TYPE_Q8_K = 15,
  GGML_TYPE_IQ4_NL = 20,
  GGML_TYPE_I32 = 26,
  GGML_TYPE_BF16 = 30,
};
inline constexpr int GGML_BACKEND_BUFFER_USAGE_WEIGHTS = 1;
inline constexpr int GGML_TENSOR_FLAG_PARAM = 4;
inline constexpr int GGML_OP_NONE = 0;
inline int GGML_OP_MUL_MAT = -1;
inline int GGML_OP_MUL_MAT_ID = -1;
inline int GGML_OP_FLASH_ATTN_EXT = -1;

struct ggml_tensor {
  ggml_type type;
  ggml_backend_buffer* buffer;
  std::int64_t ne[GGML_MAX_DIMS];
  std::size_t nb[GGML_MAX_DIMS];
  int op;
  std::int32_t op_params[16];
  std::int32_t flags;
  ggml_tensor* src[10];
  ggml_tensor* view_src;
  std::size_t view_offs;
  void* data;
  char name[64];
  void* extra;
  char padding[8];
};

using ggml_from_float_t = void (*)(const float*, void*, std::int64_t);

struct ggml_type_traits {
  const char* type_name;
  std::int64_t blck_size;
  std::int64_t blck_size_interleave;
  std::size_t type_size;
  bool is_quantized;
  void (*to_float)(const void*, float*, std::int64_t);
};

struct ggml_type_traits_cpu {
  ggml_from_float_t from_float;
  void (*vec_dot)(int, float*, std::size_t, const void*, std::size_t, const void*, std::size_t,
                  int);
  ggml_type vec_dot_type;
};

struct ggml_init_params {
  std::size_t mem_size;
  void* mem_buffer;
  bool no_alloc;
};

struct gguf_init_params {
  bool no_alloc;
  ggml_context** ctx;
};

// clang-format off
#define MATCHECK_GGML_FUNCTIONS(F)                                                                 \
  F(ggml_backend_alloc_ctx_tensors_from_buft, ggml_backend_buffer_t, ggml_context*,                \
    ggml_backend_buffer_type_t)                                                                    \
  F(ggml_backend_buffer_free, void, ggml_backend_buffer_t)                                         \
  F(ggml_backend_buffer_get_alloc_size, std::size_t, ggml_backend_buffer_t, const ggml_tensor*)    \
  F(ggml_backend_buffer_get_type, ggml_backend_buffer_type_t, ggml_backend_buffer_t)               \
  F(ggml_backend_buffer_get_usage, int, ggml_backend_buffer_t)                                     \
  F(ggml_backend_buffer_is_host, bool, ggml_backend_buffer_t)                                      \
  F(ggml_backend_buffer_name, const char*, ggml_backend_buffer_t)                                  \
  F(ggml_backend_dev_backend_reg, ggml_backend_reg_t, ggml_backend_dev_t)                          \
  F(ggml_backend_dev_init, ggml_backend_t, ggml_backend_dev_t, const char*)                        \
  F(ggml_backend_free, void, ggml_backend_t)                                                       \
  F(ggml_backend_get_device, ggml_backend_dev_t, ggml_backend_t)                                   \
  F(ggml_backend_graph_compute, int, ggml_backend_t, ggml_cgraph*)                                 \
  F(ggml_backend_reg_dev_get, ggml_backend_dev_t, ggml_backend_reg_t, std::size_t)                 \
  F(ggml_backend_reg_get_proc_address, void*, ggml_backend_reg_t, const char*)                     \
  F(ggml_backend_sched_get_backend, ggml_backend_t, ggml_backend_sched_t, int)                     \
  F(ggml_backend_sched_get_n_backends, int, ggml_backend_sched_t)                                  \
  F(ggml_backend_tensor_set, void, ggml_tensor*, const void*, std::size_t, std::size_t)            \
  F(ggml_dup_tensor, ggml_tensor*, ggml_context*, const ggml_tensor*)                              \
  F(ggml_fp16_to_fp32, float, ggml_fp16_t)                                                         \
  F(ggml_fp32_to_fp16, ggml_fp16_t, float)                                                         \
  F(ggml_free, void, ggml_context*)                                                                \
  F(ggml_get_data, void*, const ggml_tensor*)                                                      \
  F(ggml_get_first_tensor, ggml_tensor*, const ggml_context*)                                      \
  F(ggml_get_name, const char*, const ggml_tensor*)                                                \
  F(ggml_get_next_tensor, ggml_tensor*, const ggml_context*, ggml_tensor*)                         \
  F(ggml_get_type_traits, const ggml_type_traits*, ggml_type)                                      \
  F(ggml_graph_add_node, void, ggml_cgraph*, ggml_tensor*)                                         \
  F(ggml_graph_overhead_custom, std::size_t, std::size_t, bool)                                    \
  F(ggml_init, ggml_context*, ggml_init_params)                                                    \
  F(ggml_is_empty, bool, const ggml_tensor*)                                                       \
  F(ggml_mul_mat, ggml_tensor*, ggml_context*, ggml_tensor*, ggml_tensor*)                         \
  F(ggml_nbytes, std::size_t, const ggml_tensor*)                                                  \
  F(ggml_nelements, std::int64_t, const ggml_tensor*)                                              \
  F(ggml_new_graph_custom, ggml_cgraph*, ggml_context*, std::size_t, bool)                         \
  F(ggml_new_tensor_2d, ggml_tensor*, ggml_context*, ggml_type, std::int64_t, std::int64_t)        \
  F(ggml_op_name, const char*, int)                                                                \
  F(ggml_row_size, std::size_t, ggml_type, std::int64_t)                                           \
  F(ggml_tensor_overhead, std::size_t, void)                                                       \
  F(ggml_type_name, const char*, ggml_type)                                                        \
  F(ggml_type_size, std::size_t, ggml_type)                                                        \
  F(gguf_find_tensor, std::int64_t, const gguf_context*, const char*)                              \
  F(gguf_free, void, gguf_context*)                                                                \
  F(gguf_get_data_offset, std::size_t, const gguf_context*)                                        \
  F(gguf_get_tensor_offset, std::size_t, const gguf_context*, std::int64_t)                        \
  F(gguf_init_from_file, gguf_context*, const char*, gguf_init_params)
// clang-format on

// NOLINTNEXTLINE(bugprone-macro-parentheses): these are a type and a name.
#define MATCHECK_DECLARE(name, Result, ...) inline Result (*name)(__VA_ARGS__) = nullptr;
MATCHECK_GGML_FUNCTIONS(MATCHECK_DECLARE)

// NOLINTEND(readability-identifier-naming, modernize-avoid-c-arrays)

/// Has ggml build a product, and looks for its parts where our structs have them.
inline bool has_our_layouts() noexcept {
  ggml_context* const context = ggml_init({4 * ggml_tensor_overhead() + 4096, nullptr, false});
  ggml_tensor* const weights = ggml_new_tensor_2d(context, GGML_TYPE_Q8_0, 64, 3);
  ggml_tensor* const input = ggml_new_tensor_2d(context, GGML_TYPE_F32, 64, 5);
  const ggml_tensor& node = *ggml_mul_mat(context, weights, input);
  const ggml_type_traits& traits = *ggml_get_type_traits(GGML_TYPE_Q8_0);
  const bool agrees = weights->type == GGML_TYPE_Q8_0 && weights->nb[1] == 68 && node.ne[1] == 5 &&
                      node.src[0] == weights && node.src[1] == input &&
                      node.data == ggml_get_data(&node) && node.name == ggml_get_name(&node) &&
                      traits.blck_size == 32 && traits.type_size == 34 && traits.is_quantized &&
                      std::strcmp(ggml_op_name(node.op), "MUL_MAT") == 0;
  ggml_free(context);
  return agrees;
}

/// Returns why this ggml-base cannot be used, or nothing.
inline std::string bind_ggml(void* library) {
  if (library == nullptr) return "ggml is not in a shared library";
  const char* missing = nullptr;
  const auto bind = [&]<class Function>(Function& function, const char* name) {
    function = reinterpret_cast<Function>(dlsym(library, name));
    if (function == nullptr) missing = name;
  };
#define MATCHECK_BIND(name, ...) bind(name, #name);
  MATCHECK_GGML_FUNCTIONS(MATCHECK_BIND)
  if (missing != nullptr) return std::string("this version of ggml lacks ") + missing;
  if (!has_our_layouts()) return "this version of ggml lays its tensors out in an unknown way";
  // The operations' numbers change from version to version, and nothing tells their count.
  if (dlsym(library, "ggml_flash_attn_ext") == nullptr) return "this version of ggml is unknown";
  for (int op = 0; GGML_OP_FLASH_ATTN_EXT < 0; ++op) {
    const std::string name = ggml_op_name(op);
    if (name == "MUL_MAT") GGML_OP_MUL_MAT = op;
    if (name == "MUL_MAT_ID") GGML_OP_MUL_MAT_ID = op;
    if (name == "FLASH_ATTN_EXT") GGML_OP_FLASH_ATTN_EXT = op;
  }
  return {};
}

}  // namespace matcheck::preload::ggml

using namespace matcheck::preload::ggml;  // NOLINT(google-build-using-namespace)
