#include "matcheck/backend/opencl.h"

#include <CL/cl.h>

#include <array>
#include <cstdlib>
#include <string>
#include <vector>

#include "device/kernel_runtime.h"

namespace matcheck {
namespace detail {
namespace {

constexpr const char* kSource =
#include "opencl_source.inc"
    ;

#define MATCHECK_KERNEL_NAME(name) "matcheck_" #name,
constexpr std::array kKernelNames = {MATCHECK_FOR_EACH_KERNEL(MATCHECK_KERNEL_NAME)};

/// OpenCL has no function for this.
std::string_view error_name(cl_int code) {
#define MATCHECK_CL_ERROR(name) \
  case name:                    \
    return #name;
  switch (code) {
    MATCHECK_CL_ERROR(CL_DEVICE_NOT_AVAILABLE)
    MATCHECK_CL_ERROR(CL_COMPILER_NOT_AVAILABLE)
    MATCHECK_CL_ERROR(CL_MEM_OBJECT_ALLOCATION_FAILURE)
    MATCHECK_CL_ERROR(CL_OUT_OF_RESOURCES)
    MATCHECK_CL_ERROR(CL_OUT_OF_HOST_MEMORY)
    MATCHECK_CL_ERROR(CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST)
    MATCHECK_CL_ERROR(CL_INVALID_VALUE)
    MATCHECK_CL_ERROR(CL_INVALID_CONTEXT)
    MATCHECK_CL_ERROR(CL_INVALID_COMMAND_QUEUE)
    MATCHECK_CL_ERROR(CL_INVALID_MEM_OBJECT)
    MATCHECK_CL_ERROR(CL_INVALID_WORK_GROUP_SIZE)
    MATCHECK_CL_ERROR(CL_INVALID_OPERATION)
    MATCHECK_CL_ERROR(CL_INVALID_BUFFER_SIZE)
    default:
      return "see CL/cl.h";
  }
}

Status checked(std::string_view function, cl_int code) {
  if (code == CL_SUCCESS) return {};
  return vendor_failure(function, code, error_name(code),
                        code == CL_MEM_OBJECT_ALLOCATION_FAILURE || code == CL_OUT_OF_HOST_MEMORY);
}
#define MATCHECK_CL(function, ...) checked(#function, function(__VA_ARGS__))

template <class Object>
Handle owned(Object object, cl_int (*release)(Object)) {
  return {object, release};
}

cl_mem buffer_of(const void* base) { return static_cast<cl_mem>(const_cast<void*>(base)); }

class OpenClRuntime final : public KernelRuntime {
 public:
  Status start(const OpenClOptions& options) {
    if (options.queue == nullptr) return invalid("queue", "it is null; expected a command queue");
    MATCHECK_TRY(MATCHECK_CL(clRetainCommandQueue, options.queue));
    queue_owner_ = owned(queue_ = options.queue, clReleaseCommandQueue);
    cl_command_queue_properties properties = 0;
    cl_device_fp_config f64_config = 0;
    MATCHECK_TRY(MATCHECK_CL(clGetCommandQueueInfo, queue_, CL_QUEUE_CONTEXT, sizeof(cl_context),
                             &context_, nullptr));
    MATCHECK_TRY(MATCHECK_CL(clGetCommandQueueInfo, queue_, CL_QUEUE_DEVICE, sizeof(cl_device_id),
                             &device_, nullptr));
    MATCHECK_TRY(MATCHECK_CL(clGetCommandQueueInfo, queue_, CL_QUEUE_PROPERTIES, sizeof(properties),
                             &properties, nullptr));
    if ((properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE) != 0) {
      return failure(StatusCode::kUnsupported, "queue",
                     "it runs out of order; expected an in-order one");
    }
    // Some devices without f64 refuse the question.
    has_f64_ = options.use_f64 &&
               clGetDeviceInfo(device_, CL_DEVICE_DOUBLE_FP_CONFIG, sizeof(f64_config), &f64_config,
                               nullptr) == CL_SUCCESS &&
               f64_config != 0;
    MATCHECK_TRY(build(/*is_f64=*/false));
    return has_f64_ ? build(/*is_f64=*/true) : Status();
  }

