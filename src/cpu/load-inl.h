// Loads elements of any dtype, alignment and stride as a vector of floats or doubles.
// Highway compiles the `-inl.h` files of this folder once per target, hence the toggling guards.

#if defined(MATCHECK_CPU_LOAD_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef MATCHECK_CPU_LOAD_INL_H
#undef MATCHECK_CPU_LOAD_INL_H
#else
#define MATCHECK_CPU_LOAD_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "matcheck/backend/detail/jobs.h"
#include "matcheck/core/detail/float_format.h"
#include "matcheck/core/detail/prefetch.h"

HWY_BEFORE_NAMESPACE();
namespace matcheck::detail::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <class T>
using Tag = hn::CappedTag<T, 64 / sizeof(T)>;
template <class T>
using Vector = hn::Vec<Tag<T>>;
template <class T>
inline constexpr std::int64_t kLanes = static_cast<std::int64_t>(hn::MaxLanes(Tag<T>()));

template <DType kType>
using SumOf = std::conditional_t<narrowest_sum_dtype(kType) == DType::kF64, double, float>;

template <class Stored, class D>
HWY_INLINE auto load_as(D /*lanes*/, const std::byte* address) {
  return hn::LoadU(hn::Rebind<Stored, D>(), reinterpret_cast<const Stored*>(address));
}

