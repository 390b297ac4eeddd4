#include <algorithm>
#include <array>
#include <cmath>
#include <string>
#include <vector>

#include "matcheck/verify/detail/confirm/element_judge.h"
#include "matcheck/verify/detail/confirm/rounding.h"
#include "matcheck/verify/detail/diagnose/plain_estimate.h"
#include "support/checks.h"
#include "support/planted_causes.h"
#include "support/quantized.h"

namespace matcheck::test {
namespace {

Diagnosis diagnosis_of(const Operation& operation, const TensorView& c) {
  const Report report = verify(operation, c, {.depth = Depth::kExhaustive});
  EXPECT_THAT(report, fails());
  return diagnose(report, operation, c);
}

MATCHER_P2(names, place, cause, "") {
  return arg.status.ok() && arg.place == place && arg.cause == cause;
}

class Diagnoses : public testing::TestWithParam<Types> {
 protected:
  Diagnoses() {
    inputs.bias = normal_tensor(types.output, 1, 96, random, scale);
    c = multiply(inputs, types.output);
  }
  Diagnosis of(const Tensor& output) { return diagnosis_of(inputs.operation(), output.view()); }
  Diagnosis of(const Inputs& misread) { return of(multiply(misread, types.output)); }
  Diagnosis with_noise_in(const fault::Region& region) {
    const Tensor right = c;
    Tensor damaged = c;
    EXPECT_THAT(fault::add(damaged.writable(), region, 4 * scale), is_ok());
    damaged.fill([&](Index i, Index j) {
      return damaged.get(i, j) == right.get(i, j) ? right.get(i, j) : scale * 3 * random.normal();
    });
    return of(damaged);
  }

