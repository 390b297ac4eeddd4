#include "cuda/stand_in/calls.h"

#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <utility>

namespace cuda_stand_in {
namespace {

std::mutex call_mutex;
std::string_view current_function;
thread_local cudaError_t last_error = cudaSuccess;

void audit() {
  for (const std::string& text : panel().violations)
    std::fprintf(stderr, "CUDA stand-in: %s\n", text.c_str());
  if (panel().live_objects != 0) std::fputs("CUDA stand-in: objects were leaked\n", stderr);
  if (panel().violations.empty() && panel().live_objects == 0) return;
  std::fflush(nullptr);
  std::_Exit(3);
}

cudaError_t remembered(cudaError_t code) {
  if (code != cudaSuccess) last_error = code;
  return code;
}

}  // namespace

Panel& panel() {
  static Panel instance = {.has_wrong_mma = std::getenv("MATCHECK_STAND_IN_WRONG_MMA") != nullptr};
  [[maybe_unused]] static const int registered = std::atexit(audit);
  return instance;
}

void locked(const std::function<void()>& body) {
  const std::lock_guard lock(call_mutex);
  body();
}

cudaError_t driver_call(std::string_view function, bool is_undoing, const Body& body) {
  const std::lock_guard lock(call_mutex);
  current_function = function;
  if (panel().calls++ != panel().failing_call) return body();
  panel().failed_function = function;
  if (is_undoing) body();
  return panel().failure;
}

cudaError_t call(std::string_view function, const Body& body) {
  return remembered(driver_call(function, false, body));
}

cudaError_t undoing_call(std::string_view function, const Body& body) {
  return remembered(driver_call(function, true, body));
}

cudaError_t violation(cudaError_t code, std::string_view rule) {
  panel().violations.push_back(std::string(current_function) + ": " + std::string(rule));
  return code;
}

extern "C" {

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }
cudaError_t cudaPeekAtLastError() { return last_error; }

const char* cudaGetErrorString(cudaError_t error) {
  switch (error) {
    case cudaErrorUnknown:
      return "injected failure";
    case cudaErrorMemoryAllocation:
      return "out of memory";
    case cudaErrorInvalidDevice:
      return "invalid device ordinal";
    case cudaErrorStreamCaptureImplicit:
      return "the legacy stream would depend on a capturing stream";
    default:
      return "the stand-in refused the call";
  }
}

}  // extern "C"

}  // namespace cuda_stand_in
