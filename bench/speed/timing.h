#pragma once

#include <algorithm>
#include <chrono>
#include <vector>

namespace matcheck::test {

template <class Body>
double seconds(const Body& body) {
  const auto start = std::chrono::steady_clock::now();
  body();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

inline double median(std::vector<double> values) {
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::nth_element(values.begin(), middle, values.end());
  return *middle;
}

template <class Body>
double median_seconds(const Body& body) {
  std::vector<double> times(5);
  for (double& time : times) time = seconds(body);
  return median(times);
}

/// Runs the two in turn for each iteration of a benchmark, so that both meet the same machine
/// noise.
template <class State, class Baseline, class Body>
double median_ratio(State& state, const Baseline& baseline, const Body& body) {
  std::vector<double> ratios;
  while (state.KeepRunning()) {
    const double usual = seconds(baseline);
    const double time = seconds(body);
    state.SetIterationTime(time);
    ratios.push_back(time / usual);
  }
  return median(ratios);
}

/// Each file of benchmarks registers its own.
void add_decode_benchmarks();
void add_hard_input_benchmarks();
void add_one_shot_benchmarks();
void add_overhead_benchmarks();
void add_scaling_benchmarks();
void add_streaming_benchmarks();

}  // namespace matcheck::test
