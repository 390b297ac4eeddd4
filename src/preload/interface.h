#pragma once

// What the hooks and the checker know of each other.

#include <cstdint>

namespace matcheck::preload {

inline constexpr const char* kRecordsVariable = "MATCHECK_RECORDS";
/// Files in that directory: one shows that the hooks were loaded, one why the checker was not.
inline constexpr const char* kLoadedFile = "loaded";
inline constexpr const char* kProblemFile = "problem";

/// A gemm's arguments, as the program gave them. A gemv's vectors are `b` and `c`, with their
/// increments in `ldb` and `ldc`.
struct BlasCall {
  /// s, d, c or z.
  char type;
  bool is_gemv;
  /// R or C, and N, T, C or R in either case. Anything else is invalid.
  char layout;
  char trans_a;
  char trans_b;
  std::int64_t m, n, k;
  const void* alpha;
  const void* a;
  std::int64_t lda;
  const void* b;
  std::int64_t ldb;
  const void* beta;
  const void* c;
  std::int64_t ldc;
};

struct Callback {
  bool (*function)(void* node, bool is_asking, void* data);
  void* data;
};

/// None of these throws.
struct Checker {
  /// Returns whether `after_blas` must follow. `is_from_blas`: the caller lies in the BLAS itself.
  bool (*before_blas)(const BlasCall& call, bool is_from_blas);
  void (*after_blas)();

  void (*opened_gguf)(const void* header, const char* path);
  void (*freed_gguf)(const void* header);
  void (*marked_weights)(const void* buffer);
  void (*freed_buffer)(const void* buffer);
  /// Returns the callback that the scheduler gets in place of the program's. `ggml` is any address
  /// in its library.
  Callback (*watch)(void* scheduler, Callback program, const void* ggml);
  /// Returns what `after_graph` takes, or null if the scheduler is not watched.
  void* (*before_graph)(void* scheduler);
  void (*after_graph)(void* watch);
  void (*freed_scheduler)(void* scheduler);
};

}  // namespace matcheck::preload
