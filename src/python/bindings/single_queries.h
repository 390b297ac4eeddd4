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
  struct Product {
    const void* layer = nullptr;
    bool has_one_token = false;
  };

  /// Whether attention with this many queries a head decodes one token. With a mask, transformers
  /// passes the heads that share their keys as the queries of one head.
  static bool is_decoding(std::int64_t queries) {
    constexpr std::int64_t kMostSharingHeads = 128;
    return queries == 1 || (last_product().has_one_token && queries <= kMostSharingHeads);
  }

  /// Counts a call, and says whether it is its turn.
  bool take_turn(Layer attention) {
    if (const void* const product = std::exchange(last_product(), {}).layer)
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
    const auto follower = followers_.find(last_product().layer);
    if (follower == followers_.end()) return {};
    return turns_.at(follower->second.detail_state).is_due() ? Layer() : follower->second;
  }

  static Product& last_product() {
    thread_local Product product;
    return product;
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
