#pragma once

// A copy of the output that a product in place is about to overwrite.

#include <sys/mman.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <optional>

#include "matcheck/core/detail/memory.h"
#include "matcheck/core/detail/prefetch.h"
#include "preload/checker/blas_product.h"

namespace matcheck::preload {

class SavedMatrix {
 public:
  /// The copy lasts until the next, or until `release`. There is none if memory runs out.
  std::optional<BlasMatrix> save(const BlasMatrix& x) noexcept {
    const bool is_by_columns = x.row_stride == 1 && x.rows > 1;
    const BlasMatrix lines = is_by_columns ? x.transposed() : x;
    const std::int64_t size = size_bytes(x.dtype);
    const std::int64_t line_bytes = lines.columns * size;
    if (!reserve(lines.rows * line_bytes)) return std::nullopt;
    const bool is_large = lines.rows * line_bytes > kMostCachedBytes;
    const std::int64_t apart = lines.column_stride == 1 && is_large ? lines.rows / kStreams : 0;
    for (std::int64_t line = 0; line < apart; ++line) {
      copy_side_by_side(lines.at(line, 0), apart * lines.row_stride * size,
                        memory_.get() + line * line_bytes, apart * line_bytes, line_bytes);
    }
    const std::int64_t run = lines.column_stride == 1 ? lines.columns : 1;
    std::byte* next = memory_.get() + apart * kStreams * line_bytes;
    for (std::int64_t line = apart * kStreams; line < lines.rows; ++line) {
      for (std::int64_t first = 0; first < lines.columns; first += run)
        next = std::copy_n(lines.at(line, first), run * size, next);
    }
    const BlasMatrix copy = {memory_.get(), x.dtype, lines.rows, lines.columns, lines.columns, 1};
    return is_by_columns ? copy.transposed() : copy;
  }

  /// Keeps a modest amount of memory for the next copy.
  void release() noexcept {
    if (capacity_ <= kMostKeptBytes) return;
    memory_.reset();
    capacity_ = 0;
  }

 private:
  static constexpr std::int64_t kMostKeptBytes = 64 << 20;
  /// Up to the size of a second-level cache, memcpy is fastest.
  static constexpr std::int64_t kMostCachedBytes = 1 << 20;
  static constexpr std::int64_t kHugePageBytes = 2 << 20;
  /// On a Xeon, four streams take two thirds of memcpy's time. Stores past the caches gain no more.
  static constexpr int kStreams = 4;
  static constexpr std::int64_t kAheadBytes = 1024;
  static constexpr auto kStepBytes = static_cast<std::int64_t>(detail::kAlignment);

  bool reserve(std::int64_t bytes) noexcept {
    if (bytes <= capacity_) return true;
    const std::int64_t alignment = bytes > kMostCachedBytes ? kHugePageBytes : kStepBytes;
    const auto whole = static_cast<std::size_t>(detail::round_up(bytes, alignment));
    memory_.reset();
    memory_.reset(
        static_cast<std::byte*>(std::aligned_alloc(static_cast<std::size_t>(alignment), whole)));
    capacity_ = memory_ ? static_cast<std::int64_t>(whole) : 0;
    // The faults of fresh small pages take longer than the copy.
    if (memory_ && alignment == kHugePageBytes) madvise(memory_.get(), whole, MADV_HUGEPAGE);
    return memory_ != nullptr;
  }

  /// Copies kStreams runs of `bytes`.
  static void copy_side_by_side(const std::byte* source, std::int64_t source_step,
                                std::byte* target, std::int64_t target_step,
                                std::int64_t bytes) noexcept {
    std::int64_t done = 0;
    for (; done + kStepBytes <= bytes; done += kStepBytes) {
#pragma GCC unroll 4
      for (int stream = 0; stream < kStreams; ++stream) {
        const std::byte* const from = source + stream * source_step + done;
        std::byte* const to = target + stream * target_step + done;
        detail::prefetch_ahead(from, kAheadBytes);
        detail::prefetch_ahead(to, kAheadBytes);
        std::memcpy(to, from, kStepBytes);
      }
    }
    for (int stream = 0; stream < kStreams; ++stream) {
      std::copy_n(source + stream * source_step + done, bytes - done,
                  target + stream * target_step + done);
    }
  }

  std::unique_ptr<std::byte, void (*)(void*)> memory_{nullptr, std::free};
  std::int64_t capacity_ = 0;
};

}  // namespace matcheck::preload
