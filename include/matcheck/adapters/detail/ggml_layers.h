#pragma once

// Which layer of a Monitor a ggml node belongs to, and where the plain bytes of its weights are.

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "matcheck/adapters/detail/ggml_file.h"
#include "matcheck/core/detail/prefetch.h"
#include "matcheck/runtime/monitor.h"
// In a header-only build these two must come after it.
#include "matcheck/runtime/detail/monitor_access.h"
#include "matcheck/runtime/detail/monitor_state.h"

namespace matcheck::detail::inline MATCHECK_MODE {

using GgufFiles = std::vector<std::shared_ptr<const GgufFile>>;

/// One matrix of a left factor.
struct GgmlSlice {
  Layer layer = {};
  /// Whether the backend left the activations unconverted last time. It is kept apart for single
  /// rows and for large batches, which often go to different backends.
  std::array<bool, 2> was_raw = {};
  ChecksumBytes checksums = {};
};

/// The nodes that share a tensor of weights, or else a name. A skipped one reads one cache line.
struct alignas(kAlignment) GgmlStack {
  /// Asks for what a check reads first. Each kernel drives that out of the caches, and a check that
  /// waited for one piece after the other would take several times as long.
  template <Cache kCache>
  void prefetch() const noexcept {
    // Half of a first-level cache. The sums then read ahead themselves.
    constexpr std::size_t kMostBytes = 24 << 10;
    prefetch_all<kCache>(slices.data(), sizeof(GgmlSlice));
    prefetch_all<kCache>(layer.detail_state, sizeof(LayerState));
    prefetch_all<kCache>(checksums.start, std::min(checksums.size, kMostBytes));
  }

  /// It is sampled, and counts the work. A single matrix has no other.
  Layer layer = {};
  /// The weights, in memory or in a file; null for a factor that is computed.
  std::unique_ptr<const ggml_tensor> plain;
  /// Why these weights cannot be checked; empty if they can.
  std::string obstacle;
  std::vector<GgmlSlice> slices;
  /// Those of a single matrix.
  ChecksumBytes checksums = {};
  std::shared_ptr<const GgufFile> file;
  std::string name;
};

class GgmlLayers {
 public:
  GgmlLayers(Monitor& monitor, Context& context) noexcept : monitor_(monitor), context_(context) {}

  void add(std::shared_ptr<const GgufFile> file) { files_.push_back(std::move(file)); }

  void forget() {
    last_ = nullptr;
    by_address_.clear();
    by_name_.clear();
    stacks_.clear();
    names_.clear();
    files_.clear();
  }

  GgmlStack& of_product(const ggml_tensor& node) {
    const ggml_tensor& weights = *node.src[0];
    if (!is_constant(weights)) return of_name(node.name);
    // Each token drives everything out of the caches, and uses its weights in the same order.
    Entry* entry = last_ != nullptr ? last_->next : nullptr;
    if (entry == nullptr || entry->address != &weights || entry->data != weights.data ||
        !has_same_layout(entry->tensor, weights)) {
      entry = &entry_of(weights);
      entry->address = &weights;
      if (last_ != nullptr) last_->precede(*entry);
    }
    last_ = entry;
    prefetch_next();
    return entry->stack != nullptr ? *entry->stack : of_name(node.name);
  }

  /// Asks for what the next `of_product` will probably read.
  void prefetch_next() const noexcept {
    if (last_ != nullptr) last_->prefetch_next();
  }

  GgmlStack& of_name(std::string_view name, const LayerOptions& options = {}) {
    if (last_ != nullptr && last_->next_named != nullptr && last_->next_named->first == name)
      return *last_->next_named->second;
    if (const auto known = by_name_.find(name); known != by_name_.end()) {
      if (last_ != nullptr) last_->next_named = &*known;
      return *known->second;
    }
    GgmlStack& stack = new_stack(name, 1);
    stack.slices[0].layer = stack.layer;
    if (const Status status = MonitorAccess::configure(monitor_, stack.layer, options);
        !status.ok())
      stack.obstacle = status.message();
    by_name_.emplace(name, &stack);
    return stack;
  }

