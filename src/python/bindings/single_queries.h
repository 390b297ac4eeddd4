#pragma once

// Decoding gives each attention layer one query for each token. Recomputing them all would slow it
// by a fifth, so they take turns.

#include <cstdint>
#include <unordered_map>
#include <utility>

#include "matcheck/runtime/monitor.h"

namespace matcheck::python {

/// Requires the GIL.
class SingleQueries {
 public:
  /// Counts a call, and says whether it is its turn.
  bool take_turn(Layer attention) {
    if (const void* const product = std::exchange(last_product(), nullptr))
      followers_[product] = attention;
    // The layers have their turns at different tokens.
    Turns& turns = turns_.try_emplace(attention.detail_state, turns_.size()).first->second;
    const bool is_due = turns.is_due();
    ++turns.calls;
    return is_due;
  }

  /// Finding the calling module takes Python. The product just before, of the keys or values, tells
  /// it too. Empty unless the layer is known so and this call is not its turn.
  [[nodiscard]] Layer waiting_layer() const {
    const auto follower = followers_.find(last_product());
    if (follower == followers_.end()) return {};
    return turns_.at(follower->second.detail_state).is_due() ? Layer() : follower->second;
  }

  static const void*& last_product() {
    thread_local const void* layer = nullptr;
    return layer;
  }

 private:
  struct Turns {
    static constexpr std::uint64_t kFirstCalls = 2;
    static constexpr std::uint64_t kPeriod = 64;

    explicit Turns(std::uint64_t order) : phase(order) {}
    [[nodiscard]] bool is_due() const {
      return calls < kFirstCalls || (calls + phase) % kPeriod == 0;
    }

    std::uint64_t phase;
    std::uint64_t calls = 0;
  };

  std::unordered_map<const void*, Turns> turns_;
  std::unordered_map<const void*, Layer> followers_;
};

}  // namespace matcheck::python
