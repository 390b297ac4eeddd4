// Holds real results of cuBLAS against the default arithmetic for CUDA.

#include <fmt/format.h>

#include "speed/cuda_gpu.h"
#include "support/data.h"

namespace matcheck::test {
namespace {

struct ProductTypes {
  DType input;
  DType output;
};

constexpr std::array<ProductTypes, 6> kProductTypes = {{{DType::kBF16, DType::kBF16},
                                                        {DType::kF16, DType::kF16},
                                                        {DType::kBF16, DType::kF32},
                                                        {DType::kF8E4M3FN, DType::kBF16},
                                                        {DType::kF32, DType::kF32},
                                                        {DType::kF64, DType::kF64}}};

/// cuBLAS has other kernels for one row, for decoding, for long sums that it splits, and for tiles.
constexpr std::array<Size, 4> kProductSizes = {
    {{1, 4096, 1024}, {32, 4096, 1024}, {16, 32768, 64}, {1000, 1040, 1008}}};

struct Tally {
  int checks = 0;
  int unexpected = 0;
  double worst_margin = 1;
  std::string_view backend;
};

void check_product(Gpu& gpu, ProductTypes types, Size size, Data data, Random& random,
                   Tally& tally) {
  const Inputs inputs =
      make_inputs(types.input, size, data, random, Layout::kRowMajor, Layout::kColumnMajor);
  const GpuMatrix input(inputs.a, size.m, size.k);
  const GpuMatrix weight(inputs.b, size.n, size.k);
  const GpuMatrix output(types.output, size.m, size.n);
  gpu.multiply(input, weight, output);
  const Result<PreparedWeights> prepared = prepare_linear(weight.view(), {}, gpu.context());
  must(prepared.status());

  const auto expect = [&](Verdict verdict, const Operand& weights, Depth depth) {
    const Report report =
        verify(linear(input.view(), weights), output.view(), {.depth = depth}, gpu.context());
    ++tally.checks;
    tally.backend = report.backend;
    if (report.ok()) tally.worst_margin = std::min(tally.worst_margin, report.margin);
    if (report.verdict == verdict) return;
    ++tally.unexpected;
    fmt::print("{} x {} x {}, {} data: expected {}, but got\n{}\n", size.m, size.k, size.n,
               name_of(data), name_of(verdict), to_string(report));
  };
  expect(Verdict::kPass, weight.view(), Depth::kScreen);
  expect(Verdict::kPass, *prepared, Depth::kScreen);
  expect(Verdict::kPass, weight.view(), Depth::kExhaustive);
  if (data != Data::kNormal) return;

  Tensor spoiled(types.output, size.m, size.n);
  must(cudaMemcpy(spoiled.address(), output.memory.get(), output.bytes(), cudaMemcpyDeviceToHost));
  spoiled.add(size.m / 2, size.n / 3, 4 * spoiled.rms());
  must(cudaMemcpy(output.memory.get(), spoiled.address(), output.bytes(), cudaMemcpyHostToDevice));
  expect(Verdict::kFail, weight.view(), Depth::kScreen);
  expect(Verdict::kFail, *prepared, Depth::kScreen);
}

}  // namespace

bool check_cublas_products(Gpu& gpu) {
  const bool has_fp8 = 10 * gpu.properties().major + gpu.properties().minor >= 89;
  Random random(1);
  bool is_right = true;
  for (const ProductTypes types : kProductTypes) {
    if (types.input == DType::kF8E4M3FN && !has_fp8) {
      fmt::print("cuBLAS in fp8: not checked, since it needs compute capability 8.9\n");
      continue;
    }
    Tally tally;
    for (const Size size : kProductSizes) {
      for (const Data data : kAllData) check_product(gpu, types, size, data, random, tally);
    }
    fmt::print("cuBLAS, {} to {}: {} of {} verdicts as expected; worst margin {:.2f}; backend {}\n",
               name_of(types.input), name_of(types.output), tally.checks - tally.unexpected,
               tally.checks, tally.worst_margin, tally.backend);
    is_right = is_right && tally.unexpected == 0;
  }
  return is_right;
}

}  // namespace matcheck::test
