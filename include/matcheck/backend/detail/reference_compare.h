#pragma once

// The portable kernels for differences and magnitudes. They take every dtype, and the SIMD backend
// falls back on them for unusual data.

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "matcheck/backend/detail/jobs.h"
#include "matcheck/backend/detail/last_place.h"
#include "matcheck/core/config.h"
#include "matcheck/core/detail/decode.h"

namespace matcheck::detail::inline MATCHECK_MODE {
namespace reference {

class DifferenceSum {
 public:
  DifferenceSum(DType dtype, const DifferenceRules& rules) noexcept
      : is_exact_(!is_float(dtype) && !is_complex(dtype)), rules_(rules), place_(dtype) {}

  void add(const Number& output, const Number& reference) noexcept {
    const bool is_masked =
        rules_.has_mask && is_same(reference.real, rules_.reference_mask) && reference.imag == 0;
    if (is_masked && is_same(output.real, rules_.output_mask) && output.imag == 0) return;
    const double size =
        is_masked ? 0 : modulus(finite_part(reference.real), finite_part(reference.imag));
    reference_.add(size);
    if (!is_finite(size)) has_overflowed_ = true;
    if (!can_subtract(output.real, reference.real) || !can_subtract(output.imag, reference.imag)) {
      ++sum_.non_finite;
      ++sum_.outside;
      return;
    }

    if (!is_masked) {
      add_bias(output.real, reference.real);
      add_bias(output.imag, reference.imag);
    }
    const double error = is_exact_ ? distance(output.integer, reference.integer)
                                   : modulus(subtract(output.real, reference.real),
                                             subtract(output.imag, reference.imag));
    errors_.add(error);
    if (!is_finite(error)) has_overflowed_ = true;
    sum_.largest = max_magnitude(sum_.largest, error);
    // Scaling may turn a subnormal difference into zero, which is still a difference.
    const bool is_outside =
        error > opaque(rules_.atol * rules_.scale) + opaque(rules_.rtol * size) ||
        (!rules_.has_tolerance() && !is_same(output.real, reference.real));
    if (is_outside) {
      ++sum_.outside;
      sum_.largest_outside = max_magnitude(sum_.largest_outside, error);
    }
  }

  [[nodiscard]] Difference result() const noexcept {
    Difference sum = sum_;
    sum.norm = has_overflowed_ ? std::bit_cast<double>(kInfinityBits) : errors_.rms();
    sum.reference_norm = reference_.rms();
    sum.peak = reference_.largest();
    return sum;
  }

 private:
  static bool can_subtract(double left, double right) noexcept {
    return (is_finite(left) && is_finite(right)) || is_same(left, right);
  }
  static double modulus(double real, double imag) noexcept {
    return imag == 0 ? std::abs(real) : std::hypot(real, imag);
  }
  static double distance(std::int64_t left, std::int64_t right) noexcept {
    return static_cast<double>(static_cast<std::uint64_t>(std::max(left, right)) -
                               static_cast<std::uint64_t>(std::min(left, right)));
  }
  [[nodiscard]] double finite_part(double value) const noexcept {
    return is_finite(value) ? opaque(value * rules_.scale) : 0;
  }
  [[nodiscard]] double subtract(double left, double right) const noexcept {
    return opaque(finite_part(left) - finite_part(right));
  }
  void add_bias(double output, double reference) noexcept {
    if (!is_finite(reference) || std::abs(reference) < place_.lowest) return;
    sum_.bias += {place_.shrinkage(std::abs(output), std::abs(reference)), 1};
  }

  bool is_exact_;
  const DifferenceRules& rules_;
  LastPlace<double> place_;
  RunningNorm errors_;
  RunningNorm reference_;
  Difference sum_;
  bool has_overflowed_ = false;
};

inline void difference(const RowDifferenceJob& job) noexcept {
  for (std::int64_t row = 0; row < job.output.rows; ++row) {
    DifferenceSum sum(job.output.dtype, job.rules);
    for (std::int64_t column = 0; column < job.output.columns; ++column) {
      sum.add(read_number(job.output.dtype, job.output.at(row, column)),
              read_number(job.reference.dtype, job.reference.at(row, column)));
    }
    job.result(row) = sum.result();
  }
}

inline void magnitudes(const MagnitudeJob& job) noexcept {
  for (std::int64_t row = 0; row < job.x.rows; ++row) {
    double sum = 0;
    double largest = 0;
    for (std::int64_t column = 0; column < job.x.columns; ++column) {
      const double value = read_number(job.x.dtype, job.x.at(row, column)).real;
      sum += std::abs(value);
      largest = max_magnitude(largest, value);
    }
    job.sums[row] = sum;
    job.maxima[row] = largest;
  }
}

}  // namespace reference
}  // namespace matcheck::detail::inline MATCHECK_MODE
