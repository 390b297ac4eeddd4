#include "support/planted_causes.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>
#include <vector>

#include "support/attention_case.h"
#include "support/kernels.h"

namespace matcheck::test {
namespace {

constexpr Types kSingle = {DType::kF32, DType::kF32};
constexpr Types kHalf = {DType::kF16, DType::kF16};
constexpr Types kBrain = {DType::kBF16, DType::kBF16};
constexpr Types kHalfToSingle = {DType::kF16, DType::kF32};
constexpr Types kBrainToSingle = {DType::kBF16, DType::kF32};

/// A name is right if it has the cause, and `words` in its explanation.
Naming name_failure(const Operation& operation, const TensorView& output, Cause cause,
                    const std::string& words, const std::string& setup) {
  const Report report = verify(operation, output, {.depth = Depth::kExhaustive, .max_findings = 1});
  if (report.verdict != Verdict::kFail) return {Naming::Outcome::kUnnoticed, setup};
  const Diagnosis diagnosis = diagnose(report, operation, output);
  const std::string text = to_string(diagnosis);
  const std::string line = text.substr(0, text.find('\n'));
  const bool is_right = diagnosis.cause == cause && line.find(words) != std::string::npos;
  const auto otherwise =
      diagnosis.cause == Cause::kUnknown ? Naming::Outcome::kUnnamed : Naming::Outcome::kWrong;
  return {is_right ? Naming::Outcome::kRight : otherwise, setup + " \"" + words + "\": " + line};
}

/// Each index below `count` in another's place, or only some of them.
std::vector<Index> some_permutation(Index count, Random& random) {
  std::vector<Index> order(static_cast<std::size_t>(count));
  std::iota(order.begin(), order.end(), 0);
  const auto run = random.pick<Index>({1, 2, count / 2});
  const auto first = order.begin() + random.below(count - 2 * run + 1);
  switch (random.below(3)) {
    case 0:
      std::swap_ranges(first, first + run, first + run);
      break;
    case 1:
      std::rotate(order.begin(), order.begin() + run, order.end());
      break;
    default:
      for (Index last = count - 1; last > 0; --last)
        std::iter_swap(order.begin() + last, order.begin() + random.below(last + 1));
  }
  return order;
}

/// A product, and the correct kernel that a mistake is planted in.
class Bench {
 public:
  Bench(Data data, Random& source, std::initializer_list<Types> choices = {}, Index least_rows = 1)
      : random(source),
        types(choices.size() > 0 ? random.pick(choices)
                                 : random.pick<Types>({kSingle,
                                                       kHalf,
                                                       kBrain,
                                                       kBrainToSingle,
                                                       {DType::kF64, DType::kF64},
                                                       {DType::kF8E4M3FN, DType::kBF16},
                                                       {DType::kI8, DType::kI32}})),
        m(std::max(least_rows, random.pick<Index>({1, 8, 16, 33, 64}))),
        k(random.pick<Index>({32, 64, 100, 256, 1024})),
        n(random.pick<Index>({16, 40, 64, 96})),
        inputs(make_inputs(types.input, {m, k, n}, data, random, Layout::kRowMajor,
                           random.pick({Layout::kRowMajor, Layout::kColumnMajor}))),
        kernel{.order = random.pick({Order::kForward, Order::kLanes, Order::kPairwise})},
        data_(data) {
    if (random.one_in(3)) add_bias(1);
  }

  /// Of the product's size, or an eighth of that.
  void add_bias(Index rows) {
    inputs.bias.reset();
    const double size = multiply(inputs, types.output).rms() / random.pick({1, 8});
    inputs.bias = normal_tensor(types.output, rows, n, random, std::isfinite(size) ? size : 1);
  }

  [[nodiscard]] Tensor run(const Inputs& read) const {
    return multiply(read, types.output, kernel);
  }
  [[nodiscard]] Tensor run() const { return run(inputs); }

  [[nodiscard]] Naming name(const Tensor& c, Cause cause, const std::string& words = "") const {
    return name_failure(inputs.operation(), c.view(), cause, words,
                        types.name() + " " + std::string(name_of(data_)) + " " +
                            to_string(Shape{m, k, n}) + (inputs.bias ? " with a bias" : ""));
  }

  Random& random;
  Types types;
  Index m;
  Index k;
  Index n;
  Inputs inputs;
  ModelKernel kernel;

