// Watches llama.cpp's schedulers, and remembers which files each buffer of weights came from.

#include <dlfcn.h>
#include <pthread.h>

#include <algorithm>
#include <map>
#include <memory>
#include <mutex>
#include <new>
#include <string>
#include <vector>

#include "matcheck/adapters/detail/ggml_nodes.h"
#include "preload/checker/checks.h"
#include "preload/checker/records.h"
#include "preload/checker/settings.h"

namespace matcheck::preload {
namespace {

/// Its header is read when a product first needs it: llama.cpp opens a model several times.
struct ModelFile {
  std::shared_ptr<detail::GgufFile> file = std::make_shared<detail::GgufFile>();
  std::optional<bool> is_usable;
};
using ModelFiles = std::vector<std::shared_ptr<ModelFile>>;

/// A loader keeps its first header until it is done, and meanwhile marks its buffers.
struct Loading {
  const void* first_header;
  ModelFiles files;
};
thread_local Loading* loading = nullptr;

class Watch;

struct Watches {
  std::mutex mutex;
  std::map<const void*, ModelFiles> weights;
  /// Counts the buffers of weights that were freed. Others may then take their addresses.
  std::uint64_t generation = 0;
  std::map<const void*, std::unique_ptr<Watch>> by_scheduler;
  /// llama.cpp replaces its scheduler when settings change, and the weights stay prepared.
  std::vector<std::unique_ptr<Watch>> idle;
  const void* library = nullptr;
  std::string problem;
};

Watches& watches() {
  static Watches* const all = [] {
    const auto unlock = [] { watches().mutex.unlock(); };
    pthread_atfork([] { watches().mutex.lock(); }, unlock, unlock);
    return new Watches;
  }();
  return *all;
}

detail::GgufFiles files_of(const ggml_tensor& tensor) {
  const std::lock_guard lock(watches().mutex);
  detail::GgufFiles usable;
  const auto known = watches().weights.find(tensor.buffer);
  if (known == watches().weights.end()) return usable;
  for (const std::shared_ptr<ModelFile>& model : known->second) {
    detail::GgufFile& file = *model->file;
    if (!model->is_usable) {
      model->is_usable = file.is_unchanged() &&
                         file.read("/proc/self/fd/" + std::to_string(file.descriptor())).ok();
    }
    if (*model->is_usable) usable.push_back(model->file);
  }
  return usable;
}

class Watch {
 public:
  explicit Watch(ggml_backend_sched_t scheduler) : nodes_(usable_monitor_options(), {}, options()) {
    nodes_.layers.files_of = files_of;
    // The last backend of a scheduler is always the CPU.
    ggml_backend_t cpu =
        ggml_backend_sched_get_backend(scheduler, ggml_backend_sched_get_n_backends(scheduler) - 1);
    nodes_.cpu = detail::GgmlCpu(ggml_backend_dev_backend_reg(ggml_backend_get_device(cpu)));
  }

  /// The check comes first, since the program's callback may change the node.
  static bool callback(void* erased_node, bool is_asking, void* erased) {
    auto& self = *static_cast<Watch*>(erased);
    auto& node = *static_cast<ggml_tensor*>(erased_node);
    const auto tell_program = [&] {
      return self.program.function(erased_node, is_asking, self.program.data);
    };
    if (is_asking) {
      self.does_program_want_ = self.program.function != nullptr && tell_program();
      return self.nodes_.wants(node) || self.does_program_want_;
    }
    self.nodes_.check(node);
    return !self.does_program_want_ || tell_program();
  }

  void follow(std::uint64_t generation) {
    if (std::exchange(generation_, generation) != generation) nodes_.forget_weights();
  }

