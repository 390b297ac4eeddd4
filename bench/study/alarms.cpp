// What each checker says about correct products.

#include <atomic>
#include <thread>

#include "study.h"
#include "support/lookalikes.h"

namespace matcheck::test {
namespace {

struct Alarms {
  std::int64_t rows = 0;
  std::int64_t failures = 0;
  std::int64_t inconclusive = 0;
  std::int64_t suspects = 0;
  std::int64_t torch_npu = 0;
  /// V-ABFT has no threshold for f64.
  std::int64_t v_abft_rows = 0;
  std::int64_t v_abft = 0;

  void operator+=(const Alarms& other) {
    rows += other.rows;
    failures += other.failures;
    inconclusive += other.inconclusive;
    suspects += other.suspects;
    torch_npu += other.torch_npu;
    v_abft_rows += other.v_abft_rows;
    v_abft += other.v_abft;
  }
};

/// Products that share an A, which takes longest to make.
struct Tier {
  Index rows;
  Index width;
  Index products;
  int rounds;
  bool is_modelled = false;
};

/// Small products give the count, and large ones the rounding of long sums.
constexpr std::array<Tier, 6> kTiers = {{{4096, 64, 16, 38},
                                         {2048, 256, 8, 16},
                                         {2048, 1024, 2, 6},
                                         {1024, 4096, 1, 2},
                                         {128, 256, 1, 4, true},
                                         {4096, 64, 16, 1}}};

struct Job {
  Data data;
  DType dtype;
  Tier tier;
  int round;
};

TensorView columns_of(const Tensor& x, Index first, Index count) {
  return view(x.address(0, first), x.dtype(), {x.rows(), count}, {x.row_stride(), 1});
}

Alarms count_alarms(const Job& job, std::uint64_t seed) {
  const auto [rows, width, products, rounds, is_modelled] = job.tier;
  Random random(seed);
  const Inputs inputs = make_inputs(job.dtype, {rows, width, products * width}, job.data, random);
  const std::array<ModelKernel, 4> models = {{{.fuses = false},
                                              {.order = Order::kPairwise},
                                              {.order = Order::kSplitK},
                                              {.truncates = true}}};
  const ModelKernel model =
      is_modelled ? models.at(static_cast<std::size_t>(job.round)) : ModelKernel();
  const Tensor c = [&] {
    if (job.tier.is_modelled) return multiply(inputs, job.dtype, model);
    if (job.round % 2 != 0) return multiply_natively(inputs);
    GemmOperands gemm(inputs, job.dtype);
    gemm.run_openblas({1, 0});
    return narrowed(std::move(gemm.c), job.dtype);
  }();

  Alarms alarms;
  Context context;
  const VerifyOptions options = {.arithmetic = Arithmetic{.truncates = model.truncates},
                                 .seed = seed};
  for (Index product = 0; product < products; ++product) {
    const TensorView a = inputs.a.view();
    const TensorView b = columns_of(inputs.b, product * width, width);
    const TensorView part = columns_of(c, product * width, width);
    const Operand weights = product % 2 == 0 ? Operand(*prepare_mm(b, {.seed = seed})) : b;
    Report report = verify(mm(a, weights), part, options, context);
    if (report.ok() && job.dtype == DType::kF32) {
      // Only here is the test for rounded inputs on. It looks at a sample, so 64 rows are enough.
      VerifyOptions exhaustive = options;
      exhaustive.depth = Depth::kExhaustive;
      exhaustive.row_share = std::min(1.0, 64 / static_cast<double>(rows));
      const Report closer = verify(mm(a, b), part, exhaustive, context);
      if (!closer.ok()) report = closer;
    }
    if (!report.ok()) {
      fmt::print(stderr, "{} {} K = {}: {}\n", name_of(job.data), name_of(job.dtype), width,
                 to_string(report));
    }
    const bool is_undecided = report.verdict == Verdict::kInconclusive;
    const bool has_v_abft = job.dtype != DType::kF64;
    alarms += {rows,
               report.ok() || is_undecided ? 0 : 1,
               is_undecided ? 1 : 0,
               report.suspect_rows,
               torch_npu_flags(a, b, part),
               has_v_abft ? rows : 0,
               has_v_abft ? count_v_abft_flags(a, b, part) : 0};
  }
  return alarms;
}

std::vector<Job> list_jobs(bool is_quick) {
  std::vector<Job> jobs;
  for (Tier tier : kTiers) {
    if (is_quick && (tier.width > 256 || tier.is_modelled)) continue;
    if (is_quick) tier = {256, tier.width, 2, 2};
    for (const Data data : kAllData) {
      for (const DType dtype : {DType::kF64, DType::kF32, DType::kBF16, DType::kF16}) {
        Tier fitted = tier;
        // Subnormal terms slow some processors a hundredfold.
        if (data == Data::kTiny && tier.width >= 1024) fitted.rows /= 64;
        for (int round = 0; round < tier.rounds; ++round)
          jobs.push_back({data, dtype, fitted, round});
      }
    }
  }
  return jobs;
}

}  // namespace

bool study_exhaustive_alarms(const StudyPlan& plan) {
  const Table table(plan, "exhaustive_alarms",
                    "Correct f32 products made to look like rounded inputs, checked exhaustively",
                    {"K", "products", "false failures"});
  int all = 0;
  Random random(9);
  for (const auto& [depth, count] :
       {std::pair<Index, int>(128, 10'000), {1024, 4000}, {8192, 800}, {65536, 100}}) {
    const int products = plan.is_quick ? count / 1000 : count;
    int failures = 0;
    for (int product = 0; product < products; ++product) {
      const Lookalike x = make_lookalike(depth, random);
      const Report report = verify(x.inputs.operation(), x.c.view(),
                                   {.arithmetic = x.arithmetic, .depth = Depth::kExhaustive});
      if (report.ok()) continue;
      ++failures;
      fmt::print(stderr, "{}: {}\n", x.description, to_string(report));
    }
    table.add(depth, products, failures);
    all += failures;
  }
  return all == 0;
}

bool study_alarms(const StudyPlan& plan) {
  const std::vector<Job> jobs = list_jobs(plan.is_quick);
  std::vector<Alarms> results(jobs.size());
  std::atomic<std::size_t> next = 0;
  std::vector<std::thread> workers(std::max(1U, std::thread::hardware_concurrency()));
  for (std::thread& worker : workers) {
    worker = std::thread([&] {
      for (std::size_t job = next++; job < jobs.size(); job = next++) {
        results[job] = count_alarms(jobs[job], job);
      }
    });
  }
  for (std::thread& worker : workers) worker.join();

  const auto total_of = [&](const auto& counts) {
    Alarms total;
    for (std::size_t job = 0; job < jobs.size(); ++job) {
      if (counts(jobs[job])) total += results[job];
    }
    return total;
  };
  const Table table(plan, "alarms", "Correct products; shares are of the rows, in %",
                    {"data", "rows", "false failures", "inconclusive", "confirmed",
                     "the same, K >= 1024", "torch_npu reruns", "V-ABFT alarms"});
  const auto add_row = [&](std::string_view name, const auto& counts) {
    const Alarms all = total_of(counts);
    const Alarms large =
        total_of([&](const Job& job) { return counts(job) && job.tier.width >= 1024; });
    table.add(name, all.rows, all.failures, all.inconclusive, percent(all.suspects, all.rows),
              percent(large.suspects, std::max<Index>(large.rows, 1)),
              percent(all.torch_npu, all.rows), percent(all.v_abft, all.v_abft_rows));
    return all;
  };
  for (const Data data : kAllData)
    add_row(name_of(data), [&](const Job& job) { return job.data == data; });
  return add_row("all", [](const Job&) { return true; }).failures == 0;
}

}  // namespace matcheck::test
