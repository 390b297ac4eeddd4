#include "conformance/trial.h"

#include <algorithm>
#include <cmath>
#include <sstream>

namespace matcheck::test {
namespace {

Index origin_of(const Tensor& tensor) {
  return tensor.bytes().empty() ? 0 : tensor.address() - tensor.bytes().data();
}

bool is_same_number(double left, double right) {
  return left == right || (std::isnan(left) && std::isnan(right));
}

}  // namespace

MutableView Trial::place(const Tensor& tensor) {
  return place(tensor, tensor.view().shape, tensor.view().strides);
}

MutableView Trial::place(const Tensor& tensor, const Shape& shape, const Shape& strides) {
  Target& target = suite.target();
  void* const memory = tensor.bytes().empty()
                           ? nullptr
                           : buffers_.emplace_back(target.allocate(tensor.bytes().size())).get();
  MutableView placed(memory, tensor.dtype(), shape, strides, target.device());
  placed.offset_bytes = origin_of(tensor);
  overwrite(placed, tensor);
  return placed;
}

void Trial::overwrite(const TensorView& placed, const Tensor& tensor) const {
  if (tensor.bytes().empty()) return;
  suite.target().write(placed.data, placed.offset_bytes - origin_of(tensor), tensor.bytes());
}

Report Trial::check(const Inputs& inputs, const Tensor& c, Mode mode, VerifyOptions options) {
  const std::size_t earlier_buffers = buffers_.size();
  const Product product = {
      place(inputs.a), place(inputs.b), place(c),
      inputs.bias ? std::optional<TensorView>(place(*inputs.bias)) : std::nullopt, inputs.scalars};
  const auto spoil = [&](const TensorView& placed, const Tensor& tensor) {
    const std::vector<std::byte> garbage(tensor.bytes().size(), std::byte{0x7b});
    if (!garbage.empty()) suite.target().write(placed.data, 0, garbage);
  };
  Report report = test::check(product, mode, options, context(), [&] {
    spoil(product.a, inputs.a);
    spoil(product.b, inputs.b);
    spoil(product.c, c);
  });
  buffers_.resize(earlier_buffers);
  return report;
}

void Trial::for_each_mode(const Inputs& inputs, const Tensor& c, VerifyOptions options,
                          const Judge& judge_with_operands, const Judge& judge_without) {
  bool downloads = false;
  for (const Mode mode : {Mode::kOneShot, Mode::kPrepared, Mode::kExhaustive, Mode::kDetached,
                          Mode::kExpected, Mode::kVouched, Mode::kQueued, Mode::kQueuedPrepared}) {
    // On the host, queueing is the same as verifying.
    if (mode > Mode::kVouched && is_on_host()) break;
    mode_ = mode;
    const Report report = check(inputs, c, mode, options);
    if (mode == Mode::kOneShot) {
      downloads = !report.transfers.download_reason.empty();
      options.arithmetic = report.arithmetic;
      options.groups = std::max(report.groups, 1);
    }
    if (mode >= Mode::kVouched && downloads && report.status.code() == StatusCode::kUnsupported) {
      continue;
    }
    (mode <= Mode::kExhaustive || mode == Mode::kVouched ? judge_with_operands
                                                         : judge_without)(report);
  }
  mode_ = Mode::kPreparedOnReference;
  Context reference({.cpu_backend = CpuBackend::kReference});
  judge_with_operands(test::check(product_of(inputs, c), Mode::kPrepared, options, reference));
  mode_.reset();
}

void Trial::expect_correct(const Inputs& inputs, const Tensor& c, const VerifyOptions& options) {
  for_each_mode(
      inputs, c, options, [&](const Report& report) { require_verdict(report, Verdict::kPass); },
      [&](const Report& report) {
        const bool is_undecided = report.verdict == Verdict::kInconclusive &&
                                  (report.doubt == Doubt::kUnconfirmedSuspect ||
                                   report.doubt == Doubt::kPossibleOverflow);
        require(report.ok() || (is_undecided && may_stay_undecided), "a pass", report);
      });
}

void Trial::expect_wrong(const Inputs& inputs, const Tensor& c, const Region& region,
                         const VerifyOptions& options) {
  const double largest_error = [&] {
    const Tensor right = multiply(inputs, c.dtype());
    double largest = 0;
    for (Index i = 0; i < c.rows(); ++i) {
      for (Index j = 0; j < c.columns(); ++j) {
        if (is_same_number(c.get(i, j), right.get(i, j))) continue;
        const double error = std::abs(c.get(i, j) - right.get(i, j));
        largest = std::max(largest, std::isnan(error) ? kInfinity : error);
      }
    }
    return largest;
  }();
  for_each_mode(
      inputs, c, options,
      [&](const Report& report) {
        require_findings(report, region);
        for (const Finding& finding : report.findings) {
          if (finding.kind != FindingKind::kElement) continue;
          require(is_same_number(finding.got, c.get(finding.index[0], finding.index[1])) &&
                      !(std::abs(finding.got - finding.expected) <= finding.allowed),
                  "findings with the output's values, beyond their allowance", report);
        }
      },
      [&](const Report& report) {
        const bool is_excused =
            largest_error < std::min(may_miss_below * c.rms(), report.detectable_error);
        require(report.status.ok() && (!report.ok() || is_excused), "no pass", report);
      });
}

void Trial::expect_doubt(const Inputs& inputs, const Tensor& c, Doubt doubt,
                         const VerifyOptions& options) {
  for_each_mode(
      inputs, c, options,
      [&](const Report& report) {
        require(report.verdict == Verdict::kInconclusive && report.doubt == doubt,
                "a doubt of kind " + std::to_string(static_cast<int>(doubt)), report);
      },
      [&](const Report& report) { require_verdict(report, Verdict::kInconclusive); });
}

void Trial::require(bool holds, std::string_view what) {
  suite.record(holds, [&] { return explain(what); });
}

void Trial::require_findings(const Report& report, const Region& region, FindingKind kind) {
  require_verdict(report, Verdict::kFail);
  for (const Finding& finding : report.findings) {
    require(finding.kind == kind && region(finding.index[0], finding.index[1]),
            "findings of the planted fault only", report);
  }
}

void Trial::require_refusal(const Status& status, StatusCode code, std::string_view part) {
  require(status.code() == code && status.message().find(part) != std::string_view::npos,
          "an error about " + std::string(part), status);
}

std::string Trial::explain(std::string_view what) const {
  std::ostringstream text;
  if (!note.empty()) text << note << ": ";
  if (mode_) text << *mode_ << ": ";
  text << "expected " << what;
  return text.str();
}

}  // namespace matcheck::test