  void publish(Records& records) {
    std::vector<LayerCounters> now = nodes_.monitor.counters();
    published_.resize(now.size());
    for (std::size_t index = shared_.size(); index < now.size(); ++index) {
      // The experts of one tensor count together.
      const std::string_view name = now[index].name;
      shared_.push_back(
          &records.layer(name.substr(0, name.ends_with(']') ? name.rfind('[') : name.size())));
    }
    for (std::size_t index = 0; index < now.size(); ++index)
      shared_[index]->add(now[index], published_[index]);
    published_ = std::move(now);
    const double seconds = nodes_.monitor.totals().seconds;
    records.add_seconds(seconds - std::exchange(published_seconds_, seconds));
  }

  Callback program = {};

 private:
  static GgmlOptions options() {
    GgmlOptions options;
    options.attention_share = settings().attention_share.value_or(options.attention_share);
    return options;
  }

  detail::GgmlNodes nodes_;
  bool does_program_want_ = false;
  std::uint64_t generation_ = 0;
  std::vector<SharedLayer*> shared_;
  std::vector<LayerCounters> published_;
  double published_seconds_ = 0;
};

/// Why the ggml at this address cannot be watched; empty if it can.
std::string bind_once(Watches& all, const void* ggml) {
  Dl_info place = {};
  dladdr(ggml, &place);
  if (all.library == nullptr) {
    all.library = place.dli_fbase;
    all.problem = bind_ggml(dlopen(place.dli_fname, RTLD_LAZY | RTLD_NOLOAD));
    if (!all.problem.empty() && Records::of_this_process() == nullptr)
      dprintf(STDERR_FILENO, "matcheck: %s\n", all.problem.c_str());
  }
  return all.library == place.dli_fbase ? all.problem : "the process has a second copy of ggml";
}

}  // namespace

void opened_gguf(const void* header, const char* path) noexcept {
  if (loading == nullptr) loading = new (std::nothrow) Loading{header, {}};
  if (loading == nullptr) return;
  const auto model = std::make_shared<ModelFile>();
  if (model->file->open(path).ok()) loading->files.push_back(model);
}

void freed_gguf(const void* header) noexcept {
  if (loading != nullptr && loading->first_header == header) delete std::exchange(loading, nullptr);
}

void marked_weights(const void* buffer) noexcept {
  const std::lock_guard lock(watches().mutex);
  watches().weights.try_emplace(buffer, loading != nullptr ? loading->files : ModelFiles());
}

void freed_buffer(const void* buffer) noexcept {
  Watches& all = watches();
  const std::lock_guard lock(all.mutex);
  if (all.weights.erase(buffer) == 0) return;
  ++all.generation;
  all.idle.clear();
}

Callback watch(void* scheduler, Callback program, const void* ggml) noexcept {
  Watches& all = watches();
  const std::lock_guard lock(all.mutex);
  if (!all.by_scheduler.contains(scheduler)) {
    if (const std::string problem = bind_once(all, ggml); !problem.empty()) {
      if (Records* const records = Records::of_this_process())
        records->layer("ggml").add({.name = {}, .errors = 1, .last_error = problem});
      return program;
    }
    if (all.idle.empty())
      all.idle.push_back(std::make_unique<Watch>(static_cast<ggml_backend_sched_t>(scheduler)));
    all.by_scheduler[scheduler] = std::move(all.idle.back());
    all.idle.pop_back();
  }
  Watch& own = *all.by_scheduler[scheduler];
  own.program = program;
  return {Watch::callback, &own};
}

void* before_graph(void* scheduler) noexcept {
  Watches& all = watches();
  const std::lock_guard lock(all.mutex);
  const auto known = all.by_scheduler.find(scheduler);
  if (known == all.by_scheduler.end()) return nullptr;
  known->second->follow(all.generation);
  is_in_graph = true;
  return known->second.get();
}

void after_graph(void* watch) noexcept {
  is_in_graph = false;
  if (Records* const records = Records::of_this_process())
    static_cast<Watch*>(watch)->publish(*records);
}

void freed_scheduler(void* scheduler) noexcept {
  Watches& all = watches();
  const std::lock_guard lock(all.mutex);
  if (auto entry = all.by_scheduler.extract(scheduler))
    all.idle.push_back(std::move(entry.mapped()));
}

}  // namespace matcheck::preload
