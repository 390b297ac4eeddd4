#include <benchmark/benchmark.h>
#include <cblas.h>

#include "timing.h"

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;
  benchmark::AddCustomContext("openblas", openblas_get_config());
  matcheck::test::add_overhead_benchmarks();
  matcheck::test::add_one_shot_benchmarks();
  matcheck::test::add_hard_input_benchmarks();
  matcheck::test::add_scaling_benchmarks();
  matcheck::test::add_streaming_benchmarks();
  matcheck::test::add_decode_benchmarks();
  benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
  return 0;
}
