#pragma once

// Checks the nodes of one scheduler.

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <functional>
#include <string>
#include <utility>

#include "matcheck/adapters/detail/ggml_activations.h"
#include "matcheck/adapters/detail/ggml_attention.h"
#include "matcheck/adapters/detail/ggml_f16_sums.h"
#include "matcheck/adapters/detail/ggml_layers.h"
#include "matcheck/adapters/detail/taken_call.h"
#include "matcheck/backend/detail/select_backend.h"

namespace matcheck {

struct GgmlOptions {
  /// The share of each attention node's rows that is recomputed, at least one. Each check takes the
  /// next ones.
  double attention_share = 1.0 / 64;
  /// After a failure, compute the node again. That repairs a transient fault.
  bool rerun = false;
  /// After a failure that is not repaired, leave the rest of the graph out, until `resume`.
  bool stop = false;
};

}  // namespace matcheck

namespace matcheck::detail::inline MATCHECK_MODE {

class GgmlNodes {
 public:
  GgmlNodes(MonitorOptions options, const ContextOptions& resources, const GgmlOptions& own)
      : monitor(blaming_weights(std::move(options))),
        context(sparing_clock(resources)),
        options_(own) {}

  /// Counts the node, and tells whether it will be checked.
  bool wants(const ggml_tensor& node) {
    prefetch_later_node(node);
    const bool is_product = node.op == GGML_OP_MUL_MAT || node.op == GGML_OP_MUL_MAT_ID;
    activations_.announce(node);
    asked_ = &node;
    taken_ = nullptr;
    if (is_stopped) return true;
    if ((!is_product && node.op != GGML_OP_FLASH_ATTN_EXT) || ggml_is_empty(&node) ||
        !monitor.status().ok()) {
      return false;
    }
    GgmlStack* const stack = is_product ? count_product(node) : count_attention(node);
    if (stack == nullptr || !MonitorAccess::takes_call(monitor, stack->layer)) return false;
    taken_ = stack;
    stack->prefetch<Cache::kSecond>();
    return true;
  }

  /// The node has been computed. Returns whether the graph goes on.
  bool check(ggml_tensor& node) {
    if (asked_ != &node) {
      activations_.forget();
      wants(node);
    }
    asked_ = nullptr;
    node_ = &node;
    if (taken_ == nullptr) return !is_stopped;
    taken_->prefetch<Cache::kFirst>();
    unpaid_seconds_ = kSplitSeconds;
    if (node.op == GGML_OP_MUL_MAT) check_broadcast();
    if (node.op == GGML_OP_MUL_MAT_ID) check_routed();
    if (node.op == GGML_OP_FLASH_ATTN_EXT) check_attention();
    layers.prefetch_next();
    return !is_stopped;
  }

  void forget_weights() {
    layers.forget();
    taken_ = nullptr;
  }

  Monitor monitor;
  GgmlCpu cpu;
  bool is_stopped = false;
  Context context;
  GgmlLayers layers = {monitor, context};

 private:
  /// What ggml spends on a split of its graph: 241 of them add 0.4 to 0.7 ms to a token on a Xeon.
  static constexpr double kSplitSeconds = 2e-6;

  /// A graph's nodes lie behind each other, in about the order in which they are asked about.
  static void prefetch_later_node(const ggml_tensor& node) noexcept {
    constexpr auto kLine = static_cast<std::int64_t>(kAlignment);
    constexpr auto kNodeBytes = static_cast<std::int64_t>(sizeof(ggml_tensor)) + kLine;
    for (std::int64_t offset = 0; offset < kNodeBytes; offset += kLine)
      prefetch_ahead(&node, 4 * kNodeBytes + offset);
  }

  /// ggml multiplies quantised weights in integers.
  static ContextOptions sparing_clock(ContextOptions options) noexcept {
    if (options.cpu_backend == CpuBackend::kFastest) options.cpu_backend = kSparesClock;
    return options;
  }

  /// A check against the file sees damaged weights as a wrong output.
  MonitorOptions blaming_weights(MonitorOptions options) {
    if (!options.on_failure) return options;
    options.on_failure = [this, tell = std::move(options.on_failure)](Inspection seen) {
      if (taken_ != nullptr && taken_->file && is_damaged(*node_->src[0], *taken_->plain))
        seen.triage.culprit = Culprit::kWeights;
      tell(seen);
    };
    return options;
  }

