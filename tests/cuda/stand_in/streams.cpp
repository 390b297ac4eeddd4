// Streams, events, and the capture of graphs.

#include "cuda/stand_in/streams.h"

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <thread>
#include <utility>

#include "cuda/stand_in/memory.h"

namespace cuda_stand_in {
namespace {

struct Stream;

/// The point after a stream's first `count` pieces of work.
struct Mark {
  std::shared_ptr<Stream> stream;
  std::size_t count = 0;
};

struct Graph {
  int device = 0;
  std::vector<Body> nodes = {};
};

struct Capture {
  cudaStreamCaptureMode mode;
  std::thread::id thread;
  Graph graph;
  bool is_invalidated = false;
};

struct Stream {
  struct Work {
    Body run;
    std::vector<Mark> after;
  };

  int device = 0;
  /// Whether it is ordered with its device's legacy stream.
  bool is_blocking = true;
  bool is_legacy = false;
  std::deque<Work> queue = {};
  std::size_t finished = 0;
  cudaError_t error = cudaSuccess;
  std::optional<Capture> capture = std::nullopt;
};

struct Event {
  int device = 0;
  Mark mark = {};
  bool is_captured = false;
};

/// Objects by their handles, which are never reused, so that a stale one is always noticed.
template <class Handle, class Object>
struct Table {
  Handle add(Object object) {
    auto* const handle = reinterpret_cast<Handle>(&names.emplace_back());
    live[handle] = std::make_shared<Object>(std::move(object));
    ++panel().live_objects;
    return handle;
  }
  std::shared_ptr<Object> find(Handle handle) const {
    if (live.contains(handle)) return live.at(handle);
    violation(cudaErrorInvalidResourceHandle, "the handle is not live");
    return nullptr;
  }
  cudaError_t remove(Handle handle) {
    if (!find(handle)) return cudaErrorInvalidResourceHandle;
    live.erase(handle);
    --panel().live_objects;
    return cudaSuccess;
  }