/// Decodes with integer operations. Highway 1.0.3 has no fp8, and its portable f16 conversion turns
/// Inf and NaN into finite numbers.
template <DType kType, class D>
HWY_INLINE hn::Vec<D> decode_narrow_floats(D floats, const std::byte* address) {
  constexpr FloatFormat kFormat = format_of(kType);
  constexpr int kMagnitudeBits = kFormat.exponent_bits + kFormat.fraction_bits;
  constexpr int kAllOnes = (1 << kMagnitudeBits) - 1;
  constexpr int kOne = 1 << kFormat.fraction_bits;
  constexpr int kFirstSpecial = kFormat.has_infinity ? kAllOnes + 1 - kOne : kAllOnes;
  using Stored = std::conditional_t<size_bytes(kType) == 2, std::uint16_t, std::uint8_t>;

  const hn::RebindToSigned<D> ints;
  const auto bits = hn::PromoteTo(ints, load_as<Stored>(floats, address));
  const auto magnitude = hn::And(bits, hn::Set(ints, kAllOnes));
  const auto aligned = hn::ShiftLeft<23 - kFormat.fraction_bits>(magnitude);
  const auto normal = hn::Add(aligned, hn::Set(ints, (127 - kFormat.exponent_bias()) << 23));
  const auto special = hn::Or(aligned, hn::Set(ints, 0x7f80'0000));
  const auto subnormal = hn::Mul(hn::ConvertTo(floats, magnitude),
                                 hn::Set(floats, static_cast<float>(kFormat.min_normal() / kOne)));
  auto wide = kFormat.is_fnuz ? normal
                              : hn::IfThenElse(hn::Lt(magnitude, hn::Set(ints, kFirstSpecial)),
                                               normal, special);
  wide = hn::IfThenElse(hn::Lt(magnitude, hn::Set(ints, kOne)), hn::BitCast(ints, subnormal), wide);
  if constexpr (kFormat.is_fnuz)
    wide =
        hn::IfThenElse(hn::Eq(bits, hn::Set(ints, kAllOnes + 1)), hn::Set(ints, 0x7fc0'0000), wide);
  return hn::BitCast(floats,
                     hn::Or(wide, hn::ShiftLeft<31 - kMagnitudeBits>(hn::Xor(bits, magnitude))));
}

/// Loads a whole vector of adjacent elements.
template <DType kType, class D>
HWY_INLINE hn::Vec<D> load_adjacent(D lanes, const std::byte* address) {
  using T = hn::TFromD<D>;
  constexpr bool kHasF16Instruction = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2;
  const hn::Rebind<std::int32_t, D> ints;
  if constexpr (kType == DTypeOf<T>::value) {
    return load_as<T>(lanes, address);
  } else if constexpr (kType == DType::kI32) {
    return hn::PromoteTo(lanes, load_as<std::int32_t>(lanes, address));
  } else if constexpr (is_int8(kType)) {
    using Stored = std::conditional_t<kType == DType::kI8, std::int8_t, std::uint8_t>;
    return hn::PromoteTo(lanes, hn::PromoteTo(ints, load_as<Stored>(lanes, address)));
  } else if constexpr (std::is_same_v<T, double>) {
    return hn::PromoteTo(lanes, load_adjacent<kType>(hn::Rebind<float, D>(), address));
  } else if constexpr (kType == DType::kBF16 && hn::MaxLanes(D()) == 8) {
    // One shuffle, in place of a widening and a shift.
    alignas(32) static constexpr std::uint32_t kPlaces[8] = {0x01008080, 0x03028080, 0x05048080,
                                                             0x07068080, 0x09088080, 0x0b0a8080,
                                                             0x0d0c8080, 0x0f0e8080};
    const hn::RebindToUnsigned<D> words;
    const auto both = hn::LoadDup128(words, reinterpret_cast<const std::uint32_t*>(address));
    return hn::BitCast(lanes, hn::TableLookupBytesOr0(both, hn::Load(words, kPlaces)));
  } else if constexpr (kType == DType::kBF16) {
    const auto bits = hn::PromoteTo(ints, load_as<std::uint16_t>(lanes, address));
    return hn::BitCast(lanes, hn::ShiftLeft<16>(bits));
  } else if constexpr (kType == DType::kF16 && kHasF16Instruction) {
    const hn::Rebind<hwy::float16_t, D> halves;
    return hn::PromoteTo(lanes, hn::BitCast(halves, load_as<std::uint16_t>(lanes, address)));
  } else {
    return decode_narrow_floats<kType>(lanes, address);
  }
}

/// How far ahead to prefetch along a row. On Skylake-SP, 512 bytes beat 1024, 2048 and a row.
inline constexpr std::int64_t kRowPrefetchBytes = 512;

template <DType kType, class T>
struct AdjacentLoader {
  HWY_INLINE Vector<T> operator()(const std::byte* line) const {
    return load_adjacent<kType>(Tag<T>(), line + offset_bytes);
  }
  /// Asks for the memory `steps * step_bytes` past this load.
  HWY_INLINE void prefetch(const std::byte* line, std::int64_t step_bytes,
                           std::int64_t steps = 1) const {
    prefetch_ahead(line + offset_bytes, step_bytes, steps);
  }

  std::int64_t offset_bytes;
};

/// Loads `count` elements of any stride and fills the other lanes with zero.
template <DType kType, class T>
struct GatherLoader {
  HWY_NOINLINE Vector<T> operator()(const std::byte* line) const {
    constexpr int kItemBytes = size_bytes(kType);
    if constexpr (!HWY_MEM_OPS_MIGHT_FAULT && kType == DTypeOf<T>::value) {
      if (stride_bytes == kItemBytes) {
        return hn::MaskedLoad(hn::FirstN(Tag<T>(), static_cast<std::size_t>(count)), Tag<T>(),
                              reinterpret_cast<const T*>(line + first * kItemBytes));
      }
    }
    alignas(64) std::array<std::byte, kLanes<T>* kItemBytes> packed = {};
    for (std::int64_t lane = 0; lane < count; ++lane) {
      std::memcpy(packed.data() + lane * kItemBytes, line + (first + lane) * stride_bytes,
                  kItemBytes);
    }
    return load_adjacent<kType>(Tag<T>(), packed.data());
  }
  void prefetch(const std::byte* /*line*/, std::int64_t /*step_bytes*/,
                std::int64_t /*steps*/ = 1) const {}

  std::int64_t first;
  std::int64_t count;
  std::int64_t stride_bytes;
};

/// Walks along lines that share a stride. For index = first, first + step, ... below `end`, calls
/// `body(index, load)`, where `load(line)` is the vector that starts at that index of a line.
template <DType kType, class T, class Body>
HWY_INLINE void for_each_vector(std::int64_t first, std::int64_t end, std::int64_t step,
                                std::int64_t stride_bytes, const Body& body) {
  std::int64_t index = first;
  if (stride_bytes == size_bytes(kType)) {
    for (; index + kLanes<T> <= end; index += step) {
      body(index, AdjacentLoader<kType, T>{index * size_bytes(kType)});
    }
  }
  for (; index < end; index += step) {
    body(index, GatherLoader<kType, T>{index, std::min(kLanes<T>, end - index), stride_bytes});
  }
}

/// Calls `body(0)` to `body(kCount - 1)` with no loop, so that arrays of vectors stay in registers.
template <int kCount, class Body>
HWY_INLINE void unrolled(const Body& body) {
  if constexpr (kCount > 0) {
    unrolled<kCount - 1>(body);
    body(kCount - 1);
  }
}

/// Marks a lambda in a kernel: it is built for the current target and always inlined.
#undef MATCHECK_SIMD_LAMBDA
#define MATCHECK_SIMD_LAMBDA HWY_ATTR __attribute__((always_inline))

/// On x86, GCC would load the vector again for each use, and loads are what a kernel runs out of.
template <class V>
HWY_INLINE V in_register(V vector) {
#if HWY_ARCH_X86
  asm("" : "+v"(vector.raw));
#endif
  return vector;
}

template <class T>
HWY_INLINE double sum_of_lanes(Vector<T> values) {
  return static_cast<double>(hn::GetLane(hn::SumOfLanes(Tag<T>(), values)));
}

template <class T>
HWY_INLINE double max_of_lanes(Vector<T> values) {
  return static_cast<double>(hn::GetLane(hn::MaxOfLanes(Tag<T>(), values)));
}

/// Whether vectors should run down the columns. Too few rows would leave most lanes empty.
inline bool reads_by_column(const Matrix& x) {
  return x.has_contiguous_columns() && !x.has_contiguous_rows() && x.rows >= 4;
}

/// The start of a row, or of the last row for one past the end. Kernels that take several rows at
/// once repeat the last instead of having a second form for the remainder.
inline const std::byte* row_or_last(const Matrix& x, std::int64_t row) {
  return x.at(std::min(row, x.rows - 1), 0);
}

}  // namespace matcheck::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
