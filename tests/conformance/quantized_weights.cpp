// Prepared quantised weights, on the host or on the device, with activations on the device.

#include <cstring>

#include "conformance/trial.h"
#include "support/quantized.h"

namespace matcheck::test {
namespace {

struct QuantizedWeights : Trial {
  static constexpr Size kSize = {5, 256, 136};

  /// Requires contiguous parts.
  QuantizedView place_parts(const QuantizedView& weights) {
    QuantizedPart codes = weights.detail_state().codes;
    Quantization parts = weights.detail_state().quantization;
    for (QuantizedPart* const part : {&codes, &parts.scales, &parts.zero_points, &parts.offsets}) {
      if (part->is_constant) continue;
      TensorView& tensor = part->tensor;
      const Index count = tensor.shape[0] * tensor.shape[1];
      Tensor bytes(DType::kU8, 1, part->type ? count / 2 : count * size_bytes(tensor.dtype));
      std::memcpy(bytes.address(), tensor.data, static_cast<std::size_t>(bytes.columns()));
      const TensorView placed = place(bytes);
      tensor.data = placed.data;
      tensor.offset_bytes = placed.offset_bytes;
      tensor.device = placed.device;
    }
    return quantized(codes, parts);
  }

  void check_every_scheme(bool places_weights) {
    Index suspects = 0;
    for (const Scheme& scheme : all_schemes()) {
      note = scheme.name;
      const Quantized w(normal_tensor(DType::kF32, kSize.n, kSize.k, random), scheme);
      const Tensor x = normal_tensor(types.input, kSize.m, kSize.k, random);
      Tensor y = multiply_by_blocks(x, w, types.output);
      const TensorView input = place(x);
      const TensorView right = place(y);
      y.add(3, 77, 2 * y.rms());
      const TensorView wrong = place(y);

      Monitor monitor;
      const QuantizedView weights = places_weights ? place_parts(w.view()) : w.view();
      const Result<PreparedWeights> prepared = prepare_linear(weights, {}, context());
      require_ok(prepared.status());
      const Operation layer = linear(input, *prepared);
      const Report clean = verify(layer, right, {}, context());
      require(clean.ok() && (clean.suspect_rows > 0 || clean.transfers.bytes_to_host <= 1024),
              "a pass on the device", clean);
      suspects += clean.suspect_rows;
      require_findings(verify(layer, wrong, {}, context()), element(3, 77));

      Pending<Report> pending = enqueue_verify(layer, right, {}, context());
      require_verdict(collect(pending), Verdict::kPass);
      pending = enqueue_verify(layer, wrong, {}, context());
      const Report unconfirmed = collect(pending);
      require(unconfirmed.status.ok() && !unconfirmed.ok(), "no pass", unconfirmed);

      const Layer watched = *monitor.add_linear("layer", weights, context());
      monitor.enqueue(watched, input, right, context());
      monitor.enqueue(watched, input, wrong, context());
      const std::vector<Inspection> found = monitor.collect(context());
      require(found.size() == 1 && monitor.counters()[0].checked == 2, "one of two calls to fail");
      if (!found.empty()) require_findings(found[0].report, element(3, 77));
    }
    // With zero points, about one row in 200 is a suspect, on the host too.
    require(suspects <= 1, "at most one suspect");
  }

  void weights_on_the_device() { check_every_scheme(/*places_weights=*/true); }
  void weights_on_the_host() { check_every_scheme(/*places_weights=*/false); }
};

constexpr std::array kQuantizedWeights = {
    MATCHECK_CASE(QuantizedWeights, weights_on_the_device),
    MATCHECK_CASE(QuantizedWeights, weights_on_the_host),
};

}  // namespace

void run_quantized_weights(Suite& suite) {
  if (suite.target().device().kind == DeviceKind::kCpu) return;
  for (const DType dtype : {DType::kF32, DType::kBF16})
    suite.run(kQuantizedWeights, {.types = Types{dtype, dtype}, .seed = 18, .needs_screen = true});
}

}  // namespace matcheck::test
