#pragma once

// Most kernels that may store parts of a sum in 16 bits do not. Recomputed elements tell which kind
// this one is, so that a declared shortcut costs sensitivity only where it is taken.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <utility>

#include "matcheck/core/config.h"
#include "matcheck/verify/detail/confirm/element_judge.h"

namespace matcheck::detail::inline MATCHECK_MODE {

class PartsEvidence {
 public:
  PartsEvidence() noexcept = default;
  /// The weakest that a device found.
  explicit PartsEvidence(const ScreenTotals& totals) noexcept
      : elements_(enough_samples() - totals.lacking_telling),
        cancelling_(enough_samples() - totals.lacking_cancelling),
        with_parts_(totals.with_parts) {}

  void add(const Element& element, ElementJudge& judge) noexcept {
    const Precision& p = judge.precision();
    const double product = opaque(p.product.scalars.alpha * element.sum);
    const double bias = opaque(p.product.scalars.beta * element.bias);
    const double expected = opaque(product + bias);
    const double error = std::abs(element.got - expected);
    // An epilogue's own roundings would hide the parts' or pass for them.
    if (element.epilogue != nullptr) return;
    // An exact result shows no rounding, and a repeated one nothing new.
    if (!is_finite(error) || error == 0 ||
        is_same(std::exchange(last_expected_, expected), expected))
      return;
    ++elements_;
    if (do_terms_cancel(element.sum, element.terms, p.depth())) ++cancelling_;
    if (error <= p.output_unit * std::abs(expected)) return;
    const ElementSizes sizes = {std::abs(expected), std::abs(product), std::abs(bias), 0,
                                element.step};
    const double partials = p.depth() * judge.typical_height(element.sum, element.terms) / 2;
    const ElementBound& bound = judge.bound();
    if (error > bound.allowance({}, sizes).storage + bound.least_summation(element.terms, partials))
      ++with_parts_;
  }

  /// The two may have seen the same elements.
  void join(const PartsEvidence& other) noexcept {
    elements_ = std::max(elements_, other.elements_);
    cancelling_ = std::max(cancelling_, other.cancelling_);
    with_parts_ = std::max(with_parts_, other.with_parts_);
  }

  /// One element alone may be the fault that is looked for.
  [[nodiscard]] bool rules_out_parts(int tolerated = 1) const noexcept {
    return are_parts_ruled_out(elements_, with_parts_, tolerated);
  }

  /// Sets what elements are judged by. A limit that is stated must hold with one more wrong
  /// element, and so tolerates none.
  void narrow(ElementBound& bound, int tolerated = 1) const noexcept {
    const Precision& p = bound.precision();
    if (p.partial_unit == 0 || p.bound == Bound::kWorstCase) return;
    // Elements that were not seen may still have parts. Where terms cancel, one rounding of their
    // absolute sum is 10 sigma of 16 parts.
    const double unseen = 2 * cancelling_ >= enough_samples() ? 1 : kUsualSplitParts;
    bound.set_parts(
        std::min(p.most_parts() + 1, rules_out_parts(tolerated) ? unseen : kMostSplitParts + 1));
  }

 private:
  double elements_ = 0;
  double cancelling_ = 0;
  double with_parts_ = 0;
  double last_expected_ = 0;
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
