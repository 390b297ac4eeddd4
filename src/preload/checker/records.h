#pragma once

// The counters of a run, in a file that all its processes map. So they outlast a crash, and need
// no care after a fork.

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "matcheck/runtime/monitor.h"

namespace matcheck::preload {

/// It keeps the first text that it is given. Nobody waits for a writer, who may have been killed.
template <std::size_t kBytes>
class SharedText {
 public:
  void offer(std::string_view text) noexcept {
    if (text.empty() || is_claimed_ || is_claimed_.exchange(true)) return;
    length_ = text.copy(bytes_.data(), kBytes);
  }
  [[nodiscard]] std::string str() const {
    return {bytes_.data(), std::min(length_.load(), kBytes)};
  }

 private:
  std::atomic<bool> is_claimed_;
  std::atomic<std::size_t> length_;
  std::array<char, kBytes> bytes_;
};

/// All zeros is its initial state.
class SharedLayer {
 public:
  /// Adds what `now` has beyond `before`.
  void add(const LayerCounters& now, const LayerCounters& before = {}) noexcept;

 private:
  friend class Records;

  std::atomic<std::size_t> hash_;
  std::atomic<std::int64_t> checked_, skipped_, failed_, inconclusive_, errors_;
  std::atomic<double> work_, unchecked_work_, unchecked_calls_, used_margin_;
  SharedText<96> name_;
  SharedText<200> error_, unchecked_reason_, inconclusive_reason_;
};

class Records {
 public:
  /// Makes the file, or maps the one that is there. Null on an error, with errno set.
  static Records* open(const std::string& folder, bool creates) noexcept;
  /// Those that the environment names; null if there are none.
  static Records* of_this_process() noexcept;

  SharedLayer& layer(std::string_view name) noexcept;
  void add_failure(std::string_view text) noexcept;
  void add_seconds(double seconds) noexcept { seconds_ += seconds; }

  /// In the order of their names.
  [[nodiscard]] std::vector<LayerCounters> layers() const;
  [[nodiscard]] MonitorTotals totals(const std::vector<LayerCounters>& layers) const noexcept;
  [[nodiscard]] std::vector<std::string> failures() const;

 private:
  static constexpr std::size_t kLayers = 2048;

  std::atomic<double> seconds_;
  std::atomic<std::size_t> failure_count_;
  std::array<SharedText<2048>, 16> failures_;
  /// The last one takes the names that find no room.
  std::array<SharedLayer, kLayers + 1> layers_;
};

}  // namespace matcheck::preload
