// A Monitor's check of 1 x 64 x 64, for Callgrind to count: only `counted_calls` is collected.

#include <cstdio>

#include "matcheck/matcheck.h"
#include "support/kernels.h"

namespace mc = matcheck;

extern "C" [[gnu::noinline]] bool counted_calls(mc::Monitor& monitor, mc::Layer layer,
                                                const float* a, const float* c,
                                                mc::Context& context) {
  bool all_pass = true;
  for (int call = 0; call < 1000; ++call) {
    const mc::Inspection inspection =
        monitor.check(layer, mc::view(a, {1, 64}), mc::view(c, {1, 64}), context);
    all_pass = all_pass && inspection.report.ok();
  }
  return all_pass;
}

int main() {
  mc::test::Random random(1);
  const auto inputs =
      make_inputs(mc::DType::kF32, mc::test::Size{1, 64, 64}, mc::DataKind::kNormal, random);
  const mc::test::Tensor c = multiply_with_openblas(inputs, mc::DType::kF32);
  mc::Context context;
  mc::Monitor monitor;
  const mc::Layer layer = *monitor.add_mm("layer", inputs.b.view(), context);
  std::puts(to_string(monitor.check(layer, inputs.a.view(), c.view(), context)).c_str());
  return counted_calls(monitor, layer, inputs.a.data<float>(), c.data<float>(), context) ? 0 : 1;
}
