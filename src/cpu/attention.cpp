// Builds attention's kernel for every SIMD target and picks one at run time.

#include "cpu/targets.h"
#include "matcheck/verify/detail/attention/tile_job.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/attention.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#if HWY_TARGET == HWY_EMU128 || HWY_TARGET == HWY_SCALAR

namespace matcheck::detail::HWY_NAMESPACE {
AttentionKernel target_attention_kernel() { return nullptr; }
}  // namespace matcheck::detail::HWY_NAMESPACE

#else

#include "cpu/attention-inl.h"

namespace matcheck::detail::HWY_NAMESPACE {
AttentionKernel target_attention_kernel() { return attention::add_tile; }
}  // namespace matcheck::detail::HWY_NAMESPACE

#endif

#if HWY_ONCE
namespace matcheck::detail {
HWY_EXPORT(target_attention_kernel);

inline namespace MATCHECK_MODE {
AttentionKernel simd_attention_kernel() noexcept {
  return HWY_DYNAMIC_DISPATCH(target_attention_kernel)();
}
}  // namespace MATCHECK_MODE
}  // namespace matcheck::detail
#endif