  /// The size of a buffer that our queue may use.
  Result<std::int64_t> size_of(std::string_view name, cl_mem buffer) const {
    cl_context context = nullptr;
    std::size_t bytes = 0;
    MATCHECK_TRY(MATCHECK_CL(clGetMemObjectInfo, buffer, CL_MEM_CONTEXT, sizeof(cl_context),
                             &context, nullptr));
    MATCHECK_TRY(
        MATCHECK_CL(clGetMemObjectInfo, buffer, CL_MEM_SIZE, sizeof(bytes), &bytes, nullptr));
    if (context != context_)
      return invalid(name, "it is in another cl_context; expected the queue's");
    return static_cast<std::int64_t>(bytes);
  }

  [[nodiscard]] Device device() const noexcept override { return {DeviceKind::kOpenCl}; }
  [[nodiscard]] std::string_view name() const noexcept override {
    return has_f64_ ? "opencl" : "opencl without f64";
  }
  [[nodiscard]] bool has_f64() const noexcept override { return has_f64_; }

  Status check_memory(const Argument& argument, std::int64_t begin_bytes,
                      std::int64_t end_bytes) noexcept override {
    const Result<std::int64_t> bytes = size_of(argument.name, buffer_of(argument.tensor.data));
    if (!bytes || (0 <= begin_bytes && end_bytes <= *bytes)) return bytes.status();
    return invalid("buffer", "{} spans bytes {} to {}; expected it within the buffer's {}",
                   argument, begin_bytes, end_bytes, *bytes);
  }

  Result<Handle> allocate(std::size_t bytes) noexcept override {
    cl_int code = CL_SUCCESS;
    cl_mem buffer = clCreateBuffer(context_, CL_MEM_READ_WRITE, bytes, nullptr, &code);
    MATCHECK_TRY(checked("clCreateBuffer", code));
    return owned(buffer, clReleaseMemObject);
  }

  /// OpenCL's copies need no special memory to run in the background.
  Result<Handle> allocate_pinned(std::size_t bytes) noexcept override {
    void* const memory = std::malloc(bytes);
    if (memory == nullptr) return checked("malloc", CL_OUT_OF_HOST_MEMORY);
    return Handle(memory, std::free);
  }

  Status upload(Address to, const void* from, std::size_t bytes) noexcept override {
    return MATCHECK_CL(clEnqueueWriteBuffer, queue_, buffer_of(to.base), CL_FALSE,
                       static_cast<std::size_t>(to.offset_bytes), bytes, from, 0, nullptr, nullptr);
  }

  Status download(void* to, Address from, std::size_t bytes) noexcept override {
    return MATCHECK_CL(clEnqueueReadBuffer, queue_, buffer_of(from.base), CL_FALSE,
                       static_cast<std::size_t>(from.offset_bytes), bytes, to, 0, nullptr, nullptr);
  }

  /// By an event, because clFinish does not tell whether a command failed.
  Status synchronize() noexcept override {
    Handle event;
    const Status recorded = record(event);
    if (!recorded.ok()) clFinish(queue_);
    return recorded.ok() ? wait(event) : recorded;
  }

  Status record(Handle& event) noexcept override {
    cl_event marker = nullptr;
    MATCHECK_TRY(MATCHECK_CL(clEnqueueMarkerWithWaitList, queue_, 0, nullptr, &marker));
    event = owned(marker, clReleaseEvent);
    return MATCHECK_CL(clFlush, queue_);
  }

  Status wait(const Handle& event) noexcept override {
    auto* const marker = static_cast<cl_event>(event.get());
    return MATCHECK_CL(clWaitForEvents, 1, &marker);
  }

  Result<bool> has_passed(const Handle& event) noexcept override {
    cl_int state = CL_QUEUED;
    MATCHECK_TRY(MATCHECK_CL(clGetEventInfo, static_cast<cl_event>(event.get()),
                             CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof(state), &state, nullptr));
    if (state < 0) return checked("a queued command", state);
    return state == CL_COMPLETE;
  }

