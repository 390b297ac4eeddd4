// The devices, their primary contexts, and each thread's stack of contexts.

#include <cuda.h>

#include <cstdio>
#include <map>

#include "cuda/stand_in/calls.h"

struct CUctx_st {  // NOLINT(readability-identifier-naming)
  int device;
  int references = 0;
};

namespace cuda_stand_in {
namespace {

std::array<CUctx_st, kDevices> primary_contexts = {{{0}, {1}}};
thread_local std::vector<CUcontext> context_stack;
/// The manual does not say that unbinding a context undoes cudaSetDevice, so here it does not.
thread_local int chosen_device = 0;

bool is_device(int device) { return 0 <= device && device < kDevices; }

CUcontext primary_context(int device) {
  panel().has_context.at(static_cast<std::size_t>(device)) = true;
  return &primary_contexts.at(static_cast<std::size_t>(device));
}

/// The codes that are used here have the same values in both interfaces.
CUresult driver(std::string_view function, bool is_undoing, const Body& body) {
  return static_cast<CUresult>(driver_call(function, is_undoing, body));
}

CUresult get_device_handle(CUdevice* device, int ordinal) {
  return driver("cuDeviceGet", false, [&] {
    *device = ordinal;
    return is_device(ordinal) ? cudaSuccess : cudaErrorInvalidDevice;
  });
}

CUresult retain_context(CUcontext* context, CUdevice device) {
  return driver("cuDevicePrimaryCtxRetain", false, [&] {
    if (!is_device(device)) return cudaErrorInvalidDevice;
    *context = primary_context(device);
    ++(*context)->references;
    ++panel().live_objects;
    return cudaSuccess;
  });
}

CUresult release_context(CUdevice device) {
  return driver("cuDevicePrimaryCtxRelease", true, [&] {
    int& references = primary_contexts.at(static_cast<std::size_t>(device)).references;
    if (references == 0) return violation(cudaErrorDeviceUninitialized, "it was not retained");
    --references;
    --panel().live_objects;
    return cudaSuccess;
  });
}

CUresult push_context(CUcontext context) {
  return driver("cuCtxPushCurrent", false, [&] {
    if (context == nullptr || context->references == 0)
      return violation(cudaErrorDeviceUninitialized, "the context is not retained");
    context_stack.push_back(context);
    return cudaSuccess;
  });
}

CUresult pop_context(CUcontext* context) {
  return driver("cuCtxPopCurrent", true, [&] {
    if (context_stack.empty()) return violation(cudaErrorDeviceUninitialized, "none is current");
    *context = context_stack.back();
    context_stack.pop_back();
    return cudaSuccess;
  });
}

cudaError_t find_entry_point(const char* symbol, void** function) {
  return call("cudaGetDriverEntryPoint", [&] {
    const std::map<std::string_view, void*> functions = {
        {"cuDeviceGet", reinterpret_cast<void*>(get_device_handle)},
        {"cuDevicePrimaryCtxRetain", reinterpret_cast<void*>(retain_context)},
        {"cuDevicePrimaryCtxRelease", reinterpret_cast<void*>(release_context)},
        {"cuCtxPushCurrent", reinterpret_cast<void*>(push_context)},
        {"cuCtxPopCurrent", reinterpret_cast<void*>(pop_context)}};
    *function = functions.contains(symbol) ? functions.at(symbol) : nullptr;
    return cudaSuccess;
  });
}

}  // namespace

int bind_device() {
  if (context_stack.empty()) context_stack.push_back(primary_context(chosen_device));
  return context_stack.back()->device;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): NVIDIA's are in camel case.
extern "C" {

cudaError_t cudaGetDevice(int* device) {
  return call(__func__, [&] {
    *device = context_stack.empty() ? chosen_device : context_stack.back()->device;
    return cudaSuccess;
  });
}

cudaError_t cudaSetDevice(int device) {
  return call(__func__, [&] {
    if (!is_device(device)) return cudaErrorInvalidDevice;
    chosen_device = device;
    if (!context_stack.empty()) context_stack.pop_back();
    context_stack.push_back(primary_context(device));
    return cudaSuccess;
  });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  return call(__func__, [&] {
    *properties = {};
    std::snprintf(properties->name, sizeof(properties->name), "an emulation on the host, no GPU");
    properties->major = panel().generation;
    return is_device(device) ? cudaSuccess : cudaErrorInvalidDevice;
  });
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  return call(__func__, [&] {
    const std::map<cudaDeviceAttr, int> values = {
        {cudaDevAttrComputeCapabilityMajor, panel().generation},
        {cudaDevAttrComputeCapabilityMinor, 0},
        {cudaDevAttrMultiProcessorCount, 132}};
    if (!is_device(device)) return cudaErrorInvalidDevice;
    if (!values.contains(attribute)) return violation(cudaErrorInvalidValue, "it is not modelled");
    *value = values.at(attribute);
    return cudaSuccess;
  });
}

cudaError_t cudaDriverGetVersion(int* version) {
  return call(__func__, [&] {
    *version = CUDART_VERSION;
    return cudaSuccess;
  });
}

#if CUDART_VERSION >= 13000
cudaError_t cudaGetDriverEntryPointByVersion(const char* symbol, void** function, unsigned,
                                             unsigned long long, cudaDriverEntryPointQueryResult*) {
  return find_entry_point(symbol, function);
}
#elif CUDART_VERSION >= 12000
cudaError_t cudaGetDriverEntryPoint(const char* symbol, void** function, unsigned long long,
                                    cudaDriverEntryPointQueryResult*) {
  return find_entry_point(symbol, function);
}
#else
cudaError_t cudaGetDriverEntryPoint(const char* symbol, void** function, unsigned long long) {
  return find_entry_point(symbol, function);
}
#endif

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

}  // namespace cuda_stand_in
