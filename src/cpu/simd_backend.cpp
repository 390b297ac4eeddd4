// Builds the SIMD kernels for every target of this architecture and picks one at run time.

#include <string_view>

#include "cpu/targets.h"
#include "matcheck/backend/detail/select_backend.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd_backend.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#if HWY_TARGET == HWY_EMU128 || HWY_TARGET == HWY_SCALAR

namespace matcheck::detail::HWY_NAMESPACE {
Backend* target_backend() { return &reference_backend; }
Backend* sparing_backend() { return &reference_backend; }
}  // namespace matcheck::detail::HWY_NAMESPACE

#else

#include "cpu/apply-inl.h"
#include "cpu/dequantize-inl.h"
#include "cpu/difference-inl.h"
#include "cpu/magnitudes-inl.h"
#include "cpu/mask-inl.h"
#include "cpu/project-inl.h"
#include "cpu/recompute-inl.h"

namespace matcheck::detail::HWY_NAMESPACE {

#if HWY_TARGET == HWY_AVX3 && (HWY_TARGETS & HWY_AVX2) && HWY_STATIC_TARGET != HWY_AVX2
// 512-bit arithmetic lowers the clock of many Xeons for the next milliseconds, in which the
// caller's own kernel runs. One row gains too little from the width to be worth that.
namespace narrow = N_AVX2;
inline bool lowers_clock() { return __builtin_cpu_is("intel"); }
#else
namespace narrow = HWY_NAMESPACE;
inline bool lowers_clock() { return false; }
#endif

bool is_narrow(const Matrix& x) { return x.rows == 1 && lowers_clock(); }

/// AVX3 is Highway's own word.
std::string_view name() { return HWY_TARGET == HWY_AVX3 ? "AVX-512" : hwy::TargetName(HWY_TARGET); }

constinit HostBackend backend({
    .name = name,
    .sums_in_f64 = false,
    .project = [](const ProjectJob& job,
                  double factor) { (is_narrow(job.x) ? narrow::project : project)(job, factor); },
    .apply = [](const ApplyJob& job,
                double factor) { (is_narrow(job.a) ? narrow::apply : apply)(job, factor); },
    .recompute = recompute,
    .difference = difference,
    .magnitudes = magnitudes,
    .fetch = fetch,
    .unpack = unpack,
    .scale = apply_scales,
    .split_mask = split_mask,
});

Backend* target_backend() { return &backend; }
Backend* sparing_backend() { return lowers_clock() ? &narrow::backend : &backend; }

}  // namespace matcheck::detail::HWY_NAMESPACE

#endif

#if HWY_ONCE
namespace matcheck::detail {
HWY_EXPORT(target_backend);
HWY_EXPORT(sparing_backend);

inline namespace MATCHECK_MODE {
Backend& simd_backend() noexcept { return *HWY_DYNAMIC_DISPATCH(target_backend)(); }
Backend& clock_sparing_backend() noexcept { return *HWY_DYNAMIC_DISPATCH(sparing_backend)(); }
}  // namespace MATCHECK_MODE
}  // namespace matcheck::detail
#endif
