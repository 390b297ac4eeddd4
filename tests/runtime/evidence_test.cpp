#include "matcheck/runtime/detail/evidence.h"

#include <sys/resource.h>

#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include "support/checks.h"

namespace matcheck::test {
namespace {

namespace fs = std::filesystem;

class SavedFailures : public testing::Test {
 protected:
  SavedFailures() {
    std::string pattern = testing::TempDir() + "matcheck-XXXXXX";
    root = mkdtemp(pattern.data());
    options.evidence_directory = root / "made" / "later";
    y.add(3, 7, 100);
  }
  ~SavedFailures() override { fs::remove_all(root); }

  Report replay(const std::string& path) {
    const Result<detail::Evidence> evidence = detail::read_evidence(path, context);
    return evidence ? detail::replay(*evidence, context) : Report{.status = evidence.status()};
  }
  /// Each finding is printed to 9 digits.
  void expect_repeated(const Inspection& seen) {
    ASSERT_THAT(seen.report, fails());
    ASSERT_EQ(seen.evidence_error, "");
    EXPECT_EQ(to_string(replay(seen.evidence)), to_string(seen.report));
  }
  Inspection check(const Operation& operation, const TensorView& output) {
    Monitor monitor(options);
    return monitor.check(*monitor.add("layer"), operation, output, context);
  }
  Inspection check_detached(const Operand& weights) {
    Monitor monitor(options);
    const Layer layer = *monitor.add_mm("layer", weights, context);
    monitor.detach(layer);
    return monitor.check(layer, inputs.a.view(), y.view(), context);
  }
  [[nodiscard]] std::vector<std::string> files() const {
    std::vector<std::string> names;
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(root)) {
      if (!entry.is_directory()) names.push_back(entry.path().filename());
    }
    return names;
  }
  static std::string contents(const std::string& path) {
    std::ostringstream text;
    text << std::ifstream(path).rdbuf();
    return text.str();
  }
  Report replay_bytes(const std::string& bytes) {
    std::ofstream(root / "altered") << bytes;
    return replay(root / "altered");
  }
  Tensor normal(Index rows, Index columns, DType dtype = DType::kF32) {
    return normal_tensor(dtype, rows, columns, random);
  }
  static Tensor bytes(Index rows, Index columns) {
    Tensor codes(DType::kU8, rows, columns);
    return codes.fill([](Index i, Index j) { return (i * 37 + j * j) % 256; });
  }

