// Compiles only if our declarations of CANN agree with Huawei's headers. The torch-npu wheel has
// those of the runtime; a CANN installation also has those of descriptors and operators.

#include <acl/acl.h>
#if __has_include(<aclnn/acl_meta.h>)
#include <aclnn/acl_meta.h>
#include <aclnn/aclnn_base.h>
#include <aclnnop/aclnn_abs.h>
#include <aclnnop/aclnn_add.h>
#include <aclnnop/aclnn_amax.h>
#include <aclnnop/aclnn_arange.h>
#include <aclnnop/aclnn_bitwise_and_tensor.h>
#include <aclnnop/aclnn_cast.h>
#include <aclnnop/aclnn_div.h>
#include <aclnnop/aclnn_eq_tensor.h>
#include <aclnnop/aclnn_floor_divide.h>
#include <aclnnop/aclnn_ge_tensor.h>
#include <aclnnop/aclnn_gt_tensor.h>
#include <aclnnop/aclnn_index_select.h>
#include <aclnnop/aclnn_linalg_vector_norm.h>
#include <aclnnop/aclnn_logical_and.h>
#include <aclnnop/aclnn_logical_not.h>
#include <aclnnop/aclnn_logical_or.h>
#include <aclnnop/aclnn_maximum.h>
#include <aclnnop/aclnn_minimum.h>
#include <aclnnop/aclnn_mm.h>
#include <aclnnop/aclnn_mul.h>
#include <aclnnop/aclnn_reduce_sum.h>
#include <aclnnop/aclnn_s_where.h>
#include <aclnnop/aclnn_sqrt.h>
#include <aclnnop/aclnn_sub.h>
#include <aclnnop/aclnn_topk.h>
#define MATCHECK_HAS_ACLNN
#endif

#include <cstddef>
#include <type_traits>

#include "ascend/cann_api.h"

namespace matcheck::detail::cann {

/// A type as we declare it: enumerations are ints.
template <class T>
struct Ours {
  using Type = std::conditional_t<std::is_enum_v<T> && sizeof(T) == sizeof(int), int, T>;
};
template <class T>
requires std::is_enum_v<T>
struct Ours<T*> {
  using Type = typename Ours<T>::Type*;
};
template <class Returned, class... Parameters>
struct Ours<Returned(Parameters...)> {
  using Type = Returned (*)(typename Ours<Parameters>::Type...);
};

template <class Theirs, class Declared>
inline constexpr bool kAgrees = std::is_same_v<typename Ours<Theirs>::Type, Declared>;
static_assert(!kAgrees<decltype(::aclrtMalloc), decltype(Api::aclrtMallocHost)>);

#define MATCHECK_SAME_FUNCTION(name, ...) \
  static_assert(kAgrees<decltype(::name), decltype(Api::name)>);
#define MATCHECK_SAME_OPERATOR(name, ...)                                                \
  static_assert(kAgrees<decltype(::name##GetWorkspaceSize), decltype(Api::name.plan)> && \
                kAgrees<decltype(::name), decltype(Api::name.run)>);
MATCHECK_CANN_RUNTIME(MATCHECK_SAME_FUNCTION)
MATCHECK_CANN_OPTIONAL_RUNTIME(MATCHECK_SAME_FUNCTION)
MATCHECK_CANN_SELFTEST_RUNTIME(MATCHECK_SAME_FUNCTION)
#ifdef MATCHECK_HAS_ACLNN
MATCHECK_CANN_SELFTEST_DESCRIPTORS(MATCHECK_SAME_FUNCTION)
MATCHECK_CANN_DESCRIPTORS(MATCHECK_SAME_FUNCTION)
MATCHECK_CANN_OPERATORS(MATCHECK_SAME_OPERATOR)
MATCHECK_CANN_MATRIX_OPERATORS(MATCHECK_SAME_OPERATOR)
#endif

constexpr bool same(int ours, int theirs) { return ours == theirs; }
static_assert(same(kFloat, ACL_FLOAT) && same(kFloat16, ACL_FLOAT16) && same(kInt8, ACL_INT8) &&
              same(kInt32, ACL_INT32) && same(kUint8, ACL_UINT8) && same(kInt16, ACL_INT16) &&
              same(kInt64, ACL_INT64) && same(kDouble, ACL_DOUBLE) && same(kBool, ACL_BOOL) &&
              same(kComplex64, ACL_COMPLEX64) && same(kComplex128, ACL_COMPLEX128) &&
              same(kBf16, ACL_BF16) && same(kFloat8E5M2, ACL_FLOAT8_E5M2) &&
              same(kFloat8E4M3FN, ACL_FLOAT8_E4M3FN));
static_assert(same(kNchw, ACL_FORMAT_NCHW) && same(kNd, ACL_FORMAT_ND) &&
              same(kFractalNz, ACL_FORMAT_FRACTAL_NZ) && same(kNcdhw, ACL_FORMAT_NCDHW) &&
              same(kNcl, ACL_FORMAT_NCL) && same(kFirstFixedNz, ACL_FORMAT_FRACTAL_NZ_C0_16) &&
              same(kLastFixedNz, ACL_FORMAT_FRACTAL_NZ_C0_8));
static_assert(same(kHostToDevice, ACL_MEMCPY_HOST_TO_DEVICE) &&
              same(kDeviceToHost, ACL_MEMCPY_DEVICE_TO_HOST));
static_assert(same(kHostMemory, ACL_MEM_LOCATION_TYPE_HOST) &&
              same(kDeviceMemory, ACL_MEM_LOCATION_TYPE_DEVICE) &&
              same(kUnregisteredMemory, ACL_MEM_LOCATION_TYPE_UNREGISTERED));
static_assert(sizeof(PointerFacts) == sizeof(aclrtPtrAttributes) &&
              offsetof(PointerFacts, device) == offsetof(aclrtPtrAttributes, location.id) &&
              offsetof(PointerFacts, place) == offsetof(aclrtPtrAttributes, location.type));
static_assert(same(kEventComplete, ACL_EVENT_RECORDED_STATUS_COMPLETE) &&
              same(kNotCapturing, ACL_MODEL_RI_CAPTURE_STATUS_NONE) &&
              same(kGlobalCapture, ACL_MODEL_RI_CAPTURE_MODE_GLOBAL) &&
              same(kRelaxedCapture, ACL_MODEL_RI_CAPTURE_MODE_RELAXED));
static_assert(same(kSaturation, ACL_RT_OVERFLOW_MODE_SATURATION) &&
              same(kInfNan, ACL_RT_OVERFLOW_MODE_INFNAN) &&
              same(kUndefinedMode, ACL_RT_OVERFLOW_MODE_UNDEF));
static_assert(same(kMallocHugeFirst, ACL_MEM_MALLOC_HUGE_FIRST) &&
              same(kRepeatInitialize, ACL_ERROR_REPEAT_INITIALIZE) &&
              same(kNotSupported, ACL_ERROR_RT_FEATURE_NOT_SUPPORT) &&
              same(kOutOfMemory, ACL_ERROR_RT_MEMORY_ALLOCATION));

}  // namespace matcheck::detail::cann
