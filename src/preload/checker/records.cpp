#include "preload/checker/records.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <functional>

#include "preload/interface.h"

namespace matcheck::preload {

static_assert(std::atomic<double>::is_always_lock_free, "a lock would not reach other processes");

void SharedLayer::add(const LayerCounters& now, const LayerCounters& before) noexcept {
  const auto add_to = [](auto& sum, auto step) {
    if (step != 0) sum.fetch_add(step, std::memory_order_relaxed);
  };
  const auto unchecked_calls = [](const LayerCounters& layer) {
    return (1 - layer.checked_share) * static_cast<double>(layer.checked);
  };
  add_to(checked_, now.checked - before.checked);
  add_to(skipped_, now.skipped - before.skipped);
  add_to(failed_, now.failed - before.failed);
  add_to(inconclusive_, now.inconclusive - before.inconclusive);
  add_to(errors_, now.errors - before.errors);
  add_to(work_, now.multiply_adds - before.multiply_adds);
  add_to(unchecked_work_, now.unchecked_multiply_adds - before.unchecked_multiply_adds);
  add_to(unchecked_calls_, unchecked_calls(now) - unchecked_calls(before));
  double used = used_margin_;
  while (1 - now.worst_margin > used &&
         !used_margin_.compare_exchange_weak(used, 1 - now.worst_margin)) {
  }
  error_.offer(now.last_error);
  unchecked_reason_.offer(now.unchecked_reason);
  inconclusive_reason_.offer(now.inconclusive_reason);
}

Records* Records::open(const std::string& folder, bool creates) noexcept {
  const int file = ::open((folder + "/counters").c_str(),
                          O_RDWR | O_CLOEXEC | (creates ? O_CREAT | O_EXCL : 0), 0600);
  if (file < 0) return nullptr;
  // Writing to a hole on a full disk would kill the program.
  int error = creates ? posix_fallocate(file, 0, sizeof(Records)) : 0;
  struct stat facts = {};
  if (error == 0 && (fstat(file, &facts) != 0 || facts.st_size != sizeof(Records))) error = EINVAL;
  void* memory = MAP_FAILED;
  if (error == 0)
    memory = mmap(nullptr, sizeof(Records), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (error == 0) error = errno;
  close(file);
  errno = error;
  return memory == MAP_FAILED ? nullptr : static_cast<Records*>(memory);
}

Records* Records::of_this_process() noexcept {
  static Records* const records = [] {
    const char* const folder = secure_getenv(kRecordsVariable);
    return folder == nullptr ? nullptr : open(folder, /*creates=*/false);
  }();
  return records;
}

SharedLayer& Records::layer(std::string_view name) noexcept {
  const std::size_t hash = std::hash<std::string_view>()(name) | 1U;
  for (std::size_t step = 0; step < kLayers; ++step) {
    SharedLayer& layer = layers_[(hash / 2 + step) % kLayers];
    std::size_t owner = 0;
    if (layer.hash_.compare_exchange_strong(owner, hash)) layer.name_.offer(name);
    if (owner == 0 || owner == hash) return layer;
  }
  layers_.back().hash_ = 1;
  layers_.back().name_.offer("(others)");
  return layers_.back();
}

void Records::add_failure(std::string_view text) noexcept {
  const std::size_t place = failure_count_++;
  if (place < failures_.size()) failures_[place].offer(text);
}

std::vector<LayerCounters> Records::layers() const {
  std::vector<LayerCounters> all;
  for (const SharedLayer& layer : layers_) {
    if (layer.hash_ == 0) continue;
    const auto calls = static_cast<double>(std::max<std::int64_t>(layer.checked_, 1));
    all.push_back({.name = layer.name_.str(),
                   .checked = layer.checked_,
                   .skipped = layer.skipped_,
                   .failed = layer.failed_,
                   .inconclusive = layer.inconclusive_,
                   .errors = layer.errors_,
                   .last_error = layer.error_.str(),
                   .worst_margin = 1 - layer.used_margin_,
                   .checked_share = 1 - layer.unchecked_calls_ / calls,
                   .multiply_adds = layer.work_,
                   .unchecked_multiply_adds = layer.unchecked_work_,
                   .unchecked_reason = layer.unchecked_reason_.str(),
                   .inconclusive_reason = layer.inconclusive_reason_.str()});
  }
  std::sort(all.begin(), all.end(),
            [](const LayerCounters& x, const LayerCounters& y) { return x.name < y.name; });
  return all;
}

MonitorTotals Records::totals(const std::vector<LayerCounters>& layers) const noexcept {
  MonitorTotals sum = {.seconds = seconds_};
  for (const LayerCounters& layer : layers) {
    sum.checked += layer.checked;
    sum.skipped += layer.skipped;
    sum.failed += layer.failed;
    sum.inconclusive += layer.inconclusive;
    sum.errors += layer.errors;
    sum.multiply_adds += layer.multiply_adds;
    sum.unchecked_multiply_adds += layer.unchecked_multiply_adds;
  }
  if (sum.multiply_adds > 0)
    sum.coverage = std::clamp(1 - sum.unchecked_multiply_adds / sum.multiply_adds, 0.0, 1.0);
  return sum;
}

std::vector<std::string> Records::failures() const {
  std::vector<std::string> texts;
  for (const auto& failure : failures_) {
    if (std::string text = failure.str(); !text.empty()) texts.push_back(std::move(text));
  }
  return texts;
}

}  // namespace matcheck::preload
