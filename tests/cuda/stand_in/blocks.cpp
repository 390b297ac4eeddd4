#include "cuda/stand_in/blocks.h"

#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <array>
#include <cfenv>
#include <csetjmp>
#include <cstdlib>

#include "cuda/stand_in/memory.h"

// The linker marks the ends of the section that holds every __shared__ variable.
extern char shared_begin[] __asm__("__start_cuda_shared") __attribute__((weak));
extern char shared_end[] __asm__("__stop_cuda_shared") __attribute__((weak));

namespace cuda_stand_in {

Position position;

namespace {

enum class Stop { kNone, kAtBarrier, kInWarpOperation, kReturned };

/// swapcontext makes a system call, so it only starts a fiber; _longjmp does all later switches.
struct Fiber {
  std::jmp_buf resume = {};
  char* stack = nullptr;
  /// Whether it waits in `serve` for another thread to run.
  bool is_idle = false;
  Stop stop = Stop::kNone;
  Place place = {};
  WarpOperation operation = nullptr;
  void* operands = nullptr;
};

std::array<Fiber, kMostThreads> fibers;
std::jmp_buf scheduler;
const std::function<void()>* thread_body = nullptr;

[[gnu::noinline]] void switch_fiber(std::jmp_buf from, std::jmp_buf to) {
  if (_setjmp(from) == 0) _longjmp(to, 1);
}

void stop_at(Stop stop) {
  Fiber& fiber = fibers[position.thread.x];
  fiber.stop = stop;
  switch_fiber(fiber.resume, scheduler);
}

void serve() {
  for (;;) {
    (*thread_body)();
    fibers[position.thread.x].is_idle = true;
    stop_at(Stop::kReturned);
  }
}

[[gnu::noinline]] void start(Fiber& fiber) {
  constexpr std::size_t kStackBytes = 256 << 10;
  constexpr std::size_t kGuardBytes = 64 << 10;
  if (fiber.stack == nullptr) {
    void* const pages = mmap(nullptr, kGuardBytes + kStackBytes, PROT_READ | PROT_WRITE,
                             MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED || mprotect(pages, kGuardBytes, PROT_NONE) != 0) std::abort();
    fiber.stack = static_cast<char*>(pages) + kGuardBytes;
  }
  ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = fiber.stack;
  // Stacks that end at the same offset in their pages would share a few sets of the cache.
  context.uc_stack.ss_size = kStackBytes - std::size_t{position.thread.x} % 64 * 576;
  context.uc_link = nullptr;
  makecontext(&context, serve, 0);
  if (_setjmp(scheduler) == 0) setcontext(&context);
}

void advance(unsigned thread, bool is_new) {
  Fiber& fiber = fibers[thread];
  position.thread.x = thread;
  // A fiber that a faulty block left behind is started afresh.
  if (is_new && !fiber.is_idle) return start(fiber);
  fiber.is_idle = false;
  switch_fiber(scheduler, fiber.resume);
}

/// Nothing if all have stopped in the same way at the same place.
std::string find_divergence(std::span<const Fiber> group) {
  const auto describe = [](const Fiber& fiber) {
    const std::string name = "thread " + std::to_string(&fiber - fibers.data());
    if (fiber.stop == Stop::kReturned) return name + " has returned";
    return name + " waits at " + fiber.place.file + ":" + std::to_string(fiber.place.line);
  };
  const Fiber& first = group.front();
  for (const Fiber& fiber : group) {
    const bool is_same_place =
        fiber.place.line == first.place.line && fiber.place.file == first.place.file;
    if (fiber.stop != first.stop || (fiber.stop != Stop::kReturned && !is_same_place))
      return "threads diverge: " + describe(first) + ", but " + describe(fiber);
  }
  return "";
}

/// Runs a warp as far as it can go alone.
std::string run_warp(unsigned first, unsigned lanes, bool is_new, bool is_reversed) {
  const std::span<const Fiber> warp(&fibers[first], lanes);
  for (;; is_new = false) {
    for (unsigned lane = 0; lane < lanes; ++lane)
      advance(first + (is_reversed ? lanes - 1 - lane : lane), is_new);
    if (std::string fault = find_divergence(warp); !fault.empty()) return fault;
    if (warp.front().stop != Stop::kInWarpOperation) return "";
    if (lanes < kWarpThreads) return "a warp operation lacks some of its lanes";
    std::array<void*, kWarpThreads> operands = {};
    std::transform(warp.begin(), warp.end(), operands.begin(),
                   [](const Fiber& fiber) { return fiber.operands; });
    warp.front().operation(operands);
  }
}

std::string run_block(unsigned threads, bool is_reversed) {
  std::fill(+shared_begin, +shared_end, static_cast<char>(kPoison));
  const unsigned warps = (threads + kWarpThreads - 1) / kWarpThreads;
  for (bool is_new = true;; is_new = false) {
    for (unsigned warp = 0; warp < warps; ++warp) {
      const unsigned first = (is_reversed ? warps - 1 - warp : warp) * kWarpThreads;
      std::string fault =
          run_warp(first, std::min(kWarpThreads, threads - first), is_new, is_reversed);
      if (!fault.empty()) return fault;
    }
    std::string fault = find_divergence({fibers.data(), threads});
    if (!fault.empty() || fibers[0].stop == Stop::kReturned) return fault;
  }
}

}  // namespace

std::string run_grid(unsigned blocks, unsigned threads, const std::function<void()>& thread) {
  // The order of blocks and threads alternates, so that a kernel that relies on one goes wrong.
  static bool is_reversed = false;
  is_reversed = !is_reversed;
  // A GPU does not share the rounding and flushing modes of the thread that waits for it.
  std::fenv_t environment;
  std::fegetenv(&environment);
  std::fesetenv(FE_DFL_ENV);
  thread_body = &thread;
  position = {{}, {}, threads, blocks};
  std::string fault;
  for (unsigned block = 0; block < blocks && fault.empty(); ++block) {
    position.block.x = is_reversed ? blocks - 1 - block : block;
    fault = run_block(threads, is_reversed == (block % 2 == 0));
  }
  thread_body = nullptr;
  std::fesetenv(&environment);
  return fault;
}

void meet_block(Place place) {
  fibers[position.thread.x].place = place;
  stop_at(Stop::kAtBarrier);
}

void meet_warp(Place place, WarpOperation operation, void* operands) {
  Fiber& fiber = fibers[position.thread.x];
  fiber.place = place;
  fiber.operation = operation;
  fiber.operands = operands;
  stop_at(Stop::kInWarpOperation);
}

}  // namespace cuda_stand_in
