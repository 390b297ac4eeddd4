#include "speed/cuda_gpu.h"

#include <cublasLt.h>

#include "matcheck/backend/cuda.h"
#include "speed/timing.h"

namespace matcheck::test {

void enqueue_read(const void* data, std::size_t bytes, void* sink, cudaStream_t stream);

namespace {

/// What NVIDIA recommends for an H100.
constexpr Index kCublasWorkspaceBytes = 32 << 20;
constexpr std::size_t kRounds = 41;

cudaDataType cuda_type(DType dtype) {
  switch (dtype) {
    case DType::kF64:
      return CUDA_R_64F;
    case DType::kF32:
      return CUDA_R_32F;
    case DType::kF16:
      return CUDA_R_16F;
    case DType::kBF16:
      return CUDA_R_16BF;
    case DType::kF8E4M3FN:
      return CUDA_R_8F_E4M3;
    default:
      throw std::runtime_error("this program does not multiply " + std::string(name_of(dtype)));
  }
}

std::shared_ptr<cublasLtMatrixLayoutOpaque_t> transposed_layout(const GpuMatrix& x) {
  cublasLtMatrixLayout_t layout = nullptr;
  must(cublasLtMatrixLayoutCreate(&layout, cuda_type(x.dtype),
                                  static_cast<std::uint64_t>(x.columns),
                                  static_cast<std::uint64_t>(x.rows), x.columns));
  return {layout, cublasLtMatrixLayoutDestroy};
}

}  // namespace

void must(cudaError_t code) {
  if (code != cudaSuccess) throw std::runtime_error(cudaGetErrorString(code));
}
void must(cublasStatus_t code) {
  if (code != CUBLAS_STATUS_SUCCESS) throw std::runtime_error(cublasGetStatusString(code));
}
void must(const Status& status) { must_pass(status); }

GpuMatrix::GpuMatrix(DType element, Index row_count, Index column_count)
    : dtype(element), rows(row_count), columns(column_count) {
  void* allocated = nullptr;
  must(cudaMalloc(&allocated, bytes()));
  memory = {allocated, cudaFree};
}

GpuMatrix::GpuMatrix(const Tensor& values, Index row_count, Index column_count)
    : GpuMatrix(values.dtype(), row_count, column_count) {
  must(cudaMemcpy(memory.get(), values.address(), bytes(), cudaMemcpyHostToDevice));
}

std::size_t GpuMatrix::bytes() const {
  return static_cast<std::size_t>(rows * columns * size_bytes(dtype));
}

MutableView GpuMatrix::view() const {
  return mutable_view(memory.get(), dtype, {rows, columns}, {}, {DeviceKind::kCuda});
}

Gpu::Gpu() : workspace_(DType::kU8, 1, kCublasWorkspaceBytes) {
  must(cudaGetDeviceProperties(&properties_, 0));
  // A blocking stream, so that cudaMemcpy is ordered with it.
  cudaStream_t stream = nullptr;
  must(cudaStreamCreateWithFlags(&stream, cudaStreamDefault));
  stream_ = {stream, cudaStreamDestroy};
  cublasHandle_t cublas = nullptr;
  must(cublasCreate(&cublas));
  cublas_ = {cublas, cublasDestroy};
  must(cublasSetStream(cublas, stream));
  must(cublasSetWorkspace(cublas, workspace_.memory.get(), workspace_.bytes()));
  Result<Context> context = cuda_context({.stream = stream});
  must(context.status());
  context_.emplace(std::move(*context));
}

// cuBLAS is column-major, so it is given the transposed product.
void Gpu::multiply(const GpuMatrix& input, const GpuMatrix& weight, const GpuMatrix& output) const {
  if (input.dtype == DType::kF8E4M3FN) return multiply_fp8(input, weight, output);
  const auto call = [&](auto one, cublasComputeType_t sums) {
    const decltype(one) zero = 0;
    const auto k = static_cast<int>(input.columns);
    const auto n = static_cast<int>(weight.rows);
    must(cublasGemmEx(cublas_.get(), CUBLAS_OP_T, CUBLAS_OP_N, n, static_cast<int>(input.rows), k,
                      &one, weight.memory.get(), cuda_type(weight.dtype), k, input.memory.get(),
                      cuda_type(input.dtype), k, &zero, output.memory.get(),
                      cuda_type(output.dtype), n, sums, CUBLAS_GEMM_DEFAULT));
  };
  input.dtype == DType::kF64 ? call(1.0, CUBLAS_COMPUTE_64F) : call(1.0F, CUBLAS_COMPUTE_32F);
}

void Gpu::multiply_fp8(const GpuMatrix& input, const GpuMatrix& weight,
                       const GpuMatrix& output) const {
  cublasLtMatmulDesc_t product = nullptr;
  must(cublasLtMatmulDescCreate(&product, CUBLAS_COMPUTE_32F, CUDA_R_32F));
  const std::shared_ptr<cublasLtMatmulDescOpaque_t> owner(product, cublasLtMatmulDescDestroy);
  const cublasOperation_t transposes = CUBLAS_OP_T;
  must(cublasLtMatmulDescSetAttribute(product, CUBLASLT_MATMUL_DESC_TRANSA, &transposes,
                                      sizeof(transposes)));
  const float one = 1;
  const float zero = 0;
  const auto result = transposed_layout(output);
  // A handle of cuBLAS holds one of cuBLASLt, and the manual allows this cast.
  must(cublasLtMatmul(reinterpret_cast<cublasLtHandle_t>(cublas_.get()), product, &one,
                      weight.memory.get(), transposed_layout(weight).get(), input.memory.get(),
                      transposed_layout(input).get(), &zero, output.memory.get(), result.get(),
                      output.memory.get(), result.get(), nullptr, workspace_.memory.get(),
                      workspace_.bytes(), stream_.get()));
}

void Gpu::read(const GpuMatrix& x) const {
  enqueue_read(x.memory.get(), x.bytes(), workspace_.memory.get(), stream_.get());
}

Graph Gpu::capture(const std::function<void()>& enqueue) const {
  must(cudaStreamBeginCapture(stream_.get(), cudaStreamCaptureModeGlobal));
  enqueue();
  cudaGraph_t graph = nullptr;
  must(cudaStreamEndCapture(stream_.get(), &graph));
  const std::shared_ptr<CUgraph_st> owner(graph, cudaGraphDestroy);
  cudaGraphExec_t executable = nullptr;
  must(cudaGraphInstantiateWithFlags(&executable, graph, 0));
  return {executable, cudaGraphExecDestroy};
}

std::vector<double> Gpu::milliseconds(std::span<const Graph> graphs) const {
  std::vector<std::shared_ptr<CUevent_st>> events(kRounds * graphs.size() + 1);
  for (auto& event : events) {
    cudaEvent_t created = nullptr;
    must(cudaEventCreateWithFlags(&created, cudaEventDefault));
    event = {created, cudaEventDestroy};
  }
  // The host stays ahead of the device, so the time to launch does not count.
  for (std::size_t index = 0; index < events.size(); ++index) {
    must(cudaGraphLaunch(graphs[index % graphs.size()].get(), stream_.get()));
    must(cudaEventRecord(events[index].get(), stream_.get()));
  }
  must(cudaStreamSynchronize(stream_.get()));
  std::vector<std::vector<double>> times(graphs.size());
  for (std::size_t index = 1; index < events.size(); ++index) {
    float elapsed = 0;
    must(cudaEventElapsedTime(&elapsed, events[index - 1].get(), events[index].get()));
    times[index % graphs.size()].push_back(elapsed);
  }
  std::vector<double> medians(graphs.size());
  std::transform(times.begin(), times.end(), medians.begin(), median);
  return medians;
}

}  // namespace matcheck::test
