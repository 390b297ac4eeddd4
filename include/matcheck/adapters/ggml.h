#pragma once

// Verifies the MUL_MAT, MUL_MAT_ID and FLASH_ATTN_EXT nodes of ggml graphs. Link ggml-base, and
// either ggml-cpu or ggml.
//
//     matcheck::GgmlMonitor checker({.on_failure = report_it});
//     checker.add_gguf("model.gguf");
//     params.cb_eval = matcheck::GgmlMonitor::callback;  // or ggml_backend_sched_set_eval_callback
//     params.cb_eval_user_data = &checker;

#include <memory>
#include <string>
#include <utility>

#include "matcheck/adapters/detail/ggml_nodes.h"
#include "matcheck/runtime/monitor.h"

namespace matcheck::inline MATCHECK_MODE {

/// Serves one scheduler.
///
/// A tensor in a buffer marked GGML_BACKEND_BUFFER_USAGE_WEIGHTS is prepared when it is first
/// checked, and becomes a layer of its name; each matrix of a stack, such as an expert, adds
/// "[index]". Other nodes are checked unprepared, under their own name. A product that cannot be
/// read, as on a GPU, counts among its layer's `errors`, and lowers the coverage.
class GgmlMonitor {
 public:
  explicit GgmlMonitor(MonitorOptions options = {}, const ContextOptions& context = {},
                       const GgmlOptions& ggml = {})
      : nodes_(std::move(options), context, ggml) {}

  /// A ggml_backend_sched_eval_callback whose `self` is a GgmlMonitor. It asks only for the nodes
  /// that it will check.
  static bool callback(ggml_tensor* node, bool is_asking, void* self) {
    detail::GgmlNodes& nodes = static_cast<GgmlMonitor*>(self)->nodes_;
    return is_asking ? nodes.wants(*node) : nodes.check(*node);
  }

  /// Makes the model's file, or one of its parts, the reference for the weights that it holds.
  /// Repacked weights cannot be checked without it. Call it before the first graph.
  Status add_gguf(const std::string& path) {
    MATCHECK_TRY(nodes_.monitor.status());
    auto file = std::make_shared<detail::GgufFile>();
    MATCHECK_TRY(file->open(path));
    MATCHECK_TRY(file->read(path));
    nodes_.layers.add(std::move(file));
    return {};
  }

  /// Prepares the weights of those files now. It needs no model, so it can run while that loads.
  void prepare() { nodes_.layers.prepare(); }

  /// Whether GgmlOptions::stop has cut a graph short. ggml does not report that, so ask after each.
  [[nodiscard]] bool stopped() const noexcept { return nodes_.is_stopped; }
  void resume() noexcept { nodes_.is_stopped = false; }

  [[nodiscard]] const Monitor& monitor() const noexcept { return nodes_.monitor; }

  /// Call it after weights were changed on purpose, or freed. It forgets the files too.
  void forget_weights() { nodes_.forget_weights(); }

 private:
  detail::GgmlNodes nodes_;
};

}  // namespace matcheck::inline MATCHECK_MODE
