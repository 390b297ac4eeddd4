#pragma once

// Verifies the MUL_MAT and MUL_MAT_ID nodes of ggml graphs. Link ggml-base and ggml-cpu.
//
//     matcheck::GgmlMonitor checker({.on_failure = report_it});
//     params.cb_eval = matcheck::GgmlMonitor::callback;      // llama_context_params, or
//     params.cb_eval_user_data = &checker;                   //
//     ggml_backend_sched_set_eval_callback

#include <array>
#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "matcheck/adapters/detail/ggml_tensors.h"
#include "matcheck/runtime/monitor.h"

namespace matcheck::inline MATCHECK_MODE {

/// Serves one scheduler.
///
/// A tensor in a buffer marked GGML_BACKEND_BUFFER_USAGE_WEIGHTS is prepared when it is first used,
/// and becomes a layer of its name; each matrix of a stack, such as an expert, adds "[index]".
/// Other products are checked unprepared, under their node's name. A node that cannot be read, as
/// on a GPU or in a CPU_REPACK buffer, counts among its layer's `errors`.
class GgmlMonitor {
 public:
  explicit GgmlMonitor(MonitorOptions options = {}, const ContextOptions& context = {})
      : monitor_(std::move(options)), context_(context) {}

  /// A ggml_backend_sched_eval_callback whose `self` is a GgmlMonitor. It never stops the graph.
  static bool callback(ggml_tensor* node, bool is_asking, void* self) {
    const bool is_product = node->op == GGML_OP_MUL_MAT || node->op == GGML_OP_MUL_MAT_ID;
    if (is_asking) return is_product;
    if (is_product) static_cast<GgmlMonitor*>(self)->check(*node);
    return true;
  }

  [[nodiscard]] const Monitor& monitor() const noexcept { return monitor_; }

  /// Call it after weights were changed on purpose, or freed.
  void forget_weights() {
    stacks_.clear();
    names_.clear();
  }

 private:
  /// One matrix of a left factor.
  struct Slice {
    Layer layer = {};
    Status status = {};
    bool is_prepared = false;
    /// Whether the backend left the activations unconverted last time. It is kept apart for single
    /// rows and for large batches, which often go to different backends.
    std::array<bool, 2> was_raw = {};
  };
  struct Stack {
    std::string name;
    std::vector<Slice> slices;
  };
  using Key = std::tuple<const void*, ggml_type,
                         std::array<std::int64_t, 2 * std::size_t{GGML_MAX_DIMS}>, std::string>;

  static bool is_constant(const ggml_tensor& tensor) noexcept {
    return tensor.buffer != nullptr && (tensor.flags & GGML_TENSOR_FLAG_PARAM) == 0 &&
           ggml_backend_buffer_get_usage(tensor.buffer) == GGML_BACKEND_BUFFER_USAGE_WEIGHTS;
  }

  void check(const ggml_tensor& node) {
    if (ggml_is_empty(&node)) return;
    const bool is_routed = node.op == GGML_OP_MUL_MAT_ID;
    const ggml_tensor& weights = *node.src[0];
    for (const ggml_tensor* tensor : std::array<const ggml_tensor*, 4>{
             &weights, node.src[1], &node, is_routed ? node.src[2] : &node}) {
      const std::string unsupported_reason = detail::ggml_obstacle(*tensor);
      if (!unsupported_reason.empty()) return refuse(node, unsupported_reason);
    }
    return is_routed ? check_routed(node) : check_broadcast(node);
  }

  void refuse(const ggml_tensor& node, const std::string& reason) {
    const Status status(StatusCode::kUnsupported, "ggml: " + reason);
    monitor_.inspect(*monitor_.add(is_constant(*node.src[0]) ? node.src[0]->name : node.name),
                     [&](const PreparedWeights&) { return Report{.status = status}; });
  }

  /// Each matrix of the left factor serves a group of the right one's, along both outer axes.
  void check_broadcast(const ggml_tensor& node) {
    const ggml_tensor& weights = *node.src[0];
    const std::int64_t inner = node.ne[2] / weights.ne[2];
    const std::int64_t outer = node.ne[3] / weights.ne[3];
    for (std::int64_t slice = 0; slice < weights.ne[2] * weights.ne[3]; ++slice) {
      const auto rows_of = [&](const ggml_tensor& x) {
        detail::GgmlRows rows = {
            &x, static_cast<std::size_t>(slice % weights.ne[2] * inner) * x.nb[2] +
                    static_cast<std::size_t>(slice / weights.ne[2] * outer) * x.nb[3]};
        rows.add_axis(outer, x.nb[3]);
        rows.add_axis(inner, x.nb[2]);
        rows.add_axis(x.ne[1], x.nb[1], /*is_last=*/true);
        return rows;
      };
      check_slice(node, slice, rows_of(*node.src[1]), rows_of(node));
    }
  }