 private:
  Status build(bool is_f64) {
    cl_int code = CL_SUCCESS;
    const char* source = kSource;
    cl_program program = clCreateProgramWithSource(context_, 1, &source, nullptr, &code);
    MATCHECK_TRY(checked("clCreateProgramWithSource", code));
    const Handle owner = owned(program, clReleaseProgram);
    code =
        clBuildProgram(program, 1, &device_, is_f64 ? "-w -DMATCHECK_F64" : "-w", nullptr, nullptr);
    if (code == CL_BUILD_PROGRAM_FAILURE) {
      std::size_t bytes = 0;
      clGetProgramBuildInfo(program, device_, CL_PROGRAM_BUILD_LOG, 0, nullptr, &bytes);
      std::string log(bytes, '\0');
      clGetProgramBuildInfo(program, device_, CL_PROGRAM_BUILD_LOG, bytes, log.data(), nullptr);
      return vendor_failure("clBuildProgram", code, log, /*is_out_of_memory=*/false);
    }
    MATCHECK_TRY(checked("clBuildProgram", code));
    for (const char* const name : kKernelNames) {
      cl_kernel kernel = clCreateKernel(program, name, &code);
      MATCHECK_TRY(checked("clCreateKernel", code));
      kernels_.push_back(owned(kernel, clReleaseKernel));
    }
    return {};
  }

  Status launch(const KernelLaunch& launch) noexcept override {
    const std::size_t index =
        (launch.is_f64 ? kKernelNames.size() : 0) + static_cast<std::size_t>(launch.kernel);
    auto* const kernel = static_cast<cl_kernel>(kernels_[index].get());
    cl_uint position = 0;
    for (const void* const base : {launch.x, launch.y, launch.out}) {
      cl_mem buffer = buffer_of(base);
      MATCHECK_TRY(MATCHECK_CL(clSetKernelArg, kernel, position++, sizeof(cl_mem), &buffer));
    }
    MATCHECK_TRY(MATCHECK_CL(clSetKernelArg, kernel, position++, sizeof(launch.arguments),
                             &launch.arguments));
    for (std::size_t slot = 0; !launch.buffers.empty() && slot < kernels::kBuffers; ++slot) {
      cl_mem buffer = slot < launch.buffers.size() ? buffer_of(launch.buffers[slot]) : nullptr;
      MATCHECK_TRY(MATCHECK_CL(clSetKernelArg, kernel, position++, sizeof(cl_mem), &buffer));
    }
    const std::size_t threads = kernels::kThreads;
    const std::size_t all_threads = static_cast<std::size_t>(launch.work_groups) * threads;
    return MATCHECK_CL(clEnqueueNDRangeKernel, queue_, kernel, 1, nullptr, &all_threads, &threads,
                       0, nullptr, nullptr);
  }

  Handle queue_owner_;
  cl_command_queue queue_ = nullptr;
  cl_context context_ = nullptr;
  cl_device_id device_ = nullptr;
  bool has_f64_ = false;
  /// Those for f32, then those for f64.
  std::vector<Handle> kernels_;
};

Result<Context> make_opencl_context(const OpenClOptions& opencl, const ContextOptions& options) {
  const auto runtime = std::make_shared<OpenClRuntime>();
  MATCHECK_TRY(runtime->start(opencl));
  std::size_t bytes = 0;
  if (opencl.workspace != nullptr) {
    const Result<std::int64_t> size = runtime->size_of("workspace", opencl.workspace);
    if (!size) return size.status();
    bytes = static_cast<std::size_t>(*size);
    if (opencl.workspace_offset_bytes > bytes) {
      return invalid("workspace", "its offset is {}; expected at most its size, {}",
                     opencl.workspace_offset_bytes, bytes);
    }
    bytes -= opencl.workspace_offset_bytes;
  }
  return make_device_context(
      runtime, {opencl.workspace, static_cast<std::int64_t>(opencl.workspace_offset_bytes)}, bytes,
      options);
}

}  // namespace
}  // namespace detail

Result<Context> opencl_context(const OpenClOptions& opencl, const ContextOptions& options) {
  Result<Context> context = detail::make_opencl_context(opencl, options);
  if (context) return context;
  return detail::in_call("opencl_context", context.status());
}

}  // namespace matcheck
