#include "cuda/stand_in/mma.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "cuda/stand_in/stand_in.h"

namespace cuda_stand_in {
namespace {

constexpr unsigned kDepth = 8;

struct Fragments {
  float* d;
  const unsigned* a;
  const unsigned* b;
};

double from_tf32(unsigned bits) { return std::bit_cast<float>(bits & 0xffffe000); }

/// The manual leaves the rounding open. This cuts each exact term below the 24 bits of the largest,
/// and then cuts the sum to 24 bits, both towards zero.
float truncated_sum(const std::array<double, kDepth + 1>& terms) {
  double largest = 0;
  double sum = 0;
  for (const double term : terms) {
    largest = std::max(largest, std::abs(term));
    sum += term;
  }
  if (!std::isfinite(sum) || largest == 0) return static_cast<float>(sum);
  const double unit = std::ldexp(1.0, std::ilogb(largest) - 23);
  sum = 0;
  for (const double term : terms) sum += std::trunc(term / unit) * unit;
  const auto nearest = static_cast<float>(sum);
  const bool overflows = std::abs(sum) >= 0x1p128;
  return !overflows && std::abs(nearest) > std::abs(sum) ? std::nextafter(nearest, 0.0F) : nearest;
}

void multiply_fragments(std::span<void* const, kWarpThreads> operands) {
  ++panel().mmas;
  double a[16][kDepth];
  double b[kDepth][8];
  for (unsigned lane = 0; lane < kWarpThreads; ++lane) {
    const auto& fragments = *static_cast<const Fragments*>(operands[lane]);
    for (unsigned i = 0; i < 4; ++i)
      a[lane / 4 + i % 2 * 8][lane % 4 + i / 2 * 4] = from_tf32(fragments.a[i]);
    for (unsigned i = 0; i < 2; ++i) b[lane % 4 + i * 4][lane / 4] = from_tf32(fragments.b[i]);
  }
  const unsigned depth = panel().has_wrong_mma ? kDepth - 1 : kDepth;
  for (unsigned lane = 0; lane < kWarpThreads; ++lane) {
    float* const d = static_cast<const Fragments*>(operands[lane])->d;
    for (unsigned i = 0; i < 4; ++i) {
      std::array<double, kDepth + 1> terms = {d[i]};
      for (unsigned k = 0; k < depth; ++k)
        terms[k + 1] = a[lane / 4 + i / 2 * 8][k] * b[k][lane % 4 * 2 + i % 2];
      d[i] = truncated_sum(terms);
    }
  }
}

}  // namespace

void mma_tf32(float (&d)[4], const unsigned (&a)[4], const unsigned (&b)[2], Place place) {
  Fragments fragments = {d, a, b};
  meet_warp(place, multiply_fragments, &fragments);
}

}  // namespace cuda_stand_in
