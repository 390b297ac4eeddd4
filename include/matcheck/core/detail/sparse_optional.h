#pragma once

#include <optional>

namespace matcheck::detail {

/// For a large value that is seldom there. Unlike its base, it neither clears nor copies the room
/// for it when it is empty.
template <class T>
struct SparseOptional : std::optional<T> {
  using std::optional<T>::optional;
  SparseOptional() noexcept {}  // NOLINT(modernize-use-equals-default): that would clear it.
  SparseOptional(const SparseOptional& other) noexcept : SparseOptional() {
    if (other) copy_value(other);
  }
  SparseOptional& operator=(const SparseOptional&) noexcept = default;

 private:
  /// Inlined into a user's code, this makes GCC warn of a value that is never read.
  [[gnu::noinline]] void copy_value(const SparseOptional& other) noexcept { this->emplace(*other); }
};

}  // namespace matcheck::detail
