// Builds attention's kernels for every SIMD target and picks them at run time.

#include "cpu/targets.h"
#include "matcheck/verify/detail/attention/attention_kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/attention.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#if HWY_TARGET == HWY_EMU128 || HWY_TARGET == HWY_SCALAR

namespace matcheck::detail::HWY_NAMESPACE {
AttentionKernels target_attention_kernels() { return kReferenceAttention; }
}  // namespace matcheck::detail::HWY_NAMESPACE

#else

#include "cpu/attention_row-inl.h"
#include "cpu/attention_tile-inl.h"

namespace matcheck::detail::HWY_NAMESPACE {
AttentionKernels target_attention_kernels() {
  return {attention::multiply_key, attention::sum_values, attention::add_tile};
}
}  // namespace matcheck::detail::HWY_NAMESPACE

#endif

#if HWY_ONCE
namespace matcheck::detail {
HWY_EXPORT(target_attention_kernels);

inline namespace MATCHECK_MODE {
AttentionKernels simd_attention_kernels() noexcept {
  return HWY_DYNAMIC_DISPATCH(target_attention_kernels)();
}
}  // namespace MATCHECK_MODE
}  // namespace matcheck::detail
#endif
