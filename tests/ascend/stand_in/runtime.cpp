// Initialisation, contexts and memory.

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <utility>
#include <vector>

#include "device.h"

namespace stand_in {
namespace {

struct Block {
  /// Fresh memory is NaN in every float type.
  std::vector<std::byte> bytes;
  std::size_t asked;
  int device = 0;
};

struct State {
  State() {
    if (const char* const chip = std::getenv("MATCHECK_STAND_IN_CHIP")) panel.chip = chip;
    panel.saturates = std::getenv("MATCHECK_STAND_IN_SATURATES") != nullptr;
  }
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() {
    if (panel.live_objects != 0)
      panel.violations.push_back(std::to_string(panel.live_objects) + " objects leaked");
    for (const std::string& text : panel.violations)
      std::fprintf(stderr, "CANN stand-in: %s\n", text.c_str());
    if (!panel.violations.empty()) std::_Exit(3);
  }

  Panel panel;
  std::map<const std::byte*, Block> device_blocks;
  std::map<const std::byte*, Block> pinned_blocks;
  bool has_acl = false;
  bool has_aclnn = false;
  std::array<int, 2> contexts = {0, 1};
};

State& state() {
  static State instance;
  return instance;
}

thread_local int* current_context = nullptr;
thread_local std::string message;

std::byte* find(std::map<const std::byte*, Block>& blocks, const void* address, std::size_t bytes) {
  const auto* const first = static_cast<const std::byte*>(address);
  auto block = blocks.upper_bound(first);
  if (block == blocks.begin()) return nullptr;
  const auto offset = static_cast<std::size_t>(first - (--block)->first);
  return offset + bytes <= block->second.asked ? block->second.bytes.data() + offset : nullptr;
}

void copy(void* to, const void* from, std::size_t bytes, int kind) {
  std::memmove(kind == 2 ? to : resolve(to, bytes), kind == 1 ? from : resolve(from, bytes), bytes);
}

const Block* block_at(std::map<const std::byte*, Block>& blocks, const void* address) {
  if (find(blocks, address, 1) == nullptr) return nullptr;
  return &std::prev(blocks.upper_bound(static_cast<const std::byte*>(address)))->second;
}

}  // namespace

Panel& panel() { return state().panel; }

bool is_first_generation() {
  const std::string& chip = panel().chip;
  return chip.starts_with("Ascend310P") || chip.starts_with("Ascend910P") || chip == "Ascend910A" ||
         chip == "Ascend910B";
}

bool is_initialized() { return state().has_acl && state().has_aclnn; }

void demand(bool holds, const char* rule) {
  if (!holds) throw Violation{rule};
}

int enter(const char* function, bool needs_context, const std::function<void()>& body) {
  if (panel().trace != nullptr) panel().trace->emplace_back(function);
  if (panel().calls++ == panel().failing_call) {
    panel().failed_function = function;
    message = "EZ9999: injected\nfailure";
    return 507035;
  }
  try {
    demand(!needs_context || current_context != nullptr, "the thread needs a current context");
    body();
    return 0;
  } catch (const Violation& violation) {
    message = panel().violations.emplace_back(function + (": " + violation.text));
    return kInvalidParameter;
  } catch (const Refusal& refusal) {
    message = refusal.text;
    return kInvalidOperatorParameter;
  }
}

int enter_to_free(const char* function, bool needs_context, const std::function<void()>& body) {
  const bool fails = panel().calls == panel().failing_call;
  const int code = enter(function, needs_context, body);
  if (fails) body();
  return code;
}

std::byte* resolve(const void* address, std::size_t bytes) {
  std::byte* const memory = find(state().device_blocks, address, bytes);
  demand(memory != nullptr, "device memory must lie in one live allocation");
  return memory;
}

// NOLINTBEGIN(readability-identifier-naming): Huawei chooses these names.
extern "C" {

int aclInit(const char* /*config*/) { return std::exchange(state().has_acl, true) ? 100002 : 0; }

int aclnnInit(const char* /*config*/) {
  return enter(__func__, false, [] { state().has_aclnn = true; });
}

int aclnnFinalize() {
  return enter(__func__, false, [] { state().has_aclnn = false; });
}

int aclFinalize() {
  return enter(__func__, false, [] {
    demand(panel().live_objects == 0 && current_context == nullptr,
           "all must be freed, and the device reset");
    state().has_acl = false;
  });
}

const char* aclGetRecentErrMsg() {
  thread_local std::string last;
  last = std::exchange(message, "");
  return last.empty() ? nullptr : last.c_str();
}

const char* aclrtGetSocName() {
  static std::string name;
  // The suffix keeps a log of the self-test from passing for one from a card.
  return enter(__func__, false, [] { name = panel().chip + " (stand-in)"; }) == 0 ? name.c_str()
                                                                                  : nullptr;
}

int aclrtSetDevice(std::int32_t id) {
  if (id < 0 || id >= std::ssize(state().contexts)) return 107001;
  return enter(__func__, false, [&] { current_context = state().contexts.data() + id; });
}

int aclrtResetDevice(std::int32_t id) {
  return enter(__func__, true, [&] {
    demand(*current_context == id, "the device must be the current one");
    current_context = nullptr;
  });
}

int aclrtGetDevice(std::int32_t* id) {
  if (current_context != nullptr) return enter(__func__, true, [&] { *id = *current_context; });
  message = "EE1001: the context is empty";
  return kNoContext;
}

int aclrtGetCurrentContext(void** context) {
  if (current_context == nullptr) return kNoContext;
  return enter(__func__, true, [&] { *context = current_context; });
}

int aclrtSetCurrentContext(void* context) {
  return enter(__func__, false, [&] {
    demand(context != nullptr, "the context must not be null");
    current_context = static_cast<int*>(context);
  });
}

int aclrtGetDeviceSatMode(int* mode) {
  return enter(__func__, true, [&] { *mode = panel().saturates || is_first_generation() ? 0 : 1; });
}

int aclrtPointerGetAttributes(const void* address, std::uint32_t* attributes) {
  return enter(__func__, true, [&] {
    // The driver's numbers differ from the process's where only some devices are visible.
    constexpr std::uint32_t kFirstDriverId = 4;
    const Block* const block = block_at(state().device_blocks, address);
    std::fill_n(attributes, 7, 0);
    if (block != nullptr)
      attributes[0] = kFirstDriverId + static_cast<std::uint32_t>(block->device);
    const std::uint32_t on_host = block_at(state().pinned_blocks, address) != nullptr ? 0 : 2;
    attributes[1] = block != nullptr ? 1 : on_host;
  });
}

int aclrtMalloc(void** memory, std::size_t bytes, int /*policy*/) {
  // Addresses are never reused, so that work on freed memory is always seen.
  constexpr std::size_t kSpace = std::size_t{1} << 38U;
  static auto* next = static_cast<std::byte*>(
      mmap(nullptr, kSpace, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  static const std::byte* const end = next + kSpace;
  return enter(__func__, true, [&] {
    demand(bytes > 0 && bytes < static_cast<std::size_t>(end - next),
           "the size must be positive, and fit");
    demand_no_strict_capture();
    *memory = next;
    state().device_blocks[next] = {std::vector(bytes, std::byte{0xff}), bytes, *current_context};
    next += (bytes + 127) / 64 * 64;
    ++panel().live_objects;
  });
}

int aclrtFree(void* memory) {
  return enter_to_free(__func__, true, [&] {
    demand_no_strict_capture();
    demand(state().device_blocks.erase(static_cast<std::byte*>(memory)) == 1,
           "it must come from aclrtMalloc");
    --panel().live_objects;
  });
}

int aclrtMallocHost(void** memory, std::size_t bytes) {
  return enter(__func__, true, [&] {
    demand(bytes > 0, "the size must be positive");
    demand_no_strict_capture();
    Block block = {std::vector(bytes, std::byte{0xff}), bytes};
    *memory = block.bytes.data();
    state().pinned_blocks[block.bytes.data()] = std::move(block);
    ++panel().live_objects;
  });
}

int aclrtFreeHost(void* memory) {
  return enter_to_free(__func__, true, [&] {
    demand(state().pinned_blocks.erase(static_cast<std::byte*>(memory)) == 1,
           "it must come from aclrtMallocHost");
    --panel().live_objects;
  });
}

int aclrtMemsetAsync(void* to, std::size_t most, std::int32_t value, std::size_t bytes,
                     void* stream) {
  return enter(__func__, true, [&] {
    demand(0 < bytes && bytes <= most, "the size must be positive, and fit");
    ++panel().memsets;
    enqueue(stream, [=] { std::memset(resolve(to, bytes), value, bytes); });
  });
}

int aclrtMemcpy(void* to, std::size_t most, const void* from, std::size_t bytes, int kind) {
  return enter(__func__, true, [&] {
    demand(0 < bytes && bytes <= most && 1 <= kind && kind <= 3,
           "the size and the kind must be valid");
    demand_no_strict_capture();
    // It does not wait for queued work.
    copy(to, from, bytes, kind);
  });
}

int aclrtMemcpyAsync(void* to, std::size_t most, const void* from, std::size_t bytes, int kind,
                     void* stream) {
  return enter(__func__, true, [&] {
    demand(0 < bytes && bytes <= most && 1 <= kind && kind <= 3,
           "the size and the kind must be valid");
    const auto addresses =
        reinterpret_cast<std::uintptr_t>(to) | reinterpret_cast<std::uintptr_t>(from);
    demand(kind != 3 || addresses % 64 == 0, "a copy on the device must be 64-byte aligned");
    const void* const host = kind == 1 ? from : kind == 2 ? to : nullptr;
    const auto is_pinned = [=] {
      return host == nullptr || find(state().pinned_blocks, host, bytes) != nullptr;
    };
    if (!is_pinned()) {
      demand_no_strict_capture();
      synchronize(stream);
      return copy(to, from, bytes, kind);
    }
    enqueue(stream, [=] {
      demand(is_pinned(), "pinned memory must outlive its copy");
      copy(to, from, bytes, kind);
    });
  });
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)

}  // namespace stand_in
