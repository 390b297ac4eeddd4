// Time and scratch memory of an unprepared check when one extent grows from 4096 to ten times that.
// `ratio` is the growth of the time over that of the tensors, so 1 is linear.

#include <algorithm>

#include "matcheck/matcheck.h"
#include "read_limit.h"
#include "support/kernels.h"

namespace matcheck::test {
namespace {

/// Copies of an f32 matrix, laid out as tiles and multiplied by `factor`.
Tensor tiled(const Tensor& x, Index down, Index across, float factor = 1) {
  Tensor result(DType::kF32, down * x.rows(), across * x.columns());
  for (Index line = 0; line < result.rows() * across; ++line) {
    const float* const source = x.data<float>() + line / across % x.rows() * x.columns();
    std::transform(source, source + x.columns(), result.data<float>() + line * x.columns(),
                   [factor](float value) { return factor * value; });
  }
  return result;
}

struct Cost {
  double seconds_per_byte;
  double scratch_bytes;
};

void scaling(benchmark::State& state) {
  constexpr Index kSide = 4096;
  const Team team(1);
  Random random(1);
  const Inputs inputs = make_inputs(DType::kF32, {kSide, kSide, kSide}, Data::kNormal, random);
  const Tensor product = multiply_with_openblas(inputs, DType::kF32);
  const auto cost_at = [&](Index m, Index k, Index n) {
    const Tensor a = tiled(inputs.a, m, k);
    const Tensor b = tiled(inputs.b, k, n);
    const Tensor c = tiled(product, m, n, static_cast<float>(k));
    Context context;
    const double time = median_seconds([&] {
      if (!verify(mm(a.view(), b.view()), c.view(), {}, context).ok())
        state.SkipWithError("no pass");
    });
    const auto bytes = static_cast<double>(a.bytes().size() + b.bytes().size() + c.bytes().size());
    return Cost{time / bytes, static_cast<double>(context.scratch_bytes())};
  };
  while (state.KeepRunning()) {
    const Cost small = cost_at(1, 1, 1);
    const Cost large = cost_at(state.range(0), state.range(1), state.range(2));
    state.counters["ratio"] = large.seconds_per_byte / small.seconds_per_byte;
    state.counters["scratch_growth"] = large.scratch_bytes / small.scratch_bytes;
  }
}

}  // namespace

void add_scaling_benchmarks() {
  benchmark::RegisterBenchmark("scaling", scaling)
      ->ArgNames({"m", "k", "n"})
      ->Args({10, 1, 1})
      ->Args({1, 10, 1})
      ->Args({1, 1, 10})
      ->Iterations(1)
      ->Unit(benchmark::kSecond);
}

}  // namespace matcheck::test
