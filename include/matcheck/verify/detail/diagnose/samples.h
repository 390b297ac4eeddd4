#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "matcheck/core/detail/random.h"

namespace matcheck::detail {

/// A nearly even sample of a long sequence, the same on every run. Unlike a Reservoir it skips
/// ahead, so an item that it does not want costs one comparison and need not be made.
template <class T, std::size_t kCapacity>
class Samples {
 public:
  /// Counts an item. If this is true, `keep` must get it.
  [[nodiscard]] bool wants_next() noexcept { return seen_++ == next_; }

  /// How many of the next items it does not want. `skip` counts up to that many at once.
  [[nodiscard]] std::int64_t unwanted() const noexcept {
    return static_cast<std::int64_t>(next_ - seen_);
  }
  void skip(std::int64_t count) noexcept { seen_ += static_cast<std::uint64_t>(count); }

  void keep(const T& item) noexcept {
    const std::uint64_t bits = random_bits(0, seen_);
    items_[size_ < kCapacity ? size_++ : bits % kCapacity] = item;
    // Item n belongs in the sample with a chance of kCapacity / n.
    next_ = size_ < kCapacity ? seen_ : seen_ + (bits >> 32U) % (2 * seen_ / kCapacity - 1);
  }

  [[nodiscard]] std::span<const T> items() const noexcept { return {items_.data(), size_}; }

 private:
  std::array<T, kCapacity> items_ = {};
  std::size_t size_ = 0;
  std::uint64_t seen_ = 0;
  std::uint64_t next_ = 0;
};

}  // namespace matcheck::detail