  /// Prepares it if need be. It is null if that fails, and the stack then has an obstacle.
  GgmlSlice* slice_of(GgmlStack& stack, std::int64_t index) {
    const bool is_stack = stack.slices.size() > 1;
    GgmlSlice& slice = stack.slices[is_stack ? static_cast<std::size_t>(index) : 0];
    return slice.layer.detail_state != nullptr || prepare(stack, slice, index) ? &slice : nullptr;
  }

  /// Whether the weights can still be read. If not, the stack has an obstacle.
  static bool has_reference(GgmlStack& stack) {
    if (stack.file && !stack.file->is_unchanged())
      stack.obstacle = "the model's file was written to after it was opened";
    return stack.obstacle.empty();
  }

  /// All matrices of the files that a product may use.
  void prepare() {
    for (const std::shared_ptr<const GgufFile>& file : files_) {
      const bool has_own_head = file->tensors().contains("output.weight");
      for (const auto& [name, tensor] : file->tensors()) {
        if (tensor->ne[1] == 1 || (has_own_head && name == "token_embd.weight")) continue;
        GgmlStack& stack = *entry_of(*tensor, file).stack;
        for (std::int64_t index = 0; index < std::ssize(stack.slices); ++index)
          slice_of(stack, index);
      }
    }
  }

  /// If set, it tells which files a tensor may come from, in place of those that were added.
  /// Nobody then calls `forget` for other weights that change, so they are not prepared.
  std::function<GgufFiles(const ggml_tensor&)> files_of;

 private:
  using NamedStacks = std::map<std::string, GgmlStack*, std::less<>>;

  /// What each node reads comes first, and ends with the tensor's layout.
  struct alignas(kAlignment) Entry {
    Entry(GgmlStack* its_stack, const ggml_tensor& weights) noexcept
        : stack(its_stack), data(weights.data), tensor(weights) {}

    void precede(Entry& other) noexcept {
      next = &other;
      next_weights = other.address;
      next_stack = other.stack;
      next_layer = other.stack != nullptr ? other.stack->layer.detail_state : nullptr;
    }
    void prefetch_next() const noexcept {
      prefetch_all<Cache::kSecond>(next, offsetof(Entry, tensor) + offsetof(ggml_tensor, op));
      prefetch_all<Cache::kSecond>(next_weights, offsetof(ggml_tensor, name));
      prefetch_all<Cache::kSecond>(next_stack, kAlignment);
      prefetch_all<Cache::kSecond>(next_layer, kAlignment);
    }

    /// Null if the tensor does not count as weights.
    GgmlStack* stack;
    /// The tensor's, which lies three cache lines further on.
    const void* data;
    /// Where the tensor was last seen, and what came after it.
    const ggml_tensor* address = nullptr;
    Entry* next = nullptr;
    const ggml_tensor* next_weights = nullptr;
    const GgmlStack* next_stack = nullptr;
    const LayerState* next_layer = nullptr;
    const NamedStacks::value_type* next_named = nullptr;
    ggml_tensor tensor;
  };

  MATCHECK_RARE bool prepare(GgmlStack& stack, GgmlSlice& slice, std::int64_t index) {
    if (!has_reference(stack)) return false;
    const bool is_stack = stack.slices.size() > 1;
    const std::string name =
        is_stack ? unused_name(stack.name + "[" + std::to_string(index) + "]") : stack.name;
    Status status = MonitorAccess::configure(monitor_, *monitor_.add(name),
                                             {.groups = groups_for(*stack.plain)});
    if (status.ok()) {
      const Result<Layer> added =
          monitor_.add_linear(name, ggml_weights(*stack.plain, index), context_);
      slice.layer = *added;
      status = added.status();
    }
    if (status.ok()) slice.checksums = MonitorAccess::checksums_of(slice.layer);
    if (!is_stack) stack.checksums = slice.checksums;
    if (stack.file) stack.file->release(*stack.plain);
    stack.obstacle = status.message();
    return status.ok();
  }

