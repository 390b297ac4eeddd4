// The kernels for an UnpackJob and a ScaleJob.

#if defined(MATCHECK_CPU_DEQUANTIZE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef MATCHECK_CPU_DEQUANTIZE_INL_H
#undef MATCHECK_CPU_DEQUANTIZE_INL_H
#else
#define MATCHECK_CPU_DEQUANTIZE_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "cpu/load-inl.h"
#include "matcheck/backend/detail/reference_backend.h"

HWY_BEFORE_NAMESPACE();
namespace matcheck::detail::HWY_NAMESPACE {

inline void unpack(const UnpackJob& job) {
  const Tag<std::uint8_t> d;
  const auto table = hn::LoadDup128(d, reinterpret_cast<const std::uint8_t*>(job.table->data()));
  std::int64_t done = 0;
  for (; done + kLanes<std::uint8_t> <= job.count; done += kLanes<std::uint8_t>) {
    const auto both = load_as<std::uint8_t>(d, job.bytes + done);
    const auto low = hn::TableLookupBytes(table, hn::And(both, hn::Set(d, 15)));
    const auto high = hn::TableLookupBytes(table, hn::ShiftRight<4>(both));
    hn::StoreInterleaved2(job.is_low_first ? low : high, job.is_low_first ? high : low, d,
                          reinterpret_cast<std::uint8_t*>(job.codes + 2 * done));
  }
  reference::unpack(
      {job.bytes + done, job.count - done, job.table, job.is_low_first, job.codes + 2 * done});
}

template <class Code>
void scale_codes(const ScaleJob job) {
  const Tag<float> d;
  const auto unit = hn::Set(d, job.code_unit);
  const auto* const codes = reinterpret_cast<const std::byte*>(job.codes);
  for (std::int64_t i = 0, b = 0; i < job.count; ++b) {
    const std::int64_t end = std::min(job.count, (b + 1) * job.block - job.skipped);
    const auto zero_point = hn::Set(d, static_cast<float>(job.zero_points[b]));
    const auto factor = hn::Set(d, static_cast<float>(job.scales[b]));
    const auto offset = hn::Set(d, static_cast<float>(job.offsets[b]));
    // What a vector writes beyond its block, the next block overwrites.
    for (; i < end && i + kLanes<float> <= job.count; i += kLanes<float>) {
      const auto code =
          hn::ConvertTo(d, hn::PromoteTo(Tag<std::int32_t>(), load_as<Code>(d, codes + i)));
      hn::StoreU(hn::MulAdd(hn::MulSub(code, unit, zero_point), factor, offset), d, job.values + i);
    }
    for (; i < end; ++i) {
      const auto code = hn::Set(d, static_cast<float>(static_cast<Code>(job.codes[i])));
      job.values[i] = hn::GetLane(hn::MulAdd(hn::MulSub(code, unit, zero_point), factor, offset));
    }
    i = end;
  }
}

inline void apply_scales(const ScaleJob& job) {
  if (job.codes == nullptr) return reference::scale(job);
  return job.is_unsigned ? scale_codes<std::uint8_t>(job) : scale_codes<std::int8_t>(job);
}

}  // namespace matcheck::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