 private:
  Data data_;
};

Naming rounded_inputs(Data data, Random& random) {
  Bench x(data, random, {kSingle, kSingle, kSingle, kHalfToSingle});
  x.kernel.input_bits = x.types.input == DType::kF32 ? random.pick({8, 11, 11, 12}) : 8;
  x.kernel.truncates_inputs = random.one_in(2);
  x.kernel.truncates = random.one_in(4);
  return x.name(x.run(), Cause::kArithmetic,
                std::to_string(x.kernel.input_bits) + " significant bits, " +
                    (x.kernel.truncates_inputs ? "toward zero" : "to nearest"));
}

Naming narrow_accumulator(Data data, Random& random) {
  Bench x(data, random, {kSingle, kHalf, kBrain, kHalfToSingle, kBrainToSingle});
  const DType narrow =
      x.types.input == DType::kF32 ? random.pick({DType::kF16, DType::kBF16}) : x.types.input;
  x.kernel = {
      .order = random.pick({Order::kForward, Order::kForward, Order::kReversed, Order::kLanes}),
      .ways = random.pick<Index>({4, 8, 16}),
      .fuses = x.kernel.order != Order::kPairwise,
      .accumulator = narrow};
  if (x.kernel.order != Order::kForward) x.kernel.fuses = true;
  Tensor c = x.run();
  if (random.one_in(3)) {
    // As a matrix unit does, which adds several exact terms at a time.
    const auto step = random.pick<Index>({4, 8, 16});
    c.fill([&](Index i, Index j) {
      double sum = 0;
      for (Index k = 0; k < x.k; ++k) {
        sum += x.inputs.a.get(i, k) * x.inputs.b.get(k, j);
        if ((k + 1) % step == 0 || k + 1 == x.k) sum = round_to(sum, narrow);
      }
      return sum + x.inputs.bias_at(i, j);
    });
  }
  return x.name(c, Cause::kArithmetic, "the sum was kept in " + std::string(name_of(narrow)));
}

Naming fp8_accumulator(Data data, Random& random) {
  Bench x(data, random, {{DType::kF8E4M3FN, DType::kF32}});
  x.kernel = {.accumulator_bits = 14, .truncates = true};
  x.inputs.bias.reset();
  return x.name(x.run(), Cause::kArithmetic, "a truncating accumulator of 14 bits");
}

Naming rounded_parts(Data data, Random& random) {
  Bench x(data, random, {kSingle, kHalf, kBrain, kHalfToSingle, kBrainToSingle});
  const DType narrow = x.types.input == DType::kF16 ? DType::kF16 : DType::kBF16;
  const auto parts = random.pick<Index>({2, 2, 3, 4, 8, 16});
  const Index length = (x.k + parts - 1) / parts;
  const DType total = random.pick({narrow, DType::kF32});
  Tensor c(x.types.output, x.m, x.n);
  c.fill([&](Index i, Index j) {
    double sum = 0;
    for (Index first = 0; first < x.k; first += length) {
      double part = 0;
      for (Index k = first; k < std::min(x.k, first + length); ++k)
        part = round_to(part + x.inputs.a.get(i, k) * x.inputs.b.get(k, j), DType::kF32);
      sum = round_to(sum + round_to(part, narrow), total);
    }
    return sum + x.inputs.bias_at(i, j);
  });
  return x.name(c, Cause::kArithmetic, "parts, each rounded to " + std::string(name_of(narrow)));
}

Naming truncated_output(Data data, Random& random) {
  Bench x(data, random, {kHalf, kBrain, {DType::kF8E4M3FN, DType::kBF16}, kBrainToSingle});
  const DType stored = x.types.output == DType::kF32 ? DType::kBF16 : x.types.output;
  const Tensor sums = multiply(x.inputs, DType::kF32, x.kernel);
  Tensor c(x.types.output, x.m, x.n);
  c.fill([&](Index i, Index j) {
    return round_to(sums.get(i, j), stored, significant_bits(stored), true);
  });
  return x.name(c, Cause::kTruncatedOutput);
}

Naming permuted_lines(Data data, Random& random, bool by_rows) {
  Bench x(data, random, {}, by_rows ? 4 : 1);
  const std::vector<Index> order = some_permutation(by_rows ? x.m : x.n, random);
  const auto permuted = [&](const Tensor& own) {
    return Tensor(own).fill([&](Index i, Index j) {
      const Index source = order[static_cast<std::size_t>(by_rows ? i : j)];
      return by_rows ? own.get(source, j) : own.get(i, source);
    });
  };
  Inputs read = x.inputs;
  Tensor& factor = by_rows ? read.a : read.b;
  factor = permuted(factor);
  return x.name(random.one_in(2) ? x.run(read) : permuted(x.run()),
                by_rows ? Cause::kPermutedRows : Cause::kPermutedColumns);
}

/// Sets each element to the one that another leading stride leads to, or to 0 past the end.
void misread_with(Index stride, Tensor& x) {
  const Tensor own = x;
  const bool is_by_rows = own.column_stride() == 1;
  const Index length = is_by_rows ? own.columns() : own.rows();
  x.fill([&](Index i, Index j) {
    const Index offset = is_by_rows ? i * stride + j : j * stride + i;
    if (offset >= own.rows() * own.columns()) return 0.0;
    return is_by_rows ? own.get(offset / length, offset % length)
                      : own.get(offset % length, offset / length);
  });
}

Naming wrong_stride(Data data, Random& random) {
  Bench x(data, random, {}, 4);
  Inputs read = x.inputs;
  const bool is_a = random.one_in(2);
  Tensor& factor = is_a ? read.a : read.b;
  const Index own = std::max(factor.row_stride(), factor.column_stride());
  const Index other = factor.rows() * factor.columns() / own;
  misread_with(random.pick<Index>({own / 2, own - 1, own - 8, 0, std::min(other, own / 4)}),
               factor);
  return x.name(x.run(read), Cause::kWrongStride, is_a ? "left" : "right");
}

Naming transposed_operand(Data data, Random& random) {
  Bench x(data, random, {}, 4);
  Inputs read = x.inputs;
  read.a.fill(
      [&](Index i, Index k) { return x.inputs.a.get((k * x.m + i) / x.k, (k * x.m + i) % x.k); });
  return x.name(x.run(read), Cause::kTransposedA);
}

Naming misread_bias(Data data, Random& random) {
  Bench x(data, random, {}, 4);
  const Index kind = random.below(4);
  x.add_bias(kind == 0 ? x.m : 1);
  Inputs read = x.inputs;
  read.bias = Tensor(x.types.output, x.m, x.n).fill([&](Index i, Index j) {
    const std::array<Index, 4> columns = {j, 0, i % x.n, j % 8};
    return x.inputs.bias_at(0, columns.at(static_cast<std::size_t>(kind)));
  });
  return x.name(x.run(read), Cause::kMisreadBias);
}

Naming miscounted_bias(Data data, Random& random) {
  Bench x(data, random);
  x.add_bias(1);
  Inputs read = x.inputs;
  read.scalars.beta = random.pick({0, 2});
  return x.name(x.run(read), read.scalars.beta == 0 ? Cause::kMissingBias : Cause::kDoubledBias);
}

Naming dropped_tail(Data data, Random& random) {
  Bench x(data, random);
  const Index kept = x.k - random.pick<Index>({1, 4, 16, x.k / 2});
  Inputs read = x.inputs;
  read.a.fill([&](Index i, Index k) { return k < kept ? x.inputs.a.get(i, k) : 0; });
  return x.name(x.run(read), Cause::kDroppedKTail);
}

Naming uniform_scale(Data data, Random& random) {
  Bench x(data, random);
  Inputs read = x.inputs;
  read.scalars.alpha = x.types.is_exact() ? -2 : random.pick({0.5, 0.9, 1.25, -1.0});
  if (x.types.output == DType::kF32 && random.one_in(2)) read.scalars.alpha = 1 - 0x1.6p-11;
  return x.name(x.run(read), Cause::kUniformScale);
}

/// From the size of a rounding to that of the results, on all elements or a few.
Naming noise(Data data, Random& random) {
  Bench x(data, random);
  Tensor c = x.run();
  const double size =
      c.rms() *
      std::exp2(-random.uniform() *
                std::min(16, significant_bits(x.types.is_exact() ? DType::kF32 : x.types.output)));
  const auto rarity = random.pick<Index>({1, 1, 1, 4});
  const bool is_relative = random.one_in(3) && !x.types.is_exact();
  const double rms = c.rms();
  c.fill([&](Index i, Index j) {
    const double gain = is_relative ? c.get(i, j) / rms : 1;
    return c.get(i, j) + (random.one_in(rarity) ? gain * size * random.normal() : 0);
  });
  return x.name(c, Cause::kUnknown);
}

AttentionCase some_attention(Random& random) {
  const auto key_heads = random.pick<Index>({2, 4});
  const auto queries = random.pick<Index>({1, 5, 16, 33});
  const AttentionSize size = {.heads = key_heads * random.pick<Index>({2, 3}),
                              .key_heads = key_heads,
                              .queries = queries,
                              .keys = queries + random.pick<Index>({1, 7, 40}),
                              .width = random.pick<Index>({16, 32, 64}),
                              .value_width = random.pick<Index>({16, 32})};
  AttentionCase inputs(random.pick({DType::kF32, DType::kF16, DType::kBF16}), size, random);
  inputs.options = {.is_causal = random.one_in(2), .causal_align = CausalAlign::kBottomRight};
  return inputs;
}

Naming name_attention(const AttentionCase& asked, const Tensor& output, Cause cause) {
  return name_failure(asked.operation(), AttentionCase::heads_of(output, asked.heads), cause, "",
                      std::string(name_of(output.dtype())) + " attention " +
                          to_string(Shape{asked.heads, asked.queries, asked.keys, asked.width}));
}
Naming name_attention(const AttentionCase& asked, const AttentionCase& done, Cause cause) {
  return name_attention(asked, done.attend(asked.query.dtype(), DType::kF32), cause);
}

/// Hides the keys more than `last` beyond a query's index.
Tensor diagonal_mask(const AttentionCase& x, Index last) {
  return Tensor(DType::kF32, x.queries, x.keys).fill([&](Index query, Index key) {
    return key <= query + last ? 0 : -kInfinity;
  });
}

Naming shifted_mask(Data /*data*/, Random& random) {
  AttentionCase asked = some_attention(random);
  const Index level = asked.keys - asked.queries;
  // A shift by `level` would be a misaligned mask.
  const Index shift = level == 1 ? 1 : random.pick<Index>({1, -1, 2});
  asked.options.is_causal = true;
  AttentionCase done = asked;
  if (random.one_in(3)) {
    asked.options.window = std::pair(6, -1);
    done.options.window = std::pair(6 + shift, -1);
    return name_attention(asked, done, Cause::kShiftedMask);
  }
  done.options.is_causal = false;
  done.mask = diagonal_mask(asked, level + shift);
  if (random.one_in(2)) {
    asked.options.is_causal = false;
    asked.mask = diagonal_mask(asked, level);
  }
  return name_attention(asked, done, Cause::kShiftedMask);
}

Naming misaligned_mask(Data /*data*/, Random& random) {
  AttentionCase asked = some_attention(random);
  asked.options.is_causal = true;
  AttentionCase done = asked;
  (random.one_in(2) ? asked : done).options.causal_align = CausalAlign::kTopLeft;
  return name_attention(asked, done, Cause::kMisalignedMask);
}

Naming wrong_scale(Data /*data*/, Random& random) {
  const AttentionCase asked = some_attention(random);
  AttentionCase done = asked;
  const double own = 1 / std::sqrt(static_cast<double>(asked.width));
  done.options.scale =
      random.pick({1.0, own * own, own * 1.4427, own * 1.02, own * (0.5 + random.uniform())});
  return name_attention(asked, done, Cause::kWrongScale);
}

Naming wrong_grouping(Data /*data*/, Random& random) {
  const AttentionCase asked = some_attention(random);
  const auto group = random.pick<Index>({1, 1, asked.heads});
  AttentionCase done = asked;
  done.key_heads = asked.heads;
  for (Tensor* const x : {&done.key, &done.value}) {
    *x = Tensor(x->dtype(), asked.heads * asked.keys, x->columns()).fill([&](Index row, Index j) {
      return x->get(row / asked.keys / group % asked.key_heads * asked.keys + row % asked.keys, j);
    });
  }
  return name_attention(asked, done, Cause::kWrongHeadGrouping);
}

Naming attention_noise(Data /*data*/, Random& random) {
  const AttentionCase asked = some_attention(random);
  Tensor output = asked.attend(asked.query.dtype(), DType::kF32);
  const double size = output.rms() * std::exp2(-12 * random.uniform());
  output.fill([&](Index i, Index j) { return output.get(i, j) + size * random.normal(); });
  return name_attention(asked, output, Cause::kUnknown);
}

}  // namespace

std::span<const PlantedCause> planted_causes() {
  static constexpr std::array<PlantedCause, 19> kAll = {{
      {"input width and rounding", rounded_inputs},
      {"a 16-bit accumulator", narrow_accumulator},
      {"a 14-bit accumulator for fp8", fp8_accumulator},
      {"a sum of rounded parts", rounded_parts},
      {"a truncated output", truncated_output},
      {"permuted rows", [](Data data, Random& x) { return permuted_lines(data, x, true); }},
      {"permuted columns", [](Data data, Random& x) { return permuted_lines(data, x, false); }},
      {"a wrong stride", wrong_stride},
      {"a transposed operand", transposed_operand},
      {"a misread bias", misread_bias},
      {"a missing or doubled bias", miscounted_bias},
      {"a dropped K tail", dropped_tail},
      {"a uniform scale", uniform_scale},
      {"noise", noise},
      {"attention: a shifted mask", shifted_mask},
      {"attention: a misaligned mask", misaligned_mask},
      {"attention: a wrong scale", wrong_scale},
      {"attention: wrong head grouping", wrong_grouping},
      {"attention: noise", attention_noise},
  }};
  return kAll;
}

}  // namespace matcheck::test
