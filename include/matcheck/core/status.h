#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>
#include <utility>

namespace matcheck {

enum class StatusCode : std::uint8_t {
  kOk,
  kInvalidArgument,
  /// A valid call that this build cannot check.
  kUnsupported,
  kOutOfMemory,
  kDeviceError,
};

/// Success, or a code and a message. It holds its text inline, so reporting needs no allocation.
class [[nodiscard]] Status {
 public:
  /// Longer messages are cut.
  static constexpr std::size_t kMaxMessageBytes = 380;

  // A defaulted constructor would make `return {}` clear the message.
  constexpr Status() noexcept {
    if (std::is_constant_evaluated()) message_ = {};
  }
  Status(StatusCode code, std::string_view message) noexcept
      : code_(code),
        length_(static_cast<std::uint16_t>(std::min(message.size(), kMaxMessageBytes))) {
    std::copy_n(message.data(), length_, message_.data());
  }

  [[nodiscard]] bool ok() const noexcept { return code_ == StatusCode::kOk; }
  [[nodiscard]] StatusCode code() const noexcept { return code_; }
  /// Valid while this Status lives.
  [[nodiscard]] std::string_view message() const noexcept { return {message_.data(), length_}; }

 private:
  StatusCode code_ = StatusCode::kOk;
  std::uint16_t length_ = 0;
  std::array<char, kMaxMessageBytes> message_;  // Unset past length_: success must cost nothing.
};

/// A value, or the Status that says why there is none.
///
/// Dereferencing a failed Result is safe and gives a default-constructed value. Any check that
/// receives such weights or such an expectation returns Verdict::kError.
template <class T>
class [[nodiscard]] Result {
 public:
  Result(T value) noexcept : value_(std::move(value)) {}
  Result(const Status& failure) noexcept : status_(failure) {}

  [[nodiscard]] bool ok() const noexcept { return status_.ok(); }
  explicit operator bool() const noexcept { return ok(); }
  [[nodiscard]] const Status& status() const noexcept { return status_; }

  const T& operator*() const& noexcept { return value_; }
  T& operator*() & noexcept { return value_; }
  T operator*() && noexcept { return std::move(value_); }
  const T* operator->() const noexcept { return &value_; }
  T* operator->() noexcept { return &value_; }

 private:
  Status status_;
  T value_ = {};
};

}  // namespace matcheck
