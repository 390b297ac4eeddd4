#include <algorithm>
#include <cmath>
#include <cstddef>
#include <limits>
#include <numeric>
#include <span>
#include <vector>

#include "support/kernels.h"

namespace matcheck::test {
namespace {

using Values = std::span<const double>;

class Accumulator {
 public:
  Accumulator(const ModelKernel& kernel, DType output)
      : kernel_(kernel),
        dtype_(kernel.accumulator.value_or(output == DType::kF64 ? DType::kF64 : DType::kF32)),
        bits_(std::min(kernel.accumulator_bits, significant_bits(dtype_))) {}

  [[nodiscard]] double flush(double value) const {
    const double smallest = dtype_ == DType::kF64 ? std::numeric_limits<double>::min()
                                                  : std::numeric_limits<float>::min();
    return kernel_.flushes && std::abs(value) < smallest ? 0 : value;
  }
  [[nodiscard]] double round(double value) const {
    return flush(round_to(value, dtype_, bits_, kernel_.truncates));
  }

  [[nodiscard]] double dot(Values a, Values b, double start) const {
    const auto ways = static_cast<std::size_t>(kernel_.ways);
    double sum = start;
    switch (kernel_.order) {
      case Order::kForward:
        return run(a, b, start);
      case Order::kReversed:
        for (std::size_t k = a.size(); k-- > 0;) sum = multiply_add(a[k], b[k], sum);
        return sum;
      case Order::kPairwise:
        return round(start + pairwise(a, b));
      case Order::kLanes:
        for (std::size_t lane = 0; lane < ways; ++lane) sum = round(sum + run(a, b, 0, lane, ways));
        return sum;
      case Order::kSplitK:
        break;
    }
    const std::size_t length =
        kernel_.promotes ? (a.size() + ways - 1) / ways : a.size() / ways + 1;
    for (std::size_t first = 0; first < a.size(); first += length) {
      const std::size_t count = std::min(length, a.size() - first);
      const DType partials = kernel_.partials.value_or(DType::kF64);
      sum += round_to(run(a.subspan(first, count), b.subspan(first, count), 0), partials);
      sum = kernel_.promotes ? round_to(sum, dtype_) : round(sum);
      if (kernel_.adds_in_partials) sum = round_to(sum, partials);
    }
    return sum;
  }

 private:
  [[nodiscard]] double multiply_add(double a, double b, double sum) const {
    if (!kernel_.fuses) return round(sum + round(a * b));
    return round(dtype_ == DType::kF64 ? std::fma(a, b, sum) : sum + a * b);
  }
  [[nodiscard]] double run(Values a, Values b, double sum, std::size_t first = 0,
                           std::size_t step = 1) const {
    for (std::size_t k = first; k < a.size(); k += step) sum = multiply_add(a[k], b[k], sum);
    return sum;
  }
  [[nodiscard]] double pairwise(Values a, Values b) const {
    if (a.size() <= 1) return run(a, b, 0);
    const std::size_t half = a.size() / 2;
    return round(pairwise(a.first(half), b.first(half)) +
                 pairwise(a.subspan(half), b.subspan(half)));
  }

  const ModelKernel& kernel_;
  DType dtype_;
  int bits_;
};

}  // namespace

Tensor multiply(const Inputs& inputs, DType output, const ModelKernel& kernel, Layout layout) {
  const Accumulator accumulator(kernel, output);
  const bool is_exact = output == DType::kI32;
  const bool starts_from_bias = kernel.epilogue == Epilogue::kBiasFirst && !is_exact;
  const double alpha = is_exact ? inputs.scalars.alpha : accumulator.round(inputs.scalars.alpha);
  const auto read = [&](double value) {
    return accumulator.flush(
        round_to(value, DType::kF32, kernel.input_bits, kernel.truncates_inputs));
  };

  const Index depth = inputs.a.columns();
  std::vector<std::vector<double>> rows(static_cast<std::size_t>(inputs.a.rows()));
  std::vector<std::vector<double>> columns(static_cast<std::size_t>(inputs.b.columns()));
  for (Index i = 0; std::vector<double> & row : rows) {
    for (Index k = 0; k < depth; ++k) {
      const double value = read(inputs.a.get(i, k));
      row.push_back(starts_from_bias && alpha != 1 ? accumulator.round(alpha * value) : value);
    }
    ++i;
  }
  for (Index j = 0; std::vector<double> & column : columns) {
    for (Index k = 0; k < depth; ++k) column.push_back(read(inputs.b.get(k, j)));
    ++j;
  }

  Tensor c(output, inputs.a.rows(), inputs.b.columns(), layout);
  c.fill([&](Index i, Index j) {
    const Values a = rows[static_cast<std::size_t>(i)];
    const Values b = columns[static_cast<std::size_t>(j)];
    const double bias = inputs.scalars.beta * inputs.bias_at(i, j);
    if (is_exact) return alpha * std::inner_product(a.begin(), a.end(), b.begin(), 0.0) + bias;
    if (kernel.promotes) return alpha * accumulator.dot(a, b, 0) + bias;
    if (starts_from_bias) return accumulator.dot(a, b, accumulator.round(bias));
    const double product = accumulator.round(alpha * accumulator.dot(a, b, 0));
    if (kernel.epilogue == Epilogue::kBiasLast)
      return accumulator.round(product + accumulator.round(bias));
    return round_to(product, output) + round_to(bias, output);
  });
  return c;
}

}  // namespace matcheck::test
