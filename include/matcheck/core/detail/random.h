#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace matcheck::detail {

/// The SplitMix64 generator's output number `index`, so that any one of them stands alone.
constexpr std::uint64_t random_bits(std::uint64_t seed, std::uint64_t index) noexcept {
  std::uint64_t bits = seed + (index + 1) * 0x9e37'79b9'7f4a'7c15;
  bits = (bits ^ (bits >> 30U)) * 0xbf58'476d'1ce4'e5b9;
  bits = (bits ^ (bits >> 27U)) * 0x94d0'49bb'1331'11eb;
  return bits ^ (bits >> 31U);
}

/// Keeps a nearly even sample of a sequence of unknown length, the same on every run. It skips
/// ahead, so an item that it does not want costs one comparison and need not be made.
template <class T>
class Reservoir {
 public:
  explicit Reservoir(std::span<T> storage) noexcept : storage_(storage) {}
  Reservoir(const Reservoir&) = delete;
  Reservoir& operator=(const Reservoir&) = delete;

  void offer(const T& item) noexcept {
    if (wants_next()) keep(item);
  }

  /// Counts an item. If this is true, `keep` must get it.
  [[nodiscard]] bool wants_next() noexcept { return seen_++ == next_; }

  void keep(const T& item) noexcept {
    const std::size_t capacity = storage_.size();
    storage_[size_ < capacity ? size_++ : random_bits(0, seen_) % capacity] = item;
    next_ = seen_;
    if (size_ < capacity) return;
    // Item n belongs in the sample with a chance of capacity / n. The gaps have that mean.
    const std::uint64_t gap = random_bits(2, seen_) % (2 * (seen_ - capacity) + 1);
    next_ += (gap + random_bits(1, seen_) % capacity) / capacity;
  }

  [[nodiscard]] std::span<T> items() const noexcept { return storage_.first(size_); }

 private:
  std::span<T> storage_;
  std::size_t size_ = 0;
  std::uint64_t seen_ = 0;
  std::uint64_t next_ = 0;
};

}  // namespace matcheck::detail
