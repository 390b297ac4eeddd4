#pragma once

#include <algorithm>
#include <cstdint>

#include "matcheck/matcheck.h"
#include "support/kernels.h"

namespace matcheck::test {

enum class Distance : std::uint8_t { kPowerOfTwo, kAny };

/// Swaps two whole columns of a product of normal data. They are of one group, since columns of
/// different groups cannot cancel.
class SwapTrial {
 public:
  SwapTrial(DType dtype, Size size, std::uint64_t seed)
      : random_(seed),
        inputs_(make_inputs(dtype, size, Data::kNormal, random_, Layout::kRowMajor,
                            Layout::kColumnMajor)),
        c_(dtype == DType::kI8 ? multiply(inputs_, DType::kI32)
                               : multiply_with_openblas(inputs_, dtype)) {}

  int count_missed(bool is_prepared, Distance distance, int pairs) {
    constexpr Index kGroups = default_groups(DeviceKind::kCpu);
    constexpr int kPairsPerProbe = 100;
    Operand b = inputs_.b.view();
    VerifyOptions options = {.max_findings = 1};
    int missed = 0;
    for (int pair = 0; pair < pairs; ++pair) {
      if (pair % kPairsPerProbe == 0) {
        ++options.seed;
        if (is_prepared) b = *prepare_mm(inputs_.b.view(), {.seed = options.seed});
      }
      Index step = 0;
      while (step == 0 || step >= c_.columns()) {
        step = distance == Distance::kAny ? kGroups * random_.below(c_.columns() / kGroups)
                                          : kGroups << random_.below(16);
      }
      const Index first = random_.below(c_.columns() - step);
      swap(first, first + step);
      missed += verify(inputs_.operation(b), c_.view(), options, context_).verdict == Verdict::kFail
                    ? 0
                    : 1;
      swap(first, first + step);
    }
    return missed;
  }

 private:
  void swap(Index left, Index right) {
    for (Index row = 0; row < c_.rows(); ++row) {
      std::swap_ranges(c_.address(row, left), c_.address(row, left) + size_bytes(c_.dtype()),
                       c_.address(row, right));
    }
  }

  Random random_;
  Inputs inputs_;
  Tensor c_;
  Context context_;
};

}  // namespace matcheck::test
