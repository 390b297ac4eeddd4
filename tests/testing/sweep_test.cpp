#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <set>
#include <string>
#include <vector>

#include "matcheck/testing/detail/elements.h"
#include "support/checks.h"

namespace matcheck::test {
namespace {

enum class Bug : std::uint8_t {
  kNone,
  kDropsKTail,
  kSkipsLastColumns,
  kSkipsLastRows,
  kSkipsOneBatch,
  kTransposesSquareA,
  kIgnoresPadding,
  kForgetsBias,
  kAddsBiasTwice,
  kIgnoresAlpha,
  kReadsBiasAtBetaZero,
  kUsesTf32,
  kAccumulatesIntoOutput,
  kReadsPastK,
  kWritesPastLastRow,
  kClobbersA,
};

float& element(const TensorView& x, Index batch, Index row, Index column) {
  const int rank = x.shape.rank();
  const Index offset = (rank == 3 ? batch * x.strides[0] : 0) + row * x.strides[rank - 2] +
                       column * x.strides[rank - 1];
  return static_cast<float*>(const_cast<void*>(x.data))[offset];
}

struct NaiveKernel {
  [[nodiscard]] float dot(const KernelCall& call, Index batch, Index i, Index j) const {
    TensorView a = call.a;
    if (bug == Bug::kTransposesSquareA && call.m == call.k) std::swap(a.strides[1], a.strides[2]);
    if (bug == Bug::kIgnoresPadding && call.a_layout == SweepLayout::kPaddedRowMajor)
      a.strides[1] = call.k;
    const bool reads_past =
        bug == Bug::kReadsPastK && call.k % 2 == 1 && call.n == 1 && call.batch == 1;
    const Index depth = bug == Bug::kDropsKTail && call.k > 16 ? call.k / 16 * 16 : call.k;
    const auto read = [&](float value) {
      return bug == Bug::kUsesTf32 ? static_cast<float>(round_to(value, DType::kF32, 11, false))
                                   : value;
    };
    float sum = reads_past ? 0 * element(call.b, batch, call.k, j) : 0;
    for (Index k = 0; k < depth; ++k)
      sum += read(element(a, batch, i, k)) * read(element(call.b, batch, k, j));
    return sum;
  }

  void compute(const KernelCall& call, Index batch, Index i, Index j) const {
    const auto beta = static_cast<float>(call.scalars.beta);
    const auto alpha = static_cast<float>(
        bug == Bug::kIgnoresAlpha && call.scalars.alpha != 0 ? 1 : call.scalars.alpha);
    float value = alpha * dot(call, batch, i, j);
    if ((beta != 0 && bug != Bug::kForgetsBias) || bug == Bug::kReadsBiasAtBetaZero) {
      value += (bug == Bug::kAddsBiasTwice ? 2 * beta : beta) * element(*call.bias, batch, i, j);
    }
    float& c = element(call.c, batch, i, j);
    c = bug == Bug::kAccumulatesIntoOutput ? c + value : value;
  }

  void operator()(const KernelCall& call) const {
    const Index rows = bug == Bug::kSkipsLastRows && call.m > 4 ? call.m / 4 * 4 : call.m;
    const Index columns = bug == Bug::kSkipsLastColumns && call.n > 8 ? call.n / 8 * 8 : call.n;
    for (Index batch = 0; batch < call.batch; ++batch) {
      if (bug == Bug::kSkipsOneBatch && batch == 4) continue;
      for (Index index = 0; index < rows * columns; ++index)
        compute(call, batch, index / columns, index % columns);
    }
    if (call.batch * call.m * call.n * call.k == 0) return;
    if (bug == Bug::kWritesPastLastRow && call.m % 4 == 3)
      element(call.c, call.batch - 1, call.m, call.n - 1) = 0;
    if (bug == Bug::kClobbersA) element(call.a, 0, 0, 0) += 1;
  }

