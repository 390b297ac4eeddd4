// SmolLM2 through llama.h, with repacking and flash attention on.

#include <array>
#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "integrations/faulty_kernels.h"
#include "integrations/llama_session.h"
#include "support/checks.h"

namespace matcheck::test {
namespace {

using testing::HasSubstr;

std::string model_path(const std::string& type) {
  Dl_info library = {};
  dladdr(dlsym(RTLD_DEFAULT, "llama_decode"), &library);
  return std::filesystem::path(library.dli_fname).parent_path() / "../models" / (type + ".gguf");
}

class Llama : public testing::Test {
 protected:
  /// 30 blocks of 7 products and an attention, and the head.
  static constexpr std::int64_t kNodes = 241;

  void SetUp() override {
    if (!__builtin_cpu_supports("avx2")) GTEST_SKIP() << "the faults are in the kernels for AVX2";
  }
  void TearDown() override { plant(nullptr); }

  void make_checker(MonitorOptions options = {}, const GgmlOptions& own = {}) {
    options.on_failure = [this](const Inspection& seen) { failures.push_back(seen); };
    checker.emplace(options, ContextOptions(), own);
  }

  void start(const std::string& path, int threads = 1, bool maps = true) {
    if (!checker) make_checker();
    model = load_llama(path, maps);
    ASSERT_NE(model, nullptr);
    if (knows_file) {
      ASSERT_THAT(checker->add_gguf(path), is_ok());
    }
    llama_context_params params = llama_params(threads, nullptr);
    params.cb_eval_user_data = this;
    params.cb_eval = [](ggml_tensor* node, bool is_asking, void* erased) {
      auto& self = *static_cast<Llama*>(erased);
      if (is_asking) self.before(*node);
      if (!is_asking) ++self.splits;
      if (!is_asking) self.after(*node);
      return GgmlMonitor::callback(node, is_asking, &*self.checker);
    };
    adjust(params);
    session.emplace(*model, params);
  }

  void generate(int prompt, int tokens) {
    ASSERT_TRUE(session->decode(session->prompt(prompt)));
    for (int token = 0; token < tokens; ++token)
      ASSERT_TRUE(session->decode({session->likeliest()}));
  }

  static void plant(const char* kernel, std::optional<int> call = std::nullopt) {
    faulty_kernels_restart();
    kernel != nullptr ? setenv("FAULT", kernel, 1) : unsetenv("FAULT");
    call ? setenv("FAULT_CALL", std::to_string(*call).c_str(), 1) : unsetenv("FAULT_CALL");
  }

  [[nodiscard]] MonitorTotals totals() const { return checker->monitor().totals(); }
  [[nodiscard]] LayerCounters layer(std::string_view name) const {
    for (const LayerCounters& counters : checker->monitor().counters()) {
      if (counters.name == name) return counters;
    }
    ADD_FAILURE() << "no layer " << name;
    return {};
  }

  void expect_all_passed(std::int64_t checks) const {
    for (const Inspection& failure : failures) ADD_FAILURE() << to_string(failure);
    EXPECT_GE(totals().checked, checks);
    EXPECT_EQ(totals().inconclusive, 0);
    EXPECT_EQ(totals().errors, 0);
    EXPECT_GE(totals().coverage, 0.99);
  }

