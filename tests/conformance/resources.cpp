// What a check on a device copies and allocates, and the calls that it refuses.

#include <utility>
#include <vector>

#include "conformance/trial.h"

namespace matcheck::test {
namespace {

struct Resources : Trial {
  Product placed_product(Size size) {
    const Inputs inputs = make_inputs(types.input, size, Data::kNormal, random);
    return {place(inputs.a), place(inputs.b), place(multiply(inputs, types.output)), {}, {}};
  }

  /// A device that cannot read these tensors at all says so, and the case is skipped.
  [[nodiscard]] bool must_download() {
    const Inputs inputs = make_inputs(types.input, {1, 1, 1}, Data::kNormal, random);
    const std::string_view reason =
        check(inputs, Tensor(types.output, 1, 1).fill_with(0), Mode::kDetached)
            .transfers.download_reason;
    if (!reason.empty()) suite.skip(reason);
    return !reason.empty();
  }

  void a_pass_copies_a_few_numbers_for_each_row() {
    if (must_download()) return;
    for (const Mode mode : {Mode::kOneShot, Mode::kPrepared, Mode::kQueued}) {
      std::vector<Index> bytes;
      for (const Size size : {Size{64, 32, 48}, Size{64, 300, 700}}) {
        const Report report = test::check(placed_product(size), mode, {}, context());
        require(report.ok() && report.transfers.download_reason.empty(), "a pass on the device",
                report);
        bytes.push_back(report.transfers.bytes_to_host);
        // Three numbers for each group, a few for the row, and two sampled rows' sentinels.
        require(0 < bytes.back() && bytes.back() <= (Index{64} * (3 * report.groups + 5) + 192) * 4,
                "O(m x groups) bytes, not " + std::to_string(bytes.back()));
      }
      require(bytes[0] == bytes[1], "no more bytes for a larger k and n");
    }
    const TensorView c = placed_product({64, 1, 700}).c;
    const CompareReport compared = compare(c, c, {}, context());
    require(compared.ok() && compared.transfers.bytes_to_host <= Index{64} * 8 * 4,
            "eight numbers for each row", compared);
  }

  void pending_checks_are_collected_in_any_order() {
    if (must_download()) return;
    const Product right = placed_product({20, 40, 60});
    const TensorView zeros = place(Tensor(types.output, 20, 60).fill_with(0));
    std::vector<Pending<Report>> pending;
    pending.reserve(5);
    for (int index = 0; index < 5; ++index) {
      pending.push_back(enqueue_verify(right.operation(right.b), index % 2 == 0 ? right.c : zeros,
                                       {}, context()));
    }
    require_verdict(verify(right.operation(right.b), right.c, {}, context()), Verdict::kPass);
    // The first is collected twice, and one never.
    for (const std::size_t index : {3U, 0U, 4U, 1U, 0U}) {
      require_verdict(collect(pending[index]), index % 2 == 0 ? Verdict::kPass : Verdict::kFail);
    }
    require_refusal(collect(pending[0], right.operation(right.b), right.a, context()).status,
                    StatusCode::kInvalidArgument, "expected its tensors");
    require_refusal(
        enqueue_verify(right.operation(right.b), right.c, {.depth = Depth::kExhaustive}, context())
            .status(),
        StatusCode::kUnsupported, "kExhaustive");
  }

  void a_lent_workspace_serves_if_it_is_large_enough() {
    if (must_download()) return;
    const Product product = placed_product({40, 70, 90});
    Target& target = suite.target();
    Result<Context> measuring = target.make_context(nullptr, 0);
    require_verdict(test::check(product, Mode::kOneShot, {}, *measuring), Verdict::kPass);
    const std::size_t needed = measuring->workspace_bytes();
    for (const std::size_t bytes : {needed, needed / 2, std::size_t{64}}) {
      const std::shared_ptr<void> workspace = target.allocate(bytes);
      Result<Context> lent = target.make_context(workspace.get(), bytes);
      const Report report = test::check(product, Mode::kOneShot, {}, *lent);
      require_verdict(report, bytes == needed ? Verdict::kPass : Verdict::kError);
      if (bytes < needed) require_refusal(report.status, StatusCode::kOutOfMemory, "workspace");
    }
  }

  void mixed_devices_are_refused() {
    const Product product = placed_product({4, 5, 6});
    const Tensor on_host = Tensor(types.output, 4, 6).fill_with(0);
    const Operation operation = product.operation(product.b);
    require_refusal(verify(operation, on_host.view(), {}, context()).status,
                    StatusCode::kInvalidArgument, "is on device");
    require_refusal(compare(product.c, on_host.view(), {}, context()).status,
                    StatusCode::kInvalidArgument, "is on device");
    require_refusal(verify(operation, product.c).status, StatusCode::kUnsupported,
                    "does not serve");
    TensorView elsewhere = product.c;
    ++elsewhere.device.index;
    require_refusal(asum(elsewhere, context()).status(), StatusCode::kUnsupported,
                    "does not serve");
    require(asum(on_host.view(), context()).ok(), "a device's context to serve the host too");
  }
};

constexpr std::array kResources = {
    MATCHECK_CASE(Resources, a_pass_copies_a_few_numbers_for_each_row),
    MATCHECK_CASE(Resources, pending_checks_are_collected_in_any_order),
    MATCHECK_CASE(Resources, a_lent_workspace_serves_if_it_is_large_enough),
    MATCHECK_CASE(Resources, mixed_devices_are_refused),
};

}  // namespace

void run_resources(Suite& suite) {
  if (suite.target().device().kind == DeviceKind::kCpu) return;
  for (const DType dtype : {DType::kF32, DType::kBF16}) {
    suite.run(kResources, {.types = Types{dtype, dtype}, .seed = 15});
  }
}

}  // namespace matcheck::test
