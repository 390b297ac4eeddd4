// Faults shaped like public kernel bugs, in every dtype. Each must fail at the right place.

#include <algorithm>
#include <cmath>
#include <vector>

#include "conformance/trial.h"

namespace matcheck::test {
namespace {

struct WrongProducts : Trial {
  Inputs normal_inputs(Index k, Index n) {
    return make_inputs(types.input, {m, k, n}, Data::kNormal, random);
  }
  [[nodiscard]] Tensor result_of(const Inputs& inputs) const {
    return multiply(inputs, types.output);
  }
  /// About twice the size of a product's element, so that it shows in every output type.
  [[nodiscard]] double large_value(Index k) const {
    return 2 * std::sqrt(static_cast<double>(k)) * (types.is_exact() ? 3600 : 1);
  }

  /// The product of `misread`, which is what the kernel made of `inputs`, fails inside `region`.
  void expect_misreading_fails(const Inputs& inputs, const Inputs& misread,
                               const Region& region = anywhere) {
    expect_correct(inputs, result_of(inputs));
    expect_wrong(inputs, result_of(misread), region);
  }

  void dropped_k_tail() {
    const Inputs inputs = normal_inputs(48, 96);
    Inputs misread = inputs;
    misread.a.fill([&](Index i, Index k) { return k < 32 ? inputs.a.get(i, k) : 0; });
    expect_misreading_fails(inputs, misread);
  }

  void last_columns_never_written() {
    const Inputs inputs = normal_inputs(40, 96);
    const Tensor right = result_of(inputs);
    const Tensor older = result_of(normal_inputs(40, 96));
    std::vector<Tensor> leftovers = {older, Tensor(older).fill_with(0)};
    if (!types.is_exact()) leftovers.push_back(Tensor(older).fill_with(kNan));
    for (Tensor& c : leftovers) {
      c.fill([&](Index i, Index j) { return (j < 64 ? right : c).get(i, j); });
      expect_wrong(inputs, c, [](Index, Index j) { return j >= 64; });
    }
  }

  void row_stride_ignored() {
    Inputs inputs = normal_inputs(24, 8);
    const Tensor padded = normal_inputs(24, 16).b;
    Inputs misread = inputs;
    inputs.b.fill([&](Index k, Index j) { return padded.get(k, j); });
    misread.b.fill([&](Index k, Index j) { return padded.get(k / 2, k % 2 * 8 + j); });
    expect_misreading_fails(inputs, misread);
  }

  void square_operand_transposed_unless_symmetric() {
    // A single row is its own transpose, so there B takes the fault.
    Inputs inputs = m == 1 ? normal_inputs(40, 40) : normal_inputs(m, 64);
    Tensor Inputs::*const square = m == 1 ? &Inputs::b : &Inputs::a;
    const auto transposed = [&] {
      Inputs misread = inputs;
      (misread.*square).fill([&](Index i, Index j) { return (inputs.*square).get(j, i); });
      return misread;
    };
    expect_misreading_fails(inputs, transposed());

    const Tensor original = inputs.*square;
    (inputs.*square).fill([&](Index i, Index j) {
      return original.get(std::min(i, j), std::max(i, j));
    });
    expect_correct(inputs, result_of(transposed()));
  }

  void blocks_swapped() {
    const Inputs inputs = normal_inputs(40, 64);
    const Tensor right = result_of(inputs);
    const auto moves = [](Index index) { return 4 <= index && index < 12; };
    Tensor c = right;
    require_ok(fault::swap(c.writable(), {{0, 4}, {m, 4}}, {0, 8}));
    expect_wrong(inputs, c, [&](Index, Index j) { return moves(j); });
    if (m == 1) return;
    c = right;
    require_ok(fault::swap(c.writable(), {{4, 0}, {4, 64}}, {8, 0}));
    expect_wrong(inputs, c, [&](Index i, Index) { return moves(i); });
  }

  void zero_points_permuted_with_row_sums_unchanged() {
    Inputs inputs = normal_inputs(32, 64);
    inputs.a.fill([&](Index, Index k) { return k % 4 == 0 ? 1 + random.below(2) : 0; });
    Tensor codes = inputs.b;
    codes.fill([&](Index, Index) { return 4 + random.below(4); });
    const auto dequantised = [&](Index rotation) {
      Inputs made = inputs;
      made.b.fill([&](Index k, Index j) {
        const Index zero_point = (j + (j / 8 == 2 ? rotation : 0)) % 8 / 2;
        return codes.get(k, j) - static_cast<double>(zero_point);
      });
      return made;
    };
    expect_misreading_fails(dequantised(0), dequantised(4),
                            [](Index, Index j) { return j / 8 == 2; });
  }

