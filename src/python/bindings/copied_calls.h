#pragma once

// A small check that follows its product finds none of its own code in the cache, and takes three
// times as long. So small calls are copied, and checked one after another.

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <vector>

#include "matcheck/core/detail/memory.h"
#include "matcheck/core/tensor_view.h"

namespace matcheck::python {

template <class Weights>
struct LinearCall {
  std::shared_ptr<Weights> weights;
  TensorView input;
  TensorView output;
  std::optional<TensorView> bias;
};

template <class Weights>
class CopiedCalls {
 public:
  using Call = LinearCall<Weights>;

  [[nodiscard]] static bool can_copy(const Call& call) {
    return bytes_of(call.input) + bytes_of(call.output) + (call.bias ? bytes_of(*call.bias) : 0) <=
           kMostCallBytes;
  }
  [[nodiscard]] bool is_empty() const { return calls_.empty(); }
  [[nodiscard]] bool is_full() const { return used_ + kMostCallBytes > kBytes; }

  /// Requires a call that it can copy, and room.
  void add(Call call) {
    memory_.resize(kBytes);
    copy(call.input);
    copy(call.output);
    if (call.bias) copy(*call.bias);
    calls_.push_back(std::move(call));
  }

  /// If `visit` throws, the rest stay.
  template <class Visit>
  void drain(const Visit& visit) {
    while (next_ < calls_.size()) visit(Call(std::move(calls_[next_++])));
    calls_.clear();
    next_ = 0;
    used_ = 0;
  }

 private:
  /// Copying more costs what it saves.
  static constexpr std::size_t kMostCallBytes = 32 << 10;
  static constexpr std::size_t kBytes = 8 * kMostCallBytes;

  /// From the first element to past the last, in whole cache lines. PyTorch has no negative stride.
  static std::size_t bytes_of(const TensorView& x) {
    return (span_of(x) + detail::kAlignment - 1) / detail::kAlignment * detail::kAlignment;
  }
  static std::size_t span_of(const TensorView& x) {
    std::int64_t elements = 1;
    for (int axis = 0; axis < x.shape.rank(); ++axis) {
      if (x.shape[axis] == 0) return 0;
      elements += (x.shape[axis] - 1) * x.strides[axis];
    }
    return static_cast<std::size_t>(elements * size_bytes(x.dtype));
  }

  void copy(TensorView& x) {
    if (span_of(x) > 0) x.data = std::memcpy(&memory_[used_], x.data, span_of(x));
    used_ += bytes_of(x);
  }

  std::vector<std::byte> memory_;
  std::size_t used_ = 0;
  std::vector<Call> calls_;
  std::size_t next_ = 0;
};

}  // namespace matcheck::python
