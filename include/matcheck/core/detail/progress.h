#pragma once

#include <atomic>
#include <cstdint>

#include "matcheck/core/status.h"

namespace matcheck::detail {

inline Status interruption() noexcept {
  return {StatusCode::kDeviceError, "the call was interrupted"};
}

/// The output elements that a context's checks have been through, and whether they should stop.
/// One thread adds; any may read.
class Progress {
 public:
  Progress() noexcept = default;
  Progress(const Progress& other) noexcept : elements_(other.read()), poll_(other.poll_) {}
  Progress& operator=(const Progress& other) noexcept {
    if (this == &other) return *this;
    elements_ = other.read();
    poll_ = other.poll_;
    return *this;
  }

  void add(std::int64_t elements) noexcept {
    elements_.store(read() + elements, std::memory_order_relaxed);
  }
  [[nodiscard]] std::int64_t read() const noexcept {
    return elements_.load(std::memory_order_relaxed);
  }

  /// `poll` is asked between tasks. Once it has said yes, it must do so until the call has ended.
  void interrupt_when(bool (*poll)()) noexcept { poll_ = poll; }
  [[nodiscard]] bool is_interrupted() const noexcept { return poll_ != nullptr && poll_(); }

 private:
  std::atomic<std::int64_t> elements_ = 0;
  bool (*poll_)() = nullptr;
};

}  // namespace matcheck::detail
