// A passing report's `detectable_error` holds for every element, and is not far too large.

#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "support/checks.h"
#include "support/quantized.h"
#include "support/random_case.h"

namespace matcheck::test {
namespace {

using Place = std::pair<Index, Index>;
using Check = std::function<Report(const Tensor&)>;

/// The elements with the largest result, sum of |terms| and partial sums, and one at random.
std::vector<Place> hardest_elements(const Inputs& inputs, const Tensor& c, Random& random) {
  std::vector<Place> places(4, {random.below(c.rows()), random.below(c.columns())});
  std::array<double, 3> largest = {};
  for (Index i = 0; i < c.rows(); ++i) {
    for (Index j = 0; j < c.columns(); ++j) {
      std::array<double, 3> sizes = {std::abs(c.get(i, j)), 0, 0};
      double sum = 0;
      for (Index k = 0; k < inputs.a.columns(); ++k) {
        const double term = inputs.a.get(i, k) * inputs.b.get(k, j);
        sizes[1] += std::abs(term);
        sizes[2] += std::abs(sum += term);
      }
      for (std::size_t kind = 0; kind < sizes.size(); ++kind) {
        if (sizes[kind] <= largest[kind]) continue;
        largest[kind] = sizes[kind];
        places[kind] = {i, j};
      }
    }
  }
  return places;
}

/// Storing the damaged value rounds it, which must not shrink the error.
Tensor with_error(Tensor c, Place place, double error) {
  const auto [i, j] = place;
  const double right = c.get(i, j);
  for (double step = error; std::abs(c.get(i, j) - right) < std::abs(error); step *= 1.01) {
    c.set(i, j, right + step);
    if (!std::isnormal(step)) step += error;
  }
  return c;
}

/// Returns whether the correct output passed, so that there was a claim to test.
bool expect_limit_holds(const Check& check, const Tensor& c, const std::vector<Place>& places,
                        bool can_recompute) {
  const Report right = check(c);
  EXPECT_THAT(right, testing::Not(fails()));
  if (!right.ok()) return false;
  for (const Place& place : places) {
    for (const double sign : {-1, 1}) {
      const Report report = check(with_error(c, place, sign * right.detectable_error));
      EXPECT_TRUE(report.verdict == Verdict::kFail ||
                  (report.verdict == Verdict::kInconclusive &&
                   (!can_recompute || report.doubt == Doubt::kPossibleOverflow)))
          << "at " << place.first << ", " << place.second << ": " << report << "\nafter " << right;
    }
  }
  return true;
}

void expect_limit_holds(const Inputs& inputs, const Tensor& c, Random& random,
                        const VerifyOptions& options = {}) {
  const std::vector<Place> places = hardest_elements(inputs, c, random);
  for (const Mode mode : kAllModes) {
    SCOPED_TRACE(mode);
    const bool can_recompute = mode <= Mode::kExhaustive;
    const bool has_passed = expect_limit_holds(
        [&](const Tensor& output) { return check(inputs, output, mode, options); }, c, places,
        can_recompute);
    EXPECT_TRUE(has_passed || !can_recompute);
  }
}

double hadamard(Index i, Index j) {
  return std::popcount(static_cast<std::uint64_t>(i & j)) % 2 == 0 ? 1 : -1;
}

/// Each gives some elements far larger results or partial sums than the rest.
constexpr std::array<void (*)(Inputs&), 5> kStructures = {
    [](Inputs& x) {
      x.b.fill([&](Index k, Index j) { return j < x.a.rows() ? x.a.get(j, k) : x.b.get(k, j); });
    },
    [](Inputs& x) {
      x.a.fill_with(1);
      x.b.fill(hadamard);
    },
    // The terms of one column rise, and then fall back to nothing.
    [](Inputs& x) {
      for (Index k = 0; k < x.b.rows(); ++k)
        x.b.set(k, 5, x.a.get(0, k) * (2 * k < x.b.rows() ? 1 : -1));
    },
    [](Inputs& x) {
      for (Index k = 0; k < x.b.rows(); ++k) x.b.set(k, 5, x.a.get(0, k) * (k % 2 == 0 ? 1 : -1));
    },
    [](Inputs& x) {
      x.b.fill([&](Index k, Index j) { return x.b.get(k, j) * (j == 9 ? 50 : 1); });
    },
};

class StatedLimit : public testing::TestWithParam<Types> {
 protected:
  Types types = GetParam();
  Random random{base_seed() + 14};
};
INSTANTIATE_TEST_SUITE_P(
    Types, StatedLimit,
    testing::Values(Types{DType::kF64, DType::kF64}, Types{DType::kF32, DType::kF32},
                    Types{DType::kF16, DType::kF16}, Types{DType::kBF16, DType::kBF16},
                    Types{DType::kBF16, DType::kF32}, Types{DType::kI8, DType::kI32}),
    [](const auto& test) { return test.param.name(); });

TEST_P(StatedLimit, HoldsOnEveryKindOfData) {
  for (const Data data : kAllData) {
    Case made = random_case(types, data, 100'000, /*any_layout=*/true, random);
    SCOPED_TRACE(made.description + " " + std::string(name_of(data)));
    const ModelKernel kernel = random_kernel(random);
    const Tensor c =
        without_overflow(made.inputs, [&] { return multiply(made.inputs, types.output, kernel); });
    if (c.rows() > 0 && c.columns() > 0) expect_limit_holds(made.inputs, c, random, made.options);
  }
}

TEST_P(StatedLimit, HoldsWhereSomeElementsStandOut) {
  for (std::size_t structure = 0; structure < kStructures.size(); ++structure) {
    for (const Index k : {Index{2} + random.below(30), random.pick<Index>({128, 512})}) {
      SCOPED_TRACE(testing::Message() << "structure " << structure << ", k " << k);
      Inputs inputs =
          make_inputs(types.input, {random.pick<Index>({1, 9}), k, random.pick<Index>({24, 150})},
                      Data::kNormal, random);
      kStructures[structure](inputs);
      const Arithmetic declared = random.pick({Arithmetic::ieee(), Arithmetic::ieee(),
                                               Arithmetic::tf32(), Arithmetic::reduced_split_k()});
      expect_limit_holds(inputs, multiply(inputs, types.output), random, {.arithmetic = declared});
    }
  }
}

TEST_P(StatedLimit, IsNearlyReachedWhereTheTermsOfAnElementLineUp) {
  if (types.is_exact()) {
    const Inputs inputs = make_inputs(types.input, {9, 256, 150}, Data::kNormal, random);
    EXPECT_EQ(check(inputs, multiply(inputs, types.output), Mode::kPrepared).detectable_error, 1);
    return;
  }
  Inputs inputs = make_inputs(types.input, {1, 1024, 150}, Data::kNormal, random);
  kStructures[0](inputs);
  const Tensor c = multiply(inputs, types.output);
  for (const Mode mode : {Mode::kPrepared, Mode::kExhaustive}) {
    Tensor damaged = c;
    damaged.add(0, 0, check(inputs, c, mode).detectable_error / 6);
    EXPECT_THAT(check(inputs, damaged, mode), passes()) << mode;
  }
}

TEST(StatedLimitOfSmallFactors, HoldsForSubnormalsAndTheirScaling) {
  Random random(base_seed() + 16);
  for (const auto& [dtype, scale] :
       {std::pair{DType::kF64, 1e-310}, {DType::kF32, 1e-39}, {DType::kBF16, 2e-38}}) {
    for (const double alpha : {1.0, 0.5}) {
      SCOPED_TRACE(testing::Message() << dtype << ", alpha " << alpha);
      const Inputs inputs = {normal_tensor(dtype, 9, 100, random, scale),
                             normal_tensor(dtype, 100, 90, random, 1e30),
                             Tensor(dtype, 1, 90).fill_with(0),
                             {alpha, 0}};
      for (const Epilogue epilogue : {Epilogue::kBiasLast, Epilogue::kBiasFirst}) {
        expect_limit_holds(inputs, multiply(inputs, dtype, {.epilogue = epilogue}), random);
      }
    }
  }
}

TEST(StatedLimitOfQuantizedWeights, HoldsForSubnormalActivationsAndAlignedRows) {
  Random random(base_seed() + 17);
  for (const Scheme& scheme : all_schemes()) {
    for (const auto& [dtype, scale] :
         {std::pair{DType::kF16, 1e-4}, {DType::kBF16, 1.0}, {DType::kF32, 1.0}}) {
      SCOPED_TRACE(testing::Message() << scheme.name << ", " << dtype);
      const Tensor x = normal_tensor(dtype, 6, 256, random, scale);
      Tensor values = normal_tensor(DType::kF32, 120, 256, random);
      const double unit = scale;
      values.fill([&](Index j, Index k) {
        return j == 7   ? x.get(0, k) / unit * random.sign()
               : j == 8 ? x.get(1, k) / unit
                        : values.get(j, k);
      });
      const Quantized w(values, scheme);
      const Tensor y = multiply_by_blocks(x, w, dtype);
      for (const Operand& weights : {Operand(w.view()), Operand(*prepare_linear(w.view()))}) {
        EXPECT_TRUE(expect_limit_holds(
            [&](const Tensor& output) { return verify(linear(x.view(), weights), output.view()); },
            y, {{0, 7}, {1, 8}, {3, 50}}, true));
      }
    }
  }
}

}  // namespace
}  // namespace matcheck::test
