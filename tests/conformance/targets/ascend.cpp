#include "matcheck/backend/ascend.h"

#include <cmath>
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

  /// These have enough rows for the matrix recipe, and enough columns to need its estimates.
  void tall_products_raise_no_suspects_and_keep_their_limit() {
    for (const Data data :
         {Data::kNormal, Data::kPositive, Data::kSparse, Data::kOutlierChannels}) {
      note = name_of(data);
      const Layout layout = random.pick({Layout::kRowMajor, Layout::kColumnMajor});
      const Size size = {48, 130, random.pick<Index>({600, 603})};
      const Inputs inputs = make_inputs(types.input, size, data, random, layout, layout);
      const Tensor right = multiply(inputs, types.output, {}, layout);
      for (const Mode mode : {Mode::kOneShot, Mode::kPrepared}) {
        const Report clean = check(inputs, right, mode);
        require(clean.ok() && clean.suspect_rows == 0, "a pass with no suspect", clean);
        const Index row = random.below(size.m);
        const Index column = random.below(size.n);
        Tensor wrong = right;
        // Twice, because storing the element may round some of the error away.
        wrong.add(row, column, 2 * clean.detectable_error);
        require_findings(check(inputs, wrong, mode), element(row, column));
      }
    }
  }

  /// Each row gets the error that the host notices in half of them.
  void estimated_norms_cost_damped_weights_little_sensitivity() {
    // The estimate's margin of 6%, and as much again for its noise.
    constexpr double kLoss = 1.12;
    constexpr Size kSize = {128, 32, 2048};
    Inputs inputs = make_inputs(types.input, kSize, Data::kNormal, random);
    inputs.b.fill([&](Index k, Index j) { return inputs.b.get(k, j) * (j % 97 == 0 ? 100 : 1); });
    const Tensor right = multiply(inputs, types.output);
    const Report clean = check(inputs, right, Mode::kPrepared);
    require(clean.ok() && clean.suspect_rows == 0, "a pass with no suspect", clean);
    const VerifyOptions options = {
        .arithmetic = clean.arithmetic, .groups = clean.groups, .max_findings = 2 * kSize.m};
    const auto off_by = [&](double error) {
      Tensor c = right;
      for (Index row = 0; row < kSize.m; ++row) c.add(row, 97 * (row % 16) + 1 + row % 64, error);
      return c;
    };
    Context host;
    double missed = 1e-3;
    double caught = 10;
    while (caught > 1.01 * missed) {
      const double middle = std::sqrt(missed * caught);
      const Report report =
          test::check(product_of(inputs, off_by(middle)), Mode::kPrepared, options, host);
      (2 * report.suspect_rows >= kSize.m ? caught : missed) = middle;
    }
    const Report report = check(inputs, off_by(kLoss * caught), Mode::kPrepared, options);
    require(2 * report.suspect_rows >= kSize.m, "half of the rows to be suspects", report);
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
        if (prepared.transfers.download_reason.empty())
          require_verdict(test::check(product, Mode::kQueuedPrepared, {}, context()),
                          Verdict::kPass);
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
  for (const DType dtype : {DType::kF16, DType::kBF16}) {
    suite.run(
        std::array{
            MATCHECK_CASE(AscendCases, tall_products_raise_no_suspects_and_keep_their_limit),
            MATCHECK_CASE(AscendCases, estimated_norms_cost_damped_weights_little_sensitivity)},
        {.types = Types{dtype, dtype}, .seed = suite.options().seed + 19});
  }
}

}  // namespace

std::unique_ptr<Target> make_ascend_target(const TargetOptions& options) {
  return std::make_unique<AscendTarget>(options.device);
}

}  // namespace matcheck::test
