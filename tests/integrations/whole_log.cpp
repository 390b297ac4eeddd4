// Preloaded into llama.cpp's programs. They print through a thread that they do not wait for, so
// on a busy machine the end of their output is lost.

struct common_log;
[[gnu::weak]] common_log* common_log_main();
[[gnu::weak]] void common_log_pause(common_log* log);

namespace {

[[gnu::destructor]] void finish_printing() {
  if (common_log_main != nullptr) common_log_pause(common_log_main());
}

}  // namespace
