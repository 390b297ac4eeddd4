// A device notices what the host notices, and states limits as low.

#include <cmath>
#include <string>

#include "conformance/trial.h"

namespace matcheck::test {
namespace {

struct Sensitivity : Trial {
  /// Two backends round their own sums differently, which moves a threshold by less than this.
  static constexpr double kLeeway = 1.25;

  /// With the device's arithmetic and groups.
  static Report check_on_host(const Inputs& inputs, const Tensor& c, Mode mode,
                              const Report& like) {
    Context host;
    return test::check(product_of(inputs, c), mode,
                       {.arithmetic = like.arithmetic, .groups = like.groups}, host);
  }

  /// Finds the smallest error in one element that the host catches, and plants a little more.
  void expect_as_sharp(const Inputs& inputs, Index row, Index column) {
    const Tensor right = multiply(inputs, types.output);
    const auto off_by = [&](double error) {
      Tensor c = right;
      c.add(row, column, error);
      return c;
    };
    for (const Mode mode : {Mode::kOneShot, Mode::kPrepared}) {
      note = (mode == Mode::kOneShot ? "one-shot, column " : "prepared, column ") +
             std::to_string(column);
      const Report clean = check(inputs, right, mode);
      require_verdict(clean, Verdict::kPass);
      const Report host = check_on_host(inputs, right, mode, clean);
      require(clean.detectable_error <= kLeeway * host.detectable_error,
              "a limit as low as the host's " + std::to_string(host.detectable_error), clean);
      double missed = host.detectable_error * 0x1p-12;
      double caught = host.detectable_error * 2;
      while (caught > 1.05 * missed) {
        const double middle = std::sqrt(missed * caught);
        const bool fails =
            check_on_host(inputs, off_by(middle), mode, clean).verdict == Verdict::kFail;
        (fails ? caught : missed) = middle;
      }
      require_findings(check(inputs, off_by(kLeeway * caught), mode), element(row, column));
    }
  }

  void an_error_that_the_host_catches_is_caught() {
    for (const Data data : {Data::kNormal, Data::kPositive, Data::kSparse})
      expect_as_sharp(make_inputs(types.input, {19, 200, 520}, data, random), 1, 301);
  }

  void outlier_columns_are_damped() {
    Inputs inputs = make_inputs(types.input, {19, 64, 520}, Data::kNormal, random);
    inputs.b.fill([&](Index k, Index j) { return inputs.b.get(k, j) * (j % 33 == 0 ? 100 : 1); });
    expect_as_sharp(inputs, 1, 301);
  }

  void the_same_rows_are_summed_whole() {
    if (must_download()) return;
    const Inputs inputs = make_inputs(types.input, {6, 64, 1040}, Data::kNormal, random);
    for (Index row = 0; row < 6; ++row) expect_as_sharp(inputs, row, 301);
  }

  /// The last element is always a sample.
  void sentinels_are_recomputed() {
    expect_as_sharp(make_inputs(types.input, {19, 200, 520}, Data::kNormal, random), 18, 519);
  }

  void small_products_are_recomputed_whole() {
    const Inputs inputs = make_inputs(types.input, {3, 70, 300}, Data::kNormal, random);
    const Report report = check(inputs, multiply(inputs, types.output), Mode::kOneShot);
    require(report.ok() && report.recomputed_elements == Index{3} * 300, "900 recomputed elements",
            report);
    expect_as_sharp(inputs, 1, 177);
  }
};

constexpr std::array kSensitivity = {
    MATCHECK_CASE(Sensitivity, an_error_that_the_host_catches_is_caught),
    MATCHECK_CASE(Sensitivity, outlier_columns_are_damped),
    MATCHECK_CASE(Sensitivity, the_same_rows_are_summed_whole),
    MATCHECK_CASE(Sensitivity, sentinels_are_recomputed),
    MATCHECK_CASE(Sensitivity, small_products_are_recomputed_whole),
};

}  // namespace

void run_sensitivity(Suite& suite) {
  if (suite.target().device().kind == DeviceKind::kCpu) return;
  for (const DType dtype : {DType::kF32, DType::kF16, DType::kBF16})
    suite.run(kSensitivity, {.types = Types{dtype, dtype}, .seed = 16});
}

}  // namespace matcheck::test
