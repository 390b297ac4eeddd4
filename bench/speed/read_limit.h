#pragma once

// The limit for any check: the fastest read of the same bytes, by the same threads.

#include <benchmark/benchmark.h>

#include <algorithm>
#include <span>
#include <vector>

#include "rivals/read.h"
#include "team.h"
#include "timing.h"

namespace matcheck::test {

using Buffers = std::vector<std::span<const std::byte>>;

inline double seconds_to_read(Team& team, const Buffers& buffers, Reader reader) {
  const auto read_share = [&](std::int64_t thread) {
    for (const std::span<const std::byte> bytes : buffers) {
      const std::size_t share = bytes.size() / static_cast<std::size_t>(team.threads());
      reader(bytes.subspan(static_cast<std::size_t>(thread) * share, share));
    }
  };
  return seconds([&] { team(team.threads(), Task(&read_share)); });
}

/// Sets `ratio`, against the fastest reader, and `plain_ratio`, against one stream. Returns the
/// check's seconds.
template <class Check>
double measure_against_read(benchmark::State& state, Team& team, const Buffers& buffers,
                            const Check& check) {
  std::array<std::vector<double>, std::tuple_size_v<decltype(kReaders)>> ratios;
  std::vector<double> times;
  check();
  while (state.KeepRunning()) {
    times.push_back(seconds(check));
    state.SetIterationTime(times.back());
    for (std::size_t index = 0; index < kReaders.size(); ++index) {
      ratios[index].push_back(times.back() / seconds_to_read(team, buffers, kReaders[index]));
    }
  }
  double ratio = 0;
  for (const std::vector<double>& samples : ratios) ratio = std::max(ratio, median(samples));
  double bytes = 0;
  for (const std::span<const std::byte> buffer : buffers)
    bytes += static_cast<double>(buffer.size());
  state.counters["ratio"] = ratio;
  state.counters["plain_ratio"] = median(ratios[0]);
  state.counters["GB_per_s"] = bytes / median(times) / 1e9;
  return median(times);
}

/// Sets a counter to the time of `is_as_expected()` as a multiple of `own_seconds`.
template <class Rival>
void add_rival(benchmark::State& state, const char* counter, double own_seconds,
               const Rival& is_as_expected) {
  const double time = median_seconds([&] {
    if (!is_as_expected()) state.SkipWithError(counter);
  });
  state.counters[counter] = time / own_seconds;
}

}  // namespace matcheck::test
