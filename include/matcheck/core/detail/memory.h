#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <new>
#include <utility>

#include "matcheck/core/allocator.h"

namespace matcheck::detail {

/// A cache line, which is also the widest vector.
inline constexpr std::size_t kAlignment = 64;
/// More than any allocator can give, yet small enough to add to without overflow.
inline constexpr std::size_t kImpossibleBytes = std::numeric_limits<std::size_t>::max() / 4 + 1;

constexpr std::int64_t ceil_div(std::int64_t value, std::int64_t divisor) noexcept {
  return (value + divisor - 1) / divisor;
}
constexpr std::int64_t round_up(std::int64_t value, std::int64_t multiple) noexcept {
  return ceil_div(value, multiple) * multiple;
}

/// Aligned, reference-counted bytes. Unlike std::shared_ptr it can fail without throwing.
class SharedBlock {
 public:
  SharedBlock() noexcept = default;

  /// Stays empty if the allocator has no memory.
  SharedBlock(const Allocator& allocator, std::size_t bytes) noexcept {
    if (bytes >= kImpossibleBytes) return;
    std::size_t space = bytes + kAlignment;
    void* memory = allocator.allocate(allocator.state, sizeof(Header) + space);
    if (memory == nullptr) return;
    void* data = static_cast<std::byte*>(memory) + sizeof(Header);
    std::align(kAlignment, bytes, data, space);
    header_ = new (memory) Header{allocator, static_cast<std::byte*>(data), bytes};
  }

  SharedBlock(const SharedBlock& other) noexcept : header_(other.header_) {
    if (header_ != nullptr) header_->owners.fetch_add(1, std::memory_order_relaxed);
  }
  SharedBlock(SharedBlock&& other) noexcept : header_(std::exchange(other.header_, nullptr)) {}
  SharedBlock& operator=(SharedBlock other) noexcept {
    std::swap(header_, other.header_);
    return *this;
  }
  ~SharedBlock() {
    if (header_ == nullptr || header_->owners.fetch_sub(1, std::memory_order_acq_rel) != 1) return;
    const Allocator allocator = header_->allocator;
    allocator.deallocate(allocator.state, header_);
  }

  explicit operator bool() const noexcept { return header_ != nullptr; }
  [[nodiscard]] std::byte* data() const noexcept { return *this ? header_->data : nullptr; }
  [[nodiscard]] std::size_t size_bytes() const noexcept { return *this ? header_->bytes : 0; }

  /// The object that was constructed at the start of the block.
  template <class T>
  [[nodiscard]] const T& front() const noexcept {
    return *std::launder(reinterpret_cast<const T*>(data()));
  }

 private:
  struct Header {
    Allocator allocator;
    std::byte* data;
    std::size_t bytes;
    std::atomic<std::int64_t> owners = 1;
  };
  Header* header_ = nullptr;
};

/// Hands out aligned arrays from one block. Without a block it only measures, so the same code
/// both sizes an allocation and divides it.
class Arena {
 public:
  Arena() noexcept = default;
  /// Past `capacity`, a multiple of kAlignment, it only measures.
  explicit Arena(std::byte* block, std::size_t capacity = kImpossibleBytes) noexcept
      : block_(block), next_(block), left_(block == nullptr ? 0 : capacity) {}

  template <class T>
  T* take(std::int64_t rows, std::int64_t columns = 1) noexcept {
    std::size_t bytes = 0;
    const bool overflows = __builtin_mul_overflow(
        static_cast<std::size_t>(rows), static_cast<std::size_t>(columns) * sizeof(T), &bytes);
    if (overflows || bytes > left_) [[unlikely]] {
      left_ = 0;
      lacking_ = overflows || (bytes | lacking_) >= kImpossibleBytes ? kImpossibleBytes
                                                                     : lacking_ + aligned(bytes);
      return nullptr;
    }
    left_ -= aligned(bytes);
    return reinterpret_cast<T*>(std::exchange(next_, next_ + aligned(bytes)));
  }

  [[nodiscard]] std::size_t used_bytes() const noexcept {
    return static_cast<std::size_t>(next_ - block_) + lacking_;
  }

 private:
  static std::size_t aligned(std::size_t bytes) noexcept {
    return (bytes + kAlignment - 1) & ~(kAlignment - 1);
  }

  std::byte* block_ = nullptr;
  std::byte* next_ = nullptr;
  std::size_t left_ = 0;
  std::size_t lacking_ = 0;
};

}  // namespace matcheck::detail
