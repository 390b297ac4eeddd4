// compare and asum give what the reference backend gives.

#include <algorithm>
#include <cmath>
#include <cstring>
#include <vector>

#include "conformance/trial.h"

namespace matcheck::test {
namespace {

/// Devices may sum in f32: 2^-24 times the root of the 70,000 terms here, with room to spare.
constexpr double kSumTolerance = 1e-4;

bool is_close(double got, double expected) {
  if (!std::isfinite(expected)) return got == expected || (std::isnan(got) && std::isnan(expected));
  return std::abs(got - expected) <= kSumTolerance * std::abs(expected);
}

struct Comparisons : Trial {
  [[nodiscard]] DType dtype() const { return types.input; }
  [[nodiscard]] bool is_float() const { return detail::is_float(dtype()); }

  Tensor random_tensor(Index rows, Index columns, double scale = 1) {
    return normal_tensor(dtype(), rows, columns, random, is_float() ? scale : 30,
                         random.pick(kAllLayouts));
  }

  CompareReport expect_agreement(const TensorView& output, const TensorView& expected,
                                 const TensorView& placed_output, const TensorView& placed_expected,
                                 const CompareOptions& options) {
    Context reference({.cpu_backend = CpuBackend::kReference});
    const CompareReport truth = compare(output, expected, options, reference);
    const auto index_of = [](const CompareReport& report) {
      return report.worst_element ? report.worst_element->index : Shape{-1};
    };
    const auto agrees = [&](const CompareReport& report) {
      return report.verdict == truth.verdict && report.mismatch == truth.mismatch &&
             report.differing_elements == truth.differing_elements &&
             report.non_finite_elements == truth.non_finite_elements &&
             is_close(report.relative_error, truth.relative_error) &&
             is_close(report.worst_row_error, truth.worst_row_error) &&
             is_close(report.allowed_element_error.value_or(-1),
                      truth.allowed_element_error.value_or(-1)) &&
             std::abs(report.bias_ulps - truth.bias_ulps) < kSumTolerance &&
             (truth.ok() || index_of(report) == index_of(truth));
    };
    CompareReport report = compare(placed_output, placed_expected, options, context());
    require(agrees(report), to_string(truth), report);

    Pending<CompareReport> pending =
        enqueue_compare(placed_output, placed_expected, options, context());
    const bool downloads = !report.transfers.download_reason.empty();
    if (downloads && pending.status().code() == StatusCode::kUnsupported) return report;
    const CompareReport alone = collect(pending);
    require(
        alone.verdict == truth.verdict || (downloads && alone.verdict == Verdict::kInconclusive),
        "when queued: " + to_string(truth), alone);
    const CompareReport vouched = collect(pending, placed_output, placed_expected, context());
    require(agrees(vouched), "when vouched for: " + to_string(truth), vouched);
    return report;
  }

  void expect_verdict(const Tensor& output, const Tensor& expected, Verdict verdict,
                      const CompareOptions& options = {}) {
    require_verdict(
        expect_agreement(output.view(), expected.view(), place(output), place(expected), options),
        verdict);
  }

