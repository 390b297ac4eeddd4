#pragma once

// Finds the functions that the hooks stand in for, and the checker.

#include <cerrno>

#include "preload/interface.h"

#define MATCHECK_HOOK extern "C" [[gnu::visibility("default")]]

namespace matcheck::preload {

/// A hooked function. It must have static storage.
class Symbol {
 public:
  struct Target {
    void* function;
    /// The caller lies in the same library.
    bool is_internal;
  };

  constexpr explicit Symbol(const char* name) noexcept : name_(name) {}

  /// What the code at `caller` would have called. If there is nothing, the process ends as it would
  /// have in the loader.
  [[nodiscard]] Target target_for(const void* caller) const noexcept;

  /// Notes what the program was started with, which comes before all that it loads later.
  void bind_at_start() noexcept;

 private:
  [[nodiscard]] void* find(const void* caller) const noexcept;

  const char* name_;
  void* at_start_ = nullptr;
};

#define MATCHECK_SYMBOL(name)                                      \
  constinit static matcheck::preload::Symbol symbol_##name(#name); \
  [[gnu::constructor]] static void bind_##name() { symbol_##name.bind_at_start(); }

/// Loads it if need be; null if that fails.
const Checker* checker() noexcept;
/// Null until something has needed it.
const Checker* loaded_checker() noexcept;

class KeptErrno {
 public:
  KeptErrno() noexcept = default;
  KeptErrno(const KeptErrno&) = delete;
  KeptErrno& operator=(const KeptErrno&) = delete;
  ~KeptErrno() { errno = value_; }

 private:
  int value_ = errno;
};

}  // namespace matcheck::preload
