#pragma once

// A model and a context of llama.cpp on their defaults, for the tests and the benchmark.

#include <llama-cpp.h>

#include <algorithm>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "matcheck/adapters/ggml.h"

namespace matcheck::test {

inline llama_model_ptr load_llama(const std::string& path, bool maps = true) {
  static const bool is_started = [] {
    llama_log_set([](ggml_log_level, const char*, void*) {}, nullptr);
    ggml_backend_load_all();
    return true;
  }();
  llama_model_params params = llama_model_default_params();
  params.use_mmap = maps;
  return llama_model_ptr(is_started ? llama_model_load_from_file(path.c_str(), params) : nullptr);
}

inline llama_context_params llama_params(int threads, GgmlMonitor* checker) {
  llama_context_params params = llama_context_default_params();
  params.n_ctx = 2304;
  params.n_threads = params.n_threads_batch = threads;
  if (checker != nullptr) params.cb_eval = GgmlMonitor::callback;
  params.cb_eval_user_data = checker;
  return params;
}

class LlamaSession {
 public:
  LlamaSession(llama_model& model, const llama_context_params& params)
      : vocabulary_(llama_model_get_vocab(&model)),
        context_(llama_init_from_model(&model, params)) {}

  /// Prose, repeated up to the length; for a model without a tokenizer, any tokens.
  [[nodiscard]] std::vector<llama_token> prompt(int length) const {
    const std::string text =
        "The lighthouse keeper counted 114 steps each night, and wrote the weather in a ledger: "
        "wind from the west, fog by dawn. In March a ship brought oil, flour and a letter. "
        "def area(r): return 3.14159 * r ** 2  # Why, she asked, does the tide come twice a day?\n";
    std::vector<llama_token> tokens(text.size());
    int period = 0;
    if (llama_vocab_type(vocabulary_) != LLAMA_VOCAB_TYPE_NONE) {
      period = llama_tokenize(vocabulary_, text.data(), static_cast<int>(text.size()),
                              tokens.data(), static_cast<int>(tokens.size()), false, false);
    }
    tokens.resize(static_cast<std::size_t>(length));
    for (int place = period; place < length; ++place) {
      tokens[static_cast<std::size_t>(place)] =
          period > 0 ? tokens[static_cast<std::size_t>(place - period)] : place;
    }
    return tokens;
  }

  bool decode(std::vector<llama_token> tokens) {
    const llama_batch batch = llama_batch_get_one(tokens.data(), static_cast<int>(tokens.size()));
    return llama_decode(context_.get(), batch) == 0;
  }

  [[nodiscard]] std::vector<float> logits() const {
    const float* const first = llama_get_logits_ith(context_.get(), -1);
    return {first, first + llama_vocab_n_tokens(vocabulary_)};
  }

  [[nodiscard]] llama_token likeliest() const {
    const std::vector<float> all = logits();
    return static_cast<llama_token>(std::max_element(all.begin(), all.end()) - all.begin());
  }

  [[nodiscard]] int length() const {
    return llama_memory_seq_pos_max(llama_get_memory(context_.get()), 0) + 1;
  }
  /// Forgets all later tokens.
  void shorten(int length) { llama_memory_seq_rm(llama_get_memory(context_.get()), 0, length, -1); }
  void clear() { llama_memory_clear(llama_get_memory(context_.get()), /*data=*/false); }

 private:
  const llama_vocab* vocabulary_;
  llama_context_ptr context_;
};

}  // namespace matcheck::test
