#pragma once

// GoogleTest matchers:
//
//     EXPECT_THAT(c, matcheck::IsResultOf(matcheck::mm(a, b)));
//     EXPECT_THAT(out, matcheck::IsCloseTo(reference));
//
// They take views and Viewable types, borrow them, and explain a failure with the full report.

#include <gmock/gmock.h>

#include <concepts>
#include <iostream>
#include <optional>
#include <ostream>
#include <string>
#include <utility>

#include "matcheck/matcheck.h"
#include "matcheck/testing/detail/assertions.h"

namespace matcheck {

/// The VerifyOptions that matter in a test, where finding every error is worth the time.
struct MatchOptions {
  std::optional<Arithmetic> arithmetic = std::nullopt;
  Bound bound = Bound::kRunning;
  Depth depth = Depth::kExhaustive;
  /// Whether a pass warns, on std::cerr, of operands that are too regular to show a transposition.
  bool warns = true;
};

namespace detail {

inline const TensorView& as_view(const TensorView& tensor) noexcept { return tensor; }
inline const QuantizedView& as_view(const QuantizedView& tensor) noexcept { return tensor; }
template <Viewable T>
TensorView as_view(const T& tensor) {
  return view(tensor);
}

/// `check(view, explanation)` tells whether the view matches; the stream may be null.
template <class Check>
class TensorMatcher {
 public:
  using is_gtest_matcher = void;

  TensorMatcher(std::string description, Check check)
      : description_(std::move(description)), check_(std::move(check)) {}

  // NOLINTBEGIN(readability-identifier-naming): GoogleTest chooses these names.
  template <class Tensor>
  bool MatchAndExplain(const Tensor& tensor, std::ostream* explanation) const {
    return check_(as_view(tensor), explanation);
  }
  void DescribeTo(std::ostream* out) const { *out << "is " << description_; }
  void DescribeNegationTo(std::ostream* out) const { *out << "is not " << description_; }
  // NOLINTEND(readability-identifier-naming)

 private:
  std::string description_;
  Check check_;
};

}  // namespace detail

// NOLINTBEGIN(readability-identifier-naming): matchers are named as GoogleTest's own are.

/// Matches an output, plain or quantised, on which `verify` passes. The explanation of a failure
/// starts with its cause, if `diagnose` finds one.
inline auto IsResultOf(const Operation& operation, const MatchOptions& options = {}) {
  const detail::OperationState& state = operation.detail_state();
  return detail::TensorMatcher(
      "the result of " + std::string(name_of(operation.kind())) + " on " +
          to_string(state.a.detail_state().tensor) + " and " +
          to_string(state.b.detail_state().tensor),
      [=]<class Output>(const Output& output, std::ostream* explanation) {
        Context context;
        const Report report = verify(
            operation, output,
            {.arithmetic = options.arithmetic, .bound = options.bound, .depth = options.depth},
            context);
        if (report.ok() && options.warns) {
          const std::string warning = detail::warn_of_regular_operands(operation, context);
          if (!warning.empty()) std::cerr << "matcheck: warning: " << warning << '\n';
        }
        if (explanation == nullptr) return report.ok();
        if constexpr (std::same_as<Output, QuantizedView>) {
          *explanation << to_string(report);
        } else {
          *explanation << detail::explain(report, operation, output, context);
        }
        return report.ok();
      });
}

/// Matches an output on which `compare` passes.
template <class Tensor>
auto IsCloseTo(const Tensor& reference, const CompareOptions& options = {}) {
  const TensorView expected = detail::as_view(reference);
  return detail::TensorMatcher("close to the reference " + to_string(expected),
                               [=](const TensorView& output, std::ostream* explanation) {
                                 const CompareReport report = compare(output, expected, options);
                                 if (explanation != nullptr) *explanation << to_string(report);
                                 return report.ok();
                               });
}

// NOLINTEND(readability-identifier-naming)

namespace detail {
template <class T, class... Types>
concept OneOf = (std::same_as<T, Types> || ...);
}

/// These let GoogleTest print values, and `EXPECT_TRUE(report.ok()) << report` work.
template <detail::OneOf<Shape, Status, TensorView, MutableView, Report, CompareReport, Diagnosis,
                        TorchNpuReport, Extent, AxisReport, SweepCase, KernelCall, SweepReport>
              T>
std::ostream& operator<<(std::ostream& out, const T& value) {
  return out << to_string(value);
}
inline std::ostream& operator<<(std::ostream& out, const QuantizedView& tensor) {
  return out << "quantized " << to_string(tensor.detail_state().codes.tensor);
}
template <detail::OneOf<DType, Verdict, Proof> T>
std::ostream& operator<<(std::ostream& out, T value) {
  return out << name_of(value);
}

}  // namespace matcheck