  Types types = GetParam();
  double scale = types.is_exact() ? 20'000 : 7;
  Random random{base_seed() + 35};
  Inputs inputs = make_inputs(types.input, {48, 48, 96}, Data::kNormal, random);
  Tensor c{types.output, 0, 0};
};
INSTANTIATE_TEST_SUITE_P(
    Types, Diagnoses,
    testing::Values(Types{DType::kF64, DType::kF64}, Types{DType::kF32, DType::kF32},
                    Types{DType::kF16, DType::kF16}, Types{DType::kBF16, DType::kBF16},
                    Types{DType::kF8E4M3FN, DType::kBF16}, Types{DType::kI8, DType::kI32}),
    [](const auto& test) { return test.param.name(); });

TEST_P(Diagnoses, NameBlocks) {
  const Diagnosis tile = with_noise_in({{16, 32}, {16, 32}});
  EXPECT_THAT(tile, names(Place::kTile, Cause::kUnknown));
  EXPECT_EQ(tile.first, (Shape{16, 32}));
  EXPECT_EQ(tile.last, (Shape{31, 63}));
  EXPECT_THAT(with_noise_in({{45, 0}, {3, 96}}), names(Place::kTrailingRows, Cause::kUnknown));
  EXPECT_THAT(with_noise_in({{0, 64}, {48, 32}}), names(Place::kTrailingColumns, Cause::kUnknown));
}

TEST_P(Diagnoses, NameOneBatch) {
  ASSERT_THAT(fault::fill(c.writable(), {{24, 0}, {12, 96}}, 0), is_ok());
  const Diagnosis diagnosis = diagnosis_of(
      linear(inputs.a.reshaped({4, 12, 48}), inputs.b.transposed(), inputs.bias->view()),
      c.reshaped({4, 12, 96}));
  EXPECT_THAT(diagnosis, names(Place::kOneBatch, Cause::kUnknown));
  EXPECT_EQ(diagnosis.first, (Shape{2, 0, 0}));
  EXPECT_EQ(diagnosis.zero_elements, diagnosis.wrong_elements);
}

TEST_P(Diagnoses, NameABitFlip) {
  Index column = 0;
  while (std::abs(c.get(5, column)) < scale) ++column;
  const int top = 8 * size_bytes(types.output) - 1;
  for (const int bit : {top, top - 1, top - 4}) {
    Tensor damaged = c;
    ASSERT_THAT(fault::flip_bit(damaged.writable(), {{5, column}}, bit), is_ok());
    const Diagnosis diagnosis = of(damaged);
    EXPECT_THAT(diagnosis, names(Place::kSingleElement, Cause::kBitFlip));
    EXPECT_EQ(diagnosis.bit, bit);
  }
  c.set(5, column, -1.37 * c.get(5, column));
  EXPECT_THAT(of(c), names(Place::kSingleElement, Cause::kUnknown));
}

TEST_P(Diagnoses, NameADroppedKTail) {
  for (const Index kept : {1, 32, 47}) {
    Inputs misread = inputs;
    ASSERT_THAT(fault::fill(misread.a.writable(), {{0, kept}, {48, 48 - kept}}, 0), is_ok());
    const Diagnosis diagnosis = of(misread);
    EXPECT_THAT(diagnosis, names(Place::kUnknown, Cause::kDroppedKTail));
    EXPECT_THAT(to_string(diagnosis), has_all("first " + std::to_string(kept) + " of 48 terms"));
  }
}

TEST_P(Diagnoses, NameABiasCountedWrongly) {
  Inputs misread = inputs;
  misread.scalars.beta = 2;
  EXPECT_THAT(of(misread), names(Place::kUnknown, Cause::kDoubledBias));
  misread.scalars.beta = 0;
  EXPECT_THAT(of(misread), names(Place::kUnknown, Cause::kMissingBias));
  const Tensor without = multiply(misread, types.output);
  c.fill([&](Index i, Index j) { return (i / 16 == 1 && j / 16 == 3 ? without : c).get(i, j); });
  EXPECT_THAT(of(c), names(Place::kTile, Cause::kMissingBias));
}

TEST_P(Diagnoses, NameATransposedOperand) {
  Inputs misread = inputs;
  misread.a.fill([&](Index i, Index k) { return inputs.a.get(k, i); });
  EXPECT_THAT(of(misread), names(Place::kUnknown, Cause::kTransposedA));
  misread = inputs;
  misread.b.fill(
      [&](Index k, Index j) { return inputs.b.get((j * 48 + k) / 96, (j * 48 + k) % 96); });
  EXPECT_THAT(of(misread), names(Place::kUnknown, Cause::kTransposedB));
}

TEST_P(Diagnoses, NamePermutedLines) {
  const auto swapped = [](Index i) { return i / 4 == 1 || i / 4 == 2 ? i ^ 12 : i; };
  const Diagnosis rows = of(Tensor(c).fill([&](Index i, Index j) { return c.get(swapped(i), j); }));
  EXPECT_EQ(rows.cause, Cause::kPermutedRows);
  EXPECT_THAT(of(Tensor(c).fill([&](Index i, Index j) { return c.get(i, j ^ 1); })),
              names(Place::kUnknown, Cause::kPermutedColumns));
  Inputs misread = inputs;
  misread.b.fill([&](Index k, Index j) { return inputs.b.get(k, j < 64 ? j : j ^ 8); });
  EXPECT_THAT(of(misread), names(Place::kTrailingColumns, Cause::kPermutedColumns));
}

TEST_P(Diagnoses, NameAWrongStride) {
  Inputs misread = inputs;
  misread.a.fill(
      [&](Index i, Index k) { return inputs.a.get((24 * i + k) / 48, (24 * i + k) % 48); });
  const Diagnosis halved = of(misread);
  EXPECT_EQ(halved.cause, Cause::kWrongStride);
  EXPECT_THAT(to_string(halved), has_all("left operand", "(48, 1) and was read with (24, 1)"));

  // A view of half of each row, read as if it were contiguous.
  misread.b.fill([&](Index k, Index j) { return k < 24 ? inputs.b.get(k, j) : 0; });
  const Operation padded =
      addmm(inputs.bias->view(), inputs.a.reshaped({48, 24}, {48, 1}), inputs.b.reshaped({24, 96}));
  EXPECT_THAT(to_string(diagnosis_of(padded, multiply(misread, types.output).view())),
              has_all("cause: a wrong stride", "(48, 1) and was read with (24, 1)"));

  const Tensor turned =
      Tensor(c).fill([&](Index i, Index j) { return c.get((96 * i + j) % 48, (96 * i + j) / 48); });
  EXPECT_THAT(to_string(of(turned)), has_all("cause: a wrong stride", "written with (1, 48)"));
}

TEST_P(Diagnoses, NameABatchStrideOfZero) {
  inputs.bias.reset();
  Inputs misread = inputs;
  misread.a.fill([&](Index i, Index k) { return inputs.a.get(i % 12, k); });
  const Diagnosis diagnosis = diagnosis_of(matmul(inputs.a.reshaped({4, 12, 48}), inputs.b.view()),
                                           multiply(misread, types.output).reshaped({4, 12, 96}));
  EXPECT_THAT(to_string(diagnosis), has_all("cause: a wrong stride: every batch"));
}

TEST_P(Diagnoses, NameAMisreadBias) {
  inputs.bias = normal_tensor(types.output, 48, 96, random, scale);
  Inputs misread = inputs;
  misread.bias->fill([&](Index, Index j) { return inputs.bias_at(0, j); });
  const Diagnosis diagnosis = of(misread);
  EXPECT_EQ(diagnosis.cause, Cause::kMisreadBias);
  EXPECT_THAT(to_string(diagnosis), has_all("first row was added to every row"));
  misread.bias->fill(
      [&](Index i, Index j) { return inputs.bias_at(i, std::min<Index>(j + 1, 95)); });
  EXPECT_THAT(to_string(of(misread)), has_all("column j got that of j+1"));
  misread = inputs;
  inputs.scalars.beta = 3;
  EXPECT_THAT(to_string(of(misread)), has_all("not multiplied by beta"));
}

TEST_P(Diagnoses, NameAUniformScale) {
  const double factor = types.is_exact() ? -3 : 1.25;
  for (const double beta : {1.0, factor}) {
    Inputs misread = inputs;
    misread.scalars = {factor, beta};
    const Diagnosis diagnosis = of(misread);
    EXPECT_THAT(diagnosis, names(Place::kUnknown, Cause::kUniformScale));
    EXPECT_NEAR(diagnosis.scale, factor, 0.01);
  }
}

TEST_P(Diagnoses, SayNothingWithoutEvidence) {
  const auto says_nothing = names(Place::kUnknown, Cause::kUnknown);
  EXPECT_THAT(with_noise_in(fault::all_of(c.view())), says_nothing);
  EXPECT_THAT(with_noise_in({{0, 5}, {48, 3}, {1, 32}}), says_nothing);
  EXPECT_THAT(with_noise_in({{3, 3}, {2, 2}, {30, 50}}), says_nothing);
  EXPECT_THAT(of(Tensor(c).fill_with(0)), says_nothing);
  EXPECT_THAT(of(Tensor(c).fill([&](Index i, Index j) { return c.get(i == 9 ? 3 : i, j); })),
              names(Place::kTile, Cause::kUnknown));

  // On constant data a dropped tail and a uniform scale give the same values.
  inputs = make_inputs(types.input, {48, 48, 96}, Data::kConstant, random);
  Inputs misread = inputs;
  ASSERT_THAT(fault::fill(misread.a.writable(), {{0, 32}, {48, 16}}, 0), is_ok());
  EXPECT_THAT(of(misread), says_nothing);
}

TEST(DiagnosedArithmetic, IsThePresetThatTheKernelUsed) {
  struct Kernel {
    const char* preset;
    DType input;
    ModelKernel model;
  };
  Random random(base_seed() + 36);
  for (const auto& [preset, input, model] : std::vector<Kernel>{
           {"tf32", DType::kF32, {.input_bits = 11}},
           {"tf32", DType::kF32, {.truncates = true, .input_bits = 11, .truncates_inputs = true}},
           {"reduced_split_k",
            DType::kBF16,
            {.order = Order::kSplitK, .ways = 4, .partials = DType::kBF16}},
           {"bf16", DType::kF32, {.input_bits = 8}},
           {"hf32", DType::kF32, {.input_bits = 12}},
           {"bf16_accumulate", DType::kBF16, {.accumulator = DType::kBF16}},
           {"fp16_accumulate", DType::kF16, {.accumulator = DType::kF16}},
           {"tensor_core_fp8", DType::kF8E4M3FN, {.accumulator_bits = 14, .truncates = true}}}) {
    for (const Index k : {64, 256, 1024}) {
      const Inputs inputs = make_inputs(input, {24, k, 40}, Data::kNormal, random);
      const Diagnosis diagnosis =
          diagnosis_of(inputs.operation(), multiply(inputs, DType::kF32, model).view());
      EXPECT_EQ(diagnosis.cause, Cause::kArithmetic) << preset << " " << k;
      EXPECT_EQ(diagnosis.preset, preset) << k;
    }
  }
}

/// The first line of the diagnosis.
std::string cause_of(const Inputs& inputs, const Tensor& c) {
  const std::string text = to_string(diagnosis_of(inputs.operation(), c.view()));
  return text.substr(0, text.find('\n'));
}

Inputs constant_inputs(DType dtype, Size size, double a, double b) {
  return {Tensor(dtype, size.m, size.k).fill_with(a), Tensor(dtype, size.k, size.n).fill_with(b)};
}

TEST(DiagnosedArithmetic, NamesTheWidthAndTheRoundingOfInputs) {
  Random random(base_seed() + 61);
  for (const Data data : {Data::kNormal, Data::kPositive}) {
    const Inputs inputs = make_inputs(DType::kF32, {32, 1024, 32}, data, random);
    EXPECT_THAT(cause_of(inputs, multiply_with_openblas(rounded_to_tf32(inputs), DType::kF32)),
                has_all("cause: inputs rounded to 11 significant bits, to nearest", "\"tf32\""));
    const ModelKernel cut = {.truncates = true, .input_bits = 11, .truncates_inputs = true};
    EXPECT_THAT(cause_of(inputs, multiply(inputs, DType::kF32, cut)),
                has_all("inputs rounded to 11 significant bits, toward zero"));
    const Inputs one_side = {rounded_to_tf32(inputs, true).a, inputs.b};
    EXPECT_THAT(cause_of(inputs, multiply(one_side, DType::kF32)), has_all("the left operand"));
  }
}

TEST(DiagnosedArithmetic, NamesAnOutputThatWasCut) {
  for (const Index side : {1, 16}) {
    EXPECT_EQ(cause_of(constant_inputs(DType::kBF16, {side, 1, side}, 1.0625, 1.1171875),
                       Tensor(DType::kBF16, side, side).fill_with(1.1796875)),
              "cause: a truncated output: it was cut to bf16 instead of rounded");
  }
  Random random(base_seed() + 62);
  const Inputs inputs = make_inputs(DType::kF32, {16, 64, 16}, Data::kNormal, random);
  EXPECT_THAT(cause_of(inputs, multiply(inputs, DType::kF16).converted(DType::kF32)),
              has_all("rounded to f16, to nearest, on its way to f32"));
}

TEST(DiagnosedArithmetic, NamesAnAccumulatorThatOverflowsOrIsStuck) {
  EXPECT_THAT(cause_of(constant_inputs(DType::kF16, {8, 128, 8}, 50, 50),
                       Tensor(DType::kF32, 8, 8).fill_with(kInfinity)),
              has_all("cause: a narrow accumulator: the sum was kept in f16"));
  for (const DType output : {DType::kBF16, DType::kF32}) {
    EXPECT_THAT(cause_of(constant_inputs(DType::kBF16, {8, 1024, 8}, 1, 1),
                         Tensor(output, 8, 8).fill_with(256)),
                has_all("the sum was kept in bf16", "\"bf16_accumulate\""));
  }
  EXPECT_THAT(cause_of(constant_inputs(DType::kF16, {8, 128, 8}, 5, 5),
                       Tensor(DType::kF32, 8, 8).fill_with(kInfinity)),
              testing::StartsWith("64 of 64"));
}

TEST(DiagnosedArithmetic, NamesTheSumOfTwoRanksParts) {
  Random random(base_seed() + 63);
  const Inputs inputs = make_inputs(DType::kBF16, {16, 512, 64}, Data::kNormal, random);
  const auto part = [&](Index rank) {
    Inputs own = inputs;
    own.a.fill([&](Index i, Index k) { return k / 256 == rank ? inputs.a.get(i, k) : 0; });
    return multiply_with_openblas(own, DType::kBF16);
  };
  const Tensor first = part(0);
  Tensor c = part(1);
  c.fill([&](Index i, Index j) { return c.get(i, j) + first.get(i, j); });
  EXPECT_THAT(cause_of(inputs, c), has_all("a sum of 2 parts, each rounded to bf16"));
}

TEST(DiagnosedArithmetic, NamesFlushedSubnormals) {
  Random random(base_seed() + 64);
  const Inputs inputs = {normal_tensor(DType::kF32, 16, 64, random, 3e-38),
                         normal_tensor(DType::kF32, 64, 16, random, 1e6)};
  EXPECT_THAT(cause_of(inputs, multiply(inputs, DType::kF32, {.flushes = true})),
              has_all("\"flush_to_zero\""));
}

TEST(DiagnosedArithmetic, NamesANarrowSumUnderAScaleAndABias) {
  Random random(base_seed() + 66);
  Inputs inputs = make_inputs(DType::kF32, {16, 256, 16}, Data::kNormal, random);
  const Tensor sums = multiply(inputs, DType::kF32, {.accumulator = DType::kBF16});
  inputs.bias = normal_tensor(DType::kF32, 1, 16, random, 100);
  inputs.scalars = {0.3, -1.7};
  const Tensor c = Tensor(sums).fill(
      [&](Index i, Index j) { return 0.3 * sums.get(i, j) - 1.7 * inputs.bias_at(i, j); });
  EXPECT_THAT(cause_of(inputs, c), has_all("the sum was kept in bf16"));
}

// Each must be within the reach that decides whether it is replayed.
TEST(DiagnosedArithmetic, NamesLongSumsInEveryOrder) {
  Random random(68);
  for (const Data data : {Data::kNormal, Data::kPositive}) {
    const Inputs inputs = make_inputs(DType::kF32, {8, 2048, 16}, data, random);
    for (const DType narrow : {DType::kF16, DType::kBF16}) {
      const std::string name(name_of(narrow));
      for (const ModelKernel& kernel :
           std::vector<ModelKernel>{{.accumulator = narrow},
                                    {.order = Order::kReversed, .accumulator = narrow},
                                    {.order = Order::kLanes, .ways = 32, .accumulator = narrow},
                                    {.accumulator = narrow, .truncates = true}}) {
        EXPECT_THAT(cause_of(inputs, multiply(inputs, DType::kF32, kernel)),
                    has_all("the sum was kept in " + name));
      }
      const Tensor dealt = Tensor(DType::kF32, 8, 16).fill([&](Index i, Index j) {
        std::array<double, 3> parts = {};
        for (Index k = 0; k < 2048; ++k)
          parts.at(static_cast<std::size_t>(k / 64 % 3)) += inputs.a.get(i, k) * inputs.b.get(k, j);
        return round_to(parts[0], narrow) + round_to(parts[1], narrow) + round_to(parts[2], narrow);
      });
      EXPECT_THAT(cause_of(inputs, dealt), has_all("a sum of 3 parts, each rounded to " + name));
    }
  }
}

TEST(DiagnosedArithmetic, RoundsAlikeInFloatsAndInBits) {
  Random random(base_seed() + 69);
  for (const int bits : {4, 8, 11, 24, 53}) {
    const detail::Rounding nearest = {bits};
    const detail::Rounding cut = {bits, detail::Direction::kTowardZero};
    for (int index = 0; index < 2000; ++index) {
      // With a bit or two more, many are ties.
      const double value =
          detail::Rounding{std::min(53, bits + random.pick({1, 2, 53}))}(random.normal());
      ASSERT_EQ(nearest.to_nearest()(value), nearest(value)) << value;
      ASSERT_EQ(cut.toward_zero()(value), cut(value)) << value;
    }
  }
}

// Twice a rounded half is the rounded whole.
TEST(DiagnosedArithmetic, CannotTellRoundedPartsOfConstantDataFromARoundedOutput) {
  const Inputs inputs = constant_inputs(DType::kF32, {8, 64, 8}, 0.7, 1.3);
  EXPECT_THAT(cause_of(inputs, multiply(inputs, DType::kF16).converted(DType::kF32)),
              testing::StartsWith("64 of 64"));
}

TEST(DiagnosedCodes, HaveTheCausesOfAPlainOutputAndTheirOwnTruncation) {
  Random random(base_seed() + 67);
  Inputs inputs = make_inputs(DType::kF32, {24, 64, 40}, Data::kNormal, random);
  const Tensor unbiased = multiply(inputs, DType::kF32);
  inputs.bias = normal_tensor(DType::kF32, 1, 40, random, 8);
  const Tensor y = multiply(inputs, DType::kF32);
  for (const char* const scheme : {"i8_tensor", "u8_channel"}) {
    Quantized stored(y, scheme_named(scheme), 1.5);
    const auto diagnosis_with = [&](const auto& value) {
      for (Index i = 0; i < y.rows(); ++i) {
        for (Index j = 0; j < y.columns(); ++j) stored.set(i, j, value(i, j));
      }
      const Operation operation = inputs.operation();
      return diagnose(verify(operation, stored.view(), {.depth = Depth::kExhaustive}), operation,
                      stored.view());
    };
    EXPECT_EQ(diagnosis_with([&](Index i, Index j) { return unbiased.get(i, j); }).cause,
              Cause::kMissingBias);
    EXPECT_THAT(to_string(diagnosis_with(
                    [&](Index i, Index j) { return y.get(i, j) - stored.scale(i, j) / 2; })),
                has_all("cause: a truncated output: it was requantised toward -inf"));
    EXPECT_THAT(diagnosis_with([&](Index i, Index j) {
                  return y.get(i, j) + (i == 3 && j == 5 ? 4 * stored.scale(i, j) : 0);
                }),
                names(Place::kSingleElement, Cause::kUnknown));
    EXPECT_THAT(diagnosis_with([&](Index i, Index j) {
                  return y.get(i, j) + stored.scale(i, j) * (random.uniform() - 0.5);
                }),
                names(Place::kUnknown, Cause::kUnknown));
  }
}

TEST(PlantedCauses, AreNamedRightlyAndNoiseNotAtAll) {
  Random random(65);
  std::array<int, 4> counts = {};
  std::string misses;
  for (const PlantedCause& planted : planted_causes()) {
    int right = 0;
    for (int index = 0; index < 12; ++index) {
      const Naming naming = planted.plant_and_diagnose(random.pick(kVariedData), random);
      ++counts.at(static_cast<std::size_t>(naming.outcome));
      right += naming.outcome == Naming::Outcome::kRight ? 1 : 0;
      if (naming.outcome > Naming::Outcome::kRight) misses += naming.text + "\n";
    }
    EXPECT_GE(right, 3) << planted.name;
  }
  const auto [unnoticed, right, unnamed, wrong] = counts;
  EXPECT_GE(right, 0.95 * (right + unnamed + wrong)) << misses;
  EXPECT_LT(wrong, 0.01 * (right + unnamed + wrong)) << misses;
}

TEST(DiagnosedArithmetic, IsNotBlamedForASmallLocalError) {
  Random random(37);
  const Inputs inputs = make_inputs(DType::kF32, {24, 64, 40}, Data::kNormal, random);
  Tensor c = multiply(inputs, DType::kF32);
  ASSERT_THAT(fault::add(c.writable(), {{1, 1}, {5, 5}, {4, 7}}, 0.003), is_ok());
  EXPECT_THAT(verify(inputs.operation(), c.view(), {.arithmetic = Arithmetic::tf32()}), passes());
  EXPECT_THAT(diagnosis_of(inputs.operation(), c.view()), names(Place::kUnknown, Cause::kUnknown));

  c = multiply(rounded_to_tf32(inputs), DType::kF32);
  EXPECT_THAT(to_string(diagnosis_of(inputs.operation(), c.view())),
              has_all("consistent with TF32"));
  c.add(3, 3, 5);
  EXPECT_EQ(diagnosis_of(inputs.operation(), c.view()).cause, Cause::kUnknown);
  const Report declared = verify(inputs.operation(), c.view(), {.arithmetic = Arithmetic::tf32()});
  EXPECT_EQ(diagnose(declared, inputs.operation(), c.view()).place, Place::kSingleElement);
}

TEST(DiagnosedElements, AreNoFewerThanTheCheckFound) {
  Random random(71);
  const Inputs inputs = make_inputs(DType::kF32, {32, 8192, 32}, Data::kNormal, random);
  const Tensor c = multiply_with_openblas(rounded_to_tf32(inputs), DType::kF32);
  const Report report = verify(inputs.operation(), c.view(), {.depth = Depth::kExhaustive});
  ASSERT_EQ(report.finding_count, 64);
  const Diagnosis diagnosis = diagnose(report, inputs.operation(), c.view());
  EXPECT_GE(diagnosis.wrong_elements, 64);
  EXPECT_EQ(diagnosis.last[0], 31);
}

TEST(DiagnosedElements, ShiftedInMemoryAreNoPermutation) {
  Random random(base_seed() + 72);
  for (const Data data : {Data::kNormal, Data::kPositive}) {
    const Inputs inputs = make_inputs(DType::kF32, {64, 256, 64}, data, random);
    const Tensor right = multiply(inputs, DType::kF32);
    for (const Index shift : {1, 2, 4095}) {
      const Tensor c = Tensor(right).fill([&](Index i, Index j) {
        const Index source = (i * 64 + j + shift) % 4096;
        return right.get(source / 64, source % 64);
      });
      EXPECT_EQ(diagnosis_of(inputs.operation(), c.view()).cause, Cause::kUnknown) << shift;
    }
  }
}

// The estimate of an allowance is above the true one on normal data, and far below it where each of
// two lanes has one sign.
TEST(DiagnosedElements, AreThoseThatTheCheckProvedWrong) {
  Random random(base_seed() + 70);
  for (const bool alternates : {false, true}) {
    Inputs inputs = make_inputs(DType::kF32, {8, 4096, 16},
                                alternates ? Data::kPositive : Data::kNormal, random);
    const Tensor a = inputs.a;
    inputs.a.fill([&](Index i, Index k) { return k % 2 == 0 ? a.get(i, k) : -a.get(i, k); });
    const Tensor right = multiply(inputs, DType::kF32);
    Tensor c = right;
    for (const Index row : {1, 3, 5}) c.add(row, 7, 100);
    const Report far = verify(inputs.operation(), c.view(), {.depth = Depth::kExhaustive});
    ASSERT_EQ(far.finding_count, 3);
    c = right;
    for (const Finding& x : far.findings) {
      c.set(x.index[0], 7, x.expected + (x.index[0] == 5 ? 0.9 : 1.1) * x.allowed);
    }
    const Diagnosis diagnosis = diagnosis_of(inputs.operation(), c.view());
    EXPECT_EQ(diagnosis.wrong_elements, 2);
    EXPECT_EQ(diagnosis.last, (Shape{3, 7}));
  }
}

TEST(DiagnosedElements, HaveTheJudgesEstimateOfTheirAllowance) {
  Random random(base_seed() + 82);
  for (int index = 0; index < 500; ++index) {
    const detail::ProductFacts facts = {
        .input = DType::kF32,
        .output = random.pick({DType::kF32, DType::kBF16}),
        .k = random.pick<Index>({1, 16, 4096}),
        .scalars = {random.pick({1.0, -0.3}), random.pick({1.0, 2.0})},
        .has_bias = true,
        .shards = random.pick({1, 4})};
    const detail::ElementBound bound(detail::resolve_precision(
        facts, random.pick({Arithmetic(), Arithmetic::tf32()}),
        random.pick({Bound::kRunning, Bound::kWorstCase}), /*caller_flushes=*/false));
    const double sum = random.normal();
    const double terms = std::abs(sum) * (1 + 100 * random.uniform());
    const double partials = static_cast<double>(facts.k) * std::abs(random.normal());
    const detail::ElementSizes sizes = {random.uniform(), std::abs(sum), random.uniform()};
    const double full =
        detail::ElementJudge(bound).estimate_allowance({0, 0, sum, terms, partials}, sizes);
    // They differ in products of two units.
    ASSERT_NEAR(detail::PlainEstimate(bound)(sum, terms, partials, sizes), full, full / 32);
  }
}

TEST(DiagnosisText, DrawsAMap) {
  const Inputs inputs = {Tensor(DType::kF32, 3, 1).fill_with(1),
                         Tensor(DType::kF32, 1, 200).fill_with(1)};
  Tensor c = multiply(inputs, DType::kF32);
  ASSERT_THAT(fault::fill(c.writable(), {{1, 187}, {2, 13}}, kNan), is_ok());
  const std::string clear(46, '.');
  EXPECT_EQ(to_string(diagnosis_of(inputs.operation(), c.view())),
            "26 of 600 elements wrong, from [1, 187] to [2, 199]; 26 NaN\n"
            "  place: a tile\n"
            "  map in cells of 1 x 4: . right, + some wrong, # half or more\n"
            "       0 " +
                clear + "....\n       1 " + clear + "+###\n       2 " + clear + "+###");
}

TEST(DiagnosisErrors, NeedAFailureAndItsOperands) {
  Random random(38);
  const Inputs inputs = make_inputs(DType::kF32, {8, 8, 8}, Data::kNormal, random);
  Tensor c = multiply(inputs, DType::kF32);
  EXPECT_EQ(
      diagnose(verify(inputs.operation(), c.view()), inputs.operation(), c.view()).wrong_elements,
      0);
  c.fill_with(0);
  const Report report = verify(inputs.operation(), c.view());
  auto weights = prepare_mm(inputs.b.view());
  EXPECT_EQ(diagnose(report, inputs.operation(*weights), c.view()).wrong_elements, 64);
  weights->detach();
  EXPECT_THAT(diagnose(report, inputs.operation(*weights), c.view()).status,
              is_invalid("detached"));
  EXPECT_THAT(diagnose(report, mm(inputs.a.row(0), inputs.b.view()), c.row(0)).status,
              is_invalid("[8, 8]", "[1, 8]"));
}

}  // namespace
}  // namespace matcheck::test
