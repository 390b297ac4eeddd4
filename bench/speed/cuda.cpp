// matcheck_cuda_bench: checks real results of cuBLAS, and times the checks.

#include <fmt/format.h>

#include "speed/cuda_gpu.h"

int main() {
  try {
    matcheck::test::Gpu gpu;
    fmt::print("{}\n", gpu.properties().name);
    const bool is_right = matcheck::test::check_cublas_products(gpu);
    matcheck::test::measure_targets(gpu);
    return is_right ? 0 : 1;
  } catch (const std::exception& error) {
    fmt::print(stderr, "matcheck_cuda_bench: {}\n", error.what());
    return 1;
  }
}
