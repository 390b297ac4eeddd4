#pragma once

// Correct f32 products whose errors come nearest to those of rounded inputs: long or biased sums,
// and factors that repeat or make the accumulator drop the other factor's low bits.

#include <cmath>
#include <string>
#include <utility>

#include "support/kernels.h"
#include "support/modes.h"

namespace matcheck::test {

struct Lookalike {
  Inputs inputs;
  Tensor c;
  Arithmetic arithmetic;
  std::string description;
};

inline constexpr Index kFactorKinds = 16;

/// `line` counts the rows of A or the columns of B.
inline double factor_value(Index kind, Index line, Index k, std::uint64_t seed, Random& random) {
  const auto shared = [seed](Index index) {
    return Random(detail::random_bits(seed, static_cast<std::uint64_t>(index))).uniform();
  };
  const auto noise = [&] { return (random.uniform() - 0.5) * std::exp2(-9 - 12 * shared(-1)); };
  switch (kind) {
    case 0:
      return random.uniform();
    case 1:
      return 1 + random.uniform();
    case 2:
      return random.normal();
    case 3:  // A mask, or a mean over it.
      return random.one_in(2) ? 0 : 1 / std::floor(1 + 3 * shared(0) * shared(1) * 4);
    case 4:
      return std::exp2(static_cast<double>(random.below(3)));
    case 5:
      return static_cast<double>(random.below(4));
    case 6:
      return round_to(random.uniform(), DType::kBF16);
    case 7:
      return 1 + random.uniform() * std::exp2(-20 * shared(0));
    case 8:
      return shared(random.below(3));
    case 9:  // Hankel
      return shared(line + k);
    case 10:  // Two kinds of lines, nearly.
      return shared(2 * k + line % 2) * (1 + noise());
    case 11:
      return static_cast<double>(1 + random.below(7)) * (1 + noise());
    case 12:
      return round_to(random.uniform(), DType::kF32, shared(-2) < 0.5 ? 6 : 10, false) *
             (1 + noise());
    case 13:  // A ramp, as from arange.
      return static_cast<double>(k * 128 + line) * std::exp2(-14 - std::floor(8 * shared(0)));
    case 14:  // The same with any step, as from linspace.
      return shared(1) + static_cast<double>(k * 128 + line) * std::exp2(-14 - 8 * shared(0));
    default:
      return shared(line * 7 + k % 7);
  }
}

inline Lookalike make_lookalike(Index depth, Random& random) {
  const auto [m, n] = random.pick<std::pair<Index, Index>>({{32, 32}, {8, 16}, {1, 128}, {48, 2}});
  Inputs inputs = {Tensor(DType::kF32, m, depth),
                   Tensor(DType::kF32, depth, n, Layout::kColumnMajor)};
  const Index a_kind = random.below(random.one_in(3) ? 2 : kFactorKinds);
  const Index b_kind = random.one_in(4) ? a_kind : random.below(kFactorKinds);
  const std::uint64_t a_seed = random.bits();
  const std::uint64_t b_seed = random.one_in(2) ? a_seed : random.bits();
  inputs.a.fill([&](Index i, Index k) { return factor_value(a_kind, i, k, a_seed, random); });
  inputs.b.fill([&](Index k, Index j) { return factor_value(b_kind, j, k, b_seed, random); });
  ModelKernel kernel = {.order = random.pick({Order::kForward, Order::kForward, Order::kReversed,
                                              Order::kLanes, Order::kSplitK}),
                        .ways = random.pick<Index>({2, 8}),
                        .fuses = random.one_in(2),
                        .truncates = random.one_in(3)};
  if (random.one_in(2)) {
    // The accumulator's last place is then that of a term rounded to about 8 to 12 bits.
    inputs.bias = Tensor(DType::kF32, 1, 1).fill_with(std::exp2(10 + 9 * random.uniform()));
    kernel.epilogue = Epilogue::kBiasFirst;
  }
  Arithmetic arithmetic = {.truncates = kernel.truncates};
  if (random.one_in(6)) {
    kernel.input_bits = arithmetic.input_bits = random.pick({11, 12});
    kernel.truncates_inputs = random.one_in(2);
  }
  Tensor c = multiply(inputs, DType::kF32, kernel);
  std::string description = to_string(Shape{m, depth, n}) + ", factors of kinds " +
                            to_string(Shape{a_kind, b_kind}) + (inputs.bias ? ", a bias" : "");
  return {std::move(inputs), std::move(c), arithmetic, std::move(description)};
}

}  // namespace matcheck::test
