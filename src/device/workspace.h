#pragma once

// The two kinds of memory that a call works in: on the device, and pinned on the host.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "device/runtime.h"

namespace matcheck::detail {

/// Ascend's operators may touch this much past a tensor.
inline constexpr std::int64_t kSlackBytes = 64;

/// Device memory, handed out like a stack. The stream's order lets a job reuse what an earlier job
/// has released, although that one may not have run yet.
class Workspace {
 public:
  /// Releases what was taken during its life.
  class Scope {
   public:
    explicit Scope(Workspace& workspace) noexcept : workspace_(workspace), used_(workspace.used_) {}
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() { workspace_.used_ = used_; }

   private:
    Workspace& workspace_;
    std::int64_t used_;
  };

  Workspace(Runtime& runtime, Address lent, std::size_t lent_bytes) noexcept
      : runtime_(runtime), is_lent_(lent.base != nullptr), start_(lent) {
    if (!is_lent_) return;
    const bool is_handle = runtime.device().kind == DeviceKind::kOpenCl;
    const std::uintptr_t address = (is_handle ? 0 : reinterpret_cast<std::uintptr_t>(lent.base)) +
                                   static_cast<std::uintptr_t>(lent.offset_bytes);
    skipped_ = static_cast<std::int64_t>(-address % kAlignmentBytes);
    start_.offset_bytes += skipped_;
    capacity_ = static_cast<std::int64_t>(std::min(lent_bytes, kImpossibleBytes)) - skipped_;
  }

  void release_all() noexcept { used_ = 0; }
  /// With room to align any address.
  [[nodiscard]] std::size_t most_used_bytes() const noexcept {
    return static_cast<std::size_t>(most_used_ == 0 ? 0 : most_used_ + kAlignmentBytes);
  }

  Result<Address> take(std::int64_t bytes) {
    const std::int64_t end = used_ + round_up(bytes + kSlackBytes, kAlignmentBytes);
    if (end > capacity_) {
      if (is_lent_) {
        return failure(
            StatusCode::kOutOfMemory, "workspace",
            "it has {} bytes; expected {} or more (a context without one measures the need)",
            capacity_ + skipped_, end + kAlignmentBytes);
      }
      // Queued work and captured graphs may still use the old block, so it stays.
      const std::int64_t grown = std::max({end, 2 * capacity_, kFirstBytes});
      const Result<Handle> block = runtime_.allocate(static_cast<std::size_t>(grown));
      if (!block) return block.status();
      start_ = {own_blocks_.emplace_back(*block).get(), 0};
      capacity_ = grown;
    }
    most_used_ = std::max(most_used_, end);
    return Address{start_.base, start_.offset_bytes + std::exchange(used_, end)};
  }

  Result<Matrix> take_lines(DType dtype, std::int64_t count, std::int64_t length) {
    Matrix lines = Matrix::lines(dtype, count, length);
    const Result<Address> address = take(count * lines.row_stride_bytes);
    if (!address) return address.status();
    lines.base = address->base;
    lines.offset_bytes = address->offset_bytes;
    return lines;
  }

 private:
  static constexpr std::int64_t kAlignmentBytes = 512;
  static constexpr std::int64_t kFirstBytes = 1 << 20;

  Runtime& runtime_;
  bool is_lent_;
  Address start_;
  std::int64_t skipped_ = 0;
  std::int64_t capacity_ = 0;
  std::int64_t used_ = 0;
  std::int64_t most_used_ = 0;
  std::vector<Handle> own_blocks_;
};

/// Pinned host memory for copies under way. Its blocks are kept for later calls.
class Staging {
 public:
  explicit Staging(Runtime& runtime) noexcept : runtime_(runtime) {}

  /// Requires that no copy is under way.
  void release_all() noexcept { current_ = used_ = 0; }

  Result<std::byte*> take(std::size_t bytes) {
    while (current_ < blocks_.size() && used_ + bytes > blocks_[current_].bytes) {
      ++current_;
      used_ = 0;
    }
    if (current_ == blocks_.size()) {
      const std::size_t grown =
          std::max(bytes, blocks_.empty() ? kFirstBytes : 2 * blocks_.back().bytes);
      const Result<Handle> memory = runtime_.allocate_pinned(grown);
      if (!memory) return memory.status();
      blocks_.push_back({*memory, grown});
    }
    const std::size_t end = used_ + (bytes + kAlignment - 1) / kAlignment * kAlignment;
    return static_cast<std::byte*>(blocks_[current_].memory.get()) + std::exchange(used_, end);
  }

 private:
  static constexpr std::size_t kFirstBytes = 1 << 16;
  struct Block {
    Handle memory;
    std::size_t bytes;
  };

  Runtime& runtime_;
  std::vector<Block> blocks_;
  std::size_t current_ = 0;
  std::size_t used_ = 0;
};

}  // namespace matcheck::detail
