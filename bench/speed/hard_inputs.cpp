// Inputs that could make a check crawl. Each `ratio` is over the same work on ordinary inputs.

#include <benchmark/benchmark.h>

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "matcheck/matcheck.h"
#include "rivals/four_bit.h"
#include "support/kernels.h"
#include "support/modes.h"
#include "timing.h"

namespace matcheck::test {
namespace {

/// A product that can be checked again and again.
struct Case {
  explicit Case(Inputs given)
      : inputs(std::move(given)), c(multiply_with_openblas(inputs, inputs.a.dtype())) {}

  void check(benchmark::State& state, const Operand& b, Depth depth,
             Verdict expected = Verdict::kPass) {
    const Report report = verify(inputs.operation(b), c.view(), {.depth = depth}, context);
    if (report.verdict != expected) state.SkipWithError(to_string(report).c_str());
  }

  Inputs inputs;
  Tensor c;
  Context context;
};

/// Against an exhaustive check of normal data of the same size, with a column-major B.
void hard_values(benchmark::State& state, DType dtype, Size size, void (*change)(Inputs&),
                 Verdict expected) {
  Random random(1);
  Case ordinary(
      make_inputs(dtype, size, Data::kNormal, random, Layout::kRowMajor, Layout::kColumnMajor));
  Inputs inputs = make_inputs(dtype, size, Data::kNormal, random);
  change(inputs);
  Case hard(std::move(inputs));
  const auto depth = static_cast<Depth>(state.range(0));
  state.counters["ratio"] = median_ratio(
      state, [&] { ordinary.check(state, ordinary.inputs.b.view(), Depth::kExhaustive); },
      [&] { hard.check(state, hard.inputs.b.view(), depth, expected); });
}

void overflow(Inputs& inputs) {
  const double factor = inputs.a.dtype() == DType::kF32 ? 1e19 : 1e154;
  for (Tensor* const x : {&inputs.a, &inputs.b})
    x->fill([&](Index i, Index j) { return factor * x->get(i, j); });
}

void poison_a_row_of_b(Inputs& inputs) {
  for (Index j = 0; j < inputs.b.columns(); ++j) inputs.b.set(7, j, kNan);
}

/// Attention's scores under a causal mask, against the same with a small bias.
void mask(benchmark::State& state, DType dtype, double value) {
  const Size size = {state.range(0), state.range(1), state.range(0)};
  Random random(1);
  Inputs inputs =
      make_inputs(dtype, size, Data::kNormal, random, Layout::kRowMajor, Layout::kColumnMajor);
  inputs.bias = normal_tensor(dtype, size.m, size.n, random);
  Case ordinary(inputs);
  inputs.bias->fill([&](Index i, Index j) { return j > i ? value : 0; });
  Case masked(inputs);
  state.counters["ratio"] = median_ratio(
      state, [&] { ordinary.check(state, ordinary.inputs.b.view(), Depth::kScreen); },
      [&] { masked.check(state, masked.inputs.b.view(), Depth::kScreen); });
}

void prepare_four_bit(benchmark::State& state) {
  constexpr Index kSide = 4096;
  Random random(1);
  const Tensor floats = normal_tensor(DType::kF32, kSide, kSide, random);
  const Tensor scales = normal_tensor(DType::kF32, kSide, kSide / kFourBitGroup, random);
  std::vector<std::uint8_t> codes(kSide * kSide / 2);
  for (std::uint8_t& pair : codes) pair = static_cast<std::uint8_t>(random.below(256));
  const Operand four_bit = quantized(code_view(codes.data(), CodeType::kU4, {kSide, kSide}),
                                     {.scales = scales.view(), .zero_points = kFourBitZeroPoint});
  Context context;
  const auto prepare = [&](const Operand& weights) {
    if (!prepare_linear(weights, {}, context)) state.SkipWithError("not prepared");
  };
  state.counters["ratio"] = median_ratio(
      state, [&] { prepare(floats.view()); }, [&] { prepare(four_bit); });
}

template <class... Arguments>
benchmark::internal::Benchmark* add_hard(const std::string& name, const Arguments&... arguments) {
  return benchmark::RegisterBenchmark(name.c_str(), arguments...)
      ->Iterations(15)
      ->UseManualTime()
      ->Unit(benchmark::kMillisecond);
}

}  // namespace

void add_hard_input_benchmarks() {
  const auto add_values = [](const std::string& name, DType dtype, Size size,
                             void (*change)(Inputs&), Verdict expected) {
    add_hard("hard/" + name + "/" + std::string(name_of(dtype)), hard_values, dtype, size, change,
             expected)
        ->ArgName("exhaustive")
        ->DenseRange(0, 1);
  };
  for (const DType dtype : {DType::kF32, DType::kF64}) {
    add_values("overflow", dtype, {16, 1024, 256}, overflow, Verdict::kInconclusive);
    add_values("nan", dtype, {16, 1024, 256}, poison_a_row_of_b, Verdict::kInconclusive);
    add_values(
        "narrow", dtype, {16, 100'000, 16}, [](Inputs&) {}, Verdict::kPass);
  }
  for (const DType dtype : {DType::kF32, DType::kBF16}) {
    for (const double value : {-1e9, -kInfinity}) {
      add_hard("hard/mask/" + std::string(name_of(dtype)) + (value == -1e9 ? "/-1e9" : "/-inf"),
               mask, dtype, value)
          ->ArgNames({"side", "k"})
          ->Args({2048, 128})
          ->Args({1024, 1024});
    }
  }
  add_hard("hard/prepare_four_bit", prepare_four_bit);
}

}  // namespace matcheck::test
