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

  void a_pass_copies_at_most_a_kibibyte() {
    if (must_download()) return;
    const auto require_few_bytes = [&](const Report& report) {
      const Index bytes = report.transfers.bytes_to_host;
      require(report.ok() && report.transfers.download_reason.empty() && 0 < bytes && bytes <= 1024,
              "a pass that copies at most 1 KiB, not " + std::to_string(bytes), report);
    };
    for (const Size size : {Size{2, 32, 48}, Size{64, 300, 700}, Size{9000, 16, 48}}) {
      const Product product = placed_product(size);
      for (const Mode mode : {Mode::kOneShot, Mode::kPrepared, Mode::kDetached, Mode::kVouched,
                              Mode::kQueued, Mode::kQueuedPrepared}) {
        require_few_bytes(test::check(product, mode, {}, context()));
      }
    }
    constexpr Index kBatch = 50;
    const Inputs inputs = make_inputs(types.input, {kBatch * 12, 16, 80}, Data::kNormal, random);
    Tensor copies(types.input, kBatch * 16, 80);
    copies.fill([&](Index k, Index j) { return inputs.b.get(k % 16, j); });
    require_few_bytes(
        verify(bmm(place(inputs.a, {kBatch, 12, 16}), place(copies, {kBatch, 16, 80})),
               place(multiply(inputs, types.output), {kBatch, 12, 80}), {}, context()));

    const TensorView c = placed_product({64, 1, 700}).c;
    const CompareReport compared = compare(c, c, {}, context());
    require(compared.ok() && compared.transfers.bytes_to_host <= Index{64} * 8 * 4,
            "eight numbers for each row", compared);
  }

  /// A device without f64 also needs B.
  void a_suspect_moves_its_own_row_and_no_other() {
    if (must_download()) return;
    for (const double fault : {100.0, kNan}) {
      for (const Mode mode : {Mode::kOneShot, Mode::kPrepared, Mode::kDetached, Mode::kQueued}) {
        std::vector<Index> bytes;
        for (const Index rows : {300, 3000}) {
          const Inputs inputs = make_inputs(types.input, {rows, 16, 48}, Data::kNormal, random);
          Tensor c = multiply(inputs, types.output);
          c.add(200, 9, fault);
          const Report report = check(inputs, c, mode);
          require(report.verdict == Verdict::kFail && report.findings[0].index[0] == 200,
                  "a finding in row 200", report);
          bytes.push_back(report.transfers.bytes_to_host);
        }
        require(bytes[0] == bytes[1], "as many bytes for ten times the rows, not " +
                                          std::to_string(bytes[0]) + " and " +
                                          std::to_string(bytes[1]));
      }
    }
  }

  void many_suspects_do_not_bring_all_of_a() {
    if (must_download()) return;
    constexpr Size kSize = {3000, 512, 16};
    Inputs inputs = make_inputs(types.input, kSize, Data::kNormal, random);
    for (Index row = 0; row < kSize.m; row += 10) inputs.a.set(row, 0, kNan);
    const Report report = check(inputs, multiply(inputs, types.output), Mode::kPrepared);
    require(
        report.doubt == Doubt::kNonFiniteInput &&
            report.transfers.bytes_to_host < kSize.m * kSize.k * size_bytes(types.input) / 2,
        "a doubt for less than half of A, not " + std::to_string(report.transfers.bytes_to_host),
        report);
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
    MATCHECK_CASE(Resources, a_pass_copies_at_most_a_kibibyte),
    MATCHECK_CASE(Resources, a_suspect_moves_its_own_row_and_no_other),
    MATCHECK_CASE(Resources, many_suspects_do_not_bring_all_of_a),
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