  bool knows_file = true;
  std::function<void(ggml_tensor&)> before = [](ggml_tensor&) {};
  std::function<void(ggml_tensor&)> after = before;
  std::function<void(llama_context_params&)> adjust = [](llama_context_params&) {};
  std::int64_t splits = 0;
  std::vector<Inspection> failures;
  std::optional<GgmlMonitor> checker;
  llama_model_ptr model;
  std::optional<LlamaSession> session;
};

class EachType : public Llama, public testing::WithParamInterface<std::string> {};
INSTANTIATE_TEST_SUITE_P(Llama, EachType, testing::Values("F16", "Q8_0", "Q4_0", "Q4_K_M"),
                         [](const auto& test) { return test.param; });

TEST_P(EachType, PassesAndLeavesTheLogitsAlone) {
  make_checker({}, {.attention_share = 1});
  start(model_path(GetParam()));
  generate(134, 12);
  expect_all_passed(13 * kNodes);
  EXPECT_EQ(layer("__fattn__-0").checked_share, 1);

  const std::vector<float> logits = session->logits();
  session.emplace(*model, llama_params(1, nullptr));
  generate(134, 12);
  EXPECT_EQ(session->logits(), logits);
}

TEST_P(EachType, AWrongOutputIsNotBlamedOnSoundWeights) {
  after = [&](ggml_tensor& node) {
    if (node.op == GGML_OP_MUL_MAT && std::string_view(node.src[0]->name).starts_with("blk.5."))
      static_cast<float*>(node.data)[3] += 10;
  };
  start(model_path(GetParam()));
  generate(1, 0);
  EXPECT_EQ(failures.size(), 7);
  for (const Inspection& failure : failures)
    EXPECT_EQ(failure.triage.culprit, Culprit::kComputation) << failure.layer;
}

TEST_F(Llama, OurRoundingOfActivationsIsThatOfGgml) {
  ASSERT_NE(load_llama(model_path("Q8_0")), nullptr);
  const detail::GgmlCpu cpu = detail::GgmlCpu::of_this_program();
  Random random(base_seed() + 801);
  for (Index k = 32; k <= 1600; k += 32) {
    constexpr Index kRows = 6;
    Tensor numbers = normal_tensor(DType::kF32, kRows, k, random);
    // Zeros, ties, and scales that are subnormal or large in f16.
    numbers.fill([&](Index row, Index column) {
      const double tie = column % 32 == 0 ? 127 : static_cast<double>(random.below(200)) - 99.5;
      const std::array<double, kRows> sizes = {0, 1, 1e-5, 1e-3, 1, 1e5};
      return row == 1 ? tie : sizes.at(static_cast<std::size_t>(row)) * random.normal();
    });
    ggml_tensor x = {};
    x.ne[0] = k;
    x.ne[1] = kRows;
    x.nb[1] = static_cast<std::size_t>(k) * sizeof(float);
    x.data = numbers.address();
    detail::GgmlActivations activations;
    const auto rounded = [&] {
      const auto* const values = static_cast<const float*>(
          activations.through(cpu, detail::GgmlRows::of_matrix(x), {GGML_TYPE_Q8_0}).data);
      return std::vector<float>(values, values + kRows * k);
    };
    const std::vector<float> ours = rounded();
    ASSERT_TRUE(activations.forget());
    ASSERT_EQ(ours, rounded()) << k;
    ASSERT_FALSE(activations.forget());
  }
}

TEST_F(Llama, PassesAndShowsFaultsAt2048Tokens) {
  start(model_path("Q4_0"), /*threads=*/2);
  generate(2048, 18);
  expect_all_passed(21 * kNodes);
  EXPECT_LT(layer("__fattn__-0").checked_share, 0.12);

  // Each head's output is doubled, then zero, and then NaN, which spoils the later blocks.
  for (const float factor : {2.0F, 0.0F, std::nanf("")}) {
    for (int block = 27; block >= 0; block -= 3) {
      after = [&](ggml_tensor& node) {
        if (node.name != "__fattn__-" + std::to_string(block)) return;
        for (float& value : std::span(static_cast<float*>(node.data), 576)) value *= factor;
      };
      failures.clear();
      ASSERT_TRUE(session->decode({1}));
      EXPECT_EQ(failures.size(), 1) << factor << " in block " << block;
    }
  }
}

TEST_F(Llama, PassesWithoutFlashAttention) {
  adjust = [](auto& params) { params.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED; };
  start(model_path("Q4_0"));
  generate(40, 2);
  expect_all_passed(3 * kNodes);
}

TEST_F(Llama, AQuantisedCacheLowersTheCoverage) {
  adjust = [](auto& params) { params.type_k = params.type_v = GGML_TYPE_Q8_0; };
  start(model_path("Q4_0"));
  generate(8, 2);
  EXPECT_EQ(totals().failed, 0);
  EXPECT_LT(totals().coverage, 0.99);
  EXPECT_THAT(layer("__fattn__-0").unchecked_reason, HasSubstr("q8_0"));
}

TEST_F(Llama, EveryPlantedFaultIsCaught) {
  start(model_path("Q4_0"));
  for (const auto& [kernel, tokens] : {std::pair("gemv", 1), {"gemm", 8}, {"attention", 3}}) {
    for (int call = 0; call < 30; ++call) {
      SCOPED_TRACE(std::string(kernel) + " " + std::to_string(call));
      const bool is_attention = kernel == std::string_view("attention");
      plant(kernel, is_attention ? call : 6 * call);
      session->clear();
      generate(tokens, 0);
      ASSERT_EQ(failures.size(), 1);
      const Inspection failure = std::exchange(failures, {})[0];
      EXPECT_EQ(failure.triage.culprit, Culprit::kComputation);
      EXPECT_THAT(std::string(failure.layer), HasSubstr(is_attention ? "fattn" : ".weight"));
      EXPECT_EQ(failure.report.finding_count, 1);
    }
  }
}

TEST_F(Llama, WeightsDamagedBeforeTheirFirstUseAreBlamed) {
  const std::vector<std::string> damaged = {"blk.7.ffn_up.weight", "token_embd.weight"};
  std::vector<std::string> buffers;
  before = [&](ggml_tensor& node) {
    if (node.op != GGML_OP_MUL_MAT ||
        std::count(damaged.begin(), damaged.end(), node.src[0]->name) == 0)
      return;
    buffers.emplace_back(ggml_backend_buffer_name(node.src[0]->buffer));
    // Codes, both in a block of Q8_0 and in eight interleaved ones of Q4_0.
    for (int byte = 18; byte < 34; ++byte) static_cast<char*>(node.src[0]->data)[byte] ^= 0x44;
  };
  start(model_path("Q4_0"), 1, /*maps=*/false);
  generate(1, 0);
  EXPECT_THAT(buffers, testing::ElementsAre(testing::AnyOf("CPU_REPACK", "AMX"),
                                            testing::AnyOf("CPU", "AMX")));
  ASSERT_EQ(failures.size(), 2);
  for (std::size_t index = 0; index < 2; ++index) {
    EXPECT_EQ(failures[index].layer, damaged[index]);
    EXPECT_EQ(failures[index].triage.culprit, Culprit::kWeights);
  }
}

TEST_F(Llama, SkippedAndUnreadableNodesSplitNoGraph) {
  knows_file = false;
  make_checker({.rate = 0.25});
  start(model_path("Q4_0"));
  generate(1, 7);
  EXPECT_EQ(splits, totals().checked);
  EXPECT_GT(totals().checked, 0);
  EXPECT_GT(totals().skipped, 0);
  EXPECT_LT(totals().coverage, 0.4);
  EXPECT_THAT(layer("blk.0.attn_q.weight").unchecked_reason,
              testing::ContainsRegex("(CPU_REPACK|AMX) buffer.*GGUF"));
}

TEST_F(Llama, ARerunRepairsATransientFault) {
  make_checker({}, {.rerun = true, .stop = true});
  start(model_path("Q4_0"));
  generate(5, 0);
  const std::vector<float> logits = session->logits();
  for (const char* kernel : {"gemm", "attention"}) {
    plant(kernel, 9);
    session->clear();
    generate(5, 0);
    ASSERT_EQ(failures.size(), 1);
    EXPECT_EQ(std::exchange(failures, {})[0].triage.recurrence, Recurrence::kTransient);
    EXPECT_FALSE(checker->stopped());
    EXPECT_EQ(session->logits(), logits);
  }
}

TEST_F(Llama, ALastingFaultStopsTheGraph) {
  make_checker({}, {.rerun = true, .stop = true});
  start(model_path("Q4_0"));
  plant("gemv");
  generate(1, 0);
  EXPECT_TRUE(checker->stopped());
  ASSERT_EQ(failures.size(), 1);
  EXPECT_EQ(std::exchange(failures, {})[0].triage.recurrence, Recurrence::kRepeatable);
  EXPECT_EQ(totals().checked, 1);

  plant(nullptr);
  checker->resume();
  session->clear();
  generate(1, 0);
  EXPECT_FALSE(checker->stopped());
  expect_all_passed(1 + kNodes);
}

TEST_F(Llama, WeightsCanBePreparedBeforeTheModelIsLoaded) {
  make_checker();
  ASSERT_THAT(checker->add_gguf(model_path("Q4_0")), is_ok());
  checker->prepare();
  EXPECT_EQ(checker->monitor().counters().size(), kNodes - 30);
  knows_file = false;
  start(model_path("Q4_0"));
  generate(1, 0);
  expect_all_passed(kNodes);
  EXPECT_EQ(checker->monitor().counters().size(), kNodes);
}

TEST_F(Llama, BadFilesAreRefusedAndAnOverwrittenOneRaisesNoAlarm) {
  const std::string path = testing::TempDir() + "matcheck_" + std::to_string(getpid()) + ".gguf";
  make_checker();
  const auto refusal = [&] { return std::string(checker->add_gguf(path).message()); };
  EXPECT_THAT(refusal(), has_all("No such file", path));
  std::ofstream(path) << "prose";
  EXPECT_THAT(refusal(), HasSubstr("not a GGUF file"));
  const auto copy_model = [&] {
    std::filesystem::copy_file(model_path("Q4_0"), path,
                               std::filesystem::copy_options::overwrite_existing);
  };
  copy_model();
  std::filesystem::resize_file(path, 10'000'000);
  EXPECT_THAT(refusal(), HasSubstr("ends before"));

  copy_model();
  start(path, 1, /*maps=*/false);
  std::filesystem::resize_file(path, 0);
  generate(1, 0);
  std::filesystem::remove(path);
  EXPECT_EQ(totals().failed, 0);
  EXPECT_THAT(layer("blk.0.attn_q.weight").last_error, HasSubstr("written to"));
  EXPECT_LT(totals().coverage, 0.1);
}

}  // namespace
}  // namespace matcheck::test