  void batches_stored_in_the_wrong_slots() {
    constexpr Index kBatch = 6;
    const Inputs inputs = make_inputs(types.input, {kBatch * m, 40, 48}, Data::kNormal, random);
    const Tensor right = result_of(inputs);
    const auto verify_batches = [&](const Tensor& c) {
      return verify(
          bmm(place(inputs.a, {kBatch, m, 40}), place(inputs.b, {kBatch, 40, 48}, {0, 48, 1})),
          place(c, {kBatch, m, 48}), {}, context());
    };
    require_verdict(verify_batches(right), Verdict::kPass);

    Tensor modulo_four = right;
    modulo_four.fill([&](Index i, Index j) { return right.get(i < 2 * m ? i + 4 * m : i, j); });
    require_findings(verify_batches(modulo_four), [](Index batch, Index) { return batch < 2; });

    Tensor first_only = right;
    first_only.fill([&](Index i, Index j) { return i < m ? right.get(i, j) : 0; });
    require_findings(verify_batches(first_only), [](Index batch, Index) { return batch >= 1; });
  }

  void bias_missing_in_one_tile() {
    for (const bool sums_to_zero : {false, true}) {
      Inputs inputs = normal_inputs(32, 96);
      inputs.bias = Tensor(types.output, 1, 96);
      inputs.bias->fill(
          [&](Index, Index j) { return large_value(32) * (sums_to_zero && j % 2 == 1 ? -1 : 1); });
      const Region tile = [&](Index i, Index j) { return i >= m / 2 && j / 16 == 3; };
      Inputs misread = inputs;
      misread.bias = Tensor(types.output, m, 96);
      misread.bias->fill([&](Index i, Index j) { return tile(i, j) ? 0 : inputs.bias_at(i, j); });
      expect_misreading_fails(inputs, misread, tile);
    }
  }

  void bias_broadcast_along_the_wrong_axis() {
    Inputs inputs = normal_inputs(32, 64);
    inputs.bias = normal_tensor(types.output, m, 64, random, large_value(32));
    Inputs misread = inputs;
    misread.bias->fill([&](Index, Index j) { return inputs.bias_at(0, m == 1 ? 0 : j); });
    expect_misreading_fails(inputs, misread,
                            [&](Index i, Index j) { return (m == 1 ? j : i) > 0; });
  }

  void bias_read_although_beta_is_zero() {
    Inputs inputs = normal_inputs(32, 64);
    inputs.bias = Tensor(types.output, 1, 64).fill_with(types.is_exact() ? 7 : kNan);
    const Inputs misread = inputs;
    inputs.scalars.beta = 0;
    expect_misreading_fails(inputs, misread);
  }

  void one_element_off_by_a_power_of_two() {
    const Inputs inputs = normal_inputs(32, 65);
    Tensor c = result_of(inputs);
    Index column = 0;
    for (Index j = 0; j < c.columns(); ++j) {
      if (std::abs(c.get(m - 1, j)) > std::abs(c.get(m - 1, column))) column = j;
    }
    require_ok(fault::scale(c.writable(), {{m - 1, column}}, 4));
    expect_wrong(inputs, c, element(m - 1, column));
  }

  void every_thirty_second_value_zeroed() {
    const Inputs inputs = normal_inputs(32, 256);
    Tensor c = result_of(inputs);
    require_ok(fault::fill(c.writable(), {{0, 5}, {m, 8}, {1, 32}}, 0));
    if (m > 1 || size_bytes(types.output) > 1) {
      return expect_wrong(inputs, c, [](Index, Index j) { return j % 32 == 5; });
    }
    // One checksum covers all these zeros, and in an 8-bit output each is below its stated limit.
    require_verdict(check(inputs, c, Mode::kExhaustive), Verdict::kFail);
    expect_wrong(inputs, c, anywhere, {.groups = 256});
  }