  std::map<Handle, std::shared_ptr<Object>> live;
  std::deque<char> names;
};

Table<cudaStream_t, Stream> streams;
Table<cudaEvent_t, Event> events;
Table<cudaGraph_t, Graph> graphs;
Table<cudaGraphExec_t, Graph> executables;
const std::array<std::shared_ptr<Stream>, kDevices> kLegacyStreams = {
    std::make_shared<Stream>(Stream{.device = 0, .is_legacy = true}),
    std::make_shared<Stream>(Stream{.device = 1, .is_legacy = true})};
thread_local cudaStreamCaptureMode thread_mode = cudaStreamCaptureModeGlobal;

std::shared_ptr<Stream> legacy_stream(int device) {
  return kLegacyStreams.at(static_cast<std::size_t>(device));
}

std::shared_ptr<Stream> find_stream(cudaStream_t handle) {
  return handle == nullptr ? legacy_stream(bind_device()) : streams.find(handle);
}

Mark end_of(const std::shared_ptr<Stream>& stream) {
  return {stream, stream->finished + stream->queue.size()};
}

/// The ends of the other streams that new work on this one comes after.
std::vector<Mark> implicit_marks(const Stream& stream) {
  if (!stream.is_blocking) return {};
  if (!stream.is_legacy) return {end_of(legacy_stream(stream.device))};
  std::vector<Mark> marks;
  for (const auto& [handle, other] : streams.live) {
    if (other->is_blocking && other->device == stream.device) marks.push_back(end_of(other));
  }
  return marks;
}

/// The capture that makes a legacy stream unusable, if any.
Capture* implicit_capture(const Stream& stream) {
  for (const Mark& mark : implicit_marks(stream)) {
    if (std::optional<Capture>& capture = mark.stream->capture) return &*capture;
  }
  return nullptr;
}

cudaError_t invalidate(Capture& capture, cudaError_t code) {
  capture.is_invalidated = true;
  return violation(code, "it invalidates a capture");
}

void run_until(const Mark& mark) {
  while (mark.stream && mark.stream->finished < mark.count) {
    Stream& stream = *mark.stream;
    const Stream::Work work = std::move(stream.queue.front());
    stream.queue.pop_front();
    for (const Mark& earlier : work.after) run_until(earlier);
    if (const cudaError_t error = work.run(); error != cudaSuccess) stream.error = error;
    ++stream.finished;
  }
}

cudaError_t wait_for(const Mark& mark) {
  ++panel().waits;
  run_until(mark);
  hide_device_memory();
  return mark.stream ? std::exchange(mark.stream->error, cudaSuccess) : cudaSuccess;
}

/// Runs `body(mark)` if the host may ask about the event.
template <class Ask>
cudaError_t ask_event(cudaEvent_t handle, const Ask& body) {
  const std::shared_ptr<Event> event = events.find(handle);
  if (!event) return cudaErrorInvalidResourceHandle;
  if (event->is_captured) {
    std::optional<Capture>& capture = event->mark.stream->capture;
    return capture ? invalidate(*capture, cudaErrorCapturedEvent)
                   : violation(cudaErrorCapturedEvent, "the event was recorded in a capture");
  }
  const cudaError_t error = check_unsafe_call();
  return error != cudaSuccess ? error : body(event->mark);
}

}  // namespace

cudaError_t enqueue(cudaStream_t handle, Body work) {
  const std::shared_ptr<Stream> stream = find_stream(handle);
  if (!stream) return cudaErrorInvalidResourceHandle;
  if (stream->device != bind_device())
    return violation(cudaErrorInvalidResourceHandle, "the stream is on another device");
  if (Capture* const other = implicit_capture(*stream))
    return invalidate(*other, cudaErrorStreamCaptureImplicit);
  if (std::optional<Capture>& capture = stream->capture) {
    if (capture->is_invalidated) return cudaErrorStreamCaptureInvalidated;
    capture->graph.nodes.push_back(std::move(work));
  } else {
    stream->queue.push_back({std::move(work), implicit_marks(*stream)});
  }
  return cudaSuccess;
}

bool is_capturing(cudaStream_t handle) {
  const std::shared_ptr<Stream> stream = find_stream(handle);
  return stream && stream->capture;
}

void finish_device(int device) {
  run_until(end_of(legacy_stream(device)));
  for (const auto& [handle, stream] : streams.live) {
    if (stream->device == device) run_until(end_of(stream));
  }
  hide_device_memory();
}

void let_devices_catch_up() {
  locked([] {
    for (int device = 0; device < kDevices; ++device) finish_device(device);
  });
}

cudaError_t check_unsafe_call() {
  if (thread_mode == cudaStreamCaptureModeRelaxed) return cudaSuccess;
  for (const auto& [handle, stream] : streams.live) {
    std::optional<Capture>& capture = stream->capture;
    if (!capture) continue;
    const bool forbids = capture->thread == std::this_thread::get_id()
                             ? capture->mode != cudaStreamCaptureModeRelaxed
                             : capture->mode == cudaStreamCaptureModeGlobal &&
                                   thread_mode == cudaStreamCaptureModeGlobal;
    if (forbids) return invalidate(*capture, cudaErrorStreamCaptureUnsupported);
  }
  return cudaSuccess;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): NVIDIA's are in camel case.
extern "C" {

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* handle, unsigned flags) {
  return call(__func__, [&] {
    *handle = streams.add({.device = bind_device(), .is_blocking = flags != cudaStreamNonBlocking});
    return cudaSuccess;
  });
}

cudaError_t cudaStreamDestroy(cudaStream_t handle) {
  return undoing_call(__func__, [&] {
    const std::shared_ptr<Stream> stream = streams.find(handle);
    if (!stream) return cudaErrorInvalidResourceHandle;
    if (stream->capture) violation(cudaErrorIllegalState, "the stream is being captured");
    run_until(end_of(stream));
    hide_device_memory();
    return streams.remove(handle);
  });
}

cudaError_t cudaStreamSynchronize(cudaStream_t handle) {
  return call(__func__, [&] {
    const std::shared_ptr<Stream> stream = find_stream(handle);
    if (!stream) return cudaErrorInvalidResourceHandle;
    if (std::optional<Capture>& capture = stream->capture)
      return invalidate(*capture, cudaErrorStreamCaptureUnsupported);
    if (Capture* const other = implicit_capture(*stream))
      return invalidate(*other, cudaErrorStreamCaptureImplicit);
    const cudaError_t error = check_unsafe_call();
    return error != cudaSuccess ? error : wait_for(end_of(stream));
  });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* handle, unsigned /*flags*/) {
  return call(__func__, [&] {
    *handle = events.add({.device = bind_device()});
    return cudaSuccess;
  });
}

cudaError_t cudaEventDestroy(cudaEvent_t handle) {
  return undoing_call(__func__, [&] { return events.remove(handle); });
}

cudaError_t cudaEventRecord(cudaEvent_t handle, cudaStream_t stream_handle) {
  return call(__func__, [&] {
    const std::shared_ptr<Event> event = events.find(handle);
    const std::shared_ptr<Stream> stream = find_stream(stream_handle);
    if (!event || !stream) return cudaErrorInvalidResourceHandle;
    if (event->device != stream->device)
      return violation(cudaErrorInvalidResourceHandle, "the event is on another device");
    if (!stream->capture) {
      const cudaError_t error = enqueue(stream_handle, [] { return cudaSuccess; });
      if (error != cudaSuccess) return error;
    }
    event->mark = end_of(stream);
    event->is_captured = stream->capture.has_value();
    return cudaSuccess;
  });
}

cudaError_t cudaEventSynchronize(cudaEvent_t handle) {
  return call(__func__, [&] { return ask_event(handle, wait_for); });
}

cudaError_t cudaEventQuery(cudaEvent_t handle) {
  return call(__func__, [&] {
    return ask_event(handle, [](const Mark& mark) {
      if (!mark.stream) return cudaSuccess;
      return mark.stream->finished < mark.count ? cudaErrorNotReady : mark.stream->error;
    });
  });
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  const bool restores = thread_mode == cudaStreamCaptureModeRelaxed;
  return (restores ? undoing_call : call)(__func__, [&] {
    std::swap(*mode, thread_mode);
    return cudaSuccess;
  });
}

cudaError_t cudaStreamIsCapturing(cudaStream_t handle, cudaStreamCaptureStatus* status) {
  return call(__func__, [&] {
    const std::shared_ptr<Stream> stream = find_stream(handle);
    if (!stream) return cudaErrorInvalidResourceHandle;
    if (implicit_capture(*stream) != nullptr) return cudaErrorStreamCaptureImplicit;
    *status = cudaStreamCaptureStatusNone;
    if (const std::optional<Capture>& capture = stream->capture) {
      *status = capture->is_invalidated ? cudaStreamCaptureStatusInvalidated
                                        : cudaStreamCaptureStatusActive;
    }
    return cudaSuccess;
  });
}

cudaError_t cudaStreamBeginCapture(cudaStream_t handle, cudaStreamCaptureMode mode) {
  return call(__func__, [&] {
    const std::shared_ptr<Stream> stream = find_stream(handle);
    if (!stream) return cudaErrorInvalidResourceHandle;
    if (stream->is_legacy || stream->capture)
      return violation(cudaErrorStreamCaptureUnsupported, "this stream cannot begin a capture");
    stream->capture = {mode, std::this_thread::get_id(), {stream->device}};
    return cudaSuccess;
  });
}

cudaError_t cudaStreamEndCapture(cudaStream_t handle, cudaGraph_t* graph) {
  return call(__func__, [&] {
    *graph = nullptr;
    const std::shared_ptr<Stream> stream = find_stream(handle);
    if (!stream) return cudaErrorInvalidResourceHandle;
    std::optional<Capture> capture = std::exchange(stream->capture, std::nullopt);
    if (!capture) return violation(cudaErrorIllegalState, "the stream is not being captured");
    if (capture->mode != cudaStreamCaptureModeRelaxed &&
        capture->thread != std::this_thread::get_id()) {
      return violation(cudaErrorStreamCaptureWrongThread, "another thread began the capture");
    }
    if (capture->is_invalidated) return cudaErrorStreamCaptureInvalidated;
    *graph = graphs.add(std::move(capture->graph));
    return cudaSuccess;
  });
}

cudaError_t cudaGraphGetNodes(cudaGraph_t handle, cudaGraphNode_t* nodes, std::size_t* count) {
  return call(__func__, [&] {
    const std::shared_ptr<Graph> graph = graphs.find(handle);
    if (!graph) return cudaErrorInvalidValue;
    if (nodes != nullptr) return violation(cudaErrorInvalidValue, "only the count is modelled");
    *count = graph->nodes.size();
    return cudaSuccess;
  });
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t handle,
                                          unsigned long long /*flags*/) {
  return call(__func__, [&] {
    const std::shared_ptr<Graph> graph = graphs.find(handle);
    if (!graph) return cudaErrorInvalidValue;
    *executable = executables.add(*graph);
    return cudaSuccess;
  });
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t handle, cudaStream_t stream) {
  return call(__func__, [&] {
    const std::shared_ptr<Graph> graph = executables.find(handle);
    if (!graph) return cudaErrorInvalidValue;
    if (graph->device != bind_device() || is_capturing(stream))
      return violation(cudaErrorInvalidValue, "the graph cannot run on this stream");
    for (const Body& node : graph->nodes) {
      if (const cudaError_t error = enqueue(stream, node); error != cudaSuccess) return error;
    }
    return cudaSuccess;
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t handle) {
  return undoing_call(__func__, [&] { return graphs.remove(handle); });
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t handle) {
  return undoing_call(__func__, [&] { return executables.remove(handle); });
}

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

}  // namespace cuda_stand_in
