#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "conformance/suite.h"

namespace matcheck::test {

/// For faults that a device's default arithmetic would allow.
inline constexpr VerifyOptions kIeee = {.arithmetic = Arithmetic::ieee()};

inline Region element(Index row, Index column) {
  return [=](Index i, Index j) { return i == row && j == column; };
}

/// One run of a case: its tensors on the target, and what it requires.
class Trial {
 public:
  Trial(Suite& owner, const Variant& variant)
      : suite(owner),
        types(variant.types.value_or(kAllTypes[1])),
        m(variant.m),
        random(variant.seed) {}

  /// A copy on the target, which lasts as long as the trial.
  MutableView place(const Tensor& tensor);
  MutableView place(const Tensor& tensor, const Shape& shape, const Shape& strides = {});
  /// Replaces a copy's elements by those of a tensor with the same layout.
  void overwrite(const TensorView& placed, const Tensor& tensor) const;
  [[nodiscard]] Context& context() const { return suite.context(); }
  [[nodiscard]] bool is_on_host() const { return suite.target().device().kind == DeviceKind::kCpu; }

  /// A device that cannot read these tensors at all says so, and the case is skipped.
  [[nodiscard]] bool must_download() {
    Random unrelated(0);
    const Inputs inputs = make_inputs(types.input, {1, 1, 1}, Data::kNormal, unrelated);
    const std::string_view reason =
        check(inputs, Tensor(types.output, 1, 1).fill_with(0), Mode::kDetached)
            .transfers.download_reason;
    if (!reason.empty()) suite.skip(reason);
    return !reason.empty();
  }

  /// The queued modes spoil the tensors before they collect.
  Report check(const Inputs& inputs, const Tensor& c, Mode mode, VerifyOptions options = {});

  // Each of these three holds on the target and on the reference backend, in every mode that has
  // the operands. In the others a correct result must pass and a wrong one must not, with the
  // exceptions that a case declares below.
  void expect_correct(const Inputs& inputs, const Tensor& c, const VerifyOptions& options = {});
  void expect_wrong(const Inputs& inputs, const Tensor& c, const Region& region,
                    const VerifyOptions& options = {});
  void expect_doubt(const Inputs& inputs, const Tensor& c, Doubt doubt,
                    const VerifyOptions& options = {});

  void require(bool holds, std::string_view what);
  template <class AnyReport>
  void require(bool holds, std::string_view what, const AnyReport& report) {
    suite.record(holds, [&] { return explain(what) + ", but got\n" + to_string(report); });
  }
  void require_ok(const Status& status) { require(status.ok(), "success", status); }
  template <class AnyReport>
  void require_verdict(const AnyReport& report, Verdict verdict) {
    require(report.verdict == verdict, name_of(verdict), report);
  }
  /// `region` gets the first two axes of each finding.
  void require_findings(const Report& report, const Region& region,
                        FindingKind kind = FindingKind::kElement);
  /// A report that is an error, with `part` in its message.
  void require_refusal(const Status& status, StatusCode code, std::string_view part);

  Suite& suite;
  Types types;
  Index m;
  Random random;
  /// Checksums alone cannot clear an 8-bit output, nor a product that its bias or its range hides.
  bool may_stay_undecided = size_bytes(types.output) == 1;
  /// Checksums alone may miss errors below this share of the output's rms.
  double may_miss_below = 0;
  /// Shown with a failure.
  std::string note;

 private:
  using Judge = std::function<void(const Report&)>;

  void for_each_mode(const Inputs& inputs, const Tensor& c, VerifyOptions options,
                     const Judge& judge_with_operands, const Judge& judge_without);
  [[nodiscard]] std::string explain(std::string_view what) const;

  std::vector<std::shared_ptr<void>> buffers_;
  std::optional<Mode> mode_;
};

}  // namespace matcheck::test
