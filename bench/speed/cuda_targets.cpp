// Times the checks in bf16, as graphs, against cuBLAS and against a read of their tensors.

#include <fmt/format.h>

#include "speed/cuda_gpu.h"
#include "support/data.h"

namespace matcheck::test {
namespace {

constexpr Index kSquare = 8192;

struct WeightShape {
  Index n;
  Index k;
};
/// Llama 3 8B has this many blocks, each with fused q, k and v; o; fused gate and up; and down.
constexpr int kLlamaBlocks = 32;
constexpr std::array<WeightShape, 4> kLlamaWeights = {
    {{6144, 4096}, {4096, 4096}, {28672, 4096}, {4096, 14336}}};

void print_ratio(std::string_view what, double time, double baseline, double target) {
  const double ratio = time / baseline;
  fmt::print("{:<46}{:9.4f} /{:9.4f} ms ={:8.4f}, target {:<6} {}\n", what, time, baseline, ratio,
             target, ratio <= target ? "reached" : "MISSED");
}

/// Weights, and one call of them.
struct LayerTensors {
  GpuMatrix input;
  GpuMatrix weight;
  GpuMatrix output;
};

/// Checks some layers with one Monitor and one submission.
class MonitoredLayers {
 public:
  MonitoredLayers(Gpu& gpu, std::span<const LayerTensors> tensors, double row_share)
      : gpu_(gpu), tensors_(tensors), monitor_({.verify = {.row_share = row_share}}) {
    for (const LayerTensors& layer : tensors) {
      const Result<Layer> added =
          monitor_.add_linear(std::to_string(layers_.size()), layer.weight.view(), gpu.context());
      must(added.status());
      layers_.push_back(*added);
    }
  }

  void enqueue() {
    for (std::size_t index = 0; index < layers_.size(); ++index) {
      const Inspection call = monitor_.enqueue(layers_[index], tensors_[index].input.view(),
                                               tensors_[index].output.view(), gpu_.context());
      if (!call.queued) throw std::runtime_error(to_string(call));
    }
    must(monitor_.submit(gpu_.context()));
  }

  /// A time counts only if its checks ran and passed.
  void require_passes() {
    const std::vector<Inspection> found = monitor_.collect(gpu_.context());
    if (!found.empty()) throw std::runtime_error(to_string(found.front()));
    for (const LayerCounters& counters : monitor_.counters()) {
      if (counters.checked == 0) throw std::runtime_error("a layer was not checked");
    }
  }

 private:
  Gpu& gpu_;
  std::span<const LayerTensors> tensors_;
  Monitor monitor_;
  std::vector<Layer> layers_;
};

/// cuBLAS chooses and loads its kernels on first use, which is best done outside a capture.
Graph capture_products(const Gpu& gpu, std::span<const LayerTensors> layers,
                       MonitoredLayers* checks = nullptr) {
  const auto multiply_all = [&] {
    for (const LayerTensors& layer : layers) gpu.multiply(layer.input, layer.weight, layer.output);
  };
  multiply_all();
  return gpu.capture([&] {
    multiply_all();
    if (checks != nullptr) checks->enqueue();
  });
}

void measure_prefill(Gpu& gpu, const Tensor& activations, const Tensor& weights) {
  const std::array layers = {LayerTensors{{activations, kSquare, kSquare},
                                          {weights, kSquare, kSquare},
                                          {DType::kBF16, kSquare, kSquare}}};
  MonitoredLayers all_rows(gpu, layers, 1);
  MonitoredLayers some_rows(gpu, layers, 0.125);
  const Graph product = capture_products(gpu, layers);
  // The product comes before each, so all three find the cache as it leaves it.
  const std::array graphs = {product,
                             gpu.capture([&] {
                               gpu.read(layers[0].output);
                               gpu.read(layers[0].input);
                             }),
                             product,
                             gpu.capture([&] { all_rows.enqueue(); }),
                             product,
                             gpu.capture([&] { some_rows.enqueue(); })};
  const std::vector<double> times = gpu.milliseconds(graphs);
  all_rows.require_passes();
  some_rows.require_passes();
  print_ratio("prepared, 8192^3, over a read of A and C", times[3], times[1], 1.25);
  print_ratio("the same with row_share = 1/8, over cuBLAS", times[5], times[4], 0.012);
}

void measure_decoding(Gpu& gpu, const Tensor& activations, const Tensor& weights) {
  std::vector<GpuMatrix> model;
  for (int block = 0; block < kLlamaBlocks; ++block) {
    for (const auto [n, k] : kLlamaWeights) model.emplace_back(weights, n, k);
  }
  for (const auto& [m, target] : {std::pair{1, 1.01}, std::pair{32, 1.02}}) {
    std::vector<LayerTensors> layers;
    layers.reserve(model.size());
    for (const GpuMatrix& weight : model)
      layers.push_back({{activations, m, weight.columns}, weight, {DType::kBF16, m, weight.rows}});
    MonitoredLayers checks(gpu, layers, 1);
    const std::array graphs = {capture_products(gpu, layers),
                               capture_products(gpu, layers, &checks)};
    const std::vector<double> times = gpu.milliseconds(graphs);
    checks.require_passes();
    print_ratio(fmt::format("Llama 8B step, M = {}, checked over plain", m), times[1], times[0],
                target);
  }
}

void measure_streaming(Gpu& gpu, const Tensor& values) {
  const GpuMatrix output(values, kSquare, kSquare);
  const GpuMatrix reference(values, kSquare, kSquare);
  const GpuMatrix summed(values, kSquare, kSquare);
  const GpuMatrix total(DType::kF32, 1, 1);
  std::optional<Pending<CompareReport>> compared;
  // The tensors alternate, so none is still in the cache.
  const std::array graphs = {
      gpu.capture([&] {
        gpu.read(output);
        gpu.read(reference);
      }),
      gpu.capture([&] { gpu.read(summed); }), gpu.capture([&] {
        compared = enqueue_compare(output.view(), reference.view(), {}, gpu.context());
      }),
      gpu.capture([&] { must(asum_into(summed.view(), total.view(), gpu.context())); })};
  const std::vector<double> times = gpu.milliseconds(graphs);
  must_pass(collect(*compared));
  print_ratio("compare, 8192^2, over a read", times[2], times[0], 1.2);
  print_ratio("asum, 8192^2, over a read", times[3], times[1], 1.2);
}

}  // namespace

void measure_targets(Gpu& gpu) {
  Random random(1);
  const Tensor activations = normal_tensor(DType::kBF16, kSquare, kSquare, random);
  // All weights start with these values, each in memory of its own.
  const Tensor weights =
      normal_tensor(DType::kBF16, kLlamaWeights[2].n, kLlamaWeights[2].k, random);
  measure_prefill(gpu, activations, weights);
  measure_streaming(gpu, activations);
  // Last, since a GPU may lack the 14 GB.
  measure_decoding(gpu, activations, weights);
}

}  // namespace matcheck::test
