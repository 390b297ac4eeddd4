#pragma once

// What matcheck_cuda_bench needs of a GPU: memory, cuBLAS, graphs and their times.

#include <cublas_v2.h>
#include <cuda_runtime_api.h>

#include <functional>
#include <memory>
#include <span>
#include <stdexcept>
#include <vector>

#include "matcheck/matcheck.h"
#include "support/tensor.h"

namespace matcheck::test {

void must(cudaError_t code);
void must(cublasStatus_t code);
void must(const Status& status);
template <class AnyReport>
void must_pass(const AnyReport& report) {
  if (!report.ok()) throw std::runtime_error(to_string(report));
}

/// A row-major matrix that owns its memory.
struct GpuMatrix {
  GpuMatrix(DType element, Index row_count, Index column_count);
  /// With the first elements of a tensor that has no gaps, in the order of its memory.
  GpuMatrix(const Tensor& values, Index row_count, Index column_count);

  [[nodiscard]] std::size_t bytes() const;
  [[nodiscard]] MutableView view() const;

  DType dtype;
  Index rows;
  Index columns;
  std::shared_ptr<void> memory;
};

using Graph = std::shared_ptr<CUgraphExec_st>;

/// Device 0, and one stream for all work.
class Gpu {
 public:
  Gpu();

  [[nodiscard]] const cudaDeviceProp& properties() const { return properties_; }
  [[nodiscard]] Context& context() { return *context_; }

  /// Queues `output = input * weight^T` as PyTorch's linear would.
  void multiply(const GpuMatrix& input, const GpuMatrix& weight, const GpuMatrix& output) const;
  /// Queues a kernel that reads the matrix and does nothing else.
  void read(const GpuMatrix& x) const;

  [[nodiscard]] Graph capture(const std::function<void()>& enqueue) const;
  /// The median time for which each graph keeps the stream busy. They run in turn, so all meet the
  /// same clock rates, and each finds the cache as the one before has left it.
  [[nodiscard]] std::vector<double> milliseconds(std::span<const Graph> graphs) const;

 private:
  void multiply_fp8(const GpuMatrix& input, const GpuMatrix& weight, const GpuMatrix& output) const;

  cudaDeviceProp properties_ = {};
  std::shared_ptr<CUstream_st> stream_;
  /// cuBLAS splits long sums only if it has memory for the parts.
  GpuMatrix workspace_;
  std::shared_ptr<cublasContext> cublas_;
  std::optional<Context> context_;
};

/// Prints what it finds, and returns whether cuBLAS raised no alarm and every planted fault did.
bool check_cublas_products(Gpu& gpu);
/// Prints each ratio beside its target.
void measure_targets(Gpu& gpu);

}  // namespace matcheck::test