  /// These two return null for a node that has no check.
  GgmlStack* count_product(const ggml_tensor& node) {
    GgmlStack& stack = layers.of_product(node);
    const std::string obstacle =
        stack.obstacle.empty() ? find_obstacle(node, stack) : stack.obstacle;
    const auto work = static_cast<double>(ggml_nelements(&node) * node.src[0]->ne[0]);
    monitor.count_work(stack.layer, work, obstacle);
    if (obstacle.empty()) return &stack;
    refuse(stack, obstacle);
    return nullptr;
  }

  GgmlStack* count_attention(const ggml_tensor& node) {
    const double share = std::min(options_.attention_share, monitor.options().verify.row_share);
    GgmlStack& stack = layers.of_name(node.name, {.row_share = share});
    const GgmlAttention flash(node);
    const std::string obstacle = stack.obstacle.empty() ? flash.obstacle() : stack.obstacle;
    monitor.count_work(stack.layer, flash.multiply_adds(), obstacle);
    return obstacle.empty() ? &stack : nullptr;
  }

  std::string find_obstacle(const ggml_tensor& node, const GgmlStack& stack) {
    const bool is_routed = node.op == GGML_OP_MUL_MAT_ID;
    for (const ggml_tensor* tensor : std::array<const ggml_tensor*, 4>{
             stack.plain ? nullptr : node.src[0], node.src[1], &node, node.src[2]}) {
      if (tensor != nullptr && !is_readable(*tensor)) return ggml_obstacle(*tensor);
    }
    if (!cpu.is_found()) cpu = GgmlCpu::of_this_program();
    if (!cpu.is_found()) return "the CPU backend was not found; expected ggml-cpu, or ggml with it";
    if (!has_only(node, is_routed ? 3 : 2, /*settings=*/2)) return "a product of an unknown form";
    if (node.type == GGML_TYPE_F32 &&
        GgmlActivations::can_convert_to(cpu, cpu.traits(node.src[0]->type).vec_dot_type)) {
      return {};
    }
    return "the output or the converted activations have an unknown type; expected f32, and a type "
           "that can be decoded";
  }

  MATCHECK_RARE void refuse(const GgmlStack& stack, const std::string& reason) {
    monitor.inspect(stack.layer, [&](const PreparedWeights&) {
      return Report{.status = {StatusCode::kUnsupported, "ggml: " + reason}};
    });
  }

  /// A node's first call pays for its split.
  TakenCall begin_call(Layer layer) {
    return {monitor, layer, taken_->layer, context, std::exchange(unpaid_seconds_, 0)};
  }

  /// Each matrix of the left factor serves a group of the right one's, along both outer axes.
  void check_broadcast() {
    const ggml_tensor& node = *node_;
    const ggml_tensor& weights = *node.src[0];
    if (node.ne[2] * node.ne[3] == 1) [[likely]] {
      check_slice(0, GgmlRows::of_matrix(*node.src[1]), GgmlRows::of_matrix(node));
      return;
    }
    const std::int64_t inner = node.ne[2] / weights.ne[2];
    const std::int64_t outer = node.ne[3] / weights.ne[3];
    for (std::int64_t slice = 0; slice < weights.ne[2] * weights.ne[3]; ++slice) {
      const auto rows_of = [&](const ggml_tensor& x) {
        GgmlRows rows = {&x, static_cast<std::size_t>(slice % weights.ne[2] * inner) * x.nb[2] +
                                 static_cast<std::size_t>(slice / weights.ne[2] * outer) * x.nb[3]};
        rows.add_axis(outer, x.nb[3]);
        rows.add_axis(inner, x.nb[2]);
        rows.add_axis(x.ne[1], x.nb[1], /*is_last=*/true);
        return rows;
      };
      if (!check_slice(slice, rows_of(*node.src[1]), rows_of(node))) return;
    }
  }

