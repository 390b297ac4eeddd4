#pragma once

// The checks that the tests of both stand-ins run while the vendor's calls fail.

#include <utility>

#include "conformance/trial.h"

namespace matcheck::test {

template <class AnyReport>
std::pair<Verdict, Status> outcome(const AnyReport& report) {
  return {report.verdict, report.status};
}

/// Gives each check other than `verify` to `fail_each_call(verdict, call)`. The product's output is
/// wrong, and `c` is the right one.
template <class FailEachCall>
void fail_other_checks(Trial& trial, const Product& product, const Tensor& c,
                       const FailEachCall& fail_each_call) {
  const TensorView right = trial.place(c);
  const MutableView total = trial.place(Tensor(DType::kF64, 1, 1), {1});
  fail_each_call(Verdict::kFail, [&](Context& context) {
    return outcome(compare(product.c, right, {.rtol = 0.1, .mask_value = -9}, context));
  });
  fail_each_call(Verdict::kPass, [&](Context& context) {
    Pending<CompareReport> pending = enqueue_compare(right, right, {}, context);
    return outcome(collect(pending));
  });
  fail_each_call(Verdict::kFail, [&](Context& context) {
    return outcome(torch_npu_checksum(
        product.a, product.b, product.c, [](const MutableView&) {}, context));
  });
  fail_each_call(Verdict::kPass, [&](Context& context) {
    Status status = asum(right, context).status();
    if (status.ok()) status = asum_into(right, total, context);
    return std::pair(status.ok() ? Verdict::kPass : Verdict::kError, status);
  });
}

}  // namespace matcheck::test
