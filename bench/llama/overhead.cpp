// What a GgmlMonitor adds to llama.cpp. The contexts take turns, so that each ratio is of two times
// under the same conditions.

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdlib>
#include <memory>
#include <numeric>
#include <string>
#include <vector>

#include "integrations/llama_session.h"

namespace {

namespace mc = matcheck;
using mc::test::LlamaSession;

template <class Work>
double seconds_of(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

double median_of(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return values[values.size() / 2];
}

void feed(LlamaSession& session, const std::vector<llama_token>& tokens) {
  if (session.decode(tokens)) return;
  fmt::print(stderr, "llama_decode failed\n");
  std::exit(1);
}

/// The budget's clock stands still while the other contexts run.
struct OwnClock {
  [[nodiscard]] double now() const {
    return elapsed +
           std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }
  double elapsed = 0;
  std::chrono::steady_clock::time_point start = std::chrono::steady_clock::now();
} budget_clock;

/// Each session's time over the first one's: the median, or that of the totals where checks come in
/// bursts. A mean of ratios would count the first one's noise as a cost.
template <class Work>
void compare_sessions(const char* name, std::vector<LlamaSession>& sessions,
                      const std::array<const mc::Monitor*, 2>& monitors, int rounds,
                      const Work& work) {
  const std::array<double, 2> before = {monitors[0]->totals().seconds,
                                        monitors[1]->totals().seconds};
  std::vector<std::vector<double>> ratios(sessions.size());
  std::vector<double> plain;
  double budgeted = 0;
  for (int round = 0; round < rounds; ++round) {
    std::vector<double> times(sessions.size());
    for (std::size_t turn = 0; turn < sessions.size(); ++turn) {
      const std::size_t index = (turn + static_cast<std::size_t>(round)) % sessions.size();
      budget_clock.start = std::chrono::steady_clock::now();
      times[index] = work(sessions[index]);
      if (index == 2) budget_clock.elapsed += times[index];
    }
    plain.push_back(times[0]);
    budgeted += times[2];
    for (std::size_t index = 1; index < times.size(); ++index)
      ratios[index].push_back(100 * (times[index] / times[0] - 1));
  }
  const double total = std::reduce(plain.begin(), plain.end());
  // This leaves out splits and the caches' contents, but also the machine's noise.
  const auto in_checks = [&](std::size_t index) {
    return 100 * (monitors[index]->totals().seconds - before[index]) / total;
  };
  fmt::print(
      "{:8} {:8.1f} ms  every product {:+.1f}% ({:.1f}% in checks)  budget 0.01 {:+.1f}% ({:.1f}%) "
      " "
      "splits alone {:+.1f}%\n",
      name, 1000 * median_of(plain), median_of(ratios[1]), in_checks(0),
      100 * (budgeted / total - 1), in_checks(1), median_of(ratios[3]));
}

void time_start(const std::string& path, int threads, int rounds) {
  const auto start = [&](bool checks) {
    mc::GgmlMonitor checker;
    llama_model_ptr model;
    std::unique_ptr<LlamaSession> session;
    return seconds_of([&] {
      if (checks && !checker.add_gguf(path).ok()) std::exit(1);
      model = mc::test::load_llama(path);
      session = std::make_unique<LlamaSession>(
          *model, mc::test::llama_params(threads, checks ? &checker : nullptr));
      feed(*session, {1});
    });
  };
  std::vector<double> plain;
  std::vector<double> ratios;
  for (int round = 0; round < rounds; ++round) {
    plain.push_back(start(false));
    ratios.push_back(start(true) / plain.back());
  }
  fmt::print("{:8} {:8.1f} ms  {:.2f} times\n", "start", 1000 * median_of(plain),
             median_of(ratios));
}

}  // namespace

int main(int count, char** arguments) {
  const std::vector<std::string> words(arguments, arguments + count);
  const llama_model_ptr model = count == 5 ? mc::test::load_llama(words[1]) : nullptr;
  if (!model) {
    fmt::print(stderr, "usage: {} MODEL.gguf THREADS PROMPT_TOKENS ROUNDS\n", words[0]);
    return 2;
  }
  const int threads = std::max(std::atoi(arguments[2]), 1);
  const int prompt_tokens = std::clamp(std::atoi(arguments[3]), 1, 2048);
  const int rounds = std::clamp(std::atoi(arguments[4]), 1, 30);

  mc::GgmlMonitor every;
  mc::GgmlMonitor budgeted({.overhead_budget = 0.01, .clock = [] { return budget_clock.now(); }});
  std::vector<LlamaSession> sessions;
  sessions.emplace_back(*model, mc::test::llama_params(threads, nullptr));
  for (mc::GgmlMonitor* checker : {&every, &budgeted}) {
    if (!checker->add_gguf(words[1]).ok()) return 1;
    sessions.emplace_back(*model, mc::test::llama_params(threads, checker));
  }
  llama_context_params splitting = mc::test::llama_params(threads, nullptr);
  splitting.cb_eval = [](ggml_tensor* node, bool is_asking, void*) {
    return !is_asking || node->op == GGML_OP_MUL_MAT || node->op == GGML_OP_FLASH_ATTN_EXT;
  };
  sessions.emplace_back(*model, splitting);

  const std::vector<llama_token> prompt = sessions[0].prompt(prompt_tokens);
  for (LlamaSession& session : sessions) {
    // The first call of each layer is checked whatever the budget.
    budget_clock.start = std::chrono::steady_clock::now();
    feed(session, prompt);
  }
  const std::array<const mc::Monitor*, 2> monitors = {&every.monitor(), &budgeted.monitor()};
  // The same positions come several times, since more of them would mean more attention.
  constexpr int kPasses = 4;
  compare_sessions("prefill", sessions, monitors, kPasses * rounds, [&](LlamaSession& session) {
    session.clear();
    return seconds_of([&] { feed(session, prompt); });
  });
  const int tokens = 8 * rounds;
  compare_sessions("decoding", sessions, monitors, kPasses * tokens, [&](LlamaSession& session) {
    if (session.length() == prompt_tokens + tokens) session.shorten(prompt_tokens);
    return seconds_of([&] { feed(session, {session.likeliest()}); });
  });
  time_start(words[1], threads, std::min(rounds, 5));

  const mc::MonitorTotals totals = every.monitor().totals();
  fmt::print("checked {}, failed {}, inconclusive {}, errors {}, coverage {:.4f}\n", totals.checked,
             totals.failed, totals.inconclusive, totals.errors, totals.coverage);
  return totals.failed > 0 ? 1 : 0;
}
