// What `diagnose` calls planted mistakes, and how far an exhaustive check sees rounded inputs.

#include <algorithm>
#include <chrono>

#include "matcheck/verify/detail/confirm/rounding.h"
#include "study.h"
#include "support/attention_case.h"
#include "support/planted_causes.h"

namespace matcheck::test {
namespace {

/// The replays were tuned on other seeds. Whoever tunes them on this one must choose another.
constexpr std::uint64_t kHeldOutSeed = 47'000;

struct Names {
  void add(const Naming& naming) {
    failed += naming.outcome != Naming::Outcome::kUnnoticed ? 1 : 0;
    right += naming.outcome == Naming::Outcome::kRight ? 1 : 0;
    wrong += naming.outcome == Naming::Outcome::kWrong ? 1 : 0;
  }
  void add_to(const Table& table, std::string_view name) const {
    table.add(name, failed, right, failed - right - wrong, wrong);
  }

  std::int64_t failed = 0;
  std::int64_t right = 0;
  std::int64_t wrong = 0;
};

/// The least time of each, over at least 7 turns and a tenth of a second. Taking turns gives them
/// the same machine.
std::pair<double, double> least_seconds(const auto& first, const auto& second) {
  const auto seconds = [](const auto& run) {
    const auto start = std::chrono::steady_clock::now();
    static_cast<void>(run());
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  };
  std::pair<double, double> least = {1e9, 1e9};
  double spent = 0;
  for (int turn = 0; turn < 7 || spent < 0.1; ++turn) {
    const std::array times = {seconds(first), seconds(second)};
    least = {std::min(least.first, times[0]), std::min(least.second, times[1])};
    spent += times[0] + times[1];
  }
  return least;
}

/// A model kernel with that accumulator would take a minute on the largest product.
Tensor sum_in_bf16(const Inputs& inputs) {
  Tensor c(inputs.a.dtype(), inputs.a.rows(), inputs.b.columns());
  const auto columns = static_cast<std::size_t>(c.columns());
  std::vector<double> sums(static_cast<std::size_t>(c.rows()) * columns);
  std::vector<double> b(columns);
  for (Index k = 0; k < inputs.b.rows(); ++k) {
    for (Index j = 0; double& value : b) value = inputs.b.get(k, j++);
    for (Index i = 0; i < c.rows(); ++i) {
      const double a = inputs.a.get(i, k);
      double* const row = &sums[static_cast<std::size_t>(i) * columns];
      for (std::size_t j = 0; j < columns; ++j) row[j] = detail::Rounding{8}(row[j] + a * b[j]);
    }
  }
  return c.fill(
      [&](Index i, Index j) { return sums[static_cast<std::size_t>(i * c.columns() + j)]; });
}

}  // namespace

void study_causes(const StudyPlan& plan) {
  const auto study = [&](std::string_view key, std::string_view title, int cases, const auto& kinds,
                         bool has_attention) {
    const Table table(plan, key, title, {"planted", "failed", "right", "no name", "wrong"});
    Names all;
    for (const PlantedCause& planted : planted_causes()) {
      if (!has_attention && planted.name.starts_with("attention")) continue;
      Random random(static_cast<std::uint64_t>(&planted - planted_causes().data()) + kHeldOutSeed);
      Names names;
      for (int index = 0; index < (plan.is_quick ? 2 : cases); ++index) {
        const Naming naming = planted.plant_and_diagnose(random.pick(kinds), random);
        names.add(naming);
        all.add(naming);
        if (naming.outcome > Naming::Outcome::kRight)
          fmt::print(stderr, "{}: {}\n", planted.name, naming.text);
      }
      names.add_to(table, planted.name);
    }
    all.add_to(table, "all");
  };
  study("causes", "Causes named: normal, positive, sparse and outlier data", 400, kVariedData,
        true);
  study("awkward_causes", "Causes named: constant, periodic, cancelling, tiny and huge data", 100,
        kAwkwardData, false);
}

void study_rounded_inputs(const StudyPlan& plan) {
  constexpr int kProducts = 5;
  const Table table(plan, "rounded_inputs",
                    "Undeclared TF32 that fails an exhaustive check, of 5 each: positive data",
                    {"K", "M", "N", "bias", "OpenBLAS, nearest", "OpenBLAS, cut", "in order",
                     "reversed", "2 lanes", "8 lanes", "2 parts"});
  Random random(5);
  for (const Index k : {1024, 4096, 16384, 65536}) {
    if (plan.is_quick && k > 1024) break;
    for (const auto& [m, n] :
         {std::pair<Index, Index>(32, 32), {8, 16}, {1, 256}, {10, 10}, {8, 8}}) {
      const bool has_bias = m == 10;
      std::array<int, 7> caught = {};
      for (int product = 0; product < kProducts; ++product) {
        Inputs inputs = make_inputs(DType::kF32, {m, k, n}, Data::kPositive, random);
        if (has_bias)
          inputs.bias = normal_tensor(DType::kF32, 1, n, random, static_cast<double>(k) / 4);
        const auto count = [&](const Tensor& c) {
          return verify(inputs.operation(), c.view(), {.depth = Depth::kExhaustive}).ok() ? 0 : 1;
        };
        caught[0] += count(multiply_with_openblas(rounded_to_tf32(inputs), DType::kF32));
        caught[1] += count(multiply_with_openblas(rounded_to_tf32(inputs, true), DType::kF32));
        const auto count_model = [&](ModelKernel kernel) {
          kernel.input_bits = 11;
          return count(multiply(inputs, DType::kF32, kernel));
        };
        caught[2] += count_model({});
        caught[3] += count_model({.order = Order::kReversed});
        caught[4] += count_model({.order = Order::kLanes, .ways = 2});
        caught[5] += count_model({.order = Order::kLanes, .ways = 8});
        caught[6] += count_model({.order = Order::kSplitK, .ways = 2, .promotes = true});
      }
      table.add(k, m, n, has_bias ? "yes" : "no", caught[0], caught[1], caught[2], caught[3],
                caught[4], caught[5], caught[6]);
    }
  }
}

void study_diagnosis_cost(const StudyPlan& plan) {
  const Table table(plan, "diagnosis_cost", "diagnose / an exhaustive check of the right result",
                    {"operation", "check, ms", "one element", "noise", "swapped rows", "a scale",
                     "a stride", "rounded inputs", "a bf16 sum"});
  Random random(6);
  Context context;
  // `mistakes` are those from the scale on.
  const auto add_row = [&](const std::string& name, const Operation& operation, const Tensor& right,
                           const std::vector<Tensor>& mistakes, const auto& view_of) {
    double check = 1e9;
    const auto ratio = [&](const Tensor& wrong) -> std::string {
      const VerifyOptions exhaustive = {.depth = Depth::kExhaustive};
      const Report report = verify(operation, view_of(wrong), exhaustive);
      if (report.verdict != Verdict::kFail) return "";
      const auto [checking, diagnosing] =
          least_seconds([&] { return verify(operation, view_of(right), exhaustive, context); },
                        [&] { return diagnose(report, operation, view_of(wrong), context); });
      check = std::min(check, checking);
      return fmt::format("{:.1f}", diagnosing / checking);
    };
    const double rms = right.rms();
    Tensor one = right;
    one.add(0, 7, rms);
    const Tensor noisy = Tensor(right).fill(
        [&](Index i, Index j) { return right.get(i, j) + rms * random.normal() / 10; });
    const Tensor swapped = Tensor(right).fill(
        [&](Index i, Index j) { return right.get(i ^ std::min<Index>(4, right.rows() / 2), j); });
    std::vector cells = {ratio(one), ratio(noisy), ratio(swapped)};
    for (const Tensor& mistake : mistakes) cells.push_back(ratio(mistake));
    cells.resize(7);
    table.add(name, 1000 * check, cells[0], cells[1], cells[2], cells[3], cells[4], cells[5],
              cells[6]);
  };
  const auto add_rows = [&](Size size, Data data) {
    if (plan.is_quick && size.k > 64) return;
    for (const DType dtype : {DType::kF32, DType::kBF16}) {
      const Inputs inputs = make_inputs(dtype, size, data, random);
      const auto with_a = [&](const auto& value) {
        return multiply_with_openblas({Tensor(inputs.a).fill(value), inputs.b}, dtype);
      };
      const auto at_half_stride = [&](Index i, Index k) {
        const Index offset = i * size.k / 2 + k;
        return inputs.a.get(offset / size.k, offset % size.k);
      };
      add_row(
          fmt::format("{} {} x {} x {}{}", name_of(dtype), size.m, size.k, size.n,
                      data == Data::kPositive ? ", positive" : ""),
          inputs.operation(), multiply_with_openblas(inputs, dtype),
          {with_a([&](Index i, Index k) { return 2 * inputs.a.get(i, k); }), with_a(at_half_stride),
           multiply_with_openblas(rounded_to_tf32(inputs), dtype), sum_in_bf16(inputs)},
          [](const Tensor& c) { return c.view(); });
    }
  };
  for (const Size size : {Size{1024, 1024, 1024},
                          {16, 4096, 4096},
                          {1, 4096, 4096},
                          {256, 256, 256},
                          {128, 4096, 128},
                          {64, 16384, 64},
                          {64, 4096, 64},
                          {64, 1024, 64},
                          {64, 256, 64},
                          {64, 64, 64},
                          {32, 1024, 32},
                          {32, 32, 32},
                          {16, 4096, 16},
                          {16, 16, 16},
                          {4, 512, 128},
                          {1, 256, 64},
                          {8, 64, 8}})
    add_rows(size, Data::kNormal);
  for (const Size size :
       {Size{256, 256, 256}, {64, 16384, 64}, {32, 1024, 32}, {16, 4096, 16}, {4, 512, 128}})
    add_rows(size, Data::kPositive);
  const Index tokens = plan.is_quick ? 8 : 256;
  AttentionCase inputs(DType::kBF16, {8, 2, tokens, tokens, 64, 64}, random);
  inputs.options.is_causal = true;
  AttentionCase unscaled = inputs;
  unscaled.options.scale = 1;
  add_row(fmt::format("bf16 attention, 8 x {} x 64", tokens), inputs.operation(),
          inputs.attend(DType::kBF16), {unscaled.attend(DType::kBF16)},
          [](const Tensor& c) { return AttentionCase::heads_of(c, 8); });
}

}  // namespace matcheck::test
