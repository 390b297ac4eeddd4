// Tells the program's BLAS calls from those that the BLAS makes to carry them out.

#include <pthread.h>

#include <atomic>
#include <exception>
#include <optional>

#include "preload/checker/blas_check.h"
#include "preload/checker/checks.h"

namespace matcheck::preload {
namespace {

/// These are never freed, so that any thread can walk them without a lock. A thread that ends
/// leaves its own to the next.
struct BlasThread {
  /// Whether the address is an element of the output that this thread is computing.
  [[nodiscard]] bool is_computing(const void* address) const noexcept {
    const std::uintptr_t first = output;
    const std::uintptr_t offset = reinterpret_cast<std::uintptr_t>(address) - first;
    const std::uintptr_t step = line_step;
    return first != 0 && offset / step < lines && offset % step < line_bytes;
  }

  void announce(const BlasMatrix& c) noexcept {
    const BlasMatrix x = std::abs(c.row_stride) < std::abs(c.column_stride) ? c.transposed() : c;
    const auto bytes = [&](std::int64_t count) {
      return static_cast<std::uintptr_t>(std::abs(count) * size_bytes(x.dtype));
    };
    lines.store(static_cast<std::uintptr_t>(x.rows), std::memory_order_relaxed);
    line_step.store(bytes(x.row_stride), std::memory_order_relaxed);
    line_bytes.store(bytes(x.columns * x.column_stride), std::memory_order_relaxed);
    output.store(reinterpret_cast<std::uintptr_t>(x.at(0, x.column_stride < 0 ? x.columns - 1 : 0)),
                 std::memory_order_release);
  }

  std::atomic<bool> is_used = true;
  BlasThread* next = nullptr;
  std::optional<BlasCheck> check;
  /// Where on the stack the call under way began, or 0. Unlike a flag, it recovers from a longjmp.
  std::uintptr_t frame = 0;
  std::atomic<std::uintptr_t> output = 0, lines = 0, line_step = 1, line_bytes = 0;
};

std::atomic<BlasThread*> first_thread = nullptr;
thread_local BlasThread* own_thread = nullptr;
pthread_key_t thread_end;

/// The destructor of a thread_local would run before the program's own, which may multiply.
[[gnu::constructor]] void watch_threads() noexcept {
  pthread_key_create(&thread_end, [](void*) {
    own_thread->check.reset();
    std::exchange(own_thread, nullptr)->is_used = false;
  });
  pthread_atfork(nullptr, nullptr, [] {
    for (BlasThread* other = first_thread; other != nullptr; other = other->next) other->output = 0;
  });
  // A fork while another thread makes these would leave the child waiting for it.
  Records::of_this_process();
  settings();
}

BlasThread& this_thread() {
  if (own_thread != nullptr) return *own_thread;
  BlasThread* thread = first_thread;
  while (thread != nullptr && thread->is_used.exchange(true)) thread = thread->next;
  if (thread == nullptr) {
    thread = new BlasThread;
    thread->next = first_thread;
    while (!first_thread.compare_exchange_weak(thread->next, thread)) {
    }
  }
  thread->frame = 0;
  thread->check.emplace();
  pthread_setspecific(thread_end, thread);
  return *(own_thread = thread);
}

bool is_part_of_another_call(const BlasCall& call) noexcept {
  for (const BlasThread* other = first_thread; other != nullptr; other = other->next) {
    if (other != own_thread && other->is_computing(call.c)) return true;
  }
  return false;
}

}  // namespace

bool before_blas(const BlasCall& call, bool is_from_blas) noexcept {
  const auto frame = reinterpret_cast<std::uintptr_t>(__builtin_frame_address(0));
  if (is_in_graph || (own_thread != nullptr && frame < own_thread->frame) ||
      (is_from_blas && is_part_of_another_call(call))) {
    return false;
  }
  const detail::DefaultFloatEnvironment environment;
  const std::optional<BlasProduct> product = BlasProduct::of(call);
  if (!product) return false;
  try {
    BlasThread& thread = this_thread();
    thread.check->begin(call, *product);
    thread.frame = frame;
    thread.announce(product->c);
    return true;
  } catch (const std::exception&) {
    return false;
  }
}

void after_blas() noexcept {
  own_thread->output.store(0, std::memory_order_relaxed);
  own_thread->check->end();
  own_thread->frame = 0;
}

}  // namespace matcheck::preload