  void top_exponent_bit_flipped() {
    const Inputs inputs = normal_inputs(32, 65);
    Tensor c = result_of(inputs);
    Index column = 0;  // One below 2 in size, so that the flip makes it huge rather than tiny.
    for (Index j = 0; j < c.columns(); ++j) {
      if (std::abs(std::abs(c.get(0, j)) - 1) < std::abs(std::abs(c.get(0, column)) - 1))
        column = j;
    }
    require_ok(fault::flip_bit(c.writable(), {{0, column}}, 8 * size_bytes(types.output) - 2));
    expect_wrong(inputs, c, element(0, column));
  }

  void inputs_zeroed_too_is_seen_only_by_expect() {
    Inputs inputs = normal_inputs(16, 64);
    const auto expected = expect(mm(place(inputs.a), place(inputs.b)), {}, context());
    inputs.a.fill_with(0);
    inputs.b.fill_with(0);
    const Tensor zeros = result_of(inputs);
    expect_correct(inputs, zeros);

    const Report report = verify(*expected, place(zeros), {}, context());
    require_findings(report, anywhere, FindingKind::kChecksum);
  }

  void only_huge_columns_are_right() {
    const auto is_huge = [](Index j) { return j % 33 == 0; };  // One in each group.
    const double gain = size_bytes(types.input) == 1 ? 16 : 1000;
    for (const bool in_bias : {false, true}) {
      Inputs inputs = normal_inputs(8, 256);
      if (in_bias) {
        const double huge =
            size_bytes(types.output) == 1 ? 256 : 1e4 * (types.is_exact() ? 1e4 : 1);
        inputs.bias = Tensor(types.output, 1, 256);
        inputs.bias->fill([&](Index, Index j) { return is_huge(j) ? huge : 0; });
      } else {
        inputs.b.fill(
            [&](Index k, Index j) { return inputs.b.get(k, j) * (is_huge(j) ? gain : 1); });
      }
      may_stay_undecided = may_stay_undecided || in_bias;
      Tensor c = result_of(inputs);
      expect_correct(inputs, c);
      c.fill([&](Index i, Index j) { return is_huge(j) ? c.get(i, j) : 0; });
      expect_wrong(inputs, c, [&](Index, Index j) { return !is_huge(j); });
    }
  }

  void empty_sum_must_give_the_scaled_bias() {
    Inputs inputs = normal_inputs(0, 40);
    inputs.bias = normal_tensor(types.output, 1, 40, random, 20);
    inputs.scalars = {.alpha = 3, .beta = 2};
    Inputs misread = inputs;
    misread.scalars.beta = 1;
    expect_misreading_fails(inputs, misread);

    inputs.bias.reset();
    expect_correct(inputs, Tensor(types.output, m, 40).fill_with(0));
    expect_wrong(inputs, Tensor(types.output, m, 40).fill_with(1), anywhere);
  }
};

constexpr std::array kWrongProducts = {
    MATCHECK_CASE(WrongProducts, dropped_k_tail),
    MATCHECK_CASE(WrongProducts, last_columns_never_written),
    MATCHECK_CASE(WrongProducts, row_stride_ignored),
    MATCHECK_CASE(WrongProducts, square_operand_transposed_unless_symmetric),
    MATCHECK_CASE(WrongProducts, blocks_swapped),
    MATCHECK_CASE(WrongProducts, zero_points_permuted_with_row_sums_unchanged),
    MATCHECK_CASE(WrongProducts, batches_stored_in_the_wrong_slots),
    MATCHECK_CASE(WrongProducts, bias_missing_in_one_tile),
    MATCHECK_CASE(WrongProducts, bias_broadcast_along_the_wrong_axis),
    MATCHECK_CASE(WrongProducts, bias_read_although_beta_is_zero),
    MATCHECK_CASE(WrongProducts, one_element_off_by_a_power_of_two),
    MATCHECK_CASE(WrongProducts, every_thirty_second_value_zeroed),
    MATCHECK_CASE(WrongProducts, top_exponent_bit_flipped),
    MATCHECK_CASE(WrongProducts, inputs_zeroed_too_is_seen_only_by_expect),
    MATCHECK_CASE(WrongProducts, only_huge_columns_are_right),
    MATCHECK_CASE(WrongProducts, empty_sum_must_give_the_scaled_bias),
};

}  // namespace

void run_wrong_products(Suite& suite) {
  for (const Types types : kAllTypes) {
    for (const Index m : {1, 21}) suite.run(kWrongProducts, {.types = types, .m = m, .seed = 11});
  }
}

}  // namespace matcheck::test