  void equal_tensors_pass_and_one_wrong_element_fails() {
    for (const auto& [rows, columns] : {std::pair{1, 1}, {3, 67}, {130, 9}, {1, 70'000}}) {
      const Tensor expected = random_tensor(rows, columns);
      Tensor output = expected.converted(dtype(), random.pick(kAllLayouts));
      expect_verdict(output, expected, Verdict::kPass);
      output.add(rows - 1, columns - 1, 64);
      expect_verdict(output, expected, Verdict::kFail, {.tol = 0.001});
      expect_verdict(output, expected, Verdict::kFail, {.rtol = 0.01, .atol = 1});
      expect_verdict(output, expected, Verdict::kPass, {.atol = 256});
    }
    expect_verdict(Tensor(dtype(), 0, 4), Tensor(dtype(), 0, 4), Verdict::kPass);
  }

  void zeros_fail_against_a_reference_of_any_size() {
    if (dtype() != DType::kBF16 && dtype() != DType::kF32 && dtype() != DType::kF64)
      return suite.leave_out();
    for (const double scale : {4e-6, 1e-15, 1e-25, 1e20, 1e36}) {
      const Tensor expected = random_tensor(5, 40, scale);
      expect_verdict(expected, expected, Verdict::kPass);
      expect_verdict(Tensor(expected).fill_with(0), expected, Verdict::kFail);
    }
  }

  void a_late_segment_beyond_the_devices_range_is_still_measured() {
    if (dtype() != DType::kBF16 && dtype() != DType::kF32) return suite.leave_out();
    Tensor expected = normal_tensor(dtype(), 3, 9000, random);
    expected.set(1, 8999, 1e30);
    Tensor output = expected;
    output.set(1, 8999, 3e30);
    expect_verdict(expected, expected, Verdict::kPass);
    expect_verdict(output, expected, Verdict::kFail);
  }

  void nan_never_passes_and_equal_infinities_match() {
    if (!is_float()) return suite.leave_out();
    const Tensor finite = random_tensor(6, 50);
    for (const double value : {kNan, kInfinity}) {
      Tensor special = finite;
      special.set(4, 49, value);
      expect_verdict(special, finite, Verdict::kFail);
      expect_verdict(finite, special, Verdict::kFail);
      expect_verdict(special, special,
                     std::isnan(special.get(4, 49)) ? Verdict::kFail : Verdict::kPass);
    }
  }

  void a_mask_value_leaves_the_norms() {
    const double mask = size_bytes(dtype()) == 1 ? -96 : -30'000;
    Tensor expected = random_tensor(8, 33);
    expected.fill([&](Index i, Index j) { return j > 3 * i + 8 ? mask : expected.get(i, j) / 4; });
    Tensor output = expected;
    expect_verdict(output, expected, Verdict::kPass, {.mask_value = mask});
    output.add(2, 1, 32);
    expect_verdict(output, expected, Verdict::kFail, {.mask_value = mask});
    output = expected;
    output.set(0, 32, 0);
    expect_verdict(output, expected, Verdict::kFail, {.mask_value = mask});
  }

  void a_wider_reference_is_compared_unrounded() {
    if (!is_float() || size_bytes(dtype()) > 2) return suite.leave_out();
    const Tensor wide = normal_tensor(DType::kF32, 7, 90, random);
    expect_verdict(wide.converted(dtype()), wide, Verdict::kPass, {.allow_wider_reference = true});
    expect_verdict(wide.converted(dtype()), wide, Verdict::kFail,
                   {.tol = 1e-5, .allow_wider_reference = true});
  }

  void one_far_element_fails_unless_a_tolerance_is_set() {
    if (!is_float() || size_bytes(dtype()) == 1) return suite.leave_out();
    const double tol = default_tolerance(dtype());
    const Tensor expected = random_tensor(9, 4096 + 531);
    for (const Index column : {0, 2222, 4096 + 530}) {
      Tensor output = expected;
      output.add(column % 9, column, 8 * tol);
      expect_verdict(output, expected, Verdict::kPass);
      output.add(column % 9, column, 24 * tol);
      expect_verdict(output, expected, Verdict::kFail);
      expect_verdict(output, expected, Verdict::kPass, {.tol = tol});
    }
  }

  void cut_results_have_a_bias_of_half_a_last_place() {
    if (!is_float() || dtype() == DType::kF64) return suite.leave_out();
    const DType wide = dtype() == DType::kF32 ? DType::kF64 : DType::kF32;
    // The larger has enough elements for a sample.
    for (const auto& [rows, columns] : {std::pair{37, 131}, {66, 2001}}) {
      const Tensor exact = normal_tensor(wide, rows, columns, random, 8, random.pick(kAllLayouts));
      Tensor cut = exact.converted(dtype());
      CompareOptions options = {.allow_wider_reference = true, .max_bias_ulps = 0.1};
      if (rows == 37) expect_verdict(cut, exact, Verdict::kPass, options);
      cut.fill([&](Index i, Index j) {
        return round_to(exact.get(i, j), dtype(), significant_bits(dtype()), true);
      });
      if (rows == 37) expect_verdict(cut, exact, Verdict::kFail, options);
      options.max_bias_ulps.reset();
      const CompareReport report = compare(place(cut), place(exact), options, context());
      require(report.ok() && std::abs(report.bias_ulps - 0.5) < 0.02, "a bias of 0.5", report);
    }
  }

  /// Contiguous rows of an odd length start at every alignment, and have ends that fill no vector.
  void every_rule_holds_in_and_around_vectors() {
    if (!is_float() || size_bytes(dtype()) == 1) return suite.leave_out();
    const Index columns = 4096 + 531;
    const auto scatter = [&](Tensor& x, double value) {
      for (Index i = 0; i < x.rows(); ++i) {
        for (const Index j : {i % 3, 600 + 401 * i, columns - 1 - i % 3}) x.set(i, j, value);
      }
    };
    for (const DType reference_dtype : {dtype(), DType::kF32}) {
      if (reference_dtype != dtype() && size_bytes(dtype()) > 2) continue;
      const Tensor plain = normal_tensor(reference_dtype, 9, columns, random);
      Tensor noisy = plain.converted(dtype());
      noisy.fill([&](Index i, Index j) { return plain.get(i, j) + (j % 7 == i ? 0.25 : 0); });
      noisy.add(5, 2222, 3);
      for (const auto& [got, wanted] : {std::pair{0.0, -0.0},
                                        {-512, -512},
                                        {1, -512},
                                        {-kInfinity, -kInfinity},
                                        {kInfinity, kInfinity},
                                        {kInfinity, -kInfinity},
                                        {kNan, 1}}) {
        Tensor output = noisy;
        Tensor expected = plain;
        scatter(output, got);
        scatter(expected, wanted);
        const TensorView placed_output = place(output);
        const TensorView placed_expected = place(expected);
        for (CompareOptions options :
             {CompareOptions{.tol = 0}, CompareOptions{.rtol = 0.1234567, .atol = 0.0712345},
              CompareOptions{.tol = 0, .mask_value = wanted},
              CompareOptions{.atol = 0.3123456, .mask_value = wanted}}) {
          options.allow_wider_reference = true;
          require_verdict(expect_agreement(output.view(), expected.view(), placed_output,
                                           placed_expected, options),
                          Verdict::kFail);
        }
      }
    }
  }

  void asum_counts_each_element_once_at_any_alignment() {
    const Index columns = 4096 + 531;
    Tensor x(dtype(), 3, columns);
    x.fill([](Index i, Index j) { return static_cast<double>((i + j) % 4 + 1); });
    const TensorView placed = place(x);
    for (Index skipped = 0; skipped < 9; ++skipped) {
      const auto cut = [&](TensorView whole) {
        whole.shape[1] -= 2 * skipped;
        whole.offset_bytes += skipped * size_bytes(dtype());
        return whole;
      };
      require(*asum(cut(placed), context()) == *asum(cut(x.view())), "the exact sum");
    }
  }

  void complex_elements_have_two_parts() {
    if (dtype() != DType::kF32 && dtype() != DType::kF64) return suite.leave_out();
    const auto as_complex = [&](TensorView x) {
      x.dtype = dtype() == DType::kF32 ? DType::kComplex64 : DType::kComplex128;
      return x;
    };
    const Tensor expected = normal_tensor(dtype(), 5, 60, random);
    Tensor output = expected;
    output.add(3, 41, 9);
    const Shape shape = {5, 30};
    require_verdict(
        expect_agreement(as_complex(output.reshaped(shape)), as_complex(expected.reshaped(shape)),
                         as_complex(place(output, shape)), as_complex(place(expected, shape)), {}),
        Verdict::kFail);
    require(is_close(*asum(as_complex(place(output, shape)), context()), *asum(output.view())),
            "asum to add |re| + |im|");
  }

  void asum_agrees_and_can_stay_on_the_device() {
    Context reference({.cpu_backend = CpuBackend::kReference});
    for (const auto& [rows, columns] : {std::pair{0, 3}, {1, 1}, {37, 129}, {1, 70'000}}) {
      Tensor x = random_tensor(rows, columns);
      if (rows == 37 && is_float() && random.one_in(2)) x.set(36, 128, kNan);
      const double truth = *asum(x.view(), reference);
      const TensorView placed = place(x);
      const Result<double> sum = asum(placed, context());
      require(sum.ok() && is_close(*sum, truth), "asum " + std::to_string(truth), sum.status());
      for (const DType result_dtype : {DType::kF32, DType::kF64}) {
        Tensor result(result_dtype, 1, 1);
        const MutableView slot = place(result, {1});
        require_ok(asum_into(placed, slot, context()));
        suite.target().read(slot.data, {result.address(), result.bytes().size()});
        require(is_close(result.get(0, 0), truth), "asum_into to store " + std::to_string(truth));
      }
    }
    const Tensor x = normal_tensor(dtype(), 1, 100, random, 9);
    require(is_close(*asum(33, place(x, {100}), 3, context()), *asum(33, x.reshaped({100}), 3)),
            "asum to step by incx");
  }
};

constexpr std::array kComparisons = {
    MATCHECK_CASE(Comparisons, equal_tensors_pass_and_one_wrong_element_fails),
    MATCHECK_CASE(Comparisons, zeros_fail_against_a_reference_of_any_size),
    MATCHECK_CASE(Comparisons, a_late_segment_beyond_the_devices_range_is_still_measured),
    MATCHECK_CASE(Comparisons, nan_never_passes_and_equal_infinities_match),
    MATCHECK_CASE(Comparisons, a_mask_value_leaves_the_norms),
    MATCHECK_CASE(Comparisons, a_wider_reference_is_compared_unrounded),
    MATCHECK_CASE(Comparisons, one_far_element_fails_unless_a_tolerance_is_set),
    MATCHECK_CASE(Comparisons, cut_results_have_a_bias_of_half_a_last_place),
    MATCHECK_CASE(Comparisons, every_rule_holds_in_and_around_vectors),
    MATCHECK_CASE(Comparisons, asum_counts_each_element_once_at_any_alignment),
    MATCHECK_CASE(Comparisons, complex_elements_have_two_parts),
    MATCHECK_CASE(Comparisons, asum_agrees_and_can_stay_on_the_device),
};

}  // namespace

void run_comparisons(Suite& suite) {
  std::uint64_t seed = suite.options().seed;
  for (const DType dtype : {DType::kF64, DType::kF32, DType::kF16, DType::kBF16, DType::kF8E4M3FN,
                            DType::kF8E5M2, DType::kI8, DType::kI32}) {
    suite.run(kComparisons, {.types = Types{dtype, dtype}, .seed = ++seed});
  }
}

}  // namespace matcheck::test