  /// Each of a token's slots names the expert that it went through.
  MATCHECK_RARE void check_routed() {
    const ggml_tensor& node = *node_;
    const ggml_tensor& ids = *node.src[2];
    for (std::int64_t token = 0; token < ids.ne[1]; ++token) {
      for (std::int64_t slot = 0; slot < ids.ne[0]; ++slot) {
        const auto row_of = [&](const ggml_tensor& x) {
          GgmlRows rows = {&x, static_cast<std::size_t>(slot % x.ne[1]) * x.nb[1] +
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
          return refuse(*taken_, "an expert's id is " + std::to_string(expert) +
                                     "; expected one that exists");
        }
        if (!check_slice(expert, row_of(*node.src[1]), row_of(node))) return;
      }
    }
  }

  /// The CPU backend first converts the activations to suit the weights; others, such as BLAS, do
  /// not. The node does not tell which ran, so it is right if it is right for either. Returns
  /// whether the node's other slices are still to be checked.
  bool check_slice(std::int64_t index, const GgmlRows& input, const GgmlRows& output) {
    GgmlStack& stack = *taken_;
    GgmlSlice* const slice = layers.slice_of(stack, index);
    if (slice == nullptr) {
      refuse(stack, stack.obstacle);
      return false;
    }
    TakenCall call = begin_call(slice->layer);
    const GgmlConversion conversion = conversion_of(was_raw(*slice));
    const TensorView activations = activations_.through(cpu, input, conversion);
    if (slice->checksums.start != nullptr && input.is_one_dense_row() &&
        output.is_one_dense_row() &&
        call.passes_at_first_look(
            {*slice->checksums.start, activations.data, activations.dtype, output.first()},
            arithmetic_of(conversion.type), multiply_adds(output))) {
      return true;
    }
    return check_in_full(call, index, input, output, activations, conversion);
  }

  MATCHECK_RARE bool check_in_full(TakenCall& call, std::int64_t index, const GgmlRows& input,
                                   const GgmlRows& output, const TensorView& activations,
                                   GgmlConversion conversion) {
    const Report first =
        taken_->plain ? call.attempt(activations, output.floats(), arithmetic_of(conversion.type))
                      : call.attempt(reading_of(call, index, activations, output, conversion));
    if (!first.ok()) [[unlikely]]
      return look_closer(call, first, index, input, output);
    call.conclude(first, multiply_adds(output));
    return true;
  }

  /// The rest of `check_slice`, after a first attempt that did not pass.
  MATCHECK_RARE bool look_closer(TakenCall& call, const Report& first, std::int64_t index,
                                 const GgmlRows& input, const GgmlRows& output) {
    // The input may have been written to between two products, or ggml may round it otherwise.
    if (activations_.forget()) return check_slice(index, input, output);
    GgmlStack& stack = *taken_;
    const auto read_as = [&](bool is_raw) {
      const GgmlConversion conversion = conversion_of(is_raw);
      return reading_of(call, index, activations_.through(cpu, input, conversion), output,
                        conversion);
    };
    const ggml_type type = conversion_of(/*is_raw=*/false).type;
    bool& usual = was_raw(*layers.slice_of(stack, index));
    bool is_raw = usual;
    if (first.verdict == Verdict::kFail && type != input.tensor->type &&
        triage(first).culprit != Culprit::kWeights) {
      const Report second = call.attempt(read_as(!usual));
      if (second.ok()) {
        usual = !usual;
        call.conclude(second, multiply_adds(output));
        return true;
      }
      if (second.verdict != Verdict::kError && second.finding_count < first.finding_count)
        is_raw = !usual;
    }
    if (!GgmlLayers::has_reference(stack)) {
      refuse(stack, stack.obstacle);
      return false;
    }
    // A second run is on the CPU backend, and so converts.
    conclude(call, read_as(is_raw), /*can_rerun=*/conversion_of(is_raw).type == type);
    return !is_stopped && taken_ != nullptr;
  }

  [[nodiscard]] bool& was_raw(GgmlSlice& slice) const noexcept {
    constexpr std::int64_t kBlasBatch = 32;
    return slice.was_raw[node_->ne[1] >= kBlasBatch ? 1 : 0];
  }

  [[nodiscard]] double multiply_adds(const GgmlRows& output) const noexcept {
    return static_cast<double>(element_count(output.shape) * node_->ne[0] * node_->src[0]->ne[0]);
  }

  [[nodiscard]] GgmlConversion conversion_of(bool is_raw) const noexcept {
    const ggml_tensor& weights = *node_->src[0];
    // The AMX buffer's f16 kernel converts nothing, and sums in f32.
    const ggml_type type = weights.type == GGML_TYPE_F16 && lies_in(weights, kGgmlAmxBuffer)
                               ? GGML_TYPE_F32
                               : cpu.traits(weights.type).vec_dot_type;
    const bool is_in_fours = type == GGML_TYPE_Q8_K && lies_in(weights, kGgmlRepackBuffer);
    // Only the CPU backend reads repacked weights, but not every build has the kernels for x86.
    if (is_raw) return {is_in_fours ? type : GGML_TYPE_F32};
    return {type, is_in_fours};
  }

  [[nodiscard]] Reading reading_of(const TakenCall& call, std::int64_t index,
                                   const TensorView& activations, const GgmlRows& output,
                                   GgmlConversion conversion) const {
    return {linear(activations,
                   taken_->plain ? Operand(call.weights()) : ggml_weights(*node_->src[0], index)),
            output.floats(), arithmetic_of(conversion.type)};
  }

  [[nodiscard]] Arithmetic arithmetic_of(ggml_type activations) const noexcept {
    // Q8_1 keeps each block's sum in f16, for the weights' minima.
    if (activations == GGML_TYPE_Q8_1) return {.offset_bits = 11};
    const bool is_narrow = activations == GGML_TYPE_F16 && cpu.accumulates_in_f16();
    return is_narrow ? Arithmetic::fp16_accumulate() : Arithmetic::ieee();
  }

  /// For a few queries ggml sums f16 values in f16. Declaring that makes a check slow and coarse,
  /// so it comes last.
  MATCHECK_RARE void check_attention() {
    const GgmlAttention flash(*node_);
    TakenCall call = begin_call(taken_->layer);
    if (!cpu.is_found()) cpu = GgmlCpu::of_this_program();
    const bool is_known_order = GgmlF16Sums::applies_to(flash);
    const auto has_f16_sums = [&] {
      const std::optional<Report> pass = f16_sums_.match(flash, call.options());
      if (pass) call.conclude(*pass, flash.multiply_adds());
      return had_f16_sums_ = pass.has_value();
    };
    // Later versions of ggml sum in f32.
    const bool repeats_first = is_known_order && had_f16_sums_;
    if (repeats_first && has_f16_sums()) return;
    Reading reading = {flash.operation(), flash.output()};
    const Report strict = call.attempt(reading);
    if (strict.ok()) return call.conclude(strict, flash.multiply_adds());
    if (is_known_order && !repeats_first && has_f16_sums()) return;
    const bool may_be_narrow = flash.value.type == GGML_TYPE_F16 ||
                               (flash.key.type == GGML_TYPE_F16 && cpu.accumulates_in_f16());
    if (strict.verdict == Verdict::kFail && may_be_narrow) {
      const Reading narrow = {reading.operation, reading.output, Arithmetic::fp16_accumulate()};
      const Report coarse = call.attempt(narrow);
      const auto is_certain = [&](const Finding& found) {
        return f16_sums_.confirms(flash, found);
      };
      if (coarse.verdict == Verdict::kFail || !is_known_order ||
          std::none_of(strict.findings.begin(), strict.findings.end(), is_certain)) {
        if (coarse.ok()) return call.conclude(coarse, flash.multiply_adds());
        reading.arithmetic = narrow.arithmetic;
      }
    }
    conclude(call, reading, /*can_rerun=*/true);
  }

  MATCHECK_RARE void conclude(TakenCall& call, const Reading& reading, bool can_rerun) {
    std::function<void()> rerun;
    if (options_.rerun && can_rerun) rerun = [this] { cpu.compute(*node_); };
    const Inspection seen = call.conclude(reading, rerun);
    if (options_.stop && seen.failed() && seen.triage.recurrence != Recurrence::kTransient)
      is_stopped = true;
  }

  GgmlOptions options_;
  GgmlActivations activations_;
  GgmlF16Sums f16_sums_{cpu};
  bool had_f16_sums_ = true;
  double unpaid_seconds_ = 0;
  const ggml_tensor* asked_ = nullptr;
  /// The stack of the node that was asked about, if it is to be checked.
  GgmlStack* taken_ = nullptr;
  ggml_tensor* node_ = nullptr;
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