  /// Each of a token's slots names the expert that it went through.
  void check_routed(const ggml_tensor& node) {
    const ggml_tensor& input = *node.src[1];
    const ggml_tensor& ids = *node.src[2];
    for (std::int64_t token = 0; token < ids.ne[1]; ++token) {
      for (std::int64_t slot = 0; slot < ids.ne[0]; ++slot) {
        const auto row_of = [&](const ggml_tensor& x) {
          detail::GgmlRows rows = {&x, static_cast<std::size_t>(slot % x.ne[1]) * x.nb[1] +
                                           static_cast<std::size_t>(token) * x.nb[2]};
          rows.add_axis(1, x.nb[1], /*is_last=*/true);
          return rows;
        };
        std::int32_t expert = 0;
        std::memcpy(&expert,
                    static_cast<const std::byte*>(ids.data) +
                        static_cast<std::size_t>(slot) * ids.nb[0] +
                        static_cast<std::size_t>(token) * ids.nb[1],
                    sizeof(expert));
        if (expert < 0 || expert >= node.src[0]->ne[2]) {
          return refuse(
              node, "an expert's id is " + std::to_string(expert) + "; expected one that exists");
        }
        check_slice(node, expert, row_of(input), row_of(node));
      }
    }
  }

  Stack& stack_of(const ggml_tensor& node) {
    const ggml_tensor& weights = *node.src[0];
    const bool is_weights = is_constant(weights);
    Key key = {nullptr, weights.type, {}, is_weights ? weights.name : node.name};
    if (is_weights) {
      std::get<0>(key) = weights.data;
      std::copy_n(weights.ne, GGML_MAX_DIMS, std::get<2>(key).begin());
      std::copy_n(weights.nb, GGML_MAX_DIMS, std::get<2>(key).begin() + GGML_MAX_DIMS);
    }
    const auto [place, is_new] = stacks_.try_emplace(key);
    Stack& stack = place->second;
    if (!is_new) return stack;
    // ggml does not keep names unique, and a layer holds one set of weights.
    stack.name = std::get<3>(key);
    for (int copy = 2; !names_.insert(stack.name).second; ++copy) {
      stack.name = std::get<3>(key) + "#" + std::to_string(copy);
    }
    stack.slices.resize(is_weights ? static_cast<std::size_t>(weights.ne[2] * weights.ne[3]) : 1);
    return stack;
  }

  Slice& slice_of(const ggml_tensor& node, std::int64_t index) {
    Stack& stack = stack_of(node);
    const bool is_stack = stack.slices.size() > 1;
    Slice& slice = stack.slices[is_stack ? static_cast<std::size_t>(index) : 0];
    if (slice.layer.detail_state != nullptr) return slice;
    const std::string name = stack.name + (is_stack ? "[" + std::to_string(index) + "]" : "");
    slice.layer = *monitor_.add(name);
    slice.is_prepared = is_constant(*node.src[0]);
    if (slice.is_prepared) {
      slice.status =
          monitor_.add_linear(name, detail::ggml_weights(*node.src[0], index), context_).status();
    }
    return slice;
  }

  /// The CPU backend first converts the activations to suit the weights; others, such as BLAS, do
  /// not. The node does not tell which ran, so it is right if it is right for either.
  void check_slice(const ggml_tensor& node, std::int64_t index, const detail::GgmlRows& input,
                   const detail::GgmlRows& output) {
    Slice& slice = slice_of(node, index);
    monitor_.inspect(
        slice.layer, [&](const PreparedWeights& prepared, const VerifyOptions& options) -> Report {
          const ggml_type converted = ggml_get_type_traits_cpu(node.src[0]->type)->vec_dot_type;
          if (!slice.status.ok()) return {.status = slice.status};
          if (node.type != GGML_TYPE_F32 ||
              (converted != GGML_TYPE_F32 && !detail::GgmlActivations::can_convert_to(converted))) {
            return {
                .status = {StatusCode::kUnsupported,
                           "ggml: the output or the converted activations have an unknown type; "
                           "expected f32, and a type that can be decoded"}};
          }
          const Operand weights =
              slice.is_prepared ? Operand(prepared) : detail::ggml_weights(*node.src[0], index);
          const auto check_as = [&](bool is_raw) {
            const ggml_type type = is_raw ? GGML_TYPE_F32 : converted;
            return verify(linear(activations_.through(input, type), weights), output.floats(),
                          options_for(type, options), context_);
          };
          constexpr std::int64_t kBlasBatch = 32;
          bool& was_raw = slice.was_raw[node.ne[1] >= kBlasBatch ? 1 : 0];
          const Report first = check_as(was_raw);
          if (first.verdict != Verdict::kFail || converted == input.tensor->type ||
              triage(first).culprit == Culprit::kWeights) {
            return first;
          }
          const Report second = check_as(!was_raw);
          if (second.ok()) was_raw = !was_raw;
          const bool is_closer =
              second.verdict != Verdict::kError && second.finding_count < first.finding_count;
          return is_closer ? second : first;
        });
  }

  [[nodiscard]] static VerifyOptions options_for(ggml_type activations,
                                                 VerifyOptions options) noexcept {
    Arithmetic arithmetic = options.arithmetic.value_or(Arithmetic::ieee());
    // Q8_1 keeps each block's sum in f16, for the weights' minima.
    if (activations == GGML_TYPE_Q8_1) arithmetic = arithmetic + Arithmetic{.offset_bits = 11};
    if (activations == GGML_TYPE_F16 && ggml_cpu_has_fp16_va() != 0) {
      arithmetic = arithmetic + Arithmetic::fp16_accumulate();
    }
    options.arithmetic = arithmetic;
    return options;
  }

  Monitor monitor_;
  Context context_;
  detail::GgmlActivations activations_;
  std::map<Key, Stack> stacks_;
  std::set<std::string> names_;
};

}  // namespace matcheck::inline MATCHECK_MODE