  Bug bug;
};

const std::vector kEveryLayout = {SweepLayout::kRowMajor,       SweepLayout::kColumnMajor,
                                  SweepLayout::kPaddedRowMajor, SweepLayout::kPaddedColumnMajor,
                                  SweepLayout::kStrided,        SweepLayout::kReversed};

SweepOptions with_every_layout(OperationKind operation) {
  return {.operation = operation,
          .a_layouts = kEveryLayout,
          .b_layouts = kEveryLayout,
          .c_layouts = kEveryLayout,
          .cases = 150,
          .seed = base_seed() + 1};
}

TEST(Sweep, PassesOpenBlas) {
  EXPECT_EQ(to_string(sweep(run_openblas)),
            "pass: sweep with seed 1: cases passed 500, declined 0, inconclusive 0");
  EXPECT_THAT(
      sweep(run_openblas, {.operation = OperationKind::kAddmm, .cases = 200, .seed = base_seed()}),
      passes());
}

TEST(Sweep, PassesEigen) {
  for (const OperationKind operation :
       {OperationKind::kMm, OperationKind::kBmm, OperationKind::kBaddbmm}) {
    EXPECT_THAT(sweep(run_eigen, with_every_layout(operation)), passes());
  }
}

struct PlantedBug {
  Bug bug;
  Defect defect;
  /// Part of the smallest case's text, and of the diagnosis.
  std::string smallest;
  std::string named = {};
};

class PlantedBugs : public testing::TestWithParam<PlantedBug> {};

TEST_P(PlantedBugs, AreFoundNamedAndShrunk) {
  const PlantedBug& planted = GetParam();
  const NaiveKernel kernel = {planted.bug};
  const SweepOptions options = {.operation = OperationKind::kBaddbmm, .max_extent = 129};
  const SweepReport report = sweep(kernel, options);
  SCOPED_TRACE(report);
  EXPECT_EQ(report.defect, planted.defect);
  EXPECT_EQ(report.ok(), planted.bug == Bug::kNone);
  if (report.ok()) return;
  EXPECT_THAT(to_string(report.smallest), has_all(planted.smallest));
  EXPECT_THAT(to_string(report), has_all("fail: sweep with seed 1", planted.named));
  EXPECT_EQ(sweep_case(kernel, report.smallest, options).defect, planted.defect);
  EXPECT_THAT(sweep_case(NaiveKernel{Bug::kNone}, report.smallest, options), passes());
}

INSTANTIATE_TEST_SUITE_P(
    Sweep, PlantedBugs,
    testing::ValuesIn(std::vector<PlantedBug>{
        {Bug::kNone, Defect::kNone, ""},
        {Bug::kDropsKTail, Defect::kWrongValues, "m 1, n 1, k 17;",
         "only the first 16 of 17 terms"},
        {Bug::kSkipsLastColumns, Defect::kUnwrittenOutput, "m 1, n 9, k 1;",
         "the trailing columns"},
        {Bug::kSkipsLastRows, Defect::kUnwrittenOutput, "m 5, n 1, k 1;", "the trailing rows"},
        {Bug::kSkipsOneBatch, Defect::kUnwrittenOutput, "batch 5, m 1, n 1, k 1;", "one batch"},
        {Bug::kTransposesSquareA, Defect::kWrongValues, "m 2, n 1, k 2;",
         "a transposed operand: the left"},
        {Bug::kIgnoresPadding, Defect::kWrongValues,
         "m 2, n 1, k 1; a padded row-major, b row-major"},
        {Bug::kForgetsBias, Defect::kWrongValues, "m 1, n 1, k 1;", "a missing bias"},
        {Bug::kAddsBiasTwice, Defect::kWrongValues, "m 1, n 1, k 1;", "a doubled bias"},
        {Bug::kIgnoresAlpha, Defect::kWrongValues, "; alpha ", "a uniform scale"},
        {Bug::kReadsBiasAtBetaZero, Defect::kWrongValues, "beta 0", "NaN"},
        {Bug::kUsesTf32, Defect::kWrongValues, "m 1, n 1, k 1;", "consistent with TF32"},
        {Bug::kAccumulatesIntoOutput, Defect::kReadsOutput, "m 1, n 1, k 1;", "old contents"},
        {Bug::kReadsPastK, Defect::kReadsOutsideInput, "m 1, n 1, k 1;", "reads outside an input"},
        {Bug::kWritesPastLastRow, Defect::kWritesOutsideOutput, "m 3, n 1, k 1;", "writes outside"},
        {Bug::kClobbersA, Defect::kWritesToInput, "m 1, n 1, k 1;", "writes to an input"}}),
    [](const auto& test) { return std::to_string(static_cast<int>(test.param.bug)); });

TEST(Sweep, PassesTf32OnceItIsDeclared) {
  EXPECT_THAT(sweep(NaiveKernel{Bug::kUsesTf32}, {.operation = OperationKind::kAddmm,
                                                  .arithmetic = Arithmetic::tf32(),
                                                  .max_extent = 65,
                                                  .cases = 200}),
              passes());
}

/// A linear layer through the tests' model kernel, for contiguous tensors of any dtype.
void run_model_linear(const KernelCall& call, bool saturates_pairs) {
  const auto copy = [](const TensorView& x, Index rows, Index columns, Layout layout) {
    Tensor tensor(x.dtype, rows, columns, layout);
    std::copy_n(static_cast<const std::byte*>(x.data), tensor.bytes().size(), tensor.address());
    return tensor;
  };
  const Inputs inputs = {copy(call.a, call.m, call.k, Layout::kRowMajor),
                         copy(call.b, call.k, call.n, Layout::kColumnMajor),
                         copy(*call.bias, 1, call.n, Layout::kRowMajor)};
  Tensor c = multiply(inputs, call.c.dtype);
  for (Index index = 0; saturates_pairs && index < call.m * call.n * (call.k / 2); ++index) {
    const Index i = index % call.m;
    const Index j = index / call.m % call.n;
    const Index k = index / call.m / call.n * 2;
    const double pair =
        inputs.a.get(i, k) * inputs.b.get(k, j) + inputs.a.get(i, k + 1) * inputs.b.get(k + 1, j);
    c.add(i, j, std::clamp(pair, -32768.0, 32767.0) - pair);
  }
  std::copy_n(c.address(), c.bytes().size(), call.c.mutable_data<std::byte>());
}

SweepOptions contiguous_linear(DType input, DType output) {
  const std::vector layouts = {SweepLayout::kRowMajor};
  return {.operation = OperationKind::kLinear,
          .input_dtype = input,
          .output_dtype = output,
          .a_layouts = layouts,
          .b_layouts = layouts,
          .c_layouts = layouts,
          .max_extent = 65,
          .cases = 60,
          .seed = base_seed()};
}

TEST(Sweep, PassesACorrectKernelInEveryDType) {
  for (const Types types : kAllTypes) {
    EXPECT_THAT(sweep([](const KernelCall& call) { run_model_linear(call, false); },
                      contiguous_linear(types.input, types.output)),
                passes())
        << types;
  }
}

TEST(Sweep, FindsPairsThatSaturateAtInt16) {
  SweepOptions options = contiguous_linear(DType::kU8, DType::kI32);
  options.b_dtype = DType::kI8;
  EXPECT_EQ(sweep([](const KernelCall& call) { run_model_linear(call, true); }, options).defect,
            Defect::kWrongValues);
}

/// The element of an f32 or i8 tensor at an index.
double value_at(const TensorView& x, const Shape& index) {
  Index offset = 0;
  for (int axis = 0; axis < index.rank(); ++axis) offset += index[axis] * x.strides[axis];
  if (x.dtype == DType::kI8) return static_cast<const std::int8_t*>(x.data)[offset];
  return static_cast<const float*>(x.data)[offset];
}

/// Fills an f32 output with `value(index)`.
template <class Value>
void write_output(const KernelCall& call, const Value& value) {
  detail::for_each_address(call.c, [&](const Shape& index, std::byte* address) {
    const auto result = static_cast<float>(value(index));
    std::memcpy(address, &result, sizeof(result));
  });
}

/// `kernel(call, has_bug)` must pass without its bug. Returns the smallest case that shows it.
template <class Kernel>
std::string smallest_case_of(const Kernel& kernel, SweepOptions options) {
  options.max_extent = 33;
  options.cases = 60;
  EXPECT_THAT(sweep([&](const KernelCall& call) { kernel(call, false); }, options), passes());
  const SweepReport report = sweep([&](const KernelCall& call) { kernel(call, true); }, options);
  EXPECT_EQ(report.defect, Defect::kWrongValues) << report;
  return to_string(report.smallest);
}

TEST(Sweep, FindsAScaleFromTheWrongBlock) {
  const auto kernel = [](const KernelCall& call, bool has_bug) {
    write_output(call, [&](const Shape& at) {
      double sum = 0;
      for (Index k = 0; k < call.k; ++k) {
        sum += value_at(call.a, {at[0], k}) * value_at(call.b, {k, at[1]}) *
               value_at(*call.b_scales, {has_bug ? k / 16 : k / 8, at[1]});
      }
      return sum;
    });
  };
  SweepOptions options = with_every_layout(OperationKind::kMm);
  options.b_dtype = DType::kI8;
  options.b_quantization = SweepQuantization{.block_k = 8};
  options.seed = 1;
  EXPECT_THAT(smallest_case_of(kernel, options), has_all("m 1, n 1, k 9;"));
}

TEST(Sweep, FindsARequantisedOutputThatWrapsOrIsCut) {
  for (const bool wraps : {false, true}) {
    const auto kernel = [wraps](const KernelCall& call, bool has_bug) {
      detail::for_each_address(call.c, [&](const Shape& at, std::byte* address) {
        double sum = 0;
        for (Index k = 0; k < call.k; ++k)
          sum += value_at(call.a, {at[0], k}) * value_at(call.b, {at[1], k});
        sum = sum * value_at(*call.a_scales, {at[0], 0}) * value_at(*call.b_scales, {at[1], 0}) +
              value_at(*call.bias, {at[1]});
        auto code = std::llround(has_bug && !wraps ? std::trunc(sum) : sum);
        if (!has_bug || !wraps) code = std::clamp(code, -128LL, 127LL);
        *address = static_cast<std::byte>(code);
      });
    };
    SweepOptions options = contiguous_linear(DType::kI8, DType::kI8);
    options.a_quantization = options.b_quantization = SweepQuantization{};
    smallest_case_of(kernel, options);
    const SweepReport report = sweep([&](const KernelCall& call) { kernel(call, true); }, options);
    EXPECT_GT(report.diagnosis.wrong_elements, 0) << report;
    EXPECT_EQ(report.diagnosis.cause, wraps ? Cause::kUnknown : Cause::kTruncatedOutput) << report;
  }
}

TEST(Sweep, FindsACausalMaskThatLeaksOneKey) {
  const auto kernel = [](const KernelCall& call, bool has_bug) {
    write_output(call, [&](const Shape& at) {
      const Index head = at[1] / call.heads_per_key;
      const Index seen = call.attention.is_causal ? at[2] + (has_bug ? 2 : 1) : call.n;
      double sum = 0;
      double total = 0;
      for (Index key = 0; key < std::min(seen, call.n); ++key) {
        double score = 0;
        for (Index k = 0; k < call.k; ++k)
          score +=
              value_at(call.a, {at[0], at[1], at[2], k}) * value_at(call.b, {at[0], head, key, k});
        const double weight = std::exp(score / std::sqrt(static_cast<double>(call.k)));
        sum += weight * value_at(*call.value, {at[0], head, key, at[3]});
        total += weight;
      }
      return sum / total;
    });
  };
  EXPECT_THAT(
      smallest_case_of(kernel, {.operation = OperationKind::kAttention,
                                .a_layouts = kEveryLayout,
                                .data = {DataKind::kNormal},
                                .features = {SweepFeature::kCausal, SweepFeature::kGroupedHeads}}),
      has_all("heads 1, key heads 1, queries 1, keys 2, width 1, causal;"));
}

TEST(Sweep, FindsAConvolutionThatRepeatsItsEdge) {
  const auto kernel = [](const KernelCall& call, bool has_bug) {
    write_output(call, [&](const Shape& at) {
      double sum = 0;
      for (Index term = 0; term < call.k * call.taps[0]; ++term) {
        const Index x =
            at[2] * call.convolution.stride[0] + term / call.k - call.convolution.padding[0];
        const Index inside = std::clamp<Index>(x, 0, call.image[0] - 1);
        if (x != inside && !has_bug) continue;
        sum += value_at(call.a, {at[0], term % call.k, inside}) *
               value_at(call.b, {at[1], term % call.k, term / call.k});
      }
      return sum;
    });
  };
  EXPECT_THAT(smallest_case_of(kernel, {.operation = OperationKind::kConvolution,
                                        .c_layouts = kEveryLayout,
                                        .features = {SweepFeature::kStride, SweepFeature::kPadding},
                                        .spatial_axes = 1}),
              has_all("channels 1 to 1, image [1], taps [1], padding [1];"));
}

TEST(Sweep, KeepsToWhatTheKernelSupportsAndRepeatsWithItsSeed) {
  const auto cases_of = [](std::uint64_t seed) {
    std::set<std::string> cases;
    const auto kernel = [&](const KernelCall& call) {
      EXPECT_TRUE(call.m > 0 && call.m % 16 == 0 && call.k % 24 == 0 && call.k <= 100) << call;
      EXPECT_EQ(reinterpret_cast<std::uintptr_t>(call.a.data) % 64, 0);
      cases.insert(to_string(call));
      return false;
    };
    const SweepReport report = sweep(kernel, {.a_layouts = {SweepLayout::kColumnMajor},
                                              .max_extent = 100,
                                              .m_multiple = 16,
                                              .k_multiple = 24,
                                              .includes_empty = false,
                                              .cases = 40,
                                              .seed = seed});
    EXPECT_THAT(report, has_verdict(Verdict::kInconclusive))
        << "a kernel that ran nothing has not passed";
    EXPECT_EQ(report.declined_cases, 40);
    return cases;
  };
  EXPECT_EQ(cases_of(5), cases_of(5));
  EXPECT_NE(cases_of(5), cases_of(6));
}

TEST(Sweep, BadOptionsAreErrorsBeforeTheKernelRuns) {
  const auto kernel = [](const KernelCall&) { ADD_FAILURE(); };
  EXPECT_THAT(sweep(kernel, {.cases = 0}), errs(is_invalid("sweep: cases is 0")));
  EXPECT_THAT(sweep(kernel, {.max_extent = 1 << 30}), errs(is_invalid("max_extent", "65537")));
  EXPECT_THAT(sweep(kernel, {.k_multiple = 0}), errs(is_invalid("k_multiple")));
  EXPECT_THAT(sweep(kernel, {.data = {}}), errs(is_invalid("empty")));
  EXPECT_THAT(sweep(kernel, {.operation = OperationKind::kMatmul}), errs(is_invalid("matmul")));
  EXPECT_THAT(sweep(kernel, {.output_dtype = DType::kI32}), errs(is_invalid("i32")));
  EXPECT_THAT(sweep_case(kernel, {.m = -1}), errs(is_invalid("m is -1")));
  EXPECT_THAT(sweep_case(kernel, {.m = 60000, .n = 60000}), errs(is_invalid("elements")));
}

}  // namespace
}  // namespace matcheck::test