  Random random{base_seed() + 620};
  Inputs inputs = make_inputs(DType::kF32, {8, 64, 40}, Data::kNormal, random);
  Tensor y = multiply(inputs, DType::kF32);
  fs::path root;
  MonitorOptions options;
  Context context;
};

TEST_F(SavedFailures, TheWrongOutputIsSavedAndSeenBeforeARerunRepairsIt) {
  const double wrong = y.get(3, 7);
  std::vector<double> seen_values;
  options.before_rerun = options.on_failure = [&](const Inspection& seen) {
    EXPECT_TRUE(fs::exists(seen.evidence));
    seen_values.push_back(y.get(3, 7));
  };
  Monitor monitor(options);
  const Layer layer = *monitor.add_mm("../a b\n", inputs.b.view(), context);
  const LayerCall call = {.rerun = [&] { y.set(3, 7, multiply(inputs, DType::kF32).get(3, 7)); }};
  const Inspection seen = monitor.check(layer, inputs.a.view(), y.view(), context, call);
  EXPECT_EQ(seen.triage.recurrence, Recurrence::kTransient);
  EXPECT_THAT(seen_values, testing::ElementsAre(wrong, y.get(3, 7)));
  expect_repeated(seen);
  EXPECT_THAT(to_string(seen), has_all(seen.evidence));
  EXPECT_EQ(detail::read_evidence(seen.evidence, context)->layer, "../a b\n");
  EXPECT_THAT(monitor.check(layer, inputs.a.view(), y.view(), context, call).report, passes());
  EXPECT_THAT(files(), testing::ElementsAre("_._a_b_-1.safetensors"));
}

TEST_F(SavedFailures, LayoutsDTypesAndOptionsAreKept) {
  options.verify = {.arithmetic = Arithmetic::tf32(), .bound = Bound::kWorstCase, .groups = 4};
  for (const Layout layout :
       {Layout::kColumnMajor, Layout::kPaddedUnaligned, Layout::kReversedSparse}) {
    inputs = make_inputs(DType::kBF16, {8, 64, 40}, Data::kNormal, random, layout, layout);
    inputs.bias = normal(1, 40, DType::kBF16);
    inputs.scalars = {0.1, -3};
    y = multiply(inputs, DType::kBF16, {}, layout);
    y.set(3, 7, kNan);
    expect_repeated(check(inputs.operation(), y.view()));
  }
  options.verify = {.seed = ~std::uint64_t{0}, .row_share = 0.25};
  const Tensor a = normal(8, 128);
  const Tensor c = normal(8, 80);
  expect_repeated(check(mm(a.reshaped({8, 64}, {0, 1}), inputs.b.view()), y.view()));
  const TensorView numbers = view(a.address(), DType::kComplex64, {8, 8});
  expect_repeated(
      check(mm(numbers, conjugated(numbers)), view(c.address(), DType::kComplex64, {8, 8})));
}

TEST_F(SavedFailures, ADiagnosisThatDependsOnTheLayoutIsRepeated) {
  Inputs misread = inputs;
  misread.b.fill([&](Index k, Index n) { return inputs.b.data<float>()[n * 64 + k]; });
  const Operation turned = mm(inputs.a.view(), inputs.b.reshaped({64, 40}, {1, 64}));
  const Tensor right = multiply(misread, DType::kF32);
  ASSERT_THAT(check(turned, right.view()).report, passes());
  y = multiply(inputs, DType::kF32);
  const detail::Evidence read = *detail::read_evidence(check(turned, y.view()).evidence, context);
  EXPECT_EQ(diagnose(detail::replay(read, context), *read.operation, read.output).cause,
            Cause::kTransposedB);
}

TEST_F(SavedFailures, EveryOperationIsRepeated) {
  const Tensor& a = inputs.a;
  const Tensor& b = inputs.b;
  const Tensor factors = normal(1, 40);
  const std::vector<std::int32_t> ends = {2, 7};
  const ConvolutionOptions spacing = {.stride = {2}, .padding = {1}, .groups = 2};
  const Operation experts = grouped_mm(a.reshaped({8, 32}), b.reshaped({2, 32, 40}), view_of(ends));
  const Operation filter =
      convolution(a.reshaped({2, 4, 39}), b.reshaped({8, 2, 3}), factors.reshaped({8}), spacing);
  expect_repeated(check(experts, y.view()));
  expect_repeated(check(filter, y.reshaped({2, 8, 20})));
  expect_repeated(
      check(activated(scaled(inputs.operation(), factors.view()), Activation::kSilu), y.view()));
  expect_repeated(check(
      attention(a.reshaped({2, 4, 16}), b.reshaped({1, 9, 16}), b.reshaped({1, 9, 40}),
                factors.reshaped({4, 9}),
                {true, CausalAlign::kBottomRight, 0.3, {{3, -1}}, 2.0, factors.reshaped({2})}),
      y.reshaped({2, 4, 40})));

  Monitor monitor(options);
  const std::array layers = {
      *monitor.add_mm("experts", b.reshaped({2, 32, 40}), context),
      *monitor.add_convolution("filter", b.reshaped({8, 2, 3}), spacing, context)};
  for (int round = 0; round < 2; ++round) {
    expect_repeated(monitor.check(layers[0], experts, y.view(), context));
    expect_repeated(monitor.check(layers[1], filter, y.reshaped({2, 8, 20}), context));
    for (const Layer layer : layers) monitor.detach(layer);
  }
}

TEST_F(SavedFailures, QuantizedOperandsAreRepeatedAttachedAndDetached) {
  const Tensor codes = bytes(64, 40);
  const Tensor scales = normal(2, 40, DType::kF16);
  const BlockFormat format = {
      .block_elements = 8,
      .block_bytes = 8,
      .decode = [](const void* blocks, float* values, Index count, const void*) {
        std::copy_n(static_cast<const std::int8_t*>(blocks), count, values);
      }};
  y.fill_with(1e7);
  for (const QuantizedView& weights :
       {quantized(codes.view(), {.scales = scales.view(), .zero_points = 128}),
        quantized(
            code_view(codes.address(), CodeType::kI4, {64, 40}, {1, 65}, NibbleOrder::kHighFirst),
            {.scales = scales.view(), .offsets = 0.5, .block = {48, 1}}),
        block_view(codes.address(), format, {64, 40})}) {
    expect_repeated(check(inputs.operation(weights), y.view()));
    expect_repeated(check_detached(weights));
  }
  expect_repeated(check(mm(codes.reshaped({8, 64}), quantized(codes.view())), y.view()));
  expect_repeated(check_detached(inputs.b.view()));
  inputs = make_inputs(DType::kI8, {8, 64, 40}, Data::kNormal, random);
  y = multiply(inputs, DType::kI32);
  y.add(3, 7, 1);
  expect_repeated(check_detached(inputs.b.view()));
}

TEST_F(SavedFailures, ChangedWeightsAreFoundAgain) {
  Monitor monitor(options);
  const Layer layer = *monitor.add_mm("layer", inputs.b.view(), context);
  inputs.b.add(5, 11, 2);
  y = multiply(inputs, DType::kF32);
  const Report report = replay(monitor.check(layer, inputs.a.view(), y.view(), context).evidence);
  EXPECT_EQ(triage(report).culprit, Culprit::kWeights);
  EXPECT_EQ(report.finding_count, 1);
  EXPECT_EQ(report.findings[0].index, (Shape{5, 3}));
}

TEST_F(SavedFailures, AFileWithTheRightOutputPasses) {
  std::string file = contents(check(inputs.operation(), y.view()).evidence);
  const std::size_t size = sizeof(float) * 8 * 40;
  const std::size_t place = file.find(y.data<char>(), 0, size);
  y = multiply(inputs, DType::kF32);
  EXPECT_THAT(replay_bytes(file.replace(place, size, y.data<char>(), size)), passes());
}

TEST_F(SavedFailures, NothingIsOverwrittenAndTheLimitsHold) {
  const Inspection first = check(inputs.operation(), y.view());
  const std::string kept = contents(first.evidence);
  y.add(0, 0, 5);
  for (const bool limits_files : {true, false}) {
    options.max_evidence_files = limits_files ? 1 : 9;
    options.max_evidence_bytes = std::ssize(kept) * (limits_files ? 18 : 3) / 2;
    Monitor monitor(options);
    const Layer layer = *monitor.add("layer");
    expect_repeated(monitor.check(layer, inputs.operation(), y.view(), context));
    const Inspection over = monitor.check(layer, inputs.operation(), y.view(), context);
    EXPECT_EQ(over.evidence, "");
    EXPECT_THAT(to_string(over), has_all("no evidence", limits_files ? "1 files" : "more bytes"));
    EXPECT_THAT(
        monitor.inspect(layer, [&](const PreparedWeights&) { return over.report; }).evidence_error,
        has_all("inspect"));
  }
  EXPECT_EQ(contents(first.evidence), kept);
  EXPECT_EQ(fs::status(first.evidence).permissions(),
            fs::perms::owner_read | fs::perms::owner_write);
  EXPECT_EQ(files().size(), 3);
}

TEST_F(SavedFailures, AFailedWriteLeavesTheVerdictAndNoFile) {
  rlimit usual = {};
  getrlimit(RLIMIT_FSIZE, &usual);
  struct Disk {
    rlimit small;
    fs::path directory;
  } disk = {{1000, usual.rlim_max}, options.evidence_directory};
  setrlimit(RLIMIT_FSIZE, &disk.small);
  const Inspection refused = check(inputs.operation(), y.view());
  setrlimit(RLIMIT_FSIZE, &usual);

  // This decoder takes the room away once the file is open.
  const auto decode = [](const void*, float* values, Index count, const void* state) {
    std::fill_n(values, count, 1.0F);
    const Disk& full = *static_cast<const Disk*>(state);
    if (fs::exists(full.directory)) setrlimit(RLIMIT_FSIZE, &full.small);
  };
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  const Inspection cut = check(
      inputs.operation(block_view(inputs.b.address(), {8, 8, decode, &disk}, {64, 40})), y.view());
  setrlimit(RLIMIT_FSIZE, &usual);
  std::signal(SIGXFSZ, handler);
  for (const Inspection& seen : {refused, cut}) {
    EXPECT_THAT(seen.report, fails());
    EXPECT_THAT(seen.evidence_error, has_all("cannot write", "too large"));
  }
  EXPECT_THAT(files(), testing::IsEmpty());

  std::ofstream(root / "file") << "text";
  EXPECT_THAT(Monitor({.evidence_directory = root / "file" / "below"}).status(),
              is_invalid("evidence_directory", "Not a directory"));
  EXPECT_THAT(Monitor({.max_evidence_files = -1}).status(), is_invalid("max_evidence_files"));
}

TEST_F(SavedFailures, CutAndDamagedFilesNeverCrash) {
  const Tensor codes = bytes(64, 40);
  y.fill_with(1e7);
  options.verify.max_findings = 1;
  const std::string file =
      contents(check_detached(quantized(codes.view(), {.scales = y.reshaped({1, 40})})).evidence);
  for (const std::size_t size : {std::size_t{0}, std::size_t{8}, std::size_t{99}, file.size() - 1})
    EXPECT_THAT(to_string(replay_bytes(file.substr(0, size))), has_all("cut short")) << size;
  int errors = 0;
  for (std::size_t place = 0; place < file.find("}}  ") && place < 3000; place += 7) {
    std::string damaged = file;
    damaged[place] = place % 2 == 0 ? '9' : '-';
    const Report report = replay_bytes(damaged);
    EXPECT_EQ(report.verdict == Verdict::kError, !report.status.message().empty());
    errors += report.verdict == Verdict::kError ? 1 : 0;
  }
  EXPECT_GT(errors, 100);
}

}  // namespace
}  // namespace matcheck::test
