#pragma once

// Our own declarations of the CANN functions that we call. tests/ascend/header_check.cpp compares
// them with Huawei's headers. Enumerations are ints, and handles are opaque pointers.

#include <cstddef>
#include <cstdint>

// NOLINTBEGIN(readability-identifier-naming): Huawei chooses these names.
struct aclTensor;
struct aclScalar;
struct aclIntArray;
struct aclOpExecutor;
struct aclrtPtrAttributes;
// NOLINTEND(readability-identifier-naming)

namespace matcheck::detail::cann {

enum DataType : int {
  kFloat = 0,
  kFloat16 = 1,
  kInt8 = 2,
  kInt32 = 3,
  kUint8 = 4,
  kInt16 = 6,
  kInt64 = 9,
  kDouble = 11,
  kBool = 12,
  kComplex64 = 16,
  kComplex128 = 17,
  kBf16 = 27,
  kFloat8E5M2 = 35,
  kFloat8E4M3FN = 36,
};
enum Format : int {
  kNchw = 0,
  kNd = 2,
  kFractalNz = 29,
  kNcdhw = 30,
  kNcl = 47,
  kFirstFixedNz = 50,
  kLastFixedNz = 54,
};
enum MemcpyKind : int { kHostToDevice = 1, kDeviceToHost = 2 };
enum OverflowMode : int { kSaturation = 0, kInfNan = 1, kUndefinedMode = 2 };
enum MemoryPlace : int { kHostMemory = 0, kDeviceMemory = 1, kUnregisteredMemory = 2 };
inline constexpr int kMallocHugeFirst = 0;
inline constexpr std::int8_t kKeepDtype = 0;
inline constexpr int kEventComplete = 1;
inline constexpr int kNotCapturing = 0;
inline constexpr int kGlobalCapture = 0;
inline constexpr int kRelaxedCapture = 2;
inline constexpr int kRepeatInitialize = 100002;
inline constexpr int kNotSupported = 207000;
inline constexpr int kOutOfMemory = 207001;

/// The layout of aclrtPtrAttributes.
struct PointerFacts {
  std::uint32_t device = 0;
  int place = kUnregisteredMemory;
  std::uint32_t unused[5] = {};
};

// Each list calls X(name, result, parameters...).

#define MATCHECK_CANN_RUNTIME(X)                                         \
  X(aclInit, int, const char*)                                           \
  X(aclGetRecentErrMsg, const char*, void)                               \
  X(aclrtGetSocName, const char*, void)                                  \
  X(aclrtGetDevice, int, std::int32_t*)                                  \
  X(aclrtSetDevice, int, std::int32_t)                                   \
  X(aclrtGetCurrentContext, int, void**)                                 \
  X(aclrtSetCurrentContext, int, void*)                                  \
  X(aclrtSynchronizeStream, int, void*)                                  \
  X(aclrtCreateEvent, int, void**)                                       \
  X(aclrtDestroyEvent, int, void*)                                       \
  X(aclrtRecordEvent, int, void*, void*)                                 \
  X(aclrtSynchronizeEvent, int, void*)                                   \
  X(aclrtQueryEventStatus, int, void*, int*)                             \
  X(aclrtMalloc, int, void**, std::size_t, int)                          \
  X(aclrtFree, int, void*)                                               \
  X(aclrtMallocHost, int, void**, std::size_t)                           \
  X(aclrtFreeHost, int, void*)                                           \
  X(aclrtMemcpy, int, void*, std::size_t, const void*, std::size_t, int) \
  X(aclrtMemcpyAsync, int, void*, std::size_t, const void*, std::size_t, int, void*)

#define MATCHECK_CANN_DESCRIPTORS(X)                                                           \
  X(aclCreateTensor, aclTensor*, const std::int64_t*, std::uint64_t, int, const std::int64_t*, \
    std::int64_t, int, const std::int64_t*, std::uint64_t, void*)                              \
  X(aclCreateScalar, aclScalar*, void*, int)                                                   \
  X(aclCreateIntArray, aclIntArray*, const std::int64_t*, std::uint64_t)                       \
  X(aclDestroyTensor, int, const aclTensor*)                                                   \
  X(aclDestroyScalar, int, const aclScalar*)                                                   \
  X(aclDestroyIntArray, int, const aclIntArray*)                                               \
  X(aclDestroyAclOpExecutor, int, aclOpExecutor*)                                              \
  X(aclGetViewShape, int, const aclTensor*, std::int64_t**, std::uint64_t*)                    \
  X(aclGetViewStrides, int, const aclTensor*, std::int64_t**, std::uint64_t*)                  \
  X(aclGetStorageShape, int, const aclTensor*, std::int64_t**, std::uint64_t*)                 \
  X(aclGetViewOffset, int, const aclTensor*, std::int64_t*)                                    \
  X(aclGetFormat, int, const aclTensor*, int*)                                                 \
  X(aclGetDataType, int, const aclTensor*, int*)

/// Older releases lack these.
#define MATCHECK_CANN_OPTIONAL_RUNTIME(X)                             \
  X(aclrtPointerGetAttributes, int, const void*, aclrtPtrAttributes*) \
  X(aclmdlRICaptureGetInfo, int, void*, int*, void**)                 \
  X(aclmdlRICaptureThreadExchangeMode, int, int*)
#define MATCHECK_CANN_OPTIONAL_DESCRIPTORS(X) X(aclGetRawTensorAddr, int, const aclTensor*, void**)
/// So do the headers in the torch-npu wheel.
#define MATCHECK_CANN_NEWEST_RUNTIME(X) X(aclrtGetDeviceSatMode, int, int*)

/// Only the self-test calls these, and does without any that is missing.
#define MATCHECK_CANN_SELFTEST_RUNTIME(X)    \
  X(aclrtCreateStream, int, void**)          \
  X(aclrtDestroyStream, int, void*)          \
  X(aclmdlRICaptureBegin, int, void*, int)   \
  X(aclmdlRICaptureEnd, int, void*, void**)  \
  X(aclmdlRIExecuteAsync, int, void*, void*) \
  X(aclmdlRIDestroy, int, void*)
#define MATCHECK_CANN_SELFTEST_DESCRIPTORS(X) X(aclnnInit, int, const char*)

using In = const aclTensor*;
using Out = aclTensor*;

/// Calls X(name, the parameters of its first phase before the workspace size and the executor).
#define MATCHECK_CANN_OPERATORS(X)                                   \
  X(aclnnCast, In, int, Out)                                         \
  X(aclnnAbs, In, Out)                                               \
  X(aclnnSqrt, In, Out)                                              \
  X(aclnnLogicalNot, In, Out)                                        \
  X(aclnnAdd, In, In, const aclScalar*, Out)                         \
  X(aclnnSub, In, In, const aclScalar*, Out)                         \
  X(aclnnMul, In, In, Out)                                           \
  X(aclnnDiv, In, In, Out)                                           \
  X(aclnnFloorDivide, In, In, Out)                                   \
  X(aclnnMaximum, In, In, Out)                                       \
  X(aclnnMinimum, In, In, Out)                                       \
  X(aclnnBitwiseAndTensor, In, In, Out)                              \
  X(aclnnGtTensor, In, In, Out)                                      \
  X(aclnnGeTensor, In, In, Out)                                      \
  X(aclnnEqTensor, In, In, Out)                                      \
  X(aclnnLogicalAnd, In, In, Out)                                    \
  X(aclnnLogicalOr, In, In, Out)                                     \
  X(aclnnSWhere, In, In, In, Out)                                    \
  X(aclnnReduceSum, In, const aclIntArray*, bool, int, Out)          \
  X(aclnnAmax, In, const aclIntArray*, bool, Out)                    \
  X(aclnnTopk, In, std::int64_t, std::int64_t, bool, bool, Out, Out) \
  X(aclnnIndexSelect, In, std::int64_t, In, Out)                     \
  X(aclnnArange, const aclScalar*, const aclScalar*, const aclScalar*, Out)
/// The matrix recipe needs these too.
#define MATCHECK_CANN_MATRIX_OPERATORS(X) \
  X(aclnnMm, In, In, Out, std::int8_t)    \
  X(aclnnLinalgVectorNorm, In, const aclScalar*, const aclIntArray*, bool, int, Out)

using SecondPhase = int (*)(void* workspace, std::uint64_t workspace_bytes, aclOpExecutor* executor,
                            void* stream);

template <class... Parameters>
struct Operator {
  const char* name;
  int (*plan)(Parameters..., std::uint64_t* workspace_bytes, aclOpExecutor** executor) = nullptr;
  SecondPhase run = nullptr;
};

struct Api {
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define MATCHECK_CANN_FUNCTION(name, result, ...) result (*name)(__VA_ARGS__) = nullptr;
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define MATCHECK_CANN_OPERATOR(name, ...) Operator<__VA_ARGS__> name = {#name};
  MATCHECK_CANN_RUNTIME(MATCHECK_CANN_FUNCTION)
  MATCHECK_CANN_OPTIONAL_RUNTIME(MATCHECK_CANN_FUNCTION)
  MATCHECK_CANN_NEWEST_RUNTIME(MATCHECK_CANN_FUNCTION)
  MATCHECK_CANN_SELFTEST_RUNTIME(MATCHECK_CANN_FUNCTION)
  MATCHECK_CANN_SELFTEST_DESCRIPTORS(MATCHECK_CANN_FUNCTION)
  MATCHECK_CANN_DESCRIPTORS(MATCHECK_CANN_FUNCTION)
  MATCHECK_CANN_OPTIONAL_DESCRIPTORS(MATCHECK_CANN_FUNCTION)
  MATCHECK_CANN_OPERATORS(MATCHECK_CANN_OPERATOR)
  MATCHECK_CANN_MATRIX_OPERATORS(MATCHECK_CANN_OPERATOR)
#undef MATCHECK_CANN_FUNCTION
#undef MATCHECK_CANN_OPERATOR

  bool has_operators = false;
  bool has_matrix_operators = false;
};

}  // namespace matcheck::detail::cann
