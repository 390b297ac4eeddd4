// The Bias of a difference, a vector at a time.

#if defined(MATCHECK_CPU_BIAS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef MATCHECK_CPU_BIAS_INL_H
#undef MATCHECK_CPU_BIAS_INL_H
#else
#define MATCHECK_CPU_BIAS_INL_H
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <limits>

#include "cpu/load-inl.h"
#include "matcheck/backend/detail/last_place.h"

HWY_BEFORE_NAMESPACE();
namespace matcheck::detail::HWY_NAMESPACE {

/// It takes as many instructions as all else in a difference, hence the sample.
template <class T>
class BiasSums {
 public:
  HWY_INLINE explicit BiasSums(const RowDifferenceJob& job)
      : places_(hn::Zero(Tag<T>())),
        counts_(places_),
        place_(job.output.dtype),
        step_(job.rules.bias_step) {}

  /// The sample runs diagonally, so that it meets every line and every position along them.
  [[nodiscard]] HWY_INLINE bool samples(std::int64_t line, std::int64_t index) const {
    return ((index + line * kLanes<T>)&((step_ - 1) * kLanes<T>)) == 0;
  }

  /// LastPlace::shrinkage. A masked reference must be zero.
  HWY_INLINE void add(Vector<T> output, Vector<T> reference) {
    const Tag<T> d;
    const hn::RebindToSigned<Tag<T>> bits;
    const auto infinity = hn::Set(d, std::numeric_limits<T>::infinity());
    const auto most = hn::Set(d, static_cast<T>(kMostBiasPlaces));
    const auto lowest = hn::Set(d, place_.lowest);
    output = hn::Abs(output);
    reference = hn::Abs(reference);
    const auto error = hn::Sub(reference, output);
    const auto smaller =
        hn::Min(hn::Max(hn::Min(output, reference), lowest), hn::Set(d, place_.highest));
    // The exponent fields of a power of two and its inverse add up to twice that of 1.
    const auto one = hn::BitCast(bits, hn::Set(d, T{1}));
    const auto inverse =
        hn::BitCast(d, hn::Sub(hn::Add(one, one), hn::BitCast(bits, hn::And(smaller, infinity))));
    const auto places = hn::Mul(hn::Mul(error, inverse), hn::Set(d, place_.per_power));
    const auto counts = hn::And(hn::Ge(reference, lowest), hn::Lt(hn::Abs(error), infinity));
    places_ =
        hn::Add(places_, hn::IfThenElseZero(counts, hn::Min(hn::Max(places, hn::Neg(most)), most)));
    counts_ = hn::Add(counts_, hn::IfThenElseZero(counts, hn::Set(d, T{1})));
  }

  /// Moves the lanes into the total. Call it before they grow large, and at the end.
  HWY_INLINE Bias gather() {
    const auto step = static_cast<double>(step_);
    total_ += {step * sum_of_lanes<T>(places_), step * sum_of_lanes<T>(counts_)};
    places_ = counts_ = hn::Zero(Tag<T>());
    return total_;
  }

 private:
  Vector<T> places_;
  Vector<T> counts_;
  LastPlace<T> place_;
  std::int64_t step_;
  Bias total_;
};

}  // namespace matcheck::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
