// What each checker catches.

#include <cmath>
#include <functional>

#include "study.h"

namespace matcheck::test {
namespace {

/// A correct product with K = N = 1024, each row of which is one trial.
class RowTrials {
 public:
  RowTrials(const StudyPlan& plan, DType dtype, Data data)
      : inputs_(make_inputs(dtype, {plan.is_quick ? 8 : 500, 1024, 1024}, data, random_)),
        c_(multiply_with_openblas(inputs_, dtype)),
        weights_(*prepare_mm(inputs_.b.view())) {}

  [[nodiscard]] const Tensor& product() const { return c_; }
  [[nodiscard]] Report check(const Tensor& c) const {
    return verify(inputs_.operation(weights_), c.view(), {.max_findings = c.rows() + 1});
  }

  /// Calls `spoil(c, row, column, sign)` on one random element of each row of a copy.
  template <class Spoil>
  Tensor spoiled(const Spoil& spoil) {
    Tensor c = c_;
    for (Index row = 0; row < c.rows(); ++row) {
      const Index column = random_.below(c.columns());
      spoil(c, row, column, random_.sign());
    }
    return c;
  }

  template <class... Labels>
  void add_row(const Table& table, const Tensor& c, const Labels&... labels) const {
    const TensorView a = inputs_.a.view();
    const TensorView b = inputs_.b.view();
    table.add(labels..., percent(check(c).finding_count, c.rows()),
              percent(torch_npu_flags(a, b, c.view()), c.rows()),
              percent(count_v_abft_flags(a, b, c.view()), c.rows()));
  }

