#include "matcheck/backend/ascend.h"

#include <cstring>
#include <stdexcept>
#include <vector>

#include "ascend/loader.h"
#include "conformance/trial.h"

namespace matcheck::test {
namespace {

namespace cann = detail::cann;

void must(const Status& status) {
  if (!status.ok()) throw std::runtime_error(to_string(status));
}

/// It works on the default stream.
class AscendTarget final : public Target {
 public:
  explicit AscendTarget(int device) : device_(device) {
    const Result<cann::Api> api = cann::load({});
    must(api.status());
    api_ = *api;
    const int code = api_.aclInit(nullptr);
    must(cann::checked(api_, "aclInit", code == cann::kRepeatInitialize ? 0 : code));
    if (api_.aclnnInit != nullptr) must(MATCHECK_CANN(api_, aclnnInit, nullptr));
    must(MATCHECK_CANN(api_, aclrtSetDevice, device));
  }

  [[nodiscard]] const cann::Api& api() const { return api_; }

  std::string describe() override {
    const char* const chip = api_.aclrtGetSocName();
    return std::string(chip == nullptr ? "unknown chip" : chip) +
           (api_.has_operators ? "" : ", without operators");
  }
  [[nodiscard]] Device device() const override { return {DeviceKind::kAscend, device_}; }
  Result<Context> make_context(void* workspace, std::size_t bytes) override {
    return ascend_context({.workspace = workspace, .workspace_bytes = bytes});
  }

  std::shared_ptr<void> allocate(std::size_t bytes) override {
    void* memory = nullptr;
    must(MATCHECK_CANN(api_, aclrtMalloc, &memory, bytes, cann::kMallocHugeFirst));
    // aclrtFree does not wait for queued work.
    return {memory, [this](void* old) {
              api_.aclrtSynchronizeStream(nullptr);
              api_.aclrtFree(old);
            }};
  }
  void write(const void* base, Index offset_bytes, std::span<const std::byte> bytes) override {
    copy(pointer_at(base, offset_bytes), bytes.data(), bytes.size(), cann::kHostToDevice);
  }
  void read(const void* base, std::span<std::byte> bytes) override {
    copy(bytes.data(), base, bytes.size(), cann::kDeviceToHost);
  }

  void run_own_cases(Suite& suite) override;

 private:
  void copy(void* to, const void* from, std::size_t bytes, int kind) const {
    must(MATCHECK_CANN(api_, aclrtMemcpyAsync, to, bytes, from, bytes, kind, nullptr));
    must(MATCHECK_CANN(api_, aclrtSynchronizeStream, nullptr));
  }

  int device_;
  cann::Api api_;
};

struct AscendCases : Trial {
  [[nodiscard]] const cann::Api& api() const {
    return static_cast<AscendTarget&>(suite.target()).api();
  }

  /// Makes an aclTensor and views it.
  Result<MutableView> through_acl(const MutableView& x, int format, const Shape& storage,
                                  int dtype = -1) {
    const std::shared_ptr<const aclTensor> tensor(
        api().aclCreateTensor(x.shape.begin(), static_cast<std::uint64_t>(x.shape.rank()),
                              dtype < 0 ? cann::code_of(x.dtype) : dtype, x.strides.begin(),
                              x.offset_bytes / size_bytes(x.dtype), format, storage.begin(),
                              static_cast<std::uint64_t>(storage.rank()), x.mutable_data()),
        api().aclDestroyTensor);
    const bool tells_address = api().aclGetRawTensorAddr != nullptr;
    if (!tells_address) {
      require_refusal(ascend_view(tensor.get(), context()).status(), StatusCode::kUnsupported,
                      "aclGetRawTensorAddr");
    }
    return ascend_view(tensor.get(), context(), tells_address ? nullptr : x.mutable_data());
  }

  /// FRACTAL_NZ storage as one row, with NaN in its padding.
  static Tensor blocked(const Tensor& x, Index strip) {
    const Index padded_rows = detail::round_up(x.rows(), 16);
    Tensor stored(x.dtype(), 1, detail::round_up(x.columns(), strip) * padded_rows);
    for (Index r = 0; r < x.rows(); ++r) {
      for (Index c = 0; c < x.columns(); ++c) {
        stored.set(0, c / strip * padded_rows * strip + r * strip + c % strip, x.get(r, c));
      }
    }
    return stored;
  }

  void acl_tensors_keep_their_offset_and_strides() {
    const Tensor x = normal_tensor(DType::kF16, 6, 20, random);
    MutableView slice = place(x, {5, 2, 3}, {20, 8, 1});
    slice.offset_bytes = 46;
    for (const int format : {cann::kNd, cann::kNcl}) {
      const Result<MutableView> seen = through_acl(slice, format, {120});
      require(seen.ok() && seen->data == slice.data && seen->offset_bytes == slice.offset_bytes &&
                  seen->shape == slice.shape && seen->strides == slice.strides &&
                  seen->dtype == DType::kF16 && seen->device == slice.device,
              "the same view", seen.status());
    }
    require(*asum(*through_acl(place(Tensor(DType::kF32, 1, 1).fill_with(-3), {}), cann::kNd, {1}),
                  context()) == 3,
            "a scalar to be read");
    constexpr int kNc1hwc0 = 3;
    constexpr int kInt4 = 29;
    require_refusal(through_acl(slice, kNc1hwc0, {120}).status(), StatusCode::kUnsupported,
                    "format");
    require_refusal(through_acl(slice, cann::kNd, {120}, kInt4).status(), StatusCode::kUnsupported,
                    "dtype");
    require_refusal(ascend_view(nullptr, context()).status(), StatusCode::kInvalidArgument, "null");
  }

