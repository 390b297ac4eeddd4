#include "matcheck/backend/cuda.h"

#include <cuda_runtime_api.h>

#include <stdexcept>

#include "conformance/trial.h"

namespace matcheck::test {
namespace {

void must(cudaError_t code) {
  if (code != cudaSuccess)
    throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(code));
}

class CudaTarget final : public Target {
 public:
  explicit CudaTarget(int device) : device_(device) {
    must(cudaSetDevice(device));
    cudaStream_t stream = nullptr;
    must(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    stream_ = {stream, cudaStreamDestroy};
  }

  [[nodiscard]] cudaStream_t stream() const { return stream_.get(); }

  std::string describe() override {
    cudaDeviceProp properties = {};
    must(cudaGetDeviceProperties(&properties, device_));
    int driver = 0;
    must(cudaDriverGetVersion(&driver));
    return std::string(properties.name) + ", driver " + std::to_string(driver);
  }
  [[nodiscard]] Device device() const override { return {DeviceKind::kCuda, device_}; }
  Result<Context> make_context(void* workspace, std::size_t bytes) override {
    return cuda_context({device_, stream(), workspace, bytes});
  }

  std::shared_ptr<void> allocate(std::size_t bytes) override {
    void* memory = nullptr;
    must(cudaMalloc(&memory, bytes));
    return {memory, cudaFree};
  }
  void write(const void* base, Index offset_bytes, std::span<const std::byte> bytes) override {
    copy(pointer_at(base, offset_bytes), bytes.data(), bytes.size());
  }
  void read(const void* base, std::span<std::byte> bytes) override {
    copy(bytes.data(), base, bytes.size());
  }

  void run_own_cases(Suite& suite) override;

 private:
  void copy(void* to, const void* from, std::size_t bytes) const {
    must(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream()));
    must(cudaStreamSynchronize(stream()));
  }

  int device_;
  std::shared_ptr<CUstream_st> stream_;
};

struct CudaCases : Trial {
  void a_host_pointer_is_refused() {
    const float one = 1;
    require_refusal(asum(view(&one, {1}, {}, suite.target().device()), context()).status(),
                    StatusCode::kInvalidArgument, "expected a device or managed pointer");
  }

  void tensor_cores_give_the_known_answer() {
    cudaDeviceProp properties = {};
    must(cudaGetDeviceProperties(&properties, suite.target().device().index));
    const Inputs inputs = make_inputs(DType::kBF16, {2, 8, 4}, Data::kNormal, random);
    const Report report = check(inputs, multiply(inputs, DType::kBF16), Mode::kPrepared);
    require((report.backend == "cuda") == (properties.major >= 8),
            "tensor cores from compute capability 8.0 on", report);
  }

  /// Wrong sums would only make suspects, which then pass, so this counts those. The rows are long
  /// enough to be split, and end in part of a turn.
  void tensor_cores_clear_right_rows_and_no_others() {
    for (const DType dtype : {DType::kBF16, DType::kF16}) {
      for (const Data data : {Data::kNormal, Data::kPositive, Data::kOutlierChannels}) {
        const Inputs inputs = make_inputs(dtype, {70, 1096, 80}, data, random);
        Tensor c = multiply(inputs, DType::kF32);
        for (const double share : {1.0, 0.3}) {
          const Report report = check(inputs, c, Mode::kPrepared, {.row_share = share});
          require(report.ok() && report.suspect_rows == 0, "a pass with no suspect", report);
        }
        c.add(67, 37, c.rms() / 16);
        require_findings(check(inputs, c, Mode::kPrepared), element(67, 37));
      }
    }
  }

  void a_captured_screen_judges_each_launch() {
    cudaStream_t stream = static_cast<CudaTarget&>(suite.target()).stream();
    const Inputs inputs = make_inputs(DType::kBF16, {40, 96, 200}, Data::kNormal, random);
    const Tensor right = multiply(inputs, DType::kBF16);
    Tensor wrong = right;
    wrong.set(17, 3, kNan);
    const Result<PreparedWeights> weights = prepare_mm(place(inputs.b), {}, context());
    const Operation operation = mm(place(inputs.a), *weights);
    const TensorView c = place(right);

    cudaGraph_t graph = nullptr;
    must(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    Pending<Report> pending = enqueue_verify(operation, c, {}, context());
    must(cudaStreamEndCapture(stream, &graph));
    require_ok(pending.status());
    require(!collect(pending).ok(), "no pass before the first launch");
    cudaGraphExec_t executable = nullptr;
    must(cudaGraphInstantiateWithFlags(&executable, graph, 0));
    for (const bool is_right : {true, false, true}) {
      overwrite(c, is_right ? right : wrong);
      must(cudaGraphLaunch(executable, stream));
      require_verdict(collect(pending), is_right ? Verdict::kPass : Verdict::kFail);
    }
    must(cudaGraphExecDestroy(executable));
    must(cudaGraphDestroy(graph));
  }

  void a_capture_survives_a_waiting_check_and_the_end_of_a_context() {
    cudaStream_t stream = static_cast<CudaTarget&>(suite.target()).stream();
    const TensorView x = place(normal_tensor(DType::kF32, 4, 9, random));
    cudaGraph_t graph = nullptr;
    {
      Result<Context> own = suite.target().make_context(nullptr, 0);
      const Pending<CompareReport> pending = enqueue_compare(x, x, {}, *own);
      must(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
      require_refusal(compare(x, x, {}, *own).status, StatusCode::kUnsupported, "being captured");
    }
    const cudaError_t ended = cudaStreamEndCapture(stream, &graph);
    require(ended == cudaSuccess, "the capture to stay valid");
    if (ended != cudaSuccess) return;
    std::size_t nodes = 0;
    must(cudaGraphGetNodes(graph, nullptr, &nodes));
    require(nodes == 0, "an empty graph");
    must(cudaGraphDestroy(graph));
  }
};

void CudaTarget::run_own_cases(Suite& suite) {
  suite.run(std::array{MATCHECK_CASE(CudaCases, a_host_pointer_is_refused),
                       MATCHECK_CASE(CudaCases, tensor_cores_give_the_known_answer),
                       MATCHECK_CASE(CudaCases, tensor_cores_clear_right_rows_and_no_others),
                       MATCHECK_CASE(CudaCases, a_captured_screen_judges_each_launch),
                       MATCHECK_CASE(CudaCases,
                                     a_capture_survives_a_waiting_check_and_the_end_of_a_context)},
            {});
}

}  // namespace

std::unique_ptr<Target> make_cuda_target(const TargetOptions& options) {
  return std::make_unique<CudaTarget>(options.device);
}

}  // namespace matcheck::test
