// Checks of a share of the rows.

#include <string>
#include <vector>

#include "conformance/trial.h"

namespace matcheck::test {
namespace {

struct RowShares : Trial {
  static constexpr Index kColumn = 41;

  /// Every row is wrong in one element, so the findings tell which rows were checked.
  [[nodiscard]] Tensor wrong_in_each_row(const Inputs& inputs) const {
    Tensor c = multiply(inputs, types.output);
    const double error = 8 * c.rms();
    for (Index row = 0; row < c.rows(); ++row) c.add(row, kColumn, error);
    return c;
  }

  void consecutive_seeds_take_all_rows_in_turn() {
    constexpr Index kRows = 24;
    const Inputs inputs = make_inputs(types.input, {kRows, 48, 160}, Data::kNormal, random);
    const Tensor wrong = wrong_in_each_row(inputs);
    for (const Mode mode : {Mode::kOneShot, Mode::kPrepared, Mode::kExhaustive, Mode::kExpected,
                            Mode::kVouched, Mode::kQueuedPrepared}) {
      std::vector<int> times(kRows);
      for (std::uint64_t seed = 10; seed < 14; ++seed) {
        const Report report =
            check(inputs, wrong, mode,
                  {.arithmetic = Arithmetic::ieee(), .seed = seed, .row_share = 0.25});
        require(report.finding_count == kRows / 4 && report.checked_share == 0.25,
                "a quarter of the rows", report);
        for (const Finding& finding : report.findings)
          ++times[static_cast<std::size_t>(finding.index[0])];
      }
      require(times == std::vector(kRows, 1), "each row once");
    }
  }

  void a_pass_states_its_share() {
    const Inputs inputs = make_inputs(types.input, {30, 48, 160}, Data::kNormal, random);
    const Tensor right = multiply(inputs, types.output);
    for (const auto& [asked, share] :
         {std::pair(1.0, 1.0), {0.1, 0.1}, {0.25, 8.0 / 30}, {1e-9, 1.0 / 30}}) {
      for (const Mode mode : {Mode::kOneShot, Mode::kPrepared, Mode::kQueued}) {
        const Report report = check(inputs, right, mode, {.row_share = asked});
        const bool says_so = to_string(report).find("% of its rows") != std::string::npos;
        require(report.ok() && report.checked_share == share && says_so == (share < 1),
                "a pass of a share of " + std::to_string(share), report);
      }
    }
    for (const double share : {0.0, -1.0, 1.5, kNan}) {
      require_refusal(check(inputs, right, Mode::kOneShot, {.row_share = share}).status,
                      StatusCode::kInvalidArgument, "row_share");
    }
  }

  void batches_of_single_rows_take_turns() {
    constexpr Index kBatch = 8;
    const Inputs inputs = make_inputs(types.input, {kBatch, 48, 160}, Data::kNormal, random);
    Tensor copies(types.input, kBatch * 48, 160);
    copies.fill([&](Index k, Index j) { return inputs.b.get(k % 48, j); });
    const Operation operation =
        bmm(place(inputs.a, {kBatch, 1, 48}), place(copies, {kBatch, 48, 160}));
    const TensorView wrong = place(wrong_in_each_row(inputs), {kBatch, 1, 160});
    std::vector<int> times(kBatch);
    for (std::uint64_t seed = 0; seed < 4; ++seed) {
      const Report report = verify(operation, wrong, {.seed = seed, .row_share = 0.25}, context());
      require(report.finding_count == 2 && report.checked_share == 0.25, "two products", report);
      for (const Finding& finding : report.findings)
        ++times[static_cast<std::size_t>(finding.index[0])];
    }
    require(times == std::vector(kBatch, 1), "each product once");
  }
};

constexpr std::array kRowShares = {
    MATCHECK_CASE(RowShares, consecutive_seeds_take_all_rows_in_turn),
    MATCHECK_CASE(RowShares, a_pass_states_its_share),
    MATCHECK_CASE(RowShares, batches_of_single_rows_take_turns),
};

}  // namespace

void run_row_shares(Suite& suite) {
  for (const DType dtype : {DType::kF32, DType::kBF16})
    suite.run(kRowShares, {.types = Types{dtype, dtype}, .seed = 17, .needs_screen = true});
}

}  // namespace matcheck::test
