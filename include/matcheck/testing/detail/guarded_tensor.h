#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "matcheck/args/detail/view_rules.h"
#include "matcheck/core/detail/memory.h"
#include "matcheck/testing/detail/elements.h"
#include "matcheck/testing/sweep.h"

namespace matcheck::detail {

constexpr bool is_contiguous(SweepLayout layout) noexcept {
  return layout == SweepLayout::kRowMajor || layout == SweepLayout::kColumnMajor;
}

constexpr bool is_column_major(SweepLayout layout) noexcept {
  return layout == SweepLayout::kColumnMajor || layout == SweepLayout::kPaddedColumnMajor;
}

/// A tensor with a known byte around and between its elements.
class GuardedTensor {
 public:
  /// `order` lists the axes as they are stored, the outermost first.
  GuardedTensor(DType dtype, const Shape& shape, const Shape& order, SweepLayout layout,
                std::byte guard)
      : guard_(guard) {
    // Odd, so that no row but the first could be aligned.
    const std::int64_t padding = is_contiguous(layout) ? 0 : 3;
    const int last = shape.rank() - 1;
    Shape strides = shape;
    std::int64_t stride = layout == SweepLayout::kStrided ? 2 : 1;
    std::int64_t line = 0;
    for (int place = last; place >= 0; --place) {
      const auto axis = static_cast<int>(order[place]);
      strides[axis] = layout == SweepLayout::kReversed && place >= last - 1 ? -stride : stride;
      stride = std::max<std::int64_t>(shape[axis], place == last ? 1 : 0) * stride + padding;
      if (place == last) line = stride;
    }
    view_ = {nullptr, dtype, shape, strides};

    const std::int64_t item_bytes = size_bytes(dtype);
    const ByteRange range = is_empty(shape) ? ByteRange{0, 0} : *byte_range(view_);
    const std::int64_t guard_bytes =
        round_up((kGuardLines * line + kGuardElements) * item_bytes, std::int64_t{kAlignment});
    auto space =
        static_cast<std::size_t>(2 * guard_bytes + range.end - range.begin) + 2 * kAlignment;
    bytes_.assign(space, guard);
    void* start = bytes_.data();
    std::align(kAlignment, 1, start, space);
    view_.data =
        static_cast<std::byte*>(start) + guard_bytes - range.begin + (padding > 0 ? item_bytes : 0);
  }
  GuardedTensor(const GuardedTensor&) = delete;
  GuardedTensor& operator=(const GuardedTensor&) = delete;

  [[nodiscard]] const MutableView& view() const noexcept { return view_; }
  [[nodiscard]] const std::vector<std::byte>& bytes() const noexcept { return bytes_; }

  void fill_elements(std::byte value) {
    for_each_address(view_, [&](const Shape&, std::byte* address) {
      std::fill_n(address, size_bytes(view_.dtype), value);
    });
  }

  /// For each element, whether all its bytes are `value`.
  [[nodiscard]] std::vector<bool> find_elements(std::byte value) const {
    std::vector<bool> found;
    for_each_address(view_, [&](const Shape&, const std::byte* address) {
      found.push_back(count(address, size_bytes(view_.dtype), value) == size_bytes(view_.dtype));
    });
    return found;
  }

  [[nodiscard]] bool has_intact_guard() const {
    std::int64_t changed = std::ssize(bytes_) - count(bytes_.data(), std::ssize(bytes_), guard_);
    for_each_address(view_, [&](const Shape&, const std::byte* address) {
      changed -= size_bytes(view_.dtype) - count(address, size_bytes(view_.dtype), guard_);
    });
    return changed == 0;
  }

 private:
  /// Room for a kernel that finishes a tile: 16 long rows, or a whole 128 x 128 tile of short ones.
  static constexpr std::int64_t kGuardLines = 16;
  static constexpr std::int64_t kGuardElements = 16384;

  static std::int64_t count(const std::byte* first, std::int64_t length, std::byte value) noexcept {
    return std::count(first, first + length, value);
  }

  std::byte guard_;
  std::vector<std::byte> bytes_;
  MutableView view_;
};

}  // namespace matcheck::detail
