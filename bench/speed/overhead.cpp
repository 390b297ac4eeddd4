// The cost of a check as a share of the OpenBLAS product that it checks.
//
// Every iteration runs the product and then the check, as a runtime would. The check therefore
// finds its checksums evicted from the cache, and both meet the same machine noise. `read_percent`
// is the limit: in the check's place, a read of A, C and as many bytes as it needs of the weights.

#include <cstdint>
#include <string>
#include <vector>

#include "matcheck/matcheck.h"
#include "read_limit.h"
#include "support/kernels.h"

namespace matcheck::test {
namespace {

enum class Form : std::uint8_t { kPrepared, kOneShot, kExhaustive };

struct Setup {
  Size size;
  Form form = Form::kPrepared;
  DType dtype = DType::kF32;
  Layout a_layout = Layout::kRowMajor;
  Layout b_layout = Layout::kColumnMajor;
  int groups = 8;
  int threads = 1;
};

/// The reader that is fastest on memory beyond the cache.
Reader fastest_reader() {
  static const Reader fastest = [] {
    const std::vector<std::byte> bytes(std::size_t{128} << 20, std::byte{1});
    Team team(1);
    const auto time_of = [&](Reader reader) {
      return median_seconds([&] { seconds_to_read(team, {bytes}, reader); });
    };
    return *std::min_element(kReaders.begin(), kReaders.end(),
                             [&](Reader x, Reader y) { return time_of(x) < time_of(y); });
  }();
  return fastest;
}

void overhead(benchmark::State& state, Setup setup) {
  const Reader reader = fastest_reader();
  Team team(setup.threads);
  Random random(1);
  const Inputs inputs =
      make_inputs(setup.dtype, setup.size, Data::kNormal, random, setup.a_layout, setup.b_layout);
  // OpenBLAS has no 16-bit product here, so narrow types are set against the f32 one.
  GemmOperands gemm(inputs, DType::kF32);
  gemm.run_openblas({1, 0});
  const Tensor copy = gemm.c.converted(setup.dtype);
  const Tensor& c = setup.dtype == DType::kF32 ? gemm.c : copy;
  const Tensor& a = setup.dtype == DType::kF32 ? gemm.a : inputs.a;

  const auto weights = prepare_mm(inputs.b.view(), {.groups = setup.groups});
  const bool is_prepared = setup.form == Form::kPrepared;
  const Operand b = is_prepared ? Operand(*weights) : inputs.b.view();
  const VerifyOptions options = {
      .depth = setup.form == Form::kExhaustive ? Depth::kExhaustive : Depth::kScreen,
      .groups = setup.groups};
  // A float for each group and k, and one for each column.
  const std::vector<std::byte> table(
      static_cast<std::size_t>(4 * (setup.groups * setup.size.k + setup.size.n)), std::byte{1});
  const Buffers buffers = {a.bytes(), c.bytes(), is_prepared ? table : inputs.b.bytes()};
  Context context = team.context();
  Report report = verify(mm(a.view(), b), c.view(), options, context);

  std::vector<double> shares;
  std::vector<double> read_shares;
  std::vector<double> product_times;
  while (state.KeepRunning()) {
    product_times.push_back(seconds([&] { gemm.run_openblas({1, 0}); }));
    const double check =
        seconds([&] { report = verify(mm(a.view(), b), c.view(), options, context); });
    state.SetIterationTime(check);
    shares.push_back(check / product_times.back());
    const double product = seconds([&] { gemm.run_openblas({1, 0}); });
    read_shares.push_back(seconds_to_read(team, buffers, reader) / product);
  }
  if (!report.ok()) state.SkipWithError(to_string(report).c_str());
  state.counters["percent"] = 100 * median(shares);
  state.counters["read_percent"] = 100 * median(read_shares);
  state.counters["ratio"] = median(shares) / median(read_shares);
  state.counters["sgemm_ms"] = 1000 * median(product_times);
  state.counters["scratch_KiB"] = static_cast<double>(context.scratch_bytes()) / 1024;
  state.counters["prepared_KiB"] = static_cast<double>(weights->size_bytes()) / 1024;
  state.SetLabel(std::string(report.backend));
}

void add_overhead(const Setup& setup) {
  const auto letter = [](Layout layout) { return layout == Layout::kRowMajor ? "N" : "T"; };
  const std::string name = (setup.form == Form::kPrepared  ? "prepared/"
                            : setup.form == Form::kOneShot ? "unprepared/"
                                                           : "exhaustive/") +
                           std::string(name_of(setup.dtype)) + "/" + letter(setup.a_layout) +
                           letter(setup.b_layout);
  const auto [m, k, n] = setup.size;
  benchmark::RegisterBenchmark(name.c_str(), overhead, setup)
      ->ArgNames({"groups", "m", "k", "n", "threads"})
      ->Args({setup.groups, m, k, n, setup.threads})
      ->Iterations(m <= 32    ? 31
                   : m <= 512 ? 21
                              : 7)
      ->UseManualTime()
      ->Unit(benchmark::kMicrosecond);
}

/// Batches of small matrices have no weights to prepare.
void batch_overhead(benchmark::State& state) {
  const Index batch = state.range(0);
  const Index side = state.range(1);
  Team team(1);
  Random random(1);
  const Tensor a = normal_tensor(DType::kF32, batch * side, side, random);
  const Tensor b = normal_tensor(DType::kF32, batch * side, side, random);
  Tensor c(DType::kF32, batch * side, side);
  const Shape shape = {batch, side, side};
  Context context;
  const auto multiply_all = [&] {
    const auto n = static_cast<int>(side);
    for (Index first = 0; first < batch * side * side; first += side * side) {
      cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, n, n, n, 1, a.data<float>() + first, n,
                  b.data<float>() + first, n, 0, c.data<float>() + first, n);
    }
  };
  state.counters["percent"] =
      100 * median_ratio(state, multiply_all, [&] {
        const Report report =
            verify(bmm(a.reshaped(shape), b.reshaped(shape)), c.reshaped(shape), {}, context);
        if (!report.ok()) state.SkipWithError(to_string(report).c_str());
      });
}

}  // namespace

void add_overhead_benchmarks() {
  constexpr Index kWidth = 4096;
  const auto square = [](Index m) { return Size{m, kWidth, kWidth}; };
  for (const int threads : {1, 2}) {
    for (const Layout b_layout : {Layout::kRowMajor, Layout::kColumnMajor}) {
      for (const Index m : {1, 32, 512, 4096}) {
        add_overhead({.size = square(m), .b_layout = b_layout, .threads = threads});
      }
    }
  }
  for (const Index m : {1, 512}) {
    // Llama 2 7B's feed-forward layers and its vocabulary.
    for (const Size size :
         {Size{m, kWidth, 11008}, Size{m, 11008, kWidth}, Size{m, kWidth, 32000}}) {
      add_overhead({size});
    }
    add_overhead({.size = square(m), .form = Form::kOneShot});
    add_overhead({.size = square(m), .dtype = DType::kBF16});
    add_overhead({.size = square(m), .groups = 64});
  }
  add_overhead({.size = square(512), .a_layout = Layout::kColumnMajor});
  for (const Size size : {square(128), Size{1024, 1024, 1024}})
    add_overhead({size, Form::kExhaustive});
  benchmark::RegisterBenchmark("batches/f32", batch_overhead)
      ->ArgNames({"batch", "side"})
      ->Args({4096, 16})
      ->Args({1024, 64})
      ->Args({64, 256})
      ->Iterations(11)
      ->UseManualTime()
      ->Unit(benchmark::kMillisecond);
}

}  // namespace matcheck::test
