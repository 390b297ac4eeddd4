// Each SIMD target that this machine can run, against the reference backend.

#include <hwy/targets.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdlib>
#include <cstring>
#include <limits>
#include <string>
#include <string_view>
#include <vector>

#include "matcheck/backend/detail/select_backend.h"
#include "matcheck/verify/detail/sum/checksums.h"
#include "support/attention_case.h"
#include "support/checks.h"

namespace matcheck::test {
namespace {

using detail::Matrix;
using detail::Queue;
using Numbers = std::vector<double>;

constexpr std::array kDTypes = {DType::kF64,  DType::kF32,      DType::kF16,
                                DType::kBF16, DType::kF8E4M3FN, DType::kF8E5M2,
                                DType::kI8,   DType::kU8,       DType::kI32};

Matrix matrix_of(const Tensor& x) {
  const Index item = size_bytes(x.dtype());
  return {x.address(),
          0,
          x.dtype(),
          x.rows(),
          x.columns(),
          x.row_stride() * item,
          x.column_stride() * item};
}

Numbers numbers(Index count) {
  Numbers values(static_cast<std::size_t>(count), -1.0);
  return values;
}

class Target : public testing::TestWithParam<std::int64_t> {
 protected:
  Target() { hwy::SetSupportedTargetsForTest(GetParam()); }
  ~Target() override { hwy::SetSupportedTargetsForTest(0); }

  /// Runs `body` on matrices of every dtype and layout, with extents around the vector widths.
  template <class Body>
  void for_matrices(const Body& body) {
    constexpr std::array<Index, 12> kExtents = {1, 2, 3, 4, 5, 7, 15, 16, 17, 33, 65, 600};
    for (const DType dtype : kDTypes) {
      for (int trial = 0; trial < 24 && !HasFailure(); ++trial) {
        const double extreme = dtype == DType::kF64 ? 1e200 : 1e30;
        const bool has_range =
            dtype == DType::kF64 || dtype == DType::kF32 || dtype == DType::kBF16;
        const double scale = detail::is_integer(dtype) ? 60
                             : has_range ? random.pick({1.0, 1.0, extreme, 1 / extreme})
                                         : 1;
        const Index rows = random.pick(kExtents);
        const Index columns = rows == 600 ? 19 : random.pick(kExtents);
        const Layout layout = kAllLayouts.at(static_cast<std::size_t>(trial % 4));
        SCOPED_TRACE(testing::Message() << dtype << " " << rows << " x " << columns << " layout "
                                        << trial % 4 << " scale " << scale);
        body(normal_tensor(dtype, rows, columns, random, scale, layout));
      }
    }
  }

  /// `run(queue)` gives the same numbers on both backends, up to `share` of the largest.
  template <class Run>
  static void expect_agreement(double share, const Run& run) {
    Queue simd(detail::simd_backend(), {});
    Queue reference(detail::reference_backend, {});
    const std::vector<Numbers> got = run(simd);
    const std::vector<Numbers> expected = run(reference);
    double largest = 0;
    for (const Numbers& values : expected) {
      for (const double value : values) largest = std::max(largest, std::abs(value));
    }
    for (std::size_t index = 0; index < got.size(); ++index) {
      EXPECT_THAT(got[index],
                  testing::Pointwise(testing::DoubleNear(share * largest), expected[index]));
    }
  }

  /// About sqrt(600) roundings of the type that the backend sums in, with room to spare.
  static double share_for(DType dtype) {
    return detail::narrowest_sum_dtype(dtype) == DType::kF32 ? 64 * 0x1p-24 : 64 * 0x1p-53;
  }