  [[nodiscard]] std::optional<int> groups_for(const ggml_tensor& weights) const noexcept {
    // Minima widen the allowance, which leaves no sensitivity to trade for speed.
    if (may_have_minima(weights.type)) return std::nullopt;
    const int usual = MonitorAccess::groups_for(monitor_, weights.ne[1], DType::kF32);
    if (float_dtype(weights.type) || monitor_.options().verify.groups) return usual;
    // Eight checksums would be over 1% of such weights. At K = N = 4096 two show an error of 0.002
    // rms, where rounding the activations to 8 bits makes one of 0.005.
    constexpr std::int64_t kColumnsEach = 4096;
    const auto wanted =
        static_cast<std::uint64_t>(std::max<std::int64_t>(weights.ne[1] / kColumnsEach, 2));
    return static_cast<int>(std::min(std::bit_floor(wanted), static_cast<std::uint64_t>(usual)));
  }

  static bool is_constant(const ggml_tensor& tensor) noexcept {
    return tensor.buffer != nullptr && (tensor.flags & GGML_TENSOR_FLAG_PARAM) == 0 &&
           ggml_backend_buffer_get_usage(tensor.buffer) == GGML_BACKEND_BUFFER_USAGE_WEIGHTS;
  }

  /// With a `file`, the tensor is one of its own.
  MATCHECK_RARE Entry& entry_of(const ggml_tensor& weights,
                                std::shared_ptr<const GgufFile> file = {}) {
    const auto [first, end] = by_address_.equal_range(weights.data);
    for (auto place = first; place != end; ++place) {
      Entry& entry = place->second;
      if (has_same_layout(entry.tensor, weights) &&
          std::strcmp(entry.tensor.name, weights.name) == 0)
        return entry;
    }
    GgmlStack* stack = file ? nullptr : from_file(weights);
    if (stack == nullptr && (file || !files_of || !is_on_host(weights))) {
      stack = &new_stack(weights.name, weights.ne[2] * weights.ne[3]);
      stack->plain = std::make_unique<ggml_tensor>(weights);
      stack->file = std::move(file);
      stack->obstacle = ggml_obstacle(weights);
      if (keeps_values(weights) && !is_on_host(weights))
        stack->obstacle += ", or the model's GGUF file";
    }
    return by_address_.emplace(weights.data, Entry(stack, weights))->second;
  }

  GgmlStack* from_file(const ggml_tensor& weights) {
    if (weights.view_src != nullptr || !keeps_values(weights)) return nullptr;
    const GgufFiles files = files_of ? files_of(weights) : files_;
    for (std::size_t later = files.size(); later > 0; --later) {
      const auto& file = files[later - 1];
      if (const ggml_tensor* const plain = file->find(weights)) return entry_of(*plain, file).stack;
    }
    return nullptr;
  }

  /// ggml does not keep names unique, and a layer holds one set of weights.
  std::string unused_name(const std::string& wanted) {
    std::string name = wanted;
    for (int copy = 2; !names_.insert(name).second; ++copy)
      name = wanted + "#" + std::to_string(copy);
    return name;
  }

  GgmlStack& new_stack(std::string_view name, std::int64_t slices) {
    GgmlStack& stack = stacks_.emplace_back();
    stack.name = unused_name(std::string(name));
    stack.layer = *monitor_.add(stack.name);
    stack.slices.resize(static_cast<std::size_t>(slices));
    return stack;
  }

  Monitor& monitor_;
  Context& context_;
  GgufFiles files_;
  Entry* last_ = nullptr;
  std::deque<GgmlStack> stacks_;
  std::unordered_multimap<const void*, Entry> by_address_;
  NamedStacks by_name_;
  std::set<std::string> names_;
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
