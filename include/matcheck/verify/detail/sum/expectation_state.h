#pragma once

#include <cstdint>

#include "matcheck/args/detail/output_spec.h"
#include "matcheck/verify/detail/bounds/precision.h"
#include "matcheck/verify/detail/lower/problem.h"
#include "matcheck/verify/detail/sum/checksums.h"
#include "matcheck/verify/detail/sum/sum_store.h"

namespace matcheck::detail {

/// The start of an Expectation's block. Its pointers lead further into that block.
struct ExpectationState {
  OutputSpec output;
  Geometry geometry;
  /// Its output dtype is not known yet.
  ProductFacts product;
  ProbeOptions probe;
  SumStore sums;
};

}  // namespace matcheck::detail