 private:
  Random random_{5};
  Inputs inputs_;
  Tensor c_;
  PreparedWeights weights_;
};

constexpr Index kSide = 256;

struct FaultKind {
  std::string_view name;
  /// Spoils the correct product `c`.
  std::function<void(const Inputs&, Tensor& c)> plant;
  bool is_f32_only = false;
};

std::vector<FaultKind> fault_kinds() {
  const auto with_a = [](const auto& value) {
    return [value](const Inputs& inputs, Tensor& c) {
      Inputs changed = inputs;
      changed.a.fill([&](Index row, Index k) { return value(inputs.a, row, k); });
      c = multiply_with_openblas(changed, c.dtype());
    };
  };
  const auto in_c = [](const auto& plant) {
    return [plant](const Inputs&, Tensor& c) {
      if (!plant(c.writable(), c.rms()).ok()) std::abort();
    };
  };
  using View = const MutableView&;
  const auto by_kernel = [](ModelKernel kernel) {
    return [kernel](const Inputs& inputs, Tensor& c) { c = multiply(inputs, c.dtype(), kernel); };
  };
  return {
      {"last term dropped",
       with_a([](const Tensor& a, Index i, Index k) { return k + 1 < kSide ? a.get(i, k) : 0; })},
      {"A transposed", with_a([](const Tensor& a, Index i, Index k) { return a.get(k, i); })},
      {"last 32 columns unwritten", in_c([](View c, double) {
         return fault::fill(c, {{0, kSide - 32}, {kSide, 32}}, 0);
       })},
      {"4 rows swapped", in_c([](View c, double) {
         return fault::swap(c, {{4, 0}, {4, kSide}}, {8, 0});
       })},
      {"a 16 x 16 tile zeroed", in_c([](View c, double) {
         return fault::fill(c, {{32, 64}, {16, 16}}, 0);
       })},
      {"bias missing in a tile", in_c([](View c, double rms) {
         return fault::add(c, {{32, 64}, {16, 16}}, -0.1 * rms);
       })},
      {"one element zeroed", in_c([](View c, double) {
         return fault::fill(c, {{7, 9}}, 0);
       })},
      {"one element doubled", in_c([](View c, double) {
         return fault::scale(c, {{7, 9}}, 2);
       })},
      {"one NaN", in_c([](View c, double) {
         return fault::fill(c, {{7, 9}}, std::nan(""));
       })},
      {"all scaled by 1.01",
       in_c([](View c, double) { return fault::scale(c, fault::all_of(c), 1.01); })},
      {"all shifted by 0.00001 rms",
       in_c([](View c, double rms) { return fault::add(c, fault::all_of(c), 1e-5 * rms); }), true},
      {"undeclared TF32", by_kernel({.input_bits = 11}), true},
      {"split-K partials in bf16", by_kernel({.order = Order::kSplitK, .partials = DType::kBF16})},
  };
}

}  // namespace

bool study_stated_limits(const StudyPlan& plan) {
  const Table table(plan, "stated", "Errors of the size that a passing report states: K = N = 1024",
                    {"data", "dtype", "stated / rms", "caught, in %"});
  bool is_truthful = true;
  for (const Data data : kAllData) {
    for (const DType dtype : kNarrowDTypes) {
      RowTrials trials(plan, dtype, data);
      const double stated = trials.check(trials.product()).detectable_error;
      const Tensor c = trials.spoiled([&](Tensor& x, Index row, Index column, double sign) {
        // Rounding to the dtype may take some of the error away again.
        const double right = x.get(row, column);
        for (double size = stated; std::abs(x.get(row, column) - right) < stated; size *= 1.01) {
          x.set(row, column, right + sign * size);
        }
      });
      const std::int64_t caught = trials.check(c).finding_count;
      table.add(name_of(data), name_of(dtype), stated / trials.product().rms(),
                percent(caught, c.rows()));
      is_truthful = is_truthful && caught == c.rows();
    }
  }
  return is_truthful;
}

void study_error_sizes(const StudyPlan& plan) {
  const Table table(plan, "sizes", "Single errors caught, in %: K = N = 1024",
                    {"data", "dtype", "error / rms", "matcheck", "torch_npu", "V-ABFT"});
  for (const Data data : {Data::kNormal, Data::kPositive}) {
    for (const DType dtype : kNarrowDTypes) {
      RowTrials trials(plan, dtype, data);
      const double rms = trials.product().rms();
      for (int step = -20; step <= 8; step += plan.is_quick ? 14 : 1) {
        const double share = std::pow(10, step / 4.0);
        const Tensor c = trials.spoiled([&](Tensor& x, Index row, Index column, double sign) {
          x.add(row, column, sign * share * rms);
        });
        trials.add_row(table, c, name_of(data), name_of(dtype), share);
      }
    }
  }
}

void study_bit_flips(const StudyPlan& plan) {
  const Table table(plan, "bits", "Flipped bits caught, in %: K = N = 1024, normal data",
                    {"dtype", "bit", "matcheck", "torch_npu", "V-ABFT"});
  for (const DType dtype : kNarrowDTypes) {
    RowTrials trials(plan, dtype, Data::kNormal);
    for (int bit = 0; bit < 8 * size_bytes(dtype); bit += plan.is_quick ? 7 : 1) {
      const Tensor c = trials.spoiled([&](Tensor& x, Index row, Index column, double) {
        if (!fault::flip_bit(x.writable(), {{row, column}}, bit).ok()) std::abort();
      });
      trials.add_row(table, c, name_of(dtype), bit);
    }
  }
}

void study_fault_kinds(const StudyPlan& plan) {
  const int products = plan.is_quick ? 1 : 20;
  const Table table(plan, "faults", "Faulty products caught, in %: 256 x 256 x 256, normal data",
                    {"fault", "dtype", "matcheck", "torch_npu", "V-ABFT"});
  for (const FaultKind& kind : fault_kinds()) {
    for (const DType dtype : {DType::kF32, DType::kBF16}) {
      if (kind.is_f32_only && dtype != DType::kF32) continue;
      Random random(6);
      std::array<int, 3> caught = {};
      for (int product = 0; product < products; ++product) {
        const Inputs inputs = make_inputs(dtype, {kSide, kSide, kSide}, Data::kNormal, random);
        Tensor c = multiply_with_openblas(inputs, dtype);
        kind.plant(inputs, c);
        caught[0] += verify(inputs.operation(), c.view()).verdict == Verdict::kFail ? 1 : 0;
        caught[1] += torch_npu_flags(inputs.a.view(), inputs.b.view(), c.view()) > 0 ? 1 : 0;
        caught[2] += count_v_abft_flags(inputs.a.view(), inputs.b.view(), c.view()) > 0 ? 1 : 0;
      }
      table.add(kind.name, name_of(dtype), percent(caught[0], products),
                percent(caught[1], products), percent(caught[2], products));
    }
  }
}

}  // namespace matcheck::test