  void a_captured_screen_judges_each_launch() {
    if (api().aclmdlRICaptureBegin == nullptr) return suite.skip("this CANN has no graphs");
    const Inputs inputs = make_inputs(DType::kF16, {40, 96, 200}, Data::kNormal, random);
    const Tensor right = multiply(inputs, DType::kF16);
    Tensor wrong = right;
    wrong.set(17, 3, kNan);
    const Result<PreparedWeights> weights = prepare_mm(place(inputs.b), {}, context());
    const Operation operation = mm(place(inputs.a), *weights);
    const TensorView c = place(right);
    const std::string_view reason = verify(operation, c, {}, context()).transfers.download_reason;
    if (!reason.empty()) return suite.skip(reason);

    // The default stream cannot be captured.
    void* stream = nullptr;
    must(MATCHECK_CANN(api(), aclrtCreateStream, &stream));
    const std::shared_ptr<void> owned_stream(stream, api().aclrtDestroyStream);
    Result<Context> capturing = ascend_context({.stream = stream});
    must(capturing.status());
    void* graph = nullptr;
    must(MATCHECK_CANN(api(), aclmdlRICaptureBegin, stream, cann::kGlobalCapture));
    Pending<Report> pending = enqueue_verify(operation, c, {}, *capturing);
    must(MATCHECK_CANN(api(), aclmdlRICaptureEnd, stream, &graph));
    const std::shared_ptr<void> owned_graph(graph, api().aclmdlRIDestroy);
    require_ok(pending.status());
    require(!collect(pending).ok(), "no pass before the first launch");
    for (const bool is_right : {true, false, true}) {
      overwrite(c, is_right ? right : wrong);
      must(MATCHECK_CANN(api(), aclmdlRIExecuteAsync, graph, stream));
      require_verdict(collect(pending), is_right ? Verdict::kPass : Verdict::kFail);
    }
  }

  void fractal_nz_places_a_known_element() {
    Tensor stored(DType::kF16, 1, Index{3} * 2 * 16 * 16);
    stored.fill_with(0).set(0, 1299, 1);
    Tensor plain = Tensor(DType::kF16, 20, 40).fill_with(0);
    plain.set(17, 35, 1);
    // Converted weights may still say ND.
    for (const int format : {cann::kFractalNz, cann::kNd}) {
      const Result<MutableView> seen = through_acl(place(stored, {20, 40}), format, {3, 2, 16, 16});
      require_verdict(compare(*seen, place(plain), {}, context()), Verdict::kPass);
    }
    require_refusal(asum(fractal_nz(place(stored, {20, 20}, {40, 2})), context()).status(),
                    StatusCode::kUnsupported, "FRACTAL_NZ");
  }

  void fractal_nz_weights_are_downloaded_once() {
    for (const auto& [dtype, strip] :
         {std::pair{DType::kF16, 16}, {DType::kF32, 8}, {DType::kF32, 16}, {DType::kI8, 32}}) {
      const DType output = dtype == DType::kI8 ? DType::kI32 : dtype;
      const Inputs inputs = make_inputs(dtype, {9, 50, 70}, Data::kNormal, random);
      Tensor turned(dtype, 70, 50);
      turned.fill([&](Index j, Index k) { return inputs.b.get(k, j); });
      Tensor c = multiply(inputs, output);
      for (const TensorView& b :
           {fractal_nz(place(blocked(inputs.b, strip), {50, 70}), strip),
            fractal_nz(place(blocked(turned, strip), {50, 70}, {1, 50}), strip)}) {
        const Product product = {place(inputs.a), b, place(c), {}, {}};
        const Report once = test::check(product, Mode::kOneShot, {}, context());
        require(once.ok() && !once.transfers.download_reason.empty(), "a pass by download", once);
        const Report prepared = test::check(product, Mode::kPrepared, {}, context());
        require(prepared.ok() &&
                    prepared.transfers.download_reason.find("NZ") == std::string_view::npos,
                "a pass that leaves the weights alone", prepared);
        Tensor wrong = c;
        wrong.add(8, 69, std::round(4 * c.rms()));
        require_findings(
            test::check({product.a, b, place(wrong), {}, {}}, Mode::kPrepared, {}, context()),
            element(8, 69));
      }
    }
  }
};

void AscendTarget::run_own_cases(Suite& suite) {
  suite.run(std::array{MATCHECK_CASE(AscendCases, acl_tensors_keep_their_offset_and_strides),
                       MATCHECK_CASE(AscendCases, a_captured_screen_judges_each_launch),
                       MATCHECK_CASE(AscendCases, fractal_nz_places_a_known_element),
                       MATCHECK_CASE(AscendCases, fractal_nz_weights_are_downloaded_once)},
            {});
}

}  // namespace

std::unique_ptr<Target> make_ascend_target(const TargetOptions& options) {
  return std::make_unique<AscendTarget>(options.device);
}

}  // namespace matcheck::test