  Random random{27};
};

TEST_P(Target, IsTheOneInUse) {
  const Inputs inputs = make_inputs(DType::kF32, {20, 100, 90}, Data::kNormal, random);
  const Report report = check(inputs, multiply(inputs, DType::kF32), Mode::kPrepared);
  EXPECT_THAT(report, passes());
  const char* name = GetParam() == HWY_AVX3 ? "AVX-512" : hwy::TargetName(GetParam());
  EXPECT_EQ(report.backend,
            GetParam() == HWY_STATIC_TARGET && report.backend == "reference" ? "reference" : name);
}

TEST_P(Target, SparesTheClockOfIntelsProcessors) {
  std::string_view name = detail::simd_backend().name();
#if defined(__x86_64__) && !defined(__AVX2__)
  if (name == "AVX-512" && __builtin_cpu_is("intel")) name = "AVX2";
#endif
  EXPECT_EQ(detail::cpu_backend(detail::kSparesClock).name(), name);
}

TEST_P(Target, DecodesEveryNarrowPattern) {
  for (const DType dtype :
       {DType::kF16, DType::kBF16, DType::kF8E4M3FN, DType::kF8E5M2, DType::kI8, DType::kU8}) {
    const Index count = Index{1} << (8 * size_bytes(dtype));
    for (const Layout layout : {Layout::kRowMajor, Layout::kReversedSparse}) {
      Tensor patterns(dtype, 1, count, layout);
      for (Index bits = 0; bits < count; ++bits) {
        std::memcpy(patterns.address(0, bits), &bits, static_cast<std::size_t>(size_bytes(dtype)));
      }
      for (detail::Backend* backend :
           {&detail::simd_backend(), &static_cast<detail::Backend&>(detail::reference_backend)}) {
        // `fetch` decodes to doubles; `project`, on rows of one element, to the narrowest sums.
        Numbers fetched = numbers(count);
        Numbers sums = numbers(count);
        Numbers norms = numbers(count);
        const std::array<float, detail::kCoefficientPadding> one = {1};
        Queue queue(*backend, {});
        queue.fetch(matrix_of(patterns), fetched.data());
        queue.project({matrix_of(patterns).transposed(), one.data(), 1, sums.data(), norms.data()});
        ASSERT_TRUE(queue.finish());
        for (Index bits = 0; bits < count; ++bits) {
          const auto is_right = testing::NanSensitiveDoubleEq(patterns.get(0, bits));
          const auto slot = static_cast<std::size_t>(bits);
          ASSERT_THAT(fetched[slot], is_right) << dtype << " " << bits << " " << backend->name();
          ASSERT_THAT(sums[slot], is_right) << dtype << " " << bits << " " << backend->name();
        }
      }
    }
  }
}

TEST_P(Target, Projects) {
  for_matrices([&](const Tensor& x) {
    const int groups = random.pick({1, 2, 8, 16, 64});
    Tensor weights(DType::kF32, 1, detail::round_up(x.columns(), detail::kCoefficientPadding));
    weights.fill([&](Index, Index j) { return j < x.columns() ? random.normal() : 0; });
    expect_agreement(share_for(x.dtype()), [&](Queue& queue) {
      std::vector results(2, numbers(x.rows() * groups));
      queue.project(
          {matrix_of(x), weights.data<float>(), groups, results[0].data(), results[1].data()});
      EXPECT_TRUE(queue.finish());
      return results;
    });
  });
}

TEST_P(Target, AppliesChecksums) {
  const auto apply = [&](const Tensor& a, int groups) {
    const Tensor b = normal_tensor(a.dtype(), a.columns(), 40, random, 4);
    const Operand weights = *prepare_mm(b.view(), {.groups = groups});
    const auto& table = weights.detail_state().checksums.front<detail::Checksums>().table;
    expect_agreement(share_for(a.dtype()), [&](Queue& queue) {
      std::vector results = {numbers(a.rows() * groups), numbers(a.rows()), numbers(a.rows())};
      queue.apply({matrix_of(a), table, results[0].data(), results[1].data(), results[2].data()});
      EXPECT_TRUE(queue.finish());
      return results;
    });
  };
  for_matrices([&](const Tensor& a) {
    if (a.dtype() != DType::kI32) apply(a, random.pick({1, 2, 4, 8, 32}));
  });
  // In f32 each of these has a kernel of its own.
  for (const int groups : {1, 2, 4, 8}) {
    for (const Index rows : {1, 11}) apply(normal_tensor(DType::kF32, rows, 601, random), groups);
  }
}

TEST_P(Target, EncodesBlocksByTilesAsItDoesTheirValues) {
  constexpr Index kOutputs = 150;
  constexpr Index kDepth = 1300;
  const BlockFormat floats = {10, 10 * sizeof(float),
                              [](const void* blocks, float* values, Index count, const void*) {
                                std::copy_n(static_cast<const float*>(blocks), count, values);
                              }};
  // The squares of the last two leave the range of a float.
  for (const double scale : {1.0, 1e25, 1e-25}) {
    const Tensor weight = normal_tensor(DType::kF32, kOutputs, kDepth, random, scale);
    const auto encoded = [](const Operand& unprepared) {
      const Operand weights = *prepare_linear(unprepared, {.groups = 2});
      const auto& made = weights.detail_state().checksums.front<detail::Checksums>();
      Numbers all = {made.coefficients.column_norm / made.coefficients.table_scale};
      for (Index at = 0; at < made.table.band_values(); ++at) all.push_back(made.table.at(at));
      return all;
    };
    EXPECT_THAT(
        encoded(block_view(weight.address(), floats, {kOutputs, kDepth})),
        testing::Pointwise(testing::DoubleNear(share_for(DType::kF32)), encoded(weight.view())));
  }
}

TEST_P(Target, AppliesChecksumsToOverlappingPatchesAsToGatheredOnes) {
  for (int trial = 0; trial < 60 && !HasFailure(); ++trial) {
    SCOPED_TRACE(trial);
    const DType dtype = random.pick({DType::kF32, DType::kF32, DType::kF64, DType::kBF16});
    const Index item = size_bytes(dtype);
    const bool is_channels_last = random.one_in(2);
    detail::Patches patches = {.images = 2, .channels = random.pick<Index>({1, 3, 16})};
    Index stride = is_channels_last ? patches.channels * item : item;
    Index rows = patches.images;
    for (detail::PatchAxis* const axis : {&patches.x, &patches.y, &patches.z}) {
      const bool is_depth = axis == &patches.z;
      const Index inputs = is_depth ? 1 + random.below(2) : 8 + random.below(9);
      const auto step = random.pick<Index>({1, 1, 2});
      const auto tap_step = random.pick<Index>({1, 1, 2, -1});
      *axis = {inputs,
               stride,
               detail::ceil_div(inputs, step),
               is_depth ? inputs : random.pick<Index>({1, 3, 3, 4}),
               step,
               tap_step,
               -tap_step * random.below(3)};
      stride *= inputs;
      rows *= axis->outputs;
    }
    patches.channel_stride_bytes = is_channels_last ? item : stride;
    patches.image_stride_bytes = is_channels_last ? stride : stride * patches.channels;
    const Tensor input = normal_tensor(dtype, patches.images, patches.image_stride_bytes / item,
                                       random, random.pick({1.0, 1.0, 1e30}));
    patches.tensor = input.view();
    Matrix a = Matrix::dense(dtype, rows, patches.columns());
    a.bind(patches);
    const Index first = random.below(9);
    a = a.take_rows(first, rows - first - random.below(3));

    const int groups = random.pick({1, 8});
    const Tensor b = normal_tensor(dtype, a.columns, 8, random);
    const Operand weights = *prepare_mm(b.view(), {.groups = groups});
    const auto& table = weights.detail_state().checksums.front<detail::Checksums>().table;
    // Small slots make several bands, and leave no room for the lines that they share.
    Numbers slot = numbers(a.columns * random.pick<Index>({4, 16, 64}) + 400);
    std::vector<Index> shifts(static_cast<std::size_t>(a.columns));
    expect_agreement(share_for(dtype), [&](Queue& queue) {
      detail::TileScratch& tiles = queue.stream().tiles;
      tiles.slots = 1;
      tiles.slot_values = std::ssize(slot);
      tiles.slot_bytes = std::ssize(slot) * size_bytes(DType::kF64);
      tiles.values = reinterpret_cast<std::byte*>(slot.data());
      if (&queue.backend() != &detail::reference_backend) tiles.shifts = shifts.data();
      std::vector results = {numbers(a.rows * groups), numbers(a.rows), numbers(a.rows)};
      queue.apply({a, table, results[0].data(), results[1].data(), results[2].data()});
      EXPECT_TRUE(queue.finish());
      return results;
    });
  }
}

TEST_P(Target, Recomputes) {
  for_matrices([&](const Tensor& b) {
    const Tensor a = normal_tensor(DType::kF64, 1 + random.below(12), b.rows(), random);
    expect_agreement(share_for(DType::kF64), [&](Queue& queue) {
      std::vector results(3, numbers(a.rows() * b.columns()));
      queue.recompute({a.data<double>(), a.rows(), matrix_of(b), b.columns(), results[0].data(),
                       results[1].data(), results[2].data()});
      EXPECT_TRUE(queue.finish());

      // Partial sums depend on the backend's order, but none exceeds the sum of |terms|.
      for (std::size_t slot = 0; slot < results[2].size(); ++slot) {
        EXPECT_GE(2.001 * results[2][slot], std::abs(results[0][slot]));
        EXPECT_LE(results[2][slot], 1.001 * static_cast<double>(b.rows()) * results[1][slot]);
      }
      results.pop_back();
      return results;
    });
  });
}

TEST_P(Target, ShowsNonFiniteTermsThatItSkips) {
  for (const DType dtype : {DType::kF16, DType::kBF16}) {
    Tensor a = normal_tensor(DType::kF64, 3, 150, random);
    Tensor b = normal_tensor(dtype, 7, 150, random);
    a.set(0, 149, 0);
    b.set(5, 149, std::numeric_limits<double>::infinity());
    Numbers sums = numbers(21);
    Numbers terms = numbers(21);
    Numbers partials = numbers(21);
    Queue queue(detail::simd_backend(), {});
    queue.recompute({a.data<double>(), 3, matrix_of(b).transposed(), 7, sums.data(), terms.data(),
                     partials.data(), true, true});
    ASSERT_TRUE(queue.finish());
    for (std::size_t slot = 0; slot < sums.size(); ++slot) {
      const auto [row, column] = std::div(static_cast<int>(slot), 7);
      double sum = 0;
      for (Index k = 0; k < 150; ++k) sum += a.get(row, k) * b.get(column, k);
      EXPECT_EQ(std::isfinite(terms[slot]), column != 5);
      if (column == 5) continue;
      EXPECT_NEAR(sums[slot], sum, 1e-12);
    }
  }
}

TEST_P(Target, SumsMagnitudes) {
  for_matrices([&](const Tensor& x) {
    expect_agreement(share_for(size_bytes(x.dtype()) > 2 ? DType::kF64 : x.dtype()),
                     [&](Queue& queue) {
                       std::vector results(2, numbers(x.rows()));
                       queue.magnitudes({matrix_of(x), results[0].data(), results[1].data()});
                       EXPECT_TRUE(queue.finish());
                       return results;
                     });
  });
}

TEST_P(Target, MeasuresDifferences) {
  for_matrices([&](const Tensor& output) {
    Tensor reference = output;
    if (detail::is_float(output.dtype()) && random.one_in(3)) {
      reference = output.converted(size_bytes(output.dtype()) < 4 ? DType::kF32 : DType::kF64,
                                   random.pick(kAllLayouts));
    }
    reference.fill(
        [&](Index i, Index j) { return output.get(i, j) * (random.one_in(2) ? 1 : 0.75); });
    if (detail::is_float(output.dtype()) && random.one_in(3)) reference.set(0, 0, kNan);
    const detail::DifferenceRules rules =
        random.one_in(2)
            ? detail::DifferenceRules{}
            : detail::DifferenceRules{0.4, 0.01, true, output.get(0, 0), output.get(0, 0)};
    const auto segment = random.pick<Index>({1, 16, 100});
    std::vector<std::vector<Index>> counts;
    expect_agreement(share_for(output.dtype()), [&](Queue& queue) {
      std::vector<detail::Difference> parts(
          static_cast<std::size_t>(output.rows() * detail::ceil_div(output.columns(), segment)));
      queue.difference({matrix_of(output), matrix_of(reference), rules, segment, parts.data()});
      EXPECT_TRUE(queue.finish());
      std::vector<Numbers> results(1);
      counts.emplace_back();
      for (const detail::Difference& part : parts) {
        results[0].insert(results[0].end(),
                          {part.norm, part.reference_norm, part.largest, part.largest_outside});
        counts.back().insert(counts.back().end(), {part.outside, part.non_finite});
      }
      return results;
    });
    EXPECT_EQ(counts[0], counts[1]);
  });
}

TEST_P(Target, JudgesAttentionLikeTheReference) {
  Context portable({.cpu_backend = CpuBackend::kReference});
  for (const DType dtype : {DType::kF32, DType::kF16, DType::kBF16}) {
    for (const Index queries : {1, 3, 7, 20, 70}) {
      const AttentionSize size = {
          1, 1, queries, 77, random.pick({5, 16, 35}), random.pick({3, 33})};
      AttentionCase inputs(dtype, size, random, random.pick(kAllLayouts));
      inputs.options = {.is_causal = true, .causal_align = CausalAlign::kBottomRight, .softcap = 4};
      const Tensor output = inputs.attend(dtype);
      const TensorView result = AttentionCase::heads_of(output, 1);
      const Report quick = verify(inputs.operation(), result);
      EXPECT_TRUE(quick.ok() && quick.suspect_rows == 0) << to_string(quick);
      const double limit = verify(inputs.operation(), result, {}, portable).detectable_error;
      EXPECT_NEAR(
          verify(inputs.operation(), result, {.depth = Depth::kExhaustive}).detectable_error, limit,
          1e-6 * limit);
      EXPECT_GE(quick.detectable_error, limit);
    }
  }
}

std::vector<std::int64_t> runnable_targets() {
  constexpr std::int64_t kBuilt =
      (HWY_AVX3 | HWY_AVX2 | HWY_SSE4 | HWY_NEON | HWY_STATIC_TARGET) & ~(HWY_DISABLED_TARGETS);
  std::vector<std::int64_t> targets;
  for (std::int64_t rest = hwy::SupportedTargets() & kBuilt; rest != 0; rest &= rest - 1) {
    targets.push_back(rest & -rest);
  }
  return targets;
}

INSTANTIATE_TEST_SUITE_P(Simd, Target, testing::ValuesIn(runnable_targets()),
                         [](const auto& test) { return std::string(hwy::TargetName(test.param)); });

}  // namespace
}  // namespace matcheck::test
