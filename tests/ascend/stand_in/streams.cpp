// Streams, events and graphs.

#include <deque>
#include <utility>
#include <vector>

#include "device.h"

namespace stand_in {
namespace {

using Work = std::function<void()>;

constexpr int kRelaxedMode = 2;
constexpr int kNotSupported = 207000;

struct Graph {
  bool saturates;
  bool is_strict;
  std::vector<Work> work = {};
  int launches_under_way = 0;
};

struct Stream {
  bool saturates;
  std::deque<Work> work = {};
  std::int64_t done = 0;
  /// Set during a capture.
  Graph* graph = nullptr;
};

struct Event {
  Stream* stream = nullptr;
  std::int64_t position = 0;
  bool is_captured = false;
};

struct Queues {
  Stream default_stream = {panel().saturates};
  Registry<Stream> streams;
  Registry<Event> events;
  Registry<Graph> graphs;
  int strict_captures = 0;
  bool runs_saturated = false;
};

Queues& queues() {
  static Queues instance;
  return instance;
}

thread_local int capture_mode = 0;

Stream& stream_of(void* stream) {
  return stream == nullptr ? queues().default_stream
                           : queues().streams.get(static_cast<Stream*>(stream));
}

Stream& capturable(void* stream) {
  demand(stream != nullptr, "the default stream cannot be captured");
  return stream_of(stream);
}

const Event& recorded(void* event) {
  const Event& found = queues().events.get(static_cast<Event*>(event));
  demand(found.stream != nullptr, "an event must be recorded first");
  demand(!found.is_captured, "an event inside a graph cannot be waited for or queried");
  return found;
}

void run_until(Stream& stream, std::int64_t position) {
  ++panel().waits;
  while (stream.done < position) {
    const Work work = std::move(stream.work.front());
    stream.work.pop_front();
    ++stream.done;
    queues().runs_saturated = stream.saturates;
    work();
  }
}

std::int64_t end_of(const Stream& stream) { return stream.done + std::ssize(stream.work); }

int enter_for_graphs(const char* function, const Work& body) {
  return panel().has_graphs ? enter(function, true, body) : kNotSupported;
}

}  // namespace

bool saturates() { return queues().runs_saturated || is_first_generation(); }

void demand_no_strict_capture() {
  demand(queues().strict_captures == 0 || capture_mode == kRelaxedMode,
         "this call needs the relaxed mode while a stream is being captured");
}

void enqueue(void* stream, std::function<void()> work) {
  Stream& queue = stream_of(stream);
  if (queue.graph != nullptr) return queue.graph->work.push_back(std::move(work));
  queue.work.push_back(std::move(work));
}

void synchronize(void* stream) {
  Stream& queue = stream_of(stream);
  demand(queue.graph == nullptr, "a stream that is being captured cannot be waited for");
  run_until(queue, end_of(queue));
}

// NOLINTBEGIN(readability-identifier-naming): Huawei chooses these names.
extern "C" {

int aclrtCreateStream(void** stream) {
  return enter(__func__, true, [&] { *stream = queues().streams.create({panel().saturates}); });
}

int aclrtDestroyStream(void* stream) {
  return enter_to_free(__func__, true, [&] {
    demand(stream_of(stream).work.empty() && stream_of(stream).graph == nullptr,
           "a stream must be idle when it is destroyed");
    queues().streams.destroy(static_cast<Stream*>(stream));
  });
}

int aclrtSynchronizeStream(void* stream) {
  return enter(__func__, true, [&] { synchronize(stream); });
}

int aclrtCreateEvent(void** event) {
  return enter(__func__, true, [&] { *event = queues().events.create({}); });
}

int aclrtDestroyEvent(void* event) {
  return enter_to_free(__func__, true,
                       [&] { queues().events.destroy(static_cast<Event*>(event)); });
}

int aclrtRecordEvent(void* event, void* stream) {
  return enter(__func__, true, [&] {
    Stream& queue = stream_of(stream);
    queues().events.get(static_cast<Event*>(event)) = {&queue, end_of(queue),
                                                       queue.graph != nullptr};
  });
}

int aclrtSynchronizeEvent(void* event) {
  return enter(__func__, true,
               [&] { run_until(*recorded(event).stream, recorded(event).position); });
}

int aclrtQueryEventStatus(void* event, int* status) {
  return enter(__func__, true,
               [&] { *status = recorded(event).stream->done >= recorded(event).position ? 1 : 0; });
}

int aclmdlRICaptureThreadExchangeMode(int* mode) {
  return enter_for_graphs(__func__, [&] { std::swap(*mode, capture_mode); });
}

int aclmdlRICaptureBegin(void* stream, int mode) {
  return enter_for_graphs(__func__, [&] {
    Stream& queue = capturable(stream);
    demand(queue.graph == nullptr, "the stream is being captured already");
    queue.graph = queues().graphs.create({panel().saturates, mode != kRelaxedMode});
    if (queue.graph->is_strict) ++queues().strict_captures;
  });
}

int aclmdlRICaptureGetInfo(void* stream, int* status, void** graph) {
  return enter_for_graphs(__func__, [&] {
    *graph = capturable(stream).graph;
    *status = *graph != nullptr ? 1 : 0;
  });
}

int aclmdlRICaptureEnd(void* stream, void** graph) {
  return enter_for_graphs(__func__, [&] {
    Stream& queue = capturable(stream);
    demand(queue.graph != nullptr, "the stream must be being captured");
    if (queue.graph->is_strict) --queues().strict_captures;
    *graph = std::exchange(queue.graph, nullptr);
  });
}

int aclmdlRIExecuteAsync(void* graph, void* stream) {
  return enter_for_graphs(__func__, [&] {
    Graph& launched = queues().graphs.get(static_cast<Graph*>(graph));
    demand(stream_of(stream).graph == nullptr, "a graph cannot be launched into a capture");
    ++launched.launches_under_way;
    enqueue(stream, [&launched] {
      --launched.launches_under_way;
      queues().runs_saturated = launched.saturates;
      for (const Work& work : launched.work) work();
    });
  });
}

int aclmdlRIDestroy(void* graph) {
  return enter_to_free(__func__, true, [&] {
    demand(queues().graphs.get(static_cast<Graph*>(graph)).launches_under_way == 0,
           "a graph must be idle when it is destroyed");
    queues().graphs.destroy(static_cast<Graph*>(graph));
  });
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)

}  // namespace stand_in
