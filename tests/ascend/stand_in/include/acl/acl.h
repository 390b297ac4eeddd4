#pragma once

// Our own declarations of what the stand-in exports, under the names of CANN's headers, so that a
// program for a card compiles unchanged. They hold only what the tests and the example use.

#include <cstddef>
#include <cstdint>

using aclError = int;
using aclFloat16 = std::uint16_t;
using aclrtStream = void*;
using aclmdlRI = void*;

inline constexpr aclError ACL_SUCCESS = 0;

enum aclDataType : int { ACL_FLOAT = 0, ACL_FLOAT16 = 1 };
enum aclFormat : int { ACL_FORMAT_ND = 2 };
enum aclrtMemMallocPolicy : int { ACL_MEM_MALLOC_HUGE_FIRST = 0 };
enum aclrtMemcpyKind : int {
  ACL_MEMCPY_HOST_TO_DEVICE = 1,
  ACL_MEMCPY_DEVICE_TO_HOST = 2,
  ACL_MEMCPY_DEVICE_TO_DEVICE = 3
};
enum aclmdlRICaptureMode : int { ACL_MODEL_RI_CAPTURE_MODE_GLOBAL = 0 };

extern "C" {

aclError aclInit(const char* config_path);
aclError aclFinalize();
const char* aclGetRecentErrMsg();
aclFloat16 aclFloatToFloat16(float value);

aclError aclrtSetDevice(std::int32_t id);
aclError aclrtGetDevice(std::int32_t* id);
aclError aclrtResetDevice(std::int32_t id);

aclError aclrtCreateStream(aclrtStream* stream);
aclError aclrtDestroyStream(aclrtStream stream);
aclError aclrtSynchronizeStream(aclrtStream stream);

aclError aclrtMalloc(void** memory, std::size_t bytes, aclrtMemMallocPolicy policy);
aclError aclrtFree(void* memory);
aclError aclrtMallocHost(void** memory, std::size_t bytes);
aclError aclrtFreeHost(void* memory);
aclError aclrtMemcpy(void* to, std::size_t most_bytes, const void* from, std::size_t bytes,
                     aclrtMemcpyKind kind);
aclError aclrtMemcpyAsync(void* to, std::size_t most_bytes, const void* from, std::size_t bytes,
                          aclrtMemcpyKind kind, aclrtStream stream);

aclError aclmdlRICaptureBegin(aclrtStream stream, aclmdlRICaptureMode mode);
aclError aclmdlRICaptureEnd(aclrtStream stream, aclmdlRI* graph);
aclError aclmdlRICaptureThreadExchangeMode(aclmdlRICaptureMode* mode);
aclError aclmdlRIExecuteAsync(aclmdlRI graph, aclrtStream stream);
aclError aclmdlRIDestroy(aclmdlRI graph);

}  // extern "C"
